"""A nonlinear right side, frozen, and its way to the solver's arrays."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints, as_matrix
from formulamodels.autodiff.tape import input_name
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import Factor, as_factor, as_groups, recode
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.spec import Design
from formulamodels.design.variables import Categorical
from formulamodels.error_models.family import family_of
from formulamodels.errors import ConvergenceError
from formulamodels.formula.tree import Name, Node, substitute
from formulamodels.linalg.qr import qr_update
from formulamodels.nonlinear.breakpoints import settled
from formulamodels.nonlinear.deviance import NARROW, Deviance
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.orthogonal.predictor_errors import PredictorErrors
from formulamodels.nonlinear.orthogonal.residuals import OrthogonalResiduals, compile_shifted
from formulamodels.nonlinear.residuals import (
    LARGE,
    Cells,
    LMResult,
    Residuals,
    has_converged,
    split_cells,
)
from formulamodels.nonlinear.responses import IMAGINARY, RESPONSE
from formulamodels.nonlinear.roles import Roles
from formulamodels.nonlinear.structure import Structure, structure_of
from formulamodels.nonlinear.submodels import coefficients, hidden_column, with_design_columns
from formulamodels.nonlinear.tape_residuals import TapeResiduals, finer_tape
from formulamodels.problem import Draws, Model, Problem, Solution


class Layout(NamedTuple):
    """Where each coefficient stands in the solver's point.

    Without groups the point is in the solver's order. With them, shared parameters come last, which
    keeps the R factor sparse, and a level that is `fixed` keeps a place, held by its bounds.
    `slots[j]` has the places of the solver's parameter j, one for each level.
    """

    names: tuple[str, ...]
    places: Ints
    labels: tuple[str, ...]
    slots: tuple[Ints, ...]


@dataclass(frozen=True, eq=False)
class NonlinearModel(Model):
    """The `Model` of a nonlinear formula.

    `frozen` is `roles` with the fixed values and column summaries written in, and so are the
    `inputs`. `bounds` are in the order of the solver's point. `levels` has those of each factor
    that parameters are grouped by, and `designs` the submodels. A plot of one response leaves out
    the `hidden` columns. With `has_finer_rule`, integrals begin with many more points.

    Another kind of model overrides `plain_residuals`, `structure`, `linear` and `breakpoints`.
    """

    roles: Roles
    frozen: Roles
    inputs: tuple[Node, ...]
    layout: Layout
    bounds: Floats
    settings: Settings
    levels: dict[str, Factor]
    designs: dict[str, Design] = field(default_factory=dict, kw_only=True)
    hidden: frozenset[str] = field(default=frozenset(), kw_only=True)
    has_finer_rule: bool = field(default=False, kw_only=True)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients."""
        return self.layout.names

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the model reads."""
        roles = self.roles
        if not roles.is_stacked:
            return roles.variables
        return tuple(n for n in (*roles.variables, RESPONSE, IMAGINARY) if n not in self.hidden)

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The user's columns that the right sides read, in any row."""
        return self.roles.variables

    @property
    def structure(self) -> Structure:
        """What the multistart knows of the model's form."""
        return structure_of(self.roles.program, self.frozen.conventions)

    @property
    def grouping_columns(self) -> set[str]:
        """The columns that parameters are grouped by, or that are factors of a submodel."""
        terms = [term for design in self.designs.values() for term in design.terms]
        factors = [p.inputs[0] for t in terms for p in t.parts if isinstance(p, Categorical)]
        grouped = [column for key in self.levels for column in self.roles.factors[key]]
        return {*grouped, *(node.name for node in factors if isinstance(node, Name))}

    def point(self, coef: Floats) -> Floats:
        """The solver's point for these coefficients."""
        point: Floats = self.bounds[0].copy()
        point[self.layout.places] = coef
        return point

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value in each row."""
        objective, rows = self.arrange(table, [])
        mean = np.empty(len(table))
        mean[rows] = objective.evaluate(self.point(coef))[0]
        return mean

    def mean_by_row(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value, where each row of the table has its own row of `coef`."""
        if self.roles.states:
            return super().mean_by_row(coef, table)
        points = np.tile(self.bounds[0], (len(table), 1))
        points[:, self.layout.places] = coef
        values = np.take_along_axis(points, self.places_by_row(table), axis=1).T
        by_name = dict(zip(self.roles.order, values, strict=True))
        return self.part_by_row(self.roles.program.skeleton, by_name, table)

    def part_by_row(self, part: Node, values: dict[str, Floats], table: ModelFrame) -> Floats:
        """Work out part of the skeleton, given the parameters' values in each row."""
        inputs = {input_name(j): node for j, node in enumerate(self.inputs)}
        table = with_design_columns(self.designs, table)
        return self.value_by_row(substitute(part, inputs), values, table)

    def value_by_row(self, node: Node, values: dict[str, Floats], table: ModelFrame) -> Floats:
        """Work out a frozen tree with NumPy, given the parameters' values in each row."""
        return evaluate(node, replace(table, columns={**table.columns, **values}))

    def gradient(self, coef: Floats, table: ModelFrame) -> Floats:
        """The derivatives of `mean`, rows by coefficients."""
        return self._jacobian(self.point(coef), table)[:, self.layout.places]

    def expression(self, coef: Floats) -> Any:
        """The model in SymPy."""
        return self.expression_of(self.frozen.right, coef)

    def equations(self, coef: Floats) -> list[Any]:
        """Each response as a SymPy equation."""
        from formulamodels.symbolic.expressions import equation

        return [equation(y.left, self.expression_of(y.right, coef)) for y in self.frozen.responses]

    def components(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """The value in each row of each term of the sum, and of each named part."""
        values = self.point(coef)[self.places_by_row(table)].T
        table = with_design_columns(self.designs, table)
        by_name, parts = dict(zip(self.roles.order, values, strict=True)), self.frozen.parts
        return {label: self.value_by_row(part, by_name, table) for label, part in parts.items()}

    def summands(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """The `components` that add up to the model, in some rows of one response."""
        components, response = self.components(coef, table), self.roles.responses[0]
        is_imaginary = False
        if self.roles.is_stacked:
            response = self.roles.responses[as_factor(table.columns[RESPONSE]).codes[0]]
            is_imaginary = bool(table.columns[IMAGINARY][0])
        part = np.imag if is_imaginary else np.real
        return {label: part(components[label]) for label in response.terms}

    def expression_of(self, node: Node, coef: Floats) -> Any:
        """A frozen tree in SymPy. A parameter by group is a sum over indicators of its levels."""
        from formulamodels.symbolic.expressions import indicator, with_estimates

        point, values = self.point(coef), {}
        for name, slots in zip(self.roles.order, self.layout.slots, strict=True):
            if key := self.roles.groups.get(name):
                columns = self.roles.factors[key]
                levels = [label.split(":", len(columns) - 1) for label in self.levels[key].labels]
                indicators = [math.prod(map(indicator, columns, level)) for level in levels]
                values[name] = sum(map(operator.mul, point[slots].tolist(), indicators))
            else:
                values[name] = float(point[slots[0]])
        for parameter, design in self.designs.items():
            columns_alone = replace(design, offsets=())
            for name, unit in zip(
                coefficients(parameter, design), np.eye(design.width), strict=True
            ):
                values[hidden_column(name)] = columns_alone.expression(unit)
        return with_estimates(node, values)

    def solve(self, problem: Problem, start: Floats | None = None) -> Solution:
        """Minimise the sum of squares in the basin of `start`."""
        assert start is not None, "the first solution comes from `best_fit`"
        result = settled(
            self.objective(problem), self.point(start), self.settings, self.breakpoints
        )
        if not result.converged:
            raise ConvergenceError("A refit from the estimates did not converge.")
        return self.solution(result)

    def refit_batch(self, problem: Problem, solution: Solution, draws: Draws) -> Floats | None:
        """Lay the bootstrap's draws end to end, and fit them as the groups of one table."""
        objective = self.objective(problem)
        if not objective.is_plain or objective.size >= LARGE or self.breakpoints:
            return None
        (count, size), row = draws.values.shape, objective.inputs + draws.are_counts
        data = np.empty((max(len(objective.data), row + 1), count, size))
        data[: len(objective.data)] = objective.data[:, None]
        data[row] = np.sqrt(draws.values) if draws.are_counts else draws.values
        spans = size * (np.arange(count)[:, None] + [0, 1])
        stacked = objective.with_data(data.reshape(len(data), -1))
        starts = np.tile(self.point(solution.coef), (count, 1))
        points, _, progress = stacked.minimise_batch(starts, self.settings, spans)
        return np.where(has_converged(progress)[:, None], points[:, self.layout.places], np.nan)

    def solution(self, result: LMResult) -> Solution:
        """The coefficients of an iteration's result, in the order of `names`."""
        (names, places, labels, _), (point, cov_factor, _) = self.layout, result
        if names != labels:
            point, cov_factor = point[places], cov_factor[places]
        return Solution(point, cov_factor, result.rss, len(names))

    @property
    def breakpoints(self) -> list[int]:
        """The places of the parameters that move a kink or a jump."""
        program = self.roles.program
        if not program.breakpoints:
            return []
        pairs = zip(program.parameters, self.layout.slots, strict=True)
        return [place for name, slots in pairs if name in program.breakpoints for place in slots]

    @property
    def linear(self) -> list[int]:
        """The places of the parameters that enter linearly."""
        linear = self.layout.slots[: self.roles.program.tape.linear]
        return [place for slots in linear for place in slots]

    def objective(self, problem: Problem) -> Residuals:
        """The problem, as the solver takes it."""
        if isinstance(problem.errors, PredictorErrors):
            return self.orthogonal_objective(problem, problem.errors)[0]
        if not problem.errors.is_normal:
            return self.deviance(problem).objective()
        objective = self.plain_residuals(problem.table, _response_rows(problem))
        if self.levels:
            objective, _ = self.in_cells(objective, problem.table)
        if problem.errors.is_independent:
            return objective
        return replace(objective, r_factor_at=functools.partial(self._whitened_r_factor, problem))

    def deviance(self, problem: Problem, margin: float = NARROW) -> Deviance:
        """The deviance of a problem that has a family."""
        prior = problem.errors.prior_weights(len(problem.table))
        squares, _ = self.arrange(problem.table, [problem.response, np.sqrt(prior)])
        return Deviance(squares, family_of(problem), margin)

    def orthogonal_objective(
        self, problem: Problem, errors: PredictorErrors
    ) -> tuple[OrthogonalResiduals, Ints | slice]:
        """The distances from the rows to the curve, and the order in which it has the rows."""
        program = compile_shifted(self.frozen, self.roles.order, errors.predictors)
        table = with_design_columns(self.designs, problem.table) if self.designs else problem.table
        inputs = [evaluate(node, table) for node in program.inputs]
        both, rows = self.arrange(table, [*inputs, *errors.ratios, *_response_rows(problem)])
        parts = (both.data, both.bounds, both.cells)
        return OrthogonalResiduals(*parts, ordinary=both, program=program), rows

    def input_rows(self, table: ModelFrame, more: Sequence[Floats] = ()) -> Floats:
        """A row for each of the `inputs`, and `more` rows. The result must not be changed."""
        if self.designs:
            table = with_design_columns(self.designs, table)
        rows = [*map(evaluate, self.inputs, itertools.repeat(table)), *more]
        return as_matrix(rows) if rows else np.empty((0, len(table)))

    def plain_residuals(self, table: ModelFrame, more: Sequence[Floats] = ()) -> Residuals:
        """The model on a table's rows, in their order, with `more` rows of data."""
        program = self.roles.program
        tape = (finer_tape(program) or program.tape) if self.has_finer_rule else program.tape
        return TapeResiduals(self.input_rows(table, more), self.bounds, tape=tape)

    def arrange(self, table: ModelFrame, more: list[Floats]) -> tuple[Residuals, Ints | slice]:
        """The residuals, in an order of rows that puts those with like parameters together."""
        return self.in_cells(self.plain_residuals(table, more), table)

    def in_cells(self, plain: Residuals, table: ModelFrame) -> tuple[Residuals, Ints | slice]:
        """`arrange`, given the plain residuals."""
        if not self.levels or not len(table):
            return plain, slice(None)
        codes = {key: self._codes(table, key) for key in self.levels}
        rows, spans = runs_of(np.column_stack(list(codes.values())))
        first_rows = rows[spans[:, 0]]
        places = self._places({key: each[first_rows] for key, each in codes.items()}, len(spans))
        objective = replace(plain, data=plain.data.take(rows, axis=1), cells=Cells(spans, places))
        if objective.is_thread_safe and len(rows) > LARGE:
            objective = replace(objective, cells=split_cells(Cells(spans, places)))
        return objective, rows

    def places_by_row(self, table: ModelFrame) -> Ints:
        """For each row, the place in the point of each parameter, in the solver's order."""
        return self._places({key: self._codes(table, key) for key in self.levels}, len(table))

    def _places(self, codes: dict[str, Ints], size: int) -> Ints:
        places = np.empty((size, len(self.layout.slots)), dtype=np.int64)
        for j, name in enumerate(self.roles.order):
            key = self.roles.groups.get(name)
            places[:, j] = self.layout.slots[j][codes[key] if key else 0]
        return places

    def _codes(self, table: ModelFrame, key: str) -> Ints:
        columns = self.roles.factors[key]
        column = table.columns[key] if len(columns) == 1 else combinations(table, columns)
        return recode(key, column, self.levels[key]).codes

    def _jacobian(self, point: Floats, table: ModelFrame) -> Floats:
        """The derivatives by all of the point, and in one more column the model's value."""
        objective, rows = self.arrange(table, [])
        outputs = np.empty((len(self.layout.slots) + 1, len(table)))
        outputs[:, rows] = objective.evaluate(point, len(outputs))
        if not self.levels:
            return np.roll(outputs, -1, axis=0).T
        jacobian = np.zeros((len(table), len(point) + 1))
        np.put_along_axis(jacobian, self.places_by_row(table), outputs[1:].T, axis=1)
        jacobian[:, -1] = outputs[0]
        return jacobian

    def _whitened_r_factor(self, problem: Problem, point: Floats) -> Floats:
        def block(rows: slice | Ints) -> Floats:
            block = self._jacobian(point, problem.table.take(rows))
            block[:, -1] = problem.response[rows] - block[:, -1]
            return block

        return qr_update(problem.blocks(block, len(point) + 1), len(point) + 1)


def _response_rows(problem: Problem) -> list[Floats]:
    """The last rows of the solver's data: the response, and the square roots of any weights."""
    weights = problem.errors.weights
    return [problem.response] if weights is None else [problem.response, np.sqrt(weights)]


def combinations(table: ModelFrame, columns: Sequence[str]) -> Factor:
    """The combinations of levels that occur, such as "a:x". The first column varies fastest."""
    factors = [as_groups(name, table.columns[name]) for name in columns]
    rows, spans = runs_of(np.column_stack([factor.codes for factor in factors]))
    codes = np.empty(len(table), np.int64)
    codes[rows] = np.repeat(np.arange(len(spans)), spans[:, 1] - spans[:, 0])
    labels = (":".join(f.labels[f.codes[row]] for f in factors) for row in rows[spans[:, 0]])
    return Factor(codes, tuple(labels))


def runs_of(keys: Ints) -> tuple[Ints, Ints]:
    """A stable order of the rows of `keys`, last column first, and its spans of equal rows."""
    rows = np.lexsort(keys.T)
    firsts = np.flatnonzero(np.diff(keys[rows], axis=0, prepend=-1).any(axis=1))
    return rows, np.column_stack([firsts, np.append(firsts, len(rows))[1:]])
