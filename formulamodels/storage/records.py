"""Version 1 of the format: every class that a saved fit can hold, and what is kept of it.

The names here are in users' files. If a class or a field is renamed, its record must go on reading
and writing the old name; if what is kept changes, `VERSION` rises and the old form is still read.
The files in tests/storage/version1 hold us to that. A field that is not listed is not stored.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.data.factor import Factor
from formulamodels.design.bins import Binned
from formulamodels.design.codings import ContrastMatrix, PatsyCoding
from formulamodels.design.polynomials import Polynomial, Recurrence
from formulamodels.design.spec import Design, lay_out
from formulamodels.design.splines import Spline, Tensor
from formulamodels.design.variables import Categorical, Numeric
from formulamodels.error_models import empirical, variance
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.family import Family, Responses
from formulamodels.error_models.kenward_roger import Changes, KenwardRoger
from formulamodels.error_models.robust import Huber, Robust
from formulamodels.error_models.whitening import Autoregression, Cholesky
from formulamodels.formula import tree
from formulamodels.formula.system import State
from formulamodels.linalg.moments import Moments
from formulamodels.linear.glm_model import GeneralisedModel
from formulamodels.linear.model import LinearModel
from formulamodels.linear.solution import LinearSolution
from formulamodels.mixed import random_effects
from formulamodels.mixed.effects import Effects
from formulamodels.mixed.likelihood import Variances
from formulamodels.nonlinear.multistart.alternatives import Alternatives
from formulamodels.nonlinear.ode.model import Timing
from formulamodels.nonlinear.orthogonal.predictor_errors import PredictorErrors
from formulamodels.nonlinear.reading import SdByResponse
from formulamodels.nonlinear.responses import Response
from formulamodels.nonlinear.roles import Roles
from formulamodels.penalised.cross_validation import Curve
from formulamodels.penalised.data_matrix import Path
from formulamodels.penalised.penalties import Bridge, ElasticNet
from formulamodels.penalised.reduction import Layout, Recovery
from formulamodels.penalised.selection import PenalisedSolution
from formulamodels.penalised.spectrum import Spectrum
from formulamodels.problem import ErrorModel, Solution
from formulamodels.results.saved_rows import ColumnSummary
from formulamodels.results.serialisation import RECORDS, Record
from formulamodels.rows import Extent, Tally
from formulamodels.vcov import Vcov

_NO_CODES = np.empty(0, np.int64)


def record(
    name: str,
    kind: type,
    write: Callable[[Any], dict[str, Any]],
    read: Callable[..., Any],
    is_shared: bool = False,
) -> None:
    """Enter a class in the table."""
    assert all(other.name != name or other.read is read for other in RECORDS.values()), name
    RECORDS[kind] = Record(name, kind, write, read, is_shared)


def plain(name: str, kind: type, fields: str, is_shared: bool = False, **blank: Any) -> None:
    """Enter a class whose `fields` are stored as they are. Others are `blank` or default."""
    record(
        name,
        kind,
        lambda value: {field: getattr(value, field) for field in fields.split()},
        lambda **stored: kind(**stored, **blank),
        is_shared,
    )


# Expressions are nested lists, with the function first: ["*", "a", ["exp", "x"]].


def _nested(node: tree.Node) -> Any:
    match node:
        case tree.Call(function, arguments):
            return [function, *map(_nested, arguments)]
        case tree.Text(value):
            return {"text": value}
        case tree.Name(name):
            return name
    return float(node.value)


def _node(of: Any) -> tree.Node:
    match of:
        case (function, *arguments):
            return tree.Call(function, tuple(map(_node, arguments)))
        case {"text": value}:
            return tree.Text(value)
        case str():
            return tree.Name(of)
    return tree.Number(float(of))


for _kind in (tree.Call, tree.Name, tree.Number, tree.Text):
    record("expression", _kind, lambda node: {"of": _nested(node)}, _node)

# Levels, and what else may name a group.

plain("factor", Factor, "levels declared unsorted", codes=_NO_CODES)
record(
    "period",
    pd.Period,
    lambda period: {"text": str(period), "freq": period.freqstr},
    lambda text, freq: pd.Period(text, freq),
)
record("decimal", decimal.Decimal, lambda number: {"value": str(number)}, decimal.Decimal)
plain("interval", pd.Interval, "left right closed")
record(
    "time",
    pd.Timestamp,
    lambda time: {"iso": time.isoformat(), "unit": time.unit},
    lambda iso, unit: pd.Timestamp(iso).as_unit(unit),
)
record(
    "duration", pd.Timedelta, lambda span: {"iso": span.isoformat()}, lambda iso: pd.Timedelta(iso)
)
record(
    "date",
    datetime.date,
    lambda date: {"iso": date.isoformat()},
    lambda iso: datetime.date.fromisoformat(iso),
)

# Linear models.

_FACTOR = "label inputs coding order reference levels"
plain("numeric", Numeric, "label inputs")
plain("categorical", Categorical, _FACTOR)
plain("cut", Binned, f"{_FACTOR} breaks right include_lowest names")
plain("patsy coding", PatsyCoding, "name argument")
plain("contrast matrix", ContrastMatrix, "values suffixes levels")
plain("polynomial", Polynomial, "label inputs degree raw recurrences")
plain("recurrence", Recurrence, "centre shifts norms")
plain(
    "spline", Spline, "label inputs kind degree intercept is_centred count all_knots coefficients"
)
plain("tensor product", Tensor, "label margins is_centred centring")
record(
    "design",
    Design,
    lambda design: {
        "intercept": design.intercept,
        "terms": [term.parts for term in design.terms],
        "offsets": design.offsets,
        "variables": design.variables,
    },
    lambda intercept, terms, **rest: Design(intercept, lay_out(terms, intercept), **rest),
    is_shared=True,
)
plain("linear model", LinearModel, "design")
plain("generalised linear model", GeneralisedModel, "design link")

# The parts of nonlinear models. `models` joins them.

plain("response", Response, "label left right variables columns terms is_complex")
plain("state", State, "name derivative initial increments")
plain("timing", Timing, "time keys covariates modelled")
plain(
    "statements",
    Roles,
    "responses parts states initial_time parameters groups factors conventions",
    is_shared=True,
    guessed=(),
)
plain("alternatives", Alternatives, "coef rss excess is_notable were_sought")

# Estimates and their covariance.

_SOLUTION = "coef cov_factor rss rank"
plain("solution", Solution, _SOLUTION)
plain("linear solution", LinearSolution, f"{_SOLUTION} effects r_factor centres sizes")
plain("covariance", Vcov, "scale df middle note")
plain(
    "Kenward-Roger covariance",
    KenwardRoger,
    "scale df middle note changes to_plug_in divides_df log_sd_variance level_variances levels",
)
plain("covariance changes", Changes, "values vectors starts")
plain("totals", Tally, "counts missing log_weights response")
plain("moments", Moments, "weight mean products")
plain("extent", Extent, "lowest least_positive highest")
plain("column summary", ColumnSummary, "extent reference_values levels")

# Error models. Their `weights` are None, or an array with no values.

_ERRORS = "weights known_sd rule restricted"
_GENERALISED = f"{_ERRORS} variance correlation whitening by_ml follows_fit shift is_new"
_VARIANCE = "text theta names"
plain("independent errors", ErrorModel, _ERRORS)
plain("robust errors", Robust, f"{_ERRORS} loss k known_scale scale rss")
plain("errors in predictors", PredictorErrors, f"{_ERRORS} predictors")
plain("family", Family, f"{_ERRORS} name responses coef least null")
plain("totals of a family", Responses, "family weight mean deviance saturated unit")
plain("generalised errors", Covariance, _GENERALISED)
plain("var_power", variance.Power, f"{_VARIANCE} power node")
plain("var_exp", variance.Exponential, f"{_VARIANCE} power node")
plain("var_const_power", variance.ConstPower, f"{_VARIANCE} power node unit")
plain("var_ident", variance.ByGroup, f"{_VARIANCE} levels first")
plain("SD by response", SdByResponse, f"{_VARIANCE} levels first")
plain("var_replicates", empirical.Replicates, f"{_VARIANCE} levels")
plain("var_model", empirical.Regression, f"{_VARIANCE} design")
plain("cor_ar1", Correlation, "time by")
plain("huber", Huber, "k scale")
plain("given correlation", Cholesky, "log_determinant", factor=np.empty((0, 0)))
plain(
    "autoregression", Autoregression, "gaps counts unit signed theta", order=None, kinds=_NO_CODES
)
plain(
    "random effects",
    random_effects.RandomEffects,
    f"{_GENERALISED} effects by correlated text max_iter found remark",
)
plain("varying coefficients", Effects, "names designs")
plain("variances of effects", Variances, "basis scales theta")
plain(
    "effects by group",
    random_effects.GroupEstimates,
    "keys variances cov_factor effects slopes error_factors free loglik iterations",
)

# Penalised fits.

plain("elastic net", ElasticNet, "alpha")
plain("bridge", Bridge, "gamma")
plain("penalised columns", Layout, "penalised centred standardize")
plain("cross-validation", Curve, "lams error std_error")
plain("path", Path, "columns coef")
plain(
    "penalised solution", PenalisedSolution, "lam coef edf rss total layout rule curve folds path"
)
plain("spectrum", Spectrum, "values projection ols_mean_square vectors recovery nobs", columns=None)
plain("recovery", Recovery, "penalised scale free whitening overlap mean width weight")
