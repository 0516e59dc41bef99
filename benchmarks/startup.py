"""From a new process to the first printed summary."""

import subprocess
import sys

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


def seconds(program):
    def run():
        subprocess.run([sys.executable, "-c", TABLE + program], check=True, capture_output=True)

    run()
    return best_time(run, budget=4)


def rows(words=()):
    linear = seconds(OURS.format("lm('y ~ t', d)"))
    yield Row("New process to `lm` summary", linear, "statsmodels", seconds(STATSMODELS), 1.3)
    nonlinear = seconds(OURS.format("nls('y ~ a*exp(-k*t)', d, {'a': 8, 'k': 0.3})"))
    yield Row("New process to `nls` summary", nonlinear, "lmfit", seconds(LMFIT), 0.8)


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
