"""Levenberg-Marquardt in the logarithms of the parameters, for short fits from poor starts.

A rate that is wrong by orders of magnitude is found far sooner this way. The steps are always
damped in proportion to the sum of squares (Yamashita and Fukushima, 2001), which keeps a parameter
with little effect from leaping to where it has none.
"""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.nonlinear.driver import Batch
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.ode.residuals import OdeResiduals
from formulamodels.nonlinear.residuals import LMResults, one_span

_LONGEST_STEP = 10.0  # in the logarithms


def sums_of_squares(rows: OdeResiduals, points: Floats) -> Floats:
    """The sum of squares at each point, or infinity where the model is undefined."""
    out, spans = np.zeros((len(points), 1, 1)), one_span(rows.size).repeat(len(points), axis=0)
    rows.absorb(points, spans, np.full(len(points), np.inf), out)
    return np.nan_to_num(out.ravel() ** 2, nan=np.inf, posinf=np.inf)


def descend(rows: OdeResiduals, starts: Floats, logged: Bools, settings: Settings) -> LMResults:
    """Iterate on plain rows from each start. The `logged` entries keep their signs."""
    count, size = starts.shape
    logged = logged & (starts != 0)
    spans, diagonal = one_span(rows.size).repeat(count, axis=0), np.arange(size)
    # The coordinates are zero at the start. A bound beyond zero is never reached.
    ratios = np.log(np.maximum(rows.bounds / starts[:, None], 0))
    bounds = np.where(logged[:, None], np.sort(ratios, axis=1), rows.bounds - starts[:, None])
    batch = Batch(rows.data, rows.inputs, spans, 0 * starts, bounds.copy(), rows.precision)
    batch.spans = np.arange(count)  # so that `reduce` is told which jobs are still running
    first_rss = sums_of_squares(rows, starts)

    def natural(coordinates: Floats, jobs: Ints) -> Floats:
        own = starts[jobs]
        return np.where(logged[jobs], own * np.exp(coordinates), own + coordinates)

    def reduce(coordinates: Floats, jobs: Ints, ceilings: Floats, out: Floats) -> None:
        points, is_logged = natural(coordinates, jobs), logged[jobs]
        damping = np.sqrt(np.minimum(ceilings, first_rss[jobs])) / (2 * _LONGEST_STEP)
        out[:] = 0.0
        out[:, diagonal, diagonal] = np.where(is_logged, damping[:, None] / points, 0.0)
        rows.absorb(points, spans[: len(jobs)], ceilings, out)
        out[:, :, :-1] *= np.where(is_logged, points, 1.0)[:, None]

    cov_factors = batch.run(reduce, settings, 0)
    points = np.clip(natural(batch.points, np.arange(count)), *rows.bounds)
    return LMResults(points, cov_factors, batch.progress)
