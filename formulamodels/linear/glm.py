"""Generalised linear models from a formula."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import quiet
from formulamodels.data.factor import Factor, all_numerals, as_factor
from formulamodels.data.partitions import is_dask
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import Source, snapshot
from formulamodels.design.spec import Design
from formulamodels.error_models.family import Family, family_of, with_trials
from formulamodels.error_models.options import read_family
from formulamodels.errors import ConvergenceError, check_choice
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Name, Text
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.glm_fit import GlmFit
from formulamodels.linear.glm_model import GeneralisedModel, estimated
from formulamodels.linear.glm_scoring import Scoring
from formulamodels.linear.model import check_width, design_of, linear_problem
from formulamodels.linear.partitioned import read_linear
from formulamodels.results.spec import FitSpec, fit_spec
from formulamodels.rows import HeldRows, Rows

_MANY_ROWS = 5000  # from about here, BLAS starts its threads


@quiet
def glm(
    formula: str,
    data: Any,
    family: str,
    *,
    link: str | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, str] | None = None,
    functions: Mapping[str, str] | None = None,
) -> GlmFit:
    """Fit a generalised linear model, for counts, proportions or positive amounts.

    Parameters
    ----------
    formula, data, subset, contrasts, functions
        As for `lm`. A binomial response is 0 or 1, two labels of which the second is the success,
        `cbind(yes, no)`, or a proportion.
    family
        `"binomial"`, `"poisson"` or `"gamma"`. `"quasibinomial"` and `"quasipoisson"` allow for
        more variance than those two have.
    link
        The scale on which the mean is linear. Binomial: `"logit"`, `"probit"`, `"cloglog"`,
        `"cauchit"`, `"log"` or `"identity"`. Poisson: `"log"`, `"identity"` or `"sqrt"`. Gamma:
        `"inverse"`, `"log"` or `"identity"`. The first of each is the default, as in R.
    weights
        The number of trials behind each proportion. In the other families, the variance of a row
        is divided by its weight.

    Raises
    ------
    ConvergenceError
        If the data are separated, or the mean leaves its range. Its `fit` is the last point seen.

    Examples
    --------
    >>> girls = fm.datasets.load("menarche")
    >>> fit = fm.glm("cbind(Menarche, Total - Menarche) ~ Age", girls, "binomial")
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': -21.226, 'Age': 1.632}
    """
    options: dict[str, Any] = {"weights": weights, "subset": subset}
    options |= {"contrasts": contrasts, "functions": functions}
    errors = read_family(family, weights)
    check_choice("link", link, [None, *errors.distribution.links])
    source = None if is_dask(data) else snapshot(data)
    if source is not None and errors.distribution.upper == 1:
        formula = _with_success(formula, source, subset, functions)
    options = dict(with_trials(formula, errors, options))
    call = fit_spec(glm, formula, family=family, link=link, **options | {"weights": weights})
    link = link or errors.distribution.links[0]
    if source is None:
        rows, responses = read_linear(formula, data, options, errors.scan)
        return _fit(call, rows, replace(errors, responses=responses), link)
    problem = linear_problem(formula, source, errors=errors, **options)
    check_width(design_of(problem))
    # Our threads share the rows. BLAS's own would only wait for each other on such thin products.
    with one_blas_thread() if len(problem.table) > _MANY_ROWS else contextlib.nullcontext():
        errors = replace(family_of(problem), responses=errors.scan(problem))
        return _fit(call, HeldRows(problem), errors, link)


def _fit(call: FitSpec, rows: Rows, family: Family, link: str) -> GlmFit:
    design = design_of(rows)
    scoring = Scoring(rows, design, family, link)
    step, error = estimated(scoring)
    assert step.solved is not None
    # With no optimum we keep the last point that was tried, and its aliased coefficients' NaN.
    coef = step.solved.coef if error is None else step.coef + 0 * step.solved.coef
    solution = replace(step.solved, coef=coef, rss=step.solved.rss + step.reduction)
    null = _null_deviance(rows, design, family, link)
    family = replace(family, coef=coef, least=max(step.deviance, 0), null=null)
    rows = rows.with_model(GeneralisedModel(design, link)).with_errors(family)
    fit = GlmFit(call, rows.estimate(solution), rows, len(scoring.steps), error)
    if error is not None:
        raise ConvergenceError(error, fit)
    return fit


def _with_success(formula: str, source: Source, subset: Any, functions: Any) -> str:
    """Write out a response that has two labels. As in R, the second is the success."""
    tree = parse_formula(formula)
    if not isinstance(left := tree.left, Name) or source.find(left.name) is None:
        return formula
    if not isinstance(column := source.column(left.name), Factor) or all_numerals(column):
        return formula
    table = read_sample(source, [left.name], subset, functions=functions).table
    labels = as_factor(table.columns[left.name]).without_unused().labels
    if len(labels) != 2:
        return formula
    return f"{show(Call('==', (left, Text(labels[1]))))} ~ {tree.right.place}"


def _null_deviance(rows: Rows, design: Design, family: Family, link: str) -> float:
    """The deviance with only the intercept and the offset, as far as the model has them."""
    assert family.responses is not None
    if design.intercept and not design.offsets:
        return family.responses.deviance
    scoring = Scoring(rows, design.with_terms([]), family, link)
    try:
        return (scoring.fit() if design.intercept else scoring.step(np.empty(0))).deviance
    except ConvergenceError:
        return np.nan
