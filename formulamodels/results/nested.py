"""The extra-sum-of-squares F test of nested models, and the checks that fits can be compared."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import DataError
from formulamodels.inference.hypotheses import nested_f
from formulamodels.problem import Problem
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.report import report
from formulamodels.rows import Rows


class _Fingerprint(NamedTuple):
    """Sums of hashes of the rows' labels: alone, with their responses, and with their weights."""

    labels: int
    response: int
    weights: int


_FINGERPRINTS = weakref.WeakKeyDictionary[Rows, _Fingerprint]()


@quiet
def nested_anova(fits: Sequence[LeastSquaresFit], labels: list[str]) -> pd.DataFrame:
    """Test each fit against the one before it, on the error variance of the fullest."""
    for fit in fits[1:]:
        check_comparable(fits[0]._rows, fit._rows)
    res_df, rss = np.array([(fit.df_resid, fit.rss) for fit in fits]).T
    df, sum_sq = -np.diff(res_df, prepend=np.nan), -np.diff(rss, prepend=np.nan)
    vcov = min(fits, key=lambda fit: fit.df_resid)._plug_in
    statistic, p_value = nested_f(sum_sq, df, vcov)
    columns = {"res_df": res_df.astype(int), "rss": rss, "df": df, "sum_sq": sum_sq}
    table = pd.DataFrame(columns | {"F": statistic, "p_value": p_value}, labels)
    test = "F test" if vcov.df < np.inf else "Chi-square test, of df times F,"
    return report(table, f"{test} of each fit against the one before", lists_fits=True)


def check_comparable(first: Rows, second: Rows) -> None:
    """Refuse fits whose sums of squares do not measure the same thing."""
    check_same_response(first, second)
    if first.held is None or second.held is None:
        is_same = _fingerprint(first).weights == _fingerprint(second).weights
    else:
        is_same = first.errors.known_sd == second.errors.known_sd
        is_same &= np.allclose(_rescaling(first.held), _rescaling(second.held), rtol=1e-12, atol=0)
    if not is_same:
        remedy = "Fit both with the same."
        if first.errors.is_estimated or second.errors.is_estimated:
            remedy = 'Use test="LR", or `test` on the full fit.'
        raise DataError(f"The fits have different weights or correlations. {remedy}")


def check_same_response(first: Rows, second: Rows) -> None:
    """Refuse fits to different rows or left sides."""
    check_same_rows(first, second)
    if first.held is None or second.held is None:
        is_same = _fingerprint(first).response == _fingerprint(second).response
    else:
        is_same = np.array_equal(first.held.response, second.held.response)
    if not is_same:
        raise DataError("The fits have different responses. `fm.compare` can rank them by AIC.")


def check_same_rows(first: Rows, second: Rows) -> None:
    """Refuse fits that do not count the same rows."""
    if first.held is None or second.held is None:
        is_same = _fingerprint(first).labels == _fingerprint(second).labels
    else:
        one, other = (rows.schema.source.index[rows.schema.positions] for rows in (first, second))
        is_same = one.equals(other)
    if not is_same:
        raise DataError(
            f"The fits are on different rows ({first.nobs} and {second.nobs} of them), "
            "perhaps because of missing values. Fit both to the same rows."
        )
    if first.errors.uncertain_predictors != second.errors.uncertain_predictors:
        raise DataError(
            "The fits do not allow for errors in the same predictors, so their sums of squares "
            "cannot be compared."
        )
    if first.nobs != second.nobs:
        raise DataError("The fits have different weights: they are zero in different rows.")


def _fingerprint(rows: Rows) -> _Fingerprint:
    """What stands for rows that cannot be set side by side. It takes one pass for each fit."""
    if rows not in _FINGERPRINTS:
        _FINGERPRINTS[rows] = _Fingerprint(*rows.reduce(_hashes))
    return _FINGERPRINTS[rows]


def _hashes(problem: Problem) -> Any:
    """One partition's share of a fingerprint."""
    table, weights = problem.table, problem.weights
    index = table.source.index[table.positions[weights > 0]]
    # Known SDs and correlated errors must hash differently from the same weights without them.
    if problem.errors.known_sd:
        weights = -weights
    if not problem.errors.is_independent:
        weights = np.full(len(weights), np.nan)
    # Single precision passes over the rounding in which column summaries may differ.
    columns: list[Any] = [
        pd.Series(x[problem.counted], index, np.float32) for x in (problem.response, weights)
    ]
    return np.array([pd.util.hash_pandas_object(x).to_numpy().sum() for x in (index, *columns)])


def _rescaling(problem: Problem) -> Floats:
    """What the weights and the whitening make of one arbitrary column."""
    column = np.linspace(1, 2, len(problem.table))[:, None]
    return np.concatenate(list(problem.blocks(lambda rows: column[rows].copy(), 1)))
