"""Choose the terms of a linear formula: `drop1`, `add1` and stepwise selection.

The search is that of R's `step`: make the one change that lowers the criterion most, until none
does. An interaction comes only after its parts, and goes before them.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.design.spec import Design
from formulamodels.errors import ArgumentError, FitError, check_choice, quoted
from formulamodels.inference.distributions import f_p_value
from formulamodels.inference.frames import labelled
from formulamodels.linear.submodels import (
    Score,
    Submodels,
    Variables,
    is_plain,
    plain_misfit,
    score_of,
)
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.report import report

_COLUMNS = ("df", "den_df", "sum_sq", "rss", "aic", "F", "p_value")
_LEAST_GAIN = 1e-7  # in the criterion, for a step to be taken, as in R

Kind = TypeVar("Kind", bound="TermSelection")


@dataclass(frozen=True, eq=False, repr=False)
class TermSelection(LeastSquaresFit):
    """A fit whose formula is a sum of terms."""

    @property
    @abstractmethod
    def _design(self) -> Design:
        """Its terms."""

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
        models = Submodels(self, self._design)
        table = self._without_each(models, _droppable(models.terms, []))
        return report(table, f"Without each term. With all of them: {self._merits()}")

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
        models = Submodels(self, self._design)
        upper = _union(models.terms, models.read(scope))
        if not (addable := _addable(models.terms, upper)):
            raise ArgumentError("`scope` has no term that could be added to the fit.")
        models.widen([*models.terms, *addable])
        rows = []
        for term in addable:
            wider = self._dressed(models.fitted([*models.terms, term]))
            own = Submodels(wider, wider._design)
            row = wider._without_each(own, [t for t in own.terms if {*t} == {*term}])
            merits = {"rss": wider.rss, "aic": wider._aic()}
            rows.append(row.assign(**{name: merits[name] for name in merits if name in row}))
        base = self if models.fit is self else models.fitted(models.terms)
        return report(pd.concat(rows), f"With each term. With none of them: {base._merits()}")

    def _without_each(self, models: Submodels[Any], terms: list[Variables]) -> pd.DataFrame:
        """The rows of `drop1` for some terms."""
        labels = [":".join(term) for term in terms]
        needs_refits = not is_plain(self) and self._errors.has_likelihood
        refits = [models.refit(_without(models.terms, term)) for term in terms if needs_refits]
        if self._errors.is_normal:
            tests = self._term_anova(2)
            rows = dict(zip(tests.index.tolist(), tests.to_numpy(), strict=True))
            aliased = np.where(np.arange(tests.shape[1]) == 0, 0, np.nan)  # it has no row, and 0 df
            values = np.reshape([rows.get(label, aliased) for label in labels], (-1, len(aliased)))
            columns = dict(zip(tests.columns.tolist(), values.T, strict=True))
        else:
            df = np.array([refit.df_resid - self.df_resid for refit in refits])
            sum_sq = np.array([max(refit.rss - self.rss, 0) for refit in refits])
            statistic = sum_sq / df / self._plug_in.scale**2
            p_value = f_p_value(statistic, df, self._plug_in.df)
            columns = {"df": df, "sum_sq": sum_sq, "F": statistic, "p_value": p_value}
        if "sum_sq" in columns:
            columns["rss"] = self.rss + columns["sum_sq"]
        if is_plain(self):
            ranks = self._solution.rank - columns["df"]
            columns["aic"] = plain_misfit(self, columns["rss"]) + 2 * ranks
        else:
            columns["aic"] = np.array([refit._aic() for refit in refits] or [np.nan] * len(terms))
        names = [name for name in _COLUMNS if name in columns]
        return labelled(np.array([columns[name] for name in names]).T, labels, names)

    def _aic(self) -> float:
        """The AIC by which `step` goes."""
        try:
            rank, misfit = score_of(self)
        except FitError:  # a robust or quasi fit has no likelihood
            return math.nan
        return misfit + 2 * rank

    def _merits(self) -> str:
        aic = self._aic()
        return f"rss {self.rss:.6g}" + ("" if math.isnan(aic) else f", aic {aic:.3f}")


@quiet
def step(
    fit: Kind,
    scope: str | Mapping[str, str] | None = None,
    direction: str = "both",
    criterion: str = "aic",
) -> Kind:
    """Add and drop terms one at a time while the criterion falls, and give the last fit.

    Its tests and intervals take no account of the search, and so are too optimistic.

    Parameters
    ----------
    fit
        From `lm`, `gls`, `glm` or `lme`. Every model is fitted with its options, to those of its
        rows that are complete in all of `scope`. Fits by REML are compared by ML.
    scope
        The terms that may be added, as a formula in which `.` stands for the fit's own. Or a dict
        of that formula, `"upper"`, and of `"lower"`, the terms that must stay.
    direction
        `"both"`, `"backward"` or `"forward"`.
    criterion
        `"aic"`, or `"bic"`, which keeps fewer terms.

    Examples
    --------
    >>> fm.step(fm.lm("mpg ~ .", fm.datasets.load("mtcars").select_dtypes("number"))).formula
    'mpg ~ wt + qsec + am'
    """
    check_choice("direction", direction, ["both", "backward", "forward"])
    check_choice("criterion", criterion, ["aic", "bic"])
    if not isinstance(fit, TermSelection):
        raise ArgumentError(
            "`step` takes a fit of `lm`, `gls`, `glm` or `lme`. A nonlinear fit has no terms, and "
            "a penalised one chooses its own."
        )
    if math.isnan(fit._aic()):
        raise FitError("`step` needs a likelihood, which robust and quasi fits lack. Use `drop1`.")
    models = Submodels(fit, fit._design)
    lower, upper = _read_scope(models, scope, direction)
    models.widen(upper)
    penalty = 2.0 if criterion == "aic" else math.log(models.fit.nobs)
    terms, score = models.terms, models.score(models.terms)
    while True:
        smaller = [] if direction == "forward" else _droppable(terms, lower)
        larger = [] if direction == "backward" else _addable(terms, upper)
        choices = [_without(terms, term) for term in smaller]
        choices += [sorted([*terms, term], key=len) for term in larger]
        scores = list(map(models.score, choices))
        if (best := _best(score, scores, len(smaller), penalty)) is None:
            break
        terms, score = choices[best], scores[best]
    is_same = terms == models.terms and models.fit is fit
    return fit if is_same else fit._dressed(models.fitted(terms))


def _best(now: Score, scores: Sequence[Score], drops: int, penalty: float) -> int | None:
    """Which change to make, if any. The first `drops` of them remove a term."""
    if aliased := [j for j in range(drops) if scores[j].rank == now.rank]:
        return aliased[-1]  # as in R, a term that adds nothing goes first
    changes = {
        j: score.misfit - now.misfit + penalty * (score.rank - now.rank)
        for j, score in enumerate(scores)
        if score.rank != now.rank
    }
    least = min(changes.values(), default=0)
    # Of changes that differ only by rounding, the first is made.
    return next(
        (j for j, change in changes.items() if change < min(least + 1e-9, -_LEAST_GAIN)), None
    )


def _read_scope(
    models: Submodels[Any], scope: Any, direction: str
) -> tuple[list[Variables], list[Variables]]:
    """The terms that must stay, and all that may be in the model."""
    ends = dict(scope) if isinstance(scope, Mapping) else {"upper": scope}
    if ends.keys() - {"lower", "upper"}:
        raise ArgumentError('As a dict, `scope` has the keys "lower" and "upper".')
    lower, upper = ([] if ends.get(k) is None else models.read(ends[k]) for k in ("lower", "upper"))
    if absent := _union(models.terms, lower)[len(models.terms) :]:
        raise ArgumentError(
            f"The lower scope has {quoted(map(':'.join, absent))}, and the fit does not."
        )
    if direction == "forward" and not upper:
        raise ArgumentError(
            'direction="forward" needs a `scope` of terms to add, such as "~ . + z".'
        )
    return lower, models.terms if direction == "backward" else _union(models.terms, upper)


def _union(terms: list[Variables], others: list[Variables]) -> list[Variables]:
    known = set(map(frozenset, terms))
    return [*terms, *(term for term in others if frozenset(term) not in known)]


def _without(terms: list[Variables], term: Variables) -> list[Variables]:
    return [other for other in terms if other != term]


def _droppable(terms: list[Variables], lower: list[Variables]) -> list[Variables]:
    """The terms that need not stay, and are not part of another."""
    kept, products = set(map(frozenset, lower)), [{*term} for term in terms if len(term) > 1]
    return [
        term
        for term in terms
        if frozenset(term) not in kept and not any({*term} < other for other in products)
    ]


def _addable(terms: list[Variables], upper: list[Variables]) -> list[Variables]:
    """The absent terms that have no absent term as a part."""
    absent = _union(terms, upper)[len(terms) :]
    parts = list(map(set, absent))
    return [term for term in absent if len(term) == 1 or not any(p < {*term} for p in parts)]
