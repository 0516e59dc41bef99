"""The questions that follow a linear fit, against R on a small and a large table.

python -m benchmarks.after_fit [small] [large] [step]

Each side starts from a finished fit. Our members cache nothing between calls.
"""

import sys

import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r

FORMULA = "y ~ g*x0 + h + x1 + x2 + x3 + x4"
SETUP = """
suppressMessages(for (p in {packages}) library(p, character.only = TRUE))
fit <- lm({formula}, d)
"""
CV_IN_R = """
x <- model.matrix(fit); total <- 0
for (k in unique(d$fold)) {
  out <- d$fold == k
  total <- total + sum((d$y[out] - x[out, ] %*% .lm.fit(x[!out, ], d$y[!out])$coefficients)^2)
}
total/nrow(d)
"""
INFLUENCE_IN_R = """
i <- lm.influence(fit, do.coef = FALSE)
cbind(i$hat, rstandard(fit, i), rstudent(fit, i), cooks.distance(fit, i), dffits(fit, i))
"""
CHECK_IN_R = """
if (nrow(d) <= 5000) shapiro.test(residuals(fit))
outlierTest(fit)
c(bptest(fit)$p.value, dwtest(fit)$p.value)
"""

# Our call, the numbers in its result, R's packages, R's call, and the same numbers in its result.
TASKS = {
    "drop1": (lambda fit, _: fit.drop1(), "F", [], 'drop1(fit, test = "F")', "result[-1, 5]"),
    "influence": (lambda fit, _: fit.influence(), "dffits", [], INFLUENCE_IN_R, "result[, 5]"),
    "dfbetas": (lambda fit, _: fit.dfbetas(), "x1", [], "dfbetas(fit)", 'result[, "x1"]'),
    "check": (lambda fit, _: fit.check()[:2], "p_value", ["lmtest", "car"], CHECK_IN_R, "result"),
    "means": (
        lambda fit, _: fit.means("g"),
        "lower",
        ["emmeans"],
        'suppressMessages(summary(emmeans(fit, "g")))',
        "result$lower.CL",
    ),
    "pairwise": (
        lambda fit, _: fit.pairwise("g"),
        "std_error",
        ["emmeans"],
        'suppressMessages(summary(pairs(emmeans(fit, "g")), infer = TRUE))',
        "result$SE",  # past 25,000 df R takes its p-values from the limit
    ),
    'with_vcov("HC1", cluster=)': (
        lambda fit, _: fit.with_vcov("HC1", cluster="site").vcov,
        "x1",
        ["sandwich"],
        "vcovCL(fit, d$site)",
        'result[, "x1"]',
    ),
    'with_vcov("HC3", cluster=)': (
        lambda fit, _: fit.with_vcov("HC3", cluster="site").vcov,
        "x1",
        ["sandwich"],
        'vcovCL(fit, d$site, "HC3")',
        'result[, "x1"]',
    ),
    "predict(se=True)": (
        lambda fit, data: fit.predict(data, se=True),
        "std_error",
        [],
        "predict(fit, d, se.fit = TRUE)",
        "result$se.fit",
    ),
    "cv_error, 10 folds": (lambda fit, _: [fit.cv_error("fold")], 0, [], CV_IN_R, "result"),
    "test_error": (
        lambda fit, data: [fit.test_error(data)],
        0,
        [],
        "mean((d$y - predict(fit, d))^2)",
        "result",
    ),
    "derive": (
        lambda fit, _: fit.derive("x1/x2"),
        "std_error",
        ["car"],
        'deltaMethod(fit, "x1/x2")',
        "result$SE",
    ),
    "step": (
        lambda fit, _: [fm.step(fit).rss],
        0,
        [],
        'step(fit, direction = "both", trace = 0)',
        "deviance(result)",
    ),
}


def table(size, width=5):
    """Half of the predictors matter. There are two factors, and sites of up to 100 rows."""
    random, rows = np.random.default_rng(0), np.arange(size)
    data = pd.DataFrame(random.normal(size=(size, width))).add_prefix("x")
    data["y"] = data.iloc[:, : (width + 1) // 2].sum(axis=1) + random.normal(size=size)
    labels = {"g": np.array(list("abcde"))[rows % 5], "h": np.array(list("uvw"))[rows % 3]}
    data = data.assign(
        **labels, site=rows // min(size // 15, 100), fold=random.permutation(size) % 10
    )
    return data.astype({"g": "category", "h": "category"})


def timed(name, task, formula, data):
    ours, column, packages, call, answer = task
    fit = fm.lm(formula, data)
    setup = SETUP.format(packages=f"c({', '.join(map(repr, packages))})", formula=formula)
    theirs, expected = best_time_in_r(call, data, answer, setup)
    np.testing.assert_allclose(ours(fit, data)[column], expected, rtol=1e-6, atol=1e-9)
    task = f"`{name}`, {len(data):,} rows, {len(fit.coef)} coefficients"
    return Row(task, best_time(lambda: ours(fit, data)), "R", theirs, 2)


def rows(words=()):
    words = words or ["small", "large"]
    for word, size in [("small", 60), ("large", 100_000)]:
        if word in words:
            data = table(size)
            yield from (timed(name, task, FORMULA, data) for name, task in TASKS.items())
    if "step" in words:  # R takes some minutes
        formula = f"y ~ {' + '.join(f'x{j}' for j in range(50))}"
        yield timed("step", TASKS["step"], formula, table(100_000, 50))


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
