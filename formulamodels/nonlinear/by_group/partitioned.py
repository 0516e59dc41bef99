"""Fits by group to a Dask frame. The workers fit whole groups, and send back only estimates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Ints, quiet
from formulamodels.data.expressions import evaluate
from formulamodels.data.grouping import group_rows
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import (
    concatenated,
    map_partitions,
    map_reduce,
    only,
    refusal,
    with_one_set_of_categories,
)
from formulamodels.data.reader import Reader, no_rows
from formulamodels.data.source import snapshot
from formulamodels.data.subset import verdicts
from formulamodels.errors import DataError
from formulamodels.formula.tree import Number, names_in
from formulamodels.nonlinear.by_group.estimates import GroupEstimates, joined
from formulamodels.nonlinear.by_group.fits import GroupFits
from formulamodels.nonlinear.by_group.groups import Groups, starts_by_label
from formulamodels.problem import Problem

_PIECES = 4  # of each partition: the shuffle and the fit each hold several copies of one
_PLACE = "`place"  # no name in a formula can hold a backtick
_OPTIONS = ("level", "method")  # of `derive`
_ONE_GROUP = "Use one group's own fit, `fits[group]`."


class _Share(NamedTuple):
    """The groups of one partition: a row of each one's key columns, and their estimates."""

    examples: pd.DataFrame
    estimates: GroupEstimates


@dataclass(frozen=True, eq=False)
class PartitionedGroups(Groups):
    """Groups whose rows lie in a Dask frame, of which `reader` says what is needed."""

    partitions: Any
    reader: Reader

    def table(self, group: int) -> pd.DataFrame:
        """Fetch one group's rows, which takes a pass."""
        by, key, reader = self.by, self.keys[[group]], self.reader

        def rows(part: Any, _: int) -> list[Any]:
            codes, keys = group_rows(snapshot(part := _chosen(reader, part)), by)
            return [part[np.append(keys.isin(key), False)[codes]]]

        needed = only(self.partitions, {*by, *reader.needed})
        table: pd.DataFrame = concatenated(map_reduce(needed, rows))
        return table


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedGroupFits(GroupFits):
    """As `GroupFits`. Looking a group up fetches its rows, and a member that needs all shuffles."""

    _groups: PartitionedGroups

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._groups, self._estimates)

    @property
    def fitted(self) -> Any:
        """The model's value for each input row, as a lazy series."""
        return self.predict().rename("fitted")

    @property
    def residuals(self) -> Any:
        """The response less `fitted`, as a lazy series."""
        fits, left = self._portable("`residuals`"), self._together.model.frozen.left or Number(0.0)

        def residuals(part: Any) -> Any:
            response = evaluate(left, read_model_frame(snapshot(part), names_in(left)))
            return (response - fits.predict(part)).rename("residuals")

        return self._lazily(residuals)

    def augment(self, data: Any = None) -> pd.DataFrame:
        """Refuse."""
        raise refusal("`augment` by groups", _ONE_GROUP)

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """As in memory. All but Wald's intervals take a pass, with a shuffle."""
        if method == "wald":
            return super().confint(level, method)
        return self._on_workers(lambda fits: fits.confint(level, method))

    def derive(self, /, *expressions: str, **options: Any) -> pd.DataFrame:
        """As in memory. The delta method needs no pass, unless a column or weights come into it."""
        texts = [*expressions, *(text for name, text in options.items() if name not in _OPTIONS)]
        columns = self._groups.columns_in(texts)
        if self._estimates.problem and not columns and options.get("method", "delta") == "delta":
            return super().derive(*expressions, **options)
        return self._on_workers(lambda fits: fits.derive(*expressions, **options), *columns)

    def effective_dose(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        """As in memory, in a pass with a shuffle."""
        return self._on_workers(lambda fits: fits.effective_dose(*arguments, **options))

    def inverse_predict(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        """Refuse."""
        raise refusal("`inverse_predict` by groups", _ONE_GROUP)

    def predict(
        self, new: Any = None, interval: Any = None, level: float = 0.95, **options: Any
    ) -> Any:
        """Work out each row by the fit of its own group; lazily, unless `new` is in memory."""
        if interval is not None or options:
            raise refusal("`predict` by groups with options", _ONE_GROUP)
        fits = self._portable("`predict`")
        return self._lazily(fits.predict) if new is None else fits.predict(new)

    def plot(self, ax: Any = None, *, groups: Any = None, **options: Any) -> Any:
        """Draw the named `groups`, whose rows are fetched."""
        if groups is None:
            raise refusal("`plot` of all groups", "Name those to fetch and draw in `groups=`.")
        return super().plot(ax, groups=groups, **options)

    def _portable(self, member: str) -> GroupFits:
        """The fits without their frame, which can predict if the groups share one model."""
        if self._estimates.problem is None:
            raise refusal(f"{member}, with a model that differs between groups,", _ONE_GROUP)
        own = self._groups
        return GroupFits(Groups(own.call, own.source, own.by, own.codes, own.keys), self._estimates)

    def _lazily(self, work: Callable[[Any], Any]) -> Any:
        groups, reader = self._groups, self._groups.reader
        names = [*groups.by, *reader.needed]
        return map_partitions(groups.partitions, names, _spread_over(reader, work))

    def _on_workers(self, member: Callable[[GroupFits], Any], *columns: str) -> pd.DataFrame:
        """The long table of a member, from the groups that each worker holds."""
        own, estimates, keys = self._groups, self._estimates, self._groups.keys

        def on_groups(groups: Groups) -> tuple[Ints, pd.DataFrame] | None:
            places = keys.get_indexer(groups.keys)
            fits = GroupFits(groups, estimates.take(places))
            return (places, member(fits)) if len(fits) else None

        shares = _by_partition(own, on_groups, columns)
        tables = [table.set_axis(p.repeat(len(table) // len(p))) for p, table in shares]
        cells = pd.concat(tables).drop(columns=own.by).set_index("term", append=True)
        terms = list(dict.fromkeys(cells.index.get_level_values("term")))
        cells = cells.reindex(pd.MultiIndex.from_product([range(len(keys)), terms]))
        return self._long(terms, {name: cells[name].to_numpy() for name in cells})


def fit_in_partitions(
    groups: PartitionedGroups, fit_all: Callable[[Groups], GroupEstimates]
) -> PartitionedGroupFits:
    """Find the keys of the `groups`, and `fit_all` those of each partition, after a shuffle."""
    by = groups.by

    def fit(groups: Groups) -> _Share:
        examples = only(groups.frame, by).take([rows[0] for rows in groups.rows])
        return _Share(examples, _without_rows(fit_all(groups)))

    shares = _by_partition(groups, fit)
    places, keys = group_rows(snapshot(concatenated([share.examples for share in shares])), by)
    if len(keys) < len(places):
        raise DataError(f"The labels in {by} differ only in spaces. Make them the same.")
    starts_by_label(groups.starts, keys)  # refuses a label that no group has
    estimates = joined([share.estimates for share in shares], places)
    if not estimates.names:
        raise DataError(
            f"No group could be fitted. For {keys.tolist()[0]!r}: {estimates.failures[0]}"
        )
    return PartitionedGroupFits(replace(groups, keys=keys), estimates)


def _by_partition(
    whole: PartitionedGroups, work: Callable[[Groups], Any], columns: Sequence[str] = ()
) -> list[Any]:
    """Shuffle the rows so that each group lies in one partition, and do some work on each."""
    call, by, starts, reader = whole.call, whole.by, whole.starts, whole.reader
    frame = only(whole.partitions, {*by, *reader.needed, *columns})

    def numbered(part: Any, partition_info: Any = None) -> Any:
        first = partition_info["number"] << 32 if partition_info else 0
        part = _chosen(reader, part)
        return part.assign(**{_PLACE: first + np.arange(len(part))})

    def on_partition(part: Any, _: int) -> list[Any] | None:
        # A shuffle loses the order of rows, on which correlated errors depend.
        source = snapshot(part.sort_values(_PLACE).drop(columns=_PLACE))
        groups = Groups(call, source, by, *group_rows(source, by), starts=starts)
        result = work(groups) if len(groups.keys) else None
        return None if result is None else [result]

    together = with_one_set_of_categories(frame)
    together = together.map_partitions(quiet(numbered), meta=numbered(together._meta))
    together = together.repartition(npartitions=_PIECES * frame.npartitions)
    results = map_reduce(together.shuffle(list(only(frame._meta, by).columns)), on_partition)
    if results is None:
        raise no_rows()
    return list(results)


def _spread_over(reader: Reader, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`work` on the rows of a partition that were fitted, with NaN in the others."""

    def spread(part: Any) -> Any:
        kept = reader.table(part)[0].positions
        return work(part.take(kept)).set_axis(kept).reindex(range(len(part))).set_axis(part.index)

    return spread


def _chosen(reader: Reader, part: Any) -> Any:
    return part if reader.subset is None else part[verdicts(reader.subset, snapshot(part)) == 1]


def _without_rows(estimates: GroupEstimates) -> GroupEstimates:
    if (problem := estimates.problem) is not None:
        table = ModelFrame(snapshot({}), {}, range(0))
        problem = Problem(problem.model, table, problem.left, np.empty(0))
    return replace(estimates, problem=problem, fits={})
