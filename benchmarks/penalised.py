"""Ridge, lasso, elastic net and bridge, from a DataFrame and `y ~ .` to the chosen fit.

    python -m benchmarks.penalised [WORD ...]

Words choose methods (ridge lasso elastic_net bridge), shapes (small tall square wide huge) and
peers (glmnet sklearn, or `alone` for none); with no word of a kind, all of that kind run.
Unless `all` is given, the slowest peers are left out: scikit-learn's coordinate descent beyond
small and tall, and glmnet's elastic net. Bridge has no peer, so it is timed against our own lasso.
"""

import itertools
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.timing import Row, best_time_in_r

SHAPES = {
    "small": (100, 10),
    "tall": (20_000, 200),
    "square": (2_000, 1_000),
    "wide": (200, 5_000),
    "huge": (100, 50_000),
}
TARGETS = {
    ("lasso", "cv.glmnet"): {"tall": 10, "square": 2, "wide": 2},
    ("lasso", "LassoCV"): {"tall": 5, "square": 5, "wide": 5},
    ("ridge", "RidgeCV"): {"tall": 10, "square": 5, "wide": 2, "huge": 2},
    ("bridge", "our lasso"): {"square": 1 / 3, "huge": 1 / 3},
}
FOLDS = 10
TABLES = itertools.count()


def simulate(n, p):
    """Predictors correlated 0.5 with each other, of which twenty matter."""
    rng = np.random.default_rng(n + p)
    x = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    y = x[:, :20] @ rng.normal(size=min(p, 20)) + 2 * rng.normal(size=n)
    # With a response of unit SD, glmnet's elastic net has the same objective as ours.
    columns = np.column_stack([x, y / y.std()])
    return pd.DataFrame(columns, columns=[*(f"x{j}" for j in range(p)), "y"])


def timed(call, frame):
    """The result and the best time. A slow call is made once.

    Each call has a new table with new column names, so that nothing is known from an earlier one.
    """
    times = []
    while (len(times) < 2 and sum(times) < 3) or (len(times) < 20 and sum(times) < 1):
        prefix = f"t{next(TABLES)}"
        names = [name if name == "y" else prefix + name for name in frame.columns]
        table = pd.DataFrame(frame.to_numpy(copy=True), columns=names)
        began = time.perf_counter()
        result = call(table)
        times.append(time.perf_counter() - began)
    return result, min(times)


def standardised(frame):
    x = frame.drop(columns="y").to_numpy()
    return (x - x.mean(axis=0)) / x.std(axis=0), frame["y"].to_numpy()


def ridge_cv(fit, frame):
    from sklearn.linear_model import RidgeCV

    lams = np.geomspace(fit.cv["lam"].max(), fit.cv["lam"].min(), 100)
    peer, seconds = timed(lambda table: RidgeCV(lams).fit(*standardised(table)), frame)
    assert np.isclose(-peer.best_score_, fit.cv["error"].min(), rtol=1e-2)
    return "RidgeCV", seconds


def descent_cv(fit, frame, alpha, folds):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import ElasticNetCV
    from sklearn.model_selection import PredefinedSplit

    # LassoCV is this estimator with an `l1_ratio` of 1.
    lams, splits = fit.cv["lam"].to_numpy(), PredefinedSplit(folds)
    jobs = -1 if frame.size > 10_000 else 1  # threads cost it more than they save on a small table
    estimator = ElasticNetCV(l1_ratio=alpha, alphas=lams, cv=splits, n_jobs=jobs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        peer, seconds = timed(lambda table: estimator.fit(*standardised(table)), frame)
    assert np.isclose(peer.mse_path_.mean(axis=1).min(), fit.cv["error"].min(), rtol=5e-2)
    return "LassoCV" if alpha == 1 else "ElasticNetCV", seconds


def cv_glmnet(fit, frame, alpha):
    seconds, (error,) = best_time_in_r(
        f"cv.glmnet(as.matrix(d[-ncol(d)]), d$y, alpha = {alpha}, foldid = folds)",
        frame,
        answer="min(result$cvm)",
        setup=f"suppressMessages(library(glmnet)); folds <- rep_len(1:{FOLDS}, nrow(d))",
    )
    assert np.isclose(error, fit.cv["error"].min(), rtol=5e-2)
    return "cv.glmnet", seconds


def compare(method, shape, peers, quick):
    frame = simulate(*SHAPES[shape])
    folds = np.arange(len(frame)) % FOLDS
    for gamma in [0.5, 1.5] if method == "bridge" else [None]:
        options = {} if method == "ridge" else {"folds": folds}
        options |= {"gamma": gamma} if gamma else {}
        call = partial(getattr(fm, method), "y ~ .", **options)
        call(frame.iloc[:, -4:])  # loads the compiled code
        fit, ours = timed(call, frame)
        alpha, others = {"lasso": 1, "elastic_net": 0.5}.get(method), []
        if method == "ridge" and "sklearn" in peers:
            others.append(ridge_cv(fit, frame))
        if gamma:
            others.append(("our lasso", timed(partial(fm.lasso, "y ~ .", folds=folds), frame)[1]))
        if alpha and "glmnet" in peers and (not quick or alpha == 1):
            others.append(cv_glmnet(fit, frame, alpha))
        if alpha and "sklearn" in peers and (not quick or shape in ("small", "tall")):
            others.append(descent_cv(fit, frame, alpha, folds))
        task = "{}, {:,} x {:,}".format(
            f"bridge, gamma {gamma}" if gamma else method, *SHAPES[shape]
        )
        for peer, theirs in others or [("", None)]:
            yield Row(task, ours, peer, theirs, TARGETS.get((method, peer), {}).get(shape))


def rows(words=()):
    def chosen(*kind):
        return [word for word in kind if word in words] or kind

    for method in chosen("ridge", "lasso", "elastic_net", "bridge"):
        for shape in chosen(*SHAPES):
            yield from compare(
                method, shape, chosen("glmnet", "sklearn", "alone"), "all" not in words
            )


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
