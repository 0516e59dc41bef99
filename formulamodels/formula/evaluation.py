"""The one NumPy evaluator of expanded trees."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import ArgumentError
from formulamodels.formula.functions import ROWWISE, is_python
from formulamodels.formula.loops import REDUCERS
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number, names_in


def value_of(
    node: Node, values: Mapping[str, Any], rule: Callable[[Node], Any] | None = None
) -> Any:
    """Work out an expanded tree, given numbers, or arrays that broadcast, for its names.

    `rule` is asked first about each part that is not in `values`, and gives its value or None.
    A Python function `f` is in `values` as `f()`.
    """
    if isinstance(node, Number):
        return node.value
    if isinstance(node, Name) and node.name in values:
        return values[node.name]
    if rule is not None and (value := rule(node)) is not None:
        return value
    if isinstance(node, Call) and node.function in ROWWISE:
        return ROWWISE[node.function](*[value_of(part, values, rule) for part in node.arguments])
    if isinstance(node, Call) and node.function in LOOPS:
        return _loop(node, values, rule)
    if isinstance(node, Call) and is_python(node) and node.function in values:
        return _call_python(node, values, [value_of(a, values, rule) for a in node.arguments])
    raise node.place.error("Only columns, numbers and functions of them can stand here.")


def _loop(call: Call, values: Mapping[str, Any], rule: Callable[[Node], Any] | None) -> Any:
    body, variable, first, last = call.arguments
    assert isinstance(variable, Name)
    scope = dict(values)

    def at(point: Any) -> Any:
        scope[variable.name] = point
        return value_of(body, scope, rule)

    return REDUCERS[call.function](at, value_of(first, values, rule), value_of(last, values, rule))


def _call_python(call: Call, values: Mapping[str, Any], arguments: list[Any]) -> Any:
    """Call the user's function with floats and its own copies of columns, and check the result."""
    given = [np.array(value) if np.ndim(value) else np.float64(value) for value in arguments]
    name = call.function.removesuffix("()")
    try:
        returned = values[call.function](*given)
    except Exception as error:
        numbers = [key for key in names_in(call) if key in values and not np.ndim(values[key])]
        note_call(error, name, {key: values[key] for key in numbers})
        raise
    return checked_result(name, returned, np.broadcast_shapes(*[value.shape for value in given]))


def note_call(error: Exception, name: str, point: Mapping[str, float]) -> None:
    """Add to an exception from the user's function the parameter values that it was called at."""
    values = ", ".join(f"{key} = {float(value):.8g}" for key, value in point.items())
    error.add_note(f"The function `{name}` raised this{values and ' at '}{values}.")


def checked_result(name: str, returned: Any, shape: tuple[int, ...]) -> Floats:
    """What the user's function returned, as a new array. It has that `shape`, unless that is ()."""
    result = np.asarray(returned)
    if result.dtype.kind not in "fiubc":
        kind = type(returned).__name__
        raise ArgumentError(f"The function `{name}` must return numbers, not a {kind}.")
    if shape and result.shape != shape:
        raise ArgumentError(
            f"The function `{name}` must return one value for each row, which is the shape "
            f"{shape}, but it returned the shape {result.shape}."
        )
    return result.astype(complex if result.dtype.kind == "c" else float)


@quiet
def constant_value(node: Node) -> float | None:
    """The value of an expanded expression of real numbers alone, or None if it has a name."""
    return float(value_of(node, {})) if _is_constant(node) else None


def _is_constant(node: Node) -> bool:
    if isinstance(node, Call):
        is_real = node.function not in ("1i", "wofz")
        return is_real and node.function in ROWWISE and all(map(_is_constant, node.arguments))
    return isinstance(node, Number)
