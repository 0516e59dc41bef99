"""The R factor of a tall matrix, from blocks of its rows. RᵀR is the matrix's cross-product.

`qr_update` is the sequential form of TSQR (Demmel, Grigori, Hoemmen and Langou, 2012), by LAPACK's
`dtpqrt`. The Cholesky factor of the cross-product is the same R at half the cost, but loses twice
as many digits, so it serves only well-conditioned columns.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats

# The cross-product loses as many digits as its condition number has, so this leaves eleven.
SAFE_CONDITION = 1e5
_NARROW = 6  # up to this many columns, BLAS is quicker with a dot product for each pair
_SMALLEST_NORM = 1e-140  # the squares of a shorter column are near underflow
_PANEL = 32  # columns that LAPACK reflects at a time


def qr_update(blocks: Iterable[Floats], width: int) -> Floats:
    """The R factor of blocks with `width` columns. A block may itself be an R factor."""
    r_factor = np.zeros((width, width), order="F")
    panel = min(width, _PANEL, max(4, width // 4))
    for block in blocks:
        if block.size:
            r_factor = lapack.dtpqrt(0, panel, r_factor, block, overwrite_a=True)[0]
    return r_factor


def cross_product(blocks: Iterable[Floats], width: int) -> Floats:
    """The cross-product of blocks with `width` columns. Those of several parts add up."""
    total = np.zeros((width, width))
    for block in blocks:
        if width > _NARROW:
            total += block.T @ block
        else:
            total += (block.T[:, None, None] @ block.T[:, :, None])[..., 0, 0]
    return total


def cholesky_r_factor(product: Floats) -> Floats | None:
    """The R factor of a cross-product, or None if too many digits were lost in forming it."""
    norms = np.sqrt(product.diagonal())
    if not ((norms > _SMALLEST_NORM) & (norms < np.inf)).all():
        return None
    scaled = product / norms / norms[:, None]
    r_factor, failed = lapack.dpotrf(scaled)
    if failed or lapack.dpocon(r_factor, 1.0)[0] * SAFE_CONDITION < 1:
        return None
    return np.asarray(r_factor * norms)


@dataclass(frozen=True)
class RFactor:
    """The R factor of some rows. Those of separate rows merge by `+`."""

    values: Floats

    def __add__(self, other: RFactor) -> RFactor:
        return RFactor(qr_update([self.values, other.values], len(self.values)))
