"""Ridge at every lambda from one singular value decomposition, `X = U D V'`.

The estimate is `V D/(D² + lam) U'y` (Hastie, Tibshirani and Friedman, The Elements of Statistical
Learning, 3.4.1). Where it loses no digits, the decomposition comes from the eigenvectors of X'X or
XX', whichever is smaller. Sums of squares are means here, so a `lam` is the user's over n.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import EPSILON, Floats
from formulamodels.linalg.blas import blas_map
from formulamodels.penalised.data_matrix import Path
from formulamodels.penalised.reduction import Recovery, Reduced
from formulamodels.problem import row_slices

SAFE = 1e-6  # cross-products keep ten digits of an eigenvalue that is this share of the largest
GRADED = 1e3  # columns that differ this much in size call for Jacobi's method
ALWAYS_REAL = 1e-7  # R's tolerance for rank: a singular value above this share is never rounding


@dataclass(frozen=True)
class Spectrum:
    """D, U'y and V of a reduced problem, and the mean square that least squares leaves.

    On wide data V is as large as X and seldom wanted. It is then kept as X'U/D: `vectors` is U,
    and `columns` is X'.
    """

    values: Floats
    projection: Floats
    ols_mean_square: float
    vectors: Floats
    columns: Floats | None
    recovery: Recovery
    nobs: int

    @property
    def ols_df(self) -> int:
        """The residual degrees of freedom of least squares."""
        return self.nobs - self.recovery.free_rank - len(self.values)

    @property
    def spans_rows(self) -> bool:
        """Whether U has a row for each observation, and fills the space the free columns leave."""
        return self.columns is not None and self.recovery.mean is not None and self.ols_df == 0

    def shrinkage(self, lams: Floats) -> Floats:
        """The share of each component that the penalty takes away, a row for each lambda."""
        return lams[:, None] / (self.values**2 + lams[:, None])

    def mean_square(self, lams: Floats) -> Floats:
        """RSS/n."""
        return self.ols_mean_square + self.shrinkage(lams) ** 2 @ self.projection**2

    def residual_df(self, lams: Floats) -> Floats:
        """The number of rows less the trace of the hat matrix."""
        df: Floats = self.ols_df + self.shrinkage(lams).sum(axis=1)
        return df

    def error_variance(self, lam: float) -> float:
        """The variance of an error with weight 1, by least squares.

        Where that leaves no residuals, it is RSS/trace((I - H)²). RSS/(n - edf) would vanish with
        lambda, however noisy the data.
        """
        if self.ols_df:
            return self.recovery.weight * self.ols_mean_square / self.ols_df
        if not len(sizes := self.values**2 + lam):
            return np.nan
        mean_square = np.average(self.projection**2, weights=(sizes[-1] / sizes) ** 2)
        return self.recovery.weight * float(mean_square)

    def coef(self, lams: Floats) -> Floats:
        """The coefficients of the data's own columns, a row for each lambda."""
        gains = self.values / (self.values**2 + lams[:, None])
        return self._expand(self._combine(gains * self.projection), 1.0)

    def loadings(self, gains: Floats) -> Floats:
        """A row of coefficients for each component, times its gain, and then for each free one.

        With gains of 1/D, the columns that these make are uncorrelated and have mean square 1.
        """
        recovery = self.recovery
        free = np.zeros((recovery.free_rank, recovery.width))
        free[: recovery.whitening.shape[1], recovery.free] = recovery.whitening.T
        if recovery.mean is not None:
            free[:, 0] = -free @ recovery.mean[:-1]
            free[-1, 0] = 1.0
        return np.vstack([self._expand(self._combine(np.diag(gains)), 0.0), free])

    def cov_factor(self, lam: float) -> Floats:
        """A matrix that, times its transpose and sigma², is the coefficients' covariance."""
        gains = self.values / (self.values**2 + lam)
        return self.loadings(gains).T / math.sqrt(self.recovery.weight)

    def bias(self, lam: float, beta: Floats) -> Floats:
        """The expected coefficients less the true ones, `beta`."""
        recovery = self.recovery
        standard = beta[recovery.penalised] * recovery.scale
        if self.columns is None:
            parts = standard @ self.vectors
        else:
            parts = standard @ self.columns @ self.vectors / self.values
        lost = self._combine(parts * self.shrinkage(np.array([lam])))
        if len(parts) < len(standard):  # what the data cannot see is lost altogether
            lost += standard - self._combine(parts[None])
        bias: Floats = self._expand(-lost, 0.0)[0]
        first = int(recovery.mean is not None)
        constant = np.setdiff1d(
            np.arange(first, recovery.width), [*recovery.penalised, *recovery.free]
        )
        bias[constant] = -beta[constant]
        if recovery.mean is not None:
            bias[0] += recovery.mean[constant] @ beta[constant]
        return bias

    def _combine(self, amounts: Floats) -> Floats:
        """Each row of `amounts` times V'."""
        if self.columns is None:
            return amounts @ self.vectors.T
        return (amounts / self.values) @ self.vectors.T @ self.columns.T

    def _expand(self, coef: Floats, response: float) -> Floats:
        path = Path(np.arange(coef.shape[1]), coef)
        return self.recovery.expand(path, response).dense(self.recovery.width)


def spectrum_of_products(problem: Reduced, nobs: int) -> Spectrum | None:
    """Decompose the cross-products of the smaller side, or give None if digits would be lost."""
    matrix, response, recovery = problem.matrix, problem.response, problem.recovery
    rank = min(nobs - recovery.free_rank, int(np.count_nonzero(problem.squares)))
    squares, vectors = np.linalg.eigh(matrix if response is None else _row_products(matrix))
    squares, vectors = squares[::-1][:rank], np.ascontiguousarray(vectors[:, ::-1][:, :rank])
    if rank == 0 or squares[-1] < SAFE * squares[0]:
        return None
    values = np.sqrt(squares)
    if response is None:
        vectors[problem.squares == 0] = 0.0
    projection = problem.cross @ vectors / values if response is None else response @ vectors
    ols_mean_square = 0.0
    if rank < nobs - recovery.free_rank:
        total = problem.response_sd**2 + recovery.overlap[:, -1] @ recovery.overlap[:, -1]
        ols_mean_square = problem.response_sd**2 - projection @ projection
        if ols_mean_square < SAFE * total * np.sqrt(squares[0] / squares[-1]):
            return None
    columns = None if response is None else matrix
    return Spectrum(values, projection, ols_mean_square, vectors, columns, recovery, nobs)


def _row_products(columns: Floats) -> Floats:
    size = columns.shape[1]
    blocks = [columns[some] for some in row_slices(len(columns), size)]
    return sum(blas_map(lambda block: block.T @ block, blocks), np.zeros((size, size)))


def spectrum_of_columns(problem: Reduced, nobs: int) -> Spectrum:
    """Decompose the columns themselves, which is slower, and safe however collinear they are."""
    assert problem.response is not None
    live = np.flatnonzero(problem.squares)
    matrix, response, norms = problem.matrix[live].T, problem.response, problem.squares[live] ** 0.5
    if len(live) and len(matrix) >= len(live) and norms.max() > GRADED * norms.min():
        # Jacobi's method gets small singular values right whatever the columns' units.
        values, left, right, scaling, *_ = lapack.dgejsv(matrix, joba=0, jobr=0)
        values, right = values * (scaling[0] / scaling[1]), right.T
        unit_free = np.linalg.svd(matrix / norms, compute_uv=False)
    else:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        unit_free = values
    rank = int(np.count_nonzero(unit_free > _noise(problem, matrix) * unit_free.max(initial=0.0)))
    rank = min(rank, nobs - problem.recovery.free_rank)
    projection, vectors = response @ left[:, :rank], np.zeros((len(problem.squares), rank))
    vectors[live] = right[:rank].T
    ols_mean_square, recovery = 0.0, problem.recovery
    if rank < nobs - recovery.free_rank:
        ols_mean_square = float(np.sum((response - left[:, :rank] @ projection) ** 2))
    return Spectrum(values[:rank], projection, ols_mean_square, vectors, None, recovery, nobs)


def _noise(problem: Reduced, matrix: Floats) -> float:
    """The relative size of rounding in the columns. Centring magnifies it by mean over SD."""
    recovery, live = problem.recovery, problem.squares > 0
    magnified = 0.0
    if recovery.mean is not None:
        level = np.abs(recovery.mean[recovery.penalised] / recovery.scale)
        magnified = (level[live] / np.sqrt(problem.squares[live])).max(initial=0.0)
    return min(EPSILON * (8 * max(matrix.shape) + magnified), ALWAYS_REAL)
