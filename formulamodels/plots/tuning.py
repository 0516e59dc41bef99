"""Curves along one parameter: a penalty's weight, a Box-Cox power, or a profiled coefficient."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from formulamodels.arrays import Floats
from formulamodels.plots import canvas

_NAMED = 10
MAX_PATHS = 500
_VALLEY = 4  # the height shown, in units of the shallower side of the minimum


def paths(ax: Axes, lams: Floats, coef: Floats, names: Sequence[str], lam: float) -> None:
    """Each coefficient's path. The largest at `lam` are coloured and named, and the rest grey."""
    sizes = np.abs(coef).max(axis=0, initial=0)
    order = np.lexsort([-sizes, -np.abs(coef[np.argmin(np.abs(lams - lam))])])[:MAX_PATHS]
    others = [np.column_stack([lams, coef[:, j]]) for j in order[_NAMED:] if sizes[j]]
    ax.add_collection(LineCollection(others, colors="0.7", linewidths=0.6))
    entries = {names[j]: ax.plot(lams, coef[:, j])[0] for j in order[:_NAMED]}
    _mark_penalty(ax, lams, lam, "Coefficient times its column's SD", "Coefficient paths")
    if entries:
        canvas.legend(ax, entries)


def validation(ax: Axes, lams: Floats, error: Floats, stderr: Floats | None, lam: float) -> None:
    """The estimated error of prediction, with a band of one standard error."""
    (line,) = ax.plot(lams, error)
    if stderr is not None:
        ends = error - stderr, error + stderr
        ax.fill_between(lams, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    best = int(np.nanargmin(error))
    ax.plot(lams[best], error[best], "o", color=line.get_color())
    _show_valley(ax, error, best, 0.0 if stderr is None else stderr[best])
    _mark_penalty(ax, lams, lam, "Mean squared error", f"Cross-validation: lam = {lam:.3g}")


def _show_valley(ax: Axes, error: Floats, best: int, stderr: float) -> None:
    """Cut off the far ends of the curve, which can be many times as high as its valley is deep."""
    least = error[best]
    sides = [np.nanmax(error[: best + 1]) - least, np.nanmax(error[best:]) - least]
    reach = max(_VALLEY * max(min(sides), stderr), 0.2 * least)
    if max(sides) > reach > 0:
        ax.set_ylim(least - 1.1 * stderr - 0.05 * reach, least + reach)


def _mark_penalty(ax: Axes, lams: Floats, lam: float, y_name: str, title: str) -> None:
    if (lams > 0).any():
        canvas.use_log_scale(ax, lams)
    ax.axvline(lam, **canvas.GUIDE)
    canvas.name_axes(ax, "lam", y_name, title)


def profile(
    ax: canvas.Target,
    lams: Floats,
    values: Floats,
    y_name: str,
    lam: float,
    interval: Sequence[float] | None,
) -> Axes:
    """A Box-Cox profile, with the best power and its 95% interval, if it has one."""
    (panel,) = canvas.panels(1, ax)
    (line,) = panel.plot(lams, values)
    panel.axvline(lam, **canvas.GUIDE)
    title = f"lam = {lam:.3g}"
    if interval is not None:
        low, high = np.clip(interval, lams.min(), lams.max())
        panel.axvspan(low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        title += f", 95% interval {interval[0]:.3g} to {interval[1]:.3g}"
    canvas.name_axes(panel, "lam", y_name, title)
    return panel


def profiles(ax: canvas.Target, table: pd.DataFrame, level_tau: float) -> Axes:
    """A panel of |tau| along each coefficient. It is a V if the sum of squares is quadratic.

    The profile interval ends where the curve crosses the line at `level_tau`.
    """
    terms = list(table.groupby("term", sort=False))
    axes = canvas.panels(min(len(terms), canvas.MAX_PANELS), ax)
    for axis, (term, points) in zip(axes, terms, strict=False):
        points = points.sort_values("value")
        axis.plot(points["value"], points["tau"].abs(), ".-")
        axis.axhline(level_tau, **canvas.GUIDE)
        axis.set_ylim(0, 1.3 * level_tau)
        canvas.name_axes(axis, str(term), "|τ|")
    if ax is None:
        canvas.note_omitted(axes, len(axes), len(terms), "coefficients")
    return axes[0]
