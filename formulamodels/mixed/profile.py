"""Profile-likelihood intervals for functions of the variance parameters.

An end of the interval is the least or greatest value that the function takes where the deviance is
within a χ² quantile of its minimum. We solve that constrained problem directly, as Neale and Miller
(1997) do in "The use of likelihood-based confidence intervals in genetic models", Behavior Genetics
27. So one routine serves SDs, correlations and the errors' parameters, and an interval may end on
the boundary.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.mixed.likelihood import Deviance
from formulamodels.mixed.newton import LocalModel, inverse_factor

_NUDGE = 1e-6  # in standard errors, for forward differences
_TOLERANCE = 1e-8
_LEAST_BEND = 1.0  # where the deviance is flatter than this, a unit step is long enough


def profile_ends(
    best: Deviance, values: Callable[[Deviance, float], Floats], reach: float
) -> Floats:
    """The lower and upper end of each of the `values`, which take a point and its sigma.

    The deviance rises by `reach` squared. The search is in coordinates where that is about a ball.
    """
    from scipy import optimize

    local, model = LocalModel(best), best.model
    factor = inverse_factor(local.hessian / 2, _LEAST_BEND)

    @functools.cache
    def at(*place: float) -> Floats:
        """The values, and last the room that is left below the highest deviance."""
        point = local.moved(place[1:] @ factor)
        # The first coordinate takes sigma away from its best value at that point.
        log_ratio = 0.0 if model.sigma else place[0] / math.sqrt(2 * model.count)
        rise = point.value - best.value + model.count * (2 * log_ratio + np.expm1(-2 * log_ratio))
        return np.append(values(point, point.sigma * np.exp(log_ratio)), reach**2 - rise)

    # Off the optimum, since a variance of zero has no slope there.
    origin = np.full(len(factor) + 1, 0.1 / len(factor))
    nearby = np.array([at(*place) for place in origin + _NUDGE * np.eye(len(origin))])
    slopes = (nearby - at(*origin)).T / _NUDGE

    within_reach: Any = {"type": "ineq", "fun": lambda place: at(*place)[-1]}

    def end(j: int, sign: float) -> float:
        slope = slopes[j]
        if not (size := np.linalg.norm(slope)) > 0:
            return float(at(*origin)[j])
        result = optimize.minimize(
            lambda place: -sign * (at(*place)[j] - at(*origin)[j]) / size,
            origin + sign * reach / 2 * slope / size,
            method="SLSQP",
            constraints=within_reach,
            options={"eps": _NUDGE, "ftol": _TOLERANCE},
        )
        found = at(*result.x)
        return float(found[j]) if found[-1] > -1e-3 else math.nan

    return np.array([[end(j, -1), end(j, 1)] for j in range(len(at(*origin)) - 1)])
