"""Choose ridge's lambda: by leave-one-out, by GCV, or by Hoerl, Kennard and Baldwin's rule."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import Chebyshev

from formulamodels.arrays import Floats
from formulamodels.linalg.moments import BLOCK_CELLS, Rows
from formulamodels.parallel import thread_map
from formulamodels.penalised.cross_validation import Curve, reduce_rows
from formulamodels.penalised.reduction import Layout, reduce_root
from formulamodels.penalised.spectrum import (
    Spectrum,
    spectrum_of_columns,
    spectrum_of_products,
)

REACH = 1e4  # lambda runs this far beyond the eigenvalues, at both ends
TINY = 1e-8  # beside the least eigenvalue, a lambda that leaves least squares as it is
SPACING = 0.25  # of the grid, in log lambda
NEIGHBOURS = 15  # at that spacing, a polynomial through this many points is good to 1e-9
RUN = 16  # blocks that a thread takes at a time
UNIT_LEVERAGE = 1e-9  # a leverage this near 1 is 1


def decompose(rows: Rows, layout: Layout, overwrite: bool = False) -> Spectrum:
    """The spectrum of data whose weights have mean 1. Only wide data are ever overwritten."""
    sizes = len(layout.penalised), len(rows)
    problem = reduce_rows(rows, layout, overwrite)
    if (spectrum := spectrum_of_products(problem, *sizes)) is not None:
        return spectrum
    if problem.response is None:
        problem = reduce_root(rows.root(), layout)
    return spectrum_of_columns(problem, *sizes)


def ridge_grid(spectrum: Spectrum) -> Floats:
    """Lambdas from one that leaves nothing of the fit to one that takes nothing from it."""
    squares = spectrum.values**2 if len(spectrum.values) else np.ones(1)
    top, bottom = REACH * squares[0], squares[-1] / REACH
    if spectrum.spare and spectrum.projection.any():
        # With little noise the best lambda is far below every eigenvalue, but not below this.
        lowest = hoerl_kennard_baldwin(spectrum) / len(spectrum.recovery.penalised) / 100
        bottom = np.clip(lowest, TINY * squares[-1], bottom)
    return np.geomspace(top, bottom, max(100, int(np.log(top / bottom) / SPACING)))


def hoerl_kennard_baldwin(spectrum: Spectrum) -> float:
    """`k sigma² / |b|²`, from ridge as lambda goes to zero: least squares, if that exists."""
    if not spectrum.projection.any():
        return float(ridge_grid(spectrum)[0])
    variance = spectrum.error_variance(0.0) / spectrum.nobs
    length = np.sum((spectrum.projection / spectrum.values) ** 2)
    return float(len(spectrum.recovery.penalised) * variance / length)


def generalised_error(spectrum: Spectrum, lams: Floats) -> Curve:
    """GCV: `(RSS/n) / (1 - edf/n)²` (Golub, Heath and Wahba, 1979)."""
    share = spectrum.residual_df(lams) / spectrum.nobs
    return Curve(lams, spectrum.mean_square(lams) / share**2)


def leave_one_out(spectrum: Spectrum, rows: Rows, lams: Floats) -> Curve:
    """The mean squared error of predicting each row from the others, with its standard error.

    If the spectrum `spans_rows`, only the rows' weights are read.
    """
    if spectrum.spans_rows:
        weights, nothing = rows.each_weight, np.zeros(len(rows))
        scores = spectrum.vectors.T * np.sqrt(spectrum.nobs / weights)
        room = np.sum(spectrum.vectors**2, axis=1)
        scratch = np.empty((2, len(lams) * len(rows)))
        return curve_of_sums(lams, _sums(spectrum, lams, weights, scores, room, nothing, scratch))
    return curve_of_sums(lams, leave_one_out_total(spectrum, rows, lams))


def leave_one_out_total(spectrum: Spectrum, rows: Rows, lams: Floats) -> Floats:
    """What `curve_of_sums` needs. Those of separate rows add up."""
    size = max(BLOCK_CELLS // 4 // max(len(rows.columns), len(lams)), 256)
    firsts = range(0, len(rows), size)
    recovery = spectrum.recovery
    centre = np.zeros(spectrum.width + 1) if recovery.mean is None else recovery.mean
    loadings = spectrum.loadings(1 / spectrum.values)[: len(spectrum.values)]
    least_squares = spectrum.coef(np.zeros(1))[0]

    def sums(rows: Rows, scratch: Floats) -> Floats:
        centred, weights = rows.columns - centre[:, None], rows.each_weight
        free = recovery.whitening.T @ centred[recovery.free]
        free_leverage = np.sum(free**2, axis=0) + (recovery.mean is not None)
        room = 1 - free_leverage * (weights / spectrum.nobs)
        residuals = centred[-1] - least_squares @ centred[:-1]
        return _sums(spectrum, lams, weights, loadings @ centred[:-1], room, residuals, scratch)

    def run(some: range) -> Floats:
        scratch = np.empty((2, len(lams) * size))  # fresh memory costs more than the sums do
        return np.asarray(sum(sums(rows.take(slice(i, i + size)), scratch) for i in some))

    runs = [firsts[first : first + RUN] for first in range(0, len(firsts), RUN)]
    return sum(thread_map(run, runs), np.zeros((4, len(lams))))


def _sums(
    spectrum: Spectrum,
    lams: Floats,
    weights: Floats,
    scores: Floats,
    room: Floats,
    residuals: Floats,
    scratch: Floats,
) -> Floats:
    """Sum up each row's error, `residual / (1 - leverage)`, at each lambda.

    Both parts are built up from those of least squares, so that neither is a difference of nearly
    equal numbers when lambda is small. `room` is 1 less the leverage of the free columns alone.
    """
    removed, leverages = spectrum.removed(lams), scores**2 * (weights / spectrum.nobs)
    slack = room - leverages.sum(axis=0)
    loose = (slack > UNIT_LEVERAGE) & (spectrum.spare > 0)
    # A row that alone decides a free coefficient cannot be predicted from the others.
    counted = room > UNIT_LEVERAGE
    errors, divisors = (each[: len(lams) * len(room)].reshape(len(lams), -1) for each in scratch)
    np.matmul(removed * spectrum.projection, scores, out=errors)
    np.matmul(removed, leverages, out=divisors)
    errors += loose * residuals
    divisors += loose * slack + ~counted
    errors /= divisors
    errors *= errors
    weights, ones = weights * counted, np.ones(len(lams))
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
    near = np.arange(first, first + NEIGHBOURS)

    def through(values: Floats) -> Chebyshev:
        return Chebyshev.fit(near, values[near] - values[best], NEIGHBOURS - 1)

    rise = through(curve.error)
    turns = np.append(rise.deriv().roots().real.clip(best - 1, best + 1), best)
    place = turns[np.argmin(rise(turns))]
    if not curve.error[best] + rise(place) < curve.error[best]:
        return curve

    def inserted(values: Floats) -> Floats:
        return np.insert(values, int(np.ceil(place)), values[best] + through(values)(place))

    lam = curve.lams[best] * (curve.lams[1] / curve.lams[0]) ** (place - best)
    lams = np.insert(curve.lams, int(np.ceil(place)), lam)
    spread = None if curve.std_error is None else inserted(curve.std_error)
    return Curve(lams, inserted(curve.error), spread)
