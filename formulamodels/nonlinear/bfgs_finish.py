"""Finish by BFGS a fit whose residuals are so large that Gauss-Newton steps only crawl.

J'J leaves out the model's own curvature times the residuals, which BFGS learns as it goes (Nocedal
and Wright, "Numerical Optimization", section 10.3). We start it in coordinates in which J'J is the
identity, and confirm its result by Levenberg-Marquardt.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.residuals import LMResult, Residuals, allows_shortcuts

_WELL_CONDITIONED = 1e3  # past this inflation, a crawl is along a valley and BFGS does not help
_OPTIONS: Any = {"gtol": 1e-10, "maxiter": 100}  # near enough for a few last steps to converge


def bfgs_finish(objective: Residuals, result: LMResult, settings: Settings) -> LMResult:
    """Go on from a fit that ran out of iterations, if that reaches an optimum."""
    progress = result.progress
    crawls = progress["stop"] == Stop.EXHAUSTED and progress["inflation"] <= _WELL_CONDITIONED
    if not (crawls and allows_shortcuts(settings)):
        return result
    from scipy.optimize import minimize

    axes = np.nan_to_num(result.cov_factor) * np.sqrt(result.rss)

    def point_at(step: Floats) -> Floats:
        return np.asarray(np.clip(result.point + axes @ step, *objective.bounds))

    def share_and_slope(step: Floats) -> tuple[float, Floats]:
        r_factor = objective.r_factor(point_at(step))
        products = r_factor[:, -1] @ r_factor / result.rss
        return np.nan_to_num(products[-1], nan=np.inf), -2 * products[:-1] @ axes

    origin = np.zeros(len(axes))
    step = minimize(share_and_slope, origin, jac=True, options=_OPTIONS).x
    finished = objective.minimise(point_at(step), settings)
    return finished if finished.converged and finished.rss <= result.rss else result
