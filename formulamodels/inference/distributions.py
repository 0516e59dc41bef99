"""The normal, Student's t and F. With infinite `df` these become the normal and chi-square."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy import special

from formulamodels.errors import FormulaError


def critical_t(level: float, df: float) -> float:
    """How many standard errors a two-sided interval reaches on each side."""
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise FormulaError(f"`level` must lie between 0 and 1, as 0.95 does, not {level!r}.")
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if math.isinf(df) else special.stdtrit(df, tail))


def t_p_value(statistic: Any, df: float) -> Any:
    """The two-sided p-value of a t statistic."""
    below = -np.abs(statistic)
    return 2 * (special.ndtr(below) if math.isinf(df) else special.stdtr(df, below))


def f_p_value(statistic: Any, df: Any, df_resid: float) -> Any:
    """The upper tail of an F statistic."""
    if math.isinf(df_resid):
        return special.chdtrc(df, statistic * df)
    return special.fdtrc(df, df_resid, statistic)
