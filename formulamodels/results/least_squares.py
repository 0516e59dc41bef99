"""All that linear and nonlinear least-squares fits share."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from formulamodels.errors import FitError
from formulamodels.formula.tree import names_in
from formulamodels.results.checks import Checks
from formulamodels.results.predictions import Predictions


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresFit(Predictions, Checks):
    """A fit with standard errors, intervals, tests and checks."""

    @property
    def _has_response(self) -> bool:
        """Whether the left side reads a column that the right side does not."""
        return bool(names_in(self._estimate.left).keys() - {*self._model.variables})

    def _as_candidate(self) -> tuple[LeastSquaresFit, int]:
        return self, 0

    def _term_anova(self, kind: int) -> pd.DataFrame:
        raise FitError(
            "A nonlinear fit has no terms. Compare it with another: anova(reduced, fit)."
        )
