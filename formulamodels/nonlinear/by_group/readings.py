"""Read the new measurements that `inverse_predict` looks up on the groups' curves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Ints
from formulamodels.data.convert import as_array, convert
from formulamodels.data.factor import as_numbers
from formulamodels.data.sample import row_values
from formulamodels.data.source import snapshot
from formulamodels.errors import ArgumentError, DataError, listing
from formulamodels.formula.tree import names_in
from formulamodels.nonlinear.by_group.groups import Groups, label_of_key
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.results.spec import with_arrays


def read_readings(
    groups: Groups, example: NonlinearFit, y: Any, options: dict[str, Any]
) -> tuple[pd.DataFrame, Ints, dict[str, Any]]:
    """A table of the `by` columns and `reading`, each row's group, and options by its rows."""
    copies, index = 1, None
    if np.ndim(y) == 2 or hasattr(y, "columns") or (isinstance(y, Mapping) and groups.by[0] in y):
        source, left = snapshot(y), example._estimate.left
        if left is None or len(names := list(names_in(left))) != 1:
            raise ArgumentError("`inverse_predict` needs a left side that has just one column.")
        values = as_numbers(names[0], source.column(names[0]))
        codes, index = groups.codes_of(source), source.index
    elif isinstance(y, Mapping):
        places = {label_of_key(key): place for place, key in enumerate(groups.keys)}
        if unknown := [repr(key) for key in y if label_of_key(key) not in places]:
            raise DataError(f"The fit did not see the group {listing(unknown)}.")
        each = [_numbers(readings) for readings in y.values()]
        codes = np.repeat([places[label_of_key(key)] for key in y], list(map(len, each)))
        source = snapshot({"y": (values := np.concatenate([[], *each]))})
    else:
        source, copies = (
            snapshot({"y": y if isinstance(y, pd.Series) else _numbers(y)}),
            len(groups.keys),
        )
        values, codes = np.tile(_numbers(y), copies), np.arange(copies).repeat(len(source.index))
    keys = groups.keys.to_frame(index=False).reindex(codes).reset_index(drop=True)
    table = keys.assign(reading=values)
    options = with_arrays(options, lambda n, given: np.tile(row_values(n, given, source), copies))
    return table if index is None else table.set_axis(index), codes.astype(np.int64), options


def _numbers(readings: Any) -> Any:
    return as_numbers("y", convert("y", as_array("y", readings)))
