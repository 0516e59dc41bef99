"""Say where a model is undefined, or leaves the range of floating point."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.autodiff.tape import input_name
from formulamodels.data.expressions import evaluate, finite
from formulamodels.errors import (
    ConvergenceError,
    DataError,
    FitError,
    listing,
    quoted,
)
from formulamodels.formula.loops import FAILURES, outer_arguments
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, Name, Node, walk
from formulamodels.nonlinear.kernels.layout import LARGEST_RESPONSE
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.problem import Problem


def check_range(problem: Problem) -> None:
    """Refuse a response whose squares floating point cannot hold."""
    sizes = np.abs(problem.weighted(problem.response))
    if (largest := sizes.max()) and not 1 / LARGEST_RESPONSE < largest < LARGEST_RESPONSE:
        raise DataError(
            f"The response reaches {largest:.3g}, and its sum of squares is out of floating "
            "point's range. Use other units."
        )


def centring(problem: Problem, model: NonlinearModel) -> str:
    """Advise on the predictor that lies furthest from zero for its span, if one is far."""
    if model.roles.states:
        return ""
    calls = (part for part in walk(model.roles.program.skeleton) if isinstance(part, Call))
    bases = [call.arguments[0] for call in calls if call.function == "^"]
    for j, node in enumerate(model.inputs):
        values = evaluate(node, problem.table)
        if np.abs(values).min() > 2 * np.ptp(values) > 0:
            text, origin = as_written(node), values[np.abs(values).argmin()]
            shifted = f"{text} {'-' if origin > 0 else '+'} {abs(origin):.10g}"
            if Name(input_name(j)) in bases:  # to shift it would make another model
                shifted = f"{text if isinstance(node, Name) else f'({text})'}/{abs(origin):.10g}"
            return f"`{text}` lies far from zero for its span: write ({shifted}) in its place."
    return ""


def undefined(
    problem: Problem, model: NonlinearModel, point: Floats, avoidable: bool, searched: bool
) -> FitError:
    """Name the innermost part that is not finite at a point, and the rows.

    It is `avoidable` if the model is defined at other points, as it may be with log(0) in it.
    """
    table, program = problem.table, model.roles.program
    values = dict(zip(program.parameters, point[model.places_by_row(table)].T, strict=True))
    counted = problem.weights > 0

    def faults(node: Node) -> Bools:
        return np.asarray(~np.isfinite(model.part_by_row(node, values, table)) & counted)

    node = program.skeleton
    rows, subject = faults(node), "The model"
    while rows.any() and isinstance(node, Call):
        inner = next((part for part in outer_arguments(node) if (faults(part) & rows).any()), None)
        if inner is None:
            break
        node, rows = inner, faults(inner) & rows
    is_input = isinstance(node, Name) and node.name not in program.parameters
    if rows.any() and is_input and not avoidable:
        inputs: dict[Node, Node] = {
            Name(input_name(j)): each for j, each in enumerate(model.inputs)
        }
        finite(inputs[node], table.take(rows))
    if rows.any():
        subject = f"`{as_written(node)}`"
    else:
        slopes = ~np.isfinite(model.gradient(point[model.layout.places], table))
        rows, which = np.asarray(slopes.any(axis=1)), np.array(model.names)[slopes.any(axis=0)]
        subject = f"The derivative by {quoted(which)}" if rows.any() else "The sum of squares"
    shown = listing(f"{n} = {v:.6g}" for n, v in zip(model.layout.labels, point, strict=True))
    where = f" in {table.rows_where(rows)}" if rows.any() else ""
    place = "wherever the search looked, as at" if searched else "at the start"
    reason = FAILURES.get(node.function, "") if isinstance(node, Call) else ""
    return ConvergenceError(
        f"{subject} is undefined or infinite{where}, {place} {shown}.{reason} Check the formula, "
        f"or give a `start` at which it is defined. {centring(problem, model)}".rstrip()
    )
