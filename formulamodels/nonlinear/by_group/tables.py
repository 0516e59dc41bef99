"""The numbers behind a fit by groups, stacked with a row for each group."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data.source import Source
from formulamodels.errors import DataError, Error, FitError
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.residuals import LMResults
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem, normal_loglik
from formulamodels.results.spec import FitSpec
from formulamodels.results.statistics import adjusted_r_squared, aic, bic


@dataclass(frozen=True, eq=False)
class Groups:
    """A call of `nls`, and the group of each row of its table, or -1."""

    call: FitSpec
    source: Source
    by: list[str]
    codes: Ints
    keys: pd.Index[Any]
    is_whole: bool = field(default=True, kw_only=True)  # other groups may lie in other partitions

    @functools.cached_property
    def _frame(self) -> pd.DataFrame:
        return self.source.to_pandas()

    @functools.cached_property
    def _rows(self) -> list[Ints]:
        return rows_by_group(self.codes, len(self.keys))

    def fit(self, group: int, **changes: Any) -> NonlinearFit:
        """Call `nls` on one group's rows."""
        rows, options = self._rows[group], self.call.options | changes
        for name in ("weights", "sd"):
            if not isinstance(options[name], str) and np.ndim(options[name]) == 1:
                options[name] = options[name][rows]
        fit: NonlinearFit = self.call.function(self.call.formula, self._frame.take(rows), **options)
        return fit


def rows_by_group(codes: Ints, count: int) -> list[Ints]:
    """The positions of each group's rows."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(count)))[1:]


@dataclass(frozen=True, eq=False)
class Stacked:
    """Estimates, roots of their covariances and `glance` statistics; NaN for `failures`.

    Groups that were fitted together have their common `problem`. Others have their own `fits`.
    """

    names: tuple[str, ...]
    coef: Floats
    cov_factors: Floats
    df: Floats
    statistics: dict[str, Floats]
    failures: dict[int, str]
    problem: Problem | None = None
    fits: dict[int, NonlinearFit] = field(default_factory=dict)


def stacked(
    problem: Problem,
    model: NonlinearModel,
    results: LMResults,
    places: Ints,
    nobs: Ints,
    codes: Ints,
    failures: dict[int, str],
) -> Stacked:
    """Stack the compiled loop's fits of the groups at `places`. `codes` has each row's group."""

    def spread(values: Floats) -> Floats:
        full = np.full((len(nobs), *values.shape[1:]), np.nan)
        full[places] = values
        full[list(failures)] = np.nan
        return full

    order, known, weights = model.layout.places, problem.errors.known_sd, problem.errors.weights
    rss, df = spread(results.progress["rss"]), nobs - len(order)
    sigma = np.sqrt(rss / np.where(df > 0, df, np.nan))
    logs = 0.0 if weights is None else np.log(np.where(weights > 0, weights, 1))
    log_weights = 0.0 if weights is None else np.bincount(codes, logs, len(nobs))
    loglik = normal_loglik(rss, nobs, log_weights, known)
    unexplained, count = spread(results.progress["unexplained"]), len(order) + (not known)
    columns = {
        "r2": 1 - unexplained,
        "adj_r2": adjusted_r_squared(1 - unexplained, nobs - 1, df),
        "sigma": sigma,
        "loglik": loglik,
        "aic": aic(loglik, count),
        "bic": bic(loglik, count, nobs),
        "rss": rss,
        "df_resid": np.maximum(df, 0),
        "nobs": nobs,
    }
    cov_factors = spread(results.cov_factors[:, order]) * (1.0 if known else sigma[:, None, None])
    coef, tests_df = spread(results.points[:, order]), np.where(known, np.inf, df)
    return Stacked(model.names, coef, cov_factors, tests_df, columns, failures, problem)


def one_by_one(groups: Groups) -> Stacked:
    """Call `nls` for each group, and stack the results."""
    count, outcomes = len(groups.keys), list[NonlinearFit | Error]()
    for group in with_progress(range(count), count, "fitting"):
        try:
            outcomes.append(groups.fit(group))
        except (DataError, FitError) as error:
            outcomes.append(error)
    fits = {group: fit for group, fit in enumerate(outcomes) if isinstance(fit, NonlinearFit)}
    if not fits and isinstance(outcomes[0], DataError) and groups.is_whole:
        raise outcomes[0]
    return replace(joined(list(map(_alone, outcomes)), np.arange(count)), fits=fits)


def _alone(fit: NonlinearFit | Error) -> Stacked:
    if isinstance(fit, Error):
        nothing = np.empty((1, 0)), np.empty((1, 0, 0)), np.full(1, np.nan)
        return Stacked((), *nothing, {}, {0: str(fit)})
    names, statistics = fit._model.names, fit.glance()
    columns = dict(zip(statistics.columns, statistics.to_numpy(float).T, strict=True))
    return Stacked(
        names, fit._estimates[None], fit._cov_factor[None], np.array([fit._vcov.df]), columns, {}
    )


def joined(parts: Sequence[Stacked], places: Ints) -> Stacked:
    """Stack parts that may have other coefficients than each other, each group in its place."""
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    count, width = len(places), max(part.cov_factors.shape[2] for part in parts)
    coef, cov_factors = (
        np.full((count, len(names)), np.nan),
        np.full((count, len(names), width), np.nan),
    )
    df, failures = np.empty(count), dict[int, str]()
    statistics = defaultdict[str, Floats](lambda: np.full(count, np.nan))
    for part in parts:
        own, places = places[: len(part.coef)], places[len(part.coef) :]
        cells = np.ix_(own, np.array([names.index(name) for name in part.names], np.int64))
        coef[cells], df[own] = part.coef, part.df
        cov_factors[cells] = np.pad(
            part.cov_factors, [(0, 0), (0, 0), (0, width - part.cov_factors.shape[2])]
        )
        for name, values in part.statistics.items():
            statistics[name][own] = values
        failures |= {int(own[group]): reason for group, reason in part.failures.items()}
    problem = next((part.problem for part in parts if part.problem is not None), None)
    return Stacked(names, coef, cov_factors, df, dict(statistics), failures, problem)
