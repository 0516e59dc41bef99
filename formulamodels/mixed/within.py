"""The errors within groups: weights, a variance function and an AR(1) correlation."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.error_models.variance import Curve
from formulamodels.error_models.whitening import Autoregression

_NUDGE = 1e-4  # of the correlation's parameter, for a central difference with eight digits


@dataclass(frozen=True)
class WithinErrors:
    """The covariance of the errors on given rows, up to a factor, as a function of `theta`.

    `theta` has the parameters of `curve`, and then that of the correlation in `series`. The log
    SDs of a `curve` are centred, so that its parameters do not trade off against sigma. `units` has
    a large step in each parameter.
    """

    sqrt_weights: Floats | None = None
    curve: Curve | None = None
    series: Autoregression | None = None
    units: Floats = field(default_factory=lambda: np.empty(0))

    def whiten(self, columns: Floats, theta: Floats) -> Floats:
        """Turn `columns` (k, rows) into ones whose errors are independent and alike."""
        columns = self._weighted(columns, theta)
        return columns if self.series is None else self.series.at(theta[-1]).whiten(columns)

    def log_determinant(self, theta: Floats) -> float:
        """The logarithm of the covariance's determinant."""
        total = 0.0 if self.sqrt_weights is None else -2 * float(np.log(self.sqrt_weights).sum())
        return total if self.series is None else total + self.series.at(theta[-1]).log_determinant

    def gradient(self, columns: Floats, theta: Floats) -> Floats:
        """The derivatives by `theta` of `log_determinant` plus the whitened sum of squares."""
        columns, gradient = self._weighted(columns, theta), np.empty(len(theta))
        if self.series is None:
            shares = np.einsum("kn,kn->n", columns, columns)
        else:
            shares = self.series.at(theta[-1]).shares(columns)
            nearby = (self.series.at(theta[-1] + nudge) for nudge in (_NUDGE, -_NUDGE))
            above, below = (each.shares(columns).sum() + each.log_determinant for each in nearby)
            gradient[-1] = (above - below) / (2 * _NUDGE)
        if self.curve is not None:
            slopes = self.log_sd(theta)[1]
            gradient[: len(slopes)] = -2 * slopes @ (shares - shares.mean())
        return gradient

    def log_sd(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log SDs of `curve`, not centred, and their slopes."""
        assert self.curve is not None
        own = theta if self.series is None else theta[:-1]
        log_sd, slopes = self.curve(own)
        return log_sd, slopes[: len(own)]

    def take(self, rows: Ints) -> WithinErrors:
        """The errors of some whole groups, which may repeat, before they are given a `curve`."""
        series = self.series
        if series is not None:
            # Every group starts after an infinite gap, as the first one must be made to.
            kinds = np.append(series.gaps.argmax(), series.kinds)[rows[1:]]
            series = replace(series, kinds=kinds, counts=np.bincount(kinds, None, len(series.gaps)))
        sqrt_weights = None if self.sqrt_weights is None else self.sqrt_weights[rows]
        return replace(self, sqrt_weights=sqrt_weights, series=series)

    def _weighted(self, columns: Floats, theta: Floats) -> Floats:
        if self.curve is not None:
            log_sd = self.log_sd(theta)[0]
            columns = columns * np.exp(log_sd.mean() - log_sd)
        return columns if self.sqrt_weights is None else columns * self.sqrt_weights
