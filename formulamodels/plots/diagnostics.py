"""The panels by which to judge residuals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from scipy import special

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import ArgumentError
from formulamodels.inference.influence import influence_of, leverage
from formulamodels.inference.prediction import Predictor
from formulamodels.plots import canvas
from formulamodels.plots.options import PlotOptions, chosen_panels
from formulamodels.plots.view import Axis, View

MAX_LEVERAGE_WORK = 2e10  # rows times coefficients squared: about two seconds
_NAMED = 3  # rows in each panel, as in R
_SPAN = 0.75  # the share of the rows in each of the smoother's windows, as in R's loess
_BINS = 1000
_STANDARDISED = "Standardised residual"


@quiet
def diagnostics(fit: Predictor, which: str | Sequence[str] | None) -> Figure:
    """R's four residual plots, and the residuals against each predictor."""
    panels = _Panels(fit)
    predictors = panels.view.predictors
    drawers: dict[str, Callable[[Axes], None]] = {
        "fitted": panels.against_fitted,
        "qq": panels.quantiles,
        "scale-location": panels.scale_location,
        "leverage": panels.leverage,
    }
    if which is None:
        varying = [axis for axis in predictors.values() if np.ptp(axis.values)]
        shown = varying[: canvas.MAX_PANELS]
        chosen: list[str | Axis] = ["fitted", *shown, "qq", "scale-location"]
        chosen += ["leverage"] if panels.has_leverage else []
    else:
        names = chosen_panels(which, [*drawers, *predictors])
        chosen = [name if name in drawers else predictors[name] for name in names]
    if "leverage" in chosen and not panels.has_leverage:
        raise ArgumentError(
            "This fit has no leverages to draw: it is penalised, has correlated errors, or is too "
            "large."
        )
    axes = canvas.panels(len(chosen))
    for ax, panel in zip(axes, chosen, strict=True):
        drawers[panel](ax) if isinstance(panel, str) else panels.against(ax, panel)
    if which is None:
        canvas.note_omitted(axes, len(shown), len(varying), "predictors")
    assert isinstance(axes[0].figure, Figure)
    return axes[0].figure


class _Panels:
    """A fit's weighted and standardised residuals, and the ways to draw them."""

    def __init__(self, fit: Predictor) -> None:
        self.view = view = View(fit, PlotOptions(), purpose="`diagnostics`")
        problem, solution = view.problem, fit.estimate.solution
        self.errors = view.weighted_residuals
        self.standardised, self.hat = self.errors / self.errors.std(), np.full(1, np.nan)
        if fit.vcov is not None and problem.nobs * solution.rank**2 <= MAX_LEVERAGE_WORK:
            hat = leverage(problem, solution)
            measures = influence_of(problem, hat, view.residuals, fit.noise, solution.rank)
            self.standardised, self.hat = measures[".std_resid"], measures[".hat"]
        self.has_leverage = bool(np.isfinite(self.hat).any())

    def against_fitted(self, ax: Axes) -> None:
        """Residuals along the fitted values."""
        self.against(ax, Axis("fitted values", self.view.fitted))

    def against(self, ax: Axes, along: Axis) -> None:
        """Residuals along a predictor, where a bend means a wrong mean."""
        x = _trend(ax, along.values, self.errors, along.levels)
        ax.axhline(0, **canvas.GUIDE)
        name = along.name.removeprefix(".")  # as the hidden column of several responses has
        title = f"Residuals against {name}"
        canvas.name_axes(ax, name, self.view.residual_name, title, along.levels)
        self._name_rows(ax, x, self.errors, self.standardised)

    def quantiles(self, ax: Axes) -> None:
        """Sorted residuals against the normal's quantiles, with the line through the quartiles."""
        canvas.name_axes(ax, "Normal quantile", _STANDARDISED, "Normal quantiles")
        y = self.standardised
        order = np.argsort(y)[: np.isfinite(y).sum()]
        if not (n := len(order)):
            return
        edge = 3 / 8 if n <= 10 else 1 / 2  # as R's ppoints
        expected = np.full(len(y), np.nan)
        expected[order] = special.ndtri((np.arange(1, n + 1) - edge) / (n + 1 - 2 * edge))
        low, high = np.quantile(y[order], [0.25, 0.75])
        canvas.scatter(ax, expected[order], y[order])
        slope = (high - low) / (2 * special.ndtri(0.75))
        ax.axline((0, (low + high) / 2), slope=slope, **canvas.GUIDE)
        self._name_rows(ax, expected, y, y)

    def scale_location(self, ax: Axes) -> None:
        """The residuals' size along the fitted values, where a slope means unequal variances."""
        sizes = np.sqrt(np.abs(self.standardised))
        _trend(ax, self.view.fitted, sizes)
        canvas.name_axes(ax, "fitted values", "√|Standardised residual|", "Scale-location")
        self._name_rows(ax, self.view.fitted, sizes, sizes)

    def leverage(self, ax: Axes) -> None:
        """Residuals against leverage, with contours of Cook's distance."""
        hat, y = self.hat, self.standardised
        canvas.scatter(ax, hat, y)
        ax.axhline(0, **canvas.GUIDE)
        ax.set_xlim(0, 1.05 * hat.max() or 1)
        self._name_rows(ax, hat, y, y**2 * hat / (1 - hat))
        ax.set_ylim(ax.get_ylim())
        grid = np.linspace(0, min(ax.get_xlim()[1], 1), 101)[1:]
        for distance in (0.5, 1):
            contour = np.sqrt(distance * self.view.fit.estimate.solution.rank * (1 - grid) / grid)
            ax.plot(grid, contour, grid, -contour, color="C1", linestyle=":", linewidth=1)
        canvas.name_axes(ax, "Leverage", _STANDARDISED, "Leverage, with Cook's distance 0.5 and 1")

    def _name_rows(self, ax: Axes, x: Floats, y: Floats, sizes: Floats) -> None:
        """Name the rows with the largest `sizes` by the data's index. No two names overlap."""
        table, sizes = self.view.table, np.nan_to_num(np.abs(sizes))
        worst = np.argpartition(-sizes, min(_NAMED, len(sizes)) - 1)[:_NAMED]
        ax.margins(y=0.1)
        ax.autoscale_view()
        taken: list[Bbox] = []
        for row in (row for row in worst[np.argsort(-np.abs(y[worst]))] if sizes[row] > 0):
            is_left, is_low = (ax.transScale + ax.transLimits).transform((x[row], y[row])) < 0.5
            text = ax.annotate(
                canvas.shortened(str(table.source.index[table.kept[row]])),
                (x[row], y[row]),
                (5 if is_left else -5, 0),
                textcoords="offset points",
                ha="left" if is_left else "right",
                va="center",
                fontsize="small",
                **canvas.LITERAL,
            )
            while text.get_window_extent().count_overlaps(taken):
                text.set_y(text.get_position()[1] + (2 if is_low else -2))
            taken.append(text.get_window_extent().padded(1))


def smooth(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Cleveland's (1979) local lines with tricube weights, fitted to the means of narrow bins."""
    bins = canvas.cells(x, _BINS)
    counts = np.bincount(bins)
    filled = counts > 0
    x, y = (np.bincount(bins, values)[filled] / counts[filled] for values in (x, y))
    if len(x) < 5:
        return x, y
    counts, grid = counts[filled], np.unique(np.append(x[:: len(x) // 60 + 1], x[-1]))
    offsets = (x - grid[:, None]) / np.ptp(x)
    order = np.argsort(np.abs(offsets), axis=1)
    reached = np.argmax(counts[order].cumsum(axis=1) >= _SPAN * counts.sum(), axis=1)
    radii = np.sort(np.abs(offsets), axis=1)[np.arange(len(grid)), np.maximum(reached, 3)]
    weights = counts * np.maximum(1 - np.abs(offsets / radii[:, None]) ** 3, 0) ** 3
    s0, s1, s2 = ((weights * offsets**power).sum(axis=1) for power in range(3))
    return grid, (s2 * (weights @ y) - s1 * ((weights * offsets) @ y)) / (s0 * s2 - s1**2)


def _trend(ax: Axes, x: Floats, y: Floats, levels: Sequence[str] = ()) -> Floats:
    """Draw points with a smoother, or with each level's mean. Gives where they stand along x."""
    known, places = np.isfinite(x) & np.isfinite(y), canvas.jittered(x) if levels else x
    x, y = x[known], y[known]
    if not len(x):
        return places
    if not levels and canvas.spans_decades(x):
        canvas.use_log_scale(ax, x)
    canvas.scatter(ax, places[known], y)
    if levels:
        codes = x.astype(np.int64)
        means = np.bincount(codes, y) / np.bincount(codes)
        ax.plot(means, "_", color="C1", markersize=16, markeredgewidth=2)
    else:
        scale = ax.xaxis.get_transform()
        grid, curve = smooth(scale.transform(x), y)
        ax.plot(scale.inverted().transform(grid), curve, color="C1")
    return places
