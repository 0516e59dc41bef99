"""Integrate one experiment, with its forward sensitivities, from stop to stop.

Steps end exactly on each observation, dose, knot of an input and switch, so that no step crosses a
jump. They are explicit until the system shows itself to be stiff, and implicit from then on.
"""

import math
from typing import Any

import numpy as np

from formulamodels.arrays import EPSILON, Floats
from formulamodels.jit import inlined, kernel, pasted
from formulamodels.nonlinear.kernels.interpreter import chain, copy
from formulamodels.nonlinear.ode.kernels.dormand_prince import END_SLOPE, explicit_step, stiffness
from formulamodels.nonlinear.ode.kernels.layout import (
    ERROR,
    SETUP,
    SLOPE,
    SLOPES,
    STATE,
    Factors,
    Status,
    SystemTape,
    Timeline,
    Workspace,
)
from formulamodels.nonlinear.ode.kernels.radau import implicit_step, keep_step
from formulamodels.nonlinear.ode.kernels.routines import run

_SAFETY, _MOST_GROWTH, _MOST_SHRINKAGE = 0.9, 8.0, 0.1  # of a step: the usual values
_STIFF = 6  # explicit steps that were limited by stability, after which all are implicit
_WORTH_CHANGING = 8  # explicit steps to the next stop: with fewer, implicit ones cost as much
_STEPS_FOR_A_STOP = 20  # added to the allowance, so that a long record does not use it up
_FIRST_MOVE = 1e-6  # of the way to the next stop: so short a step away from all zeros is accepted
# A state that grows from zero as a high power of time, or that is only rounding error, allows no
# step at a relative tolerance. So in a step as short as the first share of the time, a state below
# the second share of the largest one is held to an absolute tolerance. In longer steps this fades.
_SHORT, _NEGLIGIBLE = 0.003, 1e-10

_SLOPES: Any = np.int64(SLOPES)  # for each literal number, Numba would compile the callee again
_SETUP: Any = np.int64(SETUP)


@pasted
def begin(
    tape: SystemTape,
    timeline: Timeline,
    work: Workspace,
    clock: Any,
    experiment: int,
    point: Floats,
) -> None:
    """Work out an experiment's coefficients, switches and initial states."""
    registers, width, first_parameter = work.registers, work.width, tape.sources - len(point)
    clock.time = clock.origin = timeline.origins[experiment]
    clock.event = timeline.firsts[experiment]
    clock.step = clock.largest = 0.0
    clock.has_slope = clock.stiffness = 0
    clock.status, clock.steps_left = Status.RUNNING.value, clock.most_steps
    while clock.event < timeline.firsts[experiment + 1]:
        event = timeline.events[clock.event]
        if event.time > -math.inf:
            break
        registers[event.register] = event.value
        clock.event += 1
    for j in range(len(point)):
        registers[first_parameter + j] = point[j]
        if width > 1:
            work.sources[(first_parameter + j) * width + 1 + j] = 1.0
            work.reciprocals[1 + j] = 1 / abs(point[j])
    run(tape, _SETUP, work, clock.time, work.sources)
    for source in range(first_parameter):
        registers[source] = work.sources[source * width]
    for k in range(tape.switches):
        has_happened = registers[tape.states + tape.coefficients + k] < clock.time
        registers[tape.sources + 1 + k] = has_happened
    copy(work.sources, work.vectors[STATE])
    work.peaks[:] = 0.0


@pasted
def advance_to(
    tape: SystemTape,
    timeline: Timeline,
    work: Workspace,
    factors: Factors,
    clock: Any,
    experiment: int,
    time: float,
) -> None:
    """Integrate up to an observation, through the events and switches before it."""
    while clock.status == Status.RUNNING:
        stop, is_event, switch = time, False, -1
        if clock.event < timeline.firsts[experiment + 1]:
            event = timeline.events[clock.event]
            if event.time < time or (event.time == time and not event.follows):
                stop, is_event = event.time, True
        for k in range(tape.switches):
            moment = work.registers[tape.states + tape.coefficients + k]
            if moment < stop and work.registers[tape.sources + 1 + k] == 0:
                stop, switch = moment, k
        _integrate(tape, work, factors, clock, stop)
        if clock.status != Status.RUNNING:
            return
        if switch >= 0:
            _switch(tape, work, clock, switch)
        elif is_event:
            _apply(tape, work, clock, timeline.events[clock.event])
            clock.event += 1
        else:
            return


@pasted
def _apply(tape: SystemTape, work: Workspace, clock: Any, event: Any) -> None:
    """Change an input, or add a dose."""
    work.registers[event.register], clock.has_slope = event.value, False
    if event.routine:
        dose, states = work.vectors[ERROR], work.vectors[STATE]
        run(tape, event.routine, work, clock.time, dose)
        first = np.int64(tape.routines[event.routine].target) * work.width
        for j in range(work.width):
            states[first + j] += dose[j]
        copy(states, work.sources[: len(states)])


@pasted
def _switch(tape: SystemTape, work: Workspace, clock: Any, switch: int) -> None:
    """Pass a switch at time τ, where the sensitivities jump by (f⁻ - f⁺)·∂τ/∂θ."""
    before, after, states = work.vectors[ERROR], work.vectors[SLOPE], work.vectors[STATE]
    run(tape, _SLOPES, work, clock.time, before)
    work.registers[tape.sources + 1 + switch], clock.has_slope = 1.0, False
    run(tape, _SLOPES, work, clock.time, after)
    moment = work.sources[(tape.states + tape.coefficients + switch) * work.width :]
    for first in range(0, len(states), work.width):
        for j in range(1, work.width):
            states[first + j] += chain(before[first] - after[first], moment[j])
    copy(states, work.sources[: len(states)])


@kernel
def _integrate(tape: SystemTape, work: Workspace, factors: Factors, clock: Any, end: float) -> None:
    """Step from the clock's time to `end`. The states are then in `work.sources` too."""
    states = work.vectors[STATE]
    if not clock.time < end:
        return
    if not clock.has_slope:
        run(tape, _SLOPES, work, clock.time, work.vectors[SLOPE])
        clock.has_slope, clock.last_step = True, 0.0
        _note_peaks(work, clock)
    if clock.step == 0:
        clock.step = (end - clock.time) * _MOST_SHRINKAGE
    clock.steps_left += _STEPS_FOR_A_STOP
    most_growth = _MOST_GROWTH
    while clock.time < end and clock.status == Status.RUNNING:
        left, is_stiff = end - clock.time, clock.stiffness >= _STIFF
        # Two equal steps are better than a full one and a sliver.
        step = left if left < 1.1 * clock.step else min(clock.step, left / 2)
        clock.negligible = _NEGLIGIBLE * min(_SHORT * (end - clock.origin) / step, 1.0) ** 8
        if is_stiff:
            error = implicit_step(tape, work, factors, clock, step)
        else:
            error = explicit_step(tape, work, clock, step)
        if clock.largest == 0 and step < _FIRST_MOVE * left and error < math.inf:
            error = min(error, 1.0)
        growth = max(_SAFETY * error ** (-1 / 4 if is_stiff else -1 / 5), _MOST_SHRINKAGE)
        clock.steps, clock.steps_left = clock.steps + 1, clock.steps_left - 1
        if error > 1:
            clock.step, most_growth = step * growth, 1.0
        else:
            if is_stiff:
                keep_step(work, step)
                clock.last_step = step
            else:
                if left > _WORTH_CHANGING * step:
                    _watch_stiffness(work, clock)
                copy(work.vectors[END_SLOPE], work.vectors[SLOPE])
            copy(work.sources, states)
            _note_peaks(work, clock)
            clock.time = end if step == left else clock.time + step
            # A step that was cut short by the stop says little against the size that was meant.
            meant = clock.step if step < clock.step and growth > 1 else 0.0
            clock.step, most_growth = max(step * min(growth, most_growth), meant), _MOST_GROWTH
        if clock.step < min(step, EPSILON * (abs(clock.time) + _FIRST_MOVE * left)):
            clock.status = Status.UNDEFINED.value
        elif clock.steps_left < 0:
            clock.status = Status.EXHAUSTED.value
        elif clock.steps >= clock.pause_at:
            clock.status = Status.PAUSED.value


@pasted
def _watch_stiffness(work: Workspace, clock: Any) -> None:
    """Count a step that is too long for the fastest rate to be followed to the tolerance.

    That rate has then died away, and limits the step for no gain. A live one has steps of about
    4·tolerance^(1/5) times its time constant.
    """
    if stiffness(work) > 12 * clock.tolerance ** (1 / 5):
        clock.stiffness += 1
    else:
        clock.stiffness = max(clock.stiffness - 1, 0)


@inlined
def _note_peaks(work: Workspace, clock: Any) -> None:
    for state in range(len(work.peaks)):
        work.peaks[state] = max(work.peaks[state], abs(work.sources[state * work.width]))
        clock.largest = max(clock.largest, work.peaks[state])
