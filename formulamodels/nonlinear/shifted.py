"""A model whose parameters are shifted by another amount in each group, as in a mixed model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.codings import INDICATORS
from formulamodels.design.spec import INTERCEPT
from formulamodels.design.variables import Categorical
from formulamodels.errors import ArgumentError
from formulamodels.nonlinear.function_model import GROUP
from formulamodels.nonlinear.model import NonlinearModel, runs_of
from formulamodels.nonlinear.residuals import Cells


class Shifted:
    """The model on a table whose rows are in the groups `codes`, with the `names` to be shifted."""

    def __init__(
        self, model: NonlinearModel, table: ModelFrame, codes: Ints, names: Sequence[str]
    ) -> None:
        self.model = model
        self.shifted = [_positions(model, name) for name in names]
        places = model.places_by_row(table)
        keys = np.column_stack([places[:, [len(s) > 1 for s in model.layout.slots]], codes])
        self.rows, spans = runs_of(keys)
        first_rows = self.rows[spans[:, 0]]
        self.groups, self.cell_places = codes[first_rows], places[first_rows]
        # The solver's point has a set of parameters for each run of rows.
        columns = np.arange(self.cell_places.size).reshape(self.cell_places.shape)
        plain = model.plain_residuals(
            replace(table, columns={**table.columns, GROUP: codes.astype(np.float64)})
        )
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
        for places, shift in zip(self.shifted, shifts.T, strict=True):
            points[:, places] += shift[self.groups, None]
        values = self.objective.evaluate(points.ravel(), points.shape[1] + 1)
        if not self.is_sorted:
            values[:, self.rows] = values.copy()
        count = len(self.shifted)
        out = np.zeros((count + len(coef) + 1, values.shape[1]))
        for row, places in zip(out, self.shifted, strict=False):
            values[1:][places].sum(axis=0, out=row)
        for derivative, targets, slots in zip(
            values[1:], self.targets, self.model.layout.slots, strict=True
        ):
            if len(slots) > 1:
                out[count + targets, np.arange(len(targets))] = derivative
            elif len(targets):
                out[count + targets[0]] = derivative
        out[-1] = values[0]
        return out


def _positions(model: NonlinearModel, name: str) -> list[int]:
    """The places, in the solver's order, of the coefficients that shift a parameter together.

    For a submodel they are its intercept, or else those of all the levels of a factor.
    """
    names = [name]
    if (design := model.designs.get(name)) is not None:
        columns = [INTERCEPT]
        for term in () if design.intercept else design.terms:
            if all(isinstance(p, Categorical) and p.coding == INDICATORS for p in term.parts):
                columns = list(design.names[term.columns])
        names = [f"{name}.{column}" for column in columns]
    if not {*names} <= {*model.roles.order}:
        raise ArgumentError(f"To vary by group, `{name}` needs a free intercept in its submodel.")
    return [model.roles.order.index(each) for each in names]
