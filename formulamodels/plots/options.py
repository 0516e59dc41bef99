"""What a user may ask of a plot of data and curves. This imports no Matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from formulamodels.errors import ArgumentError, check_choice, quoted, suggestion


@dataclass(frozen=True)
class PlotOptions:
    """The arguments of `plot`, checked."""

    interval: str | None = "confidence"
    level: float = 0.95
    back_transform: str | None = None
    xscale: str | None = None
    yscale: str | None = None
    by: str | None = None
    residuals: bool = False
    components: bool = False

    def __post_init__(self) -> None:
        check_choice("interval", self.interval, [None, "none", "confidence", "prediction"])
        check_choice("back_transform", self.back_transform, [None, "median", "mean"])
        check_choice("xscale", self.xscale, [None, "linear", "log"])
        check_choice("yscale", self.yscale, [None, "linear", "log"])
        check_choice("residuals", self.residuals, [False, True])
        check_choice("components", self.components, [False, True])
        if not isinstance(self.by, str | None):
            raise ArgumentError(f"`by` must be the name of one column, not {self.by!r}.")
        if self.components and self.back_transform:
            raise ArgumentError(
                "The components add up only on the scale of the formula's left side, so "
                "`components` cannot go with `back_transform`."
            )

    @property
    def band(self) -> str | None:
        """The interval, as `predict` takes it."""
        return None if self.interval == "none" else self.interval


def chosen_panels(which: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The names in `which`, if all are `known`."""
    names = list(which) if isinstance(which, list | tuple) and which else [str(which)]
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"There is no panel `{name}`.{suggestion(str(name), known)} `which` can name "
                f"{quoted(known, most=20) or 'none here'}."
            )
    return names
