"""Cheap signs that a fit is not the best there is."""

import math
from typing import Any

from formulamodels.arrays import Floats
from formulamodels.kernels.jit import kernel, summing_kernel
from formulamodels.kernels.nonlinear.layout import ROUNDING, Stop
from formulamodels.kernels.nonlinear.triangles import clear, dot


@kernel
def is_misfit(progress: Any, pattern: float, rows: int) -> bool:
    """Whether a fit explains little, or leaves a clear pattern, or a faint one and much besides.

    With many rows a wrong fit shows a strong pattern, and mere noise need not raise an alarm.
    """
    pattern -= 0.4 * math.log(max(rows / 25, 1.0))
    little = progress.unexplained > min(0.3 * max(rows / 40, 1.0), 0.9)
    patterned = pattern > (1.3 if progress.unexplained > 0.02 else 2.5)
    return bool((little | patterned) & (progress.rss > (ROUNDING * progress.noise) ** 2))


@kernel
def has_strayed(parameters: Any, progress: Any, linear: int) -> bool:
    """Whether an iteration failed, took long, or ended at a point of another kind than its start.

    That is a point that is nearly singular, or where a curved parameter has changed its sign, or
    where an amplitude has vanished.
    """
    strayed = progress.stop != Stop.CONVERGED
    strayed |= (progress.iterations > 25) | (progress.inflation > 1e5)
    for j in range(len(parameters)):
        parameter = parameters[j]
        if j >= linear:
            strayed |= (parameter.start != 0) & (parameter.value / parameter.start < -0.1)
        elif parameter.value != parameter.lower:
            strayed |= abs(parameter.value * parameter.norm) < ROUNDING * progress.noise
    return bool(strayed)


@summing_kernel
def response_squares(data: Floats, response: int, first: int, last: int) -> tuple[float, float]:
    """The response's weighted sum of squares, about zero and about its mean."""
    values, weighted = data[response, first:last], len(data) > response + 1
    roots = data[-1, first:last]
    mass = total = squares = 0.0
    for i in range(len(values)):
        weight, deviation = roots[i] ** 2 if weighted else 1.0, values[i] - values[0]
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
    lowest, highest, mean = math.inf, -math.inf, 0.0
    for value in predictor:
        if math.isfinite(value):
            lowest, highest, mean = min(lowest, value), max(highest, value), mean + value
    if not lowest < highest:
        return 0.0
    bins = bins[: 4 * len(predictor)]
    clear(bins)
    last, density = len(bins) - 1.0, 1 / (highest - lowest)
    crowded = (mean / len(predictor) - lowest) * density < 0.25  # at the low end, as doses are
    for i in range(len(predictor)):
        place = (predictor[i] - lowest) * density
        place = last * (math.sqrt(math.sqrt(place)) if crowded else place)
        index = int(min(place, last)) if place > 0 else 0
        bins[index, 0] += 1.0
        bins[index, 1] += residuals[i]
        bins[index, 2] += residuals[i] ** 2
    products, variance, previous = 0.0, -1.0, 0.0
    for index in range(len(bins)):
        count = bins[index, 0]
        if count > 0:
            current = bins[index, 1] / math.sqrt(count)
            products += current * previous + current * current - bins[index, 2] / count
            variance, previous = variance + 3 - 2 / count, current
    return products / math.sqrt(variance) / (dot(residuals, residuals) / len(residuals))
