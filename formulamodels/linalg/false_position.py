"""Find many roots at once, each in its own bracket."""

from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Floats


def bracketed_roots(
    function: Callable[[Floats], Floats], first: Floats, second: Floats, tolerance: float = 1e-12
) -> Floats:
    """Solve function(x) = 0 by Anderson and Björck's false position, to a share of each bracket.

    An undefined value counts as one of the sign at `second`, so a root may be a domain's edge.
    """
    a, b, at_a, at_b = first, second, function(first), function(second)
    outer, allowed = -np.sign(at_a) * np.inf, tolerance * np.abs(second - first)
    at_b = np.where(np.isnan(at_b), outer, at_b)
    done = (at_a == 0) | (a == b)
    b = np.where(done, a, b)
    for _ in range(100):
        done |= at_b == 0
        if done.all():
            break
        x = b - at_b * (b - a) / (at_b - at_a)
        x = np.where(done, b, np.where(np.isfinite(at_a - at_b) & np.isfinite(x), x, (a + b) / 2))
        at_x = function(x)
        at_x = np.where(np.isnan(at_x), outer, at_x)
        same = np.sign(at_x) == np.sign(at_b)
        shrink = 1 - at_x / at_b
        a = np.where(same, a, b)
        at_a = np.where(same, at_a * np.where(shrink > 0, shrink, 0.5), at_b)
        done |= np.abs(x - b) <= allowed
        b, at_b = x, at_x
    return b
