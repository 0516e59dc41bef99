"""Tables of results. Making an Index takes longer than most small results, so they are reused."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame


@functools.lru_cache(maxsize=256)
def _index(labels: tuple[str, ...]) -> pd.Index[str]:
    return pd.Index(labels)


def labelled(values: Floats, rows: Iterable[str], columns: Iterable[str]) -> pd.DataFrame:
    """A DataFrame that takes over `values`."""
    index, header = _index(tuple(rows)).view(), _index(tuple(columns)).view()
    return pd.DataFrame(values, index, header, copy=False)


def by_input_row(table: ModelFrame, values: Floats, columns: Iterable[str]) -> pd.DataFrame:
    """The same on the input's index, with NaN where a row was left out."""
    if not table.is_whole():
        padded = np.full((len(table.source.index), values.shape[1]), np.nan)
        padded[table.positions] = values
        values = padded
    index, header = table.source.index.view(), _index(tuple(columns)).view()
    return pd.DataFrame(values, index, header, copy=False)
