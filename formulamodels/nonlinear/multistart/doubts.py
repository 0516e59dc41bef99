"""The one place that decides whether a fit from given start values calls for a search."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntFlag, auto
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints, lengths
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking
from formulamodels.nonlinear.residuals import LMResult, LMResults, Residuals, has_converged
from formulamodels.nonlinear.structure import Structure

_LONG_WAY = 15  # iterations; after fewer the start was close, and any pole is the user's own
_RUN_OFF = 1e3  # times its size at the start


class Doubt(IntFlag):
    """The reasons to search. They are combined as plain integers, which is quicker."""

    SIGNS = auto()  # the solver failed or strayed, or the residuals do not look like noise
    BREAKPOINT = auto()  # derivatives do not show the way to the best place for a kink or a jump
    POLE = auto()  # rational models have many optima with a pole among the rows
    CONVENTION = auto()  # it has left a standard curve's convention


def needs_multistart(
    model: NonlinearModel,
    objective: Residuals,
    start: Floats,
    fits: LMResult | LMResults,
    spans: Ints | None = None,
) -> Any:
    """The `Doubt` about one fit, or about each of the fits to the `spans`. 0 is for none."""
    points, _, progress = fits
    structure, doubt = model.structure, progress["doubt"]
    if not objective.is_plain:
        # Only plain fits have their residuals looked at, so that is done here.
        cells, plain = objective.cells, objective.with_data(objective.data)
        if cells is None:
            signs = plain.subsample(tuning.ROWS).evaluate_at_each(points[None])
        else:
            bounds = objective.bounds[:, cells.columns].transpose(1, 0, 2).copy()
            signs = plain.minimise_batch(points[cells.columns], Settings(0), cells.spans, bounds)
        doubt = int(signs.progress["misfit"].any() or not has_converged(progress))
    if model.breakpoints:
        doubt = doubt | Doubt.BREAKPOINT.value
    is_long = progress["iterations"] > _LONG_WAY
    any_long = is_long if points.ndim == 1 else is_long.any()
    if (structure.conventions or (structure.divisors and any_long)) and not model.levels:
        each = Candidates(np.atleast_2d(points), np.atleast_1d(progress), np.arange(progress.size))
        ranking = Ranking(structure, objective, start, spans)
        more = Doubt.CONVENTION.value * ranking.breaks_convention(each.points)
        if len(long := np.flatnonzero(is_long)):
            more[long] |= Doubt.POLE.value * ranking.of(long).has_pole(each.take(long).renumbered())
        doubt = doubt | more.reshape(progress.shape)
    return doubt


def past_infinity(
    structure: Structure, rows: Residuals, start: Floats, fits: LMResults, spans: Ints
) -> Iterator[tuple[int, int, LMResult]]:
    """The fits that a limit should replace: each one's place, the parameter's, and the limit.

    V*x/(K + x) fits slightly convex data best with a large negative K. If the data cannot tell that
    from a positive K that grows without bound, the sign is an accident of the noise. This holds
    only for shifts: the n of exp(x/n) means as much with one sign as with the other.
    """
    rss = fits.progress["rss"]
    variance = rss / np.maximum(spans[:, 1] - spans[:, 0] - len(start), 1)
    for place in structure.shifts:
        jobs = np.flatnonzero((fits.points[:, place] < 0) & ~(start[place] < 0))
        stderr = lengths(fits.cov_factors[jobs, place]) * np.sqrt(variance[jobs])
        if len(jobs := jobs[-2 * stderr < fits.points[jobs, place]]):
            points = fits.points[jobs]
            points[:, place] *= -1
            flipped = rows.minimise_batch(points, tuning.LONG_FIT, spans[jobs])
            is_limit = ~has_converged(flipped.progress)
            is_limit &= flipped.points[:, place] > _RUN_OFF * points[:, place]
            is_limit &= flipped.progress["rss"] <= (rss + tuning.CLOSE * variance)[jobs]
            yield from (
                (int(jobs[j]), place, flipped.one(j)) for j in np.flatnonzero(is_limit).tolist()
            )
