"""A mixed model on rows that are in the order of their groups, as the numerics take it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models.variance import Parametric, with_fitted
from formulamodels.mixed.effects import Effects, Evaluator
from formulamodels.mixed.likelihood import LinearMixedModel
from formulamodels.mixed.reduction import Groups
from formulamodels.mixed.within import WithinErrors
from formulamodels.problem import Model


class State(NamedTuple):
    """β, the effects (q, groups), and the `columns` that an `Evaluator` gives there."""

    coef: Floats
    effects: Floats
    columns: Floats


@dataclass(frozen=True, eq=False)
class GroupedProblem:
    """The population's `model`, how it varies between `groups`, and the errors `within` them.

    Those errors still lack the `variance` model, which may follow the fitted values. `bounds` has
    a row of lower and a row of upper ends for β; equal ends hold a coefficient. If the problem
    `is_linear`, its first linearisation is exact. `sigma` is None unless it is known.
    """

    model: Model
    effects: Effects
    table: ModelFrame
    response: Floats
    groups: Groups
    within: WithinErrors
    variance: Parametric | None
    bounds: Floats
    correlated: bool
    restricted: bool
    sigma: float | None
    is_linear: bool

    @functools.cached_property
    def _evaluate(self) -> Evaluator:
        codes = np.arange(self.groups.count).repeat(self.groups.sizes)
        return self.effects.evaluator(self.model, self.table, codes)

    def at(self, coef: Floats, effects: Floats) -> State:
        """The model and its derivatives at these fixed and random effects."""
        return State(coef, effects, self._evaluate(coef, effects))

    def errors_at(self, fitted: Floats) -> WithinErrors:
        """The errors within groups, at these fitted values."""
        if self.variance is None:
            return self.within
        count, curve = self.variance.count, self.variance.curve(with_fitted(self.table, fitted))
        # A large step in a parameter changes the ratio of two SDs e-fold.
        ranges = np.ptp(curve(np.ones(count))[1][:count], axis=1)
        units = np.append(1 / np.where(ranges > 0, ranges, 1), self.within.units)
        return replace(self.within, curve=curve, units=units)

    def guesses(self, fitted: Floats) -> list[Floats]:
        """Where to look for the parameters of the errors."""
        within, guesses = self.errors_at(fitted), [np.empty(0)]
        if self.variance is not None and self.variance.count:
            assert within.curve is not None
            guesses = self.variance.starts(within.curve, self.response - fitted)
            # A negative power has no value where its covariate is zero.
            guesses = [guess for guess in guesses if np.isfinite(within.curve(guess)[0]).all()]
        if within.series is not None:
            guesses = [np.append(guess, own) for guess in guesses for own in within.series.starts()]
        return guesses

    def linearised(self, state: State, free: Bools) -> LinearMixedModel:
        """The linear model of the working response y - f + Zb, whose estimate is a step in β."""
        q, errors = len(state.effects), self.errors_at(state.columns[-1])
        columns = state.columns[np.concatenate([np.ones(q, bool), free, [True]])]
        columns[-1] = self.response - columns[-1] + self.groups.times(columns[:q], state.effects)
        options = self.correlated, self.restricted, errors, self.sigma
        return LinearMixedModel(columns, self.groups, q, *options)

    def take(self, picks: Ints) -> GroupedProblem:
        """The problem on some groups. One that is picked twice is two groups."""
        groups = Groups.of_sizes(self.groups.sizes[picks])
        offsets = self.groups.starts[picks] - groups.starts
        rows = np.arange(groups.sizes.sum()) + offsets.repeat(groups.sizes)
        table, within = self.table.take(rows), self.within.take(rows)
        return replace(
            self, table=table, response=self.response[rows], groups=groups, within=within
        )
