"""Convert one column, of any library and dtype, to float64 numbers or to a factor."""

from __future__ import annotations

import datetime
import enum
import numbers
import pathlib
import uuid
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.data import columnar
from formulamodels.data.factor import (
    Column,
    Factor,
    categorical_factor,
    date_error,
    label_of,
    text_factor,
)
from formulamodels.errors import DataError

_FEW_CELLS = 200  # up to here Python finds the distinct strings faster than Arrow does
_TIMES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
    pd.Period,
)
_NUMBERS = (numbers.Real, Decimal)
# What a level may be. Any other object would silently make a level of each row.
_LABELS = (str, np.bool_, enum.Enum, pd.Interval, uuid.UUID, pathlib.PurePath, *_NUMBERS)
_REMEDIES = {
    "bytes": 'Decode them, with .str.decode("utf-8").',
    "numpy": "Give each value a row or a column of its own.",
    "pint": "Take their magnitudes, in one unit.",
    "astropy": "Take their values, in one unit.",
    "uncertainties": "Take their nominal values, and give their standard deviations as `sd=`.",
    "shapely": "Make columns of their coordinates.",
}


def library_of(value: object) -> str:
    """The package that an object's class comes from. Asking this imports nothing."""
    return type(value).__module__.partition(".")[0]


def convert(name: str, values: Any) -> Column:
    """Copy a NumPy or pandas array into a column. Missing numbers become NaN."""
    kind = values.dtype.kind
    if type(values) is np.ndarray and kind in "fiu":
        return values.astype(np.float64)
    if type(values) is np.ndarray and kind == "b":
        return Factor(values.astype(np.int64), (False, True))
    if isinstance(values, np.ma.MaskedArray):
        if kind in "fiu":
            return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
        return convert(name, np.array(values.tolist(), dtype=object))
    if isinstance(values, pd.Categorical):
        return categorical_factor(values.codes.astype(np.int64), values.categories.tolist())
    if kind in "mM":
        raise date_error(name)
    if hasattr(values.dtype, "units"):  # pint-pandas
        raise _type_error(name, values.quantity)
    if kind in "fiu":
        return np.array(pd.array(values).to_numpy(np.float64, na_value=np.nan))
    if is_arrow_dictionary(values):
        return convert(name, columnar.read(values.__arrow_array__()))
    return _by_cells(name, values)


def is_arrow_dictionary(values: Any) -> bool:
    """Whether this is a pandas array that wraps Arrow's kind of categorical."""
    return isinstance(values.dtype, pd.ArrowDtype) and str(values.dtype).startswith("dictionary")


def _by_cells(name: str, values: Any) -> Column:
    """Convert text, booleans or Python objects, by looking at each distinct cell once."""
    if len(values) <= _FEW_CELLS and isinstance(values.dtype, pd.StringDtype):
        texts = [
            cell if isinstance(cell, str) else "" for cell in np.asarray(values, object).tolist()
        ]
        positions: dict[str, int] = {}
        rows = [positions.setdefault(text, len(positions)) for text in texts]
        return text_factor(np.array(rows, np.int64), list(positions))
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # the cells cannot be hashed
        odd = (cell for cell in values[~pd.isna(values)] if not isinstance(cell, _LABELS))
        raise _type_error(name, next(odd, values)) from None
    cells = distinct.tolist()
    kinds = set(map(type, cells))
    if kinds == {str}:
        return text_factor(codes, cells)
    if any(issubclass(kind, _TIMES) for kind in kinds):
        raise date_error(name)
    if kinds and kinds <= {bool, np.bool_}:
        return Factor(np.array([*cells, -1], dtype=np.int64)[codes], (False, True))
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return np.array([*cells, np.nan], dtype=np.float64)[codes]
    for cell in cells:
        if not isinstance(cell, _LABELS):
            raise _type_error(name, cell)
    return text_factor(codes, list(map(label_of, cells)))


def _type_error(name: str, cell: object) -> DataError:
    if isinstance(cell, complex | np.complexfloating):
        return DataError(
            f"`{name}` holds complex numbers, where real ones are needed. Write Re({name}), "
            f"Im({name}) or Mod({name}), or fit a complex model with `nls`."
        )
    library, kind = library_of(cell), type(cell).__name__
    remedy = _REMEDIES.get(kind) or _REMEDIES.get(library)
    return DataError(
        f"`{name}` must hold one number or one label in each row, but it holds values of the type "
        f"{kind if library == 'builtins' else f'{library}.{kind}'}"
        f"{' (ufloat)' if library == 'uncertainties' else ''}. "
        + (remedy or "Convert them to numbers, or with .astype(str) to labels.")
    )


def as_shaped(name: str, values: Any) -> Any:
    """Give a list, a scalar or any library's array as a NumPy or pandas array of the same shape."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, pd.Series | pd.Index):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray | np.ma.MaskedArray):
        return values
    if isinstance(values, list | tuple):
        if values and isinstance(values[0], list) and len(set(map(np.shape, values))) == 1:
            return np.array(values)
        return as_shaped(name, pd.Series(np.fromiter(values, object, len(values))).infer_objects())
    match library_of(values):
        case "polars" | "pyarrow" if not hasattr(values, "columns"):
            return columnar.read(values)
        case "xarray":
            return as_shaped(name, values.compute().data)
        case "dask":
            raise DataError(
                f"`{name}` is a Dask collection, and the table is not. Make it a column of a Dask "
                "DataFrame, or call `.compute()` on it."
            )
    if getattr(values, "units", None) is not None or getattr(values, "unit", None) is not None:
        raise _type_error(name, values)  # new rows in another unit would be misread
    return np.asarray(values)


def as_array(name: str, values: Any) -> Any:
    """As `as_shaped`, for what must be one column."""
    array = as_shaped(name, values)
    if array.ndim == 1:
        return array
    if array.ndim and array.size != len(array):
        raise DataError(f"`{name}` must be one column, but its shape is {array.shape}.")
    return array.reshape(-1)
