"""Decide whether a fit from given start values is an optimum, and whether to search as well.

The usual signs would send most real fits to a search: a mechanism seldom fits to within noise, and
pooled experiments differ. So a fit that ends near its start is trusted, unless it explains little.
The thresholds were set on the rough starts of `benchmarks.ode`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.residuals import LMResult

_NEAR = 3.0  # times its start, or this share of it: a parameter has not moved far
_COLLINEAR = 1e4  # an inflation of standard errors that suggests a rate has run off
# Shares of the variation that are unexplained.
_HOPELESS, _POOR, _GOOD, _EXACT = 0.5, 0.1, 0.02, 1e-7
_DEAR = 3e5  # operations in one integration, from which a search takes seconds
_FAINT, _CLEAR = 1.3, 2.5  # patterns in the residuals, as for any nonlinear fit
_STATIONARY = 3e-7  # of the sum of squares: a step of about a thousandth of a standard error
_ERROR = 1e3  # times the noise in the residuals: the most that the integration may be off


class Misfit(NamedTuple):
    """The share of the variation that is `unexplained`, and a `pattern` in the residuals.

    The pattern is their lag-1 autocorrelation in time within each response, in standard errors.
    """

    unexplained: float
    pattern: float

    @property
    def is_patterned(self) -> bool:
        """Whether the residuals are neither like noise nor the mere error of the integration."""
        least = _FAINT if self.unexplained > _GOOD else _CLEAR
        return self.pattern > least and self.unexplained > _EXACT


def misfit_of(residuals: Floats, observed: Floats, weights: Floats, responses: Ints) -> Misfit:
    """The misfit of weighted residuals that are in the order of `responses`, experiments, times."""
    means = np.bincount(responses, weights * observed) / np.bincount(responses, weights)
    squares = np.bincount(responses, residuals**2)
    scaled = residuals / np.sqrt(squares / np.bincount(responses) + 1e-300)[responses]
    unexplained = squares.sum() / (weights @ (observed - means[responses]) ** 2)
    return Misfit(float(unexplained), float(scaled[1:] @ scaled[:-1]) / math.sqrt(len(scaled)))


def judge(fit: LMResult, start: Floats, misfit: Misfit, work: int) -> None:
    """Fill in the signs of a poor fit in its record. `work` is that of one integration."""
    progress, ratios = fit.progress, (fit.point / start).tolist()
    has_failed = progress["stop"] != Stop.CONVERGED or not progress["inflation"] < _COLLINEAR
    has_turned = any(-math.inf < ratio < 0 for ratio in ratios)
    is_near = all(1 / _NEAR < ratio < _NEAR for ratio in ratios)
    is_poor = misfit.unexplained > _POOR or (misfit.is_patterned and work < _DEAR)
    is_misfit = misfit.unexplained > _HOPELESS or (is_poor and not is_near)
    progress["unexplained"], progress["misfit"] = misfit.unexplained, is_misfit
    progress["doubt"] = has_failed or has_turned or is_misfit


def accept_stalls(progress: Any) -> None:
    """Count as converged the fits whose last step is lost in the error of the integration."""
    allowed = _STATIONARY * progress["rss"] + (_ERROR * progress["noise"]) ** 2
    is_optimum = (progress["stop"] == Stop.STALLED.value) & (progress["best_reduction"] <= allowed)
    progress["stop"][is_optimum] = Stop.CONVERGED.value
