"""One step of the implicit Radau IIA method of order 5, for stiff systems.

It follows Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8: simplified
Newton iterations, split by the eigenvectors of the tableau into a real and a complex system. We
depart from RADAU5 in two ways. The tape makes the Jacobian cheap, so each step takes a new one, at
its middle stage. And the sensitivities are iterated with the states, using the same factors.
"""

import math
from typing import Any

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.jit import inlined, kernel, summing_kernel
from formulamodels.nonlinear.kernels.interpreter import copy
from formulamodels.nonlinear.ode.kernels.layout import (
    ERROR,
    SLOPE,
    SLOPES,
    STATE,
    Factors,
    SystemTape,
    Workspace,
)
from formulamodels.nonlinear.ode.kernels.routines import error_norm, execute, run, set_weights

# Three rows each: the stages less the state, the same of the last step, and the stages' slopes.
_INCREMENTS, _EARLIER, _STAGE_SLOPES = SLOPE + 1, SLOPE + 4, SLOPE + 7
_MOST_ITERATIONS = 8
_NEWTON_SHARE = 0.01  # of the tolerance, for the error that the iteration leaves

_ROOT = math.sqrt(6)
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_TO_POLYNOMIAL = np.linalg.inv(_POWERS)  # from increments to the collocation polynomial
_TO_SLOPES = (_POWERS * np.arange(1, 4) / _NODES[:, None]) @ _TO_POLYNOMIAL  # the tableau's inverse
_ERRORS = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3

_values, _vectors = np.linalg.eig(_TO_SLOPES)
_real, _complex = np.abs(_values.imag).argmin(), _values.imag.argmax()
_REAL_VALUE, _COMPLEX_VALUE = float(_values[_real].real), complex(_values[_complex])
_REAL_RIGHT, _COMPLEX_RIGHT = _vectors[:, _real].real.copy(), 2 * _vectors[:, _complex]
_REAL_LEFT, _COMPLEX_LEFT = (
    np.linalg.inv(_vectors)[_real].real.copy(),
    np.linalg.inv(_vectors)[_complex],
)


@kernel
def implicit_step(
    tape: SystemTape, work: Workspace, factors: Factors, clock: Any, step: float
) -> float:
    """Put the new states in `work.sources`, and give the error as a share of the tolerance."""
    states, errors = work.vectors[STATE], work.vectors[ERROR]
    increments, slopes = work.vectors[_INCREMENTS:], work.vectors[_STAGE_SLOPES:]
    # The error estimate has order 3, and so overstates. RADAU5 makes up for it like this.
    tolerance = 0.1 * clock.tolerance ** (2 / 3)
    _extrapolate(work, step, clock.last_step)
    change = math.inf
    for iteration in range(_MOST_ITERATIONS):
        for stage in range(3):
            for i in range(len(states)):
                work.sources[i] = states[i] + increments[stage, i]
            run(tape, SLOPES, work, clock.time + step * _NODES[stage], slopes[stage])
            if iteration == 0 and stage == 1:
                _factorise(tape, work, factors, step)
        _correct(work, factors, step)
        set_weights(work, clock)
        before, change = change, error_norm(work) / tolerance
        rate = change / before if iteration else 0.5
        if rate < 1 and change * rate / (1 - rate) < _NEWTON_SHARE:
            break
        if not change < math.inf or (iteration > 1 and rate > 0.9):
            return math.inf
    else:
        return math.inf
    for i in range(len(states)):
        errors[i] = work.vectors[SLOPE, i]
        for stage in range(3):
            errors[i] += _ERRORS[stage] / step * increments[stage, i]
    _solve(factors.real, factors.pivots[0], errors, work.width)
    return float(error_norm(work) / tolerance)


@kernel
def keep_step(work: Workspace, step: float) -> None:
    """Remember an accepted step's stages, and take the slope at its end from them."""
    increments, slope = work.vectors[_INCREMENTS:], work.vectors[SLOPE]
    for i in range(len(slope)):
        slope[i] = 0.0
        for stage in range(3):
            slope[i] += _TO_SLOPES[2, stage] / step * increments[stage, i]
    for stage in range(3):
        copy(increments[stage], work.vectors[_EARLIER + stage])


@kernel
def _extrapolate(work: Workspace, step: float, last_step: float) -> None:
    """Guess the increments from the last step's polynomial, unless that step was far shorter."""
    increments, earlier = work.vectors[_INCREMENTS:], work.vectors[_EARLIER:]
    for stage in range(3):
        increments[stage] = 0.0
        if step > 12 * last_step:
            continue
        x = 1 + _NODES[stage] * step / last_step
        for known in range(3):
            share = 0.0
            for power in range(3):
                share += (x ** (power + 1) - 1) * _TO_POLYNOMIAL[power, known]
            for i in range(increments.shape[1]):
                increments[stage, i] += share * earlier[known, i]


@kernel
def _factorise(tape: SystemTape, work: Workspace, factors: Factors, step: float) -> None:
    """Factorise λ/h - J for both eigenvalues λ, with J where the slopes were last worked out."""
    routine = tape.routines[SLOPES]
    if work.width == 1:
        execute(tape, routine.values_end, routine.code_end, work.registers)
    factors.real[:] = 0.0
    for k in range(routine.partials, routine.partials_end):
        partial = tape.partials[k]
        if partial.source < tape.states and math.isfinite(work.registers[partial.register]):
            factors.real[partial.output, partial.source] = -work.registers[partial.register]
    for i in range(tape.states):
        for j in range(tape.states):
            factors.complex[i, j] = factors.real[i, j]
        factors.real[i, i] += _REAL_VALUE / step
        factors.complex[i, i] += _COMPLEX_VALUE * (1 / step)
    _lu(factors.real, factors.pivots[0])
    _lu(factors.complex, factors.pivots[1])


@summing_kernel
def _correct(work: Workspace, factors: Factors, step: float) -> None:
    """Take a Newton step. Set `work.sources` to the last stage, and `ERROR` to each change."""
    increments, slopes = work.vectors[_INCREMENTS:], work.vectors[_STAGE_SLOPES:]
    real, side = work.vectors[ERROR], factors.side
    real_rate, complex_rate = _REAL_VALUE / step, _COMPLEX_VALUE * (1 / step)
    for i in range(len(real)):
        real_total, complex_total = 0.0, 0j
        for stage in range(3):
            slope, increment = slopes[stage, i], increments[stage, i]
            real_total += _REAL_LEFT[stage] * (slope - real_rate * increment)
            complex_total += _COMPLEX_LEFT[stage] * (slope - complex_rate * increment)
        real[i], side[i] = real_total, complex_total
    _solve(factors.real, factors.pivots[0], real, work.width)
    _solve(factors.complex, factors.pivots[1], side, work.width)
    for i in range(len(real)):
        total = 0.0
        for stage in range(3):
            change = _REAL_RIGHT[stage] * real[i] + (_COMPLEX_RIGHT[stage] * side[i]).real
            increments[stage, i] += change
            total += abs(change)
        real[i], work.sources[i] = total / 2, work.vectors[STATE, i] + increments[2, i]


@kernel
def _lu(matrix: Any, pivots: Ints) -> None:
    """Gaussian elimination with partial pivoting. The diagonal is left as its reciprocals."""
    for j in range(len(matrix)):
        pivot, largest = j, 0.0
        for i in range(j, len(matrix)):
            size = abs(matrix[i, j].real) + abs(matrix[i, j].imag)
            if size > largest:
                pivot, largest = i, size
        pivots[j] = pivot
        for k in range(j, len(matrix) if pivot != j else 0):
            matrix[j, k], matrix[pivot, k] = matrix[pivot, k], matrix[j, k]
        corner = matrix[j, j]
        matrix[j, j] = corner.conjugate() * (1 / (corner.real**2 + corner.imag**2))
        for i in range(j + 1, len(matrix)):
            if matrix[i, j] != 0:
                share = matrix[i, j] = matrix[i, j] * matrix[j, j]
                for k in range(j + 1, len(matrix)):
                    matrix[i, k] -= share * matrix[j, k]


@summing_kernel
def _solve(lu: Any, pivots: Ints, rows: Any, width: int) -> None:
    """Solve in place, for all `width` columns of `rows`."""
    size = len(lu)
    for j in range(size):
        if pivots[j] != j:
            for k in range(width):
                own, other = j * width + k, pivots[j] * width + k
                rows[own], rows[other] = rows[other], rows[own]
        for i in range(j + 1, size):
            _eliminate(rows, i, j, lu[i, j], width)
    for j in range(size - 1, -1, -1):
        for k in range(width):
            rows[np.uint64(j * width + k)] *= lu[j, j]
        for i in range(j):
            _eliminate(rows, i, j, lu[i, j], width)


@inlined
def _eliminate(rows: Any, row: int, by: int, share: Any, width: int) -> None:
    if share != 0:  # most systems are sparse
        target, source = np.uint64(row * width), np.uint64(by * width)
        for k in range(np.uint64(width)):
            rows[target + k] -= share * rows[source + k]
