"""Sums of rows by group."""

import numpy as np
from scipy import sparse

from formulamodels.arrays import Floats, Ints


def group_sums(rows: Floats, codes: Ints, count: int) -> Floats:
    """For each of `count` groups, the sum of the rows that have its code."""
    size = len(codes)
    indicators = sparse.csc_array((np.ones(size), codes, np.arange(size + 1)), (count, size))
    return np.asarray(indicators @ rows)
