"""The user's table, of whatever library, as it was at the time of the fit."""

from __future__ import annotations

import functools
import itertools
import operator
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data import columnar, pandas_internals
from formulamodels.data.convert import as_array, as_shaped, convert, is_arrow_dictionary, library_of
from formulamodels.data.factor import Column
from formulamodels.data.grids import Grid, dataset_grid, joined_dataset
from formulamodels.data.header import COMPLEX_PARTS, REPEATED, Header, read_header
from formulamodels.data.partitions import refusal
from formulamodels.data.spelling import loosely, tidy
from formulamodels.errors import DataError, listing, suggestion

# From pandas 3 on, a shallow copy is safe from later changes to the original.
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_FLOAT = np.dtype(np.float64)
_FEW_CELLS = 40_000  # copying these takes less time than a shallow copy of their frame
# With this many columns, and no more rows than this, fetching each costs more than copying all.
_MANY_COLUMNS, _FEW_ROWS = 100, 4096


@dataclass(slots=True, eq=False)
class Source:
    """A copy of a table, whose columns are converted when they are asked for.

    The name `Re(z)` or `Im(z)` gives that part of the column `z`, so all other code sees only
    real numbers.

    Attributes
    ----------
    frame, fetch
        `fetch(frame, position)` gives a column as a NumPy or pandas array.
    columns
        The names of the columns.
    positions
        The position for each exact spelling of a name. A name in it is certainly a column.
    is_stable
        False if the arrays may be the user's own, so that they must be copied when read.
    has_index
        False if `index` only counts the rows.
    labels
        The user's own labels for the columns, if they are a pandas Index.
    grid
        The shape that the rows came in, if they are the cells of an array.
    is_restricted
        Whether the columns and values that a fit did not use have been removed.
    removed
        A checksum of the name of each removed column, since the names themselves may be private.
    """

    frame: Any
    fetch: Callable[[Any, int], Any]
    columns: Header
    positions: dict[str, int]
    index: pd.Index[Any]
    is_stable: bool = True
    has_index: bool = True
    labels: pd.Index[Any] | None = None
    grid: Grid | None = None
    is_restricted: bool = False
    removed: frozenset[int] = frozenset()

    def was_column(self, name: str) -> bool:
        """Whether a column of this name has been removed."""
        return _checksum(name) in self.removed

    def find(self, name: str) -> int | None:
        """The position of a name that can only be a column. Its case need not be right."""
        return self.positions[name] if name in self.positions else self.columns.find(name)

    def first_absent(self, names: Collection[str]) -> str | None:
        """The first of these names that is not a column.

        Case is ignored, except that one column cannot stand for both `t` and `T`.
        """
        if all(map(self.positions.__contains__, names)):
            return None
        spellings = {loosely(name): name for name in names if name in self.positions}
        for name in names:
            if name not in self.positions:
                is_ambiguous = tidy(spellings.setdefault(loosely(name), name)) != tidy(name)
                if is_ambiguous or self.find(name) is None:
                    return name
        return None

    def position(self, name: str) -> int:
        """As `find`, but refuse a name that no column has, or that two have."""
        position = self.find(name)
        if position is None:
            raise DataError(self.absent(name))
        if position == REPEATED:
            raise DataError(f"The header has two columns named `{name}`. Rename one of them.")
        return position

    def array(self, name: str) -> Any:
        """One column in its own dtype, as a NumPy or pandas array. It must not be changed."""
        position = self.positions.get(name, REPEATED)
        if position != REPEATED:
            return self.fetch(self.frame, position)
        values = self.fetch(self.frame, self.position(name))
        if name[:3] not in COMPLEX_PARTS:
            return values
        numbers = values if _is_complex(values) else convert(name[3:-1], values)
        if not isinstance(numbers, np.ndarray):
            raise DataError(f"`{name[3:-1]}` holds labels where numbers are needed.")
        numbers = np.ma.filled(numbers.astype(np.complex128), np.nan)
        return np.where(np.isnan(numbers), np.nan, COMPLEX_PARTS[name[:3]](numbers))

    def complex_columns(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those of these names that are columns of complex numbers."""
        found: tuple[str, ...] = ()
        for name in names:
            if (position := self.columns.find(name)) is not None and position != REPEATED:
                values = self.fetch(self.frame, position)
                if values.dtype is not _FLOAT and _is_complex(self.array(name)):
                    found += (name,)
        return found

    def column(self, name: str) -> Column:
        """One column as numbers or a factor, with all its rows."""
        values = self.array(name)
        # A partition that Dask has moved may be read-only or out of alignment.
        is_ready = type(values) is np.ndarray and values.dtype == _FLOAT and values.flags.carray
        return values if is_ready and self.is_stable else convert(name, values)

    def not_numeric(self) -> tuple[int, ...]:
        """The positions of the columns whose type is not one of NumPy's for real numbers."""
        if isinstance(self.frame, pd.DataFrame):
            dtypes = self.frame.dtypes.tolist()
        else:
            dtypes = [self.fetch(self.frame, j).dtype for j in range(len(self.columns.names))]
        if dtypes.count(_FLOAT) == len(dtypes):
            return ()
        return tuple(position for position, dtype in enumerate(dtypes) if not _is_plain(dtype))

    def finite_columns(self, names: Sequence[str]) -> dict[str, Floats]:
        """Of many or long pandas columns, those that hold finite numbers, copied into one block."""
        is_long = len(self.index) > _FEW_ROWS
        gains = not self.is_stable if is_long else len(names) >= _MANY_COLUMNS
        if not (gains and isinstance(self.frame, pd.DataFrame)):
            return {}
        if is_long:
            is_plain = [_is_plain(self.array(name).dtype) for name in names]
            block = np.array(list(map(self.array, itertools.compress(names, is_plain))), np.float64)
        else:
            is_plain, block = self._all_at_once(names)
        is_finite: Any = np.isfinite(block).all(axis=-1).tolist() if len(block) else []
        columns = zip(itertools.compress(names, is_plain), block, strict=True)
        return dict(itertools.compress(columns, is_finite))

    def _all_at_once(self, names: Sequence[str]) -> tuple[list[bool], Floats]:
        """Which of the named columns hold plain numbers, and those, from one call to pandas."""
        places = np.fromiter(map(self.positions.get, names, itertools.repeat(REPEATED)), int)
        is_plain = (places != REPEATED) & ~np.isin(places, self.not_numeric())
        # In the frame's own order pandas can often give a view, which leaves only one copy.
        in_order, ranks = np.unique(places[is_plain], return_inverse=True)
        block = self.frame.iloc[:, in_order].to_numpy(float).T[ranks]
        return is_plain.tolist(), np.ascontiguousarray(block)

    def absent(self, name: str) -> str:
        """Say that a column is not there, and what is."""
        if self.is_restricted:
            return (
                f"This fit was pickled, so it holds only the columns that it used, and `{name}` "
                "is not one of them. Pass the table again, as `data=`."
            )
        if name in self.index.names:
            return f"`{name}` is the data's index, not a column. Use data.reset_index()."
        nearest = suggestion(name, self.columns.names)
        return f"The data has no column `{name}`.{nearest} {self.header()}"

    def header(self) -> str:
        """Show the header, and what seems to have gone wrong in reading it."""
        names = self.columns.names
        text = f"Its header is {listing(map(repr, names), most=12) or 'empty'}."
        if isinstance(self.labels, pd.MultiIndex):
            return f"{text} The columns have a MultiIndex, whose levels are joined with `_`."
        if self.labels is None and not isinstance(self.frame, columnar.LazyColumns):
            return text  # it did not come from a file
        if any(mark in name for name in names[:1] for mark in ";\t|,"):
            return f"{text} The file may have been read with the wrong separator: set `sep=`."
        if len(names) == 1 or any(name.startswith("Unnamed: 1") for name in names):
            return f"{text} If the file has a title above its header, set `skiprows=`."
        return text

    def to_pandas(self) -> pd.DataFrame:
        """A copy of the whole table."""
        if isinstance(self.frame, pd.DataFrame):
            return self.frame.copy()
        names = self.columns.names
        arrays = {position: self.fetch(self.frame, position) for position in range(len(names))}
        frame = pd.DataFrame(arrays, index=self.index)
        return frame.set_axis(list(names) if self.labels is None else self.labels, axis=1)

    def restricted(self, names: Iterable[str], rows: Ints | range) -> Source:
        """A copy with only the named columns, which are missing in all but these rows.

        It shares no memory with the rest. The index stays whole, so that results keep their shape.
        """
        kept = sorted({self.position(name) for name in names})
        chosen = np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows
        arrays = [_taken(self.fetch(self.frame, position), chosen) for position in kept]
        index = self.index
        if isinstance(index, pd.MultiIndex):
            index = index.remove_unused_levels()
        header = read_header([self.columns.names[position] for position in kept])
        source = _from_arrays(_SomeRows(arrays, rows, len(index)), header, index, self.has_index)
        removed = self.removed.union(map(_checksum, self.positions.keys() - header.positions))
        grid = self.grid and Grid(self.grid.shape)
        return replace(source, grid=grid, is_restricted=True, removed=removed)


def _checksum(name: str) -> int:
    return zlib.crc32(ascii(name).encode())


@dataclass(frozen=True)
class _SomeRows:
    """Columns of `size` rows, of which only the values in some `rows` are stored."""

    arrays: list[Any]
    rows: Ints | range
    size: int

    def __getitem__(self, position: int) -> Any:
        chosen = np.full(self.size, -1)
        chosen[self.rows] = np.arange(len(self.rows))
        return _taken(self.arrays[position], chosen)


def snapshot(data: Any, caller: str = "this") -> Source:
    """Take hold of a table, so that later changes to it change nothing here.

    A Dask frame is refused, in the name of the `caller`.
    """
    if isinstance(data, pd.DataFrame):
        labels, index = pandas_internals.labels(data), data.index
        if len(labels) >= _MANY_COLUMNS or len(index) * len(labels) > _FEW_CELLS:
            return view(data.copy(deep=not _COPY_ON_WRITE), is_stable=not _COPY_ON_WRITE)
        header, copy = read_header(labels), pandas_internals.copy_columns(data)
        fetch = pandas_internals.copied_array
        return Source(copy, fetch, header, header.positions, index, labels=data.columns)
    if isinstance(data, Source):
        return data
    match library_of(data), type(data).__name__:
        case "polars", "DataFrame":
            return _from_columnar(data.clone(), data.columns)
        case "pyarrow", "Table" | "RecordBatch":
            return _from_columnar(data, data.column_names)
        case "xarray", "Dataset" | "DataArray":
            return _from_dataset(data)
        case "dask", "DataFrame":
            raise refusal(caller)
    if isinstance(data, np.ndarray) and data.dtype.names:  # a structured array
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        if data and all(type(values).__name__ == "DataArray" for values in data.values()):
            return _from_dataset(joined_dataset(data))
        return _from_mapping(data)
    remedies = {"LazyFrame": " Call `.collect()` on it.", "str": " Read a file with pandas."}
    raise DataError(
        "The data must be a dict of columns, a DataFrame (pandas, Polars or Dask), an Arrow table "
        f"or an xarray Dataset, not a {type(data).__name__}."
        + remedies.get(type(data).__name__, ' Name each column, as in {"x": values}.')
    )


def view(frame: pd.DataFrame, is_stable: bool = False) -> Source:
    """Read a DataFrame as it is, with no copy."""
    header, fetch = read_header(pandas_internals.labels(frame)), pandas_internals.column_array
    return Source(
        frame, fetch, header, header.positions, frame.index, is_stable, True, frame.columns
    )


def _from_arrays(arrays: Any, header: Header, index: pd.Index[Any], has_index: bool) -> Source:
    return Source(arrays, operator.getitem, header, header.positions, index, has_index=has_index)


@functools.lru_cache(maxsize=16)
def _counting(size: int) -> pd.RangeIndex:
    """The index of rows that have none. It can be shared, since results get views of it."""
    return pd.RangeIndex(size)


def _from_columnar(table: Any, names: list[str]) -> Source:
    columns = columnar.LazyColumns(table)
    return _from_arrays(columns, read_header(names), _counting(len(table)), has_index=False)


def _from_dataset(data: Any) -> Source:
    grid = dataset_grid(data)
    header = read_header(list(grid.dataset.variables))
    return Source(grid, Grid.column, header, header.positions, grid.index(), grid=grid)


def _from_mapping(data: Mapping[Any, Any]) -> Source:
    header = read_header(list(data))
    arrays = {name: as_shaped(name, values).copy() for name, values in data.items()}
    shapes = {array.shape for array in arrays.values()}
    is_plain = set(map(type, data.values())) == {np.ndarray} and len(shapes) == 1
    if is_plain and len(shape := shapes.pop()) == 1:  # the usual case, which needs no more checks
        return _from_arrays(list(arrays.values()), header, _counting(*shape), has_index=False)
    largest = max(arrays.values(), key=lambda array: (array.size, array.ndim), default=np.empty(0))
    if largest.ndim > 1 and largest.size != len(largest):
        grid = Grid(largest.shape)
        columns = [grid.flatten(name, array) for name, array in arrays.items()]
        return replace(_from_arrays(columns, header, grid.index(), has_index=False), grid=grid)
    lengths = [len(array) for array in arrays.values() if array.ndim]
    size, columns = max(lengths, default=1 if arrays else 0), []
    for name, array in arrays.items():
        columns.append(as_array(name, array) if array.ndim else array.repeat(size))
        if len(columns[-1]) != size:
            raise DataError(f"`{name}` has {len(array)} rows, and others have {size}.")
    indexes = [values.index for values in data.values() if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise DataError("The Series in `data` have different indexes. Join them in a DataFrame.")
    index = indexes[0] if indexes else _counting(size)
    return _from_arrays(columns, header, index, bool(indexes))


def _taken(values: Any, rows: Ints) -> Any:
    """A new array of these rows, in which -1 stands for a missing value."""
    if is_arrow_dictionary(values):
        values = columnar.read(values.__arrow_array__())
    if isinstance(values, np.ma.MaskedArray):
        values = np.array(values.tolist(), dtype=object)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuU" and (rows < 0).any():
        values = pd.array(values)  # as floats, long integers would lose digits
    taken = pd.api.extensions.take(values, rows, allow_fill=True)
    return taken.remove_unused_categories() if isinstance(taken, pd.Categorical) else taken


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def _is_complex(values: Any) -> bool:
    if type(values) is np.ndarray and values.dtype.kind == "O":
        is_text = len(values) > 0 and isinstance(values[0], str)
        return not is_text and any(isinstance(cell, complex) for cell in values)
    return bool(values.dtype.kind == "c")
