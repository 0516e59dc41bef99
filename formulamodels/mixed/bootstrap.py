"""The bootstrap of whole groups, which keeps each group's rows together as the data have them."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import Error
from formulamodels.mixed.alternation import MixedProblem, State, alternate
from formulamodels.mixed.random_effects import Arranged
from formulamodels.mixed.reduction import Groups
from formulamodels.mixed.within import WithinErrors
from formulamodels.parallel import with_progress


def bootstrap_groups(arranged: Arranged, coef: Floats, count: int, seed: int) -> Floats:
    """The fixed effects for `count` draws, in rows. A refit that fails gives NaN."""
    (problem, state), errors = arranged.arrays(coef), arranged.errors
    random, groups = np.random.default_rng(seed), len(problem.groups.sizes)
    draws = np.full((count, len(coef)), np.nan)
    for draw in with_progress(draws, count, "bootstrap"):
        resampled, start = _resampled(problem, state, random.integers(groups, size=groups))
        with contextlib.suppress(Error):
            best = alternate(resampled, start, errors.estimates.variances, errors.max_iter)
            draw[:] = np.where(np.isnan(coef), np.nan, best.state.coef)
    return draws


def _resampled(problem: MixedProblem, state: State, picks: Ints) -> tuple[MixedProblem, State]:
    """The problem on some groups. Copies of a group have equal effects, so one stands for all."""
    groups = Groups.of_sizes(problem.groups.sizes[picks])
    offsets = problem.groups.starts[picks] - groups.starts
    rows = np.arange(groups.sizes.sum()) + offsets.repeat(groups.sizes)

    def evaluate(coef: Floats, effects: Floats) -> Floats:
        every = state.effects.copy()
        every[:, picks] = effects
        return problem.evaluate(coef, every).take(rows, axis=1)

    def errors_at(fitted: Floats) -> WithinErrors:
        every = state.columns[-1].copy()
        every[rows] = fitted
        return problem.errors_at(every).take(rows)

    resampled = replace(
        problem,
        evaluate=evaluate,
        response=problem.response[rows],
        groups=groups,
        errors_at=errors_at,
    )
    return resampled, State(state.coef, state.effects[:, picks], state.columns.take(rows, axis=1))
