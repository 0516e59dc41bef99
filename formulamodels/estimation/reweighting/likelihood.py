"""The likelihood of variance and correlation parameters, with the coefficients profiled out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.estimation.problem import row_slices
from formulamodels.estimation.reweighting.loop import tolerance, unsettled_error
from formulamodels.estimation.reweighting.plane import weighted_product
from formulamodels.estimation.reweighting.variance import Curve
from formulamodels.estimation.reweighting.whitening import Autoregression

_NUDGE = 1e-4  # of the correlation's parameter, for central differences
_LONGEST_STEP = 3.0  # in the range of the log SDs
_FURTHEST = 6.0  # the same, before the columns must be made orthonormal again
_ROUGH = 0.02  # standard errors
_HEAT = 0.05  # how near each of several starts comes to its end before the lowest is chosen
_FLAT = 1e-8  # in the log-likelihood
_MAX_STEPS = 200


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
    of the correlation in `series`. The `curve` `is_log_linear` if the log SDs are in proportion to
    one parameter.
    """

    columns: Floats
    curve: Curve | None
    series: Autoregression | None = None
    restricted: bool = False
    known_sd: bool = False
    is_log_linear: bool = False

    def product(self, roots: Floats | None, series: Autoregression | None) -> Floats:
        """The cross-product of the columns, with these roots of weights and this correlation."""
        if series is None:
            assert roots is not None
            return weighted_product(self.columns, roots)
        return (self._products if roots is None else series.products(self.columns * roots))(series)

    @functools.cached_property
    def _products(self) -> Callable[[Autoregression], Floats]:
        assert self.series is not None
        return self.series.products(self.columns)

    def at(self, theta: Floats) -> Point:
        """The value and its derivatives. It is infinite where they cannot be worked out."""
        slopes, roots = self.columns[:0], None
        if self.curve is not None:
            log_sd, slopes = self.curve(theta if self.series is None else theta[:-1])
            # With sigma profiled out, a common factor changes nothing, and the Jacobian is then 1.
            roots = np.exp(np.subtract(log_sd.sum() / len(log_sd), log_sd, out=log_sd), out=log_sd)
        if self.series is None:
            assert roots is not None
            value, gradient, hessian = self._independent(roots, slopes)
        else:
            value, gradient, hessian = self._correlated(self.series, theta[-1], roots, slopes)
        value = value if math.isfinite(value + sum(gradient.tolist())) else math.inf
        return Point(theta, value, gradient, hessian, slopes)

    def _independent(self, roots: Floats, slopes: Floats) -> tuple[float, Floats, Floats]:
        value, root = self._profiled(weighted_product(self.columns, roots))
        size, third = len(roots), 0.0
        first, second = np.zeros(len(slopes)), np.zeros((len(slopes), len(slopes)))
        means = slopes.sum(axis=1, keepdims=True) / size
        for rows in row_slices(size, len(root) + len(slopes)):
            parts, centred = root.T @ self.columns[:, rows], slopes[:, rows] - means
            # A row's squared standardised residual, and under REML its leverage too.
            shares = np.einsum("ij,ij->j", parts, parts) * roots[rows] ** 2
            tilted = centred * shares
            first += centred.dot(shares)
            second += tilted.dot(centred.T)
            third += (tilted[0] * centred[0]).dot(centred[0])
        hessian = 2 * second - first * first[:, None] * (2 / size)
        if self.is_log_linear:
            # Halley's step, which takes the curvature halfway along, from the third derivative.
            pull, bend = first[0], hessian[0, 0]
            change = 2 * pull * (3 * pull * second[0, 0] / size - third) / bend**2
            hessian *= 1 + min(max(change, -0.3), 0.3) if math.isfinite(change) else 1
        return value, -first, hessian

    def _correlated(
        self, series: Autoregression, theta: float, roots: Floats | None, slopes: Floats
    ) -> tuple[float, Floats, Floats]:
        columns = self.columns if roots is None else self.columns * roots
        products = self._products if roots is None else series.products(columns)
        nearby = [series.at(theta + h) for h in (-_NUDGE, 0, _NUDGE)]
        (below, _), (value, root), (above, _) = (
            self._profiled(products(each), each.log_determinant) for each in nearby
        )
        gradient, hessian = np.zeros(len(slopes) + 1), np.zeros((len(slopes) + 1,) * 2)
        gradient[-1] = (above - below) / (2 * _NUDGE)
        hessian[-1, -1] = max(abs(above + below - 2 * value) / _NUDGE**2, 1e-6)
        if len(slopes):
            centred = slopes - slopes.mean(axis=1, keepdims=True)
            gradient[:-1] = -centred @ nearby[1].shares(root.T @ columns)
            hessian[:-1, :-1] = nearby[1].information(centred)
        return value, gradient, hessian

    def _profiled(self, product: Floats, log_determinant: float = 0.0) -> tuple[float, Floats]:
        """The value, and a root of twice its derivative by the cross-product."""
        triangle, failed = lapack.dpotrf(product)
        if failed:
            return math.inf, product
        inverse, logs = lapack.dtrtri(triangle)[0], np.log(triangle.diagonal())
        count = self.columns.shape[1] - self.restricted * (len(product) - 1)
        value = triangle[-1, -1] ** 2 / 2 if self.known_sd else count * logs[-1]
        value += log_determinant / 2 + self.restricted * logs[:-1].sum()
        inverse[:, -1] *= math.sqrt(count)
        return float(value), inverse if self.restricted else inverse[:, -1:]

    def best(self, starts: list[Floats], roughly: bool) -> tuple[Point, bool]:
        """The lowest point that is reached from any of the starts, and whether it has settled."""
        point = self.at(starts[0])
        if len(starts) > 1:
            firsts = [point, *map(self.at, starts[1:])]
            point = min((self._minimise(p, False, True)[0] for p in firsts), key=lambda p: p.value)
        return self._minimise(point, roughly, False)

    def _minimise(self, point: Point, roughly: bool, is_heat: bool) -> tuple[Point, bool]:
        """Take Newton steps, and quasi-Newton ones near the end. Also say whether they settled.

        If the columns are about to change anyway, it may be enough to get there `roughly`.
        """
        theta, hessian, size, travelled = point.theta, point.hessian, self.columns.shape[1], 0.0
        enough = tolerance(size)
        for _ in range(_MAX_STEPS * (point.value < math.inf)):
            step = self._step(hessian, point.gradient)
            left = distance = math.sqrt(abs(np.dot(step, point.gradient)))  # in standard errors
            if is_heat and distance < _HEAT:
                break
            if is_regular := self.is_log_linear and self.series is None:
                # All rows bear on one parameter, so the error that the step leaves is known.
                left *= 4 * (distance**2 + len(self.columns)) / size
            if left < (max(_ROUGH, 30 * enough) if roughly and is_regular else enough):
                return point._replace(theta=point.theta + step), left < 3 * enough
            if not math.isfinite(distance):
                break
            reach = max(_spread(point, step), 3 * abs(step[-1]) * (self.series is not None))
            share = _LONGEST_STEP / max(reach, _LONGEST_STEP)
            ceiling = point.value + 1e-14 * (size + abs(point.value))
            while not (new := self.at(point.theta + share * step)).value <= ceiling:
                share /= 3
                if not share * distance >= enough / 10:
                    return point, True
            if point.value - new.value < _FLAT and np.abs(step).max() > 0.01:
                return new, True  # a parameter is running to a limit, which is as good as reached
            is_far = distance > math.sqrt(20 / size) or (share == 1 and np.abs(step).max() > 1)
            if is_far or self.curve is None or (is_regular and size > 100 * len(self.columns)):
                hessian = new.hessian
            else:
                hessian = _updated(hessian, share * step, new.gradient - point.gradient)
            point, travelled = new, travelled + share * reach
            if travelled > _FURTHEST and _spread(point, point.theta - theta) > _FURTHEST:
                break
        else:
            if not is_heat and point.value < math.inf:
                raise unsettled_error()
        return point, False

    def _step(self, hessian: Floats, gradient: Floats) -> Floats:
        """Newton's step, kept short in a parameter that has almost ceased to matter.

        The constant of `var_const_power` would otherwise leap, and hold back the power.
        """
        if self.is_log_linear and hessian.size == 1 and hessian[0, 0] > 0:
            return -gradient / float(hessian[0, 0])
        diagonal = np.abs(hessian.diagonal())
        damping = 1e-8 * diagonal + (diagonal == 0)
        damping += 0 if self.is_log_linear else np.abs(gradient) / _LONGEST_STEP
        return np.asarray(lapack.dgesv(hessian + np.diag(damping), -gradient)[2])


def _spread(point: Point, step: Floats) -> float:
    """The range of the changes that a step makes to the log SDs."""
    changes = np.dot(step[: len(point.slopes)], point.slopes) if len(point.slopes) else step[:1]
    return float(changes.max() - changes.min())


def _updated(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of a Hessian. Where the criterion bends down, stride out."""
    if not (bend := step @ change) > 0:
        return hessian / 2
    expected = hessian @ step
    gained, lost = np.outer(change, change / bend), np.outer(expected, expected / (step @ expected))
    return hessian + gained - lost
