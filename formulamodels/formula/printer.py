"""Syntax tree to text, spaced as R prints it, since R's column names are such text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from formulamodels.formula.parser import CONSTANTS, NAME, PRECEDENCE
from formulamodels.formula.tree import (
    Call,
    Derivative,
    Formula,
    Increment,
    Initial,
    Name,
    Node,
    Number,
    Statement,
    Text,
)

_PLAIN_NAME = re.compile(rf"(?!\.[0-9]){NAME}")
_UNSPACED = {"/", "^", ":", "%%", "%/%"}
_TIGHTEST = max(PRECEDENCE.values()) + 1


def show_formula(formula: Formula) -> str:
    """Write a formula so that it parses back to the same tree."""
    return f"{'' if formula.left is None else show(formula.left) + ' '}~ {show(formula.right)}"


def show_statements(statements: Iterable[Statement]) -> str:
    """Write the statements of a nonlinear formula on one line."""
    return "; ".join(map(_statement, statements))


def _statement(statement: Statement) -> str:
    match statement:
        case Formula():
            return show_formula(statement)
        case Derivative(name, right):
            return f"{show(name)}' = {show(right)}"
        case Initial(name, right, time):
            return f"{show(name)}({show(time)}) = {show(right)}"
        case Increment(name, right):
            return f"{show(name)} += {show(right)}"
    return f"{show(statement.name)} = {show(statement.right)}"


def show(node: Node) -> str:
    """Write an expression, with the brackets that it has and those that it needs."""
    match node:
        case Number(value):
            return node.spelling or show_number(value)
        case Text(value):
            return f"'{value}'" if '"' in value else f'"{value}"'
        case Name(name):
            return show_name(name.partition("`")[0] or name)  # as a loop's variable was written
        case Call("(", (inner,)):
            return f"({show(inner)})"
        case Call("[", (parameter, *groups)):
            return f"{show(parameter)}[{':'.join(map(show, groups))}]"
        case Call("1i", (size,)):
            return f"{show(size)}i"
        case Call("=", (keyword, argument)):
            return f"{show(keyword)} = {show(argument)}"
        case Call("+", (first, *others)):
            return _operand(first, PRECEDENCE["+"]) + "".join(map(_signed, others))
        case Call("-" | "!" as operator, (inner,)):
            return operator + _operand(inner, PRECEDENCE[operator])
        case Call(operator, (left, right)) if operator in PRECEDENCE:
            level = PRECEDENCE[operator]
            # A power groups from the right, and its exponent may have a sign: 2^-x^2.
            before, after = (level + 1, PRECEDENCE["-"]) if operator == "^" else (level, level + 1)
            between = operator if operator in _UNSPACED else f" {operator} "
            return _operand(left, before) + between + _operand(right, after)
    return f"{node.function.removesuffix('()')}({', '.join(map(show, node.arguments))})"


def show_name(name: str) -> str:
    """Write a name, in backticks if it needs them."""
    return name if _PLAIN_NAME.fullmatch(name) and name not in CONSTANTS else f"`{name}`"


def show_number(value: float) -> str:
    """Write a number as R does: to 15 digits, in the shorter of the two notations."""
    plain = f"{value:.15g}"
    mantissa, _, exponent = f"{value:.14e}".partition("e")
    scientific = f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"
    return scientific if exponent and len(scientific) < len(plain) else plain


def as_written(node: Node) -> str:
    """The user's own text for a node, for messages."""
    return node.name if isinstance(node, Name) else str(node.place) or show(node)


def _signed(term: Node) -> str:
    if isinstance(term, Call) and term.function == "-":
        return " - " + _operand(term.arguments[0], PRECEDENCE["+"] + 1)
    return " + " + _operand(term, PRECEDENCE["+"] + 1)


def _operand(node: Node, least: int) -> str:
    if isinstance(node, Call):
        level = PRECEDENCE.get(node.function, _TIGHTEST)
    else:
        level = PRECEDENCE["-"] if isinstance(node, Number) and node.value < 0 else _TIGHTEST
    return show(node) if level >= least else f"({show(node)})"
