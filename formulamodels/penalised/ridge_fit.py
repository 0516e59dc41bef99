"""The result of a ridge fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import ArgumentError, DataError, quoted
from formulamodels.inference.influence import leverage
from formulamodels.linear.model import MAX_COEFFICIENTS
from formulamodels.penalised.arguments import is_number
from formulamodels.penalised.cross_validation import Curve
from formulamodels.penalised.fit import PenalisedFit
from formulamodels.penalised.selection import ridge_curve
from formulamodels.penalised.spectrum import Spectrum
from formulamodels.penalised.summary import describe
from formulamodels.problem import Solution
from formulamodels.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(PenalisedFit):
    """A ridge fit. It is linear in the response, so its bias and variance are known exactly."""

    _spectrum: Spectrum

    @property
    def _title(self) -> str:
        return describe(None)[0]

    @cached_property
    @quiet
    def _curve(self) -> Curve:
        return self._penalised.curve or ridge_curve(self._spectrum, self._observations, "loocv")

    def _path(self) -> Floats:
        return self._spectrum.coef(self._curve.lams / self.nobs)

    @property
    def _mean_weight(self) -> float:
        return self._rows.tally.response.weight / self.nobs

    @property
    def sigma(self) -> float:
        """The errors' SD by least squares, which shrinking does not inflate.

        Where least squares leaves no residuals, it comes from this fit's own.
        """
        variance = self._spectrum.error_variance(self.lam / self.nobs)
        return math.sqrt(self._mean_weight) * math.sqrt(variance)

    def _cov_factor(self, sigma: float | None = None) -> Floats:
        """The covariance is this times its transpose."""
        if sigma is None:
            sigma = 1.0 if self._errors.known_sd else self.sigma
        cov_factor = self._spectrum.covariance_root(self.lam / self.nobs)
        return cov_factor * (sigma / math.sqrt(self._mean_weight))

    def _leverage(self) -> Floats:
        spectrum, total = self._spectrum, self.nobs * self._mean_weight
        cov_factor = spectrum.loadings((spectrum.values**2 + self.lam / self.nobs) ** -0.5).T
        solution = Solution(
            self._estimates, cov_factor / math.sqrt(total), self.rss, cov_factor.shape[1]
        )
        return leverage(self._problem, solution)

    @property
    def stderr(self) -> pd.Series[float]:
        """The estimates' SDs about their own expectations. They leave out the `bias`."""
        return self._by_name(self._stderr)

    @property
    def _stderr(self) -> Floats:
        return np.asarray(np.linalg.norm(self._cov_factor(), axis=1))

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates at this lambda: sigma² A X'X A, A = (X'X + lam I)⁻¹."""
        names = list(self._model.names)
        if len(names) > MAX_COEFFICIENTS:
            raise DataError(
                f"`vcov` is given for at most {MAX_COEFFICIENTS:,} coefficients, and there are "
                f"{len(names):,}. `stderr` has the root of its diagonal."
            )
        cov_factor = self._cov_factor()
        return pd.DataFrame(cov_factor @ cov_factor.T, index=names, columns=names)

    def bias(self, beta: Any = None) -> pd.Series[float]:
        """The expected estimates less the true coefficients: -lam (X'X + lam I)⁻¹ beta.

        Parameters
        ----------
        beta
            The true coefficients, by name or in order. By default, those of least squares: the
            shortest, if there are many.

        Examples
        --------
        >>> fit = fm.ridge("mpg ~ wt", fm.datasets.load("mtcars"), lam=8)
        >>> fit.bias({"(Intercept)": 37, "wt": -5}).round(3).tolist()
        [-3.217, 1.0]
        """
        truth = self._spectrum.coef(np.zeros(1))[0] if beta is None else self._in_order(beta)
        return self._by_name(self._spectrum.bias(self.lam / self.nobs, truth))

    def mse(self, beta: Any = None, sigma: float | None = None) -> float:
        """The expected squared distance from the true coefficients: variance plus squared bias.

        Parameters
        ----------
        beta, sigma
            The true coefficients and errors' SD. By default, those of least squares.

        Examples
        --------
        >>> fit = fm.ridge("mpg ~ .", fm.datasets.load("mtcars"))
        >>> fit.mse() < fit.update(lam=0).mse()
        True
        """
        if sigma is not None and not (is_number(sigma) and sigma >= 0):
            raise ArgumentError(f"`sigma` must be a number, zero or more, not {sigma!r}.")
        return float(np.sum(self._cov_factor(sigma) ** 2) + np.sum(self.bias(beta).to_numpy() ** 2))

    def _in_order(self, beta: Any) -> Floats:
        names = self._model.names
        if isinstance(beta, Mapping | pd.Series) and any(name in beta for name in names):
            beta = [beta.get(name) for name in names] if len(beta) == len(names) else None
        values = np.asarray(beta, dtype=object)
        if values.shape != (len(names),) or not all(map(is_number, values)):
            raise ArgumentError(f"`beta` needs one number for each coefficient: {quoted(names)}.")
        return values.astype(np.float64)

    def summary(self) -> Summary:
        """The objective, how lambda was chosen, and the estimates with their standard errors."""
        return self._summary(None, self._stderr)
