"""Functions of the coefficients, and their intervals by the delta method or a quadratic profile."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.errors import ArgumentError
from formulamodels.formula.tree import Node
from formulamodels.inference.distributions import interval_columns
from formulamodels.inference.expressions import Estimates, check_texts

_MAX_STEPS = 400  # towards a pole, every second step or so doubles the value
_UNBOUNDED = 1e9  # times Wald's half-width: a value this far out is taken to be infinite
_SETTLED = 1e-13  # the shortest step, as a share of the confidence region's radius

# Gives a function's value and gradient at a row of coefficients.
Linearised: TypeAlias = Callable[[Floats], tuple[Any, Floats]]


class Quantity(NamedTuple):
    """A function of the coefficients. `values` takes many rows of them at once."""

    label: str
    linearised: Linearised
    values: Callable[[Floats], Floats]


def quantities(
    expressions: Sequence[str], named: Mapping[str, str], estimates: Estimates
) -> list[Quantity]:
    """Read the arguments of `derive`. An expression that ranges over levels gives one for each."""
    for name, text in named.items():
        if not isinstance(text, str):
            raise ArgumentError(
                f"`{name}` is not an option of `derive`, which takes `level` and `method`. Any "
                'other keyword names a row, as in half_life="log(2)/k".'
            )
    check_texts([*expressions, *named.values()], 'derive("1/k")')

    def values(node: Node, coef: Floats) -> Floats:
        return np.asarray(estimates.linearised(node, coef)[0])

    return [
        Quantity(
            _label(name, levels),
            functools.partial(estimates.linearised, node),
            functools.partial(values, node),
        )
        for name, text in [*zip(expressions, expressions, strict=True), *named.items()]
        for levels, node in estimates.read(estimates.with_backticks(text)).items()
    ]


def _label(name: str, levels: tuple[str, ...]) -> str:
    """`ED90` at the level b is `ED90[b]`, and `9*e[g]` is `9*e[b]`."""
    if not levels:
        return name
    inside = {part.partition("]")[0] for part in name.split("[")[1:]}
    if len(inside) == len(levels) == 1:
        return name.replace(f"[{inside.pop()}]", f"[{levels[0]}]")
    return f"{name}[{':'.join(levels)}]"


def delta_method(
    wanted: Sequence[Quantity], estimates: Estimates, critical: Callable[[Floats], Any]
) -> dict[str, Floats]:
    """`estimate std_error lower upper`, given the `critical` t value for rows of loadings.

    Each has a value for each quantity, after any first axis of groups.
    """
    pairs = [quantity.linearised(estimates.coef) for quantity in wanted]
    estimate = np.stack([value for value, _ in pairs], axis=-1)
    loadings = np.stack([estimates.loadings(gradient) for _, gradient in pairs], axis=-2)
    stderr = np.where(np.isnan(estimate), np.nan, lengths(loadings))
    return interval_columns(estimate, stderr, critical(loadings))


def extremes(function: Linearised, centre: Floats, axes: Floats) -> Floats:
    """The least and greatest value of a function on the ellipsoid `centre` + `axes`·z, |z| ≤ 1.

    Where the sum of squares is quadratic, these are the ends of the profile interval. For a ratio
    they are Fieller's, and both are infinite if the denominator may be zero.
    """
    lower, below_pole = _climb(function, centre, axes, way=-1)
    upper, above_pole = _climb(function, centre, axes, way=1)
    return np.array([-np.inf, np.inf] if below_pole or above_pole else [lower, upper])


def _climb(function: Linearised, centre: Floats, axes: Floats, way: int) -> tuple[float, bool]:
    """Go one `way` by projected gradient steps. Say also if they ended at a pole."""
    start, gradient = function(centre)
    slope = np.nan_to_num(gradient) @ axes
    far, best = _UNBOUNDED * math.hypot(*slope), start
    place, length, beyond = np.zeros(len(slope)), 1.0, math.nan
    for _ in range(_MAX_STEPS):
        trial = place + way * length * slope / math.hypot(*slope)
        trial /= max(math.hypot(*trial), 1)
        if not math.hypot(*(trial - place)) > _SETTLED:
            break
        value, gradient = function(centre + axes @ trial)
        if way * (value - best) > 0:
            place, best, slope, length = trial, value, np.nan_to_num(gradient) @ axes, 2 * length
        else:
            length, beyond = min(length, 4) / 4, value
        if way * (best - start) > far:
            return way * math.inf, bool(way * (start - beyond) > 0)
    # A logarithm grows too slowly to be seen to diverge, but its slope does not.
    return way * math.inf if math.hypot(*slope) > far else float(best), False
