"""Shortcuts through pandas's internals, each beside the public call that it stands for.

`frame[name]` and `pd.Series(...)` each take longer than the solver does on a small fit. The
shortcuts are tried on a small table at import. If a version of pandas breaks one, the public calls
are used, which are only slower.
"""

from __future__ import annotations

import functools
import operator
import warnings
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats


class _Public:
    """What the package needs of pandas, by its documented interface."""

    @staticmethod
    def labels(frame: Any) -> Any:
        """The labels of a DataFrame's columns, as a list."""
        return frame.columns.tolist()

    @staticmethod
    def column_array(frame: Any, position: int) -> Any:
        """A DataFrame's column, as a NumPy or pandas array that must not be changed."""
        column = frame.iloc[:, position]
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    @staticmethod
    def copy_columns(frame: Any) -> Any:
        """A copy of all a DataFrame's columns, from which `copied_array` takes one."""
        return frame.copy()

    copied_array = column_array

    @staticmethod
    def named_series(values: Floats, names: tuple[str, ...]) -> pd.Series[float]:
        """A Series that takes over `values`."""
        return pd.Series(values, cached_index(names).view(), copy=False)


class _Shortcuts(_Public):
    """The same, by way of the block manager."""

    @staticmethod
    def labels(frame: Any) -> Any:
        header: Any = frame._mgr.axes[0]
        is_plain = type(header) is pd.Index
        arrow = getattr(header._data, "_pa_array", None) if is_plain else None
        return header.tolist() if arrow is None else arrow.to_pylist()

    @staticmethod
    def column_array(frame: Any, position: int) -> Any:
        return frame._mgr.iget_values(position)

    @staticmethod
    def copy_columns(frame: Any) -> Any:
        columns: dict[int, Any] = {}
        for block in frame._mgr.blocks:
            values = block.values.copy()
            columns.update(
                zip(block.mgr_locs, values if values.ndim == 2 else [values], strict=True)
            )
        return columns

    copied_array = staticmethod(operator.getitem)  # type: ignore[assignment]

    @staticmethod
    def named_series(values: Floats, names: tuple[str, ...]) -> pd.Series[float]:
        index, like = _template(names)
        (block,) = like.blocks
        manager = type(like)(type(block)(values, block.mgr_locs, 1), index._view())
        series: pd.Series[float] = pd.Series._from_mgr(manager, None)  # type: ignore[attr-defined]
        object.__setattr__(series, "_name", None)
        return series


@functools.lru_cache(maxsize=64)
def cached_index(names: tuple[str, ...]) -> pd.Index[str]:
    """An Index of names. Making one takes longer than most small results. Use a `view` of it."""
    return pd.Index(names)


@functools.lru_cache(maxsize=64)
def _template(names: tuple[str, ...]) -> tuple[Any, Any]:
    return cached_index(names), pd.Series(0.0, cached_index(names))._mgr


def _answers(calls: type[_Public]) -> list[Any]:
    """What each call gives for a small table, in a form that can be compared."""
    frame = pd.DataFrame({"x": [1.0, 2.0], "g": pd.array([3, 4]), "y": [5.0, 6.0]})
    copy = calls.copy_columns(frame)
    arrays = [calls.column_array(frame, 2), calls.copied_array(copy, 1)]
    arrays.append(calls.copied_array(copy, 2))
    series = calls.named_series(np.array([1.0, 2.0]), ("a", "b"))
    columns = [(type(array), array.tolist()) for array in arrays]
    return [calls.labels(frame), columns, series.name, series.copy().to_dict()]


def _choose() -> type[_Public]:
    try:
        with warnings.catch_warnings(action="error"):
            return _Shortcuts if _answers(_Shortcuts) == _answers(_Public) else _Public
    except Exception:  # a change in private code could raise anything
        return _Public


_CALLS = _choose()
labels = _CALLS.labels
column_array = _CALLS.column_array
copy_columns = _CALLS.copy_columns
copied_array = _CALLS.copied_array
named_series = _CALLS.named_series
