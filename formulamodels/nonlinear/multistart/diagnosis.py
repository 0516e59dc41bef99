"""Say why a model has no best fit, in the user's terms.

A redundancy is a null space of the scaled Jacobian, at most of some ordinary points. A limit is a
parameter that has gone far from its ordinary size and that the data no longer determine. Pulling it
back shows which others follow it, and so which combinations are determined.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from formulamodels.arrays import EPSILON, Bools, Floats, lengths
from formulamodels.errors import (
    ConvergenceError,
    FitError,
    IdentifiabilityError,
    listing,
    quoted,
    suggestion,
)
from formulamodels.nonlinear.kernels.layout import ROUNDING, Stop
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.domain import centring, undefined
from formulamodels.nonlinear.residuals import FEW_ITERATIONS, LMResult, Residuals
from formulamodels.problem import Problem

_EXTREME = 1e200  # a parameter past this, or its reciprocal, is about to overflow
_FAR = 10  # times its usual size, or this share of it: a parameter has run off
_VERY_FAR = 1e10  # the same, where rounding error may have stopped it
_PULL, _MOST_PULLS = 100.0, 8  # the factor by which a runaway is pulled back, and how often
_NUDGE = 1e-7  # a relative change that is above rounding, and too small for curvature to show
_BEATEN = 0.999  # times the sum of squares: a point below this fits better
_FLAT = 1 + 1e-9  # a sum of squares that rises by less has not risen
_MATCH = 1e-3  # numbers that differ by a smaller share are taken for equal
_INVOLVED = 1e-3  # a parameter's least share in a direction that the data do not determine


def diagnose(
    problem: Problem,
    model: NonlinearModel,
    objective: Residuals,
    best: LMResult,
    usual: Floats,
    premise: str = "",
    searched: bool = False,
) -> FitError:
    """The error for a fit that has not converged. `usual` has some ordinary points in its rows.

    A `premise` says under what condition there is no best fit.
    """
    if best.progress["stop"] == Stop.UNDEFINED:
        if searcher := model.structure.searcher:
            return searcher.undefined(problem, best.point, searched)
        return undefined(
            problem, model, np.nan_to_num(best.point, nan=1.0), len(usual) > 0, searched
        )
    labels = np.array(model.layout.labels, dtype=object)
    extreme = (best.point != 0) & (np.abs(np.log(np.abs(best.point))) > np.log(_EXTREME))
    if extreme.any() and (advice := centring(problem, model)):
        large = np.abs(best.point[extreme]).max() > 1
        verb = "overflows" if large else "underflows"
        return ConvergenceError(f"{quoted(labels[extreme])} {verb} floating point. {advice}")
    if error := _silenced(model, objective, best):
        return error
    if error := _redundant(problem, model, objective, best, usual):
        return error
    if best.progress["stop"] == Stop.EXHAUSTED and 0 < best.progress["iterations"] < FEW_ITERATIONS:
        return ConvergenceError(
            f"The fit did not converge in {best.progress['iterations']} iterations. Raise "
            "`max_iter`, or give a better `start`."
        )
    sums = (np.sum(objective.r_factor(point)[:, -1] ** 2) for point in usual)
    if not searched and any(rss < best.rss * _BEATEN for rss in sums):
        return ConvergenceError(
            f"The fit from `start` came to a halt with a sum of squares of {best.rss:.6g}, though "
            "other values fit better. Give another `start`, or allow the search."
        )
    verdict = f"{premise}there is no best fit" if premise else "There is no best fit"
    return _degenerate(problem, model, objective, best, usual, verdict)


def hidden_redundancy(
    problem: Problem,
    model: NonlinearModel,
    objective: Residuals,
    best: LMResult,
    usual: Callable[[], Floats],
) -> FitError | None:
    """The error for a fit that has converged only because a bound holds a redundant parameter."""
    if not np.isnan(best.cov_factor).any():
        return None
    if _redundant(problem, model, objective, best, best.point[None]) is None:
        return None
    return _silenced(model, objective, best) or _redundant(problem, model, objective, best, usual())


def without_noise(model: NonlinearModel, objective: Residuals, best: LMResult) -> LMResult:
    """Zero an exact fit's amplitudes that are mere rounding, if that leaves a parameter idle."""
    noise = ROUNDING * best.progress["noise"]
    if not best.rss < noise**2:
        return best
    sizes = lengths(objective.r_factor(best.point), axis=0)[:-1] * best.point
    idle = [j for j in model.linear if abs(sizes[j]) < noise]
    point = best.point.copy()
    point[idle] = 0
    zeroed = objective.evaluate_at(point)
    return zeroed if idle and zeroed.progress["inflation"] > objective.most_inflation else best


def short_of_rounding(
    model: NonlinearModel, objective: Residuals, limit: LMResult, usual: Floats
) -> LMResult:
    """Pull a runaway back until the sum of squares no longer owes anything to rounding error.

    Far out, 1 - exp(-k*t) takes only a few values, and a fit can exploit those steps.
    """
    is_exact = objective.r_factor_at is None and objective.precision <= EPSILON
    if not len(usual) or not is_exact or model.breakpoints:
        return limit
    for _ in range(_MOST_PULLS):
        point = limit.point
        growth = np.nan_to_num(np.log(np.abs(point) / np.median(np.abs(usual), axis=0)), neginf=0)
        growth[model.linear] = 0
        place, nudged = int(np.abs(growth).argmax()), point.copy()
        nudged[place] *= 1 + _NUDGE
        effect = np.linalg.norm(objective.r_factor(point)[:, place]) * abs(point[place])
        seen = np.linalg.norm(objective.residuals(nudged) - objective.residuals(point)) / _NUDGE
        if not abs(seen - effect) > _INVOLVED * (10 * effect + limit.progress["response_norm"]):
            break
        pulled = _pulled(objective, point, place, _PULL ** np.sign(growth[place]))
        limit = objective.evaluate_at(pulled.point)
    return limit


def _redundant(
    problem: Problem, model: NonlinearModel, objective: Residuals, best: LMResult, points: Floats
) -> FitError | None:
    """Blame the parameters that cannot be told apart at any of the `points`, in rows."""
    free, r_factors, blind = _free(model, objective), [], []
    for point in points:
        r_factors.append(objective.r_factor(point))
        blind.append(_blind_directions(objective, r_factors[-1], free))
        if not len(blind[-1]):
            return None
    # Among many peaks some overlap at any random point. A true redundancy is no less at the best.
    at_best = _blind_directions(objective, objective.r_factor(best.point), free)
    if all(len(each) > len(at_best) for each in blind):
        return None
    # At any one point a term may have died out, which makes its parameters idle there alone.
    free = np.mean([_involved(each) for each in blind], axis=0) >= 0.5
    if not free.any() or not all(len(_blind_directions(objective, r, free)) for r in r_factors):
        return None
    labels = np.array(model.layout.labels, dtype=object)
    return _unidentifiable(problem, model, list(labels[free]), "on any data like this")


def _free(model: NonlinearModel, objective: Residuals) -> Bools:
    """The parameters that are not held, and that derivatives can speak for."""
    free: Bools = objective.bounds[0] < objective.bounds[1]
    free[model.breakpoints] = False
    return free


def _silenced(model: NonlinearModel, objective: Residuals, best: LMResult) -> FitError | None:
    """Blame a bound that holds an amplitude at zero, if that leaves other parameters idle."""
    labels, point = np.array(model.layout.labels, dtype=object), best.point
    free = _free(model, objective)
    pinned = [j for j in model.linear if free[j] and point[j] == 0 and 0 in model.bounds[:, j]]
    idle = free & ~objective.r_factor(point)[:, :-1].any(axis=0) if pinned else free & False
    if not idle.any():
        return None
    return IdentifiabilityError(
        f"`bounds` holds {quoted(labels[pinned])} at 0, and so {quoted(labels[idle])} can have no "
        "effect. Widen the bound, or drop the term.",
        list(labels[idle]),
    )


def _degenerate(
    problem: Problem,
    model: NonlinearModel,
    objective: Residuals,
    best: LMResult,
    usual: Floats,
    verdict: str,
) -> FitError:
    """Blame the parameters that the data say nothing of at the best point."""
    labels, point = np.array(model.layout.labels, dtype=object), best.point
    free = (model.bounds[0] < point) & (point < model.bounds[1])
    r_factor = objective.r_factor(point)
    blind = _blind_directions(objective, r_factor, free)
    stderr = lengths(best.cov_factor) * np.sqrt(best.rss / problem.nobs)
    loose = free & (_involved(blind) | ~(stderr < 3 * np.abs(point)))
    growth = np.abs(point) / np.median(np.abs(usual), axis=0) if len(usual) else np.ones(len(point))
    # So far out, rounding error in the model may stop a fit that still looks well determined.
    erratic = free & ~loose & (np.abs(np.log(growth)) > np.log(_VERY_FAR)) & (point != 0)
    grown, shrunk = (loose | erratic) & (growth > _FAR), (loose | erratic) & (growth < 1 / _FAR)
    centres = [model.layout.slots[model.structure.places[n]] for n in model.structure.locations]
    shrunk[[*model.linear, *itertools.chain(*centres)]] = False  # these may well be zero
    off = grown | shrunk
    met = _meeting(model, point, free if off.any() else loose)
    if len(blind) and not (point[model.linear].all() and off.any()):
        return _unidentifiable(problem, model, list(labels[_involved(blind)]), "at the best fit")
    if not off.any():
        if met.any():
            return _unidentifiable(problem, model, list(labels[met]), "being equal at the best fit")
        return _stalled(labels, objective, best, loose)
    # Pull the furthest runaway back: whatever follows it is not determined.
    furthest = int(np.argmax(np.where(off, np.abs(np.log(growth)), 0)))
    if len(blind) and _pulled(objective, point, furthest, growth[furthest]).rss <= best.rss * _FLAT:
        return _unidentifiable(problem, model, list(labels[_involved(blind)]), "at the best fit")
    if off.sum() == 1 and shrunk[furthest] and 0 in model.bounds[:, furthest]:
        return ConvergenceError(
            f"The sum of squares keeps falling as `{labels[furthest]}` nears its bound, 0, where "
            "the model has no derivative by it. Hold it there, or close by, with `fixed=`."
        )
    refit = _pulled(objective, point, furthest, 2.0 if grown[furthest] else 0.5)
    loose |= met | (np.abs(refit.point - point) > 0.01 * np.abs(point))
    is_falling = grown & (point < 0)
    is_falling[model.linear] = False  # of an amplitude, it is the size that matters
    ways = [
        (grown & ~is_falling, "grow", " without bound"),
        (is_falling, "tend", " to minus infinity"),
        (shrunk, "shrink", " to zero"),
        (met & ~off, "meet", ""),
    ]
    moves = " and ".join(
        f"{listing(labels[which])} {verb}{'s' * int(which.sum() == 1)}{where}"
        for which, verb, where in ways
        if which.any()
    )
    determined = "" if (erratic & off).any() else _determined(labels, best, r_factor, loose, off)
    return ConvergenceError(
        f"{verdict}: the sum of squares keeps falling as {moves}{determined}. Use the "
        "simpler model that this tends to, add data where the curve bends, or hold a parameter "
        "with `fixed=` or `bounds=`."
    )


def _pulled(objective: Residuals, point: Floats, place: int, divisor: float) -> LMResult:
    """The fit with one parameter held at a fraction of its value."""
    back = point.copy()
    back[place] /= divisor
    return objective.holding(place, back).minimise(back, tuning.MEDIUM_FIT)


def _meeting(model: NonlinearModel, point: Floats, among: Bools) -> Bools:
    """The nonlinear parameters that have all but the same value as another, as two rates may."""
    values = np.where(among & (point != 0), point, np.nan)
    values[model.linear] = np.nan
    return np.asarray(np.isclose(values[:, None], values, rtol=_MATCH, atol=0).sum(axis=1) > 1)


def _stalled(labels: Floats, objective: Residuals, best: LMResult, loose: Bools) -> FitError:
    """Blame the edge of the model's domain, if the fit has come up against it."""
    for place, factor in itertools.product(range(min(len(labels), 32)), [1 - 1e-6, 1 + 1e-6]):
        nudged = best.point.copy()
        nudged[place] *= factor
        if not np.isfinite(objective.r_factor(np.clip(nudged, *objective.bounds))).all():
            return ConvergenceError(
                f"There is no best fit: the sum of squares keeps falling up to {labels[place]} = "
                f"{best.point[place]:.6g}, past which the model is undefined in some row. Keep it "
                "short of that with `bounds=`, or write the model for such rows too, with `pmax`."
            )
    vague = f" The data say little of {quoted(labels[loose])}." if loose.any() else ""
    return ConvergenceError(
        f"No optimum was reached: the sum of squares stopped falling at {best.rss:.6g}, where "
        f"its gradient is not zero.{vague} Try a simpler model, `bounds=` or another `start`."
    )


def _determined(labels: Floats, best: LMResult, r_factor: Floats, loose: Bools, off: Bools) -> str:
    """Name what the data do fix: a ratio, product, sum or difference, and other parameters."""
    point = best.point
    known = {labels[j]: point[j] for j in np.flatnonzero(~loose)}
    if off.sum() == 2:
        i, j = sorted(np.flatnonzero(off))
        first, second = r_factor[:, i], r_factor[:, j]
        trade = -(first @ second) / (second @ second)  # the change in j that makes up for one in i
        a, b, relative = point[i], point[j], trade * point[i] / point[j]
        forms = [("+", -trade, a + b), ("-", trade, a - b)]
        # Where a ratio is 1, a difference matches too, but has next to no effect of its own.
        least = _INVOLVED * best.progress["response_norm"] / np.linalg.norm(second)
        forms = [form for form in forms if abs(form[2]) >= least]
        for operator, measure, value in [*forms, ("/", relative, a / b), ("*", -relative, a * b)]:
            if abs(measure - 1) < _MATCH:
                known = {f"{labels[i]}{operator}{labels[j]}": value} | known
                break
    verb, values = "is" if len(known) == 1 else "are", (f"{value:.4g}" for value in known.values())
    return f", and only {listing(known)} {verb} determined ({listing(values)})" if known else ""


def _blind_directions(objective: Residuals, r_factor: Floats, free: Bools) -> Floats:
    """In rows, the directions in which the free parameters can move with no effect."""
    columns = np.nan_to_num(r_factor[:-1, :-1][:, free], posinf=0, neginf=0)
    norms = lengths(columns, axis=0)
    _, values, directions = np.linalg.svd(columns / np.where(norms > 1e-305, norms, 1))
    blind = np.zeros((np.count_nonzero(values < 10 / objective.most_inflation), len(free)))
    blind[:, free] = directions[len(values) - len(blind) :]
    return blind


def _involved(directions: Floats) -> Bools:
    return np.asarray(np.linalg.norm(directions, axis=0) > _INVOLVED)


def _unidentifiable(
    problem: Problem, model: NonlinearModel, labels: list[str], where: str
) -> IdentifiabilityError:
    names = [name for name in model.names if name in labels]
    if len(names) == 1:
        cause = f"The data say nothing of {quoted(names)}: it has no effect {where}."
        if model.layout.labels.index(names[0]) in model.breakpoints:
            cause += " The data may show no break."
    else:
        cause = (
            f"The data cannot tell {quoted(names, 12)} apart: {where}, a change in one is made up "
            "for by the rest."
        )
    source = problem.table.source
    unused = [column for column in source.positions if column not in model.roles.columns]
    hints = "".join(
        f" `{guess.name}` is not a column, so it was read as a parameter.{hint} {source.header()}"
        for guess in model.roles.guessed
        if guess.name in names and (hint := suggestion(guess.name, unused))
    )
    return IdentifiabilityError(
        f'{cause}{hints} Hold one at a value of your choice, as in fixed={{"{names[-1]}": ...}}, '
        "or write the model with fewer parameters.",
        names,
    )
