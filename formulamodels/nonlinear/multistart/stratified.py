"""Samples of rows that do not pass over the few that matter, such as a line in a spectrum."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.nonlinear.residuals import Residuals

_FEW = 0.01  # of the rows
_LIGHTEST = 0.05  # weight; with less, the noise in other rows would outweigh a narrow feature
_WILD = 36  # times the mean square: six standard deviations
_USUAL_SHARE = 0.12  # of the sum of squares that the worst few hold; 0.085 with normal errors


def rare_rows(rows: Residuals, sample: Residuals) -> Bools:
    """Where an input or the response is far from the sample's bulk, as a rare dose is."""
    rare = np.zeros(rows.size, bool)
    for values, sampled in zip(rows.data[: rows.inputs + 1], sample.data, strict=False):
        lowest, highest = np.quantile(sampled, [_FEW, 1 - _FEW], method="nearest")
        rare |= (values < 2 * lowest - highest) | (values > 2 * highest - lowest)
    return rare


def worst_rows(rows: Residuals, point: Floats) -> list[Bools]:
    """The rows that a point misses wildly, and the few that it fits worst if they stand out."""
    response, *sqrt_weights = rows.data[rows.inputs :]
    squares = np.prod([response - rows.evaluate(point)[0], *sqrt_weights], axis=0) ** 2
    worst = squares > np.quantile(squares[:: 1 + rows.size // 20_000], 1 - _FEW)
    worst &= squares[worst].sum() > _USUAL_SHARE * squares.sum()
    return [stratum for stratum in (squares > _WILD * squares.mean(), worst) if stratum.any()]


def stratified(rows: Residuals, strata: list[Bools], size: int) -> Residuals:
    """At most `size` rows, up to a fifth of them from each of the `strata`.

    Weights make up for the uneven chances, so that the sum of squares stays near proportion.
    """
    rest, samples, left = np.ones(rows.size, bool), [], size
    for stratum in [*strata, rest]:
        if count := len(members := np.flatnonzero(stratum & rest)):
            taken = min(count, left if stratum is rest else size // 5)
            data = rows.data[:, np.random.default_rng(0).choice(members, taken, replace=False)]
            data = data if len(data) > rows.inputs + 1 else np.vstack([data, np.ones(taken)])
            data[-1] *= np.sqrt(max(count / taken * size / rows.size, _LIGHTEST))
            samples.append(data)
            rest[members], left = False, left - taken
    return rows.with_data(np.ascontiguousarray(np.hstack(samples)))
