"""Start a nonlinear mixed model: from the fit that has no random effects, or else from others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulamodels.errors import Error
from formulamodels.mixed.random_effects import RandomEffects
from formulamodels.nonlinear.multistart.best_fit import best_fit
from formulamodels.nonlinear.reading import Posed
from formulamodels.problem import ErrorModel, Problem, Solution

_MOST_ALTERNATIVES = 3
_CLEAR_GAIN = 2.0  # in the log-likelihood: the margin by which `nls` too keeps to a convention
_SEARCHED = 9  # groups that are fitted alone, for the median of their estimates


def fit_from_starts(posed: Posed, search: bool | None) -> tuple[Problem, Solution]:
    """The problem with its errors estimated, and its solution."""
    problem, errors = posed.problem, posed.problem.errors
    assert isinstance(errors, RandomEffects)
    errors.check_size(problem)
    failures: list[Error] = []
    for starts in _starts(posed, search, failures):
        fits = []
        for start in starts:
            try:
                fits.append(errors.fit(problem, start))
            except Error as failure:
                failures.append(failure)
        if fits:
            logliks = np.array([own.errors.loglik(solution, 0, 0) for own, solution in fits])
            logliks[0] += _CLEAR_GAIN
            return fits[logliks.argmax()]
    raise failures[0]


def _starts(posed: Posed, search: bool | None, failures: list[Error]) -> Iterator[list[Solution]]:
    """Yield sets of starts, to be tried until one set leads to a fit."""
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
        is_tried = others.is_notable & ((others.excess != 0) | np.isnan(start).all())
        tried = [*others.coef[is_tried][:_MOST_ALTERNATIVES], *(given if outcome.searched else [])]
        yield [solution, *(replace(solution, coef=coef) for coef in tried)]

    # The pooled fit misleads if groups that lie far apart were also measured at different places.
    yield [replace(solution, coef=coef) for coef in given]
    codes, own_fits = problem.errors.group_rows(problem.table)[0], []
    for group in np.argsort(-np.bincount(codes), kind="stable")[:_SEARCHED]:
        rows = pooled.take(np.flatnonzero(codes == group))
        with contextlib.suppress(Error):
            if rows.nobs > len(model.names):
                own_fits.append(best_fit(rows, model, start, search, warns=False))
    if points := [fit.result.point for fit in own_fits if fit.error is None]:
        yield [replace(solution, coef=np.median(points, axis=0)[model.layout.places])]
