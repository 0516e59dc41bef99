"""Fit a system as SciPy's and CasADi's users do: an integrator under `least_squares`.

Both get the right sides as generated code, and are set up before the clock starts.
"""

import functools
import itertools
import math
from typing import NamedTuple

import casadi
import numpy as np
from scipy import integrate, optimize

from formulamodels.formula.printer import show
from formulamodels.formula.system import outline
from formulamodels.formula.tree import Call, Name, names_in, rewrite, walk


class Experiment(NamedTuple):
    """One experiment's sorted times, with each row's place among them, and its doses by time."""

    constants: list
    times: np.ndarray
    places: np.ndarray
    doses: np.ndarray
    knots: list
    observed: np.ndarray


class Peer:
    """A problem of `ode.json`, as Python functions of the time, states, parameters and columns."""

    def __init__(self, problem, table):
        self.system = system = outline(problem["formula"])
        self.time, self.start = problem["time"], problem["start"]
        limits = [problem.get("bounds", {}).get(name, [None, None]) for name in self.start]
        self.bounds = np.nan_to_num(np.array(limits, float).T, nan=[[-np.inf], [np.inf]])
        rights = [s.derivative for s in system.states] + [s.initial for s in system.states]
        calls = (node for right in rights for node in walk(right) if isinstance(node, Call))
        self.signals = [call.arguments[0].name for call in calls if call.function == "linear"]
        rights += [response.right for response in system.responses]
        others = {self.time, *self.signals, *(state.name for state in system.states)}
        self.columns = [name for name in names_in(*rights) if name in table and name not in others]
        groups = table.groupby(problem["experiment"] or (lambda _: 0))
        self.experiments = [self.experiment(rows) for _, rows in groups]

    def experiment(self, rows):
        rows, origin = rows.sort_values(self.time, kind="stable"), self.system.initial_time.value
        times, places = np.unique([origin, *rows[self.time]], return_inverse=True)
        doses = np.zeros((len(times), len(self.system.states)))
        for state, statement in enumerate(self.system.states):
            for amount in statement.increments:
                np.add.at(doses[:, state], places[1:], rows[amount.name].fillna(0))
        knots = [rows[[self.time, name]].dropna().to_numpy().T.copy() for name in self.signals]
        lefts = [rows.eval(show(response.left)) for response in self.system.responses]
        constants = rows[self.columns].iloc[0].tolist()
        return Experiment(constants, times, places[1:], doses, knots, np.array(lefts))

    def function(self, trees, library):
        def as_python(node):
            if isinstance(node, Call) and node.function == "linear":
                return Name(f"signals_{self.signals.index(node.arguments[0].name)}")
            return None

        states = [state.name for state in self.system.states]
        signals = [f"signals_{k}" for k in range(len(self.signals))]
        results = ", ".join(show(rewrite(tree, as_python)).replace("^", "**") for tree in trees)
        source = f"""def function({self.time}, states, values, signals=()):
            {", ".join(states)}, = states
            {", ".join([*self.start, *self.columns])}, = values
            [{", ".join(signals)}] = signals
            return [{results}]"""
        space = {name: getattr(library, name) for name in ("exp", "log", "sin")}
        exec(source, space)
        return space["function"]

    def functions(self, library, for_responses):
        states, responses = self.system.states, self.system.responses
        return (
            self.function([state.derivative for state in states], library),
            self.function([state.initial for state in states], library),
            self.function([response.right for response in responses], for_responses),
        )

    def least_squares(self, residuals, **options):
        start = list(self.start.values())
        with np.errstate(all="ignore"):
            fit = optimize.least_squares(residuals, start, bounds=self.bounds, **options)
        return 2 * fit.cost


def segments(experiment):
    """The first and last place of each stretch of times between doses."""
    last = len(experiment.times) - 1
    edges = sorted({0, *np.flatnonzero(experiment.doses.any(axis=1)).tolist(), last})
    return list(itertools.pairwise(edges))


def odeint_residuals(peer, tolerance):
    """LSODA on a right side of plain floats. Gives the function from parameters to residuals."""
    slopes, initials, responses = peer.functions(math, np)
    zeros = [0.0] * len(peer.system.states)
    stretches = [segments(experiment) for experiment in peer.experiments]

    def right_side(states, time, values, knots):
        signals = [np.interp(time, *each) for each in knots] if knots else ()
        return slopes(time, states.tolist(), values, signals)

    def residuals(point):
        parts = []
        for experiment, own in zip(peer.experiments, stretches, strict=True):
            values, times = point.tolist() + experiment.constants, experiment.times
            path = np.empty((len(times), len(zeros)))
            path[0] = initials(times[0], zeros, values, zeros[: len(peer.signals)])
            for first, last in own:
                path[first + 1 : last + 1] = integrate.odeint(
                    right_side,
                    path[first] + experiment.doses[first],
                    times[first : last + 1],
                    (values, experiment.knots),
                    rtol=tolerance,
                    atol=tolerance / 100,
                    mxstep=5000,
                )[1:]
            places = experiment.places
            fitted = responses(times[places], path[places].T, values, zeros[: len(peer.signals)])
            parts.append((fitted - experiment.observed)[~np.isnan(experiment.observed)])
        return np.concatenate(parts)

    return residuals


def with_odeint(peer, tolerance=1e-8):
    """The Jacobian is by differences, with a step that the integrator's error does not swamp."""
    residuals = odeint_residuals(peer, tolerance)
    return functools.partial(peer.least_squares, residuals, x_scale="jac", diff_step=1e-5)


def with_casadi(peer, tolerance=1e-8):
    """CVODES with forward sensitivities, as one CasADi function of the parameters."""
    slopes, initials, responses = peer.functions(casadi, casadi)
    count, unused = len(peer.system.states), [0.0] * len(peer.signals)
    time, states = casadi.SX.sym("t"), casadi.SX.sym("x", count)
    values = casadi.SX.sym("p", len(peer.start) + len(peer.columns))
    symbols = (time, casadi.vertsplit(states), casadi.vertsplit(values))
    observe = casadi.Function(
        "h", [time, states, values], [casadi.vcat(responses(*symbols, unused))]
    )
    point, parts = casadi.MX.sym("point", len(peer.start)), []
    options = {"reltol": tolerance, "abstol": tolerance / 100, "disable_internal_warnings": True}
    for experiment in peer.experiments:
        signals = [casadi.pw_lin(time, *knots) for knots in experiment.knots]
        system = {
            "t": time,
            "x": states,
            "p": values,
            "ode": casadi.vcat(slopes(*symbols, signals)),
        }
        own, times = casadi.vertcat(point, *experiment.constants), experiment.times
        path = [casadi.vcat(initials(times[0], [0.0] * count, casadi.vertsplit(own), unused))]
        for first, last in segments(experiment):
            grid = (times[first], times[first + 1 : last + 1])
            solver = casadi.integrator("f", "cvodes", system, *grid, options)
            path.append(solver(x0=path[-1][:, -1] + experiment.doses[first], p=own)["xf"])
        places = experiment.places.tolist()
        fitted = observe.map(len(places))(times[None, places], casadi.hcat(path)[:, places], own)
        observed = experiment.observed.T.ravel()
        kept = np.flatnonzero(~np.isnan(observed))
        parts.append(casadi.vec(fitted)[kept.tolist()] - observed[kept])
    stacked = casadi.vcat(parts)
    value = casadi.Function("r", [point], [stacked], {"ad_weight": 0, "ad_weight_sp": 0})
    jacobian = value.factory("j", ["i0"], ["jac:o0:i0"])

    def residuals(point):
        try:
            return value(point).full().ravel()
        except RuntimeError:  # a trial point at which CVODES gives up
            return np.full(stacked.numel(), np.inf)

    options = {"jac": lambda point: jacobian(point).full(), "x_scale": "jac"}
    return functools.partial(peer.least_squares, residuals, **options)
