"""Inverse prediction, or calibration: the value of a predictor that gives a reading.

The interval is the inversion interval: all values whose prediction interval holds the reading. For
a straight line it is Fieller's (Draper and Smith, 1998, "Applied Regression Analysis", chapter 3).
Roots are bracketed on a grid that depends only on the predictor's range, so no row is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import EPSILON, Floats
from formulamodels.data.convert import as_array, convert
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import row_values
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import ArgumentError, DataError, FitError, quoted, suggestion
from formulamodels.formula.tree import names_in
from formulamodels.inference.distributions import check_level, critical_t
from formulamodels.inference.prediction import Predictor
from formulamodels.linalg.false_position import bracketed_roots
from formulamodels.rows import Extent

_INSIDE = 257  # points of the grid across the data, on each of a linear and a log scale
_OUTSIDE = np.geomspace(1e-3, 1e9, 97)  # spans of the data, beyond each end of it
_READINGS = 2048  # at a time, each against the whole grid
_AT_THE_EDGE = 1e-9  # of the range: an estimate this little beyond a standard is that standard
_SLOPE_STEP = 1e-4  # of a cell of the grid, for a central difference
_MISSED = 1e-6  # of the curve's rise in a cell: a root that misses by more is a pole or a jump
_RANGES = pd.CategoricalDtype(["below", "within", "above"], ordered=True)


class Readings(NamedTuple):
    """The arguments of `inverse_predict` that describe the new measurements."""

    values: Any
    replicates: Any
    at: dict[str, Any]
    weights: Any
    sd: Any


def inverse_predict(
    predictor: Predictor, variable: str | None, readings: Readings, level: float
) -> pd.DataFrame:
    """Solve for `variable`, with the delta method's standard error and the inversion interval."""
    predictor.check_pointwise("`inverse_predict`")
    variable = chosen_variable(predictor.estimate.model.variables, variable)
    check_at(predictor, readings.at, variable)
    check_level(level)
    values = _numbers("y", readings.values)
    is_series = isinstance(readings.values, pd.Series)
    source = snapshot({"y": readings.values if is_series else values})
    own = {
        name: _by_reading(name, given, source)
        for name in ("replicates", "weights", "sd")
        if (given := getattr(readings, name)) is not None
    }
    if "replicates" not in own or not (own["replicates"] >= 1).all():
        raise ArgumentError("`replicates` must be 1 or more: one number, or one for each reading.")
    curve = _Curve(predictor, level, variable, readings.at, predictor.rows.extent(variable))
    table = np.full((len(values), 4), np.nan)
    targets = _on_model_scale(predictor, values)
    for first in range(0, len(values), _READINGS):
        rows = first + np.flatnonzero(np.isfinite(targets[first : first + _READINGS]))
        of_rows = {name: each[rows] for name, each in own.items()}
        if len(rows):
            table[rows] = curve.invert(targets[rows], values[rows], of_rows)
    # A reading outside the domain of log(y) or qlogis(y) lies beyond that domain's edge.
    edges = _on_model_scale(predictor, np.clip(values, np.finfo(float).tiny, 1 - EPSILON))
    sides = curve.sides(table[:, 0], np.where(np.isnan(targets), edges, targets))
    index = readings.values.index if is_series else values
    frame = pd.DataFrame(table, index, ["estimate", "std_error", "lower", "upper"])
    frame["range"] = pd.Categorical.from_codes(sides, dtype=_RANGES)
    return frame


@dataclass(frozen=True)
class _Curve:
    """The model along one predictor, which had this `extent`, with the other columns held."""

    predictor: Predictor
    level: float
    variable: str
    others: dict[str, Any]
    extent: Extent

    def rows(self, x: Floats, readings: Floats | None = None) -> ModelFrame:
        new = self.others | {self.variable: x}
        if readings is not None:  # the weights may be worked out from the response
            new = dict.fromkeys(names_in(self.predictor.estimate.left), readings) | new
        return self.predictor.read(new)

    def mean(self, x: Floats) -> Floats:
        return self.predictor.mean(self.rows(x))

    def curve_stderr(self, x: Floats) -> Floats:
        return self.predictor.stderr(self.rows(x))[0]

    def sides(self, estimates: Floats, targets: Floats) -> Any:
        """Whether each reading is below (0), within (1) or above (2) the standards, or else -1."""
        lowest, highest = self.extent.lowest, self.extent.highest
        first, last = self.mean(np.array([lowest, highest]))
        shares = np.where(
            np.isnan(estimates),
            (targets - first) / (last - first),
            (estimates - lowest) / (highest - lowest),
        )
        sides = 1 + (shares > 1 + _AT_THE_EDGE).astype(int) - (shares < -_AT_THE_EDGE)
        return np.where(np.isnan(shares), -1, sides)

    def invert(self, targets: Floats, readings: Floats, own: dict[str, Floats]) -> Floats:
        """A row of results for each target. `own` has the readings' replicates and weights."""
        if self.extent.lowest == self.extent.highest:
            raise DataError(
                f"`{self.variable}` has just one value, so there is no range to search."
            )
        grid = _grid(self.extent)
        heights = self.mean(grid)
        cells = self.crossings(grid, heights - targets[:, None], readings)
        table, found = np.full((len(targets), 4), np.nan), np.flatnonzero(cells >= 0)
        targets, cells = targets[found], cells[found]
        x = bracketed_roots(lambda x: self.mean(x) - targets, grid[cells], grid[cells + 1])
        # Across a pole or a jump the curve passes a reading without ever giving it.
        rises = heights[cells + 1] - heights[cells]
        met = np.abs(self.mean(x) - targets) <= _MISSED * np.abs(rises)
        found, x, targets, cells = found[met], x[met], targets[met], cells[met]
        if not len(found):
            return table
        own = {name: values[found] for name, values in own.items()}
        rows = self.rows(x, readings[found])
        sds = 1 / np.sqrt(own["replicates"])
        if sds.any():  # readings with no error need no weights
            sds *= self.predictor.new_sd(rows, own.get("weights"), own.get("sd"))
        nudge = _SLOPE_STEP * (grid[cells + 1] - grid[cells])
        slope = (self.mean(x + nudge) - self.mean(x - nudge)) / ((x + nudge) - (x - nudge))
        stderr, df = self.predictor.stderr(rows, sds)
        reach = np.broadcast_to(critical_t(self.level, df), len(x))

        def excess(x: Floats) -> Floats:
            band = reach * np.hypot(self.curve_stderr(x), sds)
            return np.asarray(np.abs(self.mean(x) - targets) - band)

        bands = reach[:, None] * np.hypot(self.curve_stderr(grid), sds[:, None])
        beyond = ~(np.abs(heights - targets[:, None]) <= bands)
        ends = [_end(excess, x, grid, beyond, side) for side in (-1, 1)]
        table[found] = np.column_stack([x, stderr / np.abs(slope), *ends])
        table[np.isnan(table[:, 1]), 2:] = np.nan
        return table

    def crossings(self, grid: Floats, gaps: Floats, readings: Floats) -> Any:
        """For each reading, the cell of the grid where the curve gives it, or -1."""
        crossed = (gaps[:, :-1] * np.sign(gaps[:, 1:]) < 0) | (gaps[:, :-1] == 0)
        # An asymptote is reached only by rounding.
        crossed &= gaps[:, :-1] != gaps[:, 1:]
        distance = np.abs(grid[:-1] - grid[:-1].clip(self.extent.lowest, self.extent.highest))
        twice = np.flatnonzero(crossed[:, distance == 0].sum(axis=1) > 1)
        if len(twice):
            first, second = grid[:-1][crossed[twice[0]] & (distance == 0)][:2]
            raise FitError(
                f"The curve gives {readings[twice[0]]:g} twice in the range of `{self.variable}`, "
                f"near {first:.3g} and {second:.3g}. Fit one side of it, with `subset=`."
            )
        # Outside the data, follow the curve only while it keeps its direction: not past a pole.
        rises = np.sign(np.diff(gaps[0]))
        inside = np.flatnonzero(distance == distance.min())
        for edge, way in [(inside[0], -1), (inside[-1] - 1, 1)]:
            turned = np.logical_or.accumulate(~(rises[edge::way] * rises[edge] >= 0))
            crossed[:, edge::way] &= ~turned
        nearest = np.where(crossed, distance, np.inf).argmin(axis=1)
        return np.where(crossed.any(axis=1), nearest, -1)


def _end(
    excess: Callable[[Floats], Floats], x: Floats, grid: Floats, beyond: Any, side: int
) -> Floats:
    """Where, going one way from `x`, the reading leaves the prediction interval."""
    grid, beyond = grid[::side], (beyond & (side * (grid - x[:, None]) > 0))[:, ::side]
    first = beyond.argmax(axis=1)
    near = np.where(side * (grid[first - 1] - x) > 0, grid[first - 1], x)
    closed = beyond.any(axis=1)
    near, far = np.where(closed, near, x), np.where(closed, grid[first], x)
    ends = bracketed_roots(excess, near, far)
    # A curve that is undefined below zero ends there, and not at a tiny negative dose.
    ends[np.abs(ends) < _AT_THE_EDGE * np.abs(far - near)] = 0
    return np.where(closed, ends, side * np.inf)


def _grid(extent: Extent) -> Floats:
    """Points across the data, which may be a dilution series, and ever wider apart beyond it."""
    lowest, highest = extent.lowest, extent.highest
    inside, margins = np.linspace(lowest, highest, _INSIDE), (highest - lowest) * _OUTSIDE
    if extent.least_positive < highest:
        inside = np.r_[inside, np.geomspace(extent.least_positive, highest, _INSIDE)[:-1]]
    towards_zero = lowest / (1 + _OUTSIDE) if lowest > 0 else np.empty(0)
    grid = np.unique(np.r_[lowest - margins, towards_zero, inside, highest + margins])
    return np.asarray(grid[np.r_[True, np.diff(grid) > 1e-9 * np.abs(grid[1:] - lowest)]])


def chosen_variable(names: Sequence[str], variable: str | None) -> str:
    """The column to solve for, which may be left out if there is no choice."""
    variable = names[0] if variable is None and len(names) == 1 else variable
    if not isinstance(variable, str) or variable not in names:
        raise ArgumentError(
            f"`variable` must be one of the model's columns, {quoted(names)}, not {variable!r}."
            + suggestion(str(variable), names)
        )
    return variable


def check_at(predictor: Predictor, at: Mapping[str, Any], variable: str) -> None:
    """Refuse anything but one value for each of the model's columns other than `variable`."""
    names = predictor.estimate.model.variables
    if lacking := [name for name in names if name != variable and name not in at]:
        raise DataError(f'Give the other columns a value, as in at={{"{lacking[0]}": ...}}.')
    for_noise = predictor.estimate.errors.sd_columns(predictor.rows.schema.source) or []
    if unused := [name for name in at if name not in (*names, *for_noise)]:
        raise DataError(
            f"`at` has {quoted(unused)}, which the fit does not use here. The curve's columns are "
            f"{quoted(names)}."
        )
    if variable in at or any(np.ndim(value) for value in at.values()):
        raise DataError(f"`at` takes one value for each column other than `{variable}`.")


def _numbers(name: str, given: Any) -> Floats:
    return np.atleast_1d(as_numbers(name, convert(name, as_array(name, given))))


def _by_reading(name: str, given: Any, readings: Source) -> Floats:
    """A value for each reading. A Series is matched by index."""
    count = len(readings.index)
    if isinstance(given, pd.Series):
        given = row_values(name, given, readings)
    values = _numbers(name, given)
    if len(values) not in (1, count):
        raise DataError(f"`{name}` has {len(values)} values, but there are {count} readings.")
    return np.broadcast_to(values, count)


def _on_model_scale(predictor: Predictor, values: Floats) -> Floats:
    """Put readings of the response column through the formula's left side."""
    left = predictor.estimate.left
    names = list(names_in(left))
    if left is None or len(names) != 1:
        raise FitError("Inverse prediction needs a left side that reads just one column.")
    table = ModelFrame(predictor.rows.schema.source, {names[0]: values}, range(len(values)))
    return evaluate(left, table)
