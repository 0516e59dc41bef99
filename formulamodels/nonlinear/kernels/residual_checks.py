"""Cheap signs that a fit may not be the best there is, and so calls for a search.

The test for a pattern is like Durbin and Watson's, with the rows binned by a predictor in place of
a sort. The thresholds were set on fits from rough starts in `benchmarks.search`: a false alarm
costs a search, and a miss returns a wrong optimum.
"""

import math
from typing import Any

from formulamodels.arrays import Floats
from formulamodels.jit import kernel, summing_kernel
from formulamodels.nonlinear.kernels.layout import LARGEST_RESPONSE, ROUNDING, Stop
from formulamodels.nonlinear.kernels.qr import clear

_MOST_ROWS = 600  # that are looked at for a pattern
_USUAL_ROWS, _ALLOWANCE = 25, 0.4  # a pattern must be stronger by this for each e-fold of more rows
_FAINT, _CLEAR = 1.3, 2.5  # standard deviations of the pattern's statistic
# Shares of the response's variance that are left unexplained.
_SOME = 0.02  # with more, even a faint pattern is a sign
_MUCH, _MUCH_ROWS, _MOST = 0.3, 40, 0.9  # too much for up to so many rows, and for any number
_LONG_WAY = 25  # iterations
_NEARLY_SINGULAR = 1e5  # the factor by which collinearity multiplies a standard error
_CROSSED = -0.1  # times its start: a parameter beyond this has changed its sign
_CROWDED = 0.25  # of the range: a predictor whose mean is lower is crowded at its low end


@kernel
def is_misfit(progress: Any, pattern: float, rows: int) -> bool:
    """Whether a fit explains little, or leaves a clear pattern, or a faint one and much besides.

    With many rows a wrong fit shows a strong pattern, and mere noise need not raise an alarm.
    """
    pattern -= _ALLOWANCE * math.log(max(min(rows, _MOST_ROWS) / _USUAL_ROWS, 1.0))
    little = progress.unexplained > min(_MUCH * max(rows / _MUCH_ROWS, 1.0), _MOST)
    patterned = pattern > (_FAINT if progress.unexplained > _SOME else _CLEAR)
    return bool((little | patterned) & (progress.rss > (ROUNDING * progress.noise) ** 2))


@kernel
def has_strayed(parameters: Any, progress: Any, linear: int) -> bool:
    """Whether an iteration failed, took long, or ended at a point of another kind than its start.

    That is a point that is nearly singular, or where a nonlinear parameter has changed its sign,
    or where an amplitude has vanished.
    """
    strayed = (progress.stop != Stop.CONVERGED) | (progress.noise < 1 / LARGEST_RESPONSE)
    strayed |= (progress.iterations > _LONG_WAY) | (progress.inflation > _NEARLY_SINGULAR)
    for j in range(len(parameters)):
        parameter = parameters[j]
        if j >= linear:
            strayed |= (parameter.start != 0) & (parameter.value / parameter.start < _CROSSED)
        elif parameter.value != parameter.lower:
            strayed |= abs(parameter.value * parameter.norm) < ROUNDING * progress.noise
    return bool(strayed)


@summing_kernel
def response_squares(data: Floats, response: int, first: int, last: int) -> tuple[float, float]:
    """The response's weighted sum of squares, about zero and about its mean."""
    values, weighted = data[response, first:last], len(data) > response + 1
    sqrt_weights = data[-1, first:last]
    mass = total = squares = 0.0
    for i in range(len(values)):
        weight, deviation = sqrt_weights[i] ** 2 if weighted else 1.0, values[i] - values[0]
        mass, total = mass + weight, total + weight * deviation
        squares += weight * deviation * deviation
    centred = max(squares - total * total / mass, 0.0)
    return centred + mass * (values[0] + total / mass) ** 2, centred


@kernel
def pattern_along(predictor: Floats, residuals: Floats, bins: Floats) -> float:
    """How alike the residuals of neighbouring rows are: about standard normal if by chance.

    Rows go into bins by the predictor, which needs no sort, and products of residuals are summed
    within bins and between adjacent ones.
    """
    gap = len(predictor) // _MOST_ROWS + 1
    count = len(predictor) // gap
    lowest, highest, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for k in range(count):
        value = predictor[_pick(k, gap)]
        if math.isfinite(value):
            lowest, highest, mean = min(lowest, value), max(highest, value), mean + value / count
    if not lowest < highest:
        return 0.0
    bins = bins[: 4 * count]
    clear(bins)
    last, density = len(bins) - 1.0, 1 / (highest - lowest)
    crowded = (mean - lowest) * density < _CROWDED  # as doses are
    for k in range(count):
        place, residual = (predictor[_pick(k, gap)] - lowest) * density, residuals[_pick(k, gap)]
        place = last * (math.sqrt(math.sqrt(place)) if crowded else place)
        index = int(min(place, last)) if place > 0 else 0
        bins[index, 0] += 1.0
        bins[index, 1] += residual
        bins[index, 2] += residual * residual
        squares += residual * residual
    products, variance, previous = 0.0, -1.0, 0.0
    for index in range(len(bins)):
        size = bins[index, 0]
        if size > 0:
            current = bins[index, 1] / math.sqrt(size)
            products += current * previous + current * current - bins[index, 2] / size
            variance, previous = variance + 3 - 2 / size, current
    return products / math.sqrt(variance) / (squares / count)


@kernel
def _pick(k: int, gap: int) -> int:
    """A row from the k-th stretch of `gap` rows, placed by a hash so as to follow no cycle."""
    return k * gap + ((((k * 40503) & 65535) * gap) >> 16)
