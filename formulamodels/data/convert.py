"""One column, of any library and dtype, to float64 numbers or a factor."""

from __future__ import annotations

import datetime
import numbers
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.data.factor import Column, Factor, date_error, label_of, text_factor
from formulamodels.data.partitions import is_dask
from formulamodels.errors import DataError

_FEW_CELLS = 500  # up to here Python finds the different strings sooner than Arrow gets started
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def convert(name: str, values: Any) -> Column:
    """Copy a NumPy or pandas array into a column. Missing numbers become NaN."""
    kind = values.dtype.kind
    if type(values) is np.ndarray and kind in "fiu":
        return values.astype(np.float64)
    if isinstance(values, np.ma.MaskedArray):
        return convert(name, np.array(values.tolist(), dtype=object))
    if isinstance(values, pd.Categorical):
        return Factor(values.codes.astype(np.int64), tuple(values.categories.tolist()))
    if kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        raise date_error(name)
    if kind in "fiu":
        return np.array(pd.array(values).to_numpy(np.float64, na_value=np.nan))
    if isinstance(values.dtype, pd.ArrowDtype) and str(values.dtype).startswith("dictionary"):
        return convert(name, values.__arrow_array__().to_pandas().array)
    return _by_cells(name, values)


def _by_cells(name: str, values: Any) -> Column:
    """Convert text, booleans or Python objects, by looking at each different cell once."""
    if len(values) <= _FEW_CELLS and isinstance(values.dtype, pd.StringDtype):
        values = np.asarray(values, dtype=object)
    try:
        codes, different = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"`{name}` must hold one number or one label in each row.") from error
    cells = different.tolist()
    kinds = set(map(type, cells))
    if any(issubclass(kind, _TIMES) for kind in kinds):
        raise date_error(name)
    if kinds and kinds <= {bool, np.bool_}:
        return Factor(np.array([*cells, -1], dtype=np.int64)[codes], (False, True))
    if all(issubclass(kind, numbers.Real | Decimal) for kind in kinds):
        return np.array([*cells, np.nan], dtype=np.float64)[codes]
    if any(issubclass(kind, complex) for kind in kinds):
        raise DataError(f"`{name}` holds complex numbers. Fit the real and imaginary parts.")
    if kinds != {str}:
        merged, different = pd.factorize(np.array(list(map(label_of, cells)), dtype=object))
        codes, cells = np.append(merged, -1)[codes], different.tolist()
    return text_factor(codes, cells)


def as_array(name: str, values: Any) -> Any:
    """Give a list, a scalar or any library's series as a NumPy or pandas array."""
    if isinstance(values, pd.Series | pd.Index):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, list | tuple):
        return as_array(name, pd.Series(values))
    if not isinstance(values, np.ndarray | range) and not np.isscalar(values):
        if is_dask(values):
            raise DataError(
                f"`{name}` is a Dask collection, and the table is not. Make it a column of a Dask "
                "DataFrame, or call `.compute()` on it."
            )
        if type(values).__name__ == "DictionaryArray":  # Narwhals knows only chunked Arrow arrays
            return values.to_pandas().array
        import narwhals

        series = narwhals.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, narwhals.Series):
            return _from_narwhals(series)
    array = np.atleast_1d(values)
    if array.size != len(array):
        raise DataError(f"`{name}` must be one column, but its shape is {array.shape}.")
    return array.reshape(-1)


def _from_narwhals(series: Any) -> Any:
    """Give a Polars or Arrow column as a NumPy or pandas array."""
    import narwhals

    if series.dtype.is_numeric():
        return series.cast(narwhals.Float64).to_numpy()
    if series.dtype not in (narwhals.Enum, narwhals.Categorical):
        return series.to_numpy()
    if series.implementation.is_pyarrow():
        return series.to_native().to_pandas().array
    texts = series.cast(narwhals.String).to_numpy()
    # Polars orders an Enum by its categories, and a Categorical by the alphabet.
    ordered = series.dtype == narwhals.Enum
    levels = (
        series.dtype.categories if ordered else sorted(pd.factorize(texts)[1], key=str.casefold)
    )
    return pd.Categorical(texts, categories=list(levels))
