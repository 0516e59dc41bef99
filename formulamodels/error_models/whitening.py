"""Whitening: mix rows whose errors are correlated into rows whose errors are not.

A known matrix is undone by its Cholesky factor. A first-order autoregression, in discrete or
continuous time, is undone by the Prais-Winsten transformation, which needs only the row before.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.error_models.kenward_roger import Slopes
from formulamodels.linalg.qr import cross_product
from formulamodels.problem import BlockMaker, block_height, row_slices

_MARGIN = 1e-7  # a correlation of 1 would leave nothing to divide by
_FEW_GAPS = 16  # with more kinds of gap, a pass over the rows is quicker than sums for each
_NO_DECAY = 0.01  # a correlation that falls by less over the whole series has not been seen to fall
_NEARLY_OPPOSITE = -0.99  # below this correlation those sums would cancel


@dataclass(frozen=True, eq=False)
class Cholesky:
    """The whitening of a known correlation matrix, by its lower triangular `factor`."""

    factor: Floats
    log_determinant: float  # of the correlation matrix

    def without_rows(self) -> Cholesky:
        """What an `Estimate` keeps."""
        return replace(self, factor=np.empty((0, 0)))

    def blocks(self, make: BlockMaker, height: int) -> Iterator[Floats]:
        """Yield the mixed rows in one block, which is small beside the matrix."""
        block = make(slice(0, len(self.factor)))
        yield linalg.solve_triangular(self.factor, block, lower=True, check_finite=False)


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The whitening of errors whose correlation is phi^|time apart|.

    In the `order` of time, each row but the first is `gaps[kinds]` units after the one before it,
    and infinitely far if it starts a group. `counts` says how often each gap occurs. The
    correlation one `unit` apart is tanh(`theta`) if it is `signed`, and else exp(-exp(-`theta`)).
    """

    order: Ints | None
    kinds: Ints
    gaps: Floats
    counts: Ints
    unit: float
    signed: bool
    theta: float
    is_new: bool = True

    def at(self, theta: float) -> Autoregression:
        """The same rows with another correlation."""
        return replace(self, theta=theta)

    def without_rows(self) -> Autoregression:
        """What an `Estimate` keeps."""
        return replace(self, order=None, kinds=self.kinds[:0])

    def starts(self) -> list[float]:
        """Where to look for an estimate. With uneven gaps, each sign can have a peak."""
        has_two = self.is_new and self.signed and np.count_nonzero(self.gaps < np.inf) > 1
        return [self.theta, -self.theta] if has_two else [self.theta]

    @property
    def _decay(self) -> float:
        """Minus the logarithm of the size of the correlation one unit apart."""
        if self.signed:
            return float(_MARGIN - np.log1p(-2 / (1 + np.exp(2 * abs(self.theta)))))
        return float(_MARGIN + np.exp(-self.theta))

    @property
    def phi(self) -> float:
        """The correlation of errors that are 1 apart in time."""
        return math.copysign(math.exp(-self._decay / self.unit), self.theta if self.signed else 1)

    @property
    @quiet
    def is_at_limit(self) -> bool:
        """Whether the correlation has run off to 1 or -1, as far as these rows can tell."""
        span = self.counts.dot(np.where(self.gaps < np.inf, self.gaps, 0))
        return bool(self._decay < max(_NO_DECAY / span, 100 * _MARGIN))

    @functools.cached_property
    def _by_gap(self) -> tuple[Floats, Floats]:
        """For each kind of gap, the correlation, and the innovation's variance, 1 - its square."""
        drops = np.expm1(-self._decay * self.gaps)
        signs = np.where(self.gaps % 2 == 1, -1, 1) if self.signed and self.theta < 0 else 1
        return signs * (1 + drops), -drops * (2 + drops)

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the correlation matrix."""
        return float(self.counts.dot(np.log(self._by_gap[1])))

    def blocks(self, make: BlockMaker, height: int) -> Iterator[Floats]:
        """Yield what is new in each row, given the one before it."""
        correlations, scales = self._by_gap[0], 1 / np.sqrt(self._by_gap[1])
        for first in range(0, max(len(self.kinds), 1), height):
            rows = slice(first, min(first + height, len(self.kinds)) + 1)
            block = make(rows if self.order is None else self.order[rows])
            kinds = self.kinds[first : first + height] if len(correlations) > 1 else [0]
            block[1:] -= block[:-1] * correlations[kinds][:, None]
            block[1:] *= scales[kinds][:, None]
            yield block[1:] if first else block

    def ordered(self, columns: Floats) -> Floats:
        """`columns`, one in each row, with the table's rows in the order of time."""
        return columns if self.order is None else columns.take(self.order, axis=1)

    def whiten(self, columns: Floats) -> Floats:
        """The innovations of `columns`, one in each row, with the table's rows in their order."""
        ordered, (correlations, variances) = self.ordered(columns), map(self._by_row, self._by_gap)
        innovations = ordered.copy()
        innovations[:, 1:] = (ordered[:, 1:] - correlations * ordered[:, :-1]) / np.sqrt(variances)
        if self.order is not None:
            innovations[:, self.order] = innovations.copy()
        return innovations

    def slopes(self, log_sd_slopes: Floats) -> Slopes:
        """In the order of time, the slopes by the parameters of the SDs and, last, by `theta`."""
        if self.is_at_limit:  # where it no longer moves
            rate = 0.0
        else:  # the slope of the logarithm of the correlation one unit apart
            rate = 2 / np.sinh(2 * self.theta) if self.signed else np.exp(-self.theta)
        correlations, variances = self._by_gap
        correlation_slopes = np.nan_to_num(rate * self.gaps * correlations, posinf=0, neginf=0)[
            self.kinds
        ]
        correlations, scales = correlations[self.kinds], 1 / np.sqrt(variances[self.kinds])
        log_sd = np.vstack([self.ordered(log_sd_slopes), np.zeros(len(correlations) + 1)])
        mean = np.zeros_like(log_sd)
        mean[:, 1:] = np.diff(log_sd) * correlations * scales
        mean[-1, 1:] = correlation_slopes * scales
        log_sd[-1, 1:] = -correlations * correlation_slopes * scales**2
        band = np.array([np.append(1.0, scales), np.append(-correlations * scales, 0.0)], order="F")
        return Slopes(log_sd, mean, band)

    def _by_row(self, values: Floats) -> Floats:
        """From a value for each kind of gap to one for each row but the first."""
        return values[self.kinds] if len(values) > 1 else values

    def shares(self, columns: Floats) -> Floats:
        """Each row's part in the squared length of the whitened `columns`: z times R⁻¹z."""
        columns, (correlations, variances) = self.ordered(columns), map(self._by_row, self._by_gap)
        squares = np.einsum("ij,ij->j", columns, columns)
        lagged = np.einsum("ij,ij->j", columns[:, 1:], columns[:, :-1])
        shares, factors = squares.copy(), correlations / variances
        shares[1:] += factors * (correlations * squares[1:] - lagged)
        shares[:-1] += factors * (correlations * squares[:-1] - lagged)
        if self.order is not None:
            shares[self.order] = shares.copy()
        return np.asarray(shares)

    def information(self, slopes: Floats) -> Floats:
        """Fisher's information on the parameters by which the log SDs have these `slopes`."""
        jumps, odds = np.diff(self.ordered(slopes)), 1 / self._by_gap[1] - 1
        return 2 * slopes @ slopes.T + (jumps * self._by_row(odds)) @ jumps.T

    def products(self, columns: Floats) -> Callable[[Autoregression], Floats]:
        """The cross-product of whitened `columns`, as a function of the correlation.

        With few kinds of gap, one pass over the rows serves for every correlation.
        """
        width = len(columns)

        def by_rows(other: Autoregression) -> Floats:
            blocks = other.blocks(lambda rows: columns[:, rows].copy().T, block_height(4 * width))
            return cross_product(blocks, width)

        if len(self.gaps) > _FEW_GAPS:
            return by_rows
        first, sums = self._sums(self.ordered(columns))

        def by_sums(other: Autoregression) -> Floats:
            correlations, variances = other._by_gap
            if correlations.min() < _NEARLY_OPPOSITE:
                return by_rows(other)
            shares = np.concatenate(
                [own := 1 / (1 + correlations), own - 1, correlations / variances]
            )
            total: Floats = first + shares.dot(sums).reshape(width, width)
            return total

        return by_sums

    def _sums(self, columns: Floats) -> tuple[Floats, Floats]:
        """The first row's product, and for each kind of gap three more.

        They are of the rows after it, those before it, and their differences, which keep their
        digits when the correlation is near 1.
        """
        (width, size), usual = columns.shape, self.counts.argmax()
        later, earlier, changes = sums = np.zeros((3, len(self.gaps), width, width))
        for rows in row_slices(size - 1, width):
            after, before = columns[:, 1:][:, rows], columns[:, rows]
            parts = after, before, after - before
            for kind in {*range(len(self.gaps))} - {usual}:
                chosen = np.flatnonzero(self.kinds[rows] == kind)
                sums[:, kind] += [cross_product([part[:, chosen].T], width) for part in parts]
                parts[2][:, chosen] = 0
            changes[usual] += cross_product([parts[2].T], width)
        whole = cross_product((columns[:, rows].T for rows in row_slices(size, width)), width)
        first, last = (columns[:, end] * columns[:, end, None] for end in (0, -1))
        later[usual] = whole - first - later.sum(axis=0)
        earlier[usual] = whole - last - earlier.sum(axis=0)
        return first, sums.reshape(-1, width**2)
