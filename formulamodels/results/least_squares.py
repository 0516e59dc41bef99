"""What linear and nonlinear least-squares fits share: standard errors and all that follows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import Floats, lengths, quiet
from formulamodels.data.sample import PerRow
from formulamodels.errors import FitError, check_choice
from formulamodels.formula.tree import Name, Node, Number
from formulamodels.inference import adequacy, hypotheses, prediction
from formulamodels.inference import bootstrap as resampling
from formulamodels.inference import inverse_prediction as inverse
from formulamodels.inference.distributions import critical_t, t_p_value
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.influence import SANDWICHES, augmented, influence, sandwich
from formulamodels.results.likelihood_fit import LikelihoodFit
from formulamodels.results.summary import SIGNIFICANCE_CODES, Grid, coefficient_grid
from formulamodels.vcov import Vcov

Kind = TypeVar("Kind", bound="LeastSquaresFit")  # not `Self`, for the reason that `Fit` gives


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresFit(LikelihoodFit):
    """A fit with standard errors, intervals and tests."""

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

    @quiet
    def inverse_predict(
        self,
        y: ArrayLike,
        variable: str | None = None,
        replicates: int = 1,
        *,
        level: float = 0.95,
        at: Mapping[str, Any] | None = None,
        weights: ArrayLike | None = None,
        sd: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Find the predictor value behind each reading: `estimate std_error lower upper`.

        Parameters
        ----------
        y
            One reading or several, of the response column, before any transformation of it.
        variable
            The predictor to solve for. It may be left out if the model has just one.
        replicates
            How many measurements each reading is the mean of.
        level
            The coverage. The interval holds the values whose prediction interval has the reading.
        at
            The values of the model's other columns.
        weights, sd
            The readings' own, where a weighted fit cannot work them out.

        Returns
        -------
        DataFrame
            A row for each reading; NaN where the curve never gets there.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).inverse_predict(50, "speed").round(1)
              estimate  std_error  lower  upper
        50.0      17.2        4.0    9.1   25.4
        """
        readings = inverse.Readings(y, replicates, {} if at is None else at, weights, sd)
        return inverse.inverse_predict(self._predictor, variable, readings, level)

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        """The ends of the profile intervals, or None if they are Wald's."""
        return None

    @overload
    def predict(
        self,
        new: Any = None,
        interval: None = None,
        *,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
    ) -> pd.Series[float]: ...

    @overload
    def predict(
        self,
        new: Any = None,
        interval: Literal["confidence", "prediction"] = ...,
        level: float = 0.95,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
    ) -> pd.DataFrame: ...

    @quiet
    def predict(
        self,
        new: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
    ) -> pd.Series[float] | pd.DataFrame:
        """Work out the model on new rows, or on those of the fit.

        Parameters
        ----------
        new
            A table with the columns of the formula's right side.
        interval
            `"confidence"` for the curve itself, or `"prediction"` for a new observation.
        level
            The interval's coverage.
        weights, sd
            The new observations' own, for a prediction interval. A fit that was weighted by a
            column, an expression or a variance model works them out by default.
        back_transform
            `"median"` undoes the transformation on the formula's left side. `"mean"` also
            averages over the residuals (Duan's smearing), to estimate the response's mean.

        Returns
        -------
        Series or DataFrame
            On the index of `new`; with an interval, the columns `fit lower upper`.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.predict({"speed": [20]}, interval="prediction").round(2)
             fit  lower  upper
        0  61.07   29.6  92.54
        """
        request = prediction.Request(interval, level, weights, sd, back_transform)
        critical_t(level, 1)  # refuses a bad level
        values: pd.Series[float] | pd.DataFrame = self._predictor.predict(new, request)
        return values

    @quiet
    def augment(self) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid .hat .cooksd`; NaN in rows that were left out.

        Examples
        --------
        >>> rows = fm.lm("dist ~ speed", fm.datasets.load("cars")).augment()
        >>> rows.nlargest(1, ".cooksd").round(2)
            speed  dist  .fitted  .resid  .std_resid  .hat  .cooksd
        48     24   120     76.8    43.2        2.92  0.07     0.34
        """
        problem = self._rows.collect("`augment`")
        columns = influence(problem, self._solution, self._residuals, self._noise)
        if not self._errors.has_likelihood:
            # A row can pull a robust fit only as hard as its bounded residual.
            bounded = influence(problem, self._solution, self._bounded, self._plug_in.scale)
            columns[".cooksd"] = bounded[".cooksd"]
        return augmented(problem, self._fitted, columns)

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

    def _as_candidate(self) -> tuple[LeastSquaresFit, int]:
        return self, 0

    def _term_anova(self, kind: int) -> pd.DataFrame:
        raise FitError(
            "A nonlinear fit has no terms. Compare it with another: anova(reduced, fit)."
        )

    @quiet
    def lack_of_fit(self) -> HypothesisTest:
        """The F test of the model against pure error, from rows with the same predictors.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).lack_of_fit()
        Lack of fit, against pure error
        F-statistic: 1.237 on 17 and 31 DF,  p-value: 0.295
        """
        problem = self._rows.collect("`lack_of_fit`")
        return adequacy.lack_of_fit(problem, self._solution, self._bounded)

    @quiet
    def curvature(self) -> pd.DataFrame:
        """Test each numeric predictor for a pattern left in the residuals.

        Returns
        -------
        DataFrame
            By column: the lowest `power` of it, from 2 up, that the model lacks, and the t
            `statistic` and `p_value` of adding that. They are NaN where nothing can be added.

        Examples
        --------
        >>> fm.lm("Volume ~ Girth + Height", fm.datasets.load("trees")).curvature().round(3)
                power  statistic  p_value
        Girth       2      5.852    0.000
        Height      2      1.851    0.075
        """
        problem, predictors = self._rows.collect("`curvature`"), self._predictors()
        return adequacy.curvature(problem, self._solution, self._bounded, predictors)

    def _predictors(self) -> dict[str, Node]:
        """The model's numeric columns, each on the scale on which to look for curvature."""
        columns, names = self._problem.table.columns, self._model.variables
        return {name: Name(name) for name in names if isinstance(columns[name], np.ndarray)}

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
