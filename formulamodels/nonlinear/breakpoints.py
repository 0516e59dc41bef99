"""Finish a fit in which a parameter moves a kink or a jump, as c does in `ifelse(x < c, a, b)`.

The sum of squares is not smooth in such a breakpoint, so derivatives do not lead to its optimum. We
profile it instead: hold it at each value of a grid, fit the other parameters, and refine the grid.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.bfgs_finish import bfgs_finish
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.residuals import LMResult, Residuals

_GRID = np.linspace(-1, 1, 17)
_ZOOM, _ZOOMS = 4, 14  # each grid spans four steps of the last, down to 1e-9 of the column's range
_REFIT = Settings(max_iter=8, varpro=True, ftol=1e-12)
_TIED, _WORSE = 1 + 1e-13, 1 + 1e-9  # ratios of sums of squares: within rounding, and well beyond


def settled(
    objective: Residuals, start: Floats, settings: Settings, breakpoints: Sequence[int]
) -> LMResult:
    """Minimise from `start`, and then `settle`."""
    result = objective.minimise(start, settings)
    return settle(objective, result, settings, breakpoints)


def settle(
    objective: Residuals, result: LMResult, settings: Settings, breakpoints: Sequence[int]
) -> LMResult:
    """Finish a fit that converges slowly, or that the `breakpoints` have stopped."""
    result = bfgs_finish(objective, result, settings)
    if not breakpoints or result.converged or result.progress["stop"] == Stop.UNDEFINED:
        return result
    point = result.point
    for place in breakpoints:
        point = _scan(objective.holding(list(breakpoints), point), point, place, objective.bounds)
    held = objective.holding(list(breakpoints), point).minimise(point, settings)
    if not held.converged:
        return result
    # At a kink the derivative from one side gives standard errors. At a jump there is none.
    slopes = np.abs(objective.r_factor(held.point)).max(axis=0)
    jumps = [place for place in breakpoints if slopes[place] == 0]
    if not all(_matters(objective, held, place) for place in jumps):
        # With the breakpoint free again, the result shows that it has no effect.
        return objective.minimise(held.point, settings)
    at_rest = objective.holding(jumps, held.point).evaluate_at(held.point)
    held.progress["inflation"] = at_rest.progress["inflation"]
    return LMResult(held.point, at_rest.cov_factor, held.progress)


def _rss_along(held: Residuals, point: Floats, place: int, values: Floats) -> Floats:
    """The least sum of squares with one parameter at each of these values."""
    points, bounds = np.tile(point, (len(values), 1)), np.tile(held.bounds, (len(values), 1, 1))
    points[:, place], bounds[:, :, place] = values, values[:, None]
    return np.array(held.minimise_batch(points, _REFIT, bounds=bounds).progress["rss"])


def _reach(objective: Residuals, value: float) -> float:
    """The range of the input whose values surround this one, or else the value's own size."""
    inputs = objective.data[: objective.inputs]
    spans = [np.ptp(row) for row in inputs if row.min() <= value <= row.max()]
    return float(max(filter(np.isfinite, spans), default=abs(value)))


def _scan(held: Residuals, point: Floats, place: int, bounds: Floats) -> Floats:
    """Zoom in on the best value of one parameter, or on the middle of a stretch of equal ones."""
    point, width = point.copy(), _reach(held, point[place])
    for _ in range(_ZOOMS):
        width /= _ZOOM
        values = np.clip(point[place] + width * _GRID, *bounds[:, place])
        rss = _rss_along(held, point, place, values)
        best = np.flatnonzero(rss <= rss.min() * _TIED)
        point[place] = values[best[len(best) // 2]]
        if len(best) > len(_GRID) // _ZOOM:  # the next grid would be flat
            break
    return point


def _matters(objective: Residuals, result: LMResult, place: int) -> bool:
    """Whether the fit gets worse on both sides of a parameter that has no derivative."""
    value = result.point[place]
    values = value + _reach(objective, value) * np.array([-1.0, 1.0])
    return bool((_rss_along(objective, result.point, place, values) > result.rss * _WORSE).all())
