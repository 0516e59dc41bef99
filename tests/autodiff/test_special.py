"""Special functions at their awkward points, complex values, and the functions in shorthand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import formulamodels as fm
from formulamodels.formula.functions import FUNCTIONS
from tests.autodiff.support import expected, in_numpy, on_tape
from tests.support import shared

WAYS = pytest.mark.parametrize("evaluate", [on_tape, in_numpy])
A, B = 0.83, 1.37
NEAR_ZERO = [0, 1e-200, 1e-12, -1e-7, 1e-4, 0.019, 0.021]
FAR = [12, 29, 31, 45, 700, 1e5]


@WAYS
@pytest.mark.parametrize(
    ("text", "points"),
    [
        *((f"b*{name}(a*x)", NEAR_ZERO) for name in ["sinc", "j0", "j1", "i0", "i1", "lambertw"]),
        *((f"b*{name}(a*x)", NEAR_ZERO) for name in ["ellipk", "ellipe", "dawsn", "erfinv"]),
        *((f"b*{name}(a - 0.83 + x)", NEAR_ZERO) for name in ["sinc", "j1", "i1", "ellipk"]),
        *((f"b*{name}(a*x)", FAR) for name in ["erfcx", "dawsn", "wrightomega", "lambertw"]),
        *((f"b*{name}(a*x)", FAR) for name in ["sech", "coth", "i0e", "plogis", "erfc"]),
        *(
            (f"b*{name}(-a*x)", FAR)
            for name in ["wrightomega", "plogis", "dlogis", "pnorm", "expi"]
        ),
        ("b*k1e(a*x)", [700, 1e5]),
        ("voigt_profile(x, a, b)", [0, *FAR]),
        ("voigt_profile(x, a*1e-4, b)", [0, 1, 50]),
        ("voigt_profile(x, a, b*1e-6)", [0, 1, 50]),
        ("besselJ(a*x, 2)*b", [0, 1e-9, 3]),
        ("besselJ(a - 0.83 + x, 1 + 0*x)*b + iv(3, a - 0.83 + x)", [0, 1e-9, 3]),
        ("besselK(a*x, 5)*b + besselY(a*x, 4)", [2]),
        ("besselI(a*x, 1.5)*b", [1e-9, 3]),
        ("boxcox(3*b, a - 0.83 + x)", NEAR_ZERO),
        ("a*pgamma(x, b, a)", [1e-9, 3, 700]),
        ("tanh(a*x)*b", [5, 40, 1e5]),
    ],
)
def test_awkward_points(text, points, evaluate):
    right = np.transpose([expected(text, a=A, b=B, x=x) for x in points])
    margin = 1e-9 * abs(right[0]) + 1e-25
    assert (abs(evaluate(text, points, a=A, b=B) - right) <= 1e-7 * abs(right) + margin).all()


@WAYS
@pytest.mark.parametrize(
    "text",
    [
        "a*0^b",
        "a*x^b",
        "sqrt(a*x)*b",
        "a*jv(b, a*x)",
        "gammainc(a, b*x)",
        "betainc(a, b, x)",
        "dlnorm(x, a, b)",
        "plnorm(x, a, b)",
        "dgamma(x, b, a)",
        "pgamma(x, a, b)",
        "dweibull(x, b, a)",
        "pweibull(x, a, b)",
        "dbeta(x, b, a)",
        "pbeta(x, a, b)",
        "dgamma(x - a, b)",
        "dlnorm(x - a, b)",
        "pweibull(x - a, b)",
        "pgamma(x - b, a)",
        "LL.4(x, -a, 0, b, a)",
        "1 - LL.2(x, a, b)",
        "W1.4(x, -a, 0, b, a)",
        "W2.4(x, a, 0, b, a)",
        "Mod(a*x + 1i*b*x)",
        "Re((1i*x*a)^b)",
        "Im(sqrt(1i*x*a))*b",
    ],
)
def test_a_model_that_is_zero_at_zero_has_zero_slopes_there(text, evaluate):
    assert evaluate(text, 0, a=A, b=B).ravel().tolist() == [0, 0, 0]


ANALYTIC = [
    name
    for name, function in FUNCTIONS.items()
    if name.isalnum() and function.has_loop(is_complex=True) and len(function.arguments) == 1
    if name not in ("sign", "rint", "Conj", "wrightomega", "pnorm")
]


@WAYS
@pytest.mark.parametrize("part", ["Re", "Im"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(a*x + 1i*b)" for name in ANALYTIC),
        "a/(1 + 1i*x*b)",
        "a/(1 + (1i*x*b)^a)",
        "(a - 1i*b)^-3 + (a + 1i*x)^2.5 + x^(1i*a) + (b + 1j)^(a + 1j)",
        "tanh(sqrt(1i*a*x))/sqrt(1i*b*x)",
        "Conj(a + 1i*b)*Mod(a - 1i*x) + Arg(-a + 1i*b)",
        "iv(0, sqrt(1i*a*x))/iv(1, sqrt(1i*b*x))",
        "ifelse(x > a, 1i*b, a/(b + 2i))",
        "coth(900*a*sqrt(1i*b))",
    ],
)
def test_complex_values(text, part, evaluate):
    text = f"{part}({text})"
    right = expected(text, a=A, b=B, x=0.59)
    assert_allclose(evaluate(text, 0.59, a=A, b=B)[:, 0], right, rtol=1e-8, atol=1e-13)


DISTRIBUTIONS = {
    "norm(x, a, b)": stats.norm(A, B),
    "logis(x, a, b)": stats.logistic(A, B),
    "lnorm(x, a, b)": stats.lognorm(B, scale=np.exp(A)),
    "gamma(x, b, a)": stats.gamma(B, scale=1 / A),
    "gamma(x, b, scale = a)": stats.gamma(B, scale=A),
    "weibull(x, b, a)": stats.weibull_min(B, scale=A),
    "beta(x, b, a)": stats.beta(B, A),
    "exp(x, a)": stats.expon(scale=1 / A),
    "t(x, a)": stats.t(A),
    "cauchy(x, a, b)": stats.cauchy(A, B),
}


@pytest.mark.parametrize("call", DISTRIBUTIONS)
def test_distributions_agree_with_scipy(call):
    x, law = np.array([-30, -1, 0, 0.2, 0.9, 4, 30]), DISTRIBUTIONS[call]
    forms = {
        f"d{call}": law.pdf(x),
        f"p{call}": law.cdf(x),
        f"p{call[:-1]}, lower.tail = FALSE)": law.sf(x),
        f"d{call[:-1]}, log = TRUE)": law.logpdf(x),
    }
    for text, right in forms.items():
        assert_allclose(on_tape(text, x, a=A, b=B)[0], right, rtol=1e-11, err_msg=text)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("besselJ(a*x, 2.5)", lambda z: special.jv(2.5, z)),
        ("besselY(a*x, nu = 1)", special.y1),
        ("besselI(a*x, 0, TRUE)", special.i0e),
        ("besselK(a*x, 2)", lambda z: special.kn(2, z)),
        (
            "scipy.special.psi(a*x) + special.gammaln(a*x)",
            lambda z: special.psi(z) + special.gammaln(z),
        ),
        ("np.sinc(a*x) + math.radians(a*x)", lambda z: np.sinc(z) + np.radians(z)),
        ("degrees(a*x)*np.e/math.pi*π", lambda z: np.degrees(z) * np.e),
        ("qnorm(a*x/9, 1, 2)", lambda z: stats.norm.ppf(z / 9, 1, 2)),
        ("a*(x %% 2 + x %/% 2 + (-x) % 3 + x // 3)", lambda z: A * np.array([3, 2, 8])),
        ("clip(a*x, None, 1) + clip(a*x, 1, NULL)", lambda z: z + 1),
        ("gaussian(x, 2, a, 3)", lambda z: 2 * stats.norm.pdf(z / A, A, 3)),
        ("lorentzian(x, 2, a, 3)", lambda z: 2 * stats.cauchy.pdf(z / A, A, 3)),
        ("voigt(x, 2, a, 3, 4)", lambda z: 2 * special.voigt_profile(z / A - A, 3, 4)),
        (
            "pvoigt(x, 1, a, 2, 0.25)",
            lambda z: (
                stats.cauchy.pdf(z / A, A) / 4 + 0.75 * stats.norm.pdf(z / A, A, np.log(4) ** -0.5)
            ),
        ),
    ],
)
def test_other_spellings_and_shorthand(text, function):
    x = np.array([0.5, 2.0, 7.0])
    assert_allclose(on_tape(text, x, a=A)[0], function(A * x), rtol=1e-13)


def test_impedance():
    circuit = "R0 + R1/(1 + 1i*w*R1*C1) + R2/(1 + 1i*w*R2*C2) + A/sqrt(1i*w)"
    fit = fm.nls(f"w = 2*pi*f; re + 1i*im ~ {circuit}", shared("fields/impedance.csv"))
    found = [fit.coef["R0"], fit.tidy()["std_error"][0], fit.coef["A"], fit.rss]
    assert_allclose(found, [0.0165197, 0.00013214, 0.00397235, 1.483004e-5], rtol=4e-5)


def test_the_jacobian_takes_a_sign_to_be_flat():
    assert fm.jacobian("y ~ sign(log(a))*x", ["a"]) == {"a": 0}
    slope = fm.jacobian("y ~ cbrt(log(a))", ["a"])["a"].subs("a", 0.5)
    assert float(slope) == pytest.approx(2 / 3 / np.log(2) ** (2 / 3))
