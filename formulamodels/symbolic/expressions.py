"""Expanded syntax trees as SymPy expressions, for people to read and to work on.

Symbols carry no assumptions, so that `expression.subs("x", 2)` finds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import sympy

from formulamodels.data.factor import label_of
from formulamodels.formula.functions import COMPARISONS, SUMMARIES
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Name, Node, Number, Text

_LARGEST_EXACT_POWER = 1 << 12  # in bits; SymPy would work out 0.5^1e15 digit by digit


def _power(base: Any, exponent: Any) -> Any:
    if exponent.is_Rational:
        bits = max((max(abs(r.p), r.q).bit_length() for r in base.atoms(sympy.Rational)), default=1)
        if abs(exponent) * bits > _LARGEST_EXACT_POWER:
            return base.evalf() ** sympy.Float(exponent)
    return base**exponent


def _boxcox(z: Any, power: Any) -> Any:
    return sympy.log(z) if power.is_zero else (_power(z, power) - 1) / power


# The functions that SymPy does not have under our name.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": sympy.Add,
    "-": lambda x: -x,
    "*": sympy.Mul,
    "/": lambda x, y: x / y,
    "^": _power,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "abs": sympy.Abs,
    "round": lambda x: sympy.floor(x + sympy.S.Half),
    "lgamma": sympy.loggamma,
    "pnorm": lambda x: sympy.erfc(-x / sympy.sqrt(2)) / 2,
    "dnorm": lambda x: sympy.exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi),
    "plogis": lambda x: 1 / (1 + sympy.exp(-x)),
    "pmin": lambda *sides: sympy.Min(*sides, evaluate=False),
    "pmax": lambda *sides: sympy.Max(*sides, evaluate=False),
    "boxcox": _boxcox,
}
_CONNECTIVES = {"&": sympy.And, "|": sympy.Or, "!": sympy.Not}


def apply(function: str, *arguments: Any) -> Any:
    """Apply one of a formula's smooth functions, or an arithmetic operator, in SymPy."""
    if any(argument is sympy.zoo or argument is sympy.nan for argument in arguments):
        return sympy.nan  # some of SymPy's functions raise instead
    return (_FUNCTIONS.get(function) or getattr(sympy, function))(*arguments)


def number(value: float) -> Any:
    """A whole number exactly, and any other as a float."""
    if value == math.pi:
        return sympy.pi
    return sympy.Integer(value) if value.is_integer() and abs(value) < 1e15 else sympy.Float(value)


def indicator(name: str, level: object) -> Any:
    """The symbol that is 1 where a factor has a level, and 0 elsewhere: `stateTreated`."""
    return sympy.Symbol(name + label_of(level))


def to_sympy(node: Node, values: Mapping[str, Any] | None = None) -> Any:
    """Convert an expanded tree, with `values` in the place of some names."""
    match node:
        case Number(value):
            return number(float(value))
        case Name(name):
            return sympy.S(values[name]) if values and name in values else sympy.Symbol(name)
        case Call("[", (Name(name), _)):
            return values[name] if values and name in values else sympy.Symbol(show(node))
        case Call("==" | "!=" as test, (Name(name), Text(level)) | (Text(level), Name(name))):
            return indicator(name, level) if test == "==" else 1 - indicator(name, level)
        case Call("ifelse", (condition, yes, no)):
            return _branches(condition, to_sympy(yes, values), to_sympy(no, values), values)
        case Call(function) if function in COMPARISONS or function in _CONNECTIVES:
            return _branches(node, 1, 0, values)
        case Call(function, arguments) if function not in SUMMARIES:
            return apply(function, *[to_sympy(argument, values) for argument in arguments])
    return sympy.Symbol(show(node))


def _branches(test: Node, yes: Any, no: Any, values: Mapping[str, Any] | None) -> Any:
    try:
        return sympy.Piecewise((yes, _condition(test, values)), (no, True), evaluate=False)
    except TypeError:  # SymPy compares nothing that is NaN or complex on any branch
        raise test.place.error("This test can be undefined, so SymPy cannot write it.") from None


def _condition(node: Node, values: Mapping[str, Any] | None) -> Any:
    match node:
        case Call(function, arguments) if function in _CONNECTIVES:
            return _CONNECTIVES[function](*[_condition(part, values) for part in arguments])
        case Call(test, sides) if test in COMPARISONS and Text not in map(type, sides):
            return sympy.Rel(*[to_sympy(side, values) for side in sides], test, evaluate=False)
    return sympy.Ne(to_sympy(node, values), 0, evaluate=False)


def with_estimates(node: Node, values: Mapping[str, Any]) -> Any:
    """Convert a tree with numbers for its parameters, each of which stays where it was written.

    SymPy would turn exp(-0.5*(t - 2015)) into 3e437*exp(-0.5*t).
    """
    match node:
        case Call("+" | "-" | "*" | "/" | "^" | "exp" as function, arguments):
            parts = [with_estimates(argument, values) for argument in arguments]
        case _:
            return to_sympy(node, values)
    if function == "+" or all(part.is_number for part in parts):
        return apply(function, *parts)
    if function in ("^", "exp"):
        return (sympy.Pow if function == "^" else sympy.exp)(*parts, evaluate=False)
    if function == "/":
        parts[1] = sympy.Pow(parts[1], -1, evaluate=False)
    factors = [factor for part in parts for factor in sympy.Mul.make_args(part)]
    size = sympy.Mul(*[f for f in factors if f.is_Number]) * (-1 if function == "-" else 1)
    return sympy.Mul(
        *[size] * (size != 1), *[f for f in factors if not f.is_Number], evaluate=False
    )


def derivative(node: Node, name: str) -> Any:
    """The derivative of an expanded tree, almost everywhere. All symbols are taken to be real."""
    symbol = sympy.Symbol(name)
    expression = to_sympy(node, {name: symbol})
    real = {plain: sympy.Dummy(plain.name, real=True) for plain in expression.free_symbols}
    result = expression.xreplace(real).replace(sympy.Abs, _Abs).diff(real.get(symbol, symbol))
    result = result.replace(_Abs, sympy.Abs).replace(sympy.DiracDelta, lambda *_: 0)
    return result.xreplace({dummy: plain for plain, dummy in real.items()})


class _Abs(sympy.Function):  # type: ignore[misc]
    """SymPy's own differentiates to real and imaginary parts wherever it cannot prove less."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.sign(self.args[0])


def equation(left: Node | None, right: Any) -> Any:
    """`left = right`, which SymPy is not to try to decide."""
    return sympy.Eq(0 if left is None else to_sympy(left), right, evaluate=False)
