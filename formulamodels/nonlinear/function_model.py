"""A nonlinear model that calls the user's Python functions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import as_factor, as_groups
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import DataError
from formulamodels.formula.evaluation import constant_value, value_of
from formulamodels.formula.tree import Call, Name, Node, names_in
from formulamodels.nonlinear.functions.residuals import FunctionResiduals
from formulamodels.nonlinear.functions.script import Functions, script_of
from formulamodels.nonlinear.model import NonlinearModel, runs_of
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.nonlinear.responses import IMAGINARY, MAX_RESPONSES, RESPONSE
from formulamodels.nonlinear.stacking import read_cells
from formulamodels.problem import Problem

GROUP = ".group"  # a hidden column, by whose values the functions are also called apart
_SAME_CURVE = 1e-4  # of its largest value; an adaptive integrator varies less with its grid


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionModel(NonlinearModel):
    """The `Model` of a formula with Python `functions`.

    A function gets whole columns, in the table's order. It is called apart for each response, for
    each group of a parameter, and for each level of the columns `apart`, if the table has them.
    """

    functions: Functions
    apart: tuple[str, ...] = ()
    is_known_pointwise: bool = False  # found out when a fit is saved

    @property
    def is_pointwise(self) -> bool:
        """Unless it is known not to, a function may mix rows, and must see all of them."""
        return self.is_known_pointwise

    def plain_residuals(self, table: ModelFrame, more: Sequence[Floats] = ()) -> Residuals:
        """The model on a table's rows, in their order, with `more` rows of data."""
        numbers, keys = np.arange(len(table), dtype=float), self._keys(table)
        order: Ints | slice = slice(None)
        firsts, segment_of = [0, len(table)], np.zeros(len(table), np.int64)
        if keys and len(table):
            order, spans = runs_of(np.column_stack(keys))
            numbers[order], firsts = numbers.copy(), [0, *spans[:, 1].tolist()]
            segment_of = np.arange(len(spans)).repeat(np.diff(firsts))
        data, program = self.input_rows(table, [numbers, *more]), self.roles.program
        # A fixed value or a column summary reaches a function as one number.
        is_column = tuple([type(x) is Name or constant_value(x) is None for x in self.inputs])
        inputs = list(zip(data[: len(is_column), order], is_column, strict=True))
        segments = [
            [row[first:last] if varies else row[:1].sum() for row, varies in inputs]
            for first, last in itertools.pairwise(firsts)
        ]
        return FunctionResiduals(
            data,
            self.bounds,
            script=script_of(program, is_column),
            functions=self.functions,
            linear_count=program.tape.linear,
            segments=segments,
            firsts=firsts,
            segment_of=segment_of,
            whole=None if keys else data,
            limits=self._limits,
        )

    def value_by_row(self, node: Node, values: dict[str, Floats], table: ModelFrame) -> Floats:
        """Work out a frozen tree on each set of rows with one segment and the same values."""
        codes = [np.unique(value, return_inverse=True)[1] for value in values.values()]
        order, spans = runs_of(np.column_stack([*self._keys(table), *codes]))
        results = [np.empty(0)]
        for first, last in spans:
            known = {name: value[order[first]] for name, value in values.items()}
            rule = functools.partial(_of_columns, table.take(order[first:last]), known)
            value = value_of(node, {**known, **self.functions}, rule)
            results.append(np.broadcast_to(value, last - first))
        return np.concatenate(results)[np.argsort(order)]

    def _keys(self, table: ModelFrame) -> list[Ints]:
        """The codes of the columns that tell segments apart."""
        groups = [column for key in self.levels for column in self.roles.factors[key]]
        names = [
            name
            for name in (RESPONSE, IMAGINARY, GROUP, *groups, *self.apart)
            if name in table.columns
        ]
        return [as_groups(name, table.columns[name]).codes for name in names]

    @property
    def _limits(self) -> list[list[float]]:
        """The widest bounds of each parameter, over its levels."""
        if not self.levels:
            return list(self.bounds.T.tolist())
        lower, upper = self.bounds
        return [[lower[slots].min(), upper[slots].max()] for slots in self.layout.slots]


def check_gaps(problem: Problem, coef: Floats, subset: Any, functions: Any) -> None:
    """Refuse a fit that has changed because a function did not see the rows with no response."""
    model, table = problem.model, problem.table
    assert isinstance(model, FunctionModel)
    responses = [replace(each, columns=each.variables) for each in model.roles.responses]
    whole = read_cells(responses, table.source, model.apart, subset, None, None, functions).table
    is_fitted = np.isin(_cell_numbers(whole), _cell_numbers(table))
    try:
        unbroken = model.mean(coef, whole)[is_fitted]
    except DataError:  # a level that has no response at all has no parameter either
        return
    mean = model.mean(coef, table)
    if np.abs(unbroken - mean).max() > _SAME_CURVE * np.abs(mean).max():
        raise DataError(
            f"A response or a weight is missing in {whole.rows_where(~is_fitted)}, and a Python "
            "function gives other values if it does not see all the rows. Fill each gap with any "
            "number, and give that row 0 in `weights`. Or, to drop the rows, use `subset`."
        )


def _cell_numbers(table: ModelFrame) -> Ints:
    """A number for each pair of a row of the source and a response."""
    codes = as_factor(table.columns[RESPONSE]).codes if RESPONSE in table.columns else 0
    return table.positions * MAX_RESPONSES + codes


def _of_columns(table: ModelFrame, parameters: Container[str], node: Node) -> Floats | None:
    """The value of a column, or of a comparison of labels."""
    is_test = isinstance(node, Call) and node.function in ("==", "!=")
    if isinstance(node, Name) or (is_test and not any(n in parameters for n in names_in(node))):
        return evaluate(node, table)
    return None
