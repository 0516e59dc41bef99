"""Fold blocks of rows into one small upper triangle R, with R'R the rows' cross-product."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from formulamodels.arrays import Floats


def fold(blocks: Iterable[Floats], width: int) -> Floats:
    """Reduce blocks with `width` columns to a square triangle. Triangles are blocks too."""
    triangle = np.zeros((width, width))
    for block in blocks:
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return triangle
