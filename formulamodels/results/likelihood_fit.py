"""What a least-squares fit says of its errors: their size, their model and their likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import pandas as pd

from formulamodels.arrays import Floats, lengths, quiet
from formulamodels.errors import FitError, listing
from formulamodels.results import statistics
from formulamodels.results.fit import Fit
from formulamodels.vcov import Vcov

ROUNDING = 1e-14  # of the response: some tens of rounding errors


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
class LikelihoodFit(Fit):
    """A fit with a model of its errors."""

    @property
    def _plug_in(self) -> Vcov:
        """The covariance of plain least squares, with all weights taken as known."""
        return self._errors.plug_in_vcov(self._solution, self.nobs)

    @property
    def _noise(self) -> float:
        """The standard deviation of an error with weight 1."""
        return self._errors.noise(self._solution, self.nobs)

    @property
    def _is_exact(self) -> bool:
        """Whether the residuals are only rounding error, so that they say nothing of any noise."""
        if self._errors.known_sd or not self._errors.is_normal:
            return False
        return math.sqrt(self._solution.rss) <= ROUNDING * self._magnitude

    @property
    def _precision(self) -> Floats | None:
        factor = self._solution.cov_factor
        return None if self._is_exact else lengths(factor, scale=self._noise)

    @property
    def _magnitude(self) -> float:
        """The length of the weighted response, whose rounding error the residuals have."""
        tally = self._rows.tally
        mean = tally.response.mean[0] * math.sqrt(tally.response.weight)
        return math.hypot(math.sqrt(tally.total), mean)

    @property
    def _bounded(self) -> Floats:
        """The residuals that tests go by, which a robust loss has pulled in."""
        return self._problem.errors.working_residuals(self._residuals)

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
        return self._by_row("weights", lambda part: part.errors.final_weights(len(part.table)))

    @property
    def rss(self) -> float:
        """The residual sum of squares, weighted as the errors are; not by a robust loss."""
        return self._errors.deviance(self._solution)

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of estimated coefficients."""
        return self._estimate.df_resid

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
        return errors.loglik(self._solution, self.nobs, self._rows.tally.log_weights)

    @property
    def _parameter_count(self) -> int:
        """All that the likelihood was maximised over, sigma included."""
        return self._solution.rank + (not self._errors.known_sd) + self._errors.count

    @property
    def aic(self) -> float:
        """Akaike's information criterion, as R's `AIC`."""
        return float(statistics.aic(self.loglik, self._parameter_count))

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, as R's `BIC`."""
        count = self.df_resid if self._errors.restricted else self.nobs
        return float(statistics.bic(self.loglik, self._parameter_count, count))

    @property
    def r2(self) -> float:
        """The share of the response's sum of squares that the model explains."""
        self._refuse_if_robust("R squared")
        return super().r2

    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, each under the name of its member."""
        members = ["r2", "adj_r2", "sigma", "loglik", "aic", "bic", "rss", "df_resid", "nobs"]
        lacking = [] if self._errors.has_likelihood else ["r2", "adj_r2", "loglik", "aic", "bic"]
        return self._glance(members, lacking)

    def _refuse_if_robust(self, what: str, remedy: str = "See `sigma` and `weights`.") -> None:
        if not self._errors.has_likelihood:
            raise FitError(f"{what} is not defined for a fit with a robust loss. {remedy}")

    def _error_notes(self) -> list[str]:
        """The size and the model of the errors, for the summary."""
        freedom = f"on {self.df_resid} degrees of freedom"
        if self._errors.known_sd:
            size = f"Known SDs. Chi-square: {self.rss:.4g} {freedom}"
        elif self.df_resid and self._is_exact:
            size = "The fit is exact: its residuals are only rounding error, so it has no tests."
        elif self.df_resid:
            size = f"Residual standard error: {self.sigma:.4g} {freedom}"
        else:
            size = (
                "No standard errors: with as many coefficients as rows the fit is exact, and no "
                "degrees of freedom are left."
            )
        held = self._rows.held
        notes = [size, *self._row_notes()]
        notes += [f"{name.title()}: {part}" for name, part in self._error_estimates().items()]
        notes += held.errors.notes(held.table) if held else self._errors.notes(None)
        if self._errors.is_estimated and self._errors.has_likelihood:
            method = "REML" if self._errors.restricted else "ML"
            notes.append(f"Log-likelihood ({method}): {self.loglik:.6g},  AIC: {self.aic:.6g}")
        return notes
