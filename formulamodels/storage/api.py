"""Load a saved fit."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.errors import ArgumentError, ConvergenceError, DataError, quoted
from formulamodels.errors import collected_warnings as silenced
from formulamodels.formula.system import own_functions
from formulamodels.nonlinear.by_group.api import nls_by
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.groups import Groups
from formulamodels.results.fit import Fit
from formulamodels.results.serialisation import restore
from formulamodels.results.spec import FitSpec
from formulamodels.storage import groups, models  # noqa: F401  (they enter their records)
from formulamodels.storage.calls import not_stored

_AGREEMENT = 1e-6  # rows in another order, or another processor, change a fit by far less


def load(
    path: str | os.PathLike[str],
    data: Any = None,
    functions: Mapping[str, Any] | None = None,
    **by_row: Any,
) -> Any:
    """Read a fit that `save` wrote. It gives the same predictions, intervals and tests.

    Parameters
    ----------
    path
        The file. Reading it runs no code.
    data
        The table that was fitted, for members that need its rows, such as `residuals` and `plot`.
        It is fitted again, and refused if the result is not the saved one.
    functions
        The Python functions that the formula calls, under the same names.
    **by_row
        With `data`, any option that the fit was given as an array, such as `weights`.

    Raises
    ------
    DataError
        If the file is damaged, too large or from a newer release, or `data` is another table.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "stopping.json")
    >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).save(path)
    >>> fm.load(path).predict({"speed": [20]}, interval="prediction").round(2)
         fit  lower  upper
    0  61.07   29.6  92.54
    """
    own_functions(functions)  # refuses what is not a dict of functions
    saved = restore(path, functions)
    match saved:
        case Fit(_spec=FitSpec(options=options)):
            pass
        case GroupFits(_groups=Groups(call=FitSpec(options=options), subset=subset)):
            options = options | {"subset": subset}
        case _:
            raise DataError(f"{path} is not a saved fit.")
    _check_arguments(options, data is not None, functions or {}, by_row)
    if data is None:
        return saved
    options = options | by_row
    with silenced():  # the user saw these warnings when the fit was made
        if isinstance(saved, GroupFits):
            return _groups_with_rows(saved, data, options)
        return _with_rows(saved, data, options)


def _check_arguments(
    options: Mapping[str, Any],
    has_data: bool,
    functions: Mapping[str, Any],
    by_row: Mapping[str, Any],
) -> None:
    used = options.get("functions") or {}
    if others := [name for name, body in functions.items() if used.get(name) != body]:
        raise ArgumentError(f"The saved fit has no Python function {quoted(others)}.")
    wanted = not_stored(options) if has_data else []
    if unwanted := by_row.keys() - set(wanted):
        raise ArgumentError(
            f"`load` takes {quoted(sorted(unwanted))} only with `data`, and only if the fit was "
            "given that as an array."
        )
    if absent := [name for name in wanted if name not in by_row]:
        raise ArgumentError(
            f"The fit was given {quoted(absent)} as an array, and the file holds no values by row. "
            f"Pass it again: fm.load(path, data, {absent[0]}=...)."
        )


def _with_rows(saved: Fit, data: Any, options: dict[str, Any]) -> Fit:
    """The saved estimates with the rows of a new fit, which has worked out each row's weight."""
    function, formula, _ = saved._spec
    quiet = {"trace": False} if "trace" in options else {}
    try:
        again = function(formula, data, **options | quiet)
    except ConvergenceError as error:
        if (again := error.fit) is None:
            raise
    is_same = again.nobs == saved.nobs and again._model.names == saved._model.names
    if not (
        is_same and _agree(saved._estimates, again._estimates) and _agree(saved.rss, again.rss)
    ):
        raise _other_data()
    estimate = saved._estimate._replace(model=again._model, left=again._estimate.left)
    spec = saved._spec._replace(options=options)
    return replace(saved, _spec=spec, _estimate=estimate, _rows=again._rows)


def _groups_with_rows(saved: GroupFits, data: Any, options: dict[str, Any]) -> GroupFits:
    options["start"] = options["start"] | saved._groups.starts
    again = nls_by(saved.formula, data, saved._groups.by, **options)
    if list(again) != list(saved) or not _agree(saved.coef, again.coef):
        raise _other_data()
    return again


def _agree(saved: Any, again: Any) -> bool:
    """Each value to its own size, or to the rounding of the largest."""
    saved, again = np.asarray(saved, float), np.asarray(again, float)
    rounding = _AGREEMENT**2 * np.nanmax(np.abs(saved), initial=0)
    return saved.shape == again.shape and np.allclose(saved, again, _AGREEMENT, rounding, True)


def _other_data() -> DataError:
    return DataError(
        "`data` is not the table that this fit was made from: fitting it gives other results. To "
        "use the fit on new rows, load it without `data` and call `predict`."
    )
