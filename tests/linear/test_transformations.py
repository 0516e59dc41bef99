"""Box-Cox, variance stabilisation and linearisation."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from tests.support import line, reference, shared

POWERS = {
    "trees": "Volume ~ log(Height) + log(Girth)",
    "cars": "dist ~ speed",
    "warpbreaks": "breaks ~ wool*tension",
    "airquality": "Ozone ~ 1",
}
SQUARES = pd.DataFrame({"x": np.arange(1, 9), "y": [1.1, 3.9, 9.2, 15.8, 25.3, 35.7, 49.4, 63.8]})


@pytest.mark.parametrize("name", POWERS)
def test_boxcox_agrees_with_car_and_mass(name):
    found = pickle.loads(pickle.dumps(fm.boxcox(POWERS[name], fm.datasets.load(name))))
    expected = reference("variance")["boxcox"][name]
    assert_allclose([found.lam, found.lam, *found.confint()], expected, atol=3e-5)
    assert found.profile.set_index("lam")["loglik"].idxmax() == found.lam


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
def test_boxcox_does_not_depend_on_units(unit):
    found = fm.boxcox("y ~ x", SQUARES.assign(y=SQUARES["y"] * unit))
    assert round(found.lam, 4) == 0.4936
    assert_allclose(found.fit.predict(back_transform="median"), SQUARES["y"] * unit, rtol=0.05)


@pytest.mark.parametrize("lam", [-4, -1, -1e-9, 0, 0.5, 6])
def test_boxcox_finds_an_exact_power_of_large_values(lam):
    x = np.linspace(0, 0.2, 30)
    y = 1e12 * np.exp(np.log1p(lam * x) / lam if lam else x)
    found = fm.boxcox("y ~ x", {"x": x, "y": y})
    assert_allclose([found.lam, found.fit.r2], [lam, 1], atol=1e-6)


@pytest.mark.parametrize("formula", ["dist ~ speed", "dist ~ 0 + speed"])
def test_the_profile_is_the_likelihood_of_the_response(formula):
    found = fm.boxcox(formula, fm.datasets.load("cars"), weights="1/speed")
    table = fm.compare(found, found.fit)
    assert_allclose(table["loglik"], found.profile["loglik"].max())
    assert table["df"].diff().iloc[1] == -1


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_boxcox_with_no_constant_does_not_depend_on_units(unit):
    cars = fm.datasets.load("cars")
    found = fm.boxcox("dist ~ 0 + speed", cars.assign(dist=cars["dist"] * unit))
    assert round(found.lam, 3) == 0.609  # MASS::boxcox


@pytest.mark.parametrize("options", [{}, {"weights": "1/speed", "subset": "speed > 5"}])
def test_boxcox_of_a_fit(options):
    cars = fm.datasets.load("cars")
    expected = fm.boxcox("dist ~ speed", cars, **options)
    plain, fit = fm.lm("dist ~ speed", cars), fm.lm("dist ~ speed", cars, **options)
    for found in fm.boxcox(fit), fm.boxcox(plain, **options):
        assert found.lam == expected.lam
        assert_allclose(found.fit.coef, expected.fit.coef)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fm.nls("y ~ a*x", line()), "not by `nls`"),
        (lambda: fm.ridge("y ~ x", line(), lam=1), "not by `ridge`"),
        (lambda: fm.lm("y ~ x", line(), sd="x"), "`sd`"),
        (lambda: fm.lm("y ~ x", line(), loss="huber"), "`loss`"),
    ],
)
def test_boxcox_refuses_other_fits(make, words):
    with pytest.raises(fm.ArgumentError, match=words):
        fm.boxcox(make())


def test_boxcox_by_r_squared():
    cars = fm.datasets.load("cars")
    found = fm.boxcox("dist ~ speed", cars, "r2")
    r2 = [
        np.corrcoef(cars["dist"] ** (found.lam + h), cars["speed"])[0, 1] ** 2
        for h in (-1e-4, 0, 1e-4)
    ]
    assert np.argmax(r2) == 1
    assert_allclose([found.fit.r2, found.profile["r2"].max()], r2[1])


def test_boxcox_of_one_variable():
    z = np.random.default_rng(0).gamma(2, size=500)
    assert_allclose(fm.boxcox("z ~ 1", {"z": z}).lam, stats.boxcox(z)[1], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y - 4 ~ x", {}, "rows 0 and 1"),
        ("y ~ factor(x)", {}, "exactly"),
        ("y ~ 1", {"criterion": "r2"}, "no predictor"),
        ("y ~ offset(x)", {}, "offset"),
        ("y ~ x", {"sd": "x"}, "no argument of `boxcox`"),
        ("y ~ x", {"criterion": "aic"}, "'likelihood'"),
    ],
)
def test_boxcox_refusals(formula, options, words):
    with pytest.raises(fm.Error, match=words):
        fm.boxcox(formula, line(), **options)


def test_textbook_examples():
    bacteria = shared("textbook/bacteria.csv")
    logged = fm.lm("log(N_t) ~ t", bacteria)
    assert_allclose(logged.coef, [5.973160, -0.218425], atol=1e-6)
    table = fm.compare(logged, fm.nls("N_t ~ a*exp(k*t)", bacteria))
    assert_allclose(table["aic"], [106.981, 132.132], atol=1e-3)
    power = fm.linearize("brain ~ a*body^b", ["body"]).estimate(shared("textbook/animals.csv"))
    assert_allclose(power, [np.exp(2.554898), 0.495995], rtol=2e-6)


def test_compare_sees_through_a_rescaled_response():
    fits = fm.lm("y/x ~ I(1/x)", line()), fm.lm("y ~ x", line(), weights="1/x^2")
    assert_allclose(fm.compare(*fits)["aic"], fits[1].aic)
    with pytest.raises(fm.DataError, match="different response"):
        fm.compare(fits[1], fm.lm("x ~ y", line()))
    with pytest.raises(fm.DataError, match="reversed in rows 0 and 1"):
        fm.compare(fm.lm("(y - 5)^2 ~ x", line()))


def test_the_classic_stabilisers():
    y = sympy.Symbol("y")
    expected = [2 * sympy.sqrt(y), sympy.log(y), 2 * sympy.asin(sympy.sqrt(y)), -1 / y, y]
    assert [fm.stabilize(v) for v in ("mu", "mu^2", "mu*(1 - mu)", "mu^4", "1")] == expected


@pytest.mark.parametrize(
    "variance",
    [
        *["mu^3", "4*mu^2", "mu^1.5", "sqrt(mu)", "1 + 2*mu", "(1 - mu)^2", "mu + mu^2/k", "mu^k"],
        *[
            "mu*(k - mu)/k",
            "k + 0.01*mu^2",
            "(1 - mu^2)^2",
            "mu^2*(1 - mu)^2",
            "exp(mu)",
            "1 - mu^2",
        ],
        *["1 + 3*mu + mu^2", "(k + mu)^2", "k^2*mu", "1/mu", "mu - mu^2"],
    ],
)
def test_a_stabiliser_is_the_integral_and_stands_in_a_formula(variance):
    data = {"y": [0.2, 0.7], "k": 3.0}
    ends = fm.lm(f"{fm.stabilize(variance)} ~ y", data).fitted
    function = sympy.lambdify("mu", sympy.sympify(variance).subs("k", 3), "mpmath")
    assert_allclose(ends[1] - ends[0], float(mpmath.quad(lambda m: function(m) ** -0.5, data["y"])))


@pytest.mark.parametrize(
    "variance", ["x^2", "-mu", "0", "1 + mu^3", "gamma(mu)", "(1 + mu)^99 + mu"]
)
def test_no_stabiliser(variance):
    with pytest.raises(fm.FormulaError):
        fm.stabilize(variance)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        ("a*x^b", "log(y) ~ log(x)"),
        ("a*exp(b*x)", "log(y) ~ x"),
        ("x/(a*x - b)", "1/y ~ I(1/x)"),
        ("a*x^b*exp(c*z^2)", "log(y) ~ log(x) + I(z^2)"),
        ("a*x/(b + x)", "1/y ~ I(1/x)"),
        ("a*b^x", "log(y) ~ x"),
        ("a*10^(b*x)", "log(y) ~ x"),
        ("a + b*log(x)", "y ~ log(x)"),
        ("a*x + b*sin(z)", "y ~ 0 + x + sin(z)"),
        ("exp(a + b/x)", "log(y) ~ I(1/x)"),
        ("a*x*exp(-b*x)", "log(y) ~ x + offset(log(x))"),
        ("a*(x + 1)^b", "log(y) ~ log(x + 1)"),
        ("5 + a*exp(-x/b)", "log(y - 5) ~ x"),
        ("(a + b*x)^2", "sqrt(y) ~ x"),
        ("1/(a + b*x + c*z)", "1/y ~ x + z"),
        ("log(a + b*x)", "exp(y) ~ x"),
        ("100/(1 + exp((a - x)/b))", None),
        ("1/(1 + a*exp(-b*x))", None),
        ("x^b/(a^b + x^b)", None),
        ("1 - exp(-(x/a)^b)", None),
        ("a*exp(-(x - b)^2/(2*c^2))", "log(y) ~ x + I(x^2)"),
        ("a*(x*z)^b", None),
        ("a*(x/2)^b", None),
        ("a*exp(b*(x > 2))", None),
    ],
)
def test_linearize_recovers_the_parameters(model, formula):
    truth = {
        name: v
        for name, v in {"a": 2.5, "b": 0.7, "c": 1.3}.items()
        if sympy.Symbol(name) in sympy.sympify(model.replace(">", "-")).free_symbols
    }
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (12, 2)), columns=["x", "z"])
    data["y"] = fm.model_matrix(f"~ 0 + I({model})", data.assign(**truth)).iloc[:, 0]
    found = fm.linearize(
        f"y ~ {model}", [name for name in "xz" if name in model.replace("exp", "")]
    )
    assert found.formula == (formula or found.formula)
    estimate = pickle.loads(pickle.dumps(found)).estimate(data)
    assert_allclose(estimate[list(truth)], list(truth.values()), rtol=1e-8)


def test_linearize_keeps_odd_names():
    found = fm.linearize("`body mass` ~ lambda*Dose.mg^E", ["Dose.mg"])
    assert (found.formula, found.parameters) == ("log(`body mass`) ~ log(Dose.mg)", ("lambda", "E"))


@pytest.mark.parametrize(
    "model",
    [
        "a + b*exp(c*x)",
        "a*(1 - exp(-b*x))",
        "a*sin(b*x)",
        "a*b*x",
        "(a + b*x + c*x^2)^99*x^d",
        "ifelse(x < c, a, b)",
        "k*(x - a)*(x - b)*(x - c)",
        "(x - a)*(x - b)*(x - c)*(x - d)*(x - e)",
        "a*integral(u^b, u, 0, x)",
    ],
)
def test_no_linearisation(model):
    with pytest.raises(fm.FormulaError, match="No transformation"):
        fm.linearize(f"y ~ {model}", ["x"])


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("(a + b*x)^2", {"a": -2, "b": 1}),
        ("(a + b*x + c*z)^2", {"a": 1, "b": -1.2, "c": 0.8}),
        ("1/(a + b*x)^2", {"a": -2, "b": 1}),
        ("exp((a + b*x)^4/9)", {"a": -2, "b": 1}),
        ("(a + b*x)^3", {"a": -2, "b": 1}),
        ("k*(x - a)*(x - b)", {"k": 2, "a": 1, "b": 3}),
        ("a^99*x", {"a": -1.01}),
    ],
)
def test_linearize_where_a_base_changes_sign(model, truth):
    data = pd.DataFrame(np.random.default_rng(1).uniform(0, 4, (25, 2)), columns=["x", "z"])
    data["y"] = curve(model, data, truth)
    estimate = fm.linearize(f"y ~ {model}", ["x", "z"][: 1 + ("z" in model)]).estimate(data)
    assert_allclose(sorted(abs(estimate)), sorted(np.abs(list(truth.values()))), rtol=1e-8)
    assert_allclose(curve(model, data, estimate), data["y"], rtol=1e-7)


def curve(model, data, values):
    with np.errstate(all="ignore"):
        return sympy.lambdify(["x", "z"], sympy.sympify(model).subs(dict(values)))(data.x, data.z)


OUTER = ["exp({})", "1/({})", "({})^2", "({})^3", "log(9 + {})", "2 + 3*({})", "x*({})", "sqrt({})"]
INNER = ["a + b*x", "a*x^b", "a*exp(-x/b)", "(x - a)/b", "a*x + b*z", "a*x/(b + x)", "a*b^z"]


def test_linearize_gives_the_curve_back_or_refuses():
    rng, recovered = np.random.default_rng(0), 0
    data = pd.DataFrame(rng.uniform(1, 3, (20, 2)), columns=["x", "z"])
    for _ in range(40):
        model = rng.choice(INNER)
        for outer in rng.choice(OUTER, rng.integers(1, 3)):
            model = outer.format(model)
        data["y"] = curve(model, data, dict(zip("ab", rng.uniform(0.5, 1.5, 2), strict=True)))
        variables = [name for name in "xz" if name in model.replace("exp", "")]
        try:
            estimate = fm.linearize(f"y ~ {model}", variables).estimate(data)
        except fm.Error:
            continue
        assert_allclose(curve(model, data, estimate), data["y"], rtol=1e-6, err_msg=model)
        recovered += 1
    assert recovered >= 28


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(
        ["{0}*mu^{1}", "({0} + mu)^{1}", "{0} + {1}*mu + {2}*mu^2", "{0}*mu*({1} + 1 - mu)"]
    ),
    st.lists(st.sampled_from([0.25, 0.5, 1, 2, 3, 4]), min_size=3, max_size=3),
)
def test_a_random_stabiliser_is_the_integral(pattern, numbers):
    test_a_stabiliser_is_the_integral_and_stands_in_a_formula(pattern.format(*numbers))
