"""Read a call of `nls`, with all its options, as far as a problem that is ready to be fitted."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from formulamodels.arrays import Floats
from formulamodels.data.sample import Sample, read_sample
from formulamodels.data.source import Source
from formulamodels.design.plan import Plan
from formulamodels.design.spec import learn_design
from formulamodels.error_models.family import Family, with_trials
from formulamodels.error_models.options import fixed_weights, read_error_model, read_family
from formulamodels.error_models.variance import ByGroup
from formulamodels.errors import ArgumentError, check_choice
from formulamodels.formula.system import python_functions
from formulamodels.nonlinear.arguments import (
    by_name,
    declared_names,
    read_problem,
    read_start,
    too_few_rows,
)
from formulamodels.nonlinear.assignment import assign_roles
from formulamodels.nonlinear.function_model import FunctionModel
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER
from formulamodels.nonlinear.ode.model import Timing
from formulamodels.nonlinear.ode.reading import read_timing, with_experiments
from formulamodels.nonlinear.orthogonal.predictor_errors import Uncertain, read_uncertain
from formulamodels.nonlinear.responses import RESPONSE
from formulamodels.nonlinear.roles import Roles
from formulamodels.nonlinear.stacking import for_each_response, read_cells
from formulamodels.nonlinear.submodels import (
    check_coefficients,
    owner_of,
    plan_submodels,
    start_by_coefficient,
    with_submodels,
)
from formulamodels.problem import ErrorModel, Problem

_BY_PARAMETER = ("start", "fixed", "bounds")
_HOW_TO_ITERATE = operator.itemgetter("method", "max_iter", "search", "trace")
_MOST_ITERATIONS = 10**9  # a larger limit is no different, and may not fit the kernels' integers


class Request(NamedTuple):
    """What a formula and the options of `nls` ask for, checked against a table's header."""

    start: dict[str, Any]
    roles: Roles
    settings: Settings
    errors: ErrorModel
    has_own_sds: bool  # whether each of several responses has an SD to estimate
    submodels: dict[str, Plan]
    timing: Timing | None  # of differential equations
    fixed: dict[str, Any]
    bounds: dict[str, Any]
    subset: Any
    weights: Any  # given ones, and not a model of them
    sd: Any
    uncertain: Uncertain | None  # the predictors that have errors
    functions: Mapping[str, Any] | None


class SdByResponse(ByGroup):
    """An SD for each response. The column that tells them apart is hidden, and not in the data."""

    def columns(self, source: Source) -> list[str]:
        """The hidden column."""
        return [RESPONSE]


class Posed(NamedTuple):
    """A problem with its model, and the solver's first point, which is NaN where not given."""

    problem: Problem
    model: NonlinearModel
    start: Floats


def read_request(formula: Any, source: Source, options: Mapping[str, Any]) -> Request:
    """Check a call. `options` has every argument of `nls` but the formula and the data."""
    settings = _read_settings(*_HOW_TO_ITERATE(options))
    family = None if options["family"] is None else _read_family(options)
    if family is not None:
        options = with_trials(formula, family, options)
    start, fixed, bounds = map(by_name, _BY_PARAMETER, map(options.get, _BY_PARAMETER))
    roles, submodels, timing = _read_model(formula, source, options, start, fixed)
    has_own_sds = len(roles.responses) > 1 and not options["pooled"] and options["sd"] is None
    errors = family or _read_errors(roles, options, has_own_sds)
    if family is not None and (roles.is_stacked or roles.left is None):
        raise ArgumentError("`family` needs a formula with one real response on its left side.")

    subset, functions, uncertain = options["subset"], options["functions"], None
    if options["sd_x"] is not None or options["weights_x"] is not None:
        uncertain = read_uncertain(roles, source, submodels, options)
        subset = uncertain.subset(source, subset, functions)
    about_model = (roles, settings, errors, has_own_sds, submodels, timing)
    weights, sd = fixed_weights(options["weights"]), options["sd"]
    if not roles.is_stacked:  # a dict by response may be left from a fit that had several
        (weights,) = for_each_response("weights", weights, roles.responses)
        (sd,) = for_each_response("sd", sd, roles.responses)
    by_row = (subset, weights, sd, uncertain, functions)
    return Request(start, *about_model, fixed, bounds, *by_row)


def _read_model(
    formula: Any,
    source: Source,
    options: Mapping[str, Any],
    start: Mapping[str, Any],
    fixed: Mapping[str, Any],
) -> tuple[Roles, dict[str, Plan], Timing | None]:
    """The formula's roles, the plans of any submodels, and the time of any states."""
    declared, held = declared_names(start, options["parameters"], fixed)
    functions, submodels = options["functions"], {}
    if options["submodels"] is not None:
        submodels = plan_submodels(options["submodels"], source, functions)
        declared = tuple(owner_of(name, submodels) or name for name in declared)
        held = tuple(name for name in held if not owner_of(name, submodels))
    roles = assign_roles(formula, functions, source, declared, held, tuple(submodels))
    if submodels:
        roles = roles.needing(tuple(c for plan in submodels.values() for c in plan.predictors))
    timing, time, experiment = None, options["time"], options["experiment"]
    if roles.states or time is not None or experiment is not None:
        if roles.states and roles.calls_python:
            raise ArgumentError(
                "A Python function cannot go with differential equations. Write it as text, as "
                'in functions={"hill(x, k)": "x/(k + x)"}.'
            )
        roles, timing = read_timing(roles, source, time, experiment, submodels)
    return roles, submodels, timing


def read_rows(request: Request, source: Source, more_columns: Sequence[str] = ()) -> Posed:
    """Read the rows that a request asks for, and the `more_columns` that put them in groups."""
    roles, by_row = request.roles, (request.subset, request.weights, request.sd, request.functions)
    columns = more_columns
    if request.errors.is_estimated and not request.has_own_sds:
        columns = (*request.errors.columns(source), *columns)
    if request.uncertain:
        columns = (*request.uncertain.columns, *columns)
    if roles.is_stacked:
        sample = read_cells(roles.responses, source, columns, *by_row)
    else:
        sample = read_sample(source, (*roles.columns, *columns), *by_row)
    return pose(request, sample, tuple(more_columns))


def pose(request: Request, sample: Sample, apart: tuple[str, ...] = ()) -> Posed:
    """Freeze the model on a sample's rows. Python functions are called by the levels of `apart`."""
    roles, table = request.roles, sample.table
    start, fixed, bounds = request.start, request.fixed, request.bounds
    designs = {}
    if request.submodels:
        designs = {name: learn_design(plan, table) for name, plan in request.submodels.items()}
        for argument, given in (("start", start), ("fixed", fixed), ("bounds", bounds)):
            check_coefficients(argument, given, designs)
        roles = with_submodels(roles, designs, fixed)
        start = start_by_coefficient(start, designs, table)
    errors = request.uncertain.errors(sample) if request.uncertain else request.errors
    problem, model = read_problem(roles, sample, bounds, fixed, request.settings, errors)
    if designs:
        model = replace(model, designs=designs)
        problem = replace(problem, model=model)
    if roles.calls_python:
        functions = python_functions(request.functions)
        model = FunctionModel(**vars(model), functions=functions, apart=apart)
        problem = replace(problem, model=model)
    if timing := request.timing:
        problem, model = with_experiments(problem, model, timing, request.subset, request.functions)
    if (count := problem.nobs) < len(model.layout.names):
        raise too_few_rows(count, model.names)
    return Posed(problem, model, read_start(model, start))


def _read_settings(method: str, max_iter: int | None, search: bool | None, trace: bool) -> Settings:
    """Check the arguments that say how to iterate."""
    try:
        return _settings(method, max_iter, search, trace)
    except TypeError:  # the cache cannot hold such an argument, and the checks will name it
        return _settings.__wrapped__(method, max_iter, search, trace)


@functools.lru_cache(maxsize=16, typed=True)
def _settings(method: str, max_iter: int | None, search: bool | None, trace: bool) -> Settings:
    check_choice("method", method, ["levenberg-marquardt", "gauss-newton"])
    check_choice("trace", trace, [False, True])
    check_choice("search", search, [None, True, False])
    if max_iter is not None and not (isinstance(max_iter, numbers.Integral) and max_iter > 0):
        raise ArgumentError(f"`max_iter` must be a positive whole number, not {max_iter!r}.")
    return Settings(min(int(max_iter or MAX_ITER), _MOST_ITERATIONS), method == "gauss-newton")


def _read_family(options: Mapping[str, Any]) -> Family:
    others = {name: options[name] for name in ("sd", "correlation", "loss", "sd_x", "weights_x")}
    return read_family(options["family"], options["weights"], **others)


def _read_errors(roles: Roles, options: Mapping[str, Any], has_own_sds: bool) -> ErrorModel:
    weights, sd = options["weights"], options["sd"]
    correlation, loss = options["correlation"], options["loss"]
    if options["pooled"] is not False:
        check_choice("pooled", options["pooled"], [False, True])
    if roles.is_stacked and correlation is not None:
        raise ArgumentError("`correlation` needs a formula with one real response.")
    if has_own_sds:
        if loss is not None or fixed_weights(weights) is not weights:
            raise ArgumentError(
                f"Each response has an SD of its own, which cannot go with "
                f"{'`loss`' if loss is not None else 'a variance model'}. Pass pooled=True, with "
                "the responses in units that make their errors alike."
            )
        weights = SdByResponse(RESPONSE)
    return read_error_model(weights, sd, correlation, loss)
