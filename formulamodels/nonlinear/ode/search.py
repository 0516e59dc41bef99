"""Find the best fit of a system with no start values: a multistart at a rough tolerance.

Each round draws candidates by dimensional analysis, keeps those that fit best, and runs short fits
from them. Half of these begin on a growing window of time, which keeps an oscillation in phase.
Most run in the logarithms of positive parameters. The rest begin with mixed signs and may change
them. Later rounds draw more widely, and around the best fit so far, and choose the mixed signs by
short fits to early rows.

The constants were tuned on `ode.json` and on the problems in `benchmarks/ode_problems.py`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.errors import FitError, warn
from formulamodels.formula.tree import names_in
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.ode.diagnosis import why_undefined
from formulamodels.nonlinear.ode.kernels.layout import EXPERIMENT
from formulamodels.nonlinear.ode.log_descent import descend, sums_of_squares
from formulamodels.nonlinear.ode.residuals import ROUGH, OdeResiduals
from formulamodels.nonlinear.ode.scales import Scales, logarithms_in
from formulamodels.nonlinear.ode.tape import Compiled
from formulamodels.nonlinear.residuals import LMResults, Residuals
from formulamodels.nonlinear.structure import Structure
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem

_MOST_ROWS, _MOST_EXPERIMENTS = 600, 24  # a larger table is thinned to these
_DRAWS = 8  # for each short fit
_POSITIVE, _SIGNED = 8, 4  # short fits in a round
_SPREADS = (1.0, 2.0, 3.5, 6.0)  # of the draws' logarithms, by round
_WINDOWS = (0.125, 0.25, 0.5)  # shares of the rows
_ON_A_WINDOW, _ON_ALL_ROWS = Settings(6, ftol=1e-2), Settings(25, ftol=1e-3)
_WITH_FREE_SIGNS = Settings(8, ftol=1e-4)
_SAME = 1e-3  # short fits whose sums of squares are as near as this have found one optimum
_ALIKE = 0.05  # and so have those whose estimates differ by a smaller share
_MARGIN = 2 * tuning.LIMIT_MARGIN  # in error variances: an end that is worse has no chance
_GOOD, _FAIR, _NO_PATTERN = 0.3, 0.5, 1.5  # of a `Misfit`
# What ends a search: pairs of how many short fits reached the best, and rounds without a gain.
_IF_GOOD, _IF_FAIR, _IF_NOISE, _IF_POOR = [(3, 0), (2, 1)], [(8, 0), (3, 2)], [(3, 3)], [(3, 8)]
_CONFIRMED = 3  # a search that is cut off with fewer hits is unsure
_NEARBY, _KEPT = 4, 0.6  # short fits near the best, and the share of its values that each keeps
_MOST_ROUNDS = 40
_MOST_WORK = 2e9  # in operations: some seconds. A search that is unsure may take twice this


@dataclass(frozen=True, eq=False)
class Searcher:
    """The search for one system. Its chance is seeded, so a problem always gives the same fit."""

    compiled: Compiled

    def run(self, rows: Residuals, start: Floats, seeds: Floats | None = None) -> LMResults:
        """The ends of the best short fits. `start` is NaN where not given. `seeds` are optima."""
        search = _Search(self.compiled, rows, start)
        if seeds is not None and len(seeds):
            search.add(search.short_fits(seeds, np.zeros(seeds.shape, bool), []))
        for number in with_progress(range(_MOST_ROUNDS), _MOST_ROUNDS, "searching"):
            search.add_round(number)
            if search.is_done:
                return search.contenders()
            if search.rows.work > _MOST_WORK * (1 if search.hits >= _CONFIRMED else 2):
                break
        if search.hits < _CONFIRMED and np.isfinite(search.found.progress["rss"][0]):
            warn(
                f"The search is unsure: only {search.hits} of its {len(search.found.points)} "
                "starts reached the best fit that it found, so a better one may exist. Give "
                "`start` or `bounds` for the parameters whose size you know."
            )
        return search.contenders()

    def usual_points(self, rows: Residuals) -> Floats:
        """Some points at which the model is of the data's scale."""
        search = _Search(self.compiled, rows, np.full(rows.bounds.shape[1], np.nan))
        draws = [
            search.draw(_DRAWS * _SIGNED, _SPREADS[0], search.known, signed)
            for signed in (False, True)
        ]
        points = search.best_of(np.concatenate(draws), _SIGNED)
        return points[np.isfinite(sums_of_squares(search.rows, points))]

    def undefined(self, problem: Problem, point: Floats, searched: bool) -> FitError:
        """Say where the solution ends at a point, and why."""
        return why_undefined(problem, point, searched)


class SystemStructure(Structure):
    """What the multistart knows of a system: its search, and how to choose among twins."""

    def __init__(self, compiled: Compiled) -> None:
        equations = compiled.equations
        super().__init__(equations.parameters, searcher=Searcher(compiled))
        self.signless = logarithms_in(equations)
        # Of two steps that can be exchanged, the earlier is the faster, as absorption usually is.
        states, rates = {state.name for state in equations.states}, {}
        coefficients = {name.name: node for node, name in equations.coefficients.items()}
        for slope in sorted(equations.slopes, key=lambda slope: len(states & set(names_in(slope)))):
            for name in filter(coefficients.__contains__, names_in(slope)):
                if names_in(coefficients[name]).keys() <= self.places.keys():
                    rates[name] = [(coefficients[name], -1)]
        self.times = rates | self.times


class _Search:
    found: LMResults

    def __init__(self, compiled: Compiled, rows: Residuals, start: Floats) -> None:
        assert isinstance(rows, OdeResiduals)
        self.rows = replace(_thinned(rows).roughened(), steps=[0])
        self.scales, self.random = Scales(compiled, self.rows), np.random.default_rng(0)
        lower, upper = rows.bounds
        self.start, self.known = start, np.where(lower == upper, lower, np.nan)
        self.is_size = ~(self.scales.logarithmic | self.scales.moments)
        elapsed = self.rows.elapsed
        ends = np.unique(np.quantile(elapsed, _WINDOWS))
        parts = (self.rows.data.compress(elapsed <= end, axis=1) for end in ends[ends > 0])
        self.windows = [self.rows.with_data(part) for part in parts if part.shape[1] > len(start)]
        self.results: list[LMResults] = []
        self.quiet_rounds = 0

    @property
    def hits(self) -> int:
        """How many short fits have reached the best."""
        rss = self.found.progress["rss"]
        return int(np.count_nonzero(rss <= self.near(rss[0])))

    def near(self, rss: float) -> float:
        """The largest sum of squares that a rough fit cannot tell from this one."""
        noise = ROUGH * self.found.progress["response_norm"][0]
        return float(rss * (1 + _SAME) + noise**2)

    @property
    def is_done(self) -> bool:
        """Whether to stop: the worse the best fit looks, the more it must be confirmed."""
        unexplained, pattern, _ = self.rows.misfit_at(self.found.points[0])
        is_optimum = self.found.progress["stop"][0] == Stop.CONVERGED
        is_noise = pattern < _NO_PATTERN
        if is_optimum and is_noise and unexplained < _GOOD:
            enough = _IF_GOOD
        elif is_optimum and unexplained < _FAIR:
            enough = _IF_FAIR
        else:
            enough = _IF_NOISE if is_noise else _IF_POOR
        return any(self.hits >= hits and self.quiet_rounds >= rounds for hits, rounds in enough)

    def contenders(self) -> LMResults:
        """The ends that may yet be the best or one of its alternatives, with no repeats."""
        points, _, progress = self.found
        freedom = max(self.rows.size - points.shape[1], 1)
        is_close = progress["rss"] <= self.near(progress["rss"][0] * (1 + _MARGIN / freedom))
        kept = [0]
        for job in np.flatnonzero(is_close).tolist():
            if not np.isclose(points[kept], points[job], _ALIKE, 0).all(axis=1).any():
                kept.append(job)
        return LMResults(*(array[kept] for array in self.found))

    def add_round(self, number: int) -> None:
        """Draw candidates, and run short fits from the best."""
        spread = _SPREADS[number % len(_SPREADS)]
        positive = self.draw(_DRAWS * _POSITIVE, spread, self.known)
        signed = self.draw(_DRAWS * _SIGNED, _SPREADS[number % 2], self.known, signed=True)
        if number and self.windows:  # early rows show the signs even if the rest is out of phase
            early = self.windows[number % len(self.windows)]
            ends = descend(early, signed, np.zeros(signed.shape, bool), _ON_A_WINDOW)
            signed = ends.points[np.argsort(ends.progress["rss"], kind="stable")[:_SIGNED]]
        groups = [self.best_of(positive, _POSITIVE), self.best_of(signed, _SIGNED)]
        if self.results or not np.isnan(self.start).all():
            groups.append(self.nearby(self.found.points[0] if number % 3 else self.start, spread))
        starts = np.concatenate(groups)
        logged = self.is_size & (starts != 0)
        logged[_POSITIVE : _POSITIVE + _SIGNED] = False
        halves = [(starts[k::2].copy(), logged[k::2], self.windows[: 3 * k]) for k in (0, 1)]
        before = self.found.progress["rss"][0] if self.results else np.inf
        self.add(*(self.short_fits(*half) for half in halves))
        has_improved = self.near(self.found.progress["rss"][0]) < before
        self.quiet_rounds = 0 if has_improved else self.quiet_rounds + 1

    def add(self, *results: LMResults) -> None:
        """Keep the ends of some short fits. `found` has them all, the best first."""
        self.results += results
        ends = LMResults(*map(np.concatenate, zip(*self.results, strict=True)))
        order = np.argsort(ends.progress["rss"], kind="stable")
        self.found = LMResults(*(array[order] for array in ends))

    def nearby(self, point: Floats, spread: float) -> Floats:
        """Candidates that keep about half of a point's values, and have the others drawn anew."""
        candidates = []
        for _ in range(_NEARBY):
            kept = self.random.random(len(point)) < (_KEPT if self.results else 1.0)
            known = np.where(kept & np.isnan(self.known), point, self.known)
            candidates.append(self.best_of(self.draw(_DRAWS, spread, known), 1))
        return np.unique(np.concatenate(candidates), axis=0)

    def draw(self, count: int, spread: float, known: Floats, signed: bool = False) -> Floats:
        """Candidates within the bounds."""
        points = self.scales.draw(known, np.linspace(spread / 2, spread, count), self.random)
        lower, upper = self.rows.bounds
        flips = signed & (self.random.random(points.shape) < 0.5) & np.isnan(known) & (lower < 0)
        points = np.where(self.is_size & (flips | (upper <= 0)), -np.abs(points), points)
        inside = lower + self.random.random(points.shape) * (upper - lower)
        mirrored = 2 * np.clip(points, lower, upper) - points
        return np.where(np.isfinite(inside) & (mirrored != points), inside, mirrored)

    def best_of(self, candidates: Floats, count: int) -> Floats:
        """The candidates with the least sums of squares, once their gains suit the data."""
        rows = self.rows
        for point in candidates if self.scales.gains else ():
            fitted, observed = rows.sqrt_weights * [rows.evaluate(point)[0], rows.data[rows.inputs]]
            for place, (power, own) in self.scales.gains.items():
                ratio = abs(fitted[own] @ observed[own]) / (fitted[own] @ fitted[own])
                point[place] *= ratio**power if 0 < ratio < np.inf else 1.0
        candidates = np.clip(candidates, *rows.bounds)
        return candidates[np.argsort(sums_of_squares(rows, candidates), kind="stable")[:count]]

    def short_fits(self, starts: Floats, logged: Bools, windows: list[OdeResiduals]) -> LMResults:
        """Fit on each window in turn, then on all the rows, and last with the signs free."""
        for window in windows:
            starts = descend(window, starts, logged, _ON_A_WINDOW).points
        ends = descend(self.rows, starts, logged, _ON_ALL_ROWS)
        return descend(self.rows, ends.points, np.zeros_like(logged), _WITH_FREE_SIGNS)


def _thinned(rows: OdeResiduals) -> OdeResiduals:
    """Some of the rows, of some of the experiments."""
    experiments = np.unique(rows.data[EXPERIMENT])
    if len(experiments) > _MOST_EXPERIMENTS:
        chosen = np.random.default_rng(0).choice(experiments, _MOST_EXPERIMENTS, replace=False)
        data = rows.data.compress(np.isin(rows.data[EXPERIMENT], chosen), axis=1)
        rows = rows.with_data(data) if data.shape[1] > 4 * rows.bounds.shape[1] else rows
    return rows.subsample(_MOST_ROWS)
