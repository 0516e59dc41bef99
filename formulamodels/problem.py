"""A least-squares problem, linear or not, and its solution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights
from formulamodels.formula.tree import Node
from formulamodels.records import record

BLOCK_CELLS = 1 << 18  # 2 MB: a block stays in the processor's cache

# Makes a new two-dimensional block from the chosen rows of a problem.
BlockMaker: TypeAlias = Callable[[slice | Ints], Floats]


class Model(Protocol):
    """The right side of a formula, frozen: it gives the same function on any rows."""

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value in each row. An aliased coefficient is NaN, and counts as zero."""

    def gradient(self, coef: Floats, table: ModelFrame) -> Floats:
        """The derivatives of `mean`, rows by coefficients. Ask for a block of rows at a time."""

    def expression(self, coef: Floats) -> Any:
        """The model with these coefficients, as a SymPy expression."""

    def solve(self, problem: Problem, start: Floats | None = None) -> Solution:
        """Minimise the problem's sum of squares. An iteration keeps to the basin of `start`."""


class Whitening(Protocol):
    """Mixes rows whose errors are correlated into rows whose errors are not."""

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the errors' correlation matrix."""

    def blocks(self, make: BlockMaker, height: int) -> Iterator[Floats]:
        """Yield all the mixed rows, about `height` at a time, in any order."""


class Reweighting(Protocol):
    """How a problem's weights, correlation or robust scale were estimated from its residuals."""

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate them again, with the coefficients, from a solution that is near."""


@record
class Solution:
    """The coefficients that minimise a sum of squares, and their precision.

    The covariance is sigma² · `cov_factor` · `cov_factor`ᵀ. `cov_factor` has a column for each of
    the `rank` directions that were estimated, and a row of NaN for a coefficient with no standard
    error.
    """

    coef: Floats
    cov_factor: Floats
    rss: float
    rank: int


@record
class Problem:
    """A model, its rows and their errors. Vary it with `dataclasses.replace`, and solve again.

    `response` is the value of the frozen left side `left`. `missing` counts the rows that were
    left out for a missing value. `solve` holds the weights, even if a `reweighting` found them.
    """

    model: Model
    table: ModelFrame
    left: Node | None
    response: Floats
    weights: Weights | None = None
    missing: int = 0
    whitening: Whitening | None = None
    reweighting: Reweighting | None = None

    @property
    def nobs(self) -> int:
        """The number of rows that count: as in R, not those with zero weight."""
        weights = self.weights
        return len(self.response) if weights is None else int(np.count_nonzero(weights.values))

    @property
    def known_sd(self) -> bool:
        """Whether the errors' size is given, and so not estimated from the residuals."""
        return self.weights is not None and self.weights.known_sd

    def solve(self, start: Floats | None = None) -> Solution:
        """Minimise the weighted sum of squares."""
        return self.model.solve(self, start)

    def take(self, rows: slice | Ints) -> Problem:
        """The problem on some of its rows, if their errors are independent."""
        weights = self.weights and replace(self.weights, values=self.weights.values[rows])
        return replace(
            self, table=self.table.take(rows), response=self.response[rows], weights=weights
        )

    def blocks(self, make: BlockMaker, width: int) -> Iterator[Floats]:
        """Yield the blocks that `make` gives, rescaled so that their errors are alike."""

        def weighted(rows: slice | Ints) -> Floats:
            block = make(rows)
            if self.weights is not None:
                weights = self.weights.values[rows]
                block *= np.sqrt(weights)[:, None]
                block[weights == 0] = 0  # the model need not be defined in such a row
            return block

        if self.whitening is not None:
            return self.whitening.blocks(weighted, block_height(width))
        return map(weighted, row_slices(len(self.table), width))


def block_height(width: int) -> int:
    """How many rows make a block: few enough to stay in cache, but more than it has columns."""
    return max(BLOCK_CELLS // max(width, 1), min(4 * width, 4096))


def row_slices(size: int, width: int) -> list[slice]:
    """Split rows into blocks. The split depends on the table alone, never on the threads."""
    height = block_height(width)
    return [slice(first, min(first + height, size)) for first in range(0, size, height)]
