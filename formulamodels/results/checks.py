"""Checks of a fit: influential rows, and patterns in the residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.errors import FitError
from formulamodels.formula.tree import Name, Node
from formulamodels.inference import adequacy
from formulamodels.inference.frames import by_input_row, columns_by_input_row
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.influence import Influence, augmented
from formulamodels.inference.prediction_error import cv_error
from formulamodels.inference.residual_tests import residual_tests
from formulamodels.results.likelihood_fit import LikelihoodFit


@dataclass(frozen=True, eq=False, repr=False)
class Checks(LikelihoodFit):
    """A fit whose residuals can be examined."""

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid .hat .cooksd`; NaN in rows that were left out.

        Parameters
        ----------
        data
            The table that was fitted. A pickled fit needs it for the columns that it did not use.

        Examples
        --------
        >>> rows = fm.lm("dist ~ speed", fm.datasets.load("cars")).augment()
        >>> rows.nlargest(1, ".cooksd").round(2)
            speed  dist  .fitted  .resid  .std_resid  .hat  .cooksd
        48     24   120     76.8    43.2        2.92  0.07     0.34
        """
        problem = self._rows.collect("`augment`")
        found = Influence(problem, self._estimate).measures()
        columns = {f".{name}": found[name] for name in ("std_resid", "hat", "cooksd")}
        return augmented(problem, self._fitted, columns, data)

    @quiet
    def influence(self) -> pd.DataFrame:
        """How much each row bears on the fit: `hat std_resid student_resid cooksd dffits`.

        These are R's `hatvalues`, `rstandard`, `rstudent`, `cooks.distance` and `dffits`, on the
        input's index. They are NaN in rows that were left out.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.influence().nlargest(1, "cooksd").round(2)
             hat  std_resid  student_resid  cooksd  dffits
        48  0.07       2.92           3.18    0.34     0.9
        """
        self._errors.check_independent("`influence`")
        estimate = self._estimate
        table: pd.DataFrame = self._rows.map(
            lambda part: columns_by_input_row(part.table, Influence(part, estimate).measures())
        )
        return table

    @quiet
    def dfbetas(self) -> pd.DataFrame:
        """How far each coefficient would fall without each row, in standard errors, as in R.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).dfbetas().loc[48].round(2).tolist()
        [-0.58, 0.77]
        """
        self._errors.check_independent("`dfbetas`")
        estimate, names = self._estimate, self._model.names
        table: pd.DataFrame = self._rows.map(
            lambda part: by_input_row(part.table, Influence(part, estimate).dfbetas(), names)
        )
        return table

    @quiet
    def check(self) -> pd.DataFrame:
        """Test what the fit assumes of its errors. A small `p_value` speaks against that.

        Returns
        -------
        DataFrame
            `statistic` and `p_value` for `Breusch-Pagan` (equal variances), `Durbin-Watson` (no
            positive correlation of neighbouring rows), `Shapiro-Wilk` (normality, up to 5,000 rows)
            and `Outlier` (the largest studentised residual, with a Bonferroni correction).

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).check().round(3)
                       statistic  p_value
        Breusch-Pagan      3.215    0.073
        Durbin-Watson      1.676    0.095
        Shapiro-Wilk       0.945    0.022
        Outlier            3.185    0.129
        """
        problem = self._rows.collect("`check`")
        self._errors.check_independent("`check`")
        if self.df_resid < 2 or self._is_exact:
            raise FitError("The fit is exact, or leaves too few residuals to check.")
        return residual_tests(problem, self._estimate)

    def _cross_validated(self, folds: Any, seed: int) -> float:
        return cv_error(self._estimate, self._rows, folds, seed)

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
        test = adequacy.lack_of_fit(problem, self._solution, self._bounded)
        return replace(test, statistic=math.nan, p_value=math.nan) if self._is_exact else test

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
        table = adequacy.curvature(problem, self._solution, self._bounded, predictors)
        return table.assign(statistic=math.nan, p_value=math.nan) if self._is_exact else table

    def _predictors(self) -> dict[str, Node]:
        """The model's numeric columns, each on the scale on which to look for curvature."""
        columns, names = self._problem.table.columns, self._model.variables
        return {name: Name(name) for name in names if isinstance(columns[name], np.ndarray)}
