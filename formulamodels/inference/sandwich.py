"""Sandwich covariances, which hold when variances are unequal, or rows of a cluster correlated.

HC0 to HC3 are those of MacKinnon and White (1985). With clusters, HC0 and HC1 are Liang and Zeger's
(1986) times G/(G - 1), HC2 is Bell and McCaffrey's (2002), and HC3 is the jackknife, as in R's
`sandwich::vcovCL`. Unlike R, tests with G clusters have G - 1 degrees of freedom, and weights enter
HC2 and HC3 as they enter the fit.

All is worked out in the orthonormal basis of the fit, where the bread of the sandwich is I.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, lengths, quiet
from formulamodels.data.convert import convert
from formulamodels.data.factor import Factor, as_groups
from formulamodels.data.model_frame import present
from formulamodels.data.sample import row_values
from formulamodels.errors import DataError, FitError
from formulamodels.inference.influence import bases, group_changes, leverage_of
from formulamodels.linalg.qr import RFactor, cholesky_r_factor, cross_product, qr_update
from formulamodels.linalg.sums import group_sums
from formulamodels.problem import Estimate, Problem, Solution
from formulamodels.rows import Rows
from formulamodels.vcov import Vcov

# A residual is divided by one less its leverage, to this power.
LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


@quiet
def sandwich(estimate: Estimate, rows: Rows, kind: str, cluster: Any = None) -> Vcov:
    """The covariance of this `kind`, in one pass."""
    estimate.errors.check_independent("A sandwich covariance")
    if not estimate.df_resid:
        raise FitError("A sandwich covariance needs more rows than coefficients.")
    solution, nobs = estimate.solution, estimate.nobs
    plain = estimate.errors.plug_in_vcov(solution, nobs)
    note = f"Standard errors and tests: {kind} sandwich"
    if cluster is None:
        middle = rows.reduce(functools.partial(_row_scores, solution, kind)).values.T
        inflation = nobs / estimate.df_resid if kind == "HC1" else 1.0
        return Vcov(plain.scale, plain.df, middle * math.sqrt(inflation), note)
    scores = _cluster_scores(solution, rows, kind, cluster)
    if (count := len(scores)) < 2:
        raise DataError(
            "`cluster` has one value in all rows, and at least two clusters are needed."
        )
    inflation = 1.0 if LEVERAGE_POWERS[kind] else count / (count - 1)
    inflation *= (nobs - 1) / estimate.df_resid if kind == "HC1" else 1.0
    middle = qr_update([scores], scores.shape[1]).T * math.sqrt(inflation)
    return Vcov(plain.scale, count - 1, middle, f"{note}, with {count} clusters")


def _row_scores(solution: Solution, kind: str, problem: Problem) -> RFactor:
    """The R factor of each row's orthonormal gradient times its residual."""
    errors = problem.weighted(problem.residuals(solution.coef))
    width, power = solution.cov_factor.shape[1], LEVERAGE_POWERS[kind]

    def scores() -> Iterator[Floats]:
        for rows, basis in bases(problem, solution):
            sizes = errors[rows]
            if power:
                shares = 1 - leverage_of(basis)
                if not shares.all():
                    raise FitError(
                        f"{kind} is undefined, because the fit passes through "
                        f"{problem.table.take(rows).rows_where(shares == 0)} whatever the response "
                        "is there. Leave such rows out, or use HC1."
                    )
                sizes = sizes / shares**power
            basis *= sizes[:, None]
            yield basis

    r_factor = cholesky_r_factor(cross_product(scores(), width)) if width else None
    return RFactor(qr_update(scores(), width) if r_factor is None else r_factor)


def effective_df(problem: Problem, solution: Solution, gradients: Floats, codes: Ints) -> Floats:
    """Satterthwaite's degrees of freedom of each contrast's sandwich variance.

    They are few if a few rows, or groups of rows with one code, decide the contrast.
    """
    loadings = gradients @ np.nan_to_num(solution.cov_factor)
    directions = (loadings / lengths(loadings)[:, None]).T
    shares = np.vstack([(basis @ directions) ** 2 for _, basis in bases(problem, solution)])
    return np.asarray(1 / np.sum(group_sums(shares, codes, codes.max() + 1) ** 2, axis=0))


def groups_of(problem: Problem, argument: str, given: Any) -> Factor:
    """Each row's group, from a column's name or from a value for each row of the data."""
    table, source = problem.table, problem.table.source
    if isinstance(given, str):
        column = source.column(given)
    elif isinstance(given, list | tuple) and len(given) != len(source.index):
        raise DataError(f"`{argument}` takes one column's name, or a value for each row.")
    else:
        column = convert(argument, row_values(argument, given, source))
    column = column if table.is_whole() else column[table.positions]
    if not (known := present(column)).all():
        raise DataError(
            f"`{argument}` is missing in {table.rows_where(~known)}. Fit again without those rows, "
            "by `subset=`."
        )
    return as_groups(given if isinstance(given, str) else argument, column)


def _cluster_scores(solution: Solution, rows: Rows, kind: str, cluster: Any) -> Floats:
    """A row for each cluster that has any weight."""
    if LEVERAGE_POWERS[kind]:
        problem = rows.collect(f'`cluster` with "{kind}"')
        if not problem.model.is_pointwise:
            raise FitError(f'With a Python function, `cluster` takes "HC0" or "HC1", not "{kind}".')
        codes = groups_of(problem, "cluster", cluster).codes
        residuals = problem.residuals(solution.coef)
        changes = group_changes(problem, solution, residuals, codes, LEVERAGE_POWERS[kind])
        return np.concatenate([moves[..., 0] for _, _, moves, _ in changes])
    if isinstance(cluster, str):
        parts = rows.reading(cluster).reduce(functools.partial(_plain_sums, solution, cluster))
    else:
        parts = _plain_sums(solution, cluster, rows.collect("`cluster` as an array"))
    if len(parts) == 1:
        return np.asarray(parts[0][1])
    labels = pd.Index(np.concatenate([labels for labels, _ in parts]))
    return pd.DataFrame(np.vstack([sums for _, sums in parts])).groupby(labels).sum().to_numpy()


def _plain_sums(solution: Solution, cluster: Any, problem: Problem) -> list[tuple[Any, Floats]]:
    """The clusters of one partition, and the sum of the scores in each."""
    factor = groups_of(problem, "cluster", cluster)
    errors = problem.weighted(problem.residuals(solution.coef))
    sums = np.zeros((len(factor.levels), solution.cov_factor.shape[1]))
    for rows, basis in bases(problem, solution):
        codes, own = pd.factorize(factor.codes[rows])
        sums[own] += group_sums(basis * errors[rows, None], codes, len(own))
    used = np.flatnonzero(np.bincount(factor.codes[problem.counted]))
    return [(np.array(factor.labels)[used], sums[used])]
