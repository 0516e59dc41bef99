"""Free the groups whose effects are stuck in a local optimum, as when a peak has missed its data.

Such a group fits far worse than the others. Its effects are started again from many random draws,
all of which take a few Gauss-Newton steps together, as the groups of one larger problem.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import FitError
from formulamodels.mixed.alternation import MixedSolution, alternate, standardised
from formulamodels.mixed.grouped import GroupedProblem, State
from formulamodels.mixed.likelihood import Deviance

# These four sufficed for peaks and waves whose groups lie several widths apart.
_DRAWS = 96  # for each group
_WIDTHS = np.geomspace(1, 5, _DRAWS)  # in SDs of the effects, which leave out the stuck groups
_STEPS = 6
_ROUNDS = 10
_OUTLYING = 1.5  # SDs from the lower quartile, beyond the usual extreme of so many normal draws
_CLEAR_GAIN = 4.0  # in error variances
_FEW_GROUPS = 16  # so many are always tried, and more if that takes no more room than the table


def with_restarts(problem: GroupedProblem, best: MixedSolution, max_iter: int) -> MixedSolution:
    """Go on from better effects for the groups that fit badly, while the likelihood rises."""
    random = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        effects = _better_effects(problem, best, random)
        if (effects == best.state.effects).all():
            break
        state = problem.at(best.state.coef, effects)
        try:
            again = alternate(problem, state, best.deviance.variances, max_iter)
        except FitError:
            break
        if again.deviance.value >= best.deviance.value:
            break
        best = again
    return best


def _better_effects(
    problem: GroupedProblem, best: MixedSolution, random: np.random.Generator
) -> Floats:
    point, (coef, effects, _), sizes = best.deviance, best.state, problem.groups.sizes
    # The cube root of a mean square is nearly normal (Wilson and Hilferty, 1931).
    roots = np.cbrt(_misfits(problem, best.state, point) / sizes)
    lower_quartile = np.partition(roots, len(roots) // 4)[len(roots) // 4]
    scores = (roots / lower_quartile - 1) / np.sqrt(2 / (9 * sizes))
    suspects = np.flatnonzero(scores > _OUTLYING + math.sqrt(2 * math.log(len(sizes))))
    if not len(suspects):
        return effects
    suspects = suspects[np.argsort(-scores[suspects])][: max(_FEW_GROUPS, len(sizes) // _DRAWS)]

    basis, scales, _ = point.variances
    trials = problem.take(suspects.repeat(_DRAWS))
    normal = random.normal(size=(len(scales), len(suspects), _DRAWS)) * _WIDTHS
    draws = point.sigma * basis * scales @ normal.reshape(len(scales), -1)
    draws[:, ::_DRAWS] = effects[:, suspects]
    # The weights stay those of the present fit, so that the misfits can be compared.
    errors = trials.errors_at(trials.at(coef, effects[:, suspects.repeat(_DRAWS)]).columns[-1])
    trials, held = replace(trials, within=errors, variance=None), np.zeros(len(coef), bool)
    for _ in range(_STEPS):
        linearised = trials.linearised(trials.at(coef, draws), held)
        draws = Deviance(linearised, point.variances).predictors()[:, -1]
    misfits = np.fmin(_misfits(trials, trials.at(coef, draws), point), np.inf).reshape(-1, _DRAWS)
    winners = misfits.argmin(axis=1) + _DRAWS * np.arange(len(suspects))
    is_better = misfits.min(axis=1) < misfits[:, 0] - _CLEAR_GAIN * point.sigma**2
    effects = effects.copy()
    effects[:, suspects[is_better]] = draws[:, winners[is_better]]
    return effects


def _misfits(problem: GroupedProblem, state: State, point: Deviance) -> Floats:
    """Each group's penalised sum of squares, under the variances of `point`."""
    errors, fitted = problem.errors_at(state.columns[-1]), state.columns[-1:]
    residuals = errors.whiten(problem.response - fitted, point.variances.theta)[0]
    penalties = np.square(standardised(point, state.effects)).sum(axis=0)
    return np.asarray(problem.groups.sums(residuals**2) + penalties)
