"""Inverse prediction: the value of a predictor that gives a reading."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.convert import as_array, convert
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import DataError, FitError, FormulaError, quoted, suggestion
from formulamodels.formula.tree import names_in
from formulamodels.inference.distributions import critical_t
from formulamodels.inference.prediction import Predictor
from formulamodels.linalg.false_position import bracketed_roots
from formulamodels.problem import Problem

_INSIDE = 257
_OUTSIDE = np.geomspace(1e-3, 1e9, 97)  # spans of the data, beyond each end of it
_READINGS = 2048  # at a go, each against the whole grid


class Readings(NamedTuple):
    """The arguments of `inverse_predict` that describe the new measurements."""

    values: Any
    replicates: int
    at: Mapping[str, Any]
    weights: Any
    sd: Any


def inverse_predict(
    predictor: Predictor, variable: str | None, readings: Readings, level: float
) -> pd.DataFrame:
    """Solve for `variable`, with the delta method's standard error and the inversion interval."""
    problem = predictor.rows.collect("`inverse_predict`")
    variable = _checked_variable(problem, variable, readings)
    critical_t(level, 1)  # refuses a bad level, even if no reading is on the curve
    values = _numbers("y", readings.values)
    curve = _Curve(problem, predictor, level, variable, dict(readings.at), readings.replicates)
    own = [
        None if given is None else _numbers(n, given, len(values))
        for n, given in [("weights", readings.weights), ("sd", readings.sd)]
    ]
    table = np.full((len(values), 4), np.nan)
    targets = _on_model_scale(problem, values)
    for first in range(0, len(values), _READINGS):
        rows = first + np.flatnonzero(np.isfinite(targets[first : first + _READINGS]))
        weights, sd = (None if each is None else each[rows] for each in own)
        table[rows] = curve.invert(targets[rows], values[rows], weights, sd)
    index = readings.values.index if isinstance(readings.values, pd.Series) else values
    return pd.DataFrame(table, index, ["estimate", "std_error", "lower", "upper"])


@dataclass(frozen=True)
class _Curve:
    """The model along one predictor, with the other columns held."""

    problem: Problem
    predictor: Predictor
    level: float
    variable: str
    others: dict[str, Any]
    replicates: int

    def rows(self, x: Floats, readings: Floats | None = None) -> ModelFrame:
        new = self.others | {self.variable: x}
        if readings is not None:  # the weights may be worked out from the response
            new = dict.fromkeys(names_in(self.problem.left), readings) | new
        return self.predictor.read(new)

    def mean(self, x: Floats) -> Floats:
        return self.predictor.mean(self.rows(x))

    def curve_stderr(self, x: Floats) -> Floats:
        return self.predictor.stderr(self.rows(x))[0]

    def invert(
        self, targets: Floats, readings: Floats, weights: Floats | None, sd: Floats | None
    ) -> Floats:
        """A row of results for each target."""
        seen = as_numbers(self.variable, self.problem.table.columns[self.variable])
        if seen.min() == seen.max():
            raise DataError(
                f"`{self.variable}` has just one value, so there is no range to search."
            )
        grid = _grid(seen)
        heights = self.mean(grid)
        cells = self.crossings(grid, heights - targets[:, None], seen, readings)
        table, found = np.full((len(targets), 4), np.nan), np.flatnonzero(cells >= 0)
        targets, cells = targets[found], cells[found]
        x = bracketed_roots(lambda x: self.mean(x) - targets, grid[cells], grid[cells + 1])
        # Across a pole or a jump the curve passes a reading without ever giving it.
        met = np.abs(self.mean(x) - targets) <= 1e-6 * np.abs(heights[cells + 1] - heights[cells])
        found, x, targets, cells = found[met], x[met], targets[met], cells[met]
        if not len(found):
            return table
        own = [None if each is None else each[found] for each in (weights, sd)]
        rows = self.rows(x, readings[found])
        sds = self.predictor.new_sd(rows, *own)
        sds = np.broadcast_to(sds, len(x)) / self.replicates**0.5
        nudge = 1e-4 * (grid[cells + 1] - grid[cells])
        slope = (self.mean(x + nudge) - self.mean(x - nudge)) / ((x + nudge) - (x - nudge))
        stderr, df = self.predictor.stderr(rows, sds)
        stderr, reach = stderr / np.abs(slope), np.broadcast_to(critical_t(self.level, df), len(x))

        def excess(x: Floats) -> Floats:
            band = reach * np.hypot(self.curve_stderr(x), sds)
            return np.asarray(np.abs(self.mean(x) - targets) - band)

        bands = reach[:, None] * np.hypot(self.curve_stderr(grid), sds[:, None])
        beyond = ~(np.abs(heights - targets[:, None]) <= bands)
        ends = [_end(excess, x, grid, beyond, side) for side in (-1, 1)]
        table[found] = np.column_stack([x, stderr, *ends])
        table[np.isnan(table[:, 1]), 2:] = np.nan
        return table

    def crossings(self, grid: Floats, gaps: Floats, seen: Floats, readings: Floats) -> Any:
        """For each reading, the cell of the grid where the curve gives it, or -1."""
        crossed = (gaps[:, :-1] * np.sign(gaps[:, 1:]) < 0) | (gaps[:, :-1] == 0)
        # An asymptote is reached only by rounding.
        crossed &= gaps[:, :-1] != gaps[:, 1:]
        distance = np.maximum(seen.min() - grid[:-1], grid[:-1] - seen.max()).clip(0)
        twice = np.flatnonzero(crossed[:, distance == 0].sum(axis=1) > 1)
        if len(twice):
            first, second = grid[:-1][crossed[twice[0]] & (distance == 0)][:2]
            raise FitError(
                f"The curve gives {readings[twice[0]]:g} twice in the range of `{self.variable}`, "
                f"near {first:.3g} and {second:.3g}. Fit one side of it, with `subset=`."
            )
        # Outside the data, follow the curve only while it keeps its direction: not past a pole.
        rises = np.sign(np.diff(gaps[:1], axis=1)).ravel()
        inside = np.flatnonzero(distance == distance.min())
        for edge, way in [(inside[0], -1), (inside[-1] - 1, 1)] if len(gaps) else []:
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
    ends = bracketed_roots(excess, np.where(closed, near, x), np.where(closed, grid[first], x))
    return np.where(closed, ends, side * np.inf)


def _grid(seen: Floats) -> Floats:
    """Points across the data, as dense as it is, and ever wider apart beyond it."""
    lowest, highest = seen.min(), seen.max()
    shares, margins = np.linspace(0, 1, _INSIDE), (highest - lowest) * _OUTSIDE
    inside = np.r_[np.quantile(seen, shares), lowest + (highest - lowest) * shares[1:-1]]
    towards_zero = lowest / (1 + _OUTSIDE) if lowest > 0 else []
    grid = np.unique(np.r_[lowest - margins, towards_zero, inside, highest + margins])
    return np.asarray(grid[np.r_[True, np.diff(grid) > 1e-9 * np.abs(grid[1:] - lowest)]])


def _checked_variable(problem: Problem, variable: str | None, readings: Readings) -> str:
    names = problem.model.variables
    variable = names[0] if variable is None and len(names) == 1 else variable
    if not isinstance(variable, str) or variable not in names:
        raise FormulaError(
            f"`variable` must be one of the model's columns, {quoted(names)}, not {variable!r}."
            + suggestion(str(variable), names)
        )
    if not isinstance(readings.at, Mapping):
        raise DataError('`at` is a dict of the other columns\' values, as in at={"dose": 2}.')
    if lacking := [name for name in names if name != variable and name not in readings.at]:
        raise DataError(f'Give the other columns a value, as in at={{"{lacking[0]}": ...}}.')
    if unused := [name for name in readings.at if name not in problem.table.columns]:
        raise DataError(f"`at` has {quoted(unused)}, which the fit does not use.")
    if variable in readings.at or any(np.ndim(value) for value in readings.at.values()):
        raise DataError(f"`at` takes one value for each column other than `{variable}`.")
    if not isinstance(readings.replicates, numbers.Real) or not readings.replicates >= 1:
        raise FormulaError(
            f"`replicates` must be one number from 1 up, not {readings.replicates!r}."
        )
    return variable


def _numbers(name: str, given: Any, count: int | None = None) -> Floats:
    values = as_numbers(name, convert(name, as_array(name, given)))
    if count is not None and len(values) not in (1, count):
        raise DataError(f"`{name}` has {len(values)} values, but there are {count} readings.")
    return np.broadcast_to(values, len(values) if count is None else count)


def _on_model_scale(problem: Problem, values: Floats) -> Floats:
    """Put readings of the response column through the formula's left side."""
    names = list(names_in(problem.left))
    if problem.left is None or len(names) != 1:
        raise FitError("Inverse prediction needs a left side that reads just one column.")
    table = ModelFrame(problem.table.source, {names[0]: values}, range(len(values)))
    return evaluate(problem.left, table)
