"""Analysis of variance."""

from __future__ import annotations

import pandas as pd

from formulamodels.errors import FitError, FormulaError, check_choice
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.linear import LinearFit
from formulamodels.results.nested import nested_anova
from formulamodels.results.sums_of_squares import term_anova


def anova(*fits: LeastSquaresFit, type: int = 1, test: str = "F") -> pd.DataFrame:
    """Test the terms of one linear fit, or each of several nested fits against the one before.

    Parameters
    ----------
    *fits
        One linear fit; or linear and nonlinear fits to the same rows, response and weights.
    type
        For one fit. Each term is tested after the terms before it (1), after all that do not
        contain it (2), or after all others, with factors coded to sum to zero (3).
    test
        `"F"`.

    Returns
    -------
    DataFrame
        For one fit, `df sum_sq mean_sq F p_value` by term and for `Residuals`. For several, a row
        each of `res_df rss df sum_sq F p_value`.

    Examples
    --------
    >>> plants = fm.datasets.load("PlantGrowth")
    >>> fm.anova(fm.lm("weight ~ group", plants)).round(3)
               df  sum_sq  mean_sq      F  p_value
    group       2   3.766    1.883  4.846    0.016
    Residuals  27  10.492    0.389    NaN      NaN
    """
    check_choice("type", type, [1, 2, 3])
    check_choice("test", test, ["F"])
    if not fits or not all(isinstance(fit, LeastSquaresFit) for fit in fits):
        raise FormulaError(
            "`anova` takes least-squares fits, as in anova(fit, type=2) or anova(reduced, full). "
            "Its tests do not hold for penalised fits."
        )
    if len(fits) > 1:
        if type != 1:
            raise FormulaError("`type` is for the terms of one fit. Leave it out to compare fits.")
        return nested_anova(fits)
    if not isinstance(fits[0], LinearFit):
        raise FitError(
            "A nonlinear fit has no terms. Compare it with another: anova(reduced, fit)."
        )
    return term_anova(fits[0], type)
