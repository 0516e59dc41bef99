"""Estimate a variance model and a correlation along with the coefficients, as nlme does."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights
from formulamodels.data.source import Source
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.empirical import Regression
from formulamodels.error_models.irls import Progress, Revision, collapse_error, irls
from formulamodels.error_models.linearisation import Linearisation
from formulamodels.error_models.profiled_likelihood import ProfiledLikelihood
from formulamodels.error_models.variance import (
    FITTED,
    LogLinear,
    Parametric,
    VarianceModel,
    with_fitted,
)
from formulamodels.error_models.whitening import Autoregression
from formulamodels.errors import DataError, Error
from formulamodels.linear.model import LinearModel
from formulamodels.problem import Problem, Solution

_WIDEST = math.log(1e12)  # the range of log SDs past which the smallest is as good as zero
_LARGEST_LOG = 100.0  # weights far beyond exp(200) would overflow when summed or squared
_PILOT_ROWS = 20_000


@dataclass(frozen=True)
class Covariance:
    """The errors' `variance` model and `correlation`, with REML if `restricted` and else ML.

    A row's weight is exp(2*(`shift` - its log SD)). `shift` is 0 unless that would overflow.
    """

    variance: VarianceModel | None
    correlation: Correlation | None
    restricted: bool
    follows_fit: bool = False
    shift: float = 0.0
    is_new: bool = True

    @property
    def count(self) -> int:
        """How many parameters are estimated, besides the coefficients and sigma."""
        return (self.variance.count if self.variance else 0) + (self.correlation is not None)

    def columns(self, source: Source) -> list[str]:
        """The columns of the data that it reads."""
        parts = filter(None, [self.variance, self.correlation])
        return [name for part in parts for name in part.columns(source) if name != FITTED]

    def relative_sd(self, table: ModelFrame, fitted: Floats) -> Floats:
        """The SD of each row's error, in units of sigma."""
        assert self.variance is not None
        return np.exp(self.variance.log_sd(with_fitted(table, fitted)) - self.shift)

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything, from the solution of a problem with independent errors."""
        if self.variance is None and self.correlation is None:
            return replace(problem, reweighting=self), solution
        learnt, table = self, problem.table
        if self.variance is not None:
            if follows_fit := FITTED in self.variance.columns(table.source):
                table = with_fitted(table, problem.model.mean(solution.coef, table))
            variance = self.variance.learn(table)
            learnt = replace(self, variance=variance, follows_fit=follows_fit)
        if self.correlation is not None:
            if problem.nobs < len(table):
                raise DataError("Correlated rows cannot have zero weight. Use `subset=` instead.")
            problem = replace(problem, whitening=self.correlation.learn(table))
        squares = problem.response @ problem.response if problem.weights is None else 0
        if problem.nobs <= solution.rank + learnt.count or solution.rss <= 1e-28 * squares:
            raise DataError(
                "The fit is exact, or leaves too few residuals to estimate how the errors vary. "
                "Add rows, or leave out the variance model and the correlation."
            )
        return learnt.refit(problem, solution)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything again, from the present estimates."""

        def settled(variance: VarianceModel | None) -> tuple[Problem, Solution]:
            start, linearisation = (
                replace(problem, reweighting=replace(self, variance=variance)),
                Linearisation(),
            )
            return irls(
                start, solution, functools.partial(_revise, linearisation), linearisation.solve
            )

        if not isinstance(self.variance, Regression):
            return settled(self.variance)
        try:
            return settled(replace(self.variance, held=None))
        except Error:
            # With few rows, one at the edge can draw the curve through itself and so shrink its
            # own SD without end. The residuals of the first fit are not open to that.
            residuals = problem.response - problem.model.mean(solution.coef, problem.table)
            return settled(replace(self.variance, held=np.abs(residuals)))


def _revise(linearisation: Linearisation, problem: Problem, solution: Solution) -> Revision:
    """The weights and the correlation that the residuals of this solution call for."""
    scheme, progress, table = problem.reweighting, Progress.FINAL, problem.table
    assert isinstance(scheme, Covariance)
    variance, is_direct = scheme.variance, not scheme.follows_fit
    free = variance if isinstance(variance, Parametric) and variance.count else None
    if scheme.follows_fit or isinstance(variance, Regression):
        table = with_fitted(table, problem.model.mean(solution.coef, table))
    if variance is not None and free is None:
        variance, progress = variance.revised(problem, table)
        problem, _ = _weighted(problem, variance, variance.log_sd(table))
    if free is not None or scheme.correlation is not None:
        is_direct &= isinstance(problem.model, LinearModel)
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
    scheme, curve, starts, sqrt_weights = problem.reweighting, None, [np.empty(0)], None
    assert isinstance(scheme, Covariance)
    series = problem.whitening if isinstance(problem.whitening, Autoregression) else None
    columns = linearisation.columns(problem, solution)
    has_pilot = scheme.is_new and len(table) > 4 * _PILOT_ROWS
    if variance is not None:
        curve, starts = variance.curve(table), [variance.theta]
        if has_pilot:
            starts = [_pilot(variance, table, columns)]
        elif scheme.is_new:
            starts = variance.starts(curve, columns[-1])
    elif problem.weights is not None:
        columns = columns * np.sqrt(problem.weights.values)
    if series is not None:
        starts = [np.append(start, theta) for start in starts for theta in series.starts()]
    is_simple = isinstance(variance, LogLinear)
    criterion = ProfiledLikelihood(
        columns, curve, series, scheme.restricted, problem.known_sd, is_simple
    )
    if has_pilot and series is None and not is_direct:
        theta, settled = starts[0], False  # near enough to move the fitted values to their place
    else:
        point, settled = criterion.best(starts, roughly=not is_direct)
        if point.value == math.inf and problem.weights is not None:
            raise collapse_error(problem)
        theta = point.theta
    if series is not None:
        series = replace(series, theta=theta[-1], is_new=False)
        problem = replace(problem, whitening=series)
    if variance is not None and curve is not None:
        variance = replace(variance, theta=theta[: variance.count])
        problem, sqrt_weights = _weighted(problem, variance, curve(variance.theta)[0])
    if isinstance(problem.model, LinearModel):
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
    scheme, lowest, highest = problem.reweighting, log_sd.min(), log_sd.max()
    assert isinstance(scheme, Covariance)
    shift = 0.0 if max(-lowest, highest) < _LARGEST_LOG else (lowest + highest) / 2
    sqrt_weights = np.exp(np.subtract(shift, log_sd, out=log_sd), out=log_sd)
    scheme = replace(scheme, variance=variance, shift=shift, is_new=False)
    problem = replace(problem, weights=Weights(sqrt_weights * sqrt_weights), reweighting=scheme)
    if not highest - lowest < _WIDEST:
        raise collapse_error(problem)
    return problem, sqrt_weights
