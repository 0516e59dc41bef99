"""Fits from threads and other processes, and the compiled code's cache."""

import gc
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.data.partitions import sealed
from formulamodels.native.loader import load_kernels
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
    """Starts a process that calls a tiny kernel of its own, and says if it imported Numba."""
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny" / "__init__.py").touch()
    (tmp_path / "tiny" / "twice.py").write_text(
        "from formulamodels.jit import entry\n"
        "@entry('float64(float64[::1])')\n"
        "def twice(x): return 2 * x[0]\n"
    )

    def start(before="", path=tmp_path, folders=(tmp_path / "cache",)):
        program = f"""
            import pathlib, sys, numpy
            from formulamodels.native import loader
            loader._folders = lambda: list(map(pathlib.Path, {list(map(str, folders))}))
            sys.path.insert(0, {str(path)!r})
            {before}
            twice = loader.load_kernels("tiny.twice").twice
            print(twice(numpy.array([21.0])), "numba" in sys.modules)
        """
        return python(program)

    return start


def test_processes_compile_at_once_and_later_ones_need_no_numba(doubling):
    outputs, errors = zip(*[child.communicate() for child in [doubling(), doubling()]], strict=True)
    assert [output.split()[0] for output in outputs] == ["42.0", "42.0"]
    assert "compiling" in "".join(errors)
    assert doubling().communicate() == ("42.0 False\n", "")


def test_a_cache_that_cannot_be_written_is_still_read(doubling, tmp_path):
    nowhere = Path(os.devnull, "cache")
    assert doubling("sys.stderr = None", folders=[nowhere]).communicate() == ("42.0 True\n", "")
    doubling().communicate()
    assert doubling(folders=[nowhere, tmp_path / "cache"]).communicate()[0] == "42.0 False\n"


def test_a_truncated_cache_file_is_made_again(doubling, tmp_path):
    doubling().communicate()
    (saved,) = (tmp_path / "cache").iterdir()
    saved.write_bytes(saved.read_bytes()[:-100])
    assert doubling().communicate()[0] == "42.0 True\n"


def test_kernels_in_a_zip_archive_follow_their_source(doubling, tmp_path):
    source = tmp_path / "tiny" / "twice.py"
    for factor in (2, 3):
        source.write_text(source.read_text().replace("2 *", f"{factor} *"))
        archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "tiny")
        assert doubling(path=archive).communicate()[0] == f"{21.0 * factor} True\n"


def test_a_kernel_refuses_arrays_of_another_type():
    merge = load_kernels("formulamodels.nonlinear.kernels.entries").merge
    good = [np.zeros((1, 2, 2)), np.zeros((1, 1), np.int64), np.zeros((2, 2)), np.zeros(2)]
    assert merge(*good) is None
    read_only = np.zeros(2)
    read_only.flags.writeable = False
    for bad in [np.zeros(2, np.int64), np.zeros((2, 1)), np.zeros(4)[::2], read_only, [0.0, 0.0]]:
        with pytest.raises((TypeError, ValueError)):
            merge(*good[:3], bad)
    with pytest.raises(TypeError, match="a tuple of 4"):
        merge(*good[:3])


def test_fits_run_without_numba_and_in_a_thread_that_outlives_the_main_one():
    fm.nls("y ~ a*exp(-k*t)", decay())
    fm.lasso("mpg ~ .", fm.datasets.load("mtcars"))
    output = python("""
        import sys, threading, formulamodels as fm
        def late():
            threading.main_thread().join()
            fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
            print(fm.lasso("mpg ~ .", fm.datasets.load("mtcars")).nobs, "numba" in sys.modules)
        threading.Thread(target=late).start()
    """).communicate()
    assert output == ("32 False\n", "")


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
