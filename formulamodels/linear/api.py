"""Linear least squares from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Never

import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.data.model_frame import read_model_frame
from formulamodels.data.partitions import is_dask
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import Source, snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import learn_design
from formulamodels.error_models.correlation import Correlation, known_covariance
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.options import LossOption, fixed_weights, read_error_model
from formulamodels.error_models.variance import Parametric, VarianceModel
from formulamodels.errors import ArgumentError, DataError, check_choice, check_options
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.model import LinearModel, design_of, linear_problem
from formulamodels.linear.partitioned import read_linear
from formulamodels.linear.reduction import product_of
from formulamodels.problem import ErrorModel, Problem
from formulamodels.results.spec import FitSpec, fit_spec
from formulamodels.rows import HeldRows

MAX_MATRIX_CELLS = 2_000_000_000  # 16 GB


@quiet
def lm(
    formula: str,
    data: Any,
    *,
    weights: PerRow | VarianceModel | None = None,
    sd: PerRow | None = None,
    loss: LossOption = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Mapping[str, str] | None = None,
) -> LinearFit:
    """Fit a linear model by least squares.

    Parameters
    ----------
    formula
        In R's term algebra, such as `"log(y) ~ x*g + poly(z, 2)"`.
    data
        A pandas, Polars or Dask frame, an Arrow table or a dict of columns. Rows with a missing
        value in a column that the fit uses are left out.
    weights
        Inverse variances up to a common factor: a column's name, an expression such as
        `"1/x^2"`, an array, or a Series, which is matched by index. Or a variance model such as
        `fm.var_power()`, which is estimated by REML.
    sd
        Known standard deviations, given as `weights` are. The covariance is then not rescaled.
    loss
        `"huber"` bounds the pull of outlying responses. `"bisquare"` rejects them, from a start
        that up to half of the rows cannot spoil. `fm.huber(k, scale)` sets Huber's constant
        and scale.
    subset
        Which rows to fit, given as `weights` are: `"x > 0"`.
    contrasts
        For some factors, `"sum"`, `"helmert"`, `"poly"`, a patsy coding or a matrix. The others
        are coded against their first level.
    functions
        Your own functions, as text: `{"sat(x)": "x/(1 + x)"}`.

    Examples
    --------
    >>> fit = fm.lm("len ~ log(dose) + supp", fm.datasets.load("ToothGrowth"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 20.663, 'log(dose)': 11.177, 'suppVC': -3.7}
    """
    options: dict[str, Any] = {"weights": weights, "sd": sd, "subset": subset}
    call = fit_spec(lm, formula, contrasts=contrasts, functions=functions, loss=loss, **options)
    if is_dask(data):
        rows, product = read_linear(
            formula, data, call.options, lambda part: product_of(design_of(part), part)
        )
        solution = LinearModel(design_of(rows)).solve_rows(rows, product)
        return LinearFit(call, rows.estimate(solution), rows)
    errors = read_error_model(weights, sd, None, loss, isinstance(weights, Parametric))
    return _fit(call, _read(call, snapshot(data), errors))


def wls(formula: str, data: Any, weights: PerRow | VarianceModel, **options: Any) -> LinearFit:
    """Fit a linear model by weighted least squares: `lm`, with `weights` required.

    Examples
    --------
    >>> fm.wls("dist ~ speed", fm.datasets.load("cars"), "1/speed").coef.round(3).to_dict()
    {'(Intercept)': -12.967, 'speed': 3.633}
    """
    if weights is None:
        raise ArgumentError("`wls` needs `weights`. For equal weights use `lm`.")
    check_options(options, wls, lm)
    return lm(formula, data, weights=weights, **options)


@quiet
def gls(
    formula: str,
    data: Any,
    *,
    cov: Any = None,
    precision: Any = None,
    correlation: Correlation | None = None,
    weights: PerRow | VarianceModel | None = None,
    method: Literal["REML", "ML"] = "REML",
    sd: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Mapping[str, str] | None = None,
    loss: LossOption = None,
    **options: Never,
) -> LinearFit:
    """Fit a linear model whose errors are correlated or of unequal variance.

    Parameters
    ----------
    formula, data, weights, sd, subset, contrasts, functions, loss
        As for `lm`.
    cov, precision
        The errors' covariance matrix up to a factor, or its inverse, with a row and a column for
        every row of `data`. A DataFrame that has the data's index is matched by it.
    correlation
        `fm.cor_ar1(...)`, to be estimated.
    method
        The likelihood that is maximised and reported. Only `"ML"` can compare different terms.

    Examples
    --------
    >>> fit = fm.gls("level ~ year", fm.datasets.load("LakeHuron"), correlation=fm.cor_ar1())
    >>> fit.stderr.round(4).to_dict()
    {'(Intercept)': 24.785, 'year': 0.0129}
    """
    check_options(options, gls)
    check_choice("method", method, ["REML", "ML"])
    if loss is not None and method == "ML":
        raise ArgumentError("A robust `loss` maximises no likelihood, so leave out `method`.")
    errors = {"cov": cov, "precision": precision, "correlation": correlation}
    errors |= {"weights": weights, "sd": sd, "loss": loss}
    given = [name for name, value in errors.items() if value is not None]
    is_known = cov is not None or precision is not None
    if is_known and len(given) > 1:
        raise ArgumentError(f"`{given[0]}` says all about the errors, so leave out `{given[1]}`.")
    others = {"method": method, "subset": subset, "contrasts": contrasts, "functions": functions}
    call = fit_spec(gls, formula, **errors, **others)
    model = read_error_model(weights, sd, correlation, loss)
    if loss is None:
        model = model if isinstance(model, Covariance) else Covariance()
        model = replace(model, restricted=method == "REML", by_ml=method == "ML")
    problem = _read(call, snapshot(data, "`gls`"), model)
    if is_known:
        assert isinstance(model, Covariance)
        known, whitening = known_covariance(problem.table, given[0], errors[given[0]])
        problem = replace(problem, errors=replace(model.given(known), whitening=whitening))
    return _fit(call, problem)


def _fit(call: FitSpec, problem: Problem) -> LinearFit:
    problem, solution = problem.errors.fit(problem, problem.solve())
    rows = HeldRows(problem)
    return LinearFit(call, rows.estimate(solution), rows)


def _read(call: FitSpec, source: Source, errors: ErrorModel) -> Problem:
    """Read the rows that are also complete in the columns that the error model reads."""
    _, formula, options = call
    shared = {name: options[name] for name in ("sd", "contrasts", "functions")}
    shared["errors"] = errors
    shared["weights"], subset = fixed_weights(options["weights"]), options["subset"]
    names = errors.columns(source)
    if not names or {*names} <= {*plan_formula(formula, source, shared["functions"]).columns}:
        return linear_problem(formula, source, subset=subset, **shared)
    own = read_sample(source, names, subset, functions=shared["functions"])
    problem = linear_problem(formula, source, subset=own.table.mask, **shared)
    rows, more = problem.table, own.table
    if len(rows) < len(more):
        more = read_model_frame(source, names, rows.mask)
    table = replace(rows, columns=more.columns | rows.columns)
    return replace(problem, table=table, missing=own.missing + problem.missing)


@quiet
def model_matrix(
    formula: str,
    data: Any,
    *,
    subset: PerRow | None = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Build the design matrix that `lm` would fit, with R's names for the columns.

    The formula needs no left side. The result has the index of the rows that are complete.

    Examples
    --------
    >>> fm.model_matrix("~ x*g", {"x": [1, 2, 3], "g": ["a", "b", "b"]})
       (Intercept)    x   gb  x:gb
    0          1.0  1.0  0.0   0.0
    1          1.0  2.0  1.0   2.0
    2          1.0  3.0  1.0   3.0
    """
    source = snapshot(data, "`model_matrix`")
    plan = plan_formula(formula, source, functions)
    table = read_sample(source, plan.columns, subset, functions=functions).table
    design = learn_design(plan, table, contrasts)
    if len(table) * design.width > MAX_MATRIX_CELLS:
        raise DataError(
            f"The matrix would have {len(table):,} rows and {design.width:,} columns, and the "
            f"limit is {MAX_MATRIX_CELLS:,} cells. `lm` fits a model without building it."
        )
    index = source.index.view() if table.is_whole() else source.index[table.positions]
    return pd.DataFrame(design.block(table), index, list(design.names), copy=False)
