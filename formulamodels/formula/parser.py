"""Text to syntax tree, by precedence climbing. The text is never run."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from formulamodels.errors import FormulaError
from formulamodels.formula.tree import (
    Call,
    Formula,
    Name,
    Node,
    Number,
    Place,
    Text,
    check_depth,
    check_size,
)

MAX_LENGTH = 500_000

# R's order, from its help page ?Syntax.
PRECEDENCE = {
    "|": 1,
    "&": 2,
    "!": 3,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4),
    "+": 5,
    "*": 6,
    "/": 6,
    "%in%": 7,
    ":": 8,
    "-": 9,
    "^": 10,
}
# Python counts combining marks (the vowels of Indic scripts, the bar of a mean) as no letters.
NAME = r"(?:[^\W\d]|\.)(?:[\w.]|[\u0300-\u036f\u0900-\u0eff])*"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    | (?P<name>{NAME})
    | (?P<backticked>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|%in%|&&|\|\||[<>=!]=|[-+*/^:~()\[\],<>=!&|])
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {"**": "^", "&&": "&", "||": "|"}
CONSTANTS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0, "np.pi": math.pi, "np.e": math.e}


@functools.lru_cache(maxsize=256)
def _parse(text: str, sides: int) -> Formula:
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than {MAX_LENGTH:,} characters. Shorten it.")
    check_size(sum(map(text.count, "+-*/^:")), Place(text))  # at a glance: each brings a part
    parser = _Parser(text)
    left = None
    if sides == 2:
        left = None if parser.next.text == "~" else parser.expression()
        parser.expect("~", "A formula needs `~` between the response and the model, as in y ~ x.")
    right = parser.expression()
    parser.expect("", "The formula should end here.")
    return Formula(left, right)


def parse_formula(text: str) -> Formula:
    """Read `left ~ right`, or `~ right`."""
    return _parse(_checked(text), 2)


def parse_expression(text: str) -> Node:
    """Read an expression with no `~`."""
    return _parse(_checked(text), 1).right


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise FormulaError(f'A formula is a string such as "y ~ x", not a {type(text).__name__}.')
    return text


class _Token(NamedTuple):
    kind: str
    text: str
    place: Place


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word, place = match[kind], Place(text, *match.span(kind))
        if kind == "stray":
            raise place.error(
                f"This {word} is never closed."
                if word in "`'\""
                else f"{word!r} means nothing in a formula. A name that has it goes in backticks."
            )
        yield _Token(kind, _SYNONYMS.get(word, word), place)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = _tokens(text)
        self.next = next(self.tokens)
        self.depth = 0

    def take(self) -> _Token:
        token, self.next = self.next, next(self.tokens, self.next)
        return token

    def expect(self, symbol: str, message: str) -> Place:
        if self.next.text == symbol:
            return self.take().place
        if self.next.kind not in ("symbol", "end") or self.next.text == "(":
            message = "An operator such as `*` is missing. A name with spaces goes in backticks."
        raise self.next.place.error(message)

    def expression(self, least: int = 0) -> Node:
        """Read operands, joined by the operators that bind at least as tightly as `least`."""
        self.depth += 1
        check_depth(self.depth, self.next.place)
        left = self.operand()
        while (level := self.binding()) >= least:
            if level == PRECEDENCE["+"]:
                left = self.sum(left)
                continue
            operator = self.take().text
            right = self.expression(level if operator == "^" else level + 1)
            left = Call(operator, (left, right), left.place.through(right.place))
            if level == PRECEDENCE["=="] == self.binding():
                raise self.next.place.error("Comparisons do not chain. Join two with `&`.")
        self.depth -= 1
        return left

    def binding(self) -> int:
        """How tightly the next token binds, or -1 if it is no operator between two operands."""
        symbol = "+" if self.next.text == "-" else self.next.text
        return -1 if symbol == "!" else PRECEDENCE.get(symbol, -1)

    def sum(self, first: Node) -> Node:
        terms = [first]
        while self.next.text in ("+", "-"):
            sign, term = self.take(), self.expression(PRECEDENCE["+"] + 1)
            place = sign.place.through(term.place)
            terms.append(Call("-", (term,), place) if sign.text == "-" else term)
        return Call("+", tuple(terms), first.place.through(terms[-1].place))

    def operand(self) -> Node:
        kind, text, place = self.take()
        if kind == "number":
            if math.isinf(value := float(text.rstrip("L"))):
                raise place.error("This number is too large: the limit is about 1.8e308.")
            return Number(value, place, text if text.endswith("L") else "")
        if kind == "text":
            return Text(text[1:-1], place)
        if kind == "name" and text in CONSTANTS:
            return Number(CONSTANTS[text], place, text if "." in text else text.upper())
        if kind in ("name", "backticked"):
            return self.named(Name(text.strip("`"), place))
        if text == "(":
            inner = self.expression()
            return Call("(", (inner,), place.through(self.closing(")", place)))
        if text in ("+", "-", "!"):
            inner = self.expression(PRECEDENCE["!" if text == "!" else "-"])
            return inner if text == "+" else Call(text, (inner,), place.through(inner.place))
        raise place.error("A name, a number or a bracket should come here.")

    def named(self, name: Name) -> Node:
        """Read what may follow a name: a function's arguments, or a group in square brackets."""
        if self.next.text == "[":
            opening = self.take().place
            group = self.expression()
            return Call("[", (name, group), name.place.through(self.closing("]", opening)))
        if self.next.text != "(":
            return name
        if not re.fullmatch(NAME, name.name):
            raise name.place.error(f"`{name.name}` is not a function.")
        opening = self.take().place
        arguments = [] if self.next.text == ")" else [self.argument()]
        while self.next.text == ",":
            self.take()
            arguments.append(self.argument())
        return Call(name.name, tuple(arguments), name.place.through(self.closing(")", opening)))

    def argument(self) -> Node:
        node = self.expression()
        if self.next.text == "=" and isinstance(node, Name):
            self.take()
            value = self.expression()
            return Call("=", (node, value), node.place.through(value.place))
        return node

    def closing(self, bracket: str, opening: Place) -> Place:
        if self.next.kind == "end":
            raise opening.error("This bracket is never closed.")
        return self.expect(bracket, f"A `{bracket}` should come here.")
