"""What linear and nonlinear least-squares fits share: standard errors and all that follows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import Floats, lengths, quiet
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import is_dask
from formulamodels.data.sample import PerRow
from formulamodels.errors import check_choice
from formulamodels.formula.tree import Name, Node, Number
from formulamodels.inference import adequacy, hypotheses, prediction
from formulamodels.inference import bootstrap as resampling
from formulamodels.inference import inverse_prediction as inverse
from formulamodels.inference.distributions import critical_t, t_p_value
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.influence import SANDWICHES, Sandwich, augmented, influence, sandwich
from formulamodels.results.errors import ErrorsFit
from formulamodels.results.lazy import predict_lazily
from formulamodels.results.summary import SIGNIFICANCE_CODES, Grid, coefficient_grid

Kind = TypeVar("Kind", bound="LeastSquaresFit")  # not `Self`, for the reason that `Fit` gives


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresFit(ErrorsFit):
    """A fit with standard errors, intervals and tests."""

    _sandwich: Sandwich | None = field(default=None, kw_only=True)

    @property
    def _cov_factor(self) -> Floats:
        """The covariance is this times its transpose."""
        cov_factor = self._solution.cov_factor
        return (
            cov_factor * self._scale
            if self._sandwich is None
            else cov_factor @ self._sandwich.middle
        )

    @property
    def _stderr(self) -> Floats:
        cov_factor, scale = (
            (self._cov_factor, 1.0) if self._sandwich else (self._solution.cov_factor, self._scale)
        )
        return (
            lengths(cov_factor, scale=scale)
            if cov_factor.size
            else np.full(len(cov_factor), np.nan)
        )

    @property
    def stderr(self) -> pd.Series[float]:
        """The standard errors, by name."""
        return self._by_name(self._stderr)

    @property
    @quiet
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        cov_factor, names = self._cov_factor, list(self._problem.model.names)
        return pd.DataFrame(
            cov_factor @ cov_factor.T if cov_factor.size else np.nan, index=names, columns=names
        )

    @quiet
    def tidy(self) -> pd.DataFrame:
        """A row for each coefficient: `term estimate std_error statistic p_value`."""
        stderr = self._stderr
        statistic = self._estimates / stderr
        return pd.DataFrame(
            {
                "term": self._problem.model.names,
                "estimate": self._estimates,
                "std_error": stderr,
                "statistic": statistic,
                "p_value": t_p_value(statistic, self._df),
            }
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
        reach, ends = critical_t(level, self._df), None
        if method == "bootstrap":
            ends = resampling.percentile_interval(self.bootstrap().to_numpy(), reach)
        elif method != "wald":
            ends = self._profile_interval(reach, required=method == "profile")
        if ends is None:
            ends = self._estimates[:, None] + np.outer(self._stderr, [-reach, reach])
        return pd.DataFrame(ends, list(self._problem.model.names), ["lower", "upper"])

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
        draws = resampling.bootstrap(self._problem, self._solution, self._fitted, n, kind, seed)
        return pd.DataFrame(draws, columns=list(self._problem.model.names))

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
        uncertainty = self._uncertainty(level)
        readings = inverse.Readings(y, replicates, {} if at is None else at, weights, sd)
        return inverse.inverse_predict(
            self._problem, self._estimates, uncertainty, variable, readings
        )

    def _uncertainty(self, level: float) -> prediction.Uncertainty:
        return prediction.Uncertainty(self._cov_factor, self._noise, critical_t(level, self._df))

    def _profile_interval(self, reach: float, required: bool) -> Floats | None:
        """The ends where the profile t statistic is `reach`, or None if they are Wald's."""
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
        if is_dask(new):
            options = {"weights": weights, "sd": sd, "back_transform": back_transform}
            return predict_lazily(self, new, interval=interval, level=level, **options)  # type: ignore[no-any-return]
        request = prediction.Request(interval, weights, sd, back_transform)
        request.check()
        uncertainty = self._uncertainty(level)
        table = prediction.rows_to_predict(self._problem, new)
        table = table if new is None else self._predictable(table)
        return prediction.predict(self._problem, self._estimates, uncertainty, table, request)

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
        columns = influence(self._problem, self._solution, self._residuals, self._noise)
        if not self._errors.has_likelihood:
            # A row can pull a robust fit only as hard as its bounded residual.
            bounded = influence(self._problem, self._solution, self._bounded, self._scale)
            columns[".cooksd"] = bounded[".cooksd"]
        return augmented(self._problem, self._fitted, columns)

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
        return hypotheses.wald_test(equations, self._named_estimates(), self._df)

    @quiet
    def derive(self, *expressions: str, level: float = 0.95) -> pd.DataFrame:
        """Functions of the coefficients, by the delta method: `estimate std_error lower upper`.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).derive("-(Intercept)/speed").round(2)
                            estimate  std_error  lower  upper
        -(Intercept)/speed      4.47       1.28    1.9   7.04
        """
        estimates, reach = self._named_estimates(), critical_t(level, self._df)
        return pd.DataFrame(hypotheses.derive(expressions, estimates, reach), list(expressions))

    def _named_estimates(self) -> hypotheses.Estimates:
        names = self._problem.model.names
        return hypotheses.Estimates(names, self._estimates, self._cov_factor, self._constants)

    @property
    def _constants(self) -> dict[str, Number]:
        """The values that were held, by name."""
        return {}

    @quiet
    def with_vcov(self: Kind, kind: str = "HC3") -> Kind:
        """The same fit with a sandwich covariance, which holds under unequal variances.

        Parameters
        ----------
        kind
            `"HC0"`, `"HC1"`, `"HC2"` or `"HC3"`, as in R's package sandwich.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.with_vcov("HC3").stderr.round(3).tolist()
        [5.932, 0.428]
        """
        check_choice("kind", kind, SANDWICHES)
        self._refuse_if_robust("A sandwich covariance", 'Use bootstrap(kind="case").')
        robust = sandwich(self._problem, self._solution, self._residuals, kind)
        return replace(self, _sandwich=robust)

    def _dressed(self: Kind, refit: Kind) -> Kind:
        return refit.with_vcov(self._sandwich.kind) if self._sandwich else refit

    @quiet
    def lack_of_fit(self) -> HypothesisTest:
        """The F test of the model against pure error, from rows with the same predictors.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).lack_of_fit()
        Lack of fit, against pure error
        F-statistic: 1.237 on 17 and 31 DF,  p-value: 0.295
        """
        return adequacy.lack_of_fit(self._problem, self._solution, self._bounded)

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
        problem, predictors = self._problem, self._predictors()
        return adequacy.curvature(problem, self._solution, self._bounded, predictors)

    def _predictors(self) -> dict[str, Node]:
        """The model's numeric columns, each on the scale on which to look for curvature."""
        columns, names = self._problem.table.columns, self._problem.model.variables
        return {name: Name(name) for name in names if isinstance(columns[name], np.ndarray)}

    def _predictable(self, table: ModelFrame) -> ModelFrame:
        """Those of the new rows that the fit can predict."""
        return table

    @quiet
    def _coefficient_parts(self) -> list[str | Grid]:
        """The table of estimates, for the summary."""
        stderr = self._stderr
        p_values = t_p_value(self._estimates / stderr, self._df)
        letter = "z" if self._errors.known_sd else "t"
        grid = coefficient_grid(
            self._problem.model.names, self._estimates, stderr, p_values, letter
        )
        return [grid, SIGNIFICANCE_CODES] if (p_values < 0.1).any() else [grid]

    def _error_notes(self) -> list[str]:
        """The size of the errors, for the summary."""
        robust = (
            [f"Standard errors and tests: {self._sandwich.kind} sandwich"] if self._sandwich else []
        )
        return [*super()._error_notes(), *robust]
