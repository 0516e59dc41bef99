"""Wald tests of equations in the coefficients, and the result that all F tests share."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.errors import FitError, FormulaError, quoted
from formulamodels.formula.tree import Node, names_in
from formulamodels.inference.distributions import f_p_value, show_p
from formulamodels.inference.expressions import Estimates, bare, check_texts
from formulamodels.vcov import Vcov

_REDUNDANT = 1e-12  # what is left of an equation that the others imply is rounding


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """An F test, or a chi-square test where the errors' SDs are known.

    Attributes
    ----------
    statistic
        F or chi-square.
    df
        The degrees of freedom: for F the numerator's and the denominator's, else one number.
    p_value
        The chance of a statistic at least as large, if the hypothesis holds.
    """

    title: str
    statistic: float
    df: tuple[int, float] | int
    p_value: float

    def __str__(self) -> str:
        name, df = ("F", self.df) if isinstance(self.df, tuple) else ("Chi-square", (self.df,))
        freedom = " and ".join(f"{round(each, 1):.10g}" for each in df)
        return (
            f"{name}-statistic: {self.statistic:.4g} on {freedom} DF,  "
            f"p-value: {show_p(self.p_value)}"
        )

    def __repr__(self) -> str:
        return f"{self.title}\n{self}"


def f_test(title: str, chi_square: Any, count: int, df_resid: float) -> HypothesisTest:
    """Test `count` restrictions from their sum of squares over the error variance."""
    p_value = float(f_p_value(chi_square / count, count, df_resid))
    if math.isinf(df_resid):
        return HypothesisTest(title, float(chi_square), count, p_value)
    df = int(df_resid) if df_resid == int(df_resid) else float(df_resid)
    return HypothesisTest(title, float(chi_square / count), (count, df), p_value)


def wald(values: Floats, cov_factor: Floats) -> float:
    """The chi-square of estimates against zero, or NaN if their covariance is singular."""
    sizes = lengths(cov_factor)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return math.nan
    scores, _, rank, _ = np.linalg.lstsq(cov_factor / sizes[:, None], values / sizes, _REDUNDANT)
    return float(scores @ scores) if rank == len(values) else math.nan


def wald_p_value(values: Floats, loadings: Floats, vcov: Vcov) -> tuple[float, float]:
    """The F statistic and p-value of contrasts against zero, or NaN if there is no test."""
    if not len(values) or math.isnan(chi_square := wald(values, loadings)):
        return math.nan, math.nan
    multiplier, df = vcov.joint(loadings)
    statistic = multiplier * chi_square / len(values)
    return statistic, float(f_p_value(statistic, len(values), df))


def wald_test(equations: Sequence[str], estimates: Estimates, vcov: Vcov) -> HypothesisTest:
    """Test equations in the coefficients together."""
    check_texts(equations, 'test("x = 0")')
    nodes: list[Node] = []
    for text in equations:
        first, *others = _sides(estimates.with_backticks(text))
        for side in first, *others:
            estimates.read(side)  # so that an error points at the user's own text
        for difference in [f"({first}) - ({other})" for other in others] or [first]:
            nodes += estimates.read(difference).values()
    rows, used = zip(estimates.names, estimates.cov_factor, strict=True), names_in(*nodes)
    if lacking := [name for name, row in rows if bare(name) in used and np.isnan(row).any()]:
        raise FitError(f"There is no standard error for {quoted(lacking)}, so there is no test.")
    pairs = [estimates.linearised(node, estimates.coef) for node in nodes]
    values = np.array([value for value, _ in pairs])
    loadings = np.array([estimates.loadings(gradient) for _, gradient in pairs])
    if not (np.isfinite(values).all() and np.isfinite(loadings).all()):
        raise FitError("An equation or its derivative is undefined at the estimates.")
    if math.isnan(chi_square := wald(values, loadings)):
        raise FormulaError(
            "The equations cannot be tested together: one restricts nothing, or repeats or "
            "contradicts the others, or the fit is exact."
        )
    multiplier, df = vcov.joint(loadings)
    return f_test(f"Wald test of {', '.join(equations)}", multiplier * chi_square, len(nodes), df)


def _sides(equation: str) -> list[str]:
    """Split at each `=` or `==` that is outside brackets and backticks."""
    sides, depth, start = [], 0, 0
    for match in re.finditer(r"`[^`]*`|[<>!]=|==?|[()<>]", equation):
        depth += (match[0] == "(") - (match[0] == ")")
        if not depth and match[0][0] in "<>!":
            raise FormulaError(f"`test` takes equations, with `=` and not `{match[0]}`.")
        if not depth and match[0][0] == "=":
            sides.append(equation[start : match.start()].strip())
            start = match.end()
    return [*sides, equation[start:].strip()]
