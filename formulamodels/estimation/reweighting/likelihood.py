"""The likelihood of variance and correlation parameters, with the coefficients profiled out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.estimation.problem import row_slices
from formulamodels.estimation.reweighting.loop import tolerance
from formulamodels.estimation.reweighting.variance import Curve
from formulamodels.estimation.reweighting.whitening import Autoregression
from formulamodels.solvers.triangle import cross_product

_NUDGE = 1e-4  # of the correlation's parameter, for central differences
_LONGEST_STEP = 3.0  # in the range of the log SDs
_FURTHEST = 6.0  # the same, before the columns must be made orthonormal again
_ROUGH = 0.02  # standard errors
_FLAT = 1e-8  # in the log-likelihood
_MAX_STEPS = 200

Products = Callable[[Autoregression], Floats]


class Point(NamedTuple):
    """The criterion at `theta`, with the Gauss-Newton `hessian` and the `slopes` of the log SDs."""

    theta: Floats
    value: float
    gradient: Floats
    hessian: Floats
    slopes: Floats


@dataclass(frozen=True)
class Criterion:
    """Minus the log-likelihood, restricted or not, of the model's tangent plane.

    `columns` span the plane, and end with the residuals. That is exact for a linear model, and
    has the right gradient for a nonlinear one. The parameters are those of `curve`, and then that
    of the correlation in `series`. Without a `curve`, `products` stands in for the columns. It
    `is_regular` if it has one parameter, on which all rows bear, and in which the log SDs are
    linear: the error that a step leaves is then known.
    """

    columns: Floats
    curve: Curve | None
    series: Autoregression | None
    restricted: bool
    known_sd: bool
    is_regular: bool = False
    products: Products | None = None

    def at(self, theta: Floats) -> Point:
        """The value and its derivatives. It is infinite where they cannot be worked out."""
        count, (width, size) = len(theta) - (self.series is not None), self.columns.shape
        slopes, roots = self.columns[:0], None
        gradient, hessian = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
        if self.curve is not None:
            log_sd, slopes = self.curve(theta[:count])
            # With sigma profiled out, a common factor changes nothing, and the Jacobian is then 1.
            roots = np.exp(np.subtract(log_sd.sum() / size, log_sd, out=log_sd), out=log_sd)
        if self.series is None:
            assert roots is not None
            blocks = ((self.columns[:, rows] * roots[rows]).T for rows in self._slices)
            value, root = self._profiled(cross_product(blocks, width))
            gradient, hessian = self._by_sd(roots, root, slopes)
        else:
            columns = self.columns if roots is None else self.columns * roots
            products = self.products or self.series.products(columns)
            nearby = [self.series.at(theta[-1] + h) for h in (-_NUDGE, 0, _NUDGE)]
            (below, _), (value, root), (above, _) = (
                self._profiled(products(each), each.log_determinant) for each in nearby
            )
            gradient[-1] = (above - below) / (2 * _NUDGE)
            hessian[-1, -1] = max(abs(above + below - 2 * value) / _NUDGE**2, 1e-6)
            if count:
                parts, centred = root.T @ columns, slopes - slopes.mean(axis=1, keepdims=True)
                gradient[:-1] = -centred @ np.einsum("ij,ij->j", parts, nearby[1].solve(parts))
                hessian[:-1, :-1] = 2 * centred @ centred.T
        value = value if math.isfinite(value + gradient.sum()) else math.inf
        return Point(theta, value, gradient, hessian, slopes)

    @functools.cached_property
    def _slices(self) -> list[slice]:
        return row_slices(self.columns.shape[1], 4 * len(self.columns))

    def _by_sd(self, roots: Floats, root: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """The gradient and Hessian by the parameters of the SDs, for independent errors."""
        first, second = np.zeros(len(slopes)), np.zeros((len(slopes), len(slopes)))
        size, third = len(roots), 0.0
        means = slopes.sum(axis=1, keepdims=True) / size
        for rows in self._slices:
            parts, centred = root.T @ self.columns[:, rows], slopes[:, rows] - means
            # A row's squared standardised residual, and under REML its leverage too.
            shares = centred * (np.einsum("ij,ij->j", parts, parts) * roots[rows] ** 2)
            first += shares.sum(axis=1)
            second += np.dot(shares, centred.T)
            third += np.dot(shares[0] * centred[0], centred[0])
        hessian = 2 * (second - first * first[:, None] / size)
        if self.is_regular:
            # Halley's step, which takes the curvature halfway along, from the third derivative.
            change = (
                2 * first[0] * (3 * first[0] * second[0, 0] / size - third) / hessian[0, 0] ** 2
            )
            hessian *= 1 + min(max(change, -0.3), 0.3)
        return -first, hessian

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

    def best(self, starts: list[Floats], roughly: bool) -> tuple[Point, bool]:
        """The lowest point that is reached from any of the starts, and whether it has settled."""
        if self.curve is None and self.series is not None and self.products is None:
            return replace(self, products=self.series.products(self.columns)).best(starts, False)
        return min((self._minimise(s, roughly) for s in starts), key=lambda pair: pair[0].value)

    def _minimise(self, theta: Floats, roughly: bool) -> tuple[Point, bool]:
        """Take Newton steps, and quasi-Newton ones near the end. Also say whether they settled.

        If the columns are about to change anyway, it may be enough to get there `roughly`.
        """
        point, size = self.at(theta), self.columns.shape[1]
        if point.value == math.inf:
            return point, False
        inverse, enough, travelled, last = _inverse(point.hessian), tolerance(size), 0.0, 0.0
        for _ in range(_MAX_STEPS):
            step = -np.dot(inverse, point.gradient)
            distance = math.sqrt(abs(np.dot(step, point.gradient)))  # in standard errors
            # This step should gain on the last one as much as that did on the one before.
            left = distance * (min(1.0, 10 * distance / last) if last else 1.0)
            if self.is_regular:
                left = distance * (4 * distance**2 / size + 4 * len(self.columns) / size)
            if left < (max(_ROUGH, 30 * enough) if roughly and self.is_regular else enough):
                return point._replace(theta=point.theta + step), left < 3 * enough
            reach = max(_spread(point, step), 3 * abs(step[-1]) * (self.series is not None))
            share = _LONGEST_STEP / max(reach, _LONGEST_STEP)
            ceiling = point.value + 1e-14 * (size + abs(point.value))
            while not (new := self.at(point.theta + share * step)).value <= ceiling:
                share /= 3
                if share * distance < enough / 10:
                    return point, True
            if point.value - new.value < _FLAT and np.abs(step).max() > 0.01:
                return new, True  # a parameter is running to a limit, which is as good as reached
            change = new.gradient - point.gradient
            is_far = distance > math.sqrt(20 / size) or (
                self.is_regular and size > 100 * len(self.columns)
            )
            inverse = _inverse(new.hessian) if is_far else _updated(inverse, share * step, change)
            point, travelled, last = new, travelled + share * reach, distance
            if travelled > _FURTHEST and _spread(point, point.theta - theta) > _FURTHEST:
                break
        return point, False


def _spread(point: Point, step: Floats) -> float:
    """The range of the changes that a step makes to the log SDs."""
    changes = np.dot(step[: len(point.slopes)], point.slopes) if len(point.slopes) else step[:1]
    return float(changes.max() - changes.min())


def _inverse(hessian: Floats) -> Floats:
    """Invert a Hessian, made a little larger in case it is singular."""
    if hessian.size == 1 and hessian[0, 0] > 0:
        return 1 / hessian
    diagonal = np.abs(hessian.diagonal())
    return np.linalg.inv(hessian + np.diag(np.where(diagonal > 0, 1e-8 * diagonal, 1)))


def _updated(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of an inverse Hessian. Where the criterion bends down, stride out."""
    if not (bend := step @ change) > 0:
        return 2 * inverse
    left = np.eye(len(step)) - np.outer(step, change / bend)
    return np.asarray(left @ inverse @ left.T + np.outer(step, step / bend))
