"""SymPy equations as formulas, against SymPy's own values."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from sympy import Eq, Rational, oo

import formulamodels as fm
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.printer import show
from formulamodels.symbolic.from_sympy import tree_of

a, b, k, t, u, y = sympy.symbols("a b k t u y")
DECAY = {"t": np.arange(6), "y": [20.3, 12.1, 7.5, 4.3, 2.8, 1.6]}
UNARY = """exp log sin cos tan cot sec csc asin acos atan acot sinh cosh tanh coth sech csch asinh
atanh erf erfc erfi erfinv gamma loggamma digamma factorial sinc Abs sign floor ceiling
LambertW Ei E1 elliptic_k elliptic_e Heaviside sqrt cbrt"""


@pytest.mark.parametrize(
    "expression",
    [
        *(getattr(sympy, name)(a * t) for name in UNARY.split()),
        *(getattr(sympy, f"bessel{kind}")(a, t) for kind in "jyik"),
        sympy.Piecewise((a, t < 0.2), (a * t, (t < 1) & (a > 0) | ~(t < 2)), (0, True)),
        sympy.Piecewise((a, t < 0.2), (a * t, t < 1)),
        sympy.Min(a, t, 3) - sympy.Max(a, t) + sympy.Mod(7 * t, 2),
        sympy.E**a * sympy.pi
        - sympy.EulerGamma / t**2
        + Rational(-2, 3) / (a * t) ** Rational(1, 3),
        sympy.atan2(a, t) + sympy.beta(a, t) + sympy.lowergamma(a, t) * sympy.uppergamma(t, a),
        sympy.Abs(1 / (a + sympy.I * t))
        + sympy.im(sympy.exp(sympy.I * a))
        + sympy.arg(a + sympy.I),
        sympy.Integral(sympy.exp(-a * u**2), (u, t, oo)) + sympy.Sum(a**k / k, (k, 1, 5)),
        -(a**-t) * 0.1234567890123456789 + (-2) ** sympy.floor(5 * t) + sympy.log(t, 10),
    ],
    ids=str,
)
def test_a_tree_and_its_text_have_the_expressions_value(expression):
    values = {"a": 0.83, "t": 0.59}
    right, tree = complex(expression.subs(values).doit().evalf()), tree_of(expression)
    for node in tree, parse_expression(show(tree)):
        assert value_of(with_constants(expand(node), ()), values) == pytest.approx(right, rel=1e-12)


def test_an_equation_is_fitted_as_its_text_is():
    expected = fm.nls("y ~ a*exp(-k*t)", DECAY)
    fit = fm.nls(Eq(y, a * sympy.E ** (-k * t)), DECAY)
    assert_allclose(fit.coef[["a", "k"]], expected.coef)
    assert_allclose(fit.update(subset="t < 5").rss, expected.update(subset="t < 5").rss)
    assert fm.jacobian(Eq(y, a * sympy.exp(-k * t)), [a, k]) == fm.jacobian(fit.formula, ["a", "k"])
    assert fm.linearize(Eq(y, a * sympy.exp(-k * t)), [t]).formula == "log(y) ~ t"


def test_symbols_keep_any_name():
    time, rate, size = sympy.symbols([r"t_{1/2}", r"\lambda", "TRUE"], positive=True)
    fit = fm.nls(Eq(y, size * sympy.exp(-rate * time)), {"t_{1/2}": DECAY["t"], "y": DECAY["y"]})
    assert fit.coef.to_dict() == pytest.approx({"TRUE": 20.265393, r"\lambda": 0.5062186})


def test_sympys_pi_is_not_a_column_called_pi():
    fit = fm.nls(Eq(y, a * sympy.exp(-k * t * sympy.pi)), DECAY | {"pi": [1, 2, 1, 2, 1, 2]})
    for each in fit, fit.update(subset="t >= 0"):
        assert each.coef["k"] == pytest.approx(0.5062186 / np.pi)


def test_a_differential_equation():
    state = sympy.Function("A")
    equations = [Eq(state(t).diff(t), -k * state(t)), Eq(state(0), a), Eq(y, state(t))]
    assert fm.nls(equations, DECAY, time="t").coef["k"] == pytest.approx(0.5062186, rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (a * t, "sympy.Eq"),
        ([], "sympy.Eq|string"),
        (Eq(y, a * sympy.zeta(t)), "Python function"),
        (Eq(y, a * sympy.LambertW(t, -1)), "Python function"),
        (Eq(y, a * sympy.Integral(t, t)), "both of its ends"),
        (Eq(y, a * t + sympy.zoo * t**2, evaluate=False), "not a number"),
    ],
    ids=str,
)
def test_refusals(formula, words):
    with pytest.raises(fm.FormulaError, match=words):
        fm.nls(formula, DECAY)
