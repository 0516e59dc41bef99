"""The analysis of variance of one linear fit, by term."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, quiet, ratio
from formulamodels.design.spec import Design
from formulamodels.errors import FitError, quoted
from formulamodels.inference.distributions import f_p_value
from formulamodels.inference.hypotheses import wald
from formulamodels.linalg.elimination import eliminate
from formulamodels.linalg.qr import qr_update
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.model import LinearModel
from formulamodels.linear.solution import LinearSolution


@quiet
def term_anova(fit: LinearFit, kind: int) -> pd.DataFrame:
    """Test each term after those before it (1), all that do not contain it (2), or all (3)."""
    if fit._aliased and (kind == 3 or (kind == 2 and fit._sandwich)):
        raise FitError(
            f"These type {kind} tests are undefined, since {quoted(fit._aliased)} cannot be "
            "estimated, as happens when a cell is empty. Use plain type 2, or remove the term."
        )
    if kind == 3:
        fit = _recoded(fit, "sum")
    elif kind == 2 and fit._aliased:  # what an aliased term adds can depend on its coding
        fit = _recoded(fit, "treatment")
    design, solution = fit._design, fit._solution
    if kind == 1:
        effects = list(_in_turn(design, solution, _estimable_effects(solution)))
    elif fit._aliased:
        effects = list(_refitted_effects(design, solution))
    else:
        effects = list(_dropped_effects(design, solution, kind))
    df, sum_sq = np.array([len(e) for e in effects]), np.array([e @ e for e in effects])
    statistic = sum_sq / df / fit._scale**2
    if fit._sandwich and kind == 1:
        cov_factors = _in_turn(design, solution, fit._sandwich.middle)
        statistic = np.array([wald(*pair) for pair in zip(effects, cov_factors, strict=True)]) / df
    elif fit._sandwich:
        statistic = (
            np.array(list(_robust_chi_squares(design, solution.coef, fit._cov_factor, kind))) / df
        )
    columns = {
        "df": np.append(df, fit.df_resid).astype(int),
        "sum_sq": np.append(sum_sq, solution.rss),
        "mean_sq": np.append(sum_sq / df, ratio(solution.rss, fit.df_resid)),
        "F": np.append(statistic, np.nan),
        "p_value": np.append(f_p_value(statistic, df, fit._df), np.nan),
    }
    table = pd.DataFrame(columns, index=[*(term.label for term in design.terms), "Residuals"])
    # R's sequential table leaves out a term whose columns are all aliased.
    return table[np.append(df > 0, True)] if kind == 1 and not df.all() else table


def _recoded(fit: LinearFit, coding: str) -> LinearFit:
    model = LinearModel(fit._design.recoded(coding))
    if model.design.terms == fit._design.terms:
        return fit
    problem = replace(fit._problem, model=model)
    solved = (
        problem
        if fit._errors.has_likelihood
        else replace(problem, response=fit._fitted + fit._bounded)
    )
    solution = solved.solve()
    assert isinstance(solution, LinearSolution)
    return fit._dressed(replace(fit, _problem=problem, _solution=solution, _sandwich=None))


def _estimable_effects(solution: LinearSolution) -> Floats:
    return solution.effects[~np.isnan(solution.effects)]


def _in_turn(design: Design, solution: LinearSolution, rows: Floats) -> Iterator[Floats]:
    """Split by term what has a row for each column that is not aliased."""
    places = np.append(0, np.cumsum(~np.isnan(solution.effects)))
    return (rows[places[term.columns.start] : places[term.columns.stop]] for term in design.terms)


def _dropped_effects(design: Design, solution: LinearSolution, kind: int) -> Iterator[Floats]:
    """Dropping coefficients loses the part of the effects that their rows of the root span."""
    for own, containing in _hierarchy(design, kind):
        basis = np.linalg.qr(solution.cov_factor[np.append(containing, own)].T)[0]
        yield solution.effects @ basis[:, -len(own) :]


def _robust_chi_squares(
    design: Design, coef: Floats, cov_factor: Floats, kind: int
) -> Iterator[float]:
    """What each term adds to the Wald statistic of the terms that contain it, as in R's car."""
    for own, containing in _hierarchy(design, kind):
        both = np.append(containing, own)
        yield wald(coef[both], cov_factor[both]) - wald(coef[containing], cov_factor[containing])


def _refitted_effects(design: Design, solution: LinearSolution) -> Iterator[Floats]:
    """Type 2 effects where columns are aliased, and may cease to be when others are dropped."""
    for own, containing in _hierarchy(design, 2):
        others = np.setdiff1d(np.arange(design.width), np.append(own, containing))
        order = np.append(others, own)
        r_factor = qr_update([solution.r_factor[:, np.append(order, -1)]], len(order) + 1)
        solved = eliminate(r_factor, solution.sizes[order])
        yield solved.effects[solved.kept >= len(others)]


def _hierarchy(design: Design, kind: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield each term's columns, and for type 2 those of the terms that contain it."""
    columns = np.arange(design.width)
    parts = [frozenset(part.label for part in term.parts) for term in design.terms]
    products = [(p, t.columns) for p, t in zip(parts, design.terms, strict=True) if len(p) > 1]
    for own, term in zip(parts, design.terms, strict=True):
        containing = [columns[where] for other, where in products if kind == 2 and own < other]
        yield columns[term.columns], np.concatenate([columns[:0], *containing])
