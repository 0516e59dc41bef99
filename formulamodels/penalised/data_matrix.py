"""The design and the response as one array, and the coefficients that are fitted to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.linalg.moments import Moments


@dataclass(frozen=True)
class Path:
    """A row of coefficients for each lambda, stored for the `columns` that are ever non-zero."""

    columns: Ints
    coef: Floats

    def dense(self, width: int) -> Floats:
        """The coefficients of all `width` columns."""
        coef = np.zeros((len(self.coef), width))
        coef[:, self.columns] = self.coef
        return coef

    def take(self, rows: Ints | list[int]) -> Path:
        """The coefficients at some of the lambdas, which are in order."""
        return self if len(rows) == len(self.coef) else Path(self.columns, self.coef[rows])


@dataclass(frozen=True)
class Centred:
    """Total weight, means, and any `columns` whose products are the centred cross-products.

    The centred, weighted data are one such matrix. Their R factor is another, and far smaller.
    """

    weight: float
    mean: Floats
    columns: Floats

    @cached_property
    def variance(self) -> Floats:
        """Each column's variance, with the divisor n."""
        return sums_of_squares(self.columns) / self.weight


@dataclass(frozen=True)
class DataMatrix:
    """The `columns` of `[X y]`, and a positive weight for each observation or None for ones."""

    columns: Floats
    weights: Floats | None = None

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    @property
    def each_weight(self) -> Floats:
        """The weights, even if they are all ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, chosen: Bools | slice) -> DataMatrix:
        """Some of the observations: a view for a slice, and otherwise a copy."""
        weights = None if self.weights is None else self.weights[chosen]
        if isinstance(chosen, slice):
            return DataMatrix(self.columns[:, chosen], weights)
        return DataMatrix(self.columns.compress(chosen, axis=1), weights)

    def centred(self, overwrite: bool = False) -> Centred:
        """Centre and weight the data. That is far quicker if they may be overwritten."""
        weights = self.each_weight
        weight = float(weights.sum())
        # Measuring from the first observation makes a constant column exactly zero.
        first = self.columns[:, :1].copy()
        centred = np.subtract(self.columns, first, out=self.columns if overwrite else None)
        offset = centred @ (weights / weight)
        centred -= offset[:, None]
        if self.weights is not None:
            centred *= np.sqrt(weights)
        return Centred(weight, first[:, 0] + offset, centred)

    def moments(self, overwrite: bool = False) -> Moments:
        """The means and the centred cross-products."""
        centred = self.centred(overwrite)
        return Moments(centred.weight, centred.mean, centred.columns @ centred.columns.T)

    def squared_errors(self, path: Path) -> Floats:
        """A row for each observation, with its squared error of prediction at each lambda."""
        errors: Floats = self.columns[-1][:, None] - self.columns[path.columns].T @ path.coef.T
        return errors**2


def mean_squared_errors(moments: Moments, path: Path) -> Floats:
    """The error of prediction at each lambda, from the moments of `[X y]` alone."""
    used = np.append(path.columns, -1)
    contrast = np.column_stack([-path.coef, np.ones(len(path.coef))])
    about_mean = np.einsum("ij,ij->i", contrast @ moments.products[used][:, used], contrast)
    errors: Floats = about_mean.clip(0) / moments.weight + (contrast @ moments.mean[used]) ** 2
    return errors


def sums_of_squares(rows: Floats) -> Floats:
    """The sum of squares of each row of an array."""
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares
