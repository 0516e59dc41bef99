"""What each row contributes to a fit: its leverage, and what leaving it out would change.

The measures are those of Belsley, Kuh and Welsch (1980), "Regression Diagnostics", as R defines
them. They are exact for a linear fit, and hold on the tangent plane of any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Floats, Ints, lengths
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import DataError
from formulamodels.inference.frames import by_input_row
from formulamodels.problem import BLOCK_CELLS, Estimate, Problem, Solution, row_slices

SANDWICHES = ("HC0", "HC1", "HC2", "HC3")
FULL_LEVERAGE = 1 - 1e-9  # a row with more is fitted exactly, and its residual is rounding error


def bases(problem: Problem, solution: Solution) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of an orthonormal basis of the weighted gradient, a block at a time."""

    def make(rows: slice | Ints) -> Floats:
        return problem.model.project(solution.coef, problem.table.take(rows), solution.cov_factor)

    width = len(solution.coef)
    return zip(row_slices(len(problem.table), width), problem.blocks(make, width), strict=True)


def leverage_of(basis: Floats) -> Floats:
    """The leverage of some rows of an orthonormal basis."""
    hat = np.einsum("ij,ij->i", basis, basis)
    return np.where(hat > FULL_LEVERAGE, 1.0, hat)


def leverage(problem: Problem, solution: Solution) -> Floats:
    """The diagonal of the hat matrix, which correlated rows do not have."""
    if not problem.errors.is_independent:
        return np.full(len(problem.table), np.nan)
    return np.concatenate([np.empty(0), *(leverage_of(b) for _, b in bases(problem, solution))])


@dataclass(frozen=True)
class Influence:
    """The measures for the rows of a `problem`, which may be one partition of those of the fit."""

    problem: Problem
    estimate: Estimate

    def measures(self) -> dict[str, Floats]:
        """`hat std_resid student_resid cooksd dffits`."""
        errors, solution, nobs = self.estimate.errors, self.estimate.solution, self.estimate.nobs
        hat = leverage(self.problem, solution)
        room = self._room(hat)
        standardised = self._residuals / errors.noise(solution, nobs) / np.sqrt(room)
        sds = self._sds_without(room)
        # Williams (1987). For normal errors the two kinds of residual are one.
        squares = self._residuals**2 + hat * self._pearson**2 / room
        studentised = np.copysign(np.sqrt(squares), self._residuals)
        studentised /= 1.0 if errors.known_sd else sds
        dispersion = errors.dispersion(solution, nobs)
        return {
            "hat": hat,
            "std_resid": standardised,
            "student_resid": studentised if errors.has_likelihood else standardised,
            "cooksd": (self._pearson / room) ** 2 * hat / dispersion / free_count(solution),
            "dffits": self._pull * np.sqrt(hat) / (sds * room),
        }

    def dfbetas(self) -> Floats:
        """How far each coefficient would fall without each row, in standard errors."""
        factor, changes = self.estimate.solution.cov_factor, []
        directions, hats = (factor / lengths(factor)[:, None]).T, [np.empty(0)]
        for _, basis in bases(self.problem, self.estimate.solution):
            hats.append(leverage_of(basis))
            changes.append(basis @ directions)
        room = self._room(np.concatenate(hats))
        values = np.concatenate([np.empty((0, len(factor))), *changes])
        values *= (self._pull / (self._sds_without(room) * room))[:, None]
        return values

    def _room(self, hat: Floats) -> Floats:
        """One less the leverage, or NaN for a row that has no residual or no weight."""
        return np.where((hat == 1) | (self.problem.weights == 0), np.nan, 1 - np.nan_to_num(hat))

    def _sds_without(self, room: Floats) -> Floats | float:
        """The SD of the errors, as it would be estimated without each row."""
        errors, solution = self.estimate.errors, self.estimate.solution
        if not errors.has_likelihood or (errors.known_sd and errors.is_normal):
            return math.sqrt(errors.dispersion(solution, self.estimate.nobs))
        left = np.maximum(errors.deviance(solution) - self._residuals**2 / room, 0)
        return np.sqrt(left / (self.estimate.df_resid - 1 or math.nan))

    @cached_property
    def _mean(self) -> Floats:
        return self.problem.model.mean(self.estimate.solution.coef, self.problem.table)

    @cached_property
    def _residuals(self) -> Floats:
        return self.problem.errors.deviance_residuals(self.problem, self._mean)

    @cached_property
    def _pearson(self) -> Floats:
        """The weighted residuals, which a robust loss has pulled in."""
        problem = self.problem
        return problem.weighted(problem.errors.working_residuals(problem.response - self._mean))

    @property
    def _pull(self) -> Floats:
        """The residuals by which rows move the fit. For a family, R takes the deviance's."""
        return self._pearson if self.estimate.errors.is_normal else self._residuals


def group_changes(
    problem: Problem, solution: Solution, codes: Ints, power: float = 1.0
) -> Iterator[tuple[Ints, Floats, Floats, Bools]]:
    """How far the fit would move, along its orthonormal basis Q, without each group of rows.

    That is (I - QᵀQ)^-`power`·Qᵀe on the group's rows, where e is the weighted residuals. Groups of
    one size come together: their rows, Q, their moves, and which alone determine some direction.
    """
    residuals, used = problem.weighted(problem.residuals(solution.coef)), problem.weights > 0
    sizes = np.where(used, np.bincount(codes, used)[codes], 0).astype(np.int64)
    order = np.lexsort([codes, sizes])[np.count_nonzero(~used) :]
    for same in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        members = same.reshape(-1, sizes[same[0]])
        each = max(BLOCK_CELLS // (members.shape[1] * len(solution.coef) + 1), 1)
        for rows in np.split(members, range(each, len(members), each)):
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


def influence(
    problem: Problem, solution: Solution, residuals: Floats, scale: float
) -> dict[str, Floats]:
    """Standardised residuals, leverages and Cook's distances, under broom's names."""
    return influence_of(
        problem, leverage(problem, solution), residuals, scale, free_count(solution)
    )


def influence_of(
    problem: Problem, hat: Floats, residuals: Floats, scale: float, edf: float
) -> dict[str, Floats]:
    """As `influence`, from leverages that add up to `edf`, or are NaN where there are none."""
    room = np.where(hat == 1, np.nan, 1 - np.nan_to_num(hat))
    standardised = problem.weighted(residuals) / scale / np.sqrt(room)
    standardised[problem.weights == 0] = np.nan
    cook = standardised**2 * hat / room / edf
    return {".std_resid": standardised, ".hat": hat, ".cooksd": cook}


def augmented(
    problem: Problem, fitted: Floats, measures: dict[str, Floats], data: Any = None
) -> pd.DataFrame:
    """The table, or else `data`, with the fitted values, the residuals and the `measures`."""
    table, columns = problem.table, {".fitted": fitted, ".resid": problem.response - fitted}
    columns |= measures
    source = table.source if data is None else snapshot(data, "`augment`")
    if data is not None:
        table = _found_in(source, table)
    added = by_input_row(table, np.array(list(columns.values())).T, columns)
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
