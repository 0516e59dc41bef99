"""What the search reads from a model's tree: its terms, and the role of each parameter."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.autodiff.tape import Program, input_name
from formulamodels.errors import FitError
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.functions import ROWWISE, is_complex
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, substitute, walk
from formulamodels.nonlinear.residuals import LMResults, Residuals
from formulamodels.nonlinear.sketch import Blocks, factors_of, negated, sketch, terms_of
from formulamodels.problem import Problem

PERIODIC = ("sin", "cos", "tan")
COMPARING = ("<", "<=", ">", ">=", "pmin", "pmax")  # what matters is the arguments' difference


class Searcher(Protocol):
    """The own search of a model with no tree to read, such as a differential equation."""

    def run(self, rows: Residuals, start: Floats, seeds: Floats | None = None) -> LMResults:
        """Where its fits ended. `start` is NaN where not given, and the `seeds` are optima."""

    def usual_points(self, rows: Residuals) -> Floats:
        """A few points, in rows, at which the model is of the data's scale."""

    def undefined(self, problem: Problem, point: Floats, searched: bool) -> FitError:
        """The error that says why the model has no value at a point."""


class Part(NamedTuple):
    """One peak, wave or step of several: its nonlinear parameters, and its linear ones' places."""

    shape: tuple[str, ...]
    amplitudes: list[int]


class Structure:
    """The `sketch` of a model's tree, in which each largest part with no parameter is an input.

    The first `linear` of the `parameters` enter linearly. `conventions` are the inequalities that
    standard curves keep to. A model that has a `searcher` in place of a `program` has no form.
    """

    def __init__(
        self,
        parameters: Sequence[str],
        program: Program | None = None,
        conventions: Sequence[Node] = (),
        searcher: Searcher | None = None,
    ) -> None:
        self.parameters, self.searcher = tuple(parameters), searcher
        self.places = {name: place for place, name in enumerate(parameters)}
        self.skeleton: Node = Call("opaque", tuple(map(Name, parameters)))
        self.sketch: Node = self.skeleton
        self.blocks, self.linear = Blocks(), frozenset[str]()
        self._inputs = () if program is None else program.inputs
        if program is not None:
            self.skeleton, (self.sketch, self.blocks) = program.skeleton, sketch(program)
            self.linear = frozenset(self.parameters[: program.tape.linear])
        # A submodel's convention is judged in the first level of its factors.
        first_level = {f"[{name}]": Number(0.0) for name in parameters}
        rules = (substitute(rule, first_level) for rule in conventions)
        self.conventions = [c for c in rules if names_in(c).keys() <= self.places.keys()]
        self._names: dict[int, tuple[frozenset[str], frozenset[str]]] = {}
        for node in reversed(list(walk(self.sketch))):
            self._names[id(node)] = self._split(node)
        self.nonlinear = [n for n in names_in(self.sketch) if n in self.places.keys() - self.linear]
        self.terms = [
            self.parameters_in(t) for b in self.branches(self.sketch) for t in terms_of(b)
        ]
        self._calls = [node for node in walk(self.sketch) if isinstance(node, Call)]
        self._waves = [call.arguments[0] for call in self._calls if call.function in PERIODIC]
        self.angles = list(filter(self.varies, self._waves))
        exact = [node for node in walk(self.skeleton) if isinstance(node, Call)]
        self.is_closed_form = all(call.function in ROWWISE for call in exact)
        divisors = [c.arguments[1] for c in exact if c.function == "/" and self.is_closed_form]
        self.divisors = [d for d in divisors if all(self._split(d)) and not is_complex(d)]

    @classmethod
    def opaque(cls, parameters: Sequence[str], searcher: Searcher) -> Structure:
        """The structure of a model with no closed form."""
        return cls(parameters, searcher=searcher)

    def branches(self, node: Node) -> list[Node]:
        """The expressions among which the data choose, or else the node alone."""
        match node:
            case Call("ifelse", (Name(test), yes, no)) if test not in self.places:
                return [*self.branches(yes), *self.branches(no)]
        return [node]

    def block(self, name: str) -> list[str]:
        """The coefficients that a parameter of the sketch stands for."""
        return list(self.blocks.get(name, [name]))

    def _split(self, node: Node) -> tuple[frozenset[str], frozenset[str]]:
        """The parameters and the inputs under a node."""
        if known := self._names.get(id(node)):
            return known
        if isinstance(node, Call):
            parameters, inputs = zip(*map(self._split, node.arguments), strict=True)
            return frozenset().union(*parameters), frozenset().union(*inputs)
        own = frozenset(names_in(node))
        return own.intersection(self.places), own.difference(self.places)

    def _sums(self) -> Iterator[list[Node]]:
        """The terms of each sum that varies by row, and of each difference that is compared."""
        for call in filter(self.varies, self._calls):
            if call.function == "+":
                yield terms_of(call)
            elif call.function in COMPARING:
                yield [*terms_of(call.arguments[0]), *terms_of(negated(call.arguments[1]))]

    @functools.cached_property
    def shifts(self) -> list[int]:
        """The places of the nonlinear parameters that are added to a varying term, as in K + x."""
        names = {_unsigned(term)[0] for terms in self._sums() for term in terms}
        return [self.places[name] for name in self.nonlinear if name in names]

    @functools.cached_property
    def offsets(self) -> set[str]:
        """The shifts that are never added straight to an input, as a in a + b*x."""
        found = {self.parameters[place] for place in self.shifts}
        for terms in self._sums():
            if any(self.varies(term) and _unsigned(term)[0] for term in terms):
                found -= {_unsigned(term)[0] for term in terms}
        return found

    @functools.cached_property
    def locations(self) -> dict[str, tuple[str, int]]:
        """The parameters that are subtracted straight from an input, with it and its sign."""
        found = {}
        for terms in self._sums():
            match [term for term in terms if not self.varies(term) and self.parameters_in(term)]:
                case [shift] if (name := _unsigned(shift)[0]) in self.nonlinear:
                    for axis, sign in (_unsigned(term) for term in terms if self.varies(term)):
                        own_sign = self._sign_of(axis)
                        if axis and sign * own_sign != _unsigned(shift)[1]:
                            found[name] = (axis, own_sign)
        return found

    def _sign_of(self, axis: str) -> int:
        """-1 for an input that begins with a minus sign, and otherwise 1."""
        nodes = (node for j, node in enumerate(self._inputs) if input_name(j) == axis)
        return -1 if any(factors_of(node)[0][0] == Number(-1.0) for node in nodes) else 1

    @functools.cached_property
    def times(self) -> dict[str, list[tuple[Node, int]]]:
        """For each nonlinear parameter, factors and their powers that make up a time constant.

        In exp(-k*x) that is 1/k, and in x/(R*C) it is R*C. A parameter is judged where it meets an
        input most closely, and the closest come first. Any other stands for itself.
        """
        # Along the frequencies of a complex model, it is a time that multiplies the input.
        way = 1 if any(is_complex(node) for node in walk(self.skeleton)) and not self.angles else -1
        uses: list[tuple[int, int, list[tuple[Node, int]]]] = []
        for call in filter(self.varies, self._calls):
            factors = factors_of(call)
            side = way * max(sign for factor, sign in factors if self.varies(factor))
            steady = [(factor, side * sign) for factor, sign in factors if not self.varies(factor)]
            steady = [pair for pair in steady if self.parameters_in(pair[0]) - self.linear]
            rates = names_in(*(factor for factor, _ in steady))
            for name in self.parameters_in(call) - self.linear:
                place = self.nonlinear.index(name)
                uses.append((call.size, place, steady if name in rates else [(Name(name), 1)]))
        found: dict[str, list[tuple[Node, int]]] = {}
        for _, place, own in sorted(uses, key=lambda use: use[:2]):
            found.setdefault(self.nonlinear[place], own)
        return found if uses else {name: [(Name(name), -1)] for name in self.nonlinear}

    @functools.cached_property
    def phases(self) -> dict[str, Node]:
        """The parameters that shift an angle alike in all rows, each with its angle."""
        random, found = np.random.default_rng(0), dict[str, Node]()
        for angle in self._waves:
            values = {name: random.random(3) for name in self.inputs_in(angle)}
            values |= {name: random.random(1) for name in self.parameters}
            for name in filter(self.parameters_in(angle).__contains__, self.nonlinear):
                steps = values | {name: np.arange(1.0, 4)[:, None]}
                slopes = np.diff(self.value(angle, steps), axis=0)
                if np.ptp(slopes) < 1e-9 * np.abs(slopes).min():
                    is_its_only_use = list(walk(self.sketch)).count(Name(name)) == 1
                    found |= {name: angle} if is_its_only_use or self.varies(angle) else {}
        return found

    @functools.cached_property
    def signless(self) -> frozenset[str]:
        """The parameters that may as well be negative: locations, phases and logarithms."""
        names = {*self.locations, *self.phases}
        for call in self._calls:
            match call:
                case Call("exp", (power,)) | Call("^", (Number(), power)) if not self.varies(power):
                    names |= {_unsigned(term)[0] for term in terms_of(power)}
        return frozenset(names.intersection(self.places))

    @functools.cached_property
    def components(self) -> list[tuple[str, ...]]:
        """The nonlinear parameters of each term of any sum: those of its own, and all."""
        found = []
        for terms in self._sums():
            under = [self.parameters_in(term) for term in terms]
            uses = Counter(name for names in under for name in names)
            for term in terms:
                names = tuple(filter(self.nonlinear.__contains__, names_in(term)))
                found += [tuple(name for name in names if uses[name] == 1), names]
        return [names for names in dict.fromkeys(found) if names]

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The terms of the whole that can be added one by one, each with an amplitude of its own.

        Two terms that share their nonlinear parameters, as a sine and a cosine may, are one part.
        """
        uses = Counter(name for term in self.terms for name in term)
        amplitudes: dict[tuple[str, ...], set[int]] = {}
        for term in self.terms:
            if shape := tuple(n for n in self.nonlinear if n in term and uses[n] <= 2):
                amplitudes.setdefault(shape, set()).update(
                    self.places[n] for n in term & self.linear
                )
        return [Part(shape, sorted(own)) for shape, own in amplitudes.items() if own]

    def value(self, node: Node, values: Mapping[str, Any]) -> Any:
        """Work out a tree. A call that NumPy cannot work out counts as 1."""
        return value_of(node, values, None if self.is_closed_form else _one_if_unknown)

    def at(self, node: Node, points: Floats, inputs: Mapping[str, Any]) -> Floats:
        """The values of a node, with a row for each of the `points` and a column for each input."""
        values = dict(zip(self.parameters, points.T[:, :, None], strict=True))
        return np.asarray(self.value(node, {**values, **inputs}) + np.zeros((len(points), 1)))

    def parameters_in(self, node: Node) -> frozenset[str]:
        """The parameters under a node."""
        return self._split(node)[0]

    def inputs_in(self, node: Node) -> frozenset[str]:
        """The inputs under a node."""
        return self._split(node)[1]

    def varies(self, node: Node) -> bool:
        """Whether a node differs from row to row."""
        return bool(self._split(node)[1])

    def in_one_term(self, *names: str) -> bool:
        """Whether some term of the whole has all these parameters."""
        return any(term.issuperset(names) for term in self.terms)

    def has_angle(self, node: Node) -> bool:
        """Whether a periodic function stands under a node."""
        return bool(self.angles) and any(part in self.angles for part in walk(node))


@functools.lru_cache(maxsize=64)
def structure_of(program: Program, conventions: tuple[Node, ...] = ()) -> Structure:
    """The structure of a compiled right side."""
    return Structure(program.parameters, program, conventions)


def _unsigned(term: Node) -> tuple[str, int]:
    """The name that a term is, or "", and its sign."""
    match term:
        case Name(name):
            return name, 1
        case Call("-", (Name(name),)):
            return name, -1
    return "", 1


def _one_if_unknown(node: Node) -> float | None:
    return 1.0 if isinstance(node, Call) and node.function not in ROWWISE else None
