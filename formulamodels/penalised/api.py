"""Ridge, lasso, elastic net and bridge regression."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np

from formulamodels.arrays import quiet
from formulamodels.data.partitions import is_dask
from formulamodels.data.sample import PerRow
from formulamodels.errors import ArgumentError, check_options, warn
from formulamodels.linear.model import design_of, linear_problem
from formulamodels.penalised.arguments import checked_lam, fold_labels, is_number, layout_of
from formulamodels.penalised.fit import PathFit
from formulamodels.penalised.partitioned import PartitionedObservations, read_rows
from formulamodels.penalised.penalties import Bridge, ElasticNet, Penalty
from formulamodels.penalised.ridge_fit import RidgeFit
from formulamodels.penalised.selection import (
    PATH_RULES,
    RIDGE_RULES,
    HeldObservations,
    PenalisedSolution,
    solve_along_path,
    solve_ridge,
)
from formulamodels.problem import Estimate, Solution
from formulamodels.results.spec import FitSpec, fit_spec
from formulamodels.rows import HeldRows, Rows

Lambda = str | float | Iterable[float]


class Options(TypedDict, total=False):
    """The options that every penalised fit takes."""

    unpenalized: str | Iterable[str] | None
    weights: PerRow | None
    sd: PerRow | None
    subset: PerRow | None
    contrasts: Mapping[str, str] | None


@quiet
def ridge(
    formula: str,
    data: Any,
    lam: Lambda = "loocv",
    *,
    standardize: bool = True,
    penalize_intercept: bool = False,
    **options: Unpack[Options],
) -> RidgeFit:
    """Fit a linear model by minimising `RSS + lam * sum(b^2)`.

    Parameters
    ----------
    formula
        A linear formula, as for `lm`.
    data
        A table. It may have more columns than rows.
    lam
        A number, on the scale of `MASS::lm.ridge`, or a rule: `"loocv"` (exact leave-one-out),
        `"gcv"` or `"hkb"` (Hoerl, Kennard and Baldwin). Leave-one-out chooses from a list.
    standardize
        Penalise the coefficients of columns divided by their SDs (divisor n). The estimates come
        back in the data's units either way.
    penalize_intercept
        Shrink the intercept too. With `standardize=False` this gives `(X'X + lam I)^-1 X'y`.
    **options
        `unpenalized` lists terms to exempt. `weights`, `sd`, `subset` and `contrasts` are as for
        `lm`; weights are rescaled to mean 1.

    Examples
    --------
    >>> fit = fm.ridge("Employed ~ .", fm.datasets.load("longley"))
    >>> round(fit.lam, 4), round(fit.edf, 2)
    (0.0028, 6.61)
    """
    own = {"lam": lam, "standardize": standardize, "penalize_intercept": penalize_intercept}
    call, rows, observed = _read(ridge, formula, data, own, options)
    layout = layout_of(design_of(rows), standardize, options.get("unpenalized"), penalize_intercept)
    solved, spectrum = solve_ridge(observed, layout, lam)
    return RidgeFit(call, _estimate(rows, solved), rows, replace(observed), solved, spectrum)


def lasso(
    formula: str,
    data: Any,
    lam: Lambda = "cv",
    *,
    folds: int | PerRow = 10,
    seed: int = 0,
    standardize: bool = True,
    **options: Unpack[Options],
) -> PathFit:
    """Fit a linear model by minimising `RSS/(2n) + lam * sum(|b|)`, which sets some b to zero.

    Parameters
    ----------
    formula
        A linear formula, as for `lm`.
    data
        A table. It may have more columns than rows.
    lam
        A number, on glmnet's scale, or a rule: `"cv"` for the least cross-validated error, `"1se"`
        for the largest within one standard error of that. Cross-validation chooses from a list.
    folds
        A count, or one label for each row: an array, a Series or the name of a column.
    seed
        Decides which rows fall in which fold, when `folds` is a count.
    standardize
        Penalise the coefficients of columns divided by their SDs (divisor n), which each fold
        works out for itself. The estimates come back in the data's units either way.
    **options
        `unpenalized` lists terms to exempt. `weights`, `sd`, `subset` and `contrasts` are as for
        `lm`; weights are rescaled to mean 1.

    Examples
    --------
    >>> fm.lasso("mpg ~ .", fm.datasets.load("mtcars"), lam="1se").selected
    ['cyl', 'hp', 'wt']
    """
    own = {"lam": lam, "folds": folds, "seed": seed, "standardize": standardize}
    return _fit_path(lasso, formula, data, ElasticNet(1.0), own, options)


def elastic_net(
    formula: str,
    data: Any,
    lam: Lambda = "cv",
    *,
    alpha: float = 0.5,
    folds: int | PerRow = 10,
    seed: int = 0,
    standardize: bool = True,
    **options: Unpack[Options],
) -> PathFit:
    """Minimise `RSS/(2n) + lam * (alpha * sum(|b|) + (1 - alpha) * sum(b^2)/2)`.

    Where the lasso picks one of several correlated columns, this tends to keep them together.

    Parameters
    ----------
    alpha
        The lasso's share of the penalty, from 0 to 1: scikit-learn's `l1_ratio`.
    formula, data, lam, folds, seed, standardize, **options
        As for `lasso`.

    Examples
    --------
    >>> fm.elastic_net("mpg ~ .", fm.datasets.load("mtcars"), lam=6).selected
    ['cyl', 'disp', 'hp', 'drat', 'wt', 'vs']
    """
    if not (is_number(alpha) and 0 <= alpha <= 1):
        raise ArgumentError(
            f"`alpha` is the lasso's share of the penalty, from 0 to 1, not {alpha!r}. "
            "The penalty's weight is `lam`."
        )
    own = {"lam": lam, "alpha": alpha, "folds": folds, "seed": seed, "standardize": standardize}
    return _fit_path(elastic_net, formula, data, ElasticNet(float(alpha)), own, options)


def bridge(
    formula: str,
    data: Any,
    gamma: float,
    lam: Lambda = "cv",
    *,
    folds: int | PerRow = 10,
    seed: int = 0,
    standardize: bool = True,
    **options: Unpack[Options],
) -> PathFit:
    """Fit a linear model by minimising `RSS/n + lam * sum(|b|^gamma)`.

    Parameters
    ----------
    gamma
        Any positive number. 1 is the lasso at `lam/2`, and 2 is ridge at `n*lam`. Below 1 the fit
        is a local minimum, in which no one coefficient can be changed for the better.
    formula, data, lam, folds, seed, standardize, **options
        As for `lasso`.

    Examples
    --------
    >>> fm.bridge("mpg ~ .", fm.datasets.load("mtcars"), gamma=0.5, lam=2).selected
    ['hp', 'wt']
    """
    if not (is_number(gamma) and gamma > 0):
        raise ArgumentError(f"`gamma` must be a positive number, not {gamma!r}.")
    own = {"gamma": gamma, "lam": lam, "folds": folds, "seed": seed, "standardize": standardize}
    return _fit_path(bridge, formula, data, Bridge(float(gamma)), own, options)


@quiet
def _fit_path(
    function: Callable[..., PathFit],
    formula: str,
    data: Any,
    penalty: Penalty,
    own: dict[str, Any],
    options: Options,
) -> PathFit:
    call, rows, observed = _read(function, formula, data, own, options)
    layout = layout_of(design_of(rows), own["standardize"], options.get("unpenalized"))
    solved, path = solve_along_path(observed, layout, penalty, own["lam"])
    return PathFit(call, _estimate(rows, solved), rows, replace(observed), solved, penalty, path)


def _estimate(rows: Rows, solved: PenalisedSolution) -> Estimate:
    """A penalised fit has no least-squares covariance, and sums its squares only when asked."""
    width = len(solved.coef)
    return rows.estimate(Solution(solved.coef, np.empty((width, 0)), math.nan, width))


def _read(
    function: Callable[..., Any], formula: str, data: Any, own: dict[str, Any], options: Options
) -> tuple[FitSpec, Rows, HeldObservations | PartitionedObservations]:
    """Refuse an option that does not exist, and read the rows."""
    check_options(options, function, Options)
    call = fit_spec(function, formula, **own, **options)
    others: dict[str, Any] = {name: v for name, v in options.items() if name != "unpenalized"}
    if is_dask(data):
        checked_lam(own["lam"], PATH_RULES if "folds" in own else RIDGE_RULES)  # before any pass
        observed = read_rows(formula, data, own | others)
        return call, observed.rows, observed
    problem = linear_problem(formula, data, **others)
    if isinstance(folds := own.get("folds"), str) and folds in problem.model.variables:
        warn(f"The column of folds is a predictor too. To leave it out, write y ~ . - {folds}.")
    labels = fold_labels(problem, own["folds"], own["seed"]) if "folds" in own else None
    return call, HeldRows(problem), HeldObservations(problem, labels)
