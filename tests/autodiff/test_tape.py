"""The tape's values and derivatives, against 50-digit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from formulamodels.autodiff.tape import compile_model
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand
from formulamodels.formula.functions import ROUNDINGS, ROWWISE
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import Call, Name
from formulamodels.nonlinear.kernels import entries

PRECISE = {
    "+": lambda *terms: sum(terms),
    "-": lambda x: -x,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "^": mp.power,
    "<": lambda x, y: mp.mpf(x < y),
    "<=": lambda x, y: mp.mpf(x <= y),
    ">": lambda x, y: mp.mpf(x > y),
    ">=": lambda x, y: mp.mpf(x >= y),
    "==": lambda x, y: mp.mpf(x == y),
    "!=": lambda x, y: mp.mpf(x != y),
    "&": lambda x, y: mp.mpf(bool(x and y)),
    "|": lambda x, y: mp.mpf(bool(x or y)),
    "!": lambda x: mp.mpf(not x),
    "abs": abs,
    "log2": lambda x: mp.log(x, 2),
    "lgamma": mp.loggamma,
    "pnorm": mp.ncdf,
    "dnorm": mp.npdf,
    "plogis": mp.sigmoid,
    "ifelse": lambda test, yes, no: yes if test else no,
    "pmin": min,
    "pmax": max,
    "boxcox": lambda z, power: mp.expm1(power * mp.log(z)) / power if power else mp.log(z),
}
SINGULAR = {"^", "sqrt", "asin", "acos", "acosh", "atan2", "boxcox"}  # at 0 or 1
BINARY = ["atan2", "pmin", "pmax", "boxcox"]
UNARY = [name for name in ROWWISE if name.isalnum() and name not in [*BINARY, *ROUNDINGS, "ifelse"]]


def precise(node, values):
    if not isinstance(node, Call):
        return mp.mpf(values[node.name] if isinstance(node, Name) else node.value)
    arguments = [precise(argument, values) for argument in node.arguments]
    if node.function in SINGULAR and abs(arguments[0]) in (0, 1):
        raise ValueError("a point such as sqrt(a - a), where a part has no derivative")
    result = (PRECISE.get(node.function) or getattr(mp, node.function))(*arguments)
    if not isinstance(result, mp.mpf) or not abs(result) < 1e4:
        raise ValueError("complex, or so large that rounding error swamps what follows")
    return result


def on_tape(text, x, **parameters):
    """The value and the derivatives, in the order of `parameters`."""
    program = compile_model(expand(parse_expression(text)), list(parameters))
    x = np.array(x, float, ndmin=1)
    with np.errstate(all="ignore"):
        data = np.array([value_of(node, {"x": x}) + 0 * np.ones(len(x)) for node in program.inputs])
    point = np.array([[parameters[name] for name in program.parameters]], float)
    outputs, spans = np.empty((len(parameters) + 1, len(x))), np.array([[0, len(x)]])
    entries.evaluate(program.tape, data.reshape(-1, len(x)), spans, point, outputs)
    return outputs[[0, *(1 + program.parameters.index(name) for name in parameters)]]


@mp.workdps(50)
def expected(text, **values):
    tree = expand(parse_expression(text))
    slopes = [
        mp.diff(lambda v, name=name: precise(tree, values | {name: v}), values[name], h=1e-15)
        for name in "ab"
    ]
    return np.array([precise(tree, values), *slopes], float)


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


@settings(max_examples=400, deadline=None, derandomize=True)
@given(expressions)
def test_random_formulas(text):
    text, values = f"a*b + {text}", {"a": 0.83, "b": 1.37, "x": 0.59}
    try:
        right = expected(text, **values)
    except (ValueError, ZeroDivisionError, TypeError):
        assume(False)
    np.testing.assert_allclose(on_tape(text, **values)[:, 0], right, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}({'b + a*x' if name == 'acosh' else 'a*x/b'})" for name in UNARY),
        *(f"{name}(a*x, b)" for name in BINARY),
        *(f"b*(a {test} x)" for test in ["<", "<=", ">", ">=", "==", "!=", "&", "|"]),
        "a*b*(!(a > x))",
        "boxcox(a*x, b - 1.37)",
        "boxcox(a*x, b - 1.365)",
        "gamma(-a*b)",
    ],
)
def test_each_function(text):
    values = {"a": 0.83, "b": 1.37, "x": 0.59}
    np.testing.assert_allclose(
        on_tape(text, **values)[:, 0], expected(text, **values), 1e-13, 1e-16
    )


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.r_[np.linspace(-745, 709.7, 700), np.linspace(-1, 1, 300)]),
        ("log", np.r_[np.geomspace(1e-320, 1e308, 500), np.linspace(0.5, 2, 500)]),
        ("sin", np.r_[np.linspace(-9, 9, 600), np.geomspace(1e-9, 9e5, 424), 1e7, 1e22]),
        ("cos", np.r_[np.linspace(-9, 9, 600), np.geomspace(1e-9, 9e5, 424), 1e7, 1e22]),
    ],
)
def test_own_elementary_functions_are_within_two_ulp(name, x):
    with mp.workdps(40):
        right = np.array([getattr(mp, name)(value) for value in x], float)
    assert (np.abs(on_tape(f"{name}(a*x)", x, a=1)[0] - right) <= 2 * np.spacing(abs(right))).all()


@pytest.mark.parametrize("text", ["exp(a*x)", "log(a*x)", "sin(a*x)", "x^(3*a)", "x^(a/2.5)"])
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
