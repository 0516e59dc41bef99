"""Read the calls that only linear formulas have: `factor`, `poly`, `bs` and their like."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from formulamodels.data.factor import label_of
from formulamodels.data.spelling import tidy
from formulamodels.design.bins import binned, equal_breaks
from formulamodels.design.codings import CONTRASTS, PATSY_CODINGS, PatsyCoding, read_coding
from formulamodels.design.polynomials import MAX_DEGREE, Polynomial
from formulamodels.design.shorthand import arguments, flag, truth
from formulamodels.design.splines import Spline, Tensor
from formulamodels.design.variables import Categorical, Numeric, Variable
from formulamodels.errors import listing
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.expansion import bind, expand
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.printer import as_written, show
from formulamodels.formula.tree import Call, Name, Node, Number, Text

# Limits that no sensible model reaches, so that a slip is refused before it fills the memory.
MAX_COLUMNS = 100_000
MAX_POLY_INPUTS = 100
MAX_SPLINE_DEGREE = 20
MAX_KNOTS = 1_000
MAX_TENSOR_COLUMNS = 5_000  # centring them takes a square matrix of 200 MB


def read_variable(node: Node, plain: Callable[[Node], Node]) -> Variable:
    """Make a variable of a leaf of the term algebra. `plain` rewrites it without shorthand."""
    if isinstance(node, Name) and node.name not in NAMED_CONSTANTS:
        return Numeric(show(node), (node,))
    variable: Any = _variable(plain(node))
    labelled: Variable = replace(variable, label=show(node))
    return labelled


def _variable(node: Node) -> Variable:
    if isinstance(node, Call) and (reader := _READERS.get(node.function.removeprefix("patsy."))):
        return reader(node)
    return Numeric(show(node), (expand(node),))


def _offset(call: Call) -> Variable:
    return Numeric(show(call), (expand(arguments(call)[0]),))


def _factor(call: Call) -> Categorical:
    x, given = arguments(call, "levels")
    return _as_categorical(x, call, given.get("levels"))


def _coded(call: Call) -> Categorical:
    """R's `C(g, contr)`, and patsy's `C(g, contrast, levels)`."""
    x, given = arguments(call, "contr", "levels", "contrast")
    factor = _as_categorical(x, call, given.get("levels"))
    if "contr" in given and "contrast" in given:
        raise call.place.error("The coding is given twice.")
    coding = given.get("contr") or given.get("contrast")
    return factor if coding is None else replace(factor, coding=_coding(coding))


def _coding(node: Node) -> Any:
    if isinstance(node, Call) and node.function == "c":
        rows = [list(map(_number, _vector(row))) for row in _vector(node)]
        return read_coding(as_written(node), rows)
    written = node.function if isinstance(node, Call) else as_written(node).strip("\"'")
    name = written.removeprefix("contr.").rpartition(".")[2].lower()
    if name.title() not in PATSY_CODINGS:
        raise node.place.error(f"The codings are {listing(PATSY_CODINGS)}, or a matrix.")
    keyword, value = PATSY_CODINGS[name.title()], None
    if isinstance(node, Call) and node.arguments:
        if keyword is None or written.startswith("contr."):
            raise node.place.error(f"Write `{written}` with no arguments.")
        value = bind(node, [keyword]).get(keyword)
    if value is None or as_written(value) in ("None", "NULL"):
        return name if name in CONTRASTS else PatsyCoding(name.title())
    if keyword == "scores":
        return PatsyCoding("Poly", tuple(map(_number, _vector(value))))
    return PatsyCoding(name.title(), _level_or_position(value))


def _relevel(call: Call) -> Categorical:
    x, given = arguments(call, "ref")
    if not given:
        raise call.place.error('Name the reference level, as in relevel(g, ref = "b").')
    return replace(_as_categorical(x, call), reference=_level_or_position(given["ref"]))


def _as_categorical(x: Node, call: Call, levels: Node | None = None) -> Categorical:
    inner = _variable(x)
    if not isinstance(inner, Numeric | Categorical):
        raise x.place.error(f"`{call.function}` needs one column here.")
    factor = inner if isinstance(inner, Categorical) else Categorical(show(call), inner.inputs)
    return factor if levels is None else replace(factor, order=tuple(map(_level, _vector(levels))))


def _cut(call: Call) -> Categorical:
    """R's `cut`, and pandas's, which has the same intervals under other names."""
    if call.function == "cut":
        x, given = arguments(call, "breaks", "labels", "include.lowest", "right")
    else:
        x, given = arguments(call, "bins", "right", "labels", "include_lowest")
    x, written = expand(x), given.get("breaks") or given.get("bins")
    if written is None:
        raise call.place.error("Give the breaks, as in cut(x, c(0, 5, 10)), or cut(x, 3).")
    if len(ends := _vector(written)) < 2:
        breaks = equal_breaks(x, _whole(written, "breaks", 2, MAX_KNOTS))
    else:
        breaks = tuple(map(Number, sorted(map(_number, ends))))
    include_lowest = flag(given.get("include.lowest") or given.get("include_lowest"))
    factor = binned(show(call), x, breaks, flag(given.get("right"), True), include_lowest)
    if "labels" not in given:
        return factor
    names = tuple(map(_level, _vector(given["labels"])))
    if not len(set(names)) == len(names) == len(breaks) - 1:
        raise given["labels"].place.error(f"Give {len(breaks) - 1} different labels.")
    return replace(factor, names=names)


def _poly(call: Call) -> Polynomial:
    inputs, given = _inputs_and_keywords(call, "degree", "raw")
    if "degree" not in given and inputs[1:] and constant_value(expand(inputs[-1])) is not None:
        given["degree"] = inputs.pop()
    expanded = tuple(map(expand, inputs))
    if not inputs or any(constant_value(x) is not None for x in expanded):
        raise call.place.error("Write poly(x, 2), or poly(x1, x2, 2) for several columns.")
    degree = _whole(given.get("degree", Number(1.0)), "degree", 1, MAX_DEGREE)
    if len(inputs) > MAX_POLY_INPUTS or math.comb(len(inputs) + degree, degree) > MAX_COLUMNS:
        raise call.place.error(
            f"A polynomial has at most {MAX_POLY_INPUTS} variables and {MAX_COLUMNS:,} columns. "
            "Lower the degree, or use fewer variables."
        )
    return Polynomial(show(call), expanded, degree, flag(given.get("raw")))


def _bs(call: Call) -> Spline:
    options = ["df", "knots", "degree", "intercept", "Boundary.knots"]
    x, given = arguments(call, *options, "include_intercept", "lower_bound", "upper_bound")
    degree = _whole(given.get("degree", Number(3.0)), "degree", 0, MAX_SPLINE_DEGREE)
    intercept = flag(given.get("intercept") or given.get("include_intercept"))
    return _with_knots(Spline(show(call), (expand(x),), "bs", degree, intercept), call, given)


def _ns(call: Call) -> Spline:
    x, given = arguments(call, "df", "knots", "intercept", "Boundary.knots")
    spline = Spline(show(call), (expand(x),), "ns", intercept=flag(given.get("intercept")))
    return _with_knots(spline, call, given)


def _cubic(call: Call) -> Spline:
    x, given = arguments(call, "df", "knots", "lower_bound", "upper_bound", "constraints")
    if "df" not in given and "knots" not in given:
        raise call.place.error(f"Give `df` or `knots`, as in {call.function}(x, df = 4).")
    spline = Spline(show(call), (expand(x),), "cr", is_centred=_is_centred(given))
    return _with_knots(replace(spline, kind="cc") if "cc" in call.function else spline, call, given)


def _with_knots(spline: Spline, call: Call, given: dict[str, Node]) -> Spline:
    """Read the arguments that place the knots. `spline` has none yet, and so its least width."""
    knots = tuple(map(_number, _vector(given["knots"]))) if "knots" in given else None
    low, high = (_number(given[k]) if k in given else None for k in ("lower_bound", "upper_bound"))
    if (both := given.get("Boundary.knots")) is not None:
        if len(_vector(both)) != 2 or (low, high) != (None, None):
            raise both.place.error("Give the boundary once, as two numbers: c(0, 10).")
        low, high = sorted(map(_number, _vector(both)))
    if not all(math.isfinite(knot or 0) for knot in (*(knots or ()), low, high)):
        raise call.place.error("Knots must be finite.")
    count = len(knots or ())
    least = spline.width + 1 if spline.kind in ("cr", "cc") else max(spline.width, 1)
    if "df" in given:
        count = _whole(given["df"], "df", least, MAX_KNOTS) - spline.width
        if knots is not None and len(knots) != count:
            raise call.place.error("`df` and `knots` disagree. Give one of them.")
    if spline.width + count < least:
        raise call.place.error("This basis needs an inner knot. Give `df` or `knots`.")
    return replace(spline, count=count, knots=knots, boundary=(low, high))


def _te(call: Call) -> Tensor:
    margins, given = _inputs_and_keywords(call, "constraints")
    tensor = Tensor(show(call), tuple(map(_variable, margins)), _is_centred(given))
    if not margins or any(isinstance(margin, Categorical) for margin in tensor.margins):
        raise call.place.error("`te` takes splines, as in te(cr(x, df = 4), cr(z, df = 3)).")
    if not 0 < tensor.width <= MAX_TENSOR_COLUMNS:
        raise call.place.error(f"`te` must give from 1 to {MAX_TENSOR_COLUMNS:,} columns.")
    return tensor


def _is_centred(given: dict[str, Node]) -> bool:
    constraints = given.get("constraints")
    if constraints is None or as_written(constraints) in ("None", "NULL"):
        return False
    if constraints != Text("center"):
        raise constraints.place.error('The only constraint is "center".')
    return True


_READERS: dict[str, Callable[[Call], Variable]] = {
    "offset": _offset,
    "factor": _factor,
    "as.factor": _factor,
    "C": _coded,
    "relevel": _relevel,
    "poly": _poly,
    "polym": _poly,
    "bs": _bs,
    "ns": _ns,
    "cr": _cubic,
    "cc": _cubic,
    "te": _te,
    "cut": _cut,
    "pd.cut": _cut,
}


def _inputs_and_keywords(call: Call, *options: str) -> tuple[list[Node], dict[str, Node]]:
    """The arguments of a call that takes any number by position, and `options` only by name."""
    keywords = tuple(a for a in call.arguments if isinstance(a, Call) and a.function == "=")
    inputs = [argument for argument in call.arguments if argument not in keywords]
    return inputs, bind(Call(call.function, keywords, call.place), options)


def _vector(node: Node) -> tuple[Node, ...]:
    items = node.arguments if isinstance(node, Call) and node.function == "c" else (node,)
    if len(items) > MAX_KNOTS:
        raise node.place.error(f"A list holds at most {MAX_KNOTS:,} values.")
    return items


def _number(node: Node) -> float:
    if isinstance(node, Call) and node.function == "-":  # -Inf, which `expand` would refuse
        return -_number(node.arguments[0])
    value = constant_value(expand(node))
    if value is None:
        raise node.place.error("A number should come here.")
    return value


def _whole(node: Node, name: str, least: int, most: int) -> int:
    value = _number(node)
    if not (least <= value <= most and value.is_integer()):
        raise node.place.error(f"`{name}` must be a whole number from {least} to {most:,}.")
    return int(value)


def _level_or_position(node: Node) -> str | float:
    is_level = isinstance(node, Text | Name) or truth(node) is not None
    return _level(node) if is_level else _number(node)


def _level(node: Node) -> str:
    if isinstance(node, Text):
        return tidy(node.value)
    if isinstance(node, Name):
        raise node.place.error(f'A level goes in quotes: "{node.name}".')
    return label_of(_number(node)) if truth(node) is None else show(node)
