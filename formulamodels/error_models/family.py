"""Counts, proportions and positive amounts, as one more error model.

The fit minimises the deviance by Fisher scoring, which is IRLS with the weights prior/V(mean). A
fitted problem has those weights, so leverages, sandwiches and bands need nothing new, and the sum
of squares of its solution is Pearson's statistic. A quasi family (Wedderburn, 1974) has the same
estimates, and estimates its dispersion from that statistic.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from formulamodels.arrays import EPSILON, Floats, Ints, ratio
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights
from formulamodels.error_models.distributions import Binomial, Distribution, Gamma, Poisson
from formulamodels.errors import ArgumentError, FitError
from formulamodels.formula.parser import parse_statements
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, Formula, Number
from formulamodels.problem import ErrorModel, Problem, Solution

DISTRIBUTIONS: dict[str, Distribution] = {
    "binomial": Binomial(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "quasibinomial": Binomial(),
    "quasipoisson": Poisson(),
}
# Its value is the proportion of successes. It is negative if either count is.
_CBIND = {"cbind(yes, no)": "ifelse(yes == 0 & no == 0, 0, yes/abs(yes + no))"}
_SAME_SUMS = 1e-9  # sums over the same rows differ by less, in any order
_OUTSIDE = 1e-6  # a mean that is out of range by less is on the edge
_OVERDISPERSED = 0.01  # the p-value of Pearson's statistic below which the summary speaks up


@dataclass(frozen=True)
class Responses:
    """What a fit needs to know of all its responses. Those of partitions merge by `+`.

    `deviance` is about their `mean`, and `unit` is the least of them that is positive.
    """

    family: str
    weight: float
    mean: float
    deviance: float
    saturated: float
    unit: float

    def __add__(self, other: Responses) -> Responses:
        weights, means = np.array([[self.weight, other.weight], [self.mean, other.mean]])
        mean = float(np.average(means, weights=weights))
        # Deviances split into those within and between groups, as sums of squares do.
        between = weights @ DISTRIBUTIONS[self.family].deviances(means, mean, 1 - mean)
        deviance = self.deviance + other.deviance + float(between)
        saturated, unit = self.saturated + other.saturated, min(self.unit, other.unit)
        return Responses(self.family, float(weights.sum()), mean, deviance, saturated, unit)


@dataclass(frozen=True, eq=False)
class Family(ErrorModel):
    """Responses from the distribution of this `name`, with the user's `prior` weights.

    Its `weights` are the prior ones until it has coefficients, `coef`. `known_sd` says that the
    dispersion is 1. The deviance of the fit is `least`, and that with no terms `null`.
    """

    name: str = "binomial"
    prior: Floats | None = None
    responses: Responses | None = None
    coef: Floats | None = None
    least: float = math.nan
    null: float = math.nan

    @property
    def distribution(self) -> Distribution:
        """Its mathematics."""
        return DISTRIBUTIONS[self.name]

    @property
    def is_estimated(self) -> bool:
        """Its weights follow the fitted values."""
        return True

    @property
    def is_normal(self) -> bool:
        """Its misfit is a deviance."""
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether its responses are counts."""
        return self.name != "gamma"

    @property
    def is_quasi(self) -> bool:
        """Whether it has a mean and a variance, but no distribution."""
        return self.name.startswith("quasi")

    @property
    def is_binary(self) -> bool:
        """Whether every response is 0 or 1, so that no row alone can show a misfit."""
        return self.name == "binomial" and bool(self.responses and self.responses.saturated == 0)

    @property
    def unit(self) -> float:
        """The least positive response, by which a mean is judged to be near zero."""
        assert self.responses is not None
        return self.responses.unit if self.responses.unit < math.inf else 1.0

    def given(self, weights: Weights | None) -> Self:
        """The same model, with the weights or trials that the user gave."""
        if weights is None:
            return replace(self, weights=None, prior=None, rule=Number(1.0))
        return replace(self, weights=weights.values, prior=weights.values, rule=weights.rule)

    def take(self, rows: slice | Ints) -> Self:
        """The errors of some rows."""
        weights, prior = (None if x is None else x[rows] for x in (self.weights, self.prior))
        return replace(self, weights=weights, prior=prior)

    def prior_weights(self, size: int) -> Floats:
        """The weights or trials that the user gave, even if all are 1."""
        return np.ones(size) if self.prior is None else self.prior

    def has_same_weights(self, other: Family) -> bool:
        """Whether two fits to the same responses have weighted them alike."""
        sums = [(r.weight, r.mean, r.deviance) for r in (self.responses, other.responses) if r]
        return bool(np.allclose(sums[0], sums[1], rtol=_SAME_SUMS, atol=0))

    def scan(self, problem: Problem) -> Responses:
        """Check the responses of one partition, and add them up."""
        counted, distribution = problem.counted, self.distribution
        response = problem.response[counted]
        weights = problem.errors.prior_weights(len(problem.table))[counted]
        table = problem.table if isinstance(counted, slice) else problem.table.take(counted)
        distribution.check(response, weights, table, whole=not self.is_quasi)
        weight = float(weights.sum())
        mean = float(weights @ response) / weight
        deviance = float(weights @ distribution.deviances(response, mean, 1 - mean))
        saturated = math.nan if self.is_quasi else distribution.saturated(response, weights)
        unit = float(np.where(response > 0, response, np.inf).min())
        return Responses(self.name, weight, mean, deviance, saturated, unit)

    def on(self, problem: Problem) -> Problem:
        """The problem with these errors, and with the weights that their `coef` call for."""
        if self.coef is None:
            return replace(problem, errors=self)
        weights = self.weights_for(problem.model.mean(self.coef, problem.table))
        return replace(problem, errors=replace(self, weights=weights))

    def weights_for(self, mean: Floats) -> Floats:
        """The inverse variances of rows with these means. A mean on the edge has a huge one."""
        prior = self.prior_weights(len(mean))
        inside = np.maximum(mean, EPSILON * self.unit), np.maximum(1 - mean, EPSILON)
        variance = self.distribution.variance(*inside)
        return np.where(prior > 0, prior / variance, 0.0)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Minimise the deviance of other responses or rows, from the present estimates."""
        solution = problem.solve(solution.coef)
        problem = replace(self, coef=solution.coef).on(problem)
        deviance, pearson = misfits(problem, solution.coef).tolist()
        errors = replace(family_of(problem), least=deviance)
        return replace(problem, errors=errors), replace(solution, rss=pearson)

    def deviance(self, solution: Solution) -> float:
        """The deviance of the fit."""
        return self.least

    def sigma(self, solution: Solution, nobs: int) -> float:
        """The root of the mean deviance, as R's `sigma`."""
        return math.sqrt(ratio(self.least, nobs - solution.rank))

    def loglik(self, solution: Solution, nobs: int, log_weights: float) -> float:
        """The log-likelihood, as R's `logLik`."""
        if self.is_quasi:
            raise FitError(
                f"A {self.name} fit has no likelihood, and so no AIC. Compare it with a smaller "
                "model by `fm.anova`."
            )
        assert self.responses is not None
        saturated, weight = self.responses.saturated, self.responses.weight
        return self.distribution.loglik(saturated, self.least, weight)

    def deviance_residuals(self, problem: Problem, mean: Floats) -> Floats:
        """The signed root of each row's share of the deviance, or NaN for a mean out of range."""
        prior, inside = self.prior_weights(len(mean)), mean.clip(0, self.distribution.upper)
        deviances = self.distribution.deviances(problem.response, inside, 1 - inside)
        deviances[np.abs(mean - inside) > _OUTSIDE * self.unit] = np.nan
        residuals = np.copysign(np.sqrt(prior * np.maximum(deviances, 0)), problem.response - mean)
        return np.where(prior > 0, residuals, 0.0)

    def final_weights(self, size: int) -> Floats:
        """The weights that the user gave, as R's `weights`."""
        return self.prior_weights(size)

    def simulate(self, random: np.random.Generator, mean: Floats, dispersion: float) -> Floats:
        """Random responses about each row of `mean`."""
        prior = self.prior_weights(mean.shape[-1])
        precision = np.where(prior > 0, prior, 1) / dispersion
        mean = np.where(prior > 0, mean, 0.5).clip(0, self.distribution.upper)
        return self.distribution.draw(random, mean, precision)

    def relative_sd(self, table: ModelFrame, fitted: Floats) -> Floats:
        """The SD of each new row's response, in units of `noise`."""
        given = ErrorModel(rule=self.rule).relative_sd(table, fitted)
        return np.asarray(given * np.sqrt(self.distribution.variance(fitted, 1 - fitted)))

    def overdispersion(self, solution: Solution, nobs: int) -> list[str]:
        """A summary's warning, if the responses scatter more than the family allows."""
        df = nobs - solution.rank
        can_show = self.known_sd and df > 0 and not self.is_binary
        if not (can_show and special.chdtrc(df, solution.rss) < _OVERDISPERSED):
            return []
        return [
            f"Overdispersion: the variance is {solution.rss / df:.3g} times that of a {self.name} "
            "response, so the standard errors are too small.\nLook for a pattern in the residuals, "
            f'or use family="quasi{self.name}".'
        ]


def misfits(problem: Problem, coef: Floats) -> Floats:
    """The deviance and Pearson's statistic of one partition, whose weights are those of `coef`."""
    mean = problem.model.mean(coef, problem.table)
    residuals = problem.errors.deviance_residuals(problem, mean)
    pearson = problem.weighted(problem.response - mean)
    return np.array([residuals @ residuals, pearson @ pearson])


def family_of(holder: Any) -> Family:
    """The errors of a problem or an estimate that has a family."""
    assert isinstance(holder.errors, Family)
    return holder.errors


def with_trials(formula: Any, family: Family, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """A fit's options, with the `functions` and `weights` that a left side cbind(yes, no) needs."""
    if not (isinstance(formula, str) and "cbind" in formula):
        return options
    left = next(s.left for s in parse_statements(formula) if isinstance(s, Formula))
    if not (isinstance(left, Call) and left.function == "cbind" and len(left.arguments) == 2):
        return options
    if not isinstance(family.distribution, Binomial):
        raise ArgumentError('cbind(yes, no) is a response for family="binomial".')
    if options["weights"] is not None:
        raise ArgumentError(
            "cbind(yes, no) gives the number of trials, so leave out `weights`. To count a row "
            "several times, write cbind(w*yes, w*no)."
        )
    trials = "abs(({}) + ({}))".format(*map(as_written, left.arguments))
    return {**options, "weights": trials, "functions": {**(options["functions"] or {}), **_CBIND}}
