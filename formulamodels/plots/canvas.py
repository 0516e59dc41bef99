"""What all plots share: the grid of panels, scales, points and labels."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib import pyplot, rcParams, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.legend import Legend

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError

MAX_PANELS = 12
ALL_POINTS = 5_000  # beyond this, a point that would be hidden under another is not drawn
_CELLS = 200  # across a panel: each is smaller than a marker
_LETTERS_PER_INCH = 15  # of a panel before the layout has widened it, in the default font
_LONGEST_NAME = 30  # in a legend or on a tick
_ROOM_FOR_ZERO = 0.08  # more room before the least dose, as a share of the logarithmic part
_NO_KINK = 0.9 / math.log(10)  # the `linscale` at which the two parts of the axis join smoothly
# Up to so many decades, the multiples of powers of ten that have a tick.
_TICKS = [(0.8, (1, 1.5, 2, 3, 5, 7)), (1.5, (1, 2, 5)), (3, (1, 3)), (math.inf, (1,))]

# Users' names stay text, whatever `$`, `\` or `_` they hold.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1}

Target: TypeAlias = Axes | Sequence[Axes] | np.ndarray[Any, Any] | None


def panels(count: int, ax: Target = None, small: bool = False) -> list[Axes]:
    """The user's own Axes, of which there may be fewer than `count`, or else a new figure's."""
    if ax is not None:
        given = list(np.ravel(np.asarray(ax, dtype=object)))
        if not given or not all(isinstance(one, Axes) for one in given):
            raise ArgumentError(f"`ax` must be a Matplotlib Axes, or several, not {ax!r}.")
        return given[:count]
    across = count if count <= 3 else math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    width, height = rcParams["figure.figsize"]
    growth = 0.4 if small else 0.6
    size = width * across**growth, height * down ** (growth + 0.1) / across**0.2
    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, sharex=small, sharey=small).flat)
    for place in range(count, len(grid)):
        grid[place].remove()
        grid[place - across].tick_params(labelbottom=True)
    return grid[:count]


def spans_decades(x: Floats) -> bool:
    """Whether values span two decades or more, and lie more evenly on a log scale."""
    positive = x[x > 0]
    if x.min() < 0 or not len(positive):
        return False
    low, middle, high = positive.min(), np.median(positive), positive.max()
    if high < 100 * low:
        return False
    plain, logged = (middle - low) / (high - low), math.log(middle / low) / math.log(high / low)
    return bool(plain < 0.2 and abs(logged - 0.5) < 0.5 - plain)


def log_floor(x: Floats) -> float:
    """Where a logarithmic axis starts. If some values are zero, it is linear below that."""
    least = float(x[x > 0].min())
    return least if x.min() > 0 else least * float(least / x.max()) ** _ROOM_FOR_ZERO


def use_log_scale(ax: Axes, x: Floats) -> None:
    """Make the x axis logarithmic. A dose of zero keeps a place at its left end."""
    floor = log_floor(x)
    if x.min() == 0:
        ax.set_xscale("symlog", linthresh=floor, linscale=_NO_KINK)
    else:
        ax.set_xscale("log")
    decades = math.log10(x.max() / floor)
    steps = next(steps for most, steps in _TICKS if decades <= most)
    ticks = np.array(ticker.LogLocator(subs=steps, numticks=7).tick_values(floor, x.max()))
    ax.xaxis.set_major_locator(ticker.FixedLocator([0, *ticks[ticks > floor * 0.99]]))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    if decades <= 3 or 1e-3 <= floor < x.max() <= 1e4:  # else powers of ten are shorter
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))


def cells(values: Floats, count: int) -> Any:
    """Number the equal parts of their range that the values lie in."""
    shares = (values - values.min()) / (np.ptp(values) or 1)
    return np.minimum((shares * count).astype(np.int64), count - 1)


def scatter(ax: Axes, x: Floats, y: Floats, colour: Any = "C0", areas: Any = 1.0) -> None:
    """Draw points. Of very many, one in each small cell stands for the rest: outliers all show."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, crowded = x[finite], y[finite], bool(finite.sum() > ALL_POINTS)
    areas = areas[finite] if np.ndim(areas) and not crowded else 1.0
    size = rcParams["lines.markersize"] * np.clip((30 / max(len(x), 1)) ** 0.2, 0.35, 0.8)
    if crowded:
        places = cells(ax.xaxis.get_transform().transform(x), _CELLS) * _CELLS + cells(y, _CELLS)
        chosen = np.full(_CELLS**2, -1)
        chosen[places] = np.arange(len(x))
        x, y = x[chosen[chosen >= 0]], y[chosen[chosen >= 0]]
    # A curve of the same colour must show through a crowd.
    alpha = 0.2 if crowded else 0.35 if len(x) > 300 else 0.7
    ax.scatter(x, y, areas * size**2, color=colour, alpha=alpha, linewidths=0, rasterized=crowded)


def jittered(codes: Floats, width: float = 0.3) -> Floats:
    """Spread the rows of each level sideways, evenly and the same each time."""
    golden = (math.sqrt(5) - 1) / 2
    return codes + width * (np.arange(len(codes)) * golden % 1 - 0.5)


def name_axes(ax: Axes, x: str, y: str, title: str = "", levels: Sequence[str] = ()) -> None:
    """Label a panel. With `levels`, those name the whole numbers on its x axis."""
    width, height = (side / ax.figure.dpi for side in (ax.bbox.width, ax.bbox.height))
    ax.set_xlabel(_wrapped(x, width), **LITERAL)
    ax.set_ylabel(_wrapped(y, height), **LITERAL)
    if title:
        ax.set_title(_wrapped(title, width), fontsize="medium", **LITERAL)
    if levels:
        shown = range(0, len(levels), math.ceil(len(levels) / 25))
        labels = [shortened(levels[i]) for i in shown]
        ax.set_xticks(shown, labels, rotation=90 * (len("".join(labels)) > 30), **LITERAL)
        ax.set_xlim(-0.5, len(levels) - 0.5)


def _wrapped(text: str, inches: float) -> str:
    letters = max(int(inches * _LETTERS_PER_INCH), _LONGEST_NAME)
    return textwrap.fill(text, letters, max_lines=3, placeholder="…")


def shortened(name: str) -> str:
    """A name, without its middle if it is long."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def legend(ax: Axes, entries: Mapping[str, Artist], title: str = "") -> None:
    """Add a legend: in an empty part of the panel if there is one, and otherwise beside it."""
    box = _legend(ax, entries, title, loc="best")
    marks = [c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)]
    marks += [line.get_xydata() for line in ax.lines]
    ax.autoscale_view()
    places = ax.transData.transform(np.concatenate([np.asarray(each) for each in marks]))
    if not box.get_window_extent().padded(4).count_contains(places):
        return
    box = _legend(ax, entries, title, loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    if ax.figure.figure.get_layout_engine() is None:  # nothing else will make room for it
        left, bottom, width, height = ax.get_position().bounds
        share = 0.04 + box.get_window_extent().width / ax.bbox.width
        ax.set_position((left, bottom, width * max(1 - share, 0.5), height))


def _legend(ax: Axes, entries: Mapping[str, Artist], title: str, **place: Any) -> Legend:
    """The texts are set afterwards, since Matplotlib skips one that starts with _."""
    handles = list(entries.values())
    box = ax.legend(handles, [" "] * len(handles), title=title, fontsize="small", **place)
    box.get_title().set(**LITERAL)
    for text, (label, handle) in zip(box.get_texts(), entries.items(), strict=True):
        text.set(text=shortened(label), **LITERAL)
        handle.set_label(label.replace("$", r"\$"))
    return box


def note_omitted(axes: Sequence[Axes], shown: int, total: int, what: str) -> None:
    """Say above a figure of our own that it has no room for everything."""
    if shown < total:
        axes[0].figure.suptitle(f"The first {shown} of {total:,} {what}")
