"""Estimated marginal means, and their pairwise differences.

As in Searle, Speed and Milliken (1980) and R's emmeans, a mean is the plain average of the model
over a reference grid: all combinations of the factors' levels, with each covariate at its mean. A
covariate with two values counts as a factor. A model with a link is averaged on the link's scale.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, lengths
from formulamodels.data.factor import label_of
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import ArgumentError, DataError, check_choice, quoted, suggestion, warn
from formulamodels.formula.parser import NAME
from formulamodels.formula.tree import names_in
from formulamodels.inference.back_transform import inverse_of
from formulamodels.inference.distributions import critical_t, interval_columns
from formulamodels.inference.multiple_comparisons import (
    ADJUSTMENTS,
    adjusted_critical_t,
    adjusted_p_values,
)
from formulamodels.inference.prediction import SLOPE_STEP, Predictor, read_at
from formulamodels.linalg.sums import group_sums
from formulamodels.problem import row_slices

MAX_GRID_CELLS = 2_000_000_000  # rows of the reference grid times coefficients: some seconds
MAX_PAIRS = 200_000


@dataclass(frozen=True)
class MarginalMeans:
    """A mean and its gradient for each combination of the `levels`. The first varies fastest."""

    predictor: Predictor
    levels: dict[str, list[Any]]
    values: Floats
    gradients: Floats

    def table(self, level: float, back_transform: bool | str) -> pd.DataFrame:
        """`estimate std_error lower upper`."""
        check_choice("back_transform", back_transform, [False, True, "median"])
        values, stderr, df = self._contrasts(self.values, self.gradients)
        columns = interval_columns(values, stderr, critical_t(level, df))
        if back_transform:
            inverse, step = self._inverse(), SLOPE_STEP * stderr
            slopes = (inverse(values + step) - inverse(values - step)) / (2 * step)
            ends = np.sort([inverse(columns["lower"]), inverse(columns["upper"])], axis=0)
            columns["estimate"], columns["std_error"] = inverse(values), abs(slopes) * stderr
            columns["lower"], columns["upper"] = ends
        return _checked(pd.DataFrame(columns, _index(self.levels)))

    def differences(self, by: Sequence[str], level: float, adjust: str) -> pd.DataFrame:
        """The same with `p_value`, for each pair of means that share their levels of `by`."""
        check_choice("adjust", adjust, ADJUSTMENTS)
        compared = {name: levels for name, levels in self.levels.items() if name not in by}
        labels = [" ".join(map(label_of, row)) for row in zip(*_product(compared), strict=True)]
        count, families = len(labels), len(self.values) // len(labels)
        if count < 2:
            raise DataError(
                f"{quoted(compared)} has one value here, so there is nothing to compare. Give "
                f'several, as in at={{"{next(iter(compared))}": [1, 2]}}.'
            )
        if families * math.comb(count, 2) > MAX_PAIRS:
            raise DataError(f"{count:,} means give more than the limit of {MAX_PAIRS:,} pairs.")
        first, second = np.triu_indices(count, 1)
        tables = []
        for start in range(0, len(self.values), count):
            own, slopes = self.values[start:], self.gradients[start:]
            blocks = ((first[r], second[r]) for r in row_slices(len(first), slopes.shape[1]))
            parts = [self._contrasts(own[a] - own[b], slopes[a] - slopes[b]) for a, b in blocks]
            values, stderr, df = np.hstack(parts)
            critical = adjusted_critical_t(level, df, count, adjust)
            columns = interval_columns(values, stderr, critical)
            columns["p_value"] = adjusted_p_values(values / stderr, df, count, adjust)
            tables.append(np.column_stack(list(columns.values())))
        pairs = [f"{labels[a]} - {labels[b]}" for a, b in zip(first, second, strict=True)]
        index = _index({"contrast": pairs} | {name: self.levels[name] for name in by})
        return _checked(pd.DataFrame(np.vstack(tables), index, list(columns)))

    def _contrasts(self, values: Floats, gradients: Floats) -> Floats:
        """Rows of the values, their standard errors and their degrees of freedom."""
        estimate, vcov = self.predictor.estimate, self.predictor.vcov
        assert vcov is not None
        loadings = gradients @ vcov.factor(np.nan_to_num(estimate.solution.cov_factor))
        known = estimate.solution.is_estimable(gradients, estimate.nobs)
        df = np.broadcast_to(vcov.df_of(loadings), len(values))
        return np.array([*np.where(known, [values, lengths(loadings)], np.nan), df])

    def _inverse(self) -> Callable[[Floats], Floats]:
        """From the scale of the means to that of the response."""
        estimate, rows = self.predictor.estimate, self.predictor.rows
        if not estimate.errors.is_normal:
            return estimate.model.inverse_link
        if len(names_in(estimate.left)) != 1:
            raise ArgumentError("`back_transform` needs a left side that reads just one column.")
        no_columns = ModelFrame(rows.schema.source, {}, range(len(self.values)))
        return inverse_of(estimate, rows, no_columns)


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    if len(lost := table.index[np.isnan(table.to_numpy()[:, 0])]):
        warn(
            f"The result is NaN for {quoted(lost)}: it averages over combinations of levels that "
            "the data cannot estimate. Choose levels with `at`, or drop an interaction."
        )
    return table


def marginal_means(predictor: Predictor, names: Sequence[str], at: Any) -> MarginalMeans:
    """Average the model over the reference grid, for each combination of the named columns."""
    model, coef = predictor.estimate.model.linear_part, predictor.estimate.solution.coef
    predictor.check_pointwise("A marginal mean")
    at = read_at(at)
    for name in (*names, *at):
        if name not in model.variables:
            raise ArgumentError(
                f"`{name}` is not one of the model's columns, {quoted(model.variables)}."
                + suggestion(str(name), model.variables)
            )
    if not names or len(set(names)) < len(names):
        raise ArgumentError('Name each column once, as in means("g") or means("g", by="h").')
    levels = {
        name: np.atleast_1d(at[name]).tolist() if name in at else _reference_values(predictor, name)
        for name in dict.fromkeys([*names, *model.variables])
    }
    shape = [len(values) for values in levels.values()]
    size, count = math.prod(shape), math.prod(shape[: len(names)])
    if size * len(coef) > MAX_GRID_CELLS:
        raise DataError(
            f"The factors have {size:,} combinations of levels, which is too many to average "
            "over. Hold some of them at one level, with `at`."
        )
    # Each column's values are read once, and the grid picks from them.
    read = predictor.read({name: _repeated(v, max(shape)) for name, v in levels.items()})
    if not size or len(read) < max(shape):
        raise DataError("`at` has a missing value, or no value, for one of its columns.")
    sums = np.zeros((count, len(coef) + 1))
    for rows in row_slices(size, len(coef)):
        places = np.arange(rows.start, rows.stop)
        picks = zip(levels, np.unravel_index(places, shape, order="F"), strict=True)
        columns = {name: read.columns[name][own] for name, own in picks}
        grid = ModelFrame(read.source, columns, np.zeros(len(places), np.int64))
        model.check_defined(grid)
        block = np.column_stack([model.gradient(coef, grid), model.mean(coef, grid)])
        sums += group_sums(block, places % count, count)
    sums /= size // count
    return MarginalMeans(predictor, {n: levels[n] for n in names}, sums[:, -1], sums[:, :-1])


def _reference_values(predictor: Predictor, name: str) -> list[Any]:
    """The values of a column that the means average over."""
    if predictor.is_factor(name):
        return list(predictor.levels(name).values())
    return predictor.rows.reference_values(name)


def column_names(given: str | Sequence[str] | None, predictor: Predictor) -> list[str]:
    """One column's name or several. `a:b` stands for two, and `factor(g)` for `g`."""
    if given is not None and not isinstance(given, str | list | tuple):
        raise ArgumentError(f"Give a column's name or a list of them, not {given!r}.")
    variables = predictor.estimate.model.variables
    names: list[str] = []
    for text in [given] if isinstance(given, str) else given or ():
        found = re.findall(rf"({NAME})\s*(?:[:*,)]|$)", str(text))
        names += [text] if text in variables or not found else found
    return names


def _repeated(values: list[Any], size: int) -> list[Any]:
    return list(itertools.islice(itertools.cycle(values), size))


def _product(levels: Mapping[str, list[Any]]) -> list[list[Any]]:
    """A column of values for each name, in all combinations. The first varies fastest."""
    rows = itertools.product(*reversed(list(levels.values())))
    return [list(column) for column in zip(*rows, strict=True)][::-1]


def _index(levels: Mapping[str, list[Any]]) -> pd.Index[Any]:
    if len(levels) == 1:
        ((name, values),) = levels.items()
        index: pd.Index[Any] = pd.Index(values, name=name)
        return index
    return pd.MultiIndex.from_arrays(_product(levels), names=list(levels))
