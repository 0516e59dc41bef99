"""Store each kind of fit: its call, its estimate, and totals in the place of its rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from formulamodels.data.factor import Column, Factor, all_numerals
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import snapshot
from formulamodels.errors import ConvergenceError, FitError, collected_warnings
from formulamodels.formula.tree import Call, names_in, walk
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.glm_fit import GlmFit
from formulamodels.mixed.fit import LinearMixedFit, NonlinearMixedFit
from formulamodels.nonlinear.family_fit import NonlinearFamilyFit
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.function_model import FunctionModel
from formulamodels.nonlinear.kernels.layout import PROGRESS
from formulamodels.nonlinear.multistart.best_fit import Outcome
from formulamodels.nonlinear.orthogonal_fit import OrthogonalFit
from formulamodels.nonlinear.residuals import LMResult
from formulamodels.nonlinear.stacked_fit import StackedFit
from formulamodels.penalised.fit import PathFit
from formulamodels.penalised.ridge_fit import RidgeFit
from formulamodels.problem import Estimate, Problem
from formulamodels.results.coefficients import USUAL_LEVEL, CoefficientInference, Remembered
from formulamodels.results.fit import Fit
from formulamodels.results.saved_rows import ColumnSummary, SavedRows
from formulamodels.rows import Extent, Rows
from formulamodels.storage.records import record

# Past these, the profiles that `confint` needs would make saving slow, and are left out.
_MOST_PROFILED, _MOST_PROFILED_ROWS = 50, 100_000


def write_schema(schema: ModelFrame) -> dict[str, Factor | None]:
    """Each column's levels, or None for numbers."""
    columns = schema.without_rows().columns
    return {name: each if isinstance(each, Factor) else None for name, each in columns.items()}


def read_schema(stored: dict[str, Factor | None]) -> ModelFrame:
    """A table with these columns and no rows."""
    empty = np.empty(0)
    columns: dict[str, Column] = {n: empty if each is None else each for n, each in stored.items()}
    return ModelFrame(snapshot(dict.fromkeys(columns, empty)), columns, range(0))


def _write_fit(fit: Fit) -> dict[str, Any]:
    """What every kind has. `coefficients` is for people who read the file."""
    model, left, errors, solution, nobs = fit._estimate
    if isinstance(model, FunctionModel):
        model = dataclasses.replace(model, is_known_pointwise=fit._predictor.is_pointwise)
    return {
        "call": fit._spec,
        "coefficients": dict(zip(model.names, fit._estimates.tolist(), strict=True)),
        "nobs": nobs,
        "columns": write_schema(fit._rows.schema),
        "model": model,
        "left": left,
        "errors": errors,
        "solution": solution,
        "totals": fit._rows.tally,
        "summaries": _response_signs(fit),
    }


def _read_fit(stored: dict[str, Any]) -> dict[str, Any]:
    model, left, errors = stored["model"], stored["left"], stored["errors"]
    pattern = Problem(model, read_schema(stored["columns"]), left, np.empty(0), errors)
    return {
        "_spec": stored["call"],
        "_estimate": Estimate(model, left, errors, stored["solution"], stored["nobs"]),
        "_rows": SavedRows(pattern, stored["totals"], stored["summaries"]),
    }


def _write_inference(fit: CoefficientInference) -> dict[str, Any]:
    """Work out now what intervals and tests would need the rows for."""
    stored = _write_fit(fit)
    return stored | {
        "summaries": stored["summaries"] | _summaries(fit),
        "covariance": fit._vcov,
        "covariance_kind": fit._vcov_kind,
        "cluster": fit._cluster if isinstance(fit._cluster, str) else None,
        "profile_intervals": _profile_intervals(fit),
    }


def _read_inference(stored: dict[str, Any]) -> dict[str, Any]:
    return _read_fit(stored) | {
        "_vcov_kind": stored["covariance_kind"],
        "_cluster": stored["cluster"],
        "_remembered": Remembered(stored["covariance"], stored["profile_intervals"]),
    }


def _summaries(fit: Fit) -> dict[str, ColumnSummary]:
    rows, grouped, summaries = fit._rows, fit._model.grouping_columns, {}
    for name in filter(functools.partial(_is_numeric, rows), fit._model.variables):
        levels = rows.levels_of(name) if name in grouped else None
        reference = tuple(rows.reference_values(name))
        summaries[name] = ColumnSummary(rows.extent(name), reference, levels)
    return summaries


def _response_signs(fit: Fit) -> dict[str, ColumnSummary]:
    """To undo a power of the response, it is enough to know the signs of its extremes."""
    parts = walk(fit._estimate.left) if fit._estimate.left else ()
    powers = [part for part in parts if isinstance(part, Call) and part.function == "^"]
    signs = {}
    for name in filter(functools.partial(_is_numeric, fit._rows), names_in(*powers)):
        extent = Extent(*np.sign(dataclasses.astuple(fit._rows.extent(name))))
        signs[name] = ColumnSummary(extent, (), None)
    return signs


def _is_numeric(rows: Rows, name: str) -> bool:
    column = rows.schema.columns[name]
    return not isinstance(column, Factor) or all_numerals(column)


def _profile_intervals(fit: CoefficientInference) -> Any:
    """Those of `confint()`, unless they would take long, or come with a warning."""
    if fit._remembered is not None:
        return fit._remembered.profile_intervals
    is_small = len(fit._estimates) <= _MOST_PROFILED and fit.nobs <= _MOST_PROFILED_ROWS
    if is_small and fit._rows.held is not None:
        with collected_warnings() as warned, contextlib.suppress(FitError):
            ends = fit._profile_interval(USUAL_LEVEL, required=False)
            return None if warned else ends
    return None


def _write_nonlinear(fit: NonlinearFit) -> dict[str, Any]:
    outcome, progress = fit._outcome, fit._outcome.result.progress
    return _write_inference(fit) | {
        "iterations": progress["iterations"],
        "response_norm": progress["response_norm"],
        "searched": outcome.searched,
        "alternatives": outcome.alternatives,
        "failure": None if outcome.error is None else str(outcome.error),
    }


def _read_nonlinear(stored: dict[str, Any]) -> dict[str, Any]:
    model, solution, progress = stored["model"], stored["solution"], np.zeros(1, PROGRESS)[0]
    progress["iterations"], progress["response_norm"] = (
        stored["iterations"],
        stored["response_norm"],
    )
    progress["rss"] = solution.rss
    result = LMResult(model.point(solution.coef), np.empty((0, 0)), progress)
    error = None if stored["failure"] is None else ConvergenceError(stored["failure"])
    outcome = Outcome(result, stored["searched"], stored["alternatives"], error)
    return _read_inference(stored) | {"_outcome": outcome}


def _write_penalised(fit: PathFit | RidgeFit) -> dict[str, Any]:
    return _write_fit(fit) | {"penalised": fit._penalised}


def _read_penalised(stored: dict[str, Any]) -> dict[str, Any]:
    return _read_fit(stored) | {"_penalised": stored["penalised"]}


def _enter(name: str, kind: type, write: Any, read: Any, **own: str) -> None:
    """Enter a kind of fit. `own` gives the stored name of each field that it alone has."""

    def write_all(fit: Any) -> dict[str, Any]:
        fit = fit._without_row_values() if isinstance(fit, PathFit | RidgeFit) else fit
        return {**write(fit), **{stored: getattr(fit, field) for stored, field in own.items()}}

    def read_all(**stored: Any) -> Any:
        return kind(**read(stored), **{field: stored[name] for name, field in own.items()})

    record(name, kind, write_all, read_all)


_INFERENCE = _write_inference, _read_inference
_NONLINEAR = _write_nonlinear, _read_nonlinear
_PENALISED = _write_penalised, _read_penalised
_enter("linear fit", LinearFit, *_INFERENCE)
_enter("generalised linear fit", GlmFit, *_INFERENCE, iterations="iterations", failure="_failure")
_enter("linear mixed fit", LinearMixedFit, *_INFERENCE)
_enter("nonlinear mixed fit", NonlinearMixedFit, *_INFERENCE)
_enter("nonlinear fit", NonlinearFit, *_NONLINEAR)
_enter("nonlinear fit of a family", NonlinearFamilyFit, *_NONLINEAR)
_enter("fit of several responses", StackedFit, *_NONLINEAR)
_enter("fit with errors in predictors", OrthogonalFit, *_NONLINEAR)
_enter("penalised fit", PathFit, *_PENALISED, penalty="_penalty")
_enter("ridge fit", RidgeFit, *_PENALISED, spectrum="_known_spectrum", stderr="_known_errors")
