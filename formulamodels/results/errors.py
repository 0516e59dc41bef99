"""What a least-squares fit says of its errors: their size, their model and their likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.robust import Robust
from formulamodels.error_models.whitening import Autoregression
from formulamodels.errors import FitError, listing
from formulamodels.inference.distributions import normal_loglik
from formulamodels.linalg.qr import qr_update
from formulamodels.problem import Solution
from formulamodels.results.fit import Fit, ratio


@dataclass(frozen=True, repr=False)
class ErrorEstimate:
    """A fit's variance model or correlation, with its estimates in `coef`."""

    description: str
    _values: dict[str, float]

    @property
    def coef(self) -> pd.Series[float]:
        """The estimates, by name."""
        return pd.Series(self._values, dtype=float)

    def __repr__(self) -> str:
        values = (f"{name} = {value:.4g}" for name, value in self._values.items())
        return f"{self.description}: {listing(values, 12)}"


@dataclass(frozen=True, eq=False, repr=False)
class ErrorsFit(Fit):
    """A fit with a model of its errors."""

    _solution: Solution

    @property
    def _estimates(self) -> Floats:
        return self._solution.coef

    @property
    def _robust(self) -> Robust | None:
        scheme = self._problem.reweighting
        return scheme if isinstance(scheme, Robust) else None

    @property
    def _covariance(self) -> Covariance:
        scheme = self._problem.reweighting
        return scheme if isinstance(scheme, Covariance) else _INDEPENDENT

    @property
    def _scale(self) -> float:
        """What the solution's root is multiplied by, to give that of the covariance."""
        known_sd = self._problem.known_sd
        return 1.0 if known_sd else math.sqrt(ratio(self._solution.rss, self.df_resid))

    @property
    def _noise(self) -> float:
        """The standard deviation of an error with weight 1."""
        return self._robust.scale if self._robust else self._scale

    @property
    def _bounded(self) -> Floats:
        """The residuals that tests go by, which a robust loss has pulled in."""
        return self._robust.bounded if self._robust else self._residuals

    @property
    def _df(self) -> float:
        """The degrees of freedom of tests and intervals."""
        return math.inf if self._problem.known_sd else self.df_resid

    @property
    @quiet
    def variance(self) -> ErrorEstimate | None:
        """The variance model that was estimated, if any."""
        model = self._covariance.variance
        return None if model is None else ErrorEstimate(str(model), model.coef)

    @property
    @quiet
    def correlation(self) -> ErrorEstimate | None:
        """The correlation that was estimated, if any."""
        series = self._problem.whitening
        if not isinstance(series, Autoregression):
            return None
        return ErrorEstimate(str(self._covariance.correlation), {"phi": series.phi})

    @property
    def weights(self) -> pd.Series[float]:
        """Each row's weight, as given or estimated, times that which a robust loss left it."""
        own = self._problem.weights
        values = np.ones(len(self._problem.table)) if own is None else own.values
        values = values * self._robust.weights if self._robust else values
        return self._problem.table.spread(values, "weights")

    @property
    def rss(self) -> float:
        """The residual sum of squares, weighted as the errors are; not by a robust loss."""
        return super().rss if self._robust else self._solution.rss

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of estimated coefficients."""
        return self._problem.nobs - self._solution.rank

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(`rss`/`df_resid`). With `sd=` it should be near 1.

        As in R, `gls(method="ML")` divides by `nobs`, and a robust fit gives its robust scale.
        """
        if self._robust:
            return self._robust.scale
        by_ml = self._spec.options.get("method") == "ML"
        return math.sqrt(ratio(self.rss, self.nobs if by_ml else self.df_resid))

    @property
    def loglik(self) -> float:
        """The log-likelihood under normal errors; the restricted one, if the fit is by REML."""
        return self._loglik(self._covariance.restricted)

    @quiet
    def _loglik(self, restricted: bool) -> float:
        self._refuse_if_robust("A likelihood", "Use `test` to compare it with a smaller model.")
        problem, n = self._problem, self.df_resid if restricted else self.nobs
        jacobian, cov_factor = self._log_weights, self._solution.cov_factor
        jacobian -= 0.0 if problem.whitening is None else problem.whitening.log_determinant
        if restricted:  # a linear fit's root is triangular
            jacobian += 2 * np.log(np.abs(cov_factor[~np.isnan(self._estimates)].diagonal())).sum()
        return float(normal_loglik(self.rss, n, jacobian, problem.known_sd))

    @property
    def _log_weights(self) -> float:
        weights = self._problem.weights
        return 0.0 if weights is None else float(np.log(weights.values[weights.values > 0]).sum())

    @property
    def _parameter_count(self) -> int:
        """All that the likelihood was maximised over, sigma included."""
        return self._solution.rank + (not self._problem.known_sd) + self._covariance.count

    @property
    def aic(self) -> float:
        """Akaike's information criterion, as R's `AIC`."""
        return 2 * self._parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, as R's `BIC`."""
        count = self.df_resid if self._covariance.restricted else self.nobs
        return math.log(max(count, 1)) * self._parameter_count - 2 * self.loglik

    @property
    def r2(self) -> float:
        """One less `rss` over the response's sum of squares about its mean."""
        self._refuse_if_robust("R squared")
        problem = self._problem
        if problem.whitening is None:
            return 1 - ratio(self.rss, self._total())
        columns = np.column_stack([np.ones(self.nobs), problem.response])
        r_factor = qr_update(problem.blocks(lambda rows: columns[rows].copy(), 2), 2)
        return 1 - ratio(self.rss, r_factor[1, 1] ** 2)

    @property
    def adj_r2(self) -> float:
        """`r2`, adjusted for the number of coefficients."""
        return 1 - (1 - self.r2) * ratio(self.nobs - 1, self.df_resid)

    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, each under the name of its member."""
        members = ["r2", "adj_r2", "sigma", "loglik", "aic", "bic", "rss", "df_resid", "nobs"]
        lacking = ["r2", "adj_r2", "loglik", "aic", "bic"] if self._robust else []
        return pd.DataFrame({m: [math.nan if m in lacking else getattr(self, m)] for m in members})

    def _refuse_if_robust(self, what: str, remedy: str = "See `sigma` and `weights`.") -> None:
        if self._robust:
            raise FitError(f"{what} is not defined for a fit with a robust loss. {remedy}")

    def _error_notes(self) -> list[str]:
        """The size and the model of the errors, for the summary."""
        freedom = f"on {self.df_resid} degrees of freedom"
        if self._problem.known_sd:
            size = f"Known SDs. Chi-square: {self.rss:.4g} {freedom}"
        elif self.df_resid:
            size = f"Residual standard error: {self.sigma:.4g} {freedom}"
        else:
            size = (
                "No standard errors: with as many coefficients as rows the fit is exact, and no "
                "degrees of freedom are left."
            )
        notes = [size, *self._row_notes()]
        notes += [f"Variance: {self.variance}"] if self.variance else []
        notes += [f"Correlation: {self.correlation}"] if self.correlation else []
        if isinstance(series := self._problem.whitening, Autoregression) and series.is_at_limit:
            notes.append(
                "phi is at its limit, as in a random walk, so the data determine neither sigma "
                "nor the level of a series. Changes along a series keep their standard errors."
            )
        if robust := self._robust:
            low = robust.weights < 0.5
            rows = self._problem.table.rows_where(low) if low.any() else "no row"
            notes.append(f"Robust loss: {robust.loss}, with less than half weight in {rows}")
        elif self._problem.reweighting is not None:
            method = "REML" if self._covariance.restricted else "ML"
            notes.append(f"Log-likelihood ({method}): {self.loglik:.6g},  AIC: {self.aic:.6g}")
        return notes


_INDEPENDENT = Covariance(None, None, restricted=False)
