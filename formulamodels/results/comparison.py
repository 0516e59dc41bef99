"""Analysis of variance, and other comparisons of fits."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

import pandas as pd

from formulamodels.errors import ArgumentError, FitError, check_choice
from formulamodels.inference.influence import SANDWICHES
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.likelihoods import information_criteria, likelihood_ratio
from formulamodels.results.nested import nested_anova


def anova(*fits: LeastSquaresFit, type: int = 1, test: str | None = None) -> pd.DataFrame:
    """Test the terms of one linear fit, or each of several nested fits against the one before.

    Parameters
    ----------
    *fits
        One linear fit; or linear and nonlinear fits to the same rows, response and weights.
    type
        For one fit. Each term is tested after the terms before it (1), after all that do not
        contain it (2), or after all others, with factors coded to sum to zero (3).
    test
        `"F"`, or `"LR"` for the likelihood ratio, which also compares variance models and
        correlations. Fits by REML must then have the same mean model. The default is `"F"`,
        unless a fit has random effects.

    Returns
    -------
    DataFrame
        For one fit, `df sum_sq mean_sq F p_value` by term and for `Residuals`. For several, a row
        each of `res_df rss df sum_sq F p_value`, or of `df loglik aic bic LR p_value`.

    Examples
    --------
    >>> plants = fm.datasets.load("PlantGrowth")
    >>> fm.anova(fm.lm("weight ~ group", plants)).round(3)
               df  sum_sq  mean_sq      F  p_value
    group       2   3.766    1.883  4.846    0.016
    Residuals  27  10.492    0.389    NaN      NaN
    """
    check_choice("type", type, [1, 2, 3])
    check_choice("test", test, [None, "F", "LR"])
    if not fits or not all(isinstance(fit, LeastSquaresFit) for fit in fits):
        raise ArgumentError(
            "`anova` takes least-squares fits, as in anova(fit, type=2) or anova(reduced, full). "
            "Its tests do not hold for penalised fits."
        )
    if len(fits) > 1:
        if type != 1:
            raise ArgumentError("`type` is for the terms of one fit. Leave it out to compare fits.")
        if any(fit._vcov_kind in SANDWICHES or not fit._errors.has_likelihood for fit in fits):
            raise FitError(
                "These tests take no account of a sandwich covariance or a robust loss. Compare "
                "the plain fits, or use `test` on the full one."
            )
        has_f_test = all(fit._errors.has_f_test for fit in fits)
        if test == "F" and not has_f_test:
            raise FitError('Fits with random effects have no F test of each other. Use test="LR".')
        return nested_anova(fits) if has_f_test and test != "LR" else likelihood_ratio(fits)
    if test == "LR":
        raise ArgumentError('test="LR" compares fits, as in anova(reduced, full, test="LR").')
    return fits[0]._term_anova(type)


@runtime_checkable
class Candidate(Protocol):
    """What `compare` can rank."""

    def _as_candidate(self) -> tuple[LeastSquaresFit, int]:
        """A fit with a likelihood, and how many more parameters were estimated to choose it."""


def compare(*fits: Candidate) -> pd.DataFrame:
    """Rank fits to the same rows by AIC, whether or not they are nested.

    Likelihoods are those of the untransformed response, so `log(y) ~` can stand beside `y ~`.
    Fits by REML are made again by ML. A result of `boxcox` pays for its lambda.

    Returns
    -------
    DataFrame
        A row for each fit, in the order given: `df loglik aic bic delta_aic weight`. The last
        are Akaike's weights, which sum to 1.

    Examples
    --------
    >>> cars = fm.datasets.load("cars")
    >>> fm.compare(fm.lm("dist ~ speed", cars), fm.lm("sqrt(dist) ~ speed", cars)).round(2)
                        df  loglik     aic     bic  delta_aic  weight
    dist ~ speed         3 -206.58  419.16  424.89      17.44     0.0
    sqrt(dist) ~ speed   3 -197.86  401.71  407.45       0.00     1.0
    """
    if not fits or not all(isinstance(fit, Candidate) for fit in fits):
        raise ArgumentError(
            "`compare` takes least-squares fits, as in compare(first, second). Penalised fits "
            "have no likelihood."
        )
    plain, extra = zip(*(fit._as_candidate() for fit in fits), strict=True)
    return information_criteria(plain, extra)
