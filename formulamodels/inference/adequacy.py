"""Whether a pattern is left in the residuals: curvature, and lack of fit against replicates."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.pandas_internals import cached_index
from formulamodels.design.polynomials import count_distinct, learn_recurrence
from formulamodels.errors import DataError, quoted
from formulamodels.formula.tree import Node
from formulamodels.inference.distributions import t_p_value
from formulamodels.inference.hypotheses import HypothesisTest, f_test
from formulamodels.problem import Problem, Solution, some_rows

MAX_POWER = 25  # far past any degree that is of use
_SPANNED = 1e-10  # a power with a smaller share of its squares left is in the model already


def curvature(
    problem: Problem, solution: Solution, residuals: Floats, predictors: Mapping[str, Node]
) -> pd.DataFrame:
    """For each predictor, the t test of adding the lowest power from 2 up that the model lacks."""
    waiting = {name: evaluate(node, problem.table) for name, node in predictors.items()}
    powers, effects = dict.fromkeys(waiting, math.nan), dict.fromkeys(waiting, math.nan)
    lower = [np.ones(len(residuals)), *(x - x.mean() for x in waiting.values())]
    has_constant, *has_line = np.isnan(_added_effects(problem, solution, lower, residuals))
    if not has_constant:  # then a line's origin matters
        has_line = [*np.isnan(_added_effects(problem, solution, [*waiting.values()], residuals))]
    # Where the model has the lower powers, an orthogonal polynomial adds what the next power does,
    # and keeps its digits whatever the origin. It also serves a curve that has no powers at all.
    is_orthogonal = {
        name: has_constant if line else not problem.model.is_linear
        for name, line in zip(waiting, has_line, strict=True)
    }
    for power in range(2, MAX_POWER + 1):
        waiting = {name: x for name, x in waiting.items() if count_distinct(x, power + 1) > power}
        if not waiting:
            break
        added = [
            learn_recurrence(x, power).polynomials(x)[-1]
            if is_orthogonal[name]
            else (x / np.abs(x).max()) ** power
            for name, x in waiting.items()
        ]
        found = _added_effects(problem, solution, added, residuals)
        for name, effect in zip(list(waiting), found, strict=True):
            if not math.isnan(effect):
                powers[name], effects[name] = power, effect
                del waiting[name]
    statistic = np.array(list(effects.values()))
    df = math.inf if problem.errors.known_sd else problem.nobs - solution.rank - 1
    if not problem.errors.known_sd:
        statistic /= np.sqrt(np.maximum(solution.rss - statistic**2, 0) / df)
    if df < 1:
        statistic[:] = np.nan
    columns = {"power": np.array(list(powers.values())), "statistic": statistic}
    index = cached_index(tuple(predictors)).view()
    return pd.DataFrame({**columns, "p_value": t_p_value(statistic, df)}, index, copy=False)


def _added_effects(
    problem: Problem, solution: Solution, added: list[Floats], residuals: Floats
) -> Floats:
    """The residuals' coordinate along what the model leaves of each column, or NaN if nothing."""
    columns, width = np.array([*added, residuals]).T, len(solution.coef) + len(added) + 1
    model, table, coef, factor = problem.model, problem.table, solution.coef, solution.cov_factor
    estimated = ~np.isnan(factor).any(axis=1)
    gradients = problem.blocks(lambda rows: model.gradient(coef, some_rows(table, rows)), width)
    blocks = problem.blocks(lambda rows: columns[rows].copy(order="K"), width)
    sums = np.zeros((len(coef), columns.shape[1]))
    for gradient, block in zip(gradients, blocks, strict=True):
        sums += gradient.T @ block
    along = factor[estimated].T @ sums[estimated]  # coordinates in the fit's orthonormal basis
    slopes = factor @ along

    def unexplained(rows: slice | Ints) -> Floats:
        return columns[rows] - model.project(coef, some_rows(table, rows), slopes)

    squares, products = np.zeros((2, columns.shape[1]))
    for left in problem.blocks(unexplained, width):
        squares += np.einsum("ij,ij->j", left, left)
        products += left[:, -1] @ left
    is_new = squares > _SPANNED * np.sum(np.square(along), axis=0)
    return np.where(is_new, products / np.sqrt(squares), np.nan)[:-1]


def lack_of_fit(problem: Problem, solution: Solution, residuals: Floats) -> HypothesisTest:
    """Test the model against a free mean for each setting of the predictors."""
    problem.errors.check_independent("The lack-of-fit test")
    table, weights = problem.table.take(problem.counted), problem.weights[problem.counted]
    residuals = residuals[problem.counted]
    settings = _settings(table, problem.model.variables)
    totals = np.bincount(settings, weights)
    means = np.bincount(settings, weights * residuals) / totals
    df_lack, df_pure = len(totals) - solution.rank, len(table) - len(totals)
    if df_lack < 1:
        raise DataError(
            f"The model has a coefficient for each of the {len(totals)} settings of its "
            "predictors, so it cannot lack fit."
        )
    if problem.errors.known_sd:
        return f_test("Lack of fit, against the known SDs", totals @ means**2, df_lack, math.inf)
    if not df_pure:
        raise DataError(
            f"No two rows have the same {quoted(problem.model.variables)}, so there are no "
            "replicates to measure pure error. `curvature()` needs none."
        )
    pure_error = weights @ (residuals - means[settings]) ** 2 / df_pure
    chi_square = totals @ means**2 / pure_error
    return f_test("Lack of fit, against pure error", chi_square, df_lack, df_pure)


def _settings(table: ModelFrame, names: tuple[str, ...]) -> Ints:
    """Number the different combinations of values in the named columns."""
    settings = np.zeros(len(table), np.int64)
    for column in map(table.columns.__getitem__, names):
        codes = column.codes if isinstance(column, Factor) else pd.factorize(column + 0.0)[0]
        settings, different = pd.factorize(settings * (codes.max() + 1) + codes)
        if len(different) == len(table):
            break
    return settings
