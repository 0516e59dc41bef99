"""Mix rows whose errors are correlated into rows whose errors are not."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from formulamodels.arrays import Floats, Ints
from formulamodels.estimation.problem import BlockMaker, row_slices
from formulamodels.solvers.triangle import cross_product

_MARGIN = 1e-7  # a correlation of 1 would leave nothing to divide by
_FEW_GAPS = 16


@dataclass(frozen=True, eq=False)
class Cholesky:
    """The whitening of a known correlation matrix, by its lower triangular `factor`."""

    factor: Floats

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the correlation matrix."""
        return 2 * float(np.log(self.factor.diagonal()).sum())

    def blocks(self, make: BlockMaker, height: int) -> Iterator[Floats]:
        """Yield the mixed rows in one block, which is small beside the matrix."""
        block = make(slice(0, len(self.factor)))
        yield linalg.solve_triangular(self.factor, block, lower=True, check_finite=False)


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The whitening of errors whose correlation is phi^|time apart|.

    In the `order` of time, each row but the first is `gaps[kinds]` units after the one before it,
    and infinitely far if it starts a group. `theta` sets the correlation one `unit` apart.
    """

    order: Ints | None
    kinds: Ints
    gaps: Floats
    counts: Ints
    unit: float
    signed: bool
    theta: float = 0.3

    def at(self, theta: float) -> Autoregression:
        """The same rows with another correlation."""
        return replace(self, theta=theta)

    def _across(self, gaps: Floats) -> Floats:
        """The correlation of errors that are so many units apart."""
        if self.signed:
            return np.power((1 - _MARGIN) * math.tanh(self.theta), gaps)
        return np.asarray(np.exp(-(np.exp(-self.theta) + _MARGIN) * gaps))

    @property
    def phi(self) -> float:
        """The correlation of errors that are 1 apart in time."""
        if not self.signed:
            return float(self._across(np.array(1 / self.unit)))
        link = float(self._across(np.array(1.0)))
        return math.copysign(abs(link) ** (1 / self.unit), link)

    @functools.cached_property
    def _links(self) -> Floats:
        return self._across(self.gaps)

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the correlation matrix."""
        return float(self.counts @ np.log1p(-(self._links**2)))

    def blocks(self, make: BlockMaker, height: int) -> Iterator[Floats]:
        """Yield what is new in each row, given the one before it."""
        links = self._links
        scales = 1 / np.sqrt(1 - links**2)
        for first in range(0, max(len(self.kinds), 1), height):
            rows = slice(first, min(first + height, len(self.kinds)) + 1)
            block = make(rows if self.order is None else self.order[rows])
            kinds = self.kinds[first : first + height] if len(links) > 1 else [0]
            block[1:] -= block[:-1] * links[kinds][:, None]
            block[1:] *= scales[kinds][:, None]
            yield block[1:] if first else block

    def solve(self, columns: Floats) -> Floats:
        """Each row of `columns` times the inverse of the correlation matrix."""
        order, links = slice(None) if self.order is None else self.order, self._links[self.kinds]
        news = columns[:, order].copy()
        news[:, 1:] = (news[:, 1:] - links * news[:, :-1]) / (1 - links**2)
        news[:, :-1] -= links * news[:, 1:]
        solved = np.empty_like(news)
        solved[:, order] = news
        return solved

    def products(self, columns: Floats) -> Callable[[Autoregression], Floats]:
        """The cross-product of whitened `columns`, as a function of the correlation.

        With few kinds of gap, one pass over the rows serves for every correlation.
        """
        width = len(columns)
        if len(self.gaps) > _FEW_GAPS:
            return lambda other: cross_product(
                other.blocks(lambda rows: columns[:, rows].copy().T, 1 << 14), width
            )
        columns = columns if self.order is None else columns.take(self.order, axis=1)
        sums, usual = np.zeros((len(self.gaps), 2 * width, 2 * width)), self.counts.argmax()
        for rows in row_slices(len(self.kinds), 4 * width):
            # Differences keep their digits when the correlation is near 1.
            pairs = np.concatenate([columns[:, 1:][:, rows], columns[:, rows]])
            pairs[:width] -= pairs[width:]
            for kind in {*range(len(self.gaps))} - {usual}:
                chosen = np.flatnonzero(self.kinds[rows] == kind)
                sums[kind] += cross_product([pairs[:, chosen].T], 2 * width)
                pairs[:, chosen] = 0
            sums[usual] += cross_product([pairs.T], 2 * width)
        new, mixed, old = sums[:, :width, :width], sums[:, :width, width:], sums[:, width:, width:]
        parts = np.concatenate([new, mixed + mixed.transpose(0, 2, 1), old]).reshape(-1, width**2)
        first = np.outer(columns[:, 0], columns[:, 0])

        def product(other: Autoregression) -> Floats:
            links = other._links
            shares = np.concatenate([1 / (1 - links), np.ones(len(links)), 1 - links])
            total = shares / np.concatenate([1 + links] * 3) @ parts
            return np.asarray(first + total.reshape(width, width))

        return product
