"""Choose lambda for a linear problem, and solve there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import FormulaError, IdentifiabilityError
from formulamodels.linalg.moments import Path, Rows
from formulamodels.linear.model import design_of
from formulamodels.penalised import ridge
from formulamodels.penalised.arguments import checked_lam, rows_of
from formulamodels.penalised.blas import one_blas_thread
from formulamodels.penalised.cross_validation import (
    FIT_TOLERANCE,
    Curve,
    Folds,
    cross_validate,
    folds_of_rows,
    reduce_rows,
)
from formulamodels.penalised.paths import solve_path
from formulamodels.penalised.penalties import (
    Penalty,
    degrees_of_freedom,
    grid,
    lead_in,
    lower_still,
)
from formulamodels.penalised.reduction import Layout, Reduced
from formulamodels.penalised.spectrum import Spectrum
from formulamodels.problem import Problem

RIDGE_RULES, PATH_RULES = ("loocv", "gcv", "hkb"), ("cv", "1se")


@dataclass(frozen=True)
class PenalisedSolution:
    """The coefficients at one lambda, with the `rule` that chose it, and that rule's `curve`.

    Both are None if lambda was given, and the curve is None for a rule that needs none.
    """

    lam: float
    coef: Floats
    edf: float
    layout: Layout
    rule: str | None
    curve: Curve | None
    folds: int = 0

    @property
    def at_edge(self) -> str | None:
        """`"lower"` or `"upper"` if the error was least at that end of the range of lambda."""
        if self.curve is None or len(self.curve.lams) == 1:
            return None
        return {0: "upper", len(self.curve.lams) - 1: "lower"}.get(self.curve.best)


class Observations(Protocol):
    """The rows of a penalised fit, in the forms that its solvers take."""

    def __len__(self) -> int: ...

    def reduced(self, layout: Layout) -> Reduced:
        """The problem in the penalised coefficients."""

    def split(self, layout: Layout) -> Folds:
        """The same, and each fold's."""

    def spectrum(self, layout: Layout) -> Spectrum:
        """Ridge's decomposition."""

    def leave_one_out(self, spectrum: Spectrum, lams: Floats) -> Curve:
        """Ridge's errors of prediction."""

    def rss(self, coef: Floats) -> float:
        """The residual sum of squares, with the user's own weights."""

    def total(self, centred: bool) -> float:
        """The sum of squares of the response less any offset, about its mean if `centred`."""


@dataclass(frozen=True)
class HeldObservations:
    """`Observations` in memory, with their folds. A copy by `replace` holds no design matrix."""

    problem: Problem
    labels: Ints | None = None
    _built: list[Rows] = field(default_factory=list, init=False)

    def __len__(self) -> int:
        return self.problem.nobs

    def reduced(self, layout: Layout) -> Reduced:
        """The problem in whichever form is the smaller."""
        return reduce_rows(rows_of(self.problem), layout, overwrite=True)

    def split(self, layout: Layout) -> Folds:
        """The problem, and each fold's."""
        assert self.labels is not None
        return folds_of_rows(rows_of(self.problem), self.labels, layout)

    def spectrum(self, layout: Layout) -> Spectrum:
        """Ridge's decomposition. The design is kept for `leave_one_out`, unless it is used up."""
        spectrum = ridge.decompose(rows := rows_of(self.problem), layout, overwrite=True)
        self._built.extend([rows] * (rows.is_tall or spectrum.spans_rows))
        return spectrum

    def leave_one_out(self, spectrum: Spectrum, lams: Floats) -> Curve:
        """Ridge's errors of prediction."""
        rows = self._built.pop() if self._built else rows_of(self.problem)
        return ridge.leave_one_out(spectrum, rows, lams)

    def rss(self, coef: Floats) -> float:
        """The residual sum of squares, with the user's own weights."""
        residuals = self.problem.residuals(coef)
        return float(residuals @ (self.problem.weights * residuals))

    def total(self, centred: bool) -> float:
        """The sum of squares of the response less any offset, about its mean if `centred`."""
        problem = self.problem
        values = problem.response - design_of(problem).offset(problem.table)
        if centred:
            values = values - np.average(values, weights=problem.errors.weights)
        return float(values @ (problem.weights * values))


def solve_ridge(rows: Observations, layout: Layout, lam: Any) -> tuple[PenalisedSolution, Spectrum]:
    """Minimise RSS + lam Σb², at a given `lam` or by a rule."""
    lam = checked_lam(lam, RIDGE_RULES)
    with one_blas_thread():
        spectrum, rule, curve = rows.spectrum(layout), None, None
        if isinstance(lam, float):
            if lam == 0:
                _check_unique(spectrum)
        elif isinstance(lam, str) and lam == "hkb":
            rule, lam = lam, len(rows) * ridge.hoerl_kennard_baldwin(spectrum)
        else:
            rule, curve = lam if isinstance(lam, str) else "loocv", ridge_curve(spectrum, rows, lam)
            lam = float(curve.lams[curve.best])
        scaled = np.array([lam / len(rows)])
        coef, edf = spectrum.coef(scaled)[0], len(rows) - float(spectrum.residual_df(scaled)[0])
    return PenalisedSolution(lam, coef, edf, layout, rule, curve), spectrum


def ridge_curve(spectrum: Spectrum, rows: Observations, lam: str | Floats) -> Curve:
    """A rule's curve with its true minimum, or leave-one-out at some lambdas, in users' units."""
    if len(rows) <= spectrum.recovery.free_rank:
        raise FormulaError(
            "The unpenalised terms fit the data exactly, so there is no lambda to choose. "
            "Name fewer in `unpenalized`."
        )
    if not isinstance(lam, str):
        return replace(rows.leave_one_out(spectrum, lam / len(rows)), lams=lam)
    lams = ridge.ridge_grid(spectrum)
    if lam == "gcv":
        curve = ridge.refine(ridge.generalised_error(spectrum, lams))
    else:
        curve = ridge.refine(rows.leave_one_out(spectrum, lams))
    return replace(curve, lams=curve.lams * len(rows))


def solve_along_path(
    rows: Observations, layout: Layout, penalty: Penalty, lam: Any
) -> tuple[PenalisedSolution, Path | None]:
    """Solve at a given `lam`; or cross-validate, and then give the whole path as well."""
    lam = checked_lam(lam, PATH_RULES)
    if isinstance(lam, float) and lam == 0:
        return solve_ridge(rows, layout, lam)[0], None
    rule, curve, count = None, None, 0
    with one_blas_thread():
        if isinstance(lam, float):
            reduced = rows.reduced(layout)
            lams = _grid(penalty, reduced, rows, layout)
            # Which local minimum is found depends on the whole path, so keep to the usual one.
            before = lead_in(lams, lam)
            after = lams[:0] if penalty.convex else lams[lams < lam * 0.999]
            steps, place = np.array([*before, lam, *after]), len(before)
            path = solve_path(reduced, penalty, steps, FIT_TOLERANCE)
        else:
            folds = rows.split(layout)
            count, reduced = folds.count, folds.whole
            lams = _grid(penalty, reduced, rows, layout)
            rule, wanted = (lam, lams) if isinstance(lam, str) else ("cv", lam)
            path, curve = cross_validate(folds, penalty, wanted, lead_in(lams, wanted[0]))
            lower = lower_still(penalty, reduced, lams) if wanted is lams else lams[:0]
            if len(lower) and curve.best == len(lams) - 1:
                path, curve = cross_validate(folds, penalty, wanted := np.append(lams, lower))
            place = curve.simplest if rule == "1se" else curve.best
            lam = float(wanted[place])
        chosen = Path(path.columns, path.coef[[place]])
        edf = degrees_of_freedom(penalty, reduced, lam, chosen.dense(len(reduced.cross))[0])
        full = None if curve is None else reduced.recovery.expand(path)
        coef = reduced.recovery.expand(chosen).dense(len(layout.penalised))[0]
    return PenalisedSolution(lam, coef, edf, layout, rule, curve, count), full


def _grid(penalty: Penalty, reduced: Reduced, rows: Observations, layout: Layout) -> Floats:
    lams = grid(penalty, reduced, wide=len(rows) < len(layout.penalised) - layout.centred)
    if not ((lams > 1e-290) & (lams < 1e290)).all():
        raise FormulaError(
            "With so large a `gamma`, the penalty overflows on these data. Use a smaller one."
        )
    return lams


def _check_unique(spectrum: Spectrum) -> None:
    columns, rank = len(spectrum.recovery.penalised), len(spectrum.values)
    if rank < columns:
        raise IdentifiabilityError(
            f"With `lam=0` this is least squares, which has no single solution here: the {columns} "
            f"penalised columns have rank {rank}. Use a positive `lam`."
        )
