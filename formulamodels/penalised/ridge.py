"""Choose ridge's lambda: by leave-one-out, by GCV, or by Hoerl, Kennard and Baldwin's rule.

A row's leave-one-out error is its residual over 1 less its leverage (Allen's PRESS, 1974), so no
refit is needed. Lambdas here are the user's over n.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from formulamodels.arrays import EPSILON, Floats
from formulamodels.penalised.cross_validation import Curve
from formulamodels.penalised.data_matrix import DataMatrix
from formulamodels.penalised.penalties import GRID_POINTS
from formulamodels.penalised.spectrum import Spectrum

REACH = 1e4  # lambda runs this far beyond the eigenvalues, at both ends
TINY = 1e-8  # beside the least eigenvalue, a lambda that leaves least squares as it is
SPACING = 0.25  # of the grid, in log lambda
NEIGHBOURS = 15  # at that spacing, a polynomial through this many points is good to 1e-9
UNIT_LEVERAGE = 1e-9  # a leverage this near 1 is 1
CACHED_CELLS = 1 << 17  # 1 MB of errors, rows by lambdas, stays in the processor's cache
FEWEST_ROWS = 256  # in a matrix product that runs at full speed
_CHEBYSHEV_BASIS = chebyshev.chebvander(np.linspace(-1, 1, NEIGHBOURS), NEIGHBOURS - 1)


def ridge_grid(spectrum: Spectrum) -> Floats:
    """Lambdas from one that leaves nothing of the fit to one that takes nothing from it."""
    squares = spectrum.values**2 if len(spectrum.values) else np.ones(1)
    top, bottom = REACH * squares[0], squares[-1] / REACH
    if spectrum.ols_df and spectrum.projection.any():
        # With little noise the best lambda is far below every eigenvalue, but not below this.
        lowest = hoerl_kennard_baldwin(spectrum) / len(spectrum.recovery.penalised) / 100
        bottom = np.clip(lowest, TINY * squares[-1], bottom)
    return np.geomspace(top, bottom, max(GRID_POINTS, int(np.log(top / bottom) / SPACING)))


def negligible_lambda(spectrum: Spectrum) -> float:
    """One that stands for zero, where leave-one-out may exist only as a limit."""
    return EPSILON * float(spectrum.values.min(initial=1.0)) ** 2


def hoerl_kennard_baldwin(spectrum: Spectrum) -> float:
    """`k sigma² / |b|²`, from ridge as lambda goes to zero: least squares, if that exists."""
    if not spectrum.projection.any():
        return float(ridge_grid(spectrum)[0])
    variance = spectrum.error_variance(0.0) / spectrum.recovery.weight
    length = np.sum((spectrum.projection / spectrum.values) ** 2)
    return float(len(spectrum.recovery.penalised) * variance / length)


def generalised_error(spectrum: Spectrum, lams: Floats) -> Curve:
    """GCV: `(RSS/n) / (1 - edf/n)²` (Golub, Heath and Wahba, 1979)."""
    share = spectrum.residual_df(lams) / spectrum.nobs
    return Curve(lams, spectrum.mean_square(lams) / share**2)


def sums_from_spectrum(spectrum: Spectrum, lams: Floats, weights: Floats) -> Floats:
    """What `curve_of_sums` needs, from a spectrum that `spans_rows`."""
    scores = spectrum.vectors.T * np.sqrt(spectrum.recovery.weight / weights)
    room = np.sum(spectrum.vectors**2, axis=1)
    return _sums(spectrum, spectrum.shrinkage(lams), weights, scores, room, np.zeros(len(room)))


def sums_from_rows(spectrum: Spectrum, lams: Floats) -> Callable[[DataMatrix], Floats]:
    """A function that gives what `curve_of_sums` needs of some rows. Its results add up."""
    recovery, shrinkage = spectrum.recovery, spectrum.shrinkage(lams)
    centre = np.zeros(recovery.width + 1) if recovery.mean is None else recovery.mean
    loadings = spectrum.loadings(1 / spectrum.values)[: len(spectrum.values)]
    least_squares = spectrum.coef(np.zeros(1))[0]
    height = max(CACHED_CELLS // max(recovery.width, len(lams)), FEWEST_ROWS)

    def of_few(block: DataMatrix) -> Floats:
        centred, weights = block.columns - centre[:, None], block.each_weight
        free = recovery.whitening.T @ centred[recovery.free]
        free_leverage = np.sum(free**2, axis=0) + (recovery.mean is not None)
        room = 1 - free_leverage * (weights / recovery.weight)
        residuals = centred[-1] - least_squares @ centred[:-1]
        return _sums(spectrum, shrinkage, weights, loadings @ centred[:-1], room, residuals)

    def of_all(block: DataMatrix) -> Floats:
        slices = [slice(first, first + height) for first in range(0, len(block), height)]
        return np.asarray(sum(of_few(block.take(rows)) for rows in slices))

    return of_all


def _sums(
    spectrum: Spectrum,
    shrinkage: Floats,
    weights: Floats,
    scores: Floats,
    room: Floats,
    ols_residuals: Floats,
) -> Floats:
    """Sum up each row's error, `residual / (1 - leverage)`, at each lambda.

    Both parts are built up from those of least squares, so that neither is a difference of nearly
    equal numbers when lambda is small. `room` is 1 less the leverage of the free columns alone.
    """
    leverages = scores**2 * (weights / spectrum.recovery.weight)
    ols_room = room - leverages.sum(axis=0)
    has_residual = (ols_room > UNIT_LEVERAGE) & (spectrum.ols_df > 0)
    # A row that alone decides a free coefficient cannot be predicted from the others.
    counted = room > UNIT_LEVERAGE
    errors, divisors = np.empty((2, len(shrinkage), len(room)))
    np.matmul(shrinkage * spectrum.projection, scores, out=errors)
    np.matmul(shrinkage, leverages, out=divisors)
    errors += np.where(has_residual, ols_residuals, 0)
    divisors += np.where(has_residual, ols_room, 0) + np.where(counted, 0, 1)
    errors /= divisors
    errors *= errors
    weights, ones = weights * counted, np.ones(len(shrinkage))
    fourth = np.square(errors, out=divisors) @ weights
    return np.array([counted.sum() * ones, weights.sum() * ones, errors @ weights, fourth])


def curve_of_sums(lams: Floats, sums: Floats) -> Curve:
    """Finish leave-one-out, from the count, the weight, and two powers of the errors."""
    count, weight, second, fourth = sums
    error = second / weight
    return Curve(lams, error, np.sqrt((fourth / weight - error**2).clip(0) / (count - 1).clip(1)))


def refine(curve: Curve) -> Curve:
    """Add the true minimum to a curve on `ridge_grid`, unless that is at an end.

    Both criteria are smooth functions of log lambda, so the grid's own values pin the minimum
    down, with no further pass over the data.
    """
    best, count = curve.best, len(curve.lams)
    if best in (0, count - 1):
        return curve
    first = int(np.clip(best - NEIGHBOURS // 2, 0, count - NEIGHBOURS))
    half = (NEIGHBOURS - 1) / 2  # the neighbours' places are mapped onto -1 to 1
    columns = np.column_stack(
        [curve.error, curve.error if curve.std_error is None else curve.std_error]
    )
    rises = columns[first : first + NEIGHBOURS] - columns[best]
    series = np.linalg.solve(_CHEBYSHEV_BASIS, rises)
    turns = first + half * (1 + chebyshev.chebroots(chebyshev.chebder(series[:, 0])).real)
    places = np.append(turns.clip(best - 1, best + 1), best)
    errors, std_errors = columns[best, :, None] + chebyshev.chebval(
        (places - first) / half - 1, series
    )
    lowest = np.argmin(errors)
    if not errors[lowest] < curve.error[best]:
        return curve

    lam = curve.lams[best] * (curve.lams[1] / curve.lams[0]) ** (places[lowest] - best)
    at = int(np.ceil(places[lowest]))
    std_error = (
        None if curve.std_error is None else np.insert(curve.std_error, at, std_errors[lowest])
    )
    return Curve(
        np.insert(curve.lams, at, lam), np.insert(curve.error, at, errors[lowest]), std_error
    )
