"""Fit one model to many groups of rows, in the compiled loop.

A search of each group would take milliseconds. So all are first fitted from one start, those in
doubt are tried again from a common stock of candidates, and only what is left is searched alone.
"""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints, lengths
from formulamodels.errors import Error
from formulamodels.nonlinear.by_group.shared_starts import Seeds, find_seeds
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import best_fit
from formulamodels.nonlinear.multistart.global_fit import RUNNING_OFF, is_vaguely_negative
from formulamodels.nonlinear.multistart.group_starts import best_in_each, untied
from formulamodels.nonlinear.multistart.search import SAME, Multistart
from formulamodels.nonlinear.residuals import LMResults, Residuals, has_converged
from formulamodels.nonlinear.structure import structure_of
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem

_SEARCHED = 3  # groups that are searched alone, to supply starts for the others
_FEW = 8  # of so few groups, those in doubt are simply searched alone


def fit_groups(
    problem: Problem, model: NonlinearModel, spans: Ints, start: Floats, search: bool | None
) -> tuple[LMResults, dict[int, str]]:
    """Fit each span of the problem's rows, and give the reasons of those that fail."""
    batch = _Batch(problem, model, spans, start)
    fits, alone = batch.together(search)
    failures = {}
    for group in with_progress(np.flatnonzero(alone).tolist(), int(alone.sum()), "searching"):
        rows = problem.take(slice(*spans[group]))
        try:
            outcome = best_fit(rows, model, start, search, reference=batch.seeds.reference)
            error: Error | None = outcome.error
        except Error as raised:
            error = raised
        if error is None:
            fits.put(group, outcome.result)
        else:
            failures[group] = str(error)
    return fits, failures


class _Batch:
    def __init__(self, problem: Problem, model: NonlinearModel, spans: Ints, start: Floats) -> None:
        self.model, self.spans, self.start = model, spans, start
        self.objective, self.given = model.objective(problem), not np.isnan(start).any()
        self.freedom = np.maximum(np.diff(spans).ravel() - len(start), 1)
        few = spans[:: -(-len(spans) // _SEARCHED)]
        self.searches = [self.search_of(self.objective.within(span)) for span in few]
        self.seeds = Seeds(start, start[None], start[None])
        if not self.given:
            self.seeds = find_seeds(self.search_of(self.objective), self.searches, spans, start)

    def search_of(self, rows: Residuals) -> Multistart:
        return Multistart(self.model.roles.program, rows, self.model.settings.max_iter)

    def together(self, search: bool | None) -> tuple[LMResults, Bools]:
        """The fits from common starts, and which groups must still be fitted alone."""
        fits = self.from_basins()
        if search is not None:
            return fits, ~has_converged(fits.progress) | search
        doubtful, structure = fits.progress["doubt"] > 0, self.searches[0].structure
        if structure.angles or len(structure.nonlinear) > 3:  # too many optima for a common stock
            doubtful |= fits.progress["unexplained"] > 3 * self.seeds.unexplained
        elif len(self.spans) > _FEW and doubtful.any():
            doubtful[doubtful] = ~self.try_again(fits, np.flatnonzero(doubtful))
        doubtful |= self.past_infinity(fits, ~doubtful)
        self.untie(fits, ~doubtful)
        return fits, doubtful

    def from_basins(self) -> LMResults:
        """Each group's best fit from the starts that all share."""
        settings = self.model.settings
        settings = settings if self.given else settings._replace(varpro=True, halving=False)
        starts = (np.tile(point, (len(self.spans), 1)) for point in self.seeds.basins)
        each = (
            self.objective.minimise_batch(s, settings, self.spans, label="fitting") for s in starts
        )
        fits = next(each)
        for others in each:
            is_lower = others.progress["rss"] * (1 + SAME) < fits.progress["rss"]
            better = np.flatnonzero(is_lower & has_converged(others.progress))
            fits.put(better, LMResults(*(array[better] for array in others)))
        return fits

    def try_again(self, fits: LMResults, groups: Ints) -> Bools:
        """Improve some fits from a stock of candidates. Tells which several starts agree on."""
        count = 16 * len(self.searches[0].structure.nonlinear) ** 2 + 1
        stock = np.concatenate([search.draw({})[:count] for search in self.searches])
        spans, own = self.spans[groups], fits.progress[groups]
        points, rss, agreeing = best_in_each(self.objective, spans, None, self.seeds.optima, stock)
        margin = rss / self.freedom[groups] if self.given else SAME * rss
        better = ~has_converged(own) | (own["rss"] - rss > margin)
        self.refit(fits, groups[better], points[better])
        now = fits.progress[groups]
        return np.asarray(has_converged(now) & ((agreeing > 1) | (now["doubt"] == 0)))

    def past_infinity(self, fits: LMResults, settled: Bools) -> Bools:
        """Which fits have a vague negative shift that runs off if it is made positive."""
        stderr = lengths(fits.cov_factors) * np.sqrt(fits.progress["rss"] / self.freedom)[:, None]
        vague = is_vaguely_negative(fits.points, stderr, self.start) & settled[:, None]
        suspect = np.zeros(len(settled), bool)
        for place in structure_of(self.model.roles.program).shifts:
            starts = fits.points[groups := np.flatnonzero(vague[:, place])]
            starts[:, place] *= -1
            flipped = self.objective.minimise_batch(starts, RUNNING_OFF, self.spans[groups])
            suspect[groups] |= ~has_converged(flipped.progress)
        return suspect

    def untie(self, fits: LMResults, settled: Bools) -> None:
        """Move each fit that has a tied image nearer the reference to that image."""
        groups, reference = np.flatnonzero(settled), self.seeds.reference
        own = fits.points[groups]
        points = untied(self.model, self.objective, self.spans[groups], own, reference)
        moved = (points != own).any(axis=1)
        self.refit(fits, groups[moved], points[moved])

    def refit(self, fits: LMResults, groups: Ints, starts: Floats) -> None:
        again = self.objective.minimise_batch(starts, self.model.settings, self.spans[groups])
        fits.put(groups, again)
