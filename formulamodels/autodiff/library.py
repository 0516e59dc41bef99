"""The addresses at which kernels call NumPy's and SciPy's functions.

A ufunc has a compiled loop for each set of types, and all loops have one C signature. Kernels get
the addresses as an argument, and so can be cached from one process to the next.
"""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.formula.functions import FUNCTIONS

# The rows of the table: each function's name, and whether the loop is for complex values.
ENTRIES = [(name, is_complex) for name in FUNCTIONS for is_complex in (False, True)]
ROWS = {entry: row for row, entry in enumerate(ENTRIES)}


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's public C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("nin_nout_nargs_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
    )


@functools.cache
def address_table() -> Ints:
    """For each of `ENTRIES`: the addresses of its loop and data, and its number of arguments."""
    table = np.zeros((len(ENTRIES), 3), dtype=np.int64)
    for row, (name, is_complex) in enumerate(ENTRIES):
        function = FUNCTIONS[name]
        if function.ufunc is not None and function.has_loop(is_complex):
            loops = _Ufunc.from_address(id(function.ufunc))
            place = function.ufunc.types.index(function.loop_types(is_complex))
            data = loops.data[place] if loops.data else 0
            table[row] = loops.functions[place], data, len(function.arguments)
    return table
