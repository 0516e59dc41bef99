"""The formula language: precedence, names, messages and limits."""

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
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
        ("y ~ a*e^(-x) + b", "write exp", "e^(-x)"),
        ("y ~ a*exp^(-x)", "write exp", "exp^(-x)"),
        ("y ~ a*E**(2*x)", "write exp", "E**(2*x)"),
        ("y ~ a*x + x²", "Write x\\^2", "x²"),
        ("y ~ a*x + math.tau", "Unknown constant", "math.tau"),
        ("y ~ a*x + NULL", "not a number", "NULL"),
        ("y ~ a\u00d7x", r"Write `\*`", "\u00d7"),
        ("y ~ a*(x > 0 and x < 2)", "Write `&`", "and"),
        ("y ~ a*zeta(x + 1)", "as a Python function", "zeta(x + 1)"),
        ("y ~ a*sp.exp(x)", "Did you mean `exp`", "sp.exp(x)"),
        ("y ~ a(1 - x)", "To multiply", "a(1 - x)"),
        ("y ~ a*cr(x)", "term of a linear formula", "cr(x)"),
        ("y ~ a*factor(x)", "term of a linear formula", "factor(x)"),
        ("y ~ a*Q('x')", "backticks", "Q('x')"),
        ("y ~ a*pmax(1i*x, 1)", "needs a real value", "1i*x"),
        ("u = v; v = x; y ~ a*u", "not defined yet", "v"),
        ("u = x; u = 2; y ~ a*u", "defined twice", "u"),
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
        ("u40; u0 = a*x" + "".join(f"; u{j + 1} = u{j} + u{j}" for j in range(40)), None),
        ("a*x" + "".join(f"; u{j} = x" for j in range(600)), None),
    ],
    ids=range(11),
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


DECAY = {"t": np.arange(6), "y": [20.3, 12.1, 7.5, 4.3, 2.8, 1.6]}


@pytest.mark.parametrize("constant", ["π", "math.pi", "np.pi", "pi*math.e/np.e", "pmin(pi, Inf)"])
def test_constants_are_not_parameters(constant):
    fit = fm.nls(f"y ~ a*exp(-k*t*{constant})", DECAY)
    assert fit.coef.to_dict() == pytest.approx({"a": 20.265393, "k": 0.5062186 / np.pi})


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a*e^(-t)", {"parameters": ["e"]}),
        ("a*exp(-π*t)", {"parameters": ["π"]}),
        ("a*exp(-k*Inf)", {}),
        ("gaussian*exp(-sum*t)", {}),
        ("a*sinc(k*t)", {"functions": {"sinc(x)": "exp(-x)"}}),
        ("root(a, k*t)", {"functions": {"root(x, z)": "x*exp(-z)"}}),
    ],
)
def test_the_users_own_names_hide_built_in_ones(right, options):
    fit = fm.nls(f"y ~ {right}", DECAY | {"Inf": DECAY["t"]}, **options)
    assert fit.rss == pytest.approx(fm.nls("y ~ a*exp(-k*t)", DECAY).rss)


@pytest.mark.parametrize("wave", ["sin(pi*t)", "cos(pi*(t + 0.5))", "tan(2*pi*t)", "sinc(t + 1)"])
def test_a_wave_that_is_zero_in_every_row_is_no_data(wave):
    assert np.isnan(fm.lm(f"y ~ {wave}", DECAY).coef.iloc[1])
    with pytest.raises(fm.IdentifiabilityError):
        fm.nls(f"y ~ a + b*{wave}", DECAY)


@pytest.mark.parametrize(
    ("term", "words"), [("tan(pi*t/2)", "rows 1, 3 and 5"), ("I(1i*t)", "is complex")]
)
def test_terms_with_no_real_value(term, words):
    with pytest.raises(fm.Error, match=words):
        fm.lm(f"y ~ {term}", DECAY)


def test_round_is_pythons():
    x = np.r_[np.arange(-205, 205, 10) / 100, 2.5, 1e300]
    for digits in (-1, 0, 1):
        rounded = fm.model_matrix(f"~ 0 + round(x, {digits})", {"x": x}).iloc[:, 0]
        assert rounded.tolist() == [round(value, digits) for value in x.tolist()]
    fit = fm.nls("y ~ a*round(t)", DECAY)
    assert fit.equation().rhs.subs("t", 2.5) == pytest.approx(fit.predict({"t": [2.5]})[0])


def test_derive_at_awkward_points():
    fit = fm.nls("y ~ a*exp(-k*t)", DECAY)
    near_zero = f"boxcox(3, k - {fit.coef['k']} + 1e-9)"
    errors = fit.derive(near_zero, "a*0^k", "k")["std_error"].to_numpy()
    assert errors / errors[2] == pytest.approx([np.log(3) ** 2 / 2, 0, 1])


def test_derive_through_a_python_function():
    fit = fm.nls("y ~ a*f(k*t)", DECAY, functions={"f": lambda z: np.exp(-z)})
    through, exact = fit.derive("a*f(2*k)", "a*exp(-2*k)").to_numpy()
    assert through == pytest.approx(exact, rel=1e-8)


def test_a_switch_may_be_written_as_t_or_f():
    formula, cars = "am ~ pnorm(wt, m, s, lower.tail = {})", fm.datasets.load("mtcars")
    short, full = (fm.nls(formula.format(word), cars) for word in ("F", "FALSE"))
    assert short.coef.to_dict() == pytest.approx(full.coef.to_dict())
    beside_a_column = fm.model_matrix("~ 0 + dexp(T, log = T)", {"T": [0.0, 2.0]})
    assert np.ravel(beside_a_column) == pytest.approx([0, -2])


def test_a_linear_term_may_hold_minus_infinity():
    formula = "~ 0 + integral(exp(u), u, -Inf, x) + clip(x, -Inf, 0.5)"
    matrix = fm.model_matrix(formula, {"x": [0.0, 1.0]})
    assert np.ravel(matrix) == pytest.approx([1, 0, np.e, 0.5])


def test_a_named_part_in_a_linear_formula_is_refused_as_such():
    with pytest.raises(fm.FormulaError, match="one statement"):
        fm.lm("u = speed^2; dist ~ u", fm.datasets.load("cars"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("u <- k*t; y ~ a*exp(-u)", "with `=`, not `<-`"),
        ("y ~ a*exp(-u)\n  u <- k*t", "with `=`, not `<-`"),
        ("A' = -k*A(t); A(0) = a; y ~ A", "state as `A` alone"),
    ],
)
def test_other_notations_for_statements_get_their_own_hint(formula, message):
    with pytest.raises(fm.FormulaError, match=message):
        fm.nls(formula, {"t": [0, 1, 2], "y": [4, 2, 1]}, time="t")
