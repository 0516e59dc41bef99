"""Text to syntax tree, by precedence climbing. The text is never run."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from formulamodels.errors import FormulaError
from formulamodels.formula.hints import missing_operator, stray_character
from formulamodels.formula.tree import (
    Call,
    Derivative,
    Formula,
    Increment,
    Initial,
    Name,
    Node,
    Number,
    Part,
    Place,
    Statement,
    Text,
    check_depth,
    check_size,
)

MAX_LENGTH = 500_000
MAX_STATEMENTS = 500

# R's order, from its help page ?Syntax. Python's `%` and `//` bind as they do in Python.
PRECEDENCE = {
    "|": 1,
    "||": 1,
    "&": 2,
    "!": 3,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4),
    "+": 5,
    **dict.fromkeys(["*", "/", "%", "//"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "-": 9,
    "^": 10,
}
# Python does not count combining marks (the vowels of Indic scripts, the bar of a mean) as letters.
_NAME_LETTER = r"[\w.\u0300-\u036f\u0900-\u0eff]"
NAME = rf"(?:[^\W\d]|\.){_NAME_LETTER}*"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:L|[ij](?!{_NAME_LETTER}))?)
    | (?P<name>{NAME})
    | (?P<backticked>`[^`]+`)
    | (?P<prime>(?<={_NAME_LETTER}|`)['\u2019\u2032]+)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|%in%|%/?%|//|&&|\|\||[<>=!+]=|[-+*/^:~()\[\],<>=!&|%;])
    | (?P<comment>\#[^\n]*)
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {"**": "^", "&&": "&"}
_STATEMENT_SIGNS = ("~", "=", "+=")
_NEEDS_TILDE = "A formula needs `~` between the response and the model, as in y ~ x."
_ONE_STATEMENT = "A linear formula is one statement. Named parts are for `nls`; here, use I(...)."
CONSTANTS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0, "np.pi": math.pi, "np.e": math.e}


@functools.lru_cache(maxsize=256)
def _parse(text: str, sides: int) -> Formula:
    parser = _Parser(_tokens(text))
    left = None
    if sides == 2:
        left = None if parser.next.text == "~" else parser.expression()
        has_statements = parser.next.text in ("=", "+=") and "~" in text
        parser.expect("~", _ONE_STATEMENT if has_statements else _NEEDS_TILDE)
    right = parser.expression()
    parser.expect("", "The formula should end here.")
    return Formula(left, right)


def parse_formula(text: str) -> Formula:
    """Read `left ~ right`, or `~ right`."""
    return _parse(_checked(text), 2)


def parse_expression(text: str) -> Node:
    """Read an expression with no `~`."""
    return _parse(_checked(text), 1).right


def parse_statements(text: str, needs_response: bool = True) -> tuple[Statement, ...]:
    """Read a nonlinear formula: statements on separate lines, or with `;` between them."""
    runs = _split_statements(list(_tokens(_checked(text))))
    if len(runs) > MAX_STATEMENTS:
        place = runs[MAX_STATEMENTS][0].place
        raise place.error(f"A formula has at most {MAX_STATEMENTS} statements.")
    try:
        statements = tuple(_Parser(iter(run)).statement() for run in runs)
    except FormulaError:
        if arrow := re.search(rf"(?m)(?:^|;)[ \t]*{NAME} *(<-)", text):  # R's assignment
            raise Place(text, *arrow.span(1)).error("Name a part with `=`, not `<-`.") from None
        raise
    if Formula not in map(type, statements) and (needs_response or not statements):
        signs = [token.place for run in runs for token in run if token.text == "="]
        raise (signs[-1] if signs else Place(text)).error(_NEEDS_TILDE)
    return statements


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise FormulaError(f'A formula is a string such as "y ~ x", not a {type(text).__name__}.')
    return text


class _Token(NamedTuple):
    kind: str
    text: str
    place: Place


def _tokens(text: str) -> Iterator[_Token]:
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than {MAX_LENGTH:,} characters. Shorten it.")
    check_size(sum(map(text.count, "+-*/^:")), Place(text))  # a quick bound: each brings a part
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        word, place = match[kind], Place(text, *match.span(kind))
        if kind == "stray":
            raise place.error(stray_character(word))
        if kind != "comment":
            yield _Token(kind, _SYNONYMS.get(word, word), place)


def _split_statements(tokens: list[_Token]) -> list[list[_Token]]:
    """The tokens of each statement, with an end token after them.

    A line starts a statement if it has `~`, `=` or `+=` outside brackets. Any other continues one.
    """
    runs: list[list[_Token]] = [[]]
    brackets: list[_Token] = []
    line_start, has_sign = 0, False  # where the latest line starts in the latest run
    for token in tokens:
        run, (text, start, _) = runs[-1], token.place
        if brackets and (token.text in ("~", ";") or token.kind == "end"):
            raise brackets[-1].place.error("This bracket is never closed.")
        if token.text == ";" or token.kind == "end":
            runs.append([])
            line_start, has_sign = 0, False
            continue
        if run and not brackets and "\n" in text[run[-1].place.end : start]:
            line_start = len(run)
        run.append(token)
        if token.text in ("(", "["):
            brackets.append(token)
        elif token.text in (")", "]") and brackets:
            brackets.pop()
        elif token.text in _STATEMENT_SIGNS and not brackets:
            if has_sign and line_start:
                runs[-1:] = run[:line_start], run[line_start:]
            line_start, has_sign = 0, True
    return [[*run, _end_after(run[-1].place)] for run in runs if run]


def _end_after(place: Place) -> _Token:
    return _Token("end", "", Place(place.text, place.end, place.end))


class _Parser:
    def __init__(self, tokens: Iterator[_Token]) -> None:
        self.tokens = tokens
        self.next = next(self.tokens)
        self.depth = 0

    def take(self) -> _Token:
        token, self.next = self.next, next(self.tokens, self.next)
        return token

    def expect(self, symbol: str, message: str) -> Place:
        if self.next.text == symbol:
            return self.take().place
        if self.next.kind == "prime":
            message = "A derivative stands only on the left of `=`, as in A' = -k*A."
        elif self.next.kind not in ("symbol", "end") or self.next.text == "(":
            message = missing_operator(self.next.text)
        raise self.next.place.error(message)

    def statement(self) -> Statement:
        left = None if self.next.text == "~" else self.expression()
        prime = self.take() if self.next.kind == "prime" else None
        if prime and len(prime.text) > 1:
            raise prime.place.error(
                "Write a second derivative as two first derivatives: x' = v; v' = -k*x."
            )
        sign = self.next.text if self.next.text in _STATEMENT_SIGNS else "~"
        self.expect(sign, _NEEDS_TILDE)
        right = self.expression()
        self.expect("", "The statement should end here. Put the next one on a new line.")
        match left, sign, prime:
            case _, "~", None:
                return Formula(left, right)
            case Name() as name, "=", _:
                return Derivative(name, right) if prime else Part(name, right)
            case Name() as name, "+=", None:
                return Increment(name, right)
            case Call(state, (time,), place), "=", None if re.fullmatch(NAME, state):
                return Initial(Name(state, place), right, time)
        raise (left or right).place.error(
            "A statement is a response `y ~ ...`, a named part `u = ...`, a derivative "
            "`A' = ...`, an initial value `A(0) = ...` or a dose `A += ...`."
        )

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
        """How tightly the next token binds, or -1 if it is not an operator between two operands."""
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
            if math.isinf(value := float(text.rstrip("Lij"))):
                raise place.error("This number is too large: the limit is about 1.8e308.")
            if text[-1] in "ij":
                return Call("1i", (Number(value, place),), place)
            return Number(value, place, text if text.endswith("L") else "")
        if kind == "text":
            return Text(text[1:-1], place)
        if kind == "name" and text in CONSTANTS:
            return Number(CONSTANTS[text], place, text if "." in text else text.upper())
        if kind in ("name", "backticked"):
            return self.named(Name(text.strip("`"), place))
        if text == "(":
            inner = self.expression()
            if self.next.text == ",":  # Python's tuple
                self.take()
                items = (inner, *self.arguments(")"))
                return Call("c", items, place.through(self.closing(")", place)))
            return Call("(", (inner,), place.through(self.closing(")", place)))
        if text == "[":
            items = self.arguments("]")
            return Call("c", items, place.through(self.closing("]", place)))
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
        arguments = self.arguments(")")
        return Call(name.name, arguments, name.place.through(self.closing(")", opening)))

    def arguments(self, bracket: str) -> tuple[Node, ...]:
        arguments = [] if self.next.text == bracket else [self.argument()]
        while self.next.text == ",":
            self.take()
            arguments.append(self.argument())
        return tuple(arguments)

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
