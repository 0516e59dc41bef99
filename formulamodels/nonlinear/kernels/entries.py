"""The nonlinear kernels that Python calls. They allocate nothing: the caller supplies the room.

Most work on a batch of jobs. Job i has the parameters `points[i]`, and the columns `spans[i, 0]` to
`spans[i, 1]` of `data`. The rows of `data` are the model's inputs, the response, and the square
roots of any weights. Where `spans`, `bounds` or `cov_factors` has one row, that serves all jobs.

The first three entries run a tape. The others serve any model that Python can evaluate.
"""

import math
from typing import Any

import numba
import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.autodiff.instructions import Tape
from formulamodels.jit import entry
from formulamodels.nonlinear.kernels import levenberg_marquardt
from formulamodels.nonlinear.kernels.damped_step import solve_linear, state_in
from formulamodels.nonlinear.kernels.interpreter import BLOCK, TAPE_TYPE, copy, run
from formulamodels.nonlinear.kernels.layout import (
    CEILING,
    PARAMETER,
    PROGRESS,
    Settings,
    Stop,
)
from formulamodels.nonlinear.kernels.progress import check_fit, measure_response
from formulamodels.nonlinear.kernels.qr import qr_update_rows, rotate_in

_INT, _FLAG, _FLOAT = numba.int64, numba.boolean, numba.float64
_VECTOR, _MATRIX, _STACK = _FLOAT[::1], _FLOAT[:, ::1], _FLOAT[:, :, ::1]
_INDEX, _INTS = _INT[::1], _INT[:, ::1]
_PARAMETERS = numba.from_dtype(PARAMETER)[:, ::1]
_PROGRESS = numba.from_dtype(PROGRESS)[::1]
# Named tuples are passed as plain ones, `tape[:]`, whose type Numba finds some microseconds sooner.
_TAPE = numba.types.Tuple(TAPE_TYPE.types)
_SETTINGS = numba.types.Tuple([_INT, _FLAG, _FLAG, _FLOAT])
_ROOM = numba.types.Tuple([_PARAMETERS, _MATRIX, _MATRIX, _MATRIX, _MATRIX, _VECTOR])
_JOBS = (_TAPE, _MATRIX, _INTS, _MATRIX)
_ZERO: Any = np.int64(0)  # for a literal 0, Numba would compile the callee once more


@entry((*_JOBS, _MATRIX, _MATRIX))
def evaluate(
    tape_fields: Any, data: Floats, spans: Ints, points: Floats, out: Floats, registers: Floats
) -> None:
    """Set the rows of `out` to the model's value and, as far as there is room, its derivatives."""
    tape = Tape(*tape_fields)
    for job in range(len(points)):
        first, last = spans[job, 0], spans[job, 1]
        for row in range(first, last, BLOCK):
            run(tape, points[job], data, (first, last), row, len(out), registers)
            for j in range(len(out)):
                copy(registers[j], out[j, row : min(row + BLOCK, last)])


@entry((*_JOBS, _STACK, _MATRIX))
def qr_update(
    tape_fields: Any, data: Floats, spans: Ints, points: Floats, out: Floats, registers: Floats
) -> None:
    """Set `out[i]` to the R factor of job i's [J r]."""
    tape = Tape(*tape_fields)
    for job in range(len(points)):
        span = (spans[job, 0], spans[job, 1])
        qr_update_rows(tape, points[job], data, span, registers, out[job], registers[0, :0])


@entry((*_JOBS, _STACK, _SETTINGS, _PROGRESS, _STACK, _ROOM))
def minimise(
    tape_fields: Any,
    data: Floats,
    spans: Ints,
    points: Floats,
    bounds: Floats,
    settings_fields: Any,
    outcomes: Any,
    cov_factors: Floats,
    room: Any,
) -> None:
    """Minimise each job in turn, and leave its result in `points`, `outcomes` and `cov_factors`."""
    tape, settings = Tape(*tape_fields), Settings(*settings_fields)
    both_parameters, registers, matrices, linear_matrices, bins, kept = room
    size = points.shape[1]
    linear = tape.linear if settings.varpro else 0
    parameters = both_parameters[0]
    state = state_in(parameters, matrices[size + 1 :])
    linear_state = state_in(both_parameters[1, :linear], linear_matrices)
    r_factor = matrices[: size + 1]
    for job in range(len(points)):
        progress, point = outcomes[job], points[job]
        cov_factor = cov_factors[job % len(cov_factors)]
        span = (spans[job % len(spans), 0], spans[job % len(spans), 1])
        residuals = kept[: span[1] - span[0]]
        measure_response(data, tape.inputs, span, progress)
        levenberg_marquardt.begin(parameters, progress, point, bounds[job % len(bounds)], EPSILON)
        while progress.stop == Stop.RUNNING:
            for j in range(size):
                point[j] = 0.0 if j < linear else parameters[j].trial
            rss = 0.0
            if linear:
                qr_update_rows(tape, point, data, span, registers, linear_state.r_factor, kept[:0])
                rss = solve_linear(linear_state, parameters, point)
                if settings.max_iter == 0:
                    progress.stop, progress.rss = Stop.EXHAUSTED.value, rss
                    break
            if rss <= CEILING * progress.rss:
                qr_update_rows(tape, point, data, span, registers, r_factor, residuals)
            else:
                r_factor[size, size] = math.inf
            levenberg_marquardt.advance(state, progress, settings, linear, r_factor, cov_factor)
        else:
            for j in range(size):
                point[j] = parameters[j].value
        check_fit(data, tape.inputs, tape.linear, span, residuals, parameters, progress, bins)


@entry((_STACK, _INTS, _MATRIX, _VECTOR))
def merge(r_factors: Floats, columns: Ints, whole: Floats, row: Floats) -> None:
    """Absorb small R factors into `whole`, where job i's parameters have the `columns[i]`.

    `row` is room for one row of `whole`, and must be zero.
    """
    size = columns.shape[1]
    for job in range(len(r_factors)):
        for i in range(size + 1):
            for j in range(i, size):
                row[columns[job, j]] = r_factors[job, i, j]
            row[-1] = r_factors[job, i, size]
            rotate_in(row, _ZERO, whole)


@entry((_MATRIX, _INT, _INTS, _MATRIX, _STACK, _FLOAT, _PARAMETERS, _PROGRESS))
def begin_each(
    data: Floats,
    inputs: int,
    spans: Ints,
    points: Floats,
    bounds: Floats,
    precision: float,
    parameters: Any,
    outcomes: Any,
) -> None:
    """Begin each job, and move its point within its bounds."""
    for job in range(len(points)):
        point, progress = points[job], outcomes[job]
        measure_response(data, inputs, (spans[job, 0], spans[job, 1]), progress)
        own_bounds = bounds[job % len(bounds)]
        levenberg_marquardt.begin(parameters[job], progress, point, own_bounds, precision)
        for j in range(len(point)):
            point[j] = parameters[job, j].trial


@entry((_INDEX, _MATRIX, _STACK, _VECTOR, _PARAMETERS, _PARAMETERS, _MATRIX))
def solve_linear_each(
    jobs: Ints,
    points: Floats,
    r_factors: Floats,
    rss: Floats,
    parameters: Any,
    linear_parameters: Any,
    matrices: Floats,
) -> None:
    """Set the linear parameters of `points`, and `rss`, from the R factors with those at zero."""
    state = state_in(linear_parameters[0], matrices)
    for k in range(len(jobs)):
        for i in range(len(state.r_factor)):
            copy(r_factors[k, i], state.r_factor[i])
        rss[k] = solve_linear(state, parameters[jobs[k]], points[k])


@entry((_INDEX, _MATRIX, _STACK, _VECTOR, _SETTINGS, _INT, _PARAMETERS, _STACK, _PROGRESS, _STACK))
def advance_each(
    jobs: Ints,
    points: Floats,
    r_factors: Floats,
    ceilings: Floats,
    settings_fields: Any,
    linear: int,
    parameters: Any,
    matrices: Floats,
    outcomes: Any,
    cov_factors: Floats,
) -> int:
    """Take one turn of each of the `jobs`, given the R factors at their trial `points`.

    Those that go on are counted, and moved to the front of `jobs`, with their next `points` and
    the `ceilings` above which a sum of squares will be rejected.
    """
    settings = Settings(*settings_fields)
    running = 0
    for k in range(len(jobs)):
        job = jobs[k]
        progress, state = outcomes[job], state_in(parameters[job], matrices[job])
        cov_factor = cov_factors[job]
        levenberg_marquardt.advance(state, progress, settings, linear, r_factors[k], cov_factor)
        if progress.stop == Stop.RUNNING:
            jobs[running] = job
            ceilings[running] = CEILING * progress.rss
            for j in range(points.shape[1]):
                points[running, j] = parameters[job, j].trial
            running += 1
    return running


@entry((_MATRIX, _INT, _INT, _INTS, _MATRIX, _PARAMETERS, _PROGRESS, _MATRIX))
def check_each(
    data: Floats,
    inputs: int,
    linear: int,
    spans: Ints,
    residuals: Floats,
    parameters: Any,
    outcomes: Any,
    bins: Floats,
) -> None:
    """Look for signs of a poor fit in each job, whose row of `residuals` may be empty."""
    for job in range(len(outcomes)):
        span = (spans[job, 0], spans[job, 1])
        own = residuals[job, : span[1] - span[0]]
        check_fit(data, inputs, linear, span, own, parameters[job], outcomes[job], bins)
