"""How kernels are compiled: once, on first use, into a cache on disk."""

from __future__ import annotations

import functools
import inspect
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Inner kernels allocate nothing, so they do without reference counts (`_nrt`), which would cost
# more than a short loop, and without the wrappers that let Python call them.
_INNER = {"_nrt": False, "no_rewrites": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call, and that allocates nothing."""
    return cast(Function, numba.njit(function, error_model="numpy", **_INNER))


def inlined(function: Function) -> Function:
    """Compile a small `kernel` into its callers' loops, with fused multiply-adds."""
    options = {"fastmath": {"contract"}, "forceinline": True}
    return cast(Function, numba.njit(function, error_model="numpy", **options, **_INNER))


def pasted(function: Function) -> Function:
    """Paste a `kernel` with one caller into it: each level of calls is optimised all over again."""
    return cast(Function, numba.njit(function, inline="always"))


def shared(function: Function) -> Function:
    """Let kernels call a function that Python calls too."""
    return cast(Function, register_jitable(function))


def summing_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered and fused, so that they vectorise."""
    flags = {"reassoc", "contract"}
    return cast(Function, numba.njit(function, error_model="numpy", fastmath=flags, **_INNER))


def entry(signature: Any) -> Callable[[Function], Function]:
    """Make a kernel callable from Python, without the GIL, for this one Numba signature."""

    def decorate(function: Function) -> Function:
        compiled = functools.cache(lambda: _compile(function, signature))

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return compiled()(*arguments)

        return cast(Function, call)

    return decorate


def _compile(function: Callable[..., Any], signature: Any) -> Any:
    # Numba names its cache file after the function and does not notice edits to a callee in
    # another file. So the name carries a checksum of every file that it may call: those beside
    # its own, the kernels of the packages above it, and the opcodes that are compiled in.
    file = Path(inspect.getfile(function))
    folders = {file.parent, *(package / "kernels" for package in file.parents[1:3])}
    sources = sorted(source for folder in folders for source in folder.glob("*.py"))
    sources += Path(__file__).parent.glob("autodiff/instructions.py")
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ = f"{function.__name__}_{checksum:08x}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with event.install_listener("numba:compile", _Announcer()):
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):  # no folder can be written: each process compiles anew
            return numba.njit(signature, **options)(function)


@functools.cache
def _announce() -> None:
    print("formulamodels: compiling its solver, once only (some seconds)...", file=sys.stderr)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Numba calls this when it compiles, and not when it loads from its cache."""

    def on_start(self, _: object) -> None:
        _announce()

    def on_end(self, _: object) -> None:
        pass
