"""Nonlinear least squares."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from formulamodels.arrays import Floats, quiet
from formulamodels.data.partitions import is_dask, refusal
from formulamodels.data.reader import header_of, reader_for
from formulamodels.data.sample import PerRow
from formulamodels.data.source import Source, snapshot
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.options import LossOption
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import ConvergenceError
from formulamodels.nonlinear.arguments import Bounds, Values
from formulamodels.nonlinear.family_fit import fit_family
from formulamodels.nonlinear.finer_rule import needs_finer_rule
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.function_model import check_gaps
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.orthogonal_fit import OrthogonalFit
from formulamodels.nonlinear.partitioned import Passes, draw_sample
from formulamodels.nonlinear.plans import read_call
from formulamodels.nonlinear.reading import Posed, Request, pose, read_request, read_rows
from formulamodels.nonlinear.residuals import Watcher
from formulamodels.nonlinear.reweighted import first_fit
from formulamodels.nonlinear.stacked_fit import StackedFit, StackedRows
from formulamodels.problem import Problem, Solution
from formulamodels.results.spec import FitSpec
from formulamodels.rows import HeldRows, partitioned_rows


@quiet
def nls(
    formula: str | Any,
    data: Any,
    start: Values | None = None,
    *,
    parameters: Iterable[str] | None = None,
    bounds: Bounds | None = None,
    fixed: Values | None = None,
    weights: PerRow | VarianceModel | None = None,
    sd: PerRow | None = None,
    sd_x: Mapping[str, PerRow] | None = None,
    weights_x: Mapping[str, PerRow] | None = None,
    correlation: Correlation | None = None,
    loss: LossOption = None,
    subset: PerRow | None = None,
    functions: Mapping[str, str | Callable[..., Any]] | None = None,
    submodels: Mapping[str, str] | None = None,
    pooled: bool = False,
    family: str | None = None,
    time: str | None = None,
    experiment: str | Sequence[str] | None = None,
    search: bool | None = None,
    method: Literal["levenberg-marquardt", "gauss-newton"] = "levenberg-marquardt",
    max_iter: int | None = None,
    trace: bool = False,
) -> NonlinearFit:
    """Fit a nonlinear model by least squares, with or without start values.

    Parameters
    ----------
    formula
        Arithmetic, as in `"y ~ a*exp(-k*t)"`. A name that is not a column is a parameter, and
        `a[group]` is one for each level of a column. The left side may be any expression of
        columns; with none, the sum of the right side's squares is minimised. Powers are `^` or
        `**`. Functions include `exp log sqrt abs sin cos tanh erf pnorm ifelse pmin pmax`, NumPy's
        spellings, and R's `SSlogis`, `SSmicmen` and others. A name with spaces goes in backticks.
        Several statements, parted by lines or `;`, can name parts and give several responses. A
        SymPy equation, or a list of them, is a formula too.
    data
        A pandas, Polars or Dask DataFrame, an Arrow table, an xarray Dataset, or a dict of columns
        or of images. A row with a missing value in a column that the fit uses is left out.
    start
        Start values for all, some or none of the parameters, as in `{"k": 0.5}`. A parameter by
        group takes one number or a dict by level.
    parameters
        Names to read as parameters, even where a column is called the same.
    bounds
        A lower and an upper end by parameter, with None for an open one: `{"k": (0, None)}`.
    fixed
        Parameters to hold, or constants to supply: `{"c": 0}`.
    weights
        Inverse variances up to a common factor: a column's name, an expression such as
        `"1/x^2"`, an array, or a Series, which is matched by index. Or a variance model such as
        `fm.var_power()`, which is estimated by maximum likelihood.
    sd
        Known standard deviations, given as fixed `weights` are. The covariance is not rescaled.
    sd_x
        With `sd`, the known SDs of errors in predictors: `{"x": "sx"}`. The fit is then an
        orthogonal distance regression.
    weights_x
        With `weights` or alone, inverse variances of errors in predictors, where all are known
        only up to one common factor. `{"x": 1}` is Deming regression with equal variances.
    correlation
        `fm.cor_ar1(...)`, for errors that are correlated in time.
    loss
        `"huber"` bounds the pull of outlying responses, and `"bisquare"` rejects them.
        `fm.huber(k, scale)` sets Huber's constant and scale.
    subset
        Which rows to use, as an expression or a column of booleans: `"t > 0"`.
    functions
        Your own, written out symbolically: `{"hill(x, k, n)": "x^n/(k^n + x^n)"}`. Or Python
        functions, `{"f": f}`, which get whole columns as arrays and parameters as floats.
    submodels
        A linear formula for some parameters: `{"Asym": "~ Type*Treatment"}`. The coefficients are
        named `Asym.(Intercept)`, `Asym.TypeMississippi` and so on.
    family
        `"binomial"`, `"poisson"`, `"gamma"`, `"quasibinomial"` or `"quasipoisson"`, for a fit by
        maximum likelihood in which the right side is the mean. The response is as for `fm.glm`.
    pooled
        Give several responses one error SD. By default each has its own, so units do not matter.
    time
        For differential equations, such as `"A' = -k*A; A(0) = A0; y ~ A"`: the column of times.
    experiment
        The column, or the columns, whose levels each start anew from the initial values.
    search
        None searches for start values if some are missing or the fit from `start` is in doubt.
        True always searches, and False never does.
    method
        `"gauss-newton"` is the textbook iteration with step halving.
    max_iter
        The most iterations from any one start; 300 unless given.
    trace
        Print the sum of squares and the parameters at each iteration.

    Returns
    -------
    NonlinearFit
        With `coef`, `stderr`, `summary()`, `confint()`, `predict()`, `plot()` and more.

    Raises
    ------
    ConvergenceError
        If no optimum is reached. Its `fit` is the best point seen.
    IdentifiabilityError
        If the data cannot tell some parameters apart.

    Examples
    --------
    >>> fit = fm.nls("Volume ~ g0*Girth**g1*Height**g2", fm.datasets.load("trees"))
    >>> fit.coef.round(4)
    g0    0.0014
    g1    1.9969
    g2    1.0876
    dtype: float64
    """
    source = header_of(data) if (is_partitioned := is_dask(data)) else snapshot(data)
    options = (
        *(parameters, bounds, fixed, weights, sd, sd_x, weights_x, correlation, loss, subset),
        *(functions, submodels, pooled, family, time, experiment, search, method, max_iter, trace),
    )
    call, request = read_call(nls, formula, source, start, *options)
    if is_partitioned:
        return _checked(_in_passes(call, request, data))
    return _checked(_in_memory(call, request, source))


def unchecked_fit(call: FitSpec, source: Source) -> NonlinearFit:
    """The fit of a table in memory. If there is no optimum, it is the best point."""
    return _in_memory(call, read_request(call.formula, source, call.options), source)


def _in_memory(call: FitSpec, request: Request, source: Source) -> NonlinearFit:
    posed = read_rows(request, source)
    watch = functools.partial(_print_iteration, posed.model) if call.options["trace"] else None
    if request.errors.is_normal:
        fit = _least_squares(call, posed, watch)
    else:
        fit = fit_family(call, posed, watch)
    if posed.problem.missing and request.roles.calls_python:
        check_gaps(posed.problem, fit._estimates, request.subset, request.functions)
    return fit


def _least_squares(call: FitSpec, posed: Posed, watch: Watcher | None) -> NonlinearFit:
    roles, search = posed.model.roles, call.options["search"]
    problem, solution, outcome = _best(posed, search, watch)
    if roles.has_integrals and needs_finer_rule(problem, posed.model, solution.coef):
        model = replace(posed.model, has_finer_rule=True)
        finer = Posed(replace(posed.problem, model=model), model, posed.start)
        problem, solution, outcome = _best(finer, search, watch)
    kind, rows = NonlinearFit, HeldRows(problem)
    if roles.is_stacked:
        kind, rows = StackedFit, StackedRows(problem)
    elif problem.errors.uncertain_predictors:
        kind = OrthogonalFit
    return kind(call, rows.estimate(solution), rows, outcome)


def _best(
    posed: Posed, search: bool | None, watch: Watcher | None
) -> tuple[Problem, Solution, Outcome]:
    """The problem with any errors estimated, its solution, and how the search for that went."""
    problem, model, start = posed
    if not problem.errors.is_estimated:
        outcome = best_fit(problem, model, start, search, watch)
        return problem, model.solution(outcome.result), outcome
    problem, solution, outcome = first_fit(posed, search, watch)
    return problem, solution, outcome.reweighted(problem, model, solution.coef)


def _in_passes(call: FitSpec, request: Request, data: Any) -> NonlinearFit:
    """Fit a Dask frame: search on a sample of it, and finish on all its rows."""
    options = call.options
    if options["sd_x"] is not None or options["weights_x"] is not None:
        raise refusal("`sd_x` or `weights_x`")
    roles = request.roles
    if roles.is_stacked or roles.states or request.submodels:
        raise refusal("a formula with submodels, states, or several or complex responses")
    if roles.calls_python:
        raise refusal("a Python function, which takes whole columns,", "Write it as text.")
    if any(len(columns) > 1 for columns in roles.factors.values()):
        raise refusal("a parameter by several columns", "Join them in one column first.")
    weights = options["weights"] if request.weights is None else request.weights
    by_row = {"weights": weights, "functions": request.functions}
    frame, reader = reader_for(data, roles.columns, options | by_row)
    reader, sample = draw_sample(frame, reader, roles, request.fixed)
    pilot, model, start = pose(request, sample)
    passes = Passes(partitioned_rows(data, frame, reader, model, pilot.left, pilot.table), model)
    watch = functools.partial(_print_iteration, model) if options["trace"] else None
    if not request.errors.is_normal:
        return fit_family(call, Posed(pilot, model, start), watch, passes.rows)
    outcome = passes.best_fit(pilot, start, options["search"], watch)
    solution = model.solution(outcome.result)
    return NonlinearFit(call, passes.rows.estimate(solution), passes.rows, outcome)


def _checked(fit: NonlinearFit) -> NonlinearFit:
    """Raise the error of a fit that is no optimum."""
    if (error := fit._outcome.error) is None:
        return fit
    if isinstance(error, ConvergenceError) and math.isfinite(fit.rss):
        raise ConvergenceError(str(error), fit)
    raise error


def _print_iteration(model: NonlinearModel, rss: float, point: Floats) -> None:
    pairs = zip(model.names, point[model.layout.places], strict=True)
    print(f"{rss:<14.8g}:", ", ".join(f"{name} = {value:.7g}" for name, value in pairs))
