"""Fold blocks of rows into one small upper triangle R, with R'R the rows' cross-product."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats

# The cross-product loses as many digits as its condition number has, so this leaves eleven.
SAFE_CONDITION = 1e5
_NARROW = 6  # up to here BLAS takes each pair's dot product sooner than all at once
_PANEL = 32  # columns that LAPACK reflects at a time


def qr_update(blocks: Iterable[Floats], width: int) -> Floats:
    """Reduce blocks with `width` columns to a square triangle. Triangles are blocks too."""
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
    """The triangle of a cross-product, or None if too many digits were lost in forming it."""
    norms = np.sqrt(product.diagonal())
    if not ((norms > 1e-140) & (norms < np.inf)).all():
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
