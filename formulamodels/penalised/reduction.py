"""Reduce a sample to a problem in the penalised coefficients alone, and recover the rest.

The penalised columns are standardised, and the free ones are regressed out of them and out of the
response (Frisch and Waugh, 1933). Sums of squares become means, so that every solver minimises
`b'Gb/2 - c'b + penalty(b)`, with G the Gram matrix and c the cross-products with the response.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import EPSILON, Bools, Floats, Ints
from formulamodels.linalg.moments import Moments
from formulamodels.penalised.data_matrix import Centred, Path, sums_of_squares

CONSTANT = 8 * EPSILON  # an SD this small beside the mean is rounding
# A column lies in the span of the free ones if less than this share of its squares is outside. Both
# are safely above rounding, which is far smaller in columns than in their cross-products.
EXPLAINED_IN_GRAM, EXPLAINED_IN_COLUMNS = 1e-13, 3e-20
INDEPENDENT_IN_GRAM = 1e-12  # the least eigenvalue of the free columns' correlations that counts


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
    width: int  # of the design
    weight: float  # of all the rows

    @property
    def free_rank(self) -> int:
        """The degrees of freedom that go unpenalised."""
        return int(self.whitening.shape[1]) + (self.mean is not None)

    def expand(self, path: Path, response: float = 1.0) -> Path:
        """The full coefficients. With `response` 0, only the part that is linear in `path`."""
        intercept = np.arange(0 if self.mean is None else 1)
        columns = np.concatenate([self.penalised[path.columns], self.free, intercept])
        coef = np.zeros((len(path.coef), len(columns)))
        count = len(path.columns)
        np.divide(path.coef, self.scale[path.columns], out=coef[:, :count])
        left = response * self.overlap[:, -1] - path.coef @ self.overlap[:, path.columns].T
        coef[:, count : count + len(self.free)] = left @ self.whitening.T
        if self.mean is not None:
            coef[:, -1] = response * self.mean[-1] - coef @ self.mean[columns]
        return Path(columns, coef)


@dataclass(frozen=True)
class Reduced:
    """A reduced problem. `matrix` is G itself, or else columns whose products are G."""

    matrix: Floats
    response: Floats | None  # None where `matrix` is G
    cross: Floats
    squares: Floats  # G's diagonal
    response_sd: float  # its root mean square, once the free columns are taken out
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
    products, mean = moments.products / moments.weight, moments.mean
    penalised, scale, free = _classify(layout, mean, products.diagonal())
    if not layout.centred:
        products += np.outer(mean, mean)
    kept, factors = np.append(penalised, -1), np.append(1 / scale, 1.0)
    gram = products[kept].take(kept, axis=1)
    gram *= factors
    gram *= factors[:, None]

    norms = np.sqrt(products[free, free])
    values, vectors = np.linalg.eigh(products[free][:, free] / np.outer(norms, norms))
    independent = values > INDEPENDENT_IN_GRAM
    whitening = vectors[:, independent] / np.sqrt(values[independent]) / norms[:, None]
    overlap = whitening.T @ products[free][:, kept] * factors
    if len(free):
        before = gram.diagonal().copy()
        gram -= overlap.T @ overlap
        explained = gram.diagonal() <= EXPLAINED_IN_GRAM * before
        gram[explained] = gram[:, explained] = 0.0

    centre, width = mean if layout.centred else None, len(layout.penalised)
    recovery = Recovery(penalised, scale, free, whitening, overlap, centre, width, moments.weight)
    squares, response_sd = gram.diagonal()[:-1].copy(), float(np.sqrt(gram[-1, -1]))
    return Reduced(
        gram[:-1, :-1].copy(), None, gram[-1, :-1].copy(), squares, response_sd, recovery
    )


def reduce_columns(data: Centred, layout: Layout) -> Reduced:
    """The problem as columns, for wide data, or where the Gram matrix would lose digits.

    To save a copy, the data's columns may be overwritten.
    """
    columns, mean, sqrt_weight = data.columns, data.mean, np.sqrt(data.weight)
    penalised, scale, free = _classify(layout, mean, data.variance)
    if not layout.centred:
        columns = np.column_stack([columns, sqrt_weight * mean])
    are_last = len(penalised) and penalised[0] + len(penalised) == len(columns) - 1
    reduced = columns[penalised[0] :] if are_last else columns[np.append(penalised, -1)]
    reduced *= 1 / (sqrt_weight * np.append(scale, 1.0))[:, None]

    norms = np.sqrt(sums_of_squares(columns[free]))[:, None]
    vectors, values, basis = np.linalg.svd(columns[free] / norms, full_matrices=False)
    independent = values**2 > EXPLAINED_IN_COLUMNS
    whitening = vectors[:, independent] / values[independent] * (sqrt_weight / norms)
    overlap = basis[independent] @ reduced.T
    if len(free):
        before = sums_of_squares(reduced)
        reduced -= overlap.T @ basis[independent]
        reduced[sums_of_squares(reduced) <= EXPLAINED_IN_COLUMNS * before] = 0.0

    centre, width = mean if layout.centred else None, len(layout.penalised)
    recovery = Recovery(penalised, scale, free, whitening, overlap, centre, width, data.weight)
    matrix, response = reduced[:-1], reduced[-1]
    squares, response_sd = sums_of_squares(matrix), float(np.linalg.norm(response))
    return Reduced(matrix, response, matrix @ response, squares, response_sd, recovery)


def _classify(layout: Layout, mean: Floats, variance: Floats) -> tuple[Ints, Floats, Ints]:
    """The penalised columns that can take part, their scales, and the free ones that can."""
    sd, level = np.sqrt(variance[:-1]), np.abs(mean[:-1])
    varies = sd > CONSTANT * level
    # With no free intercept to stand for it, a constant column counts, and its size is its scale.
    useful = varies if layout.centred else varies | (level > 0)
    scale = np.where(varies, sd, level) if layout.standardize else np.ones(len(sd))
    penalised = np.flatnonzero(useful & layout.penalised)
    return penalised, scale[penalised], np.flatnonzero(useful & ~layout.penalised)
