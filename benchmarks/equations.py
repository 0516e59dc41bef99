"""How often a fit with no start gives the parameters that the equation's author meant.

python -m benchmarks.equations [textbook] [fresh] [groups] [first seed] [last seed]

Each equation is simulated at its true values, and fitted both from those and with no start. The
two fits agree if every estimate does, up to an exchange of like terms. With `groups`, the seeds'
tables are fitted in one call of `nls_by`.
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


def expected_fit(equation, data):
    """The fit from the true values, or None if they lead to no optimum."""
    try:
        return fm.nls(
            equation["formula"], data, equation["truth"], search=False, **options(equation)
        )
    except fm.FitError:
        return None


def options(equation):
    return {"fixed": equation.get("fixed"), "parameters": list(equation["truth"])}


def judged(fit, expected, exchange):
    if agrees(fit.coef, expected, exchange):
        return "meant"
    others = fit.alternatives.drop(columns="rss").iterrows()
    is_listed = any(agrees(row, expected, exchange) for _, row in others)
    return "in alternatives" if is_listed else "missed"


def verdict(equation, seed):
    """How the fit with no start ends, and its time. None where the true values give no optimum."""
    data = simulate(equation, seed)
    if (expected := expected_fit(equation, data)) is None:
        return None
    began = time.perf_counter()
    try:
        fit = fm.nls(equation["formula"], data, **options(equation))
    except fm.FitError:
        return "refused", time.perf_counter() - began
    seconds = time.perf_counter() - began
    return judged(fit, expected, equation["exchange"]), seconds


def one_by_one(equation, seeds):
    return {seed: verdict(equation, seed) for seed in seeds}


def as_groups(equation, seeds):
    """The same verdicts, where each seed's table is a group."""
    tables = {seed: simulate(equation, seed).assign(seed=seed) for seed in seeds}
    data, began = pd.concat(tables.values()), time.perf_counter()
    fits = fm.nls_by(equation["formula"], data, "seed", **options(equation))
    seconds, endings = (time.perf_counter() - began) / len(seeds), {}
    for seed, table in tables.items():
        if (expected := expected_fit(equation, table)) is not None:
            ending = (
                judged(fits[seed], expected, equation["exchange"]) if seed in fits else "refused"
            )
            endings[seed] = ending, seconds
    return endings


def report(title, equations, seeds, fitted=one_by_one):
    counts, times = Counter(), []
    for equation in equations:
        for seed, ending in fitted(equation, seeds).items():
            if ending:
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
    for word in [word for word in words if word in sets] or sets:
        fitted = as_groups if "groups" in words else one_by_one
        report(f"{word} equations", sets[word](), seeds, fitted)
