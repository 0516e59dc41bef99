"""K-fold cross-validation of a path, with glmnet's estimates of the error and its standard error.

Unlike glmnet, every fold is solved at the same lambdas, so nothing is interpolated. Each fold is
standardised on its own training rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.linalg.blas import blas_map
from formulamodels.linalg.moments import Moments
from formulamodels.parallel import thread_map
from formulamodels.penalised.data_matrix import DataMatrix, Path, mean_squared_errors
from formulamodels.penalised.reduction import Reduced

SMALLEST_FOLD = 3  # rows; as in glmnet, smaller folds give a standard error by rows


@dataclass(frozen=True)
class Folds:
    """A problem, and for each of `count` folds a training problem and the rows held out from it.

    The standard error comes from the folds' mean errors if `grouped`, or else from the rows'.
    """

    whole: Reduced
    count: int
    grouped: bool
    split: Callable[[int], tuple[Reduced, Moments | DataMatrix]]


@dataclass(frozen=True)
class Curve:
    """An estimate of the prediction error at each lambda, the largest first."""

    lams: Floats
    error: Floats
    std_error: Floats | None = None

    @property
    def best(self) -> int:
        """The place of the least error."""
        return int(np.argmin(self.error))

    @property
    def simplest(self) -> int:
        """The place of the largest lambda whose error is within one standard error of that."""
        assert self.std_error is not None
        return int(np.argmax(self.error <= (self.error + self.std_error)[self.best]))


def cross_validate(
    folds: Folds, lams: Floats, solve: Callable[[Reduced, bool], Path]
) -> tuple[Path, Curve]:
    """The path of the whole reduced problem, and its mean squared error on held-out rows.

    `solve(problem, is_fold)` gives a problem's path at the `lams`.
    """

    def score(fold: int) -> tuple[Floats, Floats]:
        training, held_out = folds.split(fold)
        path = training.recovery.expand(solve(training, True))
        if isinstance(held_out, Moments):
            return np.array([held_out.weight]), mean_squared_errors(held_out, path)[None]
        weights, errors = held_out.each_weight, held_out.squared_errors(path)
        if folds.grouped:
            return weights.sum(keepdims=True), np.average(errors, 0, weights)[None]
        return weights, errors

    def work(fold: int | None) -> Path | tuple[Floats, Floats]:
        return solve(folds.whole, False) if fold is None else score(fold)

    # A Gram matrix is solved by our own kernels, and wide data mostly by BLAS.
    spread_over_threads = thread_map if folds.whole.response is None else blas_map
    path, *scores = spread_over_threads(work, [None, *range(folds.count)], "cross-validation")
    assert isinstance(path, Path)
    weights, errors = map(np.concatenate, zip(*scores, strict=True))
    error = np.average(errors, 0, weights)
    variance = np.average((errors - error) ** 2, 0, weights) / (len(weights) - 1)
    return path, Curve(lams, error, np.sqrt(variance))
