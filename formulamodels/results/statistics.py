"""The statistics of a fit, by R's definitions. Each takes numbers, or arrays for many groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from formulamodels.arrays import Floats, quiet
from formulamodels.inference.distributions import t_p_value


def _share(part: Any, whole: Any) -> Any:
    """A quotient, or NaN where the statistic does not exist."""
    return part / np.where(whole > 0, whole, np.nan)


def r_squared(explained: Any, rss: Any) -> Any:
    """The share of the response's sum of squares that the model explains."""
    return _share(explained, explained + rss)


def adjusted_r_squared(r2: Any, total_df: Any, df_resid: Any) -> Any:
    """R squared, adjusted for the number of coefficients."""
    return 1 - (1 - r2) * _share(total_df, df_resid)


def aic(loglik: Any, count: Any) -> Any:
    """Akaike's information criterion, for `count` estimated parameters."""
    return 2 * count - 2 * loglik


def aicc(loglik: Any, count: Any, nobs: Any) -> Any:
    """AIC with Hurvich and Tsai's (1989) correction. With too few rows for it, it is infinite."""
    return aic(loglik, count) + 2 * count * (count + 1) / np.maximum(nobs - count - 1.0, 0)


def bic(loglik: Any, count: Any, nobs: Any) -> Any:
    """The Bayesian information criterion."""
    return np.log(np.maximum(nobs, 1)) * count - 2 * loglik


@quiet
def tidy_columns(coef: Floats, stderr: Floats, df: Any) -> dict[str, Floats]:
    """The columns of `tidy`. Where `df` is None, tests do not hold, and their columns are NaN."""
    statistic = coef / (np.nan if df is None else stderr)
    p_value = t_p_value(statistic, np.nan if df is None else df)
    return {"estimate": coef, "std_error": stderr, "statistic": statistic, "p_value": p_value}
