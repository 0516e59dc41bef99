"""Linear least squares from the R factor of `[X y]`: the rank, the coefficients, and refinement.

As in R's `lm`, columns keep their order, and one that depends on those before it is passed over.
Column pivoting would reveal the rank better, but would change which coefficient is aliased.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from formulamodels.arrays import EPSILON, Floats, Ints

# A column is aliased when the earlier ones leave less than this share of it. R's 1e-7 drops a
# column of NIST's Filip problem, which is well determined.
ALIASED = 1e-10
# It is aliased too when what they leave is no more than the rounding of the columns involved.
ROUNDING = 100 * EPSILON
MAX_REFINEMENTS = 4
_ONE_STEP = 1e-6  # a step of refinement that shrinks the error by this much is enough

ResidualSums = Callable[[NDArray[Any]], tuple[NDArray[Any], Any]]


class Elimination(NamedTuple):
    """The columns that are `kept`, their `coef` and the `inverse` of their R factor.

    `effects` are the response's coordinates along the kept columns, each made orthogonal to those
    before it: their squares are the sequential sums of squares. `sizes` are the norms of all the
    columns before centring, and `condition` is that of the kept ones, scaled alike.
    """

    kept: Ints
    coef: NDArray[Any]
    inverse: Floats
    effects: Floats
    rss: float
    sizes: Floats
    condition: float


def column_norms(matrix: Floats) -> Floats:
    """The 1-norm of each column. It is as good a scale as the length, with no squares."""
    norms: Floats = np.abs(matrix).sum(axis=0)
    return norms


def eliminate(
    r_factor: Floats, removed: Floats | float = 0.0, norms: Floats | None = None
) -> Elimination:
    """Keep each column of X that is independent of those before it, as R does.

    `removed` is the norm of what centring took from each column, whose rounding it did not take.
    `norms` are the `column_norms` of the R factor, if the caller has them.
    """
    norms = (column_norms(r_factor) if norms is None else norms)[:-1]
    sizes = norms + removed
    if len(norms):
        inverse, singular = lapack.dtrtri(r_factor[:-1, :-1])
        magnitudes = np.abs(inverse)
        condition = np.dot(norms, magnitudes).max()
        if (
            not singular
            and condition < 1 / ALIASED
            and np.dot(sizes, magnitudes).max() < 1 / ROUNDING
        ):
            kept, effects, rss = np.arange(len(norms)), r_factor[:-1, -1], r_factor[-1, -1] ** 2
            coef = np.dot(inverse, effects)
            return Elimination(kept, coef, inverse, effects, float(rss), sizes, condition)
    return _eliminate_in_turn(np.array(r_factor, order="C"), norms, sizes)


def _eliminate_in_turn(rows: Floats, norms: Floats, sizes: Floats) -> Elimination:
    """Pass over each aliased column, and reflect the next one back into triangular form."""
    kept = np.empty(len(norms), np.int64)
    inverse, rank = np.zeros((len(norms), len(norms))), 0
    for column in range(len(norms)):
        below = rows[rank : column + 1, column:]
        reflection, (scale,), *_ = lapack.dgeqrf(below[:, :1])
        pivot, tail = reflection[0, 0], reflection[1:, 0]
        if abs(pivot) <= ALIASED * norms[column]:
            continue
        slopes = inverse[:rank, :rank] @ rows[:rank, column]
        if abs(pivot) <= ROUNDING * (sizes[column] + np.abs(slopes) @ sizes[kept[:rank]]):
            continue
        normal = np.append(1.0, tail)
        below -= np.outer(scale * normal, normal @ below)
        inverse[: rank + 1, rank] = np.append(-slopes, 1.0) / pivot
        kept[rank] = column
        rank += 1
    kept, inverse, effects = kept[:rank], inverse[:rank, :rank], rows[:rank, -1].copy()
    rss = rows[rank:, -1] @ rows[rank:, -1]
    condition = (norms[kept] @ abs(inverse)).max(initial=1)
    return Elimination(kept, inverse @ effects, inverse, effects, float(rss), sizes, condition)


def residual_sums(blocks: Iterable[Floats], weights: NDArray[Any]) -> tuple[NDArray[Any], Any]:
    """`[X y]'r` and `r'r`, for `r = [X y] weights`. Those of several parts add up."""
    gradient, rss = np.zeros_like(weights), np.longdouble(0)
    for block in blocks:
        residuals = np.dot(block, weights)
        gradient += np.dot(residuals, block)
        rss += np.dot(residuals, residuals)
    return gradient, rss


def refine(solved: Elimination, sums: ResidualSums) -> Elimination:
    """Correct `coef` and `rss` with residuals in extended precision, in which `coef` stays.

    These are Björck's (1987) corrected seminormal equations. `sums` gives the `residual_sums`.
    """
    kept, inverse = solved.kept, solved.inverse
    weights = np.zeros(len(solved.sizes) + 1, np.longdouble)
    weights[kept], weights[-1] = -solved.coef, 1
    # A step multiplies the error by eps times the squared condition number, at the worst.
    for _ in range(1 if solved.condition**2 * EPSILON < _ONE_STEP else MAX_REFINEMENTS):
        gradient, rss = sums(weights)
        gain = np.dot(gradient[kept], inverse)
        weights[kept] -= np.dot(inverse, gain)
    return solved._replace(coef=-weights[kept], rss=max(float(rss - np.dot(gain, gain)), 0.0))
