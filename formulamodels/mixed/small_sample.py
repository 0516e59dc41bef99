"""Kenward and Roger's (1997) adjustment for a mixed model, from each group's small matrices.

`error_models/kenward_roger.py` has the method. This module gives it the two things that it needs:
how the fixed effects' covariance Φ moves with each independent source of noise in the variance
parameters, and the variance Λ that this noise adds to the fixed effects. Both are taken at the REML
estimates, even for a fit by ML, and in coordinates where Φ is the identity.

For D and sigma they are exact, with the expected information, as in R's pbkrtest. For the
parameters of the errors they are differences, with the observed information.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.error_models.kenward_roger import Adjustment, Changes
from formulamodels.mixed.likelihood import Deviance
from formulamodels.mixed.newton import LocalModel, inverse_factor, restricted_optimum
from formulamodels.vcov import Vcov

_NUDGE = 1e-3  # in natural units; the degrees of freedom need three digits
_NOTE = "Standard errors and tests allow for the estimated variances (Kenward-Roger)"


def kenward_roger(best: Deviance, cov_factor: Floats, df: float) -> Vcov:
    """The covariance of a fit at `best`, whose solution has the triangular `cov_factor`."""
    point = restricted_optimum(best)
    excess, changes = noise_in_variances(point)
    basis = point.sigma * point.r_inverse[:-1, :-1]
    shift = point.r_factor[:-1, :-1] @ (best.coef - point.coef) / point.sigma
    adjustment = Adjustment(
        np.eye(len(excess)) + 2 * excess, Changes.of_matrices(changes), np.empty(0), 0.0
    )
    return adjustment.vcov(lapack.dtrtrs(cov_factor, basis)[0], shift, df, _NOTE)


def noise_in_variances(point: Deviance) -> tuple[Floats, Floats]:
    """Λ (p, p), and the changes of Φ (sources, p, p), at the REML estimates in `point`."""
    model, fixed = point.model, point.t[:, :-1]
    q, p, _ = fixed.shape
    sources = inverse_factor(point.information(restricted=True) / 2)
    changes = np.tensordot(sources, point.decreases[:, :-1, :-1], 1)
    moves = (sources @ model.entries.units).reshape(-1, q, q)
    middle = np.einsum("sab,scd->adbc", moves, moves).reshape(q * q, -1) @ point.s.reshape(
        q * q, -1
    )
    halves = np.einsum("adg,dkg->akg", middle.reshape(q, q, -1), fixed)
    excess = (fixed @ halves.swapaxes(1, 2)).sum(axis=0) - (changes @ changes).sum(axis=0)
    if model.sigma is None:
        # Sigma follows D, and has noise of its own.
        slopes = np.append(sources @ point.sigma_slopes(), math.sqrt(2 / model.count))
        changes = np.concatenate([changes, np.zeros((1, p, p))]) + slopes[:, None, None] * np.eye(p)
    for shift, change in _by_errors(point):
        excess += np.outer(shift, shift)
        changes = np.concatenate([changes, change[None]])
    return excess, changes


def _by_errors(point: Deviance) -> Iterator[tuple[Floats, Floats]]:
    """How β and Φ move with one SD of each source of noise in `theta`, with D following it."""
    if not (count := len(point.variances.theta)):
        return
    local = LocalModel(point)
    factor = inverse_factor(local.hessian / 2)
    unscaled = point.r_factor[:-1, :-1] / point.sigma
    for source in np.linalg.qr(factor[:, -count:])[0].T @ factor:
        share = _NUDGE / np.linalg.norm(source)
        moved = local.moved(share * source)
        relative = unscaled @ moved.r_inverse[:-1, :-1] * moved.sigma
        change = relative @ relative.T - np.eye(len(relative))
        yield unscaled @ (moved.coef - point.coef) / share, change / share
