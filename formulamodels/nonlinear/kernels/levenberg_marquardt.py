"""Levenberg-Marquardt, which minimises the sum of squares |r(θ)|² within bounds on θ.

Each step minimises the linearised model |r - J·step|² within a trust region |scale·step| ≤ radius,
as in Moré (1978), "The Levenberg-Marquardt algorithm: implementation and theory". We depart from
that in four ways:

- It is a state machine. `advance` takes the R factor of [J r] at the trial point, and sets the
  next trial point. So whoever calls it decides how the rows are reduced: in the compiled loop, on
  threads, or on a cluster.
- The scale of a parameter slowly forgets its largest value, where Moré's keeps it.
- Near the optimum, Gauss-Newton steps go on after the sum of squares is flat to rounding error,
  because they still add digits to the estimates.
- Large residuals can make those steps overshoot, back and forth. They are then shortened by the
  curvature that the last one met (Barzilai and Borwein, 1988).
"""

import math
from typing import Any

from formulamodels.arrays import Floats
from formulamodels.jit import kernel, pasted
from formulamodels.nonlinear.kernels.damped_step import (
    State,
    damp_to,
    hold_at_bounds,
    invert,
    meets_bound,
    predict_reduction,
    solve,
    step_length,
)
from formulamodels.nonlinear.kernels.interpreter import copy
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.kernels.qr import column_norm

# The trust region shrinks after a gain ratio below the first of these, and grows after one above
# the second. Both are Moré's.
_POOR_RATIO, _GOOD_RATIO = 0.25, 0.75
# The new radius, in lengths of the last step. These, and the constants below, were tuned on NIST's
# problems and on simulated textbook curves.
_AFTER_UPHILL, _AFTER_POOR, _AFTER_GOOD = 0.3, 0.5, 2.5
_MOST_REJECTIONS = 40  # each at least halves the step
_SCALE_MEMORY = 0.7  # it stops a parameter from running to where it has no effect

# Where no step helps, a point is an optimum if Gauss-Newton predicts less than this share of the
# sum of squares.
_STATIONARY = 1e-8
# The last step is taken unchecked if it changes no estimate by more than _LAST_CHANGE, so that
# standard errors have eight digits, if the step after it would be below _NEXT_CHANGE, and if it
# lowers the sum of squares by less than the share _LAST_REDUCTION.
_LAST_CHANGE, _NEXT_CHANGE, _LAST_REDUCTION = 2e-9, 2e-12, 1e-12
# For a model with fewer digits, such as a differential equation, they are multiples of its
# `least_gain`.
_LAST_CHANGE_IN_GAINS, _NEXT_CHANGE_IN_GAINS = 1e4, 1e3
_NEAR_ZERO = 1e-3  # changes in an estimate near zero are measured against this share of its error
# A step has overshot if it ends going uphill by this share of its first slope. That is looked for
# once Gauss-Newton predicts less than the second share of the sum of squares.
_OVERSHOOT, _NEAR_OPTIMUM = 0.2, 1e-2
_SAFETY = 8  # times the estimated rounding error is surely more than the true one


@kernel
def begin(parameters: Any, progress: Any, start: Floats, bounds: Floats, precision: float) -> None:
    """Make `start` the first trial point. `precision` is the relative error of the model."""
    for j in range(len(start)):
        parameter = parameters[j]
        parameter.lower = bounds[0, j]
        parameter.upper = bounds[1, j]
        parameter.start = min(max(start[j], parameter.lower), parameter.upper)
        parameter.value = parameter.trial = parameter.start
    progress.stop = Stop.RUNNING.value
    progress.iterations = -1
    progress.precision = progress.least_gain = precision
    progress.rss = progress.best_reduction = progress.change = progress.inflation = math.inf


@kernel
def advance(
    state: State,
    progress: Any,
    settings: Settings,
    undamped: int,
    r_factor: Floats,
    cov_factor: Floats,
) -> None:
    """Accept or reject the trial point, and set the next one. At the end, set `cov_factor` to R⁻¹.

    `r_factor` is that of [J r] at the trial point. The first `undamped` parameters are those that
    variable projection solves for.
    """
    rss = column_norm(r_factor, len(r_factor) - 1) ** 2
    for j in range(len(state.parameters)):
        if not math.isfinite(column_norm(r_factor, j)):
            rss = math.inf
    if progress.iterations < 0 and not math.isfinite(rss):
        progress.stop = Stop.UNDEFINED.value
        return

    previous_best_reduction = progress.best_reduction
    is_flat = progress.iterations >= 0 and progress.best_reduction <= _rss_noise(progress)
    accepted = rss < progress.rss + (_rss_noise(progress) if is_flat else 0.0)
    actual_reduction = progress.rss - rss
    curvature = 1.0
    if math.isfinite(rss) and progress.best_reduction < _NEAR_OPTIMUM * progress.rss:
        curvature = _curvature_ratio(state, r_factor)
    if accepted:
        _accept(state, progress, undamped, r_factor, rss)
    progress.rejections = 0 if accepted else progress.rejections + 1
    _resize_region(state.parameters, progress, settings, actual_reduction)

    for attempt in range(_MOST_REJECTIONS):
        hold_at_bounds(state)
        solve(state, 0.0)
        if accepted and attempt == 0:
            _test_convergence(state, progress, settings)
        adds_no_digits = is_flat & (progress.best_reduction >= previous_best_reduction)
        adds_no_digits &= (curvature <= 1) | (_stop_when_stuck(progress) == Stop.CONVERGED)
        is_stuck = adds_no_digits | (progress.rejections > _MOST_REJECTIONS)
        if is_stuck & (progress.stop == Stop.RUNNING):
            progress.stop = _stop_when_stuck(progress)
        if progress.stop != Stop.RUNNING or _propose(state, progress, settings, curvature):
            break
    else:
        progress.stop = _stop_when_stuck(progress)
    if progress.stop != Stop.RUNNING and settings.ftol == 0:
        progress.inflation = invert(state, cov_factor)


@kernel
def _curvature_ratio(state: State, r_factor: Floats) -> float:
    """If the last step overshot, the curvature along it over that which J'J gives. Otherwise 1."""
    slope_before = slope_after = predicted = 0.0
    for i in range(len(state.parameters)):
        before = after = 0.0
        for j in range(i, len(state.parameters)):
            before += state.r_factor[i, j] * state.parameters[j].step
            after += r_factor[i, j] * state.parameters[j].step
        slope_before -= before * state.r_factor[i, -1]
        slope_after -= after * r_factor[i, -1]
        predicted += after * after
    has_overshot = (slope_after > -_OVERSHOOT * slope_before) & (predicted > 0)
    return (slope_after - slope_before) / predicted if has_overshot else 1.0


@kernel
def _resize_region(
    parameters: Any, progress: Any, settings: Settings, actual_reduction: float
) -> None:
    """Trust the linearised model as far as it predicted the last step's `actual_reduction`."""
    gain_ratio = actual_reduction / progress.predicted_reduction
    if settings.halving:
        progress.radius = math.inf if actual_reduction > 0 else progress.step_length / 2
    elif actual_reduction == math.inf:  # at the start: as far as the parameters are from zero
        extent = progress.rss
        for j in range(len(parameters)):
            extent += (parameters[j].scale * parameters[j].value) ** 2
        progress.radius = math.sqrt(extent)
    elif not gain_ratio > _POOR_RATIO:
        progress.radius = (_AFTER_POOR if gain_ratio > 0 else _AFTER_UPHILL) * progress.step_length
    elif gain_ratio > _GOOD_RATIO:
        progress.radius = max(progress.radius, _AFTER_GOOD * progress.step_length)


@kernel
def _accept(state: State, progress: Any, undamped: int, r_factor: Floats, rss: float) -> None:
    """Make the trial point the current one."""
    for i in range(len(r_factor)):
        copy(r_factor[i], state.r_factor[i])
    magnitude = progress.response_norm + math.sqrt(rss)
    for j in range(len(state.parameters)):
        parameter = state.parameters[j]
        parameter.value = parameter.trial
        parameter.norm = column_norm(r_factor, j)
        remembered = 0.0 if progress.iterations < 0 else _SCALE_MEMORY * parameter.scale
        parameter.scale = 0.0 if j < undamped else max(parameter.norm, remembered)
        magnitude += abs(parameter.norm * parameter.value)
    progress.rss = rss
    progress.noise = progress.precision * magnitude
    progress.iterations += 1


@kernel
def _test_convergence(state: State, progress: Any, settings: Settings) -> None:
    """Decide, from the Gauss-Newton step at a new point, whether to stop."""
    parameters = state.parameters
    change = 0.0
    for j in range(len(parameters)):
        parameter = parameters[j]
        if parameter.step != 0:
            size = abs(parameter.value) + _NEAR_ZERO * math.sqrt(progress.rss) / parameter.norm
            change = max(change, abs(parameter.step) / size)
    rate = min(1.0, change / progress.change) if progress.iterations else 1.0
    reduction = predict_reduction(state)[0]
    progress.best_reduction = reduction if math.isfinite(reduction) else math.inf
    progress.change = change

    least = progress.least_gain
    is_last_step = change <= max(_LAST_CHANGE, _LAST_CHANGE_IN_GAINS * least)
    is_last_step &= change * rate <= max(_NEXT_CHANGE, _NEXT_CHANGE_IN_GAINS * least)
    if is_last_step & (progress.best_reduction <= max(_LAST_REDUCTION, least) * progress.rss):
        meets_bound(parameters)
        for j in range(len(parameters)):
            parameters[j].value = parameters[j].trial
        progress.rss -= progress.best_reduction
        progress.stop = Stop.CONVERGED.value
    elif progress.best_reduction <= settings.ftol * progress.rss:
        progress.stop = Stop.CONVERGED.value
    elif progress.iterations >= settings.max_iter:
        is_flat = progress.best_reduction <= _rss_noise(progress)
        converged = is_flat & (_stop_when_stuck(progress) == Stop.CONVERGED)
        progress.stop = Stop.CONVERGED.value if converged else Stop.EXHAUSTED.value


@pasted
def _propose(state: State, progress: Any, settings: Settings, curvature: float) -> bool:
    """Shorten the Gauss-Newton step to the trust region. False asks for another attempt."""
    parameters = state.parameters
    rss_noise = _rss_noise(progress)
    is_flat = progress.best_reduction <= rss_noise
    damping, share = 0.0, 1.0
    if not is_flat and not settings.halving:
        damping = damp_to(state, progress.radius)
    elif not is_flat:
        share = min(1.0, progress.radius / step_length(parameters))
    if curvature > 1 and damping == 0 and not settings.halving:
        share = 1 / curvature
    for j in range(len(parameters)):
        parameters[j].step *= share
    progress.step_length = step_length(parameters)
    while meets_bound(parameters):
        solve(state, damping)
    progress.predicted_reduction = predict_reduction(state)[0]
    if is_flat or progress.predicted_reduction > rss_noise / _SAFETY**2:
        return True
    # Either a bound has turned the step uphill, or the step is too short for its effect to show.
    progress.radius = _AFTER_UPHILL * progress.step_length
    if not progress.predicted_reduction < 0:
        progress.stop = _stop_when_stuck(progress)
    return bool(progress.stop != Stop.RUNNING)


@kernel
def _rss_noise(progress: Any) -> float:
    """The least change in the sum of squares that is surely not rounding error."""
    return float(2 * _SAFETY * progress.noise * (math.sqrt(progress.rss) + progress.noise))


@kernel
def _stop_when_stuck(progress: Any) -> int:
    """Whether a point from which no step helps is an optimum."""
    allowed = _STATIONARY * progress.rss + (_SAFETY * progress.noise) ** 2
    return Stop.CONVERGED.value if progress.best_reduction <= allowed else Stop.STALLED.value
