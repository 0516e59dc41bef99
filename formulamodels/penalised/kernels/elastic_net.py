"""Minimise `b'Gb/2 - c'b + lam (alpha sum(|b|) + (1 - alpha) sum(b²)/2)`, by an active-set method.

With the signs of the non-zero coefficients held, the objective is quadratic, and one solve finds
its minimum (Osborne, Presnell and Turlach, 2000). Unlike coordinate descent, this takes no longer
when the columns are correlated, and ends at the exact solution.
"""

import math

from formulamodels.arrays import Floats, Ints
from formulamodels.jit import entry, kernel
from formulamodels.penalised.kernels.cholesky import (
    Factor,
    extend,
    newton_step,
    remove,
    worth_renewing,
)
from formulamodels.penalised.kernels.quadratic import (
    MOST_ROUNDS,
    PATH_SIGNATURE,
    TIE,
    Quadratic,
    refresh,
)

MOST_ENTERING = 16  # of many correlated candidates, few would stay


@kernel
def _add_violators(
    problem: Quadratic, active_set: Ints, size: int, signs: Floats, l1: float, tolerance: float
) -> int:
    """Append the worst violators of the KKT conditions to the active set; return its new end."""
    stop, excess = size, problem.step
    for j in range(len(signs)):
        if problem.coef[j] != 0 or abs(problem.neg_gradient[j]) <= l1:
            continue
        amount = (abs(problem.neg_gradient[j]) - l1) / math.sqrt(problem.gram[j, j])
        if amount <= tolerance:
            continue
        signs[j] = math.copysign(1.0, problem.neg_gradient[j])
        # Insert it among the candidates, which are sorted. The mildest drops off a full list.
        place, end = stop, size + MOST_ENTERING
        while place > size and amount > excess[place - 1] * (1 + TIE):
            if place < end:
                active_set[place], excess[place] = active_set[place - 1], excess[place - 1]
            place -= 1
        if place < end:
            active_set[place], excess[place] = j, amount
            stop = min(stop + 1, end)
    return stop


@kernel
def _kkt_residuals(
    problem: Quadratic, active_set: Ints, size: int, signs: Floats, l1: float
) -> float:
    """Set each active column's KKT residual, and return the largest in standard units."""
    largest = 0.0
    for i in range(size):
        j = active_set[i]
        problem.kkt_residual[i] = (
            problem.neg_gradient[j] - l1 * signs[j] - problem.curvature[j] * problem.coef[j]
        )
        largest = max(largest, abs(problem.kkt_residual[i]) / math.sqrt(problem.gram[j, j]))
    return largest


@kernel
def _minimise_with_signs(
    problem: Quadratic, factor: Factor, size: int, signs: Floats, accuracy: float, before: Floats
) -> tuple[int, int]:
    """Go to the minimum for these signs, dropping each column that reaches zero on the way.

    Returns the new size, and the iterations that a fresh factor would have saved.
    """
    coef, active_set = problem.coef, factor.active_set
    kkt_residual, step = problem.kkt_residual, problem.step
    wasted = 0
    while True:
        for i in range(size):
            before[i] = kkt_residual[i]
        iterations = newton_step(factor, size, problem.curvature, kkt_residual, step, accuracy)
        wasted += max(iterations - 1, 0)
        length, blocking = 1.0, -1
        for i in range(size):
            j = active_set[i]
            if step[i] * signs[j] < 0 and -coef[j] / step[i] <= length:
                length, blocking = -coef[j] / step[i], i
        for i in range(size):
            coef[active_set[i]] += length * step[i]
            kkt_residual[i] = before[i] + length * (kkt_residual[i] - before[i])
        for i in range(size - 1, -1, -1):
            j = active_set[i]
            crossed = coef[j] * signs[j] <= 0 and (blocking < 0 or step[i] * signs[j] < 0)
            if crossed or i == blocking:
                coef[j] = 0.0
                size = remove(factor, size, i)
                for later in range(i, size):
                    kkt_residual[later] = kkt_residual[later + 1]
        if blocking < 0:
            return size, wasted


@entry(PATH_SIGNATURE)
def elastic_net_path(
    gram: Floats,
    cross: Floats,
    lams: Floats,
    alpha: float,
    tolerance: float,
    path: Floats,
    first: int,
    last: int,
    coef: Floats,
    lower: Floats,
    active_set: Ints,
    vectors: Floats,
    counts: Ints,
) -> bool:
    """Fill `path[first:last]`, going on from `coef`. Return whether all settled."""
    problem = Quadratic(gram, cross, coef, vectors[0], vectors[1], vectors[2], vectors[3])
    factor, signs = Factor(lower, active_set, vectors[4], vectors[7:]), vectors[5]
    size, wasted = counts[0], counts[1]
    stop = size
    if size == 0:  # a warm start comes without a factor
        for j in range(len(coef)):
            if coef[j] != 0:
                active_set[stop], signs[j] = j, math.copysign(1.0, coef[j])
                stop += 1
    attainable = refresh(problem, tolerance)
    for index in range(first, last):
        l1, l2, needed = lams[index] * alpha, lams[index] * (1 - alpha), stop
        for j in range(len(coef)):
            problem.curvature[j] = l2
        accuracy = 1.0  # rough steps will do while the active set is changing
        for _ in range(MOST_ROUNDS):
            if worth_renewing(size, wasted):
                size, wasted = 0, 0
            for i in range(size, stop):
                factor.shift[active_set[i]] = l2
            size = extend(factor, gram, size, stop, needed)
            _kkt_residuals(problem, active_set, size, signs, l1)
            size, iterations = _minimise_with_signs(
                problem, factor, size, signs, accuracy, vectors[6]
            )
            attainable = refresh(problem, tolerance)
            stop = _add_violators(problem, active_set, size, signs, l1, attainable)
            needed = size + 1  # the worst violator enters even if it depends on the others
            violation = _kkt_residuals(problem, active_set, size, signs, l1)
            if stop == size and violation <= attainable:
                break
            accuracy = 1.0 if stop > size else 0.1 * attainable / violation
            wasted += iterations + (1 if stop == size else 0)
        else:
            return False
        for j in range(len(coef)):
            path[index, j] = coef[j]
    counts[0], counts[1] = size, wasted
    return True
