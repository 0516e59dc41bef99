"""Solve a reduced problem at each of a falling sequence of lambdas, each from the last solution.

This is the pathwise method of Friedman, Hastie and Tibshirani (2010). On wide data the sparse
penalties use batch screening (Qian et al., 2020): several lambdas are solved on a working set of
likely columns, and one matrix product then checks the optimality conditions of all the others.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.errors import ConvergenceError
from formulamodels.penalised.data_matrix import Path
from formulamodels.penalised.dense import dense_path
from formulamodels.penalised.penalties import Bridge, Penalty
from formulamodels.penalised.reduction import Reduced

BATCH = 8  # lambdas solved on one working set, and then checked by one matrix product
MARGIN = 0.9  # a column joins the working set if it is expected this near its threshold
FEWEST_CANDIDATES = 100  # columns that may join at once: their Gram matrix costs next to nothing
_VECTORS = 11  # rows of working storage that a path kernel needs
CROWDED = 2  # with this many active columns for each row, it is cheaper to work on the rows
WORK_PER_CALL = 4e9  # columns cubed, times lambdas: well under a second between Ctrl-C checks


def solve_path(problem: Reduced, penalty: Penalty, lams: Floats, tolerance: float) -> Path:
    """The reduced problem's coefficients, optimal to `tolerance` times the response's SD."""
    if not problem.cross.any():
        return Path(np.arange(0), np.zeros((len(lams), 0)))
    tolerance, width = tolerance * problem.response_sd, len(problem.cross)
    path = _follow(problem, penalty, lams, np.zeros(width), tolerance)
    if penalty.is_convex or len(lams) < 3:
        return path
    # On the way down, early entries block better ones. On the way back up they drop out instead.
    end = Path(path.columns, path.coef[-1:]).dense(width)[0]
    back = _follow(problem, penalty, lams[:0:-1], end, tolerance)
    both = _join([path, Path(path.columns, path.coef[:1]), Path(back.columns, back.coef[::-1])])
    assert isinstance(penalty, Bridge)
    down, up = coef = both.coef.reshape(2, len(lams), -1)
    misfit = coef * (coef @ problem.gram(both.columns) - 2 * problem.cross[both.columns])
    objective = misfit.sum(axis=2) + lams * (np.abs(coef) ** penalty.gamma).sum(axis=2)
    return Path(both.columns, np.where((objective[1] < objective[0])[:, None], up, down))


@quiet
def _follow(
    problem: Reduced, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> Path:
    """Solve at each lambda in turn, by whichever method suits the problem's shape."""
    every = np.arange(len(start))
    if problem.response is None:
        coef = _gram_path(problem.matrix, problem.cross, penalty, lams, start, tolerance)
        pieces = [Path(every, coef)]
    elif penalty.is_sparse:
        pieces = _screened_path(problem, penalty, lams, start, tolerance)
    else:
        pieces = [Path(every, dense_path(problem, penalty, lams, start, tolerance))]
    if not all(np.isfinite(piece.coef).all() for piece in pieces):
        raise ConvergenceError(
            "The penalised fit did not converge. Standardise the predictors, drop some that nearly "
            "repeat others, or use a larger `lam`."
        )
    return _join(pieces)


def _gram_path(
    gram: Floats, cross: Floats, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> Floats:
    """Run a kernel along the lambdas. The rows from one that does not settle onwards are NaN."""
    kernel, shape, factor = penalty.kernel()
    lams = factor * lams
    width = len(cross)
    path = np.full((len(lams), width), np.nan)
    state = (
        start.copy(),
        np.empty((width, width)),
        np.zeros(width, np.int64),
        np.zeros((_VECTORS, width)),
        np.zeros(2, np.int64),
    )
    stride = max(1, int(WORK_PER_CALL / max(width, 1) ** 3))
    for first in range(0, len(lams), stride):
        last = min(first + stride, len(lams))
        if not kernel(gram, cross, lams, shape, tolerance, path, first, last, *state):
            break
    return path


def _screened_path(
    problem: Reduced, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> list[Path]:
    """Solve on a few likely columns, and check the others afterwards.

    A column joins the `working` set if its `demand` is positive: at first because it is expected
    near its threshold, and then because it was found beyond it. The solutions before the first
    lambda with such a violation are `good`. The rest of the batch is solved again.
    """
    norms = np.sqrt(problem.squares)
    coef = start.copy()
    expected = np.zeros(len(start)) if start.any() else problem.cross  # the next `neg_gradients`
    pieces: list[Path] = []
    for first in range(0, len(lams), BATCH):
        batch, working = lams[first : first + BATCH], np.flatnonzero(coef)
        limits = penalty.threshold(batch, problem.squares)
        demand = np.abs(expected) / limits[-1] - MARGIN
        while len(batch):
            working = _widen(working, demand)
            trial = Path(working, _solve_among(problem, working, penalty, batch, coef, tolerance))
            if not np.isfinite(trial.coef).all():
                return [trial]
            neg_gradients = problem.cross - problem.times(trial)
            violated = np.abs(neg_gradients) > limits + tolerance * norms
            violated[:, working] = False
            good = int(np.append(violated.any(axis=1), True).argmax())
            if good:
                pieces.append(Path(working, trial.coef[:good]))
            if good or penalty.is_convex:  # a convex fit may start from anywhere
                coef[working] = trial.coef[max(good - 1, 0)]
            if good < len(batch):
                excess = violated[good:] * np.abs(neg_gradients[good:]) / limits[good:]
                demand = excess.max(axis=0)
            elif len(batch) > 1:  # the gradients are close to linear in lambda
                ahead = lams[min(first + 2 * BATCH, len(lams)) - 1]
                slope = (neg_gradients[-1] - neg_gradients[0]) / (batch[-1] - batch[0])
                expected = neg_gradients[-1] + slope * (ahead - batch[-1])
            else:
                expected = neg_gradients[-1]
            batch, limits = batch[good:], limits[good:]
    return pieces


def _solve_among(
    problem: Reduced, working: Ints, penalty: Penalty, lams: Floats, coef: Floats, tolerance: float
) -> Floats:
    """Solve with the `working` columns alone, going on from `coef`."""
    cross, start = problem.cross[working], coef[working]
    crowded = np.count_nonzero(start) > CROWDED * problem.matrix.shape[1]
    if crowded and penalty.curvature(lams[0], start) is not None:
        matrix, squares = problem.matrix[working], problem.squares[working]
        some = replace(problem, matrix=matrix, cross=cross, squares=squares)
        return dense_path(some, penalty, lams, start, tolerance)
    return _gram_path(problem.gram(working), cross, penalty, lams, start, tolerance)


def _widen(working: Ints, demand: Floats) -> Ints:
    """Add the columns in most demand, but not so many that the Gram matrix grows costly."""
    demand[working] = 0.0
    wanted, most = np.flatnonzero(demand > 0), max(FEWEST_CANDIDATES, len(working))
    if len(wanted) > most:
        wanted = wanted[np.argsort(-demand[wanted], kind="stable")[:most]]
    return np.sort(np.concatenate([working, wanted]))


def _join(pieces: list[Path]) -> Path:
    """Stack stretches of a path, keeping the columns that are ever non-zero."""
    used = [piece.coef.any(axis=0) for piece in pieces]
    if len(pieces) == 1 and used[0].all():
        return pieces[0]
    columns = np.unique(np.concatenate([p.columns[u] for p, u in zip(pieces, used, strict=True)]))
    stretches = [
        Path(np.searchsorted(columns, piece.columns[kept]), piece.coef[:, kept]).dense(len(columns))
        for piece, kept in zip(pieces, used, strict=True)
    ]
    return Path(columns, np.vstack(stretches))
