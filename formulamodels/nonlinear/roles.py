"""Tell the columns of a nonlinear formula from its parameters."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Mapping
from dataclasses import dataclass

from formulamodels.autodiff.tape import Program, compile_model
from formulamodels.data.expressions import with_pi
from formulamodels.data.source import Source
from formulamodels.errors import FormulaError, quoted, suggestion, warn
from formulamodels.formula.expansion import expand
from formulamodels.formula.functions import SUMMARIES
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.tree import Call, Formula, Name, Node, Text, names_in, rewrite, walk

MAX_LENGTH = 50_000
MAX_PARAMETERS = 200  # as written; those by group may make up to `MAX_COEFFICIENTS`

Functions = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class Roles:
    """A formula whose names are sorted out, and whose right side is compiled.

    `parameters` are those to estimate, in the order of the results. `groups` gives the column of
    each one that is written `name[column]`, and in `right` it stands without. `guessed` are the
    parameters that the user did not declare. `columns` end with the left side's, as the solver's
    rows do.
    """

    left: Node | None
    right: Node
    parameters: tuple[str, ...]
    guessed: tuple[Name, ...]
    groups: dict[str, str]
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    program: Program
    needs_freezing: bool


def assign_roles(
    formula: str,
    functions: Mapping[str, str] | None,
    source: Source,
    declared: tuple[str, ...],
    fixed: tuple[str, ...],
) -> Roles:
    """Read a formula. A name is a parameter if it is `declared` or `fixed`, or is no column."""
    own = () if functions is None else own_functions(functions)
    if not isinstance(formula, str):
        parse_formula(formula)
    names = outline(formula, own)[1]
    try:
        roles = _roles(
            formula, own, tuple(filter(source.positions.__contains__, names)), declared, fixed
        )
    except _NoColumn as absent:
        use, why = absent.args
        raise use.place.error(f"{source.absent(use.name)} {why}") from None
    if roles.guessed or not roles.variables:
        _check_guesses(roles, source)
    return roles


class _NoColumn(Exception):
    """A name that must be a column is none. The cache of roles knows no header to show."""


def base_name(name: str) -> str:
    """The parameter that a coefficient belongs to: `Vm` for `Vm[treated]`."""
    return name.partition("[")[0] if str(name)[-1:] == "]" else name


def own_functions(functions: Mapping[str, str] | None) -> Functions:
    """The user's own functions, in a form that a cache can hold."""
    if functions is None:
        return ()
    if not isinstance(functions, Mapping) or not all(
        isinstance(f, str) for f in functions.values()
    ):
        raise FormulaError('`functions` is a dict of text, such as {"hill(x, k)": "x/(k + x)"}.')
    return tuple(functions.items())


@functools.lru_cache(maxsize=256)
def outline(formula: str, functions: Functions) -> tuple[Formula, dict[str, Name]]:
    """The expanded formula, and its names in the order in which they were written."""
    if len(formula) > MAX_LENGTH:
        raise FormulaError(
            f"A nonlinear formula has at most {MAX_LENGTH:,} characters. Shorten it."
        )
    written, own = parse_formula(formula), dict(functions)
    left = None if written.left is None else expand(written.left, own)
    right = expand(written.right, own)
    used = names_in(left, right)
    # Names that only the body of an own function has come last.
    order = sorted(
        used, key=lambda name: (used[name].place.text != formula, used[name].place.start)
    )
    return Formula(left, right), {name: used[name] for name in order}


@functools.lru_cache(maxsize=256)
def _roles(
    formula: str,
    functions: Functions,
    in_data: tuple[str, ...],
    declared: tuple[str, ...],
    fixed: tuple[str, ...],
) -> Roles:
    expanded, names = outline(formula, functions)
    declared = tuple(base_name(str(name)) for name in declared)
    for name in {*declared, *fixed} - names.keys():
        raise FormulaError(f"`{name}` is not in the formula.{suggestion(name, names)}")
    taken = {*in_data, *declared, *fixed}
    left = None if expanded.left is None else with_pi(expanded.left, taken)
    for name, use in names_in(left).items():
        if name not in taken:
            raise _NoColumn(use, "The left side takes no parameter.")
        if name in declared and name not in fixed:
            raise use.place.error(
                "A parameter cannot stand on the left side: the fit would shrink the response "
                "away. To estimate a transformation, use `fm.boxcox`."
            )
    right, groups = _ungrouped(with_pi(expanded.right, taken), in_data)
    used = names_in(right)
    guessed = [n for n in names if n in used and (n not in taken or n in groups)]
    parameters = tuple(name for name in dict.fromkeys([*declared, *guessed]) if name not in fixed)
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        raise right.place.error(
            f"The formula has {len(parameters)} parameters, and the limit is {MAX_PARAMETERS}."
            if parameters
            else "The formula has no parameter to estimate: every name is a column or is fixed. "
            "Name the parameters in `start`, or use `fm.lm` for a linear formula."
        )
    known = {*parameters, *fixed}
    variables = tuple(dict.fromkeys([*(n for n in used if n not in known), *groups.values()]))
    return Roles(
        left,
        right,
        parameters,
        tuple(names[name] for name in guessed if name not in taken),
        {name: column for name, column in groups.items() if name not in fixed},
        variables,
        tuple(dict.fromkeys([*variables, *(n for n in names_in(left) if n not in fixed)])),
        compile_model(right, parameters),
        any(map(_needs_freezing, [*walk(right), *walk(left or right)])),
    )


def _needs_freezing(node: Node) -> bool:
    return isinstance(node, Text) or (isinstance(node, Call) and node.function in SUMMARIES)


def _ungrouped(right: Node, columns: tuple[str, ...]) -> tuple[Node, dict[str, str]]:
    """Write `Vm[state]` as `Vm`, and note the column of each such parameter."""
    uses: dict[str, str | None] = {}

    def rule(node: Node) -> Node | None:
        column: str | None
        match node:
            case Call("[", (Name() as parameter, Name(column) as group)):
                if column not in columns:
                    raise _NoColumn(group, "Square brackets hold the column to group by.")
            case Call(_, (Name() as label, Text()) | (Text(), Name() as label)):
                if label.name not in columns:
                    raise _NoColumn(label, "A comparison with a string needs a column.")
                return None
            case Name() as parameter:
                column = None
            case _:
                return None
        if uses.setdefault(parameter.name, column) != column:
            raise node.place.error(f"`{parameter.name}` must be grouped alike wherever it stands.")
        return Name(parameter.name, node.place)

    plain = rewrite(right, rule)
    return plain, {name: column for name, column in uses.items() if column is not None}


def _check_guesses(roles: Roles, source: Source) -> None:
    """Stop a misspelt column from becoming a parameter."""
    unused = [column for column in source.positions if column not in roles.columns]
    alike = {column.strip().casefold(): column for column in [*roles.columns, *unused]}
    for guess in roles.guessed:
        column = alike.get(guess.name.strip().casefold())
        if column is not None and (len(guess.name) >= 3 or column.strip() == guess.name):
            raise guess.place.error(
                f"{source.absent(guess.name)} If it is a parameter, name it in `parameters`."
            )
        if column in unused and roles.variables:
            warn(f"`{guess.name}` is read as a parameter, though there is a column `{column}`.")
    if not roles.variables and len(roles.parameters) > 1:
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
