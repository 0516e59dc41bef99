"""`poly()`: orthogonal or raw polynomials in several variables, with all cross terms.

The orthogonal basis is R's. R finds it by a QR decomposition of the powers. We use the three-term
recurrence, by Stieltjes's procedure (Gautschi, Orthogonal Polynomials, 2004), which stays accurate
at high degrees. On a Dask frame, each partition sends a Gauss quadrature rule in place of its rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from formulamodels.arrays import Floats
from formulamodels.data.expressions import evaluate
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.variables import learn_input
from formulamodels.errors import DataError
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Node

MAX_DEGREE = 100
_FLOAT_DIGITS, _DIGITS_KEPT = 15, 11  # of an equation's coefficients, and of its value


class Recurrence(NamedTuple):
    """Orthonormal polynomials: norm[k+1]·p[k+1] = (x - centre - shift[k])·p[k] - norm[k]·p[k-1]."""

    centre: float
    shifts: tuple[float, ...]
    norms: tuple[float, ...]

    def polynomials(self, x: Any) -> list[Any]:
        """The polynomials from degree 1 up, of an array or of a SymPy polynomial."""
        centred, values = x - self.centre, list[Any]([0, 1 / self.norms[0]])
        for shift, last, norm in zip(self.shifts, self.norms, self.norms[1:], strict=False):
            values.append(((centred - shift) * values[-1] - last * values[-2]) / norm)
        return values[2:]

    def in_terms_of(self, fraction: Callable[[int, int], Any]) -> Recurrence:
        """The same, with its numbers as exact fractions."""
        (centre,), shifts, norms = (
            tuple(fraction(*number.as_integer_ratio()) for number in numbers)
            for numbers in ([self.centre], self.shifts, self.norms)
        )
        return Recurrence(centre, shifts, norms)


def learn_recurrence(x: Floats, degree: int, counts: Floats | None = None) -> Recurrence:
    """Find the polynomials that are orthonormal on these points, by Stieltjes's procedure."""
    size = len(x) if counts is None else counts.sum()
    centre = float((x.sum() if counts is None else x @ counts) / size)
    centred = x - centre
    shifts, norms = [], [math.sqrt(size)]
    previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
    current = current if counts is None else current * np.sqrt(counts)
    for _ in range(degree):
        following = centred * current
        shifts.append(float(np.dot(following, current)))
        following -= shifts[-1] * current + norms[-1] * previous
        norms.append(math.sqrt(np.dot(following, following)))
        previous, current = current, following / norms[-1]
    return Recurrence(centre, tuple(shifts), tuple(norms))


def count_distinct(x: Floats, most: int) -> int:
    """The number of different values, or `most` if there are more. Seldom reads them all."""
    return most if len(set(x[: 10 * most].tolist())) >= most else min(len(np.unique(x)), most)


class Condensed(NamedTuple):
    """A few points, at `offsets` from an `origin`, that each stand for so many `counts`."""

    origin: float
    offsets: Floats
    counts: Floats


def condensed(x: Floats, most: int) -> Condensed:
    """Gauss's quadrature rule of `most` points, which has the first `2 * most` moments of `x`."""
    if count_distinct(x, most + 1) <= most:
        values, counts = np.unique(x, return_counts=True)
        return Condensed(0.0, values, counts.astype(np.float64))
    centre, shifts, norms = learn_recurrence(x, most)
    offsets, vectors = np.linalg.eigh(np.nan_to_num(np.diag(shifts) + np.diag(norms[1:-1], -1)))
    return Condensed(centre, offsets, len(x) * vectors[0] ** 2)


@dataclass(frozen=True)
class Polynomial:
    """R's `polym` basis: products of each input's polynomials, up to a total degree."""

    label: str
    inputs: tuple[Node, ...]
    degree: int
    raw: bool
    recurrences: tuple[Recurrence, ...] = ()

    @cached_property
    def powers(self) -> list[tuple[int, ...]]:
        """Each design column's degree in each input. The first input varies fastest."""
        powers: list[tuple[int, ...]] = [()]
        for _ in self.inputs:
            powers = [(k, *rest) for rest in powers for k in range(self.degree + 1 - sum(rest))]
        return powers[1:]

    @cached_property
    def suffixes(self) -> Sequence[str]:
        """The degrees, as in `1.0`. R numbers no column that stands alone."""
        return [".".join(map(str, powers)) for powers in self.powers] if self.powers[1:] else [""]

    def learn(self, table: ModelFrame) -> Polynomial:
        """Find each input's recurrence."""
        inputs, recurrences = [], []
        for node in self.inputs:
            frozen, x = learn_input(node, table)
            inputs.append(frozen)
            if not self.raw:
                recurrences.append(self._recurrence(node, x))
        return replace(self, inputs=tuple(inputs), recurrences=tuple(recurrences))

    def learn_condensed(
        self, inputs: tuple[Node, ...], parts: Sequence[Sequence[Condensed]]
    ) -> Polynomial:
        """Find each frozen input's recurrence from parts of its rows, `condensed` apart."""
        recurrences = []
        for node, own in zip(self.inputs, parts, strict=True):
            origin = own[0].origin + own[0].offsets[0]
            x = np.concatenate([part.offsets + (part.origin - origin) for part in own])
            found = self._recurrence(node, x, np.concatenate([part.counts for part in own]))
            centre = float(origin + found.centre)
            # The shifts make up for the digits that this sum lost to rounding.
            shifts = np.add(found.shifts, found.centre - (centre - origin))
            recurrences.append(Recurrence(centre, tuple(shifts.tolist()), found.norms))
        return replace(self, inputs=inputs, recurrences=tuple(recurrences))

    def _recurrence(self, node: Node, x: Floats, counts: Floats | None = None) -> Recurrence:
        if (distinct := count_distinct(x, self.degree + 1)) <= self.degree:
            raise DataError(
                f"`{self.label}` needs more than {self.degree} different values of "
                f"`{as_written(node)}`, which has {distinct}. Lower the degree."
            )
        recurrence = learn_recurrence(x, self.degree, counts)
        if not all(0 < norm < math.inf for norm in recurrence.norms):
            raise DataError(f"`{self.label}` overflows. Rescale `{as_written(node)}`.")
        return recurrence

    def values(self, table: ModelFrame, dtype: DTypeLike) -> NDArray[Any]:
        """The basis. Raw powers are so nearly dependent that their last bits matter."""
        by_degree = self._by_degree([np.asarray(evaluate(x, table), dtype) for x in self.inputs])
        return np.array(self._products(by_degree))

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """The basis, with each input's polynomials as sums of its powers.

        Powers of a calendar year cancel, so the coefficients get as many more digits as that loses.
        """
        import sympy

        offset = max((abs(r.centre) / r.norms[1] for r in self.recurrences), default=0.0)
        digits = max(_FLOAT_DIGITS, _DIGITS_KEPT + math.ceil(self.degree * math.log10(1 + offset)))
        exact = tuple(r.in_terms_of(sympy.QQ) for r in self.recurrences)
        unknowns = [sympy.ring("x", sympy.QQ)[1]] * len(self.inputs)
        by_degree = replace(self, recurrences=exact)._by_degree(unknowns)
        sums = [
            [sum(sympy.Float(sympy.S(c), digits) * x**k for (k,), c in p.terms()) for p in own]
            for x, own in zip(map(convert, self.inputs), by_degree, strict=True)
        ]
        return self._products(sums)

    def _by_degree(self, inputs: list[Any]) -> list[list[Any]]:
        if self.raw:
            return [list(accumulate([x] * self.degree, operator.mul)) for x in inputs]
        return [r.polynomials(x) for r, x in zip(self.recurrences, inputs, strict=True)]

    def _products(self, by_degree: list[list[Any]]) -> list[Any]:
        return [
            reduce(operator.mul, [by_degree[i][k - 1] for i, k in enumerate(powers) if k])
            for powers in self.powers
        ]
