"""Read the calls that only linear formulas have: `factor`, `poly`, `bs` and their like."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import replace

from formulamodels.data.factor import label_of
from formulamodels.data.spelling import tidy
from formulamodels.design.polynomials import MAX_DEGREE, Polynomial
from formulamodels.design.splines import Spline
from formulamodels.design.variables import CONTRASTS, Categorical, Numeric, Variable
from formulamodels.errors import listing
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.expansion import bind, expand, with_constants
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.printer import as_written, show
from formulamodels.formula.tree import Call, Name, Node, Number, Text, rewrite

MAX_COLUMNS = 100_000
MAX_POLY_INPUTS = 100
MAX_SPLINE_DEGREE = 20
MAX_KNOTS = 1_000
_TRUE = Number(1.0, spelling="TRUE")


def read_variable(node: Node, taken: Container[str]) -> Variable:
    """Make a variable of a leaf of the term algebra. `taken` has the constants that are columns."""
    if isinstance(node, Name) and node.name not in NAMED_CONSTANTS:
        return Numeric(show(node), (node,))
    node = with_constants(node, taken)
    if isinstance(node, Call) and node.function in _READERS:
        return _READERS[node.function](node)
    return Numeric(show(node), (read_input(node),))


def read_input(node: Node) -> Node:
    """Expand an expression, in which `scale` may have all of R's arguments."""
    return expand(rewrite(node, _scale))


def _scale(node: Node) -> Node | None:
    if not (isinstance(node, Call) and node.function == "scale" and node.arguments[1:]):
        return None
    x, given = _arguments(node, "center", "scale")
    centre, spread = (given.get(key, _TRUE) for key in ("center", "scale"))
    centre = Call("mean", (x,)) if _is_true(centre) else centre
    centred = Call("+", (x, Call("-", (centre,))), node.place)
    if _is_true(spread):
        # R divides by the root mean square about the centre, with the divisor n - 1.
        bias = Call("mean", (centred,))
        variance = Call("mean", (_squared(Call("+", (centred, Call("-", (bias,))))),))
        ratio = Call("/", (Call("mean", (_squared(centred),)), variance))
        spread = Call("*", (Call("sd", (x,)), Call("sqrt", (ratio,))))
    return centred if _is_false(spread) else Call("/", (centred, spread), node.place)


def _squared(node: Node) -> Node:
    return Call("^", (node, Number(2.0)))


def _is_true(node: Node) -> bool:
    return isinstance(node, Number | Name) and show(node) in ("TRUE", "T")


def _is_false(node: Node) -> bool:
    return isinstance(node, Number | Name) and show(node) in ("FALSE", "F")


def _offset(call: Call) -> Variable:
    return Numeric(show(call), (read_input(_arguments(call)[0]),))


def _factor(call: Call) -> Categorical:
    x, given = _arguments(call, "levels")
    order = tuple(map(_level, _vector(given["levels"]))) if given else None
    return replace(_as_categorical(x, call), order=order)


def _coded(call: Call) -> Categorical:
    x, given = _arguments(call, "contr")
    factor = _as_categorical(x, call)
    if not given:
        return factor
    coding = as_written(given["contr"]).strip("\"'").removeprefix("contr.").lower()
    if coding not in CONTRASTS:
        raise given["contr"].place.error(f"The codings are {listing(CONTRASTS)}.")
    return replace(factor, coding=coding)


def _relevel(call: Call) -> Categorical:
    x, given = _arguments(call, "ref")
    if not given:
        raise call.place.error('Name the reference level, as in relevel(g, ref = "b").')
    is_position = isinstance(given["ref"], Number) and show(given["ref"])[0].isdigit()
    reference = _number(given["ref"]) if is_position else _level(given["ref"])
    return replace(_as_categorical(x, call), reference=reference)


def _as_categorical(x: Node, call: Call) -> Categorical:
    inner = read_variable(x, NAMED_CONSTANTS)
    if isinstance(inner, Categorical):
        return replace(inner, label=show(call))
    if not isinstance(inner, Numeric):
        raise x.place.error(f"`{call.function}` needs one column here.")
    return Categorical(show(call), inner.inputs)


def _poly(call: Call) -> Polynomial:
    keywords = tuple(a for a in call.arguments if isinstance(a, Call) and a.function == "=")
    inputs = [a for a in call.arguments if not (isinstance(a, Call) and a.function == "=")]
    given = bind(Call(call.function, keywords, call.place), ("degree", "raw"))
    if "degree" not in given and inputs[1:] and constant_value(read_input(inputs[-1])) is not None:
        given["degree"] = inputs.pop()
    expanded = tuple(map(read_input, inputs))
    if not inputs or any(constant_value(x) is not None for x in expanded):
        raise call.place.error("Write poly(x, 2), or poly(x1, x2, 2) for several columns.")
    degree = _whole(given.get("degree", Number(1.0)), "degree", 1, MAX_DEGREE)
    if len(inputs) > MAX_POLY_INPUTS or math.comb(len(inputs) + degree, degree) > MAX_COLUMNS:
        raise call.place.error(
            f"A polynomial has at most {MAX_POLY_INPUTS} variables and {MAX_COLUMNS:,} columns. "
            "Lower the degree, or use fewer variables."
        )
    return Polynomial(show(call), expanded, degree, _flag(given.get("raw")))


def _spline(call: Call) -> Spline:
    natural = call.function == "ns"
    options = ["df", "knots", *["degree"] * (not natural), "intercept", "Boundary.knots"]
    x, given = _arguments(call, *options)
    degree = _whole(given.get("degree", Number(3.0)), "degree", 1, MAX_SPLINE_DEGREE)
    intercept = _flag(given.get("intercept"))
    knots, boundary = (
        tuple(map(_number, _vector(given[key]))) if key in given else None
        for key in ("knots", "Boundary.knots")
    )
    if boundary is not None and len(boundary) != 2:
        raise given["Boundary.knots"].place.error("Give two numbers, as in c(0, 10).")
    count, least = len(knots or ()), degree + intercept - 2 * natural
    if "df" in given:
        count = _whole(given["df"], "df", least, MAX_KNOTS) - least
        if knots is not None and len(knots) != count:
            raise call.place.error("`df` and `knots` disagree. Give one of them.")
    inputs = (read_input(x),)
    return Spline(show(call), inputs, natural, degree, intercept, count, knots, boundary)


_READERS: dict[str, Callable[[Call], Variable]] = {
    "offset": _offset,
    "factor": _factor,
    "as.factor": _factor,
    "C": _coded,
    "relevel": _relevel,
    "poly": _poly,
    "polym": _poly,
    "bs": _spline,
    "ns": _spline,
}


def _arguments(call: Call, *options: str) -> tuple[Node, dict[str, Node]]:
    given = bind(call, ("x", *options))
    if "x" not in given:
        raise call.place.error(f"`{call.function}` needs a column, as in {call.function}(x).")
    return given.pop("x"), given


def _vector(node: Node) -> tuple[Node, ...]:
    items = node.arguments if isinstance(node, Call) and node.function == "c" else (node,)
    if len(items) > MAX_KNOTS:
        raise node.place.error(f"A list holds at most {MAX_KNOTS:,} values.")
    return items


def _number(node: Node) -> float:
    value = constant_value(expand(node))
    if value is None:
        raise node.place.error("A number should come here.")
    return value


def _whole(node: Node, name: str, least: int, most: int) -> int:
    value = _number(node)
    if not (least <= value <= most and value.is_integer()):
        raise node.place.error(f"`{name}` must be a whole number from {least} to {most:,}.")
    return int(value)


def _flag(node: Node | None) -> bool:
    if node is not None and not (_is_true(node) or _is_false(node)):
        raise node.place.error("TRUE or FALSE should come here.")
    return node is not None and _is_true(node)


def _level(node: Node) -> str:
    if isinstance(node, Text):
        return tidy(node.value)
    if isinstance(node, Name):
        raise node.place.error(f'A level goes in quotes: "{node.name}".')
    return show(node) if _is_true(node) or _is_false(node) else label_of(_number(node))
