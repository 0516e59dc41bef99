"""A generalised linear model: a design seen through a link, and why it may have no estimates."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.spec import Design
from formulamodels.error_models.family import Family, family_of
from formulamodels.error_models.irls import UnsettledError
from formulamodels.error_models.links import LINKS
from formulamodels.errors import ConvergenceError, quoted
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
from formulamodels.linear.glm_scoring import Scoring, Step
from formulamodels.linear.model import LinearModel
from formulamodels.linear.solution import LinearSolution
from formulamodels.problem import Draws, Problem, Solution
from formulamodels.rows import HeldRows, Rows

_USUAL_ROUNDS = 8  # a fit that takes more may be running off, and is checked for that
_STILL = 1e-4  # of the largest move of the linear predictor: a row that moves less stays still
_MOST_CELLS_TO_BLAME = 2_000_000  # rows times columns times terms, for a refit without each term
_AT_THE_EDGE = 1e-6  # of the least positive response: a mean this near the edge has reached it


@dataclass(frozen=True)
class GeneralisedModel(LinearModel):
    """The mean is the inverse of the `link` at the design's value."""

    link: str

    @property
    def is_linear(self) -> bool:
        """Its gradient changes with the coefficients."""
        return False

    @property
    def has_offset(self) -> bool:
        """The mean is not the gradient times the coefficients."""
        return True

    @property
    def linear_part(self) -> LinearModel:
        """The model on the scale of the link."""
        return LinearModel(self.design)

    def inverse_link(self, eta: Floats) -> Floats:
        """The mean, from the value of the `linear_part`."""
        return LINKS[self.link].inverse(eta).value

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value in each row."""
        return self.inverse_link(super().mean(coef, table))

    def mean_by_row(self, coef: Floats, table: ModelFrame) -> Floats:
        """The model's value, where each row of the table has its own row of `coef`."""
        return self.inverse_link(self.linear_part.mean_by_row(coef, table))

    def gradient(self, coef: Floats, table: ModelFrame) -> Floats:
        """The derivatives of `mean`, rows by coefficients."""
        return super().gradient(coef, table) * self._slopes(coef, table)

    def project(self, coef: Floats, table: ModelFrame, factor: Floats) -> Floats:
        """The gradient times `factor`."""
        return self.linear_part.project(coef, table, factor) * self._slopes(coef, table)

    def _slopes(self, coef: Floats, table: ModelFrame) -> Floats:
        return LINKS[self.link].inverse(super().mean(coef, table)).slope[:, None]

    def expression(self, coef: Floats) -> Any:
        """The model with these coefficients, as a SymPy expression."""
        from formulamodels.symbolic.expressions import with_estimates

        inverse = expand(parse_expression(LINKS[self.link].formula))
        return with_estimates(inverse, {"eta": super().expression(coef)})

    def solve(self, problem: Problem, start: Floats | None = None) -> LinearSolution:
        """Minimise the deviance of a problem that has a family."""
        scoring = Scoring(HeldRows(problem), self.design, family_of(problem), self.link)
        step, error = estimated(scoring, start, names_terms=False)
        if error is not None or step.solved is None:
            raise ConvergenceError(error or "")
        return step.solved

    def refit_batch(self, problem: Problem, solution: Solution, draws: Draws) -> None:
        """Each draw needs an iteration of its own."""
        return


def estimated(
    scoring: Scoring, start: Floats | None = None, names_terms: bool = True
) -> tuple[Step, str | None]:
    """The last step of a fit, and the reason if that is at no optimum."""
    try:
        step, has_settled = scoring.fit(start), True
    except UnsettledError:
        if not scoring.steps:
            raise ConvergenceError(_out_of_range(scoring, "in some rows at every start")) from None
        step, has_settled = scoring.steps[-1], False
    is_slow = not has_settled or len(scoring.steps) > _USUAL_ROUNDS
    if is_slow and (direction := _separating(scoring)) is not None:
        return step, _separated(scoring, direction) if names_terms else "The data are separated."
    if rows := _rows_at_the_edge(scoring, step.coef):
        return step, _out_of_range(scoring, f"in {rows[0]}")
    return step, None if has_settled else (
        "The fit did not converge. The link may not suit the data: try the default one."
    )


def _edges(scoring: Scoring) -> tuple[float, float]:
    """The link at means of 0 and 1. It is NaN where no response can have that value."""
    family, (lower, upper) = scoring.family, LINKS[scoring.link].edges
    if not family.is_discrete:
        return math.nan, math.nan
    return lower, upper if family.distribution.upper == 1 else math.nan


def _separating(scoring: Scoring) -> Floats | None:
    """A direction in which the fit gains without end, if the last steps show one.

    Along it, rows whose response is on an edge of the range move towards that edge, and all others
    stay still. That proves that there are no estimates (Albert and Anderson, 1984).
    """
    lower, upper = map(math.isinf, _edges(scoring))
    model = LinearModel(replace(scoring.design, offsets=()))
    # In early steps other coefficients still move, and in the very last there is only rounding.
    steps = scoring.steps[:: -_USUAL_ROUNDS // 2]
    moves = [step.solved.coef - step.coef for step in steps if step.solved is not None]
    directions = np.nan_to_num([*moves[::-1], scoring.steps[-1].coef])

    def extremes(part: Problem) -> list[Floats]:
        response, counted = part.response[part.counted], part.counted
        ways = 1.0 * (upper & (response == 1)) - (lower & (response == 0))
        moves = np.array([model.mean(direction, part.table)[counted] for direction in directions])
        wrong = np.where(ways == 0, np.abs(moves), -ways * moves)
        return [np.array([np.abs(moves).max(axis=1), wrong.max(axis=1)])]

    largest, most_wrong = np.max(scoring.rows.reduce(extremes), axis=0)
    found = directions[most_wrong < _STILL * largest]
    return found[(len(found) - 1) // 2] if len(found) else None


def _separated(scoring: Scoring, direction: Floats) -> str:
    """Name the terms at fault: those that move, less any that the others can do without."""
    design, rows, first = scoring.design, scoring.rows, scoring.steps[0].solved
    assert first is not None
    sizes = np.abs(direction) * np.linalg.norm(first.r_factor[design.intercept :, :-1], axis=0)
    terms = [term for term in design.terms if sizes[term.columns].max() > _STILL * sizes.max()]
    if rows.nobs * design.width * len(terms) < _MOST_CELLS_TO_BLAME:
        for term in sorted(terms, key=lambda term: sizes[term.columns].max()):
            others = [other for other in terms if other is not term]
            if _is_separated(rows, design.with_terms(others), scoring.family, scoring.link):
                terms = others
    if not terms:
        return "Every response is the same, at the edge of its range, so there is nothing to fit."
    names = [
        name
        for term in terms
        for name, size in zip(term.names, sizes[term.columns], strict=True)
        if size > _STILL * sizes.max()
    ]
    outcome = "all 0 or all 1" if scoring.family.distribution.upper == 1 else "all 0"
    return (
        f"There is separation by {quoted(term.label for term in terms)}: the model can set apart "
        f"rows whose responses are {outcome}, so {quoted(names)} would be infinite. Leave out "
        "the term, merge such a level with another, or add rows."
    )


def _is_separated(rows: Rows, design: Design, family: Family, link: str) -> bool:
    scoring = Scoring(rows, design, family, link)
    with contextlib.suppress(UnsettledError):
        scoring.fit()
    return len(scoring.steps) > _USUAL_ROUNDS and _separating(scoring) is not None


def _rows_at_the_edge(scoring: Scoring, coef: Floats) -> list[str]:
    """For each partition that has any, the rows whose mean the link has let run to an edge."""
    family = scoring.family
    lower, upper = _edges(scoring)
    lowest = _AT_THE_EDGE * family.unit if math.isfinite(lower) else -math.inf
    highest = 1 - _AT_THE_EDGE if math.isfinite(upper) else math.inf
    if not (math.isfinite(lower) or math.isfinite(upper)):
        return []
    model = GeneralisedModel(scoring.design, scoring.link)

    def rows(part: Problem) -> list[str]:
        mean = model.mean(coef, part.table)
        at_edge = ((mean < lowest) | (mean > highest)) & (part.weights > 0)
        return [part.table.rows_where(at_edge)] if at_edge.any() else []

    return scoring.rows.reduce(rows)


def _out_of_range(scoring: Scoring, where: str) -> str:
    distribution = scoring.family.distribution
    return (
        f"The mean must be {distribution.range_text}, but with the {scoring.link} link it leaves "
        f'that range {where}. link="{distribution.open_link}" keeps it inside.'
    )
