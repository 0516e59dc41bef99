"""The residuals of a model with Python functions, differentiated by finite differences.

Differences are forward ones at first, as in MINPACK, but a step that changes the model far too much
or too little is taken again. A fit that stalls or is ill-conditioned goes on with central
differences, whose step suits the function's own noise. That is measured from a high-order
difference, as in Moré and Wild (2011), "Estimating computational noise".
"""

from __future__ import annotations

import math
import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.errors import ArgumentError
from formulamodels.native.loader import load_kernels
from formulamodels.nonlinear.driver import Batch, Watcher
from formulamodels.nonlinear.functions.script import Functions, Script
from formulamodels.nonlinear.kernels.layout import REGISTER_LENGTH, Settings, Stop
from formulamodels.nonlinear.residuals import (
    LMResult,
    LMResults,
    Residuals,
    allows_shortcuts,
    one_span,
)

_FORWARD_STEP = math.sqrt(EPSILON)  # relative: it balances truncation against rounding
_LEAST_GAIN = 1e-9  # leaves about seven digits, as many as such slopes can give
_WELL_CONDITIONED = 1e3  # inflation: up to here forward differences leave four digits in the errors
_MOST_INFLATION = 1e6  # with forward differences a redundancy shows as 1e7 or more
# A step is taken again if the model's relative change is further than this factor from the step's.
_LEEWAY = 1e3
_RETRIES = 3
_LARGEST_GROWTH = 1e5  # of a step, in one retry
_NOISE_SPACING, _NOISE_ORDER = 1e-4, 6  # relative; a smooth model's difference is then near 1e-24
_COST = 100  # operations in a row: a guess, for a function of a few NumPy calls
_OVERHEAD = 20_000  # operations that would take as long as Python does over one call
# What `math` says of an argument out of range. From Python 3.14, that depends on the function.
_MATH_DOMAIN = re.compile(
    r"math domain error|expected (a \w+ input|a number (in|between)|a noninteger|argument value)"
)


@dataclass(eq=False, kw_only=True)
class FunctionResiduals(Residuals):
    """The `Residuals` of a script.

    A function may mix rows, as a convolution does. So it is always given all the rows of one of the
    `segments`, each a list of the script's inputs. The last input in `data` numbers the rows, and
    segment i has the numbers from `firsts[i]` on, and `segment_of` gives each number's.
    `whole` is `data` if that is just one segment. `limits` has the bounds of the script's
    parameters, within which differences are taken. `noise` is the model's relative error, once
    that has been measured.
    """

    script: Script
    functions: Functions
    linear_count: int
    segments: list[list[Any]]
    firsts: list[int]
    segment_of: Ints
    whole: Floats | None
    limits: list[list[float]]
    noise: float | None = None
    is_tentative: bool = False

    @property
    def inputs(self) -> int:
        """How many rows of `data` come before the response."""
        return len(self.segments[0]) + 1

    @property
    def linear(self) -> int:
        """How many of the first parameters enter the model linearly."""
        return self.linear_count

    @property
    def cost(self) -> int:
        """About how many operations the value and derivatives in one row take."""
        each_call = (_OVERHEAD * len(self.segments) + _COST * self.firsts[-1]) // self.size
        return len(self.script.parameters) * max(each_call, 1)

    @property
    def precision(self) -> float:
        """The relative error in the model's values."""
        return self.noise or EPSILON

    @property
    def least_gain(self) -> float:
        """The share of the sum of squares that the model's slopes are good enough to go after."""
        return max(self.precision, _LEAST_GAIN)

    @property
    def most_inflation(self) -> float:
        """The collinearity past which the errors of the derivatives could hide a redundancy."""
        return _MOST_INFLATION

    def minimise(self, start: Floats, settings: Settings, watch: Watcher | None = None) -> LMResult:
        """Iterate with forward differences, and if those will not do, go on with central ones."""
        if self.data is self.whole and self.is_plain and not settings.varpro:
            result = self._minimise_whole(start, settings, watch)
        else:
            result = super().minimise(start, settings, watch)
        stop = result.progress["stop"]
        is_rough = stop == Stop.STALLED.value or (
            stop == Stop.CONVERGED.value and result.progress["inflation"] > _WELL_CONDITIONED
        )
        if not is_rough or self.noise or settings.ftol or not allows_shortcuts(settings):
            return result
        careful = replace(self, noise=self._noise_at(result.point))
        return careful.minimise(result.point, settings, watch)

    def minimise_batch(
        self,
        starts: Floats,
        settings: Settings,
        spans: Ints | None = None,
        bounds: Floats | None = None,
        label: str | None = None,
    ) -> LMResults:
        """Iterate from each start. These are our own guesses, at which arithmetic may well fail."""
        tentative = replace(self, is_tentative=True)
        with warnings.catch_warnings(action="ignore"):
            return Residuals.minimise_batch(tentative, starts, settings, spans, bounds, label)

    def _minimise_whole(self, start: Floats, settings: Settings, watch: Watcher | None) -> LMResult:
        """The usual case, with as little as can be between two calls of the function."""
        data, inputs, size, width = self.data, self.inputs, self.size, len(start) + 1
        values, residuals = np.empty((width, size)), np.empty((1, size))
        room = (np.empty((width + 1, REGISTER_LENGTH)), residuals[0])
        qr_update = _kernels().qr_update

        def reduce(points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
            self._fill(self.segments[0], points[0], values)
            qr_update(data, inputs, 0, values, out[0], *room)

        batch = Batch(data, inputs, one_span(size), start[None], self.bounds[None], self.precision)
        progress = batch.progress[0]
        progress["least_gain"] = self.least_gain
        cov_factors = batch.run(reduce, settings, 0, watch)
        batch.check(self.linear, residuals)
        if progress["inflation"] > self.most_inflation:
            progress["inflation"] = np.inf
        return LMResult(batch.points[0], cov_factors[0], progress)

    def _r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        width = out.shape[1]
        values, registers = np.empty((width, self.size)), np.empty((width + 1, REGISTER_LENGTH))
        qr_update, inputs = _kernels().qr_update, self.inputs
        for job, (first, last) in enumerate(spans.tolist()):
            self._evaluate(points[job : job + 1], spans[job : job + 1], values)
            own = np.ascontiguousarray(values[:, first:last])
            qr_update(self.data, inputs, first, own, out[job], registers, registers[0, :0])

    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        for point, (first, last) in zip(points, spans.tolist(), strict=True):
            numbers = self.data[self.inputs - 1, first:last].astype(np.int64)
            values = np.empty((len(out), self.firsts[-1]))  # only the segments in use are filled
            for segment in np.bincount(self.segment_of[numbers]).nonzero()[0].tolist():
                offset, end = self.firsts[segment : segment + 2]
                own = np.empty((len(out), end - offset))
                self._fill(self.segments[segment], point, own)
                values[:, offset:end] = own
            out[:, first:last] = values.take(numbers, axis=1)

    def _fill(self, inputs: list[Any], point: Floats, out: Floats) -> None:
        """Set `out` to the model and its derivatives, in all the rows of one segment."""
        script = self.script
        values = [*point, *inputs, *script.rest]
        try:
            if (mean := script.run(script.steps, values, self.functions)).dtype.kind == "c":
                raise ArgumentError(
                    "A Python function returned complex values, but the response is real. Take "
                    "`Re`, `Im`, `Mod` or `Arg` of them."
                )
            out[0] = mean
            if len(out) > 1 and self.noise is None:
                self._difference(values, _FORWARD_STEP, out)
            elif len(out) > 1 and self.noise is not None:
                backward, step = out.copy(), self.noise ** (1 / 3)
                self._difference(values, step, out)
                self._difference(values, -step, backward)
                out[1:] = (out[1:] + backward[1:]) / 2
        except (ArithmeticError, ValueError) as error:
            # These are what the `math` module has in the place of NumPy's NaN and infinity.
            is_undefined = isinstance(error, ArithmeticError) or _MATH_DOMAIN.match(str(error))
            if not (is_undefined and self.is_tentative):
                raise
            out[:] = np.nan

    def _difference(self, values: list[Any], share: float, out: Floats) -> None:
        """Set the rows of `out` after the first to slopes, with steps of about this `share`."""
        steps, changes = np.empty(len(out) - 1), np.empty(len(out) - 1)
        for j in range(len(steps)):
            steps[j], out[j + 1] = self._moved(values, j, share * (abs(values[j]) or 1.0))
        _kernels().to_slopes(out, steps, changes)
        usual = abs(share)
        for j, change in enumerate(changes.tolist()):
            if not usual / _LEEWAY <= change <= usual * _LEEWAY:
                self._retry(values, j, steps[j], change / usual, out)

    def _retry(
        self, values: list[Any], place: int, step: float, excess: float, out: Floats
    ) -> None:
        """Take again a step that changed the model `excess` times as much as it should have.

        One that left the model's domain has an infinite `excess`, and is turned round.
        """
        usual = self.noise ** (1 / 3) if self.noise else _FORWARD_STEP
        pair, change = out[[0, 0]], np.empty(1)
        for _ in range(_RETRIES):
            factor = -1.0 if excess == math.inf else 1 / max(excess, 1 / _LARGEST_GROWTH)
            step, pair[1] = self._moved(values, place, step * factor)
            _kernels().to_slopes(pair, np.array([step]), change)
            if change[0] == math.inf:
                return
            out[place + 1], excess = pair[1], change[0] / usual
            if 1 / _LEEWAY <= excess <= _LEEWAY:
                return

    def _moved(self, values: list[Any], place: int, step: float) -> tuple[float, Any]:
        """The step that one parameter can take within its bounds, and the model after it."""
        (lower, upper), value = self.limits[place], values[place]
        moved, other = values.copy(), value + step
        if not lower <= other <= upper:
            ends = np.clip([value + step, value - step], lower, upper)
            other = ends[np.abs(ends - value).argmax()]
        moved[place], script = other, self.script
        return other - value, script.run(script.steps_by_parameter[place], moved, self.functions)

    def _noise_at(self, point: Floats) -> float:
        """The model's relative error, from its values along a short line."""
        step = _NOISE_SPACING * point
        step[(point + _NOISE_ORDER * step).clip(*self.bounds) != point + _NOISE_ORDER * step] = 0
        values = np.array([self.evaluate(point + k * step)[0] for k in range(_NOISE_ORDER + 1)])
        values = values[:, np.isfinite(values).all(axis=0)]
        # Independent errors of SD 1 give a difference whose variance is this binomial coefficient.
        gain = math.sqrt(math.comb(2 * _NOISE_ORDER, _NOISE_ORDER))
        noise = np.linalg.norm(np.diff(values, _NOISE_ORDER, axis=0)) / np.linalg.norm(values[0])
        return float(np.clip(np.nan_to_num(noise / gain), EPSILON, _NOISE_SPACING))


def _kernels() -> Any:
    return load_kernels("formulamodels.nonlinear.functions.kernels.entries")
