"""Checks of a fit: influential rows, and patterns in the residuals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.formula.tree import Name, Node
from formulamodels.inference import adequacy
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.influence import augmented, influence
from formulamodels.results.likelihood_fit import LikelihoodFit


@dataclass(frozen=True, eq=False, repr=False)
class Checks(LikelihoodFit):
    """A fit whose residuals can be examined."""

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
