"""Where a model meets its rows and their errors.

A `Model` gives the mean of each row, and an `ErrorModel` says how rows scatter about it. A
`Problem` joins both to rows in memory. Intervals, tests, influence and plots are written once
against these, whatever the method.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints, ratio
from formulamodels.data.expressions import evaluate
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights, checked_weights
from formulamodels.data.source import Source
from formulamodels.errors import FitError
from formulamodels.formula.tree import Node, names_in
from formulamodels.vcov import Vcov

BLOCK_CELLS = 1 << 18  # 2 MB: a block stays in the processor's cache

# Makes a new two-dimensional block from the chosen rows of a problem.
BlockMaker: TypeAlias = Callable[[slice | Ints], Floats]


# It and `Problem` are never changed. They are not frozen because that slows a small fit.
@dataclass(eq=False)
class Solution:
    """The coefficients that minimise a sum of squares, and their precision.

    The covariance is sigma² · `cov_factor` · `cov_factor`ᵀ. The factor has a column for each of
    the `rank` estimated directions, and a row of NaN for a coefficient with no standard error.
    """

    coef: Floats
    cov_factor: Floats
    rss: float
    rank: int

    def is_estimable(self, contrasts: Floats, nobs: int) -> Bools:
        """Which linear functions, given as rows, do not depend on aliased coefficients."""
        return np.ones(len(contrasts), bool)


class Draws(NamedTuple):
    """A row of `values` for each bootstrap draw: its responses, or how often it has each row."""

    values: Floats
    are_counts: bool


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

    def components(self, coef: Floats, table: ModelFrame) -> dict[str, Floats]:
        """The value in each row of each term of its sum, and of any other part that has a name."""

    def expression(self, coef: Floats) -> Any:
        """The model with these coefficients, as a SymPy expression."""

    def solve(self, problem: Problem, start: Floats | None = None) -> Solution:
        """Minimise the problem's sum of squares. An iteration keeps to the basin of `start`."""

    # The rest have defaults that hold for any model.

    @property
    def is_linear(self) -> bool:
        """Whether `gradient` is the same at all coefficients."""
        return False

    @property
    def is_pointwise(self) -> bool:
        """Whether a row's value depends on that row alone. That of a convolution does not."""
        return True

    @property
    def timing_columns(self) -> tuple[str, ...]:
        """If its curves are trajectories: the column of times, then those of the experiments."""
        return ()

    @property
    def has_offset(self) -> bool:
        """Whether the mean may be anything other than `gradient` times the coefficients."""
        return True

    @property
    def grouping_columns(self) -> set[str]:
        """The columns whose values it takes as labels, even if they are numbers."""
        return set()

    @property
    def linear_part(self) -> Model:
        """The model on the scale of its link function, if it has one."""
        return self

    def inverse_link(self, eta: Floats) -> Floats:
        """The mean, from the value of the `linear_part`."""
        return eta

    def mean_by_row(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value, where each row of the table has its own row of `coef`."""
        firsts = np.flatnonzero(np.diff(coef, axis=0, prepend=np.nan).any(axis=1))
        runs = itertools.pairwise([*firsts.tolist(), len(coef)])
        return np.concatenate([self.mean(coef[a], table.take(slice(a, b))) for a, b in runs])

    def project(self, coef: Floats, table: ModelFrame, factor: Floats) -> Floats:
        """The gradient times `factor`, without the coefficients that have no standard error."""
        gradient, gaps = self.gradient(coef, table), np.isnan(factor)
        if not np.count_nonzero(gaps):
            return gradient @ factor
        estimated = ~gaps.any(axis=1)
        return gradient[:, estimated] @ factor[estimated]

    def check_defined(self, table: ModelFrame) -> None:
        """Refuse new rows in which the model has no value whatever its coefficients."""
        return

    def estimable(self, solution: Solution, table: ModelFrame, nobs: int) -> Bools:
        """Which rows' predictions do not depend on aliased coefficients."""
        return np.ones(len(table), bool)

    def solve_product(self, origin: Solution, product: Floats, unit: float) -> Solution | None:
        """Solve without the rows, from a `Linearisation`'s cross-product, if that is accurate."""
        return None

    def refit_batch(self, problem: Problem, solution: Solution, draws: Draws) -> Floats | None:
        """Coefficients for all draws at once, if the model has a quicker way than one by one."""
        return None


class Progress(enum.Enum):
    """How near the weights are to those that the present coefficients call for."""

    MOVING = enum.auto()
    SETTLED = enum.auto()
    FINAL = enum.auto()  # and other coefficients would call for the same


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Independent normal errors, with equal or given `weights`. `error_models/` has the others.

    Weights are inverse variances: exact with `known_sd`, and otherwise up to a common factor.
    `rule` is the expression that the user gave for them, from which new rows get theirs. The
    likelihood is the `restricted` one if the fit is by REML.

    Before a fit, an error model is a request. The one in the fitted problem also has the estimates.
    """

    weights: Floats | None = None
    known_sd: bool = False
    rule: Node | None = None
    restricted: bool = False

    # What it is.

    @property
    def is_estimated(self) -> bool:
        """Whether its weights come from the fit, so that a refit must estimate them again."""
        return False

    @property
    def is_normal(self) -> bool:
        """Whether the misfit is a sum of squares, and not the deviance of another family."""
        return True

    @property
    def is_discrete(self) -> bool:
        """Whether its likelihood is a probability, and not a density."""
        return False

    @property
    def is_independent(self) -> bool:
        """Whether whitening only rescales each row, and mixes none."""
        return True

    @property
    def has_likelihood(self) -> bool:
        """Whether a likelihood, and so R squared and AIC, can judge the fit."""
        return True

    @property
    def has_f_test(self) -> bool:
        """Whether the sums of squares of nested fits can be compared by an F test."""
        return True

    @property
    def maximises_likelihood(self) -> bool:
        """Whether its own estimates do, as a likelihood-ratio test needs."""
        return True

    @property
    def count(self) -> int:
        """How many parameters it estimates, besides the dispersion."""
        return 0

    @property
    def parts(self) -> dict[str, tuple[str, dict[str, float]]]:
        """A description and the estimates of its "variance" and "correlation", if it has them."""
        return {}

    @property
    def uncertain_predictors(self) -> tuple[str, ...]:
        """The predictors that have errors of their own."""
        return ()

    def check_independent(self, what: str) -> None:
        """Refuse something that takes rows one at a time, if their errors are correlated."""
        if not self.is_independent:
            raise FitError(f"{what} needs independent errors, and these are correlated.")

    # Its rows.

    def predictor_sd(self, name: str) -> Floats | None:
        """The SD of a predictor's error in each row, if it is known."""
        return None

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, besides those of given weights."""
        return []

    def given(self, weights: Weights | None) -> Self:
        """The same model, with the weights that the user gave."""
        if weights is None:
            return self
        return replace(self, weights=weights.values, known_sd=weights.known_sd, rule=weights.rule)

    def take(self, rows: slice | Ints) -> Self:
        """The errors of some rows, if they are independent."""
        return self if self.weights is None else replace(self, weights=self.weights[rows])

    def on(self, problem: Problem) -> Problem:
        """A problem with these errors. Weights that follow its fitted values are worked out now."""
        return replace(problem, errors=self)

    def without_rows(self) -> Self:
        """What an `Estimate` keeps: nothing with a value for each row."""
        return self.take(slice(0))

    def whiten(self, make: BlockMaker, size: int, width: int) -> Iterator[Floats]:
        """Yield blocks of all `size` rows, so that their errors are alike and independent."""
        return (self.weigh(make(rows), rows) for rows in row_slices(size, width))

    def weigh(self, block: Floats, rows: slice | Ints) -> Floats:
        """Multiply a block's rows by the square roots of their weights, in place."""
        if self.weights is not None:
            weights = self.weights[rows]
            block *= np.sqrt(weights)[:, None]
            block[weights == 0] = 0  # the model need not be defined in such a row
        return block

    # Estimation.

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate it along with the coefficients, from a least-squares solution."""
        return problem, solution

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Fit other responses or rows, in the basin of the present estimates."""
        return problem, problem.solve(solution.coef)

    def update(self, problem: Problem, solution: Solution) -> tuple[Problem, Progress]:
        """One round of IRLS: the problem with the weights that this solution calls for."""
        return problem, Progress.FINAL

    # Statistics. None of them reads a row.

    def deviance(self, solution: Solution) -> float:
        """The misfit that the fit reports. For normal errors it is the sum of squares."""
        return solution.rss

    def dispersion(self, solution: Solution, nobs: int) -> float:
        """The factor by which the weights give variances."""
        return 1.0 if self.known_sd else ratio(solution.rss, nobs - solution.rank)

    def sigma(self, solution: Solution, nobs: int) -> float:
        """The residual standard error, as R prints it."""
        return math.sqrt(ratio(solution.rss, nobs - solution.rank))

    def noise(self, solution: Solution, nobs: int) -> float:
        """The SD of an error with weight 1."""
        return math.sqrt(self.dispersion(solution, nobs))

    def loglik(self, solution: Solution, nobs: int, log_weights: float) -> float:
        """The log-likelihood, given the sum of the logarithms of the positive weights."""
        if self.restricted:  # a linear fit's factor is triangular
            diagonal = solution.cov_factor[~np.isnan(solution.coef)].diagonal()
            log_weights += 2 * np.log(np.abs(diagonal)).sum()
            nobs -= solution.rank
        return float(normal_loglik(solution.rss, nobs, log_weights, self.known_sd))

    def plug_in_vcov(self, solution: Solution, nobs: int) -> Vcov:
        """The covariance of the coefficients, with all weights and correlations taken as known."""
        df = math.inf if self.known_sd else nobs - solution.rank
        return Vcov(math.sqrt(self.dispersion(solution, nobs)), df)

    def vcov(self, solution: Solution, nobs: int, collect: Callable[[], Problem]) -> Vcov:
        """The default covariance. `collect` gives the rows, to a model that needs them."""
        return self.plug_in_vcov(solution, nobs)

    # Values for each row.

    def deviance_residuals(self, problem: Problem, mean: Floats) -> Floats:
        """The signed square root of each row's share of the deviance."""
        return problem.weighted(problem.response - mean)

    def working_residuals(self, residuals: Floats) -> Floats:
        """The residuals that tests and influence go by."""
        return residuals

    def centred(self, errors: Floats) -> Floats:
        """Weighted residuals, made ready to be resampled as errors."""
        errors = errors - np.mean(errors)
        return errors / np.std(errors) if self.known_sd else errors

    def simulate(self, random: np.random.Generator, mean: Floats, dispersion: float) -> Floats:
        """Random responses about each row of `mean`, if the errors are not normal."""
        raise NotImplementedError

    def prior_weights(self, size: int) -> Floats:
        """The weights that a deviance is summed with. A family's do not have its variance."""
        return np.ones(size) if self.weights is None else self.weights

    def final_weights(self, size: int) -> Floats:
        """The weight that each row had in the end."""
        return np.ones(size) if self.weights is None else self.weights

    def sd_columns(self, source: Source) -> list[str] | None:
        """The columns that `relative_sd` reads, or None if new rows' SDs cannot be known."""
        return None if self.rule is None else list(names_in(self.rule))

    def relative_sd(self, table: ModelFrame, fitted: Floats) -> Floats:
        """The SD of each new row's error, in units of `noise`."""
        assert self.rule is not None
        return 1 / np.sqrt(checked_weights(evaluate(self.rule, table), self.known_sd, table))

    def notes(self, table: ModelFrame | None) -> list[str]:
        """Lines for the summary, which may name rows of the `table` if there is one."""
        return []


EQUAL_ERRORS = ErrorModel()


@dataclass(eq=False)
class Problem:
    """A model, its rows and their errors. Vary it with `dataclasses.replace`, and solve again.

    `response` is the value of the frozen left side `left`. `missing` counts the rows that were
    left out for a missing value.
    """

    model: Model
    table: ModelFrame
    left: Node | None
    response: Floats
    errors: ErrorModel = EQUAL_ERRORS
    missing: int = 0

    @property
    def nobs(self) -> int:
        """The number of rows that count: as in R, not those with zero weight."""
        weights = self.errors.weights
        return len(self.response) if weights is None else int(np.count_nonzero(weights))

    @property
    def counted(self) -> slice | Ints:
        """The rows that count."""
        if self.nobs == len(self.response):
            return slice(None)
        return np.flatnonzero(self.weights)

    @property
    def weights(self) -> Floats:
        """Each row's weight, even if all are 1."""
        weights = self.errors.weights
        return np.ones(len(self.response)) if weights is None else weights

    def weighted(self, values: Floats) -> Floats:
        """Rescale residuals so that their errors are of one size."""
        weights = self.errors.weights
        return values if weights is None else np.where(weights > 0, values * np.sqrt(weights), 0)

    def with_weights(self, weights: Floats) -> Problem:
        """The same problem with other weights."""
        return replace(self, errors=replace(self.errors, weights=weights))

    def residuals(self, coef: Floats) -> Floats:
        """The response less the model, not weighted."""
        return self.response - self.model.mean(coef, self.table)

    def solve(self, start: Floats | None = None) -> Solution:
        """Minimise the whitened sum of squares, with the weights held as they are."""
        return self.model.solve(self, start)

    def take(self, rows: slice | Ints) -> Problem:
        """The problem on some of its rows, if their errors are independent."""
        table, errors = self.table.take(rows), self.errors.take(rows)
        return replace(self, table=table, response=self.response[rows], errors=errors)

    def blocks(self, make: BlockMaker, width: int) -> Iterator[Floats]:
        """Yield the blocks that `make` gives, whitened."""
        if self.model.is_pointwise:
            return self.errors.whiten(make, len(self.table), width)
        whole = make(slice(0, len(self.table)))
        return self.errors.whiten(lambda rows: whole[rows].copy(), len(whole), width)


class Estimate(NamedTuple):
    """What a fit has found. It holds no row of the data."""

    model: Model
    left: Node | None
    errors: ErrorModel
    solution: Solution
    nobs: int

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of estimated coefficients."""
        return self.nobs - self.solution.rank


def normal_loglik(rss: Any, count: Any, log_precision: Any, known_sd: bool) -> Any:
    """The log-likelihood of `count` normal errors, whose scale is estimated unless it is known.

    `log_precision` is the logarithm of the determinant of their weights.
    """
    misfit = rss if known_sd else count * (1 + np.log(np.divide(rss, count)))
    return (log_precision - count * math.log(2 * math.pi) - misfit) / 2


def block_height(width: int) -> int:
    """How many rows make a block: few enough to stay in cache, but more than it has columns."""
    return max(BLOCK_CELLS // max(width, 1), min(4 * width, 4096))


def some_rows(table: ModelFrame, rows: slice | Ints) -> ModelFrame:
    """The rows of one block. A small table is one block, and is given as it is."""
    return table if isinstance(rows, slice) and rows == slice(0, len(table)) else table.take(rows)


def row_slices(size: int, width: int) -> list[slice]:
    """Split rows into blocks. The split depends on the table alone, never on the threads."""
    height = block_height(width)
    return [slice(first, min(first + height, size)) for first in range(0, size, height)]
