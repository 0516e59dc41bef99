"""From a new process to the first printed summary.

`python -m benchmarks.startup wheel` installs the package anew, and times the very first fits.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Row, best_time

TABLE = """
import pandas as pd
d = pd.DataFrame({"t": [0, 1, 2, 3, 4, 5], "y": [10.1, 6.0, 3.8, 2.1, 1.4, 0.8]})
"""
STATSMODELS = "import statsmodels.formula.api as smf; print(smf.ols('y ~ t', d).fit().summary())"
LMFIT = """
import lmfit, numpy as np
model = lmfit.Model(lambda t, a, k: a * np.exp(-k * t))
print(model.fit(d.y, t=d.t, a=8, k=0.3).fit_report())
"""
OURS = "import formulamodels as fm; print(fm.{}.summary())"
FIRST_FITS = {
    "`nls`": "nls('y ~ a*exp(-k*t)', d)",
    "lasso": "lasso('y ~ poly(t, 2)', d, folds=3)",
    "ODE": "nls(\"A' = -k*A; A(0) = a; y ~ A\", d, time='t')",
}


def seconds(program):
    def run():
        subprocess.run([sys.executable, "-c", TABLE + program], check=True, capture_output=True)

    run()
    return best_time(run, budget=4)


def rows(words=()):
    linear = seconds(OURS.format("lm('y ~ t', d)"))
    yield Row("New process to `lm` summary", linear, "statsmodels", seconds(STATSMODELS), 2)
    nonlinear = seconds(OURS.format("nls('y ~ a*exp(-k*t)', d, {'a': 8, 'k': 0.3})"))
    yield Row("New process to `nls` summary", nonlinear, "lmfit", seconds(LMFIT), 1.3)


def after_installing():
    """Each fit starts with no saved machine code, and must not import Numba."""
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*install, Path(__file__).parents[1]], check=True)
        for number, (name, call) in enumerate(FIRST_FITS.items()):
            program = f"{TABLE}{OURS.format(call)}; import sys; assert 'numba' not in sys.modules"
            cache = os.path.join(folder, f"cache{number}")
            empty = os.environ | {"NUMBA_CACHE_DIR": cache, "XDG_CACHE_HOME": cache}
            began = time.perf_counter()
            command = [sys.executable, "-c", program]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder, env=empty)
            yield Row(f"First {name} summary after installing", time.perf_counter() - began)


if __name__ == "__main__":
    for row in after_installing() if "wheel" in sys.argv else rows():
        print(row, flush=True)
