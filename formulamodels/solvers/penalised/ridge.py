"""Choose ridge's lambda: by leave-one-out, by GCV, or by Hoerl, Kennard and Baldwin's rule."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev

from formulamodels.arrays import Floats
from formulamodels.parallel import thread_map
from formulamodels.solvers.penalised.reduction import Layout, reduce_root
from formulamodels.solvers.penalised.samples import Rows
from formulamodels.solvers.penalised.spectrum import (
    Spectrum,
    spectrum_of_columns,
    spectrum_of_products,
)
from formulamodels.solvers.penalised.validation import BLOCK_CELLS, Curve, reduce_rows

REACH = 1e4  # lambda runs this far beyond the eigenvalues, at both ends
TINY = 1e-8  # beside the least eigenvalue, a lambda that leaves least squares as it is
SPACING = 0.25  # of the grid, in log lambda
NEIGHBOURS = 11  # at that spacing, a polynomial through this many points is good to 1e-9
UNIT_LEVERAGE = 1e-9  # a leverage this near 1 is 1


def decompose(rows: Rows, layout: Layout) -> Spectrum:
    """The spectrum of data whose weights have mean 1."""
    sizes = len(layout.penalised), len(rows)
    problem = reduce_rows(rows, layout)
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
    """`k sigma² / |b|²`, from least squares or, where that leaves no residuals, a tiny ridge."""
    if not spectrum.projection.any():
        return float(ridge_grid(spectrum)[0])
    values = spectrum.values
    lams = np.array([0.0 if spectrum.spare else TINY * values[-1] ** 2])
    variance = (spectrum.mean_square(lams) / spectrum.residual_df(lams))[0]
    length = np.sum((values * spectrum.projection / (values**2 + lams)) ** 2)
    return float(len(spectrum.recovery.penalised) * variance / length)


def generalised_error(spectrum: Spectrum, lams: Floats) -> Curve:
    """GCV: `(RSS/n) / (1 - edf/n)²` (Golub, Heath and Wahba, 1979)."""
    share = spectrum.residual_df(lams) / spectrum.nobs
    return Curve(lams, spectrum.mean_square(lams) / share**2)


def leave_one_out(spectrum: Spectrum, rows: Rows, lams: Floats) -> Curve:
    """The mean squared error of predicting each row from the others, with its standard error."""
    size = len(rows)
    if spectrum.columns is None:
        size = max(BLOCK_CELLS // 4 // max(len(rows.columns), len(lams)), 256)
    blocks = [rows.take(slice(first, first + size)) for first in range(0, len(rows), size)]
    sums = thread_map(leave_one_out_sums(spectrum, lams), blocks)
    return curve_of_sums(lams, sum(sums, np.zeros((4, len(lams)))))


def leave_one_out_sums(spectrum: Spectrum, lams: Floats) -> Callable[[Rows], Floats]:
    """A function of a block of rows whose results, added up, are what `curve_of_sums` needs."""
    removed, scores_of = spectrum.removed(lams), _scorer(spectrum)
    lost = removed * spectrum.projection
    least_squares = spectrum.coef(np.zeros(1))[0]

    def sums(rows: Rows) -> Floats:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        scores, free_leverage = scores_of(rows)
        leverages = scores**2 * (weights / spectrum.nobs)
        room = 1 - free_leverage * (weights / spectrum.nobs)
        # Residuals and 1 - leverage are built up from those of least squares, so that neither
        # is a difference of nearly equal numbers when lambda is small.
        slack = room - leverages.sum(axis=0)
        loose = (slack > UNIT_LEVERAGE) & (spectrum.spare > 0)
        errors = lost @ scores
        errors += loose * (rows.columns[-1] - least_squares @ rows.columns[:-1])
        divisors = removed @ leverages
        # A row that alone decides a free coefficient cannot be predicted from the others.
        counted = room > UNIT_LEVERAGE
        divisors += loose * slack + ~counted
        errors /= divisors
        errors *= errors
        weights, ones = weights * counted, np.ones(len(lams))
        return np.array(
            [counted.sum() * ones, weights.sum() * ones, errors @ weights, errors**2 @ weights]
        )

    return sums


def curve_of_sums(lams: Floats, sums: Floats) -> Curve:
    """Finish leave-one-out, from the count, the weight, and two powers of the errors."""
    count, weight, second, fourth = sums
    error = second / weight
    return Curve(lams, error, np.sqrt((fourth / weight - error**2).clip(0) / (count - 1).clip(1)))


def _scorer(spectrum: Spectrum) -> Callable[[Rows], tuple[Floats, Floats]]:
    """A function for rows' scores on the components, and their sum of squares on the free ones."""
    recovery, rank = spectrum.recovery, len(spectrum.values)
    centre = np.zeros(spectrum.width) if recovery.mean is None else recovery.mean[:-1]
    known = spectrum.columns is not None and recovery.mean is not None  # the scores are U
    loadings = None if known else spectrum.loadings(1 / spectrum.values)[:rank]

    def scores(rows: Rows) -> tuple[Floats, Floats]:
        free = recovery.whitening.T @ (rows.columns[recovery.free] - centre[recovery.free, None])
        free_leverage = (free**2).sum(axis=0) + (recovery.mean is not None)
        if loadings is not None:
            return loadings @ (rows.columns[:-1] - centre[:, None]), free_leverage
        weights = 1.0 if rows.weights is None else rows.weights
        return spectrum.vectors.T * np.sqrt(spectrum.nobs / weights), free_leverage

    return scores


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
