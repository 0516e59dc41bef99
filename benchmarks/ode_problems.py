"""Differential equations beside those of `ode.json`, on example tables and simulated ones."""

import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.ode_peers import Peer, odeint_residuals
from formulamodels.formula.system import outline

# The formula, the true values, the times, the noise as a share of each response's SD, and any
# more columns: lists with a value for each experiment, or functions of the time.
SIMULATED = {
    "damped spring": (
        "x' = v; v' = a*x + b*v; x(0) = x0; v(0) = v0; y ~ x",
        {"a": -9, "b": -0.4, "x0": 2, "v0": -1}, np.linspace(0, 10, 50), 0.1,
    ),
    "cooling below zero": (
        "u' = k*(air - u); u(0) = u0; y ~ u",
        {"k": 0.03, "air": -18, "u0": 60}, np.linspace(0, 120, 20), 0.03,
    ),
    "predation, signs free": (
        "x' = x*(a + b*z); z' = z*(c + d*x); x(0) = 20; z(0) = 5; x ~ x; z ~ z",
        {"a": 1.1, "b": -0.1, "c": -0.8, "d": 0.02}, np.linspace(0, 15, 31), 0.1,
    ),
    "linear, signs free": (
        "x' = a*x + b*z; z' = c*x + d*z; x(0) = 1; z(0) = 0; x ~ x; z ~ z",
        {"a": -0.3, "b": 1.5, "c": -2, "d": -0.1}, np.linspace(0, 8, 25), 0.1,
    ),
    "competition, signs free": (
        "x' = x*(r1 + a11*x + a12*z); z' = z*(r2 + a21*x + a22*z); x(0) = 2; z(0) = 2;"
        "x ~ x; z ~ z",
        {"r1": 0.9, "a11": -0.004, "a12": -0.005, "r2": 1.1, "a21": -0.006, "a22": -0.015},
        np.arange(1.0, 22), 0.05,
    ),
    "FitzHugh-Nagumo": (
        "V' = c*(V - V^3/3 + R); R' = -(V - a + b*R)/c; V(0) = -1; R(0) = 1; V ~ V; R ~ R",
        {"a": 0.2, "b": 0.2, "c": 3}, np.linspace(0, 20, 81), 0.2,
    ),
    "van der Pol": (
        "x' = v; v' = mu*(1 - x^2)*v - w*x; x(0) = x0; v(0) = 0; y ~ x",
        {"mu": 2, "w": 1.5, "x0": 1}, np.linspace(0, 25, 80), 0.1,
    ),
    "Lorenz": (
        "x' = s*(u - x); u' = x*(r - z) - u; z' = x*u - b*z; x(0) = -8; u(0) = 7; z(0) = 27;"
        "x ~ x; z ~ z",
        {"s": 10, "r": 28, "b": 8 / 3}, np.linspace(0, 3, 60), 0.05,
    ),
    "Robertson": (
        "A' = -k1*A + k3*B*C; B' = k1*A - k3*B*C - k2*B^2; C' = k2*B^2;"
        "A(0) = 1; B(0) = 0; C(0) = 0; A ~ A; B ~ 1e4*B",
        {"k1": 0.04, "k2": 3e7, "k3": 1e4}, np.geomspace(1e-3, 1e4, 25), 0.03,
    ),
    "SEIR": (
        "S' = -b*S*I/1e6; E' = b*S*I/1e6 - E/5; I' = E/5 - g*I; S(0) = 1e6; E(0) = 0; I(0) = I0;"
        "y ~ p*E/5",
        {"b": 0.6, "g": 0.2, "I0": 20, "p": 0.1}, np.arange(0.0, 150, 3), 0.02,
    ),
    "viral load": (
        "T' = -b*T*V; I' = b*T*V - d*I; V' = p*I - 3*V; T(0) = 4e8; I(0) = 0; V(0) = V0;"
        "y ~ log(V)",
        {"b": 3e-5, "d": 1.5, "p": 0.012, "V0": 0.1}, np.linspace(0.5, 8, 16), 0.05,
    ),
    "saturable elimination": (
        "G' = -ka*G; A' = ka*G - Vm*A/V/(Km + A/V); G(0) = dose; A(0) = 0; y ~ A/V",
        {"ka": 1.2, "Vm": 25, "V": 40, "Km": 3}, np.geomspace(0.25, 48, 12), 0.03,
        {"dose": [100, 300, 900]},
    ),
    "two compartments, in logarithms": (
        "A' = -(exp(lk) + exp(l12))*A + exp(l21)*B; B' = exp(l12)*A - exp(l21)*B;"
        "A(0) = 500; B(0) = 0; y ~ log(A/exp(lV))",
        {"lk": -4, "l12": -3, "l21": -4.2, "lV": 2}, np.geomspace(2, 600, 14), 0.03,
    ),
    "absorption with a lag": (
        "G' = -ka*G*(t > lag); A' = ka*G*(t > lag) - k*A; G(0) = 250; A(0) = 0; y ~ A/V",
        {"ka": 0.9, "lag": 0.65, "k": 0.15, "V": 60}, np.geomspace(0.3, 24, 16), 0.03,
    ),
    "indirect response": (
        "C' = -0.3*C; R' = kin*(1 - Imax*C^n/(IC^n + C^n)) - kout*R; C(0) = dose; R(0) = kin/kout;"
        "y ~ R",
        {"kin": 9, "Imax": 0.8, "n": 1.7, "IC": 4, "kout": 0.2}, np.linspace(0, 48, 17), 0.05,
        {"dose": [5, 30, 200]},
    ),
    "fermentation": (
        "X' = mu*S/(K + S)*X; S' = -mu*S/(K + S)*X/Y; P' = a*mu*S/(K + S)*X + b*X;"
        "X(0) = X0; S(0) = 50; P(0) = 0; X ~ X; S ~ S; P ~ P",
        {"mu": 0.4, "K": 8, "Y": 0.3, "a": 0.7, "b": -0.02, "X0": 0.1},
        np.linspace(0, 30, 21), 0.03,
    ),
    "Arrhenius": (
        "A' = -exp(a - E/8.314*(1/T - 1/330))*A^n; A(0) = 2; y ~ A",
        {"a": -6, "E": 7e4, "n": 1.5}, np.linspace(60, 1800, 10), 0.03, {"T": [310, 330, 350]},
    ),
    "enzyme": (
        "S' = -k1*S*(0.5 - C) + k2*C; C' = k1*S*(0.5 - C) - (k2 + k3)*C; P' = k3*C;"
        "S(0) = S0; C(0) = 0; P(0) = 0; P ~ P; C ~ C",
        {"k1": 30, "k2": 20, "k3": 0.6}, np.geomspace(0.004, 30, 15), 0.02, {"S0": [0.5, 2, 6]},
    ),
    "seasonal forcing": (
        "u' = k*(m + a*sin(2*3.14159265*t/365 + p) - u); u(0) = 5; y ~ u",
        {"k": 0.02, "m": -2, "a": 15, "p": -1.5}, np.arange(0.0, 900, 20), 0.1,
    ),
    "Brusselator": (
        "x' = a - (b + 1)*x + c*x^2*z; z' = b*x - c*x^2*z; x(0) = 1; z(0) = 1; y ~ x",
        {"a": 1, "b": 3, "c": 1}, np.linspace(0, 30, 90), 0.1,
    ),
    "repeated oral doses": (
        "G' = -ka*G; A' = ka*G - (CL + Q)/V*A + Q/V2*B; B' = Q/V*A - Q/V2*B;"
        "G(0) = 0; A(0) = 0; B(0) = 0; G += dose; y ~ A/V",
        {"ka": 1.6, "CL": 4, "Q": 9, "V": 30, "V2": 120}, np.arange(0, 96, 0.75), 0.01,
        {"dose": lambda t: np.where((t % 12 == 0) & (t < 50), 200, np.nan)},
    ),
    "infusion": (
        "A' = rate*(t < 2) - (k + k12 + k13)*A + k21*B + k31*C; B' = k12*A - k21*B;"
        "C' = k13*A - k31*C; A(0) = 0; B(0) = 0; C(0) = 0; y ~ log(A/V)",
        {"k": 0.5, "k12": 1.5, "k13": 0.3, "k21": 1, "k31": 0.04, "V": 5},
        np.r_[0.1, 0.3, 1, 2 + np.geomspace(0.05, 150, 20)], 0.005, {"rate": [50, 200]},
    ),
    "heated house": (
        "u' = (w - u)/a + h*linear(power); w' = (u - w)/b + (out - w)/c; u(0) = 15; w(0) = w0;"
        "y ~ u",
        {"a": 2000, "h": 2e-6, "b": 3e4, "c": 6e4, "out": -6, "w0": 12},
        np.arange(0.0, 2e5, 1500), 0.02,
        {"power": lambda t: 2500 * (np.sin(t / 9000) + np.sin(t / 2300) > 0)},
    ),
    "methanol": (
        "d = (k2 + k5)*x + z; x' = -(2*k2 - k1*z/d + k3 + k4)*x; z' = k1*x*(k2*x - z)/d + k3*x;"
        "w' = k1*x*(z + k5*x)/d + k4*x; x(0) = 1; z(0) = 0; w(0) = 0; x ~ x; z ~ z; w ~ w",
        {"k1": 2.7, "k2": 1.6, "k3": 1.1, "k4": 0.9, "k5": 0.5}, np.linspace(0.02, 1.1, 17), 0.003,
    ),
    "plague": (
        "S' = -b*S*I; I' = b*S*I - g*I; R' = g*I; S(0) = N; I(0) = I0; R(0) = 0; y ~ R; I ~ I",
        {"b": 1.8e-4, "g": 0.09, "N": 900, "I0": 3}, np.arange(0.0, 180, 10), 0.05,
    ),
    "HIV decay": (
        "I' = c*d*V0*W - d*I; W' = -c*W; V' = I - c*V; I(0) = c*V0; W(0) = 1; V(0) = 0;"
        "y ~ log(V + V0*W)",
        {"c": 3, "d": 0.5, "V0": 2e6}, np.geomspace(0.08, 7, 16), 0.01,
    ),
    "transfection": (
        "M' = -d*M*(t > t0); P' = k*M*(t > t0) - b*P; M(0) = 1; P(0) = 0; y ~ log(P + off)",
        {"d": 0.25, "t0": 2.3, "k": 90, "b": 0.03, "off": 8}, np.linspace(0, 30, 90), 0.02,
    ),
    "repressilator": (
        "x' = a/(1 + z^n) - g*x; u' = a/(1 + x^n) - g*u; z' = a/(1 + u^n) - g*z;"
        "x(0) = 1; u(0) = 3; z(0) = 0.5; x ~ x; z ~ z",
        {"a": 0.4, "n": 3.5, "g": 0.05}, np.linspace(0, 400, 60), 0.1,
    ),
    "rotifers": (
        "x' = r*x*(1 - x/K) - a*x*z/(h + x); z' = e*a*x*z/(h + x) - m*z; x(0) = 4e5; z(0) = 8;"
        "x ~ log(x); z ~ log(z)",
        {"r": 1.1, "K": 1.5e6, "a": 4e4, "h": 4e5, "e": 2e-5, "m": 0.3}, np.arange(0.0, 50), 0.1,
    ),
    "pendulum": (
        "x' = v; v' = -w*sin(x) - c*v; x(0) = x0; v(0) = 0; y ~ x + bias",
        {"w": 16, "c": 0.15, "x0": -2, "bias": 0.1}, np.linspace(0, 12, 150), 0.05,
    ),
    "falling with drag": (
        "h' = v; v' = g + c*v^2; h(0) = h0; v(0) = 0; y ~ h",
        {"g": -9.8, "c": 0.004, "h0": 3000}, np.linspace(0, 40, 25), 0.003,
    ),
    "binding": (
        "B' = kon*L*(t < 180)*(Bmax - B) - koff*B; B(0) = 0; y ~ B + drift*t",
        {"kon": 3e5, "Bmax": 80, "koff": 4e-3, "drift": -0.002}, np.arange(0.0, 600, 10), 0.03,
        {"L": [3e-9, 1e-8, 3e-8, 1e-7]},
    ),
    "tumour": (
        "C' = -0.8*C; X' = g*X/(1 + (g*(X + Y + Z)/l)^4)^0.25 - k*C*X; Y' = k*C*X - d*Y;"
        "Z' = d*(Y - Z); C(0) = 0; X(0) = X0; Y(0) = 0; Z(0) = 0; C += dose; y ~ X + Y + Z",
        {"g": 0.3, "l": 0.6, "k": 0.02, "d": 0.7, "X0": 0.04}, np.arange(0.0, 36), 0.005,
        {"dose": lambda t: np.where(t.isin([12, 16, 20]), 30, np.nan)},
    ),
    "metabolites": (
        "P' = -(k1 + k2 + k0)*P; M' = k1*P - k3*M; N' = k2*P + f*k3*M - k4*N;"
        "P(0) = P0; M(0) = 0; N(0) = 0; P ~ P; M ~ M; N ~ N",
        {"k1": 0.05, "k2": 0.01, "k0": 0.02, "k3": 0.03, "f": 0.6, "k4": 0.004, "P0": 100},
        np.array([0.0, 1, 3, 7, 14, 21, 35, 50, 75, 100, 120]), 0.03,
    ),
}  # fmt: skip

# The formula, the example table, and its columns of time and experiment.
REAL = {
    "Indometh": (
        "A' = -(k + k12)*A + k21*B; B' = k12*A - k21*B; A(0) = A0; B(0) = 0; log(conc) ~ log(A)",
        "Indometh", "time", "Subject",
    ),
    "BOD": ("L' = k*(L - top); L(0) = 0; demand ~ L", "BOD", "Time", None),
    "wtloss": ("W' = a + b*W; W(0) = W0; Weight ~ W", "wtloss", "Days", None),
    "Orange": ("C' = r*C + q*C^2; C(0) = C0; circumference ~ C", "Orange", "age", "Tree"),
    "Loblolly": ("H' = k*(top - H); H(0) = H0; height ~ H", "Loblolly", "age", "Seed"),
    "ChickWeight": (
        "W' = g*W; g' = c*g; W(0) = W0; g(0) = g0; log(weight) ~ log(W)",
        "ChickWeight", "Time", "Chick",
    ),
    "Soybean": (
        "W' = r*W*(1 - (W/K)^n); W(14) = W0; log(weight) ~ log(W)", "Soybean", "Time", "Plot",
    ),
    "Ovary": (
        "x' = v; v' = a*(x - m); x(-0.2) = x0; v(-0.2) = v0; follicles ~ x",
        "Ovary", "Time", "Mare",
    ),
    "Theoph": (
        "G' = -exp(lka)*G; A' = exp(lka)*G - exp(lke)*A; G(0) = Dose*Wt; A(0) = 0;"
        "conc ~ A/(V*(Wt/70)^b)",
        "Theoph", "Time", "Subject",
    ),
}  # fmt: skip
BEST = {
    "Indometh": {"k": 0.9, "k12": 0.61, "k21": 0.34, "A0": 2.7},
    "BOD": {"k": -0.53, "top": 19},
    "wtloss": {"a": 0.4, "b": -0.0049, "W0": 184},
    "Orange": {"r": 0.0028, "q": -1.5e-5, "C0": 22},
    "Loblolly": {"k": 0.039, "top": 102, "H0": -8.5},
    "ChickWeight": {"c": -0.04, "W0": 40, "g0": 0.12},
    "Soybean": {"r": 0.19, "K": 20, "n": 0.39, "W0": 0.088},
    "Ovary": {"a": -34, "m": 12, "x0": 14, "v0": -16},
    "Theoph": {"lka": 0.43, "lke": -2.5, "V": 33, "b": 0.3},
}


def real(name):
    """A problem in the form of `ode.json`, whose `start` is near the best fit, and its table."""
    formula, table, time, experiment = REAL[name]
    problem = {"formula": formula, "time": time, "experiment": experiment}
    return problem | {"start": BEST[name]}, fm.datasets.load(table)


def simulated(name, seed):
    """A problem whose `start` is the truth, and a table from SciPy's `odeint` with noise."""
    formula, truth, times, noise, *columns = SIMULATED[name]
    columns = columns[0] if columns else {}
    lists = {key: values for key, values in columns.items() if not callable(values)}
    design = pd.DataFrame(lists, index=None if lists else [0])
    table = design.rename_axis("run").reset_index().merge(pd.Series(times, name="t"), how="cross")
    table = table.assign(**{key: f(table.t) for key, f in columns.items() if callable(f)})
    responses = [response.left.name for response in outline(formula).responses]
    problem = {"formula": formula, "time": "t", "experiment": "run", "start": truth}
    residuals = odeint_residuals(
        Peer(problem, table.assign(**dict.fromkeys(responses, 0.0))), 1e-10
    )
    exact = residuals(np.array([*truth.values()], float)).reshape(len(design), len(responses), -1)
    random = np.random.default_rng(seed)
    for response, values in zip(responses, exact.swapaxes(0, 1), strict=True):
        table[response] = random.normal(values.ravel(), noise * values.std())
    return problem, table
