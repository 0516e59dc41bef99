"""What each row contributes to a fit: its leverage, and what leaving it out would change.

The measures are those of Belsley, Kuh and Welsch (1980), "Regression Diagnostics", as R defines
them. They are exact for a linear fit, and hold on the tangent plane of any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Floats, Ints, lengths
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import DataError
from formulamodels.inference.frames import columns_by_input_row
from formulamodels.problem import (
    BLOCK_CELLS,
    Estimate,
    Problem,
    Solution,
    block_height,
    row_slices,
    some_rows,
)

FULL_LEVERAGE = 1 - 1e-9  # a row with more is fitted exactly, and its residual is rounding error

Bases: TypeAlias = Iterable[tuple[slice, Floats]]


def bases(problem: Problem, solution: Solution) -> Bases:
    """Yield the rows of an orthonormal basis of the weighted gradient, a block at a time."""

    def make(rows: slice | Ints) -> Floats:
        table = some_rows(problem.table, rows)
        return problem.model.project(solution.coef, table, solution.cov_factor)

    width = len(solution.coef)
    return zip(row_slices(len(problem.table), width), problem.blocks(make, width), strict=True)


def leverage_of(basis: Floats) -> Floats:
    """The leverage of some rows of an orthonormal basis."""
    hat = np.einsum("ij,ij->i", basis, basis)
    return np.where(hat > FULL_LEVERAGE, 1.0, hat)


def leverage(problem: Problem, solution: Solution) -> Floats:
    """The diagonal of the hat matrix, which correlated rows do not have."""
    return _leverage(problem, bases(problem, solution))


def _leverage(problem: Problem, blocks: Bases) -> Floats:
    if not problem.errors.is_independent:
        return np.full(len(problem.table), np.nan)
    return np.concatenate([np.empty(0), *(leverage_of(basis) for _, basis in blocks)])


def _mean_and_bases(problem: Problem, solution: Solution) -> tuple[Floats, Bases]:
    """The fitted values and the `bases`. For a small linear model, one product gives both."""
    model, table, coef = problem.model, problem.table, solution.coef
    if model.has_offset or len(table) > block_height(len(coef)):
        return model.mean(coef, table), bases(problem, solution)
    both = model.project(coef, table, np.concatenate([solution.cov_factor, coef[:, None]], axis=1))
    rows = slice(0, len(table))
    return both[:, -1], [(rows, problem.errors.weigh(both[:, :-1], rows))]


class Influence:
    """The measures for the rows of a `problem`, which may be one partition of those of the fit.

    It reads the rows once, for either `measures` or `dfbetas`.
    """

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        self.problem, self.estimate = problem, estimate
        errors = problem.errors
        mean, self._bases = _mean_and_bases(problem, estimate.solution)
        self.residuals = errors.deviance_residuals(problem, mean)
        self.pearson = problem.weighted(errors.working_residuals(problem.response - mean))
        # The residuals by which rows move the fit. For a family, R takes those of the deviance.
        self.moving = self.pearson if errors.is_normal else self.residuals

    def measures(self) -> dict[str, Floats]:
        """`hat std_resid student_resid cooksd dffits`."""
        errors, solution, nobs = self.estimate.errors, self.estimate.solution, self.estimate.nobs
        hat = _leverage(self.problem, self._bases)
        shares = _residual_shares(self.problem, hat)
        standardised = self.residuals / errors.noise(solution, nobs) / np.sqrt(shares)
        sds = self._sds_without(shares)
        # Williams (1987). For normal errors the two kinds of residual are the same.
        squares = self.residuals**2 + hat * self.pearson**2 / shares
        studentised = np.copysign(np.sqrt(squares), self.residuals)
        studentised /= 1.0 if errors.known_sd else sds
        scaled = self.pearson / math.sqrt(errors.dispersion(solution, nobs))
        return {
            "hat": hat,
            "std_resid": standardised,
            "student_resid": studentised if errors.has_likelihood else standardised,
            "cooksd": _cooks_distance(scaled, hat, shares, free_count(solution)),
            "dffits": self.moving * np.sqrt(hat) / (sds * shares),
        }

    def dfbetas(self) -> Floats:
        """How far each coefficient would fall without each row, in standard errors."""
        factor, size = self.estimate.solution.cov_factor, len(self.residuals)
        directions = factor.T / lengths(factor)
        hat, changes = np.empty(size), np.empty((size, len(factor)))
        for rows, basis in self._bases:
            hat[rows], changes[rows] = leverage_of(basis), basis @ directions
        shares = _residual_shares(self.problem, hat)
        changes *= (self.moving / (self._sds_without(shares) * shares))[:, None]
        return changes

    def _sds_without(self, shares: Floats) -> Floats | float:
        """The SD of the errors, as it would be estimated without each row."""
        errors, solution = self.estimate.errors, self.estimate.solution
        if not errors.has_likelihood or (errors.known_sd and errors.is_normal):
            return math.sqrt(errors.dispersion(solution, self.estimate.nobs))
        deviances = np.maximum(errors.deviance(solution) - self.residuals**2 / shares, 0)
        return np.sqrt(deviances / (self.estimate.df_resid - 1 or math.nan))


def _residual_shares(problem: Problem, hat: Floats) -> Floats:
    """The share of each error's variance that its residual has: one less the leverage, if known.

    It is NaN for a row that has no residual or no weight.
    """
    shares = 1 - np.fmax(hat, 0)
    weights = problem.errors.weights
    shares[(shares if weights is None else shares * weights) == 0] = np.nan
    return shares


def _cooks_distance(scaled: Floats, hat: Floats, shares: Floats, edf: float) -> Floats:
    """Cook's distance, from weighted residuals that are `scaled` by the SD of the errors."""
    return (scaled / shares) ** 2 * hat / edf


def group_changes(
    problem: Problem, solution: Solution, residuals: Floats, codes: Ints, power: float = 1.0
) -> Iterator[tuple[Ints, Floats, Floats, Bools]]:
    """How far the fit would move, along its orthonormal basis Q, without each group of rows.

    That is (I - QᵀQ)^-`power`·Qᵀe on the group's rows, where e is the weighted `residuals`. Groups
    of one size come together: their rows, Q, their moves, and which alone determine some direction.
    """
    residuals, used = problem.weighted(residuals), problem.weights > 0
    sizes = np.where(used, np.bincount(codes, used)[codes], 0).astype(np.int64)
    order = np.lexsort([codes, sizes])[np.count_nonzero(~used) :]
    for same in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        members = same.reshape(-1, sizes[same[0]])
        each = max(BLOCK_CELLS // (members.shape[1] * len(solution.coef) + 1), 1)
        for first in range(0, len(members), each):
            rows = members[first : first + each]
            basis = np.vstack([b for _, b in bases(problem.take(rows.ravel()), solution)])
            basis, errors = basis.reshape(*rows.shape, -1), residuals[rows][..., None]
            across = basis.transpose(0, 2, 1)
            is_short = rows.shape[1] < basis.shape[2]  # then Q·Qᵀ is the smaller matrix
            values, vectors = np.linalg.eigh(basis @ across if is_short else across @ basis)
            gains = np.where(values > FULL_LEVERAGE, 0, (1 - values) ** -power)[..., None]
            along = vectors.transpose(0, 2, 1) @ (errors if is_short else across @ errors)
            moves = vectors @ (gains * along)
            is_needed = np.asarray(~gains.all(axis=(1, 2)))
            yield rows, basis, across @ moves if is_short else moves, is_needed


def free_count(solution: Solution) -> int:
    """The number of coefficients that are neither aliased nor on a bound."""
    return int(np.count_nonzero(~np.isnan(solution.cov_factor).any(axis=1)))


def influence_of(
    problem: Problem, hat: Floats, residuals: Floats, scale: float, edf: float
) -> dict[str, Floats]:
    """`.std_resid .hat .cooksd`, from leverages that add up to `edf`, or are NaN if unknown."""
    scaled, shares = problem.weighted(residuals) / scale, _residual_shares(problem, hat)
    cook = _cooks_distance(scaled, hat, shares, edf)
    return {".std_resid": scaled / np.sqrt(shares), ".hat": hat, ".cooksd": cook}


def augmented(
    problem: Problem, fitted: Floats, measures: dict[str, Floats], data: Any = None
) -> pd.DataFrame:
    """The table, or else `data`, with the fitted values, the residuals and the `measures`."""
    table, columns = problem.table, {".fitted": fitted, ".resid": problem.response - fitted}
    columns |= measures
    source = table.source if data is None else snapshot(data, "`augment`")
    if data is not None:
        table = _found_in(source, table)
    added = columns_by_input_row(table, columns)
    frame = source.to_pandas()
    if stale := [name for name in columns if name in source.positions]:
        frame = frame.drop(columns=stale)
    return pd.concat([frame, added.set_axis(frame.index)], axis=1)


def _found_in(source: Source, table: ModelFrame) -> ModelFrame:
    """A fit's rows in another copy of its table, which may be in another order."""
    index, positions = table.source.index, table.positions
    if not source.index.equals(index):
        is_unique = source.index.is_unique and index.is_unique
        positions = source.index.get_indexer(index[positions]) if is_unique else np.array([-1])
    if (positions < 0).any():
        raise DataError(
            "`data` must be the table that was fitted, and its index lacks or repeats some of "
            "those rows. For new rows, use `predict`."
        )
    for name in table.columns.keys() & source.positions.keys():
        old, new = table.source.column(name), source.column(name)
        if isinstance(old, Factor) or isinstance(new, Factor):
            continue
        if not np.allclose(new[positions], old[table.positions], atol=0):
            raise DataError(
                f"`data` must be the table that was fitted, but `{name}` has other values. For "
                "new rows, use `predict`."
            )
    return ModelFrame(source, {}, positions)
