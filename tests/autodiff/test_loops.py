"""`integral`, `root` and `sum`, on the tape and in NumPy, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.autodiff.support import expected, in_numpy, on_tape
from tests.support import shared

X = [0.3, 1.0, 2.6, 7.0]
WAYS = pytest.mark.parametrize("evaluate", [on_tape, in_numpy])


@WAYS
@pytest.mark.parametrize(
    ("loop", "closed"),
    [
        ("integral(exp(-a*u), u, 0, b*x)", "-expm1(-a*b*x)/a"),
        ("integral(u^a, u, b*x, 1)", "(1 - (b*x)^(a + 1))/(a + 1)"),
        ("integral(u^(a - 1)*exp(-b*u), u, 0, x)", "gammainc(a, b*x)*gamma(a)/b^a"),
        ("integral(u^(a - 1)*exp(-b*x*u), u, 0, Inf)", "gamma(a)/(b*x)^a"),
        ("integral(exp(-u/(a*1e-9)), u, b*x*1e-9, Inf)", "a*1e-9*exp(-b*x/a)"),
        ("integral(exp(-u/(a*1e9)), u, b*x, Inf)", "a*1e9*exp(-b*x/(a*1e9))"),
        ("integral(dnorm(u, a, b), u, -Inf, x)", "pnorm(x, a, b)"),
        ("integral(dnorm(u, a, b)*dnorm(x - u), u, -Inf, Inf)", "dnorm(x, a, sqrt(1 + b^2))"),
        ("integral(dnorm(u, 500*a, b), u, -Inf, Inf)*a*b", "a*b"),
        ("integral(dnorm(u, 500*a, b), u, 0, 1000)*a*b", "a*b"),
        ("integral(a/(b^2 + u^2), u, -Inf, Inf)", "pi*a/b"),
        ("integral(u^3/(exp(u/a) - 1), u, 0, Inf)*b", "b*a^4*pi^4/15"),
        ("integral(u^4*exp(u)/expm1(u)^2, u, 0, 2000*a*x)*a*b", "a*b*4*pi^4/15"),
        ("integral(cos(a*u), u, 0, 40*b*x)", "sin(40*a*b*x)/a"),
        ("integral(cos(a*x*sin(u)), u, 0, pi)*b", "b*pi*j0(a*x)"),
        ("integral(log(a*u), u, 0, b*x)", "b*x*(log(a*b*x) - 1)"),
        ("integral(b/sqrt(x - u), u, 0, x)*a", "2*a*b*sqrt(x)"),
        ("integral(sqrt(a^2 - u^2), u, -a, a)*b", "b*pi*a^2/2"),
        ("integral(abs(u - a), u, 0, b + x)", "(a^2 + (b + x - a)^2)/2"),
        ("integral(a*(u > x), u, 0, 9*b)", "a*(9*b - x)"),
        ("integral(integral(a*u*v, v, 0, u), u, 0, b*x)", "a*(b*x)^4/8"),
        ("integral(integral(a*u, u, 0, u), u, 0, b*x)", "a*(b*x)^3/6"),
        ("Re(integral(exp((1i*x - a)*u), u, 0, b))", "Re((exp((1i*x - a)*b) - 1)/(1i*x - a))"),
        ("root(u^2 - a*x - b, u, 0, 100)", "sqrt(a*x + b)"),
        ("root(u*exp(u) - a*x, u, 0, 50)*b", "b*lambertw(a*x)"),
        ("root(log(u) + a*x, u, 0, 1)*b", "b*exp(-a*x)"),
        ("root(1e-20*a*x - u, u, 0, 1)*b", "1e-20*a*b*x"),
        ("root(u - a*x, u, 10*a*x, -b)", "a*x + 0*b"),
        ("root(exp(u) - a*x, u, -1000, 1000)*b", "b*log(a*x)"),
        ("root(a*x/u - b, u, 0, 100)", "a*x/b"),
        ("root(integral(exp(a*v), v, 0, u) - b*x, u, 0, 9)", "log1p(a*b*x)/a"),
        ("integral(root(v^2 - a*u, v, 0, 9), u, 0, b*x)", "sqrt(a)*(b*x)^1.5/1.5"),
        ("sum(a^j*b, j, 0, 30)", "b*(1 - a^31)/(1 - a)"),
        ("sum(a*j + b, j, 1, ceiling(x))", "a*ceiling(x)*(ceiling(x) + 1)/2 + b*ceiling(x)"),
        ("sum((a*x)^j/factorial(j), j, 0, 60)*b", "b*exp(a*x)"),
        ("sum(sum(a*i*j, i, 1, j), j, 1, 3)*b + sum(a, j, 1, 0)", "25*a*b"),
    ],
)
def test_values_and_derivatives(loop, closed, evaluate):
    right = np.transpose([expected(closed, a=0.83, b=1.37, x=x) for x in X])
    scale = abs(right[0]).max()
    assert_allclose(evaluate(loop, X, a=0.83, b=1.37), right, rtol=2e-7, atol=2e-8 * scale)


@WAYS
@pytest.mark.parametrize(
    "loop",
    [
        "integral(a/u, u, 0, x)",
        "integral(a/(u - 0.1)^2, u, 0, x)",
        "integral(a/(1 + u), u, x, Inf)",
        "integral(a*sin(u), u, x, Inf)",
        "integral(exp(a*u), u, x, Inf)",
        "integral(a*sqrt(0.1 - u), u, 0, x)",
        "integral(exp(-a*u)*sqrt(0.1 - u), u, 0, Inf) + x",
        "root(u^2 + a*x, u, -1, 1)",
        "root(a/(u - x), u, 0, 9.1)",
        "root(sqrt(u) - a*x, u, -1, 99)",
        "sum(a*j, j, 1, x + 0.01)",
        "sum(a*j, j, 1, 1e9*ceiling(x))",
    ],
)
def test_what_does_not_exist_is_undefined(loop, evaluate):
    assert not np.isfinite(evaluate(loop, X, a=0.83)[0]).any()


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("sum(a^j, j, 0, 1e6)", "at most 10,000 terms"),
        ("sum(a^j, j, 0, Inf)", "must be finite"),
        ("sum(a^j, j, 0.5, 3)", "whole numbers"),
        ("sum(x^j, j, 0, a)", "is a parameter"),
        ("a*sum(x)", "is called as"),
        ("root(a - x, u, 0, 1)", "does not depend"),
        ("integral(a*u, 2*u, 0, x)", "must be a name"),
        ("integral(u > a, u, 0, x)", "moves a jump"),
        ("integral(integral(integral(a*u*v*w, u, 0, 1), v, 0, 1), w, 0, x)", "100,000 steps"),
    ],
)
def test_refusals(right, words):
    with pytest.raises(fm.FormulaError, match=words):
        fm.nls(f"y ~ {right}", {"x": X, "y": X})


@pytest.mark.parametrize(
    ("right", "curve"),
    [
        ("integral(exp(-k*x*u), u, 0, 1e7)", lambda x: 1 / (2 * x)),
        ("integral(1e-3 + dnorm(u, 313, 0.2)*exp(-k*x), u, 0, 1000)", lambda x: 1 + np.exp(-2 * x)),
    ],
)
def test_a_fit_finds_a_narrow_peak_in_its_integrand(right, curve):
    x = np.linspace(0.2, 2, 9)
    fit = fm.nls(f"y ~ {right}", {"x": x, "y": curve(x) + 1e-7 * np.sin(9 * x)}, start={"k": 1.5})
    assert fit.coef["k"] == pytest.approx(2, rel=1e-5)


def test_diamond():
    debye = "Cp ~ 9*8.314*(T/D)^3*integral(u^4*exp(u)/expm1(u)^2, u, 0, D/T)"
    found = fm.nls(debye, shared("fields/diamond.csv")).tidy()
    assert_allclose(found[["estimate", "std_error"]], [[1848.48, 5.4434]], rtol=1e-5)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("root(u^2 + k^2 - x, u, 0, 2)", "rows 0 and 3.*opposite signs"),
        ("integral(sin(k*u), u, x, Inf)", "rows 0, 1, 2 and 3.*does not converge"),
    ],
)
def test_a_start_at_which_a_loop_has_no_value(right, words):
    with pytest.raises(fm.ConvergenceError, match=words):
        fm.nls(f"y ~ {right}", {"x": X, "y": X}, start={"k": 0.9}, search=False)
