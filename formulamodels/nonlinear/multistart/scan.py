"""Find the rows of a large table that a uniform sample would pass over.

A narrow line, a small step or a rare dose shows in the residuals of all the rows. We look for it by
a multiscale scan statistic: the largest standardised sum over windows of 2, 4, 8... rows.
"""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.residuals import Residuals

_STANDS_OUT = 6.0  # standard deviations, which noise reaches in one table of a million rows in 300
_MOST_CELLS = 1 << 21  # along an axis that is scanned: 16 MB for each sum
_TREND_BINS = 100  # a feature that fills one of them is wide enough for any sample to show
_SURROUNDINGS = 4  # times its own width, on each side of a window, is kept in fine bins


def focused(rows: Residuals, point: Floats) -> Residuals | None:
    """Bins of rows that show where a fit's residuals stand out, or None if they do nowhere.

    Bins lie along the input that shows it best, and are narrow around that place. Each becomes one
    of its rows, with the fitted value plus the bin's mean residual, and with the bin's weight.
    """
    is_weighted = len(rows.data) > rows.inputs + 1
    residuals = np.nan_to_num(rows.residuals(point))
    weights = rows.data[-1] ** 2 if is_weighted else None
    products = residuals * rows.data[-1] if is_weighted else residuals
    highest, found = _STANDS_OUT * float(np.sqrt(residuals @ residuals / rows.size)), None
    for values in rows.data[: rows.inputs]:
        cells = _cells(values, min(rows.size, _MOST_CELLS))
        sums, masses = (np.asarray(np.bincount(cells, v), float) for v in (products, weights))
        height, middle, width = _highest_window(sums, masses)
        if height > highest:
            highest, found = height, (cells, sums, masses, middle, width)
    if found is None:
        return None
    cells, sums, masses, middle, width = found
    reach = _SURROUNDINGS * width
    coarse = np.searchsorted(masses.cumsum(), np.linspace(0, masses.sum(), tuning.ROWS * 2 // 3))
    fine = np.linspace(middle - reach, middle + reach, tuning.ROWS // 3).astype(np.int64)
    edges = np.unique(np.concatenate([coarse, fine]).clip(0, len(sums) - 1))
    total, mass = np.add.reduceat(sums, edges), np.add.reduceat(masses, edges)
    # A bin's row is the one in the middle of its weight.
    row_of = np.zeros(len(sums), np.int64)
    row_of[cells] = np.arange(rows.size)
    middles = np.searchsorted(masses.cumsum(), (mass.cumsum() - mass / 2)[mass > 0])
    data = rows.data[[*range(rows.inputs + 1), rows.inputs]].take(row_of[middles], axis=1)
    data[-2] = rows.with_data(data).evaluate(point)[0] + (total / mass)[mass > 0]
    data[-1] = np.sqrt(mass[mass > 0])
    return rows.with_data(data)


def narrow_features(axis: Floats, response: Floats, count: int) -> Ints:
    """The rows around up to `count` places where the response stands out from its own trend."""
    coarse, cells = _cells(axis, _TREND_BINS), _cells(axis, min(len(axis), _MOST_CELLS))
    used = np.flatnonzero(sizes := np.bincount(coarse))
    knots, means = (np.bincount(coarse, values)[used] / sizes[used] for values in (axis, response))
    # The trend goes straight on past the middles of the first and the last bin.
    knots, means = (np.pad(each, 1, "reflect", reflect_type="odd") for each in (knots, means))
    residuals = response - np.interp(axis, knots, means)
    sums, masses = np.bincount(cells, residuals).astype(float), np.bincount(cells).astype(float)
    is_near = np.zeros(len(sums), bool)
    for _ in range(count):
        height, middle, width = _highest_window(np.where(is_near, 0, sums), masses)
        if not height > _STANDS_OUT * residuals.std():
            break
        is_near[max(middle - _SURROUNDINGS * width, 0) : middle + _SURROUNDINGS * width] = True
    return np.flatnonzero(is_near[cells])


def _cells(values: Floats, count: int) -> Ints:
    """Which of `count` equal steps across their range the values lie in."""
    if not 0 < (extent := np.ptp(values)) < np.inf:
        return np.zeros(len(values), np.int64)
    return np.asarray((values - values.min()) * (count / extent), np.int64)


def _highest_window(sums: Floats, masses: Floats) -> tuple[float, int, int]:
    """The largest |sum|/sqrt(mass) over windows of 2, 4, 8... cells, its middle and its width."""
    best, width = (0.0, 0, 1), 1
    while len(sums) > 1:
        sums, masses = sums[:-1] + sums[1:], masses[:-1] + masses[1:]
        squares = sums * sums / (masses + 1e-300)
        place = int(squares.argmax())
        best = max(best, (float(np.sqrt(squares[place])), (place + 1) * width, 2 * width))
        sums, masses, width = sums[::2], masses[::2], 2 * width
    return best
