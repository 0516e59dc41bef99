"""Choose the degree of a polynomial, by forward testing.

Each degree is tested against the next two by F tests, and for curvature in each variable. Where a
higher polynomial has too many columns to fit, its products of variables are screened one by one.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.data.expressions import evaluate
from formulamodels.data.source import snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.polynomials import count_distinct
from formulamodels.design.variables import Categorical, Numeric
from formulamodels.errors import ArgumentError, DataError, FormulaError, check_options, warn
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.printer import show
from formulamodels.inference.adequacy import MAX_POWER
from formulamodels.inference.distributions import t_p_value
from formulamodels.inference.hypotheses import nested_f, wald_f
from formulamodels.linear.api import lm
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.submodels import among_terms
from formulamodels.problem import row_slices

# An odd curve such as x^3 shows nothing in its square, so one degree ahead is too few.
LOOK_AHEAD = 2
MAX_POLYNOMIAL_COLUMNS = 3_000  # a fit then takes some seconds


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
        other terms stay as they are. With no intercept, the curve goes through the origin.
    data
        As for `lm`.
    max_degree
        The highest degree to return. Nor is one returned that the data cannot estimate. A warning
        says so if the highest still leaves a pattern.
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
        raise ArgumentError(f"`max_degree` must be a whole number from 1 to {MAX_POWER - 1}.")
    if not isinstance(alpha, numbers.Real) or not 0 < alpha < 1:
        raise ArgumentError(f"`alpha` must lie between 0 and 1, as 0.05 does, not {alpha!r}.")
    check_options(options, select_degree, lm)
    source = snapshot(data, "`select_degree`")
    family = _family(lm(formula, source, **options))
    fit_of = functools.cache(lambda degree: lm(family.formula(degree), source, **options))
    rows = {}
    for degree in range(1, max_degree + 1):
        fit, p_value = fit_of(degree), _pattern(family, fit_of, degree)
        merits = (fit.adj_r2, fit.aic) if fit._errors.has_likelihood else (math.nan, math.nan)
        rows[degree] = (fit.df_resid, fit.rss, *merits, p_value)
        if not p_value < alpha:
            break
        obstacle = _obstacle(family, fit_of, degree + 1)
        pattern = f"Degree {degree} still leaves a pattern (p = {p_value:.2g})"
        if obstacle and degree == 1:
            raise DataError(
                f"{pattern}, but {obstacle}. Use fewer variables, or choose the terms yourself."
            )
        if obstacle or degree == max_degree:
            remedy = f", but {obstacle}. Try" if obstacle else ". Raise `max_degree`, or try"
            warn(f"{pattern}{remedy} a transformation, a spline or a nonlinear model.")
            break
    columns = ["df_resid", "rss", "adj_r2", "aic", "p_value"]
    table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="degree"), columns)
    return DegreeSelection(degree, fit, table)


class _Family(NamedTuple):
    """Polynomials in `variables`, each with its number of `distinct` values, beside `others`.

    `values` has a row for each variable. There is `room` for this many of a polynomial's columns.
    """

    left: str
    variables: list[str]
    distinct: list[int]
    values: Floats
    others: list[str]
    through_origin: bool
    room: int

    def formula(self, degree: int) -> str:
        if degree < min(self.distinct):
            raw = ", raw = TRUE" if self.through_origin else ""
            terms = [f"poly({', '.join(self.variables)}, {degree}{raw})"]
        else:
            terms = list(map(self._product, self._monomials(degree)))
        return f"{self.left} ~ {' + '.join([*terms, *self.others])}"

    def is_within_reach(self, degree: int) -> bool:
        """Whether the polynomial can be fitted, with some residuals left."""
        width = math.comb(len(self.variables) + degree, degree) - 1
        return width <= MAX_POLYNOMIAL_COLUMNS and len(self._monomials(degree)) <= self.room

    def _monomials(self, degree: int) -> list[Counter[int]]:
        """The powers in each product. A variable with k values has none from the kth up."""
        places = range(len(self.variables))
        products = (combinations_with_replacement(places, d) for d in range(1, degree + 1))
        monomials = map(Counter, chain(*products))
        return [m for m in monomials if all(power < self.distinct[j] for j, power in m.items())]

    def _product(self, powers: Counter[int]) -> str:
        form = "({})" if self.through_origin else "scale({})"
        bases = {form.format(self.variables[j]): power for j, power in powers.items()}
        factors = [base if power == 1 else f"{base}^{power}" for base, power in bases.items()]
        return f"I({'*'.join(factors)})"


def _family(fit: LinearFit) -> _Family:
    design, table = fit._design, fit._problem.table
    variables, distinct, values, others = [], [], [], []
    for term in design.terms:
        if len(term.parts) == 1 and isinstance(term.parts[0], Numeric):
            x = evaluate(term.parts[0].inputs[0], table)
            if (count := count_distinct(x, MAX_POWER + LOOK_AHEAD)) > 2:
                variables.append(term.label)
                distinct.append(count)
                values.append(x)
                continue
        others.append(":".join(among_terms(part.label) for part in term.parts))
    if not variables:
        raise FormulaError('`select_degree` needs a numeric term to raise, as in "y ~ x1 + x2".')
    terms = plan_formula(fit.formula, fit._rows.data, fit._spec.options["functions"]).terms
    left = parse_formula(fit.formula).left
    assert left is not None
    others += [show(terms.variables[i]) for i in terms.offsets]
    if not terms.intercept:
        others.append("0")
    # Without an intercept, the first factor has a column for every level, and takes its place.
    factors = [t for t in design.terms if all(isinstance(part, Categorical) for part in t.parts)]
    through_origin = not (design.intercept or factors)
    room = fit.df_resid + len(variables) - fit._errors.count - (not fit._errors.known_sd)
    return _Family(show(left), variables, distinct, np.array(values), others, through_origin, room)


def _obstacle(family: _Family, fit_of: Callable[[int], LinearFit], degree: int) -> str | None:
    """Why a degree cannot be chosen, if it cannot."""
    if not family.is_within_reach(degree):
        return (
            f"degree {degree} has too many coefficients for these rows, or more than the limit of "
            f"{MAX_POLYNOMIAL_COLUMNS:,}"
        )
    if degree >= max(family.distinct) or len(fit_of(degree)._aliased) > len(fit_of(1)._aliased):
        return f"the variables have too few different settings to estimate degree {degree}"
    return None


def _pattern(family: _Family, fit_of: Callable[[int], LinearFit], degree: int) -> float:
    """The least p-value of what a degree leaves, with a Bonferroni correction, or else NaN."""
    fit = fit_of(degree)
    if fit._is_exact:
        return math.nan
    has_several = len(family.variables) > 1  # with one variable, its curvature is the next degree
    tests = fit.curvature()["p_value"].tolist() if has_several else []
    for higher in range(degree + 1, degree + LOOK_AHEAD + 1):
        if not family.is_within_reach(higher):
            tests += [_screened(family, fit, higher)] if has_several else []
        elif fit_of(higher).df_resid < fit_of(higher - 1).df_resid:
            tests.append(_p_value_of_rest(fit, fit_of(higher)))
    tests = [p for p in tests if not math.isnan(p)]
    return min(1.0, len(tests) * float(min(tests))) if tests else math.nan


def _screened(family: _Family, fit: LinearFit, degree: int) -> float:
    """The score test of each product of this degree alone, with a Bonferroni correction.

    The products are not made orthogonal to the fit, so the test errs towards finding nothing.
    """
    count, problem = len(family.variables), fit._problem
    if math.comb(count + degree - 2, degree - 1) > MAX_POLYNOMIAL_COLUMNS:
        return math.nan
    if not problem.errors.is_independent:
        raise DataError(
            f"Degree {degree} has too many coefficients to test. Use fewer variables, or more rows."
        )
    x = family.values - (0 if family.through_origin else family.values.mean(axis=1, keepdims=True))
    x /= np.abs(x).max(axis=1, keepdims=True)
    lower = np.array(list(combinations_with_replacement(range(count), degree - 1)))
    scores, squares = np.zeros((2, len(lower), count))
    weights, residuals = problem.weights, fit._bounded
    for rows in row_slices(len(weights), len(lower)):
        products = x[:, rows][lower].prod(axis=1)
        scores += products @ (x[:, rows] * weights[rows] * residuals[rows]).T
        squares += products**2 @ (x[:, rows] ** 2 * weights[rows]).T
    largest = np.nanmax(np.abs(scores) / np.sqrt(squares)) / fit._plug_in.scale
    return float(math.comb(count + degree - 1, degree) * t_p_value(largest, math.inf))


def _p_value_of_rest(fit: LinearFit, full: LinearFit) -> float:
    """Wald's test, by the covariance of the `full` polynomial, that the lower one is enough."""
    vcov, solution, count = full._vcov, full._solution, fit.df_resid - full.df_resid
    if not full._errors.is_estimated:
        return float(nested_f(max(fit.rss - full.rss, 0), count, vcov)[1])
    # In the full model's orthonormal basis, find the directions that the lower one does not span.
    problem, rank = full._problem, solution.rank

    def make(rows: slice | Ints) -> Floats:
        table = problem.table.take(rows)
        bases = [f._model.project(f._estimates, table, f._solution.cov_factor) for f in (full, fit)]
        return np.hstack(bases)

    blocks = problem.blocks(make, 2 * len(solution.coef))
    spanned = sum(block[:, :rank].T @ block[:, rank:] for block in blocks)
    rest = np.linalg.qr(spanned, mode="complete")[0][:, -count:].T
    return wald_f(rest @ solution.estimable_effects, vcov.factor(rest), vcov)[2]
