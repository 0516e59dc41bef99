"""Start values for parameters by group, as in `a[g]`, and for many groups at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking
from formulamodels.nonlinear.multistart.search import optima
from formulamodels.nonlinear.multistart.symmetries import (
    SAME_OPTIMUM,
    preferred_in_each,
    unlike,
    with_twins,
)
from formulamodels.nonlinear.multistart.trials import Trials, picks
from formulamodels.nonlinear.residuals import LMResult, Residuals, has_converged
from formulamodels.parallel import with_progress

_SEARCHED = 4  # groups that are searched alone for starts; also the failures that end a mending
_MENDINGS = 5  # each can bring the shared parameters nearer, so that more groups are found
_GAIN = 1e-3  # a smaller share of a group's sum of squares is not worth another fit
_STOCK = 64  # candidates that are scored in every group
_PICKS = (0, 1, 3, 7)  # the ranks of those that are then iterated from
_AT_ONCE = 512  # groups, each with the whole stock


def pooled(model: NonlinearModel, objective: Residuals, start: Floats) -> tuple[Residuals, Floats]:
    """The plain objective in which all groups share each parameter, and a start for it."""
    if not model.levels:
        return objective.with_data(objective.data), start
    slots, (lower, upper) = model.layout.slots, objective.bounds
    bounds = np.array([[lower[each].min(), upper[each].max()] for each in slots]).T.copy()
    given = [start[each][~np.isnan(start[each])] for each in slots]
    hint = np.array([np.median(values) if len(values) else np.nan for values in given])
    return objective.with_data(objective.data, bounds), hint


def spread(model: NonlinearModel, points: Floats) -> Floats:
    """Points of the pooled objective, in rows, as points in which all groups are alike."""
    whole = np.empty((len(points), len(model.layout.labels)))
    for column, slots in zip(points.T, model.layout.slots, strict=True):
        whole[:, slots] = column[:, None]
    return np.clip(whole, *model.bounds)


class Grouped:
    """The search for a model with parameters by group. `trials` are of its pooled objective."""

    def __init__(
        self, model: NonlinearModel, objective: Residuals, trials: Trials, hint: Floats
    ) -> None:
        assert objective.cells is not None
        self.model, self.objective, self.trials, self.hint = model, objective, trials, hint
        self.spans, self.columns = objective.cells
        self.is_shared: Bools = (self.columns == self.columns[0]).all(axis=0)

    def starts(self, common: Floats) -> list[Floats]:
        """Starts for the whole fit, given the pooled fit `common`.

        Groups may differ so much that the pooled fit is far from all of them. So a few are searched
        alone, and each of those fits in turn supplies the shared parameters.
        """
        plain, seeds = self.trials.whole, [common]
        large = self.spans[np.diff(self.spans)[:, 0] > len(common)]
        for rows in map(plain.within, large[:: len(large) // _SEARCHED + 1]):
            if len(rows.data) == rows.inputs + 1 or rows.data[-1].any():  # some row has weight
                best = self.search(rows, self.hint)
                seeds += [best.points[0]] if has_converged(best.progress[0]) else []
        stock = np.array(seeds) if self.model.structure.searcher else self.trials.draw({})[:_STOCK]
        starts = []
        for seed in seeds if self.is_shared.any() else seeds[:1]:
            best, _ = best_in_each(self.ranking(seed), np.array([seed, *seeds]), stock)
            start = spread(self.model, seed[None])[0]
            start[self.columns] = best.points
            starts.append((best.rss.sum(), start))
        starts.sort(key=lambda pair: pair[0])
        return [start for _, start in starts[:2]]

    def mended(self, best: LMResult, polish: Callable[[Floats], LMResult]) -> LMResult:
        """Search alone the groups that a fit misses, worst first, for as long as that helps."""
        for _ in range(_MENDINGS):
            point, failures = best.point.copy(), 0
            now = self.trials.whole.evaluate_at_each(point[self.columns], self.spans).progress
            worst_first = np.argsort(-now["rss"] / np.diff(self.spans)[:, 0])
            for cell in worst_first[now["misfit"][worst_first] > 0].tolist():
                own = point[self.columns[cell]]
                rows = self.objective.cell(cell).holding(self.is_shared, own)
                best_alone = self.search(rows, np.where(self.is_shared, own, self.hint))
                found = rows.evaluate_at(best_alone.points[0])
                if found.rss < now["rss"][cell] * (1 - _GAIN):
                    point[self.columns[cell]] = found.point
                elif (failures := failures + 1) == _SEARCHED:
                    break
            if (point == best.point).all() or not (again := polish(point)).rss < best.rss:
                break
            best = again
        return best

    def preferred(self, point: Floats) -> Floats:
        """The point with the preferred twin in each group, where the shared parameters allow it."""
        point, own = point.copy(), point[self.columns]
        ranking = self.ranking(own[0])
        fits = ranking.minimise(own, np.arange(len(own)), tuning.MEDIUM_FIT)
        twins = preferred_in_each(ranking, fits)
        is_moved = (twins != fits.points).any(axis=1)
        point[self.columns[is_moved]] = twins[is_moved]
        return point

    def ranking(self, shared: Floats) -> Ranking:
        """The ranking within each group, with the shared parameters held at these values."""
        bounds = self.objective.bounds[:, self.columns].transpose(1, 0, 2).copy()
        bounds[:, :, self.is_shared] = shared[self.is_shared]
        return Ranking(self.model.structure, self.trials.whole, self.hint, self.spans, bounds)

    def search(self, rows: Residuals, start: Floats) -> Candidates:
        """The best curve for one group's rows."""
        return optima(Trials(self.model.structure, rows, self.trials.max_iter), start)[0]


def searched_in_each(ranking: Ranking, known: Candidates) -> Candidates:
    """The best fit of each group, from those `known` and one round of a search of its own rows."""
    groups = np.arange(len(ranking.spans))
    own = (Trials(ranking.structure, ranking.rows.within(span), 0) for span in ranking.spans)
    points = np.concatenate([trials.draw({}) for trials in own])
    scored = ranking.minimise(points, groups.repeat(tuning.BATCH), tuning.SCORE)
    ranks = np.argsort(scored.rss.reshape(len(groups), -1), axis=1)[:, picks(tuning.SHORT_FITS)]
    starts = scored.take((ranks + tuning.BATCH * groups[:, None]).ravel())
    ends = ranking.minimise(starts.points, starts.groups, tuning.MEDIUM_FIT)
    fits, chosen = with_twins(ranking, known.joined(ends.take(unlike(ends, known, SAME_OPTIMUM))))
    return fits.take(chosen[np.unique(fits.groups[chosen], return_index=True)[1]])


def best_in_each(ranking: Ranking, seeds: Floats, stock: Floats) -> tuple[Candidates, Ints]:
    """Fit each group from the `seeds`, and from the best of a `stock` of candidates.

    Gives each group's best fit, where ties go to the first seed, and how many starts reached it.
    """

    def best_of(groups: Ints) -> tuple[Candidates, Ints]:
        count = len(groups)
        everywhere = np.tile(stock, (count, 1)), groups.repeat(len(stock))
        scored = ranking.minimise(*everywhere, tuning.SCORE)
        best = np.argsort(scored.rss.reshape(count, -1), axis=1).take(_PICKS, axis=1, mode="clip")
        starts = np.concatenate([np.tile(seeds, (count, 1, 1)), stock[best]], axis=1)
        each = starts.shape[1]
        fits = ranking.minimise(np.concatenate(starts), groups.repeat(each), tuning.GROUP_FIT)
        rss = fits.rss.reshape(count, each)
        reached = rss <= rss.min(axis=1, keepdims=True) * (1 + 10 * tuning.SAME)
        return fits.take(np.arange(count) * each + reached.argmax(axis=1)), reached.sum(axis=1)

    count = len(ranking.spans)
    pieces = np.array_split(np.arange(count), count // _AT_ONCE + 1)
    results = with_progress(map(best_of, pieces), len(pieces), "searching")
    best, agreeing = zip(*results, strict=True)
    return best[0].joined(*best[1:]), np.concatenate(agreeing)
