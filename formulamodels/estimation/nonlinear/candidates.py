"""Draw start values from the structure of the model.

The place of a parameter in the expression tells its scale. The terms of a sum are of like size;
what `exp` or a sigmoid is given changes by about 1 across the data; an exponent is near 1; the
whole is near the response. A wish of that kind travels down the tree, and each node turns it into
wishes for its parts, until it reaches a parameter. Many candidates are drawn at once, as arrays.
No rule looks at a name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.estimation.nonlinear.structure import (
    PERIODIC,
    Structure,
    factors_of,
    negated,
    terms_of,
    value_of,
)
from formulamodels.formula.functions import LOGICAL
from formulamodels.formula.tree import Call, Name, Node, Number

_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda value: 10**value,
    "log1p": np.expm1,
    "sqrt": np.square,
    "abs": np.positive,
}
# How often a shift of a predictor falls among its values, and beyond them. Otherwise it is merely
# of the predictor's size, as K is in K + x.
_ANYWHERE, _NO_ZERO, _INSIDE = (0.7, 0.15), (0.1, 0.4), (1.0, 0.0)


class Wish(NamedTuple):
    """What a node should come to, for each candidate.

    `size` is its value at `rows[0]`, less its value at `rows[1]` where it is a `change`. Unless
    `signed`, only the magnitude matters. An additive constant makes the value at `rows[0]` `level`.
    """

    rows: Ints
    size: Floats
    change: Bools
    signed: Bools
    level: Floats | None = None

    def of(self, size: Floats) -> Wish:
        """The same wish, for a part that must come to `size`."""
        return Wish(self.rows, size, self.change, self.signed)


class Sampler:
    """Draws one batch of candidates, on the rows of `inputs`."""

    def __init__(
        self,
        structure: Structure,
        inputs: Mapping[str, Floats],
        frequencies: Callable[[str], Floats],
        random: np.random.Generator,
        count: int,
    ) -> None:
        self.structure, self.inputs, self.frequencies = structure, inputs, frequencies
        self.random, self.count = random, count
        self.values: dict[str, Any] = {}
        # A parameter that is both a factor and inside another may take its scale from either.
        self.outside_in = random.random() < 0.4

    def draw(self, response: Floats, known: Mapping[str, float]) -> Floats:
        """Candidates in rows, in the tape's order, with the `known` values as given."""
        self.values, self.size = dict(known), len(response)
        rows, always = self.any_rows(), np.ones(self.count, bool)
        wish = Wish(rows, response[rows[0]], ~always, always, response[rows[0]])
        self.visit(self.structure.skeleton, wish if response.any() else None, _ANYWHERE)
        columns = [self.values[name] for name in self.structure.parameters]
        return np.column_stack([np.broadcast_to(column, self.count) for column in columns])

    # Chance.

    def any_rows(self) -> Ints:
        """Two different rows for each candidate."""
        first = self.random.integers(self.size, size=self.count)
        apart = self.random.integers(1, max(self.size, 2), size=self.count)
        return np.array([first, (first + apart) % self.size])

    def coin(self, chance: float) -> Bools:
        """True with this chance."""
        return self.random.random(self.count) < chance

    def spread(self, lowest: float, highest: float) -> Floats:
        """Magnitudes between two powers of ten."""
        return np.asarray(np.exp(np.log(10) * self.random.uniform(lowest, highest, self.count)))

    def signs(self, negative: float = 0.5) -> Floats:
        """1 or -1."""
        return np.where(self.coin(negative), -1.0, 1.0)

    def about_one(self, lowest: float = -1.0, highest: float = 1.0, change: float = 0.0) -> Wish:
        """A wish for a pure number, or with the chance `change` for such a change across rows."""
        size = self.signs() * self.spread(lowest, highest)
        return Wish(self.any_rows(), size, self.coin(change), np.zeros(self.count, bool))

    # What is known of a node.

    def is_open(self, node: Node) -> bool:
        """Whether it has a parameter with no value yet."""
        return not self.structure.parameters_in(node) <= self.values.keys()

    def is_free(self, node: Node) -> bool:
        """Whether it can be made any size, and so must be told one."""
        if not isinstance(node, Call) or not self.is_open(node):
            return self.is_open(node)
        first, *others = node.arguments
        if (exponent := self.exponent_of(node)) is not None:
            constants = [t for t in terms_of(exponent) if not self.structure.varies(t)]
            return any(map(self.is_free, constants))
        match node.function:
            case "+" | "pmin" | "pmax":
                steady = not self.structure.varies(node)
                return (any if steady else all)(map(self.is_free, node.arguments))
            case "-" | "*" | "/":
                return any(map(self.is_free, node.arguments))
            case "ifelse":
                return any(map(self.is_free, others))
            case "^":
                return self.is_free(first) and not self.is_rate(node)
        return node.function in _INVERSES and self.is_free(first)

    def exponent_of(self, node: Call) -> Node | None:
        """What e is raised to, if the node is an exponential."""
        match node:
            case Call("exp", (exponent,)):
                return exponent
            case Call("^", (Number(base), exponent)) if base > 0:
                return self.structure.scaled(exponent, float(np.log(base)))
        return None

    def is_rate(self, power: Call) -> bool:
        """Whether a power is like b^x."""
        base, exponent = power.arguments
        return self.structure.varies(exponent) and not self.structure.varies(base)

    def at(self, node: Node, rows: Ints) -> Floats:
        """Its values in these rows, which have a column for each candidate."""
        inputs = {name: self.inputs[name][rows] for name in self.structure.inputs_in(node)}
        return np.broadcast_to(value_of(node, self.values | inputs), rows.shape)

    # The rules.

    def visit(self, node: Node, wish: Wish | None, places: tuple[float, float]) -> None:
        """Give a value to each parameter under the node that has none."""
        if not self.is_open(node):
            return
        if isinstance(node, Name):
            wish = wish or self.about_one()
            positive = ~wish.signed & self.coin(0.6)
            self.values[node.name] = np.where(positive, np.abs(wish.size), wish.size)
            return
        assert isinstance(node, Call)
        function, (first, *others) = node.function, node.arguments
        if (exponent := self.exponent_of(node)) is not None:
            self.exponential(exponent, wish if self.is_free(node) else None)
        elif function == "+":
            self.sum(terms_of(node), wish, places)
        elif function == "-":
            level = None if wish is None or wish.level is None else -wish.level
            self.visit(first, wish and wish.of(-wish.size)._replace(level=level), places)
        elif function in ("*", "/"):
            self.product(factors_of(node), wish, places)
        elif function == "^":
            self.power(node, wish)
        elif function in PERIODIC:
            self.visit(first, self.angle(first), _INSIDE)
        elif function == "ifelse":
            self.visit(first, None, _INSIDE)
            for branch in others:
                self.visit(branch, wish, places)
        elif function in ("pmin", "pmax") or (function in LOGICAL and others):
            if wish is not None and self.is_free(node):
                self.visit(first, wish, places)
            self.sum([*terms_of(first), *map(negated, terms_of(others[0]))], None, _INSIDE)
        elif function in _INVERSES:
            inner = wish and wish.of(_INVERSES[function](wish.size)) if self.is_free(node) else None
            self.visit(first, inner, _ANYWHERE if function == "abs" else _NO_ZERO)
        else:
            for argument in node.arguments:
                self.visit(argument, self.about_one(-1.0, 1.5, change=0.6), _ANYWHERE)

    def exponential(self, exponent: Node, wish: Wish | None) -> None:
        """Let the exponent change by about 1, around the level that gives the wish."""
        natural = self.about_one(-1.2, 1.8, change=0.6)
        if wish is None:
            steady = not self.structure.varies(exponent)
            self.visit(exponent, self.about_one(-1.0, 0.5) if steady else natural, _ANYWHERE)
            return
        level, always = np.log(np.abs(wish.size)), np.ones(self.count, bool)
        if self.structure.varies(exponent):
            self.visit(exponent, natural._replace(rows=wish.rows, level=level), _ANYWHERE)
        else:
            self.visit(exponent, Wish(wish.rows, level, ~always, always, level), _ANYWHERE)

    def angle(self, argument: Node) -> Wish:
        """Wish for a frequency that the data shows, and any phase."""
        rows, always = self.any_rows(), np.ones(self.count, bool)
        phase = self.random.uniform(-np.pi, np.pi, self.count)
        if not (axes := sorted(self.structure.inputs_in(argument))):
            return Wish(rows, phase, ~always, always, phase)
        axis = axes[self.random.integers(len(axes))]
        frequency = self.random.choice(self.frequencies(axis), self.count)
        distance = self.inputs[axis][rows[0]] - self.inputs[axis][rows[1]]
        return Wish(rows, frequency * distance, always, always, phase)

    def power(self, node: Call, wish: Wish | None) -> None:
        """Draw the exponent, and then the base that gives the wish."""
        base, exponent = node.arguments
        if self.is_rate(node):
            self.visit(exponent, self.about_one(change=0.6), _ANYWHERE)
            rate = self.about_one(-1.2, 1.5, change=0.6)
            factor = np.exp(rate.size / _measure(rate, self.at(exponent, rate.rows)))
            self.visit(base, rate.of(factor)._replace(signed=np.ones(self.count, bool)), _NO_ZERO)
            return
        if self.is_open(exponent):
            natural = self.about_one(-0.7, 0.9)
            if not self.is_open(base) and self.structure.varies(base):
                # A base that hardly changes, such as a year, needs a large exponent.
                logs = np.log(np.abs(self.at(base, natural.rows)))
                steep = natural.size / (logs[0] - logs[1])
                usable = self.coin(0.3) & np.isfinite(steep) & (steep != 0)
                natural = natural.of(np.where(usable, steep, natural.size))
            self.visit(exponent, natural, _NO_ZERO)
        inner = None
        if wish is not None and self.is_free(base):
            inner = wish.of(np.abs(wish.size) ** (1 / self.at(exponent, wish.rows)[0]))
        elif self.is_free(base):
            inner = self.about_one(-0.5, 0.5)
        is_whole = isinstance(exponent, Number) and exponent.value > 0 and exponent.value % 1 == 0
        self.visit(base, inner, _ANYWHERE if is_whole else _NO_ZERO)

    def product(
        self, factors: list[tuple[Node, int]], wish: Wish | None, places: tuple[float, float]
    ) -> None:
        """Draw the factors that have a scale of their own, and let one other carry the wish."""
        for factor, sign in factors if self.outside_in else ():
            uses = sum(
                self.structure.parameters_in(factor) <= self.structure.parameters_in(f)
                for f, _ in factors
            )
            if wish is not None and isinstance(factor, Name) and uses > 1:
                self.visit(factor, wish.of((wish.size * self.spread(0, 0.5)) ** sign), places)
        while open_factors := [pair for pair in factors if self.is_open(pair[0])]:
            factor, sign = min(open_factors, key=lambda pair: self.turn(pair[0]))
            where = places if sign > 0 else _NO_ZERO
            if wish is None or not (len(open_factors) == 1 and self.is_free(factor)):
                alone = wish is not None and len(factors) == 1
                self.visit(factor, wish if alone else None, where)
                continue
            rest = np.ones(wish.rows.shape)
            for other, power in factors:
                rest = rest if other is factor else rest * self.at(other, wish.rows) ** power
            steady = not self.structure.varies(factor)
            inner = wish.of((wish.size / (_measure(wish, rest) if steady else rest[0])) ** sign)
            if wish.level is not None and sign > 0 and not steady:
                inner = inner._replace(level=wish.level / rest[0])
            self.visit(factor, inner, where)

    def turn(self, node: Node) -> tuple[float, ...]:
        """The order of drawing: last the free, linear and constant; of the rest, waves first."""
        linear = bool(self.structure.parameters_in(node) & self.structure.linear)
        keys = self.is_free(node), linear, not self.structure.varies(node)
        return *keys, not self.structure.has_angle(node), self.random.random()

    def sum(self, terms: list[Node], wish: Wish | None, places: tuple[float, float]) -> None:
        """Make each free term like the terms before it, or like the wish."""
        while open_terms := [term for term in terms if self.is_open(term)]:
            term = min(open_terms, key=self.turn)
            known = [other for other in terms if not self.is_open(other) and other != Number(0.0)]
            last = len(open_terms) == 1
            if not self.is_free(term):
                self.visit(term, None, places)
            elif not known:
                # Constants add nothing to a change, so a term that alone varies makes all of it.
                alone = sum(map(self.structure.varies, open_terms)) <= 1
                whole = last or (wish is not None and wish.change & alone)
                own = wish and wish.of(wish.size * np.where(whole, 1, self.spread(-0.7, 0.3)))
                self.visit(term, own, places)
            else:
                rest = known[0] if len(known) == 1 else Call("+", tuple(known))
                self.visit(term, self.beside(term, rest, wish, last, places), places)

    def beside(
        self, term: Node, rest: Node, wish: Wish | None, last: bool, places: tuple[float, float]
    ) -> Wish:
        """The wish for a term that is added to `rest`."""
        steady = not self.structure.varies(term)
        own = self.about_one(-1.5, 1.5, change=0.0 if steady else 0.25)
        rows = own.rows if wish is None else wish.rows
        values = self.at(rest, rows)
        size, change, signed = own.size * values[0], own.change, own.signed
        if steady and self.structure.varies(rest):
            shift, signed = self.shift(rest, values, places)
            size = np.where(signed, shift, size)
        if wish is None:
            return Wish(rows, size, change, signed)
        if steady and wish.level is not None and last:
            use, wanted = self.coin(0.9), wish.level - values[0]
        elif steady:
            use, wanted = self.coin(0.5) & (~wish.change | (size == 0)), wish.size - values[0]
        else:
            use, wanted = self.coin(0.6), wish.size * self.spread(-0.7, 0.3) * self.signs(0.3)
        size, signed = np.where(use, wanted, size), np.where(use, wish.signed | steady, signed)
        return Wish(rows, size, np.where(use, wish.change & (not steady), change), signed)

    def shift(
        self, rest: Node, values: Floats, places: tuple[float, float]
    ) -> tuple[Floats, Bools]:
        """A constant that cancels `rest` among its values or beyond them, and where to use it."""
        axes = [self.inputs[name] for name in sorted(self.structure.inputs_in(rest))]
        ends = np.array([[end(axis)] for axis in axes for end in (np.argmin, np.argmax)])
        reached = np.vstack([values, self.at(rest, ends.repeat(self.count, axis=1))])
        reached[~np.isfinite(reached)] = np.nan
        lowest, highest = np.fmin.reduce(reached), np.fmax.reduce(reached)
        between = values[0] + (values[1] - values[0]) * self.random.random(self.count) ** 3
        inside = np.where(np.isfinite(between), between, lowest)
        margin = (highest - lowest) * self.spread(-2.0, 1.0)
        beyond = np.where(self.coin(0.6), lowest - margin, highest + margin)
        chance = self.random.random(self.count)
        return -np.where(chance < places[0], inside, beyond), chance < sum(places)


def _measure(wish: Wish, values: Floats) -> Floats:
    """What a wish looks at: the value in its first row, or the change from its second."""
    changed = wish.change & (values[0] != values[1]) & np.isfinite(values[1])
    return np.asarray(np.where(changed, values[0] - values[1], values[0]))
