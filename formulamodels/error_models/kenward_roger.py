"""The covariance of coefficients whose weights or correlation were estimated from the same rows.

The plug-in covariance Φ = (XᵀV⁻¹X)⁻¹ is too small twice over: noise in V adds Λ to the variance of
the coefficients, and takes about Λ from the estimate of Φ. Kenward and Roger (1997) therefore use
Φ + 2Λ, with Satterthwaite's (1946) degrees of freedom. A nonlinear model stands in by its tangent.

We depart from them in four ways. `benchmarks/coverage.py` shows the coverage that results.

- Where Φ is the identity we use (I - Λ)⁻² for I + 2Λ. The two agree to first order, but ours is
  also exact for a common mean of many small groups, where theirs covers 88%.
- That factor is itself an estimate, so the degrees of freedom are divided by its square root.
- Maximum likelihood makes variances too small, so its estimates first take one scoring step towards
  REML's. The square of the shift that this would make in the coefficients is added.
- Several contrasts are tested by matching two moments to first order, which gives Welch's (1951)
  test for the means of groups. The term in second derivatives of V is left out, so that the result
  does not depend on how V is parametrised.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats, Ints, lengths
from formulamodels.problem import row_slices
from formulamodels.vcov import Vcov

# Λ reaches 1 with two rows in each of many groups, where the true variance is infinite.
_LARGEST_EXCESS = 0.7
_SINGULAR = 1e-9  # as an eigenvalue of the scaled information, or as a leverage, this is zero


class Changes(NamedTuple):
    """How Φ moves with the independent sources of noise in V, in coordinates where it is I.

    One standard deviation of source j adds the outer products of `vectors[i]` times `values[i]`,
    over the run of i that begins at `starts[j]`. In this form many small groups take little room.
    """

    values: Floats
    vectors: Floats
    starts: Ints

    @classmethod
    def of_matrices(cls, matrices: Floats) -> Changes:
        """From a stack of symmetric matrices, one for each source."""
        values, vectors = np.linalg.eigh(matrices)
        count, rank = values.shape
        vectors = vectors.transpose(0, 2, 1).reshape(count * rank, rank)
        return cls(values.ravel(), vectors, rank * np.arange(count))


@dataclass(frozen=True, eq=False, kw_only=True)
class KenwardRoger(Vcov):
    """The adjusted covariance. `df` is that of the residuals, which no contrast exceeds.

    Loadings times `to_plug_in` are those under Φ, the coordinates of `changes`. `noise_df` is the
    degrees of freedom of a typical row's SD.
    """

    changes: Changes
    to_plug_in: Floats
    noise_df: float

    def df_of(self, loadings: Floats, noise: Floats | float = 0.0) -> Floats:
        """The degrees of freedom of each contrast, plus a new error whose SD is `noise`."""
        plug_in, sizes = loadings @ self.to_plug_in, lengths(loadings)
        plug_in_sizes = lengths(plug_in)
        units, variances = plug_in / plug_in_sizes[:, None], np.zeros(len(sizes))
        values, vectors, starts = self.changes
        for rows in row_slices(len(units), len(values)):
            by_source = np.add.reduceat(values * (units[rows] @ vectors.T) ** 2, starts, axis=1)
            variances[rows] = np.sum(by_source**2, axis=1)
        df = self._limited(2 / variances * plug_in_sizes / sizes)
        # The two variances rest on the same residuals, so their errors are taken to move together.
        share = np.nan_to_num((noise / np.hypot(noise, sizes)) ** 2)
        return np.asarray(self._limited(((1 - share) / df**0.5 + share / self.noise_df**0.5) ** -2))

    def joint(self, loadings: Floats) -> tuple[float, float]:
        """To test independent contrasts together: a multiplier of Wald's statistic, and its df."""
        if not (loadings.size and np.isfinite(loadings).all()):
            return 1.0, self.df
        units, r_factor = np.linalg.qr((loadings @ self.to_plug_in).T)
        values, vectors, starts = self.changes
        count, a1, a2 = len(loadings), 0.0, 0.0  # Kenward and Roger's A₁ and A₂
        runs = zip(np.split(values, starts[1:]), np.split(vectors @ units, starts[1:]), strict=True)
        for own_values, own_vectors in runs:
            products = own_vectors @ own_vectors.T
            a1 += (own_values @ products.diagonal()) ** 2
            a2 += own_values @ products**2 @ own_values
        df = np.divide(2 * count * (count + 2), a1 + 2 * a2)
        inflation = np.sum(lapack.dtrtrs(r_factor, loadings, trans=1)[0] ** 2) / count
        mean = 1 + a2 / count - 2 / df
        return float(1 / mean), float(self._limited(df / math.sqrt(inflation)))

    def _limited(self, df: Any) -> Any:
        """Between 1 and the residual degrees of freedom, which a constant gets."""
        return np.maximum(np.fmin(df, self.df), 1)


class Adjustment(NamedTuple):
    """Λ as the `excess`, the `changes` of Φ, and a scoring `step` of V's parameters to REML's.

    `log_sd_variance` is the variance of the estimated log SD, in the mean over the rows.
    """

    excess: Floats
    changes: Changes
    step: Floats
    log_sd_variance: float

    def vcov(self, plug_in: Floats, shift: Floats, df: float, note: str) -> KenwardRoger:
        """The adjusted covariance.

        The solution's `cov_factor` times `plug_in` is the factor of Φ in whose coordinates all is
        given, and the coefficients lie `shift` from those that are best under Φ.
        """
        values, vectors = np.linalg.eigh(self.excess)
        vectors /= 1 - values.clip(0, _LARGEST_EXCESS)
        factor = np.linalg.cholesky(vectors @ vectors.T + np.outer(shift, shift))
        return KenwardRoger(
            math.nan,
            df,
            plug_in @ factor,
            note,
            changes=self.changes,
            to_plug_in=np.linalg.inv(factor),
            noise_df=0.5 / self.log_sd_variance if self.log_sd_variance else math.inf,
        )


def by_level(columns: Floats, codes: Ints, is_pure_error: bool) -> Adjustment:
    """The adjustment for a log SD in each level, in time that is linear in the levels.

    `columns` are an orthonormal basis of the whitened tangent, and last the residuals. The SDs are
    taken as independent of each other, which they are if `is_pure_error`, and else nearly.
    """
    counts = np.bincount(codes)
    blocks = np.split(columns[:-1].T[codes.argsort(kind="stable")], counts.cumsum()[:-1])
    all_leverages, all_vectors = [], []
    for block in blocks:
        _, singular, vectors = np.linalg.svd(np.linalg.qr(block, "r"), full_matrices=False)
        rank = max(np.count_nonzero(singular**2 > _SINGULAR), 1)
        all_leverages.append(singular[:rank] ** 2)
        all_vectors.append(vectors[:rank])
    ranks = np.array([len(leverages) for leverages in all_leverages])
    leverages, vectors = np.concatenate(all_leverages), np.concatenate(all_vectors)
    starts = ranks.cumsum() - ranks
    left = counts - np.add.reduceat(leverages, starts)
    df = counts - (1 if is_pure_error else np.add.reduceat(leverages * (2 - leverages), starts))
    df = np.maximum(df, _SINGULAR)
    noise = np.repeat(2 / df, ranks)  # the variance of the logarithm of the level's variance
    excess = (vectors.T * (noise * leverages * (1 - leverages))) @ vectors
    step = np.log(np.bincount(codes, columns[-1] ** 2) / np.maximum(left, _SINGULAR)) / 2
    changes = Changes(np.sqrt(noise) * leverages, vectors, starts)
    return Adjustment(excess, changes, step, np.average(0.5 / df, weights=counts))


class Slopes(NamedTuple):
    """How each error's distribution, given the one before it, moves with each parameter of V.

    `log_sd` has a row for each parameter. For correlated errors so has `mean`, in units of that SD
    times the earlier error, and `band` holds the bidiagonal whitening matrix as LAPACK takes it.
    """

    log_sd: Floats
    mean: Floats | None = None
    band: Floats | None = None

    def combined(self, weights: Floats) -> Slopes:
        """The slopes along one direction among the parameters."""
        mean = None if self.mean is None else weights[None] @ self.mean
        return Slopes(weights[None] @ self.log_sd, mean, self.band)

    def times(self, columns: Floats) -> Floats:
        """The derivative of V, whitened, times columns. There is one parameter or one column."""
        product: Floats = 2 * self.log_sd * columns
        if self.mean is None:
            return product
        errors = lapack.dtbtrs(self.band, columns.T, uplo="L")[0].T
        product[:, 1:] += self.mean[:, 1:] * errors[:, :-1]
        ahead = np.roll(self.mean * columns, -1, axis=1)
        product += lapack.dtbtrs(self.band, ahead.T, uplo="L", trans="T")[0].T
        return product


def by_slopes(columns: Floats, slopes: Slopes) -> Adjustment:
    """The adjustment for any parameters of V. `columns` are as for `by_level`."""
    basis, residuals = columns[:-1], columns[-1]
    count, rank = len(slopes.log_sd), len(basis)
    information = 2 * slopes.log_sd @ slopes.log_sd.T
    if slopes.mean is not None:
        information += slopes.mean @ slopes.mean.T
    score = slopes.times(residuals[None]) @ residuals / 2 - slopes.log_sd.sum(axis=1)
    changes = np.empty((count, rank, rank))
    for place, column in enumerate(basis):
        moved = slopes.times(column[None])
        changes[:, place] = own = moved @ basis.T
        information += own @ own.T / 2 - moved @ moved.T
        score += own[:, place] / 2
    sources = _inverse_factor(information)
    excess = np.zeros((rank, rank))
    changes = np.tensordot(sources, changes, 1)
    for source, change in zip(sources, changes, strict=True):
        moved = slopes.combined(source).times(basis)
        excess += moved @ moved.T - change @ change
    step = sources.T @ (sources @ score)
    log_sd_variance = float(np.sum((sources @ slopes.log_sd) ** 2)) / len(residuals)
    return Adjustment(excess, Changes.of_matrices(changes), step, log_sd_variance)


def _inverse_factor(information: Floats) -> Floats:
    """Rows whose outer products add up to the inverse, over the directions that have one."""
    sizes = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
    kept = values > _SINGULAR
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])).T / sizes)
