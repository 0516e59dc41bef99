"""A nonlinear fit with a family, in memory or on Dask."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.error_models.family import family_of, misfits, with_trials
from formulamodels.errors import ConvergenceError
from formulamodels.linalg.qr import RFactor
from formulamodels.nonlinear.deviance import with_length
from formulamodels.nonlinear.family_search import least_deviance, room_left
from formulamodels.nonlinear.finer_rule import needs_finer_rule
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.alternatives import refitted
from formulamodels.nonlinear.multistart.best_fit import Outcome
from formulamodels.nonlinear.partitioned import DOUBTFUL_PASSES
from formulamodels.nonlinear.reading import Posed
from formulamodels.nonlinear.residuals import Residuals, Watcher
from formulamodels.problem import Problem
from formulamodels.results.family_fit import FamilyFit
from formulamodels.results.spec import FitSpec
from formulamodels.rows import HeldRows, PartitionedRows, Rows


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFamilyFit(FamilyFit, NonlinearFit):
    """A curve fitted to counts, proportions or positive amounts, by `fm.nls` with a `family`."""

    def _objective(self) -> Residuals:
        if self._rows.held is not None:
            return self._model.objective(self._rows.held)
        assert isinstance(self._rows, PartitionedRows)
        squares = self._model.arrange(self._rows.schema, [np.empty(0)])[0]
        size = np.full((len(squares.data), 1), self._outcome.result.progress["response_norm"])
        return _on_all_rows(squares.with_data(size), self._rows)


def fit_family(
    call: FitSpec, posed: Posed, watch: Watcher | None, partitioned: PartitionedRows | None = None
) -> NonlinearFamilyFit:
    """Fit the posed rows, which may be a sample of `partitioned` ones."""
    (problem, _, start), search = posed, call.options["search"]
    family, rows = family_of(problem), partitioned or HeldRows(problem)
    if partitioned is None:
        responses = family.scan(problem)
    else:
        rows, responses = partitioned.first_pass(family.scan)
    problem = replace(problem, errors=replace(family, responses=responses))
    model, outcome = least_deviance(problem, start, search, None if partitioned else watch)
    if needs_finer_rule(problem, model, model.solution(outcome.result).coef):
        finer = replace(problem, model=replace(model, has_finer_rule=True))
        model, outcome = least_deviance(finer, start, search, None)
    family = replace(family, responses=responses, null=responses.deviance)
    rows = rows.with_model(model)
    if rows.nobs != problem.nobs:
        rows = rows.with_errors(family)
        outcome = _on_partitions(model.objective(problem), model, rows, outcome, watch)
    solution = model.solution(outcome.result)
    rows = rows.with_errors(replace(family, coef=solution.coef))
    deviance, pearson = rows.reduce(functools.partial(misfits, coef=solution.coef)).tolist()
    estimate = rows.estimate(replace(solution, rss=pearson))
    estimate = estimate._replace(errors=replace(family_of(estimate), least=deviance))
    # Whatever reads the formula again must know `cbind`.
    functions = with_trials(call.formula, family, call.options)["functions"]
    call = call._replace(options=call.options | {"functions": functions})
    return NonlinearFamilyFit(call, estimate, rows, outcome)


def _on_partitions(
    sample: Residuals, model: NonlinearModel, rows: Rows, pilot: Outcome, watch: Watcher | None
) -> Outcome:
    """Go on from the sample's best point, even if that is no optimum."""
    objective, settings = _on_all_rows(sample, rows), model.settings
    if pilot.error is not None:
        settings = settings._replace(max_iter=min(settings.max_iter, DOUBTFUL_PASSES))
    best = objective.minimise(pilot.result.point, settings, watch)
    coef = best.point[model.layout.places]

    def outside(part: Problem) -> int:
        return int(np.count_nonzero(room_left(part, part.model.mean(coef, part.table)) < 0))

    if best.converged and not rows.reduce(outside):
        others = refitted(pilot.alternatives, model, objective, rows.nobs, best)
        return Outcome(best, pilot.searched, others)
    reason = "A sample of the rows has a best fit with the mean in range, but all have none."
    return Outcome(best, pilot.searched, error=pilot.error or ConvergenceError(reason))


def _on_all_rows(objective: Residuals, rows: Rows) -> Residuals:
    """The deviance, with one pass over the partitions for each point."""

    def r_factor(point: Floats) -> Floats:
        def step(part: Problem) -> tuple[RFactor, float]:
            assert isinstance(part.model, NonlinearModel)
            values, deviance = part.model.deviance(part).reduced(point)
            return RFactor(values), deviance

        total, deviance = rows.reduce(step)
        return with_length(total.values, deviance)

    return objective.reduced_by(r_factor)
