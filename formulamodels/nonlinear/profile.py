"""Profile intervals: how far each parameter can be held from its estimate, the others refitted.

The profile t statistic is tau = sqrt(RSS with the parameter held - least RSS) / sigma, and an
interval ends where it reaches Student's t (Bates and Watts, 1988, "Nonlinear Regression Analysis
and Its Applications", chapter 6). R interpolates between a few points, and we solve for the ends.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from formulamodels.arrays import Bools, Floats, lengths
from formulamodels.linalg.qr import qr_update
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.profile_walk import Goal, ProfilePoint, Walk, walk, walk_past_infinity
from formulamodels.nonlinear.residuals import LMResult, Residuals
from formulamodels.parallel import with_progress

_TOLERANCE = 1e-8  # on the profile t statistic
_REFIT = Settings(max_iter=100, varpro=True, ftol=1e-13)
_BETTER = 1e-4  # error variances: a refit that is lower by this beats the estimate
_WALKS_AT_ONCE = 128  # each keeps its refits, so this bounds the memory
_TABLE_STEPS = 8  # on each side of the estimate
_TABLE_REACH = 4  # times Wald's interval: how far a table follows an open profile
# A derived quantity is tied to its held value this many times more tightly than the data tie it.
# That widens its interval by the share 1/(2 * 1000²).
_STIFFNESS = 1e3
# With many groups, one of them hardly moves the shared parameters, and the other groups' sum of
# squares is then as good as quadratic in those. This is the most that it may move them, in standard
# errors; the ends then differed from exact ones by under 1e-4 of the interval in simulations.
_SMALL_SHIFT = 0.25
_MANY_GROUPS = 50

Key = TypeVar("Key", bound=Hashable)
# Gives a function of the parameters at a point, and its gradient.
Derived: TypeAlias = Callable[[Floats], tuple[float, Floats]]


class Intervals(NamedTuple):
    """A row of `ends` for each parameter, and any point met that is `better` than the estimate.

    `gaps` has the values to leave out of an interval that goes on through infinity, and else NaN.
    """

    ends: Floats
    gaps: Floats
    better: LMResult | None


class Profiler:
    """The profiles of one optimum, `best`. `scale` is the SD of an error with weight 1."""

    def __init__(self, objective: Residuals, best: LMResult, scale: float) -> None:
        self.objective, self.best, self.scale = objective, best, scale
        self.better: LMResult | None = None
        cov_factor = best.cov_factor
        if np.isnan(cov_factor).any():  # a parameter at its bound has a profile too
            is_held = objective.bounds[0] == objective.bounds[1]
            freed = np.where(is_held, objective.bounds, [[-np.inf], [np.inf]])
            cov_factor = replace(objective, bounds=freed).evaluate_at(best.point).cov_factor
        self.cov_factor = np.nan_to_num(cov_factor) * scale
        self.stderr = lengths(self.cov_factor)

    def intervals(self, places: Sequence[int], tau: float) -> Intervals:
        """Where the profile t statistic of the parameters at these `places` is `tau`."""
        ends, gaps = np.full((2, len(self.best.point), 2), np.nan)
        self._by_group(places, tau, ends, gaps)
        rest = [place for place in places if np.isnan(ends[place, 0])]
        for first in range(0, len(rest), _WALKS_AT_ONCE // 2):
            self._walk_all(rest[first : first + _WALKS_AT_ONCE // 2], tau, ends, gaps)
        return Intervals(ends[list(places)], gaps[list(places)], self.better)

    def table(self, place: int, tau: float) -> list[ProfilePoint]:
        """Evenly spaced points on each side of the estimate, as far as `tau`, which gets a sign."""
        estimate = float(self.best.point[place])
        points = [ProfilePoint(estimate, 0.0, self.best.point)]
        ends, visited = self._run(self._walks([place], tau), lambda key: place)
        for (_, side), end in ends.items():
            way = 2 * side - 1
            if not math.isfinite(end):
                end = estimate + way * _TABLE_REACH * tau * self.stderr[place]
            if end == estimate:
                continue
            values = np.linspace(estimate, end, _TABLE_STEPS + 1)[1:]
            known = [points[0], *(point for point in visited[place, side] if point.converged)]
            starts = np.array([min(known, key=lambda p: abs(p.value - v)).point for v in values])
            starts[:, place] = values
            refits = self._refit(starts, [place] * len(starts))
            points += [refit._replace(tau=way * refit.tau) for refit in refits]
        return sorted(points, key=lambda point: point.value)

    def of_derived(self, function: Derived) -> Profiler | None:
        """The profiles of a problem with one more parameter, the last, that equals `function`.

        One more residual ties the two together, so this is the quadratic penalty method. A
        function that does not depend on the estimates has no profile.
        """
        objective, size = self.objective, len(self.best.point)
        value, gradient = function(self.best.point)
        stderr = math.hypot(*(gradient @ self.cov_factor))
        if not 0 < stderr < math.inf:
            return None
        weight = _STIFFNESS * self.scale / stderr

        def r_factor(point: Floats) -> Floats:
            value, gradient = function(point[:-1])
            rows = np.empty((size + 2, size + 2))
            rows[:-1] = np.insert(objective.r_factor(point[:-1]), size, 0.0, axis=1)
            rows[-1] = weight * np.array([*gradient, -1.0, point[-1] - value])
            return qr_update([rows], size + 2)

        bounds = np.column_stack([objective.bounds, [-np.inf, np.inf]])
        tied = replace(objective, bounds=bounds, cells=None).reduced_by(r_factor)
        return Profiler(tied, tied.evaluate_at(np.append(self.best.point, value)), self.scale)

    def _walk_all(self, places: Sequence[int], tau: float, ends: Floats, gaps: Floats) -> None:
        """Set the rows of `ends` and `gaps` for these places."""
        found, visited = self._run(self._walks(places, tau), lambda key: key[0])
        for key, end in found.items():
            ends[key] = end
        is_unbounded = np.isinf(self.objective.bounds[0]) & np.isinf(self.objective.bounds[1])
        onward = {
            place: walk_past_infinity(
                visited[place, side], self.stderr, place, ends[place, 1 - side], self._goal(tau)
            )
            for place, side in found
            if is_unbounded[place] and np.isinf(ends[place]).tolist() == [not side, side]
        }
        for place, other_end in self._run(onward, lambda place: place)[0].items():
            if not math.isnan(other_end):
                end = ends[place, np.isfinite(ends[place])][0]
                gaps[place] = sorted([end, other_end]) if other_end != end else np.nan
                ends[place] = -np.inf, np.inf

    def _goal(self, tau: float) -> Goal:
        return Goal(tau, _TOLERANCE + _REFIT.ftol * self.best.rss / self.scale**2)

    def _walks(self, places: Sequence[int], tau: float) -> dict[tuple[int, int], Walk]:
        """A walk for each place and side."""
        point, goal, walks = self.best.point, self._goal(tau), {}
        for place in places:
            unit = float(self.stderr[place])
            if 0 < unit < math.inf:
                slopes = self.cov_factor @ (self.cov_factor[place] / unit) / unit
            else:
                unit, slopes = abs(float(point[place])) / 100 or 1.0, np.zeros(len(point))
            for side, bound in enumerate(self.objective.bounds[:, place].tolist()):
                walks[place, side] = walk(point, slopes, place, (2 * side - 1) * unit, bound, goal)
        return walks

    def _run(
        self, walks: Mapping[Key, Walk], place_of: Callable[[Key], int]
    ) -> tuple[dict[Key, float], dict[Key, list[ProfilePoint]]]:
        """Let all the walks take each step together. Gives their ends, and where each has been."""
        ends: dict[Key, float] = {}
        visited: dict[Key, list[ProfilePoint]] = defaultdict(list)
        replies: dict[Key, ProfilePoint | None] = dict.fromkeys(walks)
        for _ in with_progress(itertools.count(), None, "profile"):
            starts = {}
            for key, reply in replies.items():
                try:
                    starts[key] = next(walks[key]) if reply is None else walks[key].send(reply)
                except StopIteration as stop:
                    ends[key] = stop.value
            if not starts:
                break
            refits = self._refit(np.array(list(starts.values())), list(map(place_of, starts)))
            replies = dict(zip(starts, refits, strict=True))
            for key, refit in zip(starts, refits, strict=True):
                visited[key].append(refit)
        return ends, visited

    def _refit(self, starts: Floats, places: list[int]) -> list[ProfilePoint]:
        """Refit from each start, with the parameter at its place held."""
        jobs = np.arange(len(starts))
        values = starts[jobs, places]
        bounds = self.objective.bounds[None].repeat(len(starts), axis=0)
        bounds[jobs, :, places] = values[:, None]
        refits = self.objective.minimise_batch(starts, _REFIT, bounds=bounds)
        rises = (refits.progress["rss"] - self.best.rss) / self.scale**2
        lowest = refits.one(int(rises.argmin()))
        if rises.min() < -_BETTER and (self.better is None or lowest.rss < self.better.rss):
            self.better = lowest
        taus = np.sqrt(rises.clip(0)).tolist()
        converged = (refits.progress["stop"] == Stop.CONVERGED).tolist()
        return list(map(ProfilePoint, values.tolist(), taus, refits.points, converged))

    def _by_group(self, places: Sequence[int], tau: float, ends: Floats, gaps: Floats) -> None:
        """Profile a group's own parameters on its own rows, where the other groups allow that."""
        objective, point = self.objective, self.best.point
        if objective.cells is None or objective.r_factor_at is not None:
            return
        columns = objective.cells.columns
        is_shared = (columns == columns[0]).all(axis=0)
        own, shared = np.flatnonzero(~is_shared), columns[0, is_shared]
        if len(np.unique(columns[:, own])) < columns[:, own].size:
            return  # the groups are crossed
        if len(shared) and (len(columns) < _MANY_GROUPS or np.isnan(self.best.cov_factor).any()):
            return
        cells = [objective.cell(cell) for cell in range(len(columns))]
        if len(shared):
            cells = _with_other_groups(cells, point[columns], is_shared)
        wanted, improved = np.isin(columns, places) & ~is_shared, point.copy()
        for cell, rows in with_progress(enumerate(cells), len(cells), "profile"):
            alone = Profiler(rows, rows.evaluate_at(point[columns[cell]]), self.scale)
            shift = tau * _correlation(alone.cov_factor[own], alone.cov_factor[is_shared])
            if shift < _SMALL_SHIFT:
                found = alone.intervals(np.flatnonzero(wanted[cell]).tolist(), tau)
                ends[columns[cell, wanted[cell]]] = found.ends
                gaps[columns[cell, wanted[cell]]] = found.gaps
                if found.better is not None:
                    improved[columns[cell, own]] = found.better.point[own]
        if (improved != point).any():
            self.better = objective.evaluate_at(improved)


def _correlation(first: Floats, second: Floats) -> float:
    """The largest correlation between two sets of estimates, given rows of a covariance factor."""
    if not second.size:
        return 0.0
    bases = [np.linalg.qr(rows.T)[0] for rows in (first, second)]
    return float(np.linalg.norm(bases[0].T @ bases[1], 2))


def _with_other_groups(cells: list[Residuals], points: Floats, is_shared: Bools) -> list[Residuals]:
    """Give each group a few more rows, which stand for all the others, linearised at `points`.

    Those rows are the R factor of the other groups' [J r], with their own parameters eliminated.
    """
    count = int(is_shared.sum()) + 1
    order = [*np.flatnonzero(~is_shared), *np.flatnonzero(is_shared), len(is_shared)]
    r_factors = np.array([rows.r_factor(point) for rows, point in zip(cells, points, strict=True)])
    corners = np.asarray(np.linalg.qr(r_factors[:, :, order], mode="r"))[:, -count:, -count:]
    before = np.zeros((len(cells), count, count))  # the R factor of all earlier groups
    after = np.zeros((len(cells), count, count))
    for cell in range(1, len(cells)):
        before[cell] = qr_update([before[cell - 1], corners[cell - 1]], count)
        after[-cell - 1] = qr_update([after[-cell], corners[-cell]], count)
    others = np.zeros((len(cells), count, len(order)))
    others[:, :, order[-count:]] = np.linalg.qr(np.hstack([before, after]), mode="r")

    def extended(rows: Residuals, origin: Floats, more: Floats) -> Residuals:
        def r_factor(point: Floats) -> Floats:
            moved = more.copy()
            moved[:, -1] -= more[:, :-1] @ (point - origin)
            return qr_update([rows.r_factor(point), moved], len(order))

        return rows.reduced_by(r_factor)

    return list(map(extended, cells, points, others))
