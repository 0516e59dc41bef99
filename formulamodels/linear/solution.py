"""Linear least squares from the R factor of the centred `[X y]`.

The coefficients follow by back substitution. As in R, a column that depends on those before it is
aliased and gets NaN. Unlike R, columns are centred first, and an ill-conditioned solution is
refined with residuals in extended precision.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.design.spec import Design
from formulamodels.errors import DataError
from formulamodels.linalg.elimination import (
    ROUNDING,
    Elimination,
    ResidualSums,
    column_norms,
    eliminate,
    refine,
)
from formulamodels.problem import Solution

_LARGEST_RESPONSE = 1e153  # its sum of squares must be a float
# QR can lose twice the digits of the condition number, so past this fewer than ten may be left.
ILL_CONDITIONED = 1e3
_AGREEMENT = 1e-7  # how nearly a new row must keep the relation between aliased columns


@dataclass(eq=False)
class LinearSolution(Solution):
    """A solution that keeps the `r_factor` of the centred `[X y]`, for analyses of variance.

    `effects` has a value for each column, NaN if it is aliased. Their squares are the sequential
    sums of squares. `sizes` are the columns' lengths before centring.
    """

    effects: Floats
    r_factor: Floats
    centres: Floats
    sizes: Floats

    @property
    def estimable_effects(self) -> Floats:
        """The effects of the columns that are not aliased."""
        return self.effects[~np.isnan(self.effects)]

    def is_estimable(self, contrasts: Floats, nobs: int) -> Bools:
        """Which linear functions do not depend on which of the aliased columns were dropped."""
        if self.rank == len(self.coef):
            return np.ones(len(contrasts), bool)
        relations, slack = self._relations
        centred = contrasts - contrasts[:, :1] * self.centres[:-1]
        allowed = slack / np.sqrt(nobs) + _AGREEMENT * np.abs(centred) @ np.abs(relations)
        return np.asarray((np.abs(centred @ relations) <= allowed).all(axis=1))

    @cached_property
    def _relations(self) -> tuple[Floats, Floats]:
        """Combinations of the centred columns that the fit saw as zero, and how nearly so."""
        aliased, r_factor = np.isnan(self.coef), self.r_factor[:, :-1]
        norms = column_norms(r_factor)
        scaled = r_factor[:, ~aliased] / norms[~aliased]
        relations = np.eye(len(aliased))[:, aliased]
        slopes = np.linalg.lstsq(scaled, r_factor[:, aliased], rcond=0)[0]
        relations[~aliased] = -slopes / norms[~aliased, None]
        return relations, (_AGREEMENT * norms + ROUNDING * self.sizes) @ np.abs(relations)


def solve_r_factor(
    design: Design, r_factor: Floats, centres: Floats, sums: ResidualSums | None = None
) -> LinearSolution:
    """Solve from the R factor of the centred `[X y]`. `sums` refine an ill-conditioned one."""
    solved = _eliminated(design, r_factor, centres)
    if sums is not None and solved.condition > ILL_CONDITIONED:
        solved = refine(solved, sums)
    return _solution(design, r_factor, centres, solved)


def _eliminated(design: Design, r_factor: Floats, centres: Floats) -> Elimination:
    norms = column_norms(r_factor)
    if not (norms.max() < np.inf and norms[-1] < _LARGEST_RESPONSE):
        name = [*design.names, "the response"][np.append(np.isfinite(norms[:-1]), False).argmin()]
        raise DataError(f"The values of `{name}` overflow. Rescale the columns that it is made of.")
    return eliminate(r_factor, np.abs(centres[:-1] * r_factor[0, 0]), norms)


def _solution(
    design: Design, r_factor: Floats, centres: Floats, solved: Elimination
) -> LinearSolution:
    """Undo the centring, and give the aliased columns their NaN."""
    kept = solved.kept
    coef, cov_factor, effects = solved.coef.astype(np.float64), solved.inverse, solved.effects
    if design.intercept:
        used, cov_factor = centres[kept], cov_factor.copy(order="K")
        coef[0] = solved.coef[0] + (centres[-1] - np.dot(used, solved.coef))
        cov_factor[0] -= np.dot(used, cov_factor)
    if not math.isfinite(sum(coef.tolist())):
        raise DataError("The coefficients overflow. Rescale the response, or the smallest columns.")
    if len(kept) < design.width:
        padded = (_with_gaps(values, kept, design.width) for values in (coef, cov_factor, effects))
        coef, cov_factor, effects = padded
    return LinearSolution(
        coef, cov_factor, solved.rss, len(kept), effects, r_factor, centres, solved.sizes
    )


def _with_gaps(values: Floats, kept: Ints, width: int) -> Floats:
    padded = np.full((width, *values.shape[1:]), np.nan)
    padded[kept] = values
    return padded
