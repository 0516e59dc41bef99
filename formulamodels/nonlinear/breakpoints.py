"""Parameters that move a kink or a jump, where derivatives do not show the way to the optimum."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.bfgs_finish import hastened
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.residuals import Descent, Objective

_GRID = np.linspace(-1, 1, 17)


def settled(
    objective: Objective, start: Floats, settings: Settings, breaks: Sequence[int]
) -> Descent:
    """Descend, and where that ends on a kink or a jump, finish without the derivatives there."""
    descent = objective.descend(start, settings)
    return settle(objective, descent, settings, breaks)


def settle(
    objective: Objective, descent: Descent, settings: Settings, breaks: Sequence[int]
) -> Descent:
    """Finish a descent that crawls, or that the parameters at the places `breaks` have stopped."""
    descent = hastened(objective, descent, settings)
    if not breaks or descent.sound or descent.progress["stop"] == Stop.UNDEFINED:
        return descent
    point = descent.point
    for place in breaks:
        point = _scan(objective.holding(list(breaks), point), point, place, objective.bounds)
    held = objective.holding(list(breaks), point).descend(point, settings)
    if not held.sound:
        return descent
    # At a kink the derivative from one side gives standard errors. At a jump there is none.
    slopes = np.abs(objective.triangle(held.point)).max(axis=0)
    jumps = [place for place in breaks if slopes[place] == 0]
    if not all(_matters(objective, held, place) for place in jumps):
        return objective.descend(held.point, settings)  # which shows that the break is idle
    at_rest = objective.holding(jumps, held.point).descend(held.point, Settings(0))
    held.progress["inflation"] = at_rest.progress["inflation"]
    return Descent(held.point, at_rest.root, held.progress)


def _rss_along(held: Objective, point: Floats, place: int, values: Floats) -> Floats:
    """The least sum of squares with one parameter at each of these values."""
    points, bounds = np.tile(point, (len(values), 1)), np.tile(held.bounds, (len(values), 1, 1))
    points[:, place], bounds[:, :, place] = values, values[:, None]
    settings = Settings(8, projecting=True, rough=1e-12)
    if held.is_plain:
        return np.array(held.descend_each(points, settings, bounds=bounds).progress["rss"])
    return np.array([held.holding(place, each).descend(each, settings).rss for each in points])


def _reach(objective: Objective, value: float) -> float:
    """The span of the input among whose values this one lies, or else its own size."""
    inputs = objective.data[: objective.tape.inputs]
    spans = [np.ptp(row) for row in inputs if row.min() <= value <= row.max()]
    return float(max(filter(np.isfinite, spans), default=abs(value)))


def _scan(held: Objective, point: Floats, place: int, bounds: Floats) -> Floats:
    """Zoom in on the best value of one parameter, or on the middle of a stretch of equal ones."""
    point, width = point.copy(), _reach(held, point[place]) / 4
    for _ in range(14):
        values = np.clip(point[place] + width * _GRID, *bounds[:, place])
        rss = _rss_along(held, point, place, values)
        best = np.flatnonzero(rss <= rss.min() * (1 + 1e-13))
        point[place] = values[best[len(best) // 2]]
        if len(best) > len(_GRID) // 4:
            break
        width /= 4
    return point


def _matters(objective: Objective, descent: Descent, place: int) -> bool:
    """Whether the fit gets worse on both sides of a parameter that has no derivative."""
    value = descent.point[place]
    values = value + _reach(objective, value) * np.array([-1.0, 1.0])
    rss = _rss_along(objective, descent.point, place, values)
    return bool((rss > descent.rss * (1 + 1e-9)).all())
