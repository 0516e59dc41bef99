"""Expanded syntax trees as SymPy expressions, for people to read and to work on.

Symbols carry no assumptions, so that `expression.subs("x", 2)` finds them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
from scipy.optimize import brentq

from formulamodels.data.factor import label_of
from formulamodels.formula.functions import COMPARISONS, FUNCTIONS, SUMMARIES, is_python
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.printer import show
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number, Text, names_in

_LARGEST_EXACT_POWER = 1 << 12  # in bits; SymPy would work out 0.5^1e15 digit by digit


def _power(base: Any, exponent: Any) -> Any:
    if exponent.is_Rational:
        bits = max((max(abs(r.p), r.q).bit_length() for r in base.atoms(sympy.Rational)), default=1)
        if abs(exponent) * bits > _LARGEST_EXACT_POWER:
            return base.evalf() ** sympy.Float(exponent)
    return base**exponent


class Round(sympy.Function):  # type: ignore[misc]
    """A formula's `round(x, digits)`, which SymPy lacks: halves go to the even neighbour."""

    _imp_ = staticmethod(FUNCTIONS["round"].numpy)  # for `lambdify`

    @classmethod
    def eval(cls, x: Any, digits: Any) -> Any:
        """The value, for numbers."""
        if x.is_comparable and digits.is_comparable:
            return number(float(cls._imp_(float(x), float(digits))))
        return None

    def fdiff(self, argindex: int = 1) -> Any:
        """The derivative, almost everywhere."""
        return sympy.S.Zero


class Root(sympy.Function):  # type: ignore[misc]
    """A formula's `root`: where the function `Lambda(u, f)` is zero between two ends."""

    @classmethod
    def eval(cls, function: Any, low: Any, high: Any) -> Any:
        """The value, for numbers."""
        if function.free_symbols or not (low.is_comparable and high.is_comparable):
            return None
        try:
            return brentq(lambda u: float(function(u)), float(low), float(high), xtol=1e-300)
        except (TypeError, ValueError, RuntimeError):  # not real, or no root between the ends
            return sympy.nan

    def _eval_derivative(self, symbol: Any) -> Any:
        (variable,), body = self.args[0].args
        return (-body.diff(symbol) / body.diff(variable)).subs(variable, self)


# What the `sympy` form of a `Function` may call, where that is not just SymPy's own.
_CALLS: dict[str, Callable[..., Any]] = {
    "+": sympy.Add,
    "-": lambda x: -x,
    "*": sympy.Mul,
    "/": lambda x, y: x / y,
    "^": _power,
    "(": lambda x: x,
    "c": lambda *items: items,
    "round": Round,
    # SymPy would take these apart, with each symbol as a complex number.
    **{
        name: functools.partial(getattr(sympy, name), evaluate=False)
        for name in ("Min", "Max", "re", "im", "arg", "conjugate")
    },
}
_CONNECTIVES = {"&": sympy.And, "|": sympy.Or, "!": sympy.Not}


def apply(name: str, *arguments: Any) -> Any:
    """Apply one of a formula's functions or operators in SymPy, but for tests and `ifelse`."""
    if any(argument is sympy.zoo or argument is sympy.nan for argument in arguments):
        return sympy.nan  # some of SymPy's functions raise instead
    if name == "boxcox" and arguments[1].is_zero:
        return sympy.log(arguments[0])
    function = FUNCTIONS[name]
    if not function.sympy:
        return _sympy_call(name, arguments)
    given = dict(zip(function.arguments, arguments, strict=True))
    return _form(parse_expression(function.sympy), given)


def _sympy_call(name: str, arguments: Sequence[Any]) -> Any:
    return (_CALLS.get(name) or getattr(sympy, name))(*arguments)


def _form(node: Node, arguments: Mapping[str, Any]) -> Any:
    if isinstance(node, Call):
        return _sympy_call(node.function, [_form(part, arguments) for part in node.arguments])
    if isinstance(node, Name):
        return arguments[node.name] if node.name in arguments else getattr(sympy, node.name)
    return sympy.Integer(node.value)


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
        case Call(function, (body, Name() as name, *ends)) if function in LOOPS:
            return _loop(function, body, name, [to_sympy(end, values) for end in ends], values)
        case Call(function, arguments) if is_python(node) or function in ("previous", "linear"):
            opaque = sympy.Function(function.removesuffix("()"))
            return opaque(*[to_sympy(argument, values) for argument in arguments])
        case Call(function, arguments) if function not in SUMMARIES:
            return apply(function, *[to_sympy(argument, values) for argument in arguments])
    return sympy.Symbol(show(node))


def _loop(
    kind: str, body: Node, name: Name, ends: list[Any], values: Mapping[str, Any] | None
) -> Any:
    written = name.name.partition("`")[0]
    variable = sympy.Dummy(written) if written in names_in(body) else sympy.Symbol(written)
    inside = to_sympy(body, {**(values or {}), name.name: variable})
    if kind == "root":
        return Root(sympy.Lambda(variable, inside), *ends)
    return (sympy.Integral if kind == "integral" else sympy.Sum)(inside, (variable, *ends))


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
    size = sympy.Mul(*[factor for factor in factors if factor.is_Number])
    size = -size if function == "-" else size
    others = [factor for factor in factors if not factor.is_Number]
    return sympy.Mul(*(others if size == 1 else [size, *others]), evaluate=False)


def derivative(node: Node, name: str) -> Any:
    """The derivative of an expanded tree, almost everywhere. All symbols are taken to be real."""
    symbol = sympy.Symbol(name)
    expression = to_sympy(node, {name: symbol})
    real = {plain: sympy.Dummy(plain.name, real=True) for plain in expression.free_symbols}
    for theirs, ours in _STAND_INS.items():
        expression = expression.replace(theirs, ours)
    result = expression.xreplace(real).diff(real.get(symbol, symbol))
    result = result.replace(sympy.DiracDelta, lambda *_: 0)
    result = result.xreplace({dummy: plain for plain, dummy in real.items()})
    for theirs, ours in _STAND_INS.items():
        result = result.replace(ours, functools.partial(theirs, evaluate=theirs is sympy.Abs))
    return result


class _StandIn(sympy.Function):  # type: ignore[misc]
    """For a function whose derivative SymPy leaves undone, or splits into complex parts."""

    def _eval_derivative(self, symbol: Any) -> Any:
        (z,), name = self.args, type(self).__name__.removeprefix("_")
        slope = z.diff(symbol)
        if slope == 0 or name == "sign":
            return sympy.S.Zero
        if name == "Abs" and not z.has(sympy.I):
            return sympy.sign(z) * slope
        if name == "Abs":
            return self * _STAND_INS[sympy.re](slope / z)
        return _STAND_INS[sympy.im](slope / z) if name == "arg" else self.func(slope)


_STAND_INS = {
    theirs: type(theirs)(f"_{theirs.__name__}", (_StandIn,), {})
    for theirs in (sympy.Abs, sympy.sign, sympy.re, sympy.im, sympy.arg, sympy.conjugate)
}


def equation(left: Node | None, right: Any) -> Any:
    """`left = right`, which SymPy is not to try to decide."""
    return sympy.Eq(0 if left is None else to_sympy(left), right, evaluate=False)
