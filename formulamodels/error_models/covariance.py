"""Estimate a variance model and a correlation along with the coefficients, as nlme does."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.empirical import Regression
from formulamodels.error_models.irls import Revision, collapse_error, irls
from formulamodels.error_models.linearisation import Linearisation
from formulamodels.error_models.profiled_likelihood import ProfiledLikelihood
from formulamodels.error_models.variance import (
    FITTED,
    LogLinear,
    Parametric,
    VarianceModel,
    with_fitted,
)
from formulamodels.error_models.whitening import Autoregression, Cholesky
from formulamodels.errors import DataError, Error
from formulamodels.problem import BlockMaker, ErrorModel, Problem, Progress, Solution, block_height

_WIDEST = math.log(1e12)  # the range of log SDs past which the smallest is as good as zero
_LARGEST_LOG = 100.0  # weights far beyond exp(200) would overflow when summed or squared
_PILOT_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Covariance(ErrorModel):
    """Normal errors with a `variance` model, a `correlation` or both, by REML or ML.

    A row's weight is exp(2*(`shift` - its log SD)). `shift` is 0 unless that would overflow. The
    `whitening` mixes correlated rows. With `by_ml`, sigma is that of `gls(method="ML")`.
    """

    variance: VarianceModel | None = None
    correlation: Correlation | None = None
    whitening: Autoregression | Cholesky | None = None
    by_ml: bool = False
    follows_fit: bool = False
    shift: float = 0.0
    is_new: bool = True

    @property
    def is_estimated(self) -> bool:
        """Whether a refit must estimate the errors again."""
        return True

    @property
    def is_independent(self) -> bool:
        """Whether no rows are mixed."""
        return self.whitening is None

    @property
    def maximises_likelihood(self) -> bool:
        """Whether its estimates do. Those that are read off the residuals do not."""
        return isinstance(self.variance, Parametric | None)

    @property
    def count(self) -> int:
        """How many parameters are estimated, besides the coefficients and sigma."""
        return (self.variance.count if self.variance else 0) + (self.correlation is not None)

    @property
    def parts(self) -> dict[str, tuple[str, dict[str, float]]]:
        """A description and the estimates of the variance model and the correlation."""
        parts = {}
        if self.variance is not None:
            parts["variance"] = str(self.variance), self.variance.coef
        if isinstance(self.whitening, Autoregression):
            parts["correlation"] = str(self.correlation), {"phi": self.whitening.phi}
        return parts

    def without_rows(self) -> Self:
        """What an `Estimate` keeps."""
        whitening = self.whitening and self.whitening.without_rows()
        return replace(super().without_rows(), whitening=whitening)

    def whiten(self, make: BlockMaker, size: int, width: int) -> Iterator[Floats]:
        """Yield the weighted rows, mixed if they are correlated, in any order."""
        if self.whitening is None:
            return super().whiten(make, size, width)
        return self.whitening.blocks(lambda rows: self.weigh(make(rows), rows), block_height(width))

    def sigma(self, solution: Solution, nobs: int) -> float:
        """As in R, `gls(method="ML")` divides by the number of rows."""
        return math.sqrt(solution.rss / nobs) if self.by_ml else super().sigma(solution, nobs)

    def loglik(self, solution: Solution, nobs: int, log_weights: float) -> float:
        """The log-likelihood, which has the determinant of the correlation matrix."""
        log_determinant = 0.0 if self.whitening is None else self.whitening.log_determinant
        return super().loglik(solution, nobs, log_weights - log_determinant)

    def notes(self, table: ModelFrame | None) -> list[str]:
        """Say if the correlation has run to its limit."""
        if not (isinstance(self.whitening, Autoregression) and self.whitening.is_at_limit):
            return []
        return [
            "phi is at its limit, as in a random walk, so the data determine neither sigma "
            "nor the level of a series. Changes along a series keep their standard errors."
        ]

    def columns(self, source: Source) -> list[str]:
        """The columns of the data that it reads."""
        parts = filter(None, [self.variance, self.correlation])
        return [name for part in parts for name in part.columns(source) if name != FITTED]

    def sd_columns(self, source: Source) -> list[str] | None:
        """The columns that `relative_sd` reads."""
        if self.variance is None:
            return super().sd_columns(source)
        return [name for name in self.variance.columns(source) if name != FITTED]

    def relative_sd(self, table: ModelFrame, fitted: Floats) -> Floats:
        """The SD of each new row's error, in units of sigma."""
        if self.variance is None:
            return super().relative_sd(table, fitted)
        return np.exp(self.variance.log_sd(with_fitted(table, fitted)) - self.shift)

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything, from the solution of a problem with independent errors."""
        if self.variance is None and self.correlation is None:
            return problem, solution
        learnt, table = self, problem.table
        if self.variance is not None:
            if follows_fit := FITTED in self.variance.columns(table.source):
                table = with_fitted(table, problem.model.mean(solution.coef, table))
            variance = self.variance.learn(table)
            learnt = replace(self, variance=variance, follows_fit=follows_fit)
        if self.correlation is not None:
            if problem.nobs < len(table):
                raise DataError("Correlated rows cannot have zero weight. Use `subset=` instead.")
            learnt = replace(learnt, whitening=self.correlation.learn(table))
        squares = problem.response @ problem.response if self.weights is None else 0
        if problem.nobs <= solution.rank + learnt.count or solution.rss <= 1e-28 * squares:
            raise DataError(
                "The fit is exact, or leaves too few residuals to estimate how the errors vary. "
                "Add rows, or leave out the variance model and the correlation."
            )
        return learnt.estimated(problem, solution)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything again on other responses or rows, from the present estimates."""
        return self.estimated(problem, problem.solve(solution.coef))

    def estimated(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Run IRLS, from a solution of this problem."""

        def settled(variance: VarianceModel | None) -> tuple[Problem, Solution]:
            start, tangent = (
                replace(problem, errors=replace(self, variance=variance)),
                Linearisation(),
            )
            return irls(start, solution, functools.partial(_update, tangent), tangent.solve)

        if not isinstance(self.variance, Regression):
            return settled(self.variance)
        try:
            return settled(replace(self.variance, held=None))
        except Error:
            # With few rows, one at the edge can draw the curve through itself and so shrink its
            # own SD without end. The residuals of the first fit are not open to that.
            return settled(replace(self.variance, held=np.abs(problem.residuals(solution.coef))))


def _update(linearisation: Linearisation, problem: Problem, solution: Solution) -> Revision:
    """The weights and the correlation that the residuals of this solution call for."""
    errors, progress, table = problem.errors, Progress.FINAL, problem.table
    assert isinstance(errors, Covariance)
    variance, is_direct = errors.variance, not errors.follows_fit
    free = variance if isinstance(variance, Parametric) and variance.count else None
    if errors.follows_fit or isinstance(variance, Regression):
        table = with_fitted(table, problem.model.mean(solution.coef, table))
    if variance is not None and free is None:
        variance, progress = variance.revised(problem, table)
        problem, _ = _weighted(problem, variance, variance.log_sd(table))
    if free is not None or errors.correlation is not None:
        is_direct &= problem.model.is_linear
        problem, settled = _maximised(linearisation, problem, solution, table, free, is_direct)
        progress = progress if settled else Progress.MOVING
    return problem, Progress.SETTLED if progress is Progress.FINAL and not is_direct else progress


def _maximised(
    linearisation: Linearisation,
    problem: Problem,
    solution: Solution,
    table: ModelFrame,
    variance: Parametric | None,
    is_direct: bool,
) -> tuple[Problem, bool]:
    """Maximise the likelihood over `variance` and any correlation, and say whether that settled."""
    errors, curve, starts, sqrt_weights = problem.errors, None, [np.empty(0)], None
    assert isinstance(errors, Covariance)
    series = errors.whitening if isinstance(errors.whitening, Autoregression) else None
    columns = linearisation.columns(problem, solution)
    has_pilot = errors.is_new and len(table) > 4 * _PILOT_ROWS
    if variance is not None:
        curve, starts = variance.curve(table), [variance.theta]
        if has_pilot:
            starts = [_pilot(variance, table, columns)]
        elif errors.is_new:
            starts = variance.starts(curve, columns[-1])
    elif errors.weights is not None:
        columns = columns * np.sqrt(errors.weights)
    if series is not None:
        starts = [np.append(start, theta) for start in starts for theta in series.starts()]
    is_simple = isinstance(variance, LogLinear)
    criterion = ProfiledLikelihood(
        columns, curve, series, errors.restricted, errors.known_sd, is_simple
    )
    if has_pilot and series is None and not is_direct:
        theta, settled = starts[0], False  # near enough to move the fitted values to their place
    else:
        point, settled = criterion.best(starts, roughly=not is_direct)
        if point.value == math.inf and errors.weights is not None:
            raise collapse_error(problem)
        theta = point.theta
    if series is not None:
        series = replace(series, theta=theta[-1], is_new=False)
        problem = replace(problem, errors=replace(errors, whitening=series))
    if variance is not None and curve is not None:
        variance = replace(variance, theta=theta[: variance.count])
        problem, sqrt_weights = _weighted(problem, variance, curve(variance.theta)[0])
    if problem.model.is_linear:
        linearisation.product = criterion.product(sqrt_weights, series)
    return problem, settled


def _pilot(variance: Parametric, table: ModelFrame, columns: Floats) -> Floats:
    """A few rows get most of the way, so that few passes over all of them remain."""
    rows = np.sort(np.random.default_rng(0).integers(len(table), size=_PILOT_ROWS))
    curve, columns = variance.curve(table.take(rows)), columns.take(rows, axis=1)
    criterion = ProfiledLikelihood(columns, curve, is_log_linear=isinstance(variance, LogLinear))
    return criterion.best(variance.starts(curve, columns[-1]), roughly=True)[0].theta


def _weighted(problem: Problem, variance: VarianceModel, log_sd: Floats) -> tuple[Problem, Floats]:
    """The problem with the weights of a new estimate, and their roots, made in `log_sd`."""
    errors, lowest, highest = problem.errors, log_sd.min(), log_sd.max()
    assert isinstance(errors, Covariance)
    shift = 0.0 if max(-lowest, highest) < _LARGEST_LOG else (lowest + highest) / 2
    sqrt_weights = np.exp(np.subtract(shift, log_sd, out=log_sd), out=log_sd)
    weights = sqrt_weights * sqrt_weights
    errors = replace(errors, weights=weights, variance=variance, shift=shift, is_new=False)
    problem = replace(problem, errors=errors)
    if not highest - lowest < _WIDEST:
        raise collapse_error(problem)
    return problem, sqrt_weights
