"""Special functions, complex values, `integral`, `root` and Python functions, against SciPy.

    python -m benchmarks.language [WORD]

The peer is `curve_fit`, which is faster than lmfit on all of these, from the same start. It gets
vectorised functions, and `quad` or `brentq` by row. The last table counts fits with no start.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, expm1

import numpy as np
import pandas as pd
from scipy import integrate, optimize, special

import formulamodels as fm
from benchmarks.timing import Row, best_time


@dataclass(frozen=True)
class Case:
    name: str
    right: str
    curve: Callable
    truth: dict
    span: tuple
    target: float
    is_logarithmic: bool = False
    functions: dict | None = None

    @property
    def is_complex(self):
        return "1i" in self.right and "Mod" not in self.right

    @property
    def formula(self):
        return f"{'re + 1i*im' if self.is_complex else 'y'} ~ {self.right}"


def by_row(function):
    return lambda x, *values: np.array([function(each, *values) for each in x.tolist()])


@by_row
def debye(x, D, g):
    area = integrate.quad(lambda u: u**4 * exp(-u) / expm1(-u) ** 2, 0, D / x)[0]
    return 74.8 * (x / D) ** 3 * area + g * x


@by_row
def planck(x, A, T):
    return A * integrate.quad(lambda u: u**3 * exp(-u / T) / (1 - exp(-u / T)), x, np.inf)[0]


@by_row
def glow(x, A, E, s):
    return A * exp(-E / x - exp(s) * integrate.quad(lambda u: exp(-E / u), 1, x)[0])


@by_row
def diode(x, I0, n, R):
    return optimize.brentq(lambda i: I0 * expm1((x - i * R) / n) - i, 0, 50)


@by_row
def binding(x, A, K, n):
    return A * optimize.brentq(lambda u: u + n * u / (K + u) - x, 0, x)


def randles(x, R0, R1, C, A):
    return R0 + R1 / (1 + 1j * x * R1 * C) + A / np.sqrt(1j * x)


def decay(x, A, k):
    return A * np.exp(-k * x)


def smeared(x, k, width):
    kernel = np.exp(-0.5 * (np.linspace(-3, 3, 15) / width) ** 2)
    return np.convolve(np.exp(-k * x) * (x > 1), kernel / kernel.sum(), "same")


# fmt: off
CASES = [
    Case("Voigt", "c + voigt(x, A, m, s, g)",
         lambda x, c, A, m, s, g: c + A * special.voigt_profile(x - m, s, g),
         {"c": 1, "A": 30, "m": 12, "s": 1, "g": 0.7}, (2, 20), 2),
    Case("Airy", "A*(2*j1(k*x)/(k*x))^2 + c",
         lambda x, A, k, c: A * (2 * special.j1(k * x) / (k * x)) ** 2 + c,
         {"A": 50, "k": 1.3, "c": 2}, (0.05, 9), 2),
    Case("gamma CDF", "A*pgamma(x, a, r)", lambda x, A, a, r: A * special.gammainc(a, r * x),
         {"A": 80, "a": 3.5, "r": 0.4}, (0.5, 30), 2),
    Case("erfcx", "A*erfcx(k*sqrt(x)) + c", lambda x, A, k, c: A * special.erfcx(k * x**0.5) + c,
         {"A": 9, "k": 0.8, "c": 1}, (0.01, 20), 2),
    Case("Lambert W", "K*lambertw(S/K*exp((S - V*x)/K))",
         lambda x, K, S, V: K * special.lambertw(S / K * np.exp((S - V * x) / K)).real,
         {"K": 4, "S": 10, "V": 2}, (0, 15), 2),
    Case("Theis", "Q*exp1(S/x)", lambda x, Q, S: Q * special.exp1(S / x),
         {"Q": 0.4, "S": 12}, (3, 3000), 2, True),
    Case("Bessel K", "A*besselK(x/L, 2)*x^2", lambda x, A, L: A * special.kv(2, x / L) * x**2,
         {"A": 3, "L": 2.5}, (0.2, 15), 2),
    Case("Randles", "R0 + R1/(1 + 1i*x*R1*C) + A/sqrt(1i*x)", randles,
         {"R0": 20, "R1": 100, "C": 2e-5, "A": 60}, (0.3, 1e5), 2, True),
    Case("Cole-Cole", "e + d/(1 + (1i*x*tau)^a)",
         lambda x, e, d, tau, a: e + d / (1 + (1j * x * tau) ** a),
         {"e": 3, "d": 40, "tau": 1e-3, "a": 0.8}, (1, 1e6), 2, True),
    Case("resonance", "Mod(c + A/(w^2 - x^2 + 1i*g*x))",
         lambda x, c, A, w, g: abs(c + A / (w**2 - x**2 + 1j * g * x)),
         {"c": 0.5, "A": 20, "w": 6, "g": 0.8}, (1, 12), 2),
    Case("Debye", "74.8*(x/D)^3*integral(u^4*exp(u)/expm1(u)^2, u, 0, D/x) + g*x", debye,
         {"D": 340, "g": 0.004}, (10, 500), 20),
    Case("Planck tail", "A*integral(u^3/expm1(u/T), u, x, Inf)", planck,
         {"A": 2, "T": 1.5}, (0.2, 15), 20),
    Case("glow curve", "A*exp(-E/x - exp(s)*integral(exp(-E/u), u, 1, x))", glow,
         {"A": 400, "E": 12, "s": 4}, (1.2, 5), 20),
    Case("diode", "root(I0*expm1((x - i*R)/n) - i, i, 0, 50)", diode,
         {"I0": 0.01, "n": 0.2, "R": 0.5}, (0.1, 3), 20),
    Case("binding", "A*root(u + n*u/(K + u) - x, u, 0, x)", binding,
         {"A": 3, "K": 0.8, "n": 5}, (0.2, 12), 20),
    Case("Python decay", "f(x, A, k)", decay, {"A": 20, "k": 0.5}, (0, 8), 1,
         functions={"f": decay}),
    Case("Python convolution", "c + A*f(x, k, w)", lambda x, c, A, k, w: c + A * smeared(x, k, w),
         {"c": 1, "A": 20, "k": 0.5, "w": 1.2}, (0, 8), 1, functions={"f": smeared}),
]
# fmt: on


def simulate(case, rows, rng, truth):
    x = (np.geomspace if case.is_logarithmic else np.linspace)(*case.span, rows)
    y = case.curve(x, *truth.values())
    noise = 0.01 * np.std(y) * rng.standard_normal((2, rows))
    if case.is_complex:
        return {"x": x, "re": y.real + noise[0], "im": y.imag + noise[1]}
    return {"x": x, "y": y + noise[0]}


def by_scipy(case, data, start):
    """The estimates and their standard errors."""
    if case.is_complex:
        y = np.column_stack([data["re"], data["im"]]).ravel()
        curve = lambda x, *values: case.curve(x, *values).view(float)  # noqa: E731
    else:
        y, curve = data["y"], case.curve
    coef, covariance = optimize.curve_fit(curve, np.asarray(data["x"]), y, list(start.values()))
    return coef, np.sqrt(np.diag(covariance))


def timed(case, rows):
    data = simulate(case, rows, np.random.default_rng(0), case.truth)
    start = {name: value * (1.1, 0.9)[j % 2] for j, (name, value) in enumerate(case.truth.items())}
    frames = iter(())

    def ours():
        return fm.nls(case.formula, next(frames, data), start, functions=case.functions)

    found, (coef, errors) = ours().tidy(), by_scipy(case, data, start)
    np.testing.assert_allclose((found["estimate"] - coef) / errors, 0, atol=0.02, err_msg=case.name)
    np.testing.assert_allclose(found["std_error"], errors, rtol=0.01, err_msg=case.name)
    frames = iter([pd.DataFrame(data) for _ in range(2000 if rows < 1000 else 200)])
    theirs = best_time(lambda: by_scipy(case, data, start))
    return Row(f"{case.name}, {rows} rows", best_time(ours), "curve_fit", theirs, case.target)


def solved_with_no_start(case, tries=10):
    """How often the fit is SciPy's from the true values, which vary from try to try."""
    rng, solved = np.random.default_rng(1), 0
    for _ in range(tries):
        truth = {name: value * rng.uniform(0.8, 1.2) for name, value in case.truth.items()}
        data = simulate(case, 60, rng, truth)
        coef, errors = by_scipy(case, data, truth)
        try:
            found = fm.nls(case.formula, data, functions=case.functions).coef[list(truth)]
        except fm.FitError:
            continue
        solved += bool((abs(found - coef) < 0.05 * errors).all())
    return f"| {case.name} | {solved} of {tries} |"


if __name__ == "__main__":
    cases = [case for case in CASES if all(word in case.name for word in sys.argv[1:])]
    print("| Task | Ours | Peer | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
    for case in cases:
        for rows in (50, 5000):
            print(timed(case, rows), flush=True)
    print("\n| Model | Solved with no start |\n|---|---|")
    for case in cases:
        print(solved_with_no_start(case), flush=True)
