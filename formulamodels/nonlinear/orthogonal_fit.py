"""The result of a fit with errors in its predictors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import FitError
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.orthogonal.predictor_errors import PredictorErrors
from formulamodels.problem import ErrorModel
from formulamodels.results.fit import refused
from formulamodels.rows import HeldRows
from formulamodels.vcov import Vcov

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_EXACT = "here: it takes the predictors to be exact, and they are not."


@dataclass(frozen=True, eq=False, repr=False)
class OrthogonalFit(NonlinearFit):
    """A nonlinear fit with errors in its predictors, as `sd_x=` and `weights_x=` ask for.

    `rss` is the weighted sum of squares of all the errors, those of the predictors too. `fitted`,
    `residuals` and `predict` are at the predictors as given. `adjusted` has the nearest points on
    the curve.
    """

    lack_of_fit = refused("lack_of_fit", _NOT_EXACT)
    curvature = refused("curvature", _NOT_EXACT)
    cv_error = refused("cv_error", _NOT_EXACT)

    @property
    def _title(self) -> str:
        return "Nonlinear fit with errors in the predictors"

    @property
    @quiet
    def adjusted(self) -> pd.DataFrame:
        """The estimates of each row's true predictors, and in `.fitted` the model's value there.

        Examples
        --------
        >>> fit = fm.nls("dist ~ a + b*speed", fm.datasets.load("cars"), weights_x={"speed": 100})
        >>> fit.adjusted.head(2).round(2)
           speed  .fitted
        0   4.26    -4.17
        1   4.55    -2.96
        """
        linearised, errors = self._linearised, self._errors
        assert isinstance(errors, PredictorErrors)
        table = linearised._problem.table
        columns = {
            name: table.spread(np.asarray(table.columns[name])) for name in errors.predictors
        }
        return pd.DataFrame({**columns, ".fitted": linearised.fitted})

    def bootstrap(self, n: int = 1999, kind: str | None = "case", seed: int = 0) -> pd.DataFrame:
        """Refit to `n` resamples of the rows. Only `kind="case"` keeps the predictors' errors."""
        if kind not in ("case", None):
            raise FitError('With errors in the predictors, the bootstrap must be of kind="case".')
        return super().bootstrap(n, "case", seed)

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid .hat .cooksd`.

        The last three go by each row's distance from the curve.
        """
        table = self._linearised.augment(data)
        at_given = {".fitted": self.fitted.to_numpy(), ".resid": self.residuals.to_numpy()}
        return table.assign(**at_given)

    def influence(self) -> pd.DataFrame:
        """How much each row bears on the fit, going by its distance from the curve."""
        return self._linearised.influence()

    def dfbetas(self) -> pd.DataFrame:
        """How far each coefficient would fall without each row, in standard errors."""
        return self._linearised.dfbetas()

    def check(self) -> pd.DataFrame:
        """Test the rows' distances from the curve for what the fit assumes of its errors."""
        return self._linearised.check()

    def diagnostics(self, which: str | Sequence[str] | None = None) -> Figure:
        """Draw the usual diagnostic plots, of the rows' distances from the curve."""
        return self._linearised.diagnostics(which)

    @property
    def _vcov(self) -> Vcov:
        return self._linearised._vcov if self._has_sandwich else self._plug_in

    @functools.cached_property
    @quiet
    def _linearised(self) -> NonlinearFit:
        """An ordinary weighted fit at the adjusted predictors, with the same residuals and slopes.

        Its weights are the effective ones, 1/(var(y) + Σ slope²·var(x)).
        """
        problem, model, coef = self._problem, self._model, self._estimates
        errors, point = problem.errors, model.point(coef)
        assert isinstance(errors, PredictorErrors)
        objective, rows = model.orthogonal_objective(problem, errors)
        nearest = np.empty((len(errors.predictors) + 2, objective.size))
        nearest[:, rows] = objective.nearest(point)
        *predictors, factors, distances = nearest
        moved: dict[str, Floats] = dict(zip(errors.predictors, predictors, strict=True))
        table = replace(problem.table, columns={**problem.table.columns, **moved})
        response = model.mean(coef, table) + distances / factors
        effective = ErrorModel(problem.weights * factors**2, errors.known_sd)
        held = HeldRows(replace(problem, table=table, response=response, errors=effective))
        covariance = {"_vcov_kind": self._vcov_kind, "_cluster": self._cluster}
        estimate = held.estimate(self._solution)
        return NonlinearFit(self._spec, estimate, held, self._outcome, **covariance)
