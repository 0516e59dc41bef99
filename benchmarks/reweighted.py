"""Whether we fit, with no start, what gnls and nlrob fit from the true values. It times nothing.

`python -m benchmarks.reweighted [TABLES]` simulates so many tables of each kind.
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import formulamodels as fm

SCRIPT = Path(__file__).parents[1] / "tests" / "reference" / "reweighted.R"
OPTIONS = {
    "proportional": {"weights": fm.var_power(power=1)},
    "power": {"weights": fm.var_power()},
    "huber": {"loss": "huber"},
    "bisquare": {"loss": "bisquare"},
}
ALIKE = 3  # standard errors: nlrob's bisquare has another scale, and gnls stops early

if __name__ == "__main__":
    command = ["Rscript", SCRIPT, *(sys.argv[1:] or ["60"])]
    print("| Curve | Errors | R fits | Of those, we fit | With like estimates |")
    for case in json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout):
        draws, alike = [draw for draw in case["draws"] if draw["coef"]], []
        for draw in draws:
            with contextlib.suppress(fm.Error):
                data = {"x": case["x"], "y": draw["y"]}
                fit = fm.nls(case["formula"], data, **OPTIONS[case["errors"]])
                gaps = (fit.coef[list(case["truth"])] - draw["coef"]) / fit.stderr
                alike.append(bool((gaps.abs() < ALIKE).all()))
        cells = [case["curve"], case["errors"], len(draws), len(alike), sum(alike)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
