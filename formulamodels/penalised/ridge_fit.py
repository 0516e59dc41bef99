"""The result of a ridge fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import ArgumentError, DataError, quoted
from formulamodels.inference.influence import leverage
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.model import MAX_COEFFICIENTS
from formulamodels.penalised.arguments import is_number
from formulamodels.penalised.cross_validation import Curve
from formulamodels.penalised.fit import PenalisedFit
from formulamodels.penalised.observations import observe
from formulamodels.penalised.selection import ridge_curve
from formulamodels.penalised.spectrum import Spectrum
from formulamodels.problem import Solution
from formulamodels.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(PenalisedFit):
    """A ridge fit. It is linear in the response, so its bias and variance are known exactly."""

    # Only one of these is needed. On wide data the spectrum is the design itself.
    _known_spectrum: Spectrum | None
    _known_errors: tuple[float, Floats] | None = None  # `sigma` and `stderr`

    @property
    def _description(self) -> tuple[str, str]:
        return "Ridge regression", "RSS + lam * sum(b^2)"

    @cached_property
    @quiet
    def _spectrum(self) -> Spectrum:
        return self._known_spectrum or observe(self._rows, self._penalised.layout).spectrum()

    @cached_property
    @quiet
    def _curve(self) -> Curve:
        if self._penalised.curve is not None:
            return self._penalised.curve
        with one_blas_thread():
            return ridge_curve(self._spectrum, observe(self._rows, self._penalised.layout), "loocv")

    def _path(self) -> Floats:
        return self._spectrum.coef(self._curve.lams / self.nobs)

    def _without_row_values(self) -> RidgeFit:
        """A copy in which only `_rows` and the options may hold a value for each row."""
        if len(self._estimates) < self.nobs:
            return self
        return replace(self, _known_spectrum=None, _known_errors=(self.sigma, self._stderr))

    @property
    def sigma(self) -> float:
        """The errors' SD by least squares, which shrinking does not inflate.

        Where least squares leaves no residuals, it comes from this fit's own.
        """
        if self._known_errors is not None:
            return self._known_errors[0]
        return math.sqrt(self._spectrum.error_variance(self.lam / self.nobs))

    def _cov_factor(self, sigma: float | None = None) -> Floats:
        """The covariance is this times its transpose."""
        sigma = self._noise if sigma is None else sigma
        return sigma * self._spectrum.cov_factor(self.lam / self.nobs)

    def _leverage(self) -> Floats:
        spectrum = self._spectrum
        factor = spectrum.loadings((spectrum.values**2 + self.lam / self.nobs) ** -0.5).T
        factor /= math.sqrt(spectrum.recovery.weight)
        return leverage(self._problem, Solution(self._estimates, factor, self.rss, factor.shape[1]))

    @property
    def stderr(self) -> pd.Series[float]:
        """The estimates' SDs about their own expectations. They leave out the `bias`."""
        return self._by_name(self._stderr)

    @property
    def _stderr(self) -> Floats:
        if self._known_errors is not None:
            return self._known_errors[1].copy()
        return np.asarray(np.linalg.norm(self._cov_factor(), axis=1))

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates at this lambda: sigma² A X'X A, A = (X'X + lam I)⁻¹."""
        names = list(self._model.names)
        if len(names) > MAX_COEFFICIENTS:
            raise DataError(
                f"`vcov` is given for at most {MAX_COEFFICIENTS:,} coefficients, and there are "
                f"{len(names):,}. `stderr` has the square root of its diagonal."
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
        caveat = "Standard errors hold lam fixed, and leave out the bias from shrinking."
        return self._summary([caveat], self._stderr)
