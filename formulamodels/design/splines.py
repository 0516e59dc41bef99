"""Spline bases: R's `bs` and `ns`, and patsy's `cr`, `cc` and their tensor products, `te`.

`cr` and `cc` are the natural and the cyclic cubic regression splines of Wood, Generalized Additive
Models (2006). patsy computes them once, at the fit. Every basis is then frozen in one form, as
knots and a matrix of B-spline coefficients, which SciPy evaluates.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from formulamodels.arrays import Floats
from formulamodels.data.expressions import evaluate
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.variables import Categorical, Variable, learn_input, row_products
from formulamodels.errors import DataError, listing
from formulamodels.formula.tree import Node

_BLOCK_CELLS = 1 << 20  # of a basis whose column means are being summed


@dataclass(frozen=True, eq=False)
class Spline:
    """A basis with `count` inner knots, at quantiles unless `knots` gives them.

    Beyond the `boundary`, `ns` and `cr` are straight, `cc` repeats, and `bs` continues its last
    piece. An end of the boundary that is None comes from the data. A basis that `is_centred` has
    columns that sum to zero over the rows of the fit, and one column fewer.
    """

    label: str
    inputs: tuple[Node]
    kind: Literal["bs", "ns", "cr", "cc"]
    degree: int = 3
    intercept: bool = True
    is_centred: bool = False
    count: int = 0
    knots: tuple[float, ...] | None = None
    boundary: tuple[float | None, float | None] = (None, None)
    all_knots: Floats | None = None
    coefficients: Floats | None = None

    @property
    def width(self) -> int:
        """The number of columns."""
        conditions = {"bs": 0, "ns": 2, "cr": 2, "cc": 3}[self.kind]  # at the boundary
        return self.count + self.degree + int(self.intercept) - conditions - int(self.is_centred)

    @property
    def suffixes(self) -> Sequence[str]:
        """The numbers of the columns."""
        return _numbered(self.width)

    @cached_property
    def _basis(self) -> Any:
        from scipy.interpolate import BSpline

        extrapolate: Any = "periodic" if self.kind == "cc" else True
        knots, coefficients = np.array(self.all_knots), np.array(self.coefficients)
        return BSpline(knots, coefficients, self.degree, extrapolate)

    def learn(self, table: ModelFrame) -> Spline:
        """Place the knots, and find the coefficients of the basis."""
        node, x = learn_input(self.inputs[0], table)
        low, *inner, high = self._place_knots(x)
        knots = np.array([low] * (self.degree + 1) + inner + [high] * (self.degree + 1))
        identity = np.eye(self.count + self.degree + 1)
        plain = replace(self, inputs=(node,), all_knots=knots, coefficients=identity)
        coefficients = identity if self.intercept else identity[:, 1:]
        if self.kind == "ns":
            curvatures = plain._basis([low, high], nu=2) @ coefficients
            coefficients = coefficients @ np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
        elif self.kind != "bs":
            import patsy

            # A spline is determined by its values at the averages of its knots (Greville's points).
            points = np.convolve(knots[1:-1], np.ones(self.degree) / self.degree, "valid")
            points = points.clip(low, high)
            values = getattr(patsy, self.kind)(
                points, knots=inner, lower_bound=low, upper_bound=high
            )
            b_splines = replace(plain, kind="bs")._basis(points)
            coefficients = np.linalg.solve(b_splines, values)
        if self.is_centred:
            coefficients = coefficients @ _centring(
                replace(plain, coefficients=coefficients), table
            )
        return replace(plain, coefficients=coefficients)

    def _place_knots(self, x: Floats) -> list[float]:
        """The boundary, with the inner knots between its ends."""
        low, high = self.boundary
        low, high = x.min() if low is None else low, x.max() if high is None else high
        inner, inside = np.sort(self.knots or ()), x[(low <= x) & (x <= high)]
        if self.kind in ("cr", "cc"):
            inner, inside = np.unique(inner), np.unique(inside)
        if self.knots is None and self.count and len(inside):
            inner = np.quantile(inside, np.linspace(0, 1, self.count + 2)[1:-1])
        if len(inner) < self.count or low >= high or ((inner <= low) | (inner >= high)).any():
            raise DataError(
                f"The knots of `{self.label}` ({listing(f'{knot:g}' for knot in inner) or 'none'}) "
                f"must lie strictly between its ends, {low:g} and {high:g}. Lower `df`, or give "
                "other `knots`."
            )
        return [float(low), *inner.tolist(), float(high)]

    def values(self, table: ModelFrame, dtype: DTypeLike) -> Floats:
        """The basis."""
        x, basis = evaluate(self.inputs[0], table), self._basis
        nearest = np.clip(x, basis.t[0], basis.t[-1]) if self.kind in ("ns", "cr") else x
        values: Floats = basis(nearest)
        beyond = np.flatnonzero(x != nearest)
        values[beyond] += (x - nearest)[beyond, None] * basis(nearest[beyond], nu=1)
        return values.T

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """The basis, as piecewise polynomials."""
        import sympy

        x, knots = convert(self.inputs[0]), np.unique(self._basis.t).tolist()
        if self.kind == "cc":
            x = knots[0] + sympy.Mod(x - knots[0], knots[-1] - knots[0])
        pieces = [self._taylor(x, knot, self.degree) for knot in knots[:-1]]
        ends = knots[1:-1]
        if self.kind in ("ns", "cr"):
            pieces = [self._taylor(x, knots[0], 1), *pieces, self._taylor(x, knots[-1], 1)]
            ends = knots
        conditions = [*(x < end for end in ends), True]
        columns = zip(*pieces, strict=True)
        return [sympy.Piecewise(*zip(column, conditions, strict=True)) for column in columns]

    def _taylor(self, x: Any, knot: float, degree: int) -> list[Any]:
        series = np.array([self._basis(knot, nu=k) / math.factorial(k) for k in range(degree + 1)])
        return [sum(c * (x - knot) ** k for k, c in enumerate(row)) for row in series.T.tolist()]


@dataclass(frozen=True, eq=False)
class Tensor:
    """All products of a column from each of the `margins`. The last margin varies fastest.

    If it `is_centred`, the products are multiplied by the matrix `centring`.
    """

    label: str
    margins: tuple[Variable, ...]
    is_centred: bool = False
    centring: Floats | None = None

    @property
    def inputs(self) -> tuple[Node, ...]:
        """Those of the margins."""
        return tuple(node for margin in self.margins for node in margin.inputs)

    @property
    def width(self) -> int:
        """The number of columns."""
        return math.prod(len(margin.suffixes) for margin in self.margins) - int(self.is_centred)

    @property
    def suffixes(self) -> Sequence[str]:
        """The numbers of the columns."""
        return _numbered(self.width)

    def learn(self, table: ModelFrame) -> Tensor:
        """Freeze each margin, and then the centring."""
        _check_all_rows(self.label, table)
        learned = replace(self, margins=tuple(margin.learn(table) for margin in self.margins))
        for margin in learned.margins:
            if isinstance(margin, Categorical):
                raise DataError(f"`{margin.label}` is a factor. Write it outside, as te(...):g.")
        return replace(learned, centring=_centring(learned, table)) if self.is_centred else learned

    def values(self, table: ModelFrame, dtype: DTypeLike) -> Floats:
        """The basis."""
        products = row_products(self.margins[::-1], table, dtype)
        return products if self.centring is None else self.centring.T @ products

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """The basis, as sums of products of piecewise polynomials."""
        margins = [margin.symbolic(convert) for margin in self.margins]
        products = list(map(math.prod, itertools.product(*margins)))
        return products if self.centring is None else list(np.array(products) @ self.centring)


def _numbered(width: int) -> list[str]:
    """As in R, a column that stands alone has no number."""
    return [str(j + 1) for j in range(width)] if width > 1 else [""]


def _centring(basis: Spline | Tensor, table: ModelFrame) -> Floats:
    """The matrix that turns a basis into one whose columns sum to zero over these rows."""
    import patsy

    _check_all_rows(basis.label, table)
    height = max(_BLOCK_CELLS // basis.width, 1)
    blocks = (table.take(slice(first, first + height)) for first in range(0, len(table), height))
    means = np.sum([basis.values(block, float).sum(axis=1) for block in blocks], 0) / len(table)
    return np.asarray(patsy.te(np.eye(len(means)), constraints=means))


def _check_all_rows(label: str, table: ModelFrame) -> None:
    if table.summaries is not None:
        raise DataError(
            f"On a Dask frame, `{label}` is not available. Use splines with `knots=` and no "
            "`constraints`, and `:` for their products."
        )
