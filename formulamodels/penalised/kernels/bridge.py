"""Minimise `b'Gb/2 - c'b + lam sum(|b|^gamma)`, by coordinate descent (Fu, 1998).

Each coordinate goes to its global minimum, which below gamma 1 is by the rule of Marjanovic and
Solo (2012). Unlike them, we move the non-zero coefficients together by Newton steps between sweeps,
because sweeps alone are very slow when the columns are correlated. Those steps read only the
Cholesky factor. The gradient of all the columns is then worked out afresh, for the next sweep.
"""

import math

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.jit import entry, kernel
from formulamodels.penalised.kernels.cholesky import (
    Factor,
    add_multiple,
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

STIFFEST = 1e8  # curvature, relative to the column's own, beyond which a sweep alone will do
SOFTEST = 1e-11  # keeps a factor of dependent columns positive definite
NEWTON_ACCURACY = 0.2  # the curvature changes over a step: 0.05 took a fifth more time
MOST_ITERATIONS = 100  # for one coordinate; three is usual
LAST_CHANGE = 1e-8  # in log b: Newton's next change would be its square, which is rounding
MOST_NEWTON_STEPS = 4  # between sweeps, below gamma 1: from 2 to 8 took about the same time
MOST_HALVINGS = 40  # of a Newton step


@kernel
def _coordinate_minimum(
    square: float, neg_gradient: float, lam: float, gamma: float, near: float
) -> float:
    """The b that minimises `square b²/2 - neg_gradient b + lam |b|^gamma`, from `near`."""
    size, lowest = abs(neg_gradient), 0.0
    if gamma < 1:
        # The minimum jumps from zero to `lowest`. A tie goes to zero.
        lowest = (2 * lam * (1 - gamma) / square) ** (1 / (2 - gamma))
        if size <= square * lowest * (2 - gamma) / (2 - 2 * gamma) * (1 + 1e-12):
            return 0.0
    if size == 0:
        return 0.0
    highest = math.log(size / square)
    if gamma > 1:
        highest = min(highest, math.log(size / (lam * gamma)) / (gamma - 1))
    # The log of the slope is convex in log b, so Newton's method cannot miss the largest root.
    log_b = min(math.log(abs(near)), highest) if abs(near) > lowest else highest
    for _ in range(MOST_ITERATIONS):
        linear, power = square * math.exp(log_b), lam * gamma * math.exp((gamma - 1) * log_b)
        slope = linear + power
        change = math.log(slope / size) * slope / (linear + (gamma - 1) * power)
        log_b = min(log_b - change, highest)
        if abs(change) < LAST_CHANGE:
            break
    return math.copysign(math.exp(log_b), neg_gradient)


@kernel
def _sweep(problem: Quadratic, lam: float, gamma: float, tolerance: float) -> float:
    """Minimise over each coordinate that is not optimal. Return the largest move in standard units.

    Below gamma 1 a column that enters keeps similar ones out. So the best enters first, whatever
    its place in the formula.
    """
    coef, largest = problem.coef, 0.0
    for j in range(len(coef)):
        square = problem.gram[j, j]
        if coef[j] != 0 and _is_optimal(problem, j, lam, gamma, tolerance):
            continue
        if coef[j] != 0 or (gamma > 1 and square > 0):
            neg_gradient = problem.neg_gradient[j] + square * coef[j]
            best = _coordinate_minimum(square, neg_gradient, lam, gamma, coef[j])
            largest = max(largest, _move(problem, j, best))
    while gamma < 1:
        entering, value, most = -1, 0.0, 0.0
        for j in range(len(coef)):
            square, neg_gradient = problem.gram[j, j], problem.neg_gradient[j]
            # The gain is less than it would be with no penalty.
            if coef[j] == 0 and neg_gradient * neg_gradient > 2 * square * most and square > 0:
                best = _coordinate_minimum(square, neg_gradient, lam, gamma, coef[j])
                gain = best * (neg_gradient - square * best / 2) - lam * abs(best) ** gamma
                if gain > most * (1 + TIE):
                    entering, value, most = j, best, gain
        if entering < 0:
            break
        largest = max(largest, _move(problem, entering, value))
    return largest


@kernel
def _is_optimal(
    problem: Quadratic, column: int, lam: float, gamma: float, tolerance: float
) -> bool:
    """Whether a non-zero coefficient is stationary, and would not do better at zero."""
    coef, square = problem.coef[column], problem.gram[column, column]
    slope = lam * gamma * abs(coef) ** (gamma - 1)
    kkt_residual = problem.neg_gradient[column] - math.copysign(slope, coef)
    beats_zero = gamma * square * abs(coef) > 2 * (1 - gamma) * slope
    return bool(beats_zero and abs(kkt_residual) <= tolerance * math.sqrt(square))


@kernel
def _move(problem: Quadratic, column: int, value: float) -> float:
    """Set one coefficient, and return how far it moved in standard units."""
    change, problem.coef[column] = value - problem.coef[column], value
    add_multiple(problem.neg_gradient, -change, problem.gram[column], len(problem.coef))
    return math.fabs(change) * math.sqrt(problem.gram[column, column])


@kernel
def _update_active_set(
    problem: Quadratic, factor: Factor, size: int, lam: float, gamma: float, slopes: Floats
) -> int:
    """Make the active set the coefficients that can move, and set the penalty's derivatives."""
    coef, active_set, waiting = problem.coef, factor.active_set, problem.step
    for j in range(len(coef)):
        waiting[j] = 0.0
        if coef[j] != 0:
            slopes[j] = math.copysign(lam * gamma * abs(coef[j]) ** (gamma - 1), coef[j])
            problem.curvature[j] = (gamma - 1) * slopes[j] / coef[j]
            if gamma >= 2 or problem.curvature[j] < STIFFEST * problem.gram[j, j]:
                waiting[j] = 1.0
    for i in range(size - 1, -1, -1):
        if waiting[active_set[i]] == 0:
            size = remove(factor, size, i)
        else:
            waiting[active_set[i]] = 0.0
    stop = size
    for j in range(len(coef)):
        if waiting[j] != 0:
            # The smallest are the likeliest to leave, which costs least from the factor's end.
            place = stop
            while gamma < 1 and place > size and _is_larger(problem, j, active_set[place - 1]):
                active_set[place] = active_set[place - 1]
                place -= 1
            active_set[place] = j
            factor.shift[j] = max(problem.curvature[j], SOFTEST * problem.gram[j, j])
            stop += 1
    return extend(factor, problem.gram, size, stop, stop)


@kernel
def _is_larger(problem: Quadratic, first: int, second: int) -> bool:
    """Whether one column's term has a larger mean square than another's."""
    coef, gram = problem.coef, problem.gram
    return bool(coef[first] ** 2 * gram[first, first] > coef[second] ** 2 * gram[second, second])


@kernel
def _kkt_residuals(problem: Quadratic, active_set: Ints, size: int, slopes: Floats) -> float:
    """Set the active columns' KKT residuals. Return about the largest move of a sweep."""
    largest = 0.0
    for i in range(size):
        j = active_set[i]
        problem.kkt_residual[i] = problem.neg_gradient[j] - slopes[j]
        move = abs(problem.kkt_residual[i]) / (problem.gram[j, j] + max(problem.curvature[j], 0))
        largest = max(largest, move * math.sqrt(problem.gram[j, j]))
    return largest


@kernel
def _line_search(
    problem: Quadratic, active_set: Ints, size: int, lam: float, gamma: float, slopes: Floats
) -> bool:
    """Take as much of the step as lowers the objective, and update the active `neg_gradient`.

    Below gamma 1 it stops where a coefficient reaches zero. Returns whether that happened.
    """
    coef, step, change = problem.coef, problem.step, problem.kkt_residual
    length, blocking, gain, curvature, penalty = 1.0, -1, 0.0, 0.0, 0.0
    for i in range(size):
        j = active_set[i]
        # G times the step, from how far the step lowered the KKT residual.
        lowered = problem.neg_gradient[j] - slopes[j] - problem.kkt_residual[i]
        change[i] = lowered - problem.curvature[j] * step[i]
        gain += step[i] * problem.neg_gradient[j]
        curvature += step[i] * change[i]
        penalty += slopes[j] * coef[j] / gamma
        if gamma < 1 and 0 < -coef[j] / step[i] < length:
            length, blocking = -coef[j] / step[i], i
    for _ in range(MOST_HALVINGS):
        objective = length * (length * curvature / 2 - gain)
        for i in range(size):
            if i != blocking:
                objective += lam * abs(coef[active_set[i]] + length * step[i]) ** gamma
        if objective <= penalty * (1 + (size + 4) * EPSILON):
            for i in range(size):
                j = active_set[i]
                coef[j] = 0.0 if i == blocking else coef[j] + length * step[i]
                problem.neg_gradient[j] -= length * change[i]
            return blocking >= 0
        length, blocking = length / 2, -1
    return False


@kernel
def _predict(coef: Floats, path: Floats, lams: Floats, index: int) -> None:
    """Extrapolate the last three solutions by a parabola, if the lambdas keep an equal ratio."""
    ratio = lams[index] / lams[index - 1]
    for back in range(1, 3):
        if abs(lams[index - back] / lams[index - back - 1] - ratio) > TIE:
            return
    for j in range(len(coef)):
        coef[j] = 3 * (path[index - 1, j] - path[index - 2, j]) + path[index - 3, j]


@entry(PATH_SIGNATURE)
def bridge_path(
    gram: Floats,
    cross: Floats,
    lams: Floats,
    gamma: float,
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
    factor = Factor(lower, active_set, vectors[4], vectors[7:])
    size, wasted, slopes = counts[0], counts[1], vectors[5]
    for index in range(first, last):
        if gamma > 1 and index >= 3:
            _predict(coef, path, lams, index)
        lam, attainable = lams[index], refresh(problem, tolerance)
        if gamma > 1:  # coefficients near zero are predicted badly, and a sweep mends them
            _sweep(problem, lam, gamma, attainable)
        for _ in range(MOST_ROUNDS):
            steps_left = 1 if gamma > 1 else MOST_NEWTON_STEPS
            while steps_left:
                if gamma > 1 and worth_renewing(size, wasted):
                    size, wasted = 0, 0
                size = _update_active_set(problem, factor, size, lam, gamma, slopes)
                distance = _kkt_residuals(problem, active_set, size, slopes)
                if gamma < 1 and distance <= attainable / 2:
                    break
                kkt_residual, step = problem.kkt_residual, problem.step
                iterations = newton_step(
                    factor, size, problem.curvature, kkt_residual, step, NEWTON_ACCURACY
                )
                wasted += max(iterations - 1, 0)
                # A sweep straight after a step that was cut short would bring the column back.
                if not _line_search(problem, active_set, size, lam, gamma, slopes):
                    steps_left -= 1
            attainable = refresh(problem, tolerance)
            if _sweep(problem, lam, gamma, attainable) <= attainable:
                break
        else:
            return False
        for j in range(len(coef)):
            path[index, j] = coef[j]
    counts[0], counts[1] = size, wasted
    return True
