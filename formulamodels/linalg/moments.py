"""The means and cross-products of a weighted sample, which can be merged and taken apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import DataError

_LEAST_SHARE = 1e-9  # of the weight: with less left, a subtraction keeps too few digits
CANCELLED = 1e-13  # the share of a sum of squares that a subtraction leaves as rounding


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
        products = np.outer(gap * (self.weight * (other.weight / weight)), gap)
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
        products = np.outer(gap * (-self.weight * (part.weight / weight)), gap)
        products += self.products
        products -= part.products
        mean = self.mean - gap * (part.weight / weight)
        # A column that varies in `part` alone must come out constant, not as rounding noise.
        constant = products.diagonal() <= CANCELLED * self.products.diagonal()
        products[constant] = products[:, constant] = 0.0
        mean[constant & (np.abs(mean) <= CANCELLED * np.abs(part.mean))] = 0.0
        return Moments(weight, mean, products)
