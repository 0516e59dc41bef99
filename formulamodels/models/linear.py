"""Linear least squares from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.spec import learn_design
from formulamodels.errors import DataError, FormulaError
from formulamodels.estimation.linear import LinearModel, design_of, linear_problem
from formulamodels.results.fit import recipe
from formulamodels.results.linear import LinearFit

MAX_MATRIX_CELLS = 2_000_000_000  # 16 GB


@quiet
def lm(
    formula: str,
    data: Any,
    *,
    weights: PerRow | None = None,
    sd: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, str] | None = None,
) -> LinearFit:
    """Fit a linear model by least squares.

    Parameters
    ----------
    formula
        In R's term algebra, such as `"log(y) ~ x*g + poly(z, 2)"`.
    data
        A pandas or Polars frame, an Arrow table or a dict of columns. Rows with a missing value
        in a column that the fit uses are left out.
    weights
        Inverse variances up to a common factor: a column's name, an expression such as
        `"1/x^2"`, an array, or a Series, which is matched by index.
    sd
        Known standard deviations, given as `weights` are. The covariance is then not rescaled.
    subset
        Which rows to fit, given as `weights` are: `"x > 0"`.
    contrasts
        For some factors, `"sum"`, `"helmert"` or `"poly"`. The others are coded against their
        first level.

    Examples
    --------
    >>> fit = fm.lm("len ~ log(dose) + supp", fm.datasets.load("ToothGrowth"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 20.663, 'log(dose)': 11.177, 'suppVC': -3.7}
    """
    source = snapshot(data)
    options: dict[str, Any] = {"weights": weights, "sd": sd, "subset": subset}
    problem = linear_problem(formula, source, contrasts=contrasts, **options)
    solution = LinearModel(design_of(problem)).solve(problem)
    call = recipe(lm, formula, source, contrasts=contrasts, **options)
    return LinearFit(call, problem, solution)


def wls(formula: str, data: Any, weights: PerRow, **options: Any) -> LinearFit:
    """Fit a linear model by weighted least squares: `lm`, with `weights` required.

    Examples
    --------
    >>> fm.wls("dist ~ speed", fm.datasets.load("cars"), "1/speed").coef.round(3).to_dict()
    {'(Intercept)': -12.967, 'speed': 3.633}
    """
    if weights is None:
        raise FormulaError("`wls` needs `weights`. For equal weights use `lm`.")
    return lm(formula, data, weights=weights, **options)


@quiet
def model_matrix(
    formula: str,
    data: Any,
    *,
    subset: PerRow | None = None,
    contrasts: Mapping[str, str] | None = None,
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
    source = snapshot(data)
    plan = plan_formula(formula, source)
    table = read_sample(source, plan.columns, subset).table
    design = learn_design(plan, table, contrasts)
    if len(table) * design.width > MAX_MATRIX_CELLS:
        raise DataError(
            f"The matrix would have {len(table):,} rows and {design.width:,} columns, and the "
            f"limit is {MAX_MATRIX_CELLS:,} cells. `lm` fits a model without building it."
        )
    index = source.index.view() if table.is_whole() else source.index[table.positions]
    return pd.DataFrame(design.block(table), index, list(design.names), copy=False)
