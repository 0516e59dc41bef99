"""Fits side by side by their likelihoods: the ratio test, and information criteria."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from formulamodels.arrays import Floats, quiet
from formulamodels.autodiff.numeric import value_and_gradient
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import DataError, FitError
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Name, names_in
from formulamodels.inference.back_transform import response_of
from formulamodels.problem import Problem, row_slices
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.nested import check_same_response, check_same_rows
from formulamodels.results.report import report
from formulamodels.results.statistics import aic, aicc, bic
from formulamodels.rows import HeldRows

_ROUNDING = 1e-6  # in a log-likelihood that was maximised by iteration


@quiet
def likelihood_ratio(fits: Sequence[LeastSquaresFit], labels: list[str]) -> pd.DataFrame:
    """Test each fit against the one before it."""
    for fit in fits:
        check_same_response(fits[0]._rows, fit._rows)
        if not fit._errors.maximises_likelihood:
            raise FitError(
                "var_model and var_replicates do not maximise the likelihood, so its ratio has no "
                "known distribution. Use var_power, var_exp or var_ident, or fm.compare."
            )
    # A fit with nothing estimated but sigma has both likelihoods.
    methods = {fit._errors.restricted for fit in fits if fit._errors.count}
    restricted = True in (methods or {fit._errors.restricted for fit in fits})
    if len(methods) > 1 or (restricted and not all(_same_terms(fits[0], fit) for fit in fits)):
        raise FitError(
            "REML likelihoods can be compared only with each other, and only if the mean models "
            'are the same. Fit with method="ML", or use fm.compare.'
        )
    logliks = np.array([fit._loglik(restricted) for fit in fits])
    counts = np.array([fit._parameter_count for fit in fits])
    table = _criteria(labels, logliks, counts, fits[0].df_resid if restricted else fits[0].nobs)
    df = np.diff(counts, prepend=np.nan)
    statistic = np.where(df == 0, np.nan, 2 * np.diff(logliks, prepend=np.nan) * np.sign(df))
    # A larger model that fits worse by more than rounding does not contain the smaller.
    statistic = np.where(statistic < -_ROUNDING, np.nan, np.maximum(statistic, 0))
    table = table.assign(LR=statistic, p_value=special.chdtrc(np.abs(df), statistic))
    method = "REML" if restricted else "ML"
    return report(table, f"Likelihood ratio ({method}) of each fit to the one before", True)


@quiet
def information_criteria(
    fits: Sequence[LeastSquaresFit], labels: list[str], extra: Sequence[int], criterion: str
) -> pd.DataFrame:
    """Rank fits by ML on the untransformed response. Each has `extra` parameters of its own."""
    for fit in fits:
        check_same_rows(fits[0]._rows, fit._rows)
    if len({fit._errors.is_discrete for fit in fits}) > 1:
        raise FitError(
            "The likelihood of counts is a probability, and that of measurements is a density, so "
            "AIC cannot rank one against the other."
        )
    responses, jacobians = zip(*(fit._rows.reduce(_untransformed) for fit in fits), strict=True)
    if len({int(response) % 2**64 for response in responses}) > 1:
        raise DataError("The fits have different response columns, so no likelihood ranks them.")
    logliks = np.array([by_ml(fit)._loglik(False) for fit in fits]) + jacobians
    counts = np.array([fit._parameter_count for fit in fits]) + extra
    table = _criteria(labels, logliks, counts, fits[0].nobs)
    if criterion == "aicc":
        table["aicc"] = aicc(logliks, counts, fits[0].nobs)
    values = table[criterion].to_numpy()
    delta = np.where(values == values.min(), 0, values - values.min())
    table = table.assign(**{f"delta_{criterion}": delta, "weight": special.softmax(-delta / 2)})
    return report(table, "", lists_fits=True)


def _criteria(labels: list[str], logliks: Floats, counts: Floats, rows: int) -> pd.DataFrame:
    criteria = {"aic": aic(logliks, counts), "bic": bic(logliks, counts, rows)}
    return pd.DataFrame({"df": counts, "loglik": logliks, **criteria}, labels)


def by_ml(fit: LeastSquaresFit) -> LeastSquaresFit:
    """The same fit by maximum likelihood, if REML has changed its estimates."""
    if not (fit._errors.restricted and fit._errors.count):
        return fit
    errors = replace(fit._problem.errors, restricted=False)
    problem, solution = errors.refit(replace(fit._problem, errors=errors), fit._solution)
    return fit._with_solution(HeldRows(problem), solution)


def _same_terms(first: LeastSquaresFit, second: LeastSquaresFit) -> bool:
    """Whether two designs have the same columns, in any order, and the same offset."""
    if not (first._model.is_linear and second._model.is_linear):
        return False
    # Equal columns have equal products with a random vector, and others almost surely do not.
    marks, sums = np.random.default_rng(0).random(len(first._problem.table)), []
    for fit in first, second:
        model, table, zero = fit._model, fit._problem.table, np.zeros(len(fit._estimates))
        slices = row_slices(len(table), len(zero))
        parts = [marks[rows] @ model.gradient(zero, table.take(rows)) for rows in slices]
        kept = np.sum(parts, axis=0)[~np.isnan(fit._estimates)]
        sums.append(np.append(np.sort(kept), marks @ model.mean(zero, table)))
    return len(sums[0]) == len(sums[1]) and np.allclose(sums[0], sums[1], rtol=1e-10, atol=0)


def _untransformed(problem: Problem) -> tuple[int, float]:
    """A hash of the response column, and the log Jacobian of the left side. Partitions add up."""
    left, table = problem.left, problem.table.take(problem.counted)
    is_stacked = any(table.source.find(name) is None for name in names_in(left))
    if left is None or isinstance(left, Name) or is_stacked or problem.errors.is_discrete:
        return _hashed(problem.response[problem.counted], table), 0.0
    response = response_of(left, problem.model)
    values = {name: as_numbers(name, table.columns[name]) for name in names_in(left)}
    slopes = np.broadcast_to(value_and_gradient(left, values)[1][response], len(table))
    faulty = ~np.isfinite(np.log(np.abs(slopes))) | (slopes * np.median(slopes) < 0)
    if faulty.any():
        raise DataError(
            f"The slope of `{as_written(left)}` is zero, infinite or reversed in "
            f"{table.rows_where(faulty)}, so the fit gives `{response}` itself no likelihood. "
            "Shift the response, or leave the rows out of every fit."
        )
    return _hashed(values[response], table), float(np.log(np.abs(slopes)).sum())


def _hashed(values: Floats, table: ModelFrame) -> int:
    labelled = pd.Series(values + 0.0, table.source.index[table.positions])
    return int(pd.util.hash_pandas_object(labelled).to_numpy().sum())
