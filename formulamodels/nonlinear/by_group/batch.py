"""Fit one model to many groups of rows, in the compiled loop.

A search of each group would take milliseconds. So the pooled rows and a few groups are searched,
and all groups are fitted from what that finds. Those in doubt are tried again from a common stock
of candidates. Where many are left, as the flat wells of a screen are, each gets one round of its
own search, and only those that gain by it are searched in full. Optima are ranked as for one fit.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.errors import DataError, Error, FitError
from formulamodels.nonlinear.arguments import too_few_rows
from formulamodels.nonlinear.kernels.layout import PROGRESS
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.best_fit import best_fit
from formulamodels.nonlinear.multistart.doubts import needs_multistart, past_infinity
from formulamodels.nonlinear.multistart.group_starts import best_in_each, searched_in_each
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking, finite_range
from formulamodels.nonlinear.multistart.search import optima
from formulamodels.nonlinear.multistart.symmetries import preferred_in_each
from formulamodels.nonlinear.multistart.trials import Trials
from formulamodels.nonlinear.residuals import LMResults, has_converged
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem

_SEARCHED = 3  # groups that are searched alone, to supply starts for the others
_TRIED = 32  # groups in which other optima are tried, to see if all should be fitted from them too
_FEW = 8  # of so few groups, those in doubt are simply searched alone
_MOST_STOCKED = 3  # nonlinear parameters; with more there are too many optima for a common stock
_STOCK = 16  # candidates from each searched group, times the nonlinear parameters squared
_MANY, _AT_ONCE = 16, 256  # groups left in doubt: from which they share a search, and how many do
_OTHER_RANGE = 0.5  # of a predictor's range: ends that differ by more make another design
_LITTLE_SIGNAL = 0.5  # the unexplained share from which a fit may have missed the main feature
_POOR = 3  # times the most that is left unexplained in a searched group


def fit_groups(
    problem: Problem, model: NonlinearModel, codes: Ints, starts: Floats, search: bool | None
) -> tuple[LMResults, dict[int, str]]:
    """Fit each group from its row of `starts`. One that fails has its best point, and a reason.

    `codes` has the group of each of the problem's rows, which are sorted by it.
    """
    count, width = starts.shape
    edges = np.searchsorted(codes, np.arange(count + 1))
    spans = np.column_stack([edges[:-1], edges[1:]])
    nobs = np.bincount(codes, problem.weights > 0, count).astype(np.int64)
    unknown = np.full((count, width), np.nan), np.full((count, width, width), np.nan)
    fits, alone = LMResults(*unknown, np.zeros(count, PROGRESS)), nobs >= len(model.names)
    failures = {g: str(too_few_rows(nobs[g], model.names)) for g in np.flatnonzero(~alone).tolist()}
    searched: dict[int, Floats] = {}
    is_shared = np.array_equal(starts[1:], starts[:-1], equal_nan=True)
    if len(batched := np.flatnonzero(alone & (is_shared | ~np.isnan(starts).any(axis=1)))):
        batch = _Batch(problem, model, spans[batched], starts[0] if is_shared else starts[batched])
        found, alone[batched] = batch.together(search)
        if len(batched) == count:
            fits = found
        else:
            fits.put(batched, found)
        if search is None and is_shared:
            points = batch.without_gain(found, np.flatnonzero(alone[batched]))
            searched = {int(batched[place]): point for place, point in points}
    for group in with_progress(np.flatnonzero(alone).tolist(), int(alone.sum()), "searching"):
        rows = problem.take(slice(*spans[group]))
        try:
            point = searched.get(group)
            outcome = best_fit(rows, model, starts[group], search, warns=False, found=point)
            fits.put(group, outcome.result)
            error: Error | None = outcome.error
        except (DataError, FitError) as raised:
            error = raised
        if error is not None:
            failures[group] = str(error)
    return fits, failures


class _Batch:
    """Groups that are fitted together, from one `start` or from a full one for each."""

    def __init__(self, problem: Problem, model: NonlinearModel, spans: Ints, start: Floats) -> None:
        self.model, self.structure, self.spans, self.given = model, model.structure, spans, start
        self.rows, self.is_given = model.objective(problem), not np.isnan(start).any()
        self.start = start if start.ndim == 1 else np.median(start, axis=0)
        self.ranking = Ranking(self.structure, self.rows, self.start, spans)
        few = [self.rows.within(span) for span in spans[:: -(-len(spans) // _SEARCHED)]]
        self.trials = [Trials(self.structure, rows, model.settings.max_iter) for rows in few]
        self.seeds, self.unexplained = self.start[None], np.inf
        nonlinear, angles = self.structure.nonlinear, self.structure.angles
        self.has_many_optima = bool(angles) or len(nonlinear) > _MOST_STOCKED

    def together(self, search: bool | None) -> tuple[LMResults, Bools]:
        """The fits from common starts, and which groups must still be fitted alone."""
        model, structure = self.model, self.structure
        fits = self.from_point(self.given) if self.is_given else self.from_search()
        if search is not None:
            return fits, ~has_converged(fits.progress) | search
        alone = needs_multistart(model, self.rows, self.start, fits, self.spans) > 0
        if self.given.ndim == 2:  # each group's own start must decide among its twins
            return fits, alone
        if self.has_many_optima:
            alone |= fits.progress["unexplained"] > _POOR * self.unexplained
        elif len(self.spans) > _FEW and alone.any():
            alone[alone] = ~self.try_again(fits, np.flatnonzero(alone))
        points = preferred_in_each(self.ranking, Candidates.of(fits))
        moved = np.flatnonzero((points != fits.points).any(axis=1) & ~alone)
        self.refit(fits, moved, points[moved])
        alone |= ~has_converged(fits.progress) | self.ranking.breaks_convention(fits.points)
        for group, _, _ in past_infinity(structure, self.rows, self.start, fits, self.spans):
            alone[group] = True
        return fits, alone

    def from_point(self, point: Floats) -> LMResults:
        """Each group's fit from one point, or from its own row of points."""
        settings = self.model.settings
        settings = settings if self.is_given else settings._replace(varpro=True, halving=False)
        starts = np.broadcast_to(point, (len(self.spans), len(self.start)))
        return self.rows.minimise_batch(starts, settings, self.spans, label="fitting")

    def from_search(self) -> LMResults:
        """Each group's best fit from the optima that come close to the best in some group."""
        pooled = Trials(self.structure, self.rows, self.model.settings.max_iter)
        found = [optima(trials, self.start) for trials in [pooled, *self.trials]]
        self.unexplained = max(curves[0].progress["unexplained"][0] for curves in found[1:])
        firsts = [curve.take(np.arange(1)) for curves in found for curve in curves]
        converged = [each for each in firsts if has_converged(each.progress[0])]
        self.seeds = np.concatenate([each.points for each in converged or firsts])
        first, *others = self.close_basins()
        fits, groups = self.from_point(first), np.arange(len(self.spans))
        for again in map(self.from_point, others):
            both = Candidates.of(fits, groups).joined(Candidates.of(again, groups))
            own, other = self.ranking.scores(both)[0].reshape(2, -1)
            fits.put(groups[other < own], LMResults(*(array[other < own] for array in again)))
        return fits

    def close_basins(self) -> Floats:
        """One seed for each optimum that comes close to the best in a group that is tried."""
        tried = self.ranking.of(np.arange(0, len(self.spans), len(self.spans) // _TRIED + 1))
        count, seeds = len(tried.spans), self.seeds
        groups = np.tile(np.arange(count), len(seeds))
        fits = tried.minimise(seeds.repeat(count, axis=0), groups, tuning.MEDIUM_FIT)
        scores, ties = (each.reshape(-1, count) for each in tried.scores(fits))
        is_close = scores < scores.min(axis=0) + tuning.CLOSE
        is_close &= has_converged(fits.progress).reshape(-1, count)
        kept = [int(is_close.sum(axis=1).argmax())]
        for j in range(len(seeds)):
            if (is_close[j] & (ties[kept] != ties[j]).all(axis=0)).any():
                kept.append(j)
        return seeds[kept]

    def try_again(self, fits: LMResults, groups: Ints) -> Bools:
        """Improve some fits from a stock of candidates. Tells which several starts agree on."""
        count = _STOCK * len(self.structure.nonlinear) ** 2 + 1
        stock = np.concatenate([trials.draw({})[:count] for trials in self.trials])
        ranking, own = self.ranking.of(groups), fits.progress[groups]
        best, agreeing = best_in_each(ranking, self.seeds, stock)
        margin = tuning.START_MARGIN / ranking.freedom if self.is_given else tuning.SAME
        is_better = ~has_converged(own) | (own["rss"] > best.rss * (1 + margin))
        self.refit(fits, groups[is_better], best.points[is_better])
        now = fits.progress[groups]
        is_tame = ranking.faults(Candidates.of(fits).take(groups).renumbered()) == 0
        is_agreed = (agreeing > 1) & self.is_like_stock(ranking)
        if self.structure.locations:  # the stock may have no candidate near a narrow feature
            is_agreed &= now["unexplained"] < _LITTLE_SIGNAL
        return np.asarray(is_tame & (is_agreed | (now["doubt"] == 0)))

    def is_like_stock(self, ranking: Ranking) -> Bools:
        """Which groups have predictors that cover about the range of one that supplied the stock.

        On another scale all the candidates are far off, and may well agree on a wrong fit.
        """
        is_like = np.ones((len(self.trials), len(ranking.spans)), bool)
        for name, values in ranking.inputs(np.arange(len(ranking.spans))).items():
            low, high = finite_range(values)
            for place, trials in enumerate(self.trials):
                first, last = finite_range(trials.inputs[name])
                is_like[place] &= abs(low - first) + abs(high - last) <= _OTHER_RANGE * (
                    last - first
                )
        return np.asarray(is_like.any(axis=0))

    def without_gain(self, fits: LMResults, groups: Ints) -> Iterator[tuple[int, Floats]]:
        """Those groups whose poor fit a search of their own confirms, each with its best point."""
        groups = groups[self.ranking.sizes[groups] <= tuning.ROWS]
        if self.has_many_optima or not self.structure.nonlinear or len(groups) < _MANY:
            return
        pieces = np.array_split(groups, len(groups) // _AT_ONCE + 1)
        for piece in with_progress(pieces, len(pieces), "searching"):
            ranking, known = self.ranking.of(piece), Candidates.of(fits).take(piece).renumbered()
            best = searched_in_each(ranking, known)
            variance = tuning.error_variance(best.progress, ranking.freedom)
            is_poor = ~has_converged(best.progress) | (best.progress["misfit"] > 0)
            is_confirmed = is_poor & (known.rss - best.rss < tuning.CLOSE * variance)
            yield from zip(piece[is_confirmed].tolist(), best.points[is_confirmed], strict=True)

    def refit(self, fits: LMResults, groups: Ints, starts: Floats) -> None:
        """Replace the fits of some groups by those from other starts."""
        fits.put(groups, self.rows.minimise_batch(starts, self.model.settings, self.spans[groups]))
