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

    def _ordered(self, columns: Floats) -> Floats:
        return columns if self.order is None else columns.take(self.order, axis=1)

    def _by_row(self, values: Floats) -> Floats:
        """From a value for each kind of gap to one for each row but the first."""
        return values[self.kinds] if len(values) > 1 else values

    def shares(self, columns: Floats) -> Floats:
        """Each row's part in the squared length of the whitened `columns`: z times R⁻¹z."""
        columns, links = self._ordered(columns), self._by_row(self._links)
        squares = np.einsum("ij,ij->j", columns, columns)
        lagged = np.einsum("ij,ij->j", columns[:, 1:], columns[:, :-1])
        shares, factors = squares.copy(), links / (1 - links**2)
        shares[1:] += factors * (links * squares[1:] - lagged)
        shares[:-1] += factors * (links * squares[:-1] - lagged)
        if self.order is not None:
            shares[self.order] = shares.copy()
        return np.asarray(shares)

    def information(self, slopes: Floats) -> Floats:
        """Fisher's information on the parameters by which the log SDs have these `slopes`."""
        jumps, odds = np.diff(self._ordered(slopes)), self._links**2 / (1 - self._links**2)
        return 2 * slopes @ slopes.T + (jumps * self._by_row(odds)) @ jumps.T

    def products(self, columns: Floats) -> Callable[[Autoregression], Floats]:
        """The cross-product of whitened `columns`, as a function of the correlation.

        With few kinds of gap, one pass over the rows serves for every correlation.
        """
        width = len(columns)
        if len(self.gaps) > _FEW_GAPS:
            return lambda other: cross_product(
                other.blocks(lambda rows: columns[:, rows].copy().T, 1 << 14), width
            )
        columns, usual = self._ordered(columns), self.counts.argmax()
        # For each kind of gap, the products of the later rows, the earlier rows and their
        # differences, which keep their digits when the correlation is near 1.
        later, earlier, changes = sums = np.zeros((3, len(self.gaps), width, width))
        for rows in row_slices(len(self.kinds), width):
            pairs = [columns[:, 1:][:, rows], columns[:, rows]]
            pairs.append(pairs[0] - pairs[1])
            for kind in {*range(len(self.gaps))} - {usual}:
                chosen = np.flatnonzero(self.kinds[rows] == kind)
                sums[:, kind] += [cross_product([part[:, chosen].T], width) for part in pairs]
                pairs[2][:, chosen] = 0
            changes[usual] += cross_product([pairs[2].T], width)
        first, last = (np.outer(columns[:, end], columns[:, end]) for end in (0, -1))
        whole = cross_product(
            (columns[:, rows].T for rows in row_slices(columns.shape[1], width)), width
        )
        later[usual] = whole - first - later.sum(axis=0)
        earlier[usual] = whole - last - earlier.sum(axis=0)

        def product(other: Autoregression) -> Floats:
            links = other._links
            shares = np.array([np.ones(len(links)), -links, links / (1 - links)]) / (1 + links)
            total: Floats = shares.ravel().dot(sums.reshape(-1, width**2))
            return first + total.reshape(width, width)

        return product
