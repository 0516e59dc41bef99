"""A family's deviance, as a sum of squares that Levenberg-Marquardt can minimise.

Each turn is one round of IRLS: the rows get the weights prior/V(mean), and are reduced as usual.
The last column of the R factor is then given the length sqrt(deviance). So the step is Fisher's
scoring step, damped and kept within bounds, and it is judged by the deviance.

A curve, unlike a link, may leave the range of the mean. Beyond a narrow margin at the edge we
therefore hold the variance constant. The deviance goes on as a steep parabola, which leads back in.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.error_models.family import Family
from formulamodels.linalg.qr import qr_update
from formulamodels.nonlinear.residuals import LARGE, Residuals

NARROW = 1e-9  # the final margin, as a share of the least response: it changes no digit shown
# A response inside the range keeps its mean inside, so its final margins need only stop overflow.
_LEAST_SHARE, _LEAST_COMPLEMENT = 1e-100, 1e-15


class Deviance:
    """The deviance of the rows of `squares`, whose weights are the prior ones."""

    def __init__(self, squares: Residuals, family: Family, margin: float = NARROW) -> None:
        self.squares, self.distribution = squares, family.distribution
        response, self.prior = squares.data[squares.inputs], squares.data[-1] ** 2
        self.response, upper, self.unit = response, self.distribution.upper, family.unit
        # A response on the edge draws its mean all the way there, so its margin lies outside.
        below, above = margin * self.unit * (response == 0), margin * (response == upper)
        low, high = (_LEAST_SHARE, _LEAST_COMPLEMENT) if margin == NARROW else (margin, margin)
        self.shift, self.lowest = below - above, below + low * response
        self.highest = upper - np.maximum(above, high)
        self.counted = slice(None) if self.prior.all() else np.flatnonzero(self.prior)

    def objective(self) -> Residuals:
        """What the solver takes. Its own rows have rough weights, to give the response's size."""
        inside = self.distribution.inside(self.response, self.prior, self.unit)
        rough = self._weighted(self.response, self.distribution.variance(inside, 1 - inside))
        return rough.reduced_by(lambda point: with_length(*self.reduced(point)))

    def reduced(self, point: Floats) -> tuple[Floats, float]:
        """The R factor of the weighted Jacobian and Pearson's residuals, and the deviance."""
        squares, counted = self.squares, self.counted
        is_small = squares.cells is None and squares.size < LARGE
        values = squares.evaluate(point, len(point) + 1 if is_small else 1)
        mean = values[0] + self.shift
        inside = np.minimum(np.maximum(mean, self.lowest), self.highest)
        complement, residuals = 1 - inside, self.response - mean
        variance = self.distribution.variance(inside, complement)
        deviances = self.distribution.deviances(self.response, inside, complement)
        if (beyond := inside - mean).any():
            deviances += beyond * (2 * residuals - beyond) / variance
        deviance = float(self.prior[counted].dot(deviances[counted]))
        if not is_small:  # the kernels then share the rows among threads, or the levels' columns
            return self._weighted(self.response - self.shift, variance).r_factor(point), deviance
        block = np.concatenate([values[1:], residuals[None]]) * np.sqrt(self.prior / variance)
        return qr_update([block[:, counted].T], len(block)), deviance

    def _weighted(self, response: Floats, variance: Floats) -> Residuals:
        data = self.squares.data.copy()
        data[-2] = response
        data[-1, self.counted] /= np.sqrt(variance[self.counted])
        return replace(self.squares, data=data)


def with_length(r_factor: Floats, deviance: float) -> Floats:
    """Make the deviance the squared length of the last column, and keep the gradient as it is."""
    promised = r_factor[:-1, -1].dot(r_factor[:-1, -1])
    if promised > deviance > 0:  # far from the optimum; this shortens the step
        factor = math.sqrt(promised / deviance)
        r_factor[:, :-1] *= factor
        r_factor[:, -1] /= factor
    r_factor[-1, -1] = 0.0 if deviance <= promised else math.sqrt(deviance - promised)
    return r_factor
