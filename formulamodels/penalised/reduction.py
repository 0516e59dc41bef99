"""Reduce a sample to a problem in the penalised coefficients alone, and recover the rest.

The penalised columns are standardised, and the free ones are regressed out of them and out of the
response (Frisch and Waugh, 1933). Sums of squares become means, so that every solver minimises
`b'Gb/2 - c'b + penalty(b)`, with G the Gram matrix and c the cross-products with the response.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import EPSILON, Bools, Floats, Ints
from formulamodels.linalg.moments import Moments, Path, Root

CONSTANT = 8 * EPSILON  # an SD this small beside the mean is rounding
EXPLAINED = 1e-13  # a column with less than this share outside the free ones' span lies in it


@dataclass(frozen=True)
class Layout:
    """How the columns are treated."""

    penalised: Bools
    centred: bool  # the first column is an intercept, and is free
    standardize: bool


@dataclass(frozen=True)
class Recovery:
    """What turns a reduced problem's coefficients into those of the data's own columns."""

    penalised: Ints  # less those that are constant, whose coefficients are zero
    scale: Floats  # of the penalised columns
    free: Ints  # less the intercept
    whitening: Floats  # the free columns times this are orthonormal
    overlap: Floats  # of those with each standardised column, and last with the response
    mean: Floats | None  # None unless centred

    @property
    def free_rank(self) -> int:
        """The degrees of freedom that go unpenalised."""
        return int(self.whitening.shape[1]) + (self.mean is not None)

    def expand(self, path: Path, response: float = 1.0) -> Path:
        """The full coefficients. With `response` 0, only the part that is linear in `path`."""
        left = response * self.overlap[:, -1] - path.coef @ self.overlap[:, path.columns].T
        columns = np.concatenate([self.penalised[path.columns], self.free])
        coef = np.hstack([path.coef / self.scale[path.columns], left @ self.whitening.T])
        if self.mean is None:
            return Path(columns, coef)
        intercept = response * self.mean[-1] - coef @ self.mean[columns]
        return Path(np.append(columns, 0), np.column_stack([coef, intercept]))


@dataclass(frozen=True)
class Reduced:
    """A reduced problem. `matrix` is G itself, or else columns whose products are G."""

    matrix: Floats
    response: Floats | None  # None where `matrix` is G
    cross: Floats
    squares: Floats  # G's diagonal
    spread: float  # the response's root mean square
    recovery: Recovery

    def gram(self, chosen: Ints) -> Floats:
        """The part of G that belongs to some columns."""
        rows = self.matrix[chosen]
        return rows.take(chosen, axis=1) if self.response is None else rows @ rows.T

    def times(self, path: Path) -> Floats:
        """G times each row of coefficients."""
        product = path.coef @ self.matrix[path.columns]
        return product if self.response is None else product @ self.matrix.T


def reduce_moments(moments: Moments, layout: Layout) -> Reduced:
    """The problem as a Gram matrix, for tall data."""
    products, mean = moments.products, moments.mean
    penalised, scale, free = _sort(layout, mean, products.diagonal() / moments.weight)
    if not layout.centred:
        products = products + moments.weight * np.outer(mean, mean)
    kept, factors = np.append(penalised, -1), np.append(1 / scale, 1.0)
    gram = products[kept].take(kept, axis=1)
    gram *= factors / moments.weight
    gram *= factors[:, None]
    norms = np.sqrt(products[free, free] / moments.weight)
    values, vectors = np.linalg.eigh(products[free][:, free] / np.outer(norms, norms))
    real = values > 10 * EXPLAINED * moments.weight
    whitening = vectors[:, real] / np.sqrt(values[real] / moments.weight) / norms[:, None]
    overlap = whitening.T @ products[free][:, kept] * (factors / moments.weight)
    if len(free):
        before = gram.diagonal().copy()
        gram -= overlap.T @ overlap
        explained = gram.diagonal() <= EXPLAINED * before
        gram[explained] = gram[:, explained] = 0.0
    recovery = Recovery(
        penalised, scale, free, whitening, overlap, mean if layout.centred else None
    )
    squares, spread = gram.diagonal()[:-1].copy(), float(np.sqrt(gram[-1, -1]))
    return Reduced(gram[:-1, :-1].copy(), None, gram[-1, :-1].copy(), squares, spread, recovery)


def reduce_root(root: Root, layout: Layout) -> Reduced:
    """The problem as columns, for wide data, or where the Gram matrix would lose digits.

    The root is used up: to save a copy of the data, its columns may be overwritten.
    """
    columns, mean, size = root.columns, root.mean, np.sqrt(root.weight)
    penalised, scale, free = _sort(layout, mean, _squares(columns) / root.weight)
    if not layout.centred:
        columns = np.column_stack([columns, size * mean])
    is_run = len(penalised) and penalised[0] + len(penalised) == len(columns) - 1
    reduced = columns[penalised[0] :] if is_run else columns[np.append(penalised, -1)]
    reduced *= 1 / (size * np.append(scale, 1.0))[:, None]
    norms = np.sqrt(_squares(columns[free]))[:, None]
    vectors, values, basis = np.linalg.svd(columns[free] / norms, full_matrices=False)
    real = values > EXPLAINED**0.75
    whitening, overlap = vectors[:, real] / values[real] * (size / norms), basis[real] @ reduced.T
    if len(free):
        before = _squares(reduced)
        reduced -= overlap.T @ basis[real]
        reduced[_squares(reduced) <= EXPLAINED**1.5 * before] = 0.0
    recovery = Recovery(
        penalised, scale, free, whitening, overlap, mean if layout.centred else None
    )
    matrix, response = reduced[:-1], reduced[-1]
    spread = float(np.linalg.norm(response))
    return Reduced(matrix, response, matrix @ response, _squares(matrix), spread, recovery)


def _sort(layout: Layout, mean: Floats, variance: Floats) -> tuple[Ints, Floats, Ints]:
    """The penalised columns that can take part, their scales, and the free ones that can."""
    sd, level = np.sqrt(variance[:-1]), np.abs(mean[:-1])
    varies = sd > CONSTANT * level
    # With no free intercept to stand for it, a constant column counts, and its size is its scale.
    useful = varies if layout.centred else varies | (level > 0)
    penalised = np.flatnonzero(useful & layout.penalised)
    scale = (
        np.where(varies, sd, level)[penalised] if layout.standardize else np.ones(len(penalised))
    )
    return penalised, scale, np.flatnonzero(useful & ~layout.penalised)


def _squares(columns: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", columns, columns)
    return squares
