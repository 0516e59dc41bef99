"""The binomial, Poisson and gamma distributions, as exponential dispersion families.

A response with weight w has the variance dispersion·V(mean)/w (McCullagh and Nelder, 1989,
"Generalized Linear Models", chapter 2). A binomial response is a proportion of w trials. The
likelihoods are those of R's `glm`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from formulamodels.arrays import Bools, Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import DataError

TINY = 1e-300  # stands in for a mean or a variance of zero, by which nothing can be divided
_WHOLE = 1e-3  # a count this near to a whole number is one, as in R


class Distribution(ABC):
    """A family's mathematics. A `complement` is 1 - mean, and only proportions read it."""

    links: ClassVar[tuple[str, ...]]  # those that R offers, the default first
    open_link: ClassVar[str] = "log"  # it takes the range of the mean to all the numbers
    upper: ClassVar[float] = math.inf  # the mean lies between 0 and this
    range_text: ClassVar[str] = "above 0"

    @abstractmethod
    def variance(self, mean: Any, complement: Any) -> Any:
        """The variance function V."""

    @abstractmethod
    def deviances(self, response: Any, mean: Any, complement: Any) -> Any:
        """Each row's deviance, if its weight were 1."""

    @abstractmethod
    def check(self, response: Floats, weights: Floats, table: ModelFrame, whole: bool) -> None:
        """Refuse responses that it cannot give. Counts must be `whole`, except in a quasi fit."""

    @abstractmethod
    def saturated(self, response: Floats, weights: Floats) -> float:
        """The part of the log-likelihood that depends on the responses alone."""

    def loglik(self, saturated: float, deviance: float, weight: float) -> float:
        """The log-likelihood of rows whose weights add up to `weight`."""
        return saturated - deviance / 2

    @abstractmethod
    def draw(self, random: np.random.Generator, mean: Floats, precision: Floats) -> Floats:
        """Random responses. `precision` is each row's weight over the dispersion."""

    @abstractmethod
    def quantile(self, share: float, mean: Floats, precision: Floats, variance: Floats) -> Floats:
        """A quantile of a new response, whose mean is itself uncertain, with this `variance`."""

    def inside(self, response: Floats, weights: Floats, unit: float) -> Floats:
        """The responses, moved off the edge of the range. `unit` is the least positive one."""
        return np.maximum(response, unit / 4)

    def residuals(self, response: Floats, mean: Floats, complement: Floats) -> Floats:
        """The response less the mean."""
        return response - mean


class Poisson(Distribution):
    """Counts."""

    links = ("log", "identity", "sqrt")

    def variance(self, mean: Any, complement: Any) -> Any:
        """The mean itself."""
        return mean

    def deviances(self, response: Any, mean: Any, complement: Any) -> Any:
        """2·(y·log(y/mean) - (y - mean))."""
        return 2 * _divergence(response, mean)

    def check(self, response: Floats, weights: Floats, table: ModelFrame, whole: bool) -> None:
        """Counts are whole and not negative."""
        _refuse(response < 0, response, table, "Counts cannot be negative, but the response is")
        if whole:
            _refuse(
                _is_fraction(response),
                response,
                table,
                "Poisson counts are whole numbers, but the response is not",
                "For a rate, fit the count, with the exposure on the right side. For other "
                'amounts, use family="quasipoisson".',
            )

    def saturated(self, response: Floats, weights: Floats) -> float:
        """The log-likelihood if each mean were its response."""
        return -float(weights @ _stirling_error(response))

    def draw(self, random: np.random.Generator, mean: Floats, precision: Floats) -> Floats:
        """Poisson counts, rescaled to have the variance."""
        return np.asarray(random.poisson(mean * precision) / precision)

    def quantile(self, share: float, mean: Floats, precision: Floats, variance: Floats) -> Floats:
        """That of the negative binomial distribution with the same mean and variance."""
        from scipy import stats

        counts, mean = np.maximum(mean * precision, TINY), np.maximum(mean, TINY)
        odds = np.maximum(variance * precision / mean, 1e-9)
        return np.asarray(stats.nbinom.ppf(share, counts / odds, 1 / (1 + odds)) / precision)


class Binomial(Distribution):
    """Proportions of a known number of trials."""

    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    open_link, upper, range_text = "logit", 1.0, "between 0 and 1"

    def variance(self, mean: Any, complement: Any) -> Any:
        """mean·(1 - mean)."""
        return mean * complement

    def deviances(self, response: Any, mean: Any, complement: Any) -> Any:
        """Those of the successes and the failures, as if both were Poisson counts."""
        return 2 * (_divergence(response, mean) + _divergence(1 - response, complement))

    def check(self, response: Floats, weights: Floats, table: ModelFrame, whole: bool) -> None:
        """A proportion lies between 0 and 1, and is a whole number of successes."""
        forms = 'Write cbind(yes, no), or the proportion yes/n with weights="n".'
        fault = "A binomial response lies between 0 and 1, and no count is negative. This fails"
        _refuse((response < 0) | (response > 1), response, table, fault, forms)
        if whole and (faulty := _is_fraction(response * weights)).any():
            if (weights == 1).all():
                _refuse(faulty, response, table, "The number of trials is not given", forms)
            remedy = 'Give the exact proportion, or use family="quasibinomial".'
            fault = "The number of successes, which is the response times the trials, is not whole"
            _refuse(faulty, response * weights, table, fault, remedy)
        if whole:
            fault, remedy = "The number of trials is not whole", 'Use family="quasibinomial".'
            _refuse(_is_fraction(weights), weights, table, fault, remedy)

    def saturated(self, response: Floats, weights: Floats) -> float:
        """The log-likelihood if each mean were its response. A row of 0 or 1 adds nothing."""
        mixed = (response > 0) & (response < 1)
        trials, successes = weights[mixed], weights[mixed] * response[mixed]
        errors = _stirling_error(np.array([trials, successes, trials - successes])).sum(axis=1)
        return float(errors[0] - errors[1] - errors[2])

    def draw(self, random: np.random.Generator, mean: Floats, precision: Floats) -> Floats:
        """Proportions of as many trials as give the variance."""
        trials = _trials(precision)
        return np.asarray(random.binomial(trials, mean) / trials)

    def quantile(self, share: float, mean: Floats, precision: Floats, variance: Floats) -> Floats:
        """That of the binomial distribution with so many trials that it has the whole variance."""
        from scipy import stats

        spread = np.maximum(mean * (1 - mean), TINY)
        trials = _trials(1 / (1 / precision + variance * (1 - 1 / _trials(precision)) / spread))
        return np.asarray(stats.binom.ppf(share, trials, mean) / trials)

    def inside(self, response: Floats, weights: Floats, unit: float) -> Floats:
        """Half a success and half a failure are added, as R does to start."""
        return (weights * response + 0.5) / (weights + 1)

    def residuals(self, response: Floats, mean: Floats, complement: Floats) -> Floats:
        """The response less the mean, with all its digits where both are near 1."""
        return response * complement - (1 - response) * mean


class Gamma(Distribution):
    """Positive amounts whose SD is in proportion to their mean."""

    links = ("inverse", "log", "identity")

    def variance(self, mean: Any, complement: Any) -> Any:
        """The square of the mean."""
        return mean * mean

    def deviances(self, response: Any, mean: Any, complement: Any) -> Any:
        """2·(y/mean - 1 - log(y/mean))."""
        ratio = response / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def check(self, response: Floats, weights: Floats, table: ModelFrame, whole: bool) -> None:
        """Amounts are positive."""
        fault = "A gamma response must be positive, but is not"
        _refuse(response <= 0, response, table, fault, 'family="quasipoisson" allows zeros.')

    def saturated(self, response: Floats, weights: Floats) -> float:
        """Minus the sum of the logarithms of the responses."""
        return -float(weights @ np.log(response))

    def loglik(self, saturated: float, deviance: float, weight: float) -> float:
        """As in R, the shape is taken from the mean deviance, and weights count as repeats."""
        if deviance <= 0:
            return math.inf
        shape = weight / deviance
        return saturated + weight * (shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5)

    def draw(self, random: np.random.Generator, mean: Floats, precision: Floats) -> Floats:
        """Gamma amounts."""
        return np.maximum(random.gamma(precision, mean / precision), TINY)

    def quantile(self, share: float, mean: Floats, precision: Floats, variance: Floats) -> Floats:
        """That of the gamma distribution with the whole variance."""
        shape = 1 / (1 / precision + variance / mean**2)
        return np.asarray(special.gammaincinv(shape, share) * mean / shape)


def _divergence(response: Any, mean: Any) -> Any:
    """y·log(y/mean) - (y - mean), in a form that keeps its digits where the two are close."""
    mean = np.maximum(mean, TINY)
    ratio = response / mean
    return mean * (ratio * np.log(ratio + TINY) - (ratio - 1))


def _stirling_error(counts: Floats) -> Floats:
    """log(n!) - (n·log(n) - n)."""
    return np.asarray(special.gammaln(counts + 1) - counts * (np.log(counts + TINY) - 1))


def _trials(precision: Floats) -> Any:
    return np.maximum(np.rint(precision), 1).astype(np.int64)


def _is_fraction(counts: Floats) -> Bools:
    return np.asarray(np.abs(counts - np.rint(counts)) > _WHOLE)


def _refuse(faulty: Bools, values: Floats, table: ModelFrame, fault: str, remedy: str = "") -> None:
    if faulty.any():
        where = f"in {table.rows_where(faulty)} (the first value is {values[faulty][0]:.6g})"
        raise DataError(f"{fault} {where}. {remedy}".strip())
