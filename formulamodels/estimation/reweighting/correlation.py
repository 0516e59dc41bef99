"""Correlated errors: a known covariance matrix, and the first-order autoregression."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import columns_of, finite, freeze
from formulamodels.data.factor import Factor, as_groups
from formulamodels.data.sample import Weights, row_expression
from formulamodels.data.source import Source
from formulamodels.data.table import Table
from formulamodels.errors import DataError
from formulamodels.estimation.problem import BlockMaker, Problem, row_slices
from formulamodels.formula.tree import Number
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


def with_covariance(problem: Problem, argument: str, given: Any) -> Problem:
    """Split a `cov` or `precision` matrix into the weights and whitening of the kept rows."""
    table = problem.table
    matrix = _symmetric(argument, given, table.source.index)
    if argument == "precision":
        # Leaving out rows of the precision would condition on their errors, as if they were zero.
        inverse = linalg.lapack.dpotri(_factor(argument, matrix), lower=True)[0]
        matrix = inverse + np.tril(inverse, -1).T
    if not table.is_whole():
        matrix = matrix[np.ix_(table.positions, table.positions)]
    factor, variances = _factor(argument, matrix), matrix.diagonal()
    factor /= np.sqrt(variances)[:, None]
    # Only if the rows all have one variance is that of a new row known.
    rule = Number(1 / variances[0]) if np.ptp(variances) <= 1e-9 * variances[0] else None
    return replace(problem, weights=Weights(1 / variances, rule=rule), whitening=Cholesky(factor))


def _symmetric(argument: str, given: Any, index: pd.Index[Any]) -> Floats:
    axes = given.axes if isinstance(given, pd.DataFrame) and index.is_unique else []
    if axes and all(len(axis) == len(index) and index.isin(axis).all() for axis in axes):
        given = given.loc[index, index]
    try:
        matrix = np.asarray(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"`{argument}` must be a square matrix of numbers.") from None
    if matrix.shape != (len(index), len(index)):
        raise DataError(
            f"`{argument}` has the shape {matrix.shape}, but needs a row and a column for each of "
            f"the data's {len(index)} rows, even those that are left out."
        )
    if not np.isfinite(matrix).all():
        raise DataError(f"`{argument}` has missing or infinite values.")
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    for first in range(0, len(matrix), 64):
        rows, rest = slice(first, first + 64), slice(first, None)
        uneven = np.abs(matrix[rows, rest] - matrix[rest, rows].T) / sizes[rest]
        if (faulty := uneven > 1e-8 * sizes[rows, None]).any():
            i, j = np.argwhere(faulty)[0] + first
            raise DataError(f"`{argument}` is not symmetric: [{i}, {j}] differs from [{j}, {i}].")
    return matrix


def _factor(argument: str, matrix: Floats) -> Floats:
    factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True)
    if failed or (factor.diagonal() ** 2 < 1e-14 * matrix.diagonal()).any():
        raise DataError(
            f"`{argument}` is not positive definite: some combination of the errors would have "
            "no variance, or a negative one. Look for repeated rows, or correlations beyond 1."
        )
    return np.asarray(factor)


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
        return Autoregression(
            self.order, self.kinds, self.gaps, self.counts, self.unit, self.signed, theta
        )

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


@dataclass(frozen=True)
class Correlation:
    """Errors whose correlation is phi^|time apart| within groups, as `fm.cor_ar1` returns it."""

    time: str | None = None
    by: str | None = None

    def __str__(self) -> str:
        return f"AR(1) in {self.time or 'row order'}" + (f" within {self.by}" if self.by else "")

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads."""
        names = [] if self.time is None else columns_of(row_expression(self.time, source), source)
        return names if self.by is None else [*names, self.by]

    def learn(self, table: Table) -> Autoregression:
        """Put the rows in order, and measure the gaps between them."""
        order, steps = self._steps(table)
        is_even = len(steps) and steps.min() == steps.max()
        kinds, gaps = (np.zeros(len(steps), int), steps[:1]) if is_even else pd.factorize(steps)
        counts, within = np.bincount(kinds), np.asarray(gaps)[np.isfinite(gaps)]
        if not len(within):
            raise DataError("No two rows are in one series, so there is no correlation to find.")
        # A negative phi has only whole powers, and only the odd ones show its sign.
        unit = float(within.min())
        signed = unit % 2 == 1 and not (within % 1).any()
        if signed:
            signed = not (within % unit).any() or unit < 10
            unit = float(np.gcd.reduce(within.astype(np.int64)))
        unit = unit if signed else float(np.median(steps[np.isfinite(steps)]))
        return Autoregression(order, kinds, np.asarray(gaps) / unit, counts, unit, signed)

    def _steps(self, table: Table) -> tuple[Ints | None, Floats]:
        times, order = self._times(table), None
        steps = np.diff(times)
        if self.by is not None:
            column = table.columns[self.by]
            groups = as_groups(self.by, column).codes if isinstance(column, Factor) else column
            starts = groups[1:] != groups[:-1]
            if (groups[1:] < groups[:-1]).any() or ((steps < 0) & ~starts).any():
                order = np.lexsort([times, groups])
                steps, starts = np.diff(times[order]), np.diff(groups[order]) != 0
            steps[starts] = np.inf
        elif steps.min(initial=0) < 0:
            order = np.argsort(times, kind="stable")
            steps = np.diff(times[order])
        if not steps.all():
            tied = np.append(steps == 0, False) | np.append(False, steps == 0)
            rows = (table if order is None else table.take(order)).rows_where(tied)
            raise DataError(
                f"`{self.time}` repeats in {rows}, whose errors would then be equal. Tell the "
                "series apart with `by=`, or average such rows."
            )
        return order, steps

    def _times(self, table: Table) -> Floats:
        """By default a row's place in its group, counting those that were left out."""
        source = table.source
        if self.time is not None:
            return finite(freeze(row_expression(self.time, source), table), table)
        if self.by is None:
            return table.positions.astype(np.float64)
        column = table.columns[self.by] if table.is_whole() else source.column(self.by)
        groups = column.codes if isinstance(column, Factor) else column
        places = np.empty(len(groups))
        places[np.argsort(groups, kind="stable")] = np.arange(len(groups))
        return places[table.positions]
