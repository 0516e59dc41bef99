"""From a start, or from none, to a nonlinear fit with estimated or robust weights.

The multistart minimises a sum of squares with fixed weights, and IRLS keeps to one basin. So we
search under pilot weights, and run IRLS from what that finds. The unweighted fit is only one pilot,
and need not exist: with proportional errors or outliers it often runs off, or lies in the wrong
basin. If either step fails, the search is run again under the weights that were reached. A failure
under those weights gets the usual diagnosis.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.factor import as_factor
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.irls import UnsettledError
from formulamodels.error_models.robust import Robust
from formulamodels.errors import ConvergenceError, DataError, Error
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.reading import Posed
from formulamodels.nonlinear.residuals import Watcher
from formulamodels.nonlinear.responses import RESPONSE
from formulamodels.nonlinear.robust_starts import is_convincing, smoothed
from formulamodels.problem import ErrorModel, Problem, Solution

_SEARCHES = 3  # from one pilot, each under the weights that the last one led to
# A search has seen the right basins if its SDs were in proportion to the final ones within this.
_CLOSE_ENOUGH = math.log(10)
_SAME_LOGLIK = 1e-3


class Fitted(NamedTuple):
    """The problem with its errors estimated, its solution, and how the search for that went."""

    problem: Problem
    solution: Solution
    outcome: Outcome


def first_fit(posed: Posed, search: bool | None, watch: Watcher | None = None) -> Fitted:
    """Fit a problem whose errors are to be estimated. The start is NaN where it was not given.

    If there is no fit, the result is the best point under fixed weights, and its outcome says why.
    """
    problem, model, start = posed
    fitter = _Fitter(problem, model, start, search, watch)
    if isinstance(problem.errors, Robust):
        return fitter.robust(problem.errors)
    assert isinstance(problem.errors, Covariance)
    weights = _unit_free_weights(problem) if len(model.roles.responses) > 1 else None
    return fitter.weighted(problem.errors.pilots(problem, weights))


def _unit_free_weights(problem: Problem) -> Floats:
    """Weights under which each of several responses has the variance 1, whatever its units."""
    codes, weights = as_factor(problem.table.columns[RESPONSE]).codes, problem.weights
    mean = np.bincount(codes, weights * problem.response) / np.bincount(codes, weights)
    squares = np.bincount(codes, weights * (problem.response - mean[codes]) ** 2)
    variance = squares / np.bincount(codes)
    variance = np.where(variance > 0, variance, np.where(mean == 0, 1.0, mean**2))
    return np.asarray(weights / variance[codes])


class _Fitter(NamedTuple):
    problem: Problem
    model: NonlinearModel
    start: Floats
    search: bool | None
    watch: Watcher | None
    warns: bool = True  # that a search has beaten the start

    def searched(self, pilot: Problem) -> Fitted:
        """The best fit of a problem whose weights are held."""
        outcome = best_fit(pilot, self.model, self.start, self.search, self.watch, self.warns)
        return Fitted(pilot, self.model.solution(outcome.result), outcome)

    @property
    def silent(self) -> _Fitter:
        """The same, for a pilot whose sums of squares would mean nothing to the user."""
        return self._replace(watch=None, warns=False)

    def under(self, weights: Floats | None) -> Fitted:
        """The best fit under these weights."""
        errors = ErrorModel(weights, self.problem.errors.known_sd)
        return self.searched(replace(self.problem, errors=errors))

    def settled(self, pilot: Fitted) -> Fitted:
        """Run IRLS from a pilot. Where either fails, search again under the weights reached."""
        errors = self.problem.errors
        assert isinstance(errors, Covariance | Robust)
        for searches in range(1, _SEARCHES + 1):
            failure, weights = pilot, None
            if pilot.outcome.error is None:
                try:
                    problem, solution = errors.fit(self.problem, pilot.solution)
                    return Fitted(problem, solution, pilot.outcome)
                except UnsettledError as error:
                    outcome = pilot.outcome._replace(error=ConvergenceError(str(error)))
                    failure, weights = pilot._replace(outcome=outcome), error.weights
            elif math.isfinite(pilot.solution.rss):
                with contextlib.suppress(Error):
                    weights = errors.weights_at(self.problem, pilot.solution)
            if weights is None or searches == _SEARCHES:
                break
            pilot = self.silent.under(weights)
        return failure

    def weighted(self, pilots: list[Floats | None]) -> Fitted:
        """The likeliest fit from the pilots, up to the first that was near its final weights."""
        fits, refusals = [], []
        for place, weights in enumerate(pilots):
            fitter = (
                self.silent
                if place
                else self._replace(warns=weights is self.problem.errors.weights)
            )
            try:
                fits.append(fit := self.settled(fitter.under(weights)))
            except DataError as error:
                refusals.append(error)
                continue
            if fit.outcome.error is not None:
                continue
            ratios = fit.problem.weights / (1.0 if weights is None else weights)
            if np.ptp(np.log(ratios)) / 2 < _CLOSE_ENOUGH:
                break
            if isinstance(errors := fit.problem.errors, Covariance) and not errors.follows_fit:
                pilots[place + 1 :] = [] if place else [errors.weights]  # the best pilot there is
        converged = [fit for fit in fits if fit.outcome.error is None]
        if len(converged) > 1:
            logliks = np.array([_loglik(fit) for fit in converged])
            return converged[np.argmax(logliks > logliks.max() - _SAME_LOGLIK)]
        if refusals and not converged:
            raise refusals[0]
        return (converged or fits)[0]

    def robust(self, errors: Robust) -> Fitted:
        """Fit from least squares on the data, and if in doubt on its running medians too."""
        problem, is_full = self.problem, not np.isnan(self.start).any()
        local = self._replace(search=False) if is_full else self
        pilots = [local.under(errors.weights)]
        if pilots[0].outcome.error is None and not self.search:
            with contextlib.suppress(Error):
                fitted, solution = errors.fit(problem, pilots[0].solution)
                if is_convincing(problem, solution, fitted.errors.noise(solution, problem.nobs)):
                    return Fitted(fitted, solution, pilots[0].outcome)
        fitters = [local.silent]
        if is_full:
            at_start = self.model.solution(self.model.objective(problem).evaluate_at(self.start))
            if math.isfinite(at_start.rss):
                pilots.insert(0, fitters[0].under(errors.weights_at(problem, at_start)))
            if self.search is not False:
                fitters.append(self.silent._replace(start=self.start * np.nan, search=True))
        pilots += [fitter.searched(each) for each in smoothed(problem) for fitter in fitters]
        # Searches that end in one place have one sum of squares.
        converged = [pilot for pilot in pilots if pilot.outcome.error is None]
        distinct = list({f"{pilot.solution.rss:.8g}": pilot for pilot in converged}.values())
        if distinct:
            with contextlib.suppress(UnsettledError):
                fitted, solution = errors.fit(problem, *(pilot.solution for pilot in distinct))
                return Fitted(fitted, solution, distinct[0].outcome)
        return self.settled(min(pilots, key=lambda pilot: errors.scale_at(problem, pilot.solution)))


def _loglik(fit: Fitted) -> float:
    problem = fit.problem
    return problem.errors.loglik(fit.solution, problem.nobs, np.log(problem.weights).sum())
