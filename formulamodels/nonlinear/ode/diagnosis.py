"""Say why a system has no solution, or no finite value, at a point."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import ConvergenceError, listing
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.ode.kernels.layout import Status
from formulamodels.nonlinear.ode.residuals import MAX_STEPS, OdeResiduals
from formulamodels.problem import Problem

_BLOWN_UP = 1e4  # times the largest observation: a state this large is why the steps failed


def why_undefined(problem: Problem, point: Floats, searched: bool) -> ConvergenceError:
    """Follow the solution to the first row that has no value or no derivative."""
    model, table = problem.model, problem.table
    assert isinstance(model, NonlinearModel)
    coef = point[model.layout.places]
    faults = ~np.isfinite(model.mean(coef, table) + model.gradient(coef, table).sum(axis=1))
    faults &= problem.weights > 0
    cause = "The sum of squares is infinite"
    if faults.any():
        row, rows = int(faults.argmax()), model.plain_residuals(table)
        assert isinstance(rows, OdeResiduals)
        clock, states = rows.follow(point[model.places_by_row(table)[row]], row)
        sizes = np.nan_to_num(np.abs(states), nan=0.0)
        name = model.roles.states[int(np.where(np.isnan(states), np.inf, sizes).argmax())].name
        time = f"the time {clock['time']:.6g}"
        if clock["status"] == Status.RUNNING:
            cause = "The states can be integrated, but the response is undefined or infinite"
        elif sizes.max() > _BLOWN_UP * np.abs(problem.response).max():
            cause = (
                f"The solution blows up: `{name}` grows without bound near {time}. It has no value"
            )
        elif clock["status"] == Status.EXHAUSTED:
            cause = f"The limit of {MAX_STEPS:,} steps is reached at {time}, so there is no value"
        else:
            cause = f"A rate is undefined or infinite at {time}, so there is no value"
        cause += f" in {table.rows_where(faults)}"
    values = listing(f"{n} = {v:.6g}" for n, v in zip(model.layout.labels, point, strict=True))
    place = "wherever the search looked, as at" if searched else "at the start"
    return ConvergenceError(
        f"{cause}. That is so {place} {values}. Check the signs and the initial values in the "
        "formula, or give another `start`."
    )
