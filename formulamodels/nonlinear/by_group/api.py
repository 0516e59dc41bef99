"""The same nonlinear model on every group of a table."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import quiet
from formulamodels.data.grouping import group_rows
from formulamodels.data.partitions import is_dask
from formulamodels.data.reader import header_of, reader_for, with_series
from formulamodels.data.sample import read_sample, row_expression, row_values, subset_verdicts
from formulamodels.data.scan import summarised
from formulamodels.data.source import Source, snapshot
from formulamodels.error_models.options import fixed_weights, read_error_model
from formulamodels.errors import DataError, FormulaError, check_options, warn
from formulamodels.formula.functions import SUMMARIES
from formulamodels.formula.tree import Call, walk
from formulamodels.nonlinear.api import nls, read_settings
from formulamodels.nonlinear.arguments import (
    Values,
    by_name,
    declared_names,
    read_problem,
    read_start,
    too_few_rows,
)
from formulamodels.nonlinear.by_group.batch import fit_groups
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.partitioned import fit_in_partitions
from formulamodels.nonlinear.by_group.tables import Groups, Stacked, one_by_one, stacked
from formulamodels.nonlinear.multistart.best_fit import check_start
from formulamodels.nonlinear.roles import Roles, assign_roles
from formulamodels.results.spec import FitSpec, fit_spec


@quiet
def nls_by(
    formula: str, data: Any, by: str | Sequence[str], start: Values | None = None, **options: Any
) -> GroupFits:
    """Fit the same nonlinear model to each group of rows.

    Parameters
    ----------
    formula, data, start
        As for `nls`. One `start` serves all groups, and none is needed.
    by
        The column, or the columns, whose values make the groups.
    **options
        Any other argument of `nls`.

    Returns
    -------
    GroupFits
        A mapping from group to fit, with tables of all the estimates. A group that cannot be
        fitted has NaN in them and its reason in `failures`, and one warning names them all.

    Examples
    --------
    >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
    >>> fits.coef.round(3)
                    Vm      K
    state
    treated    212.684  0.064
    untreated  160.280  0.048
    """
    options = _with_defaults(options | {"start": start})
    columns = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if not columns or not all(isinstance(name, str) for name in columns):
        raise FormulaError("`by` is the name of a column, or a list of names.")
    fits = (_in_partitions if is_dask(data) else _in_memory)(formula, data, columns, options)
    if failures := fits.failures:
        key, reason = next(iter(failures.items()))
        warn(
            f"{len(failures)} of {len(fits.coef)} groups could not be fitted, and are NaN; "
            f"`failures` has the reasons. For {key!r}: {reason}"
        )
    return fits


def _in_memory(formula: str, data: Any, by: list[str], options: dict[str, Any]) -> GroupFits:
    source = snapshot(data)
    call = _call_for_each(formula, source, options)
    wanted = None if options["subset"] is None else subset_verdicts(source, options["subset"]) == 1
    for argument in ("weights", "sd"):
        given = call.options[argument]
        if not isinstance(given, str) and np.ndim(given) == 1:
            call.options[argument] = row_values(argument, given, source)
    groups = Groups(call, source, by, *group_rows(source, by, wanted))
    if not len(groups.keys):
        why = "none that is chosen has a group" if len(source.index) else "the table is empty"
        raise DataError(f"There are no rows left to fit: {why}.")
    return GroupFits(groups, _fit_all(groups))


def _in_partitions(formula: str, frame: Any, by: list[str], options: dict[str, Any]) -> GroupFits:
    """Whole groups go to the workers, so every option of `nls` holds as it does in memory."""
    frame, options = with_series(frame, options)
    header = header_of(frame)
    call = _call_for_each(formula, header, options)
    group_rows(header, by)  # refuses a name that is no column
    errors = read_error_model(*(options[name] for name in ("weights", "sd", "correlation", "loss")))
    rules = {name: options[name] for name in ("sd", "subset")}
    rules["weights"] = fixed_weights(options["weights"])
    columns = [*_roles(call, header).columns, *errors.columns(header)]
    frame, reader = reader_for(frame, columns, rules)
    reader, _ = summarised(frame, replace(reader, weights=None), [])
    return fit_in_partitions(call, by, frame, reader, _fit_all)


def _call_for_each(formula: str, source: Source, options: dict[str, Any]) -> FitSpec:
    """A group's call. It names its parameters, so that doubts about them are raised just once."""
    call = fit_spec(nls, formula, **options | {"subset": None})
    return call._replace(
        options=call.options | {"parameters": list(_roles(call, source).parameters)}
    )


def _roles(call: FitSpec, source: Source) -> Roles:
    _, formula, options = call
    start, fixed = (by_name(name, options[name]) for name in ("start", "fixed"))
    declared = declared_names(start, options["parameters"], fixed)
    return assign_roles(formula, options["functions"], source, *declared)


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    check_options(options, nls_by, nls)
    accepted = inspect.signature(nls).parameters
    defaults = {name: a.default for name, a in accepted.items() if a.default is not a.empty}
    return defaults | options


def _fit_all(groups: Groups) -> Stacked:
    source, options = groups.source, groups.call.options
    settings = read_settings(*(options[name] for name in ("method", "max_iter", "search", "trace")))
    start, fixed, bounds = (by_name(name, options[name]) for name in ("start", "fixed", "bounds"))
    if not _is_plain(groups.call, source, roles := _roles(groups.call, source)):
        return one_by_one(groups)
    wanted = None if groups.codes.min() >= 0 else groups.codes >= 0
    try:
        sample = read_sample(source, roles.columns, wanted, options["weights"], options["sd"])
        problem, model = read_problem(roles, sample, bounds, fixed, settings)
    except DataError:  # the fault may lie in one group, and should cost the others nothing
        return one_by_one(groups)
    first = read_start(model, start)
    check_start(model, first, options["search"])
    codes = groups.codes[problem.table.positions]
    counted = problem.weights > 0
    counts = np.bincount(codes, counted, len(groups.keys)).astype(np.int64)
    fitted = counts >= len(model.names)
    if (np.diff(codes) < 0).any():
        problem = problem.take(np.argsort(codes, kind="stable"))
    sizes = np.bincount(codes, minlength=len(counts))
    spans = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])[fitted]
    failures = {
        g: str(too_few_rows(counts[g], model.names)) for g in np.flatnonzero(~fitted).tolist()
    }
    if not len(spans):
        return one_by_one(groups)
    results, reasons = fit_groups(problem, model, spans, first, options["search"])
    places = np.flatnonzero(fitted)
    failures |= {int(places[job]): reason for job, reason in reasons.items()}
    return stacked(problem, model, results, places, counts, np.sort(codes), failures)


def _is_plain(call: FitSpec, source: Source, roles: Roles) -> bool:
    """Whether one frozen model serves all groups, and least squares is all there is to do."""
    options = call.options
    if roles.groups or roles.program.breakpoints or options["trace"]:
        return False
    if read_error_model(
        *(options[name] for name in ("weights", "sd", "correlation", "loss"))
    ).is_estimated:
        return False
    sides = [side for side in (roles.left, roles.right) if side]
    return not any(map(_has_summary, [*sides, *_rules(options, source)]))


def _rules(options: dict[str, Any], source: Source) -> list[Any]:
    texts = [options[name] for name in ("weights", "sd") if isinstance(options[name], str)]
    return [row_expression(text, source) for text in texts]


def _has_summary(node: Any) -> bool:
    return any(isinstance(part, Call) and part.function in SUMMARIES for part in walk(node))
