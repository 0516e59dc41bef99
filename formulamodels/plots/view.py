"""From a fit to the arrays that its plots draw."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.factor import Factor, all_numerals, as_factor, as_numbers
from formulamodels.data.model_frame import ModelFrame, present
from formulamodels.error_models.family import Family
from formulamodels.errors import ArgumentError, DataError
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Name
from formulamodels.inference.back_transform import inverse_of
from formulamodels.inference.prediction import Predictor, Request
from formulamodels.plots import canvas, curves
from formulamodels.plots.options import PlotOptions

MAX_CURVES = 100
_BINS = 3  # a numeric `by` with many values is drawn as its low, middle and high thirds
_WIDE_TIMES = 1e4  # a time course is read on a linear axis, unless it spans this factor
_SLOPE_STEP = 1e-3  # in SDs of the predictor

# Gives more curves to draw, by name, at some rows.
Overlays: TypeAlias = Callable[[ModelFrame], Mapping[str, Floats]]


class Axis(NamedTuple):
    """A column as an axis. If it has `levels`, its `values` count them."""

    name: str
    values: Floats
    levels: Sequence[str] = ()

    def typical_row(self, rows: Ints) -> int:
        """One of the `rows` that has their median value, or their commonest level."""
        values = self.values[rows]
        if self.levels:
            return int(rows[np.argmax(values == np.bincount(values.astype(int)).argmax())])
        middle = (len(values) - 1) // 2
        return int(rows[np.argpartition(values, middle)[middle]])

    def text(self, row: int) -> str:
        """Its value in a row."""
        return self.levels[int(self.values[row])] if self.levels else f"{self.values[row]:.4g}"

    def classes(self) -> Ints:
        """A number for each row's colour: its level, its value, or its part of many values."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.levels or len(distinct) <= curves.MAX_NAMED:
            return codes
        return np.searchsorted(np.quantile(self.values, np.arange(1, _BINS) / _BINS), self.values)


class View:
    """A fit's rows that count, and its predictors: amounts first, then factors."""

    def __init__(
        self,
        fit: Predictor,
        options: PlotOptions,
        overlays: Overlays | None = None,
        purpose: str = "`plot`",
    ) -> None:
        self.fit, self.options, self.overlays = fit, options, overlays
        problem = fit.rows.collect(purpose)
        self.problem = (
            problem.take(problem.counted) if problem.nobs < len(problem.table) else problem
        )
        self.table = self._with_other_columns(self.problem.table)
        self.fitted = fit.mean(problem.table)[problem.counted]
        self.residuals = self.problem.response - self.fitted
        errors = self.problem.errors
        self.family = errors if isinstance(errors, Family) else None
        found = sorted(self._axes(), key=lambda axis: bool(axis.levels))
        self.predictors = {axis.name: axis for axis in found}

    @property
    def y_name(self) -> str:
        """What the vertical axis shows."""
        left = self.problem.left
        if self.options.back_transform and not isinstance(left, Name):
            return inverse_of(self.fit.estimate, self.fit.rows, self.table).response
        name = "0" if left is None else as_written(left)
        if name.startswith("cbind("):
            return f"Proportion {name.removeprefix('cbind(').partition(',')[0]}"
        return name

    @property
    def weighted_residuals(self) -> Floats:
        """The residuals, rescaled so that their errors are of one size."""
        if self.family is not None:
            return self.family.deviance_residuals(self.problem, self.fitted)
        errors, variances = self.problem.errors, 1 / self.problem.weights
        for name in errors.uncertain_predictors:  # an error in x moves the curve by its slope
            if (sd := errors.predictor_sd(name)) is not None:
                x, step = self.predictors[name].values, _SLOPE_STEP * sd
                moved = replace(self.table, columns=self.table.columns | {name: x + step})
                variances += ((self.fit.mean(moved) - self.fitted) / _SLOPE_STEP) ** 2
        return self.residuals / np.sqrt(variances)

    def panel_names(self) -> list[str | None]:
        """The predictors, but for those that the first panel already shows by colour."""
        model = self.problem.model
        variables = model.timing_columns[:1] or model.variables
        names = [name for name in self.predictors if name in variables and name != self.options.by]
        if not names:
            return [None]
        groups, colours = self._groups(self.predictors[names[0]])
        varying = [n for n in names if n not in colours and self._varies(n, groups)]
        return [*(varying or names[:1])]

    def panel(self, name: str | None, is_log: bool | None = None) -> curves.Panel:
        """The curves along one predictor, with factors as colours and the others held.

        The points are the curve plus the residuals: the data itself, if nothing is held.
        """
        along = self.predictors[name] if name else Axis("row", self.table.positions.astype(float))
        model = self.problem.model
        if model.timing_columns and name != model.timing_columns[0]:
            raise ArgumentError(f"A trajectory is drawn along `{model.timing_columns[0]}` alone.")
        is_log = self.is_log(name) if is_log is None else is_log
        groups, colours = self._groups(along)
        held = self._held(along, groups, colours) if self.fit.is_pointwise else {}
        table = self._holding(held)
        y = self.residuals + self.fit.mean(table) if held else self.problem.response
        points, traces = self._points(along, y), []
        for rows in groups[:MAX_CURVES]:
            grid, places = self._places(table, along, rows, is_log)
            curve, *band = self._curve(places)
            overlays = self.overlays(places) if self.overlays else {}
            label = ", ".join(self._text(name, held, rows[0]) for name in colours)
            trace = curves.Trace(label, points.take(rows), grid, curve, band, overlays)
            traces.append(trace.in_order())
        title = ", ".join(f"{n} = {self._text(n, held, 0)}" for n in held if n not in colours)
        title = title and (f"at {title}" if len(title) < 40 else "the others at typical values")
        if len(groups) > MAX_CURVES:
            title = f"The first {MAX_CURVES} of {len(groups):,} curves"
        return curves.Panel(
            traces,
            along.name,
            f"{self.y_name}, adjusted" if held.keys() & set(model.variables) else self.y_name,
            title,
            ", ".join(colours),
            along.levels,
            is_log,
            self.residual_name if self.options.residuals else "",
            self.options.yscale,
        )

    @property
    def residual_name(self) -> str:
        """What the weighted residuals are called."""
        if self.family is not None:
            return "Deviance residual"
        return "Residual" if self.problem.errors.weights is None else "Weighted residual"

    def is_log(self, name: str | None) -> bool:
        """Whether to draw a predictor on a logarithmic axis: as asked, or else if that suits."""
        along = self.predictors.get(name or "")
        can_be = along and not along.levels and along.values.min() >= 0 < along.values.max()
        if self.options.xscale == "log" and not can_be:
            raise ArgumentError(f'xscale="log" needs amounts that are not negative in `{name}`.')
        if self.options.xscale or not (along and can_be):
            return self.options.xscale == "log"
        model, is_wide = self.problem.model, canvas.spans_decades(along.values)
        if model.timing_columns:
            return is_wide and along.values.max() > _WIDE_TIMES * canvas.log_floor(along.values)
        if not self.fit.is_pointwise:
            return is_wide
        if is_wide:
            return not self._is_straight(along)
        return _is_dilution_series(along.values) and self._is_dose_response(along)

    def _is_straight(self, along: Axis) -> bool:
        curve = self._mean_at(along, np.linspace(along.values.min(), along.values.max(), 9))
        return bool(np.abs(np.diff(curve, 2)).max() <= 1e-6 * np.ptp(curve))

    def _is_dose_response(self, along: Axis) -> bool:
        """Whether the curve levels off, and is a function of the predictor's logarithm."""
        first, last, *far = self._mean_at(
            along, np.append(along.values.min(), along.values.max() * np.array([1, 1e6, 1e7]))
        )
        if not abs(far[1] - far[0]) < 0.01 * abs(last - first):
            return False
        model, solution = self.fit.estimate.model, self.fit.estimate.solution
        return _is_function_of_log(model.expression(solution.coef), along.name)

    def _mean_at(self, along: Axis, x: Floats) -> Floats:
        places = self.table.take(np.zeros(len(x), np.int64))
        places.columns[along.name] = x
        return self.fit.mean(places)

    def _groups(self, along: Axis) -> tuple[list[Ints], list[str]]:
        """The rows of each curve, and the columns that tell the curves apart."""
        if along.name == self.options.by:
            raise ArgumentError(f"`{along.name}` cannot be both the axis and the colours (`by`).")
        required = [*self.problem.model.timing_columns[1:], *filter(None, [self.options.by])]
        factors = [n for n, axis in self.predictors.items() if axis.levels and axis is not along]
        codes, names = np.zeros(len(self.table), np.int64), list[str]()
        for name in required or factors:
            crossed = as_factor(codes * len(self.table) + self.predictors[name].classes() * 1.0)
            most = curves.MAX_NAMED if names or along.levels else MAX_CURVES
            splits = len(crossed.levels) > codes.max() + 1
            if name == self.options.by or (splits and (required or len(crossed.levels) <= most)):
                codes, names = crossed.codes, [*names, name]
        order = np.argsort(codes, kind="stable")
        return np.split(order, np.cumsum(np.bincount(codes))[:-1]), names

    def _varies(self, name: str, groups: Sequence[Ints]) -> bool:
        return any(np.ptp(self.predictors[name].values[rows]) for rows in groups)

    def _held(self, along: Axis, groups: list[Ints], colours: list[str]) -> dict[str, Ints]:
        """For each other predictor that varies along a curve, the rows that lend it a value."""
        held, everywhere = {}, np.arange(len(self.table))
        for name, axis in self.predictors.items():
            if axis is not along and self._varies(name, groups):
                held[name] = np.empty_like(everywhere)
                for rows in groups if name in colours else [everywhere]:
                    held[name][rows] = axis.typical_row(rows)
        return held

    def _holding(self, held: Mapping[str, Ints]) -> ModelFrame:
        lent = {name: self.table.columns[name][rows] for name, rows in held.items()}
        return replace(self.table, columns=self.table.columns | lent)

    def _text(self, name: str, held: Mapping[str, Ints], row: int) -> str:
        return self.predictors[name].text(held[name][row] if name in held else row)

    def _places(
        self, table: ModelFrame, along: Axis, rows: Ints, is_log: bool
    ) -> tuple[Floats, ModelFrame]:
        """Where to draw the curve of some rows: the places on the axis, and as a table."""
        if along.levels:
            grid, firsts = np.unique(along.values[rows], return_index=True)
            return grid, table.take(rows[firsts])
        if not self.fit.is_pointwise:
            return along.values[rows], table.take(rows)
        x = along.values[rows]
        if self.problem.model.timing_columns and not is_log and x.min() < np.ptp(x):
            x = np.append(x, min(x.min(), 0))  # the usual initial time; before that, it is NaN
        grid = curves.grid_over(x, is_log)
        places = table.take(np.full(len(grid), rows[0]))
        places.columns[along.name] = grid
        return grid, places

    def _points(self, along: Axis, y: Floats) -> curves.Points:
        errors, residuals = self.problem.errors, self.weighted_residuals
        if self.family is not None:
            upper = self.family.distribution.upper
            trials = self.family.prior_weights(len(y)) if upper == 1 else None
            return curves.Points(along.values, y.clip(0, upper), residuals, trials=trials)
        y_sd = self.problem.weights**-0.5 if errors.known_sd else None
        if self.options.back_transform and not isinstance(self.problem.left, Name):
            inverse = inverse_of(self.fit.estimate, self.fit.rows, self.table)
            y_sd = None if y_sd is None else np.abs(inverse(y + y_sd) - inverse(y - y_sd)) / 2
            y = inverse(y)
        return curves.Points(along.values, y, residuals, errors.predictor_sd(along.name), y_sd)

    def _curve(self, places: ModelFrame) -> list[Floats]:
        """The curve, and any band's ends. They are NaN where an aliased coefficient matters."""
        fit, options = self.fit, self.options
        request = Request(options.band, options.level, None, None, options.back_transform)
        noise: Floats | float = fit.noise
        if request.needs_noise and fit.estimate.errors.weights is not None:
            noise = noise * fit.estimate.errors.relative_sd(places, fit.mean(places))
        is_estimable = fit.is_estimable(places)
        return [np.where(is_estimable, v, np.nan) for v in fit.values(places, request, noise)]

    def _with_other_columns(self, table: ModelFrame) -> ModelFrame:
        """Add the columns that the model does not read: that of `by`, and those that give SDs."""
        options, errors = self.options, self.problem.errors
        self.other_names = [options.by] if options.by else []
        needs_noise = options.interval == "prediction" or options.back_transform == "mean"
        if needs_noise and errors.weights is not None:
            if (needed := errors.sd_columns(table.source)) is None:
                raise ArgumentError(
                    "The weights of this fit are known only at its rows, so the scatter between "
                    'them cannot be drawn. Use interval="confidence".'
                )
            self.other_names += needed
        absent = [name for name in self.other_names if name not in table.columns]
        columns = {name: table.source.column(name)[table.positions] for name in absent}
        for name, column in columns.items():
            if not present(column).all():
                where = table.rows_where(~present(column))
                raise DataError(f"`{name}` is missing in {where}, so it cannot be drawn.")
        return replace(table, columns=table.columns | columns)

    def _axes(self) -> Iterator[Axis]:
        """Numbers are levels if the model groups by them, or if one of several has just two."""
        model = self.problem.model
        names = list(dict.fromkeys([*model.timing_columns, *model.variables, *self.other_names]))
        grouped = {*model.grouping_columns, *model.timing_columns[1:]}
        for name in names:
            column = self.table.columns[name]
            if isinstance(column, Factor) and name not in grouped and all_numerals(column):
                column = as_numbers(name, column) if len(column.levels) > 2 else column
            may_switch = len(names) > 1 and name not in model.timing_columns
            if isinstance(column, Factor) or name in grouped or (may_switch and _has_two(column)):
                factor = as_factor(column).without_unused()
                yield Axis(name, factor.codes.astype(float), factor.labels)
            else:
                yield Axis(name, column)


def _has_two(column: Floats) -> bool:
    return bool(((column == column.min()) | (column == column.max())).all())


def _is_dilution_series(x: Floats) -> bool:
    """Whether the distinct positive values are spaced more evenly in their logarithms."""
    distinct = np.unique(x[x > 0])
    if len(distinct) < 3:
        return False
    plain, logged = np.diff(distinct), np.diff(np.log(distinct))
    return bool(logged.std() / logged.mean() < plain.std() / plain.mean())


def _is_function_of_log(expression: Any, name: str) -> bool:
    """Whether a SymPy expression has this symbol only in logarithms and in powers not whole."""
    if expression.is_Symbol:
        return bool(expression.name != name)
    if expression.func.__name__ == "log" or (expression.is_Pow and expression.exp.is_Float):
        return True
    return all(_is_function_of_log(part, name) for part in expression.args)
