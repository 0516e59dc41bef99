"""Split the rows of a table by the values of some columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Ints
from formulamodels.data.factor import as_groups
from formulamodels.data.source import Source


def group_rows(
    source: Source, by: Sequence[str], wanted: Bools | None = None
) -> tuple[Ints, pd.Index[Any]]:
    """Each row's group, or -1 where a key is missing or the row not `wanted`, and the keys."""
    codes, levels = zip(*(_keys(source, name) for name in by), strict=True)
    chosen = np.logical_and.reduce([each >= 0 for each in codes])
    chosen = chosen if wanted is None else chosen & wanted
    groups = np.where(chosen, codes[0], -1)
    for each, values in zip(codes[1:], levels[1:], strict=True):
        groups[chosen] = pd.factorize((groups * len(values) + each)[chosen], sort=True)[0]
    used = np.bincount(groups + 1)[1:] > 0
    groups = np.append(used.cumsum() - 1, -1)[groups]
    examples = np.empty(groups.max(initial=-1) + 1, np.int64)
    examples[groups[chosen]] = np.flatnonzero(chosen)
    keys = [values[each[examples]] for each, values in zip(codes, levels, strict=True)]
    if len(by) == 1:
        return groups, keys[0].rename(by[0])
    return groups, pd.MultiIndex.from_arrays(keys, names=list(by))


def _keys(source: Source, name: str) -> tuple[Ints, pd.Index[Any]]:
    array = source.array(name)
    if array.dtype.kind in "iumM":  # as floats, long identifiers and dates would lose digits
        codes, values = pd.factorize(array, sort=True)
        return codes, pd.Index(values)
    factor = as_groups(name, source.column(name))
    return factor.codes, pd.Index(factor.levels)
