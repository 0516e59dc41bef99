"""Draw start values from the structure of the model.

The place of a parameter in the expression tells its scale. The terms of a sum are of like size;
what `exp` or a sigmoid is given changes by about 1 across the data; an exponent is near 1; the
whole is near the response. Such a target is passed down the tree, and each node turns it into
targets for its parts, until it reaches a parameter. Many candidates are drawn at once, as arrays.
No rule looks at a name. The ranges and chances were set on the families of `benchmarks.search`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.formula.functions import FUNCTIONS, LOGICAL, is_python
from formulamodels.formula.tree import Call, Name, Node, Number
from formulamodels.nonlinear.multistart.ranking import finite_range
from formulamodels.nonlinear.multistart.sampler import ScaleTarget, StartSampler
from formulamodels.nonlinear.sketch import factors_of, negated, summed, terms_of
from formulamodels.nonlinear.structure import PERIODIC

# How often a shift of a predictor falls among its values, and beyond them. Otherwise it is merely
# of the predictor's size, as K is in K + x.
_ANYWHERE, _NO_ZERO, _INSIDE = (0.7, 0.15), (0.1, 0.4), (1.0, 0.0)
_OF_POSITIVE = ("log", "log2", "log10", "log1p", "sqrt")  # their argument must keep its sign


class RuleSampler(StartSampler):
    """Draws one batch of candidates, by the rules."""

    def draw(self, response: Floats, frequencies: Callable[[str], Floats]) -> Floats:
        """Candidates in rows, in the solver's order. `frequencies` has the likely ones by input."""
        self.response, self.frequencies = response, frequencies
        known = dict(self.values)
        self.whole(self.structure.sketch, self.pool)
        for first, block in self.structure.blocks.items():  # a submodel starts as a constant
            columns = [self.inputs[x] if x else np.ones(len(response)) for x in block.values()]
            shares = np.linalg.lstsq(np.column_stack(columns), np.ones(len(response)), rcond=None)[
                0
            ]
            self.values |= dict(zip(block, np.outer(shares, self.values[first]), strict=True))
        points = np.ones((self.count, len(self.structure.parameters)))
        for name, values in (self.values | known).items():
            points[:, self.structure.places[name]] = values
        return points

    def whole(self, node: Node, pool: Ints) -> None:
        """Draw a right side to be near the response. Each of several goes by its own rows."""
        match node:
            case Call("ifelse", (Name(test), yes, no)) if test in self.inputs:
                is_yes = self.inputs[test][pool] != 0
                branches = [(yes, pool[is_yes]), (no, pool[~is_yes])]
                for branch, own in (branches[j] for j in self.random.permutation(2)):
                    self.whole(branch, own if len(own) else pool)
            case _:
                self.pool, always = pool, np.ones(self.count, bool)
                level = self.response[(rows := self.any_rows())[0]]
                target = ScaleTarget(rows, level, ~always, always, level)
                self.visit(node, target if self.response.any() else None, _ANYWHERE)

    def visit(self, node: Node, target: ScaleTarget | None, places: tuple[float, float]) -> None:
        """Give a value to each parameter under the node that has none."""
        if not self.is_open(node):
            return
        if isinstance(node, Name):
            target = target or self.about_one()
            positive = ~target.signed & self.coin(0.6)
            self.values[node.name] = np.where(positive, np.abs(target.size), target.size)
            return
        assert isinstance(node, Call)
        function, (first, *others) = node.function, node.arguments
        if (exponent := self.exponent_of(node)) is not None:
            self.exponential(exponent, target if self.is_free(node) else None)
        elif function == "+":
            self.sum(terms_of(node), target, places)
        elif function == "-":
            level = None if target is None or target.level is None else -target.level
            self.visit(first, target and target.of(-target.size)._replace(level=level), places)
        elif function in ("*", "/"):
            self.product(factors_of(node), target, places)
        elif function == "^":
            self.power(node, target)
        elif function in PERIODIC:
            self.visit(first, self.angle(first), _INSIDE)
        elif function == "ifelse":
            self.visit(first, None, _INSIDE)
            for branch in others:
                self.visit(branch, target, places)
        elif function in ("pmin", "pmax") or (function in LOGICAL and others):
            if target is not None and self.is_free(node):
                self.visit(first, target, places)
            self.sum([*terms_of(first), *map(negated, terms_of(others[0]))], None, _INSIDE)
        elif function in _OF_POSITIVE or function == "abs":
            self.visit(first, None, _ANYWHERE if function == "abs" else _NO_ZERO)
        elif (
            function in FUNCTIONS and FUNCTIONS[function].oscillates and self.random.random() < 0.5
        ):
            self.visit(node.arguments[-1], self.angle(node.arguments[-1]), _INSIDE)
            self.unknown(node)
        else:
            self.unknown(node)

    def unknown(self, call: Call) -> None:
        """Draw the arguments of any other function: mostly pure numbers, as those of `tanh` are.

        One that is the same in all rows may instead be in the units of one that varies, as a width
        or a rate is. In a Python function it may be anything, an amplitude too.
        """
        axes = [argument for argument in call.arguments if self.structure.varies(argument)]
        for axis in axes:
            self.visit(axis, self.about_one(-1.0, 1.5, change=0.6), _ANYWHERE)
        for argument in filter(self.is_open, call.arguments):
            target = self.about_one(-1.0, 1.5)
            sizes = [target.size, self.response[target.rows[0]] * self.log_uniform(-0.3, 0.3)]
            for axis in axes:
                first, second = self.at(axis, target.rows)
                width = np.abs(first - second) * self.log_uniform(-1.3, 0.3)
                sizes += [first, width, 1 / width]
                if is_python(call) and isinstance(axis, Name):
                    waves = self.random.choice(self.frequencies(axis.name), self.count)
                    sizes += [np.where(self.coin(0.5), waves, first * self.log_uniform(-1, 2))]
            chances = np.ones(len(sizes))
            chances[:2] = (1, 1.5) if is_python(call) else (len(sizes), 0)
            kinds = self.random.choice(len(sizes), self.count, p=chances / chances.sum())
            size = np.array(sizes)[kinds, np.arange(self.count)]
            self.visit(argument, target._replace(size=size, signed=kinds > 0), _ANYWHERE)

    def exponential(self, exponent: Node, target: ScaleTarget | None) -> None:
        """Let the exponent change by about 1, around the level that gives the target."""
        natural = self.about_one(-1.2, 1.8, change=0.6)
        if target is None:
            steady = not self.structure.varies(exponent)
            self.visit(exponent, self.about_one(-1.0, 0.5) if steady else natural, _ANYWHERE)
            return
        level, always = np.log(np.abs(target.size)), np.ones(self.count, bool)
        if self.structure.varies(exponent):
            self.visit(exponent, natural._replace(rows=target.rows, level=level), _ANYWHERE)
        else:
            self.visit(exponent, ScaleTarget(target.rows, level, ~always, always, level), _ANYWHERE)

    def angle(self, argument: Node) -> ScaleTarget:
        """Aim for a frequency that the data show, and any phase."""
        rows, always = self.any_rows(), np.ones(self.count, bool)
        phase = self.random.uniform(-np.pi, np.pi, self.count)
        if not (axes := sorted(self.structure.inputs_in(argument))):
            return ScaleTarget(rows, phase, ~always, always, phase)
        axis = axes[self.random.integers(len(axes))]
        frequency = self.random.choice(self.frequencies(axis), self.count)
        distance = self.inputs[axis][rows[0]] - self.inputs[axis][rows[1]]
        return ScaleTarget(rows, frequency * distance, always, always, phase)

    def power(self, node: Call, target: ScaleTarget | None) -> None:
        """Draw the exponent, and then the base that gives the target."""
        base, exponent = node.arguments
        self.visit(exponent, self.about_one(-0.7, 0.9), _NO_ZERO)
        inner = None
        if target is not None and self.is_free(base):
            inner = target.of(np.abs(target.size) ** (1 / self.at(exponent, target.rows)[0]))
        elif self.is_free(base):
            inner = self.about_one(-0.5, 0.5)
        is_whole = isinstance(exponent, Number) and exponent.value > 0 and exponent.value % 1 == 0
        self.visit(base, inner, _ANYWHERE if is_whole else _NO_ZERO)

    def product(
        self,
        factors: list[tuple[Node, int]],
        target: ScaleTarget | None,
        places: tuple[float, float],
    ) -> None:
        """Draw the factors that have a scale of their own, and let one other carry the target."""
        while open_factors := [pair for pair in factors if self.is_open(pair[0])]:
            factor, sign = min(open_factors, key=lambda pair: self.turn(pair[0]))
            where = places if sign > 0 else _NO_ZERO
            if target is None or not (len(open_factors) == 1 and self.is_free(factor)):
                alone = target is not None and len(factors) == 1
                self.visit(factor, target if alone else None, where)
                continue
            rest = np.ones(target.rows.shape)
            for other, power in factors:
                rest = rest if other is factor else rest * self.at(other, target.rows) ** power
            steady = not self.structure.varies(factor)
            inner = target.of((target.size / (target.measure(rest) if steady else rest[0])) ** sign)
            self.visit(factor, inner, where)

    def turn(self, node: Node) -> tuple[float, ...]:
        """The order of drawing: last the free, linear and constant; of the rest, waves first."""
        linear = bool(self.structure.parameters_in(node) & self.structure.linear)
        keys = self.is_free(node), linear, not self.structure.varies(node)
        return *keys, not self.structure.has_angle(node), self.random.random()

    def sum(
        self, terms: list[Node], target: ScaleTarget | None, places: tuple[float, float]
    ) -> None:
        """Make each free term like the terms before it, or like the target."""
        while open_terms := [term for term in terms if self.is_open(term)]:
            term = min(open_terms, key=self.turn)
            known = [other for other in terms if not self.is_open(other) and other != Number(0.0)]
            last = len(open_terms) == 1
            if not self.is_free(term):
                self.visit(term, None, places)
            elif not known:
                # Constants add nothing to a change, so a term that alone varies makes all of it.
                alone = sum(map(self.structure.varies, open_terms)) <= 1
                whole = last or (target is not None and target.change & alone)
                own = target and target.of(
                    target.size * np.where(whole, 1, self.log_uniform(-0.7, 0.3))
                )
                self.visit(term, own, places)
            else:
                self.visit(term, self.beside(term, summed(known), target, last, places), places)

    def beside(
        self,
        term: Node,
        rest: Node,
        target: ScaleTarget | None,
        last: bool,
        places: tuple[float, float],
    ) -> ScaleTarget:
        """The target for a term that is added to `rest`."""
        steady = not self.structure.varies(term)
        own = self.about_one(-1.5, 1.5, change=0.0 if steady else 0.25)
        rows = own.rows if target is None else target.rows
        values = self.at(rest, rows)
        size, change, signed = own.size * values[0], own.change, own.signed
        if steady and self.structure.varies(rest):
            shift, signed = self.shift(rest, values, places)
            size = np.where(signed, shift, size)
        if target is None:
            return ScaleTarget(rows, size, change, signed)
        if steady and target.level is not None and last:
            use, wanted = self.coin(0.9), target.level - values[0]
        elif steady:
            use, wanted = self.coin(0.5) & (~target.change | (size == 0)), target.size - values[0]
        else:
            use, wanted = (
                self.coin(0.6),
                target.size * self.log_uniform(-0.7, 0.3) * self.signs(0.3),
            )
        size, signed = np.where(use, wanted, size), np.where(use, target.signed | steady, signed)
        return ScaleTarget(rows, size, np.where(use, target.change & (not steady), change), signed)

    def shift(
        self, rest: Node, values: Floats, places: tuple[float, float]
    ) -> tuple[Floats, Bools]:
        """A constant that cancels `rest` among its values or beyond them, and where to use it."""
        axes = [self.inputs[name] for name in sorted(self.structure.inputs_in(rest))]
        ends = np.array([[end(axis)] for axis in axes for end in (np.argmin, np.argmax)])
        reached = np.vstack([values, self.at(rest, ends.repeat(self.count, axis=1))])
        lowest, highest = finite_range(reached.T)
        between = values[0] + (values[1] - values[0]) * self.random.random(self.count) ** 3
        inside = np.where(np.isfinite(between), between, lowest)
        margin = (highest - lowest) * self.log_uniform(-2.0, 1.0)
        beyond = np.where(self.coin(0.6), lowest - margin, highest + margin)
        chance = self.random.random(self.count)
        return -np.where(chance < places[0], inside, beyond), chance < sum(places)
