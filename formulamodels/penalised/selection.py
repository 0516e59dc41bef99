"""Choose lambda, and solve there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError, IdentifiabilityError
from formulamodels.penalised import ridge
from formulamodels.penalised.cross_validation import Curve, cross_validate
from formulamodels.penalised.data_matrix import Path
from formulamodels.penalised.observations import Observations
from formulamodels.penalised.paths import solve_path
from formulamodels.penalised.penalties import (
    FIT_TOLERANCE,
    Penalty,
    degrees_of_freedom,
    grid,
    steps_through,
)
from formulamodels.penalised.reduction import Layout, Reduced
from formulamodels.penalised.spectrum import Spectrum

RIDGE_RULES, PATH_RULES = ("loocv", "gcv", "hkb"), ("cv", "1se")

# A rule's name, one lambda, or candidates from the largest down.
Wanted = str | float | Floats


@dataclass(frozen=True)
class PenalisedSolution:
    """The coefficients at one lambda, and their statistics. It holds no row of the data.

    `total` is the response's sum of squares. `rule` is None if lambda was given, and `curve` unless
    the rule has one. `folds` counts those of cross-validation, which also gives the `path`.
    """

    lam: float
    coef: Floats
    edf: float
    rss: float
    total: float
    layout: Layout
    rule: str | None = None
    curve: Curve | None = None
    folds: int = 0
    path: Path | None = None

    @property
    def at_edge(self) -> str | None:
        """`"lower"` or `"upper"` if the error was least at that end of the range of lambda."""
        if self.curve is None or len(self.curve.lams) == 1:
            return None
        return {0: "upper", len(self.curve.lams) - 1: "lower"}.get(self.curve.best)


def solve_ridge(observed: Observations, wanted: Wanted) -> tuple[PenalisedSolution, Spectrum]:
    """Minimise RSS + lam Σb², at a given lambda or by a rule."""
    size, spectrum = len(observed), observed.spectrum()
    rule, curve = None, None
    if isinstance(wanted, float):
        lam = wanted
        if lam == 0:
            _check_unique(spectrum)
    elif isinstance(wanted, str) and wanted == "hkb":
        rule, lam = wanted, size * ridge.hoerl_kennard_baldwin(spectrum)
    else:
        rule = wanted if isinstance(wanted, str) else "loocv"
        curve = ridge_curve(spectrum, observed, wanted)
        lam = float(curve.lams[curve.best])
    scaled = np.array([lam / size])
    edf = size - float(spectrum.residual_df(scaled)[0])
    rss = spectrum.recovery.weight * float(spectrum.mean_square(scaled)[0])
    coef, total = spectrum.coef(scaled)[0], observed.total()
    return PenalisedSolution(lam, coef, edf, rss, total, observed.layout, rule, curve), spectrum


def ridge_curve(spectrum: Spectrum, observed: Observations, wanted: str | Floats) -> Curve:
    """A rule's curve with its true minimum, or leave-one-out at some lambdas, in users' units."""
    size = len(observed)
    if size <= spectrum.recovery.free_rank:
        raise ArgumentError(
            "The unpenalised terms fit the data exactly, so there is no lambda to choose. "
            "Name fewer in `unpenalized`."
        )
    if not isinstance(wanted, str):
        lams = np.where(wanted > 0, wanted / size, ridge.negligible_lambda(spectrum))
        return replace(observed.leave_one_out(spectrum, lams), lams=wanted)
    score = ridge.generalised_error if wanted == "gcv" else observed.leave_one_out
    curve = ridge.refine(score(spectrum, ridge.ridge_grid(spectrum)))
    return replace(curve, lams=curve.lams * size)


def solve_at(observed: Observations, penalty: Penalty, lam: float) -> PenalisedSolution:
    """Solve at one lambda."""
    if lam == 0:
        return solve_ridge(observed, lam)[0]
    problem = observed.reduced()
    solve = _solver(penalty, _grid(penalty, problem, observed), np.array([lam]))
    return _solution(observed, penalty, problem, lam, solve(problem, False))


def solve_by_cross_validation(
    observed: Observations, penalty: Penalty, wanted: str | Floats
) -> PenalisedSolution:
    """Choose lambda from the grid by a rule, or from some candidates by the least error."""
    folds = observed.folds()
    problem = folds.whole
    lams = _grid(penalty, problem, observed)
    rule, candidates = (wanted, lams) if isinstance(wanted, str) else ("cv", wanted)
    path, curve = cross_validate(folds, candidates, _solver(penalty, lams, candidates))
    if isinstance(wanted, str) and curve.best == len(lams) - 1:
        longer = np.append(lams, penalty.further_lambdas(problem, lams[-1]))
        if len(longer) > len(lams):
            path, curve = cross_validate(folds, longer, _solver(penalty, longer, longer))
    place = curve.simplest if rule == "1se" else curve.best
    solved = _solution(observed, penalty, problem, float(curve.lams[place]), path.take([place]))
    path = problem.recovery.expand(path)
    return replace(solved, rule=rule, curve=curve, folds=folds.count, path=path)


def _solver(penalty: Penalty, lams: Floats, wanted: Floats) -> Callable[[Reduced, bool], Path]:
    """A function that solves a problem at the `wanted` lambdas, by way of the grid `lams`."""
    steps, places = steps_through(penalty, lams, wanted)

    def solve(problem: Reduced, is_fold: bool) -> Path:
        tolerance = penalty.fold_tolerance if is_fold else FIT_TOLERANCE
        return solve_path(problem, penalty, steps, tolerance).take(places)

    return solve


def _solution(
    observed: Observations, penalty: Penalty, problem: Reduced, lam: float, chosen: Path
) -> PenalisedSolution:
    edf = degrees_of_freedom(penalty, problem, lam, chosen.dense(len(problem.cross))[0])
    coef = problem.recovery.expand(chosen).dense(problem.recovery.width)[0]
    return PenalisedSolution(lam, coef, edf, observed.rss(coef), observed.total(), observed.layout)


def _grid(penalty: Penalty, problem: Reduced, observed: Observations) -> Floats:
    predictors = problem.recovery.width - observed.layout.centred
    return grid(penalty, problem, is_wide=len(observed) < predictors)


def _check_unique(spectrum: Spectrum) -> None:
    columns, rank = len(spectrum.recovery.penalised), len(spectrum.values)
    if rank < columns:
        raise IdentifiabilityError(
            f"With `lam=0` this is least squares, which has no single solution here: the {columns} "
            f"penalised columns have rank {rank}. Use a positive `lam`."
        )
