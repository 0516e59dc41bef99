"""The linear model, and the least-squares solution of min |W(y - Xb)|².

A small problem is solved by Householder QR. A large one uses the normal equations where they keep
eleven digits, and otherwise reads the rows again for QR. X is built a block of rows at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Bools, Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.design.absorption import absorption
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import Design, learn_design, with_numbers
from formulamodels.design.variables import Categorical, learn_input
from formulamodels.errors import DataError
from formulamodels.formula.tree import names_in
from formulamodels.linalg.elimination import residual_sums
from formulamodels.linalg.qr import RFactor, cholesky_r_factor, qr_update
from formulamodels.linear.reduction import (
    Product,
    centred_blocks,
    design_rows,
    find_centres,
    product_of,
)
from formulamodels.linear.solution import ILL_CONDITIONED, LinearSolution, solve_r_factor
from formulamodels.problem import (
    EQUAL_ERRORS,
    Draws,
    ErrorModel,
    Estimate,
    Model,
    Problem,
    Solution,
    row_slices,
    some_rows,
)
from formulamodels.rows import HeldRows, Rows

MAX_COEFFICIENTS = 10_000  # their covariance matrix takes 800 MB
FEW_CELLS = 20_000  # below this, QR takes no time worth saving


@dataclass(frozen=True)
class LinearModel(Model):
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

    @property
    def is_linear(self) -> bool:
        """The design does not depend on the coefficients."""
        return True

    @property
    def has_offset(self) -> bool:
        """Whether part of the mean has no coefficient."""
        return bool(self.design.offsets)

    @property
    def grouping_columns(self) -> set[str]:
        """The columns of factors. A comparison such as `x > 3` is one, yet is defined along x."""
        parts = [part for piece in self.design.pieces for part in piece.parts]
        factors = [part for part in parts if isinstance(part, Categorical)]
        return set(names_in(*(f.inputs[0] for f in factors if not isinstance(f.levels[0], bool))))

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value in each row."""
        design, mean = self.design, np.zeros(len(table))
        coef = np.where(np.isnan(coef), 0, coef)
        if absorbed := absorption(design):
            mean = absorbed.mean(coef, table)
            design, coef = absorbed.rest, coef[absorbed.others(len(coef))]
        for rows in row_slices(len(table), design.width):
            mean[rows] += design.block(some_rows(table, rows)) @ coef
        return mean + design.offset(table) if design.offsets else mean

    def gradient(self, coef: Floats, table: ModelFrame) -> Floats:
        """The design matrix."""
        return self.design.block(table)

    def components(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """The intercept, each term and the offset, which add up to the `linear_part`."""
        design, coef = self.design, np.nan_to_num(coef)
        columns = {design.names[0]: slice(0, 1)} if design.intercept else {}
        columns |= {term.label: term.columns for term in design.terms}
        parts: dict[str, Floats] = {label: np.empty(len(table)) for label in columns}
        for rows in row_slices(len(table), design.width):
            block = design.block(table.take(rows))
            for label, own in columns.items():
                parts[label][rows] = block[:, own] @ coef[own]
        if design.offsets:
            parts["(Offset)"] = np.full(len(table), design.offset(table))
        return parts

    def project(self, coef: Floats, table: ModelFrame, factor: Floats) -> Floats:
        """The design times `factor`. The columns of a factor with many levels are not built."""
        absorbed = absorption(self.design)
        if absorbed is None:
            return super().project(coef, table, factor)
        factor = np.nan_to_num(factor) if np.isnan(factor).any() else factor
        product = absorbed.mean(factor, table)
        product += absorbed.rest.block(table) @ factor[absorbed.others(len(factor))]
        return product

    def check_defined(self, table: ModelFrame) -> None:
        """Refuse rows in which a term is undefined or infinite."""
        self.design.check_defined(table)

    def estimable(self, solution: Solution, table: ModelFrame, nobs: int) -> Bools:
        """Which rows' predictions do not depend on which of the aliased columns were dropped."""
        if solution.rank == len(solution.coef):
            return super().estimable(solution, table, nobs)
        blocks = (self.design.block(table.take(r)) for r in row_slices(len(table), len(self.names)))
        known = (solution.is_estimable(block, nobs) for block in blocks)
        return np.concatenate([np.empty(0, bool), *known])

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
            sums = functools.partial(_precise_sums, design, centres, HeldRows(problem))
            return solve_r_factor(design, qr_update(blocks, len(centres)), centres, sums)
        return self.solve_rows(HeldRows(problem))

    def solve_rows(self, rows: Rows, product: Product | None = None) -> LinearSolution:
        """Solve from the cross-product, with more passes only where it has lost too many digits."""
        design = self.design
        product = product or rows.reduce(functools.partial(product_of, design))
        centres = product.centres
        if (r_factor := cholesky_r_factor(product.values)) is not None:
            return solve_r_factor(design, r_factor, centres)

        def by_qr(part: Problem) -> RFactor:
            return RFactor(qr_update(centred_blocks(design, part, centres), len(centres)))

        sums = functools.partial(_precise_sums, design, centres, rows)
        return solve_r_factor(design, rows.reduce(by_qr).values, centres, sums)

    def solve_product(self, origin: Solution, product: Floats, unit: float) -> Solution | None:
        """A second round of Cholesky QR, as accurate as `solve` if both are well conditioned."""
        assert isinstance(origin, LinearSolution)
        if not 0 < origin.rank == len(origin.coef):
            return None
        if not origin.sizes.dot(np.abs(origin.cov_factor)).max() < ILL_CONDITIONED:
            return None
        r_factor, failed = lapack.dpotrf(product)
        rcond = 0 if failed else lapack.dpocon(r_factor / np.sqrt(product.diagonal()), 1.0)[0]
        if not rcond * ILL_CONDITIONED > 1:
            return None
        # `product` is that of the orthonormal basis of X and the residuals over `unit`. Those
        # columns times `frame` are the centred [X y].
        frame, centred = origin.r_factor.copy(), origin.coef.copy()
        centred[0] += origin.centres[:-1].dot(centred) - origin.centres[-1]
        frame[:, -1] = frame[:, :-1].dot(centred)
        frame[-1, -1] = unit
        return solve_r_factor(self.design, r_factor.dot(frame), origin.centres)

    def refit_batch(self, problem: Problem, solution: Solution, draws: Draws) -> Floats | None:
        """The fit moves with its response by (XᵀWX)⁻¹XᵀW, so it needs no new factorisation."""
        if draws.are_counts:
            return None
        factor = np.nan_to_num(solution.cov_factor)
        changes = (draws.values - problem.response) * problem.weights
        scores = np.zeros((len(changes), factor.shape[1]))
        for rows in row_slices(len(problem.table), len(factor)):
            scores += changes[:, rows] @ (self.design.block(problem.table.take(rows)) @ factor)
        return solution.coef + scores @ factor.T


def linear_problem(
    formula: str,
    data: Any,
    *,
    weights: PerRow | None = None,
    sd: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Mapping[str, str] | None = None,
    errors: ErrorModel = EQUAL_ERRORS,
) -> Problem:
    """Read the rows of a linear fit, and freeze its design on them."""
    source = snapshot(data)
    plan = plan_formula(formula, source, functions)
    written = plan.response
    sample = read_sample(source, plan.columns, subset, weights, sd, functions)
    left, response = learn_input(written, sample.table)
    design = learn_design(plan, sample.table, contrasts)
    table = with_numbers(design, sample.table)
    errors = errors.given(sample.weights)
    return Problem(LinearModel(design), table, left, response, errors, sample.missing)


def design_of(linear: Problem | Rows | Estimate) -> Design:
    """The design of anything that has a linear model."""
    assert isinstance(linear.model, LinearModel)
    return linear.model.design


def _precise_sums(design: Design, centres: Floats, rows: Rows, weights: Any) -> Any:
    """Go back to the rows, for the `residual_sums` in extended precision."""

    def sums(part: Problem) -> Any:
        # The whitening of correlated rows works only in double precision.
        dtype = np.longdouble if part.errors.is_independent else np.float64
        return residual_sums(centred_blocks(design, part, centres, dtype), weights)

    return rows.reduce(sums)


def check_width(design: Design) -> None:
    """Refuse a design whose R factor would not fit in memory."""
    if design.width > MAX_COEFFICIENTS:
        widest = max(design.terms, key=lambda term: term.columns.stop - term.columns.start)
        raise DataError(
            f"The design has {design.width:,} columns (the widest term is `{widest.label}`), and "
            f"least squares takes at most {MAX_COEFFICIENTS:,}. Use fewer, or use fm.ridge."
        )
