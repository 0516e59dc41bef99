"""Freeze a design on all the partitions of a Dask frame."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.data.expressions import finite, freeze, with_summaries
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import refusal
from formulamodels.data.reader import Reader, header_of, is_numeric, reader_for
from formulamodels.data.scan import scan, summarised
from formulamodels.design.plan import Plan, plan_formula
from formulamodels.design.polynomials import Polynomial, condensed
from formulamodels.design.spec import Design, learn_design, with_numbers
from formulamodels.design.splines import Spline
from formulamodels.design.variables import Categorical, Variable, is_logical
from formulamodels.errors import DataError
from formulamodels.formula.tree import Node, names_in
from formulamodels.linear.model import LinearModel, check_width, design_of
from formulamodels.problem import Problem
from formulamodels.rows import PartitionedRows, partitioned_rows


def read_linear(
    formula: str, data: Any, options: Mapping[str, Any], step: Callable[[Problem], Any]
) -> tuple[PartitionedRows, Any]:
    """Freeze a design on all partitions, and add up `step` over them."""
    plan = plan_formula(formula, header_of(data), options.get("functions"))
    left = plan.response
    frame, reader = reader_for(data, plan.columns, options)
    header = header_of(frame)
    labelled = [name for name in reader.columns if not is_numeric(header, name)]
    learners = _learners(plan, labelled)
    used = [x for i in (*plan.derived, *plan.terms.offsets) for x in plan.variables[i].inputs]
    reader, summaries = summarised(frame, reader, [left, *used])
    blank = replace(read_model_frame(header, reader.columns), summaries=summaries)

    def frozen(scanned: Reader) -> PartitionedRows:
        like, known = blank, dict[int, Variable]()
        if learners or labelled:
            seen, known = _learn_variables(frame, scanned, summaries, learners)
            like = replace(blank, columns=blank.columns | seen.take(slice(0)).columns)
        check_width(design := learn_design(plan, like, options.get("contrasts"), known))
        if reader.weights is not None:
            freeze(reader.weights, like)  # refuses a level that no row has
        model, table = LinearModel(design), with_numbers(design, like)
        return partitioned_rows(data, frame, reader, model, freeze(left, like), table)

    def checked(part: Problem) -> tuple[dict[str, Ints], Any]:
        return _check_terms(design_of(part), part.table), step(part)

    first_try = None
    if not any(isinstance(v, Polynomial | Spline) for v in learners.values()):
        # Read only the factors' own columns for their levels. If a level then has no row that is
        # complete in the other columns, the design is learned again below.
        own = [*labelled, *names_in(*(v.inputs[0] for v in learners.values()))]
        with contextlib.suppress(DataError):
            first_try = frozen(replace(reader, columns=tuple(dict.fromkeys(own))))
    rows, (counts, result) = (first_try or frozen(reader)).first_pass(checked)
    if not all(each.all() for each in counts.values()):
        rows, (_, result) = frozen(reader).first_pass(checked)
    return rows, result


def _learners(plan: Plan, labelled: list[str]) -> dict[int, Variable]:
    """The variables that have more than summaries to learn from the rows."""
    learners = {i: plan.variables[i] for name, i in plan.plain.items() if name in labelled}
    for i in plan.derived:
        match variable := plan.variables[i]:
            case Spline(knots=None, count=count) if count:
                raise refusal(f"`{variable.label}`, with knots at quantiles,", "Give `knots=`.")
            case Spline() | Categorical() | Polynomial(raw=False):
                learners[i] = variable
            case _ if not isinstance(variable, Polynomial) and is_logical(variable.inputs[0]):
                learners[i] = variable
    return learners


def _check_terms(design: Design, table: ModelFrame) -> dict[str, Ints]:
    """Refuse rows in which a term is undefined, and count those of each factor's levels."""
    design.check_defined(table)
    parts = [part for term in design.terms for part in term.parts]
    factors = {part.label: part for part in parts if isinstance(part, Categorical)}
    return {name: np.bincount(f.codes(table), None, len(f.levels)) for name, f in factors.items()}


def _is_factor(variable: Variable) -> bool:
    """Whether the formula makes this a factor. A plain column is one by what it holds."""
    return isinstance(variable, Categorical) or is_logical(variable.inputs[0])


def _learn_variables(
    frame: Any, reader: Reader, summaries: Mapping[Node, float], variables: Mapping[int, Variable]
) -> tuple[ModelFrame, dict[int, Variable]]:
    """Learn factors, splines and orthogonal polynomials in one pass."""
    bases = {i: v for i, v in variables.items() if isinstance(v, Polynomial)}
    ends = [v.inputs[0] for v in variables.values() if isinstance(v, Spline)]
    factors = [v.inputs[0] for v in variables.values() if _is_factor(v)]
    frozen = {i: [with_summaries(x, summaries) for x in v.inputs] for i, v in bases.items()}

    def condense(table: ModelFrame) -> dict[int, tuple[Any, ...]]:
        return {
            i: tuple(
                [condensed(x, bases[i].degree + 1)]
                for x in (finite(node, table) for node in inputs)
            )
            for i, inputs in frozen.items()
        }

    seen = scan(frame, reader, summaries, factors, ends, condense)
    learned = {i: v.learn(seen.table) for i, v in variables.items() if i not in bases}
    for i, basis in bases.items():
        inputs = tuple(freeze(x, seen.table) for x in basis.inputs)
        learned[i] = basis.learn_condensed(inputs, seen.found[i])
    return seen.table, learned
