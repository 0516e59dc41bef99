"""Fit one model to many groups of rows, in the compiled loop.

A search of each group would take milliseconds. So all are first fitted from one start, those in
doubt are tried again from a common stock of candidates, and only what is left is searched alone.
"""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints, lengths
from formulamodels.errors import Error
from formulamodels.estimation.nonlinear.fitting import best_fit
from formulamodels.estimation.nonlinear.grouped import best_in_each, reference_of, untied
from formulamodels.estimation.nonlinear.model import NonlinearModel
from formulamodels.estimation.nonlinear.search import Search
from formulamodels.estimation.nonlinear.ties import Ties
from formulamodels.estimation.problem import Problem
from formulamodels.kernels.nonlinear.layout import Settings, Stop
from formulamodels.parallel import with_progress
from formulamodels.solvers.nonlinear import Descents, is_sound

_SEARCHED = 3  # groups that are searched alone, to supply starts for the others
_TRIED = 32  # groups in which other optima are tried, to see if all should be fitted from them too
_CLOSE = 4.0  # error variances: a basin that comes this close here may win in another group
_SAME = 1e-6  # sums of squares as near as this belong to one optimum
_FEW = 8  # of so few groups, those in doubt are simply searched alone


def fit_groups(
    problem: Problem, model: NonlinearModel, spans: Ints, start: Floats, search: bool | None
) -> tuple[Descents, dict[int, str]]:
    """Fit each span of the problem's rows, and give the reasons of those that fail."""
    batch = _Batch(problem, model, spans, start)
    fits, alone = batch.together(search)
    failures = {}
    for group in with_progress(np.flatnonzero(alone).tolist(), int(alone.sum()), "searching"):
        rows = problem.take(slice(*spans[group]))
        try:
            outcome = best_fit(rows, model, start, search, reference=batch.reference)
            error: Error | None = outcome.error
        except Error as raised:
            error = raised
        if error is None:
            fits.put(group, outcome.descent)
        else:
            failures[group] = str(error)
    return fits, failures


class _Batch:
    def __init__(self, problem: Problem, model: NonlinearModel, spans: Ints, start: Floats) -> None:
        self.model, self.spans, self.start = model, spans, start
        self.objective = model.objective(problem)
        self.given = not np.isnan(start).any()
        self.searches = [self.search_of(span) for span in spans[:: -(-len(spans) // _SEARCHED)]]
        self.reference, self.seeds, self.rivals = start, start[None], list[Floats]()

    def search_of(self, span: Ints) -> Search:
        rows = self.objective.within(span)
        return Search(self.model.roles.program, rows, self.model.settings.max_iter)

    def together(self, search: bool | None) -> tuple[Descents, Bools]:
        """The fits from common starts, and which groups must still be fitted alone."""
        settings = self.model.settings
        if not self.given:
            self.find_seeds()
            settings = settings._replace(projecting=True, halving=False)
        starts = np.tile(self.seeds[0], (len(self.spans), 1))
        fits = self.objective.descend_each(starts, settings, self.spans, label="fitting")
        for rival in self.rivals:
            others = self.objective.descend_each(
                np.tile(rival, (len(starts), 1)), settings, self.spans
            )
            rss = others.progress["rss"] * (1 + _SAME)
            better = np.flatnonzero(is_sound(others.progress) & (rss < fits.progress["rss"]))
            fits.put(better, Descents(*(array[better] for array in others)))
        if search is not None:
            return fits, ~is_sound(fits.progress) | search
        doubtful = fits.progress["doubt"] > 0
        structure = self.searches[0].structure
        if not self.given and (structure.angles or len(structure.curved) > 3):
            doubtful |= self.worse_than_searched(fits)
        if (
            len(self.spans) > _FEW
            and doubtful.any()
            and not structure.angles
            and len(structure.curved) <= 3
        ):
            doubtful[doubtful] = ~self.try_again(fits, np.flatnonzero(doubtful))
        doubtful |= self.past_infinity(fits, ~doubtful)
        self.untie(fits, ~doubtful)
        return fits, doubtful

    def find_seeds(self) -> None:
        """Search the pooled rows and a few groups. Ties go the way of the pooled fit."""
        pooled = Search(self.model.roles.program, self.objective, self.model.settings.max_iter)
        optima = {search: search.run(self.start) for search in [pooled, *self.searches]}
        found = [(search, each.one(0)) for search, each in optima.items()]
        sound = [pair for pair in found if pair[1].sound] or found
        reference = Ties(sound[0][0], self.start).preferred(sound[0][1].point)
        self.reference = reference_of(self.objective, self.start, reference)
        self.seeds = np.array([Ties(s, self.reference).preferred(best.point) for s, best in sound])
        self.typical = max(best.progress["unexplained"] for _, best in found[1:])
        self.find_rivals([each.points[is_sound(each.progress)][:3] for each in optima.values()])

    def find_rivals(self, optima: list[Floats]) -> None:
        """Keep a start for each other basin that comes close to the best in some tried group."""
        starts, spans = (
            np.vstack([self.seeds[0], *optima]),
            self.spans[:: len(self.spans) // _TRIED + 1],
        )
        settings = Settings(50, projecting=True, rough=1e-10)
        jobs = starts.repeat(len(spans), axis=0), settings, np.tile(spans, (len(starts), 1))
        progress = self.objective.descend_each(*jobs).progress.reshape(len(starts), -1)
        rss = np.where(progress["stop"] == Stop.CONVERGED, progress["rss"], np.inf)
        freedom = np.maximum(np.diff(spans).ravel() - len(self.start), 1)
        is_close, kept = rss < rss.min(axis=0) * (1 + _CLOSE / freedom), [0]
        for j in range(1, len(starts)):
            if (is_close[j] & (np.abs(rss[kept] / rss[j] - 1) > _SAME).all(axis=0)).any():
                kept.append(j)
        self.rivals = list(starts[kept[1:]])

    def worse_than_searched(self, fits: Descents) -> Bools:
        return np.asarray(fits.progress["unexplained"] > 3 * self.typical)

    def try_again(self, fits: Descents, groups: Ints) -> Bools:
        """Improve some fits from a stock of candidates. Tells which several starts agree on."""
        count = 16 * len(self.searches[0].structure.curved) ** 2 + 1
        stock = np.concatenate([search.draw({})[:count] for search in self.searches])
        spans = self.spans[groups]
        points, rss, agreeing = best_in_each(self.objective, spans, None, self.seeds, stock)
        own = fits.progress[groups]
        variance = rss / np.maximum(spans[:, 1] - spans[:, 0] - len(self.start), 1)
        better = ~is_sound(own) | (own["rss"] - rss > (variance if self.given else 1e-6 * rss))
        self.refit(fits, groups[better], points[better])
        now = fits.progress[groups]
        return np.asarray(is_sound(now) & ((agreeing > 1) | (now["doubt"] == 0)))

    def past_infinity(self, fits: Descents, settled: Bools) -> Bools:
        """Which fits have a vague negative parameter that runs off if it is made positive."""
        rows = self.spans[:, 1] - self.spans[:, 0]
        sigma = np.sqrt(fits.progress["rss"] / np.maximum(rows - len(self.start), 1))
        suspect = np.zeros(len(rows), bool)
        for place in range(self.objective.tape.linear, len(self.start)):
            groups = np.flatnonzero(settled & (fits.points[:, place] < 0))
            stderr = lengths(fits.roots[groups, place]) * sigma[groups]
            groups = groups[fits.points[groups, place] > -2 * stderr]
            if len(groups) and not self.start[place] < 0:
                starts = fits.points[groups]
                starts[:, place] *= -1
                settings = Settings(200, projecting=True)
                flipped = self.objective.descend_each(starts, settings, self.spans[groups])
                suspect[groups] |= ~is_sound(flipped.progress)
        return suspect

    def untie(self, fits: Descents, settled: Bools) -> None:
        """Move each fit that has a tied image nearer the reference to that image."""
        groups = np.flatnonzero(settled)
        points = untied(
            self.model, self.objective, self.spans[groups], fits.points[groups], self.reference
        )
        moved = (points != fits.points[groups]).any(axis=1)
        self.refit(fits, groups[moved], points[moved])

    def refit(self, fits: Descents, groups: Ints, starts: Floats) -> None:
        again = self.objective.descend_each(starts, self.model.settings, self.spans[groups])
        fits.put(groups, again)
