"""One damped Gauss-Newton step within bounds, from the R factor of [J r].

The step minimises |J·step - r|² + damping·|scale·step|², with the damping rows rotated into R as in
Moré (1978). Bounds are met by an active set: a parameter that reaches one is held there, and the
rest are solved for again. Columns are scaled to length 1, so nothing here depends on units.
"""

import math
from typing import Any, NamedTuple

from formulamodels.arrays import Floats
from formulamodels.jit import kernel, pasted
from formulamodels.nonlinear.kernels.qr import column_norm, dot, forward_substitute, rotate_in

_DEPENDENT = 1e-13  # a column this near the span of those before it is rounding error
_MOST_DAMPING = 1e100  # its square must not overflow
_RADIUS_SLACK = 1.2  # a step may be this much longer than the radius
_MOST_DAMPING_TRIES = 12  # Newton's method usually needs two or three
_TINY = 1e-305  # the reciprocal of anything smaller may overflow


class State(NamedTuple):
    """An iteration's arrays.

    `r_factor` is that of [J r] at the parameters' values. `damped` is the same after scaling and
    damping, with one more row as spare room.
    """

    parameters: Any
    r_factor: Floats
    damped: Floats


@pasted  # a kernel may not return arrays, since it keeps no reference counts
def state_in(parameters: Any, matrices: Floats) -> State:
    """A state for p `parameters`, in `matrices` of 2p + 3 rows and p + 1 columns."""
    size = len(parameters)
    return State(parameters, matrices[: size + 1], matrices[size + 1 :])


@kernel
def hold_at_bounds(state: State) -> None:
    """Hold each parameter that is at a bound and would go downhill by leaving its range."""
    for j in range(len(state.parameters)):
        parameter, downhill = state.parameters[j], 0.0
        low, high = parameter.value <= parameter.lower, parameter.value >= parameter.upper
        if low | high:
            for i in range(j + 1):
                downhill += state.r_factor[i, j] * state.r_factor[i, -1]
        parameter.held = (low & (downhill <= 0)) | (high & (downhill >= 0))
        parameter.step = 0.0


@kernel
def solve(state: State, damping: float) -> bool:
    """Set the free steps to minimise |J·step - r|² + damping·|scale·step|².

    Tells whether the columns of the free parameters were independent.
    """
    parameters, r_factor, damped = state
    size, spare, independent = len(parameters), damped[-1], True
    for i in range(size + 1):
        damped[i, size], spare[i] = r_factor[i, size], 0.0
    for j in range(size):
        parameter = parameters[j]
        reciprocal = 0.0 if _is_empty(parameter) else 1 / parameter.norm
        given = parameter.step if parameter.held else 0.0
        for i in range(j + 1):
            damped[i, j] = r_factor[i, j] * reciprocal
            damped[i, size] -= r_factor[i, j] * given
    for j in range(size):
        parameter = parameters[j]
        weight = math.sqrt(damping) * parameter.scale
        if _is_empty(parameter) | ((abs(damped[j, j]) < _DEPENDENT) & (weight == 0)):
            for i in range(j + 1):
                damped[i, j] = 0.0
            spare[j] = 1.0  # the column is left out: this row sets its step to zero
            independent &= parameter.held != 0
        elif weight > 0:
            spare[j] = min(weight / parameter.norm, _MOST_DAMPING)
        if spare[j] != 0:
            rotate_in(spare, j, damped)
    for j in range(size - 1, -1, -1):
        spare[j] = (damped[j, size] - dot(damped[j, j + 1 : size], spare[j + 1 :])) / damped[j, j]
        if not parameters[j].held:
            parameters[j].step = 0.0 if spare[j] == 0 else spare[j] / parameters[j].norm
    return independent


@kernel
def _is_empty(parameter: Any) -> bool:
    return bool((parameter.held != 0) | (parameter.norm < _TINY))


@kernel
def step_length(parameters: Any) -> float:
    """The length of scale·step."""
    total = 0.0
    for j in range(len(parameters)):
        total += (parameters[j].scale * parameters[j].step) ** 2
    return math.sqrt(total)


@pasted
def damp_to(state: State, radius: float) -> float:
    """Raise the damping from zero until the step is about `radius` long (Moré, 1978)."""
    damping, slope = 0.0, state.damped[-1, :-1]
    for _ in range(_MOST_DAMPING_TRIES):
        length = step_length(state.parameters)
        if length <= _RADIUS_SLACK * radius:
            break
        for j in range(len(slope)):
            parameter = state.parameters[j]
            direction = parameter.scale * parameter.step / length
            slope[j] = 0.0 if direction == 0 else direction * parameter.scale / parameter.norm
        forward_substitute(state.damped, slope)
        damping += (length / radius - 1) / dot(slope, slope)
        solve(state, damping)
    return damping


@kernel
def meets_bound(parameters: Any) -> bool:
    """Set the trial point. If the step meets a bound, hold that parameter on it, and say so."""
    first, soonest = -1, math.inf
    for j in range(len(parameters)):
        parameter = parameters[j]
        wanted = parameter.value + parameter.step
        if not parameter.held or parameter.step == 0:
            parameter.trial = min(max(wanted, parameter.lower), parameter.upper)
            share = abs(parameter.trial - parameter.value) / (abs(parameter.step) + _TINY)
            if (not parameter.held) & (abs(parameter.trial - wanted) > 0) & (share < soonest):
                first, soonest = j, share
    if first >= 0:
        parameter = parameters[first]
        parameter.held, parameter.step = True, parameter.trial - parameter.value
    return first >= 0


@kernel
def predict_reduction(state: State) -> tuple[float, float]:
    """How much the step lowers the linearised model's sum of squares, and what is left."""
    parameters, r_factor, _ = state
    size = len(parameters)
    reduction, left = 0.0, r_factor[size, size] ** 2
    for i in range(size):
        moved = 0.0
        for j in range(i, size):
            moved += r_factor[i, j] * parameters[j].step
        reduction += moved * (2 * r_factor[i, size] - moved)
        left += (r_factor[i, size] - moved) ** 2
    return reduction, left


@kernel
def solve_linear(state: State, parameters: Any, point: Floats) -> float:
    """Solve for the linear parameters of a trial point, and give its sum of squares.

    `state` is for the linear parameters alone, and has their R factor with all of them at zero.
    Their values go into `point`, and into the trial point of the whole fit's `parameters`.
    """
    for j in range(len(state.parameters)):
        parameter = state.parameters[j]
        parameter.lower, parameter.upper = parameters[j].lower, parameters[j].upper
        parameter.value, parameter.scale, parameter.held = 0.0, 0.0, False
        parameter.norm = column_norm(state.r_factor, j)
    rss = _solve_within_bounds(state)
    for j in range(len(state.parameters)):
        point[j] = parameters[j].trial = state.parameters[j].trial
    return rss if math.isfinite(rss) else math.inf


@pasted
def _solve_within_bounds(state: State) -> float:
    """Set the trial point to the linearised model's best, and give its sum of squares.

    A parameter that meets a bound on the way may belong off it, once the others have met theirs.
    So the point and its residuals move on, for as long as one is held and there is more to gain.
    """
    parameters, r_factor, _ = state
    for turn in range(2 * len(parameters) + 1):
        solve(state, 0.0)
        while meets_bound(parameters):
            solve(state, 0.0)
        reduction, left = predict_reduction(state)
        any_held = False
        for j in range(len(parameters)):
            parameter = parameters[j]
            any_held |= (parameter.held != 0) & (parameter.lower < parameter.upper)
            parameter.value = parameter.trial
            for i in range(j + 1):
                r_factor[i, -1] -= r_factor[i, j] * parameter.step
        if not any_held or (turn > 0 and not abs(reduction) > _DEPENDENT * left):
            break
        hold_at_bounds(state)
    return left


@pasted
def invert(state: State, cov_factor: Floats) -> float:
    """Set `cov_factor` to R⁻¹, with NaN for parameters at a bound or with no derivative.

    Gives the largest factor by which collinearity inflates a standard error.
    """
    for j in range(len(cov_factor)):
        parameter = state.parameters[j]
        parameter.held = (parameter.value <= parameter.lower) | (parameter.value >= parameter.upper)
        parameter.step = 0.0
    inflation = 1.0 if solve(state, 0.0) else math.inf
    for j in range(len(cov_factor)):
        parameter, row = state.parameters[j], cov_factor[j]
        for k in range(len(row)):
            row[k] = j == k
        forward_substitute(state.damped, row)
        inflation = max(inflation, math.sqrt(dot(row, row)))
        reciprocal = math.nan if _is_empty(parameter) else 1 / parameter.norm
        for k in range(len(row)):
            row[k] *= reciprocal
    return inflation
