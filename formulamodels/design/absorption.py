"""Absorb a factor with many levels, so that its indicator columns are never built.

They are nearly all zeros, and their products with other columns are sums by level. Unlike Stata's
`areg`, which also absorbs, we still estimate and report the factor's coefficients.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.codings import INDICATORS
from formulamodels.design.spec import Design
from formulamodels.design.variables import Categorical

MANY_LEVELS = 12  # from about here, sums by level take less time than products of columns


class Absorption(NamedTuple):
    """A `factor` that fills some `columns` of a design, and the `rest` of that design."""

    factor: Categorical
    columns: slice
    rest: Design

    def mean(self, coef: Floats, table: ModelFrame) -> Floats:
        """The factor's part of the mean, or of one for each column of `coef`."""
        effects = np.zeros((len(self.factor.levels), *coef.shape[1:]))
        effects[self.columns.start - self.columns.stop :] = coef[self.columns]
        return effects[self.factor.codes(table)]

    def sums(self, table: ModelFrame, columns: Floats) -> Floats:
        """The factor's design columns, transposed, times other `columns`."""
        codes, count = self.factor.codes(table), len(self.factor.levels)
        sums = np.array([np.bincount(codes, column, count) for column in columns.T], np.float64)
        return sums.T[self.columns.start - self.columns.stop :]

    def others(self, width: int) -> Ints:
        """The positions, among `width` columns, of those that are not the factor's."""
        return np.delete(np.arange(width), self.columns)


@functools.lru_cache(maxsize=16)
def absorption(design: Design) -> Absorption | None:
    """Set apart the main effect with the most levels, if it has enough to gain by it."""
    factors = [
        (factor, term)
        for term in design.pieces
        if len(term.parts) == 1 and isinstance(factor := term.parts[0], Categorical)
        if factor.coding in ("treatment", INDICATORS) and len(factor.levels) >= MANY_LEVELS
    ]
    if not factors:
        return None
    factor, term = max(factors, key=lambda pair: len(pair[0].levels))
    rest = design.with_terms(other for other in design.pieces if other is not term)
    return Absorption(factor, term.columns, rest)
