"""The smooth part of every objective: b'Gb/2 - c'b."""

import math
from typing import NamedTuple

from formulamodels.arrays import EPSILON, Floats
from formulamodels.jit import kernel
from formulamodels.penalised.kernels.cholesky import add_multiple

# Both path kernels take: the Gram matrix, the cross-products with the response, the lambdas, the
# penalty's shape, a tolerance, the path and the range of its rows to fill, and then what they
# keep between calls.
PATH_SIGNATURE = (
    "boolean(f8[:, ::1], f8[::1], f8[::1], f8, f8, f8[:, ::1], i8, i8,"
    " f8[::1], f8[:, ::1], i8[::1], f8[:, ::1], i8[::1])"
)
TIE = 1e-9  # of two columns that are as good as each other, the first enters
MOST_ROUNDS = 20_000  # at one lambda; a handful is usual


class Quadratic(NamedTuple):
    """A problem, the point reached, and vectors to work in."""

    gram: Floats
    cross: Floats
    coef: Floats
    neg_gradient: Floats  # c - Gb: each column's covariance with the residuals
    curvature: Floats  # of the penalty
    kkt_residual: Floats  # by place in the active set: `neg_gradient` less the penalty's slope
    step: Floats  # by place in the active set


@kernel
def refresh(problem: Quadratic, tolerance: float) -> float:
    """Work out `neg_gradient` afresh. Return the tolerance, raised to what rounding allows."""
    count, magnitude = len(problem.coef), 0.0
    for j in range(count):
        problem.neg_gradient[j] = problem.cross[j]
    for j in range(count):
        if problem.coef[j] != 0:
            add_multiple(problem.neg_gradient, -problem.coef[j], problem.gram[j], count)
            magnitude += abs(problem.coef[j]) * math.sqrt(problem.gram[j, j])
    return max(tolerance, 8 * EPSILON * magnitude)
