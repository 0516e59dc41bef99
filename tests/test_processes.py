"""Fits from threads and other processes, and the compiled code's cache."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.data.partitions import sealed
from tests.support import decay


def python(program, **options):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def fit_everything(seed=0):
    """Fits that are large enough to use our own threads."""
    random = np.random.default_rng(seed)
    t, z = random.uniform(0, 5, (2, 100_000))
    data = {"t": t, "z": z, "y": 10 * np.exp(-0.5 * t) + random.normal(0, 0.3, len(t))}
    fits = [fm.nls("y ~ a*exp(-k*t)", data), fm.lm("y ~ t*z", data), fm.lasso("y ~ t*z", data)]
    return np.concatenate([fit.coef for fit in fits])


def test_the_users_own_threads():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit_everything, range(4)))
    np.testing.assert_allclose(together, [fit_everything(seed) for seed in range(4)], 1e-10, 1e-13)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_child_processes(method):
    here = fit_everything()
    with multiprocessing.get_context(method).Pool(1) as pool:
        there = pool.apply_async(fit_everything).get(timeout=120)
    np.testing.assert_allclose(there, here, rtol=1e-10)


def test_heavy_libraries_load_only_when_needed():
    output, errors = python("""
        import sys, formulamodels as fm
        cars = fm.datasets.load("cars")
        str(fm.lm("dist ~ speed", cars).summary()), str(fm.ridge("dist ~ speed", cars).summary())
        print({"numba", "matplotlib", "sympy", "dask", "scipy.stats"} & set(sys.modules))
    """).communicate()
    assert (output, errors) == ("set()\n", "")


@pytest.fixture
def doubling(tmp_path):
    """Starts a process that calls a tiny kernel of its own, where no other cache can be written."""
    (tmp_path / "twice.py").write_text(
        "from formulamodels.jit import entry\n@entry('int64(int64)')\ndef twice(x): return 2 * x\n"
    )
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull) | {"NUMBA_CACHE_DIR": ""}
    program = "from twice import twice; print(twice(21))"
    return lambda: python(program, cwd=tmp_path, env=os.environ | nowhere)


def test_processes_compile_at_once_and_say_so_once(doubling):
    outputs, errors = zip(*[child.communicate() for child in [doubling(), doubling()]], strict=True)
    assert outputs == ("42\n", "42\n")
    assert "compiling" in "".join(errors)
    assert doubling().communicate() == ("42\n", "")


def test_no_cache_can_be_written(doubling, tmp_path):
    (tmp_path / "__pycache__").touch()
    assert doubling().communicate()[0] == "42\n"


def test_many_formulas_do_not_fill_memory():
    data, held = decay(), []
    tracemalloc.start()
    for first in (0, 400, 800):
        for j in range(first, first + 400):
            fm.nls(f"y ~ a*exp(-k*t) + {j}e-9", data, {"a": 10, "k": 0.5})
            fm.lm(f"y ~ I(t + {j})", data)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < held[0] / 20


def test_arrays_reach_dask_workers_whole_and_not_as_views_of_a_message():
    knots, loose = np.arange(5.0), []
    message = pickle.dumps(sealed(lambda: knots), protocol=5, buffer_callback=loose.append)
    arrived = pickle.loads(message, buffers=loose)()
    assert not loose
    assert arrived.flags.carray
    assert arrived.tolist() == knots.tolist()
