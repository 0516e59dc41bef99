"""The plot of a penalised fit. Importing this imports Matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from formulamodels.arrays import Floats, quiet
from formulamodels.penalised.cross_validation import Curve
from formulamodels.plots import canvas, tuning
from formulamodels.plots.options import chosen_panels
from formulamodels.problem import Problem, row_slices
from formulamodels.rows import Rows


@quiet
def plot_penalised(
    rows: Rows,
    curve: Curve,
    path: Callable[[], Floats],
    lam: float,
    ax: canvas.Target,
    which: str | Sequence[str] | None,
) -> Axes:
    """The coefficients' paths, and the curve that chooses among them."""
    names = ["path", "cv"] if which is None else chosen_panels(which, ["path", "cv"])
    axes = canvas.panels(len(names), ax)
    for axis, name in zip(axes, names, strict=False):
        if name == "cv":
            tuning.validation(axis, curve.lams, curve.error, curve.std_error, lam)
            continue
        shown = np.flatnonzero(spreads := _column_sds(rows.collect("`plot` of the path")))
        labels = [rows.model.names[j] for j in shown]
        tuning.paths(axis, curve.lams, (path() * spreads)[:, shown], labels, lam)
    return axes[0]


def _column_sds(problem: Problem) -> Floats:
    """The SD of each column of the design, which puts the coefficients on one scale."""
    coef = np.zeros(len(problem.model.names))
    table, sums = problem.table, np.zeros((2, len(coef)))
    origin = problem.model.gradient(coef, table.take(slice(1)))
    for rows in row_slices(len(table), len(coef)):
        block = problem.model.gradient(coef, table.take(rows)) - origin
        sums += block.sum(axis=0), np.einsum("ij,ij->j", block, block)
    mean, square = sums / len(table)
    sds: Floats = np.sqrt(np.maximum(square - mean**2, 0))
    return sds
