"""The decorators that mark kernels. Importing this imports Numba.

Python reaches kernels only through `native.loader.load_kernels`, which seldom needs this module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they do without reference counts (`_nrt`), which would cost more
# than a short loop. They do without Numba's wrappers too: `native.wrapper` writes those.
OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_rewrites": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
ENTRY_SIGNATURE = "entry_signature"


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call, and that allocates nothing."""
    return cast(Function, numba.njit(function, **OPTIONS))


def inlined(function: Function) -> Function:
    """Compile a small `kernel` into its callers' loops, with fused multiply-adds."""
    options = {"fastmath": {"contract"}, "forceinline": True}
    return cast(Function, numba.njit(function, **options, **OPTIONS))


def pasted(function: Function) -> Function:
    """Paste a `kernel` with one caller into it: each level of calls is optimised all over again."""
    return cast(Function, numba.njit(function, inline="always"))


def shared(function: Function) -> Function:
    """Let kernels call a function that Python calls too."""
    return cast(Function, register_jitable(function))


def summing_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered and fused, so that they vectorise."""
    flags = {"reassoc", "contract"}
    return cast(Function, numba.njit(function, fastmath=flags, **OPTIONS))


def entry(signature: Any) -> Callable[[Function], Function]:
    """Mark a kernel that Python calls, without the GIL, with this one Numba signature.

    It takes arrays, numbers and tuples of them, and returns a number or nothing.
    """

    def mark(function: Function) -> Function:
        setattr(function, ENTRY_SIGNATURE, signature)
        return function

    return mark
