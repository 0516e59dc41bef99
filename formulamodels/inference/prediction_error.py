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
from formulamodels.inference.influence import group_changes, leverage
from formulamodels.inference.prediction import Predictor
from formulamodels.inference.sandwich import groups_of
from formulamodels.parallel import with_progress
from formulamodels.problem import Draws, Estimate, Problem, Solution, row_slices
from formulamodels.rows import Rows

MAX_REFITTED_ROWS = 1_000_000_000  # folds times rows, where each fold needs a refit


def read_folds(problem: Problem, folds: Any, seed: int) -> Ints:
    """The number of each row's fold."""
    check_whole_number("seed", seed, 0)
    used = np.flatnonzero(problem.weights)
    if isinstance(folds, str) and folds == "loo":
        return np.arange(len(problem.table))
    if isinstance(folds, numbers.Number | None):
        if not isinstance(folds, numbers.Integral) or not 2 <= int(folds) <= len(used):
            raise ArgumentError(
                f'`folds` must be "loo", a whole number from 2 to the {len(used)} rows, or each '
                f"row's fold, not {folds!r}."
            )
        codes = np.zeros(len(problem.table), np.int64)
        codes[used] = np.random.default_rng(seed).permutation(len(used)) % int(folds)
        return codes
    codes = groups_of(problem, "folds", folds).codes
    if codes[used].min() == codes[used].max():
        raise DataError("`folds` has one value in all rows, and at least two are needed.")
    return codes


def folds_to_refit(problem: Problem, codes: Ints) -> list[Ints]:
    """The rows of each fold, apart from those with no weight, if there are not too many folds."""
    used = np.flatnonzero(problem.weights)
    order = used[np.argsort(codes[used], kind="stable")]
    folds = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    if len(folds) * len(used) > MAX_REFITTED_ROWS:
        raise DataError(
            f"This needs {len(folds):,} refits of {len(used):,} rows, and the limit is "
            f"{MAX_REFITTED_ROWS:,} rows in all. Use fewer folds."
        )
    return folds


def cv_error(estimate: Estimate, rows: Rows, folds: Any, seed: int) -> float:
    """Cross-validate a least-squares fit. Only a plain linear one needs no refits."""
    solution, errors = estimate.solution, estimate.errors
    errors.check_independent("`cv_error`")
    is_direct = estimate.model.is_linear and not errors.is_estimated
    if is_direct and isinstance(folds, str) and folds == "loo":
        return float(rows.reduce(functools.partial(_press, solution))) / estimate.nobs
    problem = rows.collect("`cv_error`")
    codes = read_folds(problem, folds, seed)
    held_out = (_downdated if is_direct else _refitted)(problem, solution, codes)
    return float(sum(residuals @ residuals for residuals in held_out)) / estimate.nobs


def _press(solution: Solution, problem: Problem) -> float:
    """The sum of squared errors when each row is predicted from all the others."""
    hat, counted = leverage(problem, solution), problem.counted
    if (hat == 1).any():
        raise _unpredictable(problem, np.flatnonzero(hat == 1))
    return float(np.sum((problem.residuals(solution.coef)[counted] / (1 - hat[counted])) ** 2))


def _downdated(problem: Problem, solution: Solution, codes: Ints) -> Iterator[Floats]:
    """The errors in some folds at a time, from how far a linear fit would move without each."""
    residuals, sqrt_weights = problem.residuals(solution.coef), np.sqrt(problem.weights)
    for rows, basis, moves, is_needed in group_changes(problem, solution, residuals, codes):
        if is_needed.any():
            raise _unpredictable(problem, rows[is_needed][0])
        yield (residuals[rows] + (basis @ moves)[..., 0] / sqrt_weights[rows]).ravel()


def _refitted(problem: Problem, solution: Solution, codes: Ints) -> Iterator[Floats]:
    """Each fold's errors, by a refit from the estimates."""
    size, folds = len(problem.table), folds_to_refit(problem, codes)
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
