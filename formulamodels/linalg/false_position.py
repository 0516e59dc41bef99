"""Find many roots at once, each in its own bracket.

This is false position with Anderson and Björck's (1973) weighting of the end that stays. SciPy's
`brentq` takes one root at a time, and each of our evaluations costs as much for one as for many.
"""

from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Floats

_MAX_STEPS = 100  # bisection alone would need about 40


def bracketed_roots(
    function: Callable[[Floats], Floats], first: Floats, second: Floats, tolerance: float = 1e-12
) -> Floats:
    """Solve function(x) = 0 to within the share `tolerance` of each bracket.

    An undefined value counts as one of the sign at `second`, so a root may be a domain's edge.
    """
    a, at_a = first, function(first)
    b, at_b = second, function(second)
    undefined = -np.sign(at_a) * np.inf
    allowed = tolerance * np.abs(second - first)
    at_b = np.where(np.isnan(at_b), undefined, at_b)
    done = (at_a == 0) | (a == b)
    b = np.where(done, a, b)
    for _ in range(_MAX_STEPS):
        done |= at_b == 0
        if done.all():
            break
        x = b - at_b * (b - a) / (at_b - at_a)
        x = np.where(done, b, np.where(np.isfinite(at_a - at_b) & np.isfinite(x), x, (a + b) / 2))
        at_x = function(x)
        at_x = np.where(np.isnan(at_x), undefined, at_x)
        same = np.sign(at_x) == np.sign(at_b)
        shrink = 1 - at_x / at_b
        a = np.where(same, a, b)
        at_a = np.where(same, at_a * np.where(shrink > 0, shrink, 0.5), at_b)
        done |= np.abs(x - b) <= allowed
        b, at_b = x, at_x
    return b
