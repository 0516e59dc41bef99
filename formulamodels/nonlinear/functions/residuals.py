"""The residuals of a model with Python functions, differentiated by finite differences.

Differences are forward ones at first, as in MINPACK, but a step that changes the model far too much
or too little is taken again. A fit that stalls or is ill-conditioned goes on with central
differences, whose step suits the function's own noise. That is measured from a high-order
difference, as in Moré and Wild (2011), "Estimating computational noise".
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.native.loader import load_kernels
from formulamodels.nonlinear.driver import Watcher
from formulamodels.nonlinear.functions.script import Functions, Script
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.residuals import LMResult, LMResults, Residuals, allows_shortcuts

_FORWARD_STEP = math.sqrt(EPSILON)  # relative: it balances truncation against rounding
_LEAST_GAIN = 1e-10  # stops a fit at about the seven digits that such slopes can give
_WELL_CONDITIONED = 1e3  # inflation: up to here forward differences leave four digits in the errors
_MOST_INFLATION = 1e6  # with forward differences a redundancy shows as 1e7 or more
# A step is taken again if the model's relative change is further than this factor from the step's.
_LEEWAY = 1e3
_RETRIES = 3
_LARGEST_GROWTH = 1e5  # of a step, in one retry
_NOISE_SPACING, _NOISE_ORDER = 1e-4, 6  # relative; a smooth model's difference is then near 1e-24
_COST = 100  # operations in a row: a guess, for a function of a few NumPy calls
_OVERHEAD = 20_000  # operations that would take as long as Python does over one call


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionResiduals(Residuals):
    """The `Residuals` of a script.

    A function may mix rows, as a convolution does. So it is always given all the rows of one of the
    `segments`, each a list of the script's inputs. The last input in `data` numbers the rows, and
    segment i has the numbers from `firsts[i]` on. `whole` is `data` if that is just one segment.
    `limits` has the bounds of the script's parameters, within which differences are taken.
    `noise` is the model's relative error, once that has been measured.
    """

    script: Script
    functions: Functions
    linear_count: int
    segments: list[list[Any]]
    firsts: Ints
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
        each_call = (_OVERHEAD * len(self.segments) + _COST * int(self.firsts[-1])) // self.size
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

    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        for point, (first, last) in zip(points, spans.tolist(), strict=True):
            if self.data is self.whole and last - first == out.shape[1]:
                self._fill(self.segments[0], point, out)
                continue
            numbers = self.data[self.inputs - 1, first:last].astype(np.int64)
            segments = self.firsts.searchsorted(numbers, side="right") - 1
            for segment in np.unique(segments).tolist() if len(self.segments) > 1 else [0]:
                offset, end = self.firsts[segment : segment + 2]
                values, own = np.empty((len(out), end - offset)), (segments == segment).nonzero()[0]
                self._fill(self.segments[segment], point, values)
                out[:, first + own] = values[:, numbers[own] - offset]

    def _fill(self, inputs: list[Any], point: Floats, out: Floats) -> None:
        """Set `out` to the model and its derivatives, in all the rows of one segment."""
        script = self.script
        values = [*point, *inputs, *script.rest]
        try:
            out[0] = script.run(script.steps, values, self.functions)
            if len(out) > 1 and self.noise is None:
                self._difference(values, _FORWARD_STEP, out)
            elif len(out) > 1 and self.noise is not None:
                backward, step = out.copy(), self.noise ** (1 / 3)
                self._difference(values, step, out)
                self._difference(values, -step, backward)
                out[1:] = (out[1:] + backward[1:]) / 2
        except (ArithmeticError, ValueError) as error:
            # These are what the `math` module has in the place of NumPy's NaN and infinity.
            is_undefined = isinstance(error, ArithmeticError) or "math domain" in str(error)
            if not (is_undefined and self.is_tentative):
                raise
            out[:] = np.nan

    def _difference(self, values: list[Any], share: float, out: Floats) -> None:
        """Set the rows of `out` after the first to slopes, with steps of about this `share`."""
        steps, changes = np.empty(len(out) - 1), np.empty(len(out) - 1)
        for j in range(len(steps)):
            steps[j], out[j + 1] = self._moved(values, j, share * (abs(values[j]) or 1.0))
        to_slopes = load_kernels("formulamodels.nonlinear.functions.kernels.entries").to_slopes
        to_slopes(out, steps, changes)
        least, most = abs(share) / _LEEWAY, abs(share) * _LEEWAY
        for j, change in enumerate(changes.tolist()):
            for _ in range(_RETRIES):
                if least <= change <= most:
                    break
                factor = min(abs(share) / (change or EPSILON), _LARGEST_GROWTH)
                step, there = self._moved(values, j, steps[j] * (factor or -1.0))
                pair, found = np.array(np.broadcast_arrays(out[0], there), float), changes[:1]
                to_slopes(pair, np.array([step]), found)
                if not np.isfinite(found[0]) or not step:
                    break
                steps[j], out[j + 1], change = step, pair[1], found[0]

    def _moved(self, values: list[Any], place: int, step: float) -> tuple[float, Any]:
        """The step that one parameter can take within its bounds, and the model after it."""
        (lower, upper), value = self.limits[place], values[place]
        moved = values.copy()
        moved[place] = value + step
        if not lower <= moved[place] <= upper:
            ends = np.clip([value + step, value - step], lower, upper)
            moved[place] = ends[np.abs(ends - value).argmax()]
        steps = self.script.steps_by_parameter[place]
        return moved[place] - value, self.script.run(steps, moved, self.functions)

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
