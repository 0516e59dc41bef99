"""Random effects as an error model: the rows of a group scatter together about the population.

A mixed fit's `Model` is the population's, so tests, `derive` and `compare` need know nothing of
groups. This module joins such a `Problem` to the numerics on arrays.
"""

from __future__ import annotations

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
from formulamodels.error_models.variance import FITTED, Parametric, with_fitted
from formulamodels.errors import ArgumentError, DataError, quoted
from formulamodels.linear.model import LinearModel
from formulamodels.linear.solution import solve_r_factor
from formulamodels.mixed.alternation import MixedProblem, MixedSolution, State, alternate
from formulamodels.mixed.effects import Effects
from formulamodels.mixed.likelihood import Deviance, Variances
from formulamodels.mixed.reduction import Groups
from formulamodels.mixed.small_sample import kenward_roger
from formulamodels.mixed.within import WithinErrors
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER
from formulamodels.problem import Problem, Solution
from formulamodels.vcov import Vcov

RANDOM = "random"
MAX_EFFECTS = 12  # for each group; the Hessian has the fourth power of this many terms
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

    def vcov(self, solution: Solution, nobs: int, collect: Callable[[], Problem]) -> Vcov:
        """Kenward and Roger's covariance, at the REML estimates."""
        best, free = Arranged(collect()).deviance(solution.coef), self.estimates.free
        if not free.any():
            return self.plug_in_vcov(solution, nobs)
        cov_factor = solution.cov_factor[free]
        return kenward_roger(best, cov_factor, math.inf if self.known_sd else nobs - solution.rank)

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything, from the fixed effects of a fit that has no random ones."""
        table, q = problem.table, len(self.effects.names)
        check_cells(len(table), q + len(solution.coef))
        if q > MAX_EFFECTS:
            raise DataError(f"Each group has {q} random effects, and the limit is {MAX_EFFECTS}.")
        if problem.nobs < len(table):
            raise DataError("Rows of a mixed model cannot have zero weight. Use `subset=` instead.")
        learnt = self
        if self.variance is not None:
            fitted = problem.model.mean(solution.coef, table)
            variance = self.variance.learn(with_fitted(table, fitted))
            follows_fit = FITTED in variance.columns(table.source)
            learnt = replace(self, variance=variance, follows_fit=follows_fit)
            if variance.count > MAX_ERROR_PARAMETERS:
                raise DataError(
                    f"The variance model has {variance.count:,} parameters, and the limit in a "
                    f"mixed model is {MAX_ERROR_PARAMETERS}."
                )
        if self.correlation is not None:
            learnt = replace(learnt, whitening=self.correlation.learn(table))
        return Arranged(replace(problem, errors=learnt)).fit(solution.coef)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything again on the same groups, from the present estimates."""
        return Arranged(problem).fit(solution.coef)

    def at(self, theta: Floats) -> Self:
        """With other parameters of the variance model and the correlation."""
        variance = self.variance and replace(self.variance, theta=theta[: self.variance.count])
        return replace(self, variance=variance, whitening=self.series and self.series.at(theta[-1]))


class Arranged:
    """A problem whose errors are `RandomEffects`, as `arrays` with its rows in order of groups."""

    def __init__(self, problem: Problem) -> None:
        errors, table = problem.errors, problem.table
        assert isinstance(errors, RandomEffects)
        self.problem, self.errors = problem, errors
        is_used = np.zeros(len(table.source.index), bool)
        is_used[table.positions] = True
        codes, self.keys = group_rows(table.source, errors.by, is_used)
        codes = codes[table.positions]
        if len(self.keys) < 2:
            raise DataError(
                f"All rows are in one group of {quoted(errors.by)}, so the data do not show how "
                "groups vary. Use fm.nls or fm.lm."
            )
        self.order = _order(codes, errors)
        self.table, codes = table.take(self.order), codes[self.order]
        self.groups = Groups.of_sizes(np.bincount(codes))
        self.evaluate = errors.effects.evaluator(problem.model, self.table, codes)
        given = errors.weights if errors.variance is None else errors.prior
        self.within = WithinErrors(None if given is None else np.sqrt(given[self.order]))
        if errors.correlation is not None:
            series = errors.correlation.learn(self.table)
            self.within = replace(self.within, series=series, units=np.ones(1))

    def arrays(self, coef: Floats) -> tuple[MixedProblem, State]:
        """The problem on arrays, and its state at `coef` and any effects that have been found."""
        errors, model = self.errors, self.problem.model
        bounds, coef = errors.effects.bounds(model, coef), np.nan_to_num(coef)
        effects = np.zeros((len(errors.effects.names), len(self.keys)))
        effects = effects if errors.found is None else errors.found.effects
        state = State(coef, effects, self.evaluate(coef, effects))
        within = self._within(state.columns[-1])

        def errors_at(fitted: Floats) -> WithinErrors:
            return (
                replace(self._within(fitted), units=within.units) if errors.follows_fit else within
            )

        arrays = MixedProblem(
            self.evaluate,
            self.problem.response[self.order],
            self.groups,
            errors_at,
            bounds,
            errors.correlated,
            errors.restricted,
            sigma=1.0 if errors.known_sd else None,
            is_linear=model.is_linear and not errors.follows_fit,
        )
        return arrays, state

    def _within(self, fitted: Floats) -> WithinErrors:
        if not isinstance(variance := self.errors.variance, Parametric):
            return self.within
        curve = variance.curve(with_fitted(self.table, fitted))
        # A large step in a parameter changes the ratio of two SDs e-fold.
        units = 1 / np.ptp(curve(variance.theta)[1][: variance.count], axis=1)
        return replace(self.within, curve=curve, units=np.append(units, self.within.units))

    def deviance(self, coef: Floats) -> Deviance:
        """The linearisation at the estimates."""
        arrays, state = self.arrays(coef)
        found = self.errors.estimates
        return Deviance(arrays.linearised(state, found.free), found.variances)

    def fit(self, coef: Floats) -> tuple[Problem, Solution]:
        """Run the alternation from `coef`, and put what it finds into the problem."""
        arrays, state = self.arrays(coef)
        errors = self.errors
        start = self._guesses(arrays, state) if errors.found is None else errors.found.variances
        best = alternate(arrays, state, start, errors.max_iter)
        errors, scale = self._estimated(best)
        solution = self._solution(arrays, best, scale)
        return replace(self.problem, errors=errors), solution

    def _guesses(self, arrays: MixedProblem, state: State) -> list[Floats]:
        """Where to look for the parameters of the errors."""
        within, guesses = arrays.errors_at(state.columns[-1]), [np.empty(0)]
        if isinstance(variance := self.errors.variance, Parametric) and variance.count:
            assert within.curve is not None
            guesses = variance.starts(within.curve, arrays.response - state.columns[-1])
        if within.series is not None:
            guesses = [np.append(guess, own) for guess in guesses for own in within.series.starts()]
        return guesses

    def _estimated(self, best: MixedSolution) -> tuple[RandomEffects, float]:
        """The errors with their estimates, and how much larger their weights' roots have become."""
        point, scale = best.deviance, 1.0
        basis, scales, theta = point.variances
        errors = self.errors.at(theta)
        if errors.variance is not None:
            log_sd = np.empty(len(self.table))
            log_sd[self.order] = point.model.errors.log_sd(theta)[0]
            centre = log_sd.mean()
            errors = errors._weighted(self.problem, errors.variance, log_sd)
            scale = math.exp(errors.shift - centre)
        found = GroupEstimates(
            _columns_of(self.keys),
            point.variances,
            point.sigma * basis * scales,
            best.state.effects,
            point.predictors()[:, :-1],
            point.sigma * point.effects_cov_factors(),
            best.free,
            -point.value / 2,
            best.iterations,
        )
        return replace(errors, found=found), scale

    def _solution(self, arrays: MixedProblem, best: MixedSolution, scale: float) -> Solution:
        point, coef, free = best.deviance, best.state.coef, best.free
        if isinstance(model := self.problem.model, LinearModel):
            # The R factor of all the columns gives what `lm` has: aliasing and tests of terms.
            r_factor = point.r_factor.copy()
            if not free.all():
                whole = arrays.linearised(best.state, np.ones_like(free))
                r_factor = Deviance(whole, point.variances).r_factor
            r_factor[:, -1] = r_factor[:, :-1] @ coef
            r_factor[-1, -1] = math.sqrt(point.rss)
            return solve_r_factor(model.design, scale * r_factor, np.zeros(len(r_factor)))
        cov_factor = np.full((len(coef), free.sum()), np.nan)
        cov_factor[free] = point.r_inverse[:-1, :-1] / scale
        return Solution(coef, cov_factor, scale**2 * point.rss, len(coef))


def _order(codes: Ints, errors: RandomEffects) -> Ints | slice:
    """The rows by group, and within each in the order of any time series."""
    series = errors.series
    order = np.arange(len(codes)) if series is None or series.order is None else series.order
    if (
        series is not None
        and (np.diff(codes[order]) != 0)[series.gaps[series.kinds] < np.inf].any()
    ):
        raise ArgumentError(
            f"Errors can be correlated only within a group of {quoted(errors.by)}. In "
            "fm.cor_ar1, give as `by` a column whose levels each lie within one group."
        )
    if (series is None or series.order is None) and (codes[1:] >= codes[:-1]).all():
        return slice(None)
    return order[np.argsort(codes[order], kind="stable")]


def _columns_of(keys: pd.Index[Any]) -> tuple[tuple[Hashable, ...], ...]:
    return tuple(tuple(keys.get_level_values(level).tolist()) for level in range(keys.nlevels))


def _labels(columns: tuple[tuple[Hashable, ...], ...]) -> list[tuple[str, ...]]:
    return list(zip(*(map(label_of, column) for column in columns), strict=True))
