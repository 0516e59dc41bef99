"""Integrals, roots and sums on a tape, for a block of rows in step.

The tape runs a loop's body with the variable that `begin` sets, and hands the body's values to
`repeat`, which moves the variable on, until every row is finished. A loop's state is a run of
registers, of which the first is the variable.

Integrals are by the adaptive Gauss-Kronrod rule that `linalg.quadrature` describes. Roots are by
Chandrupatla's (1997) method: inverse quadratic interpolation where that is safe, else bisection.
"""

import math

import numpy as np

from formulamodels.arrays import EPSILON, Floats
from formulamodels.autodiff.instructions import Op
from formulamodels.jit import inlined, kernel
from formulamodels.linalg.quadrature import (
    END_PANEL,
    ERROR_WEIGHTS,
    LARGEST_LOG,
    LOG_STRETCH,
    MAX_PANELS,
    MAX_ROOT_STEPS,
    MAX_TERMS,
    NEAR_ORIGIN,
    NODES,
    SEEKING_PANEL,
    SMALLEST_UNDEFINED,
    TOLERANCE,
    WEIGHTS,
)
from formulamodels.nonlinear.kernels.elementary import exp

# The registers of all loops. COUNTERS holds what is the same for all rows, at the places below.
VARIABLE, COUNTERS, LOW, HIGH, RESULT = range(5)
STEP, LEAST_PANELS, HAS_INFINITE = range(3)
# Those of an integral: its panel as shares of the range, the sums of |f| that set the tolerance,
# the sums over the panel, and the quadratic in the node that gives the variable.
LEFT, WIDTH, SCALE, SIZE_SO_FAR, HAS_DIED, FORGIVES, VALUE, ERROR, SIZE, STRETCH = range(5, 15)
CONSTANT, LINEAR, QUADRATIC = range(15, 18)
# Those of a root. LOW is the latest point, and HIGH the other end of the bracket.
AT_LOW, AT_HIGH, LARGEST, LEAST_GAP, IS_OPEN = range(5, 10)


@kernel
def begin(op: int, low: Floats, high: Floats, panels: int, state: Floats, size: int) -> None:
    """Set up a loop between these ends, and the variable's first value."""
    counters = state[COUNTERS]
    counters[STEP], counters[LEAST_PANELS], counters[HAS_INFINITE] = 0, panels, False
    for i in range(size):
        state[VARIABLE, i], state[RESULT, i] = low[i], 0.0
        state[LOW, i], state[HIGH, i] = low[i], high[i]
    if op != Op.INTEGRAL:
        return
    for i in range(size):
        state[LEFT, i], state[WIDTH, i] = 1.0 if low[i] == high[i] else 0.0, 1.0
        state[SCALE, i] = state[SIZE_SO_FAR, i] = state[HAS_DIED, i] = 0.0
        if math.isinf(high[i] - low[i]):
            counters[HAS_INFINITE] = True
        _open_panel(state, i)
    _place_node(state, size)


@kernel
def repeat(op: int, f: Floats, state: Floats, out: Floats) -> bool:
    """Take the body's values. Tell whether to run it again, and if not set `out`."""
    step, size = int(state[COUNTERS, STEP]), len(out)
    state[COUNTERS, STEP] = step + 1
    if op == Op.INTEGRAL:
        goes_on = _integrate(f, state, step, size)
    elif op == Op.ROOT:
        goes_on = _narrow(f, state, step, size)
    else:
        goes_on = _add_term(f, state, size)
    if not goes_on:
        for i in range(size):
            out[i] = state[RESULT, i]
    return goes_on


@kernel
def _add_term(f: Floats, state: Floats, size: int) -> bool:
    index, first, last, total = state[VARIABLE], state[LOW], state[HIGH], state[RESULT]
    goes_on = False
    for i in range(size):
        is_whole = (np.floor(first[i]) == first[i]) & (np.floor(last[i]) == last[i])
        is_valid = is_whole & (last[i] - first[i] < MAX_TERMS)
        total[i] += (f[i] if index[i] <= last[i] else 0.0) if is_valid else math.nan
        index[i] += 1
        goes_on |= is_valid & (index[i] <= last[i])
    return goes_on


@kernel
def _integrate(f: Floats, state: Floats, step: int, size: int) -> bool:
    panels, node = divmod(step, len(NODES))
    weight, error_weight = WEIGHTS[node], ERROR_WEIGHTS[node]
    value, error, sizes = state[VALUE], state[ERROR], state[SIZE]
    stretch, forgives = state[STRETCH], state[FORGIVES]
    for i in range(size):
        term = f[i] * stretch[i]
        term = term if (abs(term) < math.inf) | (forgives[i] == 0) else 0.0
        value[i] += weight * term
        error[i] += error_weight * term
        sizes[i] += weight * abs(term)
    goes_on = node < len(NODES) - 1
    if not goes_on:
        is_spent = panels >= MAX_PANELS + 2 * state[COUNTERS, LEAST_PANELS]
        for i in range(size):
            # A search meets many integrals that diverge, and this shows most of them at once.
            is_farthest = panels == 0 and math.isinf(state[HIGH, i] - state[LOW, i])
            if is_farthest and sizes[i] / 2 < weight * abs(f[i] * stretch[i]) < math.inf:
                state[LEFT, i], state[RESULT, i] = 1.0, math.nan
            if state[LEFT, i] < 1:
                _close_panel(state, i, is_spent)
                _open_panel(state, i)
                goes_on |= state[LEFT, i] < 1
    if goes_on:
        _place_node(state, size)
    return goes_on


@kernel
def _close_panel(state: Floats, i: int, is_spent: bool) -> None:
    """Accept a row's panel and move on, halve it, or give up."""
    size, width, widest = state[SIZE, i], state[WIDTH, i], 1 / state[COUNTERS, LEAST_PANELS]
    is_defined = size < math.inf
    if is_defined:
        state[SCALE, i] = max(state[SCALE, i], state[SIZE_SO_FAR, i] + size)
    if state[SCALE, i] == 0 and (widest < 1 or math.isinf(state[HIGH, i] - state[LOW, i])):
        widest = min(widest, SEEKING_PANEL)
    if is_defined and abs(state[ERROR, i]) <= TOLERANCE * state[SCALE, i] and width <= widest:
        state[RESULT, i] += state[VALUE, i]
        state[SIZE_SO_FAR, i] += size
        state[HAS_DIED, i] = size < EPSILON * state[SIZE_SO_FAR, i]
        state[LEFT, i] += width
        if state[LEFT, i] % (2 * width) == 0 and width < widest:
            state[WIDTH, i] = 2 * width
    elif not is_defined and width <= SMALLEST_UNDEFINED:
        state[LEFT, i], state[RESULT, i] = 1.0, math.nan
    else:
        state[WIDTH, i] = width / 2
    if is_spent and state[LEFT, i] < 1:
        state[LEFT, i], state[RESULT, i] = 1.0, math.nan


@kernel
def _open_panel(state: Floats, i: int) -> None:
    """Clear a row's sums, and set its quadratic. For an infinite range, that runs from -1 to 1."""
    low, high, left, width = state[LOW, i], state[HIGH, i], state[LEFT, i], state[WIDTH, i]
    length = high - low
    if math.isinf(length):
        constant, linear, quadratic = 2 * left - 1, 2 * width, 0.0
    elif width <= END_PANEL and left == 0:
        constant, linear, quadratic = low, 0.0, length * width
    elif width <= END_PANEL and left + width == 1:
        constant, linear, quadratic = high, 0.0, -length * width
    else:
        constant, linear, quadratic = low + length * left, length * width, 0.0
    state[CONSTANT, i], state[LINEAR, i], state[QUADRATIC, i] = constant, linear, quadratic
    state[VALUE, i] = state[ERROR, i] = state[SIZE, i] = 0.0
    state[FORGIVES, i] = state[HAS_DIED, i]


@kernel
def _place_node(state: Floats, size: int) -> None:
    """Set the variable at the next node, and its derivative by the node."""
    node = NODES[int(state[COUNTERS, STEP]) % len(NODES)]
    variable, stretch, low, high = state[VARIABLE], state[STRETCH], state[LOW], state[HIGH]
    constant, linear, quadratic = state[CONSTANT], state[LINEAR], state[QUADRATIC]
    for i in range(size):
        variable[i] = constant[i] + node * (linear[i] + node * quadratic[i])
    for i in range(size):
        stretch[i] = math.copysign(linear[i] + 2 * node * quadratic[i], high[i] - low[i])
    if not state[COUNTERS, HAS_INFINITE]:
        return
    for i in range(size):
        if math.isinf(high[i] - low[i]):
            origin, far = (high[i], low[i]) if math.isinf(low[i]) else (low[i], high[i])
            x = variable[i]
            inverse = 1 / (1 - x * x)
            distance = exp(min(max(LOG_STRETCH * x * inverse, -LARGEST_LOG), LARGEST_LOG))
            variable[i] = origin + math.copysign(distance, far)
            stretch[i] *= distance * LOG_STRETCH * (1 + x * x) * inverse * inverse
            is_near = distance < NEAR_ORIGIN * max(abs(origin), 1.0)
            state[FORGIVES, i] = is_near | (state[HAS_DIED, i] != 0)


@kernel
def _narrow(f: Floats, state: Floats, step: int, size: int) -> bool:
    """The first two steps are at the ends, and each later one narrows the bracket."""
    goes_on = False
    for i in range(size):
        if step == 0:
            state[AT_LOW, i], state[VARIABLE, i], state[IS_OPEN, i] = f[i], state[HIGH, i], True
            state[LEAST_GAP, i] = EPSILON**2 * abs(state[HIGH, i] - state[LOW, i])
        elif step == 1:
            at_low = state[AT_LOW, i]
            state[AT_HIGH, i], state[LARGEST, i] = f[i], max(abs(at_low), abs(f[i]))
            is_bracketed = (at_low <= 0 <= f[i]) | (f[i] <= 0 <= at_low)
            _next_point(state, i, 0.5, is_bracketed)
        elif state[IS_OPEN, i]:
            x, old, at_old = state[VARIABLE, i], state[LOW, i], state[AT_LOW, i]
            if (f[i] < 0) != (at_old < 0):
                old, state[HIGH, i] = state[HIGH, i], old
                at_old, state[AT_HIGH, i] = state[AT_HIGH, i], at_old
            state[LOW, i], state[AT_LOW, i] = x, f[i]
            share = _interpolate(x, state[HIGH, i], old, f[i], state[AT_HIGH, i], at_old)
            _next_point(state, i, share, not math.isnan(f[i]) and step < MAX_ROOT_STEPS)
        goes_on |= state[IS_OPEN, i] != 0
    return goes_on


@inlined
def _interpolate(a: float, b: float, c: float, fa: float, fb: float, fc: float) -> float:
    """How far from a to b to go next, where c is the point that has just left the bracket."""
    xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
    if phi * phi < xi and (1 - phi) * (1 - phi) < 1 - xi:
        return fa / (fc - fb) * ((c - a) / (b - a) * fb / (fc - fa) - fc / (fb - fa))
    return 0.5


@inlined
def _next_point(state: Floats, i: int, share: float, is_valid: bool) -> None:
    """Move a row's variable this share of the way across its bracket, unless it is finished."""
    low, high, at_low, at_high = state[LOW, i], state[HIGH, i], state[AT_LOW, i], state[AT_HIGH, i]
    best, at_best = (low, at_low) if abs(at_low) < abs(at_high) else (high, at_high)
    margin = (2 * EPSILON * abs(best) + state[LEAST_GAP, i]) / abs(high - low)
    if is_valid and at_best != 0 and margin < 0.5:
        state[VARIABLE, i] = low + min(max(share, margin), 1 - margin) * (high - low)
        return
    is_root = is_valid and abs(at_best) <= state[LARGEST, i]  # and not a pole
    state[RESULT, i], state[IS_OPEN, i] = best if is_root else math.nan, False
