"""What a least-squares fit says of its errors: their size, their model and their likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet, ratio
from formulamodels.errors import FitError, listing
from formulamodels.linalg.qr import qr_update
from formulamodels.problem import Solution
from formulamodels.results.fit import Fit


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
    def _scale(self) -> float:
        """What the solution's `cov_factor` is multiplied by, to give that of the covariance."""
        return math.sqrt(self._errors.dispersion(self._solution, self.nobs))

    @property
    def _noise(self) -> float:
        """The standard deviation of an error with weight 1."""
        return self._errors.noise(self._solution, self.nobs)

    @property
    def _bounded(self) -> Floats:
        """The residuals that tests go by, which a robust loss has pulled in."""
        return self._problem.errors.working_residuals(self._residuals)

    @property
    def _df(self) -> float:
        """The degrees of freedom of tests and intervals."""
        return self._errors.plug_in_vcov(self._solution, self.nobs).df

    @property
    def variance(self) -> ErrorEstimate | None:
        """The variance model that was estimated, if any."""
        return self._error_estimates().get("variance")

    @property
    def correlation(self) -> ErrorEstimate | None:
        """The correlation that was estimated, if any."""
        return self._error_estimates().get("correlation")

    @quiet
    def _error_estimates(self) -> dict[str, ErrorEstimate]:
        return {name: ErrorEstimate(*part) for name, part in self._errors.parts.items()}

    @property
    def weights(self) -> pd.Series[float]:
        """Each row's weight, as given or estimated, times that which a robust loss left it."""
        table = self._problem.table
        return table.spread(self._problem.errors.final_weights(len(table)), "weights")

    @property
    def rss(self) -> float:
        """The residual sum of squares, weighted as the errors are; not by a robust loss."""
        return self._errors.deviance(self._solution)

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of estimated coefficients."""
        return self._problem.nobs - self._solution.rank

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(`rss`/`df_resid`). With `sd=` it should be near 1.

        As in R, `gls(method="ML")` divides by `nobs`, and a robust fit gives its robust scale.
        """
        return self._errors.sigma(self._solution, self.nobs)

    @property
    def loglik(self) -> float:
        """The log-likelihood under normal errors; the restricted one, if the fit is by REML."""
        return self._loglik(self._errors.restricted)

    @quiet
    def _loglik(self, restricted: bool) -> float:
        self._refuse_if_robust("A likelihood", "Use `test` to compare it with a smaller model.")
        errors = replace(self._errors, restricted=restricted)
        return errors.loglik(self._solution, self.nobs, self._log_weights)

    @property
    def _log_weights(self) -> float:
        return float(np.log(self._problem.weights[self._problem.counted]).sum())

    @property
    def _parameter_count(self) -> int:
        """All that the likelihood was maximised over, sigma included."""
        return self._solution.rank + (not self._errors.known_sd) + self._errors.count

    @property
    def aic(self) -> float:
        """Akaike's information criterion, as R's `AIC`."""
        return 2 * self._parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, as R's `BIC`."""
        count = self.df_resid if self._errors.restricted else self.nobs
        return math.log(max(count, 1)) * self._parameter_count - 2 * self.loglik

    @property
    def r2(self) -> float:
        """One less `rss` over the response's sum of squares about its mean."""
        self._refuse_if_robust("R squared")
        problem = self._problem
        if problem.errors.is_independent:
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
        lacking = [] if self._errors.has_likelihood else ["r2", "adj_r2", "loglik", "aic", "bic"]
        return pd.DataFrame({m: [math.nan if m in lacking else getattr(self, m)] for m in members})

    def _refuse_if_robust(self, what: str, remedy: str = "See `sigma` and `weights`.") -> None:
        if not self._errors.has_likelihood:
            raise FitError(f"{what} is not defined for a fit with a robust loss. {remedy}")

    def _error_notes(self) -> list[str]:
        """The size and the model of the errors, for the summary."""
        freedom = f"on {self.df_resid} degrees of freedom"
        if self._errors.known_sd:
            size = f"Known SDs. Chi-square: {self.rss:.4g} {freedom}"
        elif self.df_resid:
            size = f"Residual standard error: {self.sigma:.4g} {freedom}"
        else:
            size = (
                "No standard errors: with as many coefficients as rows the fit is exact, and no "
                "degrees of freedom are left."
            )
        notes = [size, *self._row_notes()]
        notes += [f"{name.title()}: {part}" for name, part in self._error_estimates().items()]
        notes += self._errors.notes(self._problem.table)
        if self._errors.is_estimated and self._errors.has_likelihood:
            method = "REML" if self._errors.restricted else "ML"
            notes.append(f"Log-likelihood ({method}): {self.loglik:.6g},  AIC: {self.aic:.6g}")
        return notes
