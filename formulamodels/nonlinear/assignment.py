"""Tell the columns of a nonlinear formula from its parameters."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from formulamodels.data.expressions import with_complex_parts
from formulamodels.data.header import Header
from formulamodels.data.source import Source
from formulamodels.errors import ArgumentError, quoted, suggestion, warn
from formulamodels.formula.expansion import with_constants
from formulamodels.formula.functions import is_complex
from formulamodels.formula.hints import check_false_parameters
from formulamodels.formula.printer import as_written, show
from formulamodels.formula.system import Functions, System, outline, own_functions
from formulamodels.formula.tree import (
    Call,
    Name,
    Node,
    Statement,
    Text,
    names_in,
    rewrite,
)
from formulamodels.nonlinear.equations import statements_of
from formulamodels.nonlinear.responses import MAX_RESPONSES, Response
from formulamodels.nonlinear.roles import MAX_PARAMETERS, Roles, base_name


def assign_roles(
    formula: Any,
    functions: Mapping[str, Any] | None,
    source: Source,
    declared: tuple[str, ...],
    fixed: tuple[str, ...],
    modelled: tuple[str, ...] = (),
) -> Roles:
    """Read a formula. A name is a parameter if it is not a column, or is named in an argument.

    The `declared` parameters come first. Those that are `modelled` have a submodel.
    """
    statements = formula if type(formula) is str else statements_of(formula)
    system, in_data, lefts = _names_in_header(statements, own_functions(functions), source.columns)
    # A left side has no parameter, so a name there can be a column whose case is different.
    for name in lefts:
        if name not in fixed and source.first_absent([*in_data, name]) is None:
            in_data += (name,)
    try:
        roles = _roles(system, in_data, source.complex_columns(in_data), declared, fixed, modelled)
    except _NoColumn as absent:
        use, why = absent.args
        raise use.place.error(f"{source.absent(use.name)} {why}") from None
    for use in roles.guessed:
        if source.was_column(use.name):
            raise use.place.error(source.absent(use.name))
    if roles.guessed or not roles.variables:
        _check_guesses(roles, source, in_data, bool(modelled or roles.states))
    return roles


class _NoColumn(Exception):
    """A name must be a column, and is not. The message needs the header, which the cache lacks."""


@functools.lru_cache(maxsize=256)
def _names_in_header(
    formula: str | tuple[Statement, ...], functions: Functions, header: Header
) -> tuple[System, tuple[str, ...], tuple[str, ...]]:
    """The statements, the names that are columns, and the other names on the left sides."""
    system = outline(formula, functions)
    in_data = tuple(name for name in system.names if name in header.positions)
    lefts = names_in(*(response.left for response in system.responses))
    return system, in_data, tuple(name for name in lefts if name not in in_data)


@functools.lru_cache(maxsize=256)
def _roles(
    system: System,
    in_data: tuple[str, ...],
    complex_columns: tuple[str, ...],
    declared: tuple[str, ...],
    fixed: tuple[str, ...],
    modelled: tuple[str, ...],
) -> Roles:
    declared = tuple(base_name(str(name)) for name in declared)
    named = {*declared, *fixed, *modelled}
    _check_named(system, named)
    states = {state.name for state in system.states}
    taken, groups = {*in_data, *named, *states}, _Groups(in_data)
    complex_columns = tuple(name for name in complex_columns if name not in named | states)

    def read_right(node: Node) -> Node:
        node = groups.removed(with_constants(node, taken))
        check_false_parameters(node, {*in_data, *states}, named)
        return with_complex_parts(node, complex_columns)

    # First the right sides alone, which tell what the parameters are.
    rights = tuple(Response("", None, each.right, (), ()) for each in system.responses)
    roles = Roles(rights, {}, system.states, system.initial_time).rewritten(read_right)
    used, grouped = (
        states | names_in(*roles.rights, roles.initial_time).keys(),
        groups.by_parameter(),
    )
    free = (used - taken) | (used & {*grouped, *modelled})
    guessed = [name for name in system.names if name in free]
    parameters = tuple(name for name in dict.fromkeys([*declared, *guessed]) if name not in fixed)
    _check_counts(roles, parameters)

    not_columns = {*parameters, *fixed, *states}
    group_columns = [column for columns in grouped.values() for column in columns]
    responses, parts = [], dict[str, Node]()
    for written, right in zip(system.responses, roles.rights, strict=False):
        left = written.left and with_constants(written.left, taken)
        _check_left(left, in_data, {*declared, *modelled}, fixed)
        label = "" if left is None else as_written(left)
        left = left and with_complex_parts(left, complex_columns)
        variables = dict.fromkeys(
            [*(n for n in names_in(right) if n not in not_columns), *group_columns]
        )
        columns = variables | dict.fromkeys(name for name in names_in(left) if name not in fixed)
        terms = _terms(written.right, system)
        parts |= {text: term for text, term in terms.items() if text not in system.parts}
        names = (tuple(variables), tuple(columns), tuple(terms))
        responses.append(Response(label, left, right, *names, _is_complex(left, right)))
    parts = {name: read_right(part) for name, part in (parts | system.parts).items()}
    return replace(
        roles,
        responses=tuple(responses),
        parts={name: part for name, part in parts.items() if names_in(part).keys() <= used},
        parameters=parameters,
        guessed=tuple(system.names[name] for name in guessed if name not in taken),
        groups={name: ":".join(each) for name, each in grouped.items() if name not in fixed},
        factors={":".join(columns): columns for columns in grouped.values()},
        conventions=tuple(with_constants(rule, taken) for rule in system.conventions),
    )


def _is_complex(left: Node | None, right: Node) -> bool:
    """Whether a response has two parts. A complex model needs a complex left side, or none."""
    if left is None:
        return is_complex(right)
    if is_complex(right) and not is_complex(left):
        raise right.place.error(
            "The model is complex, but the response is real. Take `Re`, `Im`, `Mod` or `Arg` of "
            "the model, or write the response as re + 1i*im."
        )
    return is_complex(left)


def _terms(node: Node, system: System) -> dict[str, Node]:
    """Each term of a sum, by its text, or by its name if it is a named part."""
    for name, part in system.parts.items():
        if part is node:
            return {name: node}
    if isinstance(node, Call) and node.function == "+":
        return {k: term for each in node.arguments for k, term in _terms(each, system).items()}
    # A term inside a function's definition was written with that definition's own names.
    is_users = node.place.text == next(iter(system.names.values())).place.text
    return {" ".join((as_written(node) if is_users else show(node)).split()): node}


def _check_named(system: System, named: set[str]) -> None:
    """Refuse an argument that names something other than a parameter."""
    states = [state.name for state in system.states]
    for name in sorted(named - system.names.keys()):
        if name in system.parts or name in states:
            kind = "state" if name in states else "named part"
            raise ArgumentError(f"`{name}` is a {kind}, not a parameter.")
        raise ArgumentError(f"`{name}` is not in the formula.{suggestion(name, system.names)}")


def _check_left(
    left: Node | None, columns: Container[str], parameters: Container[str], fixed: Container[str]
) -> None:
    for name, use in names_in(left).items():
        if name in parameters and name not in fixed:
            raise use.place.error(
                "A parameter cannot stand on the left side: the fit would shrink the response "
                "away. To estimate a transformation, use `fm.boxcox`."
            )
        if name not in columns and name not in fixed:
            raise _NoColumn(use, "The left side takes no parameter.")


def _check_counts(roles: Roles, parameters: tuple[str, ...]) -> None:
    place = roles.responses[-1].right.place
    if not parameters:
        raise place.error(
            "The formula has no parameter to estimate: every name is a column or is fixed. "
            "Name the parameters in `start`, or use `fm.lm` for a linear formula."
        )
    if len(parameters) > MAX_PARAMETERS:
        raise place.error(
            f"The formula has {len(parameters)} parameters, and the limit is {MAX_PARAMETERS}."
        )
    if len(roles.responses) > MAX_RESPONSES:
        raise place.error(
            f"The formula has {len(roles.responses)} responses, and the limit is {MAX_RESPONSES}. "
            "Put them in one column, with another that says which is which, and write `a[which]`."
        )


class _Groups:
    """Takes the brackets off `Vm[state]`, and remembers what was in them."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns
        self.uses: dict[str, tuple[str, ...]] = {}

    def removed(self, node: Node) -> Node:
        return rewrite(node, self._rule)

    def by_parameter(self) -> dict[str, tuple[str, ...]]:
        return {name: columns for name, columns in self.uses.items() if columns}

    def _rule(self, node: Node) -> Node | None:
        match node:
            case Call("[", (Name() as parameter, *by)):
                columns = names_in(*by)
                for use in columns.values():
                    self._check_column(use, "Square brackets hold the column to group by.")
            case Call(_, (Name() as label, Text()) | (Text(), Name() as label)):
                self._check_column(label, "A comparison with a string needs a column.")
                return None
            case Name() as parameter:
                columns = {}
            case _:
                return None
        if self.uses.setdefault(parameter.name, tuple(columns)) != tuple(columns):
            raise node.place.error(f"`{parameter.name}` must be grouped alike wherever it stands.")
        return Name(parameter.name, node.place)

    def _check_column(self, use: Name, why: str) -> None:
        if use.name not in self.columns:
            raise _NoColumn(use, why)


def _check_guesses(
    roles: Roles, source: Source, in_data: tuple[str, ...], has_more_columns: bool
) -> None:
    """Stop a misspelt column from becoming a parameter."""
    used = {source.find(name) for name in in_data}
    unused = [column for column in source.columns.names if source.positions[column] not in used]
    alike = {column.strip().casefold(): column for column in [*in_data, *unused]}
    for guess in roles.guessed:
        column = alike.get(guess.name.strip().casefold())
        if column is not None and (len(guess.name) >= 3 or column.strip() == guess.name):
            raise guess.place.error(
                f"{source.absent(guess.name)} If it is a parameter, name it in `parameters`."
            )
        if column in unused and roles.variables:
            warn(f"`{guess.name}` is read as a parameter, though there is a column `{column}`.")
    if not (roles.variables or has_more_columns) and len(roles.parameters) > 1:
        suspect = max(roles.guessed, key=lambda guess: _likeness(guess.name, unused), default=None)
        raise (suspect or roles.right).place.error(
            f"The model uses no column: {quoted(roles.parameters)} are all read as parameters."
            f"{suggestion(suspect.name, unused) if suspect else ''} "
            + source.header().replace("Its header", "The data's header")
        )


def _likeness(name: str, columns: list[str]) -> float:
    matchers = (
        difflib.SequenceMatcher(None, name.casefold(), c.casefold()) for c in columns[:1000]
    )
    return max((matcher.ratio() for matcher in matchers), default=0.0)
