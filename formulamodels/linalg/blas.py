"""Share the cores between our threads and those of BLAS.

Folds and blocks are quickest side by side, each with one BLAS thread. But BLAS has one setting for
the whole process. If another thread entered `threadpool_limits` while we held it at 1, that thread
would later restore our 1 for good. So we change the setting only where no other thread can be
running the user's code. Elsewhere the pieces take turns, and BLAS's own threads share each one.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from formulamodels.parallel import Piece, Result, thread_map, with_progress

_HARMLESS_THREADS = ("formulamodels", "tqdm")  # the names of our pool and our progress bar


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _is_limited() -> bool:
    return all(blas.num_threads == 1 for blas in _libraries().lib_controllers)


def _may_run_users_code(thread: threading.Thread) -> bool:
    serves_notebook = thread.daemon and "ipykernel" in sys.modules
    return not (serves_notebook or thread.name.startswith(_HARMLESS_THREADS))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS on the calling thread alone until the block ends, if that is safe."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    if any(map(_may_run_users_code, others)) or _is_limited():
        yield
        return
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        # From version 3.8, threadpoolctl ignores all threads but the first that set a limit.
        for blas in _libraries().lib_controllers:
            if hasattr(blas, "clear_controlling_thread"):
                blas.clear_controlling_thread()


def blas_map(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], label: str | None = None
) -> Iterator[Result]:
    """As `thread_map`, for work that is mostly BLAS. Nested threads made it 8 times slower."""
    if len(pieces) < 2 or _is_limited():
        return thread_map(work, pieces, label)
    results = map(work, pieces)
    return results if label is None else with_progress(results, len(pieces), label)
