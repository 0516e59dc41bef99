"""The numbers behind a fit by groups, stacked with a row for each group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.errors import Error
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.residuals import LMResults
from formulamodels.problem import Problem, normal_loglik
from formulamodels.results.statistics import adjusted_r_squared, aic, bic


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """Where each group's fit ended, and what follows from that if it is not among the `failures`.

    `points` has the coefficients, of failed groups too. `df` has each coefficient's degrees of
    freedom, and `statistics` the columns of `glance`. Groups that were fitted together have their
    common `problem`, and others have their own `fits`.
    """

    names: tuple[str, ...]
    points: Floats
    cov_factors: Floats
    df: Floats
    is_on_bound: Bools
    statistics: dict[str, Floats]
    failures: dict[int, str]
    problem: Problem | None = None
    fits: dict[int, NonlinearFit] = field(default_factory=dict)

    @property
    def coef(self) -> Floats:
        """The estimates, with NaN for the groups that failed."""
        coef = self.points.copy()
        coef[list(self.failures)] = np.nan
        return coef

    @property
    def status(self) -> Any:
        """For each group: "converged", "at a bound" or "failed"."""
        status = np.where(self.is_on_bound, "at a bound", "converged")
        status[list(self.failures)] = "failed"
        return status

    def take(self, groups: Ints) -> GroupEstimates:
        """Those of some groups, without their `fits`."""
        arrays = (self.points[groups], self.cov_factors[groups], self.df[groups])
        statistics = {name: values[groups] for name, values in self.statistics.items()}
        failures = {j: self.failures[g] for j, g in enumerate(groups) if g in self.failures}
        return GroupEstimates(
            self.names, *arrays, self.is_on_bound[groups], statistics, failures, self.problem
        )


def of_batch(
    problem: Problem,
    model: NonlinearModel,
    results: LMResults,
    codes: Ints,
    failures: dict[int, str],
) -> GroupEstimates:
    """The estimates of groups that were fitted together. `codes` has each row's group."""

    def unless_failed(values: Floats) -> Floats:
        values = values.copy()
        values[list(failures)] = np.nan
        return values

    order, known, weights = model.layout.places, problem.errors.known_sd, problem.weights
    nobs = np.bincount(codes, weights > 0, len(results.points)).astype(np.int64)
    rss, df = unless_failed(results.progress["rss"]), nobs - len(order)
    sigma = np.sqrt(rss / np.where(df > 0, df, np.nan))
    log_weights: Any = 0.0
    if problem.errors.weights is not None:
        log_weights = np.bincount(codes, np.log(np.where(weights > 0, weights, 1)), len(nobs))
    loglik = normal_loglik(rss, nobs, log_weights, known)
    r2, count = 1 - unless_failed(results.progress["unexplained"]), len(order) + (not known)
    statistics = {
        "r2": r2,
        "adj_r2": adjusted_r_squared(r2, nobs - 1, df),
        "sigma": sigma,
        "loglik": loglik,
        "aic": aic(loglik, count),
        "bic": bic(loglik, count, nobs),
        "rss": rss,
        "df_resid": np.maximum(df, 0),
        "nobs": nobs,
    }
    scale = 1.0 if known else sigma[:, None, None]
    cov_factors, points = unless_failed(results.cov_factors[:, order]), results.points[:, order]
    tests_df = np.where(known, np.inf, df)[:, None].repeat(len(order), axis=1)
    arrays = (points, scale * cov_factors, tests_df, _is_on_bound(model, points))
    return GroupEstimates(model.names, *arrays, statistics, failures, problem)


def of_fits(fits: dict[int, NonlinearFit], errors: dict[int, Any]) -> GroupEstimates:
    """The estimates of groups that were fitted one at a time, or that raised an error."""
    parts = [*map(_of_fit, fits.values()), *map(_of_error, errors.values())]
    return replace(joined(parts, np.array([*fits, *errors])), fits=fits)


def _of_fit(fit: NonlinearFit) -> GroupEstimates:
    names, point = fit._model.names, fit._estimates[None]
    if (error := fit._outcome.error) is not None:
        return _of_error(error, names, point if np.isfinite(fit.rss) else np.nan)
    glance = fit.glance()
    statistics = dict(zip(glance.columns, glance.to_numpy(float).T, strict=True))
    df = np.broadcast_to(fit._coefficient_df, point.shape)
    arrays = (point, fit._cov_factor[None], df, _is_on_bound(fit._model, point))
    return GroupEstimates(names, *arrays, statistics, {})


def _of_error(error: Error, names: tuple[str, ...] = (), point: Any = np.nan) -> GroupEstimates:
    unknown = np.full((1, len(names)), np.nan)
    arrays = (np.full(unknown.shape, point), unknown[..., None], unknown, np.zeros(1, bool))
    return GroupEstimates(names, *arrays, {}, {0: str(error)})


def _is_on_bound(model: NonlinearModel, points: Floats) -> Bools:
    lower, upper = model.bounds[:, model.layout.places]
    return np.asarray(((points == lower) | (points == upper)).any(axis=1))


def joined(parts: Sequence[GroupEstimates], places: Ints) -> GroupEstimates:
    """Stack parts that may have other coefficients than each other, each group in its place."""
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    count, width = len(places), max(part.cov_factors.shape[2] for part in parts)
    points, df = np.full((2, count, len(names)), np.nan)
    cov_factors = np.full((count, len(names), width), np.nan)
    is_on_bound, failures = np.zeros(count, bool), dict[int, str]()
    statistics = defaultdict[str, Floats](lambda: np.full(count, np.nan))
    for part in parts:
        own, places = np.split(places, [len(part.points)])
        cells = np.ix_(own, np.array([names.index(name) for name in part.names], np.int64))
        points[cells], df[cells], is_on_bound[own] = part.points, part.df, part.is_on_bound
        padding = [(0, 0), (0, 0), (0, width - part.cov_factors.shape[2])]
        cov_factors[cells] = np.pad(part.cov_factors, padding)
        for name, values in part.statistics.items():
            statistics[name][own] = values
        failures |= {int(own[group]): reason for group, reason in part.failures.items()}
    problem = next((part.problem for part in parts if part.problem is not None), None)
    arrays = (points, cov_factors, df, is_on_bound)
    return GroupEstimates(names, *arrays, dict(statistics), failures, problem)
