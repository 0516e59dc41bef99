"""The normal, Student's t and F. With infinite `df` these become the normal and chi-square."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy import special

from formulamodels.arrays import EPSILON
from formulamodels.errors import ArgumentError


def check_level(level: float) -> None:
    """Refuse a coverage that is not a probability."""
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise ArgumentError(f"`level` must lie between 0 and 1, as 0.95 does, not {level!r}.")


def critical_t(level: float, df: Any) -> Any:
    """How many standard errors a two-sided interval reaches on each side, for one df or many."""
    check_level(level)
    tail = (1 - level) / 2
    return -np.where(np.isinf(df), special.ndtri(tail), special.stdtrit(df, tail))[()]


def interval_columns(estimate: Any, stderr: Any, critical: Any) -> dict[str, Any]:
    """`estimate std_error lower upper`, for Wald's interval."""
    ends = {"lower": estimate - critical * stderr, "upper": estimate + critical * stderr}
    return {"estimate": estimate, "std_error": stderr, **ends}


def t_p_value(statistic: Any, df: Any) -> Any:
    """The two-sided p-value of a t statistic."""
    below = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(below), special.stdtr(df, below))[()]


def f_p_value(statistic: Any, df: Any, df_resid: Any) -> Any:
    """The upper tail of an F statistic."""
    if isinstance(df_resid, int | float) and math.isfinite(df_resid):
        return special.fdtrc(df, df_resid, statistic)
    chi_square_tail = special.chdtrc(df, statistic * df)
    return np.where(np.isinf(df_resid), chi_square_tail, special.fdtrc(df, df_resid, statistic))[()]


def show_p(p: float) -> str:
    """A p-value to three digits, down to where R stops."""
    if math.isnan(p):
        return "NA"
    return "< 2e-16" if p < EPSILON else f"{p:#.3g}"
