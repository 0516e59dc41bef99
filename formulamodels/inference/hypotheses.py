"""Functions of the coefficients: Wald tests and the delta method."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.autodiff.gradient import value_and_gradient
from formulamodels.data.expressions import with_pi
from formulamodels.errors import FitError, FormulaError, quoted, suggestion
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import NAME, parse_expression
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, rewrite, substitute
from formulamodels.inference.distributions import f_p_value, show_p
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


class Estimates(NamedTuple):
    """Coefficients, a root of their covariance, and the `constants` that may stand beside them.

    For fits by group, `coef` and `cov_factor` have a first axis of groups.
    """

    names: Sequence[str]
    coef: Floats
    cov_factor: Floats
    constants: Mapping[str, Number]

    def read(self, text: str) -> Node:
        """Read an expression whose odd names are in backticks. In the tree they have none."""
        constants = {_bare(name): value for name, value in self.constants.items()}
        return substitute(_read(text, [*self.names, *constants]), constants)

    def with_backticks(self, text: str) -> str:
        """Quote the names that need it."""
        return _quote_names(text, [*self.names, *self.constants])

    def linearise(self, nodes: Sequence[Node]) -> tuple[Floats, Floats]:
        """The expressions' values at the estimates, and a root of their covariance."""
        places = {_bare(name): place for place, name in enumerate(self.names)}
        estimates = dict(zip(places, self.coef.T, strict=True))
        values = np.empty((*self.coef.shape[:-1], len(nodes)))
        spread = np.zeros((*values.shape, self.cov_factor.shape[-1]))
        for i, node in enumerate(nodes):
            values[..., i], gradient = value_and_gradient(node, estimates)
            for name, given in gradient.items():
                slope, row = np.asarray(given)[..., None], self.cov_factor[..., places[name], :]
                spread[..., i, :] += np.where(slope == 0, 0, slope * row)
        return values, spread


def wald_test(equations: Sequence[str], estimates: Estimates, vcov: Vcov) -> HypothesisTest:
    """Test equations in the coefficients together."""
    nodes: list[Node] = []
    for text in _checked(equations, 'test("x = 0")'):
        first, *others = map(estimates.read, _sides(estimates.with_backticks(text)))
        nodes += [Call("+", (first, Call("-", (other,)))) for other in others] or [first]
    values, spread = estimates.linearise(nodes)
    rows, used = zip(estimates.names, estimates.cov_factor, strict=True), names_in(*nodes)
    if lacking := [name for name, row in rows if _bare(name) in used and np.isnan(row).any()]:
        raise FitError(f"There is no standard error for {quoted(lacking)}, so there is no test.")
    if not (np.isfinite(values).all() and np.isfinite(spread).all()):
        raise FitError("An equation or its derivative is undefined at the estimates.")
    if math.isnan(chi_square := wald(values, spread)):
        raise FormulaError(
            "The equations cannot be tested together: one restricts nothing, or repeats or "
            "contradicts the others, or the fit is exact."
        )
    multiplier, df = vcov.joint(spread)
    return f_test(f"Wald test of {', '.join(equations)}", multiplier * chi_square, len(nodes), df)


def derive(
    expressions: Sequence[str], estimates: Estimates, critical: Callable[[Floats], Any]
) -> dict[str, Floats]:
    """Estimate functions of the coefficients, with the `critical` t value for their loadings."""
    texts = map(estimates.with_backticks, _checked(expressions, 'derive("1/k")'))
    estimate, spread = estimates.linearise(list(map(estimates.read, texts)))
    stderr = np.where(np.isnan(estimate), np.nan, lengths(spread))
    reach = critical(spread)
    ends = {"lower": estimate - reach * stderr, "upper": estimate + reach * stderr}
    return {"estimate": estimate, "std_error": stderr, **ends}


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
