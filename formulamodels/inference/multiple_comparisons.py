"""P-values and critical values that hold for a family of pairwise differences together.

The adjustments are those of R's emmeans. Tukey's rests on the studentised range, whose tail is

    P(Q > q) = ∫ P(W > q·s) f(s) ds,

where W is the range of k standard normals and f the density of an estimated SD. Both integrals use
the trapezoid rule, which converges geometrically for such smooth, decaying functions. SciPy's
`studentized_range` gives the same numbers, but takes hundreds of times as long.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from formulamodels.arrays import Floats, quiet
from formulamodels.inference.distributions import critical_t, f_p_value, t_p_value
from formulamodels.linalg.false_position import bracketed_roots
from formulamodels.problem import row_slices

ADJUSTMENTS = ("tukey", "bonferroni", "holm", "sidak", "scheffe", "fdr", "none")
# With these sizes the tail agrees with SciPy's to 1e-8, for up to 500 means and from 1 df.
_RANGES = np.r_[np.arange(0, 12, 0.04), np.arange(12, 52, 0.5)]  # P(W > 52) is near 1e-296
_NORMAL_NODES = np.linspace(-8, 8, 129)
_SD_NODES = 128  # and 8/df times as many again, since few df give the SD a long tail
_LARGEST_DF = 1e12  # stands for infinity


def adjusted_p_values(statistic: Floats, df: Floats, means: int, adjust: str) -> Floats:
    """The p-values of the t statistics of all differences among a number of `means`."""
    plain, count = t_p_value(statistic, df), len(statistic)
    if adjust == "none" or count == 1:
        return np.asarray(plain)
    if adjust == "tukey":
        return range_tail(math.sqrt(2) * np.abs(statistic), means, df)
    if adjust == "scheffe":
        return np.asarray(f_p_value(statistic**2 / (means - 1), means - 1, df))
    if adjust == "sidak":
        return np.asarray(-np.expm1(count * np.log1p(-plain)))
    order, adjusted = np.argsort(plain)[: np.count_nonzero(~np.isnan(plain))], count * plain
    ranks = np.arange(1, len(order) + 1)
    if adjust == "holm":
        adjusted[order] = np.maximum.accumulate(plain[order] * (count + 1 - ranks))
    if adjust == "fdr":  # Benjamini and Hochberg's
        adjusted[order] = np.minimum.accumulate((adjusted[order] / ranks)[::-1])[::-1]
    return np.asarray(np.minimum(adjusted, 1))


def adjusted_critical_t(level: float, df: Floats, means: int, adjust: str) -> Floats:
    """How many standard errors the intervals reach. Stepwise methods have Bonferroni's."""
    count, plain = math.comb(means, 2), np.asarray(critical_t(level, df))
    if adjust == "none" or count == 1:
        return plain
    if adjust == "sidak":
        return np.asarray(critical_t(level ** (1 / count), df))
    if adjust == "scheffe":
        critical_f: Floats = special.fdtri(means - 1, np.fmin(df, _LARGEST_DF), level)
        return np.sqrt((means - 1) * critical_f)
    bonferroni = np.asarray(critical_t(1 - (1 - level) / count, df))
    if adjust != "tukey":
        return bonferroni
    dfs, firsts, which = np.unique(df, return_index=True, return_inverse=True)

    def excess(t: Floats) -> Floats:
        return np.log(range_tail(math.sqrt(2) * t, means, dfs) / (1 - level))

    return bracketed_roots(excess, plain[firsts], bonferroni[firsts], 1e-9)[which]


@quiet
def range_tail(q: Floats, means: int, df: Floats) -> Floats:
    """The chance that the studentised range of this many `means` exceeds each `q`."""
    log_tail, tails = _log_normal_range_tail(means), np.empty(len(q))
    count = int(_SD_NODES * (1 + 8 / np.fmin(df, _LARGEST_DF).min().clip(1)))
    for rows in row_slices(len(q), count):
        own, half = np.minimum(q[rows, None], 1e150), np.fmin(df[rows, None], _LARGEST_DF) / 2
        # The nodes in log s cover the density, and the smaller s from which a large q comes.
        reach = 4.5 / np.sqrt(half)
        first = -np.log1p(own**2 / (4 * half)) / 2 - 12 / half - reach
        step = (np.minimum(reach, 2.2) - first) / (count - 1)
        log_sds = first + step * np.arange(count)
        log_density = half * (2 * log_sds - np.expm1(2 * log_sds))
        log_terms = log_density + log_tail(np.minimum(own * np.exp(log_sds), _RANGES[-1]))
        # The density's constant is 2·h^h·exp(-h)/Γ(h), by Stirling's series where that cancels.
        direct = half * np.log(half) - half - special.gammaln(half)
        log_constant = np.where(half > 1e3, np.log(half / math.tau) / 2 - 1 / (12 * half), direct)
        tails[rows] = 2 * np.sum(step * np.exp(log_terms + log_constant), axis=1)
    return np.minimum(tails, 1)


@functools.lru_cache(maxsize=32)
def _log_normal_range_tail(means: int) -> Any:
    """A spline of log P(W > w): the largest is at z, and the others are not all within w of it."""
    from scipy.interpolate import make_interp_spline

    z = _NORMAL_NODES + _RANGES[:, None] / 2
    below = special.ndtr(z)
    outside = -np.expm1((means - 1) * np.log1p(-special.ndtr(z - _RANGES[:, None]) / below))
    density = means * np.exp(-(z**2) / 2) * below ** (means - 1) / math.sqrt(math.tau)
    tails = np.sum(density * outside, axis=1) * (_NORMAL_NODES[1] - _NORMAL_NODES[0])
    return make_interp_spline(_RANGES, np.log(tails), k=7)
