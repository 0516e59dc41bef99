"""Find the transformation of both sides of a model that makes it linear in its coefficients.

This is a breadth-first search. Each step moves the known parts to the left, and undoes the
outermost operation on the right. It ends at a sum with one term for each parameter. The parameters
are then found from the terms' coefficients by elimination, one equation at a time, since SymPy's
own solver for systems can run for hours on three cubic equations.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import sympy

from formulamodels.formula.functions import OPERATORS
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Name, Node, Number, names_in
from formulamodels.symbolic.expressions import apply

_DEPTH = 3  # log(-log(1 - y)) and log(1/y - 1) take two steps
_MOST_TERMS = 200  # in a sum that is multiplied out; SymPy takes about a second for these
_MOST_OPERATIONS = 100  # in an equation that is solved, for the same reason
_LARGEST_DENOMINATOR = 10**6
_TRANSPARENT = {"+", "-", "*", "/", "^", "exp", "log", "sqrt"}
_INVERSES = {
    sympy.log: sympy.exp,
    sympy.tanh: sympy.atanh,
    sympy.sinh: sympy.asinh,
    sympy.atan: sympy.tan,
    sympy.asinh: sympy.sinh,
}
# The sign of an even power's base, which taking the root does not bring back.
SIGN = sympy.Symbol("#sign", real=True)


class LinearForm(NamedTuple):
    """`left` is `offset` plus each of the `terms` times its value, an expression of parameters.

    `left` may hold `SIGN`, which is 1 or -1 in each row.
    """

    left: Any
    offset: Any
    terms: dict[Any, Any]


def symbolic(node: Node, parameters: Container[str]) -> Any:
    """An expression whose symbols are named as in a formula, so that it prints as one."""
    if isinstance(node, Number):
        if node.value == float(sympy.pi):
            return sympy.pi
        exact = sympy.Rational(repr(node.value))
        # As an exponent, a fraction such as 1/10^300 makes SymPy build a polynomial of that degree.
        return exact if exact.q < _LARGEST_DENOMINATOR else sympy.Float(node.value)
    if isinstance(node, Call) and (
        node.function in _TRANSPARENT or any(name in parameters for name in names_in(node))
    ):
        arguments = [symbolic(argument, parameters) for argument in node.arguments]
        try:
            return apply(node.function, *arguments)
        except (AttributeError, KeyError):  # a comparison, a branch or a loop: no rule undoes it
            return sympy.Function(node.function)(*arguments)
    is_operation = isinstance(node, Call) and node.function in OPERATORS
    return sympy.Symbol(f"({show(node)})" if is_operation else show(node), real=True)


def linear_form(left: Any, right: Any, names: Sequence[str]) -> tuple[LinearForm, list[Any]] | None:
    """The simplest form with a term for each parameter, and the ways to get those from it.

    Each way is a list of the parameters in terms of `coefficients`.
    """
    parameters = [symbolic(Name(name), names) for name in names]
    sides = [(left, right)]
    for _ in range(_DEPTH + 1):
        for pair in sides:
            form = _separated(*pair, parameters)
            if form and len(form.terms) == len(names) and (ways := _solved(form, parameters)):
                return form, ways
        sides = [new for pair in sides for new in _undone(*pair, parameters)]
    return None


def coefficients(count: int) -> Any:
    """Symbols for the linear coefficients, which no name in a formula can be mistaken for."""
    return [sympy.Symbol(f"#{i}", real=True) for i in range(count)]


def _undone(left: Any, right: Any, parameters: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Move what is known to the left, and yield each way to undo what remains."""
    known, right = right.as_independent(*parameters, as_Add=True)
    left, right = left - known, sympy.factor_terms(right)
    known, rest = right.as_independent(*parameters, as_Add=False)
    alone = sympy.expand_mul(left / known)
    if rest.func in _INVERSES:
        yield _INVERSES[rest.func](alone), rest.args[0]
    if rest.is_Pow and rest.exp.is_even:
        yield SIGN * sympy.expand_mul(alone.subs(SIGN, 1) ** (1 / rest.exp)), rest.base
    elif rest.is_Pow and rest.exp.is_number:
        if rest.exp != -1:
            yield sympy.expand_mul(_real_root(alone, rest.exp)), rest.base
    elif not rest.is_Add:
        number = known.as_coeff_Mul()[0]
        yield sympy.log(left / number), sympy.expand_log(sympy.log(right / number), force=True)
    if not rest.is_Add and _terms_at_most(1 / right) <= _MOST_TERMS:
        yield 1 / left, sympy.expand_mul(sympy.expand_power_base(1 / right, force=True), deep=False)


def _real_root(value: Any, exponent: Any) -> Any:
    """The base that has this power. That of an odd power has the power's sign."""
    if exponent.is_odd and abs(exponent) > 1:
        return sympy.sign(value) * abs(value) ** (1 / exponent)
    return value ** (1 / exponent)


def _separated(left: Any, right: Any, parameters: list[Any]) -> LinearForm | None:
    """Write the right side as a sum of columns times expressions of parameters, if it is one."""
    # Parts with no parameter stay whole, as (x - 1)^2 should.
    whole = {
        part: sympy.Dummy(real=True)
        for part in right.atoms(sympy.Add, sympy.log)
        if part.free_symbols and not part.has(*parameters)
    }
    right = right.xreplace(whole)
    if _terms_at_most(right) > _MOST_TERMS:
        return None
    columns = right.free_symbols - {*parameters}
    restored = {dummy: part for part, dummy in whole.items()}
    terms: dict[Any, Any] = {}
    for summand in sympy.Add.make_args(sympy.expand(right, force=True)):
        value, column = summand.as_independent(*columns, as_Add=False)
        if column.has(*parameters):
            return None
        column = column.xreplace(restored)
        terms[column] = terms.get(column, 0) + value
    offset = sum(value * column for column, value in terms.items() if not value.has(*parameters))

    def place(column: Any) -> tuple[bool, list[int], str]:
        """The intercept comes first, and then the terms in the order of their parameters."""
        positions = [j for j, parameter in enumerate(parameters) if terms[column].has(parameter)]
        return column != 1, positions, str(column)

    free = sorted((column for column in terms if terms[column].has(*parameters)), key=place)
    return LinearForm(left, sympy.S(offset), {column: terms[column] for column in free})


def _terms_at_most(expression: Any) -> float:
    """A bound on the number of terms in any sum that multiplying out would make."""
    counts = [_terms_at_most(argument) for argument in expression.args]
    if expression.is_Pow and expression.exp.is_number:
        return float(min(counts[0], _MOST_TERMS + 1) ** min(max(abs(expression.exp), 1), 20))
    if expression.is_Mul:
        return float(sympy.prod(counts))
    return sum(counts) if expression.is_Add else max(counts, default=1)


def _solved(form: LinearForm, parameters: list[Any]) -> list[Any]:
    pairs = zip(form.terms.values(), coefficients(len(parameters)), strict=True)
    ways = _eliminated([value - coefficient for value, coefficient in pairs], parameters)
    return [[way[parameter] for parameter in parameters] for way in ways]


def _eliminated(equations: list[Any], unknowns: list[Any]) -> Iterator[dict[Any, Any]]:
    """Each solution that comes of solving the simplest equation, and putting it into the others."""
    if not unknowns:
        yield {}
    for equation in sorted(equations, key=lambda each: sum(map(each.has, unknowns))):
        for unknown in sorted(filter(equation.has, unknowns), key=equation.count):
            roots = _roots(equation, unknown)
            for root in roots:
                others = [each.subs(unknown, root) for each in equations if each is not equation]
                for way in _eliminated(others, [each for each in unknowns if each != unknown]):
                    yield way | {unknown: root.xreplace(way)}
            if roots:
                return


def _roots(equation: Any, unknown: Any) -> list[Any]:
    """Where an expression is zero, if the unknown stands in it once or it is at most quadratic."""
    if sympy.count_ops(equation) > _MOST_OPERATIONS:
        return []
    if equation.count(unknown) == 1:
        return _isolated(equation, sympy.S.Zero, unknown)
    top = sympy.numer(sympy.together(equation))
    if _terms_at_most(top) > _MOST_TERMS or not top.is_polynomial(unknown):
        return []
    match sympy.Poly(top, unknown).all_coeffs():
        case [b, c]:
            return [-c / b]
        case [a, b, c]:
            return [(sign * sympy.sqrt(b**2 - 4 * a * c) - b) / (2 * a) for sign in (1, -1)]
    return []


def _isolated(side: Any, target: Any, unknown: Any) -> list[Any]:
    """Solve `side = target` by undoing each operation around the unknown, from the outside in."""
    if side == unknown:
        return [target]
    inner = next(part for part in side.args if part.has(unknown))
    if side.is_Add or side.is_Mul:
        known = side.func(*[part for part in side.args if part is not inner])
        targets = [target - known if side.is_Add else target / known]
    elif side.is_Pow and inner is side.base:
        root = _real_root(target, side.exp)
        targets = [root, -root] if side.exp.is_even else [root]
    elif side.is_Pow or isinstance(side, sympy.exp):
        targets = [sympy.log(target) / sympy.log(side.base)]
    else:
        value, result = sympy.Dummy(), sympy.Dummy()  # one function alone is quick to solve
        try:
            found = sympy.solve(side.xreplace({inner: value}) - result, value, check=False)
        except NotImplementedError:
            return []
        targets = [each.subs(result, target) for each in found]
    return [root for each in targets for root in _isolated(inner, each, unknown)]
