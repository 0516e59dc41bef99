"""The analysis of variance of one linear fit, by term, with no refits.

The effects are the response's coordinates in the orthonormal basis of the design. A term's sum of
squares is that of the effects in the directions which the term adds. Types 2 and 3 are those of
R's `car::Anova`. With a sandwich or estimated weights, the same directions get Wald's test.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from formulamodels.arrays import Floats, Ints, quiet, ratio
from formulamodels.design.spec import Design
from formulamodels.inference.frames import labelled
from formulamodels.inference.hypotheses import nested_f, wald_f
from formulamodels.linalg.elimination import eliminate
from formulamodels.linalg.qr import qr_update
from formulamodels.linear.model import design_of
from formulamodels.linear.solution import LinearSolution
from formulamodels.problem import Estimate
from formulamodels.vcov import Vcov


@quiet
def term_anova(estimate: Estimate, vcov: Vcov, kind: int) -> pd.DataFrame:
    """Test each term after those before it (1), all that do not contain it (2), or all (3)."""
    design, solution = design_of(estimate), estimate.solution
    assert isinstance(solution, LinearSolution)
    is_aliased = solution.rank < design.width
    if kind == 1:
        effects = list(_in_turn(design, solution, solution.estimable_effects))
    elif is_aliased:
        effects = list(_refitted_effects(design, solution))
    else:
        effects = list(_dropped_effects(design, solution, kind))
    df, sum_sq = np.array([len(e) for e in effects]), np.array([e @ e for e in effects])
    statistic, p_value = nested_f(sum_sq, df, vcov)
    if vcov.middle is not None:
        for row, (values, loadings) in enumerate(_hypotheses(design, solution, vcov, kind)):
            _, statistic[row], p_value[row] = wald_f(values, loadings, vcov)
    values = np.full((len(df) + 1, 5), np.nan)
    values[:-1] = np.transpose([df, sum_sq, sum_sq / df, statistic, p_value])
    values[-1, :3] = estimate.df_resid, solution.rss, ratio(solution.rss, estimate.df_resid)
    labels = [*(term.label for term in design.terms), "Residuals"]
    table = labelled(values, labels, ["df", "sum_sq", "mean_sq", "F", "p_value"])
    # R's sequential table leaves out a term whose columns are all aliased.
    return table[np.append(df > 0, True)] if kind == 1 and not df.all() else table


def _in_turn(design: Design, solution: LinearSolution, rows: Floats) -> Iterator[Floats]:
    """Split by term what has a row for each column that is not aliased."""
    places = np.append(0, np.cumsum(~np.isnan(solution.effects)))
    return (rows[places[term.columns.start] : places[term.columns.stop]] for term in design.terms)


def _dropped_effects(design: Design, solution: LinearSolution, kind: int) -> Iterator[Floats]:
    """Dropping coefficients loses the part of the effects that their rows of R⁻¹ span."""
    for own, containing in _hierarchy(design, kind):
        reflections = lapack.dgeqrf(solution.cov_factor[np.append(containing, own)].T)
        basis = lapack.dorgqr(*reflections[:2])[0]
        yield solution.effects @ basis[:, -len(own) :]


def _hypotheses(
    design: Design, solution: LinearSolution, vcov: Vcov, kind: int
) -> Iterator[tuple[Floats, Floats]]:
    """The contrasts that test each term under any covariance: their values and loadings."""
    assert vcov.middle is not None
    if kind == 1:
        effects = _in_turn(design, solution, solution.estimable_effects)
        yield from zip(effects, _in_turn(design, solution, vcov.middle), strict=True)
        return
    factor = vcov.factor(solution.cov_factor)
    for own, containing in _hierarchy(design, kind):
        # As in R's car, test the part of the term that is uncorrelated with those that contain it.
        slopes = np.linalg.lstsq(factor[containing].T, factor[own].T, rcond=None)[0].T
        loadings = factor[own] - slopes @ factor[containing]
        yield solution.coef[own] - slopes @ solution.coef[containing], loadings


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
