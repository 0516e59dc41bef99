"""Every public function and result member, on a small table, a large one and one ten times that.

python -m benchmarks.growth [WORD ...] runs the calls that have any of the words in their name.
"""

import pickle
import sys
import tempfile
import tracemalloc
import warnings
from functools import cached_property

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.timing import best_time, show

SIZES = (100, 30_000, 300_000)
CURVE, PLANE, START = "y ~ a*exp(-k*x)", "y ~ x + z + g", {"a": 9, "k": 0.4}


class Case:
    """A table, and fits to it."""

    def __init__(self, rows):
        random = np.random.default_rng(0)
        x = random.choice(np.linspace(0.2, 5, 10), rows)
        y = 10 * np.exp(-0.5 * x + random.normal(0, 0.03, rows))
        g = pd.Categorical.from_codes(np.arange(rows) % 4, list("abcd"))
        columns = {
            "x": x,
            "z": random.integers(7, size=rows),
            "g": g,
            "well": np.arange(rows) // 25,
            "y": y,
        }
        self.d = pd.DataFrame(columns)

    nls = cached_property(lambda self: fm.nls(CURVE, self.d, START))
    lm = cached_property(lambda self: fm.lm(PLANE, self.d))
    line = cached_property(lambda self: fm.lm("y ~ x", self.d))
    ridge = cached_property(lambda self: fm.ridge(PLANE, self.d))
    lasso = cached_property(lambda self: fm.lasso(PLANE, self.d))
    nls_by = cached_property(lambda self: fm.nls_by(CURVE, self.d, "well", START))
    boxcox = cached_property(lambda self: fm.boxcox(PLANE, self.d))


def drawn(plot):
    figure = getattr(plot, "figure", plot)
    figure.canvas.draw()
    plt.close(figure)


def saved_and_loaded(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(f"{folder}/fit.json")
        fm.load(f"{folder}/fit.json")


VARIANCE_MODELS = {
    "var_model": fm.var_model("~ x"),
    "var_replicates": fm.var_replicates("x"),
    "var_ident": fm.var_ident("g"),
    "var_power": fm.var_power(),
    "var_const_power": fm.var_const_power(),
    "var_exp": fm.var_exp("x"),
}
REWEIGHTINGS = {name: {"weights": model} for name, model in VARIANCE_MODELS.items()}
REWEIGHTINGS |= {loss: {"loss": loss} for loss in ("huber", "bisquare")}
FUNCTIONS = {
    "nls": lambda c: fm.nls(CURVE, c.d, START),
    "nls, no start": lambda c: fm.nls(CURVE, c.d),
    "nls, by group": lambda c: fm.nls("y ~ a[g]*exp(-k*x)", c.d, START),
    "nls, cor_ar1": lambda c: fm.nls(CURVE, c.d, START, correlation=fm.cor_ar1()),
    **{f"nls, {n}": lambda c, o=o: fm.nls(CURVE, c.d, START, **o) for n, o in REWEIGHTINGS.items()},
    "nls_by": lambda c: fm.nls_by(CURVE, c.d, "well", START),
    "lm": lambda c: fm.lm(PLANE, c.d),
    **{
        f"lm, {n}": lambda c, o=o: fm.lm("y ~ poly(x, 3)", c.d, **o)
        for n, o in REWEIGHTINGS.items()
    },
    "wls": lambda c: fm.wls(PLANE, c.d, "x"),
    "gls, cor_ar1": lambda c: fm.gls(PLANE, c.d, correlation=fm.cor_ar1()),
    "ridge": lambda c: fm.ridge(PLANE, c.d),
    "lasso": lambda c: fm.lasso(PLANE, c.d),
    "elastic_net": lambda c: fm.elastic_net(PLANE, c.d),
    "bridge": lambda c: fm.bridge(PLANE, c.d, 0.5),
    "nls, submodels": lambda c: fm.nls(CURVE, c.d, submodels={"a": "~ g + z"}),
    "nls, two responses": lambda c: fm.nls(f"{CURVE}; z ~ b + k*x", c.d),
    "nls, family": lambda c: fm.nls(CURVE, c.d, family="gamma"),
    "nls, errors in x": lambda c: fm.nls(CURVE, c.d, weights_x={"x": 10}),
    "nls, ODE": lambda c: fm.nls("A' = -k*A; A(0) = a; y ~ A", c.d, time="x"),
    "glm": lambda c: fm.glm("z ~ x + g", c.d, "poisson"),
    "lme": lambda c: fm.lme("y ~ x + (1 | well)", c.d),
    "nlme": lambda c: fm.nlme(CURVE, c.d, "a | well"),
    "step": lambda c: fm.step(c.lm),
    "table": lambda c: fm.table(c.line, c.lm),
    "anova, type 2": lambda c: fm.anova(c.lm, type=2),
    "anova, two fits": lambda c: fm.anova(c.line, c.lm),
    "compare": lambda c: fm.compare(c.lm, c.nls),
    "boxcox": lambda c: fm.boxcox(PLANE, c.d),
    "select_degree": lambda c: fm.select_degree("y ~ x + z", c.d),
    "model_matrix": lambda c: fm.model_matrix(PLANE, c.d),
    "linearize, estimate": lambda c: fm.linearize(CURVE, variables=["x"]).estimate(c.d),
    "stabilize": lambda c: fm.stabilize("mu*(1 - mu)"),
    "jacobian": lambda c: fm.jacobian(CURVE, ["a", "k"]),
    "datasets.load": lambda c: fm.datasets.load("trees"),
}
ATTRIBUTES = ["coef", "stderr", "vcov", "fitted", "residuals", "r2", "aic", "path", "cv"]
METHODS = ["tidy", "glance", "augment", "confint", "with_vcov", "lack_of_fit", "curvature", "vif"]
METHODS += ["equation", "update", "bias", "mse"]
METHODS += ["components", "influence", "dfbetas", "check", "drop1", "cv_error", "profile"]
MEMBERS = {
    **{name: lambda fit, c, name=name: getattr(fit, name) for name in ATTRIBUTES},
    **{name: lambda fit, c, name=name: getattr(fit, name)() for name in METHODS},
    "summary": lambda fit, c: str(fit.summary()),
    "predict": lambda fit, c: fit.predict(c.d),
    "test": lambda fit, c: fit.test(f"{fit.coef.index[1]} = 1"),
    "derive": lambda fit, c: fit.derive("1/x" if fit is c.lm else "1/k"),
    "bootstrap": lambda fit, c: fit.bootstrap(20),
    "inverse_predict": lambda fit, c: fit.inverse_predict(
        5, "x", at={"z": 0, "g": "a"} if fit is c.lm else None
    ),
    "test_error": lambda fit, c: fit.test_error(c.d),
    "save": lambda fit, c: saved_and_loaded(fit),
    "plot": lambda fit, c: drawn(fit.plot()),
    "diagnostics": lambda fit, c: drawn(fit.diagnostics()),
}


def calls():
    small = Case(SIZES[0])
    yield from FUNCTIONS.items()
    for kind in ("nls", "lm", "ridge", "lasso", "nls_by", "boxcox"):
        for name, member in MEMBERS.items():
            if hasattr(getattr(small, kind), name) and (kind, name) != ("boxcox", "profile"):
                yield f"{kind}: {name}", lambda c, m=member, k=kind: m(getattr(c, k), c)
        yield f"{kind}: pickling", lambda c, k=kind: pickle.dumps(getattr(c, k))
    yield "nls: effective_dose", lambda c: c.nls.effective_dose(50)
    yield "lm: means", lambda c: c.lm.means("g")
    yield "lm: pairwise", lambda c: c.lm.pairwise("g")
    for kind in ("nls", "lm"):
        yield (
            f"{kind}: predict, interval",
            lambda c, k=kind: getattr(c, k).predict(c.d, "prediction"),
        )


def measure(call, case):
    """The best time, and the most memory that the call held."""
    call(case)
    tracemalloc.start()
    call(case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return best_time(lambda: call(case), budget=0.03), peak


def rows(words=()):
    warnings.simplefilter("ignore", fm.FitWarning)
    plt.switch_backend("agg")
    cases = [Case(size) for size in SIZES]
    for name, call in calls():
        if not words or any(word in name for word in words):
            times, peaks = zip(*[measure(call, case) for case in cases], strict=True)
            cells = [f"`{name}`", *map(show, times), *(f"{peak / 1e6:.1f}" for peak in peaks[1:])]
            yield "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
