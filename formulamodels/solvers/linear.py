"""Linear least squares from the triangle of `[X y]`: rank, coefficients and their refinement."""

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


class Elimination(NamedTuple):
    """The columns that are `kept`, and the `inverse` of their triangle.

    `effects` are the response's coordinates along the kept columns, each made orthogonal to those
    before it: their squares are the sequential sums of squares.
    """

    kept: Ints
    inverse: Floats
    effects: Floats
    rss: float


def column_norms(matrix: Floats) -> Floats:
    """The length of each column, whose square might overflow."""
    return np.asarray(np.hypot.reduce(matrix, axis=0))


def eliminate(triangle: Floats, sizes: Floats | None = None) -> Elimination:
    """Keep each column of X that is independent of those before it, as R does.

    `sizes` are the lengths of the columns before any centring, which their rounding is relative to.
    """
    norms = column_norms(triangle[:, :-1])
    sizes = norms if sizes is None else sizes
    if len(norms) and (np.abs(triangle.diagonal()[:-1]) > ALIASED * norms).all():
        inverse = lapack.dtrtri(triangle[:-1, :-1])[0]
        if (sizes @ np.abs(inverse)).max() * ROUNDING < 1:
            rss = float(triangle[-1, -1] ** 2)
            return Elimination(np.arange(len(norms)), inverse, triangle[:-1, -1], rss)
    return _eliminate_in_turn(np.array(triangle, order="C"), norms, sizes)


def _eliminate_in_turn(rows: Floats, norms: Floats, sizes: Floats) -> Elimination:
    """Pass over each aliased column, and reflect the next one back into the triangle."""
    kept = np.empty(len(norms), np.int64)
    inverse, rank = np.zeros((len(norms), len(norms))), 0
    for column in range(len(norms)):
        below = rows[rank : column + 1, column:]
        pivot, tail, scale = lapack.dlarfg(len(below), below[0, 0], below[1:, 0].copy())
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
    rss = float(rows[rank:, -1] @ rows[rank:, -1])
    return Elimination(kept[:rank], inverse[:rank, :rank], rows[:rank, -1], rss)


def condition(triangle: Floats, solved: Elimination) -> float:
    """Roughly the condition number of the kept columns, each scaled to length 1."""
    return float((column_norms(triangle)[solved.kept] @ np.abs(solved.inverse)).max(initial=1))


def refine(
    solved: Elimination, blocks: Callable[[], Iterable[Floats]], width: int, condition: float
) -> tuple[NDArray[Any], float]:
    """Correct the kept coefficients with residuals in extended precision, and give the RSS too.

    These are Björck's (1987) corrected seminormal equations. `blocks` yields `[X y]` anew.
    """
    kept, inverse = solved.kept, solved.inverse
    weights = np.zeros(width, np.longdouble)
    weights[kept], weights[-1] = -(inverse @ solved.effects), 1
    for _ in range(MAX_REFINEMENTS):
        slope, rss = np.zeros(width, np.longdouble), np.longdouble(0)
        for block in blocks():
            residuals = np.dot(block, weights)
            slope += np.dot(residuals, block)
            rss += np.dot(residuals, residuals)
        gain = np.dot(slope[kept], inverse)
        weights[kept] -= np.dot(inverse, gain)
        # Each step shrinks the error by the factor eps times the condition number, or more.
        if condition**2 * EPSILON < 1e-6:
            break
    return -weights[kept], max(float(rss - np.dot(gain, gain)), 0.0)
