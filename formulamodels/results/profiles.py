"""The table that `profile` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, lengths

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from formulamodels.plots.canvas import Target

PROFILE_POINTS = 17  # along each profile, as for a nonlinear fit


class Profiles(pd.DataFrame):
    """A DataFrame of profiles that can draw itself. What is derived from it is a plain one."""

    def plot(self, ax: Target = None) -> Axes:  # type: ignore[override]
        """Draw a panel for each coefficient, with the ends of its 95% interval marked."""
        from formulamodels.plots.tuning import profiles

        return profiles(ax, self.iloc[:, :3], self.attrs["tau"])


def straight_profiles(
    names: Sequence[str], coef: Floats, cov_factor: Floats, tau: float
) -> pd.DataFrame:
    """The profiles of a quadratic sum of squares, as far as `tau`."""
    stderr, taus = lengths(cov_factor), np.linspace(-tau, tau, PROFILE_POINTS)
    held = np.flatnonzero(stderr > 0)
    slopes = cov_factor[held] @ cov_factor.T / stderr[held, None]
    places = held.repeat(PROFILE_POINTS)
    points = (coef + taus[:, None] * slopes[:, None]).reshape(len(places), len(coef))
    values = np.column_stack([points[np.arange(len(points)), places], np.resize(taus, len(points))])
    table = pd.DataFrame(np.hstack([values, points]), columns=["value", "tau", *names])
    table.insert(0, "term", np.array(names)[places], allow_duplicates=True)
    return table
