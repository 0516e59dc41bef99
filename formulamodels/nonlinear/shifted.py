"""A model whose parameters are shifted by another amount in each group, as in a mixed model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.spec import INTERCEPT
from formulamodels.errors import ArgumentError, suggestion
from formulamodels.nonlinear.model import NonlinearModel, runs_of
from formulamodels.nonlinear.residuals import Cells


class Shifted:
    """The model on a table whose rows are in the groups `codes`, with the `names` to be shifted."""

    def __init__(
        self, model: NonlinearModel, table: ModelFrame, codes: Ints, names: Sequence[str]
    ) -> None:
        self.model = model
        self.shifted = [_position(model, name) for name in names]
        places = model.places_by_row(table)
        keys = np.column_stack([places[:, [len(s) > 1 for s in model.layout.slots]], codes])
        self.rows, spans = runs_of(keys)
        first_rows = self.rows[spans[:, 0]]
        self.groups, self.cell_places = codes[first_rows], places[first_rows]
        # The solver's point has a set of parameters for each run of rows.
        columns = np.arange(self.cell_places.size).reshape(self.cell_places.shape)
        plain = model.plain_residuals(table)
        data = plain.data.take(self.rows, axis=1)
        self.objective = replace(plain, data=data, cells=Cells(spans, columns))
        # Where each derivative goes among the coefficients. Fixed levels get a spare row.
        targets = np.full(len(model.layout.labels), len(model.names))
        targets[model.layout.places] = np.arange(len(model.names))
        self.targets = targets[places].T
        self.is_sorted = bool((np.diff(self.rows) == 1).all())

    def __call__(self, coef: Floats, shifts: Floats) -> Floats:
        """Rows of derivatives by each shift, then by each coefficient, and last the mean.

        `shifts` has a row for each group. Where the model is undefined the values are not finite.
        """
        points = self.model.point(coef)[self.cell_places]
        points[:, self.shifted] += shifts[self.groups]
        values = self.objective.evaluate(points.ravel(), points.shape[1] + 1)
        if not self.is_sorted:
            values[:, self.rows] = values.copy()
        count = len(self.shifted)
        out = np.zeros((count + len(coef) + 1, values.shape[1]))
        out[:count] = values[1:][self.shifted]
        for derivative, targets, slots in zip(
            values[1:], self.targets, self.model.layout.slots, strict=True
        ):
            if len(slots) > 1:
                out[count + targets, np.arange(len(targets))] = derivative
            elif len(targets):
                out[count + targets[0]] = derivative
        out[-1] = values[0]
        return out


def _position(model: NonlinearModel, name: str) -> int:
    """The place of a parameter in the solver's order. A submodel is shifted by its intercept."""
    order = model.roles.order
    if name in model.designs:
        if f"{name}.{INTERCEPT}" not in order:
            raise ArgumentError(f"To vary by group, `{name}` needs an intercept in its submodel.")
        return order.index(f"{name}.{INTERCEPT}")
    if name not in order:
        raise ArgumentError(f"`{name}` is not a parameter to estimate.{suggestion(name, order)}")
    return order.index(name)
