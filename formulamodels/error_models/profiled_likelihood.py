"""The likelihood of variance and correlation parameters, with the coefficients profiled out.

With R the Cholesky factor of the whitened cross-product of the model's tangent and residuals, minus
the log-likelihood is n·log(R[-1, -1]) + log|V|/2. REML (Patterson and Thompson, 1971) has n - p for
n, and adds the logarithms of R's other diagonal entries. nlme differences this criterion; we take
Newton steps on its derivatives, and BFGS steps near the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.error_models.irls import UnsettledError, tolerance
from formulamodels.error_models.linearisation import weighted_product
from formulamodels.error_models.variance import Curve
from formulamodels.error_models.whitening import Autoregression
from formulamodels.problem import row_slices

_NUDGE = 1e-4  # of the correlation's parameter, for central differences
_LONGEST_STEP = 3.0  # in the range of the log SDs
_FURTHEST = 6.0  # the same, before the columns must be made orthonormal again
_ROUGH = 0.02  # standard errors: near enough, while the tangent is still to change
_FLAT = 1e-8  # a gain in the log-likelihood that is as good as none
_RIDGE, _RIDGE_STEPS = 1e-3, 15  # so little gain in so many steps shows a ridge with no end
_MAX_STEPS = 200
_ROUNDING = 1e-14  # of the criterion's terms: a smaller rise is none
_LONG_MOVE = 0.01  # in a parameter: if that gains nothing, the likelihood is flat
_FAR = 20  # a step whose square, in standard errors, exceeds this over the rows needs a new Hessian
_MANY_ROWS = 100  # from here, the criterion is near enough to a cubic
_LEAST_CURVATURE = 1 / 8  # of that with sigma and the coefficients held
_HALLEY_LIMIT = 0.3  # the most that the third derivative may change the curvature by, as a share


class Point(NamedTuple):
    """The criterion at `theta`, with a positive `hessian` and the `slopes` of the log SDs."""

    theta: Floats
    value: float
    gradient: Floats
    hessian: Floats
    slopes: Floats


@dataclass(frozen=True)
class ProfiledLikelihood:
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

    @property
    def is_regular(self) -> bool:
        """Whether all the rows bear on one parameter, so that steps are known to land well."""
        return self.is_log_linear and self.series is None

    def product(self, sqrt_weights: Floats | None, series: Autoregression | None) -> Floats:
        """The cross-product of the columns, weighted and whitened."""
        if series is None:
            assert sqrt_weights is not None
            return weighted_product(self.columns, sqrt_weights)
        return (
            self._products if sqrt_weights is None else series.products(self.columns * sqrt_weights)
        )(series)

    @functools.cached_property
    def _products(self) -> Callable[[Autoregression], Floats]:
        assert self.series is not None
        return self.series.products(self.columns)

    def at(self, theta: Floats) -> Point:
        """The value and its derivatives. It is infinite where they cannot be worked out."""
        slopes, sqrt_weights = self.columns[:0], None
        if self.curve is not None:
            log_sd, slopes = self.curve(theta if self.series is None else theta[:-1])
            # With sigma profiled out, a common factor changes nothing, and the Jacobian is then 1.
            sqrt_weights = np.exp(
                np.subtract(log_sd.sum() / len(log_sd), log_sd, out=log_sd), out=log_sd
            )
        if self.series is None:
            assert sqrt_weights is not None
            derivatives = self._regular if self.is_regular else self._independent
            value, gradient, hessian = derivatives(sqrt_weights, slopes)
        else:
            value, gradient, hessian = self._correlated(
                self.series, theta[-1], sqrt_weights, slopes
            )
        value = value if math.isfinite(value + sum(gradient.tolist())) else math.inf
        return Point(theta, value, gradient, hessian, slopes)

    def _regular(self, sqrt_weights: Floats, slopes: Floats) -> tuple[float, Floats, Floats]:
        """One cross-product, of the columns beside their derivatives, gives the exact Hessian."""
        (width, size), third = self.columns.shape, 0.0
        product = np.zeros((2 * width, 2 * width))
        for rows, centred in _centred(slopes, 4 * width):
            block = np.empty((2 * width, centred.size))
            np.multiply(self.columns[:, rows], sqrt_weights[rows], out=block[:width])
            np.multiply(block[:width], centred, out=block[width:])
            product += block.dot(block.T)
            third += (block[-1] * block[-1]).dot(centred[0])
        value, inverse = self._profiled(product[:width, :width])
        first = inverse.T.dot(product[:width, width:]).dot(inverse)
        counted = inverse[:, self._counted]
        second = np.vdot(product[width:, width:].dot(counted), counted)
        score, cross, own = first.diagonal()[self._counted].sum(), first[-1, :-1], first[:-1, :-1]
        # Sigma, the coefficients and REML's determinant each follow the parameter, and so flatten
        # the criterion. The floor keeps a step downhill where the curvature is negative.
        lost = first[-1, -1] ** 2 / size + 2 * cross.dot(cross)
        if self.restricted:
            lost += np.vdot(own, own)
        curvature = 2 * max(second - lost, second * _LEAST_CURVATURE)
        # Halley's step takes the curvature halfway along, from the third derivative.
        third *= size / product[width - 1, width - 1]
        change = 2 * score * (3 * score * second / size - third) / curvature**2
        if math.isfinite(change):
            curvature *= 1 + min(max(change, -_HALLEY_LIMIT), _HALLEY_LIMIT)
        return value, np.array([-score]), np.array([[curvature]])

    def _independent(self, sqrt_weights: Floats, slopes: Floats) -> tuple[float, Floats, Floats]:
        value, inverse = self._profiled(weighted_product(self.columns, sqrt_weights))
        first, second = np.zeros(len(slopes)), np.zeros((len(slopes), len(slopes)))
        for rows, centred in _centred(slopes, len(inverse)):
            parts = inverse[:, self._counted].T @ self.columns[:, rows]
            # A row's squared standardised residual, and under REML its leverage too.
            shares = centred * (np.einsum("ij,ij->j", parts, parts) * sqrt_weights[rows] ** 2)
            first += shares.sum(axis=1)
            second += shares.dot(centred.T)
        return value, -first, 2 * second - first * first[:, None] * (2 / len(sqrt_weights))

    def _correlated(
        self, series: Autoregression, theta: float, sqrt_weights: Floats | None, slopes: Floats
    ) -> tuple[float, Floats, Floats]:
        columns = self.columns if sqrt_weights is None else self.columns * sqrt_weights
        products = self._products if sqrt_weights is None else series.products(columns)
        nearby = [series.at(theta + h) for h in (-_NUDGE, 0, _NUDGE)]
        (below, _), (value, inverse), (above, _) = (
            self._profiled(products(each), each.log_determinant) for each in nearby
        )
        gradient, hessian = np.zeros(len(slopes) + 1), np.zeros((len(slopes) + 1,) * 2)
        gradient[-1] = (above - below) / (2 * _NUDGE)
        hessian[-1, -1] = max(abs(above + below - 2 * value) / _NUDGE**2, 1e-6)
        if len(slopes):
            slopes = slopes - slopes.mean(axis=1, keepdims=True)
            gradient[:-1] = -slopes @ nearby[1].shares(inverse[:, self._counted].T @ columns)
            hessian[:-1, :-1] = nearby[1].information(slopes)
        return value, gradient, hessian

    def _profiled(self, product: Floats, log_determinant: float = 0.0) -> tuple[float, Floats]:
        """The value, and a factor of twice its derivative by the cross-product."""
        r_factor, failed = lapack.dpotrf(product)
        if failed:
            return math.inf, product
        inverse, logs = lapack.dtrtri(r_factor)[0], np.log(r_factor.diagonal())
        count, value = self.columns.shape[1], log_determinant / 2
        if self.restricted:
            count -= len(product) - 1
            value += logs[:-1].sum()
        value += r_factor[-1, -1] ** 2 / 2 if self.known_sd else count * logs[-1]
        inverse[:, -1] *= math.sqrt(count)
        return float(value), inverse

    @property
    def _counted(self) -> slice:
        """The columns of that factor that count: under ML, only that of the residuals."""
        return slice(0 if self.restricted else -1, None)

    def best(self, starts: list[Floats], roughly: bool) -> tuple[Point, bool]:
        """The lowest point that is reached from any of the starts, and whether it has settled."""
        points = [self.at(start) for start in starts]
        if len(points) > 1:
            points = [self._minimise(point, screening=True)[0] for point in points]
        return self._minimise(min(points, key=lambda point: point.value), roughly)

    def _minimise(
        self, point: Point, roughly: bool = False, screening: bool = False
    ) -> tuple[Point, bool]:
        """Take Newton steps, and quasi-Newton ones near the end. Also say whether they settled.

        If the columns are about to change anyway, it may be enough to get there `roughly`.
        `screening` takes only the few steps that are needed to rank the starts.
        """
        if point.value == math.inf:
            return point, False
        first, hessian, values = point, point.hessian, [point.value]
        size, is_regular = self.columns.shape[1], self.is_regular
        enough = tolerance(size)
        for _ in range(_MAX_STEPS):
            step = self._step(hessian, point.gradient)
            left = distance = math.sqrt(abs(step.dot(point.gradient)))  # in standard errors
            if is_regular and size >= _MANY_ROWS:  # the error that the step leaves is known
                left *= 4 * distance * (distance + 1) / size
            if left < (max(_ROUGH, 30 * enough) if roughly and is_regular else enough):
                return point._replace(theta=point.theta + step), left < 3 * enough
            if not math.isfinite(distance) or (screening and distance < _ROUGH):
                break
            reach = _log_sd_range(point, step)
            if self.series is not None:  # whose parameter moves by 1 at the most
                reach = max(reach, _LONGEST_STEP * abs(step[-1]))
            share = _LONGEST_STEP / max(reach, _LONGEST_STEP)
            ceiling = point.value + _ROUNDING * (size + abs(point.value))
            while not (new := self.at(point.theta + share * step)).value <= ceiling:
                share /= 3
                if not share * distance >= enough / 10:
                    return point, True
            values.append(new.value)
            longest = max(map(abs, step.tolist()))
            is_ridge = len(values) > _RIDGE_STEPS and values[-_RIDGE_STEPS] - new.value < _RIDGE
            if is_ridge or (point.value - new.value < _FLAT and longest > _LONG_MOVE):
                return new, True  # parameters are running to a limit, which is as good as reached
            is_far = distance > math.sqrt(_FAR / size) or (share == 1 and longest > 1)
            if is_far or self.curve is None or is_regular:
                hessian = new.hessian
            else:
                hessian = _bfgs_update(hessian, share * step, new.gradient - point.gradient)
            point = new
            if len(values) > 2 and _log_sd_range(point, point.theta - first.theta) > _FURTHEST:
                break
        else:
            if not screening:
                raise UnsettledError
        return point, False

    def _step(self, hessian: Floats, gradient: Floats) -> Floats:
        """Newton's step, kept short in a parameter that has almost ceased to matter.

        The constant of `var_const_power` would otherwise leap, and hold back the power.
        """
        if self.is_regular and hessian[0, 0] > 0:
            return -gradient / float(hessian[0, 0])
        diagonal = np.abs(hessian.diagonal())
        damping = 1e-8 * diagonal + (diagonal == 0)
        damping += 0 if self.is_log_linear else np.abs(gradient) / _LONGEST_STEP
        return np.asarray(lapack.dgesv(hessian + np.diag(damping), -gradient)[2])


def _centred(slopes: Floats, width: int) -> Iterator[tuple[slice, Floats]]:
    """The slopes less their means, in blocks that leave room for `width` more columns."""
    means = slopes.sum(axis=1, keepdims=True) / (size := slopes.shape[1])
    return ((rows, slopes[:, rows] - means) for rows in row_slices(size, width + len(slopes)))


def _log_sd_range(point: Point, step: Floats) -> float:
    """The range of the changes that a step makes to the log SDs."""
    changes = np.dot(step[: len(point.slopes)], point.slopes) if len(point.slopes) else step[:1]
    return float(changes.max() - changes.min())


def _bfgs_update(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of a Hessian. Where the curvature is negative, double the step."""
    if not (curvature := step @ change) > 0:
        return hessian / 2
    expected = hessian @ step
    lost = np.outer(expected, expected / (step @ expected))
    return hessian + np.outer(change, change / curvature) - lost
