"""The covariance of coefficients whose weights or correlation were estimated from the same rows.

The plug-in covariance Φ = (XᵀV⁻¹X)⁻¹ is too small twice over: noise in V adds Λ to the variance of
the coefficients, and takes about Λ from the estimate of Φ. Kenward and Roger (1997) therefore use
Φ + 2Λ, with Satterthwaite's (1946) degrees of freedom. A nonlinear model stands in by its tangent.

We depart from them as follows. `benchmarks/coverage.py` shows the coverage that results.

- With an SD for each level we use (I - Λ)⁻² for I + 2Λ, in coordinates where Φ is I. The two agree
  to first order, but ours is also exact for the common mean of many small groups.
- If those SDs come from the fit's own residuals, a level can draw the fit towards itself. The
  degrees of freedom are then divided by the factor by which the variance has grown.
- Maximum likelihood makes variances too small, so its estimates first take one scoring step towards
  REML's. The square of the shift that this would make in the coefficients is added.
- The term in second derivatives of V is left out, so that V's parametrisation does not matter.
  Where the log SD is not linear in the parameters, we limit its standard error instead.
- Several contrasts are tested by matching two moments to first order, which gives Welch's (1951)
  test for the means of groups.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats, Ints, lengths
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import DataError
from formulamodels.problem import row_slices
from formulamodels.vcov import Vcov

# Λ reaches 1 with two rows in each of many groups, where the true variance is infinite.
_LARGEST_EXCESS = 0.7
# The limit on a log SD's standard error is the larger of the first and the second over √df. They
# were tuned for 95% coverage with `var_model` and `var_const_power`, on 10 and 20 rows.
_LOG_SD_ERROR, _LOG_SD_ERROR_PER_DF = 0.55, 2.3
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

    Loadings times `to_plug_in` are those under Φ, the coordinates of `changes`. The log SD of a
    typical row has the variance `log_sd_variance`, and those of the `levels`, if any, their own.
    """

    changes: Changes
    to_plug_in: Floats
    divides_df: bool
    log_sd_variance: float
    level_variances: Floats | None
    levels: VarianceModel | None

    def df_of(self, loadings: Floats) -> Floats:
        """The degrees of freedom of each contrast."""
        plug_in, sizes = loadings @ self.to_plug_in, lengths(loadings)
        plug_in_sizes = lengths(plug_in)
        units, variances = plug_in / plug_in_sizes[:, None], np.zeros(len(sizes))
        values, vectors, starts = self.changes
        for rows in row_slices(len(units), len(values)):
            by_source = np.add.reduceat(values * (units[rows] @ vectors.T) ** 2, starts, axis=1)
            variances[rows] = np.sum(by_source**2, axis=1)
        return np.asarray(self._limited(2 / variances, (sizes / plug_in_sizes) ** 2))

    def prediction_df(self, loadings: Floats, noise: Floats, table: ModelFrame) -> Floats:
        """The same, where each is a row of the `table` plus a new error whose SD is `noise`."""
        variances: Any = self.log_sd_variance
        if self.levels is not None and self.level_variances is not None:
            with contextlib.suppress(KeyError, DataError):  # new rows with weights of their own
                variances = self.level_variances[self.levels.codes(table)]
        # Both parts rest on the same residuals, so their errors are taken to move together.
        share = np.nan_to_num((noise / np.hypot(noise, lengths(loadings))) ** 2)
        error = (1 - share) / np.sqrt(self.df_of(loadings)) + share * np.sqrt(2 * variances)
        return np.asarray(self._limited(error**-2))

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
        return float(1 / mean), float(self._limited(df, inflation))

    def _limited(self, df: Any, inflation: Any = 1.0) -> Any:
        """Between 1 and the residual degrees of freedom, which a constant gets."""
        df = df / inflation if self.divides_df else df
        return np.maximum(np.fmin(df, self.df), 1)


class Adjustment(NamedTuple):
    """The adjusted covariance and the `changes` of Φ, in coordinates where Φ is I.

    `step` is a scoring step of V's parameters towards REML's. `log_sd_variance` is the variance of
    the estimated log SD, in the mean over the rows.
    """

    adjusted: Floats
    changes: Changes
    step: Floats
    log_sd_variance: float
    level_variances: Floats | None = None
    divides_df: bool = False

    def vcov(
        self,
        plug_in: Floats,
        shift: Floats,
        df: float,
        note: str,
        levels: VarianceModel | None = None,
    ) -> KenwardRoger:
        """The adjusted covariance.

        The solution's `cov_factor` times `plug_in` is the factor of Φ in whose coordinates all is
        given, and the coefficients lie `shift` from those that are best under Φ.
        """
        factor = np.linalg.cholesky(self.adjusted + np.outer(shift, shift))
        return KenwardRoger(
            math.nan,
            df,
            plug_in @ factor,
            note,
            changes=self.changes,
            to_plug_in=np.linalg.inv(factor),
            log_sd_variance=self.log_sd_variance,
            level_variances=self.level_variances,
            levels=None if self.level_variances is None else levels,
            divides_df=self.divides_df,
        )


def by_level(columns: Floats, codes: Ints, is_pure_error: bool) -> Adjustment:
    """The adjustment for a log SD in each level, in time that is linear in the levels.

    `columns` are an orthonormal basis of the whitened tangent, and last the residuals. The SDs are
    taken as independent of each other, which they are if `is_pure_error`, and else nearly.
    """
    counts = np.bincount(codes)
    by_code = columns[:-1].take(codes.argsort(kind="stable"), axis=1)
    blocks = np.split(by_code, counts.cumsum()[:-1], axis=1)
    all_leverages, all_vectors = zip(*map(_principal_leverages, blocks), strict=True)
    ranks = np.array([len(leverages) for leverages in all_leverages])
    leverages, vectors = np.concatenate(all_leverages), np.concatenate(all_vectors)
    starts = ranks.cumsum() - ranks
    left = counts - np.add.reduceat(leverages, starts)
    df = counts - (1 if is_pure_error else np.add.reduceat(leverages * (2 - leverages), starts))
    df = np.maximum(df, _SINGULAR)
    noise = np.repeat(2 / df, ranks)  # the variance of the logarithm of the level's variance
    excess = (vectors.T * (noise * leverages * (1 - leverages))) @ vectors
    values, directions = np.linalg.eigh(excess)
    directions /= 1 - values.clip(0, _LARGEST_EXCESS)
    step = np.log(np.bincount(codes, columns[-1] ** 2) / np.maximum(left, _SINGULAR)) / 2
    changes = Changes(np.sqrt(noise) * leverages, vectors, starts)
    adjusted, typical = directions @ directions.T, np.average(0.5 / df, weights=counts)
    return Adjustment(adjusted, changes, step, typical, 0.5 / df, divides_df=not is_pure_error)


def _principal_leverages(block: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of block·blockᵀ that are not zero, or else one, and their vectors in rows."""
    is_wide = block.shape[1] >= len(block)
    values, vectors = np.linalg.eigh(block @ block.T if is_wide else block.T @ block)
    kept = slice(-max(int(np.sum(values > _SINGULAR)), 1), None)
    values, vectors = np.maximum(values[kept], _SINGULAR**2), vectors[:, kept]
    return values, (vectors if is_wide else block @ vectors / np.sqrt(values)).T


class Slopes(NamedTuple):
    """How each error's distribution, given the one before it, moves with each parameter of V.

    `log_sd` has a row for each parameter. For correlated errors so has `mean`, in units of that SD
    times the earlier error, and `band` holds the bidiagonal whitening matrix as LAPACK takes it.
    """

    log_sd: Floats
    mean: Floats | None = None
    band: Floats | None = None

    def combined(self, weights: Floats, shares: Floats) -> Slopes:
        """The slopes along one direction among the parameters, times each row's share."""
        mean = None if self.mean is None else weights[None] @ self.mean * shares
        return Slopes(weights[None] @ self.log_sd * shares, mean, self.band)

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


def by_slopes(columns: Floats, slopes: Slopes, is_log_linear: bool) -> Adjustment:
    """The adjustment for any parameters of V. `columns` are as for `by_level`."""
    basis, residuals = columns[:-1], columns[-1]
    rank, size = basis.shape
    information = 2 * slopes.log_sd @ slopes.log_sd.T
    if slopes.mean is not None:
        information += slopes.mean @ slopes.mean.T
    score = slopes.times(residuals[None]) @ residuals / 2 - slopes.log_sd.sum(axis=1)
    for place, column in enumerate(basis):
        moved = slopes.times(column[None])
        own = moved @ basis.T
        information += own @ own.T / 2 - moved @ moved.T
        score += own[:, place] / 2
    sources = _inverse_factor(information)
    errors, shares = np.linalg.norm(sources @ slopes.log_sd, axis=0), np.ones(size)
    if not is_log_linear:  # the tangent then overstates how far a small SD may be off
        limit = max(_LOG_SD_ERROR, _LOG_SD_ERROR_PER_DF / math.sqrt(size - rank))
        shares = limit / np.maximum(errors, limit)
    adjusted, changes = np.eye(rank), np.empty((len(sources), rank, rank))
    for place, source in enumerate(sources):
        moved = slopes.combined(source, shares).times(basis)
        changes[place] = change = moved @ basis.T
        adjusted += 2 * (moved @ moved.T - change @ change)
    step, log_sd_variance = sources.T @ (sources @ score), float(np.mean((errors * shares) ** 2))
    return Adjustment(adjusted, Changes.of_matrices(changes), step, log_sd_variance)


def _inverse_factor(information: Floats) -> Floats:
    """Rows whose outer products add up to the inverse, over the directions that have one."""
    sizes = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
    kept = values > _SINGULAR
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])).T / sizes)
