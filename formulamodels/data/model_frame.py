"""The rows and columns that a fit uses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import FEW_NUMBERS, Bools, Floats, Ints
from formulamodels.data.factor import Column, Factor, all_numerals, as_numbers, recode
from formulamodels.data.source import Source, snapshot
from formulamodels.data.spelling import loosely
from formulamodels.errors import DataError, listing

_ROWS_NAMED = 5  # in a message


@dataclass(slots=True, eq=False)
class ModelFrame:
    """Columns with no missing value. `kept` is each row's position in the source.

    A few rows that stand for a larger table carry that table's column `summaries`.
    """

    source: Source
    columns: dict[str, Column]
    kept: Ints | range
    summaries: Mapping[Any, float] | None = None

    def __len__(self) -> int:
        return len(self.kept)

    @property
    def positions(self) -> Ints:
        """`kept`, as an array."""
        kept = self.kept
        return np.arange(kept.start, kept.stop, kept.step) if isinstance(kept, range) else kept

    @property
    def mask(self) -> Bools:
        """Which rows of the source these are."""
        return np.bincount(self.positions, minlength=len(self.source.index)) > 0

    def factors(self) -> dict[str, Factor]:
        """The columns that hold labels. Among thousands of numeric ones, this is still quick."""
        if Factor not in set(map(type, self.columns.values())):
            return {}
        return {name: c for name, c in self.columns.items() if isinstance(c, Factor)}

    def stacked(self, names: Sequence[str], out: Floats) -> Floats:
        """Copy some columns of numbers into the rows of `out`, which must be contiguous."""
        numbers: list[Any] = list(map(self.columns.__getitem__, names))
        if Factor in set(map(type, numbers)):
            numbers = list(map(as_numbers, names, numbers))
        np.concatenate(numbers, out=out.reshape(-1))
        return out

    def take(self, rows: slice | Ints | Bools) -> ModelFrame:
        """Some of the rows. Factors keep all their levels."""
        kept = self.kept[rows] if isinstance(rows, slice) else self.positions[rows]
        return ModelFrame(self.source, {name: c[rows] for name, c in self.columns.items()}, kept)

    def rows_where(self, faulty: Bools) -> str:
        """Name the first rows at fault, by the user's own index: "rows 2 and 5"."""
        positions = self.positions[faulty]
        labels = self.source.index[positions[:_ROWS_NAMED]].tolist()
        if len(positions) > _ROWS_NAMED:
            labels.append(f"{len(positions) - _ROWS_NAMED} more")
        return f"{'rows' if len(positions) > 1 else 'row'} {listing(labels)}"

    def spread(self, values: Floats, name: str | None = None) -> pd.Series[float]:
        """One value for each row of the source, on its index; NaN where a row was left out."""
        return pd.Series(self.padded(values), self.source.index.view(), name=name, copy=False)

    def padded(self, values: Any) -> Floats:
        """As `spread`, but a plain array."""
        full = np.full(len(self.source.index), np.nan)
        full[slice(None) if self.is_whole() else self.positions] = values
        return full

    def is_whole(self) -> bool:
        """Whether these are all the rows of the source, in its order."""
        return isinstance(self.kept, range) and self.kept == range(len(self.source.index))

    def read_alike(self, data: Any, names: Iterable[str]) -> ModelFrame:
        """Read new rows for prediction, with each column of the kind and levels it has here."""
        source, names = snapshot(data), list(names)
        for name in names:
            if name not in source.positions:
                # If the fit's table had both `t` and `T`, then one cannot stand for the other.
                found = source.columns.names[source.position(name)]
                is_other = self.source.positions.get(found) not in (None, self.source.find(name))
                if is_other and loosely(found) == loosely(name):
                    raise DataError(source.absent(name))
        return self.conform(read_model_frame(source, names))

    def restricted(self, others: Iterable[str] = ()) -> ModelFrame:
        """The same rows, from a source that holds only their values, and those of `others`."""
        names = [name for name in self.columns if self.source.find(name) is not None]
        source = self.source.restricted([*names, *others], self.kept)
        return replace(self, source=source)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only what the fit used, and never the rest of the user's table."""
        return ModelFrame, (self.restricted().source, self.columns, self.kept, self.summaries)

    def without_rows(self) -> ModelFrame:
        """Only the kinds of the columns, and the levels that these rows have."""
        columns: dict[str, Column] = {}
        for name, column in self.columns.items():
            if not isinstance(column, Factor):
                columns[name] = np.empty(0)
                continue
            if all_numerals(column):  # its levels are the data themselves
                like = Factor(column.codes, ("0",), declared=False)
            else:
                like = column.without_unused() if len(column) else column
            columns[name] = replace(like, codes=np.empty(0, np.int64))
        return ModelFrame(snapshot(dict.fromkeys(columns, np.empty(0))), columns, range(0))

    def conform(self, table: ModelFrame) -> ModelFrame:
        """Give the columns of a table that was just read the kinds and levels they have here."""
        for name, column in table.columns.items():
            match self.columns.get(name):
                # New values of text that holds numbers are not new levels.
                case Factor() as factor if not all_numerals(factor):
                    table.columns[name] = recode(name, column, factor)
                case Factor() | None:
                    pass
                case _ if isinstance(column, Factor):
                    table.columns[name] = _numeric_levels(name, column)
        return table


def read_model_frame(
    source: Source, names: Iterable[str], wanted: Bools | None = None
) -> ModelFrame:
    """Read the named columns, in the `wanted` rows that have a value in all of them."""
    names = list(names)
    clean = source.finite_columns(names)
    others = list(itertools.filterfalse(clean.__contains__, names))
    columns: dict[str, Any] = dict.fromkeys(names) | clean if clean and others else dict(clean)
    factors, flawed = [], []
    for name in others:
        columns[name] = column = source.column(name)
        if isinstance(column, Factor):
            factors.append(name)
        if not _is_clean(column):
            flawed.append(name)
            wanted = present(column) if wanted is None else wanted & present(column)
    table = ModelFrame(source, columns, range(len(source.index)))
    if wanted is not None and len(kept := wanted.nonzero()[0]) < len(wanted):
        table = ModelFrame(source, {name: column[kept] for name, column in columns.items()}, kept)
    for name in factors + flawed:
        if isinstance(column := table.columns[name], Factor):
            table.columns[name] = column.without_unused()
        elif (infinite := np.isinf(column)).any():
            raise DataError(
                f"`{name}` is infinite in {table.rows_where(infinite)}. Correct the values, or "
                "make them missing to leave the rows out."
            )
    return table


def present(column: Column) -> Bools:
    """Which rows have a value."""
    return column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)


def _is_clean(column: Column) -> bool:
    """Whether no row can be missing or infinite."""
    if isinstance(column, Factor):
        return not np.count_nonzero(column.codes < 0)
    if len(column) <= FEW_NUMBERS:
        return math.isfinite(sum(column.tolist()))
    return b"\0" not in np.isfinite(column).tobytes()  # quicker than `all`


def _numeric_levels(name: str, factor: Factor) -> Floats:
    """Read a categorical or text column of numbers, where the fit had plain numbers."""
    is_logical = all(isinstance(level, bool) for level in factor.levels)
    levels = factor.levels if is_logical else tuple(map(str, factor.levels))
    return as_numbers(name, Factor(factor.codes, levels, declared=is_logical))
