"""The one NumPy evaluator of expanded trees."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from formulamodels.arrays import quiet
from formulamodels.formula.functions import ROWWISE
from formulamodels.formula.tree import Call, Name, Node, Number


def value_of(
    node: Node, values: Mapping[str, Any], rule: Callable[[Node], Any] | None = None
) -> Any:
    """Work out an expanded tree, given numbers, or arrays that broadcast, for its names.

    `rule` is asked first about each part that is not in `values`, and gives its value or None.
    """
    if isinstance(node, Number):
        return node.value
    if isinstance(node, Name) and node.name in values:
        return values[node.name]
    if rule is not None and (value := rule(node)) is not None:
        return value
    if isinstance(node, Call) and node.function in ROWWISE:
        return ROWWISE[node.function](*[value_of(part, values, rule) for part in node.arguments])
    raise node.place.error("Only columns, numbers and functions of them can stand here.")


@quiet
def constant_value(node: Node) -> float | None:
    """The value of an expanded expression of numbers alone, or None if it has a name."""
    return float(value_of(node, {})) if _is_constant(node) else None


def _is_constant(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function in ROWWISE and all(map(_is_constant, node.arguments))
    return isinstance(node, Number)
