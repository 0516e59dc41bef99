"""Forward stagewise fitting of a sum of many peaks, waves or steps, one part at a time.

Chance alone seldom puts ten peaks in ten right places. But one more peak is soon placed where the
others leave a gap, and a peak that does little good is soon moved to a better place.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.trials import Trials
from formulamodels.nonlinear.residuals import LMResult
from formulamodels.nonlinear.structure import Part
from formulamodels.parallel import with_progress

_SHORT_FITS = 4  # for each part that is placed
_PATIENCE = 6  # moves in a row that gain nothing
_TRIES = 2  # with each sign
_GAIN = 1e-3  # a smaller share of the sum of squares is no gain


def stagewise(trials: Trials, given: Mapping[str, float]) -> Iterator[Floats]:
    """Points near the optimum: with all parts upward, with all downward, and with either sign.

    Parts of one sign cannot cancel each other, which is how most wrong fits come about.
    """
    parts = trials.structure.parts
    single = [part.amplitudes[0] for part in parts if len(part.amplitudes) == 1]
    ranges = [(0, np.inf), (-np.inf, 0)] if single and not trials.structure.angles else []
    for lowest, highest in [*ranges, (-np.inf, np.inf)] * _TRIES:
        bounds = trials.rows.bounds.copy()
        bounds[:, single] = bounds[:, single].clip(lowest, highest)
        if (bounds[0] < bounds[1])[single].all():
            yield _mended(trials, _built(trials, given, bounds), bounds).point


def _built(trials: Trials, given: Mapping[str, float], bounds: Floats) -> LMResult:
    """Place each part in turn, with the later ones held at nothing."""
    parts = trials.structure.parts
    point: Floats | None = None
    for count, part in enumerate(with_progress(parts, len(parts), "searching"), 1):
        known = dict(given) if point is None else _all_but(trials, part, point)
        known |= {name: given[name] for name in part.shape if name in given}
        best = _best_of(trials, trials.draw(known, point), _without(parts[count:], bounds))
        point = best.point
    return best


def _mended(trials: Trials, best: LMResult, bounds: Floats) -> LMResult:
    """Draw the parts that are least missed anew, for as long as that helps."""
    parts, failures = trials.structure.parts, 0
    without = np.array([_without([part], bounds) for part in parts])
    while failures < _PATIENCE and not trials.is_spent:
        missed = trials.minimise(
            np.tile(best.point, (len(parts), 1)), tuning.SCORE, without
        ).progress["rss"]
        part = parts[np.argsort(missed)[failures % 3]]
        batch = trials.draw(_all_but(trials, part, best.point), best.point)
        moved = _best_of(trials, batch, bounds)
        wanted = best.rss * (1 - _GAIN) - tuning.tie_margin(best.progress)
        failures = 0 if moved.rss < wanted else failures + 1
        best = moved if moved.rss < best.rss else best
    return best


def _all_but(trials: Trials, part: Part, point: Floats) -> dict[str, float]:
    """The values of the other parts, their amplitudes too, which would take long to draw."""
    pairs = enumerate(zip(trials.structure.parameters, point, strict=True))
    return {n: value for j, (n, value) in pairs if j not in part.amplitudes and n not in part.shape}


def _without(parts: list[Part], bounds: Floats) -> Floats:
    held = bounds.copy()
    held[:, [place for part in parts for place in part.amplitudes]] = 0
    return held


def _best_of(trials: Trials, batch: Floats, bounds: Floats) -> LMResult:
    fits = trials.short_fits([batch], _SHORT_FITS, bounds[None])
    return fits.one(int(fits.progress["rss"].argmin()))
