"""Find the point of a curve that is nearest to each row.

For one row this minimises (y - f(x + ratio·u))² + |u|² over the shifts u, from u = 0. `ratio` is
the SD of each predictor's error over that of the response's. The method is Gauss-Newton with a
secant estimate of the model's curvature, which makes it superlinear. A step that goes uphill, or
leaps over a bend, is shortened. Like Levenberg-Marquardt it is a state machine, so the caller
evaluates the model.

In `values`, row 0 is the model, and row `slopes[j]` is its derivative by predictor j.
"""

import math
from typing import Any

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.jit import inlined, kernel

# A step that is predicted to gain less than this share of the squared distance is the last, and is
# taken unchecked. The shifts then have about eight digits.
_LAST_GAIN = 1e-10
_ROUNDING = 8 * EPSILON  # of the model, as a share of its value
_AFTER_UPHILL = 0.3  # as in Levenberg-Marquardt
# A step has leapt to another part of the curve if the trapezoid rule misses the model's rise by
# this share. Tuned on waves and peaks whose errors in x were a third of their width.
_LEAP = 0.1
_LEAST_CURVATURE = 0.1  # of Gauss-Newton's: keeps a step downhill, and at most ten times as long
_AT_A_CORNER = 1e-6  # the linearised distance is off by more than this share only at a kink or edge


@kernel
def begin(rows: Any, shifts: Any) -> None:
    """Make the measured predictors the first trial point of each row."""
    for i in range(len(rows)):
        rows[i].distance, rows[i].is_done = math.inf, False
        for j in range(shifts.shape[1]):
            shifts[i, j].value = shifts[i, j].step = shifts[i, j].slope = 0.0


@kernel
def advance(values: Floats, slopes: Ints, data: Floats, first: int, rows: Any, shifts: Any) -> bool:
    """Accept or reject each row's trial shifts, `value + step`, and set its next step.

    The rows of `data` begin with the ratios and the response. Tells whether all rows are done.
    """
    count, are_done = len(slopes), True
    for i in range(len(rows)):
        row = rows[i]
        if row.is_done:
            continue
        response = data[count, first + i]
        error = response - values[0, i]
        distance, length, before, after = error * error, 0.0, 0.0, 0.0
        for j in range(count):
            shift = shifts[i, j]
            slope = _slope(data[j, first + i], values[slopes[j], i])
            distance += (shift.value + shift.step) ** 2
            length += shift.step**2
            before += shift.slope * shift.step  # the model's rise, going by the slope at each end
            after += slope * shift.step
        noise = _ROUNDING * abs(response)
        surprise = abs(row.error - error - (before + after) / 2)
        has_leapt = (length > 0) & (surprise > _LEAP * (abs(before) + abs(after)) + noise)

        if distance < row.distance and not has_leapt:
            row.distance, row.error = distance, error
            steepness, along = 0.0, 0.0
            for j in range(count):
                shift = shifts[i, j]
                shift.value += shift.step
                shift.slope = _slope(data[j, first + i], values[slopes[j], i])
                steepness += shift.slope**2
                along += shift.slope * shift.value
            # Solve (curvature·I + slope·slopeᵀ)·step = error·slope - u, by Sherman and Morrison.
            bend = (after - before) / length if length > 0 else 0.0
            curvature = max(1 - error * bend, _LEAST_CURVATURE)
            softness = 1 / curvature
            pull = (error + along * softness) / (curvature + steepness)
            for j in range(count):
                shifts[i, j].step = shifts[i, j].slope * pull - shifts[i, j].value * softness
        else:
            for j in range(count):
                shifts[i, j].step *= _AFTER_UPHILL

        gain = 0.0
        for j in range(count):
            gain += shifts[i, j].step * (row.error * shifts[i, j].slope - shifts[i, j].value)
        row.is_done = not gain > _LAST_GAIN * row.distance + noise * (abs(row.error) + noise)
        are_done &= row.is_done != 0
    return are_done


@kernel
def straighten(values: Floats, slopes: Ints, data: Floats, first: int, shifts: Any) -> None:
    """Turn the model at the final shifts into one whose residuals are the signed distances.

    By the envelope theorem, its derivatives are the model's times a factor for each row, which is
    left in row `slopes[0]`.
    """
    count = len(slopes)
    for i in range(len(shifts)):
        response = data[count, first + i]
        error = response - values[0, i]
        distance, steepness, linearised = error * error, 1.0, error
        for j in range(count):
            shift = shifts[i, j].value + shifts[i, j].step
            slope = _slope(data[j, first + i], values[slopes[j], i])
            distance += shift * shift
            steepness += slope * slope
            linearised += slope * shift
        residual, factor = math.copysign(math.sqrt(distance), linearised), 1 / math.sqrt(steepness)
        if abs(linearised * factor - residual) > _AT_A_CORNER * abs(residual):
            factor = max(factor, abs(error / residual))
        values[0, i], values[slopes[0], i] = response - residual, factor


@inlined
def _slope(ratio: float, derivative: float) -> float:
    """The derivative by a shift. Where there is none, as for sqrt(x) at 0, the row stays."""
    slope = ratio * derivative
    return slope if math.isfinite(slope) else 0.0
