"""A system of differential equations as a nonlinear model."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import as_factor, as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import DataError
from formulamodels.formula.tree import Call, Name, Node, names_in
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.ode.equations import Equations
from formulamodels.nonlinear.ode.experiments import Experiments, Needs, read_experiments
from formulamodels.nonlinear.ode.residuals import OdeResiduals
from formulamodels.nonlinear.ode.search import SystemStructure
from formulamodels.nonlinear.ode.tape import Compiled, compile_system
from formulamodels.nonlinear.ode.timeline import build_timeline
from formulamodels.nonlinear.residuals import Cells
from formulamodels.nonlinear.responses import RESPONSE
from formulamodels.nonlinear.roles import Roles
from formulamodels.nonlinear.structure import Structure
from formulamodels.nonlinear.submodels import hidden_column, with_design_columns

EXPERIMENT_COLUMN = ".experiment"  # hidden: in the rows of a fit, the number of their experiment


class Timing(NamedTuple):
    """The column of times, those that tell experiments apart, and those constant within one.

    `modelled` are the parameters of the rates that have submodels.
    """

    time: str
    keys: tuple[str, ...]
    covariates: tuple[str, ...]
    modelled: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class OdeModel(NonlinearModel):
    """The `Model` of a formula with states.

    A row's value depends on the doses and inputs in other rows. For the rows of the fit these are
    in `experiments`. For new rows they are read from their own table, as far as it has the columns.
    A fit that was loaded from a file has no `experiments`.
    """

    timing: Timing
    experiments: Experiments | None = None

    @property
    def compiled(self) -> Compiled:
        """The system with its responses."""
        return _compiled(self.frozen, self.timing.time, None)

    @property
    def structure(self) -> Structure:
        """The multistart is told nothing of the form, and is given a search that knows it."""
        return _structure(self.frozen, self.timing.time)

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The user's columns that the right sides read, in any row."""
        needs = self.needs(self.compiled)
        return (*self.roles.variables, *needs.covariates, *needs.record_columns)

    @property
    def timing_columns(self) -> tuple[str, ...]:
        """The column of times, and then those that tell experiments apart."""
        return (self.timing.time, *self.timing.keys)

    @property
    def linear(self) -> list[int]:
        """No parameter is treated as linear."""
        return []

    @property
    def breakpoints(self) -> list[int]:
        """None: a switch moves the solution continuously, and has its derivative."""
        return []

    def needs(self, compiled: Compiled) -> Needs:
        """What must be read of each experiment."""
        equations, (time, keys, covariates, modelled) = compiled.equations, self.timing
        records = [signal.arguments for signal in equations.signals if isinstance(signal, Call)]
        records += [tuple(dose.inputs) for dose in equations.doses]
        designs = {name: self.designs[name] for name in modelled}
        return Needs(time, keys, covariates, tuple(records), designs)

    def plain_residuals(self, table: ModelFrame, more: Sequence[Floats] = ()) -> OdeResiduals:
        """The model on a table's rows, with the events of their experiments."""
        has_several = len(self.roles.responses) > 1
        responses = as_factor(table.columns[RESPONSE]).codes if has_several else 0
        return self._residuals(self.compiled, table, responses, more)

    def check_defined(self, table: ModelFrame) -> None:
        """Refuse rows before the initial time."""
        _, numbers, origins = self._experiments_of(self.compiled, table)
        times = as_numbers(self.timing.time, table.columns[self.timing.time])
        if (is_early := times < origins[numbers]).any():
            origin = origins[numbers[is_early][0]]
            raise DataError(
                f"`{self.timing.time}` is before the initial time, {origin:g}, in "
                f"{table.rows_where(is_early)}. Give the initial values at an earlier time, or "
                "leave the rows out."
            )

    def mean_by_row(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value where each row has its own row of `coef`."""
        points = np.tile(self.bounds[0], (len(table), 1))
        points[:, self.layout.places] = coef
        rows = np.arange(len(table))[:, None]
        places = rows * points.shape[1] + self.places_by_row(table)
        each = replace(self.plain_residuals(table), cells=Cells(rows + np.arange(2), places))
        return np.asarray(each.evaluate(points.ravel())[0])

    def components(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """The value in each row of each term, named part and state, but for the parts of doses."""
        states = {state.name: Name(state.name) for state in self.roles.states}
        known = {*states, *self.roles.parameters, *self.roles.variables, *self.timing.covariates}
        known |= names_in(*self.compiled.equations.signals).keys()
        known |= {hidden_column(name) for name in self.roles.parameters}
        parts = {n: p for n, p in self.frozen.parts.items() if names_in(p).keys() <= known} | states
        compiled = _compiled(self.frozen, self.timing.time, tuple(parts.values()))
        rows, outputs = np.divmod(np.arange(len(table) * len(parts)), len(parts))
        stacked = table.take(rows)
        objective, order = self.in_cells(self._residuals(compiled, stacked, outputs, ()), stacked)
        values = np.empty(len(rows))
        values[order] = objective.evaluate(self.point(coef))[0]
        return dict(zip(parts, values.reshape(-1, len(parts)).T, strict=True))

    def summands(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """What a plot draws beside the response: the states."""
        components = self.components(coef, table)
        return {state.name: components[state.name] for state in self.roles.states}

    def equations(self, coef: Floats) -> list[Any]:
        """The derivatives, initial values, doses and responses. A dose is the jump Δ of a state."""
        import sympy

        time, frozen = sympy.Symbol(self.timing.time), self.frozen
        functions = {sympy.Symbol(s.name): sympy.Function(s.name)(time) for s in frozen.states}

        def equation(left: Any, right: Any) -> Any:
            with sympy.evaluate(False):
                return sympy.Eq(left, right.xreplace(functions))

        assert frozen.initial_time is not None
        origin, sides = self.expression_of(frozen.initial_time, coef), []
        pairs = list(zip(frozen.states, functions.values(), strict=True))
        sides += [(function.diff(time), state.derivative) for state, function in pairs]
        sides += [(function.func(origin), state.initial) for state, function in pairs]
        sides += [(sympy.Function("Δ")(f), dose) for state, f in pairs for dose in state.increments]
        statements = [equation(left, self.expression_of(right, coef)) for left, right in sides]
        return statements + [equation(*each.args) for each in super().equations(coef)]

    def _experiments_of(
        self, compiled: Compiled, table: ModelFrame
    ) -> tuple[Experiments, Ints, Floats]:
        """The experiments of some rows, the number of each row's own, and when each begins."""
        experiments = self.experiments
        if experiments is not None and EXPERIMENT_COLUMN in table.columns:
            numbers = np.asarray(table.columns[EXPERIMENT_COLUMN], np.int64)
        else:
            needs = self.needs(compiled).of_new_rows(table.source)
            experiments, numbers = read_experiments(needs, table, None, experiments)
        assert self.frozen.initial_time is not None
        return experiments, numbers, experiments.values_of(self.frozen.initial_time, table)

    def _residuals(
        self, compiled: Compiled, table: ModelFrame, responses: Ints | int, more: Sequence[Floats]
    ) -> OdeResiduals:
        equations = compiled.equations
        experiments, numbers, origins = self._experiments_of(compiled, table)
        times = as_numbers(self.timing.time, table.columns[self.timing.time])
        covariates = np.array([experiments.values_of(node, table) for node in equations.covariates])
        end = times.max(initial=-np.inf)
        timeline = build_timeline(compiled, experiments, covariates, origins, end)

        if equations.row_inputs:
            own = {name: column[numbers] for name, column in experiments.columns.items()}
            table = with_design_columns(self.designs, replace(table, columns=own | table.columns))
        inputs = [evaluate(node, table) for node in equations.row_inputs]
        routines = np.full(len(table), compiled.first_response) + responses
        data = np.array([numbers, times, routines, *inputs, *more])
        return OdeResiduals(
            data, self.bounds, tape=compiled.tape, timeline=timeline, row_inputs=len(inputs)
        )


@functools.lru_cache(maxsize=256)
def _compiled(frozen: Roles, time: str, outputs: tuple[Node, ...] | None) -> Compiled:
    rights = outputs or [response.right for response in frozen.responses]
    return compile_system(Equations(frozen.states, rights, frozen.parameters, time))


@functools.lru_cache(maxsize=256)
def _structure(frozen: Roles, time: str) -> Structure:
    return SystemStructure(_compiled(frozen, time, None))
