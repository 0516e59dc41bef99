"""SymPy expressions and equations as syntax trees. They never pass through text."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from formulamodels.errors import FormulaError
from formulamodels.formula.expansion import Expander, with_constants
from formulamodels.formula.functions import FUNCTIONS, Function
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.system import System, outline, own_functions
from formulamodels.formula.tree import (
    MAX_DEPTH,
    Call,
    Derivative,
    Formula,
    Initial,
    Name,
    Node,
    Number,
    Statement,
    substitute,
)
from formulamodels.symbolic.expressions import apply

# SymPy's functions that are none of ours, by their number of arguments, which are a, b, c and d.
_FORMS = {
    **{(name, 1): f"{name}(a)" for name in ("cot", "sec", "csc", "coth", "sech", "csch")},
    ("acot", 1): "atan(1/a)",
    ("factorial", 1): "gamma(a + 1)",
    ("sinc", 1): "sinc(a/np.pi)",
    ("erfi", 1): "2/sqrt(np.pi)*exp(a^2)*dawsn(a)",
    ("erfcinv", 1): "erfinv(1 - a)",
    ("Heaviside", 2): "heaviside(a, b)",
    ("lowergamma", 2): "gammainc(a, b)*gamma(a)",
    ("uppergamma", 2): "gammaincc(a, b)*gamma(a)",
    ("betainc_regularized", 4): "betainc(a, b, d) - betainc(a, b, c)",
    ("Not", 1): "!a",
}
_OF_ONE_ORDER = {("polygamma", 0): "digamma", ("expint", 1): "exp1"}
_CHAINED = {"And": "&", "Or": "|", "Min": "pmin", "Max": "pmax"}
_EXAMPLE = 'A formula is a string such as "y ~ a*x", or a SymPy equation such as sympy.Eq(y, a*x)'


def statements_of(equations: Any) -> tuple[Statement, ...]:
    """The statements for an equation, or a list of them.

    Each is a response, but for `Eq(A(t).diff(t), ...)` and the `Eq(A(0), ...)` that goes with it.
    """
    equations = list(equations) if isinstance(equations, list | tuple) else [equations]
    for equation in equations:
        if not isinstance(equation, sympy.Eq):
            raise FormulaError(f"{_EXAMPLE}, not a {type(equation).__name__}.")
    derivatives = [eq.lhs for eq in equations if isinstance(eq.lhs, sympy.Derivative)]
    for left in derivatives:
        if not isinstance(left.expr, AppliedUndef) or left.variables != left.expr.args[:1]:
            raise FormulaError(f"{left} is not a first derivative, such as A(t).diff(t).")
    states = {left.expr for left in derivatives}
    statements: list[Statement] = []
    for left, right in (equation.args for equation in equations):
        model = tree_of(right, states)
        if left in derivatives:
            statements.append(Derivative(Name(left.expr.name), model))
        elif left not in states and left.func in {state.func for state in states}:
            statements.append(Initial(Name(left.name), model, tree_of(left.args[0])))
        else:
            statements.append(Formula(None if left == 0 else tree_of(left, states), model))
    if Formula not in map(type, statements):
        raise FormulaError(f"{_EXAMPLE}. One of the equations must give a response.")
    return tuple(statements)


def one_response(formula: Any, functions: Mapping[str, Any] | None, caller: str) -> System:
    """Read text or SymPy equations, for a `caller` that works on one closed form."""
    statements = formula if isinstance(formula, str) else statements_of(formula)
    system = outline(statements, own_functions(functions))
    if system.states or len(system.responses) > 1:
        raise FormulaError(f"`{caller}` takes one response, and no differential equation.")
    return system


def slope_of(function: Function, position: int) -> Node | None:
    """A function's derivative by one argument, expanded, or None if SymPy has no closed form."""
    symbols = [sympy.Symbol(name) for name in function.arguments]
    try:
        slope = tree_of(apply(function.name, *symbols).diff(symbols[position]))
    except FormulaError:
        return None
    return with_constants(Expander({}).expand(slope), function.arguments)


def tree_of(expression: Any, states: Collection[Any] = (), depth: int = 0) -> Node:
    """An expression as a tree, not yet expanded. Each of the `states`, such as A(t), is a name."""
    if depth > MAX_DEPTH:
        raise FormulaError(f"The formula nests more than {MAX_DEPTH} deep. Simplify it.")
    convert = functools.partial(tree_of, states=states, depth=depth + 1)
    kind, arguments = type(expression).__name__, expression.args
    if isinstance(expression, sympy.Indexed):
        return Call("[", (Name(expression.base.name), *map(convert, expression.indices)))
    if expression.is_Symbol or expression in states:
        return Name(expression.name)
    if expression.is_Atom:
        return _constant(expression)
    if expression.is_Add:
        return Call("+", tuple(map(convert, arguments)))
    if expression.is_Mul or _is_divisor(expression):
        return _product(expression, convert)
    if expression.is_Pow:
        base, exponent = map(convert, arguments)
        return (
            Call("sqrt", (base,)) if arguments[1] == sympy.S.Half else Call("^", (base, exponent))
        )
    if expression.is_Relational:
        return Call(expression.rel_op, tuple(map(convert, arguments)))
    if isinstance(expression, sympy.Piecewise):
        return _branches(arguments, convert)
    if isinstance(expression, sympy.Integral | sympy.Sum):
        return _loops(expression, convert)
    if kind in _CHAINED:
        return _chained(_CHAINED[kind], list(map(convert, arguments)))
    if isinstance(expression, AppliedUndef):
        return Call(kind, tuple(map(convert, arguments)))
    if (kind, arguments[0]) in _OF_ONE_ORDER:
        return Call(_OF_ONE_ORDER[kind, arguments[0]], (convert(arguments[1]),))
    if (form := _forms().get((kind, len(arguments)))) is not None:
        return substitute(form, dict(zip("abcd", map(convert, arguments), strict=False)))
    raise FormulaError(f"SymPy's `{kind}` cannot be fitted. Pass it as a Python function instead.")


@functools.cache
def _forms() -> dict[tuple[str, int], Node]:
    forms = {key: parse_expression(text) for key, text in _FORMS.items()}
    for function in FUNCTIONS.values():
        name, _, rest = (function.sympy or function.signature).partition("(")
        is_renamed = rest == function.signature.partition("(")[2]
        if is_renamed:
            arguments = tuple(map(Name, "abcd"[: len(function.arguments)]))
            forms[name, len(arguments)] = Call(function.name, arguments)
    return forms


def _constant(atom: Any) -> Node:
    if atom in (sympy.true, sympy.false):
        return Number(float(bool(atom)))
    if atom is sympy.I:
        return Call("1i", (Number(1.0),))
    if atom is sympy.pi:
        return Number(math.pi, spelling="pi")
    if not atom.is_extended_real or (atom.is_finite and math.isinf(float(atom))):
        raise FormulaError(f"The equation holds {atom}, which is not a number that can be used.")
    if atom.is_extended_negative:
        return Call("-", (_constant(-atom),))
    if atom.is_Rational and atom.q != 1:
        return Call("/", (_constant(sympy.Integer(atom.p)), _constant(sympy.Integer(atom.q))))
    value = float(atom)  # spelt in full, since a fit keeps its formula as text
    return Number(value, spelling="Inf" if math.isinf(value) else repr(value).removesuffix(".0"))


def _is_divisor(factor: Any) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)


def _product(product: Any, convert: Callable[[Any], Node]) -> Node:
    """Write SymPy's -1*a*b^-1 as -(a/b), which the search for start values can read."""
    number, factors = product.as_coeff_mul(rational=False)
    top, bottom = (abs(number.p), number.q) if number.is_Rational else (abs(number), 1)
    above = [top, *(factor for factor in factors if not _is_divisor(factor))]
    below = [bottom, *(factor.base**-factor.exp for factor in factors if _is_divisor(factor))]
    upper, lower = ([convert(sympy.S(f)) for f in side if f != 1] for side in (above, below))
    node = _chained("*", upper or [Number(1.0)])
    if lower:
        node = Call("/", (node, _chained("*", lower)))
    return Call("-", (node,)) if number.is_negative else node


def _chained(operator: str, operands: list[Node]) -> Node:
    return functools.reduce(lambda left, right: Call(operator, (left, right)), operands)


def _branches(pieces: Any, convert: Callable[[Any], Node]) -> Node:
    (value, test), *others = pieces
    if test is sympy.true:
        return convert(value)
    if others:
        return Call("ifelse", (convert(test), convert(value), _branches(others, convert)))
    return Call("/", (convert(value), convert(test)))  # undefined where no condition holds


def _loops(expression: Any, convert: Callable[[Any], Node]) -> Node:
    node = convert(expression.function)
    for limits in expression.limits:
        if len(limits) != 3:
            raise FormulaError(f"The integral over {limits[0]} needs both of its ends.")
        node = Call(type(expression).__name__.lower(), (node, *map(convert, limits)))
    return node
