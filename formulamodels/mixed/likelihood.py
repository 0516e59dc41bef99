"""The profiled deviance of a linear mixed model, with its exact derivatives.

In each group y = Xβ + Zb + e, with b ~ N(0, sigma²·D) and, once the rows are whitened,
e ~ N(0, sigma²·I). With V = I + ZDZ', minus twice the log-likelihood is

    Σ log|V| + N log(2π·sigma²) + rss/sigma²   (+ log|Σ X'V⁻¹X| for REML),

where rss = Σ (y - Xβ)'V⁻¹(y - Xβ), and N is the number of rows, less p for REML. β and sigma are
profiled out. The derivatives are those of Lindstrom and Bates (1988), "Newton-Raphson and EM
algorithms for linear mixed-effects models for repeated-measures data", JASA 83. They are built
from two small matrices a group: S = Z'V⁻¹Z, and T = Z'V⁻¹[X y]R⁻¹, where R'R = Σ [X y]'V⁻¹[X y].
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats, Ints
from formulamodels.linalg.qr import qr_update
from formulamodels.mixed.reduction import GroupFactors, Groups, reduce_groups, solve_shifted
from formulamodels.mixed.within import WithinErrors


class Variances(NamedTuple):
    """The variance parameters: D = `basis` diag(`scales`²) `basis`', and `theta` for the errors.

    The columns of Z `basis` are about orthonormal in an average group. So the `scales` have no
    units, and one of them is zero exactly when D is on the boundary. Derivatives by D are taken
    in this basis. For independent effects it is diagonal.
    """

    basis: Floats
    scales: Floats
    theta: Floats


class Entries(NamedTuple):
    """The free entries of D's lower triangle. `units` (entries, q²) changes each and its mirror."""

    rows: Ints
    columns: Ints
    units: Floats


@functools.cache
def free_entries(q: int, correlated: bool) -> Entries:
    """All of the triangle, or only the diagonal."""
    rows, columns = np.tril_indices(q) if correlated else np.diag_indices(q)
    units = np.zeros((len(rows), q, q))
    units[np.arange(len(rows)), rows, columns] = 1
    return Entries(rows, columns, (units + units.transpose(0, 2, 1)).reshape(-1, q * q))


@dataclass(frozen=True, eq=False)
class LinearMixedModel:
    """The `columns` [Z X y], as (q + p + 1, rows), and how to fit them. `sigma` may be known."""

    columns: Floats
    groups: Groups
    q: int
    correlated: bool
    restricted: bool
    errors: WithinErrors = field(default_factory=WithinErrors)
    sigma: float | None = None

    @property
    def entries(self) -> Entries:
        """The entries of D that are estimated."""
        return free_entries(self.q, self.correlated)

    @property
    def count(self) -> int:
        """N: the rows, less the fixed effects for REML."""
        width, rows = self.columns.shape
        return int(rows - self.restricted * (width - self.q - 1))

    def factors(self, theta: Floats) -> GroupFactors:
        """The groups' R factors, once the rows are whitened."""
        if not len(theta):
            return self._fixed_factors
        return reduce_groups(self.errors.whiten(self.columns, theta), self.groups, self.q)

    @functools.cached_property
    def _fixed_factors(self) -> GroupFactors:
        return reduce_groups(self.errors.whiten(self.columns, np.empty(0)), self.groups, self.q)


class Deviance:
    """The deviance at some `variances`. Its derivatives are worked out when they are asked for."""

    def __init__(self, model: LinearMixedModel, variances: Variances) -> None:
        self.model, self.variances = model, variances
        (between, within), q = model.factors(variances.theta), model.q
        self._z = variances.basis.T @ between[:, :q]
        scaled = self._z * variances.scales[:, None]
        self._whitened, diagonal = solve_shifted(scaled, self._z, between[:, q:])
        stacked = self._whitened[:, q:].transpose(1, 0, 2).reshape(len(within), -1)
        self.r_factor = qr_update([within, stacked.T], len(within))
        pivots = np.abs(self.r_factor.diagonal())
        self.rss = pivots[-1] ** 2
        self.sigma = model.sigma or pivots[-1] / math.sqrt(model.count)
        value = 2 * np.log(diagonal).sum() + model.errors.log_determinant(variances.theta)
        value += model.count * np.log(2 * math.pi * self.sigma**2) + self.rss / self.sigma**2
        if model.restricted:
            value += 2 * np.log(pivots[:-1]).sum()
        self.value = float(value) if math.isfinite(value) else math.inf

    @functools.cached_property
    def r_inverse(self) -> Floats:
        """R⁻¹. Its leading block times `sigma` is a factor of the fixed effects' covariance."""
        return np.asarray(lapack.dtrtri(self.r_factor)[0])

    @property
    def coef(self) -> Floats:
        """The generalised least-squares estimates of the fixed effects."""
        return np.asarray(self.r_inverse[:-1, :-1] @ self.r_factor[:-1, -1])

    @functools.cached_property
    def _products(self) -> Floats:
        """Z'V⁻¹[Z X y] for each group."""
        z = self._whitened[:, : self.model.q]
        return np.asarray(np.einsum("iag,ikg->akg", z, self._whitened))

    @property
    def s(self) -> Floats:
        """S, as (q, q, groups)."""
        return self._products[:, : self.model.q]

    @functools.cached_property
    def t(self) -> Floats:
        """T, as (q, p + 1, groups)."""
        return self.r_inverse.T @ self._products[:, self.model.q :]

    def predictors(self) -> Floats:
        """DZ'V⁻¹[X y], as (q, p + 1, groups). Times (-β, 1) it gives the predicted effects."""
        basis, scales, _ = self.variances
        products = self._products[:, self.model.q :]
        flat = (basis * scales**2) @ products.reshape(len(scales), -1)
        return np.asarray(flat.reshape(products.shape))

    def effects_cov_factors(self) -> Floats:
        """For each group F, with sigma²·F'F the covariance of its effects given its rows and β."""
        basis, scales, _ = self.variances
        scaled = (self._z * scales[:, None]).transpose(1, 0, 2)
        return solve_shifted(scaled, np.broadcast_to((basis * scales).T[..., None], scaled.shape))[
            0
        ]

    @functools.cached_property
    def _weights(self) -> Floats:
        """The derivatives of the deviance by the logarithms of R's squared diagonal."""
        weights = np.full(len(self.r_factor), float(self.model.restricted))
        weights[-1] = self.rss / self.sigma**2
        return weights

    @functools.cached_property
    def _u(self) -> Floats:
        return np.asarray(np.einsum("akg,bkg->abg", self.t * self._weights[:, None], self.t))

    @functools.cached_property
    def gradient(self) -> Floats:
        """The derivatives by D, as a symmetric matrix."""
        return np.asarray((self.s - self._u).sum(axis=-1))

    @functools.cached_property
    def decreases(self) -> Floats:
        """Σ T'ET for each unit change E of D: the fall of R'R, relative to itself."""
        q, width, _ = self.t.shape
        flat = self.t.reshape(q * width, -1)
        products = (flat @ flat.T).reshape(q, width, q, width).transpose(0, 2, 1, 3)
        return (self.model.entries.units @ products.reshape(q * q, -1)).reshape(-1, width, width)

    def hessian(self) -> Floats:
        """The second derivatives along the unit changes of D."""
        weights = np.full(self.r_factor.shape, float(self.model.restricted))
        weights[-1] = weights[:, -1] = self._weights[-1]
        if self.model.sigma is not None:
            weights[-1, -1] = 0
        flat = self.decreases.reshape(-1, weights.size)
        hessian: Floats = self.sum_of_traces(2 * self._u - self.s)
        hessian -= (flat * weights.ravel()) @ flat.T
        return hessian

    def information(self, restricted: bool) -> Floats:
        """The expectation of `hessian`, under ML or REML."""
        projected, count = self._projected(restricted), self.model.columns.shape[1]
        information = self.sum_of_traces(2 * projected - self.s)
        if restricted:
            flat = self.decreases[:, :-1, :-1].reshape(len(self.decreases), -1)
            information += flat @ flat.T
            count -= len(self.r_factor) - 1
        if self.model.sigma is None:
            traces = self.model.entries.units @ projected.sum(axis=-1).ravel()
            information -= np.outer(traces, traces / count)
        return information

    def _projected(self, restricted: bool) -> Floats:
        """S, less what the fixed effects take of it under REML."""
        fixed = self.t[:, :-1]
        return self.s - np.einsum("akg,bkg->abg", fixed, fixed) if restricted else self.s

    def sigma_slopes(self) -> Floats:
        """The expected change of log sigma² with each unit change of D."""
        projected = self._projected(self.model.restricted).sum(axis=-1)
        return np.asarray(self.model.entries.units @ projected.ravel() / -self.model.count)

    def sum_of_traces(self, matrices: Floats) -> Floats:
        """Σ tr(MESF) over the groups' `matrices` M, for each pair of unit changes E and F."""
        q, units = self.model.q, self.model.entries.units
        products = matrices.reshape(q * q, -1) @ self.s.reshape(q * q, -1).T
        return units @ products.reshape(q, q, q, q).swapaxes(1, 2).reshape(q * q, -1) @ units.T

    def theta_gradient(self) -> Floats:
        """The derivatives by the errors' parameters.

        By Fisher's identity they are those of the expected deviance given the effects. That is a
        sum of squares of the conditional residuals, and of columns that carry their uncertainty.
        """
        model, theta = self.model, self.variances.theta
        if not len(theta):
            return theta
        z, counted = model.columns[: model.q], self._weights > 0
        mixing = (self.r_inverse * np.sqrt(self._weights))[:, counted].T
        explained = (mixing @ self.predictors()).swapaxes(0, 1)
        residuals = mixing @ model.columns[model.q :]
        residuals -= [model.groups.times(z, each) for each in explained]
        spread = [model.groups.times(z, each) for each in self.effects_cov_factors()]
        return model.errors.gradient(np.vstack([residuals, *spread]), theta)
