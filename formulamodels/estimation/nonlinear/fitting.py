"""The best fit of a nonlinear problem: from the user's start if that convinces, else by search."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, lengths
from formulamodels.errors import FitError, FormulaError, listing, quoted, warn
from formulamodels.estimation.nonlinear.diagnosis import check_range, diagnose
from formulamodels.estimation.nonlinear.grouped import (
    grouped_starts,
    pooled,
    reference_of,
    spread,
    untied,
    with_misses_searched,
)
from formulamodels.estimation.nonlinear.model import NonlinearModel
from formulamodels.estimation.nonlinear.search import Search
from formulamodels.estimation.nonlinear.ties import Ties
from formulamodels.estimation.problem import Problem
from formulamodels.kernels.nonlinear.layout import ROUNDING, Settings, Stop
from formulamodels.solvers.breaks import settle, settled
from formulamodels.solvers.nonlinear import MOST_INFLATION, Descent, Objective, Watcher, is_sound

MAX_ITER = 300
RUNNING_OFF = Settings(200, projecting=True)  # enough for a parameter to show that it runs off
_MENDINGS = 5  # each can bring the shared parameters nearer, so that more groups are found
# In units of the error variance, so that they are rises in -2 log-likelihood.
_DECISIVE = 1.0  # the search's fit replaces the start's if it is better by this
_PROPER = 10.0  # an optimum is preferred to a limit that is no optimum unless it is worse by this
_SIGNIFICANT = 3.84  # the 95% point of chi-square


class Outcome(NamedTuple):
    """The best point found, and the `error` that says why, if it is no optimum."""

    descent: Descent
    searched: bool = False
    rival: Floats | None = None
    error: FitError | None = None


def best_fit(
    problem: Problem,
    model: NonlinearModel,
    start: Floats,
    search: bool | None,
    watch: Watcher | None = None,
    reference: Floats | None = None,
) -> Outcome:
    """Fit from `start`, which is NaN where not given, and search as far as `search` allows.

    For one group among many, ties go to the `reference`, and a start that is beaten is no news.
    """
    objective, own = model.objective(problem), None
    if not math.isnan(sum(start.tolist())):
        own = objective.descend(start, model.settings, watch)
        if search is None and not own.progress["doubt"] and not model.roles.program.breaks:
            return Outcome(own)
        if own.progress["stop"] == Stop.EXHAUSTED and model.settings.max_iter < MAX_ITER:
            search = search or False  # the user asked for no more work than this
        else:
            own = _persevere(objective, model, own, start)
    else:
        check_start(model, start, search)
    check_range(problem)
    if search is False and own is not None and own.sound:
        return Outcome(own)
    return _Quest(problem, model, objective, start, reference).outcome(own, search, watch)


def check_start(model: NonlinearModel, start: Floats, search: bool | None) -> None:
    """Refuse a start with gaps that may not be searched for."""
    if search is False and (missing := np.isnan(start)).any():
        names = quoted(np.array(model.layout.labels)[missing])
        raise FormulaError(f"With `search=False`, `start` must give {names} a value.")


def is_vaguely_negative(points: Floats, stderr: Floats, start: Floats) -> Bools:
    """Which estimates are below zero by less than two standard errors, though `start` was not."""
    return np.asarray((-2 * stderr < points) & (points < 0) & ~(start < 0))


def _persevere(objective: Objective, model: NonlinearModel, own: Descent, start: Floats) -> Descent:
    """If plain steps failed, try again with the linear parameters solved for at each step."""
    settings = model.settings
    if not own.sound and not settings.halving and objective.is_plain and objective.tape.linear:
        again = objective.descend(start, settings._replace(projecting=True))
        again.progress["doubt"] = True
        own = again if again.sound and again.rss <= own.rss * (1 + 1e-9) else own
    return settle(objective, own, settings, model.breaks)


class _Quest:
    """The slow path: search, choose among what is found, and diagnose a failure."""

    def __init__(
        self,
        problem: Problem,
        model: NonlinearModel,
        objective: Objective,
        start: Floats,
        reference: Floats | None,
    ) -> None:
        self.problem, self.model, self.objective, self.start = problem, model, objective, start
        plain, self.hint = pooled(model, objective, start)
        self.search = Search(model.roles.program, plain, model.settings.max_iter)
        self.ties = Ties(self.search, self.hint if reference is None else reference)
        self.is_one_of_many, self.aside = reference is not None, ""

    def outcome(self, own: Descent | None, search: bool | None, watch: Watcher | None) -> Outcome:
        best, searched = own, search or (search is None and self.doubts(own))
        if searched:
            best = self.choose(own, self.found(own))
        assert best is not None
        if best.rss < (ROUNDING * best.progress["noise"]) ** 2:
            best = self.without_noise(best)
        if not best.sound:
            error = diagnose(self.problem, self.model, self.objective, best, self.usual_points())
            error.args = (f"{error}{self.aside}",)
            return Outcome(best, searched, error=error)
        best = self.preferred(best)
        rival = self.ties.rival(best.point) if searched and not self.model.levels else None
        if own is not None and self.exceeds(own, best, _DECISIVE) and not self.is_one_of_many:
            self.warn_of(own, best)
        if watch is not None and best is not own:
            watch(best.rss, best.point)
        return Outcome(best, searched and best is not own, rival)

    def doubts(self, own: Descent | None) -> bool:
        if own is None or not own.sound or self.model.breaks:
            return True
        if self.objective.is_plain:
            return bool(own.progress["doubt"])
        # Only the compiled loop looks at the residuals, so it is run here, with no steps.
        cells, rows = self.objective.cells, self.search
        if cells is None:
            signs = rows.objective.descend_each(own.point[None], Settings(0))
        else:
            signs = rows.whole.descend_each(own.point[cells.columns], Settings(0), cells.spans)
        return bool(signs.progress["misfit"].any())

    def without_noise(self, exact: Descent) -> Descent:
        """Zero the amplitudes that are mere rounding, in case that leaves a parameter idle."""
        sizes = lengths(self.objective.triangle(exact.point), axis=0)[:-1] * exact.point
        idle = [j for j in self.model.linear if abs(sizes[j]) < ROUNDING * exact.progress["noise"]]
        point = exact.point.copy()
        point[idle] = 0
        zeroed = self.objective.descend(point, Settings(0))
        return zeroed if idle and zeroed.progress["inflation"] > MOST_INFLATION else exact

    def polish(self, point: Floats) -> Descent:
        """Finish a fit on all the rows."""
        return settled(self.objective, point, self.model.settings, self.model.breaks)

    def found(self, own: Descent | None) -> Descent:
        """The best optimum of the search, unless a limit is far better than any."""
        found = self.search.run(self.hint)
        leading = np.union1d([0], np.flatnonzero(is_sound(found.progress))[:4])
        points, rss = list(found.points[leading]), found.progress["rss"][leading]
        if self.model.levels:
            common = self.ties.preferred(points[0])
            self.hint = reference_of(self.objective, self.hint, common)
            points = grouped_starts(self.model, self.objective, self.search, common)
        thinned = self.search.objective.size < self.objective.size
        is_smooth = self.objective.is_plain and not self.model.breaks
        if thinned and is_smooth and own is not None and own.sound:
            # Passes over all the rows are dear, and not needed to find the start's fit again.
            again = self.search.finish(own.point[None]).progress["rss"][0]
            if again <= rss[0] * (1 + 1e-6):
                return own
        polished: list[Descent] = []
        for place, point in enumerate(points):
            close = self.model.levels or (thinned and rss[place] < 1.2 * rss[0])
            if close or not any(descent.sound for descent in polished):
                polished.append(self.polish(point))
        lowest = min(polished, key=lambda descent: descent.rss)
        if self.model.levels:
            polished.append(lowest := self.mended(lowest))
        proper = [d for d in polished if d.sound and not self.exceeds(d, lowest, _PROPER)]
        best = min(proper, key=lambda descent: descent.rss, default=lowest)
        return self.short_of_infinity(best) if best.sound and self.objective.is_plain else best

    def mended(self, best: Descent) -> Descent:
        """Search alone the groups that a fit misses, and fit again, for as long as that helps."""
        for _ in range(_MENDINGS):
            point = with_misses_searched(self.model, self.objective, self.search, best.point)
            if (point == best.point).all() or not (again := self.polish(point)).rss < best.rss:
                break
            best = again
        return best

    def short_of_infinity(self, best: Descent) -> Descent:
        """Turn down an optimum that lies just past infinity, as K < 0 does in V*x/(K + x).

        If the data cannot tell it from the limit of a positive parameter that grows without
        bound, then that limit is the finding, and the negative value an accident of the noise.
        """
        stderr = lengths(best.root) * np.sqrt(self.variance(best))
        vague = is_vaguely_negative(best.point, stderr, self.start)
        for place in (j for j in np.flatnonzero(vague).tolist() if j >= self.objective.tape.linear):
            point, value = best.point.copy(), best.point[place]
            point[place] = -value
            other = self.objective.descend(point, RUNNING_OFF)
            ran_off = not other.sound and other.point[place] > -1e3 * value
            if ran_off and not self.exceeds(other, best, _SIGNIFICANT):
                self.aside = (
                    f" (A fit with {self.model.layout.labels[place]} = {value:.4g} is not "
                    "significantly better; a negative `start` gives it.)"
                )
                return other
        return best

    def choose(self, own: Descent | None, found: Descent) -> Descent:
        """Keep the fit from the user's start, unless the search has done clearly better."""
        if own is None or not np.isfinite(own.rss):
            return found if own is None or np.isfinite(found.rss) else own
        if own.sound:
            return found if self.exceeds(own, found, _DECISIVE if found.sound else _PROPER) else own
        if found.sound and not self.exceeds(found, own, _PROPER):
            return found
        return own if self.exceeds(found, own, _SIGNIFICANT) else found

    def preferred(self, best: Descent) -> Descent:
        if self.objective.cells is None:
            point = self.ties.preferred(best.point)
        else:
            point, (spans, columns) = best.point.copy(), self.objective.cells
            point[columns] = untied(self.model, self.search.whole, spans, point[columns], self.hint)
        if (point != best.point).any():
            image = self.polish(point)
            if image.sound and not self.exceeds(image, best, 1e-4):
                image.progress["iterations"] = best.progress["iterations"]
                return image
        return best

    def variance(self, descent: Descent) -> float:
        floor = float(1e-11 * descent.progress["response_norm"]) ** 2
        return (descent.rss + floor) / max(self.problem.nobs - len(self.model.names), 1)

    def exceeds(self, worse: Descent, better: Descent, margin: float) -> bool:
        """Whether one sum of squares is above another by `margin` error variances."""
        return worse.rss - better.rss > margin * self.variance(better)

    def usual_points(self) -> Floats:
        """Some points at which the model is of the data's scale, to set a failure against."""
        scored = self.search.score(self.search.draw({}))
        order = np.argsort(scored.progress["rss"])[: np.isfinite(scored.progress["rss"]).sum()]
        few = 3 if len(self.start) > 100 else 16
        points = scored.points[order[: len(order) // 2 + 1][:: len(order) // (2 * few) + 1]]
        return spread(self.model, points)

    def warn_of(self, own: Descent, best: Descent) -> None:
        def described(descent: Descent) -> str:
            pairs = zip(self.model.names, self.model.solution(descent).coef, strict=True)
            return f"{descent.rss:.6g}, at " + listing(f"{name} = {v:.6g}" for name, v in pairs)

        before = "The model is undefined at `start`."
        if np.isfinite(own.rss):
            before = (
                f"The fit from `start` ended with a residual sum of squares of {described(own)}."
            )
        warn(
            f"{before} A search found a better fit, which is returned: {described(best)}. "
            "`search=False` keeps to the start."
        )
