"""From a fit to the arrays that its plots draw. Importing this imports Matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.data.factor import Factor, all_numerals, as_factor, as_numbers, label_of
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import FitError, FormulaError, listing, quoted, suggestion
from formulamodels.formula.printer import as_written
from formulamodels.inference.influence import influence
from formulamodels.inference.prediction import Predictor
from formulamodels.plots import canvas, curves, residuals
from formulamodels.problem import Problem

MAX_CURVES = 100
MAX_MULTIPLES = 48
MAX_LEVERAGE_WORK = 2e10  # rows times coefficients squared: about two seconds


class Axis(NamedTuple):
    """A column as an axis. If it has `levels`, its `values` count them."""

    name: str
    values: Floats
    levels: Sequence[str] = ()

    def typical_row(self) -> int:
        """A row with the median value, or with the commonest level."""
        if self.levels:
            return int(np.argmax(self.values == np.bincount(self.values.astype(int)).argmax()))
        middle = (len(self.values) - 1) // 2
        return int(np.argpartition(self.values, middle)[middle])

    def text(self, row: int) -> str:
        """Its value in a row."""
        return self.levels[int(self.values[row])] if self.levels else f"{self.values[row]:.4g}"


class View:
    """A fit's rows that count, and its predictors: amounts first, then factors."""

    def __init__(self, fit: Predictor, purpose: str = "`plot`") -> None:
        self.fit = fit
        self.problem = problem = fit.rows.collect(purpose)
        self.fitted = fit.mean(problem.table)
        self.residuals = problem.response - self.fitted
        self.rows = problem.counted
        self.table = problem.table.take(self.rows)
        found = sorted(_predictors(problem, self.table), key=lambda p: bool(p.levels))
        self.predictors = {predictor.name: predictor for predictor in found}

    def panel(self, name: str | None) -> curves.Panel:
        """The curves along one predictor, with factors as colours and the others held.

        The points are the curve plus the residuals: the data itself, if nothing is held.
        """
        along = self.predictors[name] if name else Axis("row", self.table.positions.astype(float))
        groups, colours = self._groups(along)
        held = {p.name: p.typical_row() for p in self.predictors.values() if p is not along}
        held = {name: row for name, row in held.items() if name not in colours}
        table, problem = self.table, self.problem
        y = problem.response[self.rows]
        if held:
            fixed = {n: table.columns[n][np.full(len(table), row)] for n, row in held.items()}
            table = replace(table, columns=table.columns | fixed)
            y = self.residuals[self.rows] + self.fit.mean(table)
        floor, traces = canvas.log_floor(along.values), []
        for rows in groups:
            x, label = along.values[rows], [self.predictors[n].text(rows[0]) for n in colours]
            if along.levels:
                grid, firsts = np.unique(x, return_index=True)
                places = table.take(rows[firsts])
            else:
                grid = curves.grid_over(x, floor)
                places = table.take(np.full(len(grid), rows[0]))
                places.columns[along.name] = grid
            traces.append(curves.Trace(", ".join(label), x, y[rows], grid, *self._band(places)))
        y_name = "0" if problem.left is None else as_written(problem.left)
        title = ", ".join(f"{n} = {self.predictors[n].text(row)}" for n, row in held.items())
        title = f"at {title}" if len(title) < 40 else "the others at typical values"
        names = (f"{y_name}, adjusted", title) if held else (y_name, "")
        return curves.Panel(traces, along.name, *names, ", ".join(colours), along.levels)

    def panel_names(self) -> list[str | None]:
        """Each amount, and each factor that the first panel does not show by colour."""
        first = next(iter(self.predictors.values()), None)
        if first is None:
            return [None]
        _, colours = self._groups(first)
        return [name for name in self.predictors if name not in colours]

    def _groups(self, along: Axis) -> tuple[list[Ints], list[str]]:
        """The rows of each curve, and the factors that tell the curves apart."""
        codes, names = np.zeros(len(self.table), np.int64), list[str]()
        for factor in self.predictors.values():
            if factor.levels and factor is not along:
                crossed = as_factor(codes * len(factor.levels) + factor.values)
                most = curves.MAX_NAMED if names or along.levels else MAX_CURVES
                if len(crossed.levels) <= most:
                    codes, names = crossed.codes, [*names, factor.name]
        return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)], names

    def _band(self, table: ModelFrame) -> tuple[Floats, Floats]:
        curve = np.where(self.fit.is_estimable(table), self.fit.mean(table), np.nan)
        return curve, self.fit.half_width(table, 0.95)


def _predictors(problem: Problem, table: ModelFrame) -> Iterator[Axis]:
    """Numbers are levels if the model groups by them, or if a column among others has just two."""
    model, grouped = problem.model, problem.model.grouping_columns
    for name in model.variables:
        column = table.columns[name]
        if isinstance(column, Factor) and name not in grouped and all_numerals(column):
            column = as_numbers(name, column) if len(column.levels) > 2 else column
        if isinstance(column, Factor) or name in grouped or _is_switch(column, model.variables):
            factor = as_factor(column).without_unused()
            yield Axis(name, factor.codes.astype(float), factor.labels)
        else:
            yield Axis(name, column)


def _is_switch(column: Floats, variables: Sequence[str]) -> bool:
    return len(variables) > 1 and bool(((column == column.min()) | (column == column.max())).all())


def chosen_panels(which: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The names in `which`, if all are `known`."""
    names = list(which) if isinstance(which, list | tuple) and which else [str(which)]
    for name in names:
        if name not in known:
            raise FormulaError(
                f"There is no panel `{name}`.{suggestion(str(name), known)} `which` can name "
                f"{quoted(known) or 'none here'}."
            )
    return names


@quiet
def plot_curves(fit: Predictor, ax: canvas.Target, which: str | Sequence[str] | None) -> Axes:
    """A panel for each predictor."""
    view = View(fit)
    names = view.panel_names() if which is None else chosen_panels(which, list(view.predictors))
    axes = canvas.panels(len(names) if which else min(len(names), canvas.MAX_PANELS), ax)
    legends = {""}
    for axis, name in zip(axes, names, strict=False):
        panel = view.panel(name)
        curves.draw(axis, panel, with_legend=panel.group_name not in legends)
        legends.add(panel.group_name)
    if ax is None:
        canvas.note_omitted(axes, len(axes), len(names), "predictors")
    return axes[0]


@quiet
def plot_groups(
    fits: Collection[Hashable],
    predictor_of: Callable[[Hashable], Predictor],
    by: Sequence[str],
    ax: canvas.Target,
    groups: Sequence[Hashable] | None,
    which: str | None,
) -> Axes:
    """A small panel for each group that was fitted, along one predictor."""
    keys = list(islice(fits, MAX_MULTIPLES) if groups is None else groups)
    if absent := [key for key in keys if key not in fits]:
        raise FormulaError(f"There is no fit for the group {listing(map(repr, absent))}.")
    if not keys:
        raise FitError("There is no group with a fit to draw.")
    views = [View(predictor_of(key)) for key in keys]
    name = (
        views[0].panel_names()[0]
        if which is None
        else chosen_panels(which, [*views[0].predictors])[0]
    )
    titles = [", ".join(map(label_of, key if isinstance(key, tuple) else [key])) for key in keys]
    panels = [v.panel(name)._replace(title=title) for v, title in zip(views, titles, strict=True)]
    is_cut = groups is None and len(keys) < len(fits)
    note = f": the first {len(keys)} of {len(fits):,} groups" * is_cut
    return curves.multiples(ax, panels, listing(by), note)


@quiet
def diagnostics(fit: Predictor) -> Figure:
    """R's four residual plots, and the residuals against each predictor."""
    view, solution = View(fit, "`diagnostics`"), fit.estimate.solution
    problem = view.problem
    errors, fitted = problem.weighted(view.residuals)[view.rows], view.fitted[view.rows]
    standardised, hat = errors / errors.std(), np.full(1, np.nan)
    if fit.vcov is not None and problem.nobs * solution.rank**2 <= MAX_LEVERAGE_WORK:
        measures = influence(problem, solution, view.residuals, fit.noise)
        standardised, hat = measures[".std_resid"][view.rows], measures[".hat"][view.rows]
    has_leverage = bool(np.isfinite(hat).any())
    shown = list(view.predictors.values())[: canvas.MAX_PANELS]
    axes = canvas.panels(3 + has_leverage + len(shown))
    y_name = "Residual" if problem.errors.weights is None else "Weighted residual"
    for axis, along in zip(axes, [Axis("fitted values", fitted), *shown], strict=False):
        residuals.against(axis, along.values, errors, along.name, y_name, along.levels)
    residuals.quantiles(axes[len(shown) + 1], standardised)
    residuals.scale_location(axes[len(shown) + 2], fitted, standardised)
    if has_leverage:
        index, kept = view.table.source.index, view.table.kept
        rank = solution.rank
        residuals.leverage(axes[-1], hat, standardised, rank, lambda row: str(index[kept[row]]))
    canvas.note_omitted(axes, len(shown), len(view.predictors), "predictors")
    assert isinstance(axes[0].figure, Figure)
    return axes[0].figure
