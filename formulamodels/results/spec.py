"""The call that made a fit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.data.convert import convert
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import row_values
from formulamodels.design.codings import read_contrasts

_MEASURED = ("weights", "sd", "weights_x", "sd_x")  # each may be a dict, by column or response
_BY_ROW = (*_MEASURED, "subset", "replicates")  # these may be arrays
_IMMUTABLE = {type(None), str, bool, int, float}


class FitSpec(NamedTuple):
    """The call that made a fit, kept so that `update` can make it again."""

    function: Callable[..., Any]
    formula: str
    options: dict[str, Any]

    @property
    def arrays(self) -> list[str]:
        """The options that hold a measured value for each row."""
        return [name for name in _MEASURED if _has_array(self.options.get(name))]

    def restricted(self, table: ModelFrame) -> FitSpec:
        """The same call, with its `arrays` missing in all but the rows of this table."""
        if table.is_whole() or table.source.grid is not None:
            return self

        def restrict(name: str, given: Any) -> Any:
            values = convert(name, row_values(name, given, table.source))
            kept = table.spread(as_numbers(name, values)[table.positions])
            return kept if isinstance(given, pd.Series) else kept.to_numpy()

        changed = with_arrays({name: self.options[name] for name in self.arrays}, restrict)
        return self._replace(options=self.options | changed)


def with_arrays(options: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The options, with a change made to each array that has a value for each row."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: changed(name, each) for key, each in value.items()}
        return change(name, value) if np.ndim(value) else value

    return {n: changed(n, value) if n in _BY_ROW else value for n, value in options.items()}


def _has_array(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_array, value.values()))
    return np.ndim(value) > 0


def fit_spec(function: Callable[..., Any], formula: str, **options: Any) -> FitSpec:
    """Record a call, with copies of those arguments that the caller could change later."""
    for name, value in options.items():
        if value is not None and type(value) not in _IMMUTABLE:
            options[name] = _copied(read_contrasts(value) if name == "contrasts" else value)
    return FitSpec(function, formula, options)


def _copied(value: Any) -> Any:
    if callable(value):  # a user's function may hold anything
        return value
    if type(value) is dict:
        is_flat = _IMMUTABLE.issuperset(map(type, value.values()))
        return value.copy() if is_flat else {key: _copied(v) for key, v in value.items()}
    return dict(value) if isinstance(value, Mapping) else copy.deepcopy(value)
