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
from formulamodels.formula.functions import ROWWISE
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, walk
from formulamodels.nonlinear.residuals import LMResults, Residuals
from formulamodels.problem import Problem

PERIODIC = ("sin", "cos", "tan")
COMPARING = ("<", "<=", ">", ">=", "pmin", "pmax")  # what matters is the arguments' difference


class Searcher(Protocol):
    """The own search of a model with no tree to read, such as a differential equation."""

    def run(self, rows: Residuals, start: Floats) -> LMResults:
        """Where its fits ended, finished or not. `start` is NaN where it was not given."""

    def usual_points(self, rows: Residuals) -> Floats:
        """A few points, in rows, at which the model is of the data's scale."""

    def undefined(self, problem: Problem, point: Floats, searched: bool) -> FitError:
        """The error that says why the model has no value at a point."""


class Part(NamedTuple):
    """One peak, wave or step of several: its nonlinear parameters, and its linear ones' places."""

    shape: tuple[str, ...]
    amplitudes: list[int]


class Structure:
    """A model's skeleton: its tree, in which each largest part with no parameter is an input.

    The first `linear` of the `parameters` enter linearly. `negated` names the inputs that begin
    with a minus sign. `conventions` are the inequalities that standard curves keep to.
    """

    def __init__(
        self,
        skeleton: Node,
        parameters: Sequence[str],
        linear: int,
        negated: frozenset[str] = frozenset(),
        conventions: Sequence[Node] = (),
        searcher: Searcher | None = None,
    ) -> None:
        self.skeleton, self.parameters, self.searcher = skeleton, tuple(parameters), searcher
        self.places = {name: place for place, name in enumerate(parameters)}
        self.linear, self._negated = frozenset(self.parameters[:linear]), negated
        self.conventions = [c for c in conventions if names_in(c).keys() <= self.places.keys()]
        self._names: dict[int, tuple[frozenset[str], frozenset[str]]] = {}
        for node in reversed(list(walk(skeleton))):
            self._names[id(node)] = self._split(node)
        self.nonlinear = [name for name in names_in(skeleton) if name in self.parameters[linear:]]
        self.terms = [self.parameters_in(term) for term in terms_of(skeleton)]
        calls = self._calls = [node for node in walk(skeleton) if isinstance(node, Call)]
        self.is_closed_form = all(call.function in ROWWISE for call in calls)
        self.angles = [
            call.arguments[0] for call in calls if call.function in PERIODIC and self.varies(call)
        ]
        self._angles = frozenset(self.angles)
        self.divisors = [
            call.arguments[1]
            for call in calls
            if call.function == "/" and all(self._split(call.arguments[1]))
        ]

    @classmethod
    def opaque(
        cls, parameters: Sequence[str], linear: int = 0, searcher: Searcher | None = None
    ) -> Structure:
        """The structure of a model with no closed form."""
        skeleton = Call("opaque", tuple(map(Name, parameters)))
        return cls(skeleton, parameters, linear, searcher=searcher)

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
                        own_sign = -1 if axis in self._negated else 1
                        if axis and sign * own_sign != _unsigned(shift)[1]:
                            found[name] = (axis, own_sign)
        return found

    @functools.cached_property
    def rates(self) -> dict[str, bool]:
        """Whether each nonlinear parameter is a rate, as k in k*x, or a scale, as s in x/s.

        It is judged where it meets an input most closely, and the closest come first.
        """
        if self.searcher is not None:
            return dict.fromkeys(self.nonlinear, True)
        uses = []
        for call in filter(self.varies, self._calls):
            factors = factors_of(call)
            side = max(sign for factor, sign in factors if self.varies(factor))
            for factor, sign in factors:
                is_rate = sign == side and not self.varies(factor)
                names = self.parameters_in(factor) - self.linear
                uses += [(call.size, self.nonlinear.index(name), is_rate) for name in names]
        found: dict[str, bool] = {}
        for _, place, is_rate in sorted(uses):
            found.setdefault(self.nonlinear[place], is_rate)
        return found

    @functools.cached_property
    def phases(self) -> dict[str, Node]:
        """The parameters that shift an angle alike in all rows, each with its angle."""
        random, found = np.random.default_rng(0), {}
        for angle in self.angles:
            values = {name: random.random(3) for name in self.inputs_in(angle)}
            values |= {name: random.random(1) for name in self.parameters}
            for name in filter(self.parameters_in(angle).__contains__, self.nonlinear):
                steps = values | {name: np.arange(1.0, 4)[:, None]}
                slopes = np.diff(self.value(angle, steps), axis=0)
                if np.ptp(slopes) < 1e-9 * np.abs(slopes).min():
                    found[name] = angle
        return found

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
        """Work out part of the skeleton. A call that NumPy cannot work out counts as 1."""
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
        return bool(self.angles) and not self._angles.isdisjoint(walk(node))

    def scaled(self, node: Node, factor: float) -> Node:
        """A node times a number, term by term."""
        terms = tuple(Call("*", (Number(factor), term)) for term in terms_of(node))
        return terms[0] if len(terms) == 1 else Call("+", terms)


@functools.lru_cache(maxsize=64)
def structure_of(program: Program, conventions: tuple[Node, ...] = ()) -> Structure:
    """The structure of a compiled right side."""
    signs = (factors_of(node)[0][0] for node in program.inputs)
    minus = frozenset(input_name(j) for j, sign in enumerate(signs) if sign == Number(-1.0))
    return Structure(program.skeleton, program.parameters, program.tape.linear, minus, conventions)


def negated(node: Node) -> Node:
    """Minus a node."""
    is_negative = isinstance(node, Call) and node.function == "-"
    return node.arguments[0] if isinstance(node, Call) and is_negative else Call("-", (node,))


def terms_of(node: Node) -> list[Node]:
    """The terms of a sum, through any brackets and signs."""
    match node:
        case Call("+", terms):
            return [part for term in terms for part in terms_of(term)]
        case Call("-", (Call("+" | "-") as inner,)):
            return list(map(negated, terms_of(inner)))
    return [node]


def factors_of(node: Node, sign: int = 1) -> list[tuple[Node, int]]:
    """The factors of a product, each with 1 if it multiplies and -1 if it divides."""
    match node:
        case Call("*" | "/" as operator, (left, right)):
            return factors_of(left, sign) + factors_of(right, sign if operator == "*" else -sign)
        case Call("-", (inner,)):
            return [(Number(-1.0), 1), *factors_of(inner, sign)]
    return [(node, sign)]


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
