"""A Cholesky factor of the active columns' Gram matrix, kept up as columns come and go.

The factor is of `gram + diag(shift)`, where `shift` is the penalty's curvature at the time a
column entered. Curvature drifts along a path; conjugate gradients make up the difference, which
is far cheaper than a new factor at each step.
"""

import math
from typing import NamedTuple

from formulamodels.arrays import Floats, Ints
from formulamodels.jit import kernel, summing_kernel

BLOCK = 16  # new rows share one pass over the old ones, and still fit in the cache
DEPENDENT = 1e-10  # a column with less than this share outside the others' span adds nothing
SMALLEST_PIVOT = 1e-14  # a share that is rounding alone
MOST_GRADIENT_STEPS = 30  # by then a new factor is the cheaper way
FAR = 1e3  # where the objective curves downwards, go far and let the line search come back


class Factor(NamedTuple):
    """The factor's storage. Only its first `size` rows are in use."""

    lower: Floats
    active_set: Ints  # the column behind each row
    shift: Floats  # by column
    scratch: Floats  # four rows, for `newton_step`


@summing_kernel
def dot(left: Floats, right: Floats, count: int) -> float:
    """The inner product of the first `count` elements."""
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@summing_kernel
def add_multiple(target: Floats, multiple: float, source: Floats, count: int) -> None:
    """Add a multiple of the first `count` elements of `source` to `target`."""
    for i in range(count):
        target[i] += multiple * source[i]


@summing_kernel
def _eliminate_four(lower: Floats, old: int, new: int) -> None:
    """One step of forward substitution in four new rows, which reads the old row once."""
    a = b = c = d = 0.0
    for i in range(old):
        value = lower[old, i]
        a += value * lower[new, i]
        b += value * lower[new + 1, i]
        c += value * lower[new + 2, i]
        d += value * lower[new + 3, i]
    inverse = 1.0 / lower[old, old]
    lower[new, old] = (lower[new, old] - a) * inverse
    lower[new + 1, old] = (lower[new + 1, old] - b) * inverse
    lower[new + 2, old] = (lower[new + 2, old] - c) * inverse
    lower[new + 3, old] = (lower[new + 3, old] - d) * inverse


@kernel
def extend(factor: Factor, gram: Floats, size: int, stop: int, needed: int) -> int:
    """Take in `active_set[size:stop]`, and return the new size.

    Those from position `needed` on are passed over if they depend on the columns before them.
    """
    lower, active_set = factor.lower, factor.active_set
    for first in range(size, stop, BLOCK):
        count, known = min(BLOCK, stop - first), size
        for new in range(count):
            for old in range(known):
                lower[known + new, old] = gram[active_set[first + new], active_set[old]]
        fours = known + count - count % 4
        for old in range(known):
            for new in range(known, fours, 4):
                _eliminate_four(lower, old, new)
            for new in range(fours, known + count):
                lower[new, old] -= dot(lower[old], lower[new], old)
                lower[new, old] /= lower[old, old]
        for new in range(count):
            column, row = active_set[first + new], lower[size]
            for old in range(known):
                row[old] = lower[known + new, old]
            for old in range(known, size):
                row[old] = gram[column, active_set[old]] - dot(lower[old], row, old)
                row[old] /= lower[old, old]
            diagonal = gram[column, column] + factor.shift[column]
            pivot = diagonal - dot(row, row, size)
            if first + new < needed or pivot > DEPENDENT * diagonal:
                row[size] = math.sqrt(max(pivot, SMALLEST_PIVOT * diagonal))
                active_set[size] = column
                size += 1
    return size


@summing_kernel
def remove(factor: Factor, size: int, position: int) -> int:
    """Drop one column, restore the triangle by Givens rotations, and return the new size."""
    lower, cosines, sines = factor.lower, factor.scratch[0], factor.scratch[1]
    for i in range(position, size - 1):
        source, target = lower[i + 1], lower[i]
        for j in range(position):
            target[j] = source[j]
        carried = source[position]
        for j in range(position, i):
            target[j] = cosines[j] * carried + sines[j] * source[j + 1]
            carried = cosines[j] * source[j + 1] - sines[j] * carried
        target[i] = math.sqrt(carried * carried + source[i + 1] * source[i + 1])
        cosines[i], sines[i] = carried / target[i], source[i + 1] / target[i]
        factor.active_set[i] = factor.active_set[i + 1]
    return size - 1


@kernel
def newton_step(
    factor: Factor,
    size: int,
    curvature: Floats,
    kkt_residual: Floats,
    step: Floats,
    accuracy: float,
) -> int:
    """Solve `(gram + diag(curvature)) step = kkt_residual` on the active set; count the iterations.

    `curvature` is by column, `kkt_residual` and `step` by place in the active set. Preconditioned
    conjugate gradients stop once `kkt_residual` has shrunk by `accuracy`, or where the matrix
    proves indefinite. `step` goes downhill either way, and `kkt_residual` is updated.
    """
    lower, solved, direction = factor.lower, factor.scratch[0], factor.scratch[1]
    factored, product = factor.scratch[2], factor.scratch[3]  # two matrices times `direction`
    for i in range(size):
        step[i] = direction[i] = factored[i] = 0.0
    previous, goal = 1.0, 0.0
    for iteration in range(MOST_GRADIENT_STEPS):
        for i in range(size):
            solved[i] = (kkt_residual[i] - dot(lower[i], solved, i)) / lower[i, i]
        energy = dot(solved, solved, size)
        if energy <= goal:
            return iteration
        goal = max(goal, energy * accuracy * accuracy)
        for i in range(size - 1, -1, -1):
            solved[i] /= lower[i, i]
            add_multiple(solved, -solved[i], lower[i], i)
        drift = 0.0
        for i in range(size):
            column = factor.active_set[i]
            direction[i] = solved[i] + energy / previous * direction[i]
            factored[i] = kkt_residual[i] + energy / previous * factored[i]
            product[i] = factored[i] + (curvature[column] - factor.shift[column]) * direction[i]
            drift += abs(curvature[column] - factor.shift[column])
        along = dot(direction, product, size)
        length = energy / along if along > 0 else FAR
        add_multiple(step, length, direction, size)
        add_multiple(kkt_residual, -length, product, size)
        if along <= 0 or drift == 0 or accuracy >= 1:
            return iteration + 1
        previous = energy
    return MOST_GRADIENT_STEPS


@kernel
def worth_renewing(size: int, iterations: int) -> bool:
    """Whether the iterations spent on a stale factor have cost as much as a new one."""
    return iterations > size // 16  # measured: a factor costs about size/16 iterations
