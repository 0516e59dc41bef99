"""Profile intervals: how far each parameter can be held from its estimate, the others refitted."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.kernels.nonlinear.layout import Settings
from formulamodels.parallel import with_progress
from formulamodels.solvers.nonlinear import Descent, Objective

_TOLERANCE = 1e-8  # on the profile t statistic
_ROUGH = 1e-13  # the share of the sum of squares that a refit may leave to gain
_OPEN = 1e9  # standard errors from the estimate: a profile that is still low there stays so


class Sounding(NamedTuple):
    """A point on a profile: the held value, the profile t statistic, and the refit."""

    value: float
    tau: float
    point: Floats


class Goal(NamedTuple):
    """The profile t statistic at an interval's end, and how nearly it can be met."""

    reach: float
    tolerance: float


# Asks for a refit from a start, is sent its sounding, and returns the interval's end.
Walk = Generator[Floats, Sounding, float]


def profile_ends(
    objective: Objective, best: Descent, places: list[int], scale: float, reach: float
) -> tuple[Floats, Descent | None]:
    """Where the profile t statistic of each of `places` is `reach`, and any better point met.

    All the walks take their next step together, in one call of the compiled loop.
    """
    root = best.root
    if np.isnan(root).any():  # a parameter at its bound has a profile too, and needs a first step
        held = objective.bounds[0] == objective.bounds[1]
        unbounded = replace(
            objective, bounds=np.where(held, objective.bounds, [[-np.inf], [np.inf]])
        )
        root = np.nan_to_num(unbounded.descend(best.point, Settings(0)).root)
    ends, better = np.empty((len(places), 2)), None
    goal = Goal(reach, _TOLERANCE + _ROUGH * best.rss / scale**2)
    walks = {
        (row, side): _walk(
            best.point, root * scale, place, objective.bounds[side, place], side, goal
        )
        for row, place in enumerate(places)
        for side in (0, 1)
    }
    starts = {key: next(walk) for key, walk in walks.items()}
    for _ in with_progress(iter(lambda: bool(starts), False), None, "profile"):
        which = [places[row] for row, _ in starts]
        refits = _refit(objective, np.array(list(starts.values())), which)
        for (key, start), place, refit in zip(list(starts.items()), which, refits, strict=True):
            rise = (refit.rss - best.rss) / scale**2
            if rise < -1e-4 and (better is None or refit.rss < better.rss):
                better = refit
            try:
                sounding = Sounding(float(start[place]), math.sqrt(max(rise, 0)), refit.point)
                starts[key] = walks[key].send(sounding)
            except StopIteration as stop:
                ends[key] = stop.value
                del starts[key]
    return ends, better


def _refit(objective: Objective, starts: Floats, held: list[int]) -> list[Descent]:
    settings, jobs = Settings(100, projecting=True, rough=_ROUGH), np.arange(len(starts))
    if not objective.is_plain:
        each = (
            objective.holding(j, start).descend(start, settings)
            for j, start in zip(held, starts, strict=True)
        )
        return list(with_progress(each, len(held), "profile"))
    bounds = objective.bounds[None].repeat(len(starts), axis=0)
    bounds[jobs, :, held] = starts[jobs, held, None]
    return list(map(objective.descend_each(starts, settings, bounds=bounds).one, range(len(jobs))))


def _walk(best: Floats, root: Floats, place: int, bound: float, side: int, goal: Goal) -> Walk:
    """Step away from the estimate until the profile passes its goal, and then close in on it."""
    reach, tolerance = goal
    estimate, way, variance = float(best[place]), 2 * side - 1, float(root[place] @ root[place])
    usable = 0 < variance < math.inf
    unit = math.sqrt(variance) if usable else abs(estimate) / 100 or 1.0
    trace = root @ root[place] / variance if usable else np.zeros(len(best))
    inner = last = Sounding(estimate, 0.0, best)
    outer, value, retries = None, estimate + way * 0.7 * reach * unit, 2
    for _ in range(200):
        # Much changes at zero, and on its far side lie other models, so approach it by steps.
        if value * inner.value <= 0 and abs(inner.value) > abs(estimate) / 50:
            value = inner.value / 8
        value = min(value, bound) if side else max(value, bound)
        start = inner.point + trace * (value - inner.value)
        start = np.where(start * inner.point > 0, start, inner.point)
        start[place] = value
        here = yield start
        if abs(here.tau - reach) < tolerance or (here.tau < reach and value == bound):
            return value
        distance = abs(value - estimate) / unit
        if here.tau > reach:
            outer = here
        elif outer is None and (
            distance > _OPEN or (distance > 1e3 and abs(here.tau - inner.tau) < 1e-7)
        ):
            return float(bound)
        elif value != inner.value:
            inner, trace = here, (here.point - inner.point) / (value - inner.value)
        if outer is not None and abs(outer.value - inner.value) < 1e-9 * unit * distance:
            # A cliff: the model's edge, or else a refit that strayed, which a nearer start mends.
            if not retries:
                break
            outer, retries = None, retries - 1
        value, last = _next_value(estimate, inner, outer, last, here, reach), here
    return inner.value


def _next_value(
    estimate: float,
    inner: Sounding,
    outer: Sounding | None,
    last: Sounding,
    here: Sounding,
    reach: float,
) -> float:
    """The secant's guess, if it is within the bracket or a fair stride beyond the last point."""
    rise = here.tau - last.tau
    guess = here.value + (reach - here.tau) * (here.value - last.value) / rise if rise else math.nan
    limit = outer.value if outer else estimate + 4 * (inner.value - estimate)
    if min(inner.value, limit) < guess < max(inner.value, limit):
        return guess
    return (inner.value + limit) / 2 if outer else limit
