"""The profile likelihood of the Box-Cox transformation (Box and Cox, 1964).

The response y becomes (y^lambda - 1)/lambda. With y in units of its geometric mean, the
transformation's Jacobian is 1, so the best lambda has the least residual sum of squares. Each
lambda costs one projection on an orthonormal basis of the design. We find the best as the root of
the slope, where MASS reads it from a grid.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.error_models.linearisation import tangent
from formulamodels.errors import FitError
from formulamodels.problem import Problem, Solution

_LARGEST_LOG = 150.0  # of a power of the scaled response, so that its square cannot overflow
_TINY = 1e-50  # a power that gives the logarithm to the last digit
_IN_SPAN = 1e-14  # the share of a column's sum of squares that rounding may leave unexplained
_ROUNDING = 1e-12  # the relative difference in misfit that may be rounding alone
_STEP = 1e-7  # of a central difference, as a share of the largest power allowed
_TOLERANCE = 1e-9  # in lambda, which is reported to eight digits


class Powers:
    """How well each power of a positive response is fitted.

    The response is in units of its geometric mean, which keeps every power near 1, makes the sums
    of squares comparable, and frees even a model with no constant from the data's own units.
    """

    def __init__(self, problem: Problem, solution: Solution) -> None:
        counted = problem.counted
        self.is_weighted = problem.errors.weights is not None
        self.sqrt_weights = np.sqrt(problem.weights[counted])
        logs = np.log(problem.response[counted])
        self.basis = tangent(problem, solution)[:-1]
        if self.is_weighted:
            self.basis = self.basis[:, counted] * self.sqrt_weights
        self.centre = float(logs.sum()) / len(logs)
        self.logs = logs - self.centre
        ones = self._residuals(self.sqrt_weights)
        self.has_constant = bool(ones @ ones < _IN_SPAN * (self.sqrt_weights @ self.sqrt_weights))
        self.limit = float(_LARGEST_LOG / np.abs(self.logs).max())

    def _residuals(self, values: Floats) -> Floats:
        residuals: Floats = values - self.basis.dot(values).dot(self.basis)
        return residuals

    def _transformed(self, lam: float) -> Floats:
        """The transformed response times `lam`, which must not be zero."""
        values = np.expm1(lam * self.logs)
        return values * self.sqrt_weights if self.is_weighted else values

    def rss(self, lam: float) -> float:
        """The residual sum of squares."""
        residuals = self._residuals(self._transformed(lam or _TINY))
        return float(residuals.dot(residuals)) / (lam or _TINY) ** 2

    def loglik(self, lam: float) -> float:
        """The log-likelihood of the response itself."""
        count = len(self.logs)
        misfit = count * (np.log(2 * math.pi * self.rss(lam) / count) + 1) / 2
        return float(np.log(self.sqrt_weights).sum() - count * self.centre - misfit)

    def unexplained(self, lam: float) -> float:
        """1 - R²."""
        values, sqrt_weights = self._transformed(lam or _TINY), self.sqrt_weights
        if self.has_constant:
            values -= sqrt_weights * (sqrt_weights @ values / (sqrt_weights @ sqrt_weights))
        residuals = self._residuals(values)
        return float(residuals @ residuals / (values @ values))

    def best(self, misfit: Callable[[float], float]) -> float:
        """The power with the least `misfit`. A grid grows until it brackets that."""
        from scipy import optimize

        grid = {lam: misfit(lam) for lam in (k * min(1, self.limit / 3) for k in range(-3, 4))}
        while True:
            lam = min(grid, key=grid.__getitem__)
            end = min(min(grid), max(grid), key=grid.__getitem__)
            if grid[end] > grid[lam] * (1 + _ROUNDING):
                break
            if abs(2 * end) > self.limit:
                raise FitError(
                    f"The criterion still improves at lambda = {end:.3g}, so no power is best. "
                    "The response may vary too little beside its size, or one row may dominate."
                )
            grid[2 * end] = misfit(2 * end)
        below, above = max(x for x in grid if x < lam), min(x for x in grid if x > lam)
        # The slope's root takes less work than the minimum, and keeps more digits. At the ends,
        # chords give slopes whose signs are sure to differ.
        step = _STEP * self.limit
        known = {x: 2 * (grid[x] - grid[lam]) / (x - lam) for x in (below, above)}

        def slope(x: float) -> float:
            return known[x] if x in known else (misfit(x + step) - misfit(x - step)) / (2 * step)

        return float(optimize.brentq(slope, below, above, xtol=_TOLERANCE))

    def interval(self, lam: float, drop: float) -> Floats:
        """Where the log-likelihood is `drop` below that at `lam`; infinite if it never is."""
        from scipy import optimize

        least = np.float64(self.rss(lam))
        allowed = math.sqrt(math.expm1(2 * drop / len(self.logs)))
        known = {lam: -allowed}  # brentq asks again for the ends of its bracket

        def beyond(x: float) -> float:
            """How far x is past the end. This is nearly linear, so its root takes few steps."""
            if x not in known:
                known[x] = math.sqrt(max(self.rss(x) / least - 1, 0)) - allowed
            return known[x]

        def end(step: float) -> float:
            near = lam
            while abs(far := near + step) <= self.limit:
                if beyond(far) > 0:
                    return float(optimize.brentq(beyond, near, far, xtol=_TOLERANCE))
                near, step = far, 2 * step
            return step * math.inf

        return np.array([end(side / math.sqrt(self.logs @ self.logs)) for side in (-2, 2)])
