"""Rewrite the shorthand of R's and patsy's linear formulas as plain expressions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from formulamodels.formula.expansion import bind, expand
from formulamodels.formula.functions import SUMMARIES
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Name, Node, Number, Text, rewrite

_MODULES = ("np", "numpy", "math", "pd", "patsy")


def unquoted(node: Node) -> Node:
    """Read patsy's `Q("body mass")` as the name that it quotes."""

    def rule(part: Node) -> Node | None:
        match part:
            case Call("Q", (Text(name),)):
                return Name(name, part.place)
        return None

    return rewrite(node, rule)


def written_out(node: Node, functions: Mapping[str, Any]) -> Node:
    """Replace shorthand, and the calls of the user's own functions, which may hide any name."""
    own = {text.partition("(")[0].strip() for text in functions}

    def rule(part: Node) -> Node | None:
        if not isinstance(part, Call):
            return None
        call = Call(part.function, tuple(rewrite(x, rule) for x in part.arguments), part.place)
        return expand(call, functions) if call.function in own else _plain(call)

    return rewrite(node, rule)


def arguments(call: Call, *options: str) -> tuple[Node, dict[str, Node]]:
    """A call's first argument, which it must have, and those of its `options` that are given."""
    given = bind(call, ("x", *options))
    if "x" not in given:
        raise call.place.error(f"`{call.function}` needs a column, as in {call.function}(x).")
    return given.pop("x"), given


def truth(node: Node) -> bool | None:
    """The value of `TRUE`, `T`, `FALSE` or `F`, and None for anything else."""
    spelling = show(node) if isinstance(node, Number | Name) else ""
    return {"TRUE": True, "T": True, "FALSE": False, "F": False}.get(spelling)


def flag(node: Node | None, default: bool = False) -> bool:
    """Read an argument that is true or false."""
    if node is None:
        return default
    if (value := truth(node)) is None:
        raise node.place.error("TRUE or FALSE should come here.")
    return value


def _plain(call: Call) -> Node:
    owner, _, method = call.function.rpartition(".")
    column = Name(owner, call.place) if owner and owner not in _MODULES else None
    result: Node
    if call.function == "scale" and len(call.arguments) > 1:
        result = _scale(call)
    elif method == "center" and column is None:
        result = _centred(arguments(call)[0])
    elif method == "standardize" and column is None:
        x, given = arguments(call, "center", "rescale", "ddof")
        result = _centred(x) if flag(given.get("center"), True) else x
        if flag(given.get("rescale"), True):
            result = Call("/", (result, _sd(x, given.get("ddof", Number(0)))))
    elif method == "std" and owner and column is None:
        x, given = arguments(call, "ddof")
        result = _sd(x, given.get("ddof", Number(0)))
    elif column and not call.arguments and method in (*SUMMARIES, "std"):  # pandas's x.mean()
        result = Call("sd" if method == "std" else method, (column,))
    elif column and method == "isin" and len(call.arguments) == 1:
        result = Call("%in%", (column, call.arguments[0]))
    else:
        return call
    return Call("(", (result,), call.place)


def _scale(call: Call) -> Node:
    """R's `scale`, whose `center` and `scale` are each true, false or a number."""
    x, given = arguments(call, "center", "scale")
    centre, divisor = given.get("center"), given.get("scale")
    centred = _centred(x) if centre is None or truth(centre) else _difference(x, centre)
    if divisor is None or truth(divisor):
        # R divides by the root mean square about the centre, with the divisor n - 1.
        ratio = Call("/", (_root_mean_square(centred), _root_mean_square(_centred(x))))
        divisor = Call("*", (Call("sd", (x,)), ratio))
    return centred if truth(divisor) is False else Call("/", (centred, divisor))


def _sd(x: Node, ddof: Node) -> Node:
    if ddof not in (Number(0), Number(1)):
        raise ddof.place.error("`ddof` must be 0 or 1.")
    return Call("sd", (x,)) if ddof == Number(1) else _root_mean_square(_centred(x))


def _centred(x: Node) -> Node:
    return _difference(x, Call("mean", (x,)))


def _difference(x: Node, centre: Node) -> Node:
    return x if truth(centre) is False else Call("+", (x, Call("-", (centre,))))


def _root_mean_square(x: Node) -> Node:
    return Call("sqrt", (Call("mean", (Call("^", (x, Number(2.0))),)),))
