"""Ridge, lasso, elastic net and bridge regression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

import numpy as np

from formulamodels.arrays import quiet
from formulamodels.data.partitions import is_dask
from formulamodels.data.sample import PerRow
from formulamodels.errors import ArgumentError, check_options
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linalg.moments import Moments
from formulamodels.linear.model import design_of, linear_problem
from formulamodels.linear.partitioned import read_linear
from formulamodels.penalised.arguments import checked_lam, is_number, layout_of
from formulamodels.penalised.fit import PathFit
from formulamodels.penalised.folds import check_folds, read_folds
from formulamodels.penalised.observations import moments_of, observe
from formulamodels.penalised.penalties import Bridge, ElasticNet, Penalty
from formulamodels.penalised.ridge_fit import RidgeFit
from formulamodels.penalised.selection import (
    PATH_RULES,
    RIDGE_RULES,
    PenalisedSolution,
    solve_at,
    solve_by_cross_validation,
    solve_ridge,
)
from formulamodels.problem import Estimate, Solution
from formulamodels.results.spec import fit_spec
from formulamodels.rows import HeldRows, Rows

Lambda = str | float | Iterable[float]


class Options(TypedDict, total=False):
    """The options that every penalised fit takes."""

    unpenalized: str | Iterable[str] | None
    weights: PerRow | None
    sd: PerRow | None
    subset: PerRow | None
    contrasts: Mapping[str, Any] | None
    functions: Mapping[str, str] | None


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
        `unpenalized` lists terms to exempt. `weights`, `sd`, `subset`, `contrasts` and
        `functions` are as for `lm`. Weights are rescaled to mean 1.

    Examples
    --------
    >>> fit = fm.ridge("Employed ~ .", fm.datasets.load("longley"))
    >>> round(fit.lam, 4), round(fit.edf, 2)
    (0.0028, 6.61)
    """
    own = {"lam": lam, "standardize": standardize, "penalize_intercept": penalize_intercept}
    check_options(options, ridge, Options)
    spec, wanted = fit_spec(ridge, formula, **own, **options), checked_lam(lam, RIDGE_RULES)
    rows, moments = _read(formula, data, options)
    layout = layout_of(design_of(rows), standardize, options.get("unpenalized"), penalize_intercept)
    with one_blas_thread():
        solved, spectrum = solve_ridge(observe(rows, layout, moments=moments), wanted)
    return RidgeFit(spec, _estimate(rows, solved), rows, solved, spectrum)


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
        `unpenalized` lists terms to exempt. `weights`, `sd`, `subset`, `contrasts` and
        `functions` are as for `lm`. Weights are rescaled to mean 1.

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
    check_options(options, function, Options)
    check_folds(own["folds"], own["seed"], data)
    spec = fit_spec(function, formula, **own, **options)
    wanted = checked_lam(own["lam"], PATH_RULES)
    rows, moments = _read(formula, data, options)
    rows, folding = read_folds(rows, own["folds"], own["seed"])
    layout = layout_of(design_of(rows), own["standardize"], options.get("unpenalized"))
    with one_blas_thread():
        if isinstance(wanted, float):
            solved = solve_at(observe(rows, layout, moments=moments), penalty, wanted)
        else:
            observed = observe(rows, layout, folding, moments)
            solved = solve_by_cross_validation(observed, penalty, wanted)
    return PathFit(spec, _estimate(rows, solved), rows, solved, penalty, folding)


def _read(formula: str, data: Any, options: Options) -> tuple[Rows, Moments | None]:
    """Freeze the design. On a Dask frame, the pass that does so finds the moments too."""
    others: dict[str, Any] = {name: v for name, v in options.items() if name != "unpenalized"}
    if is_dask(data):
        return read_linear(formula, data, others, moments_of)
    return HeldRows(linear_problem(formula, data, **others)), None


def _estimate(rows: Rows, solved: PenalisedSolution) -> Estimate:
    """A penalised fit has no least-squares covariance."""
    width = len(solved.coef)
    return rows.estimate(Solution(solved.coef, np.empty((width, 0)), solved.rss, width))
