"""Decide whether a fit from given start values is an optimum, and whether to search as well.

The usual signs would send most real fits to a search: a mechanism seldom fits to within noise, and
pooled experiments differ. So a fit that ends near its start is trusted, unless it explains little.
The thresholds were set on the rough starts of `benchmarks.ode`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.residuals import LMResults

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

    The pattern is their lag-1 autocorrelation within each response, in standard errors.
    `work` is the number of operations that one integration took.
    """

    unexplained: float
    pattern: float
    work: int


def judge(fits: LMResults, starts: Floats, misfit_of_job: Callable[[int], Misfit]) -> None:
    """Fill in the signs of a poor fit. Only one that went far has its residuals looked at."""
    progress, ratios = fits.progress, fits.points / starts
    progress["unexplained"] = progress["rss"] / progress["total_squares"]
    progress["misfit"] = progress["unexplained"] > _HOPELESS
    is_far = ~((ratios > 1 / _NEAR) & (ratios < _NEAR) | (fits.points == starts)).all(axis=1)
    for job in np.flatnonzero(is_far).tolist():
        unexplained, pattern, work = misfit_of_job(job)
        is_patterned = pattern > (_FAINT if unexplained > _GOOD else _CLEAR)
        is_worth_it = is_patterned and unexplained > _EXACT and work < _DEAR
        progress["misfit"][job] = unexplained > _POOR or is_worth_it
    has_turned = (fits.points * starts < 0).any(axis=1)
    is_sound = (progress["stop"] == Stop.CONVERGED.value) & (progress["inflation"] < _COLLINEAR)
    progress["doubt"] = progress["misfit"] | has_turned | ~is_sound


def accept_stalls(progress: Any) -> None:
    """Count as converged the fits whose last step is lost in the error of the integration."""
    allowed = _STATIONARY * progress["rss"] + (_ERROR * progress["noise"]) ** 2
    is_optimum = (progress["stop"] == Stop.STALLED.value) & (progress["best_reduction"] <= allowed)
    progress["stop"][is_optimum] = Stop.CONVERGED.value
