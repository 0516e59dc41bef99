"""The one kernel that Python calls to integrate. It allocates nothing."""

import math
from typing import Any

import numba

from formulamodels.arrays import Floats, Ints
from formulamodels.jit import entry, pasted
from formulamodels.nonlinear.kernels.interpreter import BLOCK, chain
from formulamodels.nonlinear.kernels.qr import absorb_block
from formulamodels.nonlinear.ode.kernels import layout
from formulamodels.nonlinear.ode.kernels.integrator import advance_to, begin
from formulamodels.nonlinear.ode.kernels.layout import (
    ERROR,
    EXPERIMENT,
    FIRST_INPUT,
    ROUTINE_NUMBER,
    TIME,
    Factors,
    Status,
    SystemTape,
    Timeline,
    Workspace,
)
from formulamodels.nonlinear.ode.kernels.routines import run

_INT, _INDEX, _INTS = numba.int64, numba.int64[::1], numba.int64[:, ::1]
_VECTOR, _MATRIX, _STACK = numba.float64[::1], numba.float64[:, ::1], numba.float64[:, :, ::1]
_ROUTINES, _CODE, _PARTIALS, _EVENTS, _CLOCKS = (
    numba.from_dtype(record)[::1]
    for record in (layout.ROUTINE, layout.INSTRUCTION, layout.PARTIAL, layout.EVENT, layout.CLOCK)
)
_NAMED = numba.types.NamedTuple
_TAPE = _NAMED([_ROUTINES, _CODE, _INDEX, _PARTIALS, _VECTOR, _INTS, *[_INT] * 5], SystemTape)
_TIMELINE = _NAMED([_VECTOR, _INDEX, _EVENTS], Timeline)
_WORKSPACE = _NAMED([_VECTOR, _VECTOR, _MATRIX, _VECTOR, _VECTOR, _INT], Workspace)
_FACTORS = _NAMED([_MATRIX, numba.complex128[:, ::1], _INTS, numba.complex128[::1]], Factors)
_JOBS = (_MATRIX, _INT, _MATRIX, _INTS, _MATRIX, _VECTOR, _STACK)


@entry((_TAPE, _TIMELINE, _WORKSPACE, _FACTORS, _CLOCKS, *_JOBS))
def integrate(
    tape: SystemTape,
    timeline: Timeline,
    work: Workspace,
    factors: Factors,
    clocks: Any,
    data: Floats,
    inputs: int,
    points: Floats,
    spans: Ints,
    values: Floats,
    ceilings: Floats,
    r_factors: Floats,
) -> bool:
    """Work out job i's rows `spans[i]` of `data` at `points[i]`. False asks to be called again.

    With no `r_factors`, the model and its derivatives go to the same columns of `values`, and are
    NaN where there is no solution. Otherwise `values` is room for a block of rows, and
    `r_factors[i]` absorbs the rows of [J r]. Its last entry is made infinite if an experiment
    fails, or once the sum of squares passes `ceilings[i]`.

    Within a span, the rows must be in the order of their experiments and times.
    """
    clock, output = clocks[0], work.vectors[ERROR, : work.width]
    while clock.job < len(points):
        job = clock.job
        first, last = spans[job, 0], spans[job, 1]
        for row in range(first + clock.rows_done, last):
            experiment, time = int(data[EXPERIMENT, row]), data[TIME, row]
            if clock.status == Status.PAUSED:
                clock.status = Status.RUNNING.value
            elif row == first or data[EXPERIMENT, row - 1] != experiment:
                begin(tape, timeline, work, clock, experiment, points[job])
            advance_to(tape, timeline, work, factors, clock, experiment, time)
            if clock.status == Status.PAUSED:
                return False
            if clock.status == Status.RUNNING and time >= clock.origin:
                for k in range(FIRST_INPUT, inputs):
                    work.registers[tape.first_input + k - FIRST_INPUT] = data[k, row]
                run(tape, int(data[ROUTINE_NUMBER, row]), work, time, output)
            else:
                output[:] = math.nan
            column = (row - first) % BLOCK if len(r_factors) else row
            for j in range(len(values) - 1 if len(r_factors) else len(values)):
                values[j, column] = output[j]
            if len(r_factors):
                _reduce(data, inputs, row, column, row == last - 1, values, clock, r_factors[job])
                if not clock.rss <= ceilings[job]:
                    r_factors[job, -1, -1] = math.inf
                    break
            clock.rows_done += 1
        clock.job, clock.rows_done, clock.rss = job + 1, 0, 0.0
    return True


@pasted
def _reduce(
    data: Floats,
    inputs: int,
    row: int,
    column: int,
    is_last: bool,
    block: Floats,
    clock: Any,
    r_factor: Floats,
) -> None:
    """Add a row to the sum of squares, and absorb the `block` that it is in once that is full."""
    sqrt_weight = data[inputs + 1, row] if len(data) > inputs + 1 else 1.0
    clock.rss += chain(sqrt_weight, data[inputs, row] - block[0, column]) ** 2
    if is_last or column == BLOCK - 1:
        absorb_block(data, inputs, row - column, column + 1, block, r_factor, block[0, :0])
