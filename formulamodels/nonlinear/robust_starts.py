"""Starts for a robust nonlinear fit that outliers cannot capture: fits to running medians."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.factor import Factor
from formulamodels.error_models.m_estimation import BISQUARE
from formulamodels.problem import Problem, Solution

_MOST_ROWS = 2000  # of a larger table, a sample is enough for a start
_WIDEST = 25  # rows in a running median
_FEWEST_ROWS = 20  # fewer cannot show that a fit leaves no pattern
# Five residuals' squared median over their median square is 0.4 for noise, and 1 for a misfit.
_PATTERN = 0.7
_IN_RUNS = 0.25  # of scattered outliers, up to a tenth of the rows, far fewer are neighbours


def smoothed(problem: Problem) -> Iterator[Problem]:
    """The problem with running medians of several widths for its response.

    A narrow one keeps the shape of a peak, and a wide one removes a run of outliers.
    """
    few = _sample(problem)
    size = len(few.table)
    if size < 3 or not problem.model.variables:
        return
    for width in sorted({3, *(min(max(size // parts, 3), _WIDEST) | 1 for parts in (8, 4))}):
        yield replace(few, response=_running_medians(few, few.response, width))


def is_convincing(problem: Problem, solution: Solution, scale: float) -> bool:
    """Whether a fit explains much of the response, and neighbours' residuals are not alike."""
    few = _sample(problem)
    if len(few.table) < _FEWEST_ROWS or not problem.model.variables:
        return False
    deviation = np.median(np.abs(few.weighted(few.response - np.median(few.response))))
    residuals = few.weighted(few.residuals(solution.coef))
    shared, whole = _running_medians(few, np.array([residuals, residuals**2]), 5)
    in_runs, outliers = np.sum(np.abs([shared, residuals]) > BISQUARE * scale, axis=1)
    if in_runs > _IN_RUNS * outliers:  # they may be a feature that the fit has missed
        return False
    return bool(scale < deviation and shared @ shared < _PATTERN * whole.sum())


def _sample(problem: Problem) -> Problem:
    rows = np.flatnonzero(problem.weights)
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    return problem.take(rows)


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
