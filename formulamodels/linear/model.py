"""A linear formula and a table to a problem, and that problem's solution."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.design.absorption import absorption
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import Design, learn_design, with_numbers
from formulamodels.design.variables import learn_input
from formulamodels.errors import DataError
from formulamodels.linalg.elimination import (
    Elimination,
    ResidualSums,
    column_norms,
    eliminate,
    refine,
    residual_sums,
)
from formulamodels.linalg.qr import cholesky_r_factor, qr_update
from formulamodels.linear.reduction import (
    centred_blocks,
    centred_product,
    design_rows,
    find_centres,
)
from formulamodels.problem import Problem, Solution, row_slices
from formulamodels.records import record

_LARGEST_RESPONSE = 1e153  # its sum of squares must be a float
MAX_COEFFICIENTS = 10_000  # their covariance matrix takes 800 MB
FEW_CELLS = 20_000  # below this, QR takes no time worth saving
# QR can lose twice the digits of the condition number, so past this fewer than ten may be left.
ILL_CONDITIONED = 1e3


@record
class LinearSolution(Solution):
    """A solution that keeps the `r_factor` of the centred `[X y]`, for analyses of variance.

    `effects` has a value for each column, NaN if it is aliased. Their squares are the sequential
    sums of squares. `sizes` are the columns' lengths before centring.
    """

    effects: Floats
    r_factor: Floats
    centres: Floats
    sizes: Floats


@dataclass(frozen=True, slots=True)
class LinearModel:
    """A design, as the model of a problem."""

    design: Design

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients."""
        return self.design.names

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return self.design.variables

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value in each row."""
        design, coef, mean = self.design, np.where(np.isnan(coef), 0, coef), np.zeros(len(table))
        if absorbed := absorption(design):
            mean = absorbed.mean(coef, table)
            design, coef = absorbed.rest, coef[absorbed.others(len(coef))]
        for rows in row_slices(len(table), design.width):
            mean[rows] += design.block(table.take(rows)) @ coef
        return mean + design.offset(table) if design.offsets else mean

    def gradient(self, coef: Floats, table: ModelFrame) -> Floats:
        """The design matrix."""
        return self.design.block(table)

    def expression(self, coef: Floats) -> Any:
        """The model with these coefficients, as a SymPy expression."""
        return self.design.expression(coef)

    def solve(self, problem: Problem, start: Floats | None = None) -> LinearSolution:
        """Minimise the problem's sum of squares, which needs no `start`."""
        design, size = self.design, len(problem.table)
        check_width(design)
        if size * design.width < FEW_CELLS:
            whole = design_rows(design, problem, slice(0, size))
            centres = find_centres(design, problem, whole.__getitem__)
            blocks = problem.blocks(lambda rows: whole[rows] - centres, len(centres))
            return _refined(design, problem, qr_update(blocks, len(centres)), centres)
        centres = find_centres(design, problem, functools.partial(design_rows, design, problem))
        r_factor = cholesky_r_factor(centred_product(design, problem, centres))
        if r_factor is not None:
            return solve_r_factor(design, r_factor, centres)
        r_factor = qr_update(centred_blocks(design, problem, centres), len(centres))
        return _refined(design, problem, r_factor, centres)


def linear_problem(
    formula: str,
    data: Any,
    *,
    weights: PerRow | None = None,
    sd: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, str] | None = None,
) -> Problem:
    """Read the rows of a linear fit, and freeze its design on them."""
    source = snapshot(data)
    plan = plan_formula(formula, source)
    written = plan.response
    sample = read_sample(source, plan.columns, subset, weights, sd)
    left, response = learn_input(written, sample.table)
    design = learn_design(plan, sample.table, contrasts)
    table = with_numbers(design, sample.table)
    return Problem(LinearModel(design), table, left, response, sample.weights, sample.missing)


def design_of(problem: Problem) -> Design:
    """The design of a linear problem."""
    assert isinstance(problem.model, LinearModel)
    return problem.model.design


def solve_r_factor(
    design: Design, r_factor: Floats, centres: Floats, sums: ResidualSums | None = None
) -> LinearSolution:
    """Solve from the triangle of the centred `[X y]`. `sums` refine an ill-conditioned one."""
    solved = _eliminated(design, r_factor, centres)
    if sums is not None and solved.condition > ILL_CONDITIONED:
        solved = refine(solved, sums)
    return _solution(design, r_factor, centres, solved)


def precise_sums(design: Design, problem: Problem, centres: Floats, weights: Any) -> Any:
    """Go back to the rows, for the `residual_sums` in extended precision."""
    dtype = np.longdouble if problem.whitening is None else np.float64  # a whitening has no more
    return residual_sums(centred_blocks(design, problem, centres, dtype), weights)


def _refined(design: Design, problem: Problem, r_factor: Floats, centres: Floats) -> LinearSolution:
    sums = functools.partial(precise_sums, design, problem, centres)
    return solve_r_factor(design, r_factor, centres, sums)


def _eliminated(design: Design, r_factor: Floats, centres: Floats) -> Elimination:
    norms = column_norms(r_factor)
    if not (norms.max() < np.inf and norms[-1] < _LARGEST_RESPONSE):
        name = [*design.names, "the response"][np.append(np.isfinite(norms[:-1]), False).argmin()]
        raise DataError(f"The values of `{name}` overflow. Rescale the columns that it is made of.")
    return eliminate(r_factor, np.abs(centres[:-1] * r_factor[0, 0]))


def _solution(
    design: Design, r_factor: Floats, centres: Floats, solved: Elimination
) -> LinearSolution:
    """Undo the centring, and give the aliased columns their NaN."""
    kept = solved.kept
    coef, cov_factor, effects = solved.coef.astype(np.float64), solved.inverse, solved.effects
    if design.intercept:
        used, cov_factor = centres[kept], cov_factor.copy(order="K")
        coef[0] = solved.coef[0] + (centres[-1] - np.dot(used, solved.coef))
        cov_factor[0] -= np.dot(used, cov_factor)
    if not math.isfinite(sum(coef.tolist())):
        raise DataError("The coefficients overflow. Rescale the response, or the smallest columns.")
    if len(kept) < design.width:
        coef, cov_factor, effects = (
            _spread(values, kept, design.width) for values in (coef, cov_factor, effects)
        )
    return LinearSolution(
        coef, cov_factor, solved.rss, len(kept), effects, r_factor, centres, solved.sizes
    )


def _spread(values: Floats, kept: Ints, width: int) -> Floats:
    spread = np.full((width, *values.shape[1:]), np.nan)
    spread[kept] = values
    return spread


def check_width(design: Design) -> None:
    """Refuse a design whose triangle would not fit in memory."""
    if design.width > MAX_COEFFICIENTS:
        widest = max(design.terms, key=lambda term: term.columns.stop - term.columns.start)
        raise DataError(
            f"The design has {design.width:,} columns (the widest term is `{widest.label}`), and "
            f"least squares takes at most {MAX_COEFFICIENTS:,}. Use fewer, or use fm.ridge."
        )
