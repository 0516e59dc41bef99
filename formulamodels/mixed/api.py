"""Fit mixed-effects models from a formula: `lme` and `nlme`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from formulamodels.arrays import quiet
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import learn_design, with_numbers
from formulamodels.design.variables import learn_input
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.options import fixed_weights, read_error_model
from formulamodels.error_models.variance import Parametric, VarianceModel
from formulamodels.errors import ArgumentError, check_choice, check_options
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.model import LinearModel
from formulamodels.mixed.effects import Effects
from formulamodels.mixed.fit import LinearMixedFit, NonlinearMixedFit
from formulamodels.mixed.random_effects import RandomEffects
from formulamodels.mixed.starts import fit_from_starts
from formulamodels.mixed.terms import RandomTerm, parameters_of, read_random, split_formula
from formulamodels.nonlinear.api import nls
from formulamodels.nonlinear.arguments import Values
from formulamodels.nonlinear.equations import read_formula
from formulamodels.nonlinear.finer_rule import needs_finer_rule
from formulamodels.nonlinear.function_model import check_gaps
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER
from formulamodels.nonlinear.reading import read_request, read_rows
from formulamodels.problem import Problem
from formulamodels.results.spec import fit_spec
from formulamodels.rows import HeldRows

_NLS_DEFAULTS = {
    name: argument.default
    for name, argument in inspect.signature(nls).parameters.items()
    if argument.default is not argument.empty
}
_NOT_FOR_NLME = ("loss", "family", "sd_x", "weights_x", "pooled", "trace")


@quiet
def lme(
    formula: str,
    data: Any,
    *,
    method: Literal["REML", "ML"] = "REML",
    weights: PerRow | VarianceModel | None = None,
    correlation: Correlation | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, Any] | None = None,
) -> LinearMixedFit:
    """Fit a linear model in which some coefficients vary at random between groups.

    Parameters
    ----------
    formula
        As for `lm`, plus a random term as in lme4. `(1 | g)` gives each level of `g` its own
        intercept, `(x | g)` also a slope that is correlated with it, and `(x || g)` one that is
        independent of it. There is one grouping factor.
    data, subset, contrasts
        As for `lm`. The table must be in memory.
    method
        The likelihood that is maximised. Only `"ML"` can compare different fixed terms.
    weights
        For the errors within groups: as for `lm`, or a variance model such as `fm.var_power()`.
    correlation
        `fm.cor_ar1(...)`, for errors that are correlated in time within each group.

    Returns
    -------
    MixedFit
        `coef` has the fixed effects, and `random` has `sd`, `corr` and each group's `effects`.

    Examples
    --------
    >>> fit = fm.lme("Reaction ~ Days + (Days | Subject)", fm.datasets.load("sleepstudy"))
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 251.41, 'Days': 10.47}
    >>> fit.random.sd.round(2).to_dict()
    {'(Intercept)': 24.74, 'Days': 5.92}
    """
    options = {"method": method, "weights": weights, "correlation": correlation}
    call = fit_spec(lme, formula, subset=subset, contrasts=contrasts, **options)
    source, (fixed, terms) = snapshot(data, "`lme`"), split_formula(formula)
    within = _errors_within(terms[0], options)
    plan = plan_formula(fixed, source)
    random_plans = [plan_formula(term.formula, source) for term in terms]
    columns = [name for each in (plan, *random_plans) for name in each.columns]
    columns += [*within.columns(source), *terms[0].by]
    sample = read_sample(source, columns, subset, fixed_weights(weights))
    left, response = learn_input(plan.response, sample.table)
    design = learn_design(plan, sample.table, contrasts)
    effects = Effects.of(terms, [learn_design(each, sample.table) for each in random_plans])
    correlated = terms[0].correlated and len(terms) == 1
    within = replace(within, by_ml=method == "ML").given(sample.weights)
    errors = RandomEffects(**vars(within), effects=effects, by=terms[0].by, correlated=correlated)
    table = with_numbers(design, sample.table)
    problem = Problem(LinearModel(design), table, left, response, errors, sample.missing)
    errors.check_size(problem)
    with one_blas_thread():  # its threads take longer to wake than these thin products take
        problem, solution = errors.fit(problem, problem.solve())
    rows = HeldRows(problem)
    return LinearMixedFit(call, rows.estimate(solution), rows)


@quiet
def nlme(
    formula: str,
    data: Any,
    random: str,
    start: Values | None = None,
    *,
    method: Literal["ML", "REML"] = "ML",
    **options: Any,
) -> NonlinearMixedFit:
    """Fit a nonlinear model in which some parameters vary at random between groups.

    Parameters
    ----------
    formula, data
        As for `nls`, with one response. The table must be in memory. Differential equations are
        integrated apart for each group.
    random
        `"a + b | Subject"` adds correlated normal effects to `a` and `b` for each level of
        `Subject`. With `||` they are independent. There is one grouping factor.
    start
        Start values for all, some or none of the fixed effects.
    method
        The likelihood that is maximised, in Lindstrom and Bates's approximation as in R's nlme.
    **options
        Those of `nls`, such as `submodels`, `weights`, `correlation`, `fixed` and `time`, but not
        `loss`, `family`, `sd_x`, `weights_x`, `pooled` or `trace`. `bounds` hold for the fixed
        effects, and not for each group's own parameters.

    Returns
    -------
    MixedFit
        `coef` has the fixed effects, and `random` has `sd`, `corr` and each group's `effects`.

    Examples
    --------
    >>> model = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
    >>> fit = fm.nlme(model, fm.datasets.load("Theoph"), "lKa + lCl || Subject")
    >>> fit.coef.round(2).to_dict()
    {'lKe': -2.45, 'lKa': 0.47, 'lCl': -3.23}
    >>> fit.random.sd.round(2).to_dict()
    {'lKa': 0.64, 'lCl': 0.17}
    """
    check_options(options, nlme, nls)
    for name in _NOT_FOR_NLME:
        if options.get(name) is not None and options[name] is not False:
            raise ArgumentError(f"`{name}` is not available in `nlme`. It is for `nls`.")
    source, term = snapshot(data, "`nlme`"), read_random(random)
    given: dict[str, Any] = _NLS_DEFAULTS | options
    given |= {"random": random, "start": start, "method": method}
    call = fit_spec(nlme, read_formula(formula), **given)
    within = _errors_within(term, given)
    request = read_request(call.formula, source, _for_pooled_fit(given, term))
    if request.roles.is_stacked:
        raise ArgumentError("`nlme` needs a formula with one real response.")
    errors = RandomEffects(
        **vars(within),
        effects=Effects(parameters_of(term, request.roles.parameters)),
        by=term.by,
        correlated=term.correlated,
        text=random,
        max_iter=request.settings.max_iter,
    )
    # A small `max_iter` limits the mixed model's iterations, and not the search for its start.
    settings = request.settings._replace(max_iter=max(errors.max_iter, MAX_ITER))
    posed = read_rows(request._replace(errors=errors, settings=settings), source, term.by)
    with one_blas_thread():
        problem, solution = fit_from_starts(posed, given["search"])
    if needs_finer_rule(problem, posed.model, solution.coef):
        finer = replace(problem, model=replace(posed.model, has_finer_rule=True))
        problem, solution = finer.errors.refit(finer, solution)
    if problem.missing and request.roles.calls_python:
        check_gaps(problem, solution.coef, request.subset, request.functions)
    rows = HeldRows(problem)
    return NonlinearMixedFit(call, rows.estimate(solution), rows)


def _for_pooled_fit(options: dict[str, Any], term: RandomTerm) -> dict[str, Any]:
    """The options as `nls` reads them. Differential equations are integrated apart by group."""
    options = options | {"method": _NLS_DEFAULTS["method"]}
    if options.get("time") is not None:
        own = options["experiment"] or []
        own = own if isinstance(own, list | tuple) else [own]
        options["experiment"] = [*term.by, *(column for column in own if column not in term.by)]
    return options


def _errors_within(term: RandomTerm, options: Mapping[str, Any]) -> Covariance:
    """The model of the errors within groups that a call asks for."""
    weights, correlation = options["weights"], options["correlation"]
    check_choice("method", options["method"], ["REML", "ML"])
    read_error_model(weights, options.get("sd"), correlation, None)  # for its refusals
    if isinstance(weights, VarianceModel) and not isinstance(weights, Parametric):
        raise ArgumentError(
            "var_model and var_replicates are not available in a mixed model. Use var_power, "
            "var_const_power, var_exp or var_ident."
        )
    if correlation is not None and correlation.by is None:
        if len(term.by) > 1:
            raise ArgumentError("With groups such as `a:b`, fm.cor_ar1 needs a column as `by`.")
        correlation = replace(correlation, by=term.by[0])
    variance = weights if isinstance(weights, Parametric) else None
    restricted = options["method"] == "REML"
    return Covariance(variance=variance, correlation=correlation, restricted=restricted)
