"""Choose the terms of a linear formula: `drop1`, `add1` and stepwise selection.

The search is that of R's `step`: make the one change that lowers the criterion most, until none
does. An interaction comes only after its parts, and goes before them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.errors import ArgumentError, FitError, check_choice, quoted
from formulamodels.inference.frames import labelled
from formulamodels.inference.hypotheses import nested_f
from formulamodels.linear.model import LinearModel
from formulamodels.linear.submodels import (
    Kind,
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
_TIED = 1e-9  # changes that differ by less differ only by rounding, and the first is made


def drop1(fit: LeastSquaresFit) -> pd.DataFrame:
    """Test each term that is not part of an interaction."""
    models = Submodels(fit)
    table = _without_each(models, _droppable(models.terms, []))
    return report(table, f"Without each term. With all of them: {_merits(fit)}")


def add1(fit: LeastSquaresFit, scope: str) -> pd.DataFrame:
    """Test each term of `scope` that could be added, by dropping it from a fit that has it."""
    models = Submodels(fit)
    upper = _union(models.terms, models.read(scope))
    if not (addable := _addable(models.terms, upper)):
        raise ArgumentError("`scope` has no term that could be added to the fit.")
    models.widen([*models.terms, *addable])
    rows = []
    for term in addable:
        wider = Submodels(fit._dressed(models.fitted([*models.terms, term])))
        row = _without_each(wider, [own for own in wider.terms if {*own} == {*term}])
        merits = {"rss": wider.fit.rss, "aic": _aic(wider.fit)}
        rows.append(row.assign(**{name: merits[name] for name in merits if name in row}))
    base = fit if models.fit is fit else models.fitted(models.terms)
    return report(pd.concat(rows), f"With each term. With none of them: {_merits(base)}")


def _without_each(models: Submodels[Any], terms: list[Variables]) -> pd.DataFrame:
    """The rows of `drop1` for some terms."""
    fit, labels = models.fit, [":".join(term) for term in terms]
    needs_refits = not is_plain(fit) and fit._errors.has_likelihood
    refits = [models.refit(_without(models.terms, term)) for term in terms if needs_refits]
    if fit._errors.is_normal:
        tests = fit._term_anova(2)
        rows = dict(zip(tests.index.tolist(), tests.to_numpy(), strict=True))
        aliased = [0] + [np.nan] * (tests.shape[1] - 1)  # such a term has no row, and 0 df
        values = np.reshape([rows.get(label, aliased) for label in labels], (-1, len(aliased)))
        columns = dict(zip(tests.columns.tolist(), values.T, strict=True))
    else:
        df = np.array([refit.df_resid - fit.df_resid for refit in refits])
        sum_sq = np.array([max(refit.rss - fit.rss, 0) for refit in refits])
        statistic, p_value = nested_f(sum_sq, df, fit._plug_in)
        columns = {"df": df, "sum_sq": sum_sq, "F": statistic, "p_value": p_value}
    if "sum_sq" in columns:
        columns["rss"] = fit.rss + columns["sum_sq"]
    if is_plain(fit):
        ranks = fit._solution.rank - columns["df"]
        columns["aic"] = plain_misfit(fit, columns["rss"]) + 2 * ranks
    else:
        columns["aic"] = np.array([_aic(refit) for refit in refits] or [np.nan] * len(terms))
    names = [name for name in _COLUMNS if name in columns]
    return labelled(np.array([columns[name] for name in names]).T, labels, names)


def _aic(fit: LeastSquaresFit) -> float:
    """The AIC by which `step` goes."""
    try:
        rank, misfit = score_of(fit)
    except FitError:  # a robust or quasi fit has no likelihood
        return math.nan
    return misfit + 2 * rank


def _merits(fit: LeastSquaresFit) -> str:
    aic = _aic(fit)
    return f"rss {fit.rss:.6g}" + ("" if math.isnan(aic) else f", aic {aic:.3f}")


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
    if not (isinstance(fit, LeastSquaresFit) and isinstance(fit._model, LinearModel)):
        raise ArgumentError(
            "`step` takes a fit of `lm`, `gls`, `glm` or `lme`. A nonlinear fit has no terms, and "
            "a penalised one chooses its own."
        )
    if math.isnan(_aic(fit)):
        raise FitError("`step` needs a likelihood, which robust and quasi fits lack. Use `drop1`.")
    models = Submodels(fit)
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
    enough = min(least + _TIED, -_LEAST_GAIN)
    return next((j for j, change in changes.items() if change < enough), None)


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
