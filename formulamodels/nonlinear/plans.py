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


def read_call(
    function: Callable[..., Any], formula: Any, source: Source, start: Any, *options: Any
) -> tuple[FitSpec, Request]:
    """Record and check a call. `options` are the function's keyword arguments, in their order."""
    plan = []
    if type(start) is dict and not source.is_restricted:
        key = (formula, *options, *start)
        if _PLAIN.issuperset(map(type, (*key, *start.values()))):
            plan = _plan(function, source.columns, *key)
    if plan and not source.complex_columns(plan[1].roles.columns):
        (call, request), start = plan, start.copy()
        call = FitSpec(function, formula, call.options | {"start": start})
        return call, Request(start, *request[1:])

    named = dict(zip(_keywords(function), options, strict=True))
    call = fit_spec(function, read_formula(formula), start=start, **named)
    request = read_request(call.formula, source, call.options)
    # A guess may call for a warning each time, and `Re(z)` depends on the type of the column `z`.
    if not request.roles.guessed and all(map(source.positions.__contains__, request.roles.columns)):
        plan[:] = call, request
    return call, request


@functools.lru_cache(maxsize=256, typed=True)
def _plan(*key: Any) -> list[Any]:
    """The place for the record and the request of such calls. It is empty until one is read."""
    return []


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    arguments = inspect.signature(function).parameters.values()
    return [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]
