"""What each row contributes to a fit: leverage, influence and the sandwich covariance."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import FitError
from formulamodels.linalg.qr import RFactor, cholesky_r_factor, cross_product, qr_update
from formulamodels.problem import Estimate, Problem, Solution, row_slices
from formulamodels.rows import Rows
from formulamodels.vcov import Vcov

SANDWICHES = ("HC0", "HC1", "HC2", "HC3")
_FULL_LEVERAGE = 1 - 1e-9  # a row with more is fitted exactly, and its residual is rounding


def leverage(problem: Problem, solution: Solution) -> Floats:
    """The diagonal of the hat matrix, which correlated rows do not have."""
    if not problem.errors.is_independent:
        return np.full(len(problem.table), np.nan)
    return np.concatenate([_leverage(basis) for _, basis in _bases(problem, solution)])


def influence(
    problem: Problem, solution: Solution, residuals: Floats, scale: float
) -> dict[str, Floats]:
    """Standardised residuals, leverages and Cook's distances, under broom's names."""
    free = np.count_nonzero(~np.isnan(solution.cov_factor).any(axis=1))  # not those on a bound
    return influence_of(problem, leverage(problem, solution), residuals, scale, int(free))


def influence_of(
    problem: Problem, hat: Floats, residuals: Floats, scale: float, edf: float
) -> dict[str, Floats]:
    """As `influence`, from leverages that add up to `edf`, or are NaN where there are none."""
    room = np.where(hat == 1, np.nan, 1 - np.nan_to_num(hat))
    standardised = problem.weighted(residuals) / scale / np.sqrt(room)
    standardised[problem.weights == 0] = np.nan
    cook = standardised**2 * hat / room / edf
    return {".std_resid": standardised, ".hat": hat, ".cooksd": cook}


def augmented(problem: Problem, fitted: Floats, measures: dict[str, Floats]) -> pd.DataFrame:
    """The whole table, with the fitted values, the residuals and the `measures` of influence."""
    table, columns = problem.table, {".fitted": fitted, ".resid": problem.response - fitted}
    columns |= measures
    added = np.full((len(columns), len(table.source.index)), np.nan)
    added[:, slice(None) if table.is_whole() else table.positions] = list(columns.values())
    data = table.source.to_pandas()
    if stale := [name for name in columns if name in table.source.positions]:
        data = data.drop(columns=stale)
    return pd.concat([data, pd.DataFrame(added.T, data.index, list(columns))], axis=1)


def sandwich(estimate: Estimate, rows: Rows, kind: str) -> Vcov:
    """The heteroscedasticity-consistent covariance of MacKinnon and White (1985), in one pass."""
    if not estimate.errors.is_independent:
        raise FitError("A sandwich covariance needs independent errors, and these are correlated.")
    if not estimate.df_resid:
        raise FitError("A sandwich covariance needs more rows than coefficients.")
    middle = rows.reduce(functools.partial(_scores, estimate.solution, kind)).values.T
    if kind == "HC1":
        middle = middle * math.sqrt(estimate.nobs / estimate.df_resid)
    plain = estimate.errors.plug_in_vcov(estimate.solution, estimate.nobs)
    return Vcov(plain.scale, plain.df, middle, f"{kind} sandwich")


def _scores(solution: Solution, kind: str, problem: Problem) -> RFactor:
    """The R factor of each row's orthonormal gradient times its residual."""
    errors = problem.weighted(problem.residuals(solution.coef))
    width = solution.cov_factor.shape[1]

    def scores() -> Iterator[Floats]:
        for rows, basis in _bases(problem, solution):
            sizes = errors[rows]
            if kind in ("HC2", "HC3"):
                room = 1 - _leverage(basis)
                if not room.all():
                    raise FitError(
                        f"{kind} is undefined, because the fit passes through "
                        f"{problem.table.take(rows).rows_where(room == 0)} whatever the response "
                        "is there. Leave such rows out, or use HC1."
                    )
                sizes = sizes / (room if kind == "HC3" else np.sqrt(room))
            basis *= sizes[:, None]
            yield basis

    r_factor = cholesky_r_factor(cross_product(scores(), width)) if width else None
    return RFactor(qr_update(scores(), width) if r_factor is None else r_factor)


def _bases(problem: Problem, solution: Solution) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of an orthonormal basis of the weighted gradient, a block at a time."""

    def make(rows: slice | Ints) -> Floats:
        return problem.model.project(solution.coef, problem.table.take(rows), solution.cov_factor)

    width = len(solution.coef)
    return zip(row_slices(len(problem.table), width), problem.blocks(make, width), strict=True)


def _leverage(basis: Floats) -> Floats:
    hat = np.einsum("ij,ij->i", basis, basis)
    return np.where(hat > _FULL_LEVERAGE, 1.0, hat)
