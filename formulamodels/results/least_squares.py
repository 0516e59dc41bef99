"""What linear and nonlinear least-squares fits share: their predictions, both ways, and means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import quiet
from formulamodels.data.sample import PerRow
from formulamodels.errors import FitError
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, names_in
from formulamodels.inference import inverse_prediction as inverse
from formulamodels.inference import prediction
from formulamodels.inference.effective_dose import effective_doses
from formulamodels.inference.marginal_means import column_names, marginal_means
from formulamodels.results.checks import Checks
from formulamodels.results.coefficients import CoefficientInference
from formulamodels.results.report import report


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresFit(CoefficientInference, Checks):
    """A fit with standard errors, tests and checks, whose predictions have intervals."""

    @overload
    def predict(
        self,
        new: Any = None,
        interval: None = None,
        *,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
        se: Literal[False] = False,
    ) -> pd.Series[float]: ...

    @overload
    def predict(
        self,
        new: Any = None,
        interval: Literal["confidence", "prediction"] | None = ...,
        level: float = 0.95,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
        se: bool = False,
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
        se: bool = False,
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
        se
            Add the `std_error` of the curve, which leaves out the error of a new observation.

        Returns
        -------
        Series or DataFrame
            On the index of `new`; with `se` and an interval, `fit std_error lower upper`.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.predict({"speed": [20]}, interval="prediction").round(2)
             fit  lower  upper
        0  61.07   29.6  92.54
        """
        request = prediction.Request(interval, level, weights, sd, back_transform, se)
        values: pd.Series[float] | pd.DataFrame = self._predictor.predict(new, request)
        return values

    @quiet
    def inverse_predict(
        self,
        y: ArrayLike,
        variable: str | None = None,
        replicates: ArrayLike = 1,
        *,
        level: float = 0.95,
        at: Mapping[str, Any] | None = None,
        weights: ArrayLike | None = None,
        sd: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Find the predictor value behind each reading: `estimate std_error lower upper range`.

        Parameters
        ----------
        y
            One reading or several, of the response column, before any transformation of it.
        variable
            The predictor to solve for. It may be left out if the model has just one.
        replicates
            How many measurements each reading is the mean of: one number, or one for each.
            With `np.inf` a reading has no error, and is a value of the curve itself.
        level
            The coverage. The interval holds the values whose prediction interval has the reading.
        at
            The values of the model's other columns.
        weights, sd
            The readings' own, where a weighted fit cannot work them out.

        Returns
        -------
        DataFrame
            A row for each reading; NaN where the curve never gets there. `range` says whether the
            value is `below`, `within` or `above` those that were fitted, the standards.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).inverse_predict(50, "speed").round(1)
              estimate  std_error  lower  upper   range
        50.0      17.2        4.0    9.1   25.4  within
        """
        readings = inverse.Readings(y, replicates, prediction.read_at(at), weights, sd)
        return inverse.inverse_predict(self._predictor, variable, readings, level)

    @quiet
    def effective_dose(
        self,
        percent: ArrayLike = 50,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        method: str = "delta",
    ) -> pd.DataFrame:
        """Find where the curve has gone some percentage of the way from its start to its limit.

        The start is its value at 0. A predictor with negative values is taken for a log dose, and
        starts at minus infinity. With a left side such as `log(y)`, the percentage is of `y`.

        Parameters
        ----------
        percent
            One number between 0 and 100, or several.
        variable
            The column of doses. It may be left out if the model has just one numeric column.
        at
            The values of the model's other columns. A factor that is left out gives a row for each
            of its levels.
        level, method
            As for `derive`, whose columns the result has.

        Examples
        --------
        >>> fit = fm.nls("rate ~ Vm*conc/(K[state] + conc)", fm.datasets.load("Puromycin"))
        >>> fit.effective_dose(50).round(3)
                         estimate  std_error  lower  upper
        ED50[treated]       0.048      0.009  0.030  0.066
        ED50[untreated]     0.089      0.014  0.058  0.119
        """
        return self._derived(effective_doses(self._predictor, percent, variable, at), level, method)

    @quiet
    def means(
        self,
        factor: str | Sequence[str],
        at: Mapping[str, Any] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        back_transform: bool | str = False,
    ) -> pd.DataFrame:
        """Estimate the marginal mean at each level: `estimate std_error lower upper`.

        As in R's emmeans, the model is averaged over the levels of the other factors, with equal
        weights, and with each covariate at its mean. Means are on the scale of the left side, or
        for `glm` of the link.

        Parameters
        ----------
        factor, by
            A column, or several. There is a row for each combination of their levels.
        at
            Other values for some columns, one or several each: `{"dose": [1, 2]}`.
        level
            The coverage of each interval.
        back_transform
            True, or `"median"`, undoes that transformation or link, as emmeans does with
            `type = "response"`.

        Examples
        --------
        >>> fm.lm("breaks ~ wool + tension", fm.datasets.load("warpbreaks")).means("wool").round(2)
              estimate  std_error  lower  upper
        wool
        A        31.04       2.24  26.55  35.53
        B        25.26       2.24  20.77  29.75
        """
        names = [*column_names(factor, self._predictor), *column_names(by, self._predictor)]
        table = marginal_means(self._predictor, names, at).table(level, back_transform)
        return table if back_transform else self._with_scale(table)

    @quiet
    def pairwise(
        self,
        factor: str | Sequence[str],
        adjust: str = "tukey",
        *,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Compare each pair of marginal means: `estimate std_error lower upper p_value`.

        Parameters
        ----------
        factor, at, level
            As for `means`.
        adjust
            How intervals and p-values allow for the number of pairs: `"tukey"`, `"bonferroni"`,
            `"sidak"`, `"scheffe"` or `"none"`. `"holm"` and `"fdr"` have Bonferroni's intervals.
        by
            Compare within each level of this column, and adjust within each.

        Examples
        --------
        >>> fm.lm("weight ~ group", fm.datasets.load("PlantGrowth")).pairwise("group").round(3)
                     estimate  std_error  lower  upper  p_value
        contrast
        ctrl - trt1     0.371      0.279 -0.320  1.062    0.391
        ctrl - trt2    -0.494      0.279 -1.185  0.197    0.198
        trt1 - trt2    -0.865      0.279 -1.556 -0.174    0.012
        """
        names, within = column_names(factor, self._predictor), column_names(by, self._predictor)
        means = marginal_means(self._predictor, [*names, *within] if names else [], at)
        return self._with_scale(means.differences(within, level, adjust))

    def _with_scale(self, table: pd.DataFrame) -> pd.DataFrame:
        """Say so above a table that is not on the scale of the response."""
        left = self._estimate.left
        if self._model.linear_part is not self._model:
            return report(table, "On the scale of the link")
        if isinstance(left, Call):
            return report(table, f"On the scale of {as_written(left)}")
        return table

    @property
    def _has_response(self) -> bool:
        """Whether the left side reads a column that the right side does not."""
        return bool(names_in(self._estimate.left).keys() - {*self._model.variables})

    @property
    def _has_own_sds(self) -> bool:
        """Whether it has several responses, and estimates the SD of each."""
        return False

    def _as_candidate(self) -> tuple[LeastSquaresFit, int]:
        return self, 0

    def _term_anova(self, kind: int) -> pd.DataFrame:
        raise FitError(
            "A nonlinear fit has no terms. Compare it with another: anova(reduced, fit)."
        )
