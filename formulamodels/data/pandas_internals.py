"""The only uses of pandas's internals, which are why its major version is capped.

`frame[name]` and `pd.Series(...)` each take longer than the solver does on a small fit.
"""

from __future__ import annotations

import functools
from typing import Any

import pandas as pd
from pandas._libs.internals import BlockPlacement  # type: ignore[import-not-found]
from pandas.core.internals.blocks import NumpyBlock  # type: ignore[import-not-found]
from pandas.core.internals.managers import SingleBlockManager  # type: ignore[import-not-found]

from formulamodels.arrays import Floats


def column_array(frame: Any, position: int) -> Any:
    """A DataFrame's column, as a NumPy or pandas array that must not be changed."""
    return frame._mgr.iget_values(position)


def copied_columns(frame: Any) -> dict[int, Any]:
    """Copies of all a DataFrame's columns, by position."""
    columns: dict[int, Any] = {}
    for block in frame._mgr.blocks:
        values = block.values.copy()
        columns.update(zip(block.mgr_locs, values if values.ndim == 2 else [values], strict=True))
    return columns


def named_series(values: Floats, names: tuple[str, ...]) -> pd.Series[float]:
    """A Series that takes over `values`."""
    index, placement = _axis(names)
    manager = SingleBlockManager(NumpyBlock(values, placement, 1), index._view())
    series: pd.Series[float] = pd.Series._from_mgr(manager, None)  # type: ignore[attr-defined]
    object.__setattr__(series, "_name", None)
    return series


@functools.lru_cache(maxsize=64)
def _axis(names: tuple[str, ...]) -> tuple[Any, Any]:
    return pd.Index(names), BlockPlacement(slice(0, len(names)))
