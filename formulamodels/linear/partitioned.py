"""Linear and penalised fits, from what each partition adds to a cross-product or a triangle."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import freeze
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import refusal
from formulamodels.data.scan import learn_variables, summarised
from formulamodels.design.plan import Plan, plan_formula
from formulamodels.design.polynomials import Polynomial
from formulamodels.design.spec import Design, learn_design, with_numbers
from formulamodels.design.splines import Spline
from formulamodels.design.variables import Categorical, Variable, is_logical
from formulamodels.errors import DataError
from formulamodels.formula.tree import names_in
from formulamodels.linalg.qr import cholesky_r_factor, qr_update
from formulamodels.linear.model import LinearModel, check_width, design_of, precise_sums
from formulamodels.linear.reduction import (
    centred_blocks,
    centred_product,
    design_rows,
    find_centres,
)
from formulamodels.linear.solution import LinearSolution, solve_r_factor
from formulamodels.problem import Problem
from formulamodels.rows import (
    PartitionedProblem,
    Reader,
    header_of,
    is_numeric,
    partitioned_problem,
    reader_for,
)


def read_linear(
    formula: str, frame: Any, options: Mapping[str, Any], step: Callable[[Problem], Any]
) -> tuple[PartitionedProblem, Any]:
    """Freeze a design on all partitions, and add up `step` over them."""
    plan = plan_formula(formula, header_of(frame))
    left = plan.response
    frame, reader = reader_for(frame, plan.columns, options)
    header = header_of(frame)
    labelled = [name for name in reader.columns if not is_numeric(header, name)]
    learners = _learners(plan, labelled)
    used = [x for i in (*plan.derived, *plan.terms.offsets) for x in plan.variables[i].inputs]
    reader, summaries = summarised(frame, reader, [left, *used])
    blank = replace(read_model_frame(header, reader.columns), summaries=summaries)

    def frozen(scanned: Reader) -> PartitionedProblem:
        like, known = blank, dict[int, Variable]()
        if learners or labelled:
            seen, known = learn_variables(frame, scanned, summaries, learners)
            like = replace(blank, columns=blank.columns | seen.take(slice(0)).columns)
        check_width(design := learn_design(plan, like, options.get("contrasts"), known))
        if reader.weights is not None:
            freeze(reader.weights, like)  # refuses a level that no row has
        model, table = LinearModel(design), with_numbers(design, like)
        problem = partitioned_problem(frame, reader, model, freeze(left, like), table)
        return replace(problem, solver=_solve_again)

    def checked(part: Problem) -> tuple[dict[str, Ints], Any]:
        return _check_terms(design_of(part), part.table), step(part)

    hasty = None
    if not any(isinstance(v, Polynomial | Spline) for v in learners.values()):
        # Levels need only their own columns read, unless rows missing elsewhere take one away.
        own = [*labelled, *names_in(*(v.inputs[0] for v in learners.values()))]
        with contextlib.suppress(DataError):
            hasty = frozen(replace(reader, columns=tuple(dict.fromkeys(own))))
    problem, (counts, result) = (hasty or frozen(reader)).first_pass(checked)
    if not all(each.all() for each in counts.values()):
        problem, (_, result) = frozen(reader).first_pass(checked)
    return problem, result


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


@dataclass(frozen=True)
class Product:
    """The cross-product of `[X y]` less its `centres`, which each partition chooses for itself."""

    values: Floats
    centres: Floats

    def about(self, centres: Floats) -> Floats:
        """The cross-product about other centres. Each column gains a multiple of the intercept."""
        values = self.values + np.outer(self.centres - centres, self.values[0])
        values += np.outer(values[:, 0], self.centres - centres)
        return np.asarray(values)

    def __add__(self, other: Product) -> Product:
        centres, gap = self.centres, other.centres - self.centres
        if gap.any():
            centres = centres + gap * (other.values[0, 0] / (self.values + other.values)[0, 0])
        return Product(self.about(centres) + other.about(centres), centres)


def product_of(problem: Problem) -> Product:
    """One partition's step."""
    design = design_of(problem)
    centres = find_centres(design, problem, functools.partial(design_rows, design, problem))
    return Product(centred_product(design, problem, centres), centres)


@dataclass(frozen=True)
class RFactor:
    """A triangle that adds up by folding."""

    values: Floats

    def __add__(self, other: RFactor) -> RFactor:
        return RFactor(qr_update([self.values, other.values], len(self.values)))


def _solve_again(problem: PartitionedProblem) -> LinearSolution:
    return solve_product(problem, problem.map_reduce(product_of))


def solve_product(problem: PartitionedProblem, product: Product) -> LinearSolution:
    """Solve, with more passes only where the cross-product has lost too many digits."""
    design, centres = design_of(problem), product.centres
    if (r_factor := cholesky_r_factor(product.values)) is not None:
        return solve_r_factor(design, r_factor, centres)

    def folded(part: Problem) -> RFactor:
        return RFactor(qr_update(centred_blocks(design, part, centres), len(centres)))

    def sums(weights: Floats) -> Any:
        return problem.map_reduce(lambda part: precise_sums(design, part, centres, weights))

    return solve_r_factor(design, problem.map_reduce(folded).values, centres, sums)
