"""The user's table, of whatever library, as it was at the time of the fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.convert import as_array, convert
from formulamodels.data.factor import Column
from formulamodels.data.pandas_internals import column_array, copied_columns
from formulamodels.data.partitions import is_dask, refusal
from formulamodels.errors import DataError, listing, suggestion
from formulamodels.records import record

# From pandas 3 on, a shallow copy is safe from later changes to the original.
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_FLOAT = np.dtype(np.float64)
_REPEATED = -1
_FEW_CELLS = 40_000  # copying these takes less time than a shallow copy of their frame
# With this many columns, and no more rows than this, fetching each costs more than copying it.
_MANY_COLUMNS, _FEW_ROWS = 100, 4096


@record
class Source:
    """A copy of a table, whose columns are converted when they are asked for.

    Unless it `is_stable`, it shares memory with the user's table, so columns are always copied.
    """

    frame: Any
    positions: dict[str, int]
    index: pd.Index[Any]
    fetch: Callable[[Any, int], Any]
    is_stable: bool = False
    has_index: bool = True  # else `index` just counts the rows

    def array(self, name: str) -> Any:
        """One column in its own dtype, as a NumPy or pandas array. It must not be changed."""
        position = self.positions.get(name)
        if position is None:
            raise DataError(self.absent(name))
        if position == _REPEATED:
            raise DataError(f"The header has two columns named `{name}`. Rename one of them.")
        return self.fetch(self.frame, position)

    def column(self, name: str) -> Column:
        """One column as numbers or a factor, with all its rows."""
        values = self.array(name)
        # A partition that Dask has moved lies in the message, maybe read-only or out of alignment.
        is_ready = type(values) is np.ndarray and values.dtype == _FLOAT and values.flags.carray
        return values if is_ready and self.is_stable else convert(name, values)

    def finite_columns(self, names: Sequence[str]) -> dict[str, Floats]:
        """Of many or long pandas columns, those that hold finite numbers, copied into one block."""
        if self.fetch != column_array:
            return {}
        if (is_long := len(self.index) > _FEW_ROWS) and not self.is_stable:
            names = [name for name in dict.fromkeys(names) if _is_plain(self.array(name).dtype)]
            block = np.array(list(map(self.array, names)), np.float64)
        elif not is_long and len(names) >= _MANY_COLUMNS:
            names, block = self._all_at_once(names)
        else:
            return {}
        finite = np.flatnonzero(np.isfinite(block).all(axis=-1)).tolist() if names else []
        return {names[j]: block[j] for j in finite}

    def _all_at_once(self, names: Sequence[str]) -> tuple[list[str], Floats]:
        """Of the named columns, those of plain numbers, in one call to pandas."""
        frame = self.frame
        places = np.array([self.positions.get(name, _REPEATED) for name in names])
        is_plain = np.array(list(map(_is_plain, frame.dtypes.tolist())))
        plain = np.flatnonzero(is_plain[places] & (places >= 0))
        plain = plain[np.argsort(places[plain])]
        is_all = np.array_equal(places[plain], np.arange(frame.shape[1]))
        chosen = frame if is_all else frame.take(places[plain], axis=1)
        return [names[i] for i in plain.tolist()], np.array(chosen.to_numpy(float).T, order="C")

    def absent(self, name: str) -> str:
        """Say that a column is not there, and what is."""
        return f"The data has no column `{name}`.{suggestion(name, self.positions)} {self.header()}"

    def header(self) -> str:
        """Show the header, and what seems to have gone wrong in reading it."""
        names = list(self.positions)
        text = f"Its header is {listing(map(repr, names), most=12)}."
        if any(mark in name for name in names[:1] for mark in ";\t|,"):
            return f"{text} The file may have been read with the wrong separator: set `sep=`."
        if (len(names) == 1 and self.has_index) or any(
            name.startswith("Unnamed: 1") for name in names
        ):
            return f"{text} If the file has a title above its header, set `skiprows=`."
        return text

    def to_pandas(self) -> pd.DataFrame:
        """A copy of the whole table."""
        if isinstance(self.frame, pd.DataFrame):
            return self.frame.copy()
        if isinstance(self.frame, _Columns):
            frame = pd.DataFrame(dict(sorted(self.frame.items())), index=self.index)
            return frame.set_axis(self.frame.header, axis=1)
        return pd.DataFrame({name: self.array(name) for name in self.positions}, index=self.index)


def snapshot(data: Any, caller: str = "this") -> Source:
    """Take hold of a table, so that later changes to it change nothing here.

    A Dask frame is refused, in the name of the `caller`.
    """
    if isinstance(data, pd.DataFrame):
        header, index = data.columns, data.index
        positions = _Header.positions(header)
        if len(positions) < _MANY_COLUMNS and len(index) * len(positions) <= _FEW_CELLS:
            arrays = _Columns(copied_columns(data))
            arrays.header = header
            return Source(arrays, positions, index, dict.__getitem__, True)
        frame = data.copy(deep=not _COPY_ON_WRITE)
        return Source(frame, positions, frame.index, column_array, not _COPY_ON_WRITE)
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if is_dask(data):
        raise refusal(caller)
    return _from_columnar(data)


def view(frame: pd.DataFrame, is_stable: bool = False) -> Source:
    """Read a DataFrame as it is, with no copy."""
    return Source(frame, _Header.positions(frame.columns), frame.index, column_array, is_stable)


class _Columns(dict[int, Any]):
    """The arrays of a small DataFrame by position, which are quicker to copy than it is."""

    header: pd.Index[Any]


class _Copies(dict[int, Any]):
    """A Polars or Arrow table's columns, copied when first read: they may be the user's arrays."""

    def __init__(self, table: Any, header: list[str]) -> None:
        self.table, self.header = table, header

    def __missing__(self, position: int) -> Any:
        column = self.table[name := self.header[position]]
        # Narwhals takes longer over one column than the solver does over a small fit.
        is_float = str(getattr(column, "dtype", None) or column.type) in ("Float64", "double")
        values = column.to_numpy() if is_float else as_array(name, column)
        return self.setdefault(position, values.copy())


class _Header:
    """Remembers the last header that was read: fits to one table tend to follow each other."""

    last: tuple[object, dict[str, int]] = (None, {})

    @classmethod
    def positions(cls, header: pd.Index[Any]) -> dict[str, int]:
        known, positions = cls.last
        if known is not header:
            positions = _positions(header.tolist())
            cls.last = (header, positions)
        return positions


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def _positions(header: Sequence[object]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, name in enumerate(map(str, header)):
        positions[name] = _REPEATED if name in positions else position
    return positions


def _from_mapping(data: Mapping[Any, Any]) -> Source:
    arrays = [as_array(name, values).copy() for name, values in data.items()]
    size = max(map(len, arrays), default=0)
    for position, (name, values) in enumerate(data.items()):
        if np.isscalar(values):
            arrays[position] = arrays[position].repeat(size)
        elif len(arrays[position]) != size:
            raise DataError(f"`{name}` has {len(arrays[position])} rows, and others have {size}.")
    indexes = [values.index for values in data.values() if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise DataError("The Series in `data` have different indexes. Join them in a DataFrame.")
    index = indexes[0] if indexes else pd.RangeIndex(size)
    return Source(arrays, _positions(list(data)), index, list.__getitem__, True, bool(indexes))


def _from_columnar(data: Any) -> Source:
    from narwhals.dependencies import is_polars_dataframe, is_pyarrow_table

    if is_polars_dataframe(data):
        copies = _Copies(data.clone(), data.columns)
    elif is_pyarrow_table(data):
        copies = _Copies(data, data.column_names)
    else:
        raise DataError(
            "`data` must be a pandas, Polars or Dask DataFrame, an Arrow table or a dict of "
            f"columns, not {type(data).__name__}. Collect a lazy Polars frame first; read a file "
            "with pandas."
        )
    positions, index = _positions(copies.header), pd.RangeIndex(len(data))
    return Source(copies, positions, index, dict.__getitem__, is_stable=True, has_index=False)
