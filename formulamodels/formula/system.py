"""A nonlinear formula as a whole: its statements, checked against each other and written out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from formulamodels.errors import ArgumentError, FormulaError, suggestion
from formulamodels.formula.expansion import Expander
from formulamodels.formula.parser import parse_statements
from formulamodels.formula.printer import show
from formulamodels.formula.tree import (
    Derivative,
    Formula,
    Increment,
    Initial,
    Name,
    Node,
    Part,
    Statement,
    names_in,
)

MAX_LENGTH = 50_000

Functions: TypeAlias = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True, slots=True)
class State:
    """A state of a differential equation, with the right side of each of its statements."""

    name: str
    derivative: Node
    initial: Node
    increments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class System:
    """The statements of a formula, expanded, and with each named part written in where it is used.

    On a right side, a name in `states` is that state. On a left side every name is a column.
    `initial_time` is the 0 of `A(0)`. `names` has the first use of each name that can be a column
    or a parameter, in the order in which they were written. `conventions` are the comparisons, such
    as `c < d`, that the standard curves in the formula keep to.
    """

    responses: tuple[Formula, ...]
    parts: dict[str, Node]
    states: tuple[State, ...]
    initial_time: Node | None
    names: dict[str, Name]
    conventions: tuple[Node, ...]


def own_functions(functions: Mapping[str, Any] | None) -> Functions:
    """The user's own functions, in a form that a cache can hold. A Python function has no text."""
    if functions is None:
        return ()
    if not isinstance(functions, Mapping) or not all(
        isinstance(head, str) and (isinstance(body, str) or callable(body))
        for head, body in functions.items()
    ):
        raise ArgumentError(
            '`functions` is a dict of text, such as {"hill(x, k)": "x/(k + x)"}, or of Python '
            'functions, such as {"f": f}.'
        )
    return tuple((head, None if callable(body) else body) for head, body in functions.items())


def python_functions(functions: Mapping[str, Any] | None) -> dict[str, Callable[..., Any]]:
    """The Python functions among the user's own, under the names that expanded trees call."""
    pairs = (functions or {}).items()
    return {f"{head.partition('(')[0].strip()}()": body for head, body in pairs if callable(body)}


def outline(formula: str | tuple[Statement, ...], functions: Functions = ()) -> System:
    """Read a nonlinear formula, from its text or its statements."""
    has_statements = isinstance(formula, tuple) and Formula in map(type, formula)
    if not (isinstance(formula, str) or has_statements):
        raise FormulaError(
            f'A formula is a string such as "y ~ x", not a {type(formula).__name__}.'
        )
    return _outline(formula, functions)


@functools.lru_cache(maxsize=256)
def _outline(formula: str | tuple[Statement, ...], functions: Functions) -> System:
    if len(formula) > MAX_LENGTH:
        raise FormulaError(f"A nonlinear formula has at most {MAX_LENGTH:,} characters.")
    statements = parse_statements(formula) if isinstance(formula, str) else formula
    defined = _definitions(statements)
    state_names = [name for name, s in defined.items() if isinstance(s, Derivative)]
    time = _initial_time(statements, state_names)
    expander = Expander(dict(functions), state_names)
    written_out, parts = expander.expand, expander.parts
    for name, statement in defined.items():
        if isinstance(statement, Part):
            right = written_out(statement.right)
            for other, use in names_in(right).items():
                if isinstance(defined.get(other), Part):
                    raise use.place.error(
                        f"`{other}` is not defined yet. A part can use only earlier parts."
                    )
            parts[name] = right
    responses = tuple(
        Formula(s.left and Expander(dict(functions)).expand(s.left), written_out(s.right))
        for s in statements
        if isinstance(s, Formula)
    )
    _check_responses(responses)
    states = tuple(_state(name, statements, written_out) for name in state_names)
    initial_time = time and written_out(time)
    rights = [response.right for response in responses] + [initial_time]
    for state in states:
        rights += [state.derivative, state.initial, *state.increments]
    used = {name: use for name, use in names_in(*rights).items() if name not in defined}
    used |= names_in(*(response.left for response in responses))
    # Names that only the body of an own function has come last.
    order = sorted(used.values(), key=lambda use: (use.place.text != formula, use.place.start))
    names = {use.name: use for use in order}
    return System(responses, parts, states, initial_time, names, tuple(expander.conventions))


def _definitions(statements: Sequence[Statement]) -> dict[str, Part | Derivative]:
    """The statement that defines each part and each state."""
    defined: dict[str, Part | Derivative] = {}
    for statement in statements:
        if isinstance(statement, Part | Derivative):
            name = statement.name
            if defined.setdefault(name.name, statement) is not statement:
                raise name.place.error(f"`{name.name}` is defined twice.")
    return defined


def _check_responses(responses: Sequence[Formula]) -> None:
    seen = set()
    for response in responses if len(responses) > 1 else ():
        if response.left is None:
            raise response.right.place.error("With several responses, each needs a left side.")
        if response.left in seen:
            raise response.left.place.error(f"`{show(response.left)}` is a response twice.")
        seen.add(response.left)


def _initial_time(statements: Sequence[Statement], states: Sequence[str]) -> Node | None:
    """Check that initial values and doses belong to states, and give the one initial time."""
    time = None
    for statement in statements:
        if isinstance(statement, Initial | Increment) and statement.name.name not in states:
            name = statement.name.name
            advice = suggestion(name, states)
            if isinstance(statement, Initial) and isinstance(statement.time, Name):
                head = f"{name}({show(statement.time)})"
                advice = advice or f' To define a function, pass functions={{"{head}": "..."}}.'
            raise statement.name.place.error(
                f"`{name}` is not a state: there is no statement {name}' = ...{advice}"
            )
        if isinstance(statement, Initial):
            time = time or statement.time
            if statement.time != time:
                raise statement.time.place.error(
                    f"All initial values must be at one time, and the first is at {show(time)}."
                )
    return time


def _state(
    name: str, statements: Sequence[Statement], written_out: Callable[[Node], Node]
) -> State:
    own = [s for s in statements if not isinstance(s, Formula) and s.name.name == name]
    derivative = next(s for s in own if isinstance(s, Derivative))
    initials = [s for s in own if isinstance(s, Initial)]
    if not initials:
        raise derivative.name.place.error(
            f"The state `{name}` needs an initial value. Add a statement such as {name}(0) = 0."
        )
    if len(initials) > 1:
        raise initials[1].name.place.error(f"`{name}` has two initial values.")
    increments = tuple(written_out(s.right) for s in own if isinstance(s, Increment))
    return State(name, written_out(derivative.right), written_out(initials[0].right), increments)
