"""The best fit of a nonlinear problem: from the user's start if that convinces, else by search."""

from __future__ import annotations

import math

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.autodiff.tape import input_name
from formulamodels.errors import FormulaError, quoted
from formulamodels.nonlinear.breakpoints import settle
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.domain import check_range
from formulamodels.nonlinear.multistart.global_fit import GlobalFit
from formulamodels.nonlinear.multistart.global_fit import Outcome as Outcome
from formulamodels.nonlinear.residuals import LMResult, Residuals, Watcher
from formulamodels.nonlinear.structure import structure_of, value_of
from formulamodels.problem import Problem

MAX_ITER = 300
_POLE_ROWS = 600
_LONG_WAY = 15  # iterations; after fewer, the start was close, and any pole is the user's own


def best_fit(
    problem: Problem,
    model: NonlinearModel,
    start: Floats,
    search: bool | None,
    watch: Watcher | None = None,
    reference: Floats | None = None,
) -> Outcome:
    """Fit from `start`, which is NaN where not given, and search as far as `search` allows.

    For one group among many, ties go to the `reference`, and a start that is beaten is no news.
    """
    objective, own = model.objective(problem), None
    if not math.isnan(sum(start.tolist())):
        own = objective.minimise(start, model.settings, watch)
        if own.progress["iterations"] > _LONG_WAY and _has_pole(model, objective, own.point):
            own.progress["doubt"] = True
        if search is None and not own.progress["doubt"] and not model.roles.program.breakpoints:
            return Outcome(own)
        if own.progress["stop"] == Stop.EXHAUSTED and model.settings.max_iter < MAX_ITER:
            search = search or False  # the user asked for no more work than this
        else:
            own = _persevere(objective, model, own, start)
    else:
        check_start(model, start, search)
    check_range(problem)
    if search is False and own is not None and own.converged:
        return Outcome(own)
    return GlobalFit(problem, model, objective, start, reference).outcome(own, search, watch)


def check_start(model: NonlinearModel, start: Floats, search: bool | None) -> None:
    """Refuse a start with gaps that may not be searched for."""
    if search is False and (missing := np.isnan(start)).any():
        names = quoted(np.array(model.layout.labels)[missing])
        raise FormulaError(f"With `search=False`, `start` must give {names} a value.")


def _has_pole(model: NonlinearModel, objective: Residuals, point: Floats) -> bool:
    """Whether a divisor changes sign among the rows. Rational models have many such optima."""
    if model.levels:
        return False
    structure, inputs = structure_of(model.roles.program), objective.subsample(_POLE_ROWS).data
    values = {input_name(j): row for j, row in enumerate(inputs)}
    values |= dict(zip(structure.parameters, point, strict=True))
    divisors = (value_of(divisor, values) for divisor in structure.divisors)
    return any(np.min(divisor) < 0 < np.max(divisor) for divisor in divisors)


def _persevere(
    objective: Residuals, model: NonlinearModel, own: LMResult, start: Floats
) -> LMResult:
    """If plain steps failed, try again with the linear parameters solved for at each step."""
    settings = model.settings
    if not own.converged and not settings.halving and objective.is_plain and objective.linear:
        again = objective.minimise(start, settings._replace(varpro=True))
        again.progress["doubt"] = True
        own = again if again.converged and again.rss <= own.rss * (1 + 1e-9) else own
    return settle(objective, own, settings, model.breakpoints)
