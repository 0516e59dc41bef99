"""Reduce the rows of a linear problem to the cross-product or the R factor of `[X y]`.

Parts of the rows can be reduced apart, given the same centres. Their cross-products add up, and
their R factors merge by a QR update.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from formulamodels.arrays import Floats, Ints
from formulamodels.design.absorption import Absorption, absorption
from formulamodels.design.spec import Design
from formulamodels.linalg.qr import cross_product
from formulamodels.problem import BlockMaker, Problem, block_height, row_slices, some_rows

CENTRING_ROWS = 512  # their mean is within about a twentieth of an SD of that of all rows


@dataclass(frozen=True)
class Product:
    """The cross-product of `[X y]` less its `centres`, which each partition chooses for itself."""

    values: Floats
    centres: Floats

    def about(self, centres: Floats) -> Floats:
        """The cross-product about other centres. Each column gains a multiple of the intercept."""
        values = self.values + np.outer(self.centres - centres, self.values[0])
        values += np.outer(values[:, 0], self.centres - centres)
        return np.asarray(values)

    def __add__(self, other: Product) -> Product:
        centres, gap = self.centres, other.centres - self.centres
        if gap.any():
            centres = centres + gap * (other.values[0, 0] / (self.values + other.values)[0, 0])
        return Product(self.about(centres) + other.about(centres), centres)


def design_rows(
    design: Design,
    problem: Problem,
    rows: slice | Ints,
    dtype: DTypeLike = np.float64,
    room: Floats | None = None,
) -> Floats:
    """A block `[X y]` of some rows, unweighted, with the offset taken from `y`."""
    table = some_rows(problem.table, rows)
    block = design.block(table, spare=1, dtype=dtype, room=room)
    block[:, -1] = problem.response[rows]
    if design.offsets:
        block[:, -1] -= design.offset(table)
    return block


def find_centres(design: Design, problem: Problem, make: BlockMaker) -> Floats:
    """Numbers near the means of `[X y]`, which an intercept makes it harmless to subtract.

    Any would give the same fit. These keep the digits of a column such as a Unix timestamp.
    """
    if not design.intercept:
        return np.zeros(design.width + 1)
    size = len(problem.table)
    rows: slice | Ints = slice(0, size, -(-size // CENTRING_ROWS))
    if problem.errors.weights is not None:
        # Rows in proportion to their weights, however few hold most of the weight.
        running = np.cumsum(problem.weights / problem.weights.max())
        count = min(size, CENTRING_ROWS)
        rows = np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))
    block = make(rows)
    centres: Floats = block.sum(axis=0) / len(block)
    centres[0] = 0
    return centres


def centred_blocks(
    design: Design,
    problem: Problem,
    centres: Floats,
    dtype: DTypeLike = np.float64,
    room: Floats | None = None,
) -> Iterator[Floats]:
    """Yield `[X y]` less its centres, weighted and whitened, a block at a time."""

    def make(rows: slice | Ints) -> Floats:
        block = design_rows(design, problem, rows, dtype, room)
        block -= centres
        return block

    return problem.blocks(make, len(centres))


def centred_product(design: Design, problem: Problem, centres: Floats) -> Floats:
    """The cross-product of `centred_blocks`."""
    if problem.errors.is_independent and (absorbed := absorption(design)):
        return _absorbed_product(absorbed, problem, centres)
    # One block's memory serves for all. Dask's workers hand freed memory back to the system at
    # once, and fetching it again takes longer than the product.
    width = len(centres)
    room = np.empty(width * block_height(width)) if problem.errors.is_independent else None
    return cross_product(centred_blocks(design, problem, centres, room=room), width)


def product_of(design: Design, problem: Problem) -> Product:
    """One partition's cross-product."""
    centres = find_centres(design, problem, functools.partial(design_rows, design, problem))
    return Product(centred_product(design, problem, centres), centres)


def _absorbed_product(absorbed: Absorption, problem: Problem, centres: Floats) -> Floats:
    others, own = absorbed.others(len(centres)), absorbed.columns
    dense, sums = np.zeros((len(others),) * 2), np.zeros((own.stop - own.start, len(others)))
    weights = problem.weights
    blocks = centred_blocks(absorbed.rest, problem, centres[others])
    for rows, block in zip(row_slices(len(weights), len(others)), blocks, strict=True):
        dense += cross_product([block], len(others))
        if problem.errors.weights is not None:
            block *= np.sqrt(weights[rows])[:, None]
        sums += absorbed.sums(problem.table.take(rows), block)
    if absorbed.rest.intercept:
        totals = sums[:, :1]
    else:
        totals = absorbed.sums(problem.table, weights[:, None])
    product = np.zeros((len(centres), len(centres)))
    product[np.ix_(others, others)], product[own, own] = dense, np.diag(totals[:, 0])
    product[own, others], product[others, own] = sums, sums.T
    if absorbed.rest.intercept:
        # Centre the indicators now: each loses its centre times the intercept's column.
        product[own] -= np.outer(centres[own], product[0])
        product[:, own] -= np.outer(product[:, 0], centres[own])
    return product
