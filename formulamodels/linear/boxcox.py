"""The result of `boxcox`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import FitError
from formulamodels.inference.distributions import critical_t
from formulamodels.linear.boxcox_profile import Powers
from formulamodels.linear.fit import LinearFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from formulamodels.plots.canvas import Target

_ENDS = pd.Index(["lower", "upper"])


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox:
    """The power `lam` of the response that is best by `criterion`."""

    lam: float
    criterion: str
    _powers: Powers
    _refit: Callable[[], LinearFit]

    @functools.cached_property
    def fit(self) -> LinearFit:
        """The linear fit to the transformed response. Its `predict` can transform back."""
        return self._refit()

    @quiet
    def confint(self, level: float = 0.95) -> pd.Series[float]:
        """The `lower` and `upper` ends of the powers that a likelihood ratio test accepts."""
        if self.criterion != "likelihood":
            raise FitError('R squared gives no interval. Use criterion="likelihood".')
        drop = critical_t(level, math.inf) ** 2 / 2
        return pd.Series(
            self._powers.interval(self.lam, drop), _ENDS.view(), name="lam", copy=False
        )

    @property
    def profile(self) -> pd.DataFrame:
        """The criterion around its peak: `lam`, and `loglik` or `r2`."""
        name = "loglik" if self.criterion == "likelihood" else "r2"
        return pd.DataFrame(self._profile, columns=["lam", name], copy=True)

    def plot(self, ax: Target = None) -> Axes:
        """Draw the profile, with the best power and its 95% interval."""
        from formulamodels.plots.tuning import profile

        lams, values = self._profile.T
        if self.criterion == "r2":
            return profile(ax, lams, values, "R²", self.lam, None)
        lower, upper = self.confint()
        return profile(ax, lams, values, "Log-likelihood", self.lam, (lower, upper))

    @functools.cached_property
    @quiet
    def _profile(self) -> Floats:
        powers, lam = self._powers, self.lam
        grid = np.append(np.linspace(min(-2, lam - 1), max(2, lam + 1), 41), lam)
        if self.criterion == "likelihood":
            # With many rows the peak is narrower than the grid's steps.
            ends = self.confint(0.9999).clip(-powers.limit, powers.limit)
            grid = np.append(grid, np.linspace(ends["lower"], ends["upper"], 40))
        grid = np.unique(grid[np.abs(grid) <= powers.limit])
        if self.criterion == "likelihood":
            return np.array([(x, powers.loglik(x)) for x in grid])
        return np.array([(x, 1 - powers.unexplained(x)) for x in grid])

    def _as_candidate(self) -> tuple[LinearFit, int]:
        return self.fit, 1

    def __repr__(self) -> str:
        text = f"Box-Cox transformation by {self.criterion}: lambda = {self.lam:.4g}"
        if self.criterion == "likelihood":
            text += " (95% interval {:.4g} to {:.4g})".format(*self.confint())
        return text
