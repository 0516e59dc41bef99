"""Draw start values by dimensional analysis.

In a sensible model each term of a derivative is about its state over the time scale of the data,
the terms of a sum are alike, the argument of a function is about 1, and a response's right side is
about its data. In the logarithms of the sizes of the parameters and states these conditions are
linear. Their least-squares solution is the centre of the draws. Adding noise to the conditions, and
not to the solution, keeps each draw consistent: `CL` and `V` in `CL/V` move together.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.formula.functions import LOGICAL
from formulamodels.formula.tree import Call, Name, Node, Number, walk
from formulamodels.nonlinear.ode.equations import TIME, Equations, Uses
from formulamodels.nonlinear.ode.kernels import layout
from formulamodels.nonlinear.ode.residuals import OdeResiduals
from formulamodels.nonlinear.ode.tape import Compiled
from formulamodels.nonlinear.sketch import factors_of, negated, terms_of

# How firmly a condition holds: the reciprocal of its error in the logarithm, up to a factor.
_FIRM, _USUAL, _LOOSE, _FAINT = 3.0, 1.0, 0.7, 0.03
_LOG_BASES = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


class Scales:
    """The conditions on one problem. A *form* holds a log size as a linear function of them all.

    Its entries multiply the parameters' and the states' unknowns, and the last is a constant.
    A parameter's unknown is the logarithm of its size. For one that is `logarithmic`, as `lk` is in
    `exp(lk)`, it is the parameter itself. `moments` are parameters that are times. `gains` only
    multiply or divide a response, and each has its power and that response's rows.
    """

    def __init__(self, compiled: Compiled, rows: OdeResiduals) -> None:
        equations = compiled.equations
        names = [*equations.parameters, *(state.name for state in equations.states)]
        self.count = len(equations.parameters)
        self._units = np.eye(len(names) + 1)
        self._places = {name: place for place, name in enumerate(names)}
        self._written: dict[Node, Node] = {n: node for node, n in equations.coefficients.items()}
        self._known = _typical_values(compiled, rows)
        self._forms: dict[Node, Floats | None] = {}
        self._conditions: list[Floats] = []
        self.logarithmic = np.isin(equations.parameters, list(logarithms_in(equations)))
        self.moments = np.isin(equations.parameters, list(_moments(equations)))
        self.times = rows.data[layout.TIME]

        states = self._units[self.count : -1]
        elapsed = _typical(rows.elapsed) / 2
        for state, slope, initial in zip(states, equations.slopes, equations.initials, strict=True):
            for term in terms_of(slope):
                self._relate(self._form(term), state - self._constant(elapsed), _USUAL)
            self._relate(self._form(initial), state, _USUAL)
            self._relate(state, states.mean(axis=0), _FAINT)
        for state, amount, _ in equations.doses:
            self._relate(self._form(amount), states[state], _USUAL)
        self.gains: dict[int, tuple[int, Bools]] = {}
        outside = set(equations.parameters) - equations.parameters_in(*equations.dynamics)
        for number, right in enumerate(equations.responses, compiled.first_response):
            if not (own := rows.responses == number).any():
                continue
            self._observe(right, rows.data[rows.inputs, own])
            for factor, power in factors_of(right):
                if isinstance(factor, Name) and factor.name in outside:
                    self.gains[self._places[factor.name]] = (power, own)
                    break

    def draw(self, known: Floats, spreads: Floats, random: np.random.Generator) -> Floats:
        """A row of values for each of the `spreads`. They keep those `known` that are not NaN."""
        logs = np.where(self.logarithmic, known, np.log(np.abs(known)))
        given = np.flatnonzero(np.isfinite(logs))
        pinned = _FIRM**2 * (self._units[given] - logs[given, None] * self._units[-1])
        conditions = np.vstack([*self._conditions, pinned, _FAINT**2 * self._units[:-1]])
        noise = random.standard_normal((len(conditions), len(spreads))) * spreads
        noise[np.abs(conditions[:, :-1]).max(axis=1) <= _FAINT] = 0.0
        unknowns = np.linalg.lstsq(conditions[:, :-1], noise - conditions[:, -1:], None)[0]
        unknowns = unknowns[: self.count].T
        points = np.where(self.logarithmic, unknowns, np.exp(unknowns))
        # A time is drawn from among the data's, and more often from the early ones.
        shares = random.random((len(spreads), np.count_nonzero(self.moments))) ** 2
        points[:, self.moments] = np.quantile(self.times, shares) if shares.size else shares
        return np.where(np.isnan(known), points, known).copy()

    def _constant(self, value: float) -> Floats:
        return np.asarray(math.log(abs(value)) * self._units[-1])

    def _relate(self, one: Floats | None, other: Floats | None, firmness: float) -> None:
        if one is not None and other is not None:
            self._conditions.append(firmness * (one - other))

    def _observe(self, right: Node, response: Floats) -> None:
        match right:
            case Call(function, (inner,)) if function in _LOG_BASES:
                size = _LOG_BASES[function] * np.quantile(response, 0.75) * self._units[-1]
                self._relate(self._form(inner), size, _FIRM)
            case _:
                self._relate(self._form(right), self._constant(_typical(response)), _FIRM)

    def _form(self, node: Node) -> Floats | None:
        """The log size of an expression, or None if it is zero. Notes the conditions within it."""
        if node not in self._forms:
            self._forms[node] = self._new_form(self._written.get(node, node))
        return self._forms[node]

    def _new_form(self, node: Node) -> Floats | None:
        one = self._constant(1.0)
        match node:
            case Name(name) if name in self._places:
                return np.asarray(self._units[self._places[name]])
            case Name(name):
                return self._constant(self._known.get(name, 1.0))
            case Number(value):
                return self._constant(value) if 0 < abs(value) < math.inf else None
            case Call("-" | "abs", (inner,)):
                return self._form(inner)
            case Call("*" | "/" as operator, factors):
                left, right = map(self._form, factors)
                if left is None or right is None:
                    return None
                return left + right if operator == "*" else left - right
            case Call("+", (Name(name) as level, _)) if name.startswith("`signal"):
                return self._form(level)
            case Call("+" | "pmin" | "pmax", terms) | Call("ifelse", (_, *terms)):
                return self._alike([form for form in map(self._form, terms) if form is not None])
            case Call("exp", (exponent,)):
                return self._exponential(exponent, 1.0)
            case Call("^", (Number(base), exponent)) if base > 0:
                return self._exponential(exponent, math.log(base))
            case Call("sqrt", (inner,)):
                return self._form(Call("^", (inner, Number(0.5))))
            case Call("^", (inner, exponent)):
                power = exponent.value if isinstance(exponent, Number) else 1.0
                if not isinstance(exponent, Number):
                    self._relate(self._form(exponent), one, _FIRM)
                return None if (form := self._form(inner)) is None else power * form
            case Call(function, arguments) if function not in LOGICAL:
                for argument in arguments:
                    self._relate(self._form(argument), one, _LOOSE)
        return one

    def _alike(self, forms: list[Floats]) -> Floats | None:
        """The size of a sum. Of the terms whose sizes are known, the largest stands for all."""
        known = [form for form in forms if not form[:-1].any()]
        forms = [form for form in forms if form[:-1].any()]
        forms += [max(known, key=lambda form: form[-1])] if known else []
        if len(forms) < 2:
            return forms[0] if forms else None
        mean: Floats = np.mean(forms, axis=0)
        for form in forms:
            self._relate(form, mean, _USUAL)
        return mean

    def _exponential(self, exponent: Node, log_base: float) -> Floats:
        """A term of the exponent that is a lone parameter sets the size. The others are near 1."""
        one = size = self._constant(1.0)
        for term, sign in _signed_terms(exponent):
            if isinstance(term, Name) and self._places.get(term.name, self.count) < self.count:
                size = size + sign * log_base * self._units[self._places[term.name]]
            else:
                self._relate(self._form(term), one, _USUAL)
        return size


def logarithms_in(equations: Equations) -> frozenset[str]:
    """The names that are a whole term of an exponent, as `lk` is in `exp(lk)`."""
    exponents, trees = [], [*equations.dynamics, *equations.responses]
    for node in (node for tree in trees for node in walk(tree)):
        match node:
            case Call("exp", (exponent,)) | Call("^", (Number(), exponent)):
                exponents += [term for term, _ in _signed_terms(exponent)]
    return frozenset(term.name for term in exponents if isinstance(term, Name))


def _signed_terms(node: Node) -> Iterator[tuple[Node, int]]:
    for term in terms_of(node):
        is_negative = isinstance(term, Call) and term.function == "-"
        yield (negated(term), -1) if is_negative else (term, 1)


def _moments(equations: Equations) -> Iterator[str]:
    """The parameters that are compared with the time, or subtracted from it."""
    for node in (node for state in equations.states for node in walk(state.derivative)):
        if isinstance(node, Call) and node.function in ("+", "pmin", "pmax", *LOGICAL):
            terms = [term for part in node.arguments for term, _ in _signed_terms(part)]
            names = [term for term in terms if isinstance(term, Name)]
            if len(terms) == 2 and Uses.TIME in map(equations.uses, names):
                yield from equations.parameters_in(*names)


def _typical(values: Floats) -> float:
    """The root mean square of the values that are finite and not zero, or else 1."""
    values = values[np.isfinite(values**2) & (values**2 > 0)]
    return math.sqrt(values @ values / len(values)) if len(values) else 1.0


def _typical_values(compiled: Compiled, rows: OdeResiduals) -> Mapping[str, float]:
    """The size of the time, and of each input."""
    events, first = rows.timeline.events, compiled.tape.first_input
    inputs = dict(enumerate(rows.data[layout.FIRST_INPUT : rows.inputs], first))
    inputs |= {
        r: events["value"][events["register"] == r] for r in set(events["register"].tolist())
    }
    sizes = {name: _typical(inputs[r]) for name, r in compiled.registers.items() if r in inputs}
    return sizes | {TIME.name: _typical(rows.elapsed) / 2}
