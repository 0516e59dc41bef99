"""What Python and the kernels pass to each other. This module alone here needs no Numba."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

LARGEST_RESPONSE = 1e130  # and its reciprocal the smallest: squares of rounding errors must fit
ROUNDING = 1e3  # times the `noise`: anything smaller may be rounding error alone
CEILING = 1.001  # times the current sum of squares: a trial point above this is surely rejected
REGISTER_LENGTH = 264  # a block of 256 rows and a gap, so that registers share no cache lines
PATTERN_BINS = (256, 3)  # the shape of the room that `pattern_along` needs


class Stop(IntEnum):
    """Why an iteration ended."""

    RUNNING = 0
    CONVERGED = 1
    UNDEFINED = 2  # at the start, the model or a derivative is not finite
    STALLED = 3  # no step goes downhill, though the gradient is not zero
    EXHAUSTED = 4  # out of iterations


class Settings(NamedTuple):
    """How to iterate.

    With `halving`, steps are Gauss-Newton's, halved until they go downhill. With `varpro`, the
    linear parameters are solved for at each point. A fit stops once a step is predicted to lower
    the sum of squares by less than the share `ftol`. With `ftol=0` it is a full fit: it goes on to
    all the digits there are, gives R⁻¹, and checks its residuals.
    """

    max_iter: int
    halving: bool = False
    varpro: bool = False
    ftol: float = 0.0


# What is known of a fit, during the iteration and after it.
PROGRESS = np.dtype(
    [
        ("stop", np.int64),
        ("iterations", np.int64),
        ("rejections", np.int64),  # of trial points since the last iteration
        ("rss", np.float64),
        ("best_reduction", np.float64),  # in `rss`, predicted for a full Gauss-Newton step
        ("predicted_reduction", np.float64),  # in `rss`, for the trial step
        ("step_length", np.float64),  # of the trial step
        ("radius", np.float64),  # of the trust region
        ("change", np.float64),  # the largest relative change in the last Gauss-Newton step
        ("response_norm", np.float64),
        ("total_squares", np.float64),  # of the response about its mean
        ("precision", np.float64),  # the relative error in the model's values
        ("least_gain", np.float64),  # the share of `rss` that is worth another iteration
        ("noise", np.float64),  # the length of the rounding error in the residuals
        ("inflation", np.float64),  # the most that collinearity multiplies a standard error by
        ("unexplained", np.float64),  # 1 - R²
        ("misfit", np.int64),  # whether the residuals are large or have a pattern
        ("doubt", np.int64),  # whether that, or the way here, calls for a multistart
    ]
)

# What an iteration knows of each parameter.
PARAMETER = np.dtype(
    [
        ("start", np.float64),
        ("value", np.float64),
        ("trial", np.float64),
        ("lower", np.float64),
        ("upper", np.float64),
        ("norm", np.float64),  # of its column of J
        ("scale", np.float64),  # in which steps are measured: `norm`, with a memory of larger ones
        ("step", np.float64),
        ("held", np.int64),  # whether its step is given, and not solved for
    ]
)
