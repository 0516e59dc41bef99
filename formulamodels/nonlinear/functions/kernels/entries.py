"""Finite differences and the R factor, over which NumPy would take longer than a small model."""

import math

import numba

from formulamodels.arrays import Floats
from formulamodels.jit import entry, summing_kernel
from formulamodels.nonlinear.kernels.interpreter import BLOCK, copy
from formulamodels.nonlinear.kernels.qr import absorb_block, clear

_INT, _VECTOR, _MATRIX = numba.int64, numba.float64[::1], numba.float64[:, ::1]


@entry((_MATRIX, _VECTOR, _VECTOR))
def to_slopes(values: Floats, steps: Floats, changes: Floats) -> None:
    """Turn `values[j + 1]`, the model after `steps[j]`, into its slope from `values[0]`.

    `changes[j]` gets the size of the change as a share of the values'. It is infinite if the step
    has left the model's domain.
    """
    here = values[0]
    size = _length(here)
    for j, step in enumerate(steps):
        there, reciprocal, lost = values[j + 1], 1 / step, 0
        for i in range(len(here)):
            there[i] = (there[i] - here[i]) * reciprocal
            lost += (abs(here[i]) < math.inf) & (not abs(there[i]) < math.inf)
        change = _length(there) * abs(step)
        changes[j] = math.inf if lost else change / max(size, change, 1e-300)


@entry((_MATRIX, _INT, _INT, _MATRIX, _MATRIX, _MATRIX, _VECTOR))
def qr_update(
    data: Floats,
    inputs: int,
    first: int,
    values: Floats,
    out: Floats,
    registers: Floats,
    kept: Floats,
) -> None:
    """Set `out` to the R factor of [J r], given the model's `values` from column `first` on.

    `values` has a row for the model, and one for each derivative. The weighted residuals go to
    `kept`, as far as it has room.
    """
    clear(out)
    for done in range(0, values.shape[1], BLOCK):
        size = min(BLOCK, values.shape[1] - done)
        for j in range(len(out)):
            copy(values[j, done:], registers[j, :size])
        absorb_block(data, inputs, first + done, size, registers, out, kept[done:])


@summing_kernel
def _length(values: Floats) -> float:
    """The sum of the sizes of those values that are finite."""
    total = 0.0
    for i in range(len(values)):
        size = abs(values[i])
        total += size if size < math.inf else 0.0
    return total
