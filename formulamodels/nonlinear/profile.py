"""Profile intervals: how far each parameter can be held from its estimate, the others refitted."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.residuals import Cells, LMResult, Residuals
from formulamodels.parallel import with_progress

_TOLERANCE = 1e-8  # on the profile t statistic
_ROUGH = 1e-13  # the share of the sum of squares that a refit may leave to gain
_RETRIES = 2
_FAR = 1e3  # standard errors: out here a flat profile stays flat, and a cliff is overflow
_OPEN = 1e9  # standard errors from the estimate: a profile that is still low there stays so


class ProfilePoint(NamedTuple):
    """A point on a profile: the held value, the profile t statistic, and the refit."""

    value: float
    tau: float
    point: Floats
    converged: bool = True


class Goal(NamedTuple):
    """The profile t statistic at an interval's end, and how nearly it can be met."""

    reach: float
    tolerance: float


# Asks for a refit from a start, is sent its sounding, and returns the interval's end.
Walk = Generator[Floats, ProfilePoint, float]


def profile_ends(
    objective: Residuals, best: LMResult, places: list[int], scale: float, reach: float
) -> tuple[Floats, LMResult | None]:
    """Where the profile t statistic of each of `places` is `reach`, and any better point met.

    All the walks take their next step together, in one call of the compiled loop.
    """
    if (cells := objective.cells) and objective.r_factor_at is None and _share_nothing(cells):
        return _ends_by_cell(objective, best, places, scale, reach)
    cov_factor = best.cov_factor
    if np.isnan(
        cov_factor
    ).any():  # a parameter at its bound has a profile too, and needs a first step
        held = objective.bounds[0] == objective.bounds[1]
        unbounded = replace(
            objective, bounds=np.where(held, objective.bounds, [[-np.inf], [np.inf]])
        )
        cov_factor = np.nan_to_num(unbounded.evaluate_at(best.point).cov_factor)
    ends, better = np.empty((len(places), 2)), None
    goal = Goal(reach, _TOLERANCE + _ROUGH * best.rss / scale**2)
    walks = {
        (row, side): _walk(
            best.point, cov_factor * scale, place, objective.bounds[side, place], side, goal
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
                tau, converged = math.sqrt(max(rise, 0)), refit.progress["stop"] == Stop.CONVERGED
                reached = ProfilePoint(float(start[place]), tau, refit.point, converged)
                starts[key] = walks[key].send(reached)
            except StopIteration as stop:
                ends[key] = stop.value
                del starts[key]
    return ends, better


def _share_nothing(cells: Cells) -> bool:
    return len(np.unique(cells.columns)) == cells.columns.size


def _ends_by_cell(
    objective: Residuals, best: LMResult, places: list[int], scale: float, reach: float
) -> tuple[Floats, LMResult | None]:
    """Where groups share no parameter, a profile needs only its own group's rows."""
    assert objective.cells is not None
    ends, point = np.empty((len(best.point), 2)), best.point.copy()
    for cell, columns in with_progress(enumerate(objective.cells.columns), None, "profile"):
        rows = objective.cell(cell)
        own = np.flatnonzero(np.isin(columns, places))
        fit = rows.evaluate_at(point[columns])
        ends[columns[own]], better = profile_ends(rows, fit, own.tolist(), scale, reach)
        point[columns] = point[columns] if better is None else better.point
    is_better = (point != best.point).any()
    return ends[places], objective.evaluate_at(point) if is_better else None


def _refit(objective: Residuals, starts: Floats, held: list[int]) -> list[LMResult]:
    settings, jobs = Settings(100, varpro=True, ftol=_ROUGH), np.arange(len(starts))
    if not objective.is_plain:
        each = (
            objective.holding(j, start).minimise(start, settings)
            for j, start in zip(held, starts, strict=True)
        )
        return list(with_progress(each, len(held), "profile"))
    bounds = objective.bounds[None].repeat(len(starts), axis=0)
    bounds[jobs, :, held] = starts[jobs, held, None]
    return list(
        map(objective.minimise_batch(starts, settings, bounds=bounds).one, range(len(jobs)))
    )


def _walk(
    best: Floats, cov_factor: Floats, place: int, bound: float, side: int, goal: Goal
) -> Walk:
    """Step away from the estimate until the profile passes its goal, and then close in on it."""
    reach, tolerance = goal
    estimate, way, stderr = (
        float(best[place]),
        2 * side - 1,
        math.hypot(*cov_factor[place].tolist()),
    )
    usable = 0 < stderr < math.inf
    unit = stderr if usable else abs(estimate) / 100 or 1.0
    trace = cov_factor @ (cov_factor[place] / unit) / unit if usable else np.zeros(len(best))
    inner = last = ProfilePoint(estimate, 0.0, best)
    outer, value, retries = None, estimate + way * 0.7 * reach * unit, _RETRIES
    for _ in range(200):
        # Much changes at zero, and on its far side lie other models, so approach it by steps.
        if value * math.copysign(1, inner.value) <= 0 and abs(inner.value) > abs(estimate) / 50:
            value = inner.value / 8
        value = min(value, bound) if side else max(value, bound)
        ahead = inner.point + trace * (value - inner.value)
        starts = [np.where(ahead * np.sign(inner.point) > 0, ahead, inner.point), inner.point, best]
        # A refit may stray, or stick where another parameter has run off. After a cliff, it did.
        trusted = 1.5 * reach if retries == _RETRIES else reach
        here = yield from _profile_point(starts, place, value, reach, trusted)
        if abs(here.tau - reach) < tolerance or (here.tau < reach and value == bound):
            return value
        distance = abs(value - estimate) / unit
        if here.tau > reach:
            outer = here
        elif outer is None and (
            distance > _OPEN or (distance > _FAR and abs(here.tau - inner.tau) < 1e-7)
        ):
            return float(bound)
        elif value != inner.value:
            inner, trace = here, (here.point - inner.point) / (value - inner.value)
        if outer is not None and abs(outer.value - inner.value) < 1e-9 * unit * distance:
            # A cliff: the model's edge, or else a refit that strayed, which a nearer start mends.
            if not retries:
                return float(bound) if distance > _FAR else inner.value
            outer, retries = None, retries - 1
        value, last = _next_value(estimate, inner, outer, last, here, reach), here
    return inner.value


def _profile_point(
    starts: list[Floats], place: int, value: float, reach: float, trusted: float
) -> Generator[Floats, ProfilePoint, ProfilePoint]:
    """Refit from each start in turn, until one stays below `reach` or converges below `trusted`."""
    points = []
    for start in starts:
        here = yield np.where(np.arange(len(start)) == place, value, start)
        points.append(here)
        if here.tau <= reach or (here.converged and here.tau <= trusted):
            break
    return min(points, key=lambda reached: reached.tau)


def _next_value(
    estimate: float,
    inner: ProfilePoint,
    outer: ProfilePoint | None,
    last: ProfilePoint,
    here: ProfilePoint,
    reach: float,
) -> float:
    """The secant's guess, if it is within the bracket or a fair stride beyond the last point."""
    rise = here.tau - last.tau
    guess = here.value + (reach - here.tau) * (here.value - last.value) / rise if rise else math.nan
    limit = outer.value if outer else estimate + 4 * (inner.value - estimate)
    if min(inner.value, limit) < guess < max(inner.value, limit):
        return guess
    return (inner.value + limit) / 2 if outer else limit
