"""The F test of reduced against full models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import DataError
from formulamodels.inference.distributions import f_p_value
from formulamodels.problem import Problem
from formulamodels.results.lazy import checked_in_partitions
from formulamodels.results.least_squares import LeastSquaresFit


@quiet
def nested_anova(fits: Sequence[LeastSquaresFit]) -> pd.DataFrame:
    """Test each fit against the one before it, on the error variance of the fullest."""
    for fit in fits[1:]:
        check_comparable(fits[0]._problem, fit._problem)
    res_df, rss = np.array([(fit.df_resid, fit.rss) for fit in fits]).T
    df, sum_sq = -np.diff(res_df, prepend=np.nan), -np.diff(rss, prepend=np.nan)
    fullest = min(fits, key=lambda fit: fit.df_resid)
    statistic = sum_sq / df / fullest._scale**2
    statistic[(df == 0) | (statistic < 0)] = np.nan
    columns = {
        "res_df": res_df.astype(int),
        "rss": rss,
        "df": df,
        "sum_sq": sum_sq,
        "F": statistic,
        "p_value": f_p_value(statistic, np.abs(df), fullest._df),
    }
    return pd.DataFrame(columns, index=[fit.formula for fit in fits])


def check_comparable(first: Problem, second: Problem) -> None:
    """Refuse fits whose sums of squares do not measure the same thing."""
    if checked_in_partitions(first, second, aspects=3):
        return
    check_same_response(first, second)
    one, other = map(_rescaling, (first, second))
    if first.errors.known_sd != second.errors.known_sd or not np.allclose(
        one, other, rtol=1e-12, atol=0
    ):
        estimated = first.errors.is_estimated or second.errors.is_estimated
        remedy = (
            'Use test="LR", or `test` on the full fit.' if estimated else "Fit both with the same."
        )
        raise DataError(f"The fits have different weights or correlations. {remedy}")


def check_same_response(first: Problem, second: Problem) -> None:
    """Refuse fits to different rows or left sides."""
    if checked_in_partitions(first, second, aspects=2):
        return
    check_same_rows(first, second)
    if not np.array_equal(first.response, second.response):
        raise DataError("The fits have different responses. `fm.compare` can rank them by AIC.")


def check_same_rows(first: Problem, second: Problem) -> None:
    """Refuse fits that do not count the same rows."""
    if checked_in_partitions(first, second, aspects=1):
        return
    labels = [problem.table.source.index[problem.table.positions] for problem in (first, second)]
    if not labels[0].equals(labels[1]):
        raise DataError(
            f"The fits are on different rows ({len(labels[0])} and {len(labels[1])} of them), "
            "perhaps because of missing values. Fit both to the same rows."
        )
    if first.nobs != second.nobs:
        raise DataError("The fits have different weights: they are zero in different rows.")


def _rescaling(problem: Problem) -> Floats:
    """What the weights and the whitening make of one arbitrary column."""
    column = np.linspace(1, 2, len(problem.table))[:, None]
    return np.concatenate(list(problem.blocks(lambda rows: column[rows].copy(), 1)))
