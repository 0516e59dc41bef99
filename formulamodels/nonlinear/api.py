"""Nonlinear least squares."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from formulamodels.arrays import Floats, quiet
from formulamodels.data.partitions import is_dask
from formulamodels.data.reader import header_of, reader_for
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.options import fixed_weights, read_error_model
from formulamodels.error_models.robust import Robust
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import ConvergenceError, FormulaError, check_choice
from formulamodels.nonlinear.arguments import (
    Bounds,
    Values,
    by_name,
    check_enough_rows,
    declared_names,
    read_problem,
    read_start,
)
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import MAX_ITER, best_fit
from formulamodels.nonlinear.partitioned import Passes, draw_sample
from formulamodels.nonlinear.robust_starts import robust_fit
from formulamodels.nonlinear.roles import Roles, assign_roles
from formulamodels.results.spec import FitSpec, fit_spec
from formulamodels.rows import HeldRows, partitioned_rows

_USUAL = Settings(MAX_ITER)


@quiet
def nls(
    formula: str,
    data: Any,
    start: Values | None = None,
    *,
    parameters: Iterable[str] | None = None,
    bounds: Bounds | None = None,
    fixed: Values | None = None,
    weights: PerRow | VarianceModel | None = None,
    sd: PerRow | None = None,
    correlation: Correlation | None = None,
    loss: Literal["huber", "bisquare"] | None = None,
    subset: PerRow | None = None,
    functions: Mapping[str, str] | None = None,
    search: bool | None = None,
    method: Literal["levenberg-marquardt", "gauss-newton"] = "levenberg-marquardt",
    max_iter: int | None = None,
    trace: bool = False,
) -> NonlinearFit:
    """Fit a nonlinear model by least squares, with or without start values.

    Parameters
    ----------
    formula
        Arithmetic, as in `"y ~ a*exp(-k*t)"`. A name that is no column is a parameter, and
        `a[group]` is one for each level of a column. The left side may be any expression of
        columns; with none, the sum of the right side's squares is minimised. Powers are `^` or
        `**`. Functions include `exp log sqrt abs sin cos tanh erf pnorm ifelse pmin pmax`, NumPy's
        spellings, and R's `SSlogis`, `SSmicmen` and others. A name with spaces goes in backticks.
    data
        A pandas, Polars or Dask DataFrame, an Arrow table, or a dict of columns. A row with a
        missing value in a column that the fit uses is left out.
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
    correlation
        `fm.cor_ar1(...)`, for errors that are correlated in time.
    loss
        `"huber"` bounds the pull of outlying responses, and `"bisquare"` rejects them.
    subset
        Which rows to use, as an expression or a column of booleans: `"t > 0"`.
    functions
        Your own, written out symbolically: `{"hill(x, k, n)": "x^n/(k^n + x^n)"}`.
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
    call = fit_spec(
        nls,
        formula,
        start=start,
        parameters=parameters,
        bounds=bounds,
        fixed=fixed,
        weights=weights,
        sd=sd,
        correlation=correlation,
        loss=loss,
        subset=subset,
        functions=functions,
        search=search,
        method=method,
        max_iter=max_iter,
        trace=trace,
    )
    settings = read_settings(method, max_iter, search, trace)
    given, held = by_name("start", start), by_name("fixed", fixed)
    roles = assign_roles(formula, functions, source, *declared_names(given, parameters, held))
    if is_partitioned:
        return _checked(_in_passes(call, data, roles, settings))
    errors = read_error_model(weights, sd, correlation, loss)
    columns = (*roles.columns, *errors.columns(source))
    sample = read_sample(source, columns, subset, fixed_weights(weights), sd)
    problem, model = read_problem(roles, sample, by_name("bounds", bounds), held, settings, errors)
    check_enough_rows(problem.nobs, model.names)
    watch = functools.partial(_print_iteration, model) if trace else None
    point = read_start(model, given)
    if isinstance(problem.errors, Robust):
        problem, solution, outcome = robust_fit(
            problem.errors, problem, model, point, search, watch
        )
    else:
        outcome = best_fit(problem, model, point, search, watch)
        solution = model.solution(outcome.result)
        if errors.is_estimated and outcome.error is None:
            problem, solution = problem.errors.fit(problem, solution)
            outcome = outcome._replace(alternative=None)
    rows = HeldRows(problem)
    return _checked(NonlinearFit(call, rows.estimate(solution), rows, outcome))


def _in_passes(call: FitSpec, data: Any, roles: Roles, settings: Settings) -> NonlinearFit:
    """Fit a Dask frame: search on a sample of it, and finish on all its rows."""
    options = call.options
    start, bounds, held = (by_name(name, options[name]) for name in ("start", "bounds", "fixed"))
    frame, reader = reader_for(data, roles.columns, options)
    reader, sample = draw_sample(frame, reader, roles, held)
    pilot, model = read_problem(roles, sample, bounds, held, settings)
    check_enough_rows(pilot.nobs, model.names)
    passes = Passes(partitioned_rows(data, frame, reader, model, pilot.left, pilot.table), model)
    watch = functools.partial(_print_iteration, model) if options["trace"] else None
    outcome = passes.best_fit(pilot, read_start(model, start), options["search"], watch)
    solution = model.solution(outcome.result)
    return NonlinearFit(call, passes.rows.estimate(solution), passes.rows, outcome)


def _checked(fit: NonlinearFit) -> NonlinearFit:
    """Raise the error of a fit that is no optimum."""
    if (error := fit._outcome.error) is None:
        return fit
    if isinstance(error, ConvergenceError) and math.isfinite(fit.rss):
        raise ConvergenceError(str(error), fit)
    raise error


def read_settings(method: str, max_iter: int | None, search: bool | None, trace: bool) -> Settings:
    """Check the arguments that say how to iterate."""
    if max_iter is search is None and trace is False and str(method) == "levenberg-marquardt":
        return _USUAL
    check_choice("method", method, ["levenberg-marquardt", "gauss-newton"])
    check_choice("trace", trace, [False, True])
    check_choice("search", search, [None, True, False])
    if max_iter is not None and not (isinstance(max_iter, numbers.Integral) and max_iter > 0):
        raise FormulaError(f"`max_iter` must be a positive whole number, not {max_iter!r}.")
    return Settings(min(int(max_iter or MAX_ITER), 10**9), method == "gauss-newton")


def _print_iteration(model: NonlinearModel, rss: float, point: Floats) -> None:
    pairs = zip(model.names, point[model.layout.places], strict=True)
    print(f"{rss:<14.8g}:", ", ".join(f"{name} = {value:.7g}" for name, value in pairs))
