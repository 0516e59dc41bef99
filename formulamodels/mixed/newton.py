"""Minimise the deviance over the variance parameters: Fisher scoring, then Newton's method.

As in lme4, the parameters are the entries of a triangular factor L of D = LL', so a variance of
zero or a correlation of one is an ordinary point. We depart from it in two ways. The derivatives
are exact. And after each step the basis turns to D's eigenvectors, so that L is diagonal again
with its smallest entries last: a minimum on the boundary is then regular, needs no constraint, and
is reached as fast as any other.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.errors import IdentifiabilityError
from formulamodels.mixed.likelihood import Deviance, LinearMixedModel, Variances

TOLERANCE = 1e-10  # a fall in the deviance, which is the square of a step in standard errors
ZERO = 1e-4  # a scale below this adds 1e-8 to the variance of a group's own estimate
_FIRST_SCALE = 3.0  # effects are usually a few times the standard error of a group's own estimate
_SCORING_GAIN = 2.0  # in the deviance; once scoring gains less, Newton's method is the faster
_MOST_SHRINKAGE = 0.02  # of a variance in one scoring step, which must keep it positive
_ESCAPE = 0.1  # the shortest step along a direction in which the deviance bends down
_NUDGE = 1e-5  # for a forward difference of the exact gradient
_SINGULAR = 1e-9  # an eigenvalue of the scaled information that is as good as zero
_MAX_STEPS = 200
_MAX_HALVINGS = 20


def first_guess(model: LinearMixedModel, theta: Floats) -> Deviance:
    """Get near the minimum over D by Fisher scoring, which lands on it if the data are balanced."""
    q, entries = model.q, model.entries
    z = model.errors.whiten(model.columns[:q], theta) / np.sqrt(model.groups.count)
    r_factor = np.linalg.qr(z.T, "r") if model.correlated else np.diag(np.linalg.norm(z, axis=1))
    point = Deviance(model, Variances(lapack.dtrtri(r_factor)[0], np.full(q, _FIRST_SCALE), theta))
    _check_identifiable(point)
    for _ in range(_MAX_STEPS):
        basis, scales, _ = point.variances
        gradient = entries.units @ point.gradient.ravel()
        step = lapack.dgesv(point.information(model.restricted), -gradient)[2]
        target = np.diag(scales**2) + (step @ entries.units).reshape(q, q)
        variances = target.diagonal()
        if model.correlated:
            variances, vectors, _ = lapack.dsyev(target)
            variances, basis = variances[::-1], basis @ vectors[:, ::-1]
        scales = np.sqrt(np.maximum(variances, _MOST_SHRINKAGE * scales.min() ** 2))
        new = Deviance(model, Variances(basis, scales, theta))
        if not new.value < point.value - _SCORING_GAIN:
            return new if new.value < point.value else point
        point = new
    return point


def _check_identifiable(point: Deviance) -> None:
    """Refuse a design in which some change of D has no effect on the restricted likelihood."""
    sizes = np.sqrt(point.sum_of_traces(point.s).diagonal())
    information = point.information(restricted=True) / sizes / sizes[:, None]
    if not (np.isfinite(information).all() and lapack.dsyev(information)[0][0] > _SINGULAR):
        raise IdentifiabilityError(
            "The data cannot tell the variance of some random effect from the other variances, "
            "the errors or the fixed effects. This happens if each group has one row, if two "
            "effects act alike within every group, or if the groups are also fixed effects."
        )


class LocalModel:
    """The gradient and Hessian of the deviance by L's entries and `theta`, in natural units.

    A step of 1 in any of them is a large one.
    """

    def __init__(self, point: Deviance) -> None:
        self.point, self._theta_units = point, point.model.errors.units
        (rows, columns, _), (_, scales, theta) = point.model.entries, point.variances
        self._units = np.sqrt(1 + scales**2)[rows]
        self._slopes = self._units * scales[columns]  # of D's entries by L's
        self.gradient, size = self._gradient_at(point), len(rows)
        bends = 2 * point.gradient[rows[:, None], rows] * (columns[:, None] == columns)
        self.hessian = np.empty((len(self.gradient),) * 2)
        self.hessian[:size, :size] = point.hessian() * self._slopes * self._slopes[:, None]
        self.hessian[:size, :size] += bends * self._units * self._units[:, None]
        for j, nudge in enumerate(np.diag(_NUDGE * self._theta_units), size):
            nearby = Deviance(point.model, point.variances._replace(theta=theta + nudge))
            change = self._gradient_at(nearby) - self.gradient
            self.hessian[j] = self.hessian[:, j] = change / _NUDGE

    def _gradient_at(self, point: Deviance) -> Floats:
        by_entries = point.model.entries.units @ point.gradient.ravel()
        by_theta = point.theta_gradient() * self._theta_units
        return np.concatenate([by_entries * self._slopes, by_theta])

    def step(self) -> tuple[Floats, float]:
        """Newton's step, turned downhill and kept short, and the fall that it predicts."""
        bends, vectors, _ = lapack.dsyev(self.hessian)
        slopes = self.gradient @ vectors
        lengths = np.minimum(np.abs(slopes) / np.maximum(np.abs(bends), TOLERANCE), 1)
        lengths = np.maximum(lengths, _ESCAPE * (bends < 0))
        predicted_reduction = lengths @ (np.abs(slopes) - bends * lengths / 2)
        return vectors @ np.copysign(lengths, -slopes), float(predicted_reduction)

    def moved(self, step: Floats) -> Deviance:
        """The deviance after a step."""
        model, (basis, scales, theta) = self.point.model, self.point.variances
        rows, columns, _ = model.entries
        factor = np.diag(scales)
        factor[rows, columns] += step[: len(rows)] * self._units
        scales = np.abs(factor.diagonal())
        if model.correlated:
            vectors, scales, _, _ = lapack.dgesvd(factor)
            basis = basis @ vectors
        theta = theta + step[len(rows) :] * self._theta_units
        return Deviance(model, Variances(basis, np.where(scales < ZERO, 0, scales), theta))


def minimise(
    point: Deviance, tolerance: float = TOLERANCE, steps: int = _MAX_STEPS
) -> tuple[Deviance, float]:
    """Take Newton steps until one predicts a fall below `tolerance`, and return that fall too."""
    for _ in range(steps):
        local = LocalModel(point)
        step, predicted_reduction = local.step()
        ceiling = point.value + 1e-13 * (abs(point.value) + point.model.count)  # rounding error
        for _ in range(_MAX_HALVINGS):
            if (new := local.moved(step)).value <= ceiling:
                break
            step /= 2
        else:
            return point, 0.0  # nothing is lower, as far as floating point can tell
        point = new
        if predicted_reduction < tolerance:
            break
    return point, predicted_reduction


def restricted_optimum(point: Deviance) -> Deviance:
    """The REML estimates of the same model."""
    if point.model.restricted:
        return point
    start = Deviance(replace(point.model, restricted=True), point.variances)
    return minimise(start, tolerance=1e-5)[0]


def inverse_factor(information: Floats, least: float = 0.0) -> Floats:
    """Rows whose outer products add up to the inverse, with eigenvalues of at least `least`."""
    sizes = np.sqrt(np.maximum(np.abs(information.diagonal()), least))
    sizes[sizes == 0] = 1
    values, vectors, _ = lapack.dsyev(information / sizes / sizes[:, None])
    return np.asarray(
        (vectors / np.sqrt(np.maximum(values, max(least * 1e-2, _SINGULAR)))).T / sizes
    )
