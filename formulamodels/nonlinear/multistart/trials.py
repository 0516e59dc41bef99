"""What a search is made of: a sample of rows, batches of candidates, and short fits from them."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.autodiff.tape import input_name
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.periodogram import likely_frequencies
from formulamodels.nonlinear.multistart.scale_rules import RuleSampler
from formulamodels.nonlinear.residuals import LMResults, Residuals
from formulamodels.nonlinear.structure import Structure

_ROWS_PER_PARAMETER = 10  # at least, in a sample
_FROM_RESIDUALS = 0.7  # the share of batches whose frequencies are those that a fit has missed
_USUAL_POINTS = 16
_SCORES_PER_STEP = 8  # an iteration costs about as much as scoring so many candidates


@functools.cache
def picks(count: int) -> Ints:
    """About `count` ranks in a batch: the first few, and ever fewer down to its middle."""
    return np.unique(np.geomspace(1, min(count**2, tuning.BATCH // 2), count).astype(np.int64) - 1)


class Trials:
    """Trial fits to `rows`, a sample of the `whole`. Seeded, so that results repeat."""

    def __init__(self, structure: Structure, whole: Residuals, max_iter: int) -> None:
        whole = whole.for_search()
        self.structure, self.whole, self.max_iter = structure, whole, max_iter
        self.random, self.work = np.random.default_rng(0), 0
        size = max(tuning.ROWS, _ROWS_PER_PARAMETER * len(structure.parameters))
        self.use(whole if structure.searcher else whole.subsample(size))

    def use(self, rows: Residuals) -> None:
        """Search on these rows from now on."""
        self.rows, data, count = rows, rows.data, rows.inputs
        # Rows are drawn from a sorted copy, so that their order in the table does not matter.
        counted = data[:, data[-1] > 0] if len(data) > count + 1 else data
        ordered = counted.take(np.lexsort(counted[::-1]), axis=1)
        self.inputs = {input_name(j): ordered[j] for j in range(count)}
        self.response: Floats = ordered[count]

    @property
    def is_spent(self) -> bool:
        """Whether the search has done as much work as it may."""
        return self.work > tuning.MOST_WORK

    def minimise(
        self, points: Floats, settings: Settings, bounds: Floats | None = None
    ) -> LMResults:
        """Iterate from each point, and count the work: a clock would make results differ."""
        settings = settings._replace(max_iter=min(settings.max_iter, self.max_iter))
        results = self.rows.minimise_batch(points, settings, bounds=bounds)
        steps = int(results.progress["iterations"].clip(0).sum()) + len(points) // _SCORES_PER_STEP
        self.work += steps * self.rows.size * (self.rows.cost + points.shape[1] ** 2)
        return results

    def finish(self, points: Floats) -> LMResults:
        """Iterate to the end."""
        return self.minimise(points, Settings(self.max_iter, varpro=True))

    def short_fits(
        self, batches: list[Floats], count: int, bounds: Floats | None = None
    ) -> LMResults:
        """Iterate a little from `count` of each batch: the best candidates, and some worse."""
        scored = self.minimise(np.concatenate(batches), tuning.SCORE, bounds)
        ranks = np.argsort(scored.progress["rss"].reshape(len(batches), -1), axis=1, kind="stable")
        chosen = (ranks[:, picks(count)] + tuning.BATCH * np.arange(len(batches))[:, None]).ravel()
        return self.minimise(scored.points[chosen], tuning.SHORT_FIT, bounds)

    def draw(self, known: Mapping[str, float], fit: Floats | None = None) -> Floats:
        """A batch of candidates that keep the `known` values.

        Frequencies are mostly taken from what `fit` leaves of the response.
        """
        frequencies = functools.cache(lambda axis: self._frequencies(axis, fit))
        shape = tuning.BATCH, len(self.response)
        sampler = RuleSampler(self.structure, self.inputs, known, self.random, shape)
        points = sampler.draw(self.response, frequencies)
        lower, upper = self.rows.bounds
        points[~np.isfinite(points)] = 1.0
        if (outside := (points < lower) | (points > upper)).any():
            # Anywhere between two bounds, or else mirrored in the one.
            between = lower + self.random.random(points.shape) * (upper - lower)
            mirrored = 2 * np.clip(points, lower, upper) - points
            points = np.where(outside, np.where(np.isfinite(between), between, mirrored), points)
        return points

    def _frequencies(self, axis: str, fit: Floats | None) -> Floats:
        rows = self.whole.subsample(tuning.MOST_ROWS)
        signal = rows.data[rows.inputs]
        if fit is not None and self.random.random() < _FROM_RESIDUALS:
            signal = signal - rows.evaluate(fit)[0]
        return likely_frequencies(rows.data[list(self.inputs).index(axis)], signal)

    def usual_points(self) -> Floats:
        """Some points at which the model is of the data's scale, to set a failure against."""
        if self.structure.searcher:
            return self.structure.searcher.usual_points(self.rows)
        scored = self.minimise(self.draw({}), tuning.SCORE)
        rss = scored.progress["rss"]
        better_half = np.argsort(rss)[: (np.isfinite(rss).sum() + 1) // 2]
        return scored.points[better_half[:: len(better_half) // _USUAL_POINTS + 1]]
