"""Points on the profile of the deviance, by the method of Venzon and Moolgavkar (1988).

The end of a profile interval is where a function of the coefficients is largest, among those whose
deviance is at most tau² dispersions above the least. Each round of IRLS gives a quadratic model of
the deviance, on which that point is known, so no fit is nested in a search.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.error_models.irls import Round, UnsettledError, iterate
from formulamodels.linear.glm_scoring import MOST_ROUNDS, Scoring, Step
from formulamodels.problem import Solution

_TOLERANCE = 1e-6  # standard errors
_TOO_FAR = 3.0  # times the rise that is sought: out here, the quadratic model is not trusted


def profile_point(
    scoring: Scoring, best: Step, gradient_at: Callable[[Floats], Floats], reach: float
) -> Floats:
    """The coefficients at which a function's profile has risen by `reach`², on that sign's side.

    They are NaN if the profile does not get there.
    """
    ceiling, pending = best.deviance + reach**2, [best]

    def reweighted(solution: Solution) -> Round:
        step = pending.pop() if pending else scoring.step(solution.coef)
        solved, is_far = step.solved, step.deviance > best.deviance + _TOO_FAR * reach**2
        if solved is None or is_far or solved.rank < solution.rank:
            return Round(solution, solution.coef, misfit=math.inf)
        cov_factor = np.nan_to_num(solved.cov_factor)
        loadings = gradient_at(solution.coef) @ cov_factor
        if not 0 < (length := math.hypot(*loadings)) < math.inf:
            raise UnsettledError
        room = math.sqrt(max(ceiling - step.deviance + step.reduction, 0))
        coef = solved.coef + cov_factor @ loadings * (math.copysign(room, reach) / length)
        negligible = lengths(cov_factor, scale=_TOLERANCE * abs(reach)) + scoring.negligible(step)
        return Round(replace(solved, coef=coef), negligible)

    assert best.solved is not None
    try:
        return iterate(reweighted, best.solved, MOST_ROUNDS).coef
    except UnsettledError:
        return np.full(len(best.coef), np.nan)
