"""Run pieces of work on threads, with progress when it takes long."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from formulamodels.arrays import quiet

Piece = TypeVar("Piece")
Result = TypeVar("Result")

SECONDS_BEFORE_PROGRESS = 2.0
_POOL_NAME = "formulamodels"
_ONE_BAR = threading.Lock()  # a notebook cannot draw a bar within a bar


def thread_count() -> int:
    """The cores this process may use, or `NUMBA_NUM_THREADS` if that is set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("NUMBA_NUM_THREADS") or cores or 1))


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits its parent's pool but not the threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME)


def thread_map(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], label: str | None = None
) -> Iterator[Result]:
    """Yield `work(piece)` for each piece, in order.

    `work` should release the GIL and return within a fraction of a second: Ctrl-C cancels the
    pieces that have not begun. With a `label`, long work shows its progress.
    """
    threads = thread_count() if len(pieces) > 1 else 1
    # A worker that waited for its own pool would wait for ever.
    alone = threads == 1 or threading.current_thread().name.startswith(_POOL_NAME)
    alone = alone or not threading.main_thread().is_alive()  # Python has shut the pools down
    results = map(work, pieces) if alone else _pool(threads, os.getpid()).map(quiet(work), pieces)
    return results if label is None else with_progress(results, len(pieces), label)


def with_progress(items: Iterable[Result], total: int | None, label: str) -> Iterator[Result]:
    """Yield the items, with a bar in a terminal or notebook once two seconds have passed."""
    remaining, began = iter(items), time.monotonic()
    for done, item in enumerate(remaining, start=1):
        yield item
        if time.monotonic() - began > SECONDS_BEFORE_PROGRESS and _ONE_BAR.acquire(blocking=False):
            from tqdm import tqdm

            watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
            bar = tqdm(remaining, label, total, leave=False, initial=done, disable=not watched)
            try:
                yield from bar
            finally:
                _ONE_BAR.release()
