"""Profile-likelihood intervals for functions of the variance parameters.

An end of the interval is the least or greatest value that the function takes where the deviance is
within a χ² quantile of its minimum. We solve that constrained problem directly, as Neale and Miller
(1997) do in "The use of likelihood-based confidence intervals in genetic models", Behavior Genetics
27. So one routine serves SDs, correlations and the errors' parameters, and an interval may end on
the boundary.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.mixed.likelihood import Deviance
from formulamodels.mixed.newton import LocalModel, inverse_factor
from formulamodels.parallel import with_progress

_NUDGE = 1e-6  # in standard errors, for forward differences
_OPTIONS = {"eps": _NUDGE, "ftol": 1e-8}  # the ends then have about six digits
_SLACK = 1e-5  # in the deviance: how far past the edge a search may end
_DISTANCES = 1.5 ** np.arange(-2, 12)  # as multiples of the distance to the edge of a ball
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

    seen: dict[bytes, Floats] = {}

    def at(place: Floats) -> Floats:
        """The values, and last the room that is left below the highest deviance."""
        if (key := place.tobytes()) not in seen:
            point = local.moved(place[1:] @ factor)
            # The first coordinate takes sigma away from its best value at that point.
            log_ratio = 0.0 if model.sigma else place[0] / math.sqrt(2 * model.count)
            by_sigma = model.count * (2 * log_ratio + np.expm1(-2 * log_ratio))
            room = reach**2 - (point.value - best.value + by_sigma)
            seen[key] = np.append(values(point, point.sigma * np.exp(log_ratio)), room)
        return seen[key]

    def search(j: int, sign: int, direction: Floats) -> None:
        """Go along `direction` until about the edge, and then along that to the extreme value."""
        starts = origin + np.outer(_DISTANCES * reach, sign * direction / np.linalg.norm(direction))
        start = next((start for start in starts if not at(start)[-1] > 0), starts[-1])
        unit = sign * abs(at(start)[j] - at(origin)[j])

        def shortfall(place: Floats) -> float:
            return float((at(origin)[j] - at(place)[j]) / unit)

        within_reach = {"type": "ineq", "fun": lambda place: at(place)[-1]}
        settings: Any = {"method": "SLSQP", "constraints": within_reach, "options": _OPTIONS}
        optimize.minimize(shortfall, start, **settings)

    # Off the optimum, since a variance of zero has no slope there.
    origin = np.full(len(factor) + 1, 0.03 * reach / len(factor))
    nearby = np.array([at(place) for place in origin + _NUDGE * np.eye(len(origin))])
    gradients = (nearby - at(origin)).T[:-1]
    for j, slopes in with_progress(enumerate(gradients), len(gradients), "profiling"):
        for sign in (-1, 1) if slopes.any() else ():
            search(j, sign, slopes)
    within = np.array([each[:-1] for each in seen.values() if each[-1] > -_SLACK])
    return np.column_stack([np.nanmin(within, axis=0), np.nanmax(within, axis=0)])
