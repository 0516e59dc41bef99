"""Keep BLAS's threads from fighting ours for the same cores."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[Any]:
    """Run BLAS on the calling thread alone, until the block ends."""
    # One that another thread's fit has limited is left alone, or we would restore that limit.
    busy = [blas.filepath for blas in _libraries().lib_controllers if blas.num_threads > 1]
    limited: AbstractContextManager[Any] = _libraries().select(filepath=busy).limit(limits=1)
    return limited
