"""Run a routine of a system's tape, and measure the error of a step.

The tape gives each output's derivatives by the sources, and the chain rule carries these to the
parameters. For the slopes f(y, θ) that is the sensitivity equation S' = (∂f/∂y)·S + ∂f/∂θ.

Indices are unsigned, which spares Numba a test for negative ones at each access.
"""

import math
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.jit import inlined, kernel
from formulamodels.nonlinear.kernels.interpreter import operate
from formulamodels.nonlinear.ode.kernels.layout import ERROR, STATE, WEIGHT, SystemTape, Workspace

# Standard errors need fewer digits than estimates, so sensitivities may err by this much more.
_LOOSER = 30.0
# A state that dies away may end just below zero, where a power or a root of it is undefined. Within
# this share of its peak it counts as zero.
_UNDERSHOOT = 1e-12
_TINY = 1e-290


@inlined
def run_inline(tape: SystemTape, number: int, work: Workspace, time: float, out: Floats) -> None:
    """Set the rows of `out` to a routine's outputs, at the states that are in `work.sources`."""
    routine, registers, sources = tape.routines[number], work.registers, work.sources
    width = np.uint64(work.width)
    registers[tape.sources] = time
    for state in range(np.uint64(tape.states)):
        value = sources[state * width]
        is_zero = (value < 0) & (value > -_UNDERSHOOT * work.peaks[state])
        registers[state] = 0.0 if is_zero else value
    execute(tape, routine.code, routine.code_end if width > 1 else routine.values_end, registers)
    count = routine.outputs_end - routine.outputs
    for i in range(count * width):
        out[i] = 0.0
    for i in range(count):
        out[i * width] = registers[np.uint64(tape.outputs[routine.outputs + i])]
    if width == 1:
        return
    for k in range(routine.partials, routine.partials_end):
        partial = tape.partials[k]
        factor = registers[partial.register]
        if math.isinf(factor):  # as of a square root at zero, where the state rests or only begins
            continue
        target, source = partial.output * width, partial.source * width
        for j in range(np.uint64(partial.first), np.uint64(partial.end)):
            out[target + j] += factor * sources[source + j]


@kernel
def run(tape: SystemTape, number: int, work: Workspace, time: float, out: Floats) -> None:
    """`run_inline`, for callers that are not worth a copy of its code."""
    run_inline(tape, number, work, time, out)


@inlined
def execute(tape: SystemTape, first: int, end: int, registers: Floats) -> None:
    """Carry out a stretch of the code."""
    for index in range(first, end):
        step = tape.code[index]
        a, b, c = registers[step.a], registers[step.b], registers[step.c]
        registers[step.result] = operate(int(step.op), a, b, c, tape.addresses, step.detail)


@inlined
def set_weights(work: Workspace, clock: Any) -> None:
    """Set the reciprocal of the error allowed in a step from `STATE` to `work.sources`.

    Each state is held to a relative tolerance until it falls far below its own peak, so that
    units do not matter. As in CVODES, a sensitivity is set against its state over its parameter.
    """
    before, after, weights = work.vectors[STATE], work.sources, work.vectors[WEIGHT]
    width, largest = np.uint64(work.width), clock.largest
    for state in range(np.uint64(len(work.peaks))):
        largest = max(largest, abs(after[state * width]))
    for state in range(np.uint64(len(work.peaks))):
        first = state * width
        floor = clock.tolerance * work.peaks[state] + clock.negligible * largest + _TINY
        size = max(abs(before[first]), abs(after[first])) + floor
        weights[first] = 1 / size
        for j in range(np.uint64(1), width):
            weights[first + j] = 1 / _LOOSER / (abs(after[first + j]) + size * work.reciprocals[j])


@inlined
def error_norm(work: Workspace) -> float:
    """The weighted length of the row `ERROR`, or infinity if one is undefined."""
    errors, weights = work.vectors[ERROR], work.vectors[WEIGHT]
    total = 0.0
    for i in range(len(errors)):
        total += (errors[i] * weights[i]) ** 2
    return math.sqrt(total) if total < math.inf else math.inf
