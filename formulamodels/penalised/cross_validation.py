"""Cross-validate a path. Each fold is standardised on its own training rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.linalg.moments import BLOCK_CELLS, Moments, Path, Rows
from formulamodels.parallel import thread_map
from formulamodels.penalised.paths import solve_path
from formulamodels.penalised.penalties import Penalty
from formulamodels.penalised.reduction import Layout, Reduced, reduce_moments, reduce_root

# Optimality, as a share of the response's SD. The lasso is solved exactly whatever these are.
FIT_TOLERANCE, FOLD_TOLERANCE = 1e-11, 1e-8
SMALLEST_GROUP = 3  # as in glmnet, smaller folds than this give a standard error by rows


@dataclass(frozen=True)
class Folds:
    """A problem, and for each fold a training problem and the sample held out from it."""

    whole: Reduced
    count: int
    split: Callable[[int], tuple[Reduced, Moments | Rows]]
    grouped: bool = True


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


def folds_of_moments(parts: Sequence[Moments], layout: Layout) -> Folds:
    """Set up from each fold's moments alone, which may have been merged from many partitions."""
    total = functools.reduce(operator.add, parts)

    def split(fold: int) -> tuple[Reduced, Moments]:
        return reduce_moments(total.without(parts[fold]), layout), parts[fold]

    return Folds(reduce_moments(total, layout), len(parts), split)


def folds_of_rows(rows: Rows, labels: Ints, layout: Layout) -> Folds:
    """Set up from the data, and each row's fold, counted from zero."""
    count, width = int(labels.max()) + 1, len(rows.columns)
    grouped = len(rows) >= SMALLEST_GROUP * count
    if rows.is_tall and grouped and count * width <= len(rows):
        return folds_of_moments(_moments_by_fold(rows, labels, count), layout)
    # Here the folds' moments would take more room than the data.
    total = rows.moments() if rows.is_tall else None

    def split(fold: int) -> tuple[Reduced, Rows]:
        held = rows.take(labels == fold)
        if total is None:
            return reduce_root(rows.take(labels != fold).root(overwrite=True), layout), held
        return reduce_moments(total.without(held.moments()), layout), held

    whole = reduce_rows(rows, layout) if total is None else reduce_moments(total, layout)
    return Folds(whole, count, split, grouped)


def reduce_rows(rows: Rows, layout: Layout, overwrite: bool = False) -> Reduced:
    """The problem in whichever form is the smaller. Only wide data are ever overwritten."""
    if rows.is_tall:
        return reduce_moments(_moments_by_fold(rows, np.zeros(len(rows), np.int64), 1)[0], layout)
    return reduce_root(rows.root(overwrite), layout)


def cross_validate(
    folds: Folds, penalty: Penalty, lams: Floats, lead: Iterable[float] = ()
) -> tuple[Path, Curve]:
    """The path of the whole reduced problem, and its mean squared error on held-out rows.

    Each path passes through the lambdas in `lead` first, for a warm start.
    """
    steps = np.array([*lead, *lams])

    def solve(problem: Reduced, tolerance: float) -> Path:
        path = solve_path(problem, penalty, steps, tolerance)
        return Path(path.columns, path.coef[-len(lams) :])

    def work(fold: int) -> Path | tuple[Floats, Floats]:
        if fold < 0:
            return solve(folds.whole, FIT_TOLERANCE)
        training, held = folds.split(fold)
        path = solve(training, FOLD_TOLERANCE)
        weights, losses = held.losses(training.recovery.expand(path))
        if folds.grouped:
            return weights.sum(keepdims=True), np.average(losses, 0, weights)[None]
        return weights, losses

    path, *scores = thread_map(work, range(-1, folds.count), "cross-validation")
    assert isinstance(path, Path)
    weights, losses = map(np.concatenate, zip(*scores, strict=True))
    error = np.average(losses, 0, weights)
    variance = np.average((losses - error) ** 2, 0, weights) / (len(weights) - 1)
    return path, Curve(lams, error, np.sqrt(variance))


def _moments_by_fold(rows: Rows, labels: Ints, count: int) -> list[Moments]:
    width = len(rows.columns)
    size = count * max(BLOCK_CELLS // width, 4 * width)

    def summarise(piece: tuple[int, int]) -> Moments:
        block = slice(piece[0], piece[0] + size)
        return rows.take(block).take(labels[block] == piece[1]).moments(overwrite=True)

    pieces = [(first, fold) for first in range(0, len(rows), size) for fold in range(count)]
    parts: dict[int, Moments] = {}
    for (_, fold), moments in zip(pieces, thread_map(summarise, pieces), strict=True):
        parts[fold] = parts[fold] + moments if fold in parts else moments
    return list(parts.values())
