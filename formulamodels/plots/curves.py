"""Draw data with fitted curves and their bands, from arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import ArgumentError
from formulamodels.plots import canvas

MAX_NAMED = 12  # more groups than this have neither bands nor a legend
MAX_ERROR_BARS = 1_000  # more would merge into a block
_STEPS = 500


class Points(NamedTuple):
    """Observations, with their residuals and any known SDs. Proportions have their `trials`."""

    x: Floats
    y: Floats
    residuals: Floats
    x_sd: Floats | None = None
    y_sd: Floats | None = None
    trials: Floats | None = None

    def take(self, rows: Ints) -> Points:
        """Some of them."""
        columns: list[Any] = [None if each is None else each[rows] for each in self]
        return Points(*columns)


class Trace(NamedTuple):
    """One group's points, and its `curve` at `grid`, with no `band` or with its two ends.

    `overlays` are more curves on that grid, by name, such as the terms of a sum.
    """

    label: str
    points: Points
    grid: Floats
    curve: Floats
    band: Sequence[Floats]
    overlays: Mapping[str, Floats]

    def in_order(self) -> Trace:
        """The same, with its curves going from left to right."""
        order = np.argsort(self.grid, kind="stable")
        grid, curve, *band = (values[order] for values in (self.grid, self.curve, *self.band))
        overlays = {name: values[order] for name, values in self.overlays.items()}
        return Trace(self.label, self.points, grid, curve, band, overlays)


class Panel(NamedTuple):
    """The groups along one predictor. If that is a factor, x counts its `levels`.

    With a `residual_name`, the residuals are drawn in a strip below.
    """

    traces: Sequence[Trace]
    x_name: str
    y_name: str
    title: str = ""
    group_name: str = ""
    levels: Sequence[str] = ()
    is_log: bool = False
    residual_name: str = ""


def grid_over(x: Floats, is_log: bool) -> Floats:
    """Places to draw a curve at, evenly spread on the axis."""
    if not is_log or x.max() == 0:
        return np.linspace(x.min(), x.max(), _STEPS)
    floor = canvas.log_floor(x)
    below = np.linspace(0, floor, _STEPS // 10 if x.min() == 0 else 0, endpoint=False)
    return np.concatenate([below, np.geomspace(floor, x.max(), _STEPS)])


def draw(ax: Axes, panel: Panel, with_legend: bool = True) -> None:
    """Draw a panel."""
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
    if ax is not None:
        for axis, panel in zip(axes, panels, strict=False):
            _draw(axis, panel, with_legend=axis is axes[0])
        return axes[0]
    entries: dict[str, Artist] = {}
    for axis, panel in zip(axes, panels, strict=True):
        bare = panel._replace(x_name="", y_name="", title=canvas.shortened(panel.title))
        entries |= {label: line for line, label in _draw(axis, bare, with_legend=False)}
    # One group's wide band must not flatten all the panels.
    y = np.concatenate([trace.points.y for panel in panels for trace in panel.traces])
    margin = 0.1 * (np.ptp(y) or 1)
    axes[0].set_ylim(y.min() - margin, y.max() + margin)
    figure = axes[0].figure
    figure.supxlabel(panels[0].x_name, **canvas.LITERAL)
    figure.supylabel(panels[0].y_name, **canvas.LITERAL)
    figure.suptitle(f"By {by}{note}", **canvas.LITERAL)
    if 1 < len(entries) <= MAX_NAMED:
        corner = max(axes, key=lambda axis: axis.get_position().x1 + axis.get_position().y1)
        named = [(line, label) for label, line in entries.items()]
        canvas.legend(corner, named, panels[0].group_name)
    return axes[0]


def _scale(ax: Axes, panels: Sequence[Panel]) -> None:
    if panels[0].is_log:
        x = [trace.points.x for panel in panels for trace in panel.traces]
        canvas.use_log_scale(ax, np.concatenate(x))


def _draw(ax: Axes, panel: Panel, with_legend: bool) -> list[tuple[Artist, str]]:
    """Draw each group in the next colour of the user's style, and give the legend's entries."""
    traces, entries, colours = panel.traces, list[tuple[Artist, str]](), list[object]()
    strip = _strip_below(ax) if panel.residual_name else None
    for place, trace in enumerate(traces):
        if panel.levels:
            trace = _dodged(trace, place, len(traces))
            (line,) = ax.plot(trace.grid, trace.curve, "_", markersize=16, markeredgewidth=2)
        else:
            (line,) = ax.plot(trace.grid, trace.curve, zorder=2.5)
        colours.append(colour := line.get_color())
        if (repeats := colours.count(colour) - 1) and not panel.levels:
            line.set_linestyle("--" if repeats % 2 else ":")  # the style's colours have run out
        if trace.band and panel.levels:
            ax.vlines(trace.grid, trace.band[0], trace.band[1], colour)
        elif trace.band and len(traces) <= MAX_NAMED and np.isfinite(trace.band).any():
            alpha = min(0.2, 0.7 / len(traces))  # many bands must not merge into one blot
            lower, upper = trace.band
            ax.fill_between(trace.grid, lower, upper, color=colour, alpha=alpha, linewidth=0)
        _draw_points(ax, trace.points, colour)
        if strip is not None:
            canvas.scatter(strip, trace.points.x, trace.points.residuals, colour)
        entries.append((line, trace.label or "fit"))
    entries += _draw_overlays(ax, traces, colours)
    if all((trace.points.y % 1 == 0).all() and np.ptp(trace.points.y) > 1 for trace in traces):
        ax.yaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if strip is None:
        canvas.name_axes(ax, panel.x_name, panel.y_name, panel.title, panel.levels)
    else:
        canvas.name_axes(ax, "", panel.y_name, panel.title)
        canvas.name_axes(strip, panel.x_name, panel.residual_name, levels=panel.levels)
    if with_legend and len(entries) > 1 and len(traces) <= MAX_NAMED:
        canvas.legend(ax, entries[:MAX_NAMED], panel.group_name)
    return entries


def _dodged(trace: Trace, place: int, count: int) -> Trace:
    """Move a group aside, so that all the groups show at each level of a factor."""
    shift = 0.7 * ((place + 0.5) / count - 0.5)
    x = canvas.jittered(trace.points.x + shift, 0.3 / count)
    return trace._replace(points=trace.points._replace(x=x), grid=trace.grid + shift)


def _draw_points(ax: Axes, points: Points, colour: Any) -> None:
    x, y, _, x_sd, y_sd, trials = points
    if (x_sd is not None or y_sd is not None) and len(x) <= MAX_ERROR_BARS:
        ax.errorbar(x, y, y_sd, x_sd, fmt="none", ecolor=colour, elinewidth=0.8, alpha=0.7)
    if trials is None:
        canvas.scatter(ax, x, y, colour)
    else:
        canvas.scatter(ax, x, y, colour, areas=(trials / np.median(trials)).clip(0.25, 6))
        ax.set_ylim(-0.04, 1.04)


def _draw_overlays(
    ax: Axes, traces: Sequence[Trace], colours: Sequence[Any]
) -> list[tuple[Artist, str]]:
    """Tell overlays apart by colour or, where colours stand for groups, by their dashes."""
    entries: dict[str, Artist] = {}
    for trace, colour in zip(traces, colours, strict=True):
        for place, (name, values) in enumerate(trace.overlays.items()):
            style = {"color": colour, "dashes": [4, 2, *[1, 2] * place]}
            style = style if len(traces) > 1 else {"linestyle": "--"}
            entries.setdefault(name, ax.plot(trace.grid, values, linewidth=1.2, **style)[0])
    return [(line, name) for name, line in entries.items()]


def _strip_below(ax: Axes) -> Axes:
    """Give the lowest quarter of a panel to new Axes."""
    if (place := ax.get_subplotspec()) is None:
        raise ArgumentError("`residuals=True` needs Axes that were made by `subplots`.")
    parts = place.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.04)
    ax.set_subplotspec(parts[0])
    strip = ax.figure.add_subplot(parts[1], sharex=ax, ymargin=0.15)
    strip.axhline(0, **canvas.GUIDE)
    strip.tick_params(labelbottom=ax.xaxis.get_tick_params().get("labelbottom", True))
    ax.tick_params(labelbottom=False)
    return strip
