"""Read a call of `nls` once, however often it is repeated with other rows and start values.

On a small table, recording and checking the arguments takes longer than the iterations do.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from formulamodels.data.source import Source
from formulamodels.nonlinear.equations import read_formula
from formulamodels.nonlinear.reading import Request, read_request
from formulamodels.results.spec import FitSpec, fit_spec

# Values of these types cannot change later, and hold no rows that the cache would keep alive.
_PLAIN = frozenset({type(None), str, bool, int, float, np.float64})
_DICT_OPTIONS = frozenset({"bounds", "fixed", "sd_x", "weights_x", "functions"})


def read_call(
    function: Callable[..., Any], formula: Any, source: Source, start: Any, *options: Any
) -> tuple[FitSpec, Request]:
    """Record and check a call. `options` are the function's keyword arguments, in their order."""
    plan: list[Any] = []
    dicts: dict[str, Any] = {}
    if type(start) is dict and not source.is_restricted:
        key = (formula, *options, *start)
        if _PLAIN.issuperset(map(type, (*key, *start.values()))):
            plan = _plan(function, source.columns, *key)
        else:
            dicts, flat = _flattened(_keywords(function), options)
            if _PLAIN.issuperset(map(type, (formula, *flat, *start, *start.values()))):
                plan = _plan(function, source.columns, formula, tuple(start), *flat)
    if plan and not source.complex_columns(plan[2]):
        (call, request, _), start = plan, start.copy()
        call = FitSpec(function, formula, {**call.options, **dicts, "start": start})
        return call, Request._make((start, *request[1:-1], dicts.get("functions")))

    named = dict(zip(_keywords(function), options, strict=True))
    call = fit_spec(function, read_formula(formula), start=start, **named)
    request = read_request(call.formula, source, call.options)
    columns = (*request.roles.columns, *(request.uncertain.columns if request.uncertain else ()))
    # A guess may call for a warning each time, and `Re(z)` depends on the type of the column `z`.
    is_settled = not request.roles.guessed and all(map(source.positions.__contains__, columns))
    if is_settled and request.functions is call.options["functions"]:  # `cbind` adds a function
        # A Python function may hold anything, so each call brings its own.
        record = FitSpec(function, call.formula, call.options | {"functions": None})
        plan[:] = record, request._replace(functions=None), columns
    return call, request


def _flattened(names: list[str], options: tuple[Any, ...]) -> tuple[dict[str, Any], list[Any]]:
    """Copies of the options that are dicts, and all the options with those dicts spelled out."""
    dicts, flat = {}, list(options)
    for place, given in enumerate(options):
        if type(given) is dict and (name := names[place]) in _DICT_OPTIONS:
            dicts[name], flat[place] = given.copy(), None
            flat += name, len(given)
            for key, value in given.items():
                if name == "functions" and callable(value):
                    flat += key, "callable"
                elif name == "bounds" and type(value) is tuple and len(value) == 2:
                    flat += key, "pair", *value
                else:
                    flat += key, "value", value
    return dicts, flat


@functools.lru_cache(maxsize=256, typed=True)
def _plan(*key: Any) -> list[Any]:
    """The place for the record, request and columns of such calls: empty until one is read."""
    return []


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    arguments = inspect.signature(function).parameters.values()
    return [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]
