"""The uncertainty of a fit's coefficients: covariance, intervals and tests."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, lengths, quiet
from formulamodels.errors import check_choice
from formulamodels.formula.tree import Number
from formulamodels.inference import bootstrap as resampling
from formulamodels.inference import hypotheses, prediction
from formulamodels.inference.distributions import critical_t, t_p_value
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.influence import SANDWICHES, sandwich
from formulamodels.results.likelihood_fit import LikelihoodFit
from formulamodels.results.summary import SIGNIFICANCE_CODES, Grid, coefficient_grid
from formulamodels.vcov import Vcov

Kind = TypeVar("Kind", bound="CoefficientInference")  # not `Self`, for the reason that `Fit` gives


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientInference(LikelihoodFit):
    """A fit whose estimates have a covariance."""

    _vcov_kind: str | None = field(default=None, kw_only=True)  # as given to `with_vcov`

    @functools.cached_property
    @quiet
    def _vcov(self) -> Vcov:
        if self._vcov_kind in SANDWICHES:
            return sandwich(self._estimate, self._rows, self._vcov_kind)
        if self._vcov_kind == "plug-in":
            return self._plug_in
        return self._errors.vcov(self._solution, self.nobs, lambda: self._problem)

    @property
    def _cov_factor(self) -> Floats:
        """The covariance is this times its transpose."""
        return self._vcov.factor(self._solution.cov_factor)

    @property
    def _stderr(self) -> Floats:
        factor, vcov = self._solution.cov_factor, self._vcov
        if not factor.size:
            return np.full(len(factor), np.nan)
        return (
            lengths(factor, scale=vcov.scale) if vcov.middle is None else lengths(self._cov_factor)
        )

    @property
    def _coefficient_df(self) -> Floats | float:
        return self._vcov.df_of(self._cov_factor)

    @property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor(self._estimate, self._rows, self._noise, self._vcov)

    @property
    def stderr(self) -> pd.Series[float]:
        """The standard errors, by name."""
        return self._by_name(self._stderr)

    @property
    @quiet
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        cov_factor, names = self._cov_factor, list(self._model.names)
        return pd.DataFrame(
            cov_factor @ cov_factor.T if cov_factor.size else np.nan, index=names, columns=names
        )

    @quiet
    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals for the coefficients, in the columns `lower` and `upper`.

        Parameters
        ----------
        level
            The coverage.
        method
            `"wald"` reaches a multiple of the standard error each way. `"profile"` follows the
            sum of squares, and has an infinite end where that never rises enough; it is the
            default for a plain nonlinear fit, and the same as Wald's for a linear one.
            `"bootstrap"` takes percentiles of `bootstrap()`, widened as Student's t is.

        Examples
        --------
        >>> fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD")).confint().round(2)
           lower  upper
        a  14.05  38.46
        k   0.13   1.81
        """
        check_choice("method", method, [None, "wald", "profile", "bootstrap"])
        reach, ends = critical_t(level, self._coefficient_df), None
        if method == "bootstrap":
            ends = resampling.percentile_interval(self.bootstrap().to_numpy(), reach)
        elif method != "wald":
            ends = self._profile_interval(level, required=method == "profile")
        if ends is None:
            ends = self._estimates[:, None] + np.outer(reach * self._stderr, [-1, 1])
        return pd.DataFrame(ends, list(self._model.names), ["lower", "upper"])

    def _interval_ends(self, level: float) -> Floats:
        return self.confint(level).to_numpy()

    @quiet
    def bootstrap(self, n: int = 1999, kind: str = "residual", seed: int = 0) -> pd.DataFrame:
        """Refit to resampled data: a row of coefficients for each of `n` draws.

        Parameters
        ----------
        n
            How many draws. A refit that fails gives a row of NaN, and a warning counts them.
        kind
            `"residual"` adds resampled residuals to the fitted values. `"case"` resamples rows.
            `"wild"` gives each residual a random sign, and so allows for unequal variances.
        seed
            The same seed gives the same draws, on any number of threads.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).bootstrap().std().round(1).tolist()
        [6.6, 0.4]
        """
        problem = self._rows.collect("`bootstrap`")
        draws = resampling.bootstrap(problem, self._solution, self._fitted, n, kind, seed)
        return pd.DataFrame(draws, columns=list(self._model.names))

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        """The ends of the profile intervals, or None if they are Wald's."""
        return None

    @quiet
    def test(self, *equations: str) -> HypothesisTest:
        """The Wald test of equations in the coefficients, linear or not, all together.

        Coefficients go by their names, bare or in backticks. With no `=`, the other side is 0.

        Examples
        --------
        >>> fit = fm.lm("log(Volume) ~ log(Girth) + log(Height)", fm.datasets.load("trees"))
        >>> fit.test("log(Girth) = 2", "log(Height) = 1")
        Wald test of log(Girth) = 2, log(Height) = 1
        F-statistic: 0.1678 on 2 and 28 DF,  p-value: 0.846
        """
        return hypotheses.wald_test(equations, self._named_estimates(), self._vcov)

    @quiet
    def derive(self, *expressions: str, level: float = 0.95) -> pd.DataFrame:
        """Functions of the coefficients, by the delta method: `estimate std_error lower upper`.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).derive("-(Intercept)/speed").round(2)
                            estimate  std_error  lower  upper
        -(Intercept)/speed      4.47       1.28    1.9   7.04
        """
        columns = hypotheses.derive(
            expressions,
            self._named_estimates(),
            lambda loadings: critical_t(level, self._vcov.df_of(loadings)),
        )
        return pd.DataFrame(columns, list(expressions))

    def _named_estimates(self) -> hypotheses.Estimates:
        names = self._model.names
        return hypotheses.Estimates(names, self._estimates, self._cov_factor, self._constants)

    @property
    def _constants(self) -> dict[str, Number]:
        """The values that were held, by name."""
        return {}

    @quiet
    def with_vcov(self: Kind, kind: str = "HC3") -> Kind:
        """The same fit with another covariance of its estimates.

        Parameters
        ----------
        kind
            `"HC0"`, `"HC1"`, `"HC2"` or `"HC3"`, the sandwiches of R's package of that name,
            which hold under unequal variances. Or `"plug-in"`, which takes estimated weights and
            correlations as known, as nlme does.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.with_vcov("HC3").stderr.round(3).tolist()
        [5.932, 0.428]
        """
        check_choice("kind", kind, [*SANDWICHES, "plug-in"])
        if kind in SANDWICHES:
            self._refuse_if_robust("A sandwich covariance", 'Use bootstrap(kind="case").')
        fit = replace(self, _vcov_kind=kind)
        _ = fit._vcov  # worked out now, so that a refusal comes from this call
        return fit

    def _dressed(self: Kind, refit: Kind) -> Kind:
        return refit.with_vcov(self._vcov_kind) if self._vcov_kind else refit

    @quiet
    def _coefficient_parts(self) -> list[str | Grid]:
        """The table of estimates, for the summary."""
        stderr = self._stderr
        p_values = t_p_value(self._estimates / stderr, self._coefficient_df)
        letter = "z" if self._vcov.df == np.inf else "t"
        grid = coefficient_grid(self._model.names, self._estimates, stderr, p_values, letter)
        return [grid, SIGNIFICANCE_CODES] if (p_values < 0.1).any() else [grid]

    def _error_notes(self) -> list[str]:
        """The size of the errors, for the summary."""
        note = self._vcov.note
        return super()._error_notes() + ([f"Standard errors and tests: {note}"] if note else [])
