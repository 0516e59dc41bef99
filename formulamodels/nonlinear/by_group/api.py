"""The same nonlinear model on every group of a table."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.grouping import group_rows
from formulamodels.data.partitions import is_dask, refusal
from formulamodels.data.reader import header_of, reader_for, with_series
from formulamodels.data.sample import row_expression, row_values, subset_verdicts
from formulamodels.data.scan import summarised
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import (
    ArgumentError,
    DataError,
    FitError,
    check_options,
    collected_warnings,
    warn,
)
from formulamodels.formula.functions import SUMMARIES
from formulamodels.formula.tree import Call, walk
from formulamodels.nonlinear.api import nls
from formulamodels.nonlinear.arguments import Values, by_name, read_start
from formulamodels.nonlinear.by_group.batch import fit_groups
from formulamodels.nonlinear.by_group.estimates import GroupEstimates, of_batch, of_fits
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.groups import (
    Groups,
    label_of_key,
    split_start,
    starts_by_label,
)
from formulamodels.nonlinear.by_group.partitioned import PartitionedGroups, fit_in_partitions
from formulamodels.nonlinear.equations import read_formula
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import check_start
from formulamodels.nonlinear.reading import Request, read_request, read_rows
from formulamodels.problem import EQUAL_ERRORS
from formulamodels.results.spec import FitSpec, fit_spec, with_arrays

_FEW = 8  # groups; searching for common starts takes about as long as fitting so many


@quiet
def nls_by(
    formula: Any,
    data: Any,
    by: str | Sequence[str],
    start: Values | pd.DataFrame | None = None,
    **options: Any,
) -> GroupFits:
    """Fit the same nonlinear model to each group of rows.

    Parameters
    ----------
    formula, data
        As for `nls`.
    by
        The column, or the columns, whose values make the groups.
    start
        None is needed. A parameter takes one number for all groups, a dict by group, or a list in
        the groups' order. A table with a row for each group, such as `fits.coef`, will do too.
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
    formula = read_formula(formula)
    given = dict(start.items()) if isinstance(start, pd.DataFrame) else start
    options = _with_defaults(options | {"start": by_name("start", given)})
    columns = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if not columns or not all(isinstance(name, str) for name in columns):
        raise ArgumentError("`by` is the name of a column, or a list of names.")
    fits = (_in_partitions if is_dask(data) else _in_memory)(formula, data, columns, options)
    if failures := fits.failures:
        key, reason = next(iter(failures.items()))
        warn(
            f"{len(failures)} of {len(fits.coef)} groups could not be fitted, and are NaN; "
            f"`failures` has the reasons. For {key!r}: {reason}"
        )
    return fits


def _in_memory(formula: str, data: Any, by: list[str], options: dict[str, Any]) -> GroupFits:
    source, wanted = snapshot(data), None
    call, _, starts = _call_for_each(formula, source, options)
    if options["subset"] is not None:
        verdicts = subset_verdicts(source, options["subset"], options["functions"])
        wanted = verdicts == 1
        if options["time"] is not None:  # a row that is not fitted may still give a dose
            codes, _ = group_rows(source, by)
            call.options["subset"], wanted = verdicts, np.isin(codes, codes[wanted])
    lined_up = with_arrays(call.options, lambda name, given: row_values(name, given, source))
    codes, keys = group_rows(source, by, wanted)
    if not len(keys):
        why = "none that is chosen has a group" if len(source.index) else "the table is empty"
        raise DataError(f"There are no rows left to fit: {why}.")
    call, starts = call._replace(options=lined_up), starts_by_label(starts, keys)
    groups = Groups(call, source, by, codes, keys, starts=starts, subset=options["subset"])
    estimates = _fit_all(groups)
    if not estimates.names:  # no group's rows could be read, so the fault is in the table
        raise DataError(estimates.failures[0])
    return GroupFits(groups, estimates)


def _in_partitions(formula: str, frame: Any, by: list[str], options: dict[str, Any]) -> GroupFits:
    """Whole groups go to the workers, so every option of `nls` holds as it does in memory."""
    frame, options = with_series(frame, options)
    header = header_of(frame)
    call, request, starts = _call_for_each(formula, header, options)
    if request.roles.is_stacked or request.roles.states:  # their rows may have gaps
        raise refusal("a formula with states, or with several or complex responses")
    if any(isinstance(values, list) for values in starts.values()):
        raise refusal("a `start` in the order of the groups", "Give a dict by group.")
    group_rows(header, by)  # refuses a name that is not a column
    rules = {"weights": request.weights, "sd": request.sd, "subset": options["subset"]}
    own = [] if request.has_own_sds else request.errors.columns(header)
    own += request.uncertain.columns if request.uncertain else ()
    frame, reader = reader_for(frame, [*request.roles.columns, *own], rules)
    reader, _ = summarised(frame, replace(reader, weights=None), [])
    unknown = (np.empty(0, np.int64), pd.Index([]))
    given = {"starts": starts, "subset": options["subset"]}
    return fit_in_partitions(
        PartitionedGroups(call, header, by, *unknown, frame, reader, **given), _fit_all
    )


def _call_for_each(
    formula: str, source: Source, options: dict[str, Any]
) -> tuple[FitSpec, Request, dict[str, Any]]:
    """A group's call, what it asks for, and the start values that differ by group.

    The call names its parameters, so that doubts about them are raised just once.
    """
    call = fit_spec(nls, formula, **options | {"subset": None})
    request = read_request(formula, source, call.options)
    shared, starts = split_start(request.start, request.roles.groups)
    named = {"parameters": list(request.roles.parameters), "start": shared}
    return call._replace(options=call.options | named), request, starts


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    check_options(options, nls_by, nls)
    accepted = inspect.signature(nls).parameters
    defaults = {name: a.default for name, a in accepted.items() if a.default is not a.empty}
    return defaults | options


def _fit_all(groups: Groups) -> GroupEstimates:
    """Fit the groups together if one model serves them all, and otherwise one at a time.

    Estimated errors need a fit of each group, but its start can come from least squares on all.
    """
    call = groups.call
    with collected_warnings():  # they have been given once
        request = read_request(call.formula, groups.source, call.options)
    pilots = None
    if not call.options["trace"] and _is_common(request, groups.source):
        # A fault in the data may lie in one group, and should cost the others nothing.
        with contextlib.suppress(DataError):
            if not request.errors.is_estimated:
                return _together(groups, request)
            if len(groups.keys) > _FEW and not request.start and not groups.starts:
                pilots = _together(groups, request._replace(errors=EQUAL_ERRORS))

    def fit(group: int) -> NonlinearFit:
        if pilots is not None and group not in pilots.failures:
            with contextlib.suppress(FitError), collected_warnings():  # the start is not the user's
                found = groups.refit(group, pilots.names, pilots.points[group])
                if found._outcome.error is None:
                    return found
        return groups.fit(group)

    return of_fits(*groups.each(fit, range(len(groups.keys))))


def _together(groups: Groups, request: Request) -> GroupEstimates:
    wanted = None if groups.codes.min() >= 0 else groups.codes >= 0
    problem, model, start = read_rows(request._replace(subset=wanted), groups.source)
    starts, search = _starts(groups, model, start), groups.call.options["search"]
    check_start(model, starts.sum(axis=0), search)
    codes = groups.codes[problem.table.positions]
    if (np.diff(codes) < 0).any():
        order = np.argsort(codes, kind="stable")
        problem, codes = problem.take(order), codes[order]
    results, failures = fit_groups(problem, model, codes, starts, search)
    return of_batch(problem, model, results, codes, failures)


def _starts(groups: Groups, model: NonlinearModel, shared: Floats) -> Floats:
    """Each group's first point, with NaN where it was not given."""
    starts = np.tile(shared, (len(groups.keys), 1))
    for group, label in enumerate(map(label_of_key, groups.keys) if groups.starts else ()):
        own = {name: each[label] for name, each in groups.starts.items() if label in each}
        starts[group] = read_start(model, groups.call.options["start"] | own)
    return starts


def _is_common(request: Request, source: Source) -> bool:
    """Whether one frozen model with one real response serves all groups."""
    roles, functions = request.roles, request.functions or {}
    if request.submodels or any(map(callable, functions.values())):
        return False
    if request.uncertain or roles.states or roles.is_stacked:
        return False
    if roles.groups or roles.program.breakpoints:
        return False
    texts = [rule for rule in (request.weights, request.sd) if isinstance(rule, str)]
    trees = [roles.left, roles.right, *(row_expression(t, source, functions) for t in texts)]
    nodes = (node for tree in trees if tree for node in walk(tree))
    return not any(isinstance(node, Call) and node.function in SUMMARIES for node in nodes)
