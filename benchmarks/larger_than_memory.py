"""Fits to a Parquet table of 100 million rows, on workers with 700 MB each.

The yardstick is the time that Dask takes to read and sum the same columns, so a target of 0.5x
means within twice that time. Words on the command line: a number of millions of rows, the models
to time (all by default), and `one` or `two` for that many workers alone.
"""

import functools
import re
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin

import formulamodels as fm
from benchmarks.timing import Row

FILE_ROWS = 1_000_000
MEMORY = "700MB"
# The call, its columns, the true coefficients, and how many times the yardstick it may take.
MODELS = {
    "lm": (functools.partial(fm.lm, "y ~ x1 + x2 + x3"), ["y", "x1", "x2", "x3"], [1, 2, -1, 0], 2),
    "factor": (
        functools.partial(fm.lm, "y ~ x1 + x2 + g"),
        ["y", "x1", "x2", "g"],
        [1, 2, -1, 0, 0, 0, 0],
        2,
    ),
    "nls": (functools.partial(fm.nls, "v ~ a*exp(-k*t) + c"), ["v", "t"], [8, 0.7, 2], 6),
}


def write_file(folder, number):
    random = np.random.default_rng(number)
    x1, x2, x3, noise = random.standard_normal((4, FILE_ROWS))
    t = random.uniform(0, 5, FILE_ROWS)
    g = pd.Categorical.from_codes(random.integers(5, size=FILE_ROWS), list("abcde"))
    columns = {"x1": x1, "x2": x2, "x3": x3, "g": g, "y": 1 + 2 * x1 - x2 + noise}
    columns |= {"t": t, "v": 8 * np.exp(-0.7 * t) + 2 + noise / 2}
    pd.DataFrame(columns).to_parquet(Path(folder, f"{number}.parquet"), use_dictionary=["g"])


class PassCounter(SchedulerPlugin):
    name, count = "passes", 0

    def update_graph(self, scheduler, **details):
        self.count += 1


def passes(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["passes"].count)


def peak_megabytes():
    """The process's greatest resident memory since the last call, as Linux records it."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(peak[1]) * 1024 / 1e6


def read_and_sum(frame, columns):
    """NumPy's sums, since `frame.sum()` copies each partition and is the slower yardstick."""

    def sums(part):
        return [(part[c].cat.codes if c == "g" else part[c]).to_numpy().sum() for c in part]

    parts = map(dask.delayed(sums), frame[columns].to_delayed())
    return dask.delayed(np.sum)(list(parts), axis=0).compute()


def timed(call):
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def measure(folder, workers, names):
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    options |= {"n_workers": workers, "threads_per_worker": 1, "memory_limit": MEMORY}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        client.register_plugin(PassCounter())
        frame = dd.read_parquet(folder)
        for name in names:
            fit, columns, truth, allowed = MODELS[name]
            few = frame.partitions[: 2 * workers]
            fit(few), read_and_sum(few, columns)  # the workers' imports are a one-time cost
            client.run(peak_megabytes)
            theirs, _ = timed(functools.partial(read_and_sum, frame, columns))
            before, their_peak = passes(client), max(client.run(peak_megabytes).values())
            ours, result = timed(functools.partial(fit, frame))
            assert (abs(result.coef - truth) < 5 * result.stderr).all()
            peak = max(client.run(peak_megabytes).values())
            task = (
                f"{result.formula}, {result.nobs:,} rows on Dask (workers: {workers}, "
                f"passes: {passes(client) - before}, peak of a worker: {peak:.0f} MB)"
            )
            peer = f"Dask, read and sum (peak: {their_peak:.0f} MB)"
            yield Row(task, ours, peer, theirs, round(1 / allowed, 2))


def rows(words=()):
    files = next((int(word) for word in words if word.isdigit()), 100)
    names = [name for name in MODELS if name in words] or list(MODELS)
    counts = [count for count, word in [(2, "two"), (1, "one")] if word in words] or [2, 1]
    with tempfile.TemporaryDirectory() as folder:
        dask.compute([dask.delayed(write_file)(folder, number) for number in range(files)])
        for workers in counts:
            yield from measure(folder, workers, names)


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
