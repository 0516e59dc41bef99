"""The sum of squares of a system of differential equations."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.native.loader import load_kernels
from formulamodels.nonlinear.driver import Batch
from formulamodels.nonlinear.kernels.layout import REGISTER_LENGTH, Settings
from formulamodels.nonlinear.ode.doubts import Misfit, accept_stalls, judge
from formulamodels.nonlinear.ode.experiments import rows_in
from formulamodels.nonlinear.ode.kernels.layout import (
    CLOCK,
    EXPERIMENT,
    FIRST_INPUT,
    ROUTINE_NUMBER,
    TIME,
    SystemTape,
    Timeline,
    new_workspace,
)
from formulamodels.nonlinear.residuals import (
    LMResults,
    Residuals,
    Watcher,
    allows_shortcuts,
)
from formulamodels.parallel import with_progress

# Relative tolerances of a step: to search, to come near an optimum, and to finish. On the problems
# in the benchmarks a sum of squares is then right to about 3, 5 and 8 digits.
ROUGH, MEDIUM, FINE = 1e-4, 1e-5, 1e-8
MAX_STEPS = 200_000  # in one experiment, beside those for its stops
# A point that needs more steps than these is most likely absurd, and is passed over.
_ROUGH_STEPS, _MEDIUM_STEPS = 300, 1_000
_BETWEEN_PAUSES = 20_000_000  # operations: some tenths of a second
_MOST_INFLATION = 1e9  # the sensitivities have about so many digits
_NO_CEILINGS, _NO_FACTORS = np.empty(0), np.empty((0, 0, 0))


@dataclass(eq=False, kw_only=True)
class OdeResiduals(Residuals):
    """The first rows of `data` are each observation's experiment, time and response's routine."""

    tape: SystemTape
    timeline: Timeline
    row_inputs: int
    tolerance: float = FINE
    most_steps: int = MAX_STEPS
    steps: list[int] = field(default_factory=lambda: [0])  # taken so far, by all its copies too

    @property
    def inputs(self) -> int:
        """How many rows of `data` come before the response."""
        return FIRST_INPUT + self.row_inputs

    @property
    def linear(self) -> int:
        """No parameter is solved for: each value of the model would cost a second integration."""
        return 0

    @property
    def cost(self) -> int:
        """About how many operations a row takes, if it takes a few steps."""
        return 30 * (len(self.tape.code) + len(self.tape.partials))

    @property
    def precision(self) -> float:
        """The noise in the model's values as the steps change, which is well below their error."""
        return max(self.tolerance / 1000, FINE / 100)

    @property
    def most_inflation(self) -> float:
        """The collinearity past which the errors of the sensitivities could hide a redundancy."""
        return _MOST_INFLATION

    @property
    def is_thread_safe(self) -> bool:
        """Each call has its own workspace."""
        return True

    @property
    def elapsed(self) -> Floats:
        """Each row's time since its experiment began."""
        origins = self.timeline.origins[self.data[EXPERIMENT].astype(np.int64)]
        return np.asarray(self.data[TIME] - origins)

    @property
    def responses(self) -> Ints:
        """The routine of each row's response."""
        return np.asarray(self.data[ROUTINE_NUMBER], np.int64)

    @property
    def sqrt_weights(self) -> Floats:
        """Those of the rows, even if all are 1."""
        return self.data[-1] if len(self.data) > self.inputs + 1 else np.ones(self.size)

    @functools.cached_property
    def effort(self) -> int:
        """About how many operations the slopes and their sensitivities take."""
        tape = self.tape
        parameters = tape.sources - tape.states - tape.coefficients - tape.switches
        return 20 + len(tape.code) + (len(tape.partials) + tape.states**2) * (1 + parameters) // 2

    @property
    def work(self) -> int:
        """The effort of all the steps so far. Limits go by this, as a clock would vary."""
        return self.steps[0] * self.effort

    def misfit_at(self, point: Floats) -> Misfit:
        """How far the residuals at a point are from looking like noise."""
        before, order = self.work, np.lexsort(self.data[[TIME, EXPERIMENT, ROUTINE_NUMBER]])
        residuals, observed = self.residuals(point)[order], self.data[self.inputs, order]
        responses, weights = self.responses[order], self.sqrt_weights[order] ** 2
        means = np.bincount(responses, weights * observed) / np.bincount(responses, weights)
        squares = np.bincount(responses, residuals**2)
        unexplained = squares.sum() / (weights @ (observed - means[responses]) ** 2)
        scaled = np.nan_to_num(residuals / np.sqrt(squares / np.bincount(responses))[responses])
        pattern = scaled[1:] @ scaled[:-1] / np.sqrt(self.size)
        return Misfit(float(unexplained), float(pattern), self.work - before)

    def _iterate(
        self,
        starts: Floats,
        spans: Ints,
        bounds: Floats,
        settings: Settings,
        watch: Watcher | None = None,
    ) -> LMResults:
        """Come near each optimum at a looser tolerance, which takes a third of the steps."""
        points, iterations, loose = starts, 0, self.loosened
        if settings.ftol:  # a short fit goes no further
            loose = loose.roughened() if settings.ftol >= MEDIUM else loose
            return Residuals._iterate(loose, starts, spans, bounds, settings, watch)
        if loose is not self and allows_shortcuts(settings) and watch is None:
            approach = settings._replace(ftol=EPSILON)
            points, _, progress = Residuals._iterate(loose, starts, spans, bounds, approach)
            iterations = np.maximum(progress["iterations"], 0)
            left = settings.max_iter - int(iterations.min(initial=settings.max_iter))
            settings = settings._replace(max_iter=max(left, 1))
        fits = super()._iterate(points, spans, bounds, settings, watch)
        fits.progress["iterations"] += iterations
        accept_stalls(fits.progress)
        if self.is_plain:
            judge(fits, starts, lambda job: loose.within(spans[job]).misfit_at(fits.points[job]))
        return fits

    def _check(self, batch: Batch, settings: Settings) -> None:
        """`_iterate` does this, since it knows the starts."""

    @functools.cached_property
    def loosened(self) -> OdeResiduals:
        """The same at the medium tolerance, if that is looser."""
        if self.tolerance >= MEDIUM or self.r_factor_at is not None:
            return self
        return replace(self, tolerance=MEDIUM, most_steps=_MEDIUM_STEPS)

    def roughened(self) -> OdeResiduals:
        """The same at the tolerance of a search."""
        return replace(self, tolerance=ROUGH, most_steps=_ROUGH_STEPS)

    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        self.integrate(points, spans, out, _NO_CEILINGS, _NO_FACTORS)

    def _r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        out[:] = 0.0
        self.absorb(points, spans, ceilings, out)

    def absorb(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        """As `_r_factors`, but update the R factors that are in `out`."""
        self.integrate(points, spans, np.empty((out.shape[1] + 1, REGISTER_LENGTH)), ceilings, out)

    def follow(self, point: Floats, row: int) -> tuple[Any, Floats]:
        """Integrate towards one row, with the sensitivities. Gives the last clock and states."""
        values, spans = np.empty((1 + len(point), self.size)), np.array([[row, row + 1]])
        return self.integrate(point[None].copy(), spans, values, _NO_CEILINGS, _NO_FACTORS)

    def integrate(
        self, points: Floats, spans: Ints, values: Floats, ceilings: Floats, r_factors: Floats
    ) -> tuple[Any, Floats]:
        """Call the kernel of that name until it is done. Gives its last clock and states."""
        has_derivatives = len(values) > (2 if len(r_factors) else 1)
        work, factors = new_workspace(self.tape, 1 + points.shape[1] if has_derivatives else 1)
        data, spans, rows = self._in_order(spans)
        is_moved = rows is not None and not len(r_factors)
        out = np.empty((len(values), data.shape[1])) if is_moved else values
        clocks = np.zeros(1, CLOCK)
        clock = clocks[0]
        clock["tolerance"], clock["most_steps"] = self.tolerance, self.most_steps
        kernel = load_kernels("formulamodels.nonlinear.ode.kernels.entries").integrate

        def resume() -> bool:
            clock["pause_at"] += _BETWEEN_PAUSES // self.effort + 1
            jobs = (data, self.inputs, points, spans, out, ceilings, r_factors)
            return bool(kernel(self.tape, self.timeline, work, factors, clocks, *jobs))

        if not resume():
            for _ in with_progress(iter(resume, True), None, "integrating"):
                pass
        if is_moved:
            values[:, rows] = out
        self.steps[0] += clock["steps"]
        return clock, work.sources[:: work.width][: self.tape.states]

    def _in_order(self, spans: Ints) -> tuple[Floats, Ints, Ints | None]:
        """Data and spans in the order of experiments and times, and the rows if any have moved."""
        if self._order is None:
            return self.data, spans, None
        if spans.tolist() == [[0, self.size]] * len(spans):
            return self._ordered_data, spans, self._order
        keys = spans[:, 0] * (self.size + 1) + spans[:, 1]
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        rows, numbers = rows_in(spans[firsts])
        rows = rows[np.lexsort([self.data[TIME, rows], self.data[EXPERIMENT, rows], numbers])]
        return self.data.take(rows, axis=1), np.searchsorted(numbers, which[:, None] + [0, 1]), rows

    @functools.cached_property
    def _order(self) -> Ints | None:
        order = np.lexsort([self.data[TIME], self.data[EXPERIMENT]])
        return None if (order[1:] > order[:-1]).all() else order

    @functools.cached_property
    def _ordered_data(self) -> Floats:
        return self.data[:, self._order].copy()
