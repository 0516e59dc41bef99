"""The variance-stabilising transformation: the integral of 1/sqrt(variance) by the mean.

By the delta method, a response so transformed has a variance near 1 (Bartlett, 1947). We look the
common cases up in a table, because SymPy's own integrals of them are complex and piecewise.
"""

from __future__ import annotations

from typing import Any

import sympy
from sympy.integrals.manualintegrate import manualintegrate

from formulamodels.formula.functions import ROWWISE

_MOST_OPERATIONS = 20  # SymPy's time on a longer integrand has no useful bound
_HIGHEST_DEGREE = 6  # of a polynomial that is factored, for the same reason
_SMALL_MEAN = sympy.Rational(1, 1000)  # below the roots of the usual variances, such as mu*(1 - mu)


def stabilising(variance: Any, mean: Any) -> Any | None:
    """The integral of 1/sqrt(`variance`), in functions that a formula has, or None.

    All symbols are positive.
    """
    if sympy.count_ops(variance) > _MOST_OPERATIONS:
        return None
    for form in variance, sympy.factor_terms(variance), _factored(variance, mean):
        constant, rest = form.as_independent(mean, as_Add=False)
        if constant.is_negative:
            constant, rest = -constant, -rest
        if (integral := _by_table(rest, mean)) is not None:
            return integral / sympy.sqrt(constant)
    root = sympy.sqrt(_factored(variance, mean)).replace(sympy.Abs, lambda x: _at_small(x, mean))
    integrand = sympy.apart(1 / root, mean) if root.is_rational_function(mean) else 1 / root
    if not (root.is_rational_function(mean) or not variance.atoms(sympy.Add)):
        return None
    integral = manualintegrate(integrand, mean)
    integral = integral.replace(sympy.log, lambda x: sympy.log(_at_small(x, mean)))
    known = all(type(call).__name__ in ROWWISE for call in integral.atoms(sympy.Function))
    return integral if known and not integral.has(sympy.Integral, sympy.I, sympy.zoo) else None


def _factored(variance: Any, mean: Any) -> Any:
    return sympy.factor(variance) if _degree(variance, mean) <= _HIGHEST_DEGREE else variance


def _degree(expression: Any, mean: Any) -> float:
    powers = [power.exp for power in expression.atoms(sympy.Pow) if power.exp.is_number]
    is_small = max(map(abs, powers), default=0) <= _HIGHEST_DEGREE and expression.is_polynomial(
        mean
    )
    return float(sympy.degree(expression, mean)) if is_small else float("inf")


def _at_small(expression: Any, mean: Any) -> Any:
    """The expression with the sign that makes it positive for small means, as 1 - mu is."""
    return -expression if expression.subs(mean, _SMALL_MEAN).is_negative else expression


def _by_table(variance: Any, mean: Any) -> Any | None:
    """The integral, for a variance that is a power of a straight line, or a quadratic."""
    base, power = variance.as_base_exp()
    if variance == 1:
        return mean
    if not power.has(mean) and _degree(base, mean) == 1:
        base = _at_small(base, mean) if power.is_even else base
        exponent = 1 - power / 2
        return (sympy.log(base) if exponent == 0 else base**exponent / exponent) / base.diff(mean)
    if _degree(variance, mean) != 2:
        return None
    a, b, c = sympy.Poly(variance, mean).all_coeffs()
    discriminant = sympy.factor(b**2 - 4 * a * c)
    slope = 2 * a * mean + b
    if a.is_negative and b.is_positive and c == 0:
        return 2 * sympy.asin(sympy.sqrt(-a * mean / b)) / sympy.sqrt(-a)
    if a.is_negative and discriminant.is_positive:
        return sympy.asin(-slope / sympy.sqrt(discriminant)) / sympy.sqrt(-a)
    if not a.is_positive or discriminant == 0:
        return None
    if b.is_positive and c == 0:
        return 2 * sympy.asinh(sympy.sqrt(a * mean / b)) / sympy.sqrt(a)
    if discriminant.is_negative:
        return sympy.asinh(slope / sympy.sqrt(-discriminant)) / sympy.sqrt(a)
    return sympy.log(slope + 2 * sympy.sqrt(a * variance)) / sympy.sqrt(a)
