"""R's `update` for formulas: `.` stands for what a side was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from formulamodels.formula.parser import parse_statements
from formulamodels.formula.printer import show_statements
from formulamodels.formula.tree import Call, Formula, Name, Node, Statement, substitute, walk


def updated(old: str, new: Any) -> Any:
    """Fill in the dots of `new`. A response with no left side of its own keeps the old one.

    If it has anything to fill in, or no response, the old statements that it does not replace stay.
    """
    if not isinstance(new, str):
        return new
    before, after = parse_statements(old), parse_statements(new, needs_response=False)
    statements, added = list(before), []
    is_whole = Formula in map(type, after)
    for statement in after:
        position = _position(statement, before)
        if position is None or statements[position] is not before[position]:
            added.append(statement)
        else:
            statements[position] = _filled_statement(statement, before[position])
            is_whole &= statements[position] == statement
    if is_whole:
        return new
    # A new part goes before the first statement that could use it.
    first = next(
        j for j, each in enumerate(statements) if each is not before[j] or isinstance(each, Formula)
    )
    parts = [statement for statement in added if not isinstance(statement, Formula)]
    responses = [statement for statement in added if isinstance(statement, Formula)]
    return show_statements([*statements[:first], *parts, *statements[first:], *responses])


def _position(new: Statement, statements: Sequence[Statement]) -> int | None:
    """The position of the old statement that a new one replaces."""
    alike = {j: old for j, old in enumerate(statements) if type(old) is type(new)}
    if isinstance(new, Formula) and len(alike) == 1:
        return next(iter(alike))
    if isinstance(new, Formula) and (new.left is None or Name(".") in walk(new.left)):
        raise new.right.place.error("There are several responses, so name the one to change.")
    return next((j for j, old in alike.items() if _subject(old) == _subject(new)), None)


def _subject(statement: Statement) -> Node | None:
    return statement.left if isinstance(statement, Formula) else statement.name


def _filled_statement(new: Statement, old: Statement) -> Statement:
    if isinstance(new, Formula) and isinstance(old, Formula):
        new = Formula(old.left if new.left is None else _filled(new.left, old.left), new.right)
    return replace(new, right=_filled(new.right, old.right))


def _filled(side: Node, old: Node | None) -> Node:
    match side, old:
        case _, None:
            return side
        case Call("+", (Name("."), *others)), Call("+", terms):
            # One flat sum, so that a chain of updates gathers no brackets.
            return Call("+", (*terms, *(_filled(other, old) for other in others)))
    assert old is not None
    return substitute(side, {".": old})
