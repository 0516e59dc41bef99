"""The mean squared error of prediction: by cross-validation, and on new rows."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import finite
from formulamodels.data.partitions import is_dask, map_reduce, only, refusal
from formulamodels.errors import ArgumentError, DataError, FitError
from formulamodels.formula.tree import names_in
from formulamodels.inference.bootstrap import check_whole_number, refit_each
from formulamodels.inference.influence import FULL_LEVERAGE, bases, leverage
from formulamodels.inference.prediction import Predictor
from formulamodels.inference.sandwich import groups_of
from formulamodels.parallel import with_progress
from formulamodels.problem import Draws, Estimate, Problem, Solution, row_slices
from formulamodels.rows import Rows

MAX_REFITTED_ROWS = 1_000_000_000  # folds times rows, where each fold needs a refit


def read_folds(problem: Problem, folds: Any, seed: int) -> list[Ints]:
    """The rows of each fold. Rows with no weight are in none."""
    check_whole_number("seed", seed, 0)
    if not problem.errors.is_independent:
        raise FitError("`cv_error` takes rows to be independent, and these are correlated.")
    used = np.flatnonzero(problem.weights)
    if isinstance(folds, str) and folds == "loo":
        return list(used[:, None])
    if isinstance(folds, numbers.Number | None):
        if not isinstance(folds, numbers.Integral) or not 2 <= int(folds) <= len(used):
            raise ArgumentError(
                f'`folds` must be "loo", a whole number from 2 to the {len(used)} rows, or each '
                f"row's fold, not {folds!r}."
            )
        codes = np.random.default_rng(seed).permutation(len(used)) % int(folds)
    else:
        codes = groups_of(problem, "folds", folds).codes[used]
        if codes.min() == codes.max():
            raise DataError("`folds` has one value in all rows, and at least two are needed.")
    order = np.argsort(codes, kind="stable")
    return np.split(used[order], np.flatnonzero(np.diff(codes[order])) + 1)


def cv_error(estimate: Estimate, rows: Rows, folds: Any, seed: int) -> float:
    """Cross-validate a least-squares fit. Only a plain linear one needs no refits."""
    solution, errors = estimate.solution, estimate.errors
    is_direct = estimate.model.is_linear and not errors.is_estimated
    if is_direct and isinstance(folds, str) and folds == "loo":
        return float(rows.reduce(functools.partial(_press, solution))) / estimate.nobs
    problem = rows.collect("`cv_error`")
    parts = read_folds(problem, folds, seed)
    held_out = (_downdated if is_direct else _refitted)(problem, solution, parts)
    return float(sum(residuals @ residuals for residuals in held_out)) / estimate.nobs


def _press(solution: Solution, problem: Problem) -> float:
    """The sum of squared errors when each row is predicted from all the others."""
    hat, counted = leverage(problem, solution), problem.counted
    if (hat == 1).any():
        raise _unpredictable(problem, np.flatnonzero(hat == 1))
    return float(np.sum((problem.residuals(solution.coef)[counted] / (1 - hat[counted])) ** 2))


def _downdated(problem: Problem, solution: Solution, folds: list[Ints]) -> Iterator[Floats]:
    """Each fold's errors, by taking its rows out of the linear fit's cross-products."""
    residuals, rank = problem.residuals(solution.coef), solution.cov_factor.shape[1]
    for rows in folds:
        part = problem.take(rows)
        errors, hats, score = part.weighted(residuals[rows]), np.zeros((rank, rank)), np.zeros(rank)
        for some, basis in bases(part, solution):
            hats, score = hats + basis.T @ basis, score + errors[some] @ basis
        values, vectors = np.linalg.eigh(hats)
        if (values > FULL_LEVERAGE).any():
            along = np.concatenate([basis @ vectors[:, -1] for _, basis in bases(part, solution)])
            raise _unpredictable(problem, rows[np.abs(along) > 1e-6])
        change = solution.cov_factor @ (vectors @ (score @ vectors / (1 - values)))
        yield part.residuals(solution.coef - change)


def _refitted(problem: Problem, solution: Solution, folds: list[Ints]) -> Iterator[Floats]:
    """Each fold's errors, by a refit from the estimates."""
    size = len(problem.table)
    check_refits(len(folds), size)
    pieces = row_slices(len(folds), size)
    for some in with_progress(pieces, len(pieces), "cross-validation"):
        counts = np.ones((len(folds[some]), size))
        for row, rows in zip(counts, folds[some], strict=True):
            row[rows] = 0
        refits = refit_each(problem, solution, Draws(counts, are_counts=True))
        for coef, rows in zip(refits, folds[some], strict=True):
            if problem.model.is_pointwise:
                errors = problem.take(rows).residuals(coef)
            else:
                errors = problem.residuals(coef)[rows]
            if np.isnan(coef).all() or not np.isfinite(errors).all():
                raise _unpredictable(problem, rows)
            yield errors


def check_refits(count: int, size: int) -> None:
    """Refuse more refits than could be waited for."""
    if count * size > MAX_REFITTED_ROWS:
        raise DataError(
            f"This needs {count:,} refits of {size:,} rows, and the limit is "
            f"{MAX_REFITTED_ROWS:,} rows in all. Use fewer folds."
        )


def _unpredictable(problem: Problem, rows: Ints) -> FitError:
    named = problem.table.take(rows).rows_where(np.ones(len(rows), bool))
    return FitError(
        f"The model cannot be estimated without {named}, so it cannot be cross-validated. This "
        "happens when a fold has all the rows of a level. Use more folds, or merge rare levels."
    )


def test_error(predictor: Predictor, new: Any) -> float:
    """The mean squared error on the complete rows of a table or a Dask frame."""
    estimate = predictor.estimate
    if estimate.left is None:
        raise FitError("`test_error` needs a response on the formula's left side.")
    if is_dask(new) and (estimate.model.timing_columns or not predictor.is_pointwise):
        raise refusal("`test_error` of a model whose rows depend on each other")
    left, names = estimate.left, [*estimate.model.variables, *names_in(estimate.left)]
    portable = replace(predictor, rows=predictor.rows.portable())

    def sums(part: Any, _: int = 0) -> tuple[float, int]:
        table = portable.predictable(portable.rows.schema.read_alike(part, names))
        errors = finite(left, table) - portable.mean(table)
        return float(errors @ errors), len(errors)

    total, count = map_reduce(only(new, names), sums) if is_dask(new) else sums(new)
    if not count:
        raise DataError("`new` has no row with a value for the response and every predictor.")
    return float(total / count)
