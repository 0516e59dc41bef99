"""Tables of results. Making an Index takes longer than most small results, so they are reused."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.pandas_internals import cached_index


def labelled(values: Floats, rows: Iterable[str], columns: Iterable[str]) -> pd.DataFrame:
    """A DataFrame that takes over `values`."""
    index, header = cached_index(tuple(rows)).view(), cached_index(tuple(columns)).view()
    return pd.DataFrame(values, index, header, copy=False)


def by_input_row(table: ModelFrame, values: Floats, columns: Iterable[str]) -> pd.DataFrame:
    """The same on the input's index, with NaN where a row was left out."""
    if not table.is_whole():
        padded = np.full((len(table.source.index), values.shape[1]), np.nan)
        padded[table.positions] = values
        values = padded
    index, header = table.source.index.view(), cached_index(tuple(columns)).view()
    return pd.DataFrame(values, index, header, copy=False)


def columns_by_input_row(table: ModelFrame, columns: Mapping[str, Floats]) -> pd.DataFrame:
    """As `by_input_row`, from named columns."""
    return by_input_row(table, np.array(list(columns.values())).T, columns)
