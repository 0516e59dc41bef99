"""The nonlinear kernels that Python calls.

Each works on a batch of jobs. Job i has the columns `spans[i, 0]` to `spans[i, 1]` of `data`,
whose rows are the tape's inputs, the response and any roots of weights, and the parameters
`points[i]`.
"""

import math
from typing import Any

import numba
import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.jit import entry, pasted
from formulamodels.nonlinear.kernels import levenberg_marquardt
from formulamodels.nonlinear.kernels.damped_step import State, new_state, solve_within_bounds
from formulamodels.nonlinear.kernels.interpreter import BLOCK, STRIDE, copy, run
from formulamodels.nonlinear.kernels.layout import PARAMETER, PROGRESS, Settings, Stop, Tape
from formulamodels.nonlinear.kernels.qr import column_norm, qr_update_rows, rotate_in
from formulamodels.nonlinear.kernels.residual_checks import (
    has_strayed,
    is_misfit,
    pattern_along,
    response_squares,
)

_INT, _FLAG, _INTS = numba.int64, numba.boolean, numba.int64[:, ::1]
_VECTOR, _MATRIX, _STACK = numba.float64[::1], numba.float64[:, ::1], numba.float64[:, :, ::1]
_TAPE = numba.types.NamedTuple([_INTS, _VECTOR, _INT[::1], _INT, _INT, _INT, _INT], Tape)
_SETTINGS = numba.types.NamedTuple([_INT, _FLAG, _FLAG, numba.float64], Settings)
_STATE = numba.types.NamedTuple([numba.from_dtype(PARAMETER)[::1], _MATRIX, _MATRIX], State)
_PROGRESS = numba.from_dtype(PROGRESS)[::1]
_JOBS = (_TAPE, _MATRIX, _INTS, _MATRIX)
_MOST_BINS = 256
_ZERO: Any = np.int64(0)  # for a literal 0, Numba would compile the callee once more


def _fields(named: Any) -> Any:
    """The type of a named tuple's slice `[:]`, which Numba knows some microseconds sooner."""
    return numba.types.Tuple(named.types)


@entry((*_JOBS, _MATRIX))
def evaluate(tape: Tape, data: Floats, spans: Ints, points: Floats, out: Floats) -> None:
    """Set the rows of `out` to the model's value and, as far as there is room, its derivatives."""
    registers = np.empty((tape.registers, STRIDE))
    for job in range(len(points)):
        first, last = spans[job, 0], spans[job, 1]
        for row in range(first, last, BLOCK):
            run(tape, points[job], data, (first, last), row, len(out), registers)
            for j in range(len(out)):
                copy(registers[j], out[j, row : min(row + BLOCK, last)])


@entry((*_JOBS, _STACK))
def qr_update(tape: Tape, data: Floats, spans: Ints, points: Floats, r_factors: Floats) -> None:
    """Set each job's triangle of [J r]."""
    registers = np.empty((tape.registers, STRIDE))
    for job in range(len(points)):
        qr_update_rows(
            tape,
            points[job],
            data,
            (spans[job, 0], spans[job, 1]),
            registers,
            r_factors[job],
            registers[0, :0],
        )


@entry((_STACK, _INTS, _MATRIX))
def merge(r_factors: Floats, columns: Ints, whole: Floats) -> None:
    """Fold small triangles into `whole`, where job i's parameters have the columns `columns[i]`."""
    row, size = np.empty((1, len(whole)))[0], columns.shape[1]
    row[:] = 0.0
    for job in range(len(r_factors)):
        for i in range(size + 1):
            for j in range(i, size):
                row[columns[job, j]] = r_factors[job, i, j]
            row[-1] = r_factors[job, i, size]
            rotate_in(row, _ZERO, whole)


@entry((_STATE, _PROGRESS, _SETTINGS, _MATRIX, _MATRIX))
def advance(
    state: State, progress: Any, settings: Settings, r_factor: Floats, cov_factor: Floats
) -> None:
    """Take one turn of the iteration, for a caller that folds the rows itself."""
    levenberg_marquardt.advance(state, progress[0], settings, _ZERO, r_factor, cov_factor)


@entry((_fields(_TAPE), *_JOBS[1:], _STACK, _fields(_SETTINGS), _PROGRESS, _STACK))
def minimise(
    tape_fields: Any,
    data: Floats,
    spans: Ints,
    points: Floats,
    bounds: Floats,
    settings_fields: Any,
    outcomes: Any,
    cov_factors: Floats,
) -> None:
    """Minimise each job. One row of `spans`, `bounds` or `cov_factors` may serve all.

    Unless the fits are rough, set each one's R⁻¹ in `cov_factors`, and look for signs of a poor
    fit.
    """
    tape, settings = Tape(*tape_fields), Settings(*settings_fields)
    size, solved = points.shape[1], tape.linear if settings.varpro else 0
    state, linear = new_state(size), new_state(solved)
    registers = np.empty((tape.registers, STRIDE))
    r_factor, bins = np.empty((size + 1, size + 1)), np.empty((_MOST_BINS, 3))
    longest = 0
    for job in range(len(spans) if settings.ftol == 0 else 0):
        longest = max(longest, spans[job, 1] - spans[job, 0])
    room = np.empty((1, longest))[0]
    for job in range(len(points)):
        progress, point, cov_factor = (
            outcomes[job],
            points[job],
            cov_factors[job % len(cov_factors)],
        )
        span = (spans[job % len(spans), 0], spans[job % len(spans), 1])
        residuals = room[: span[1] - span[0]]
        squares, centred = response_squares(data, tape.inputs, span[0], span[1])
        progress.response_norm = math.sqrt(squares)
        levenberg_marquardt.begin(state.parameters, progress, point, bounds[job % len(bounds)])
        while progress.stop == Stop.RUNNING:
            for j in range(size):
                point[j] = state.parameters[j].trial
            rss = _project(tape, point, data, span, registers, state, linear) if solved else 0.0
            if solved and settings.max_iter == 0:
                progress.stop, progress.rss = Stop.EXHAUSTED.value, rss
                break
            r_factor[size, size] = math.inf
            if rss <= 1.001 * progress.rss:
                qr_update_rows(tape, point, data, span, registers, r_factor, residuals)
            levenberg_marquardt.advance(state, progress, settings, solved, r_factor, cov_factor)
        else:
            for j in range(size):
                point[j] = state.parameters[j].value
        progress.unexplained, pattern = progress.rss / centred, 0.0
        if settings.ftol == 0 and progress.stop != Stop.UNDEFINED:
            for j in range(tape.inputs):
                pattern = max(pattern, pattern_along(data[j, span[0] : span[1]], residuals, bins))
        progress.misfit = is_misfit(progress, pattern, span[1] - span[0])
        progress.doubt = progress.misfit | has_strayed(state.parameters, progress, tape.linear)


@pasted
def _project(
    tape: Tape,
    point: Floats,
    data: Floats,
    span: tuple[int, int],
    registers: Floats,
    state: State,
    linear: State,
) -> float:
    """Solve for the trial point's linear parameters, and give its sum of squares."""
    for j in range(len(linear.parameters)):
        point[j] = 0.0
    qr_update_rows(tape, point, data, span, registers, linear.r_factor, registers[0, :0])
    for j in range(len(linear.parameters)):
        parameter = linear.parameters[j]
        parameter.lower, parameter.upper = state.parameters[j].lower, state.parameters[j].upper
        parameter.value, parameter.scale, parameter.held = 0.0, 0.0, False
        parameter.norm = column_norm(linear.r_factor, j)
    rss = solve_within_bounds(linear)
    for j in range(len(linear.parameters)):
        point[j] = state.parameters[j].trial = linear.parameters[j].trial
    return rss if math.isfinite(rss) else math.inf
