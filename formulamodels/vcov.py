"""The covariance of a fit's estimates, and the degrees of freedom that go with it."""

from __future__ import annotations

from dataclasses import dataclass

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame


@dataclass(frozen=True, eq=False)
class Vcov:
    """The covariance F·Fᵀ, where F is the solution's `cov_factor` times `scale` or `middle`.

    Plain least squares has only a `scale`. A sandwich, or an allowance for estimated weights, has a
    `middle` matrix in its place, and a `note` that says so in the summary.

    A contrast is a linear function L of the coefficients. The methods take contrasts as the rows of
    L·F, their `loadings`, whose lengths are their standard errors.
    """

    scale: float
    df: float
    middle: Floats | None = None
    note: str = ""

    def factor(self, cov_factor: Floats) -> Floats:
        """F, or those rows of it that are given of the `cov_factor`."""
        return cov_factor * self.scale if self.middle is None else cov_factor @ self.middle

    def df_of(self, loadings: Floats) -> Floats | float:
        """The degrees of freedom of each contrast."""
        return self.df

    def prediction_df(self, loadings: Floats, noise: Floats, table: ModelFrame) -> Floats | float:
        """The same, where each is a row of the `table` plus a new error whose SD is `noise`."""
        return self.df

    def joint(self, loadings: Floats) -> tuple[float, float]:
        """To test contrasts together: a multiplier of Wald's statistic, and the denominator df."""
        return 1.0, self.df
