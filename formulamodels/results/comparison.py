"""Analysis of variance, and other comparisons of fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from formulamodels.errors import ArgumentError, FitError, check_choice
from formulamodels.formula.parser import parse_statements
from formulamodels.formula.printer import show_statements
from formulamodels.results.family_fit import deviance_anova
from formulamodels.results.fit import Fit
from formulamodels.results.foreign_names import ForeignNames
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.likelihoods import information_criteria, likelihood_ratio
from formulamodels.results.nested import nested_anova
from formulamodels.results.report import report

_AFTER = {1: "those before it", 2: "all that do not contain it", 3: "all the others"}
_LONGEST_OPTION = 40  # characters, in a label


def anova(*fits: LeastSquaresFit, type: int = 1, test: str | None = None) -> pd.DataFrame:
    """Test the terms of one linear fit, or each of several nested fits against the one before.

    Parameters
    ----------
    *fits
        One linear fit; or linear and nonlinear fits to the same rows, response and weights.
    type
        For one fit. Each term is tested after the terms before it (1), after all that do not
        contain it (2), or after all others, with factors coded to sum to zero (3).
    test
        `"F"`, or `"LR"` for the likelihood ratio, which also compares variance models and
        correlations. Fits by REML must then have the same mean model. The default is `"F"`,
        unless a fit has random effects, or several responses with an SD each.

    Returns
    -------
    DataFrame
        For one fit, `df sum_sq mean_sq F p_value` by term and for `Residuals`. For several, a row
        each of `res_df rss df sum_sq F p_value`, or of `df loglik aic bic LR p_value`.

    Examples
    --------
    >>> plants = fm.datasets.load("PlantGrowth")
    >>> fm.anova(fm.lm("weight ~ group", plants)).round(3)
    Analysis of variance of weight ~ group
    Type 1: each term after those before it
               df  sum_sq  mean_sq      F  p_value
    group       2   3.766    1.883  4.846    0.016
    Residuals  27  10.492    0.389
    """
    check_choice("type", type, [1, 2, 3])
    check_choice("test", test, [None, "F", "LR"])
    _check_kinds("anova", fits, LeastSquaresFit, "anova(fit, type=2) or anova(reduced, full)")
    if len(fits) > 1:
        if type != 1:
            raise ArgumentError("`type` is for the terms of one fit. Leave it out to compare fits.")
        if any(fit._has_sandwich or not fit._errors.has_likelihood for fit in fits):
            raise FitError(
                "These tests take no account of a sandwich covariance or a robust loss. Compare "
                "the plain fits, or use `test` on the full one."
            )
        _check_explicit(fits)
        if not all(fit._errors.is_normal for fit in fits):
            return deviance_anova(fits, _labels(fits, {}), test)
        has_f_test = all(fit._errors.has_f_test for fit in fits)
        if test == "F" and not has_f_test:
            raise FitError('Fits with random effects have no F test of each other. Use test="LR".')
        if test is None and (not has_f_test or any(fit._has_own_sds for fit in fits)):
            test = "LR"
        tester = likelihood_ratio if test == "LR" else nested_anova
        return tester(fits, _labels(fits, {}))
    if test == "LR" and not (fits[0]._errors.known_sd and fits[0]._errors.is_discrete):
        raise ArgumentError('test="LR" compares fits, as in anova(reduced, full, test="LR").')
    (fit,) = fits
    title = f"Analysis of {'variance' if fit._errors.is_normal else 'deviance'} of {fit.formula}"
    heading = [title, f"Type {type}: each term after {_AFTER[type]}", fit._vcov.note]
    table = fit._term_anova(type)
    table["df"] = table["df"].to_numpy(int)
    return report(table, "\n".join(filter(None, heading)))


@runtime_checkable
class Candidate(Protocol):
    """What `compare` can rank."""

    def _as_candidate(self) -> tuple[LeastSquaresFit, int]:
        """A fit with a likelihood, and how many more parameters were estimated to choose it."""


def compare(*fits: Candidate, criterion: str = "aic", **named: Candidate) -> pd.DataFrame:
    """Rank fits to the same rows by an information criterion, whether or not they are nested.

    Likelihoods are those of the untransformed response, so `log(y) ~` can stand beside `y ~`.
    Fits by REML are made again by ML. A result of `boxcox` pays for its lambda.

    Parameters
    ----------
    *fits, **named
        Each has a row, labelled by its formula or its keyword.
    criterion
        `"aic"`, `"aicc"`, which is better with few rows, or `"bic"`.

    Returns
    -------
    DataFrame
        A row for each fit, in the order given: `df loglik aic bic delta_aic weight`. The last
        are Akaike's weights, which sum to 1. Another criterion has `delta_aicc` or `delta_bic`.

    Examples
    --------
    >>> cars = fm.datasets.load("cars")
    >>> fm.compare(fm.lm("dist ~ speed", cars), fm.lm("sqrt(dist) ~ speed", cars)).round(2)
                        df  loglik     aic     bic  delta_aic  weight
    dist ~ speed         3 -206.58  419.16  424.89      17.44     0.0
    sqrt(dist) ~ speed   3 -197.86  401.71  407.45       0.00     1.0
    """
    check_choice("criterion", criterion, ["aic", "aicc", "bic"])
    given = [*fits, *named.values()]
    _check_kinds("compare", given, Candidate, "compare(first, second)")
    plain, extra = zip(*(fit._as_candidate() for fit in given), strict=True)
    _check_explicit(plain)
    return information_criteria(plain, _labels(plain[: len(fits)], named), extra, criterion)


def table(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """Set the estimates and standard errors of several fits side by side.

    Parameters
    ----------
    *fits, **named
        Each has the columns `estimate std_error`, under its number or its keyword.

    Returns
    -------
    DataFrame
        A row for each coefficient of any fit, with NaN where a fit lacks it. Its `to_latex` and
        `to_html` keep names as text.

    Examples
    --------
    >>> cars = fm.datasets.load("mtcars")
    >>> fm.table(small=fm.lm("mpg ~ wt", cars), large=fm.lm("mpg ~ wt + hp", cars)).round(3)
                   small              large
                estimate std_error estimate std_error
    (Intercept)   37.285     1.878   37.227     1.599
    wt            -5.344     0.559   -3.878     0.633
    hp                               -0.032     0.009
    """
    given = {f"({number})": fit for number, fit in enumerate(fits, 1)} | named
    _check_kinds("table", list(given.values()), Fit, "table(first, second)")
    columns = {
        (label, name): fit._by_name(values.copy())
        for label, fit in given.items()
        for name, values in [("estimate", fit._estimates), ("std_error", fit._stderr)]
    }
    return report(pd.concat(columns, axis=1, sort=False), "")


def _check_kinds(function: str, fits: Sequence[Any], kind: type, example: str) -> None:
    """Refuse what the `function` cannot take, and say why."""
    if not fits:
        raise ArgumentError(f"`{function}` takes fits, as in {example}.")
    for fit in fits:
        if isinstance(fit, kind):
            continue
        if isinstance(fit, Fit):
            reason = "Penalised fits have no likelihood and no tests. Compare their `cv_error()`."
        elif isinstance(fit, ForeignNames):
            reason = (
                "`nls_by` gives a fit for each group. Take one, as fits[key], or see `glance()`. "
                "To compare groups in one model, use `nls` with parameters by group, a[g]."
            )
        elif isinstance(fit, list | tuple | dict):
            stars = "**" if isinstance(fit, dict) else "*"
            reason = f"Unpack it, as in {function}({stars}fits)."
        else:
            reason = f"It takes fits, as in {example}."
        raise ArgumentError(f"`{function}` cannot take a {type(fit).__name__}. {reason}")


def _check_explicit(fits: Sequence[LeastSquaresFit]) -> None:
    """Refuse a model that has no response, since its residuals could have any scale."""
    for fit in fits:
        if not fit._has_response:
            raise FitError(
                f"`{fit.formula}` has no response of its own on the left side, so the size of its "
                "residuals depends on how it is written, and it cannot be compared with another "
                "fit. Use `test` on the fuller one."
            )


def _labels(fits: Sequence[LeastSquaresFit], named: Mapping[str, Any]) -> list[str]:
    """The fits' formulas and error models, with what tells them apart; and then the keywords."""
    labels = list(map(_label, fits))
    for places in _repeats(labels):
        options = [_shown_options(fits[j]) for j in places]
        shared = set(options[0]).intersection(*options)
        for j, own in zip(places, options, strict=True):
            labels[j] += "".join(f"; {option}" for option in own if option not in shared)
    for places in _repeats(labels):
        for j in places:
            labels[j] += f" ({j + 1})"
    return [*labels, *named]


def _label(fit: LeastSquaresFit) -> str:
    """A fit's formula on one line, and its error model."""
    formula = " ".join(fit.formula.split())
    if "\n" in fit.formula.strip():
        formula = show_statements(parse_statements(fit.formula))
    return "; ".join([formula, *(text for text, _ in fit._errors.parts.values())])


def _repeats(labels: list[str]) -> list[list[int]]:
    """The places of each label that stands more than once."""
    places = ([j for j, other in enumerate(labels) if other == label] for label in set(labels))
    return [own for own in places if len(own) > 1]


def _shown_options(fit: LeastSquaresFit) -> list[str]:
    """Those options of the call that are short enough to show."""
    options = fit._spec.options.items()
    texts = [f"{name}={value!r}" for name, value in options if isinstance(value, str | dict | int)]
    return [text for text in texts if len(text) <= _LONGEST_OPTION]
