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
_NO_RISE = 1e-8  # of the dispersion: a misfit that rises by less has not risen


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


def wald_f(values: Floats, loadings: Floats, vcov: Vcov) -> tuple[float, float, float]:
    """Test contrasts against zero: the denominator df, F and its p-value.

    The last two are NaN if the contrasts' covariance is singular.
    """
    sizes, no_test = lengths(loadings), (vcov.df, math.nan, math.nan)
    if not len(values) or not all(0 < size < math.inf for size in sizes.tolist()):
        return no_test
    scores: Any = values / sizes
    if len(values) > 1:  # they may be correlated
        scores, _, rank, _ = np.linalg.lstsq(loadings / sizes[:, None], scores, _REDUNDANT)
        if rank < len(values):
            return no_test
    multiplier, df = vcov.joint(loadings)
    statistic = multiplier * float(scores @ scores) / len(values)
    return df, statistic, float(f_p_value(statistic, len(values), df))


def nested_f(change: Any, df: Any, vcov: Vcov) -> tuple[Any, Any]:
    """The F statistic and p-value of each `change` in a sum of squares or a deviance, on `df`.

    They are NaN where the larger model fits worse, since it cannot then contain the smaller.
    """
    statistic = np.divide(change, df) / vcov.scale**2
    statistic = np.where((df == 0) | (statistic < -_NO_RISE), np.nan, np.maximum(statistic, 0))
    return statistic, f_p_value(statistic, np.abs(df), vcov.df)


def wald_test(equations: Sequence[str], estimates: Estimates, vcov: Vcov) -> HypothesisTest:
    """Test equations in the coefficients together."""
    check_texts(equations, 'test("x = 0")')
    nodes: list[Node] = []
    for text in equations:
        first, *others = _sides(estimates.with_backticks(text))
        for found in [estimates.read(first, other) for other in others] or [estimates.read(first)]:
            nodes += found.values()
    _check_standard_errors(nodes, estimates)
    pairs = [estimates.linearised(node, estimates.coef) for node in nodes]
    values = np.array([value for value, _ in pairs])
    loadings = np.array([estimates.loadings(gradient) for _, gradient in pairs])
    if not (np.isfinite(values).all() and np.isfinite(loadings).all()):
        raise FitError("An equation or its derivative is undefined at the estimates.")
    df, statistic, _ = wald_f(values, loadings, vcov)
    if math.isnan(statistic):
        raise FormulaError(
            "The equations cannot be tested together: one restricts nothing, or repeats or "
            "contradicts the others, or the fit is exact."
        )
    return f_test(f"Wald test of {', '.join(equations)}", statistic * len(nodes), len(nodes), df)


def _check_standard_errors(nodes: list[Node], estimates: Estimates) -> None:
    if not np.count_nonzero(gaps := np.isnan(estimates.cov_factor)):
        return
    rows, used = zip(estimates.names, gaps, strict=True), names_in(*nodes)
    if lacking := [name for name, row in rows if bare(name) in used and row.any()]:
        raise FitError(f"There is no standard error for {quoted(lacking)}, so there is no test.")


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
