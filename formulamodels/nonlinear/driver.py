"""Drive Levenberg-Marquardt from Python, for models that the compiled loop cannot evaluate.

All the jobs of a batch take their turn together, so a turn costs one call of the model and one of
a kernel, however many jobs there are.

With `varpro` this is variable projection (Golub and Pereyra, 1973): at each trial point the linear
parameters are first solved for. The step leaves them undamped, which gives the same step in the
other parameters as Kaufman's (1975) approximate Jacobian.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.native.loader import load_kernels
from formulamodels.nonlinear.kernels.layout import PARAMETER, PATTERN_BINS, PROGRESS, Settings, Stop
from formulamodels.parallel import with_progress

# Is told the sum of squares and the point of each iteration.
Watcher: TypeAlias = Callable[[float, Floats], None]
# Takes `points, spans, ceilings, out`, as `Residuals._r_factors` does.
Reducer: TypeAlias = Callable[[Floats, Ints, Floats, Floats], None]


def kernels() -> Any:
    """The compiled entries of `kernels/entries.py`."""
    return load_kernels("formulamodels.nonlinear.kernels.entries")


class Batch:
    """The state of some iterations, each on its own span of the rows in `data`."""

    def __init__(
        self,
        data: Floats,
        inputs: int,
        spans: Ints,
        starts: Floats,
        bounds: Floats,
        precision: float,
    ) -> None:
        count, size = starts.shape
        self.data, self.inputs, self.spans = data, inputs, spans
        self.trials = np.array(starts, order="C")
        self.parameters: Any = np.zeros((count, size), PARAMETER)
        self.progress: Any = np.zeros(count, PROGRESS)
        kernels().begin_each(
            data, inputs, spans, self.trials, bounds, precision, self.parameters, self.progress
        )

    @property
    def points(self) -> Floats:
        """The best point of each job so far."""
        return np.array(self.parameters["value"])

    def run(
        self, reduce: Reducer, settings: Settings, linear: int, watch: Watcher | None = None
    ) -> Floats:
        """Iterate until all have stopped, solving for `linear` parameters. Gives each one's R⁻¹."""
        count, size = self.trials.shape
        cov_factors = np.full((count, 0, 0) if settings.ftol else (count, size, size), np.nan)
        jobs, points, spans = np.arange(count), self.trials, self.spans
        ceilings = np.full(count, np.inf)
        if linear and settings.max_iter == 0:
            self.progress["rss"] = self._solve_linear(reduce, linear, jobs, points, spans)
            self.progress["stop"] = Stop.EXHAUSTED
            self.parameters["value"] = points
            return cov_factors

        r_factors = np.zeros((count, size + 1, size + 1))
        matrices = np.empty((count, 2 * size + 3, size + 1))
        state = (settings[:], linear, self.parameters, matrices, self.progress, cov_factors)
        advance, watched = kernels().advance_each, -1
        for _ in with_progress(itertools.count(), None, "fitting"):
            if not count:
                break
            if linear:
                self._solve_linear(reduce, linear, jobs, points, spans)
            reduce(points, spans, ceilings, r_factors)
            count = advance(jobs, points, r_factors, ceilings, *state)
            if count < len(jobs):
                jobs, points, ceilings = jobs[:count], points[:count], ceilings[:count]
                spans, r_factors = self.spans[jobs], r_factors[:count]
            if watch is not None and self.progress["iterations"][0] > watched:
                watched = self.progress["iterations"][0]
                watch(self.progress["rss"][0], self.points[0])
        return cov_factors

    def check(self, linear: int, residuals: Floats) -> None:
        """Look for signs of a poor fit in each job. Its row of `residuals` may be empty."""
        state = (self.parameters, self.progress, np.empty(PATTERN_BINS))
        kernels().check_each(self.data, self.inputs, linear, self.spans, residuals, *state)

    def _solve_linear(
        self, reduce: Reducer, linear: int, jobs: Ints, points: Floats, spans: Ints
    ) -> Floats:
        """Set the linear parameters of `points` to their best, and give the sums of squares."""
        points[:, :linear] = 0.0
        r_factors, rss = np.zeros((len(jobs), linear + 1, linear + 1)), np.full(len(jobs), np.inf)
        reduce(points, spans, rss, r_factors)
        room = (np.empty((1, linear), PARAMETER), np.empty((2 * linear + 3, linear + 1)))
        kernels().solve_linear_each(jobs, points, r_factors, rss, self.parameters, *room)
        return rss
