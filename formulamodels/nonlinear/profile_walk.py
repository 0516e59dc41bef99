"""Find one end of a profile interval: step out until the profile passes its goal, then close in.

A walk is a generator. It yields the start of each refit that it needs, and is sent the result, so
that the refits of many walks can be made in one batch. The root is found by the secant method,
safeguarded by bisection.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple, TypeAlias

import numpy as np

from formulamodels.arrays import Floats

# Distances are in standard errors. All these were tuned on simulated textbook curves.
_FIRST_STEP = 0.7  # of the way to Wald's end
_GROWTH = 4  # times as far from the estimate, at most, in one step
_FAR = 1e3  # out here a flat profile stays flat, and a cliff is overflow
_OPEN = 1e9  # a profile that is still low here stays so
_FLAT = 1e-7  # a change in the profile t statistic that counts as none
_CLIFF = 1e-9  # the relative width of a bracket in which the profile has jumped
_RETRIES = 2  # from nearer starts, before a cliff is believed
_TRUSTED = 1.5  # times the goal: a refit that converges below this has not strayed
_TOWARD_ZERO, _NEAR_ZERO = 1 / 8, 1 / 50  # a step, and how near it gets before zero is crossed
_MOST_STEPS = 200
_SAME = 0.1  # of its size and standard error: a parameter that differs by less has not moved


class ProfilePoint(NamedTuple):
    """A point on a profile: the held value, the profile t statistic, and the refit."""

    value: float
    tau: float
    point: Floats
    converged: bool = True


class Goal(NamedTuple):
    """The profile t statistic at an interval's end, and how nearly it can be met."""

    tau: float
    tolerance: float


Walk: TypeAlias = Generator[Floats, ProfilePoint, float]


def walk(best: Floats, slopes: Floats, place: int, unit: float, bound: float, goal: Goal) -> Walk:
    """Go from `best` toward a `bound`, and return the interval's end.

    `unit` is a standard error of the parameter at `place`, with the sign of the way to go. `slopes`
    are how the other parameters follow it at first.
    """
    estimate = float(best[place])
    inner = last = ProfilePoint(estimate, 0.0, best)
    outer: ProfilePoint | None = None
    value, retries = estimate + _FIRST_STEP * goal.tau * unit, _RETRIES
    for _ in range(_MOST_STEPS):
        # Much changes at zero, and on its far side lie other models, so approach it by steps.
        crosses_zero = value * math.copysign(1, inner.value) <= 0
        if crosses_zero and abs(inner.value) > _NEAR_ZERO * abs(estimate):
            value = _TOWARD_ZERO * inner.value
        value = min(value, bound) if unit > 0 else max(value, bound)
        ahead = inner.point + slopes * (value - inner.value)
        starts = [np.where(ahead * np.sign(inner.point) > 0, ahead, inner.point), inner.point, best]
        # A refit may stray, or stick where another parameter has run off. After a cliff, it did.
        trusted = _TRUSTED * goal.tau if retries == _RETRIES else goal.tau
        here = yield from _lowest_refit(starts, place, value, goal.tau, trusted)
        if abs(here.tau - goal.tau) < goal.tolerance or (here.tau < goal.tau and value == bound):
            return value

        distance = abs((value - estimate) / unit)
        is_flat = distance > _FAR and abs(here.tau - inner.tau) < _FLAT
        if here.tau > goal.tau:
            outer = here
        elif outer is None and (is_flat or distance > _OPEN):
            return bound
        elif value != inner.value:
            inner, slopes = here, (here.point - inner.point) / (value - inner.value)
        if outer is not None and abs(outer.value - inner.value) < _CLIFF * abs(unit) * distance:
            # A cliff: the model's edge, or else a refit that strayed, which a nearer start mends.
            if not retries:
                return bound if distance > _FAR else inner.value
            outer, retries = None, retries - 1
        value, last = _next_value(estimate, inner, outer, last, here, goal.tau), here
    return inner.value


def walk_past_infinity(
    visited: list[ProfilePoint], stderr: Floats, place: int, end: float, goal: Goal
) -> Walk:
    """Follow a profile that is open on one side back from the other side's infinity.

    As Ki grows, V/(1 + x/Ki) tends to V, and it does the same as -Ki grows. So if the profile is
    low at one infinity, it is low at the other too. This returns where it rises again, on the way
    to the interval's finite `end`, or NaN if the confidence set does not go on. It goes on only if
    the other parameters stay as they are: V*x/(K + x) with V and K both negative is another model.

    `visited` are the points of the walk that found the open side.
    """
    low = [point for point in visited if point.tau < goal.tau]
    far = _FAR * (abs(end) + stderr[place])
    near = min(low, key=lambda point: abs(abs(point.value) - far), default=None)
    if near is None or near.value == 0:
        return math.nan
    # In the reciprocal the profile is smooth, so the others can be carried on along a line. A
    # derived ratio needs that, since its divisor must change sign.
    starts, inner = (
        [near.point],
        min(low, key=lambda point: abs(point.value - near.value / _GROWTH)),
    )
    if inner.value != near.value:
        starts.append(
            near.point + (near.point - inner.point) * 2 * inner.value / (near.value - inner.value)
        )
    beyond = yield from _lowest_refit(starts, place, -near.value, goal.tau, goal.tau)
    has_moved = np.abs(beyond.point - near.point) > _SAME * (np.abs(near.point) + stderr)
    has_moved[place] = False
    if not beyond.tau < goal.tau or has_moved.any():
        return math.nan
    # Zero is as far as it can go, unless the interval already reaches past zero.
    bound = end * (1 + _NEAR_ZERO) if end * near.value < 0 else 0.0
    other_end = yield from walk(beyond.point, 0 * stderr, place, near.value, bound, goal)
    if other_end == bound:
        return end if bound else 0.0
    is_mirror_image = math.isclose(other_end, -end, rel_tol=_NEAR_ZERO**2)  # as for K in K^2
    return math.nan if is_mirror_image else other_end


def _lowest_refit(
    starts: list[Floats], place: int, value: float, goal: float, trusted: float
) -> Generator[Floats, ProfilePoint, ProfilePoint]:
    """Refit from each start in turn, until one stays below `goal` or converges below `trusted`."""
    points = []
    for start in starts:
        here = yield np.where(np.arange(len(start)) == place, value, start)
        points.append(here)
        if here.tau <= goal or (here.converged and here.tau <= trusted):
            break
    return min(points, key=lambda reached: reached.tau)


def _next_value(
    estimate: float,
    inner: ProfilePoint,
    outer: ProfilePoint | None,
    last: ProfilePoint,
    here: ProfilePoint,
    goal: float,
) -> float:
    """The secant's guess, if it is within the bracket or a fair step beyond the last point."""
    rise = here.tau - last.tau
    guess = here.value + (goal - here.tau) * (here.value - last.value) / rise if rise else math.nan
    limit = outer.value if outer else estimate + _GROWTH * (inner.value - estimate)
    if min(inner.value, limit) < guess < max(inner.value, limit):
        return guess
    return (inner.value + limit) / 2 if outer else limit
