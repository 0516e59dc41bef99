"""Three forms of a weighted sample: its rows, its moments, and a root of its cross-products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.errors import DataError

BLOCK_CELLS = 2**19  # a block of this many numbers stays in the cache while it is summarised
ALWAYS_TALL = 100  # columns: a Gram matrix this small is cheap however few the rows
_LEAST_SHARE = 1e-9  # of the weight: with less left, a subtraction keeps too few digits
CANCELLED = 1e-13  # the share of a sum of squares that a subtraction leaves as rounding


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


@dataclass(frozen=True)
class Moments:
    """Total weight, means and centred cross-products. Those of separate rows merge by `+`."""

    weight: float
    mean: Floats
    products: Floats

    def __add__(self, other: Moments) -> Moments:
        if other.weight == 0:
            return self
        # Chan, Golub and LeVeque (1983)
        weight, gap = self.weight + other.weight, other.mean - self.mean
        products = np.outer(gap * (self.weight * other.weight / weight), gap)
        products += self.products
        products += other.products
        return Moments(weight, self.mean + gap * (other.weight / weight), products)

    def without(self, part: Moments) -> Moments:
        """The moments of the rows that are not in `part`."""
        weight, gap = self.weight - part.weight, part.mean - self.mean
        if weight < _LEAST_SHARE * self.weight:
            raise DataError(
                "One fold holds nearly all the weight, so the others cannot predict it. Give "
                "`lam`, or less extreme weights."
            )
        products = np.outer(gap * (-self.weight * part.weight / weight), gap)
        products += self.products
        products -= part.products
        mean = self.mean - gap * (part.weight / weight)
        # A column that varies in `part` alone must come out constant, not as rounding noise.
        constant = products.diagonal() <= CANCELLED * self.products.diagonal()
        products[constant] = products[:, constant] = 0.0
        mean[constant & (np.abs(mean) <= CANCELLED * np.abs(part.mean))] = 0.0
        return Moments(weight, mean, products)

    def losses(self, path: Path) -> tuple[Floats, Floats]:
        """As `Rows.losses`, with the whole sample as one row."""
        used = np.append(path.columns, -1)
        contrast = np.column_stack([-path.coef, np.ones(len(path.coef))])
        spread = np.einsum("ij,ij->i", contrast @ self.products[used][:, used], contrast)
        loss = np.maximum(spread, 0) / self.weight + (contrast @ self.mean[used]) ** 2
        return np.array([self.weight]), loss[None]


@dataclass(frozen=True)
class Root:
    """Total weight, means, and any `columns` whose products are the centred cross-products.

    The centred, weighted data are one such matrix. Their triangle is another, and far smaller.
    """

    weight: float
    mean: Floats
    columns: Floats


@dataclass(frozen=True)
class Rows:
    """The data themselves, and a weight for each observation or None for ones."""

    columns: Floats
    weights: Floats | None = None

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    @property
    def is_tall(self) -> bool:
        """Whether the columns' cross-products are the cheaper form to work on."""
        return len(self.columns) <= max(len(self), ALWAYS_TALL)

    @property
    def each_weight(self) -> Floats:
        """The weights, even if they are all ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, chosen: Ints | Bools | slice) -> Rows:
        """Some of the observations."""
        weights = None if self.weights is None else self.weights[chosen]
        if isinstance(chosen, slice):
            return Rows(self.columns[:, chosen], weights)
        return Rows(self.columns.take(np.arange(len(self))[chosen], axis=1), weights)

    def root(self, overwrite: bool = False) -> Root:
        """Centre and weight the data: in place if they are needed no more, which is far faster."""
        weights = self.each_weight
        weight = float(weights.sum())
        # Measuring from the first observation makes a constant column exactly zero.
        first = self.columns[:, :1].copy()
        centred = np.subtract(self.columns, first, out=self.columns if overwrite else None)
        offset = centred @ (weights / weight)
        centred -= offset[:, None]
        if self.weights is not None:
            centred *= np.sqrt(weights)
        return Root(weight, first[:, 0] + offset, centred)

    def moments(self, overwrite: bool = False) -> Moments:
        """Summarise the data. There may be none."""
        if len(self) == 0:
            width = len(self.columns)
            return Moments(0.0, np.zeros(width), np.zeros((width, width)))
        root = self.root(overwrite)
        return Moments(root.weight, root.mean, root.columns @ root.columns.T)

    def losses(self, path: Path) -> tuple[Floats, Floats]:
        """Each observation's weight, and its squared prediction error at each lambda."""
        errors = self.columns[-1][:, None] - self.columns[path.columns].T @ path.coef.T
        return self.each_weight, errors**2
