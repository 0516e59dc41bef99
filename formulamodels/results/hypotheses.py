"""Functions of the coefficients: Wald tests and the delta method."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, lengths
from formulamodels.data.expressions import with_pi
from formulamodels.errors import FitError, FormulaError, quoted, suggestion
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import NAME, parse_expression
from formulamodels.formula.tree import Call, Name, Node, names_in, rewrite
from formulamodels.results.distributions import f_p_value
from formulamodels.results.summary import show_p
from formulamodels.symbolic.gradient import value_and_gradient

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
    df: tuple[int, int] | int
    p_value: float

    def __str__(self) -> str:
        name, df = ("F", self.df) if isinstance(self.df, tuple) else ("Chi-square", (self.df,))
        return (
            f"{name}-statistic: {self.statistic:.4g} on {' and '.join(map(str, df))} DF,  "
            f"p-value: {show_p(self.p_value)}"
        )

    def __repr__(self) -> str:
        return f"{self.title}\n{self}"


def f_test(title: str, chi_square: Any, count: int, df_resid: float) -> HypothesisTest:
    """Test `count` restrictions from their sum of squares over the error variance."""
    p_value = float(f_p_value(chi_square / count, count, df_resid))
    if math.isinf(df_resid):
        return HypothesisTest(title, float(chi_square), count, p_value)
    return HypothesisTest(title, float(chi_square / count), (count, int(df_resid)), p_value)


def wald(values: Floats, root: Floats) -> float:
    """The chi-square of estimates against zero, or NaN if their covariance is singular."""
    sizes = lengths(root)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return math.nan
    scores, _, rank, _ = np.linalg.lstsq(root / sizes[:, None], values / sizes, _REDUNDANT)
    return float(scores @ scores) if rank == len(values) else math.nan


def wald_test(
    equations: Sequence[str], names: Sequence[str], coef: Floats, root: Floats, df: float
) -> HypothesisTest:
    """Test equations in the coefficients together."""
    nodes: list[Node] = []
    for text in _checked(equations, 'test("x = 0")'):
        first, *others = (_read(side, names) for side in _sides(_quote_names(text, names)))
        nodes += [Call("+", (first, Call("-", (other,)))) for other in others] or [first]
    values, spread = linearise(nodes, names, coef, root)
    unknown, used = np.flatnonzero(np.isnan(root).any(axis=1)).tolist(), names_in(*nodes)
    if lacking := [names[i] for i in unknown if _bare(names[i]) in used]:
        raise FitError(f"There is no standard error for {quoted(lacking)}, so there is no test.")
    if not (np.isfinite(values).all() and np.isfinite(spread).all()):
        raise FitError("An equation or its derivative is undefined at the estimates.")
    if math.isnan(chi_square := wald(values, spread)):
        raise FormulaError(
            "The equations cannot be tested together: one restricts nothing, or repeats or "
            "contradicts the others, or the fit is exact."
        )
    return f_test(f"Wald test of {', '.join(equations)}", chi_square, len(nodes), df)


def derive(
    expressions: Sequence[str], names: Sequence[str], coef: Floats, root: Floats, reach: float
) -> pd.DataFrame:
    """Estimate functions of the coefficients, with intervals `reach` standard errors each way."""
    estimate, spread = linearise(read_expressions(expressions, names), names, coef, root)
    stderr = lengths(spread)
    stderr[np.isnan(estimate)] = np.nan
    table = np.array([estimate, stderr, estimate - reach * stderr, estimate + reach * stderr])
    return pd.DataFrame(table.T, list(expressions), ["estimate", "std_error", "lower", "upper"])


def read_expressions(texts: Sequence[str], names: Sequence[str]) -> list[Node]:
    """Read expressions of the coefficients. Names in the trees have no backticks."""
    return [_read(_quote_names(text, names), names) for text in _checked(texts, 'derive("1/k")')]


def linearise(
    nodes: Sequence[Node], names: Sequence[str], coef: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """The expressions' values at the estimates, and a root of their covariance."""
    bare = list(map(_bare, names))
    estimates, rows = dict(zip(bare, coef, strict=True)), dict(zip(bare, root, strict=True))
    values, spread = np.empty(len(nodes)), np.zeros((len(nodes), root.shape[1]))
    for i, node in enumerate(nodes):
        values[i], gradient = value_and_gradient(node, estimates)
        for name, slope in gradient.items():
            spread[i] += slope * rows[name] if slope else 0
    return values, spread


def _checked(texts: Sequence[str], example: str) -> Sequence[str]:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError(f"Give one or more strings, as in fit.{example}.")
    return texts


def _bare(name: str) -> str:
    return name.replace("`", "")


def _quote_names(text: str, names: Sequence[str]) -> str:
    """Put backticks round each name that needs them, the longest first, however it is spaced."""
    squeezed = "".join(text.split())
    odd = [n for n in names if "".join(n.split()) in squeezed and not re.fullmatch(NAME, n)]
    odd.sort(key=lambda name: -len("".join(name.split())))
    patterns = [r"\s*".join(map(re.escape, "".join(name.split()))) for name in odd]
    choices = [rf"(?<![\w.])({pattern})(?![\w.])" for pattern in patterns]

    def quote(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        return f"`{_bare(match[0] if match[0] in odd else odd[match.lastindex - 1])}`"

    return re.sub("|".join([*choices, "`[^`]*`"]), quote, text)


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


def _read(text: str, names: Sequence[str]) -> Node:
    known = set(map(_bare, names))

    def refuse_unknown(part: Node) -> None:
        is_name = isinstance(part, Name) and part.name not in known
        if is_name or (isinstance(part, Call) and part.function in ("[", ":")):
            name = str(part.place).strip("`")
            raise part.place.error(
                f"`{name}` is no coefficient.{suggestion(name, known)} "
                f"The coefficients are {quoted(map(_bare, names))}."
            )

    tree = with_pi(parse_expression(text), known)
    rewrite(tree, lambda part: refuse_unknown(part) if isinstance(part, Call) else None)
    return rewrite(expand(tree), refuse_unknown)
