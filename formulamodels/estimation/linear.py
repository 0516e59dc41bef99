"""A linear formula and a table to a problem, and that problem's solution."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from formulamodels.arrays import Floats, Ints
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.data.table import Table
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import Design, learn_design
from formulamodels.design.variables import learn_input
from formulamodels.errors import DataError, FormulaError
from formulamodels.estimation.problem import Problem, Solution, row_slices
from formulamodels.solvers.linear import column_norms, condition, eliminate, refine
from formulamodels.solvers.triangle import cross_product, fold, safe_triangle

MAX_COEFFICIENTS = 10_000  # their covariance matrix takes 800 MB
CENTRING_ROWS = 512
# With fewer cells than this, QR and its refinement take no time worth saving.
FEW_CELLS = 20_000
# Beyond this condition number, QR alone may leave fewer than about ten digits.
ILL_CONDITIONED = 1e3


@dataclass(frozen=True, slots=True)
class LinearSolution(Solution):
    """A solution that keeps the `triangle` of the centred `[X y]`, for analyses of variance.

    `effects` has a value for each column, NaN if it is aliased. Their squares are the sequential
    sums of squares. `sizes` are the columns' lengths before centring.
    """

    effects: Floats
    triangle: Floats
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

    def mean(self, coef: Floats, table: Table) -> Floats:
        """The model's value in each row."""
        design, coef, mean = self.design, np.where(np.isnan(coef), 0, coef), np.empty(len(table))
        for rows in row_slices(len(table), design.width):
            mean[rows] = design.block(table.take(rows)) @ coef
        return mean + design.offset(table) if design.offsets else mean

    def gradient(self, coef: Floats, table: Table) -> Floats:
        """The design matrix."""
        return self.design.block(table)

    def expression(self, coef: Floats) -> Any:
        """The model with these coefficients, as a SymPy expression."""
        return self.design.expression(coef)

    def solve(self, problem: Problem, start: Floats | None = None) -> LinearSolution:
        """Minimise the problem's sum of squares, which needs no `start`."""
        design, width = self.design, self.design.width + 1
        check_width(design)
        centres = find_centres(design, problem)

        def blocks(dtype: DTypeLike = np.float64) -> Iterator[Floats]:
            return centred_blocks(design, problem, centres, dtype)

        is_small = len(problem.table) * width < FEW_CELLS
        triangle = None if is_small else safe_triangle(cross_product(blocks(), width))
        if triangle is not None:
            return solve_triangle(design, triangle, centres)
        # A whitening works in double precision.
        precise = np.longdouble if problem.whitening is None else np.float64
        threshold = 0 if is_small else ILL_CONDITIONED
        triangle = fold(blocks(), width)
        return solve_triangle(design, triangle, centres, lambda: blocks(precise), threshold)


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
    if plan.left is None:
        raise FormulaError("The formula needs a response on the left of `~`, as in y ~ x.")
    sample = read_sample(source, plan.columns, subset, weights, sd)
    left, response = learn_input(plan.left, sample.table)
    model = LinearModel(learn_design(plan, sample.table, contrasts))
    return Problem(model, sample.table, left, response, sample.weights, sample.missing)


def design_of(problem: Problem) -> Design:
    """The design of a linear problem."""
    assert isinstance(problem.model, LinearModel)
    return problem.model.design


def design_rows(
    design: Design, problem: Problem, rows: slice | Ints, dtype: DTypeLike = np.float64
) -> Floats:
    """A new block `[X y]` of some rows, unweighted, with the offset taken from `y`."""
    is_all = isinstance(rows, slice) and rows == slice(0, len(problem.table))
    table = problem.table if is_all else problem.table.take(rows)
    block = design.block(table, spare=1, dtype=dtype)
    block[:, -1] = problem.response[rows]
    if design.offsets:
        block[:, -1] -= design.offset(table)
    return block


def find_centres(design: Design, problem: Problem) -> Floats:
    """Numbers near the means of `[X y]`, which an intercept makes it harmless to subtract.

    Any would give the same fit. These keep the digits of a column such as a Unix timestamp.
    """
    if not design.intercept:
        return np.zeros(design.width + 1)
    size = len(problem.table)
    rows: slice | Ints = slice(0, size, -(-size // CENTRING_ROWS))
    weights = None if problem.weights is None else problem.weights.values
    if weights is not None:
        # Rows in proportion to their weights, however few hold most of the weight.
        running = np.cumsum(weights / weights.max())
        count = min(size, CENTRING_ROWS)
        rows = np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))
    block = design_rows(design, problem, rows)
    centres: Floats = block.sum(axis=0) / len(block)
    centres[0] = 0
    return centres


def centred_blocks(
    design: Design, problem: Problem, centres: Floats, dtype: DTypeLike = np.float64
) -> Iterator[Floats]:
    """Yield `[X y]` less its centres, weighted and whitened, a block at a time."""

    def make(rows: slice | Ints) -> Floats:
        block = design_rows(design, problem, rows, dtype)
        block -= centres
        return block

    return problem.blocks(make, len(centres))


def solve_triangle(
    design: Design,
    triangle: Floats,
    centres: Floats,
    blocks: Callable[[], Iterator[Floats]] | None = None,
    threshold: float = ILL_CONDITIONED,
) -> LinearSolution:
    """Solve from the centred triangle. Past the `threshold` of condition, refine from `blocks`."""
    if not np.isfinite(triangle).all():
        name = [*design.names, "the response"][int(np.isfinite(triangle).all(axis=0).argmin())]
        raise DataError(f"The values of `{name}` overflow. Rescale the columns that it is made of.")
    sizes = (column_norms(triangle) + np.abs(centres * triangle[0, 0]))[:-1]
    solved = eliminate(triangle, sizes)
    kept, values, rss = solved.kept, solved.inverse @ solved.effects, solved.rss
    if blocks is not None and (kappa := condition(triangle, solved)) > threshold:
        values, rss = refine(solved, blocks, len(triangle), kappa)
    coef, effects = np.full((2, design.width), np.nan)
    root = np.full((design.width, len(kept)), np.nan)
    coef[kept], effects[kept], root[kept] = values, solved.effects, solved.inverse
    if design.intercept:
        coef[0] = values[0] + centres[-1] - np.dot(centres[kept], values)
        root[0] -= centres[kept] @ solved.inverse
    return LinearSolution(coef, root, rss, len(kept), effects, triangle, centres, sizes)


def check_width(design: Design) -> None:
    """Refuse a design whose triangle would not fit in memory."""
    if design.width > MAX_COEFFICIENTS:
        widest = max(design.terms, key=lambda term: term.columns.stop - term.columns.start)
        raise DataError(
            f"The design has {design.width:,} columns (the widest term is `{widest.label}`), and "
            f"least squares takes at most {MAX_COEFFICIENTS:,}. Use fewer, or use fm.ridge."
        )
