"""The plots of a fit's data and curves. Importing this imports Matplotlib."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from matplotlib.axes import Axes

from formulamodels.arrays import quiet
from formulamodels.data.factor import label_of
from formulamodels.errors import ArgumentError, listing
from formulamodels.plots import canvas, curves, surfaces
from formulamodels.plots.options import PlotOptions, chosen_panels
from formulamodels.plots.view import View

MAX_MULTIPLES = 48


@quiet
def plot_fit(view: View, ax: canvas.Target, which: str | Sequence[str] | None) -> Axes:
    """A panel for each predictor, or maps if two predictors form a grid."""
    wants_curves = which is not None or replace(view.options, residuals=False) != PlotOptions()
    if not wants_curves and surfaces.is_grid(view):
        return surfaces.maps(ax, view)
    names = view.panel_names() if which is None else chosen_panels(which, list(view.predictors))
    axes = canvas.panels(len(names) if which else min(len(names), canvas.MAX_PANELS), ax)
    _draw_each(axes, [view.panel(name) for name in names[: len(axes)]])
    if ax is None:
        canvas.note_omitted(axes, len(axes), len(names), "predictors")
    return axes[0]


@quiet
def plot_responses(
    responses: Sequence[Sequence[View]], ax: canvas.Target, which: str | Sequence[str] | None
) -> Axes:
    """A panel for each response. A complex one has a view of each part, and is drawn in its plane.

    If a predictor is named, or an option needs one, the parts are drawn along it instead.
    """
    panels: list[curves.Panel] = []
    planes = []
    for parts in responses:
        names = parts[0].panel_names()[:1]
        if which is not None:
            names = [*chosen_panels(which, list(parts[0].predictors))]
        own = [part.panel(name) for name in names for part in parts]
        wants_curves = which or replace(parts[0].options, by=None) != PlotOptions()
        if len(parts) == 2 and not wants_curves and not own[0].levels:
            planes.append(len(panels))
            own = [surfaces.in_plane(*own)]
        panels += own
    axes = canvas.panels(len(panels), ax)
    for place, axis in enumerate(axes):
        if place in planes:
            axis.set_aspect("equal", adjustable="datalim")
    _draw_each(axes, panels)
    return axes[0]


def _draw_each(axes: Sequence[Axes], panels: Sequence[curves.Panel]) -> None:
    """Draw the panels, with no legend twice."""
    seen = set()
    for axis, panel in zip(axes, panels, strict=False):
        legend = (panel.group_name, *panel.traces[0].overlays)
        curves.draw(axis, panel, with_legend=legend not in seen)
        seen.add(legend)


def chosen_groups(keys: Collection[Hashable], groups: Sequence[Hashable] | None) -> list[Hashable]:
    """The groups that were asked for, or else as many as there is room for."""
    if groups is None:
        return list(islice(keys, MAX_MULTIPLES))
    if isinstance(groups, str) or not isinstance(groups, Collection) or not len(groups):
        raise ArgumentError(f"`groups` must be a list of groups, not {groups!r}.")
    if absent := [key for key in groups if key not in keys]:
        raise ArgumentError(f"There is no fit for the group {listing(map(repr, absent))}.")
    return list(groups)


@quiet
def plot_groups(
    views: Mapping[Hashable, View],
    remarks: Mapping[Hashable, str],
    by: Sequence[str],
    ax: canvas.Target,
    which: str | None,
    left_out: int,
) -> Axes:
    """A small panel for each group in `remarks`. One that has no view stays empty."""
    first = next(iter(views.values()))
    name = first.panel_names()[0] if which is None else chosen_panels(which, [*first.predictors])[0]
    is_log = 2 * sum(view.is_log(name) for view in views.values()) > len(views)
    is_log &= all(view.predictors[name].values.min() >= 0 for view in views.values() if name)
    drawn = {key: view.panel(name, is_log) for key, view in views.items()}
    empty, panels = next(iter(drawn.values()))._replace(traces=[]), []
    for key, remark in remarks.items():
        title = ", ".join(map(label_of, key if isinstance(key, tuple) else [key]))
        title = f"{title} ({remark})" if remark else title
        panels.append(drawn.get(key, empty)._replace(title=title))
    note = f": the first {len(panels)} of {len(panels) + left_out:,} groups" if left_out else ""
    return curves.multiples(ax, panels, listing(by), note)
