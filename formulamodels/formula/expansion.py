"""From the tree as written to plain arithmetic.

An expanded tree has no brackets, keywords, synonyms, named parts or own functions in text. It calls
only what is in `FUNCTIONS`, `SUMMARIES` and `LOOPS`, with the right number of arguments, `[` for a
parameter by group, and `f()` for a Python function `f`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from formulamodels.errors import FormulaError, listing
from formulamodels.formula.definitions import CURVES, DEFINED, PREFIXES, SYNONYMS
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.functions import (
    FUNCTIONS,
    NAMED_CONSTANTS,
    OPERATORS,
    SUMMARIES,
    is_complex,
    is_python,
)
from formulamodels.formula.hints import unknown_function
from formulamodels.formula.loops import SIGNATURES, bound_loop
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import (
    LOOPS,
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
)

MAX_EXPANSION = 50_000  # nodes that all uses of own functions and named parts may grow to
_OPERATOR_SYNONYMS = {"||": "|", "%": "%%", "//": "%/%"}
_SWITCHES = ("lower.tail", "log.p", "log", "expon.scaled")  # arguments that are TRUE or FALSE


class _Signature(NamedTuple):
    """One way to call a function. One that NumPy or Python computes has no `body`."""

    arguments: tuple[str, ...]
    defaults: dict[str, Node]
    body: str | None
    text: str


def expand(node: Node, functions: Mapping[str, str | None] | None = None) -> Node:
    """Write out a real expression as plain arithmetic, given the user's own `functions`."""
    expanded = Expander(functions or {}).expand(node)
    if is_complex(expanded):
        raise node.place.error("This is complex. Take `Re`, `Im`, `Mod` or `Arg` of it.")
    return expanded


def with_constants(node: Node, taken: Container[str]) -> Node:
    """Read names such as `pi` as numbers, unless they are `taken` by a column or a parameter."""

    def rule(part: Node) -> Node | None:
        if isinstance(part, Name) and part.name in NAMED_CONSTANTS and part.name not in taken:
            return Number(NAMED_CONSTANTS[part.name], part.place, part.name)
        return None

    return rewrite(node, rule)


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
        if isinstance(head, Name) and body is None:  # a Python function of any arguments
            table[head.name] = [_Signature((), {}, None, text)]
            continue
        parts = head.arguments if isinstance(head, Call) and head.function not in OPERATORS else ()
        arguments: dict[str, Node | None] = {}
        for part in parts:
            match part:
                case Name(name):
                    arguments[name] = None
                case Call("=", (Name(name), default)):
                    arguments[name] = default
        if not isinstance(head, Call) or not arguments or len(arguments) < len(parts):
            raise head.place.error('Write an own function as {"hill(x, k)": "x/(k + x)"}.')
        defaults = {name: value for name, value in arguments.items() if value is not None}
        table.setdefault(head.function, []).append(_Signature((*arguments,), defaults, body, text))
    return table


@functools.cache
def _definitions() -> dict[str, list[tuple[str, str | None]]]:
    """The text of each signature of each built-in function, with its body."""
    computed = [f.signature for name, f in FUNCTIONS.items() if name not in OPERATORS]
    computed += [*SIGNATURES, *(f"{name}(x)" for name in SUMMARIES)]
    table: dict[str, list[tuple[str, str | None]]] = {}
    for text, body in [*dict.fromkeys(computed).items(), *DEFINED.items()]:
        table.setdefault(text.partition("(")[0], []).append((text, body))
    return table


@functools.cache
def _built_in(name: str) -> list[_Signature]:
    return _signatures(_definitions()[name])[name]


@functools.cache
def _template(body: str) -> Node:
    return with_constants(Expander({}).expand(parse_expression(body)), ())


class Expander:
    """Expands the right sides of one formula.

    It writes in the named `parts` that it is given, and gathers the `conventions` of the standard
    curves that it meets. In a model with `states`, it keeps `previous(x)` and `linear(x)`.
    """

    def __init__(self, functions: Mapping[str, str | None], states: Sequence[str] = ()) -> None:
        self.own = _signatures(functions.items())
        self.states = states
        self.parts: dict[str, Node] = {}
        self.conventions: list[Node] = []
        self._hidden: tuple[str, ...] = ()  # arguments and loop variables, which hide parts
        self._inside: list[str] = []
        self._grown = 0

    def expand(self, node: Node) -> Node:
        """Write out one expression, which may be complex."""
        expanded = self._expand(node, 0)
        is_complex(expanded)  # refuses a complex value where it must be real
        return expanded

    def _expand(self, node: Node, depth: int) -> Node:
        if isinstance(node, Name) and node.name in self.parts and node.name not in self._hidden:
            return self._counted(self.parts[node.name], node.place)
        if not isinstance(node, Call):
            return node
        check_depth(depth, node.place)
        match node:
            case Call("(", (inner,)):
                return self._expand(inner, depth + 1)
            case Call("[", (parameter, *groups)):
                columns = [column for group in groups for column in _crossed(group)]
                return self._of_names(Call("[", (parameter, *columns), node.place))
            case Call("previous" | "linear" as rule, (Name(),)) if self.states:
                return self._call(node, depth + 1) if rule in self.own else self._of_names(node)
            case Call(":"):
                raise node.place.error("`:` is for terms of linear formulas. Multiply with `*`.")
            case Call("%in%", (value, Call("c", choices))) if choices:
                tests = tuple(Call("==", (value, choice), node.place) for choice in choices)
                matches = Call("+", (*tests, Number(0.0)), node.place)
                return self._expand(Call(">", (matches, Number(0.0)), node.place), depth + 1)
            case Call("%in%"):
                raise node.place.error('In an expression, write g %in% c("a", "b").')
        operator = _OPERATOR_SYNONYMS.get(node.function, node.function)
        if operator in OPERATORS or is_python(node):
            parts = [self._expand(argument, depth + 1) for argument in node.arguments]
            return _checked(Call(operator, tuple(parts), node.place))
        return self._call(node, depth + 1)

    def _hiding(self, names: Iterable[str], node: Node, depth: int) -> Node:
        outer, self._hidden = self._hidden, (*self._hidden, *names)
        expanded = self._expand(node, depth)
        self._hidden = outer
        return expanded

    def _of_names(self, call: Call) -> Call:
        for name, use in names_in(call).items():
            if name in self.parts and name not in self._hidden:
                raise use.place.error(f"`{name}` is a named part, so it cannot stand here.")
        return call

    def _call(self, call: Call, depth: int) -> Node:
        if call.function in self.own and call.function not in self._inside:
            return self._own_call(call, depth)
        name = self._built_in_name(call)
        if name in ("pmin", "pmax") and len(call.arguments) > 2:
            rest = Call(name, call.arguments[1:], call.place)
            return self._expand(Call(name, (call.arguments[0], rest), call.place), depth)
        signature, given = _matching(call, _built_in(name))
        if name in LOOPS:
            body, variable, first, last = (given[key] for key in signature.arguments)
            ends = self._expand(first, depth), self._expand(last, depth)
            body = self._hiding(names_in(variable), body, depth)
            return bound_loop(_checked(Call(name, (body, variable, *ends), call.place)))
        switches = {key: _switch(given[key]) for key in _SWITCHES if key in given}
        values = {key: self._expand(value, depth) for key, value in (given | switches).items()}
        if signature.body is None:
            arguments = tuple(values[key] for key in signature.arguments)
            return _checked(Call(name, arguments, call.place))
        for convention in CURVES.get(signature.text, [])[1:]:
            plain = {key: rewrite(value, _without_groups) for key, value in values.items()}
            self.conventions.append(substitute(_template(convention), plain))
        return _at(call.place, _filled(_template(signature.body), values, signature.defaults))

    def _built_in_name(self, call: Call) -> str:
        prefix = next((p for p in PREFIXES if call.function.startswith(p)), "")
        name = call.function.removeprefix(prefix)
        name = SYNONYMS.get(name, name)
        if name in _definitions():
            return name
        if name in self._inside:
            raise call.place.error(f"`{name}` calls itself, so it cannot be written out.")
        if name in self.states:
            raise call.place.error(f"Write the state as `{name}` alone, with no time.")
        raise unknown_function(call, name, [*_definitions(), *SYNONYMS, *self.own])

    def _own_call(self, call: Call, depth: int) -> Node:
        name, signatures = call.function, self.own[call.function]
        if not signatures[0].arguments:
            if any(isinstance(part, Call) and part.function == "=" for part in call.arguments):
                raise call.place.error(f"Give the arguments of `{name}` by position.")
            arguments = tuple(self._expand(part, depth) for part in call.arguments)
            return _checked(Call(f"{name}()", arguments, call.place))
        signature, given = _matching(call, signatures)
        given = signature.defaults | given
        values = {key: self._expand(given[key], depth) for key in signature.arguments}
        if signature.body is None:
            return _checked(Call(f"{name}()", tuple(values.values()), call.place))
        self._inside.append(name)
        earlier = len(self.conventions)
        result = substitute(self._hiding(values, parse_expression(signature.body), depth), values)
        self.conventions[earlier:] = [
            rewrite(substitute(rule, values), _without_groups)
            for rule in self.conventions[earlier:]
        ]
        self._inside.pop()
        return _at(call.place, self._counted(result, call.place))

    def _counted(self, written_out: Node, place: Place) -> Node:
        self._grown += written_out.size if isinstance(written_out, Call) else 1
        if self._grown > MAX_EXPANSION:
            raise place.error(
                "With its named parts and own functions written out, the formula has more than "
                f"{MAX_EXPANSION:,} terms and operators."
            )
        return written_out


def _switch(node: Node) -> Node:
    """Read R's `T` and `F` as TRUE and FALSE. Anywhere else they are ordinary names."""
    if isinstance(node, Name) and node.name in ("T", "F"):
        return Number(float(node.name == "T"), node.place)
    return node


def _at(place: Place, node: Node) -> Node:
    """A function's body, written out, in the place of its call."""
    return _checked(Call(node.function, node.arguments, place)) if isinstance(node, Call) else node


def _filled(node: Node, values: Mapping[str, Node], defaults: Mapping[str, Node]) -> Node:
    """A built-in body with its arguments, and without what a default of 0 or 1 makes needless."""
    if isinstance(node, Name):
        return values[node.name] if node.name in values else defaults[node.name]
    if not isinstance(node, Call):
        return node

    def is_default(part: Node, value: float) -> bool:
        if isinstance(part, Call) and part.function == "-" and value == 0:
            part = part.arguments[0]
        return isinstance(part, Name) and part.name not in values and fill(part) == Number(value)

    fill = functools.partial(_filled, values=values, defaults=defaults)
    match node:
        case Call("ifelse", (Name() as option, yes, no)) if option.name in defaults:
            if isinstance(choice := fill(option), Number):
                return fill(yes if choice.value else no)
        case Call("+", (other, term)) if is_default(term, 0):
            return fill(other)
        case Call("*" | "/", (other, factor)) if is_default(factor, 1):
            return fill(other)
        case Call("*", (factor, other)) if is_default(factor, 1):
            return fill(other)
    return Call(node.function, tuple(map(fill, node.arguments)), node.place)


def _without_groups(node: Node) -> Node | None:
    return node.arguments[0] if isinstance(node, Call) and node.function == "[" else None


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
        # NULL may leave out arguments so that a shorter signature fits, as in clip(x, 0, None).
        is_full = len(call.arguments) == len(signature.arguments)
        for other in [signature, *signatures] if is_full else [signature]:
            if bound.keys() <= set(other.arguments) <= bound.keys() | other.defaults.keys():
                return other, bound
    forms = " or ".join(signature.text for signature in signatures)
    raise call.place.error(f"`{call.function}` is called as {forms}.")


def _checked(call: Call) -> Call:
    for argument in call.arguments:
        if isinstance(argument, Text) and call.function not in ("==", "!="):
            raise argument.place.error(
                "A string can only be compared, with `==` or `!=`. A name goes in backticks."
            )
    value = constant_value(call)
    is_minus_inf = call.function == "-" and call.arguments == (Number(math.inf),)
    if value is not None and not math.isfinite(value) and not is_minus_inf:
        raise call.place.error(f"This is {'undefined' if math.isnan(value) else 'infinite'}.")
    return call
