"""Fit many rows from a pilot fit on a few of them, so that few passes over all of them remain."""

from __future__ import annotations

import abc
from dataclasses import dataclass

from formulamodels.arrays import Floats
from formulamodels.nonlinear.driver import Watcher
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.residuals import LARGE, LMResult, Residuals, allows_shortcuts

# These sizes are where a pilot began to pay in the benchmarks.
_PILOT_ROWS = 4096  # at most
_PILOT_SHARE = 12  # one row in so many, of a table that is not LARGE
_FEWEST_FOR_PILOT = 1000  # rows
_WORTH_A_PILOT = 50_000  # rows times operations


@dataclass(eq=False)
class PilotedResiduals(Residuals):
    """Residuals that a kernel works out row by row, so that fewer rows cost less."""

    @property
    def is_thread_safe(self) -> bool:
        """The kernels release the GIL, and share nothing."""
        return True

    def minimise(self, start: Floats, settings: Settings, watch: Watcher | None = None) -> LMResult:
        """Iterate from `start`: on one thread, or for many rows turn by turn on several."""
        if not self.is_plain:
            return super().minimise(start, settings, watch)
        size = self.size
        is_small = size < LARGE and watch is None
        if is_small and (size <= _FEWEST_FOR_PILOT or size * self.cost <= _WORTH_A_PILOT):
            return self._minimise_directly(start, settings)

        few = self.subsample(min(size // _PILOT_SHARE if is_small else size, _PILOT_ROWS))
        pilot = few._minimise_directly(start, settings)
        if pilot.converged and watch is None and allows_shortcuts(settings):
            start = pilot.point
        if is_small:
            result = self._minimise_directly(start, settings)
        else:
            result = self._minimise_by_passes(start, settings, watch)
        result.progress["doubt"] |= pilot.progress["doubt"] | (not result.converged)
        return result

    @abc.abstractmethod
    def _minimise_directly(self, start: Floats, settings: Settings) -> LMResult:
        """Iterate on all the rows, in a compiled loop on one thread."""
