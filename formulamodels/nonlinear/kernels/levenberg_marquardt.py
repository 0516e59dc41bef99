"""Levenberg-Marquardt as a state machine: it takes the trial point's triangle, and sets the next.

Whoever calls it does the fold, be that the compiled loop, threads, or a cluster.
"""

import math
from typing import Any

from formulamodels.arrays import EPSILON, Floats
from formulamodels.jit import kernel, pasted, shared
from formulamodels.nonlinear.kernels.damped_step import (
    State,
    damp_to,
    foresee,
    hold_at_bounds,
    invert,
    meets_bound,
    solve,
    step_length,
)
from formulamodels.nonlinear.kernels.interpreter import copy
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.kernels.qr import column_norm

# Where no step helps, a point is still an optimum if Gauss-Newton promises less than this share.
_STATIONARY = 1e-8
# The last step goes unchecked if it changes no estimate by more than the first of these, so that
# standard errors have eight digits, and the step after it would be less than the second.
_LAST_CHANGE, _NEXT_CHANGE = 2e-9, 2e-12
_MOST_REJECTIONS = 40  # each at least halves the step
_MEMORY = 0.7  # of the metric: it stops a parameter from running to where it has no effect


@shared
def begin(parameters: Any, progress: Any, start: Floats, bounds: Floats) -> None:
    """Make `start` the first trial point."""
    for j in range(len(start)):
        parameter = parameters[j]
        parameter["lower"], parameter["upper"] = bounds[0, j], bounds[1, j]
        parameter["start"] = min(max(start[j], bounds[0, j]), bounds[1, j])
        parameter["value"] = parameter["trial"] = parameter["start"]
    progress["stop"], progress["iterations"] = Stop.RUNNING.value, -1
    progress["rss"] = progress["gain"] = progress["change"] = progress["inflation"] = math.inf


@kernel
def advance(
    state: State,
    progress: Any,
    settings: Settings,
    solved: int,
    r_factor: Floats,
    cov_factor: Floats,
) -> None:
    """Judge the trial point by its triangle, and set the next one, or else `cov_factor`, to R⁻¹.

    The first `solved` parameters are never damped.
    """
    rss, gain_before = column_norm(r_factor, len(r_factor) - 1) ** 2, progress.gain
    for j in range(len(state.parameters)):
        rss = rss if math.isfinite(column_norm(r_factor, j)) else math.inf
    if progress.iterations < 0 and not math.isfinite(rss):
        progress.stop = Stop.UNDEFINED.value
        return
    # Where the sum of squares is flat to rounding, Gauss-Newton steps still add digits.
    finishing = progress.iterations >= 0 and progress.gain <= _rss_noise(progress)
    accepted = rss < progress.rss + (_rss_noise(progress) if finishing else 0.0)
    actual_reduction = progress.rss - rss
    if accepted:
        _move(state, progress, solved, r_factor, rss)
    progress.rejections = 0 if accepted else progress.rejections + 1
    _resize_region(state.parameters, progress, settings, actual_reduction)
    for attempt in range(_MOST_REJECTIONS):
        hold_at_bounds(state)
        solve(state, 0.0)
        if accepted and attempt == 0:
            _test_convergence(state, progress, settings)
        stuck = (progress.rejections > _MOST_REJECTIONS) | (
            finishing & (progress.gain >= gain_before)
        )
        if stuck & (progress.stop == Stop.RUNNING):
            progress.stop = _verdict(progress)
        if progress.stop != Stop.RUNNING or _propose(state, progress, settings):
            break
    else:
        progress.stop = _verdict(progress)
    if progress.stop != Stop.RUNNING and settings.ftol == 0:
        progress.inflation = invert(state, cov_factor)


@kernel
def _resize_region(
    parameters: Any, progress: Any, settings: Settings, actual_reduction: float
) -> None:
    """Trust the linearised model as far as the last `actual_reduction` agreed with its promise."""
    gain_ratio = actual_reduction / progress.predicted_reduction
    if settings.halving:
        progress.radius = math.inf if actual_reduction > 0 else progress.length / 2
    elif actual_reduction == math.inf:  # at the start: as far as the parameters are from zero
        extent = progress.rss
        for j in range(len(parameters)):
            extent += (parameters[j].scale * parameters[j].value) ** 2
        progress.radius = math.sqrt(extent)
    elif not gain_ratio > 0.25:
        progress.radius = (0.5 if gain_ratio > 0 else 0.3) * progress.length
    elif gain_ratio > 0.75:
        progress.radius = max(progress.radius, 2.5 * progress.length)


@kernel
def _move(state: State, progress: Any, solved: int, r_factor: Floats, rss: float) -> None:
    """Make the trial point the current one."""
    for i in range(len(r_factor)):
        copy(r_factor[i], state.r_factor[i])
    first, magnitude = progress.iterations < 0, progress.response_norm + math.sqrt(rss)
    for j in range(len(state.parameters)):
        parameter = state.parameters[j]
        parameter.value, parameter.norm = parameter.trial, column_norm(r_factor, j)
        remembered = 0.0 if first else _MEMORY * parameter.scale
        parameter.scale = 0.0 if j < solved else max(parameter.norm, remembered)
        magnitude += abs(parameter.norm * parameter.value)
    progress.rss, progress.noise = rss, EPSILON * magnitude
    progress.iterations += 1


@kernel
def _test_convergence(state: State, progress: Any, settings: Settings) -> None:
    """Decide, from the Gauss-Newton step at a new point, whether to stop."""
    parameters, change = state.parameters, 0.0
    for j in range(len(parameters)):
        # An estimate near zero is measured against a small part of its own uncertainty.
        yardstick = abs(parameters[j].value) + 1e-3 * math.sqrt(progress.rss) / parameters[j].norm
        change = max(change, abs(parameters[j].step) / yardstick if parameters[j].step else 0.0)
    foreseen = change * (min(1.0, change / progress.change) if progress.iterations else 1.0)
    gain = foresee(state)[0]
    progress.gain, progress.change = gain if math.isfinite(gain) else math.inf, change
    small = (change <= _LAST_CHANGE) & (foreseen <= _NEXT_CHANGE)
    if small & (progress.gain <= 1e-12 * progress.rss):
        meets_bound(parameters)
        for j in range(len(parameters)):
            parameters[j].value = parameters[j].trial
        progress.stop, progress.rss = Stop.CONVERGED.value, progress.rss - progress.gain
    elif progress.gain <= settings.ftol * progress.rss:
        progress.stop = Stop.CONVERGED.value
    elif progress.iterations >= settings.max_iter:
        settled = (progress.gain <= _rss_noise(progress)) & (_verdict(progress) == Stop.CONVERGED)
        progress.stop = Stop.CONVERGED.value if settled else Stop.EXHAUSTED.value


@pasted
def _propose(state: State, progress: Any, settings: Settings) -> bool:
    """Shorten the Gauss-Newton step to the trusted radius, and tell if it is worth trying."""
    parameters, rss_noise, damping = state.parameters, _rss_noise(progress), 0.0
    if progress.gain > rss_noise and not settings.halving:
        damping = damp_to(state, progress.radius)
    elif progress.gain > rss_noise:
        share = min(1.0, progress.radius / step_length(parameters))
        for j in range(len(parameters)):
            parameters[j].step *= share
    progress.length = step_length(parameters)
    while meets_bound(parameters):
        solve(state, damping)
    progress.predicted_reduction = foresee(state)[0]
    if progress.gain <= rss_noise or progress.predicted_reduction > rss_noise / 64:
        return True
    progress.radius = 0.3 * progress.length  # a bound may have turned the step uphill
    if not progress.predicted_reduction < 0:  # or it has become too short to tell
        progress.stop = _verdict(progress)
    return bool(progress.stop != Stop.RUNNING)


@kernel
def _rss_noise(progress: Any) -> float:
    """The least change in the sum of squares that is surely not rounding error."""
    return float(16 * progress.noise * (math.sqrt(progress.rss) + progress.noise))


@kernel
def _verdict(progress: Any) -> int:
    """Whether a point from which no step helps is an optimum."""
    allowed = _STATIONARY * progress.rss + (8 * progress.noise) ** 2
    return Stop.CONVERGED.value if progress.gain <= allowed else Stop.STALLED.value
