"""Start values for parameters by crossed groups, as in `V[g]*x/(K[h] + x)`.

No run of rows has parameters of its own, so none can be searched alone. But with the others held,
the levels of one parameter are independent of each other. So this is block coordinate descent: the
linear parameters are solved for, and each level of a nonlinear one takes the best of some values.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.residuals import LMResult, Residuals

# These were tuned on simulated saturation curves, decays and peaks.
_FACTORS = 2.0 ** np.arange(-3, 3.5, 0.5)  # times the pooled value: tried for every level
_DRAWS = 24  # more values, from the multistart's candidates
_SPARE_ROWS = 50_000  # a small table tries more of those, up to so many rows in all
_SWEEPS = 2  # before the first fit of all the parameters together
_MOST_FITS = 4
_LINEAR_FIT = Settings(max_iter=3, ftol=1e-4)


def fit_crossed(
    model: NonlinearModel,
    objective: Residuals,
    pooled: Floats,
    stock: Floats,
    polish: Callable[[Floats], LMResult],
) -> LMResult:
    """Fit from the `pooled` estimates, for as long as a sweep finds a better value for a level.

    `stock` has other points of the pooled model, in rows.
    """
    values = np.concatenate(
        [np.outer(_FACTORS, pooled), stock[: _DRAWS + _SPARE_ROWS // objective.size]]
    )
    point = np.empty(objective.bounds.shape[1])
    for value, slots in zip(pooled, model.layout.slots, strict=True):
        point[slots] = value
    nonlinear = np.setdiff1d(np.arange(len(point)), model.linear)
    for _ in range(_SWEEPS):
        point = objective.holding(nonlinear, point).minimise(point, _LINEAR_FIT).point
        point = _swept(model, objective, point, values)
    best = polish(point)
    for _ in range(_MOST_FITS - 1):
        point = _swept(model, objective, best.point, values)
        if (point == best.point).all() or not (again := polish(point)).rss < best.rss:
            break
        best = again
    return best


def _swept(model: NonlinearModel, objective: Residuals, point: Floats, values: Floats) -> Floats:
    """Give each level of each nonlinear parameter the best of its own value and the `values`."""
    assert objective.cells is not None
    (spans, columns), linear = objective.cells, set(model.linear)
    for j, slots in enumerate(model.layout.slots):
        if slots[0] in linear:
            continue
        trials = np.tile(point, (len(values) + 1, 1))
        trials[1:, slots] = values[:, j, None]
        trials = trials.clip(*objective.bounds)
        places = columns[:, j].repeat(spans[:, 1] - spans[:, 0])
        rss = [np.bincount(places, objective.residuals(each) ** 2, len(point)) for each in trials]
        point = trials[np.nan_to_num(rss, nan=np.inf).argmin(axis=0), np.arange(len(point))]
    return point
