"""The tape's values and derivatives, against 50-digit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import formulamodels as fm
from formulamodels.autodiff.tape import compile_model
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand
from formulamodels.formula.functions import FUNCTIONS, OPERATORS, ROUNDINGS
from formulamodels.formula.parser import parse_expression
from formulamodels.symbolic.expressions import with_estimates
from tests.autodiff.support import expected, in_numpy, on_tape, tree_of

POINT = {"a": 0.83, "b": 1.37, "x": 0.59}
SMOOTH = [f for name, f in FUNCTIONS.items() if name not in {*OPERATORS, *ROUNDINGS, "ifelse"}]
UNARY = [f.name for f in SMOOTH if len(f.arguments) == 1 and f.name != "wofz"]
BINARY = ["atan2", "pmin", "pmax", "boxcox", "xlogy"]
SINGULAR = {"^", "sqrt", "asin", "acos", "acosh", "Arg", "ellipe", *BINARY}  # at 0 or 1
# One of their derivatives has no closed form, so it is a central difference.
DIFFERENCED = "digamma stdtr gammainc gammaincc betainc jv yv iv kv ive kve".split()  # noqa: SIM905


def is_tame(name, arguments, result):
    if name in SINGULAR and abs(arguments[0]) in (0, 1):
        raise ValueError("a point such as sqrt(a - a), where a part has no derivative")
    if not isinstance(result, mp.mpf) or not abs(result) < 1e3:
        raise ValueError("complex, or so large that rounding error swamps what follows")


expressions = st.recursive(
    st.sampled_from(["a", "b", "x", "(a*x)", "(x - b)", "(2*b)", "(a/3)"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/^"), inner),
        st.builds("({}^{})".format, inner, st.sampled_from(["2", "3", "-1", "0.5", "-2.5", "0.3"])),
        st.builds("{}({})".format, st.sampled_from(UNARY), inner),
        st.builds("{}({}, {})".format, st.sampled_from(BINARY), inner, inner),
        st.builds("ifelse({} < 0.77, {}, {})".format, inner, inner, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(expressions)
def test_the_tape_numpy_jacobian_and_equation_agree_with_mpmath(text):
    text = f"a*b + {text}"
    try:
        right = expected(text, is_tame, **POINT)
    except (ValueError, ZeroDivisionError, TypeError, OverflowError):
        assume(False)
    tree = tree_of(text)
    symbolic = [with_estimates(tree, {"a": 0.83, "b": 1.37})]
    symbolic += fm.jacobian(text, ["a", "b"]).values()
    results = {
        "tape": on_tape(text, **POINT)[:, 0],
        "NumPy": in_numpy(text, **POINT)[:, 0],
        "SymPy": [complex(part.subs(POINT).doit().evalf()).real for part in symbolic],
    }
    for way, result in results.items():
        np.testing.assert_allclose(result, right, rtol=1e-8, atol=1e-11, err_msg=way)
    assert value_of(tree, POINT) == pytest.approx(right[0], rel=1e-10, abs=1e-12)


def call_of(function):
    arguments = ["b + a*x" if function.name == "acosh" else "a*x/b", "b + a", "a/b"]
    call = f"{function.name}({', '.join(arguments[: len(function.arguments)])})"
    return f"Im({call})" if function.name == "wofz" else call


@pytest.mark.parametrize("evaluate", [on_tape, in_numpy])
@pytest.mark.parametrize(
    "text",
    [
        *map(call_of, SMOOTH),
        *(f"b*(a {test} x)" for test in ["<", "<=", ">", ">=", "==", "!=", "&", "|"]),
        "a*b*(!(a > x))",
        "boxcox(a*x, b - 1.37)",
        "boxcox(a*x, b - 1.365)",
        "gamma(-a*b)",
        "lambertw(-a*x/b/2)",
    ],
)
def test_each_function(text, evaluate):
    right = expected(text, **POINT)
    # A difference is right to nine or ten digits of the function's own value.
    margin = 1e-9 * abs(right[0]) if text.partition("(")[0] in DIFFERENCED else 1e-16
    np.testing.assert_allclose(evaluate(text, **POINT)[:, 0], right, 1e-13, margin)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.r_[np.linspace(-745, 709.7, 700), np.linspace(-1, 1, 300)]),
        ("expm1", np.r_[np.linspace(-50, 709.7, 400), np.linspace(-2, 2, 500), 1e-300, -1e-9]),
        ("log", np.r_[np.geomspace(1e-320, 1e308, 500), np.linspace(0.5, 2, 500)]),
        ("sin", np.r_[np.linspace(-9, 9, 600), np.geomspace(1e-9, 9e5, 424), 1e7, 1e22]),
        ("cos", np.r_[np.linspace(-9, 9, 600), np.geomspace(1e-9, 9e5, 424), 1e7, 1e22]),
    ],
)
def test_own_elementary_functions_are_within_two_ulp(name, x):
    with mp.workdps(40):
        right = np.array([getattr(mp, name)(value) for value in x], float)
    assert (np.abs(on_tape(f"{name}(a*x)", x, a=1)[0] - right) <= 2 * np.spacing(abs(right))).all()


@pytest.mark.parametrize(
    "text", ["exp(a*x)", "expm1(a*x)", "log(a*x)", "sin(a*x)", "x^(3*a)", "x^(a/2.5)"]
)
def test_edges_are_as_in_numpy(text):
    x = np.array([0, -2, 1, np.inf, np.nan, 800, -800])
    with np.errstate(all="ignore"):
        right = value_of(expand(parse_expression(text)), {"a": 1.0, "x": x})
    np.testing.assert_allclose(on_tape(text, x, a=1)[0], right, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "x", "right"),
    [
        ("a/(1 + (b/x)^a)", 0, [0, 0, 0]),
        ("a/(1 + exp(-b*x))", -4000, [0, 0, 0]),
        ("pmax(x - b, 0)^a", 0.1, [0, 0, 0]),
        ("ifelse(x > b, log(x - b), a)", 0.1, [0.5, 1, 0]),
        ("exp(x - 2000.0*a)/b", 1000, [0.5, -1000, -0.25]),
    ],
)
def test_derivatives_are_finite_where_the_model_is(text, x, right):
    assert on_tape(text, x, a=0.5, b=2)[:, 0].tolist() == right


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a + (b - a)/(1 + (x/c)^d)", "ab"),
        ("(1 - b*exp(-c*x))*a + 0*d", "ad"),
        ("ifelse(x < c, a, b) + d^2", "ab"),
        ("a*b*x/(1 + b*x + c*d)", "a"),
    ],
)
def test_linear_parameters(text, linear):
    program = compile_model(expand(parse_expression(text)), list("abcd"))
    assert "".join(program.parameters[: program.tape.linear]) == linear
