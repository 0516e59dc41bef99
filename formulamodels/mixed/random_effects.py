"""Random effects as an error model: the rows of a group scatter together about the population.

A mixed fit's `Model` is the population's, so tests, `derive` and `compare` need know nothing of
groups. This module joins such a `Problem` to the numerics on arrays.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.data.factor import label_of
from formulamodels.data.grouping import group_rows
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.linearisation import check_cells
from formulamodels.error_models.variance import Parametric
from formulamodels.errors import ArgumentError, DataError, Error, quoted
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.model import LinearModel
from formulamodels.linear.solution import solve_r_factor
from formulamodels.mixed.alternation import MixedSolution, alternate
from formulamodels.mixed.effects import Effects
from formulamodels.mixed.grouped import GroupedProblem
from formulamodels.mixed.likelihood import Deviance, Variances
from formulamodels.mixed.reduction import Groups
from formulamodels.mixed.restarts import with_restarts
from formulamodels.mixed.small_sample import kenward_roger
from formulamodels.mixed.within import WithinErrors
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem, Solution
from formulamodels.vcov import Vcov

RANDOM = "random"
MAX_EFFECTS = 12  # for each group; the Hessian has the fourth power of this many terms
MAX_FIXED = 500  # each Newton step has a matrix of this order for each variance parameter
MAX_ERROR_PARAMETERS = 100  # each costs a pass over the rows in every Newton step


class GroupEstimates(NamedTuple):
    """What a fit has found of its groups, whose `keys` are a tuple for each grouping column.

    `cov_factor` is that of the random effects. `effects` (q, groups) are their predicted values,
    which fall by `slopes` (q, p, groups) as β rises. Given β, their errors have the covariance F'F
    for each F in `error_factors` (q, q, groups).
    """

    keys: tuple[tuple[Hashable, ...], ...]
    variances: Variances
    cov_factor: Floats
    effects: Floats
    slopes: Floats
    error_factors: Floats
    free: Bools
    loglik: float
    iterations: int


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffects(Covariance):
    """Normal `effects` for each level of the columns `by`, besides the errors within groups."""

    effects: Effects
    by: tuple[str, ...]
    correlated: bool
    text: str = ""  # the argument `random` of `nlme`, which tells its fits apart in tables
    max_iter: int = MAX_ITER
    found: GroupEstimates | None = None
    remark: str = ""  # on another solution, for the summary

    def notes(self, table: ModelFrame | None) -> list[str]:
        """Lines for the summary."""
        return [*super().notes(table), *filter(None, [self.remark])]

    @property
    def is_independent(self) -> bool:
        """The rows of a group are not."""
        return False

    @property
    def has_f_test(self) -> bool:
        """Nested fits are compared by their likelihoods."""
        return False

    @property
    def count(self) -> int:
        """The variances and correlations of the effects, and the parameters of the errors."""
        q = len(self.effects.names)
        return super().count + (q * (q + 1) // 2 if self.correlated else q)

    @property
    def parts(self) -> dict[str, tuple[str, dict[str, float]]]:
        """What describes the fit beside its formula."""
        return ({RANDOM: (self.text, {})} if self.text else {}) | super().parts

    @property
    def estimates(self) -> GroupEstimates:
        """What the fit has found."""
        assert self.found is not None
        return self.found

    @property
    def keys(self) -> pd.Index[Any]:
        """The groups, in the order of their effects."""
        keys = self.estimates.keys
        if len(keys) == 1:
            return pd.Index(keys[0], name=self.by[0])
        return pd.MultiIndex.from_arrays([list(column) for column in keys], names=list(self.by))

    def group_rows(self, table: ModelFrame) -> tuple[Ints, pd.Index[Any]]:
        """Number the groups of a table's rows, and give their keys."""
        is_used = np.zeros(len(table.source.index), bool)
        is_used[table.positions] = True
        codes, keys = group_rows(table.source, self.by, is_used)
        return codes[table.positions], keys

    def codes(self, table: ModelFrame) -> Ints:
        """Each row's group, or -1 for one that the fit did not see. Labels match as text."""
        codes, keys = group_rows(table.source, self.by)
        places = [self._places.get(label, -1) for label in _labels(_columns_of(keys))]
        return np.array([*places, -1])[codes[table.positions]]

    @functools.cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {label: place for place, label in enumerate(_labels(self.estimates.keys))}

    def loglik(self, solution: Solution, nobs: int, log_weights: float) -> float:
        """The log-likelihood; for a nonlinear model, that of its last linearisation."""
        return self.estimates.loglik

    def dispersion(self, solution: Solution, nobs: int) -> float:
        """By ML, `lme` divides by the rows, as lme4 does, and `nlme` as its namesake's summary."""
        return solution.rss / nobs if self.by_ml else super().dispersion(solution, nobs)

    def noise(self, solution: Solution, nobs: int) -> float:
        """The SD of an error with weight 1, within its group."""
        return 1.0 if self.known_sd else self.sigma(solution, nobs)

    def sigma(self, solution: Solution, nobs: int) -> float:
        """The estimate by the fit's own likelihood."""
        return math.sqrt(solution.rss / (nobs - self.restricted * int(self.estimates.free.sum())))

    @one_blas_thread()
    def vcov(self, solution: Solution, nobs: int, collect: Callable[[], Problem]) -> Vcov:
        """Kenward and Roger's covariance, at the REML estimates."""
        best, free = self.deviance_at(collect(), solution.coef), self.estimates.free
        if not free.any():
            return self.plug_in_vcov(solution, nobs)
        cov_factor = solution.cov_factor[free]
        return kenward_roger(best, cov_factor, math.inf if self.known_sd else nobs - solution.rank)

    def check_size(self, problem: Problem) -> None:
        """Refuse what is past the limits."""
        q, p = len(self.effects.names), len(problem.model.names)
        for count, limit, what in [(q, MAX_EFFECTS, "random"), (p, MAX_FIXED, "fixed")]:
            if count > limit:
                raise DataError(f"The model has {count:,} {what} effects. The limit is {limit}.")
        check_cells(len(problem.table), q + p)
        if problem.nobs < len(problem.table):
            raise DataError("Rows of a mixed model cannot have zero weight. Use `subset=` instead.")

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything, from the fixed effects of a fit that has no random ones."""
        learnt = self._learnt(problem, solution)
        if learnt.variance is not None and learnt.variance.count > MAX_ERROR_PARAMETERS:
            raise DataError(
                f"The variance model has {learnt.variance.count:,} parameters, and the limit in a "
                f"mixed model is {MAX_ERROR_PARAMETERS}."
            )
        return learnt._alternated(replace(problem, errors=learnt), solution.coef)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything again on the same groups, from the present estimates."""
        return self._alternated(problem, solution.coef)

    def at(self, theta: Floats) -> Self:
        """With other parameters of the variance model and the correlation."""
        variance = self.variance and replace(self.variance, theta=theta[: self.variance.count])
        return replace(self, variance=variance, whitening=self.series and self.series.at(theta[-1]))

    def deviance_at(self, problem: Problem, coef: Floats) -> Deviance:
        """The linearisation of a fitted problem at its estimates."""
        grouped, found = _arranged(problem, coef).grouped, self.estimates
        state = grouped.at(np.nan_to_num(coef), found.effects)
        return Deviance(grouped.linearised(state, found.free), found.variances)

    def bootstrap(self, problem: Problem, coef: Floats, count: int, seed: int) -> Floats:
        """The fixed effects for `count` draws of whole groups. A refit that fails gives NaN."""
        grouped, found = _arranged(problem, coef).grouped, self.estimates
        random, draws = np.random.default_rng(seed), np.full((count, len(coef)), np.nan)
        for draw in with_progress(draws, count, "bootstrap"):
            picks = random.integers(grouped.groups.count, size=grouped.groups.count)
            resampled = grouped.take(picks)
            state = resampled.at(np.nan_to_num(coef), found.effects[:, picks])
            with contextlib.suppress(Error):
                best = alternate(resampled, state, found.variances, self.max_iter)
                draw[:] = np.where(np.isnan(coef), np.nan, best.state.coef)
        return draws

    def _alternated(self, problem: Problem, coef: Floats) -> tuple[Problem, Solution]:
        """Run the alternation, and put what it finds into the problem."""
        grouped, order, keys = _arranged(problem, coef)
        if self.found is None:
            state = grouped.at(np.nan_to_num(coef), np.zeros((len(self.effects.names), len(keys))))
            best = alternate(grouped, state, grouped.guesses(state.columns[-1]), self.max_iter)
        else:
            state = grouped.at(np.nan_to_num(coef), self.found.effects)
            best = alternate(grouped, state, self.found.variances, self.max_iter)
        if not problem.model.is_linear:
            best = with_restarts(grouped, best, self.max_iter)
        point = best.deviance
        basis, scales, theta = point.variances
        errors, scale = self.at(theta), 1.0
        if errors.variance is not None:
            # The numerics centre the log SDs, and nlme does not. `scale` converts sigma.
            log_sd = np.empty(len(problem.table))
            log_sd[order] = point.model.errors.log_sd(theta)[0]
            centre = log_sd.mean()
            errors = errors._weighted(problem, errors.variance, log_sd)
            scale = math.exp(errors.shift - centre)
        found = GroupEstimates(
            keys=_columns_of(keys),
            variances=point.variances,
            cov_factor=point.sigma * basis * scales,
            effects=best.state.effects,
            slopes=point.predictors()[:, :-1],
            error_factors=point.sigma * point.effects_cov_factors(),
            free=best.free,
            loglik=-point.value / 2,
            iterations=best.iterations,
        )
        solution = _solution(grouped, best, scale)
        return replace(problem, errors=replace(errors, found=found)), solution


class _Arranged(NamedTuple):
    """A problem as the numerics take it, the `order` of its rows there, and its groups' `keys`."""

    grouped: GroupedProblem
    order: Ints | slice
    keys: pd.Index[Any]


def _arranged(problem: Problem, coef: Floats) -> _Arranged:
    model, errors = problem.model, problem.errors
    assert isinstance(errors, RandomEffects)
    assert isinstance(errors.variance, Parametric | None)
    codes, keys = errors.group_rows(problem.table)
    if len(keys) < 2:
        raise DataError(
            f"All rows are in one group of {quoted(errors.by)}, so the data do not show how groups "
            "vary. Use fm.nls or fm.lm."
        )
    order = _order(codes, errors)
    table = problem.table.take(order)
    given = errors.weights if errors.variance is None else None
    within = WithinErrors(None if given is None else np.sqrt(given[order]))
    if errors.correlation is not None:
        within = replace(within, series=errors.correlation.learn(table), units=np.ones(1))
    if isinstance(model, NonlinearModel):
        bounds = model.bounds[:, model.layout.places]
    else:  # an aliased coefficient is held at zero
        bounds = np.where(np.isnan(coef), 0, [[-np.inf], [np.inf]])
    grouped = GroupedProblem(
        model,
        errors.effects,
        table,
        problem.response[order],
        Groups.of_sizes(np.bincount(codes)),
        within,
        errors.variance,
        bounds,
        errors.correlated,
        errors.restricted,
        sigma=1.0 if errors.known_sd else None,
        is_linear=model.is_linear and not errors.follows_fit,
    )
    return _Arranged(grouped, order, keys)


def _solution(problem: GroupedProblem, best: MixedSolution, scale: float) -> Solution:
    """The fixed effects, for weights whose square roots are `scale` times those of `best`."""
    point, coef, free = best.deviance, best.state.coef, best.free
    if isinstance(problem.model, LinearModel):
        # The R factor of all the columns gives what `lm` has: aliasing and estimable predictions.
        r_factor = point.r_factor.copy()
        if not free.all():
            whole = problem.linearised(best.state, np.ones_like(free))
            r_factor = Deviance(whole, point.variances).r_factor
        r_factor[:, -1] = r_factor[:, :-1] @ coef
        r_factor[-1, -1] = math.sqrt(point.rss)
        return solve_r_factor(problem.model.design, scale * r_factor, np.zeros(len(r_factor)))
    cov_factor = np.full((len(coef), free.sum()), np.nan)
    cov_factor[free] = point.r_inverse[:-1, :-1] / scale
    return Solution(coef, cov_factor, scale**2 * point.rss, len(coef))


def _order(codes: Ints, errors: RandomEffects) -> Ints | slice:
    """The rows by group, and within each in the order of any time series."""
    series, order = errors.series, np.arange(len(codes))
    if series is None:
        return slice(None) if (codes[1:] >= codes[:-1]).all() else codes.argsort(kind="stable")
    order = order if series.order is None else series.order
    is_linked = series.gaps[series.kinds] < np.inf
    if np.diff(codes[order])[is_linked].any():
        raise ArgumentError(
            f"Errors can be correlated only within a group of {quoted(errors.by)}. In "
            "fm.cor_ar1, give as `by` a column whose levels each lie within one group."
        )
    return order[codes[order].argsort(kind="stable")]


def _columns_of(keys: pd.Index[Any]) -> tuple[tuple[Hashable, ...], ...]:
    return tuple(tuple(keys.get_level_values(level).tolist()) for level in range(keys.nlevels))


def _labels(columns: tuple[tuple[Hashable, ...], ...]) -> list[tuple[str, ...]]:
    return list(zip(*(map(label_of, column) for column in columns), strict=True))
