"""Start values that many groups can share, from a search of a few of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.multistart.group_starts import reference_of
from formulamodels.nonlinear.multistart.search import SAME, Multistart
from formulamodels.nonlinear.multistart.symmetries import Symmetries
from formulamodels.nonlinear.residuals import Residuals, has_converged

_TRIED = 32  # groups in which other optima are tried, to see if all should be fitted from them too
_CLOSE = 4.0  # error variances: a basin that comes this close here may win in another group


class Seeds(NamedTuple):
    """Points, in rows, to fit groups from, and the `reference` that their ties should be near.

    All are fitted from each of the `basins`, and those in doubt from the `optima` that the
    searches found. `unexplained` is the most that those leave of a group's variance.
    """

    reference: Floats
    basins: Floats
    optima: Floats
    unexplained: float = math.inf


def find_seeds(
    pooled: Multistart, groups: Sequence[Multistart], spans: Ints, start: Floats
) -> Seeds:
    """Search the pooled rows and a few groups. Ties go the way of the pooled fit."""
    found = {search: search.run(start) for search in [pooled, *groups]}
    best = {search: each.points[0] for search, each in found.items() if each.one(0).converged}
    best = best or {search: each.points[0] for search, each in found.items()}
    first = next(iter(best))
    reference = reference_of(pooled.whole, start, Symmetries(first, start).preferred(best[first]))
    optima = np.array(
        [Symmetries(search, reference).preferred(point) for search, point in best.items()]
    )
    others = [each.points[has_converged(each.progress)][:3] for each in found.values()]
    tried = spans[:: len(spans) // _TRIED + 1]
    basins = _close_basins(pooled.whole, tried, np.vstack([optima[0], *others]))
    unexplained = max(found[search].progress["unexplained"][0] for search in groups)
    return Seeds(reference, basins, optima, unexplained)


def _close_basins(objective: Residuals, spans: Ints, starts: Floats) -> Floats:
    """The first start, and one for each other basin that comes close to the best in some span."""
    jobs, rows = starts.repeat(len(spans), axis=0), np.tile(spans, (len(starts), 1))
    fits = objective.minimise_batch(jobs, Settings(50, varpro=True, ftol=1e-10), rows)
    progress = fits.progress.reshape(len(starts), -1)
    rss = np.where(progress["stop"] == Stop.CONVERGED, progress["rss"], np.inf)
    freedom = np.maximum(np.diff(spans).ravel() - starts.shape[1], 1)
    is_close, kept = rss < rss.min(axis=0) * (1 + _CLOSE / freedom), [0]
    for j in range(1, len(starts)):
        if (is_close[j] & (np.abs(rss[kept] / rss[j] - 1) > SAME).all(axis=0)).any():
            kept.append(j)
    return starts[kept]
