"""How often a fit with no start gives the parameters that the equation's author meant.

python -m benchmarks.equations [textbook] [fresh] [first seed] [last seed]

Each equation is simulated at its true values, and fitted both from those and with no start. The
two fits agree if every estimate does, up to an exchange of like terms.
"""

import itertools
import json
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.timing import show
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
from tests.support import shared

SPACINGS = {
    "linspace": lambda low, high, count: np.linspace(low, high, int(count)),
    "geomspace": lambda low, high, count: np.geomspace(low, high, int(count)),
    "values": lambda *values: np.array(values, float),
}


def fresh():
    """Equations from other fields than the textbook set's, model-written from memory."""
    return json.loads(Path(__file__).with_suffix(".json").read_text())


def simulate(equation, seed):
    """A table from the true values, in which the columns of the design are crossed."""
    axes = [
        SPACINGS[kind](*numbers)
        for spacing in equation["design"].values()
        for kind, numbers in spacing.items()
    ]
    rows = list(itertools.product(*axes)) * equation.get("repeat", 1)
    data = pd.DataFrame(rows, columns=list(equation["design"]))
    values = {"pi": np.pi} | {name: data[name].to_numpy() for name in data}
    right = expand(parse_expression(equation["formula"].partition("~")[2]))
    with np.errstate(all="ignore"):
        mean = value_of(right, values | equation["truth"] | equation.get("fixed", {}))
    random = np.random.default_rng([seed, *equation["name"].encode()])
    return data.assign(y=mean + equation["noise"] * mean.std() * random.standard_normal(len(mean)))


def agrees(coef, expected, exchange):
    """Whether the estimates are those of the `expected` fit, in some order of the like terms."""
    tolerance = 1e-3 * expected.coef.abs() + 0.01 * expected.stderr.fillna(0)
    for order in itertools.permutations(exchange):
        names = dict(zip(itertools.chain(*order), itertools.chain(*exchange), strict=True))
        if ((coef.rename(names)[tolerance.index] - expected.coef).abs() <= tolerance).all():
            return True
    return False


def verdict(equation, seed):
    """How the fit with no start ends, and its time. None where the true values give no optimum."""
    formula, data, fixed = equation["formula"], simulate(equation, seed), equation.get("fixed")
    options = {"fixed": fixed, "parameters": list(equation["truth"])}
    try:
        expected = fm.nls(formula, data, equation["truth"], search=False, **options)
    except fm.FitError:
        return None
    began = time.perf_counter()
    try:
        fit = fm.nls(formula, data, **options)
    except fm.FitError:
        return "refused", time.perf_counter() - began
    seconds, exchange = time.perf_counter() - began, equation["exchange"]
    if agrees(fit.coef, expected, exchange):
        return "meant", seconds
    others = fit.alternatives.drop(columns="rss").iterrows()
    is_listed = any(agrees(row, expected, exchange) for _, row in others)
    return "in alternatives" if is_listed else "missed", seconds


def report(title, equations, seeds):
    counts, times = Counter(), []
    for equation, seed in itertools.product(equations, seeds):
        if ending := verdict(equation, seed):
            counts[ending[0]] += 1
            times.append(ending[1])
            if ending[0] != "meant":
                print(f"  {equation['name']}, seed {seed}: {ending[0]}", file=sys.stderr)
    print(
        f"| {len(equations)} {title} | {counts['meant']} of {len(times)} "
        f"({counts['meant'] / len(times):.1%}) | {counts['in alternatives']} | "
        f"{counts['missed'] + counts['refused']} | {show(np.median(times))} |"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    words = [word for word in sys.argv[1:] if not word.isdigit()]
    seeds = range(*[int(word) for word in sys.argv[1:] if word.isdigit()] or (100, 105))
    sets = {"textbook": lambda: shared("equations.json"), "fresh": fresh}
    print("| Equations | Gave the parameters meant | Listed them | Did not | Median time |")
    for word in words or sets:
        report(f"{word} equations", sets[word](), seeds)
