"""The kernels that Python calls, for a tape that also gives derivatives by some of its inputs.

Jobs are as in the other nonlinear kernels. The rows of `data` are the tape's inputs, a ratio of SDs
for each uncertain predictor, the response, and the square roots of any weights. Predictor j is the
input `inputs[j]`. The tape's output `slopes[j]` is the derivative by it, and `outputs[j]` is that
by parameter j.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.autodiff.instructions import Tape
from formulamodels.jit import entry, kernel
from formulamodels.nonlinear.kernels import levenberg_marquardt
from formulamodels.nonlinear.kernels.damped_step import state_in
from formulamodels.nonlinear.kernels.interpreter import BLOCK, TAPE_TYPE, chain, copy, run
from formulamodels.nonlinear.kernels.layout import PARAMETER, PROGRESS, Settings, Stop
from formulamodels.nonlinear.kernels.progress import check_fit, measure_response
from formulamodels.nonlinear.kernels.qr import absorb_block, clear
from formulamodels.nonlinear.orthogonal.kernels import nearest_point
from formulamodels.nonlinear.orthogonal.kernels.layout import MOST_TURNS, ROW, SHIFT

_FLOAT, _INDEX = numba.float64, numba.int64[::1]
_MATRIX, _STACK = _FLOAT[:, ::1], _FLOAT[:, :, ::1]
_ROWS, _SHIFTS = numba.from_dtype(ROW)[::1], numba.from_dtype(SHIFT)[:, ::1]
_PLACES = numba.types.UniTuple(_INDEX, 3)
_ROOM = numba.types.Tuple([_FLOAT[::1], _MATRIX, _MATRIX, _MATRIX, _ROWS, _SHIFTS])
_JOBS = (numba.types.Tuple(TAPE_TYPE.types), _PLACES, _MATRIX, numba.int64[:, ::1], _MATRIX)
_SETTINGS = numba.types.Tuple([numba.int64, numba.boolean, numba.boolean, _FLOAT])
_PROGRESS = numba.from_dtype(PROGRESS)[::1]
_SOLVER = numba.types.Tuple([numba.from_dtype(PARAMETER)[::1], _MATRIX, _MATRIX, _FLOAT[::1]])
_ZERO: Any = np.int64(0)  # for a literal 0, Numba would compile the callee once more


class _Room(NamedTuple):
    """The tape's parameters, inputs and registers, a block's results, and its rows' state."""

    point: Floats
    inputs: Floats
    registers: Floats
    results: Floats
    rows: Any
    shifts: Any


@entry((*_JOBS, _MATRIX, _MATRIX, _ROOM))
def evaluate(
    tape_fields: Any,
    places: Any,
    data: Floats,
    spans: Ints,
    points: Floats,
    out: Floats,
    nearest: Floats,
    room_fields: Any,
) -> None:
    """Set `out` to the straightened model and its derivatives, as far as it has rows.

    Any rows of `nearest` get the predictors at the nearest points, and then the factors that
    `straighten` gives.
    """
    tape, room = Tape(*tape_fields), _Room(*room_fields)
    for job in range(len(points)):
        for first in range(spans[job, 0], spans[job, 1], BLOCK):
            last = min(first + BLOCK, spans[job, 1])
            _straightened(tape, places, data, (first, last), points[job], room)
            for j in range(len(out)):
                copy(room.results[j], out[j, first:last])
            if len(nearest):
                for j, place in enumerate(places[0]):
                    copy(room.inputs[place], nearest[j, first:last])
                copy(room.registers[places[1][0]], nearest[-1, first:last])


@entry((*_JOBS, _STACK, _ROOM))
def qr_update(
    tape_fields: Any,
    places: Any,
    data: Floats,
    spans: Ints,
    points: Floats,
    out: Floats,
    room_fields: Any,
) -> None:
    """Set `out[i]` to the R factor of job i's [J r], with the shifts eliminated."""
    tape, room = Tape(*tape_fields), _Room(*room_fields)
    for job in range(len(points)):
        span = (spans[job, 0], spans[job, 1])
        _reduce(tape, places, data, span, points[job], room, out[job], room.point[:0])


@entry((*_JOBS, _MATRIX, _SETTINGS, _FLOAT, _PROGRESS, _MATRIX, _ROOM, _SOLVER))
def minimise(
    tape_fields: Any,
    places: Any,
    data: Floats,
    spans: Ints,
    points: Floats,
    bounds: Floats,
    settings_fields: Any,
    least_gain: float,
    outcomes: Any,
    cov_factor: Floats,
    room_fields: Any,
    solver: Any,
) -> None:
    """Minimise one job, and leave its result in `points`, `outcomes` and `cov_factor`."""
    tape, room, settings = Tape(*tape_fields), _Room(*room_fields), Settings(*settings_fields)
    parameters, matrices, bins, residuals = solver
    point, progress, span = points[0], outcomes[0], (spans[0, 0], spans[0, 1])
    r_factor, state = matrices[: len(point) + 1], state_in(parameters, matrices[len(point) + 1 :])
    measure_response(data, tape.inputs + len(places[0]), span, progress)
    levenberg_marquardt.begin(parameters, progress, point, bounds, EPSILON)
    progress.least_gain = least_gain
    while progress.stop == Stop.RUNNING:
        for j in range(len(point)):
            point[j] = parameters[j].trial
        _reduce(tape, places, data, span, point, room, r_factor, residuals)
        levenberg_marquardt.advance(state, progress, settings, _ZERO, r_factor, cov_factor)
    for j in range(len(point)):
        point[j] = parameters[j].value
    check_fit(data, tape.inputs, _ZERO, span, residuals, parameters, progress, bins)


@kernel
def _reduce(
    tape: Tape,
    places: Any,
    data: Floats,
    span: tuple[int, int],
    point: Floats,
    room: _Room,
    out: Floats,
    kept: Floats,
) -> None:
    """Set `out` to the R factor of a span, and `kept` to its residuals as far as it has room."""
    clear(out)
    response_row = tape.inputs + len(places[0])
    for first in range(span[0], span[1], BLOCK):
        size = min(BLOCK, span[1] - first)
        _straightened(tape, places, data, (first, first + size), point, room)
        absorb_block(data, response_row, first, size, room.results, out, kept[first - span[0] :])


@kernel
def _straightened(
    tape: Tape, places: Any, data: Floats, span: tuple[int, int], point: Floats, room: _Room
) -> None:
    """Set `room.results` to the straightened model and its derivatives, on one block of rows."""
    _, slopes, outputs = places
    first, size = span[0], span[1] - span[0]
    rows, shifts, errors = room.rows[:size], room.shifts[:size], data[tape.inputs :]
    for j in range(len(point)):
        room.point[outputs[j] - 1] = point[j]
    for j in range(tape.inputs):
        copy(data[j, first:], room.inputs[j, :size])

    nearest_point.begin(rows, shifts)
    for _ in range(MOST_TURNS):
        _run_shifted(tape, places, data, span, max(slopes) + 1, room)
        if nearest_point.advance(room.registers, slopes, errors, first, rows, shifts):
            break
    _run_shifted(tape, places, data, span, len(tape.ends), room)
    nearest_point.straighten(room.registers, slopes, errors, first, shifts)

    copy(room.registers[0], room.results[0, :size])
    factors = room.registers[slopes[0]]
    for j in range(len(point)):
        derivative, result = room.registers[outputs[j]], room.results[j + 1]
        for i in range(size):
            result[i] = chain(factors[i], derivative[i])


@kernel
def _run_shifted(
    tape: Tape, places: Any, data: Floats, span: tuple[int, int], outputs: int, room: _Room
) -> None:
    """Run the tape with each row's predictors at their trial values."""
    size = span[1] - span[0]
    for j, place in enumerate(places[0]):
        measured, ratios = data[place, span[0] :], data[tape.inputs + j, span[0] :]
        for i in range(size):
            shift = room.shifts[i, j]
            room.inputs[place, i] = measured[i] + ratios[i] * (shift.value + shift.step)
    run(tape, room.point, room.inputs, (_ZERO, size), _ZERO, outputs, room.registers)
