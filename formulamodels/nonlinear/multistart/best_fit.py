"""The best fit of a nonlinear problem: from the user's start if that convinces, else by search.

The search runs on a sample of a large table. The few curves that it leaves in contention are
finished on all the rows, and one `Ranking` chooses among them and the fit from the start.
"""

from __future__ import annotations

import math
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
from formulamodels.nonlinear.multistart.scan import focused
from formulamodels.nonlinear.multistart.search import optima
from formulamodels.nonlinear.multistart.trials import Trials
from formulamodels.nonlinear.residuals import (
    LMResult,
    LMResults,
    Residuals,
    Watcher,
    has_converged,
    one_span,
)
from formulamodels.problem import Problem

MAX_ITER = 300
_MOST_SEARCHES = 6  # of a large table, each on other rows
_SAME_POINT = 1e-5  # fits whose parameters differ by a smaller share are the same
_POOLED_TWINS = 4  # that are tried as starts for parameters by group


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
    found: Floats | None = None,
) -> Outcome:
    """Fit from `start`, which is NaN where not given, and search as far as `search` allows.

    Unless `warns` is off, a warning says when the search has beaten the start. If these rows have
    been searched already, `found` is the best point.
    """
    objective, own = model.objective(problem), None
    if math.isnan(sum(start.tolist())):
        check_start(model, start, search)
        search = True
    else:
        own = objective.minimise(start, model.settings, watch)
        if search is None:
            is_in_doubt = needs_multistart(model, objective, start, own)
            if not is_in_doubt and not _is_on_bound(own):
                return Outcome(own)
            search = is_in_doubt and not _is_cut_short(model, own)
        if not _is_cut_short(model, own):
            own = _persevere(objective, model, own, start)
    check_range(problem)
    if own is not None and own.converged and not search and not _is_on_bound(own):
        return Outcome(own)
    whole = _GlobalFit(problem, model, objective, start, own)
    if search and found is not None:
        whole.contenders.append(whole.polish(found))
    elif search:
        whole.search()
    outcome = whole.outcome(bool(search), warns)
    if watch is not None and outcome.error is None and outcome.result is not own:
        watch(outcome.result.rss, outcome.result.point)
    return outcome


def alternatives_to(problem: Problem, model: NonlinearModel, coef: Floats) -> Alternatives:
    """Search for the other optima of a problem that has been fitted."""
    objective, point = model.objective(problem), model.point(coef)
    if len(model.structure.nonlinear) > tuning.MOST_NONLINEAR:
        return Alternatives()
    best = objective.evaluate_at(point)
    best.progress["stop"] = Stop.CONVERGED  # it took no step, and so was not judged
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
    """Whether a fit used up a low `max_iter`, by which the user asks for no more work."""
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


class _GlobalFit:
    """Search on a sample, finish the contenders on all the rows, choose, and explain a failure.

    `own` is the fit from a full `start`, and is the first of the `contenders`. `twins` has points
    near the twins of all of them, in rows.
    """

    def __init__(
        self,
        problem: Problem,
        model: NonlinearModel,
        objective: Residuals,
        start: Floats,
        own: LMResult | None,
    ) -> None:
        self.problem, self.model, self.objective = problem, model, objective
        self.start, self.own = start, own
        plain, self.hint = pooled(model, objective, start)
        self.trials = Trials(model.structure, plain, model.settings.max_iter)
        freedom = problem.nobs - len(model.names)
        self.ranking = Ranking(model.structure, self.trials.rows, self.hint, freedom=freedom)
        self.contenders = [] if own is None else [own]
        self.passed_over: list[LMResult] = []  # these may still be alternatives
        self.twins = np.empty((0, len(self.hint)))

    def outcome(self, search: bool, warns: bool) -> Outcome:
        model, objective, own = self.model, self.objective, self.own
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
        if own is not None and best is not own and warns:
            self.warn_if_beaten(own, best)
        others = self.alternatives(best) if search else NOT_SOUGHT
        return Outcome(best, search and best is not own, others)

    def search(self) -> None:
        """Add contenders. A sample of rows may mislead, so in doubt others are taken."""
        trials, seeds, width, focused_at = self.trials, None, self.trials.rows.size, np.inf
        if self.own is not None and self.own.converged:
            seeds = on_tape(self.objective, self.own.point)
        for _ in range(_MOST_SEARCHES):
            curves = optima(trials, self.hint, seeds)
            if self.model.levels:
                self.add_grouped(curves[0].points)
                return
            self.add(curves)
            if trials.rows.size == trials.whole.size or trials.is_spent:
                return
            best, rows = self.choose(), None
            may_miss_feature = bool(self.model.structure.shifts) or not best.converged
            if may_miss_feature and best.rss < focused_at * (1 - tuning.SAME):
                focused_at, rows = best.rss, focused(trials.whole, best.point)
            if rows is None:
                signal = (1 - best.progress["unexplained"]) * width
                is_clear = best.converged and not signal < tuning.CLEAR_SIGNAL
                is_dear = trials.work * tuning.WIDER > tuning.MOST_WORK
                if is_clear or is_dear or width >= min(trials.whole.size, tuning.MOST_ROWS):
                    return
                width *= tuning.WIDER
                rows = trials.whole.subsample(width)
            seeds = best.point[None]
            trials.use(rows)

    def add(self, curves: list[Candidates]) -> None:
        """Finish each curve's preferred twin on all the rows, unless that has been done."""
        is_smooth = self.objective.is_plain and not self.model.breakpoints
        known = [each.point for each in self.contenders if each.converged and is_smooth]
        on_sample = [self.trials.rows.minimise(point, tuning.LONG_FIT).point for point in known]
        for curve in curves:
            is_risky = self.objective.favours_steepness and curve is not curves[0]
            if is_risky and self.ranking.faults(curve)[0]:  # a wild curve is near every row
                continue
            if not any(np.allclose(end, curve.points[0], _SAME_POINT, 0) for end in on_sample):
                self.contenders.append(self.polish(curve.points[0]))
            is_twin = ~self.ranking.is_alias(curve) & (curve.progress["stop"] == Stop.CONVERGED)
            self.twins = np.concatenate([self.twins, curve.points[is_twin]])

    def add_grouped(self, twins: Floats) -> None:
        """Fit parameters by group from the pooled fit's twins, and from some groups' own fits."""
        model, objective, polish = self.model, self.objective, self.polish
        if objective.are_crossed:
            stock = self.trials.draw({})
            self.contenders += [fit_crossed(model, objective, p, stock, polish) for p in twins[:2]]
            return
        grouped = Grouped(model, objective, self.trials, self.hint)
        first, *others = map(polish, spread(model, twins[: 1 + _POOLED_TWINS]))
        fits = [first, *map(polish, grouped.starts(twins[0]))]
        # Twins no longer tie once the groups may differ. But each added parameter also fits some
        # noise, so a twin that was not preferred must win by more than chance allows.
        variance = tuning.error_variance(first.progress, self.ranking.freedom[0])
        margin = tuning.CLOSE * math.sqrt(len(first.point) - twins.shape[1]) * variance
        wanted = min((fit.rss for fit in fits if fit.converged), default=np.inf) - margin
        for fit in others:
            (self.passed_over if fit.rss > wanted else fits).append(fit)
        self.contenders += [*fits, grouped.mended(min(fits, key=lambda fit: fit.rss), polish)]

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
            return contenders[0]
        fits = self.candidates(*contenders)
        scores, ties = ranking.scores(fits)
        if own is not None and own.converged and not ranking.breaks_convention(fits.points)[0]:
            swings = ranking.swings(fits)
            scores[~has_converged(fits.progress) | (swings & ~swings[0])] = np.inf
            scores[ties == ties[0]] -= tuning.START_MARGIN
        return contenders[int(ranking.best(fits, scores, fits.groups)[0])]

    def alternatives(self, best: LMResult) -> Alternatives:
        """The best fit's twins, and the contenders that are no wilder than it."""
        if others := [each for each in self.contenders if each is not best] + self.passed_over:
            own, *faults = self.ranking.faults(self.candidates(best, *others))
            others = [each for each, fault in zip(others, faults, strict=True) if fault <= own]
        point = on_tape(self.objective, best.point)
        twins = self.twins[(np.abs(self.twins - point) > _SAME_POINT * np.abs(point)).any(axis=1)]
        return collect(self.model, self.objective, self.problem.nobs, best, twins, others)

    def short_of_infinity(self, best: LMResult) -> tuple[LMResult, str]:
        """Turn down an optimum that lies just past infinity, for the limit and a premise."""
        fits, rows = LMResults(*(np.array([part]) for part in best)), self.objective
        limits = past_infinity(self.model.structure, rows, self.start, fits, one_span(rows.size))
        for _, place, limit in limits:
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

        if self.ranking.excess(self.candidates(own, best))[0][0] <= tuning.START_MARGIN:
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
