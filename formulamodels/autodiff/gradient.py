"""The value and exact gradient of an expression of coefficients, by the chain rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from formulamodels.formula.functions import LOGICAL, ROUNDINGS, ROWWISE
from formulamodels.formula.tree import Call, Name, Node, Number

# Arithmetic is here so that a linear hypothesis need not wait for SymPy to load, and the others
# because SymPy's derivatives of them are no use as numbers.
_PARTIALS: dict[str, Callable[..., Sequence[Any]]] = {
    "+": lambda *terms: [1.0] * len(terms),
    "-": lambda x: [-1.0],
    "*": lambda x, y: [y, x],
    "/": lambda x, y: [1 / y, -x / y / y],
    "^": lambda x, y: [y * x ** (y - 1), x**y * np.log(x)],
    "abs": lambda x: [np.sign(x)],
    "pmin": lambda x, y: [x <= y, x > y],
    "pmax": lambda x, y: [x >= y, x < y],
    "ifelse": lambda test, yes, no: [0.0, test != 0, test == 0],
    **dict.fromkeys(["sign", *ROUNDINGS, *LOGICAL], lambda *sides: [0.0] * len(sides)),
}


def value_and_gradient(node: Node, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Work out an expanded expression, and its derivative by each name in it.

    `values` are NumPy numbers, or arrays to do many points at once.
    """
    if isinstance(node, Number):
        return np.float64(node.value), {}
    if isinstance(node, Name):
        return values[node.name], {node.name: 1.0}
    if not isinstance(node, Call) or node.function not in ROWWISE:
        raise node.place.error("Only coefficients, numbers and functions of them can stand here.")
    inner, gradients = zip(*[value_and_gradient(x, values) for x in node.arguments], strict=True)
    total: dict[str, Any] = {}
    if any(gradients):
        partials = _PARTIALS.get(node.function) or _derived_partials(node.function, len(inner))
        for partial, gradient in zip(partials(*inner), gradients, strict=True):
            for name, slope in gradient.items():
                # A branch that is not taken may have no derivative.
                total[name] = total.get(name, 0.0) + np.where(partial == 0, 0.0, partial * slope)
    return ROWWISE[node.function](*inner), total


@functools.cache
def _derived_partials(function: str, count: int) -> Any:
    import sympy

    from formulamodels.symbolic.expressions import apply

    symbols = sympy.symbols(f"x:{count}", real=True)
    return sympy.lambdify(symbols, [apply(function, *symbols).diff(x) for x in symbols], "scipy")
