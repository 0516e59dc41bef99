"""Predictions, with confidence and prediction intervals."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.expressions import evaluate
from formulamodels.data.sample import PerRow, checked_weights, read_sample
from formulamodels.data.source import snapshot
from formulamodels.data.table import Table
from formulamodels.errors import DataError, FormulaError, check_choice
from formulamodels.estimation.problem import Problem, row_slices
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import names_in


class Uncertainty(NamedTuple):
    """The covariance's root, the SD of an error with weight 1, and the interval's reach in SDs."""

    root: Floats
    scale: float
    reach: float


def rows_to_predict(problem: Problem, new: Any) -> Table:
    """The new rows that have all that the model reads, or else the rows of the fit."""
    return problem.table if new is None else problem.table.read_alike(new, problem.model.variables)


@quiet
def predict(
    problem: Problem,
    coef: Floats,
    uncertainty: Uncertainty,
    new: Any,
    interval: str | None,
    weights: PerRow | None,
    sd: PerRow | None,
) -> pd.Series[float] | pd.DataFrame:
    """The model's values, and the interval that is asked for."""
    check_choice("interval", interval, [None, "confidence", "prediction"])
    if interval != "prediction" and (weights is not None or sd is not None):
        raise FormulaError('`weights` and `sd` matter only with interval="prediction".')
    table = rows_to_predict(problem, new)
    mean = problem.model.mean(coef, table)
    if interval is None:
        return table.spread(mean, "fit")
    spread = curve_stderr(problem, coef, uncertainty.root, table)
    if interval == "prediction":
        spread = np.hypot(spread, _noise(problem, table, uncertainty.scale, weights, sd))
    reach = uncertainty.reach * spread
    ends = {"fit": mean, "lower": mean - reach, "upper": mean + reach}
    return pd.DataFrame({name: table.spread(values) for name, values in ends.items()})


def curve_stderr(problem: Problem, coef: Floats, root: Floats, table: Table) -> Floats:
    """The standard error of the model's value in each row, by the delta method."""
    estimated = ~np.isnan(root).any(axis=1)
    stderr = np.full(len(table), np.nan)
    for rows in row_slices(len(table), len(coef)) if estimated.any() else []:
        gradient = problem.model.gradient(coef, table.take(rows))
        product = (gradient if estimated.all() else gradient[:, estimated]) @ root[estimated]
        stderr[rows] = np.sqrt(np.einsum("ij,ij->i", product, product))
    return stderr


def _noise(
    problem: Problem, table: Table, scale: float, weights: PerRow | None, sd: PerRow | None
) -> Floats | float:
    """The SD of a new observation in each row."""
    own = problem.weights
    if weights is not None or sd is not None:
        sample = read_sample(snapshot(table.source), [], weights=weights, sd=sd)
        assert sample.weights is not None
        values = sample.table.spread(sample.weights.values).to_numpy()[table.positions]
        return (1.0 if sd is not None else scale) / np.sqrt(values)
    if own is None:
        return scale
    if table is problem.table:
        return scale / np.sqrt(own.values)
    argument, needed = "sd" if own.known_sd else "weights", names_in(own.rule)
    if own.rule is None or not needed.keys() <= table.source.positions.keys():
        columns = f", or the columns of `{as_written(own.rule)}`" if own.rule else ""
        raise DataError(
            "The fit is weighted, so a prediction interval needs each new row's own variance. "
            f"Give `{argument}=`{columns}."
        )
    rows = problem.table.read_alike(table.source, needed)
    values = checked_weights(evaluate(own.rule, rows), own.known_sd, rows)
    return scale / np.sqrt(rows.spread(values).to_numpy()[table.positions])
