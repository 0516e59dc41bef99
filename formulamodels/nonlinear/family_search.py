"""From a start, or from none, to the least deviance of a curve, or the reason why there is none.

The multistart minimises a sum of squares. So we search under pilot weights that the responses
suggest, go on from what that finds by Fisher scoring, and try other pilots only if in doubt.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.error_models.family import Family, family_of
from formulamodels.errors import ConvergenceError, FitError, IdentifiabilityError, quoted, warn
from formulamodels.formula.tree import Call, Name, Number
from formulamodels.nonlinear.breakpoints import settle
from formulamodels.nonlinear.deviance import NARROW
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.alternatives import refitted
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER, Outcome, best_fit
from formulamodels.nonlinear.multistart.diagnosis import diagnose
from formulamodels.nonlinear.residuals import LMResult, Watcher
from formulamodels.problem import ErrorModel, Problem

_WIDE_MARGINS = (0.05, 1e-4)  # from these, by stages, a start outside the range finds its way in
_ROUGH_STEPS, _ROUGH_FTOL = 30, 1e-4  # of each such stage
_AT_THE_EDGE = 1e-6  # of the least positive response: a mean this near the edge has reached it
_ROUNDING = 1e-4 * NARROW  # a mean that is outside by less is on the edge
_SINGULAR = 1e-6  # a singular value of the scaled gradient that counts as zero
_BETTER = 1e-4  # dispersions: a deviance that is lower by less is a tie
# A bound may raise the deviance by so many dispersions. An asymptote outside the range has no
# meaning, so it yields unless a test at the 1% level objects. A line's intercept may have one.
_FOR_ASYMPTOTE, _FOR_INTERCEPT = 6.63, 1.0
_PLAUSIBLE = 2.0  # SDs of chi-square: a deviance within these of its mean raises no doubt
_UNEXPLAINED = 0.15  # of the null deviance: no second log-logistic optimum was seen this low
_CLOSE_ENOUGH = 3.0  # a pilot whose SDs were right within this factor has seen the right basins


def least_deviance(
    problem: Problem, start: Floats, search: bool | None, watch: Watcher | None
) -> tuple[NonlinearModel, Outcome]:
    """The best point, and the model, in which an asymptote may have gained a bound."""
    model = problem.model
    assert isinstance(model, NonlinearModel)
    fitter, own = _Fitter(problem, model, family_of(problem)), None
    if not np.isnan(start).any():
        result = fitter.descend(start, watch)
        own = Outcome(result, error=fitter.failure(result))
        is_sure = search is False or (search is None and fitter.is_plausible(result))
        is_cut_short = result.progress["iterations"] == model.settings.max_iter < MAX_ITER
        if (is_sure and own.error is None) or is_cut_short:
            return fitter.finished(own, [])
    elif search is None and (point := fitter.self_start(start)) is not None:
        result = fitter.descend(point, watch)
        is_conventional = all(
            model.structure.at(rule, result.point[None], {}) for rule in model.structure.conventions
        )
        is_close = result.rss < _UNEXPLAINED * fitter.null_deviance or fitter.is_plausible(result)
        if is_conventional and is_close and fitter.failure(result) is None:
            return fitter.finished(Outcome(result, searched=True), [])
    found, pilots = [] if own is None else [own], []
    for pilot in fitter.pilots(found):
        pilots.append(outcome := best_fit(pilot, model, start, search, warns=False))
        others = outcome.alternatives.coef[outcome.alternatives.excess != 0]
        for result in map(fitter.descend, [outcome.result.point, *map(model.point, others)]):
            found.append(outcome._replace(result=result, error=fitter.failure(result)))
        best = fitter.best_of(found)
        is_sure = fitter.is_plausible(best.result) or fitter.foresaw(pilot, best.result)
        if is_sure and best.error is None and outcome.error is None:
            break
    if own is not None and own.error is None and best is not own:
        warn(
            f"The fit from `start` ended with a deviance of {own.result.rss:.6g}. A search found "
            f"{best.result.rss:.6g}, and returns that. `search=False` keeps to the start."
        )
    return fitter.finished(best, pilots)


def room_left(problem: Problem, mean: Floats) -> Floats:
    """How far inside its range each mean is. It is negative for one that is outside."""
    family = family_of(problem)
    room = np.minimum(mean / family.unit, family.distribution.upper - mean) + _ROUNDING
    return np.where(problem.weights > 0, room, np.inf)


class _ImpossibleError(ConvergenceError):
    """The curve gives some response no chance at all."""


@dataclass(frozen=True, eq=False)
class _Fitter:
    problem: Problem
    model: NonlinearModel
    family: Family
    means: dict[bytes, Floats] = field(default_factory=dict, init=False)

    def pilots(self, found: list[Outcome]) -> Iterator[Problem]:
        """Sums of squares that are like the deviance, the safest first."""
        problem, family, response = self.problem, self.family, self.problem.response
        assert family.responses is not None
        inside = family.distribution.inside(response, problem.weights, family.unit)

        def under(mean: Floats, response: Floats) -> Problem:
            return replace(problem, response=response, errors=ErrorModel(family.weights_for(mean)))

        yield under((inside + family.responses.mean) / 2, response)
        # Responses on the edge can draw least squares to a step where the deviance has none.
        yield under(inside, inside)
        mean = self.mean(self.best_of(found).result.point).clip(0, family.distribution.upper)
        if np.isfinite(mean).all():
            yield under((3 * mean + inside) / 4, inside)

    def self_start(self, start: Floats) -> Floats | None:
        """A start for a standard log-logistic curve, which is too simple to need a search."""
        model, problem, structure = self.model, self.problem, self.model.structure
        is_standard = structure.conventions and len(structure.nonlinear) == 2 and not model.levels
        match structure.divisors if is_standard and len(model.inputs) == 1 else None:
            case [Call("+", (Number(), Call("^", (Call("/", (_, Name(middle))), Name(slope)))))]:
                pass
            case _:
                return None
        inside = self.family.distribution.inside(
            problem.response, problem.weights, self.family.unit
        )
        weights = np.sqrt(self.family.weights_for(inside))
        pilot, _ = model.arrange(problem.table, [inside, weights])
        logs = np.log(pilot.data[0, is_dosed := pilot.data[0] > 0])
        centre = logs.sum() / max(len(logs), 1)
        logs -= centre
        # Halfway at the middle dose, and most of the way at the others.
        steepness = math.sqrt(len(logs) / (logs.dot(logs) or 1))
        point = np.zeros(len(start))
        point[structure.places[middle]] = math.exp(centre)
        point[structure.places[slope]] = -math.copysign(steepness, logs.dot(inside[is_dosed]))
        point = np.where(np.isnan(start), point, start)
        return pilot.minimise(point, Settings(_ROUGH_STEPS, varpro=True, ftol=_ROUGH_FTOL)).point

    def mean(self, point: Floats) -> Floats:
        """The curve in each row. It is often asked for again at the same point."""
        if (key := point.tobytes()) not in self.means:
            self.means.clear()
            self.means[key] = self.model.mean(point[self.model.layout.places], self.problem.table)
        return self.means[key]

    def descend(self, point: Floats, watch: Watcher | None = None) -> LMResult:
        """Fisher scoring from a point, at which the mean may be out of range."""
        problem, model = self.problem, self.model
        for margin in _WIDE_MARGINS:
            if not self.is_far_out(point, margin).any():
                break
            rough = model.settings._replace(max_iter=_ROUGH_STEPS, ftol=_ROUGH_FTOL)
            point = model.deviance(problem, margin).objective().minimise(point, rough).point
        objective = model.objective(problem)
        result = objective.minimise(point, model.settings, watch)
        return settle(objective, result, model.settings, model.breakpoints)

    def is_far_out(self, point: Floats, share: float) -> Bools:
        """The rows whose mean is nearer to an edge than this share of their response's distance."""
        mean, response, upper = (
            self.mean(point),
            self.problem.response,
            self.family.distribution.upper,
        )
        is_out = (mean < share * response) | (upper - mean < share * (1 - response))
        return is_out & (self.problem.weights > 0)

    def failure(self, result: LMResult) -> FitError | None:
        """An error if this is no optimum. `finished` finds the reason."""
        mean, response = self.mean(result.point), self.problem.response
        is_impossible = (mean <= 0) & (response > 0)
        is_impossible |= (mean >= self.family.distribution.upper) & (response < 1)
        if (is_impossible := is_impossible & (self.problem.weights > 0)).any():
            return _ImpossibleError(
                f"The mean is {mean[is_impossible][0]:.4g} in "
                f"{self.problem.table.rows_where(is_impossible)}, where the response would then be "
                "impossible. Add a background to the model, such as the lower limit of LL.4, or "
                "leave the rows out."
            )
        return None if result.converged else ConvergenceError("The fit did not converge.")

    def dispersion(self, result: LMResult) -> float:
        return 1.0 if self.family.known_sd else result.rss / max(self.df, 1)

    @property
    def df(self) -> int:
        return self.problem.nobs - len(self.model.names)

    @property
    def null_deviance(self) -> float:
        assert self.family.responses is not None
        return self.family.responses.deviance

    def best_of(self, found: list[Outcome]) -> Outcome:
        """The least deviance. Of those that tie, the first that has converged."""
        least = min((each.result for each in found), key=lambda result: result.rss)
        ceiling = least.rss + _BETTER * self.dispersion(least)
        ties = [each for each in found if not each.result.rss > ceiling]
        return min(ties, key=lambda each: each.error is not None)

    def is_plausible(self, result: LMResult) -> bool:
        """Whether the family itself explains all the misfit, so that no curve is much better."""
        ceiling = min(self.df + _PLAUSIBLE * math.sqrt(2 * self.df), self.null_deviance / 2)
        return self.family.known_sd and result.rss < ceiling and not self.model.breakpoints

    def foresaw(self, pilot: Problem, result: LMResult) -> bool:
        """Whether a pilot's weights were near those of this optimum."""
        if self.model.breakpoints:  # each gap between rows has an optimum, and weights rank them
            return False
        ratios = self.family.weights_for(self.mean(result.point)) / pilot.weights
        return bool(np.nanmax(np.abs(np.log(ratios))) < 2 * math.log(_CLOSE_ENOUGH))

    def finished(self, best: Outcome, pilots: list[Outcome]) -> tuple[NonlinearModel, Outcome]:
        """Say what is wrong with the best point, or else refit its alternatives."""
        problem, model, result = self.problem, self.model, best.result
        for pilot in pilots[1:] if best.error else ():
            if isinstance(pilot.error, IdentifiabilityError):
                return model, best._replace(error=pilot.error)
        if isinstance(best.error, _ImpossibleError):
            return model, best
        mean, upper = self.mean(result.point), self.family.distribution.upper
        room = room_left(problem, mean)
        if (room < 0).any():
            return self.bounded(best, pilots, room < 0, mean)
        is_on_edge = (problem.response == 0) | (problem.response == upper)
        if error := self.separation(result, is_on_edge & (room < _AT_THE_EDGE)):
            return model, best._replace(error=error)
        objective = model.objective(problem)
        if best.error is None:
            others = refitted(best.alternatives, model, objective, problem.nobs, result)
            return model, best._replace(alternatives=others)
        error = pilots[0].error if pilots and all(pilot.error for pilot in pilots) else None
        if error is None:
            usual = np.reshape([pilot.result.point for pilot in pilots], (-1, len(result.point)))
            error = diagnose(problem, model, objective, result, usual)
        error.args = (str(error).replace("sum of squares", "deviance"),)
        return model, best._replace(error=error)

    def bounded(
        self, best: Outcome, pilots: list[Outcome], outside: Bools, mean: Floats
    ) -> tuple[NonlinearModel, Outcome]:
        """Keep asymptotes and backgrounds within the range, if that fits as well. Else refuse."""
        model, point, upper = self.model, best.result.point, self.family.distribution.upper
        places, table = model.layout.places, self.problem.table
        shifts = model.gradient(point[places], table.take(outside)) > 0.5
        bounds, is_low = model.bounds.copy(), mean[outside, None] < 0
        bounds[0, places[(shifts & is_low).any(axis=0) & (point[places] < 0)]] = 0
        bounds[1, places[(shifts & ~is_low).any(axis=0) & (point[places] > upper)]] = upper
        changed = (bounds != model.bounds).any(axis=0)
        if changed.any() and (bounds[0] < bounds[1])[changed].all():
            model = replace(model, bounds=bounds)
            again = replace(self, model=model, problem=replace(self.problem, model=model))
            result = again.descend(point.clip(*bounds))
            allowed = _FOR_ASYMPTOTE if model.structure.nonlinear else _FOR_INTERCEPT
            if result.rss < best.result.rss + allowed * self.dispersion(best.result):
                found = best._replace(result=result, error=again.failure(result))
                return again.finished(found, pilots)
        remedy = "Write the model so that it cannot, for example with exp() or plogis()"
        if changed.any():
            remedy += f", or give {quoted(np.array(model.layout.labels)[changed])} `bounds`"
        error = ConvergenceError(
            f"The mean must be {self.family.distribution.range_text}, but the best curve leaves "
            f"that range in {table.rows_where(outside)}. {remedy}."
        )
        return self.model, best._replace(error=error)

    def separation(self, result: LMResult, at_edge: Bools) -> FitError | None:
        """The error, if only rows that the curve has driven to the edge bear on some parameter."""
        if not at_edge.any() or not math.isfinite(result.rss):
            return None
        model, others = self.model, ~at_edge & (self.problem.weights > 0)
        places = model.layout.places
        is_free = ((model.bounds[0] < result.point) & (result.point < model.bounds[1]))[places]
        gradient = model.gradient(result.point[places], self.problem.table.take(others))
        gradient = np.nan_to_num(gradient[:, is_free])
        gradient /= np.where(gradient.any(axis=0), np.abs(gradient).max(axis=0, initial=0), 1)
        squares, directions = np.linalg.eigh(gradient.T @ gradient)
        lost = (np.abs(directions[:, squares < _SINGULAR**2]) > math.sqrt(_SINGULAR)).any(axis=1)
        if not lost.any():
            return None
        return ConvergenceError(
            f"There is separation: the curve can reach the edge of the range in "
            f"{self.problem.table.rows_where(at_edge)}, and the other rows do not determine "
            f"{quoted(np.array(model.names)[is_free][lost])}. Add rows where the response is "
            "between its extremes, or hold a parameter with `fixed=`."
        )
