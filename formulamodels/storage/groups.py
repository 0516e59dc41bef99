"""Store fits by group: the table of estimates, and each group's own fit."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from formulamodels.nonlinear.by_group.estimates import GroupEstimates
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.groups import Groups
from formulamodels.nonlinear.by_group.partitioned import PartitionedGroupFits
from formulamodels.problem import Problem
from formulamodels.results.saved_rows import no_rows
from formulamodels.rows import Extent
from formulamodels.storage.calls import without_rows
from formulamodels.storage.fits import read_schema, write_schema
from formulamodels.storage.records import record

_ARRAYS = ("names", "points", "cov_factors", "df", "is_on_bound", "statistics", "failures")


@dataclass(frozen=True, eq=False, repr=False)
class SavedGroupFits(GroupFits):
    """Fits by group that were loaded with no rows."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._groups, self._estimates)

    @property
    def fitted(self) -> NoReturn:
        """Refuse."""
        raise no_rows("`fitted`")

    @property
    def residuals(self) -> NoReturn:
        """Refuse."""
        raise no_rows("`residuals`")

    def augment(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse."""
        raise no_rows("`augment`")

    def plot(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse."""
        raise no_rows("`plot`")

    def predict(self, new: Any = None, *arguments: Any, **options: Any) -> Any:
        """Work out new rows, each by the fit of its own group."""
        if new is None:
            raise no_rows("`predict` with no new rows")
        return super().predict(new, *arguments, **options)

    def _extent(self, name: str) -> Extent:
        extents = (fit._rows.extent(name) for fit in self._own_fits.values())
        return functools.reduce(operator.add, extents)


def _write(fits: GroupFits) -> dict[str, Any]:
    groups, estimates, problem = fits._groups, fits._estimates, fits._estimates.problem
    common = None
    if problem is not None:
        common = {"model": problem.model, "columns": write_schema(problem.table)}
        common |= {"left": problem.left, "errors": problem.errors.without_rows()}
    return {
        "call": groups.call,
        "by": groups.by,
        "keys": groups.keys.tolist(),
        "starts": groups.starts,
        "subset": without_rows(groups.subset),
        **{name: getattr(estimates, name) for name in _ARRAYS},
        "common": common,
        "fits": {group: fits._fit(group) for group in fits._fitted_groups},
    }


def _read(**stored: Any) -> SavedGroupFits:
    by, common, problem = list(stored["by"]), stored["common"], None
    if len(by) > 1:
        keys: pd.Index[Any] = pd.MultiIndex.from_tuples(stored["keys"], names=by)
    else:
        keys = pd.Index(stored["keys"], name=by[0])
    if common is not None:
        schema = read_schema(common["columns"])
        problem = Problem(common["model"], schema, common["left"], np.empty(0), common["errors"])
    source = read_schema(dict.fromkeys(by)).source
    asked = {"starts": stored["starts"], "subset": stored["subset"]}
    groups = Groups(stored["call"], source, by, np.empty(0, np.int64), keys, **asked)
    arrays = {name: stored[name] for name in _ARRAYS}
    return SavedGroupFits(groups, GroupEstimates(**arrays, problem=problem, fits=stored["fits"]))


for _kind in (GroupFits, PartitionedGroupFits, SavedGroupFits):
    record("fits by group", _kind, _write, _read)
