"""The call that made a fit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_IMMUTABLE = {type(None), str, bool, int, float}


class FitSpec(NamedTuple):
    """The call that made a fit, kept so that `update` can make it again."""

    function: Callable[..., Any]
    formula: str
    options: dict[str, Any]


def fit_spec(function: Callable[..., Any], formula: str, **options: Any) -> FitSpec:
    """Record a call, with copies of those arguments that the caller could change later."""
    for name, value in options.items():
        if value is not None and type(value) not in _IMMUTABLE:
            options[name] = _copied(value)
    return FitSpec(function, formula, options)


def _copied(value: Any) -> Any:
    if callable(value):  # a user's function may hold anything
        return value
    if type(value) is dict:
        is_flat = _IMMUTABLE.issuperset(map(type, value.values()))
        return value.copy() if is_flat else {key: _copied(v) for key, v in value.items()}
    return dict(value) if isinstance(value, Mapping) else copy.deepcopy(value)
