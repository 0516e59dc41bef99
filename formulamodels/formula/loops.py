"""`integral`, `root` and `sum`: their variable, their limits, and their values in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from formulamodels.formula.functions import NAMED_CONSTANTS, ROWWISE
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number, rewrite, substitute, walk
from formulamodels.linalg.quadrature import MAX_TERMS, add_terms, find_root, integrate

SIGNATURES = ["integral(f, u, low, high)", "root(f, u, low, high)", "sum(f, j, first, last)"]
REDUCERS: dict[str, Callable[..., Any]] = {
    "integral": integrate,
    "root": find_root,
    "sum": add_terms,
}
# Why a loop may have no value, as a sentence to append to a message.
FAILURES = {
    "integral": " The integral does not converge there, or its integrand is undefined.",
    "root": " The expression must have opposite signs at the ends, and no pole between them.",
    "sum": f" The ends must be whole numbers, at most {MAX_TERMS:,} apart, and each term defined.",
}

MAX_STEPS = 100_000  # of loops inside one another, for one row
_USUAL_STEPS = {"integral": 100, "root": 20, "sum": 20}


def bound_loop(call: Call) -> Node:
    """Check a loop whose arguments are expanded, and give its variable a name of its own."""
    body, variable, first, last = call.arguments
    if not isinstance(variable, Name):
        raise variable.place.error(f"The second argument of `{call.function}` must be a name.")
    if call.function == "root" and variable not in walk(body):
        raise body.place.error(f"This does not depend on `{variable.name}`, so it has no root.")
    low, high = _number(first), _number(last)
    if call.function != "integral" and math.inf in (abs(low), abs(high)):
        raise call.place.error(f"The ends of a `{call.function}` must be finite.")
    if call.function == "sum" and (low % 1 > 0 or high % 1 > 0):
        raise call.place.error("A `sum` runs over whole numbers.")
    if call.function == "sum" and high - low >= MAX_TERMS:
        raise call.place.error(f"A `sum` has at most {MAX_TERMS:,} terms.")
    if _steps(call) > MAX_STEPS:
        raise call.place.error(
            f"These nested calls would take more than {MAX_STEPS:,} steps for each row."
        )
    bound = Name(f"{variable.name.partition('`')[0]}`{_nesting(call)}`", variable.place)
    body = substitute(body, {variable.name: bound})
    if math.isinf(low) and math.isinf(high):
        halves = [(body, bound, first, Number(0.0)), (body, bound, Number(0.0), last)]
        return Call("+", tuple(Call("integral", half, call.place) for half in halves), call.place)
    return Call(call.function, (body, bound, first, last), call.place)


def outer_arguments(call: Call) -> tuple[Node, ...]:
    """The arguments that should be finite: not a loop's body and variable, or an end at `Inf`."""
    if call.function not in LOOPS:
        return call.arguments
    return tuple(end for end in call.arguments[2:] if not math.isinf(_number(end)))


def _number(end: Node) -> float:
    """The value of an end that is a number, and NaN for any other."""
    match end:
        case Number(value):
            return value
        case Name(name):
            return NAMED_CONSTANTS.get(name, math.nan)
        case Call("+" | "-" | "*" | "^" as operator, operands):
            with np.errstate(all="ignore"):
                return float(ROWWISE[operator](*map(_number, operands)))
    return math.nan


def _nesting(node: Node) -> int:
    if not isinstance(node, Call):
        return 0
    return (node.function in LOOPS) + max(map(_nesting, node.arguments), default=0)


def _steps(node: Node) -> float:
    """About how often the innermost expression is worked out."""
    if not isinstance(node, Call):
        return 1
    if node.function not in LOOPS:
        return max(map(_steps, node.arguments), default=1)
    body, _, first, last = node.arguments
    terms = _number(last) - _number(first) + 1 if node.function == "sum" else math.nan
    return _steps(body) * (_USUAL_STEPS[node.function] if math.isnan(terms) else terms)


def sketch(node: Node) -> Node:
    """A tree with no loop and no complex value, from which to read the parameters' scales.

    Its values are only of the right order of magnitude.
    """
    return rewrite(node, _stand_in)


def _stand_in(node: Node) -> Node | None:
    match node:
        case Call("1i" | "Re" | "Im" | "Conj", (inner,)):
            return sketch(inner)
        case Call("wofz" | "Arg" as function, (inner,)):
            return Call("erfcx" if function == "wofz" else "atan", (sketch(inner),), node.place)
    if not isinstance(node, Call) or node.function not in LOOPS:
        return None
    body, variable, first, last = map(sketch, node.arguments)
    assert isinstance(variable, Name)
    if node.function == "sum":
        return substitute(body, {variable.name: Number(1.0) if first == Number(0.0) else first})
    length: Node = _plus(last, first if first == Number(0.0) else Call("-", (first,)))
    middle = _plus(Call("*", (Number(0.5), last)), first)
    if math.isinf(_number(first)) or math.isinf(_number(last)):
        length = Number(1.0)
        middle = _plus(length, last if math.isinf(_number(first)) else first)
    inside = substitute(body, {variable.name: middle})
    if node.function == "integral":
        return Call("*", (inside, length))
    # A root lies between the ends, wherever the terms of its equation balance.
    return Call("*", (middle, Call("plogis", (inside,))))


def _plus(left: Node, right: Node) -> Node:
    return left if right == Number(0.0) else Call("+", (left, right))
