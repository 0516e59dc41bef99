"""Generalised least squares, with a variance model and a correlation that are estimated too.

As in nlme (Pinheiro and Bates, 2000, chapters 5 and 8), each round of IRLS holds the fitted values,
and maximises the likelihood of the errors' parameters on the model's tangent plane. Unlike nlme's,
the default covariance allows for the noise in those parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Weights
from formulamodels.data.source import Source
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.empirical import Regression, Replicates
from formulamodels.error_models.irls import collapse_error, irls, tolerance
from formulamodels.error_models.kenward_roger import Adjustment, Slopes, by_level, by_slopes
from formulamodels.error_models.linearisation import Linearisation, leverages, orthonormal, tangent
from formulamodels.error_models.profiled_likelihood import ProfiledLikelihood
from formulamodels.error_models.variance import (
    FITTED,
    ByGroup,
    LogLinear,
    Parametric,
    VarianceModel,
    with_fitted,
)
from formulamodels.error_models.whitening import Autoregression, Cholesky
from formulamodels.errors import DataError, Error
from formulamodels.problem import BlockMaker, ErrorModel, Problem, Progress, Solution, block_height
from formulamodels.vcov import Vcov

_WIDEST = math.log(1e12)  # the range of log SDs past which the smallest is as good as zero
_LARGEST_LOG = 100.0  # weights far beyond exp(200) would overflow when summed or squared
_PILOT_ROWS = 20_000  # enough to put the SDs within about 1%
_SMALLEST_SHARE = 1e-6  # of the largest response: a smaller one gets no more weight in a pilot
_EXACT = 1e-28  # of the response's sum of squares: residuals this small are rounding
_MANY_LEVELS = 20  # from here, a fixed-point iteration is quicker than Newton's
_ALLOWS = "Standard errors and tests allow for the estimated {} (Kenward-Roger)"


@dataclass(frozen=True, eq=False)
class Covariance(ErrorModel):
    """Normal errors with a `variance` model, a `correlation` or both, by REML or ML.

    A row's weight is exp(2*(`shift` - its log SD)), times any `prior` weight that the user gave
    beside the variance model. `shift` is 0 unless that would overflow. The `whitening` mixes
    correlated rows. With `by_ml`, sigma is that of `gls(method="ML")`. The `linearisation` is there
    only during IRLS.
    """

    variance: VarianceModel | None = None
    correlation: Correlation | None = None
    whitening: Autoregression | Cholesky | None = None
    prior: Floats | None = None
    by_ml: bool = False
    follows_fit: bool = False
    shift: float = 0.0
    is_new: bool = True
    linearisation: Linearisation | None = None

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
        if self.series is not None:
            parts["correlation"] = str(self.correlation), {"phi": self.series.phi}
        return parts

    @property
    def series(self) -> Autoregression | None:
        """The whitening, if its correlation is estimated."""
        return self.whitening if isinstance(self.whitening, Autoregression) else None

    def given(self, weights: Weights | None) -> Self:
        """The same model, with the weights that the user gave."""
        errors = super().given(weights)
        return errors if self.variance is None else replace(errors, prior=errors.weights)

    def take(self, rows: slice | Ints) -> Self:
        """The errors of some rows, if they are independent."""
        return replace(super().take(rows), prior=None if self.prior is None else self.prior[rows])

    def without_rows(self) -> Self:
        """What an `Estimate` keeps."""
        whitening = self.whitening and self.whitening.without_rows()
        variance = self.variance and self.variance.without_rows()
        return replace(super().without_rows(), variance=variance, whitening=whitening)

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
        if self.series is None or not self.series.is_at_limit:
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
        given = super().sd_columns(source) if self._has_given_weights else []
        if self.variance is None or given is None:
            return given
        return given + [name for name in self.variance.columns(source) if name != FITTED]

    @property
    def _has_given_weights(self) -> bool:
        return self.variance is None or self.prior is not None

    def relative_sd(self, table: ModelFrame, fitted: Floats) -> Floats:
        """The SD of each new row's error, in units of sigma."""
        sds = super().relative_sd(table, fitted) if self._has_given_weights else np.ones(len(table))
        if self.variance is not None:
            sds = sds * np.exp(self.variance.log_sd(with_fitted(table, fitted)) - self.shift)
        return sds

    def fit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything, from the solution of a problem with independent errors."""
        if self.variance is None and self.correlation is None:
            return problem, solution
        return self._learnt(problem, solution).estimated(problem, solution)

    def pilots(self, problem: Problem, weights: Floats | None = None) -> list[Floats | None]:
        """Weights to search for a nonlinear fit under, the likeliest first.

        They are the given ones, and those of errors in proportion to the response.
        """
        given = self.weights if weights is None else weights
        if self.variance is None:
            return [given]
        sizes, response = np.abs(problem.response), problem.response
        # Readings on both sides of zero show the noise there, and none should count for more.
        noise = min(response.max(), -response.min())
        floor = max(noise, sizes[sizes > 0].min(initial=np.inf), sizes.max() * _SMALLEST_SHARE)
        relative = problem.weights / np.maximum(sizes / floor, 1) ** 2
        is_likelier = isinstance(self.variance, Parametric) and self._reads_fitted(problem.table)
        return [relative, given] if is_likelier else [given, relative]

    def weights_at(self, problem: Problem, solution: Solution) -> Floats | None:
        """The weights that the residuals call for, at coefficients that need be no optimum."""
        if self.variance is None:
            return None
        held = Linearisation(holds_coefficients=True)
        errors = replace(self, correlation=None, linearisation=held)
        return errors._learnt(problem, solution).update(problem, solution)[0].errors.weights

    def _reads_fitted(self, table: ModelFrame) -> bool:
        return self.variance is not None and FITTED in self.variance.columns(table.source)

    def _learnt(self, problem: Problem, solution: Solution) -> Self:
        """Freeze the variance model and the correlation on the rows."""
        learnt, table = self, problem.table
        if problem.nobs < len(table):
            raise DataError(
                "Rows cannot have zero weight if a variance or a correlation is estimated from "
                "them. Use `subset=` instead."
            )
        if self.variance is not None:
            if follows_fit := self._reads_fitted(table):
                table = with_fitted(table, problem.model.mean(solution.coef, table))
            variance = self.variance.learn(table)
            learnt = replace(self, variance=variance, follows_fit=follows_fit)
        if self.correlation is not None:
            learnt = replace(learnt, whitening=self.correlation.learn(table))
        squares = problem.response @ problem.response if self.weights is None else 0
        if problem.nobs <= solution.rank + learnt.count or solution.rss <= _EXACT * squares:
            raise DataError(
                "The fit is exact, or leaves too few residuals to estimate how the errors vary. "
                "Add rows, or leave out the variance model and the correlation."
            )
        return learnt

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate everything again on other responses or rows, from the present estimates."""
        return self.estimated(problem, problem.solve(solution.coef))

    def estimated(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Run IRLS, from a solution of this problem."""
        is_regression = isinstance(variance := self.variance, Regression)
        if isinstance(variance, Regression):
            variance = replace(variance, held=None)
        try:
            return self._iterated(problem, solution, variance, Linearisation())
        except Error:
            if not is_regression and problem.model.is_linear:
                raise
        if isinstance(variance, Regression):
            # With few rows, one at the edge can draw the curve through itself and so shrink its
            # own SD without end. The residuals of the first fit are not open to that.
            variance = replace(variance, held=np.abs(problem.residuals(solution.coef)))
        # The tangent can promise a fit that the curve cannot reach. nlme's steps are slow but sure.
        return self._iterated(problem, solution, variance, Linearisation(not is_regression))

    def _iterated(
        self,
        problem: Problem,
        solution: Solution,
        variance: VarianceModel | None,
        linearisation: Linearisation,
    ) -> tuple[Problem, Solution]:
        errors = replace(self, variance=variance, linearisation=linearisation)
        problem, solution = irls(replace(problem, errors=errors), solution, linearisation.solve)
        assert isinstance(problem.errors, Covariance)
        return replace(problem, errors=replace(problem.errors, linearisation=None)), solution

    def update(self, problem: Problem, solution: Solution) -> tuple[Problem, Progress]:
        """The weights and the correlation that the residuals of this solution call for."""
        errors, variance, progress = self, self.variance, Progress.FINAL
        table = self._table(problem, solution)
        is_direct = not self.follows_fit  # whether the result holds for any coefficients
        # `free` is the variance model if the likelihood has parameters of it to estimate.
        free = variance if isinstance(variance, Parametric) and variance.count else None
        if isinstance(variance, ByGroup) and variance.count >= _MANY_LEVELS and not self.series:
            return self._by_level(problem, solution, variance)
        if variance is not None and free is None:
            variance, progress = variance.revised(problem, table)
            errors = self._weighted(problem, variance, variance.log_sd(table))
        if free is not None or self.series is not None:
            is_direct &= problem.model.is_linear
            errors, settled = errors._maximised(problem, solution, table, free, is_direct)
            progress = progress if settled else Progress.MOVING
        if progress is Progress.FINAL and not is_direct:
            progress = Progress.SETTLED
        return replace(problem, errors=errors), progress

    def _by_level(
        self, problem: Problem, solution: Solution, variance: ByGroup
    ) -> tuple[Problem, Progress]:
        """Each level's variance is its sum of squares over its rows, less their leverage by REML.

        This fixed-point step (Harville, 1977) needs no matrix of levels by levels.
        """
        codes = variance.codes(problem.table)
        rows = 1 - leverages(problem, solution) if self.restricted else None
        squares = problem.residuals(solution.coef) ** 2 * (1 if self.prior is None else self.prior)
        df = np.bincount(codes, rows)
        log_sds = np.log(np.bincount(codes, squares) / df) / 2
        change = log_sds - variance.log_sds
        steps = np.abs(change - change.mean()) * np.sqrt(2 * df)  # in standard errors
        is_settled = steps.max() < tolerance(len(codes))
        variance = variance.with_log_sds(log_sds)
        errors = self._weighted(problem, variance, variance.log_sds[codes])
        return replace(problem, errors=errors), Progress.SETTLED if is_settled else Progress.MOVING

    def _table(self, problem: Problem, solution: Solution) -> ModelFrame:
        """The rows as the variance model reads them."""
        if self.follows_fit or isinstance(self.variance, Regression):
            return with_fitted(problem.table, problem.model.mean(solution.coef, problem.table))
        return problem.table

    def _maximised(
        self,
        problem: Problem,
        solution: Solution,
        table: ModelFrame,
        variance: Parametric | None,
        is_direct: bool,
    ) -> tuple[Self, bool]:
        """Maximise the likelihood over `variance` and any correlation. Say whether it settled."""
        assert self.linearisation is not None
        columns, series = self.linearisation.columns(problem, solution), self.series
        if (held := self.weights if variance is None else self.prior) is not None:
            columns = columns * np.sqrt(held)
        curve, starts = None, [np.empty(0)]
        has_pilot = self.is_new and len(table) > 4 * _PILOT_ROWS
        if variance is not None:
            curve, starts = variance.curve(table), [variance.theta]
            if has_pilot:
                starts = [_pilot(variance, table, columns)]
            elif self.is_new:
                starts = variance.starts(curve, columns[-1])
        if series is not None:
            starts = [np.append(start, theta) for start in starts for theta in series.starts()]
        criterion = ProfiledLikelihood(
            columns, curve, series, self.restricted, self.known_sd, isinstance(variance, LogLinear)
        )
        if has_pilot and series is None and not is_direct:
            theta, settled = starts[0], False  # near enough to move the fitted values into place
        else:
            point, settled = criterion.best(starts, roughly=not is_direct)
            if point.value == math.inf and self.weights is not None:
                raise collapse_error(replace(problem, errors=self))
            theta = point.theta
        errors, sqrt_weights = self, None
        if series is not None:
            series = replace(series, theta=theta[-1], is_new=False)
            errors = replace(self, whitening=series)
        if variance is not None and curve is not None:
            variance = replace(variance, theta=theta[: variance.count])
            log_sd = curve(variance.theta)[0]
            errors, sqrt_weights = errors._weighted(problem, variance, log_sd), log_sd
        if problem.model.is_linear:
            self.linearisation.product = criterion.product(sqrt_weights, series)
        return errors, settled

    def _weighted(self, problem: Problem, variance: VarianceModel, log_sd: Floats) -> Self:
        """With the weights of a new estimate. Their square roots overwrite `log_sd`."""
        lowest, highest = log_sd.min(), log_sd.max()
        shift = 0.0 if max(-lowest, highest) < _LARGEST_LOG else (lowest + highest) / 2
        weights = np.square(np.exp(np.subtract(shift, log_sd, out=log_sd), out=log_sd))
        if not highest - lowest < _WIDEST:
            raise collapse_error(problem.with_weights(weights))
        weights = weights if self.prior is None else weights * self.prior
        return replace(self, weights=weights, variance=variance, shift=shift, is_new=False)

    def vcov(self, solution: Solution, nobs: int, collect: Callable[[], Problem]) -> Vcov:
        """Kenward and Roger's covariance, unless there is nothing to allow for."""
        plug_in, variance = self.plug_in_vcov(solution, nobs), self.variance
        estimated = ["weights"] if variance is not None and len(variance.theta) else []
        estimated += [] if self.series is None else ["correlation"]
        used = np.asarray(np.nan_to_num(solution.cov_factor).any(axis=0))
        if not (estimated and used.any()):
            return plug_in
        problem = collect()
        assert isinstance(problem.errors, Covariance)
        columns, table = tangent(problem, solution), self._table(problem, solution)
        columns *= np.sqrt(problem.weights)
        columns[-1] /= plug_in.scale
        series = problem.errors.series
        basis = _whitened(columns, series)  # orthonormal, since the solution has these weights
        inverse, shift = np.eye(len(basis) - 1), np.zeros(len(basis) - 1)
        adjustment, log_sd_step = self._adjustment(basis, table, series)
        scale = 1.0
        if not self.restricted and self.maximises_likelihood:
            # Take the step towards REML's estimates, but change no SD by more than a factor of e.
            share = 1 / max(np.abs(log_sd_step).max(), 1)
            if series is not None:
                share = min(share, 1 / max(abs(adjustment.step[-1]), 1))
                series = series.at(series.theta + share * adjustment.step[-1])
            columns *= np.exp(-share * log_sd_step)
            basis, inverse, shift = orthonormal(_whitened(columns, series))
            adjustment, _ = self._adjustment(basis, table, series)
            if not self.known_sd:
                scale = math.sqrt(basis[-1] @ basis[-1] / plug_in.df)
        factor = np.zeros((len(used), len(inverse)))
        factor[used] = inverse * (scale * plug_in.scale)
        note = _ALLOWS.format(" and ".join(estimated))
        return adjustment.vcov(factor, shift / scale, plug_in.df, note, variance)

    def _adjustment(
        self, basis: Floats, table: ModelFrame, series: Autoregression | None
    ) -> tuple[Adjustment, Floats]:
        """The adjustment, and the change that its step makes in each row's log SD."""
        variance, slopes = self.variance, np.empty((0, len(table)))
        if variance is not None:
            if series is None and (codes := variance.codes(table)) is not None:
                adjustment = by_level(basis, codes, isinstance(variance, Replicates))
                return adjustment, adjustment.step[codes]
            slopes = variance.slopes(table)
        if not self.known_sd:  # sigma is a parameter too
            slopes = np.vstack([np.ones(len(table)), slopes - slopes.mean(axis=1, keepdims=True)])
        all_slopes = Slopes(slopes) if series is None else series.slopes(slopes)
        adjustment = by_slopes(basis, all_slopes, variance is None or variance.is_log_linear)
        return adjustment, adjustment.step[: len(slopes)] @ slopes


def _whitened(columns: Floats, series: Autoregression | None) -> Floats:
    """Weighted columns, whitened, and in the order of time if there is one."""
    return columns if series is None else series.ordered(series.whiten(columns))


def _pilot(variance: Parametric, table: ModelFrame, columns: Floats) -> Floats:
    """A few rows get most of the way, so that few passes over all of them remain."""
    rows = np.sort(np.random.default_rng(0).integers(len(table), size=_PILOT_ROWS))
    curve, columns = variance.curve(table.take(rows)), columns.take(rows, axis=1)
    criterion = ProfiledLikelihood(columns, curve, is_log_linear=isinstance(variance, LogLinear))
    return criterion.best(variance.starts(curve, columns[-1]), roughly=True)[0].theta
