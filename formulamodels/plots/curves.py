"""Data with fitted curves and their bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from formulamodels.arrays import Floats
from formulamodels.plots import canvas

MAX_NAMED = 12  # more groups than this have neither bands nor a legend
_STEPS = 500


class Trace(NamedTuple):
    """One group's points, and its `curve` at `grid`, with the band's `reach` each way."""

    label: str
    x: Floats
    y: Floats
    grid: Floats
    curve: Floats
    reach: Floats


class Panel(NamedTuple):
    """The groups along one predictor. If that is a factor, x counts its `levels`."""

    traces: Sequence[Trace]
    x_name: str
    y_name: str
    title: str = ""
    group_name: str = ""
    levels: Sequence[str] = ()


def grid_over(x: Floats, floor: float | None) -> Floats:
    """Places to draw a curve at, evenly spread on the axis, which is logarithmic above `floor`."""
    if floor is None or x.max() <= floor:
        return np.linspace(x.min(), x.max(), _STEPS)
    below = np.linspace(0, floor, _STEPS // 10 if x.min() == 0 else 0, endpoint=False)
    return np.concatenate([below, np.geomspace(max(floor, x.min()), x.max(), _STEPS)])


def draw(ax: Axes, panel: Panel, with_legend: bool = True) -> None:
    """Draw a panel, on a log axis if that suits."""
    _scale(ax, [panel])
    _draw(ax, panel, with_legend)


def multiples(ax: canvas.Target, panels: Sequence[Panel], by: str, note: str) -> Axes:
    """Draw small panels on common scales; or, given just one Axes, all of them on it."""
    axes = canvas.panels(len(panels), ax, small=True)
    if len(axes) == 1 < len(panels):
        traces = [t._replace(label=panel.title) for panel in panels for t in panel.traces]
        draw(axes[0], panels[0]._replace(traces=traces, title="", group_name=by))
        return axes[0]
    for axis in axes[:1] if ax is None else axes:
        _scale(axis, panels)
    for axis, panel in zip(axes, panels, strict=False):
        _draw(axis, panel._replace(x_name="", y_name="") if ax is None else panel, axis is axes[0])
    if ax is None:
        # One group's wide band must not flatten all the panels.
        y = np.concatenate([trace.y for panel in panels for trace in panel.traces])
        margin = 0.1 * (np.ptp(y) or 1)
        axes[0].set_ylim(y.min() - margin, y.max() + margin)
        figure = axes[0].figure
        figure.supxlabel(panels[0].x_name, **canvas.LITERAL)
        figure.supylabel(panels[0].y_name, **canvas.LITERAL)
        figure.suptitle(f"By {by}{note}", **canvas.LITERAL)
    return axes[0]


def _scale(ax: Axes, panels: Sequence[Panel]) -> None:
    if not panels[0].levels:
        canvas.scale_x(ax, np.concatenate([trace.x for p in panels for trace in p.traces]))


def _draw(ax: Axes, panel: Panel, with_legend: bool) -> None:
    """Draw each group in the next colour of the user's style, and dashed once those run out."""
    traces, entries, colours = panel.traces, [], list[object]()
    for place, (label, x, y, grid, curve, reach) in enumerate(traces):
        if panel.levels:
            shift = 0.7 * ((place + 0.5) / len(traces) - 0.5)
            x, grid = canvas.jittered(x + shift, 0.3 / len(traces)), grid + shift
            (line,) = ax.plot(grid, curve, "_", markersize=16, markeredgewidth=2)
            ax.vlines(grid, curve - reach, curve + reach, line.get_color())
        else:
            (line,) = ax.plot(grid, curve)
            if repeats := colours.count(line.get_color()):
                line.set_linestyle("--" if repeats % 2 else ":")
            if len(traces) <= MAX_NAMED and np.isfinite(reach).any():
                ends = curve - reach, curve + reach
                ax.fill_between(grid, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
        canvas.scatter(ax, x, y, line.get_color())
        entries.append((line, label))
        colours.append(line.get_color())
    canvas.name_axes(ax, panel.x_name, panel.y_name, panel.title, panel.levels)
    if with_legend and 1 < len(traces) <= MAX_NAMED:
        canvas.legend(ax, entries, panel.group_name)
