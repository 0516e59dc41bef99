"""The result of a linear least-squares fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.data.source import Source
from formulamodels.design.plan import plan_formula
from formulamodels.design.polynomials import Polynomial
from formulamodels.design.spec import Design, is_named
from formulamodels.design.variables import Categorical
from formulamodels.errors import FitError, listing, quoted
from formulamodels.formula.tree import Name, Node, names_in
from formulamodels.inference.hypotheses import HypothesisTest, f_test, wald_f
from formulamodels.linalg.elimination import column_norms
from formulamodels.linalg.qr import qr_update
from formulamodels.linear import selection
from formulamodels.linear.anova import term_anova
from formulamodels.linear.model import LinearModel, design_of
from formulamodels.linear.solution import LinearSolution
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.spec import FitSpec
from formulamodels.results.summary import Grid, Summary, aligned


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(LeastSquaresFit):
    """A linear model, as `lm`, `wls` and `gls` return it.

    Examples
    --------
    >>> fm.lm("dist ~ speed", fm.datasets.load("cars"))
    Linear model: dist ~ speed
     (Intercept)       speed
          -17.58       3.932
    50 rows, residual sum of squares 1.135e+04
    """

    @property
    def _solution(self) -> LinearSolution:
        assert isinstance(self._estimate.solution, LinearSolution)
        return self._estimate.solution

    @property
    def _title(self) -> str:
        if not self._errors.has_likelihood:
            return "Robust linear model"
        if not self._errors.is_independent:
            return "Generalised least squares"
        return "Linear model" if self._errors.weights is None else "Weighted linear model"

    @property
    def _design(self) -> Design:
        return design_of(self._estimate)

    @property
    def _aliased(self) -> list[str]:
        return [self._design.names[i] for i in np.flatnonzero(np.isnan(self._estimates))]

    @property
    def _has_intercept(self) -> bool:
        return self._design.intercept

    @property
    def _magnitude(self) -> float:
        """Terms that cancel each other leave their own rounding error."""
        sizes = np.fmax(np.abs(self._estimates), 0)  # an aliased coefficient counts as zero
        return max(super()._magnitude, float(sizes.dot(self._solution.sizes)))

    @property
    def _explained(self) -> float:
        return float(np.nansum(self._solution.effects[self._design.intercept :] ** 2))

    @quiet
    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, with the `statistic p_value df` of the overall test."""
        test, count = self._overall_test(), self._solution.rank - self._design.intercept
        statistic, p_value = (test.statistic, test.p_value) if test else (math.nan, math.nan)
        return super().glance().assign(statistic=statistic, p_value=p_value, df=count)

    @quiet
    def drop1(self) -> pd.DataFrame:
        """Test each term that is not part of an interaction: `df sum_sq rss aic F p_value`.

        `rss` and `aic` are those of the fit without the term. As in R, a least-squares `aic` leaves
        out a constant here, so compare it with the one in the printed heading. For a family the
        sums of squares are deviances.

        Examples
        --------
        >>> fm.lm("mpg ~ wt + hp + disp", fm.datasets.load("mtcars")).drop1().round(3)
        Without each term. With all of them: rss 194.991, aic 65.831
              df  sum_sq      rss     aic       F  p_value
        wt     1  88.503  283.493  75.806  12.709    0.001
        hp     1  51.692  246.683  71.356   7.423    0.011
        disp   1   0.057  195.048  63.840   0.008    0.929
        """
        return selection.drop1(self)

    @quiet
    def add1(self, scope: str) -> pd.DataFrame:
        """Test each term of `scope` that could be added, with the columns of `drop1`.

        In `scope`, a `.` stands for the fit's own terms.

        Examples
        --------
        >>> fm.lm("mpg ~ wt + hp", fm.datasets.load("mtcars")).add1("~ .^2 + disp").round(3)
        With each term. With none of them: rss 195.048, aic 63.840
               df  sum_sq      rss     aic       F  p_value
        disp    1   0.057  194.991  65.831   0.008    0.929
        wt:hp   1  65.286  129.761  52.799  14.088    0.001
        """
        return selection.add1(self, scope)

    @quiet
    def vif(self) -> pd.Series[float]:
        """How many times each term's variance is inflated by its correlation with the others.

        A term of several columns has Fox and Monette's (1992) generalised factor, whose root of
        order 2·df compares with the square root of a single column's.

        Examples
        --------
        >>> fm.lm("mpg ~ wt + hp + disp", fm.datasets.load("mtcars")).vif().round(2).to_dict()
        {'wt': 4.84, 'hp': 2.74, 'disp': 7.32}
        """
        if self._aliased:
            raise FitError(f"The inflation is infinite: {quoted(self._aliased)} is aliased.")
        # Without the intercept's row, the R factor is that of the columns less their means.
        r_factor, factors = self._solution.r_factor[self._design.intercept :], {}
        for term in self._design.terms:
            norms = column_norms(r_factor[:, term.columns])
            # The factor is the determinant of the term's correlations times that of their inverse.
            own = r_factor[:, term.columns] / norms
            inverse = self._solution.cov_factor[term.columns].T * norms
            diagonals = [qr_update([block], len(norms)).diagonal() for block in (own, inverse)]
            factors[term.label] = np.prod(diagonals[0] * diagonals[1]) ** 2
        return pd.Series(factors, name="vif", dtype=float)

    @quiet
    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook."""
        parts: list[str | Grid] = [f"{self._title}: {self.formula}", "", *self._residual_parts()]
        parts += [self._coefficient_heading, *self._coefficient_parts(), "", *self._error_notes()]
        test = self._overall_test()
        if test and self._errors.has_likelihood:
            r2 = f"Multiple R-squared:  {self.r2:.4g},  Adjusted R-squared:  {self.adj_r2:.4g}"
            parts.append(r2)
        parts += [str(test)] if test else []
        return Summary([*parts, *self._design_notes()])

    @property
    def _coefficient_heading(self) -> str:
        if not self._aliased:
            return "Coefficients:"
        return f"Coefficients: ({len(self._aliased)} not defined because of singularities)"

    def _overall_test(self) -> HypothesisTest | None:
        """The test of all the terms together, if there are any."""
        first, vcov = int(self._design.intercept), self._vcov
        effects = self._solution.estimable_effects[first:]
        if not len(effects) or not vcov.df or self._is_exact:
            return None
        if vcov.middle is None:
            return f_test("All terms", effects @ effects / vcov.scale**2, len(effects), vcov.df)
        df, statistic, _ = wald_f(effects, vcov.middle[first:], vcov)
        return f_test("All terms", statistic * len(effects), len(effects), df)

    def _term_anova(self, kind: int) -> pd.DataFrame:
        if self._aliased and (kind == 3 or (kind == 2 and self._has_sandwich)):
            raise FitError(
                f"These type {kind} tests are undefined, since {quoted(self._aliased)} cannot be "
                "estimated, as happens when a cell is empty. Use plain type 2, or remove the term."
            )
        if kind == 2 and self._aliased:  # what an aliased term adds can depend on its coding
            fit = self._recoded("treatment")
            table = term_anova(fit._estimate, fit._plug_in, kind)
        else:
            fit = self._recoded("sum") if kind == 3 else self
            table = term_anova(fit._estimate, fit._vcov, kind)
        return table.assign(F=math.nan, p_value=math.nan) if self._is_exact else table

    @quiet
    def _recoded(self, coding: str) -> LinearFit:
        """The same fit, with another coding of its factors."""
        model = LinearModel(self._design.recoded(coding))
        if model.design.terms == self._design.terms:
            return self
        rows = self._rows.with_model(model)
        if (problem := rows.held) is None:
            solution = model.solve_rows(rows)
        elif self._errors.has_likelihood:
            solution = model.solve(problem)
        else:
            solution = model.solve(replace(problem, response=self._fitted + self._bounded))
        return self._with_solution(rows, solution)

    def _residual_parts(self) -> list[str | Grid]:
        """The quartiles of the residuals. Those of Dask's partitions cannot be merged."""
        if not self.df_resid or self._is_exact or self._rows.held is None:
            return []
        problem, weights = self._problem, self._errors.weights
        residuals = problem.weighted(self._residuals)[problem.counted]
        quartiles = np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1])
        if (largest := np.abs(quartiles).max()) > 0:
            quartiles[np.abs(quartiles) < 1e-6 * largest] = 0
        cells = zip(["Min", "1Q", "Median", "3Q", "Max"], aligned(quartiles), strict=True)
        grid = Grid([""], {heading: [cell] for heading, cell in cells})
        return ["Residuals:" if weights is None else "Weighted Residuals:", grid, ""]

    def _design_notes(self) -> list[str]:
        notes = []
        for part in (part for term in self._design.terms for part in term.parts):
            if isinstance(part, Polynomial):
                kind = "raw powers" if part.raw else "orthogonal polynomials"
                crossed = " with all cross terms" if min(len(part.inputs), part.degree) > 1 else ""
                notes.append(f"{part.label}: {kind}{crossed}")
        if self._aliased:
            notes.append(f"Aliased with earlier columns: {listing(self._aliased, most=20)}")
        return list(dict.fromkeys(notes))

    def _predictors(self) -> dict[str, Node]:
        """Take a column on the scale on which it enters, `log(x)` say, if there is just one."""
        scales: dict[str, set[Node]] = {}
        for part in (part for term in self._design.terms for part in term.parts):
            for node in () if isinstance(part, Categorical) else part.inputs:
                for name in (names := names_in(node)):
                    scales.setdefault(name, set()).add(node if len(names) == 1 else Name(name))
        return {
            name: scales[name].pop() if len(scales[name]) == 1 else column
            for name, column in super()._predictors().items()
            if name in scales
        }

    def _options_for(self, formula: str) -> dict[str, Any]:
        return carried_options(self._spec, self._rows.schema.source, formula)


def carried_options(spec: FitSpec, source: Source, formula: str) -> dict[str, Any]:
    """A fit's options, without the contrasts of factors that a new formula does not have."""
    options = spec.options
    if not options.get("contrasts") or formula == spec.formula:
        return options
    used = plan_formula(formula, source, options.get("functions")).used
    contrasts = options["contrasts"].items()
    kept = {name: coding for name, coding in contrasts if any(is_named(v, name) for v in used)}
    return {**options, "contrasts": kept}
