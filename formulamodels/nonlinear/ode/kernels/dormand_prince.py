"""One step of the explicit Runge-Kutta pair of orders 5 and 4 by Dormand and Prince (1980).

The sensitivities are stepped with the states. The test for stiffness is that of Hairer and Wanner,
Solving Ordinary Differential Equations II, section IV.2, but in units of each state's own size.
"""

import math
from typing import Any

import numpy as np

from formulamodels.jit import inlined
from formulamodels.nonlinear.ode.kernels.layout import (
    ERROR,
    SLOPE,
    SLOPES,
    STATE,
    WEIGHT,
    SystemTape,
    Workspace,
)
from formulamodels.nonlinear.ode.kernels.routines import error_norm, run_inline, set_weights

END_SLOPE = SLOPE + 6  # the last stage is the slope at the step's end

_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERRORS = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


@inlined
def explicit_step(tape: SystemTape, work: Workspace, clock: Any, step: float) -> float:
    """Put the new states in `work.sources`, and give the error as a share of the tolerance."""
    states, slopes, trial = work.vectors[STATE], work.vectors[SLOPE:], work.sources
    for stage in range(1, 7):
        for i in range(len(states)):
            total = 0.0
            for earlier in range(6):  # a fixed count unrolls, and later stages have the weight 0
                total += _TABLEAU[stage, earlier] * slopes[min(earlier, stage - 1), i]
            trial[i] = states[i] + step * total
        run_inline(tape, SLOPES, work, clock.time + step * _NODES[stage], slopes[stage])
    errors = work.vectors[ERROR]
    for i in range(len(states)):
        total = 0.0
        for stage in range(7):
            total += _ERRORS[stage] * slopes[stage, i]
        errors[i] = step * total
    set_weights(work, clock)
    return float(error_norm(work) / clock.tolerance)


@inlined
def stiffness(work: Workspace) -> float:
    """The step times the fastest rate, from the last two stages, which are at the same time."""
    slopes, weights = work.vectors[SLOPE:], work.vectors[WEIGHT]
    rise = run = 0.0
    for i in range(0, len(weights), work.width):
        apart = 0.0
        for stage in range(6):
            apart += (_TABLEAU[6, stage] - _TABLEAU[5, stage]) * slopes[stage, i]
        rise += (weights[i] * (slopes[6, i] - slopes[5, i])) ** 2
        run += (weights[i] * apart) ** 2
    return math.sqrt(rise / run) if run > 0 else 0.0
