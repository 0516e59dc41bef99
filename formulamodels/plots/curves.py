"""Data with fitted curves and their bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from formulamodels.arrays import Floats
from formulamodels.plots import canvas

MAX_NAMED = 12  # more groups than this have neither bands nor a legend
_STEPS = 200
_DASHES = ("-", "--", ":")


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
    below = np.linspace(0, floor, _STEPS // 4 if x.min() == 0 else 0, endpoint=False)
    return np.concatenate([below, np.geomspace(max(floor, x.min()), x.max(), _STEPS)])


def draw(ax: Axes, panel: Panel, with_legend: bool = True) -> None:
    """Draw a panel, each group in the next colour of the user's style."""
    traces, entries, colours = panel.traces, [], list[object]()
    if not panel.levels:
        canvas.scale_x(ax, np.concatenate([trace.x for trace in traces]))
    for place, (label, x, y, grid, curve, reach) in enumerate(traces):
        if panel.levels:
            shift = 0.7 * ((place + 0.5) / len(traces) - 0.5)
            x, grid = canvas.jittered(x + shift, 0.3 / len(traces)), grid + shift
            (line,) = ax.plot(grid, curve, "_", markersize=16, markeredgewidth=2)
            ax.vlines(grid, curve - reach, curve + reach, line.get_color())
        else:
            (line,) = ax.plot(grid, curve)
            line.set_linestyle(_DASHES[colours.count(line.get_color()) % len(_DASHES)])  # type: ignore[arg-type]
            if len(traces) <= MAX_NAMED and np.isfinite(reach).any():
                ends = curve - reach, curve + reach
                ax.fill_between(grid, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
        canvas.scatter(ax, x, y, line.get_color())
        entries.append((line, label))
        colours.append(line.get_color())
    canvas.name_axes(ax, panel.x_name, panel.y_name, panel.title, panel.levels)
    if with_legend and 1 < len(traces) <= MAX_NAMED:
        canvas.legend(ax, entries, panel.group_name)
