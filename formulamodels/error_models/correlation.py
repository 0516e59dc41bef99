"""Read a known covariance matrix, or the times of an autoregression, into a whitening."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import columns_of, finite, freeze
from formulamodels.data.grouping import group_rows
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights, row_expression
from formulamodels.data.source import Source
from formulamodels.error_models.whitening import Autoregression, Cholesky
from formulamodels.errors import DataError
from formulamodels.formula.tree import Number

_FIRST = 0.3  # the correlation of typical neighbours at which the search starts
_ASYMMETRY = 1e-8  # in a correlation: more is not rounding
_SINGULAR = 1e-14  # of a row's variance: if the others leave less, they determine it
_ROWS_AT_ONCE = 64  # of a matrix, so that checking it needs no second one
_LONG_GAP = 10  # units of time, past which nobody would ask whether a gap is odd or even


def known_covariance(table: ModelFrame, argument: str, given: Any) -> tuple[Weights, Cholesky]:
    """Split a `cov` or `precision` matrix into the weights and whitening of the kept rows."""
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
    rule = Number(1 / variances[0]) if np.ptp(variances) <= _ASYMMETRY * variances[0] else None
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    return Weights(1 / variances, rule=rule), Cholesky(factor, log_determinant)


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
    for first in range(0, len(matrix), _ROWS_AT_ONCE):
        rows, rest = slice(first, first + _ROWS_AT_ONCE), slice(first, None)
        uneven = np.abs(matrix[rows, rest] - matrix[rest, rows].T) / sizes[rest]
        if (faulty := uneven > _ASYMMETRY * sizes[rows, None]).any():
            i, j = np.argwhere(faulty)[0] + first
            raise DataError(f"`{argument}` is not symmetric: [{i}, {j}] differs from [{j}, {i}].")
    return matrix


def _factor(argument: str, matrix: Floats) -> Floats:
    factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True)
    if failed or (factor.diagonal() ** 2 < _SINGULAR * matrix.diagonal()).any():
        raise DataError(
            f"`{argument}` is not positive definite: some combination of the errors would have "
            "no variance, or a negative one. Look for repeated rows, or correlations beyond 1."
        )
    return np.asarray(factor)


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

    def learn(self, table: ModelFrame) -> Autoregression:
        """Put the rows in order, and measure the gaps between them."""
        order, steps = self._steps(table)
        kinds, gaps, counts = _kinds_of(steps)
        within = gaps[gaps < np.inf]  # the others lie between series
        if not len(within):
            raise DataError("No two rows are in one series, so there is no correlation to find.")
        ranks = np.argsort(gaps)[: len(within)]
        running = np.cumsum(counts[ranks])
        typical = float(gaps[ranks[np.searchsorted(running, running[-1] / 2)]])  # the median
        # A negative phi has only whole powers, and only the odd ones show its sign.
        unit = 0.0 if (within % 1).any() else float(np.gcd.reduce(within.astype(np.int64)))
        if not (unit % 2 == 1 and typical < _LONG_GAP * unit):
            return Autoregression(order, kinds, gaps / typical, counts, typical, False, _FIRST)
        theta = math.atanh(_FIRST ** (unit / typical))
        return Autoregression(order, kinds, gaps / unit, counts, unit, True, theta)

    def _steps(self, table: ModelFrame) -> tuple[Ints | None, Floats]:
        """The rows' order in time, if it is not the table's, and the gap after each."""
        groups = None if self.by is None else _keys(table.source, self.by)
        times, order = self._times(table, groups), None
        steps = np.diff(times)
        if groups is not None:
            groups = groups if table.is_whole() else groups[table.positions]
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

    def _times(self, table: ModelFrame, groups: Ints | None) -> Floats:
        """By default a row's place in its group, counting those that were left out."""
        if self.time is not None:
            return finite(freeze(row_expression(self.time, table.source), table), table)
        if groups is None or (groups[1:] >= groups[:-1]).all():
            return table.positions.astype(np.float64)
        places = np.empty(len(groups))
        places[np.argsort(groups, kind="stable")] = np.arange(len(groups))
        return places[table.positions]


def _kinds_of(steps: Floats) -> tuple[Ints, Floats, Ints]:
    """Each step's code, the different steps, and their counts. Most are like the first."""
    others = np.flatnonzero(steps != steps[:1])
    codes, values = pd.factorize(steps[others])
    kinds = np.zeros(len(steps), np.int64)
    kinds[others] = codes + 1
    counts = np.append(len(steps) - len(others), np.bincount(codes))
    return kinds, np.append(steps[:1], values), counts


def _keys(source: Source, name: str) -> Ints:
    """A number for each row's group. Whole numbers serve as they are, which saves a sort."""
    values = source.array(name)
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"
    return np.asarray(values) if is_plain else group_rows(source, [name])[0]
