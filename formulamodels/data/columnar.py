"""Polars and Arrow columns as the NumPy or pandas arrays that hold the same values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from formulamodels.data.factor import EXACT_INTEGERS


class LazyColumns(dict[int, Any]):
    """A table's columns by position, copied when first read: they may be the user's own arrays."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __missing__(self, position: int) -> Any:
        is_polars = hasattr(self.table, "to_series")
        column = self.table.to_series(position) if is_polars else self.table.column(position)
        # Narwhals takes longer over one column than the solver does over a small fit.
        kind = type(column.dtype).__name__ if is_polars else str(column.type)
        is_plain = kind in ("Float64", "double")
        if kind in ("Int64", "int64"):
            is_plain = not (column.null_count() if is_polars else column.null_count)
        values = column.to_numpy() if is_plain else read(column)
        return self.setdefault(position, values.copy())


def read(column: Any) -> Any:
    """Convert a Polars or Arrow column. Integers keep all their digits, and times their zone."""
    import narwhals as nw

    if is_arrow := type(column).__module__.startswith("pyarrow"):
        import pyarrow

        column = pyarrow.chunked_array([column]) if isinstance(column, pyarrow.Array) else column
        if pyarrow.types.is_dictionary(column.type):
            return _from_dictionary(column)
    series = nw.from_native(column, series_only=True)
    dtype: Any = series.dtype
    if dtype.is_nested():
        return _objects(series.to_list())
    if dtype.is_decimal() or dtype in (nw.Int128, nw.UInt128):
        values = series.cast(nw.Float64).to_numpy()
        return _objects(series.to_list()) if (abs(values) >= EXACT_INTEGERS).any() else values
    if dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    if not is_arrow and dtype in (nw.Enum, nw.Categorical):
        texts = series.cast(nw.String).to_numpy()
        # Polars orders an Enum by its categories, and a Categorical alphabetically.
        if dtype == nw.Enum:
            return pd.Categorical(texts, list(dtype.categories))
        return pd.Categorical(texts, sorted(pd.factorize(texts)[1], key=str.casefold))
    return series.to_numpy()


def _from_dictionary(column: Any) -> Any:
    """Unlike pandas's categories, each chunk's dictionary may hold nulls and repeats."""
    cells: list[Any] = []
    positions = [np.empty(0, np.int64)]
    for chunk in column.chunks:
        indices = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        positions.append(np.where(indices < 0, -1, indices + len(cells)))
        cells += chunk.dictionary.to_pylist()
    codes, levels = pd.factorize(_objects(cells))
    row_codes: Any = np.append(codes, -1)[np.concatenate(positions)]
    return pd.Categorical.from_codes(row_codes, pd.Index(levels.tolist()))


def _objects(cells: list[Any]) -> Any:
    return np.fromiter(cells, object, len(cells))
