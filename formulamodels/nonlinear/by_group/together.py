"""Members of groups that share one model, worked out for all the groups at once.

The rows of a table are the cells of one model in which each group has its own coefficients. So one
call of the compiled model gives each row's value and gradient, however many groups there are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.inference.derived import Quantity
from formulamodels.inference.effective_dose import DoseResponse
from formulamodels.nonlinear.model import NonlinearModel, runs_of
from formulamodels.nonlinear.residuals import Cells
from formulamodels.rows import Extent


@dataclass(frozen=True)
class Together:
    """A model, whose columns have the kinds and levels of those in `schema`."""

    model: NonlinearModel
    schema: ModelFrame

    def evaluate(
        self, coef: Floats, codes: Ints, table: ModelFrame, slopes: bool = False
    ) -> Floats:
        """A column of values, in each row for `coef[codes]`, and with `slopes` the gradient too."""
        model, places = self.model, self.model.layout.places
        points = np.tile(model.bounds[0], (len(coef), 1))
        points[:, places] = coef
        rows, spans = runs_of(codes[:, None])
        columns = np.arange(points.size).reshape(points.shape)[codes[rows[spans[:, 0]]]]
        cells = replace(model.plain_residuals(table.take(rows)), cells=Cells(spans, columns))
        values = np.empty((len(rows), 1 + points.shape[1] if slopes else 1))
        values[rows] = cells.evaluate(points.ravel(), values.shape[1]).T
        values[np.isnan(coef.sum(axis=1))[codes]] = np.nan
        return values[:, [0, *places + 1]] if slopes else values

    def effective_dose(self, percent: float, variable: str, extent: Extent) -> Quantity:
        """An effective dose, as a function of rows of coefficients."""

        def at(coef: Floats, doses: Floats, slopes: bool = False) -> Floats:
            table = replace(self.schema, columns={variable: doses}, kept=range(len(doses)))
            codes = np.arange(len(doses)) // (len(doses) // len(coef))
            return self.evaluate(coef, codes, table, slopes)

        curve = DoseResponse(lambda coef, doses: at(coef, doses)[:, 0], extent)

        def linearised(coef: Floats) -> tuple[Floats, Floats]:
            doses, weights = curve.solve(coef, percent / 100)
            gradients = at(coef, doses.ravel(), slopes=True)[:, 1:].reshape(len(coef), 3, -1)
            return doses[:, 1], (weights[..., None] * gradients).sum(axis=1)

        return Quantity(f"ED{percent:g}", linearised, lambda coef: linearised(coef)[0])
