"""How often a fit with no start finds the parameters, for each kind of model beyond arithmetic.

python -m benchmarks.model_kinds [a kind or part of a formula ...] [first seed] [last seed]

Each model is simulated at its true values, and fitted both from those and with no start. The
models are model-written, from memory.
"""

# ruff: noqa: E501
import itertools
import sys
import time
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import formulamodels as fm
from benchmarks.equations import agrees
from benchmarks.timing import show
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.system import outline, own_functions, python_functions

lin, geo = np.linspace, np.geomspace
DOSES = np.r_[0, geo(0.1, 100, 8)].repeat(3)


class Case(NamedTuple):
    formula: str
    truth: str
    design: dict[str, Any]
    options: dict[str, Any] = {}  # noqa: RUF012
    noise: float = 0.02


def blurred_decay(t, a, tau, t0):
    """A decay, convolved with an instrument's response."""
    pulse = np.exp(-(((t - t0) / (0.02 * np.ptp(t))) ** 2))
    return a * np.convolve(pulse / pulse.sum(), np.exp(-(t - t[0]) / tau))[: len(t)]


def template(x, shift, stretch):
    knots = lin(-4, 4, 9)
    return np.interp((x - shift) / stretch, knots, [0, 0.1, 0.5, 1, 0.7, 0.8, 0.3, 0.1, 0])


def logistic_map(t, n0, r, capacity):
    sizes = [n0]
    for _ in t[1:]:
        sizes.append(sizes[-1] + r * sizes[-1] * (1 - sizes[-1] / capacity))
    return np.array(sizes)


def python(function, truth, **design):
    arguments = ", ".join([*design, *(pair.split("=")[0] for pair in truth.split())])
    return Case(f"y ~ f({arguments})", truth, design, {"functions": {"f": function}})


# fmt: off
KINDS = {
    "special": [
        Case("y ~ A*voigt_profile(x - m, s, g) + c", "A=50 m=1200 s=3 g=2 c=1", {"x": lin(1170, 1240, 120)}),
        Case("y ~ I0*(2*j1(k*(x - m))/(k*(x - m)))^2 + c", "I0=9 k=2.3 m=0.41 c=0.2", {"x": lin(-5, 5, 120)}),
        Case("y ~ I0*sinc((x - m)/w)^2", "I0=400 m=0.002 w=0.004", {"x": lin(-0.02, 0.02, 101)}),
        Case("y ~ A*j0(w*t)*exp(-t/T)", "A=0.25 w=7 T=5", {"t": lin(0, 10, 150)}),
        Case("y ~ A*besselJ(k*r, 2)", "A=3 k=0.8", {"r": lin(0.5, 40, 80)}),
        Case("y ~ K*lambertw(S0/K*exp((S0 - V*t)/K))", "K=20 S0=100 V=3", {"t": lin(0, 70, 25)}),
        Case("y ~ n/R*wrightomega(log(R/n) + l + v/n)", "n=0.045 R=4 l=-18", {"v": lin(0.4, 1.1, 30)}),
        Case("y ~ Q*exp1(S/t)", "Q=0.8 S=40", {"t": geo(10, 1e5, 25)}),
        Case("y ~ A*pgamma(t, a, r)", "A=100 a=4 r=0.05", {"t": lin(5, 250, 25)}),
        Case("y ~ A*dgamma(t - t0, a, scale = s)", "A=100 t0=3 a=3.5 s=2", {"t": lin(0, 30, 60)}),
        Case("y ~ A*dbeta(x, a, b)", "A=10 a=2.5 b=6", {"x": lin(0.02, 0.98, 30)}),
        Case("y ~ A*dlnorm(x, m, s)", "A=1000 m=5 s=0.4", {"x": geo(30, 700, 30)}),
        Case("y ~ A*pweibull(t, k, l)", "A=0.9 k=2.5 l=3000", {"t": lin(200, 7000, 20)}),
        Case("y ~ A*dt((x - m)/s, df)", "A=5 m=10 s=2 df=3", {"x": lin(-10, 30, 90)}, noise=0.005),
        Case("y ~ A*erfcx(sqrt(t/tau))", "A=4 tau=0.003", {"t": geo(1e-5, 1, 20)}),
        Case("y ~ A*dawsn((x - m)/s)", "A=4 m=50 s=6", {"x": lin(10, 100, 50)}),
        Case("y ~ A*k0(r/L)", "A=30 L=250", {"r": geo(5, 900, 18)}),
        Case("y ~ T*ellipk(sin(g*a/2)^2)", "T=1.3 g=0.0175", {"a": lin(5, 160, 20)}),
        Case("y ~ M*(coth(H/a) - a/H) + c*H", "M=60 a=300 c=0.001", {"H": lin(20, 8000, 40)}),
        Case("y ~ a*(digamma(0.5 + B0/B) - log(B0/B))", "a=-0.4 B0=0.02", {"B": geo(0.002, 2, 25)}),
        Case("y ~ A*i1(k*x)/i0(k*x)", "A=2 k=0.03", {"x": lin(5, 400, 20)}),
    ],
    "loops": [
        Case("y ~ A*(T/D)^3*integral(u^4*exp(u)/expm1(u)^2, u, 0, D/T)", "A=75 D=420", {"T": geo(20, 600, 20)}),
        Case("y ~ r0 + A*(T/D)^5*integral(u^5/(expm1(u)*(1 - exp(-u))), u, 0, D/T)", "r0=0.1 A=7 D=330", {"T": lin(10, 300, 25)}, noise=0.005),
        Case("y ~ c*(1 + z)*integral(1/sqrt(m*(1 + u)^3 + 1 - m), u, 0, z)", "c=4280 m=0.3", {"z": lin(0.05, 2, 25)}),
        Case("y ~ A*integral(exp(-k*t)*dlnorm(k, m, s), k, 0, Inf)", "A=2 m=-3 s=0.8", {"t": geo(1, 400, 20)}, noise=0.005),
        Case("y ~ integral(a*exp(-((u - m)/s)^2), u, 0, t)", "a=3 m=40 s=12", {"t": lin(2, 100, 25)}),
        Case("y ~ 1 - exp(-integral(exp(l - E/u), u, 300, T))", "l=22 E=15000", {"T": lin(500, 680, 25)}),
        Case("y ~ root(u + K*u^n - x, u, 0, x)", "K=0.3 n=1.8", {"x": geo(0.5, 100, 16)}, noise=0.005),
        Case("y ~ M*root(tanh(Tc*u/T) - u, u, 1e-6, 1.01)", "M=500 Tc=630", {"T": lin(50, 520, 20)}),
        Case("y ~ root(N0*(1 - exp(a*(h*u - 1))) - u, u, 0, N0)", "a=1.2 h=0.03", {"N0": geo(2, 150, 15)}),
        Case("y ~ root(u/E + (u/K)^(1/n) - e, u, 0, 2000)", "E=200000 K=900 n=0.15", {"e": geo(2e-4, 0.05, 20)}, noise=0.005),
        Case("y ~ root(exp(l)*expm1((V - u*R)/n) - u, u, -1e-6, 10)", "l=-18 R=3 n=0.045", {"V": lin(0.5, 1.1, 25)}),
        Case("y ~ M*(1 - 6/pi^2*sum(exp(-j^2*k*t)/j^2, j, 1, 40))", "M=12 k=0.002", {"t": geo(5, 3000, 18)}),
        Case("y ~ A*sum(dnorm(x, m + j*d, s)*l^j/factorial(j), j, 0, 8)", "A=100 m=20 d=15 s=3 l=1.6", {"x": lin(0, 130, 200)}),
        Case("y ~ A*sum(sin((2*j - 1)*w*t)/(2*j - 1), j, 1, 5)", "A=2 w=1.3", {"t": lin(0, 20, 200)}),
    ],
    "complex": [
        Case("y ~ R0 + R1/(1 + 1i*w*R1*C1)", "R0=20 R1=250 C1=2e-5", {"w": geo(1, 1e5, 30)}),
        Case("y ~ R0 + R1/(1 + R1*Q*(1i*w)^n)", "R0=20 R1=2500 Q=2e-6 n=0.85", {"w": geo(1, 1e6, 30)}),
        Case("y ~ R0 + 1/(1i*w*C + 1/(R1 + A/sqrt(1i*w)))", "R0=10 C=1e-5 R1=100 A=60", {"w": geo(0.1, 1e5, 40)}),
        Case("y ~ R0 + R1/(1 + 1i*w*R1*C1) + R2/(1 + 1i*w*R2*C2)", "R0=5 R1=30 C1=1e-6 R2=90 C2=1e-3", {"w": geo(0.1, 1e6, 40)}),
        Case("y ~ R0 + 1i*w*L + R*tanh(sqrt(1i*w*T))/sqrt(1i*w*T)", "R0=0.1 L=1e-6 R=0.4 T=2", {"w": geo(0.01, 1e5, 40)}),
        Case("y ~ e + d/(1 + (1i*w*T)^a)^b", "e=3 d=40 T=1e-4 a=0.8 b=0.6", {"w": geo(10, 1e8, 40)}, noise=0.01),
        Case("y ~ a*exp(1i*p)*(1 - (Q/Qc)/(1 + 2i*Q*(f/f0 - 1)))", "a=0.3 p=0.7 Q=8000 Qc=12000 f0=6e9", {"f": lin(5.997e9, 6.003e9, 100)}),
        Case("y ~ A*exp(1i*(w*t + p) - t/T)", "A=5 w=31 p=0.4 T=1.5", {"t": lin(0, 4, 200)}),
        Case("y ~ e + F/(w0^2 - w^2 - 1i*g*w)", "e=2 F=4e5 w0=520 g=25", {"w": lin(300, 800, 80)}),
        Case("y ~ Mod(K/(1 + 2i*z*w/w0 - (w/w0)^2))", "K=2 z=0.1 w0=300", {"w": geo(20, 3000, 50)}),
    ],
    "responses": [
        Case("a ~ A*exp(-k*t); b ~ A*k/(h - k)*(exp(-k*t) - exp(-h*t))", "A=100 k=0.1 h=0.03", {"t": lin(0, 90, 15)}),
        Case("u = w*T; a ~ G*u^2/(1 + u^2); b ~ G*u/(1 + u^2) + e*w", "G=1e5 T=0.2 e=50", {"w": geo(0.1, 300, 20)}),
        Case("a ~ x0 + R*cos(w*t + p); b ~ y0 + R*sin(w*t + p)", "x0=3 R=2 w=1.7 p=0.5 y0=-40", {"t": lin(0, 15, 50)}),
        Case("n = K/(1 + exp(r*(m - t))); a ~ n; b ~ S - n/Y", "K=5 r=0.4 m=14 S=20000 Y=3e-4", {"t": lin(0, 30, 16)}),
        Case("a ~ gaussian(x, A, m, s); b ~ lorentzian(x, B, m, g) + c", "A=1e4 m=532 s=2 B=0.01 g=3 c=0.001", {"x": lin(515, 550, 60)}),
        Case("f = 1/(1 + 10^(pK - x)); a ~ a0 + a1*f; b ~ b0 + b1*f; c ~ c0 + c1*f", "pK=6.8 a0=8 a1=-1 b0=120 b1=3 c0=0.1 c1=0.4", {"x": lin(4, 10, 13)}),
    ],
    "curves": [
        *(Case(f"y ~ {name}(x, b, c, d, e)", f"b={b} c=5 d=90 e=4", {"x": DOSES}) for name in ("LL.4", "W1.4", "W2.4") for b in (1.5, -1.2)),
        Case("y ~ LL.3(x, b, d, e)", "b=2 d=8 e=3", {"x": DOSES}),
        Case("y ~ LL.5(x, b, c, d, e, f)", "b=2 c=1 d=8 e=2 f=0.5", {"x": DOSES}, noise=0.005),
        Case("y ~ BC.5(x, b, c, d, e, f)", "b=2 c=1 d=8 e=2 f=4", {"x": DOSES}),
        Case("y ~ SSfpl(x, A, B, m, s)", "A=9 B=1 m=5 s=0.8", {"x": lin(0, 10, 20)}),
        Case("y ~ SSweibull(x, A, D, l, p)", "A=160 D=110 l=-6 p=2.6", {"x": lin(2, 21, 14)}),
        Case("y ~ c + gaussian(x, A, m, s)", "c=5 A=-3 m=656.3 s=0.4", {"x": lin(650, 662, 120)}),
        Case("y ~ voigt(x, A, m, s, g) + voigt(x, B, n, s, h)", "A=9 m=284.6 s=0.4 g=0.2 B=4 n=286.4 h=0.3", {"x": lin(281, 291, 150)}, noise=0.01),
        Case("y ~ pvoigt(x, A, m, w, f) + c + d*x", "A=90 m=28.4 w=0.2 f=0.4 c=50 d=1", {"x": lin(27, 30, 150)}),
        Case("y ~ " + " + ".join(f"lorentzian(x, A{j}, m{j}, g{j})" for j in range(4)), " ".join(f"A{j}={3 + j % 2} m{j}={100 + 60*j} g{j}={8 + j}" for j in range(4)), {"x": lin(0, 400, 300)}),
    ],
    "python": [
        python(lambda x, a, k, c: a * np.exp(-k * x) + c, "a=2500 k=0.004 c=300", x=lin(0, 1000, 30)),
        python(lambda x, v, k: v * x / (k + x), "v=3e-6 k=2e-4", x=geo(1e-5, 3e-3, 12)),
        python(lambda x, a, m, s: a * np.exp(-(((x - m) / s) ** 2)), "a=80 m=1520 s=6", x=lin(1480, 1580, 80)),
        python(lambda x, a, m, s, c: c + a * special.expit((x - m) / s), "a=40 m=-35 s=6 c=2", x=lin(-90, 30, 25)),
        python(lambda x, a, w, p: a * np.sin(w * x + p), "a=3 w=0.21 p=0.6", x=lin(0, 200, 100)),
        python(lambda x, a, b: a * x**b, "a=0.01 b=3.1", x=lin(10, 90, 20)),
        python(lambda T, a, e: a * np.exp(-e / T), "a=1e9 e=7000", T=lin(290, 350, 12)),
        python(blurred_decay, "a=5000 tau=3e-9 t0=4e-9", t=lin(0, 25e-9, 200)),
        python(logistic_map, "n0=10 r=0.4 K=900", t=np.arange(30.0)),
        Case("y ~ c + A*f(x, m, s)", "c=10 A=300 m=55000 s=12", {"x": lin(54900, 55120, 90)}, {"functions": {"f": template}}),
        Case("y ~ A*f((x - m)/s)", "A=3 m=0.4 s=0.05", {"x": lin(0, 1, 60)}, {"functions": {"f": special.erfc}}),
    ],
    "submodels": [
        Case("y ~ (V + dV*z)*x/(K + dK*z + x)", "V=200 dV=-50 K=0.06 dK=0.02", {"x": geo(0.01, 1, 8), "z": [0, 1, 2]}, {"formula": "y ~ V*x/(K + x)", "submodels": {"V": "~ z", "K": "~ z"}}),
        Case("y ~ A/(1 + exp((m + dm*z - x)/s))", "A=20 m=150 dm=-4 s=8", {"x": lin(20, 120, 14), "z": [15, 20, 25]}, {"formula": "y ~ A/(1 + exp((m - x)/s))", "submodels": {"m": "~ z"}}),
        Case("y ~ 9*exp(-exp(-3 + z/2)*x) + c", "c=1", {"x": lin(0, 40, 12), "z": [0, 1, 2, 3]}, {"formula": "y ~ a*exp(-exp(l)*x) + c", "submodels": {"l": "~ factor(z)"}}),
        Case("y ~ LL.4(x, 1.5 + z/3, 5, d, 2 + 4*z)", "d=90", {"x": DOSES, "z": [0, 1, 2]}, {"formula": "y ~ LL.4(x, b, c, d, e)", "submodels": {"b": "~ factor(z)", "e": "~ factor(z)"}}),
        Case("y ~ gaussian(x, A, 52, 1.5) + (x/40)^3 - x/9", "A=9", {"x": lin(0, 100, 300)}, {"formula": "y ~ gaussian(x, A, m, s) + bg", "submodels": {"bg": "~ bs(x, df = 6)"}}),
    ],
    "families": [
        Case("y ~ LL.2(x, b, e)", "b=-2 e=4", {"x": DOSES}, {"family": "binomial"}),
        Case("y ~ c + (1 - c)*pnorm(a + b*log(x))", "c=0.1 a=-2 b=1.5", {"x": DOSES[3:]}, {"family": "binomial"}),
        Case("y ~ 0.5 + (0.5 - l)*pweibull(x, k, s)", "l=0.04 k=3 s=0.1", {"x": geo(0.02, 0.5, 24)}, {"family": "binomial"}),
        Case("y ~ c + gaussian(x, A, m, s)", "c=1.5 A=150 m=662 s=5", {"x": lin(600, 720, 121)}, {"family": "poisson"}),
        Case("y ~ A*exp(-t/T) + B*exp(-t/U) + c", "A=3000 T=1 B=300 U=8 c=0.5", {"t": lin(0, 70, 200)}, {"family": "poisson"}),
        Case("y ~ LL.3(x, b, d, e)", "b=2 d=30 e=5", {"x": DOSES}, {"family": "poisson"}),
        Case("y ~ A/(1 + (f/fc)^2) + c", "A=100 fc=500 c=0.1", {"f": geo(10, 1e5, 200)}, {"family": "gamma"}),
    ],
    "errors in x": [
        Case("y ~ a*exp(-k*x) + c", "a=10 k=0.5 c=1", {"x": lin(0, 10, 30)}, {"weights_x": {"x": 4}}),
        Case("y ~ A/(1 + exp((m - x)/s))", "A=10 m=5 s=0.7", {"x": lin(0, 10, 30)}, {"weights_x": {"x": 1}}),
        Case("y ~ A*exp(-((x - m)/s)^2)", "A=10 m=5 s=1.2", {"x": lin(0, 10, 40)}, {"weights_x": {"x": 4}}),
        Case("y ~ A*sin(w*x + p)", "A=3 w=2 p=0.5", {"x": lin(0, 10, 60)}, {"weights_x": {"x": 4}}),
    ],
}
# fmt: on


def simulate(case, seed):
    """A table, and the true values that it came from."""
    random = np.random.default_rng([seed, *case.formula.encode()])
    truth = {name: float(value) for name, value in (pair.split("=") for pair in case.truth.split())}
    data = pd.DataFrame(itertools.product(*case.design.values()), columns=list(case.design))
    functions, family = case.options.get("functions"), case.options.get("family")
    values = {name: data[name].to_numpy(float) for name in data} | {"pi": np.pi, "Inf": np.inf}
    for response in outline(case.formula, own_functions(functions)).responses:
        with np.errstate(all="ignore"):
            mean = value_of(response.right, values | truth | python_functions(functions))
        sd, errors = case.noise * mean.std(), random.standard_normal((2, len(mean)))
        data[response.left.name] = {
            None: lambda m=mean, s=sd, e=errors: m + s * (e[0] + 1j * e[1] if m.dtype == complex else e[0]),
            "binomial": lambda m=mean: random.binomial(40, m) / 40,
            "poisson": lambda m=mean: random.poisson(m),
            "gamma": lambda m=mean: random.gamma(8, m / 8),
        }[family]()  # fmt: skip
    for name, weight in case.options.get("weights_x", {}).items():
        data[name] += sd / np.sqrt(weight) * errors[1]
    return data, truth


def verdict(case, seed):
    """How the fit with no start ends, and its time. None where the true values give no optimum."""
    (data, truth), options = simulate(case, seed), dict(case.options)
    formula = options.pop("formula", case.formula)
    options |= {"weights": 40} if options.get("family") == "binomial" else {}
    try:
        own = {} if "submodels" in options else options
        expected = fm.nls(case.formula, data, truth, search=False, **own)
    except fm.FitError:
        return None
    began = time.perf_counter()
    try:
        fit = fm.nls(formula, data, parameters=None if own != options else list(truth), **options)
    except fm.FitError:
        return "refused", time.perf_counter() - began
    seconds = time.perf_counter() - began
    if "submodels" in options:  # its coefficients are others, and it has at least as many
        return "meant" if fit.rss < 1.01 * expected.rss else "missed", seconds
    if agrees(fit.coef, expected, []):
        return "meant", seconds
    return "as good" if fit.loglik > expected.loglik - 1e-4 else "missed", seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    words = [word for word in sys.argv[1:] if not word.isdigit()]
    seeds = range(*[int(word) for word in sys.argv[1:] if word.isdigit()] or (100, 103))
    print("| Kind | Gave the parameters meant | Others, as good | Did not | Median time | Most |")
    for kind, cases in KINDS.items():
        counts, times = Counter(), []
        for case, seed in itertools.product(cases, seeds):
            is_chosen = not words or any(word == kind or word in case.formula for word in words)
            if is_chosen and (ending := verdict(case, seed)):
                counts[ending[0]] += 1
                times.append(ending[1])
                if ending[0] != "meant":
                    print(f"  {case.formula}, seed {seed}: {ending[0]}", file=sys.stderr)
        if times:
            print(
                f"| {kind} | {counts['meant']} of {len(times)} | {counts['as good']} | "
                f"{counts['missed'] + counts['refused']} | {show(np.median(times))} | "
                f"{show(max(times))} |",
                flush=True,
            )
