"""A table of results that says what it holds when it is printed."""

from __future__ import annotations

import html
from typing import Any, ClassVar

import pandas as pd

from formulamodels.results.summary import LITERAL

_LONGEST_LABEL = 30  # characters: longer ones are listed above the table, as R lists its models
_MOST_ROWS = 200
_FORMATS: dict[Any, Any] = {"df": " {:g}".format}


class Report(pd.DataFrame):
    """A DataFrame that prints under a `heading`, with blanks for cells that have no value.

    What is derived from it is a plain DataFrame, except by `round`.
    """

    _metadata: ClassVar = ["heading", "lists_fits"]
    heading = ""
    lists_fits = False

    def round(self, *arguments: Any, **options: Any) -> Report:
        """The same table, rounded."""
        return report(super().round(*arguments, **options), self.heading, self.lists_fits)

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        """As pandas', but by default names are escaped and empty cells left blank."""
        return super().to_latex(*arguments, **{"escape": True, "na_rep": "", **options})

    def __repr__(self) -> str:
        heading, table = self._shown()
        text = table.to_string(na_rep="", formatters=_FORMATS, max_rows=_MOST_ROWS)
        return "\n".join([*heading, *(line.rstrip() for line in text.splitlines())])

    def _repr_html_(self) -> str:
        heading, table = self._shown()
        cells = table.to_html(na_rep="", formatters=_FORMATS, max_rows=_MOST_ROWS, classes=LITERAL)
        text = html.escape("\n".join(heading))
        return f'<div><pre class="{LITERAL}">{text}</pre>{cells}</div>'

    def _shown(self) -> tuple[list[str], pd.DataFrame]:
        heading, table = self.heading.splitlines(), pd.DataFrame(self)
        if self.lists_fits and max(map(len, map(str, self.index)), default=0) > _LONGEST_LABEL:
            heading += [f"{number}: {label}" for number, label in enumerate(self.index, 1)]
            table = table.set_axis(range(1, len(table) + 1))
        return heading, table


def report(table: pd.DataFrame, heading: str, lists_fits: bool = False) -> Report:
    """Give a table its heading. If it `lists_fits`, its long labels are printed above it."""
    titled = Report(table, copy=False)
    titled.heading, titled.lists_fits = heading, lists_fits
    return titled
