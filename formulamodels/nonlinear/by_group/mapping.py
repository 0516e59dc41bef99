"""Each group's own fit, and the ways to join what those fits give into one table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import ConvergenceError, FitError, warn
from formulamodels.nonlinear.by_group.estimates import GroupEstimates
from formulamodels.nonlinear.by_group.groups import Groups, rows_by_group
from formulamodels.nonlinear.by_group.together import Together
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.alternatives import Alternatives
from formulamodels.nonlinear.multistart.best_fit import Outcome
from formulamodels.results.drawable import DrawableGroups, GroupCurve
from formulamodels.rows import HeldRows


@dataclass(frozen=True, eq=False, repr=False)
class FitsByKey(DrawableGroups, Mapping[Hashable, NonlinearFit]):
    """A mapping from each group that was fitted to its fit, which is made when it is asked for."""

    _groups: Groups
    _estimates: GroupEstimates

    def __getitem__(self, key: Hashable) -> NonlinearFit:
        if (group := self._place(key)) in self._estimates.failures:
            raise KeyError(f"The group {key!r} has no fit. {self._estimates.failures[group]}")
        return self._fit(group)

    def __contains__(self, key: Any) -> bool:
        try:
            return self._place(key) not in self._estimates.failures
        except KeyError:
            return False

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._groups.keys[self._fitted_groups])

    def __len__(self) -> int:
        return len(self._groups.keys) - len(self._estimates.failures)

    @property
    def _grouping(self) -> tuple[Sequence[str], Collection[Hashable]]:
        drawn = list(self._own_fits) or slice(None)  # not groups whose rows could not be read
        return self._groups.by, list(self._groups.keys[drawn])

    def _group_curve(self, key: Hashable, components: bool) -> GroupCurve:
        fit = self._fit(group := self._place(key))
        remark = str(self._estimates.status[group]).replace("converged", "")
        return GroupCurve(fit._predictor, fit._summands if components else None, remark)

    def _place(self, key: Hashable) -> int:
        group = self._groups.keys.get_loc(key)
        if not isinstance(group, int):
            raise KeyError(key)
        return group

    @property
    def _own_fits(self) -> dict[int, NonlinearFit]:
        return self._estimates.fits

    @property
    def _fitted_groups(self) -> list[int]:
        failures = self._estimates.failures
        return [group for group in range(len(self._groups.keys)) if group not in failures]

    @functools.cached_property
    def _example(self) -> NonlinearFit:
        """The first fit, for what all have in common."""
        if not len(self):
            raise FitError("No group could be fitted. `failures` has the reasons.")
        return self._fit(self._fitted_groups[0])

    @property
    def _together(self) -> Together:
        problem = self._estimates.problem
        assert problem is not None
        assert isinstance(problem.model, NonlinearModel)
        return Together(problem.model, problem.table)

    def _fit(self, group: int) -> NonlinearFit:
        """A group's whole result. Where all were fitted together, it is made when asked for."""
        estimates, groups = self._estimates, self._groups
        if group in estimates.fits:
            return estimates.fits[group]
        if group in estimates.failures and estimates.problem is not None and len(groups.codes):
            return self._best_point(group)
        return groups.refit(group, estimates.names, estimates.points[group], search=False)

    def _best_point(self, group: int) -> NonlinearFit:
        """A failed group's rows of the common problem, with its best point, to be drawn."""
        problem, model = self._estimates.problem, self._together.model
        assert problem is not None
        own = problem.take(np.flatnonzero(self._groups.codes[problem.table.positions] == group))
        result = model.objective(own).evaluate_at(model.point(self._estimates.points[group]))
        reason = self._estimates.failures[group]
        outcome = Outcome(result, False, Alternatives(), ConvergenceError(reason))
        rows = HeldRows(own)
        return NonlinearFit(self._groups.call, rows.estimate(model.solution(result)), rows, outcome)

    def _each(
        self, member: Callable[[NonlinearFit, int], Any], groups: list[int]
    ) -> dict[int, Any]:
        """A member of each group's fit. A group that refuses is left out, unless all do."""
        results, errors = self._groups.each(lambda group: member(self._fit(group), group), groups)
        if errors and not results:
            raise next(iter(errors.values()))
        if errors:
            group, error = next(iter(errors.items()))
            warn(
                f"{len(errors)} of {len(groups)} groups have no result, and are NaN. For "
                f"{self._groups.key(group)!r}: {error}"
            )
        return results

    def _by_term(
        self, member: Callable[[NonlinearFit, int], pd.DataFrame], terms: Sequence[str] = ()
    ) -> pd.DataFrame:
        """The long table of a member that gives a row for each term."""
        tables = self._each(member, self._fitted_groups) or {0: member(self._example, 0)}
        terms = list(
            dict.fromkeys([*terms, *(term for each in tables.values() for term in each.index)])
        )
        columns = next(iter(tables.values())).columns
        cells = np.full((len(columns), len(self._groups.keys), len(terms)), np.nan)
        for group, table in tables.items():
            cells[:, group, [terms.index(term) for term in table.index]] = table.to_numpy().T
        return self._long(terms, dict(zip(columns, cells, strict=True)))

    def _by_row(
        self,
        member: Callable[[NonlinearFit, Ints], Any],
        codes: Ints | None = None,
        index: pd.Index[Any] | None = None,
    ) -> Any:
        """Join what a member gives for each group's rows of a table, by default the fitted one."""
        if codes is None or index is None:
            codes, index = self._groups.codes, self._groups.source.index
        rows = rows_by_group(codes, len(self._groups.keys))
        wanted = [group for group in self._fitted_groups if len(rows[group])]
        parts = self._each(lambda fit, g: member(fit, rows[g]).set_axis(rows[g]), wanted)
        joined = pd.concat(parts.values()) if parts else member(self._example, np.arange(0))
        return joined.reindex(range(len(codes))).set_axis(index)

    def _wide(self, values: Floats) -> pd.DataFrame:
        names = list(self._estimates.names)
        return pd.DataFrame(values, self._groups.keys.view(), names, copy=True)

    def _long(self, terms: Sequence[str], columns: dict[str, Floats]) -> pd.DataFrame:
        keys = self._groups.keys.repeat(len(terms)).to_frame(index=False)
        cells = {name: values.ravel() for name, values in columns.items()}
        table = pd.DataFrame({"term": list(terms) * len(self._groups.keys)} | cells)
        return pd.concat([keys, table], axis=1)
