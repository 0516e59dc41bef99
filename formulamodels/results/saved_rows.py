"""What a saved fit remembers of its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from formulamodels.data.factor import Factor
from formulamodels.errors import FitError
from formulamodels.rows import Extent, Rows, Tally


class ColumnSummary(NamedTuple):
    """A numeric predictor's range and reference values, and its levels if it is used as labels."""

    extent: Extent
    reference_values: tuple[float, ...]
    levels: Factor | None


@dataclass(frozen=True, eq=False)
class SavedRows(Rows):
    """No rows: only their totals, and a summary of each numeric predictor."""

    totals: Tally
    summaries: Mapping[str, ColumnSummary]

    @property
    def nobs(self) -> int:
        """The number of rows that counted."""
        return sum(self.totals.counts)

    @property
    def tally(self) -> Tally:
        """Their totals."""
        return self.totals

    @property
    def data(self) -> NoReturn:
        """Refuse."""
        raise no_rows()

    def reduce(self, step: Callable[..., Any]) -> NoReturn:
        """Refuse."""
        raise no_rows()

    def map(self, step: Callable[..., Any], **per_row: Any) -> NoReturn:
        """Refuse."""
        raise no_rows()

    def collect(self, purpose: str) -> NoReturn:
        """Refuse."""
        raise no_rows(purpose)

    def extent(self, name: str) -> Extent:
        """The range of a numeric column."""
        return self._summary(name).extent

    def reference_values(self, name: str) -> list[float]:
        """A covariate's mean, or both of its values if it had only two."""
        return list(self._summary(name).reference_values)

    def levels_of(self, name: str) -> Factor:
        """A column whose values are labels, for its levels."""
        levels = self.summaries[name].levels if name in self.summaries else None
        return super().levels_of(name) if levels is None else levels

    def _summary(self, name: str) -> ColumnSummary:
        if name not in self.summaries:
            raise no_rows()
        return self.summaries[name]


def no_rows(purpose: str = "this") -> FitError:
    """The refusal of a member that needs the rows."""
    return FitError(
        f"A saved fit holds no row of the data, and {purpose} needs them. Pass the table to "
        "`fm.load` as `data=`."
    )
