"""The slow path of a fit: search, choose among what is found, and diagnose a failure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, lengths
from formulamodels.errors import FitError, listing, warn
from formulamodels.nonlinear.breakpoints import settled
from formulamodels.nonlinear.kernels.layout import ROUNDING, Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.diagnosis import diagnose
from formulamodels.nonlinear.multistart.group_starts import (
    grouped_starts,
    pooled,
    reference_of,
    spread,
    untied,
    with_misses_searched,
)
from formulamodels.nonlinear.multistart.search import SAME, Multistart
from formulamodels.nonlinear.multistart.symmetries import Symmetries
from formulamodels.nonlinear.residuals import (
    MOST_INFLATION,
    LMResult,
    LMResults,
    Residuals,
    Watcher,
    has_converged,
)
from formulamodels.problem import Problem

RUNNING_OFF = Settings(200, varpro=True)  # enough for a parameter to show that it runs off
_CLEAR = 100  # R² times the rows searched: with less, noise may have hidden the best optimum
_MENDINGS = 5  # each can bring the shared parameters nearer, so that more groups are found
# In units of the error variance, so that they are rises in -2 log-likelihood.
_DECISIVE = 1.0  # the search's fit replaces the start's if it is better by this
_PROPER = 10.0  # an optimum is preferred to a limit that is no optimum unless it is worse by this
_SIGNIFICANT = 3.84  # the 95% point of chi-square


class Outcome(NamedTuple):
    """The best point found, and the `error` that says why, if it is no optimum."""

    result: LMResult
    searched: bool = False
    alternative: Floats | None = None
    error: FitError | None = None


def is_vaguely_negative(points: Floats, stderr: Floats, start: Floats) -> Bools:
    """Which estimates are below zero by less than two standard errors, though `start` was not."""
    return np.asarray((-2 * stderr < points) & (points < 0) & ~(start < 0))


class GlobalFit:
    """The search for one problem's best fit. `start` is NaN where it was not given."""

    def __init__(
        self,
        problem: Problem,
        model: NonlinearModel,
        objective: Residuals,
        start: Floats,
        reference: Floats | None,
    ) -> None:
        self.problem, self.model, self.objective, self.start = problem, model, objective, start
        plain, self.hint = pooled(model, objective, start)
        self.search = Multistart(model.roles.program, plain, model.settings.max_iter)
        self.symmetries = Symmetries(self.search, self.hint if reference is None else reference)
        self.is_one_of_many, self.aside = reference is not None, ""

    def outcome(self, own: LMResult | None, search: bool | None, watch: Watcher | None) -> Outcome:
        """The best fit, given the user's `own`, or else the reason that there is none."""
        best, searched = own, search or (search is None and self.doubts(own))
        if searched:
            best = self.choose(own, self.found(own))
        assert best is not None
        if best.rss < (ROUNDING * best.progress["noise"]) ** 2:
            best = self.without_noise(best)
        if not best.converged:
            premise = self.aside if searched else "From this `start`, "
            setting = self.problem, self.model, self.objective
            error = diagnose(*setting, best, self.usual_points(), premise, bool(searched))
            return Outcome(best, searched, error=error)
        best = self.preferred(best)
        alternative = (
            self.symmetries.alternative(best.point) if searched and not self.model.levels else None
        )
        if own is not None and self.exceeds(own, best, _DECISIVE) and not self.is_one_of_many:
            self.warn_of(own, best)
        if watch is not None and best is not own:
            watch(best.rss, best.point)
        return Outcome(best, searched and best is not own, alternative)

    def doubts(self, own: LMResult | None) -> bool:
        """Whether the fit from the start calls for a search."""
        if own is None or not own.converged or self.model.breakpoints:
            return True
        if self.objective.is_plain:
            return bool(own.progress["doubt"])
        # Only the compiled loop looks at the residuals, so it is run here, with no steps.
        cells, rows = self.objective.cells, self.search
        if cells is None:
            signs = rows.objective.evaluate_at_each(own.point[None])
        else:
            signs = rows.whole.evaluate_at_each(own.point[cells.columns], cells.spans)
        return bool(signs.progress["misfit"].any())

    def without_noise(self, exact: LMResult) -> LMResult:
        """Zero the amplitudes that are mere rounding, in case that leaves a parameter idle."""
        sizes = lengths(self.objective.r_factor(exact.point), axis=0)[:-1] * exact.point
        idle = [j for j in self.model.linear if abs(sizes[j]) < ROUNDING * exact.progress["noise"]]
        point = exact.point.copy()
        point[idle] = 0
        zeroed = self.objective.evaluate_at(point)
        return zeroed if idle and zeroed.progress["inflation"] > MOST_INFLATION else exact

    def polish(self, point: Floats) -> LMResult:
        """Finish a fit on all the rows."""
        return settled(self.objective, point, self.model.settings, self.model.breakpoints)

    def found(self, own: LMResult | None) -> LMResult:
        """The search's fit. A sample of rows may mislead, so a failure is tried on more."""
        best = None
        while True:
            optima = self.search.run(self.hint)
            fresh = self.best_of(optima, own)
            best = fresh if best is None else self.better_of(best, fresh)
            signal = (1 - optima.progress["unexplained"][0]) * self.search.objective.size
            if (
                (best.converged and not signal < _CLEAR)
                or self.model.levels
                or not self.search.widen()
            ):
                return best

    def better_of(self, *results: LMResult) -> LMResult:
        """The best optimum, unless a limit is far better than any."""
        lowest = min(results, key=lambda result: result.rss)
        proper = [d for d in results if d.converged and not self.exceeds(d, lowest, _PROPER)]
        return min(proper, key=lambda result: result.rss, default=lowest)

    def best_of(self, found: LMResults, own: LMResult | None) -> LMResult:
        """Finish the search's leading optima on all the rows, and take the best."""
        leading = np.union1d([0], np.flatnonzero(has_converged(found.progress))[:4])
        points, rss = list(found.points[leading]), found.progress["rss"][leading]
        if self.model.levels:
            common = self.symmetries.preferred(points[0])
            self.hint = reference_of(self.objective, self.hint, common)
            points = grouped_starts(self.model, self.objective, self.search, common)
            # What ties while all groups are alike need not tie once they may differ.
            points += list(spread(self.model, self.symmetries.others(common)))
        subsample = self.search.objective.size < self.objective.size
        is_smooth = self.objective.is_plain and not self.model.breakpoints
        if subsample and is_smooth and own is not None and own.converged:
            # Passes over all the rows are dear, and not needed to find the start's fit again.
            again = self.search.finish(own.point[None]).progress["rss"][0]
            if again <= rss[0] * (1 + SAME):
                return own
        polished: list[LMResult] = []
        for place, point in enumerate(points):
            close = self.model.levels or (subsample and rss[place] < 1.2 * rss[0])
            if close or not any(result.converged for result in polished):
                polished.append(self.polish(point))
        if self.model.levels:
            polished.append(self.mended(min(polished, key=lambda result: result.rss)))
        best = self.better_of(*polished)
        return self.short_of_infinity(best) if best.converged and self.objective.is_plain else best

    def mended(self, best: LMResult) -> LMResult:
        """Search alone the groups that a fit misses, and fit again, for as long as that helps."""
        for _ in range(_MENDINGS):
            point = with_misses_searched(self.model, self.objective, self.search, best.point)
            if (point == best.point).all() or not (again := self.polish(point)).rss < best.rss:
                break
            best = again
        return best

    def short_of_infinity(self, best: LMResult) -> LMResult:
        """Turn down an optimum that lies just past infinity, as K < 0 does in V*x/(K + x).

        If the data cannot tell it from the limit of a positive shift that grows without
        bound, then that limit is the finding, and the negative value an accident of the noise.
        Other parameters, such as the n of exp(x/n), mean as much with one sign as with the other.
        """
        stderr = lengths(best.cov_factor) * np.sqrt(self.variance(best))
        vague = is_vaguely_negative(best.point, stderr, self.start)
        for place in (j for j in self.search.structure.shifts if vague[j]):
            point, value = best.point.copy(), best.point[place]
            point[place] = -value
            other = self.objective.minimise(point, RUNNING_OFF)
            ran_off = not other.converged and other.point[place] > -1e3 * value
            if ran_off and not self.exceeds(other, best, _SIGNIFICANT):
                name = self.model.layout.labels[place]
                self.aside = (
                    f"The optimum lies just past infinity, at {name} = {value:.4g}, and the data "
                    f"cannot tell it from a limit; a negative `start` gives it. With {name} > 0, "
                )
                return other
        return best

    def choose(self, own: LMResult | None, found: LMResult) -> LMResult:
        """Keep the fit from the user's start, unless the search has done clearly better."""
        if own is None or not np.isfinite(own.rss):
            return found if own is None or np.isfinite(found.rss) else own
        if own.converged:
            return (
                found
                if self.exceeds(own, found, _DECISIVE if found.converged else _PROPER)
                else own
            )
        if found.converged and not self.exceeds(found, own, _PROPER):
            return found
        return own if self.exceeds(found, own, _SIGNIFICANT) else found

    def preferred(self, best: LMResult) -> LMResult:
        """The tie that the user is to get."""
        if self.objective.cells is None:
            point = self.symmetries.preferred(best.point)
        else:
            point, (spans, columns) = best.point.copy(), self.objective.cells
            point[columns] = untied(self.model, self.search.whole, spans, point[columns], self.hint)
        if (point != best.point).any():
            image = self.polish(point)
            if image.converged and not self.exceeds(image, best, 1e-4):
                image.progress["iterations"] = best.progress["iterations"]
                return image
        return best

    def variance(self, result: LMResult) -> float:
        """The error variance, which rounding keeps from being zero."""
        floor = float(1e-11 * result.progress["response_norm"]) ** 2
        return (result.rss + floor) / max(self.problem.nobs - len(self.model.names), 1)

    def exceeds(self, worse: LMResult, better: LMResult, margin: float) -> bool:
        """Whether one sum of squares is above another by `margin` error variances."""
        return worse.rss - better.rss > margin * self.variance(better)

    def usual_points(self) -> Floats:
        """Some points at which the model is of the data's scale, to set a failure against."""
        if self.search.is_too_large:
            return np.empty((0, len(self.start)))
        scored = self.search.score(self.search.draw({}))
        order = np.argsort(scored.progress["rss"])[: np.isfinite(scored.progress["rss"]).sum()]
        few = 3 if len(self.start) > 100 else 16
        points = scored.points[order[: len(order) // 2 + 1][:: len(order) // (2 * few) + 1]]
        return spread(self.model, points)

    def warn_of(self, own: LMResult, best: LMResult) -> None:
        """Say that the search has beaten the start."""

        def described(result: LMResult) -> str:
            pairs = zip(self.model.names, self.model.solution(result).coef, strict=True)
            return f"{result.rss:.6g}, at " + listing(f"{name} = {v:.6g}" for name, v in pairs)

        before = "The model is undefined at `start`."
        if np.isfinite(own.rss):
            before = (
                f"The fit from `start` ended with a residual sum of squares of {described(own)}."
            )
        warn(
            f"{before} A search found a better fit, which is returned: {described(best)}. "
            "`search=False` keeps to the start."
        )
