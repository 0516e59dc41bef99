"""What the search needs to know of a model's tree."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.autodiff.tape import Program
from formulamodels.formula.functions import ROWWISE
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, walk

PERIODIC = ("sin", "cos", "tan")


class Part(NamedTuple):
    """One peak, wave or step of several: its curved parameters, and the places of its linear."""

    shape: tuple[str, ...]
    amplitudes: list[int]


# Draws candidates, in rows, that keep the known values: for a model with no tree to read.
Sampler = Callable[[Any, Mapping[str, float], np.random.Generator], Floats]


class Structure:
    """A model's skeleton, with the parameters and inputs under each node.

    The first `linear` of the `parameters` enter linearly. A `sampler` draws start values in place
    of the scale rules, and is given the `Residuals` first.
    """

    def __init__(
        self, skeleton: Node, parameters: Sequence[str], linear: int, sampler: Sampler | None = None
    ) -> None:
        self.skeleton, self.parameters, self.sampler = skeleton, tuple(parameters), sampler
        self._parameters = frozenset(self.parameters)
        self.linear = frozenset(self.parameters[:linear])
        self._names: dict[int, tuple[frozenset[str], frozenset[str]]] = {}
        for node in reversed(list(walk(self.skeleton))):
            self._names[id(node)] = self._split(node)
        written = [name for name in names_in(self.skeleton) if name in self._parameters]
        self.nonlinear = [name for name in written if name not in self.linear]
        calls = [node for node in walk(self.skeleton) if isinstance(node, Call)]
        self.angles = [call.arguments[0] for call in calls if call.function in PERIODIC]
        self._angles = frozenset(self.angles)
        self.locations = {
            name
            for call in calls
            if call.function in ("+", "<", "<=", ">", ">=") and self.varies(call)
            for term in call.arguments
            if not self.varies(term)
            for name in self.parameters_in(term)
        }
        self.shifts = sorted(map(self.parameters.index, self.locations - self.linear))
        self.divisors = [c.arguments[1] for c in calls if c.function == "/" and self.varies(c)]
        self.terms = [self.parameters_in(term) for term in terms_of(self.skeleton)]

    @classmethod
    def opaque(
        cls, parameters: Sequence[str], linear: int = 0, sampler: Sampler | None = None
    ) -> Structure:
        """The structure of a model with no closed form, such as a differential equation."""
        return cls(Call("opaque", tuple(map(Name, parameters))), parameters, linear, sampler)

    def _split(self, node: Node) -> tuple[frozenset[str], frozenset[str]]:
        """The parameters and the inputs under a node."""
        if known := self._names.get(id(node)):
            return known
        if isinstance(node, Call):
            parameters, inputs = zip(*map(self._split, node.arguments), strict=True)
            return frozenset().union(*parameters), frozenset().union(*inputs)
        own = frozenset(names_in(node))
        return own & self._parameters, own - self._parameters

    @functools.cached_property
    def components(self) -> list[tuple[str, ...]]:
        """For each term of a sum, such as one peak of several, the curved parameters of its own."""
        found = []
        for call in (c for c in walk(self.skeleton) if isinstance(c, Call) and c.function == "+"):
            under = [self.parameters_in(term) for term in terms_of(call)]
            uses = Counter(name for names in under for name in names)
            for names in under:
                own = [n for n in self.nonlinear if n in names and uses[n] == 1]
                found += [tuple(own), tuple(n for n in self.nonlinear if n in names)]
        return [names for names in dict.fromkeys(found) if names]

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The terms of the whole that can be added one by one, each with an amplitude of its own.

        Two terms that share their curved parameters, as a sine and a cosine may, are one part.
        """
        uses = Counter(name for term in self.terms for name in term)
        amplitudes: dict[tuple[str, ...], set[str]] = {}
        for term in self.terms:
            if shape := tuple(n for n in self.nonlinear if n in term and uses[n] <= 2):
                amplitudes.setdefault(shape, set()).update(term & self.linear)
        places = self.parameters.index
        return [Part(shape, sorted(map(places, own))) for shape, own in amplitudes.items() if own]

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
def structure_of(program: Program) -> Structure:
    """The structure of a compiled right side."""
    return Structure(program.skeleton, program.parameters, program.tape.linear)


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


def value_of(node: Node, values: Mapping[str, Any]) -> Any:
    """Work out part of a skeleton, with arrays that broadcast for its names."""
    if isinstance(node, Call):
        return ROWWISE[node.function](*[value_of(part, values) for part in node.arguments])
    return values[node.name] if isinstance(node, Name) else node.value
