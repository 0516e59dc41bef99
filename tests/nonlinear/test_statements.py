"""Several statements, several and complex responses, SymPy equations, submodels and grids."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
import xarray
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import formulamodels as fm
from tests.support import reference, shared

CHAIN = """
    left = exp(-k1*t)          # the share that has not reacted
    A ~ A0*left
    B ~ gain*k1/(k2 - k1)*(left - exp(-k2*t))
"""


def chain(t, k1, A0, gain, k2):
    return A0 * np.exp(-k1 * t), gain * k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))


def reaction(seed=0):
    t, random = np.linspace(0.2, 10, 25), np.random.default_rng(seed)
    A, B = chain(t, 0.6, 5, 400, 0.2) + random.standard_normal((2, 25)) * [[0.05], [6]]
    A[[3, 20]], B[7] = np.nan, np.nan
    return pd.DataFrame({"t": t, "A": A, "B": B})


def errors_of(data, point):
    return [(data[y] - mean).dropna() for y, mean in zip("AB", chain(data.t, *point), strict=True)]


def by_scipy(residuals, start, known_sd=False):
    best = optimize.least_squares(
        residuals,
        start,
        x_scale="jac",
        xtol=1e-15,
        ftol=1e-15,
        gtol=1e-15,
        jac="3-point",
        diff_step=1e-5,
    )
    variance = 1 if known_sd else 2 * best.cost / (len(best.fun) - len(start))
    return best.x, np.sqrt(variance * np.diag(np.linalg.inv(best.jac.T @ best.jac)))


def assert_agrees(fit, expected, rtol=1e-6):
    assert_allclose(fit.coef, expected[0], rtol=rtol)
    assert_allclose(fit.stderr, expected[1], rtol=100 * rtol)


@pytest.mark.parametrize(
    ("options", "sds"),
    [
        ({"pooled": True}, (1, 1)),
        ({"pooled": True, "weights": {"A": 100}}, (0.1, 1)),
        ({"sd": {"A": 0.05, "B": "6 + 0*t"}}, (0.05, 6)),
    ],
)
def test_responses_with_given_weights(options, sds):
    data = reaction()

    def residuals(point):
        return np.concatenate([e / sd for e, sd in zip(errors_of(data, point), sds, strict=True)])

    fit = fm.nls(CHAIN, data, **options)
    assert_agrees(fit, by_scipy(residuals, [0.6, 5, 400, 0.2], "sd" in options))
    assert fit.nobs == 47


def test_each_response_has_its_own_sd_so_units_do_not_matter():
    data = reaction()
    fit = fm.nls(CHAIN, data)
    sds = [np.sqrt(np.mean(e**2)) for e in errors_of(data, fit.coef)]

    def residuals(point):
        return np.concatenate([e / sd for e, sd in zip(errors_of(data, point), sds, strict=True)])

    # The likelihood's maximum is the fit that is weighted by its own residuals' SDs.
    assert_agrees(fit.with_vcov("plug-in"), by_scipy(residuals, fit.coef))
    assert_allclose(fit.sigma.A / fit.sigma.B, sds[0] / sds[1], rtol=1e-6)
    other = fm.nls(CHAIN, data.assign(B=data.B * 1e-9))
    assert_allclose(other.coef / [1, 1, 1e-9, 1], fit.coef, rtol=1e-6)
    assert_allclose(other.stderr / [1, 1, 1e-9, 1], fit.stderr, rtol=1e-5)


def test_a_profile_estimates_the_sds_again():
    fit = fm.nls(CHAIN, reaction())
    # For one response this is the usual F test of the held value.
    drop = fit.nobs / 2 * np.log1p(stats.t.ppf(0.975, fit.df_resid) ** 2 / fit.df_resid)
    for end in fit.confint(method="profile").loc["k2"]:
        assert_allclose(fit.loglik - fit.update(fixed={"k2": end}).loglik, drop, rtol=1e-5)


def test_results_have_a_column_for_each_response():
    data = reaction()
    fit = fm.nls(CHAIN, data)
    assert_allclose(fit.fitted + fit.residuals, data[["A", "B"]])
    assert_allclose(fit.predict({"t": [1.0, 2]}).T, chain(np.array([1.0, 2]), *fit.coef))
    band = fit.predict({"t": [1.0]}, "prediction")
    widths = [(band[y].upper - band[y].lower).item() for y in "AB"]
    assert_allclose(widths, 4.3 * fit.sigma, rtol=0.15)
    assert_allclose(fit.components()["left"], np.exp(-fit.coef.k1 * data.t))
    assert_allclose(pickle.loads(pickle.dumps(fit)).stderr, fit.stderr)
    assert len(fit.plot(components=True).figure.axes) == 2


def test_responses_that_are_transformed_back_have_their_columns_names():
    fit, new = fm.nls("log(A) ~ a - k*t; sqrt(B) ~ b*t^c", reaction()[:12]), {"t": [1.0]}
    medians, logs = fit.predict(new, back_transform="median"), fit.predict(new)
    assert_allclose([medians.A, medians.B], [np.exp(logs["log(A)"]), logs["sqrt(B)"] ** 2])
    assert_allclose(fit.predict(new, "confidence", back_transform="median").A.fit, medians.A)


def test_one_response_can_be_solved_for():
    fit = fm.nls(CHAIN, reaction())
    half_life = fit.derive("log(2)/k1", method="profile")
    assert_allclose(fit.effective_dose(50, response="A", method="profile"), half_life, rtol=1e-5)
    time = fit.inverse_predict(2.0, response="A")
    assert_allclose(time.estimate, np.log(fit.coef.A0 / 2) / fit.coef.k1)
    assert_allclose(fit.predict({"t": time.upper}, "prediction").A.upper, 2.0, rtol=1e-4)
    with pytest.raises(fm.ArgumentError, match="one of `A` and `B`"):
        fit.inverse_predict(2.0)


def circuit(f, R0, R1, C):
    return R0 + R1 / (1 + 2j * np.pi * f * R1 * C)


def resonance(f, a, f0, Q, phase):
    return a * np.exp(1j * phase) / (1 + 2j * Q * (f - f0) / f0)


def relaxation(f, low, step, tau, alpha):
    return low + step / (1 + (2j * np.pi * f * tau) ** alpha)


COMPLEX = {
    "R0 + R1/(1 + 2i*pi*f*R1*C)": (circuit, [20, 150, 1e-5], np.geomspace(1, 1e5, 30)),
    "a*exp(1j*phase)/(1 + 2j*Q*(f - f0)/f0)": (
        resonance,
        [3, 50, 12, 0.4],
        np.linspace(35, 65, 40),
    ),
    "low + step/(1 + (2i*pi*f*tau)^alpha)": (
        relaxation,
        [3, 70, 1e-3, 0.8],
        np.geomspace(1, 1e5, 30),
    ),
}


@pytest.mark.parametrize("left", ["z", "re + 1i*im"])
@pytest.mark.parametrize("right", COMPLEX)
def test_complex_responses_agree_with_scipy(right, left):
    function, truth, f = COMPLEX[right]
    noise = [1, 1j] @ np.random.default_rng(0).standard_normal((2, len(f)))
    z = function(f, *truth) + 0.01 * np.abs(function(f, *truth)).max() * noise
    names = function.__code__.co_varnames[1:]
    fit = fm.nls(
        f"{left} ~ {right}", {"f": f, "z": z, "re": z.real, "im": z.imag}, parameters=names
    )
    assert_agrees(fit, by_scipy(lambda point: (z - function(f, *point)).view(float), truth))
    assert_allclose(fit.fitted, function(f, *fit.coef))
    assert_allclose(fit.predict({"f": f[:3]}), function(f[:3], *fit.coef))
    assert_allclose(fit.components().sum(axis=1), fit.fitted)
    assert fit.nobs == 2 * len(f)


def test_a_complex_response_with_weights_or_a_robust_loss():
    f = np.geomspace(1, 1e5, 30)
    z = circuit(f, 20, 150, 1e-5) * (1 + 0.01 * np.exp(1j * np.arange(30) ** 2))
    formula = "z ~ R0 + R1/(1 + 2i*pi*f*R1*C)"
    fit = fm.nls(formula, {"f": f, "z": z}, weights="1/Mod(z)^2")
    assert_agrees(fit, by_scipy(lambda p: ((z - circuit(f, *p)) / abs(z)).view(float), fit.coef))
    z[5] += 40j
    robust = fm.nls(formula, {"f": f, "z": z}, loss="bisquare")
    assert_allclose(robust.coef, [20, 150, 1e-5], rtol=0.02)
    assert robust.weights[5].imag == 0 < robust.weights[5].real


def test_parts_of_a_complex_column_are_real():
    f = np.geomspace(1, 1e5, 30)
    data = {"f": f, "z": circuit(f, 20, 150, 1e-5)}
    fit = fm.nls("Mod(z) ~ Mod(R0 + R1/(1 + 2i*pi*f*R1*C))", data, {"R0": 9, "R1": 99, "C": 2e-5})
    assert_allclose(fit.coef, [20, 150, 1e-5])
    with pytest.raises(fm.FormulaError, match="the response is real"):
        fm.nls("Re(z) ~ a + 1i*b*f", data)


def test_impedance():
    formula = """w = 2*pi*f
        re + 1i*im ~ R0 + R1/(1 + 1i*w*R1*C1) + R2/(1 + 1i*w*R2*C2) + A/sqrt(1i*w)"""
    fit = fm.nls(formula, shared("fields/impedance.csv"))
    found = [fit.coef.R0, fit.stderr.R0, fit.coef.A, fit.rss]
    assert_allclose(found, [0.0165197, 0.00013214, 0.00397235, 1.483004e-5], rtol=5e-5)


def test_diamond():
    formula = "Cp ~ 9*8.314*(T/D)^3*integral(u^4*exp(u)/expm1(u)^2, u, 0, D/T)"
    fit = fm.nls(formula, shared("fields/diamond.csv"))
    assert_allclose([fit.coef.D, fit.stderr.D], [1848.48, 5.4434], rtol=1e-5)


@np.vectorize
def fermi(x, a, m):
    return (
        a
        * integrate.quad(
            lambda u: np.sqrt(u) * special.expit((m - u) / x), 0, np.inf, epsrel=1e-12
        )[0]
    )


@np.vectorize
def diode(x, s, r):
    return optimize.brentq(lambda i: s * np.expm1(x - r * i) - i, 0, 100, xtol=1e-14)


OTHER_KINDS = {
    "a*integral(sqrt(u)/(1 + exp((u - m)/x)), u, 0, Inf)": (fermi, [2, 3]),
    "root(s*expm1(x - r*i) - i, i, 0, 100)": (diode, [0.3, 0.5]),
    "a*sum(exp(-j^2*k*x)/j^2, j, 1, 20)": (
        lambda x, a, k: a * sum(np.exp(-(j**2) * k * x) / j**2 for j in range(1, 21)),
        [4, 0.3],
    ),
    "voigt(x, a, m, s, g)": (
        lambda x, a, m, s, g: a * special.voigt_profile(x - m, s, g),
        [5, 2.5, 0.4, 0.3],
    ),
    "a*gammainc(n, k*x)": (lambda x, a, n, k: a * special.gammainc(n, k * x), [3, 2.5, 1.4]),
}


@pytest.mark.parametrize("right", OTHER_KINDS)
def test_loops_and_special_functions_agree_with_scipy(right):
    (function, truth), x = OTHER_KINDS[right], np.linspace(0.3, 5, 16)
    y = function(x, *truth) + 0.02 * np.random.default_rng(0).standard_normal(len(x))
    fit = fm.nls(f"y ~ {right}", {"x": x, "y": y})
    assert_agrees(fit, by_scipy(lambda point: y - function(x, *point), truth), 1e-5)


def test_a_narrow_peak_under_an_integral_is_not_stepped_over():
    x = np.linspace(20, 90, 15)
    y = 2 * x + 3 * np.sqrt(np.pi) * 0.05 + 1e-3 * np.cos(x)
    fit = fm.nls("y ~ integral(a + b*exp(-((u - 13.7)/0.05)^2), u, 0, x)", {"x": x, "y": y})
    assert_allclose(fit.coef, np.polyfit(x, y, 1) / [1, np.sqrt(np.pi) * 0.05], rtol=1e-6)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("root(u - a*x, u, 0, 2.5)", "in rows 2 and 3.* opposite signs"),
        ("a*integral(u^(1.5 - x), u, 0, a)", "in rows 2 and 3.* does not converge"),
    ],
)
def test_a_loop_that_fails_at_the_start_names_the_rows(right, message):
    with pytest.raises(fm.ConvergenceError, match=message):
        fm.nls(f"y ~ {right}", {"x": [1, 2, 3, 4], "y": [1, 2, 3, 5]}, {"a": 1}, search=False)


def test_sympy_equations():
    t, A, B, k1, k2, A0, gain = sympy.symbols("t A B k1 k2 A0 gain")
    left, data = sympy.exp(-k1 * t), reaction()
    equations = [
        sympy.Eq(A, A0 * left),
        sympy.Eq(B, gain * k1 / (k2 - k1) * (left - sympy.exp(-k2 * t))),
    ]
    fit, written = fm.nls(equations, data), fm.nls(CHAIN, data)
    assert_allclose(fit.coef[written.coef.index], written.coef, rtol=1e-6)
    assert_allclose(fm.nls(fit.formula, data).coef[fit.coef.index], fit.coef, rtol=1e-6)
    one = fit.update(equations[0])
    assert_allclose(one.coef[["A0", "k1"]], fm.nls("A ~ A0*exp(-k1*t)", data).coef)
    assert_allclose(pickle.loads(pickle.dumps(one)).update().coef, one.coef)


def test_sympy_pieces_constants_and_odd_names():
    x, y, a, b = map(sympy.Symbol, ["x in m", "y", "λ", "b"])
    model = sympy.Piecewise((a * sympy.E**x, x < 1), (sympy.Min(b * sympy.Abs(x - 3), 9), True))
    at = np.linspace(0, 8, 30)
    data = {"x in m": at, "y": np.where(at < 1, 2 * np.exp(at), np.minimum(3 * abs(at - 3), 9))}
    fit = fm.nls(sympy.Eq(y, model), data)
    assert_allclose(fit.coef[["λ", "b"]], [2, 3])
    with pytest.raises(fm.FormulaError, match="Eq"):
        fm.nls(model, data)


@pytest.mark.parametrize("case", reference("submodels"), ids=lambda case: case["name"])
def test_submodels_agree_with_gnls(case):
    fit = fm.nls(case["formula"], fm.datasets.load(case["data"]), submodels=case["submodels"])
    assert list(fit.coef.index) == case["names"]
    assert_allclose((fit.coef - case["coef"]) / fit.stderr, 0, atol=1e-4)
    assert_allclose(fit.stderr, case["stderr"], rtol=1e-4)
    assert_allclose(fit.loglik, case["loglik"], rtol=1e-9)


def test_a_parameter_for_each_combination_is_a_full_submodel():
    data, formula = fm.datasets.load("CO2"), "uptake ~ A{}*(1 - exp(-k*(conc - c0)))"
    each = fm.nls(formula.format("[Type:Treatment]"), data)
    full = fm.nls(formula.format(""), data, submodels={"A": "~ Type*Treatment"})
    assert_allclose(each.fitted, full.fitted, rtol=1e-7)
    assert_allclose(each.coef["A[Quebec:nonchilled]"], full.coef["A.(Intercept)"], rtol=1e-7)
    assert_allclose(
        each.predict(data[::9], "confidence"), full.predict(data[::9], "confidence"), 1e-6
    )


def test_images_and_datasets():
    u, v = np.arange(24.0), np.arange(18.0)
    x, y = np.meshgrid(u, v)

    def spot(point):
        c, h, x0, y0, s = point
        return c + h * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / s**2)

    truth = [1, 9, 15, 6, 3]
    image = spot(truth) + 0.2 * np.random.default_rng(0).standard_normal(x.shape)
    expected = by_scipy(lambda point: (image - spot(point)).ravel(), truth)
    dataset = xarray.Dataset({"z": (("y", "x"), image)}, {"x": u, "y": v})
    for data in [{"x": x, "y": y, "z": image}, dataset]:
        fit = fm.nls("z ~ c + h*exp(-((x - x0)^2 + (y - y0)^2)/s^2)", data)
        assert_agrees(fit, expected)
        assert_allclose(fit.fitted.to_numpy().reshape(x.shape), spot(fit.coef))


def test_the_terms_of_a_standard_curve_have_the_users_names():
    fit = fm.nls("conc ~ SSbiexp(time, a, b, c, d)", fm.datasets.load("Indometh"))
    assert list(fit.components()) == ["a * exp(-exp(b) * time)", "c * exp(-exp(d) * time)"]


def test_a_named_part_can_be_derived():
    fit = fm.nls("half = log(2)/k; A ~ A0*exp(-k*t)", reaction())
    assert_allclose(fit.derive("half"), fit.derive("log(2)/k"))


def test_too_many_responses_are_refused():
    data = {f"y{j}": [1.0, 2, 3] for j in range(40)} | {"x": [1, 2, 3]}
    with pytest.raises(fm.FormulaError, match="the limit is 32"):
        fm.nls("; ".join(f"y{j} ~ a*x" for j in range(40)), data)


@pytest.mark.parametrize(("argument", "value"), [("sd", 3), ("weights", "conc")])
def test_one_response_takes_a_dict_by_response(argument, value):
    formula, data = "rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin")
    by_response = fm.nls(formula, data, **{argument: {"rate": value}})
    assert by_response.stderr.equals(fm.nls(formula, data, **{argument: value}).stderr)
    with pytest.raises(fm.ArgumentError, match="the responses are `rate`"):
        fm.nls(formula, data, **{argument: {"speed": value}})


def test_arguments_may_be_keyed_by_symbols():
    rate, conc, top, half, base = sympy.symbols("rate conc top half base")
    data = fm.datasets.load("Puromycin")
    equation = sympy.Eq(rate, base + top * conc / (half + conc))
    by_symbol = {
        "start": {top: 200, half: 0.1},
        "bounds": {half: (0, 1)},
        "fixed": {base: 10},
        "sd": {rate: 10},
        "sd_x": {conc: 0.001},
    }
    by_text = {name: {str(k): v for k, v in given.items()} for name, given in by_symbol.items()}
    assert fm.nls(equation, data, **by_symbol).coef.equals(fm.nls(equation, data, **by_text).coef)
