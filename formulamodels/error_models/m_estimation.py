"""M-estimates and S-estimates of a linear regression, on arrays.

An M-estimate minimises the sum of a loss of residual/scale (Huber, 1981, "Robust Statistics"). An
S-estimate minimises the scale at which the mean of Tukey's loss is one half (Rousseeuw and Yohai,
1984). The regressors are the rows of a `basis`, which is near orthonormal, or else sparse.
`MASS::rlm` takes reweighted steps only; we take Newton's where they are safe.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats

# The constants of MASS::rlm. The first two give 95% efficiency under normal errors, and the third
# a scale that half of the rows cannot break.
HUBER, BISQUARE, BREAKDOWN = 1.345, 4.685, 1.548
NORMAL_MAD = 0.6745
_SUBSETS = 500  # at most, as in Salibian-Barrera and Yohai
_SEARCH_CELLS = 4_000_000  # subsets times rows times coefficients, which bounds the search's time
# The rest were tuned on simulated regressions with up to 40% of outliers.
_SURVIVORS = (50, 20, *[10] * 7)  # of the subsets, after each round
_APART, _CLOSE = 0.05, 1.1  # in scales: a start that is this far off, and this good, is kept too
_STRIDE = 1.8  # a reweighted step still gains at up to twice its length
_TRUST = 0.3  # how far a Newton step may move the fit, in scales
_SHORTER = 0.9  # a Newton step must be shorter than this share of the one before
_NEAR = 0.1  # of the scale: once it changes by less, a secant can be trusted
_LEAST_PIVOT = 1e-5  # of the largest: below it, the weights leave a coefficient undetermined
_MAX_STEPS = 50
_BLOCK_ROWS = 1 << 13

# From residuals in units of the scale to their weights, and the slopes of weight times residual.
Loss = Callable[[Floats], tuple[Floats, Floats]]
# From residuals and their last scale, if there is one, to a better scale.
Measure = Callable[[Floats, Any], Any]


class Estimate(NamedTuple):
    """A `move` along the basis, and the `scale` of the residuals that it leaves."""

    move: Floats
    scale: float
    settled: bool


def huber(u: Floats, k: float = HUBER) -> tuple[Floats, Floats]:
    """Huber's loss, which is a square up to `k`, and a straight line beyond it."""
    weights = k / np.maximum(np.abs(u), k)
    return weights, np.floor(weights)


def huber_loss(u: Floats, k: float) -> float:
    """The sum of Huber's loss."""
    bounded = np.minimum(np.abs(u), k)
    return float(bounded @ (np.abs(u) - bounded / 2))


def bisquare(u: Floats, reach: float = BISQUARE) -> tuple[Floats, Floats]:
    """Tukey's loss, which ignores a residual beyond its `reach`."""
    inside = _inside(u, reach)
    return inside * inside, inside * (5 * inside - 4)


def bisquare_loss(u: Floats) -> float:
    """The sum of Tukey's loss, which is 1 for a residual that it ignores."""
    return float(np.sum(1 - _inside(u, BISQUARE) ** 3))


def _inside(residuals: Floats, reach: Any) -> Floats:
    inside: Floats = residuals * (1 / reach)
    np.subtract(1, np.square(inside, out=inside), out=inside)
    return np.maximum(inside, 0, out=inside)


class Scales(NamedTuple):
    """Robust scales, along the last axis, of residuals from `rank` coefficients.

    When most rows are fitted exactly, the scale is that of their rounding, `floor`.
    """

    rank: int
    floor: float

    def mad(self, residuals: Floats, _: Any = None) -> Any:
        """The median absolute residual, as an estimate of a normal SD."""
        sizes, count = np.abs(residuals), residuals.shape[-1]
        sizes.partition(count // 2)
        middle = sizes[..., : (count + 1) // 2].max(axis=-1) + sizes.T[count // 2]
        return np.maximum(middle / (2 * NORMAL_MAD), self.floor)

    def m_scale(self, residuals: Floats, scale: Any = None) -> Any:
        """A Newton step in its logarithm towards the scale at which the mean loss is one half."""
        scale, count = self.mad(residuals) if scale is None else scale, residuals.shape[-1]
        inside = _inside(residuals, BREAKDOWN * scale[..., None])
        squares = inside * inside
        cubes = np.einsum("...i,...i", inside, squares)
        excess, slope = (count + self.rank) / 2 - cubes, 6 * (squares.sum(axis=-1) - cubes)
        step = excess / np.maximum(slope, np.abs(excess) + 1e-9)
        return np.maximum(scale * np.exp(step), self.floor)


def m_estimate(
    basis: Any, residuals: Floats, loss: Loss, measure: Measure, scale: Any, tolerance: float
) -> Estimate:
    """Find the move and the scale that call for each other, to a `tolerance` in standard errors.

    Reweighted steps always gain, but slowly. Newton's are taken while they are short and pay, and
    tried less often after a run of misses.
    """
    move, size = np.zeros(basis.shape[0]), math.sqrt(len(residuals))
    shortest, misses = math.inf, 0
    last_gap = last_change = math.nan
    for count in range(_MAX_STEPS):
        left = residuals - move @ basis if count else residuals
        last_scale, scale = scale or math.inf, measure(left, scale)
        # The scale and the move each follow the other, and a secant finds where that ends.
        gap = scale - last_scale
        share = np.divide(last_change, last_gap - gap)
        if count > 1 and 0.5 < share < 2 and abs(gap) < _NEAR * scale:
            scale = last_scale + share * gap
        last_gap, last_change = gap, scale - last_scale
        length = math.inf
        if misses < 2 or misses % 4 == 0:
            step, length = _step(basis, left, scale, loss, newton=True)
        if length < min(_TRUST * size, _SHORTER * shortest):
            shortest, misses = length or shortest, 0
        else:
            step, length = _step(basis, left, scale, loss, newton=False)
            step, misses = step * (_STRIDE if misses > 1 else 1), misses + 1
        if length == math.inf:
            break
        move += step
        if length < tolerance and abs(gap) * size < tolerance * scale:
            return Estimate(move, scale, True)
    return Estimate(move, scale, False)


def least_squares(basis: Any, values: Floats) -> Floats:
    """The move that comes nearest to some values."""
    return _step(basis, values, 1.0, lambda u: (np.ones(len(u)),) * 2, newton=False)[0]


def _step(
    basis: Any, residuals: Floats, scale: float, loss: Loss, newton: bool
) -> tuple[Floats, float]:
    """A step and its length in standard errors, which is infinite if it cannot be trusted."""
    is_dense, size = isinstance(basis, np.ndarray), len(residuals)
    score: Any = 0.0
    curvature: Any = 0.0
    for first in range(0, size, _BLOCK_ROWS if is_dense else size):
        rows = slice(first, first + _BLOCK_ROWS if is_dense else size)
        block = basis[:, rows] if is_dense else basis
        weights, slopes = loss(residuals[rows] / scale)
        score = score + block @ (weights * residuals[rows])
        product = (block * (slopes if newton else weights)) @ block.T
        curvature = curvature + (product if is_dense else product.toarray())
    if not len(score):
        return score, 0.0
    r_factor, step, failed = lapack.dposv(curvature, score)
    pivots, length = r_factor.diagonal().tolist(), math.sqrt(abs(step.dot(score))) / scale
    is_trusted = not failed and min(pivots) > _LEAST_PIVOT * max(pivots) and length < math.inf
    return step, length if is_trusted else math.inf


def resistant_moves(basis: Floats, residuals: Floats, scales: Scales) -> Floats:
    """The best start for an S-estimate, and any close second (Salibian-Barrera and Yohai, 2006).

    Fit many subsets of as few rows as there are coefficients, some of which have no outlier, and
    improve those with the smallest scales.
    """
    width, size = basis.shape
    count = min(max(_SEARCH_CELLS // basis.size, 2), _SUBSETS, 12 << width)
    ridge = 1e-12 * np.eye(width) * np.sum(basis**2, axis=1).max()  # for singular subsets

    # Each row's outer product, unless those would take more room than the weighted bases.
    outers = (basis[:, None] * basis).reshape(-1, size).T if width <= count else None

    def fitted(weights: Floats, left: Floats) -> Floats:
        products = (weights[:, None] * basis) @ basis.T if outers is None else weights.dot(outers)
        scores = (weights * left).dot(basis.T)[..., None]
        return np.linalg.solve(products.reshape(-1, width, width) + ridge, scores)[..., 0]

    draws = np.random.default_rng(0).random((count, size))
    draws[0] = 0  # the first subset is all the rows
    chosen = draws <= np.partition(draws, width - 1)[:, width - 1 : width]
    moves = fitted(chosen.astype(np.float64), residuals)
    left = residuals - moves @ basis
    sizes = scales.m_scale(left)
    for survivors in (count // 2, *_SURVIVORS):
        best = sizes.argsort()[:survivors]
        moves, left, sizes = moves.take(best, 0), left.take(best, 0), sizes[best]
        moves += _STRIDE * fitted(_inside(left, BREAKDOWN * sizes[:, None]) ** 2, left)
        left = residuals - moves.dot(basis)
        sizes = scales.m_scale(left, sizes)
    order = sizes.argsort()
    apart = np.abs(left[order] - left[order[0]]).mean(axis=1) > _APART * sizes.min()
    others = order[apart & (sizes[order] < _CLOSE * sizes.min())]
    return moves[[order[0], *others[:1]]]
