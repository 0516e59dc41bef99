"""The panels by which to judge residuals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from formulamodels.arrays import Floats
from formulamodels.plots import canvas

_SPAN = 0.75  # the share of the rows in each of the smoother's windows, as in R's loess
_BINS = 1000
_STANDARDISED = "Standardised residual"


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


def trend(ax: Axes, x: Floats, y: Floats, levels: Sequence[str] = ()) -> None:
    """Draw points with a smoother, or with each level's mean."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if not len(x):
        return
    if levels:
        codes = x.astype(np.int64)
        canvas.scatter(ax, canvas.jittered(x), y)
        means = np.bincount(codes, y) / np.bincount(codes)
        ax.plot(means, "_", color="C1", markersize=16, markeredgewidth=2)
        return
    canvas.scale_x(ax, x)
    canvas.scatter(ax, x, y)
    scale = ax.xaxis.get_transform()
    grid, curve = smooth(scale.transform(x), y)
    ax.plot(scale.inverted().transform(grid), curve, color="C1")


def against(
    ax: Axes, x: Floats, y: Floats, x_name: str, y_name: str, levels: Sequence[str] = ()
) -> None:
    """Residuals along the fitted values or a predictor, where a bend means a wrong mean."""
    trend(ax, x, y, levels)
    ax.axhline(0, **canvas.GUIDE)
    canvas.name_axes(ax, x_name, y_name, f"Residuals against {x_name}", levels)


def quantiles(ax: Axes, standardised: Floats) -> None:
    """Sorted residuals against the normal's quantiles, with the line through the quartiles."""
    ordered = np.sort(standardised[np.isfinite(standardised)])
    if n := len(ordered):
        edge = 3 / 8 if n <= 10 else 1 / 2  # as R's ppoints
        expected = special.ndtri((np.arange(1, n + 1) - edge) / (n + 1 - 2 * edge))
        low, high = np.quantile(ordered, [0.25, 0.75])
        canvas.scatter(ax, expected, ordered)
        slope = (high - low) / (2 * special.ndtri(0.75))
        ax.axline((0, (low + high) / 2), slope=slope, **canvas.GUIDE)
    canvas.name_axes(ax, "Normal quantile", _STANDARDISED, "Normal quantiles")


def scale_location(ax: Axes, fitted: Floats, standardised: Floats) -> None:
    """The residuals' size along the fitted values, where a slope means unequal variances."""
    trend(ax, fitted, np.sqrt(np.abs(standardised)))
    canvas.name_axes(ax, "fitted values", "√|Standardised residual|", "Scale-location")


def leverage(
    ax: Axes, hat: Floats, standardised: Floats, rank: int, row_name: Callable[[int], str]
) -> None:
    """Residuals against leverage, with contours of Cook's distance and the three worst rows."""
    canvas.scatter(ax, hat, standardised)
    ax.axhline(0, **canvas.GUIDE)
    cook = np.nan_to_num(standardised**2 * hat / (1 - hat))
    for row in np.argpartition(-cook, min(2, len(cook) - 1))[:3]:
        if cook[row] > 0:
            place, offset = (hat[row], standardised[row]), (-4, 0)
            style = {"ha": "right", "va": "center", "fontsize": "small", **canvas.LITERAL}
            ax.annotate(row_name(row), place, offset, textcoords="offset points", **style)
    ax.set(xlim=(0, 1.05 * hat.max() or 1), ylim=ax.get_ylim())
    grid = np.linspace(0, min(ax.get_xlim()[1], 1), 101)[1:]
    for distance in (0.5, 1):
        contour = np.sqrt(distance * rank * (1 - grid) / grid)
        ax.plot(grid, contour, grid, -contour, color="C1", linestyle=":", linewidth=1)
    canvas.name_axes(ax, "Leverage", _STANDARDISED, "Leverage, with Cook's distance 0.5 and 1")
