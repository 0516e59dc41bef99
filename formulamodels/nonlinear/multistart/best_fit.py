"""The best fit of a nonlinear problem: from the user's start if that convinces, else by search."""

from __future__ import annotations

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError, FitError, listing, quoted, warn
from formulamodels.nonlinear.breakpoints import settle, settled
from formulamodels.nonlinear.crossed import fit_crossed
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.alternatives import (
    NOT_SOUGHT,
    Alternatives,
    collect,
    on_tape,
    refitted,
)
from formulamodels.nonlinear.multistart.diagnosis import (
    diagnose,
    hidden_redundancy,
    short_of_rounding,
    without_noise,
)
from formulamodels.nonlinear.multistart.domain import check_range
from formulamodels.nonlinear.multistart.doubts import needs_multistart, past_infinity
from formulamodels.nonlinear.multistart.group_starts import Grouped, pooled, spread
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking
from formulamodels.nonlinear.multistart.search import optima
from formulamodels.nonlinear.multistart.stratified import focused
from formulamodels.nonlinear.multistart.trials import Trials
from formulamodels.nonlinear.residuals import LMResult, LMResults, Residuals, Watcher, one_span
from formulamodels.problem import Problem

MAX_ITER = 300
_MOST_SEARCHES = 6  # of a large table, each on other rows


class Outcome(NamedTuple):
    """The best point found, and the `error` that says why, if it is not an optimum."""

    result: LMResult
    searched: bool = False
    alternatives: Alternatives = NOT_SOUGHT
    error: FitError | None = None

    def reweighted(self, problem: Problem, model: NonlinearModel, coef: Floats) -> Outcome:
        """The outcome with its alternatives refitted, once estimated errors have given `coef`."""
        if not len(self.alternatives.rss):
            return self
        objective = model.objective(problem)
        best = objective.evaluate_at(model.point(coef))
        others = refitted(self.alternatives, model, objective, problem.nobs, best)
        return self._replace(alternatives=others)


def best_fit(
    problem: Problem,
    model: NonlinearModel,
    start: Floats,
    search: bool | None,
    watch: Watcher | None = None,
    warns: bool = True,
) -> Outcome:
    """Fit from `start`, which is NaN where not given, and search as far as `search` allows.

    Unless `warns` is off, a warning says when the search has beaten the start.
    """
    objective, own = model.objective(problem), None
    if math.isnan(sum(start.tolist())):
        check_start(model, start, search)
        search = True
    else:
        own = objective.minimise(start, model.settings, watch)
        if search is None:
            search = bool(needs_multistart(model, objective, start, own))
            if not search and not _is_on_bound(own):
                return Outcome(own)
            # A lower limit on iterations asks for no more work than this.
            search &= not _is_cut_short(model, own)
        if not _is_cut_short(model, own):
            own = _persevere(objective, model, own, start)
    check_range(problem)
    if own is not None and own.converged and not search and not _is_on_bound(own):
        return Outcome(own)
    outcome = _GlobalFit(problem, model, objective, start, own).outcome(search, warns)
    if watch is not None and outcome.error is None and outcome.result is not own:
        watch(outcome.result.rss, outcome.result.point)
    return outcome


def alternatives_to(problem: Problem, model: NonlinearModel, coef: Floats) -> Alternatives:
    """Search for the other optima of a problem that has been fitted."""
    objective, point = model.objective(problem), model.point(coef)
    if len(model.structure.nonlinear) > tuning.MOST_NONLINEAR:
        return Alternatives()
    best = objective.evaluate_at(point)
    best.progress["stop"] = Stop.CONVERGED
    search = _GlobalFit(problem, model, objective, np.full(len(point), np.nan), best)
    search.search()
    return search.alternatives(best)


def check_start(model: NonlinearModel, start: Floats, search: bool | None) -> None:
    """Refuse a start with gaps that may not be searched for."""
    if search is False and (missing := np.isnan(start)).any():
        names = quoted(np.array(model.layout.labels)[missing])
        raise ArgumentError(f"With `search=False`, `start` must give {names} a value.")


def _is_on_bound(fit: LMResult) -> bool:
    return math.isnan(sum(fit.cov_factor[:, 0].tolist()))


def _is_cut_short(model: NonlinearModel, fit: LMResult) -> bool:
    return bool(fit.progress["stop"] == Stop.EXHAUSTED and model.settings.max_iter < MAX_ITER)


def _persevere(
    objective: Residuals, model: NonlinearModel, own: LMResult, start: Floats
) -> LMResult:
    """If plain steps failed, try again with the linear parameters solved for at each step."""
    settings = model.settings
    if not own.converged and not settings.halving and objective.is_plain and objective.linear:
        again = objective.minimise(start, settings._replace(varpro=True))
        if again.converged and again.rss <= own.rss * (1 + tuning.SAME):
            own = again
    return settle(objective, own, settings, model.breakpoints)


class _Contender(NamedTuple):
    """A fit to all the rows, and points near its twins, in rows."""

    result: LMResult
    twins: Floats


class _GlobalFit:
    """Search on a sample, finish the contenders on all the rows, choose, and explain a failure."""

    def __init__(
        self,
        problem: Problem,
        model: NonlinearModel,
        objective: Residuals,
        start: Floats,
        own: LMResult | None,
    ) -> None:
        self.problem, self.model, self.objective = problem, model, objective
        self.start, self.own, self.no_twins = start, own, np.empty((0, len(start)))
        plain, self.hint = pooled(model, objective, start)
        self.trials = Trials(model.structure, plain, model.settings.max_iter)
        freedom = problem.nobs - len(model.names)
        self.ranking = Ranking(model.structure, self.trials.rows, self.hint, freedom=freedom)
        self.contenders = [] if own is None else [_Contender(own, self.no_twins)]

    def outcome(self, search: bool, warns: bool) -> Outcome:
        model, objective, own = self.model, self.objective, self.own
        if search:
            self.search()
        best = without_noise(model, objective, self.choose())
        premise = "" if search else "From this `start`, "
        if search and best.converged and objective.is_plain:
            best, premise = self.short_of_infinity(best)
        elif search and best.converged and model.levels and not objective.are_crossed:
            point = Grouped(model, objective, self.trials, self.hint).preferred(best.point)
            best = best if (point == best.point).all() else self.polish(point)

        def usual() -> Floats:
            return spread(model, self.trials.usual_points())

        if not best.converged:
            points = usual()
            best = short_of_rounding(model, objective, best, points)
            error = diagnose(self.problem, model, objective, best, points, premise, search)
            return Outcome(best, search, Alternatives(), error)
        if redundancy := hidden_redundancy(self.problem, model, objective, best, usual):
            return Outcome(best, search, Alternatives(), redundancy)
        if own is not None and warns:
            self.warn_if_beaten(own, best)
        others = self.alternatives(best) if search else NOT_SOUGHT
        return Outcome(best, search and best is not own, others)

    def search(self) -> None:
        """Add contenders. A sample of rows may mislead, so in doubt others are taken."""
        trials, structure, seeds, last_focus = self.trials, self.model.structure, None, np.inf
        if self.own is not None and self.own.converged:
            seeds = on_tape(self.objective, self.own.point)
        width = trials.rows.size
        for _ in range(_MOST_SEARCHES):
            curves = optima(trials, self.hint, seeds)
            if self.model.levels:
                self.add_grouped(curves)
                return
            self.add(curves)
            if trials.rows.size == trials.whole.size or trials.is_spent:
                return
            best = self.choose()
            seeds = best.point[None]
            signal = (1 - best.progress["unexplained"]) * width
            if best.rss < last_focus * (1 - tuning.SAME) and (
                structure.shifts or not best.converged
            ):
                last_focus = best.rss
                if (rows := focused(trials.whole, best.point)) is not None:
                    trials.use(rows)
                    continue
            if best.converged and not signal < tuning.CLEAR_SIGNAL:
                return
            if (
                width >= min(trials.whole.size, tuning.MOST_ROWS)
                or trials.work * tuning.WIDER > tuning.MOST_WORK
            ):
                return
            width *= tuning.WIDER
            trials.use(trials.whole.subsample(width))

    def add(self, curves: list[Candidates]) -> None:
        """Finish each curve's preferred twin on all the rows, unless that has been done."""
        rows, known = self.trials.rows, [each.result for each in self.contenders]
        known = [each for each in known if each.converged and self.objective.is_plain]
        ends = [rows.minimise(each.point, tuning.LONG_FIT).point for each in known]
        for curve in curves:
            is_risky = self.objective.favours_steepness and curve is not curves[0]
            if is_risky and self.ranking.faults(curve)[0]:  # a wild curve is near every row
                continue
            point = curve.points[0]
            same = (
                k for k, end in zip(known, ends, strict=True) if np.allclose(end, point, 1e-5, 0)
            )
            result = None if self.model.breakpoints else next(same, None)
            twins = curve.take(
                ~self.ranking.is_alias(curve) & (curve.progress["stop"] == Stop.CONVERGED)
            )
            self.contenders.append(_Contender(result or self.polish(point), twins.points))

    def add_grouped(self, curves: list[Candidates]) -> None:
        """Fit parameters by group from the pooled fit, and from searches of a few groups."""
        model, best = self.model, curves[0].points
        if self.objective.are_crossed:
            stock = self.trials.draw({})
            fits = [fit_crossed(model, self.objective, p, stock, self.polish) for p in best[:2]]
            self.contenders += [_Contender(fit, self.no_twins) for fit in fits]
            return
        grouped = Grouped(model, self.objective, self.trials, self.hint)
        starts = grouped.starts(best[0])
        # What ties while all groups are alike need not tie once they may differ.
        fits = [self.polish(point) for point in [*starts, *spread(model, best[1:5])]]
        lowest = min(fits, key=lambda fit: fit.rss)
        fits.append(grouped.mended(lowest, self.polish))
        self.contenders += [_Contender(fit, self.no_twins) for fit in fits]

    def polish(self, point: Floats) -> LMResult:
        """Finish a fit on all the rows."""
        return settled(self.objective, point, self.model.settings, self.model.breakpoints)

    def candidates(self, *results: LMResult) -> Candidates:
        points = on_tape(self.objective, *(result.point for result in results))
        progress = np.array([result.progress for result in results])
        return Candidates(points, progress, np.zeros(len(results), np.int64))

    def choose(self) -> LMResult:
        """The best contender. A start that converged yields only to a clearly better optimum."""
        contenders, own, ranking = self.contenders, self.own, self.ranking
        if len(contenders) == 1:
            return contenders[0].result
        fits = self.candidates(*(each.result for each in contenders))
        scores, ties = ranking.scores(fits)
        if own is not None and own.converged and not ranking.breaks_convention(fits.points)[0]:
            swings = ranking.swings(fits)
            is_limit = np.array([not each.result.converged for each in contenders])
            scores[is_limit | (swings & ~swings[0])] = np.inf
            scores[ties == ties[0]] -= tuning.START_MARGIN
        return contenders[int(ranking.best(fits, scores, fits.groups)[0])].result

    def alternatives(self, best: LMResult) -> Alternatives:
        """The best fit's twins, and the contenders that are no wilder than it."""
        contenders = self.contenders
        others = [each.result for each in contenders if each.result is not best]
        twins = contenders[0].twins
        if others or len(contenders) > 1:
            fits = self.candidates(best, *(each.result for each in contenders))
            faults, ties = self.ranking.faults(fits), self.ranking.excess(fits)[1]
            others = [each.result for each in compress(contenders, faults[1:] <= faults[0])]
            tied = compress(contenders, ties[1:] == ties[0])
            twins = np.concatenate([self.no_twins, *(each.twins for each in tied)])
        twins = twins[~np.isclose(twins, best.point, 1e-5, 0).all(axis=1)]
        if not others and not len(twins):
            return Alternatives()
        return collect(self.model, self.objective, self.problem.nobs, best, twins, others)

    def short_of_infinity(self, best: LMResult) -> tuple[LMResult, str]:
        """Turn down an optimum that lies just past infinity, for the limit and a premise."""
        fits, rows = LMResults(*(np.array([part]) for part in best)), self.objective
        for _, place, limit in past_infinity(
            self.model.structure, rows, self.start, fits, one_span(rows.size)
        ):
            name, value = self.model.layout.labels[place], best.point[place]
            return limit, (
                f"The data do not level off. A negative `start` gives the optimum at {name} = "
                f"{value:.4g}, which they cannot tell from an infinite {name}. With {name} > 0, "
            )
        return best, ""

    def warn_if_beaten(self, own: LMResult, best: LMResult) -> None:
        def described(result: LMResult) -> str:
            pairs = zip(self.model.names, self.model.solution(result).coef, strict=True)
            return f"{result.rss:.6g}, at " + listing(f"{name} = {v:.6g}" for name, v in pairs)

        if (
            best is own
            or self.ranking.excess(self.candidates(own, best))[0][0] <= tuning.START_MARGIN
        ):
            return
        before = "The model is undefined at `start`."
        if np.isfinite(own.rss):
            before = (
                f"The fit from `start` ended with a residual sum of squares of {described(own)}."
            )
        warn(
            f"{before} A search found a better fit, which is returned: {described(best)}. "
            "`search=False` keeps to the start."
        )
