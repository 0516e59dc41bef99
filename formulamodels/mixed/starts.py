"""Start a nonlinear mixed model: from the fit that has no random effects, or else from others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from formulamodels.errors import Error, listing
from formulamodels.mixed.random_effects import RandomEffects
from formulamodels.nonlinear.multistart.best_fit import best_fit
from formulamodels.nonlinear.reading import Posed
from formulamodels.problem import ErrorModel, Problem, Solution

_MOST_ALTERNATIVES = 3
_CLEAR_GAIN = 2.0  # in the log-likelihood: the margin by which `nls` too keeps to a convention
_DECISIVE_GAIN = 10.0  # on theophylline, unmeant twins mostly gained under 7, meant ones over 15
_SEARCHED = 9  # groups that are fitted alone, for the median of their estimates

_Fit: TypeAlias = tuple[Problem, Solution]


def fit_from_starts(posed: Posed, search: bool | None) -> _Fit:
    """The problem with its errors estimated, and its solution."""
    problem, errors = posed.problem, posed.problem.errors
    assert isinstance(errors, RandomEffects)
    errors.check_size(problem)
    failures: list[Error] = []
    for starts, twins in _starts(posed, search, failures):
        fits, twin_fits = (_fits_from(problem, each, failures) for each in (starts, twins))
        if not fits and twin_fits:
            return max(twin_fits, key=_loglik)
        if fits:
            best = max(fits, key=lambda fit: _loglik(fit) + _CLEAR_GAIN * (fit is fits[0]))
            return _weighed_against(best, twin_fits)
    raise failures[0]


def _fits_from(problem: Problem, starts: list[Solution], failures: list[Error]) -> list[_Fit]:
    fits = []
    for start in starts:
        try:
            fits.append(problem.errors.fit(problem, start))
        except Error as failure:
            failures.append(failure)
    return fits


def _loglik(fit: _Fit) -> float:
    return fit[0].errors.loglik(fit[1], 0, 0)


def _weighed_against(fit: _Fit, twin_fits: list[_Fit]) -> _Fit:
    """Take a twin that fits far better, and only tell of one that fits somewhat better.

    In a twin the parameters have exchanged their meanings, so it may gain a little just because
    others vary than the user named. A large gain shows which name has which meaning.
    """
    (problem, solution), twin = fit, max(twin_fits, key=_loglik, default=fit)
    if not (gain := _loglik(twin) - _loglik(fit)) > _CLEAR_GAIN:
        return fit
    if gain > _DECISIVE_GAIN:
        return twin
    pairs = zip(problem.model.names, twin[1].coef, strict=True)
    values = listing((f"{name} = {value:.4g}" for name, value in pairs), 12)
    remark = (
        f"A solution whose parameters have other meanings has a log-likelihood higher by "
        f"{gain:.1f}: {values}. Try other random effects, or choose it with `start`."
    )
    assert isinstance(problem.errors, RandomEffects)
    return replace(problem, errors=replace(problem.errors, remark=remark)), solution


def _starts(
    posed: Posed, search: bool | None, failures: list[Error]
) -> Iterator[tuple[list[Solution], list[Solution]]]:
    """Yield sets of starts, with the twins of the first, until one set leads to a fit."""
    problem, model, start = posed
    assert isinstance(problem.errors, RandomEffects)
    given = [] if np.isnan(start).any() else [start[model.layout.places]]
    for weights in problem.errors.pilots(problem):
        pooled = replace(problem, errors=ErrorModel(weights, problem.errors.known_sd))
        outcome = best_fit(pooled, model, start, search, warns=False)
        solution = model.solution(outcome.result)
        if outcome.error is not None:
            failures.append(outcome.error)
            continue
        # Curves that tie in the pooled fit, such as those with two rates exchanged, need not tie
        # once only some parameters vary. Start values choose among them, as in `nls`.
        others = outcome.alternatives
        tried = [*others.coef[others.is_notable & (others.excess != 0)][:_MOST_ALTERNATIVES]]
        tried += given if outcome.searched else []
        is_twin = others.is_notable & (others.excess == 0) & np.isnan(start).all()
        twins = [replace(solution, coef=coef) for coef in others.coef[is_twin][:_MOST_ALTERNATIVES]]
        yield [solution, *(replace(solution, coef=coef) for coef in tried)], twins

    # The pooled fit misleads if groups that lie far apart were also measured at different places.
    yield [replace(solution, coef=coef) for coef in given], []
    codes, own_fits = problem.errors.group_rows(problem.table)[0], []
    for group in np.argsort(-np.bincount(codes), kind="stable")[:_SEARCHED]:
        rows = pooled.take(np.flatnonzero(codes == group))
        with contextlib.suppress(Error):
            if rows.nobs > len(model.names):
                own_fits.append(best_fit(rows, model, start, search, warns=False))
    if points := [fit.result.point for fit in own_fits if fit.error is None]:
        yield [replace(solution, coef=np.median(points, axis=0)[model.layout.places])], []
