"""A model as LaTeX for a notebook, in the order and with the names that its user wrote."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Iterable, Sequence

from formulamodels.design.spec import INTERCEPT
from formulamodels.formula import tree
from formulamodels.formula.parser import PRECEDENCE
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Name, Node, Number, Statement

_LONGEST = 1500  # characters of LaTeX in a line: a longer one runs off the page
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "$&%#_{} "}
    | {"\\": r"\backslash{}", "^": r"\hat{}", "~": r"{\sim}", "-": r"\text{-}", "'": r"\text{'}"}
)
_OPERATORS = {"*": r"\,", "<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "<": "<", ">": ">"}
_OPERATORS |= {"&": r"\land", "|": r"\lor", "%%": r"\bmod", "=": "="}
_TIGHTEST = max(PRECEDENCE.values()) + 1


def typeset(lines: Iterable[str]) -> str:
    """Equations as HTML that a notebook typesets, or nothing if one is too long to read."""
    lines = list(lines)
    if max(map(len, lines)) > _LONGEST:
        return ""
    return "".join(f"<div>$${html.escape(line, quote=False)}$$</div>" for line in lines)


def linear_equation(left: str, names: Sequence[str], estimates: Iterable[float]) -> str:
    """A linear model, with its estimates and columns in the order of the summary's table."""
    terms = [
        _number(f"{value:+.5g}")
        + ("" if name == INTERCEPT else r"\," + _name(name.replace("`", "")))
        for name, value in zip(names, estimates, strict=True)
        if value and not math.isnan(value)
    ]
    return f"{left} = {' '.join(terms).removeprefix('+') or 0}"


def statement_equation(statement: Statement) -> str:
    """One statement of a nonlinear formula."""
    right = latex(statement.right)
    match statement:
        case tree.Formula(left):
            return f"{0 if left is None else latex(left)} = {right}"
        case tree.Derivative(name):
            return f"{latex(name)}' = {right}"
        case tree.Initial(name, _, time):
            return f"{latex(name)}({latex(time)}) = {right}"
        case tree.Increment(name):
            return rf"{latex(name)} \mathrel{{+}}= {right}"
    return f"{latex(statement.name)} = {right}"


def latex(node: Node) -> str:
    """An expression, with fractions, powers and roots set as in print."""
    match node:
        case Number():
            return _name(node.spelling) if node.spelling else _number(show(node))
        case Name("pi" | "π"):
            return r"\pi"
        case Name(name):
            return _name(name)
        case Call("(", (inner,)):
            return _bracketed(inner)
        case Call("[", (parameter, *groups)):
            return f"{{{latex(parameter)}}}_{{{':'.join(map(latex, groups))}}}"
        case Call("1i", (size,)):
            return ("" if size == Number(1) else latex(size)) + r"\mathrm{i}"
        case Call("+", (first, *others)):
            terms = [_operand(term, PRECEDENCE["+"] + 1) for term in others]
            return " ".join([latex(first), *(t if t[0] == "-" else f"+ {t}" for t in terms)])
        case Call("-" | "!" as operator, (inner,)):
            return ("-" if operator == "-" else r"\lnot ") + _operand(inner, PRECEDENCE["*"])
        case Call("/", (Call("*", (factor, top)), bottom)) if _is_fraction(factor):
            return rf"{latex(factor)}\,{latex(Call('/', (top, bottom)))}"
        case Call("/", (top, bottom)):
            return rf"\frac{{{_bare(top)}}}{{{_bare(bottom)}}}"
        case Call("^", (base, power)):
            return f"{{{_operand(base, _TIGHTEST)}}}^{{{_bare(power)}}}"
        case Call("sqrt", (inner,)):
            return rf"\sqrt{{{_bare(inner)}}}"
        case Call("abs", (inner,)):
            return rf"\left|{_bare(inner)}\right|"
        case Call("integral", (body, name, low, high)):
            return rf"\int_{{{latex(low)}}}^{{{latex(high)}}} {_summand(body)}\,d{latex(name)}"
        case Call("sum", (body, name, first, last)):
            return rf"\sum_{{{latex(name)} = {latex(first)}}}^{{{latex(last)}}} {_summand(body)}"
        case Call(operator, (left, right)) if operator in _OPERATORS:
            before, after = (_operand(side, PRECEDENCE.get(operator, 0)) for side in (left, right))
            is_number_next = operator == "*" and after.lstrip("{")[0] in "-0123456789"
            sign = r"\cdot" if is_number_next else _OPERATORS[operator]
            return f"{before} {sign} {after}"
        case Call(function, arguments):
            inside = ", ".join(map(latex, arguments))
            return rf"\operatorname{{{function.translate(_ESCAPES)}}}\left({inside}\right)"
    return _name(show(node))


def _name(name: str) -> str:
    return name if len(name) == 1 and name.isalpha() else rf"\mathrm{{{name.translate(_ESCAPES)}}}"


def _number(text: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text)


def _is_fraction(node: Node) -> bool:
    """Whether a product has a fraction in it already, as `a/b*c`, over which no bar should go."""
    if isinstance(node, Call) and node.function == "*":
        return any(map(_is_fraction, node.arguments))
    return isinstance(node, Call) and node.function == "/"


def _bare(node: Node) -> str:
    """An expression without its outer brackets, for a place that needs none."""
    while isinstance(node, Call) and node.function == "(":
        (node,) = node.arguments
    return latex(node)


def _bracketed(node: Node) -> str:
    return rf"\left({latex(node)}\right)"


def _summand(node: Node) -> str:
    return _operand(node, PRECEDENCE["*"])


def _operand(node: Node, least: int) -> str:
    level = PRECEDENCE.get(node.function, _TIGHTEST) if isinstance(node, Call) else _TIGHTEST
    return latex(node) if level >= least else _bracketed(node)
