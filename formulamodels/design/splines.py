"""`bs()` and `ns()`: B-splines and natural cubic splines, in R's bases."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from formulamodels.arrays import Floats
from formulamodels.data.expressions import evaluate
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.variables import learn_input
from formulamodels.errors import DataError, listing
from formulamodels.formula.tree import Node


@dataclass(frozen=True)
class Spline:
    """A spline basis with `count` inner knots, at quantiles unless `knots` gives them.

    Beyond the `boundary` a natural spline is straight, and another continues its last piece.
    """

    label: str
    inputs: tuple[Node]
    natural: bool
    degree: int
    intercept: bool
    count: int
    knots: tuple[float, ...] | None
    boundary: tuple[float, ...] | None
    basis: Any = None

    @property
    def suffixes(self) -> Sequence[str]:
        """The numbers of the columns. R numbers no column that stands alone."""
        width = self.count + self.degree + self.intercept - 2 * self.natural
        return [str(i + 1) for i in range(width)] if width > 1 else [""]

    def learn(self, table: ModelFrame) -> Spline:
        """Place the knots."""
        from scipy.interpolate import BSpline

        node, x = learn_input(self.inputs[0], table)
        low, high = sorted(self.boundary or (x.min(), x.max()))
        inner, inside = np.sort(self.knots or ()), x[(low <= x) & (x <= high)]
        if self.knots is None and self.count and len(inside):
            inner = np.quantile(inside, np.linspace(0, 1, self.count + 2)[1:-1])
        if len(inner) < self.count or low == high or ((inner <= low) | (inner >= high)).any():
            raise DataError(
                f"The knots of `{self.label}` ({listing(f'{knot:g}' for knot in inner) or 'none'}) "
                f"must lie strictly between its ends, {low:g} and {high:g}. Lower `df`, or give "
                "other `knots`."
            )
        knots = np.concatenate([[low] * (self.degree + 1), inner, [high] * (self.degree + 1)])
        columns = np.eye(self.count + self.degree + 1)[:, int(not self.intercept) :]
        if self.natural:
            curvatures = BSpline(knots, columns, self.degree)([low, high], nu=2)
            columns = columns @ np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
        return replace(self, inputs=(node,), basis=BSpline(knots, columns, self.degree))

    def values(self, table: ModelFrame, dtype: DTypeLike) -> Floats:
        """The basis."""
        x = evaluate(self.inputs[0], table)
        nearest = np.clip(x, self.basis.t[0], self.basis.t[-1]) if self.natural else x
        values: Floats = self.basis(nearest)
        beyond = np.flatnonzero(x != nearest)
        values[beyond] += (x - nearest)[beyond, None] * self.basis(nearest[beyond], nu=1)
        return values.T

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """The basis, as piecewise polynomials."""
        import sympy

        x, knots = convert(self.inputs[0]), np.unique(self.basis.t).tolist()
        pieces = [self._taylor(x, knot, self.degree) for knot in knots[:-1]]
        ends = knots[1:-1]
        if self.natural:
            pieces = [self._taylor(x, knots[0], 1), *pieces, self._taylor(x, knots[-1], 1)]
            ends = knots
        conditions = [*(x < end for end in ends), True]
        columns = zip(*pieces, strict=True)
        return [sympy.Piecewise(*zip(column, conditions, strict=True)) for column in columns]

    def _taylor(self, x: Any, knot: float, degree: int) -> list[Any]:
        series = np.array([self.basis(knot, nu=k) / math.factorial(k) for k in range(degree + 1)])
        return [sum(c * (x - knot) ** k for k, c in enumerate(row)) for row in series.T.tolist()]
