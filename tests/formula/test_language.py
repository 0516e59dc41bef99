"""The formula language: precedence, names, messages and limits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import formulamodels as fm
from formulamodels.formula.expansion import constant_value, expand
from formulamodels.formula.parser import parse_expression, parse_formula
from formulamodels.formula.printer import show
from formulamodels.formula.update import updated


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1*4", 2),
        ("8/2/2 - 1 - 1", 0),
        ("1 - -1 + +1", 3),
        (".5 + 1e-1 + 2L + 5.", 7.6),
        ("!1 > 2", 1),
        ("1 | 0 & 0", 1),
        ("TRUE + True + (2 >= 2) + (2 != 2)", 3),
        ("log(8, 2) + log(base = 3, x = 9)", 5),
        ("np.arctan2(1, 1)/np.pi + numpy.maximum(1, 2)", 2.25),
        ("pmin(3, 1, 2) + max(4, 5)", 6),
        ("pnorm(3, 3, 2) + plogis(1, location = 1)", 1),
        ("boxcox(4, 0.5)", 2),
        ("2 %in% c(1, 2)", 1),
    ],
)
def test_values(text, value):
    assert constant_value(expand(parse_expression(text))) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("I(x**2+2*z/ 3)", "I(x^2 + 2 * z/3)"),
        ("poly(x,2,raw=True)", "poly(x, 2, raw = TRUE)"),
        ("log(`body mass`-1e-4)", "log(`body mass` - 1e-04)"),
        ("I((x)>100000)", "I((x) > 1e+05)"),
    ],
)
def test_prints_as_r_does(text, printed):
    assert show(parse_expression(text)) == printed


@pytest.mark.parametrize(
    ("text", "message", "under"),
    [
        ("y ~ a*exp(-k*x", "never closed", "("),
        ("y ~ 2x", "operator", "x"),
        ("y ~ a*epx(x)", "Did you mean `exp`", "epx(x)"),
        ("y ~ a*log(x, 2, 3)", "is called as", "log(x, 2, 3)"),
        ("y ~ a*x +", "should come here", ""),
        ("y = a*x", "needs `~`", "="),
        ("y ~ a$x", "means nothing", "$"),
        ("y ~ a*(0 < x < 1)", "do not chain", "<"),
        ("y ~ a*x + 'b'", "only be compared", "'b'"),
        ("y ~ a*x*9^9^9^9", "infinite", "9^9^9"),
        ("y ~ a*x + log(-2)", "undefined", "log(-2)"),
        ("y ~ a*x*1e999", "too large", "1e999"),
        ("y ~ __import__('os')", "Unknown function", "__import__('os')"),
    ],
)
def test_errors_show_a_caret(text, message, under):
    with pytest.raises(fm.FormulaError, match=message) as caught:
        fm.nls(text, {"x": [1, 2], "y": [1, 2]})
    *_, line, carets = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == under


DOUBLING = {f"f{j}(u)": f"f{j - 1}(f{j - 1}(u))" for j in range(1, 40)} | {"f0(u)": "u"}


@pytest.mark.parametrize(
    ("right", "functions"),
    [
        ("(" * 50_000 + "a*x" + ")" * 50_000, None),
        ("-" * 50_000 + "a*x", None),
        ("a" + "*x" * 50_000, None),
        ("a" + " + x" * 200_000, None),
        ("x + " + " + ".join(f"a{j}" for j in range(300)), None),
        ("a*f(x)", {"f(u)": "g(u)", "g(u)": "f(u)"}),
        ("a*f39(x)", DOUBLING),
        ("a*f39(x)", DOUBLING | {"f0(u)": "u*u"}),
        ("a*" + "cbrt(" * 40 + "x" + ")" * 40, None),
    ],
    ids=range(9),
)
def test_limits(right, functions):
    with pytest.raises(fm.FormulaError) as caught:
        fm.nls(f"y ~ {right}", {"x": [1, 2], "y": [1, 2]}, functions=functions)
    assert len(str(caught.value)) < 500


def test_update_fills_in_the_dots():
    assert updated("y ~ a + b*x", "log(.) ~ . + c") == "log(y) ~ a + b * x + c"
    assert updated("y ~ a + b*x", "~ .*c") == "y ~ (a + b * x) * c"


@pytest.mark.parametrize(
    ("new", "result"),
    [
        ("y ~ . + c", "u = x - m; y ~ a * u + c; z ~ b * u"),
        ("u = ./s", "u = (x - m)/s; y ~ a * u; z ~ b * u"),
        ("v = u^2; z ~ . + v; w ~ v", "u = x - m; v = u^2; y ~ a * u; z ~ b * u + v; w ~ v"),
        ("v = x; y ~ a*v", "v = x; y ~ a*v"),
    ],
)
def test_update_of_several_statements(new, result):
    assert updated("u = x - m; y ~ a*u; z ~ b*u", new) == result


PIECES = [*"+-*/^()[],~<&!=: ", "==", "x", "y", "g", "a", "b", "0", "2", "1e300", "'u'", "`", "pi"]
PIECES += [f"{name}(" for name in ("exp", "log", "mean", "ifelse", "pmax", "sin", "SSlogis", "c")]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_gives_a_fit_or_one_of_our_errors(text):
    data = {"x": [1, 2, 3, 5], "y": [2, 3, 5, 6], "g": list("uvuv")}
    try:
        fit = fm.nls(f"y ~ {text}", data)
    except fm.Error:
        return
    assert np.isfinite(fit.coef).all()
    assert parse_expression(show(parse_formula(fit.formula).right)) == parse_expression(text)
