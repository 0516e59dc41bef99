"""Put a sum of many peaks, waves or steps together, one part at a time.

Chance alone seldom puts ten peaks in ten right places. But one more peak is soon placed where the
others leave a gap, and a peak that does little good is soon moved to a better place.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.residuals import LMResult
from formulamodels.nonlinear.structure import Part
from formulamodels.parallel import with_progress

if TYPE_CHECKING:
    from formulamodels.nonlinear.multistart.search import Multistart

_SHORT_FITS = 4  # for each part that is placed
_STRETCHES = 3
_PATIENCE = 6  # moves in a row that gain nothing
_WILD = 1e6  # times the largest value in another fit
_TRIES = 2  # with each sign
_GAIN = 1e-3  # a smaller share of the sum of squares is no gain


def stagewise(search: Multistart, given: Mapping[str, float]) -> Iterator[Floats]:
    """Points near the optimum: with all parts upward, with all downward, and with either sign.

    Parts of one sign cannot cancel each other, which is how most wrong fits come about.
    """
    parts = search.structure.parts
    single = [part.amplitudes[0] for part in parts if len(part.amplitudes) == 1]
    ranges = [(0, np.inf), (-np.inf, 0)] if single and not search.structure.angles else []
    for lowest, highest in [*ranges, (-np.inf, np.inf)] * _TRIES:
        bounds = search.objective.bounds.copy()
        bounds[:, single] = bounds[:, single].clip(lowest, highest)
        if (bounds[0] < bounds[1])[single].all():
            yield _mended(search, _built(search, given, bounds), bounds).point


def _built(search: Multistart, given: Mapping[str, float], bounds: Floats) -> LMResult:
    """Place each part in turn, with the later ones held at nothing."""
    parts = search.structure.parts
    point: Floats | None = None
    for count, part in enumerate(with_progress(parts, len(parts), "searching"), 1):
        known = dict(given) if point is None else _all_but(search, part, point)
        known |= {name: given[name] for name in part.shape if name in given}
        best = _best_of(search, _batch(search, known, point), _without(parts[count:], bounds))
        point = best.point
    return best


def _mended(search: Multistart, best: LMResult, bounds: Floats) -> LMResult:
    """Draw the parts that are least missed anew, for as long as that helps."""
    parts, failures = search.structure.parts, 0
    without = np.array([_without([part], bounds) for part in parts])
    while failures < _PATIENCE and not search.is_spent:
        missed = search.score(np.tile(best.point, (len(parts), 1)), without).progress["rss"]
        part = parts[np.argsort(missed)[failures % 3]]
        batch = _batch(search, _all_but(search, part, best.point), best.point)
        moved = _best_of(search, batch, bounds)
        failures = 0 if moved.rss < best.rss * (1 - _GAIN) - search.floor else failures + 1
        best = moved if moved.rss < best.rss else best
    return best


def _all_but(search: Multistart, part: Part, point: Floats) -> dict[str, float]:
    """The values of the other parts, their amplitudes too, which would take long to draw."""
    pairs = enumerate(zip(search.structure.parameters, point, strict=True))
    return {n: value for j, (n, value) in pairs if j not in part.amplitudes and n not in part.shape}


def _without(parts: list[Part], bounds: Floats) -> Floats:
    held = bounds.copy()
    held[:, [place for part in parts for place in part.amplitudes]] = 0
    return held


def _batch(search: Multistart, known: Mapping[str, float], point: Floats | None) -> Floats:
    """Candidates for one part: some on the scale of all the rows, most where the fit is poor.

    A peak among many is narrow, and only a stretch of rows that is as narrow suggests its width.
    """
    if search.structure.angles:
        return search.draw(known, point)
    response, size, whole = search.response, len(search.response), search.structure.skeleton
    residuals = response - (response.mean() if point is None else search.at(whole, point[None])[0])
    reach = max(size // len(search.structure.parts), 2)
    poor = np.convolve(np.nan_to_num(residuals), np.ones(reach // 4 + 1), "same") ** 2
    # Of the rows, those that are poorer are more often first.
    centres = np.argsort(-poor / search.random.exponential(size=size))[:_STRETCHES]
    stretches = [slice(max(centre - reach // 2, 0), centre + reach // 2 + 1) for centre in centres]
    batches = [search.draw(known, point, rows) for rows in [slice(None), *stretches]]
    return np.concatenate([batch[: len(batch) // len(batches)] for batch in batches])


def _best_of(search: Multistart, batch: Floats, bounds: Floats) -> LMResult:
    fits = search.short_fits([batch], _SHORT_FITS, bounds[None])
    # The far tail of a huge peak may fit a little better, but no step can be taken from there.
    wild = np.abs(fits.points).max(axis=1) > _WILD * np.abs(fits.points).max(axis=1).min()
    return fits.one(int(np.lexsort([fits.progress["rss"], wild])[0]))
