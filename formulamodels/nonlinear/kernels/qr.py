"""Update the R factor of a QR decomposition with more rows, and solve with it.

Only R is kept, so memory does not grow with the rows. This is the sequential form of TSQR (Demmel,
Grigori, Hoemmen and Langou, 2012): Householder reflections for a block, Givens rotations for a row.
"""

import math

from formulamodels.arrays import Floats
from formulamodels.autodiff.instructions import Tape
from formulamodels.jit import kernel, summing_kernel
from formulamodels.nonlinear.kernels.interpreter import BLOCK, chain, copy, run

_SAFE = 1e200  # a sum of squares between this and its reciprocal has lost nothing to the range


@summing_kernel
def dot(a: Floats, b: Floats) -> float:
    """The inner product."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def clear(matrix: Floats) -> None:
    """Set all to zero."""
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0.0


@kernel
def column_norm(r_factor: Floats, column: int) -> float:
    """The length of a column, even where its square would overflow."""
    total = 0.0
    for i in range(column + 1):
        total += r_factor[i, column] ** 2
    if 1 / _SAFE < total < _SAFE:
        return math.sqrt(total)
    total = 0.0
    for i in range(column + 1):
        total = math.hypot(total, r_factor[i, column])
    return total


@kernel
def qr_update_rows(
    tape: Tape,
    point: Floats,
    data: Floats,
    span: tuple[int, int],
    registers: Floats,
    out: Floats,
    kept: Floats,
) -> None:
    """Set `out` to the R factor of a tape's [J r], with as many columns of J as it has room for."""
    clear(out)
    for row in range(span[0], span[1], BLOCK):
        run(tape, point, data, span, row, len(out), registers)
        size = min(BLOCK, span[1] - row)
        absorb_block(data, tape.inputs, row, size, registers, out, kept[row - span[0] :])


@kernel
def absorb_block(
    data: Floats, inputs: int, row: int, size: int, registers: Floats, out: Floats, kept: Floats
) -> None:
    """Update `out` with `size` rows of the weighted [J r], from `row` on.

    The first registers hold the model's value and derivatives, and the next is spare. `data` holds
    the inputs, the response and the square roots of any weights. The residuals are copied to
    `kept`, as far as it has room.
    """
    value, block = registers[0], registers[1:]
    response, residuals = data[inputs, row:], block[len(out) - 1]
    for i in range(size):
        residuals[i] = response[i] - value[i]
    if len(data) > inputs + 1:
        sqrt_weights = data[inputs + 1, row:]
        for j in range(len(out)):
            column = block[j]
            for i in range(size):
                column[i] = chain(sqrt_weights[i], column[i])
    copy(residuals, kept[:size])
    _reflect(block, size, out)


@summing_kernel
def _reflect(block: Floats, size: int, r_factor: Floats) -> None:
    """Absorb a block, stored by columns, with one Householder reflection for each."""
    for j in range(len(r_factor)):
        column, corner, unit = block[j, :size], r_factor[j, j], 1.0
        total = corner * corner + dot(column, column)
        if (total < 1 / _SAFE) | (total > _SAFE):
            unit = _shrink(column, abs(corner))
            if unit == 0:
                continue
            corner /= unit
            total = corner * corner + dot(column, column)
        diagonal = -math.copysign(math.sqrt(total), corner)
        head = corner - diagonal
        r_factor[j, j] = diagonal * unit
        for k in range(j + 1, len(r_factor)):
            other = block[k, :size]
            share = (head * r_factor[j, k] + dot(column, other)) / (diagonal * head)
            r_factor[j, k] += share * head
            for i in range(size):
                other[i] += share * column[i]


@kernel
def _shrink(column: Floats, largest: float) -> float:
    """Divide a column by its largest entry, and give that."""
    for value in column:
        largest = max(largest, abs(value))
    if largest > 0:
        for i in range(len(column)):
            column[i] /= largest
    return largest


@kernel
def rotate_in(row: Floats, first: int, r_factor: Floats) -> None:
    """Absorb one row, zero before `first`, by Givens rotations. Its zeros cost nothing."""
    for j in range(first, len(row)):
        if row[j] == 0:
            continue
        radius = math.sqrt(r_factor[j, j] ** 2 + row[j] ** 2)
        if not 1 / _SAFE < radius * radius < _SAFE:
            radius = math.hypot(r_factor[j, j], row[j])
        cosine, sine = r_factor[j, j] / radius, row[j] / radius
        for k in range(j, len(row)):
            above, below = r_factor[j, k], row[k]
            r_factor[j, k], row[k] = cosine * above + sine * below, cosine * below - sine * above
        row[j] = 0.0


@kernel
def forward_substitute(r_factor: Floats, vector: Floats) -> None:
    """Overwrite `vector` with the solution of Rᵀ·x = `vector`."""
    for j in range(len(vector)):
        if vector[j] != 0:
            vector[j] /= r_factor[j, j]
            for k in range(j + 1, len(vector)):
                vector[k] -= r_factor[j, k] * vector[j]
