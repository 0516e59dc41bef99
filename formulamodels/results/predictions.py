"""What a fit says of new rows: predictions both ways, effective doses and marginal means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import quiet
from formulamodels.data.sample import PerRow
from formulamodels.inference import inverse_prediction as inverse
from formulamodels.inference import prediction
from formulamodels.results.coefficients import CoefficientInference


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(CoefficientInference):
    """A fit whose predictions have intervals."""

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
