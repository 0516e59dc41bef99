"""Predictions, with confidence and prediction intervals."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.errors import DataError, FormulaError, check_choice, quoted
from formulamodels.formula.tree import Name
from formulamodels.inference.back_transform import inverse_of, smeared
from formulamodels.problem import Problem, row_slices


class Uncertainty(NamedTuple):
    """The covariance's root, the SD of an error with weight 1, and the interval's reach in SDs."""

    cov_factor: Floats
    scale: float
    reach: float


class Request(NamedTuple):
    """The options of `predict`."""

    interval: str | None
    weights: PerRow | None
    sd: PerRow | None
    back_transform: str | None

    @property
    def needs_noise(self) -> bool:
        """Whether the answer depends on the size of each new row's error."""
        return self.interval == "prediction" or self.back_transform == "mean"

    def check(self) -> None:
        """Refuse options that are unknown, or would do nothing."""
        check_choice("interval", self.interval, [None, "confidence", "prediction"])
        check_choice("back_transform", self.back_transform, [None, "median", "mean"])
        if not self.needs_noise and (self.weights is not None or self.sd is not None):
            raise FormulaError(
                '`weights` and `sd` matter only with interval="prediction" or '
                'back_transform="mean".'
            )


def rows_to_predict(problem: Problem, new: Any) -> ModelFrame:
    """The new rows that have all that the model reads, or else the rows of the fit."""
    return problem.table if new is None else problem.table.read_alike(new, problem.model.variables)


def predict(
    problem: Problem, coef: Floats, uncertainty: Uncertainty, table: ModelFrame, request: Request
) -> pd.Series[float] | pd.DataFrame:
    """The model's values in some rows, with the interval and on the scale that are asked for."""
    interval, weights, sd, back_transform = request
    mean = problem.model.mean(coef, table)
    own = noise(problem, coef, table, uncertainty.scale, weights, sd) if request.needs_noise else 0
    ends = [mean]
    if interval is not None:
        spread = curve_stderr(problem, coef, uncertainty.cov_factor, table)
        if interval == "prediction":
            spread = np.hypot(spread, own)
        ends += [mean - uncertainty.reach * spread, mean + uncertainty.reach * spread]
    if back_transform is not None and not isinstance(problem.left, Name):
        sizes = np.divide(own, uncertainty.scale) if back_transform == "mean" else None
        ends = _transformed_back(problem, coef, table, ends, sizes, interval)
    if interval is None:
        return table.spread(ends[0], "fit")
    return pd.DataFrame(dict(zip(["fit", "lower", "upper"], map(table.spread, ends), strict=True)))


def curve_stderr(problem: Problem, coef: Floats, cov_factor: Floats, table: ModelFrame) -> Floats:
    """The standard error of the model's value in each row, by the delta method."""
    stderr = np.full(len(table), np.nan)
    for rows in [] if np.isnan(cov_factor).all() else row_slices(len(table), len(coef)):
        product = problem.model.project(coef, table.take(rows), cov_factor)
        stderr[rows] = np.sqrt(np.einsum("ij,ij->i", product, product))
    return stderr


def _transformed_back(
    problem: Problem,
    coef: Floats,
    table: ModelFrame,
    ends: list[Floats],
    sizes: Floats | float | None,
    interval: str | None,
) -> list[Floats]:
    """Medians of the response, or its means if the new rows' errors have relative `sizes`."""
    inverse = inverse_of(problem, table)
    # The ends of a prediction interval are quantiles, which need no correction.
    count = 0 if sizes is None else 1 if interval == "prediction" else len(ends)
    values = [inverse(end) for end in ends[count:]]
    if sizes is not None:
        errors = problem.weighted(problem.residuals(coef))[problem.counted]
        sizes = np.nan_to_num(sizes, posinf=np.inf)  # an exact fit has no scale, and no errors
        values = [*(smeared(inverse, end, errors, sizes) for end in ends[:count]), *values]
    return [values[0], np.minimum(*values[1:]), np.maximum(*values[1:])] if interval else values


def noise(
    problem: Problem,
    coef: Floats,
    table: ModelFrame,
    scale: float,
    weights: PerRow | None,
    sd: PerRow | None,
) -> Floats | float:
    """The SD of a new observation in each row."""
    errors = problem.errors
    if weights is not None or sd is not None:
        if not len(table):
            return scale
        sample = read_sample(snapshot(table.source), [], weights=weights, sd=sd)
        assert sample.weights is not None
        values = sample.table.spread(sample.weights.values).to_numpy()[table.positions]
        return (1.0 if sd is not None else scale) / np.sqrt(values)
    if errors.weights is None:
        return scale
    if table is problem.table:
        return scale / np.sqrt(errors.weights)
    needed = errors.sd_columns(problem.table.source)
    if needed is None or not {*needed} <= table.source.positions.keys():
        argument = "sd" if errors.known_sd or errors.is_estimated else "weights"
        columns = f", or the columns that it is worked out from, {quoted(needed)}" if needed else ""
        raise DataError(
            "The fit is weighted, so this prediction needs each new row's own variance. "
            f"Give `{argument}=`{columns}."
        )
    rows = problem.table.read_alike(table.source, [*table.columns, *needed])
    sds = errors.relative_sd(rows, problem.model.mean(coef, rows))
    return scale * np.asarray(rows.spread(sds), np.float64)[table.positions]
