"""Choose the degree of a polynomial."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.data.expressions import evaluate
from formulamodels.data.source import snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.polynomials import count_distinct
from formulamodels.design.variables import Numeric
from formulamodels.errors import FormulaError, check_options, warn
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.printer import show
from formulamodels.inference.adequacy import MAX_POWER, is_exact
from formulamodels.inference.distributions import f_p_value
from formulamodels.inference.hypotheses import wald
from formulamodels.linear.api import lm
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.submodels import among_terms

# An odd curve such as x^3 shows nothing in its square, so one degree ahead is too few.
LOOK_AHEAD = 2
MAX_POLYNOMIAL_COLUMNS = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class DegreeSelection:
    """The outcome of `select_degree`.

    Attributes
    ----------
    degree
        The degree that was chosen.
    fit
        The polynomial of that degree.
    """

    degree: int
    fit: LinearFit
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """For each degree tried, `df_resid rss adj_r2 aic` and the `p_value` of what it leaves."""
        return self._table.copy()

    def __repr__(self) -> str:
        return f"Degree {self.degree}: {self.fit.formula}\n{self._table}"


@quiet
def select_degree(
    formula: str, data: Any, max_degree: int = 5, *, alpha: float = 0.05, **options: Any
) -> DegreeSelection:
    """Find the lowest full polynomial, cross terms included, that leaves no pattern.

    Each degree is tested against the next two, and for curvature in each predictor. The smallest
    p-value is multiplied by the number of tests, and a pattern is left if that is below `alpha`.

    Parameters
    ----------
    formula
        Its numeric terms are the polynomial's variables. Factors, columns with two values and
        other terms stay as they are.
    data
        As for `lm`.
    max_degree
        The highest degree to return. A warning says so if it still leaves a pattern.
    alpha
        At most the chance of going past the right degree.
    **options
        Those of `lm`.

    Examples
    --------
    >>> chosen = fm.select_degree("mpg ~ wt", fm.datasets.load("mtcars"))
    >>> chosen.degree, chosen.fit.formula
    (2, 'mpg ~ poly(wt, 2)')
    """
    if not isinstance(max_degree, numbers.Integral) or not 1 <= max_degree < MAX_POWER:
        raise FormulaError(f"`max_degree` must be a whole number from 1 to {MAX_POWER - 1}.")
    if not isinstance(alpha, numbers.Real) or not 0 < alpha < 1:
        raise FormulaError(f"`alpha` must lie between 0 and 1, as 0.05 does, not {alpha!r}.")
    check_options(options, select_degree, lm)
    source = snapshot(data, "`select_degree`")
    family = _family(lm(formula, source, **options))
    fit_of = functools.cache(lambda degree: lm(family.formula(degree), source, **options))
    rows = {}
    for degree in range(1, max_degree + 1):
        fit, p_value = fit_of(degree), _pattern(family, fit_of, degree)
        merits = (fit.adj_r2, fit.aic) if fit._errors.has_likelihood else (math.nan, math.nan)
        rows[degree] = (fit.df_resid, fit.rss, *merits, p_value)
        if not p_value < alpha or not family.is_within_reach(degree + 1):
            break
    if p_value < alpha:
        warn(
            f"Degree {degree} still leaves a pattern (p = {p_value:.2g}). Raise `max_degree`, "
            "transform a variable, or try a spline or a nonlinear model."
        )
    columns = ["df_resid", "rss", "adj_r2", "aic", "p_value"]
    table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="degree"), columns)
    return DegreeSelection(degree, fit, table)


class _Family(NamedTuple):
    """Polynomials in `variables`, of which one has only `distinct` values, beside `others`."""

    left: str
    variables: list[str]
    distinct: int
    others: list[str]

    def formula(self, degree: int) -> str:
        if degree < self.distinct:
            polynomial = f"poly({', '.join(self.variables)}, {degree})"
        else:
            # Some powers are aliased, which only the raw basis allows.
            scaled = ", ".join(f"scale({variable})" for variable in self.variables)
            polynomial = f"poly({scaled}, {degree}, raw = TRUE)"
        return f"{self.left} ~ {' + '.join([polynomial, *self.others])}"

    def is_within_reach(self, degree: int) -> bool:
        return math.comb(len(self.variables) + degree, degree) <= MAX_POLYNOMIAL_COLUMNS


def _family(fit: LinearFit) -> _Family:
    variables, others, fewest = [], [], MAX_POWER + LOOK_AHEAD
    for term in fit._design.terms:
        part, distinct = term.parts[0], 0
        if len(term.parts) == 1 and isinstance(part, Numeric):
            distinct = count_distinct(evaluate(part.inputs[0], fit._problem.table), max(fewest, 3))
        if distinct > 2:
            variables.append(term.label)
            fewest = min(fewest, distinct)
        else:
            others.append(":".join(among_terms(part.label) for part in term.parts))
    if not variables:
        raise FormulaError('`select_degree` needs a numeric term to raise, as in "y ~ x1 + x2".')
    terms = plan_formula(fit.formula, fit._rows.data, fit._spec.options["functions"]).terms
    left = parse_formula(fit.formula).left
    assert left is not None
    others += [show(terms.variables[i]) for i in terms.offsets] + ["0"] * (not terms.intercept)
    return _Family(show(left), variables, fewest, others)


def _pattern(family: _Family, fit_of: Callable[[int], LinearFit], degree: int) -> float:
    """Bonferroni's p-value over the tests of what a degree leaves, or NaN if none can be made."""
    fit = fit_of(degree)
    if is_exact(fit._problem, fit._solution):
        return math.nan
    # With one variable, its curvature is the next degree.
    tests = fit.curvature()["p_value"].tolist() if len(family.variables) > 1 else []
    for higher in filter(family.is_within_reach, range(degree + 1, degree + LOOK_AHEAD + 1)):
        full = fit_of(higher)
        if full.df_resid < fit_of(higher - 1).df_resid and full._plug_in.df:
            tests.append(_p_value_of_rest(fit, full))
    tests = [p for p in tests if not math.isnan(p)]
    return min(1.0, len(tests) * float(min(tests))) if tests else math.nan


def _p_value_of_rest(fit: LinearFit, full: LinearFit) -> float:
    """Wald's test, by the covariance of the `full` polynomial, that the lower one is enough."""
    vcov, solution, count = full._vcov, full._solution, fit.df_resid - full.df_resid
    if not full._errors.is_estimated:
        gain = np.float64(max(fit.rss - full.rss, 0))
        return float(f_p_value(gain / count / vcov.scale**2, count, vcov.df))
    # In the full model's orthonormal basis, find the directions that the lower one does not span.
    problem, rank = full._problem, solution.rank

    def make(rows: slice | Ints) -> Floats:
        table = problem.table.take(rows)
        bases = [f._model.project(f._estimates, table, f._solution.cov_factor) for f in (full, fit)]
        return np.hstack(bases)

    blocks = problem.blocks(make, 2 * len(solution.coef))
    spanned = sum(block[:, :rank].T @ block[:, rank:] for block in blocks)
    rest = np.linalg.qr(spanned, mode="complete")[0][:, -count:].T
    loadings = vcov.factor(rest)
    multiplier, df = vcov.joint(loadings)
    chi_square = wald(rest @ solution.effects[~np.isnan(solution.effects)], loadings)
    return float(f_p_value(multiplier * chi_square / count, count, df))
