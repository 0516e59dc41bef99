"""Fits by group to a Dask frame. The workers fit whole groups, and send back only estimates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.data.grouping import group_rows
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import (
    concatenated,
    map_partitions,
    map_reduce,
    only,
    refusal,
    with_one_set_of_categories,
)
from formulamodels.data.reader import Reader, header_of, no_rows
from formulamodels.data.source import snapshot
from formulamodels.data.subset import verdicts
from formulamodels.errors import DataError
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.tables import Groups, Stacked, joined
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.problem import Problem
from formulamodels.results.spec import FitSpec

_PIECES = 4  # of each partition: the shuffle and the fit each hold several copies of one
_PLACE = "`place"  # no name in a formula can hold a backtick


class _Share(NamedTuple):
    """The groups of one partition: a row of each one's key columns, and their estimates."""

    examples: pd.DataFrame
    estimates: Stacked


@dataclass(frozen=True, eq=False)
class PartitionedGroups(Groups):
    """Groups whose rows lie in the columns that `reader` needs of a Dask `frame`."""

    frame: Any
    reader: Reader

    def fit(self, group: int, **changes: Any) -> NonlinearFit:
        """Fetch one group's rows, which takes a pass, and call `nls` on them."""
        by, key, reader = self.by, self.keys[[group]], self.reader

        def rows(part: Any, _: int) -> list[Any]:
            codes, keys = group_rows(snapshot(part := _chosen(reader, part)), by)
            return [part[np.append(keys.isin(key), False)[codes]]]

        table = concatenated(map_reduce(self.frame, rows))
        fit: NonlinearFit = self.call.function(
            self.call.formula, table, **self.call.options | changes
        )
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedGroupFits(GroupFits):
    """As `GroupFits`. Looking a group up fetches its rows."""

    _groups: PartitionedGroups

    def __contains__(self, key: object) -> bool:
        return key in set(self)

    def predict(self, new: Any = None, interval: Any = None, **options: Any) -> Any:
        """Work out each row by the fit of its own group; lazily, unless `new` is in memory."""
        if interval is not None or options or self._stacked.problem is None:
            raise refusal(
                "`predict` by groups, with options or with a model that differs between groups,",
                "Use one group's own fit: `fits[group].predict(...)`.",
            )
        groups, reader = self._groups, self._groups.reader
        fits = GroupFits(
            Groups(groups.call, groups.source, groups.by, groups.codes, groups.keys), self._stacked
        )
        if new is not None:
            return fits.predict(new)
        return map_partitions(
            groups.frame, [*groups.by, *reader.needed], _spread_over(reader, fits.predict)
        )

    def plot(self, ax: Any = None, *, groups: Any = None, which: str | None = None) -> Any:
        """Draw the named `groups`, whose rows are fetched."""
        if groups is None:
            raise refusal("`plot` of all groups", "Name those to fetch and draw in `groups=`.")
        return super().plot(ax, groups=groups, which=which)


def fit_in_partitions(
    call: FitSpec, by: list[str], frame: Any, reader: Reader, fit_all: Callable[[Groups], Stacked]
) -> PartitionedGroupFits:
    """Shuffle the rows so that each group lies in one partition, and `fit_all` in each."""
    frame = only(frame, {*by, *reader.needed})

    def numbered(part: Any, partition_info: Any = None) -> Any:
        first = partition_info["number"] << 32 if partition_info else 0
        part = _chosen(reader, part)
        return part.assign(**{_PLACE: first + np.arange(len(part))})

    def fit(part: Any, _: int) -> list[_Share] | None:
        # A shuffle loses the order of rows, on which correlated errors depend.
        source = snapshot(part := part.sort_values(_PLACE).drop(columns=_PLACE))
        groups = Groups(call, source, by, *group_rows(source, by), is_whole=False)
        if not len(groups.keys):
            return None
        codes, examples = np.unique(groups.codes, return_index=True)
        return [_Share(only(part, by).take(examples[codes >= 0]), _without_rows(fit_all(groups)))]

    together = with_one_set_of_categories(frame)
    together = together.map_partitions(quiet(numbered), meta=numbered(together._meta))
    together = together.repartition(npartitions=_PIECES * frame.npartitions)
    shares = map_reduce(together.shuffle(list(only(frame._meta, by).columns)), fit)
    if shares is None:
        raise no_rows()
    places, keys = group_rows(snapshot(concatenated([share.examples for share in shares])), by)
    if len(keys) < len(places):
        raise DataError(f"The labels in {by} differ only in spaces. Make them the same.")
    estimates = joined([share.estimates for share in shares], places)
    if not estimates.names:
        raise DataError(
            f"No group could be fitted. For {keys.tolist()[0]!r}: {estimates.failures[0]}"
        )
    return PartitionedGroupFits(
        PartitionedGroups(call, header_of(frame), by, np.empty(0, np.int64), keys, frame, reader),
        estimates,
    )


def _spread_over(reader: Reader, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`work` on the rows of a partition that were fitted, with NaN in the others."""

    def spread(part: Any) -> Any:
        kept = reader.table(part)[0].positions
        return work(part.take(kept)).set_axis(kept).reindex(range(len(part))).set_axis(part.index)

    return spread


def _chosen(reader: Reader, part: Any) -> Any:
    return part if reader.subset is None else part[verdicts(reader.subset, snapshot(part)) == 1]


def _without_rows(estimates: Stacked) -> Stacked:
    if (problem := estimates.problem) is not None:
        table = ModelFrame(snapshot({}), {}, range(0))
        problem = Problem(problem.model, table, problem.left, np.empty(0))
    return replace(estimates, problem=problem, fits={})
