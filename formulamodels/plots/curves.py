"""Draw data with fitted curves and their bands, from arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams, ticker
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
    yscale: str | None = None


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
    _draw(ax, panel, with_legend, {})


def multiples(ax: canvas.Target, panels: Sequence[Panel], by: str, note: str) -> Axes:
    """Draw small panels on common scales; or, given just one Axes, all of them on it."""
    axes = canvas.panels(len(panels), ax, small=True)
    if len(axes) == 1 < len(panels):
        name = panels[0].group_name  # if the panels have colours, those stay
        traces = [t if name else t._replace(label=p.title) for p in panels for t in p.traces]
        draw(axes[0], panels[0]._replace(traces=traces, title="", group_name=name or by))
        return axes[0]
    for axis in axes[:1] if ax is None else axes:
        _scale(axis, panels)
    styles: dict[str, dict[str, Any]] = {}
    if ax is not None:
        for axis, panel in zip(axes, panels, strict=False):
            _draw(axis, panel, axis is axes[0], styles)
        return axes[0]
    entries: dict[str, Artist] = {}
    for axis, panel in zip(axes, panels, strict=True):
        bare = panel._replace(x_name="", y_name="", title=canvas.shortened(panel.title))
        entries = _draw(axis, bare, False, styles) | entries
    # One group's wide band must not flatten all the panels.
    strips = axes[0].figure.axes[len(axes) :]
    for strip in strips[1:]:
        strip.sharey(strips[0])
        strip.autoscale(axis="y")
    if panels[0].yscale != "log":
        traces = [trace for panel in panels for trace in panel.traces]
        y = np.concatenate([each for t in traces for each in (t.points.y, *t.overlays.values())])
        low, high = y[np.isfinite(y)].min(), y[np.isfinite(y)].max()
        margin = 0.1 * (high - low or 1)
        axes[0].set_ylim(low - margin, high + margin)
    figure = axes[0].figure
    figure.supxlabel(panels[0].x_name, **canvas.LITERAL)
    figure.supylabel(panels[0].y_name, **canvas.LITERAL)
    figure.suptitle(f"By {by}{note}", **canvas.LITERAL)
    if 1 < len(entries) <= MAX_NAMED:
        corner = max(axes, key=lambda axis: axis.get_position().x1 + axis.get_position().y1)
        entries = {name or "fit": entries[name or "fit"] for name in styles} | entries
        canvas.legend(corner, entries, panels[0].group_name)
    return axes[0]


def _scale(ax: Axes, panels: Sequence[Panel]) -> None:
    if panels[0].is_log:
        x = [trace.points.x for panel in panels for trace in panel.traces]
        canvas.use_log_scale(ax, np.concatenate(x))
    if panels[0].yscale == "log":
        y = np.concatenate([trace.points.y for panel in panels for trace in panel.traces])
        if not (y > 0).any():
            raise ArgumentError('yscale="log" needs a response with positive values.')
        ax.set_yscale("log")
        # A curve or a band that falls to zero would stretch the axis without end.
        ax.set_ylim(y[y > 0].min() / 2, y.max() * 2)


def _draw(
    ax: Axes, panel: Panel, with_legend: bool, styles: dict[str, dict[str, Any]]
) -> dict[str, Artist]:
    """Draw the groups, and give the legend's entries. `styles` has those of the labels so far."""
    traces, entries = panel.traces, dict[str, Artist]()
    strip = _strip_below(ax) if panel.residual_name else None
    for place, trace in enumerate(traces):
        if trace.label not in styles:
            styles[trace.label] = _next_style(ax, styles, may_dash=not trace.overlays)
        colour = styles[trace.label]["color"]
        if panel.levels:
            trace = _dodged(trace, place, len(traces))
            (line,) = ax.plot(trace.grid, trace.curve, "_", color=colour, ms=16, mew=2)
        else:
            (line,) = ax.plot(trace.grid, trace.curve, zorder=2.5, **styles[trace.label])
        if len(traces) > MAX_NAMED:
            line.set(linewidth=0.8, alpha=0.6)
        elif trace.band:
            _draw_band(ax, trace, colour, len(traces), is_bars=bool(panel.levels))
        _draw_points(ax, trace.points, colour)
        if strip is not None:
            canvas.scatter(strip, trace.points.x, trace.points.residuals, colour)
        entries.setdefault(trace.label or "fit", line)
    is_named = len(entries) <= MAX_NAMED
    entries |= _draw_overlays(ax, traces, styles)
    is_counts = all((t.points.y % 1 == 0).all() and np.ptp(t.points.y) > 1 for t in traces)
    if is_counts and panel.yscale != "log":
        ax.yaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if strip is None:
        canvas.name_axes(ax, panel.x_name, panel.y_name, panel.title, panel.levels)
    else:
        canvas.name_axes(ax, "", panel.y_name, panel.title)
        canvas.name_axes(strip, panel.x_name, panel.residual_name, levels=panel.levels)
    if with_legend and is_named and len(entries) > 1:
        canvas.legend(ax, dict(islice(entries.items(), 2 * MAX_NAMED)), panel.group_name)
    return entries


def _next_style(ax: Axes, styles: Mapping[str, dict[str, Any]], may_dash: bool) -> dict[str, Any]:
    """The next colour of the user's style, and a dashed line once those have run out."""
    colours = rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
    used = [line.get_color() for line in ax.lines] + [style["color"] for style in styles.values()]
    rounds, place = divmod(len(styles), len(colours))
    colour = next((each for each in colours if each not in used), colours[place])
    dashes = {"linestyle": "--" if rounds % 2 else ":"} if rounds and may_dash else {}
    return {"color": colour, **dashes}


def _draw_band(ax: Axes, trace: Trace, colour: Any, count: int, is_bars: bool) -> None:
    lower, upper = trace.band
    if is_bars:
        ax.vlines(trace.grid, lower, upper, colour)
    elif np.isfinite(lower).any():
        alpha = min(0.2, 0.7 / count)  # many bands must not merge into one blot
        ax.fill_between(trace.grid, lower, upper, color=colour, alpha=alpha, linewidth=0)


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
    ax: Axes, traces: Sequence[Trace], styles: dict[str, dict[str, Any]]
) -> dict[str, Artist]:
    """Tell overlays apart by colour or, where colours stand for groups, by their dashes."""
    entries: dict[str, Artist] = {}
    for trace in traces:
        for place, (name, values) in enumerate(trace.overlays.items()):
            if not trace.label and name not in styles:
                styles[name] = _next_style(ax, styles, may_dash=False)
            colour = styles[trace.label or name]["color"]
            dashes = [4, 2, *[1, 2] * (place if trace.label else 0)]
            (line,) = ax.plot(trace.grid, values, color=colour, dashes=dashes, zorder=2.4)
            entries.setdefault(name, line)
    return entries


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
