"""Effective doses: where a curve has gone a share of the way from its start to its limit.

These are the relative effective doses of Ritz and others (2015), "Dose-Response Analysis Using R".
There each model has its own formula. Here the start, the limit and the dose are found numerically,
so any model will do, and the dose's gradient comes from the implicit function theorem.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import ArgumentError, FitError
from formulamodels.formula.tree import Call, Node, names_in
from formulamodels.inference.back_transform import Inverse
from formulamodels.inference.derived import Quantity
from formulamodels.inference.inverse_prediction import check_at, chosen_variable
from formulamodels.inference.prediction import Predictor, read_at
from formulamodels.linalg.false_position import bracketed_roots
from formulamodels.problem import row_slices
from formulamodels.rows import Extent, Rows

# The curve is followed along u, the logarithm of the dose or the asinh of a centred log dose.
# These steps beyond the data grow by half each time, and end near the largest float.
_BEYOND = 1.5 ** np.arange(-2, 17)
_INSIDE = 24  # points across the data
_FLAT = 1e-13  # of the curve's rise: a step that changes it by less has reached the limit
_NEARLY_FLAT = 1e-6  # the same, for a curve that overflows before it is that flat
_SLOPE_STEP = 1e-5  # of a grid cell: the cube root of the rounding error


@dataclass(frozen=True)
class DoseResponse:
    """A curve along a dose with this `extent`.

    `mean(coef, doses)` takes one row of coefficients, or a row for each dose. If it is on a
    transformed scale, its `inverse` gives the response, on whose scale the share is taken.
    """

    mean: Callable[[Floats, Floats], Floats]
    extent: Extent
    inverse: Inverse | None = None

    def solve(self, coef: Floats, share: float) -> tuple[Floats, Floats]:
        """For each row of `coef`, the start, the effective dose and the limit, and their weights.

        The effective dose's gradient is the sum of the model's gradients at those three doses,
        times the weights. All are NaN where the curve has no limit, or ends where it starts.
        """
        grid, rows = self._grid, np.arange(len(coef))
        tiled = coef if len(coef) == 1 else coef.repeat(len(grid), axis=0)
        heights = self._response(tiled, np.tile(self._dose(grid), len(coef))).reshape(len(coef), -1)
        inside = heights[:, len(_BEYOND) : -len(_BEYOND)]
        span = np.fmax.reduce(inside, axis=1) - np.fmin.reduce(inside, axis=1)
        below, has_start = _levelling(heights[:, len(_BEYOND) :: -1], span)
        above, has_limit = _levelling(heights[:, -len(_BEYOND) - 1 :], span)
        first, last = len(_BEYOND) - below, len(grid) - len(_BEYOND) - 1 + above
        start, limit = heights[rows, first], heights[rows, last]
        target = start + share * (limit - start)
        passed = (heights - target[:, None]) * np.sign(limit - start)[:, None] >= 0
        cell = (passed & (np.arange(len(grid)) > first[:, None])).argmax(axis=1)
        exists = has_start & has_limit & (np.abs(limit - start) > _NEARLY_FLAT * span)
        low, high = grid[np.where(exists, cell - 1, cell)], grid[cell]
        u = bracketed_roots(lambda u: self._response(coef, self._dose(u)) - target, low, high)
        ahead, behind = (self._dose(u + way * _SLOPE_STEP * (high - low)) for way in (1, -1))
        slope = (self._response(coef, ahead) - self._response(coef, behind)) / (ahead - behind)
        doses = self._dose(np.column_stack([grid[first], u, grid[last]]))
        doses[~exists] = np.nan
        weights = np.array([1 - share, -1, share]) / slope[:, None]
        if self.inverse is not None:
            weights *= self.inverse.slope(np.column_stack([start, target, limit]))
        return doses, weights

    def doses(self, coef: Floats, share: float) -> Floats:
        """The effective dose for each row of `coef`."""
        parts = row_slices(len(coef), len(self._grid) * coef.shape[1])
        return np.concatenate([self.solve(coef[rows], share)[0][:, 1] for rows in parts])

    def _response(self, coef: Floats, doses: Floats) -> Floats:
        mean = self.mean(coef, doses)
        return mean if self.inverse is None else self.inverse(mean)

    @functools.cached_property
    def _grid(self) -> Floats:
        extent = self.extent
        first = -2.0 if extent.lowest < 0 else np.log(extent.least_positive / extent.highest)
        last = 2.0 if extent.lowest < 0 else 0.0
        return np.hstack([first - _BEYOND[::-1], np.linspace(first, last, _INSIDE), last + _BEYOND])

    def _dose(self, u: Floats) -> Floats:
        lowest, highest = self.extent.lowest, self.extent.highest
        if lowest < 0:
            return (lowest + highest + (highest - lowest) * np.sinh(u) / math.sinh(2)) / 2
        return highest * np.exp(u)


def _levelling(heights: Floats, span: Floats) -> tuple[Any, Any]:
    """Along each row, the step at which the curve has levelled off, and whether it ever does."""
    changes = np.abs(np.diff(heights)) / (span[:, None] + np.abs(heights[:, 1:] - heights[:, :1]))
    changes = np.where(np.isnan(changes), np.inf, np.maximum(changes, _FLAT))
    return changes.argmin(axis=1) + 1, changes.min(axis=1) < _NEARLY_FLAT


def response_scale(left: Node | None, rows: Rows) -> Inverse | None:
    """What undoes a transformation of the response. A ratio of columns is a response as it is."""
    names = list(names_in(left))
    if not isinstance(left, Call) or len(names) != 1 or not rows.errors.is_normal:
        return None
    return Inverse(left, names[0], rows, ModelFrame(rows.schema.source, {}, range(1)))


def checked_percents(percent: Any) -> Floats:
    """The argument of `effective_dose`, as an array."""
    percents = np.atleast_1d(percent)
    is_numbers = percents.dtype.kind in "fiu" and percents.ndim == 1 and len(percents) > 0
    if not (is_numbers and ((percents > 0) & (percents < 100)).all()):
        raise ArgumentError(
            f"`percent` must lie between 0 and 100, as [10, 50, 90] do, not {percent!r}."
        )
    return percents.astype(np.float64)


def effective_doses(
    predictor: Predictor, percent: Any, variable: str | None, at: Mapping[str, Any] | None
) -> list[Quantity]:
    """A quantity for each percentage, at each combination of the factors that `at` leaves out."""
    predictor.check_pointwise("`effective_dose`")
    percents, at = checked_percents(percent), read_at(at)
    model = predictor.estimate.model
    factors = list(filter(predictor.is_factor, model.variables))
    variable = chosen_variable([name for name in model.variables if name not in factors], variable)
    levels = {name: predictor.levels(name) for name in factors if name not in at}
    check_at(predictor, dict.fromkeys(levels) | at, variable)
    extent, found = predictor.rows.extent(variable), []
    for combination in itertools.product(*(each.items() for each in levels.values())):
        others = {name: level for name, (_, level) in zip(levels, combination, strict=True)}
        row = predictor.read({**at, **others, variable: [extent.highest]})
        suffix = f"[{':'.join(text for text, _ in combination)}]" if combination else ""
        for each in percents.tolist():
            label = f"ED{each:g}{suffix}"
            found.append(_quantity(label, each / 100, predictor, row, variable, extent))
    coef = predictor.estimate.solution.coef
    if all(np.isnan(quantity.values(coef[None])) for quantity in found):
        raise FitError(
            f"There is no effective dose: along `{variable}` the curve does not go from one level "
            "to another. To find the dose that gives a certain response, use `inverse_predict`."
        )
    return found


def _quantity(
    label: str, share: float, predictor: Predictor, row: ModelFrame, variable: str, extent: Extent
) -> Quantity:
    """One effective dose, with the other columns as they are in the one `row`."""
    model = predictor.estimate.model

    def at_doses(doses: Floats) -> ModelFrame:
        table = row.take(np.zeros(len(doses), np.int64))
        return replace(table, columns=table.columns | {variable: doses})

    def mean(coef: Floats, doses: Floats) -> Floats:
        table = at_doses(doses)
        return model.mean(coef[0], table) if len(coef) == 1 else model.mean_by_row(coef, table)

    curve = DoseResponse(mean, extent, response_scale(predictor.estimate.left, predictor.rows))

    def linearised(coef: Floats) -> tuple[float, Floats]:
        (doses,), (weights,) = curve.solve(coef[None], share)
        if np.isnan(doses[1]):
            return np.nan, np.full(len(coef), np.nan)
        used = weights != 0  # at a response of 0, a logarithm has no gradient
        return doses[1], weights[used] @ model.gradient(coef, at_doses(doses[used]))

    return Quantity(label, linearised, functools.partial(curve.doses, share=share))
