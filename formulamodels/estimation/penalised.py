"""Choose lambda for a linear problem, and solve there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import FormulaError, IdentifiabilityError
from formulamodels.estimation.penalised_inputs import checked_lam, rows_of
from formulamodels.estimation.problem import Problem
from formulamodels.solvers.penalised import ridge
from formulamodels.solvers.penalised.blas import one_blas_thread
from formulamodels.solvers.penalised.paths import solve_path
from formulamodels.solvers.penalised.penalty import Penalty, degrees_of_freedom, grid, lead_in
from formulamodels.solvers.penalised.reduction import Layout, Reduced
from formulamodels.solvers.penalised.samples import Path, Rows
from formulamodels.solvers.penalised.spectrum import Spectrum
from formulamodels.solvers.penalised.validation import (
    FIT_TOLERANCE,
    Curve,
    cross_validate,
    folds_of_rows,
    reduce_rows,
)


@dataclass(frozen=True)
class Shrunk:
    """The coefficients at one lambda, with the `rule` that chose it, and that rule's `curve`.

    Both are None if lambda was given, and the curve is None for a rule that needs none.
    """

    lam: float
    coef: Floats
    edf: float
    layout: Layout
    rule: str | None
    curve: Curve | None


def solve_ridge(problem: Problem, layout: Layout, lam: Any) -> tuple[Shrunk, Spectrum]:
    """Minimise RSS + lam Σb², at a given `lam` or by a rule."""
    lam, rows = checked_lam(lam, ["loocv", "gcv", "hkb"]), rows_of(problem)
    with one_blas_thread():
        spectrum, rule, curve = ridge.decompose(rows, layout, overwrite=True), None, None
        if isinstance(lam, float):
            if lam == 0:
                _check_unique(spectrum)
        elif isinstance(lam, str) and lam == "hkb":
            rule, lam = lam, len(rows) * ridge.hoerl_kennard_baldwin(spectrum)
        else:
            if not (rows.is_tall or spectrum.spans_rows):
                rows = rows_of(problem)  # the first copy was overwritten
            rule, curve = lam if isinstance(lam, str) else "loocv", ridge_curve(spectrum, rows, lam)
            lam = float(curve.lams[curve.best])
        scaled = np.array([lam / len(rows)])
        coef, edf = spectrum.coef(scaled)[0], len(rows) - float(spectrum.residual_df(scaled)[0])
    return Shrunk(lam, coef, edf, layout, rule, curve), spectrum


def ridge_curve(spectrum: Spectrum, rows: Rows, lam: str | Floats) -> Curve:
    """A rule's curve with its true minimum, or leave-one-out at some lambdas, in users' units."""
    if len(rows) <= spectrum.recovery.free_rank:
        raise FormulaError(
            "The unpenalised terms fit the data exactly, so there is no lambda to choose. "
            "Name fewer in `unpenalized`."
        )
    if not isinstance(lam, str):
        return replace(ridge.leave_one_out(spectrum, rows, lam / len(rows)), lams=lam)
    lams = ridge.ridge_grid(spectrum)
    if lam == "gcv":
        curve = ridge.refine(ridge.generalised_error(spectrum, lams))
    else:
        curve = ridge.refine(ridge.leave_one_out(spectrum, rows, lams))
    return replace(curve, lams=curve.lams * len(rows))


def solve_along_path(
    problem: Problem, layout: Layout, penalty: Penalty, lam: Any, labels: Ints
) -> tuple[Shrunk, Path | None]:
    """Solve at a given `lam`; or cross-validate, and then give the whole path as well."""
    lam = checked_lam(lam, ["cv", "1se"])
    if isinstance(lam, float) and lam == 0:
        return solve_ridge(problem, layout, lam)[0], None
    rows, rule, curve = rows_of(problem), None, None
    with one_blas_thread():
        if isinstance(lam, float):
            reduced = reduce_rows(rows, layout, overwrite=True)
            lams = _grid(penalty, reduced, rows, layout)
            # Which local minimum is found depends on the whole path, so keep to the usual one.
            before, after = (
                lead_in(lams, lam),
                lams[:0] if penalty.convex else lams[lams < lam * 0.999],
            )
            steps, place = np.array([*before, lam, *after]), len(before)
            path = solve_path(reduced, penalty, steps, FIT_TOLERANCE)
        else:
            folds = folds_of_rows(rows, labels, layout)
            reduced, lams = folds.whole, _grid(penalty, folds.whole, rows, layout)
            rule, wanted = (lam, lams) if isinstance(lam, str) else ("cv", lam)
            path, curve = cross_validate(folds, penalty, wanted, lead_in(lams, wanted[0]))
            place = curve.simplest if rule == "1se" else curve.best
            lam = float(wanted[place])
        chosen = Path(path.columns, path.coef[[place]])
        edf = degrees_of_freedom(penalty, reduced, lam, chosen.dense(len(reduced.cross))[0])
        full = None if curve is None else reduced.recovery.expand(path)
        coef = reduced.recovery.expand(chosen).dense(len(layout.penalised))[0]
    return Shrunk(lam, coef, edf, layout, rule, curve), full


def _grid(penalty: Penalty, reduced: Reduced, rows: Rows, layout: Layout) -> Floats:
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
