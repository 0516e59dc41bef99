"""R's link functions, which take a mean to the scale on which a model is linear."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from formulamodels.arrays import Floats

_LARGEST_EXPONENT = 700.0  # exp() of more would overflow


class Mean(NamedTuple):
    """A mean, its `complement` 1 - `value` with all its digits, and its `slope` by the link."""

    value: Floats
    complement: Floats
    slope: Floats


class Link(NamedTuple):
    """A `function` of the mean, its `inverse`, and that inverse as a formula in `eta`.

    `edges` are its values at the means 0 and 1.
    """

    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Mean]
    formula: str
    edges: tuple[float, float] = (-math.inf, math.inf)

    @property
    def can_stray(self) -> bool:
        """Whether its inverse may be below 0 or above 1."""
        return self.edges != (-math.inf, math.inf)


def _logistic(eta: Floats) -> Mean:
    odds = np.exp(np.minimum(eta, _LARGEST_EXPONENT))
    complement = 1 / (1 + odds)
    value = odds * complement
    return Mean(value, complement, value * complement)


def _normal(eta: Floats) -> Mean:
    density = np.exp(-0.5 * eta * eta) / math.sqrt(2 * math.pi)
    return Mean(special.ndtr(eta), special.ndtr(-eta), density)


def _cauchy(eta: Floats) -> Mean:
    value, complement = np.arctan2(1, -eta) / math.pi, np.arctan2(1, eta) / math.pi
    return Mean(value, complement, 1 / (math.pi * (1 + eta * eta)))


def _gumbel(eta: Floats) -> Mean:
    hazard = np.exp(np.minimum(eta, _LARGEST_EXPONENT))
    survival = np.exp(-hazard)
    return Mean(-np.expm1(-hazard), survival, hazard * survival)


def _exponential(eta: Floats) -> Mean:
    value = np.exp(eta)
    return Mean(value, 1 - value, value)


def _identity(eta: Floats) -> Mean:
    return Mean(eta, 1 - eta, np.ones_like(eta))


def _square(eta: Floats) -> Mean:
    value = eta * np.abs(eta)  # a negative root is out of range, as in R
    return Mean(value, 1 - value, 2 * np.abs(eta))


def _reciprocal(eta: Floats) -> Mean:
    value = 1 / eta
    return Mean(value, 1 - value, -value * value)


LINKS = {
    "logit": Link(special.logit, _logistic, "1/(1 + exp(-eta))"),
    "probit": Link(special.ndtri, _normal, "pnorm(eta)"),
    "cauchit": Link(lambda mean: np.tan(math.pi * (mean - 0.5)), _cauchy, "1/2 + atan(eta)/pi"),
    "cloglog": Link(lambda mean: np.log(-np.log1p(-mean)), _gumbel, "1 - exp(-exp(eta))"),
    "log": Link(np.log, _exponential, "exp(eta)", (-math.inf, 0.0)),
    "identity": Link(np.positive, _identity, "eta", (0.0, 1.0)),
    "sqrt": Link(np.sqrt, _square, "eta^2", (0.0, 1.0)),
    "inverse": Link(np.reciprocal, _reciprocal, "1/eta", (math.inf, 1.0)),
}
