"""First solutions for a robust nonlinear fit, of which outliers cannot capture all."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.factor import Factor
from formulamodels.errors import Error
from formulamodels.estimation.nonlinear.fitting import Outcome, best_fit
from formulamodels.estimation.nonlinear.model import NonlinearModel
from formulamodels.estimation.problem import Problem, Solution
from formulamodels.estimation.reweighting.robust import Robust
from formulamodels.solvers.nonlinear import Watcher

_MOST_ROWS = 2000


def robust_fit(
    scheme: Robust,
    problem: Problem,
    model: NonlinearModel,
    start: Floats,
    search: bool | None,
    watch: Watcher | None,
) -> tuple[Problem, Solution, Outcome]:
    """Fit from least squares on the data, and on its running medians, and keep the best.

    Least squares alone may spend a peak on one outlier, or run off after it and find no optimum.
    """
    is_full = not np.isnan(start).any()
    outcomes = [best_fit(problem, model, start, False if is_full else search, watch)]
    for smooth in _running_medians(problem, len(model.names)):
        if is_full:
            outcomes.append(best_fit(smooth, model, start, False))
        if search is not False:
            outcomes.append(best_fit(smooth, model, start * np.nan if is_full else start, True))
    sound = [outcome for outcome in outcomes if outcome.error is None]
    try:
        if sound:
            anchors = [model.solution(outcome.descent) for outcome in sound]
            return (*scheme.fit(problem, *anchors), sound[0]._replace(rival=None))
    except Error:
        if outcomes[0].error is None:
            raise
    return problem, model.solution(outcomes[0].descent), outcomes[0]


def _running_medians(problem: Problem, parameters: int) -> list[Problem]:
    """The problem with each response replaced by the median of its neighbours, few and many."""
    from scipy.spatial import KDTree

    weights, size = problem.weights, len(problem.table)
    rows = np.arange(size) if weights is None else np.flatnonzero(weights.values)
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    table = problem.table.take(rows)
    columns = [table.columns[name] for name in problem.model.variables]
    # Ranks make the columns alike, and keep the rows of a factor's level together.
    ranks = [
        c.codes * len(rows) if isinstance(c, Factor) else np.searchsorted(np.sort(c), c)
        for c in columns
    ]
    if not ranks or len(rows) < 3:
        return []
    points, smooth = np.column_stack(ranks), []
    weights = weights and replace(weights, values=weights.values[rows])
    for count in sorted({3, max(3, min(len(rows) // (2 * parameters), 25)) | 1}):
        neighbours = KDTree(points).query(points, count)[1]
        medians = np.median(problem.response[rows][neighbours], axis=1)
        smooth.append(replace(problem, table=table, response=medians, weights=weights))
    return smooth
