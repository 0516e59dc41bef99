"""From the tree as written to plain arithmetic.

An expanded tree has no brackets, keywords, synonyms or own functions. It calls only what is in
`ROWWISE` and `SUMMARIES`, with the right number of arguments, and `[` for a parameter by group.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from formulamodels.errors import FormulaError, listing, suggestion
from formulamodels.formula.evaluation import constant_value as constant_value
from formulamodels.formula.functions import (
    DEFINED,
    NAMED_CONSTANTS,
    OPERATORS,
    SIGNATURES,
    SYNONYMS,
)
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import (
    Call,
    Name,
    Node,
    Number,
    Place,
    Text,
    check_depth,
    names_in,
    rewrite,
    substitute,
    walk,
)

MAX_EXPANSION = 20_000  # parts that the calls of own functions may grow to, all together
_OPERATOR_SYNONYMS = {"||": "|", "%": "%%", "//": "%/%"}
_BY_PANDAS = " Make that column with pandas."
_HINTS = {
    "ln": " Did you mean `log`?",
    "cbind": " There are no matrices: name each column or parameter.",
    "cut": _BY_PANDAS,
    "lag": _BY_PANDAS,
    "diff": _BY_PANDAS,
    "cumsum": _BY_PANDAS,
    "interaction": " Write the term as a:b.",
    "ordered": " Write C(x, poly) for polynomial contrasts.",
    "is.na": " Rows with a missing value in a column that the fit uses are always left out.",
}


class _Signature(NamedTuple):
    """One way to call a function. A function that NumPy computes has no `body`."""

    arguments: tuple[str, ...]
    body: str | None
    text: str


def expand(node: Node, functions: Mapping[str, str] | None = None, has_time: bool = False) -> Node:
    """Write out an expression as plain arithmetic, given the user's own `functions`.

    In a model that `has_time`, `previous(column)` and `linear(column)` are left as they are.
    """
    own = _signatures((functions or {}).items())
    return _Expander(own, has_time).expand(node, 0)


def with_constants(node: Node, taken: Container[str]) -> Node:
    """Read names such as `pi` as numbers, unless they are `taken` by a column or a parameter."""

    def rule(part: Node) -> Node | None:
        if isinstance(part, Name) and part.name in NAMED_CONSTANTS and part.name not in taken:
            return Number(NAMED_CONSTANTS[part.name], part.place, part.name)
        return None

    return rewrite(node, rule)


def check_powers_of_e(node: Node, columns: Container[str], declared: Container[str]) -> None:
    """Refuse `e^(-t)` and `exp^(-t)`, which would fit a parameter where `exp(-t)` was meant."""
    for part in walk(node):
        match part:
            case Call("^", (Name("e" | "exp" as base), exponent)):
                is_guessed = base not in columns and base not in declared
                if is_guessed and any(name in columns for name in names_in(exponent)):
                    raise part.place.error(
                        f"`{base}` would be fitted as a parameter here. For the exponential "
                        f"function, write exp(...). If `{base}` is a parameter, name it in "
                        "`start` or `parameters`."
                    )


def bind(call: Call, names: Sequence[str]) -> dict[str, Node]:
    """Match a call's arguments to `names` as R does: by keyword, and then by position.

    `NULL` or `None` stands for an argument that is not given, except as the first.
    """
    bound = _bind_all(call, names)
    return {key: value for key, value in bound.items() if key == names[0] or not _is_null(value)}


def _is_null(node: Node) -> bool:
    return isinstance(node, Name) and str(node.place) in ("NULL", "None")


def _bind_all(call: Call, names: Sequence[str]) -> dict[str, Node]:
    bound: dict[str, Node] = {}
    positional = []
    for argument in call.arguments:
        match argument:
            case Call("=", (Name(keyword), value)):
                if keyword not in names or keyword in bound:
                    fault = "is given twice" if keyword in bound else "is not an argument"
                    raise argument.place.error(
                        f"`{keyword}` {fault}: `{call.function}` takes {listing(names)}."
                    )
                bound[keyword] = value
            case _:
                positional.append(argument)
    free = [name for name in names if name not in bound]
    if len(positional) > len(free):
        raise call.place.error(f"Too many arguments: `{call.function}` takes {listing(names)}.")
    return bound | dict(zip(free, positional, strict=False))


def _signatures(definitions: Iterable[tuple[str, str | None]]) -> dict[str, list[_Signature]]:
    table: dict[str, list[_Signature]] = {}
    for text, body in definitions:
        head = parse_expression(text)
        parts = head.arguments if isinstance(head, Call) and head.function not in OPERATORS else ()
        names = tuple(dict.fromkeys(part.name for part in parts if isinstance(part, Name)))
        if not isinstance(head, Call) or not names or len(names) < len(parts):
            raise head.place.error('Write an own function as {"hill(x, k)": "x/(k + x)"}.')
        table.setdefault(head.function, []).append(_Signature(names, body, text))
    return table


@functools.cache
def _built_in() -> dict[str, list[_Signature]]:
    return _signatures([*dict.fromkeys(SIGNATURES).items(), *DEFINED.items()])


class _Expander:
    def __init__(self, own: dict[str, list[_Signature]], has_time: bool = False) -> None:
        self.own = own
        self.has_time = has_time
        self.inside: list[str] = []
        self.grown = 0

    def expand(self, node: Node, depth: int) -> Node:
        if not isinstance(node, Call):
            return node
        check_depth(depth, node.place)
        match node:
            case Call("(", (inner,)):
                return self.expand(inner, depth + 1)
            case Call("[", (parameter, *groups)):
                columns = [column for group in groups for column in _crossed(group)]
                return Call("[", (parameter, *columns), node.place)
            case Call("previous" | "linear" as rule, (Name(),)) if (
                self.has_time and rule not in self.own
            ):
                return node
            case Call(operator, operands) if operator in _OPERATOR_SYNONYMS:
                return self.expand(Call(_OPERATOR_SYNONYMS[operator], operands, node.place), depth)
            case Call(":"):
                raise node.place.error("`:` is for terms of linear formulas. Multiply with `*`.")
            case Call("%in%", (value, Call("c", choices))) if choices:
                tests = tuple(Call("==", (value, choice), node.place) for choice in choices)
                matches = Call("+", (*tests, Number(0.0)), node.place)
                return self.expand(Call(">", (matches, Number(0.0)), node.place), depth + 1)
            case Call("%in%"):
                raise node.place.error('In an expression, write g %in% c("a", "b").')
        if node.function in OPERATORS:
            parts = [self.expand(argument, depth + 1) for argument in node.arguments]
            return _checked(Call(node.function, tuple(parts), node.place))
        return self.call(node, depth + 1)

    def call(self, call: Call, depth: int) -> Node:
        name, signatures = self.look_up(call)
        if name in ("pmin", "pmax") and len(call.arguments) > 2:
            rest = Call(name, call.arguments[1:], call.place)
            return self.expand(Call(name, (call.arguments[0], rest), call.place), depth)
        signature, bound = _matching(call, signatures)
        values = {key: self.expand(bound[key], depth) for key in signature.arguments}
        if signature.body is None:
            return _checked(Call(name, tuple(values.values()), call.place))
        return self.inline(name, signature, values, call.place, depth)

    def look_up(self, call: Call) -> tuple[str, list[_Signature]]:
        if call.function in self.own and call.function not in self.inside:
            return call.function, self.own[call.function]
        name = call.function.removeprefix("np.").removeprefix("numpy.")
        name = SYNONYMS.get(name, name)
        if name in _built_in():
            return name, _built_in()[name]
        if name in self.inside:
            raise call.place.error(f"`{name}` calls itself, so it cannot be written out.")
        nearest = _HINTS.get(name) or suggestion(name, [*_built_in(), *self.own])
        advice = nearest or " To multiply, write `*` before the bracket."
        raise call.place.error(f"`{name}` is not a function that can stand here.{advice}")

    def inline(
        self, name: str, signature: _Signature, values: dict[str, Node], place: Place, depth: int
    ) -> Node:
        body = parse_expression(str(signature.body))
        if signature in self.own.get(name, ()):
            self.inside.append(name)
            result = substitute(self.expand(body, depth), values)
            self.inside.pop()
            self.grown += result.size if isinstance(result, Call) else 1
            if self.grown > MAX_EXPANSION:
                raise place.error(f"Own functions grow to more than {MAX_EXPANSION:,} parts here.")
        else:
            result = substitute(_Expander({}).expand(body, 0), values)
        if isinstance(result, Call):
            return _checked(Call(result.function, result.arguments, place))
        return result


def _crossed(groups: Node) -> list[Node]:
    """The columns in the square brackets of `a[g:h]`."""
    if isinstance(groups, Call) and groups.function == ":":
        return [column for part in groups.arguments for column in _crossed(part)]
    if not isinstance(groups, Name):
        raise groups.place.error("Square brackets hold columns of groups, as in a[g] or a[g:h].")
    return [groups]


def _matching(call: Call, signatures: list[_Signature]) -> tuple[_Signature, dict[str, Node]]:
    for binder, signature in itertools.product([bind, _bind_all], signatures):
        try:
            bound = binder(call, signature.arguments)
        except FormulaError:
            continue
        for shorter in signatures:  # the signature itself, or one without the arguments left out
            if bound.keys() == set(shorter.arguments) and (
                shorter is signature or len(call.arguments) == len(signature.arguments)
            ):
                return shorter, bound
    forms = " or ".join(signature.text for signature in signatures)
    raise call.place.error(f"`{call.function}` is called as {forms}.")


def _checked(call: Call) -> Call:
    for argument in call.arguments:
        if isinstance(argument, Text) and call.function not in ("==", "!="):
            raise argument.place.error(
                "A string can only be compared, with `==` or `!=`. A name goes in backticks."
            )
    value = constant_value(call)
    if value is not None and not math.isfinite(value):
        raise call.place.error(f"This is {'undefined' if math.isnan(value) else 'infinite'}.")
    return call
