"""The likelihood of variance and correlation parameters, with the coefficients profiled out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.estimation.problem import row_slices
from formulamodels.estimation.reweighting.correlation import Autoregression
from formulamodels.estimation.reweighting.loop import tolerance
from formulamodels.estimation.reweighting.variance import Curve
from formulamodels.solvers.triangle import cross_product

_NUDGE = 1e-4  # of the correlation's parameter, for central differences
_LONGEST_STEP = 3.0  # in the range of the log SDs
_FURTHEST = 6.0  # the same, before the columns must be made orthonormal again
_MAX_STEPS = 200

Products = Callable[[Autoregression], Floats]


class Point(NamedTuple):
    """The criterion's value at `theta`, with what a Newton step needs.

    `slopes` are those of the rows' log SDs, and `bend` is the curvature for the correlation.
    """

    theta: Floats
    value: float
    gradient: Floats
    slopes: Floats
    bend: float


@dataclass(frozen=True)
class Criterion:
    """Minus the log-likelihood, restricted or not, of the model's tangent plane.

    `columns` span the plane, and end with the residuals. That is exact for a linear model, and
    has the right gradient for a nonlinear one. The parameters are those of `curve`, and then that
    of the correlation in `series`. Without a `curve`, `products` stands in for the columns.
    """

    columns: Floats
    curve: Curve | None
    series: Autoregression | None
    restricted: bool
    known_sd: bool
    products: Products | None = None

    def at(self, theta: Floats) -> Point:
        """The value and gradient. The value is infinite where they cannot be worked out."""
        columns, slopes, gradient, bend = self.columns, self.columns[:0], np.zeros(len(theta)), 0.0
        if self.curve is not None:
            log_sd, slopes = self.curve(theta[: len(theta) - (self.series is not None)])
            # With sigma profiled out, a common factor changes nothing, and the Jacobian is then 1.
            columns = columns * np.exp(log_sd.mean() - log_sd)
        if self.series is None:
            value, inverse = self._profiled(cross_product([columns.T], len(columns)))
        else:
            products = self.products or self.series.products(columns)
            lower, middle, upper = (self.series.at(theta[-1] + h) for h in (-_NUDGE, 0, _NUDGE))
            (below, _), (value, inverse), (above, _) = (
                self._profiled(products(each), each.log_determinant)
                for each in (lower, middle, upper)
            )
            gradient[-1] = (above - below) / (2 * _NUDGE)
            bend = abs(above + below - 2 * value) / _NUDGE**2
        # Each row's share: its squared standardised residual, and under REML its leverage.
        for rows in row_slices(columns.shape[1], 4 * len(columns)) if len(slopes) else ():
            if self.series is not None and not rows.start:
                solved = middle.solve(columns)
            parts = inverse.T @ columns[:, rows]
            others = parts if self.series is None else inverse.T @ solved[:, rows]
            gradient[: len(slopes)] += slopes[:, rows] @ (1 - np.einsum("ij,ij->j", parts, others))
        return Point(
            theta, value if np.isfinite(gradient).all() else math.inf, gradient, slopes, bend
        )

    def _profiled(self, product: Floats, log_determinant: float = 0.0) -> tuple[float, Floats]:
        """The value, and a root of twice its derivative by the cross-product."""
        triangle, failed = lapack.dpotrf(product)
        if failed or not np.isfinite(product).all():
            return math.inf, product
        inverse, logs = lapack.dtrtri(triangle)[0], np.log(triangle.diagonal())
        count = self.columns.shape[1] - self.restricted * (len(product) - 1)
        value = triangle[-1, -1] ** 2 / 2 if self.known_sd else count * logs[-1]
        value += log_determinant / 2 + self.restricted * logs[:-1].sum()
        inverse[:, -1] *= math.sqrt(count)
        return float(value), inverse if self.restricted else inverse[:, -1:]

    def minimise(self, theta: Floats, roughly: bool) -> tuple[Point, bool]:
        """Quasi-Newton steps from the expected information. Also says whether they settled.

        If the columns are about to change anyway, it is enough to get there `roughly`.
        """
        if self.curve is None and self.series is not None and self.products is None:
            return replace(self, products=self.series.products(self.columns)).minimise(theta, False)
        point, size = self.at(theta), self.columns.shape[1]
        if point.value == math.inf:
            return point, False
        inverse, enough, travelled = _covariance(point), tolerance(size), 0.0
        for count in range(_MAX_STEPS):
            step = -inverse @ point.gradient
            distance = math.sqrt(abs(step @ point.gradient))
            if distance < enough:
                return point._replace(theta=point.theta + step), distance < tolerance(size)
            enough = max(enough, min(distance / 30, 0.1)) if roughly and not count else enough
            reach = max(_spread(point, step), 3 * abs(step[-1]) * (self.series is not None))
            share = min(1.0, _LONGEST_STEP / reach) if reach else 1.0
            ceiling = point.value + 1e-14 * (size + abs(point.value))
            while not (new := self.at(point.theta + share * step)).value <= ceiling:
                share /= 3
                if share * distance < enough / 10:
                    return point, True
            inverse = _updated(inverse, share * step, new.gradient - point.gradient)
            point, travelled = new, travelled + share * reach
            if travelled > _FURTHEST and _spread(point, point.theta - theta) > _FURTHEST:
                break
        return point, False


def _spread(point: Point, step: Floats) -> float:
    """The range of the changes that a step makes to the log SDs."""
    return (
        float(np.ptp(np.dot(step[: len(point.slopes)], point.slopes))) if point.slopes.size else 0
    )


def _covariance(point: Point) -> Floats:
    """The inverse of the expected information, or of a little more where that is singular."""
    count, information = len(point.slopes), np.eye(len(point.theta)) * max(point.bend, 1e-6)
    centred = point.slopes - point.slopes.mean(axis=1, keepdims=True)
    information[:count, :count] = 2 * cross_product([centred.T], count)
    floor = np.where(information.diagonal() > 0, 1e-6 * information.diagonal(), 1)
    return np.linalg.inv(information + np.diag(floor))


def _updated(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of an inverse Hessian. Where the criterion bends down, stride out."""
    if not (bend := step @ change) > 0:
        return 2 * inverse
    left = np.eye(len(step)) - np.outer(step, change / bend)
    return np.asarray(left @ inverse @ left.T + np.outer(step, step / bend))
