"""First solutions for a robust nonlinear fit, of which outliers cannot capture all."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.factor import Factor
from formulamodels.error_models.robust import Robust
from formulamodels.errors import Error
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.residuals import Watcher
from formulamodels.problem import Problem, Solution

_MOST_ROWS = 2000
# Five residuals' squared median over their median square is 0.4 for noise, and 1 for a misfit.
_PATTERN = 0.7


def robust_fit(
    scheme: Robust,
    problem: Problem,
    model: NonlinearModel,
    start: Floats,
    search: bool | None,
    watch: Watcher | None,
) -> tuple[Problem, Solution, Outcome]:
    """Fit from least squares on the data, and if in doubt on its running medians too.

    Least squares alone may spend a peak on one outlier, or run off after it and find no optimum.
    """
    is_full = not np.isnan(start).any()
    first = best_fit(problem, model, start, False if is_full else search, watch)
    rows, outcomes = _few_rows(problem), [first]
    few = problem.take(rows)
    if first.error is None and not search:
        with contextlib.suppress(Error):
            fitted, solution = scheme.fit(problem, model.solution(first.result))
            assert isinstance(fitted.errors, Robust)
            if _is_convincing(few, solution, fitted.errors.scale):
                return fitted, solution, first._replace(alternative=None)
    for count in sorted({3, max(3, min(len(rows) // (2 * len(model.names)), 25)) | 1}):
        if len(rows) < 3 or not model.variables:
            break
        smooth = replace(few, response=_running_medians(few, few.response, count))
        if is_full:
            outcomes.append(best_fit(smooth, model, start, False))
        if search is not False:
            outcomes.append(best_fit(smooth, model, start * np.nan if is_full else start, True))
    # Descents that end in one place have one sum of squares.
    converged = {f"{o.result.rss:.8g}": o for o in outcomes[::-1] if o.error is None}
    distinct = [o for o in outcomes if o is converged.get(f"{o.result.rss:.8g}")]
    try:
        if distinct:
            robust_starts = [model.solution(outcome.result) for outcome in distinct]
            return (*scheme.fit(problem, *robust_starts), distinct[0]._replace(alternative=None))
    except Error:
        if first.error is None:
            raise
    return problem, model.solution(first.result), first


def _few_rows(problem: Problem) -> Ints:
    rows = np.flatnonzero(problem.weights)
    if len(rows) <= _MOST_ROWS:
        return rows
    return np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)


def _is_convincing(problem: Problem, solution: Solution, scale: float) -> bool:
    """Whether a fit explains much of the response, and neighbours' residuals are not alike."""
    response, model = problem.response, problem.model
    if len(response) < 20 or not model.variables:
        return False
    sqrt_weights = np.sqrt(problem.weights)
    spread = np.median(np.abs(response - np.median(response)) * sqrt_weights)
    residuals = (response - model.mean(solution.coef, problem.table)) * sqrt_weights
    shared, whole = _running_medians(problem, np.array([residuals, residuals**2]), 5)
    return bool(scale < spread and shared @ shared < _PATTERN * whole.sum())


def _running_medians(problem: Problem, values: Floats, count: int) -> Floats:
    """The median of `values` over each row's nearest neighbours, of which `count` is odd."""
    from scipy.spatial import KDTree

    columns = [problem.table.columns[name] for name in problem.model.variables]
    # Ranks make the columns alike, and keep the rows of a factor's level together.
    ranks = [
        c.codes * len(values) if isinstance(c, Factor) else c.argsort(kind="stable").argsort()
        for c in columns
    ]
    points = np.column_stack(ranks)
    return np.sort(values[..., KDTree(points).query(points, count)[1]])[..., count // 2]
