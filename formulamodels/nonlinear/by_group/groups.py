"""A call of `nls`, split among the groups of a table: each group's rows, options and start."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data.factor import as_numbers, label_of
from formulamodels.data.grouping import group_rows
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import (
    ArgumentError,
    DataError,
    FitError,
    collected_warnings,
    listing,
    warn,
)
from formulamodels.formula.parser import NAME
from formulamodels.nonlinear.api import unchecked_fit
from formulamodels.nonlinear.arguments import by_name
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.parallel import with_progress
from formulamodels.results.spec import FitSpec, with_arrays

Result = TypeVar("Result")

_VARIABLE = re.compile(rf"`([^`]*)`|\[[^\]]*\]|{NAME}\s*\(|({NAME})")  # but no level or function


@dataclass(frozen=True, eq=False)
class Groups:
    """A call of `nls`, and the group of each row of its table, or -1.

    `starts` has the start values that differ by group: for some parameters, by the group's label.
    `subset` is as the user gave it. It has gone into the `codes` or into an array in the `call`.
    """

    call: FitSpec
    source: Source
    by: list[str]
    codes: Ints
    keys: pd.Index[Any]
    starts: dict[str, dict[str, float]] = field(default_factory=dict, kw_only=True)
    subset: Any = field(default=None, kw_only=True)

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        """The whole table."""
        return self.source.to_pandas()

    @functools.cached_property
    def rows(self) -> list[Ints]:
        """The positions of each group's rows."""
        return rows_by_group(self.codes, len(self.keys))

    def key(self, group: int) -> Hashable:
        """A group's key, in Python's own types."""
        key: Hashable = self.keys[[group]].tolist()[0]
        return key

    def options(self, group: int) -> dict[str, Any]:
        """The options of `nls` for one group."""
        options = with_arrays(self.call.options, lambda _, values: values[self.rows[group]])
        if self.starts:
            label = label_of_key(self.key(group))
            own = {name: each[label] for name, each in self.starts.items() if label in each}
            options["start"] = options["start"] | own
        return options

    def table(self, group: int) -> pd.DataFrame:
        """One group's rows."""
        return self.frame.take(self.rows[group])

    def fit(self, group: int, **changes: Any) -> NonlinearFit:
        """Fit one group's rows. If there is no optimum, the result is the best point."""
        call = self.call._replace(options=self.options(group) | changes)
        return unchecked_fit(call, snapshot(self.table(group)))

    def refit(self, group: int, names: Iterable[str], coef: Floats, **changes: Any) -> NonlinearFit:
        """Fit one group from coefficients that were found for it. It keeps the user's own call."""
        pairs = zip(names, coef.tolist(), strict=True)
        start = {name: value for name, value in pairs if not np.isnan(value)}
        fit, options = self.fit(group, start=start, **changes), self.options(group)
        outcome = fit._outcome._replace(searched=len(options["start"]) < len(start))
        return replace(fit, _spec=fit._spec._replace(options=options), _outcome=outcome)

    def each(
        self, work: Callable[[int], Result], groups: Collection[int]
    ) -> tuple[dict[int, Result], dict[int, DataError | FitError]]:
        """The results of some work on each group, and the errors. One warning stands for all."""
        results, errors, warned = {}, {}, {}
        for group in with_progress(groups, len(groups), "groups"):
            with collected_warnings() as messages:
                try:
                    results[group] = work(group)
                except (DataError, FitError) as error:
                    errors[group] = error
            if messages:
                warned[group] = messages[0]
        if warned:
            group, message = next(iter(warned.items()))
            others = f" and {len(warned) - 1} more" if len(warned) > 1 else ""
            warn(f"In the group {self.key(group)!r}{others}: {message}")
        return results, errors

    def codes_of(self, source: Source) -> Ints:
        """The group of each row of another table."""
        codes, keys = group_rows(source, self.by)
        known = self.keys.get_indexer(keys)
        if (known < 0).any():
            raise DataError(f"The fit did not see the group {listing(map(repr, keys[known < 0]))}.")
        return np.append(known, -1)[codes]

    def columns_in(self, texts: Iterable[Any]) -> list[str]:
        """The columns that some expressions name. A parameter hides a column of its name."""
        options = self.call.options
        pairs = (pair for text in texts for pair in _VARIABLE.findall(str(text)))
        names = {quoted or plain for quoted, plain in pairs}.intersection(self.source.positions)
        return sorted(names.difference(options["parameters"], by_name("fixed", options["fixed"])))

    def constants(self, columns: Iterable[str]) -> dict[str, Floats]:
        """Each group's one value in each of these columns."""
        found = {}
        for name in columns:
            values = pd.Series(as_numbers(name, self.source.column(name)))
            ends = values.groupby(self.codes).agg(["min", "max"]).reindex(range(len(self.keys)))
            if len(varying := np.flatnonzero(ends["min"] < ends["max"])):
                raise DataError(
                    f"`{name}` must be the same in all rows of a group to be used here, and it "
                    f"varies in the group {self.key(int(varying[0]))!r}."
                )
            found[name] = ends["min"].to_numpy()
        return found


def rows_by_group(codes: Ints, count: int) -> list[Ints]:
    """The positions of each group's rows."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(count)))[1:]


def label_of_key(key: Hashable) -> str:
    """A group's label, which is written as a level of `a[g:h]` is."""
    return ":".join(map(label_of, key)) if isinstance(key, tuple) else label_of(key)


def split_start(
    start: Mapping[str, Any], grouped: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The start values that all groups share, and those by group: a dict by label, or a list.

    The levels of a parameter that the formula has `grouped` are its own, so it is left as it is.
    """
    shared: dict[str, Any] = {}
    by_group: dict[str, Any] = {}
    for entry, value in start.items():
        name, bracket, label = entry.removesuffix("]").partition("[")
        if name in grouped or not (bracket or isinstance(value, Mapping) or np.ndim(value)):
            shared[entry] = value
        elif bracket or isinstance(value, Mapping | pd.Series):
            pairs = [(label, value)] if bracket else value.items()
            own = {label_of_key(key): each for key, each in pairs if not pd.isna(each)}
            by_group[name] = {**by_group.get(name, {}), **own}
        else:
            by_group[name] = list(value)
    return shared, by_group


def starts_by_label(starts: Mapping[str, Any], keys: pd.Index[Any]) -> dict[str, dict[str, float]]:
    """Check start values by group against the groups, and give each list its labels."""
    labels, found = list(map(label_of_key, keys)) if starts else [], {}
    for name, values in starts.items():
        if isinstance(values, list) and len(values) != len(labels):
            raise ArgumentError(
                f"`start` has {len(values)} values of `{name}`, but there are {len(labels)} groups."
            )
        found[name] = dict(zip(labels, values, strict=True)) if isinstance(values, list) else values
        if unknown := sorted(found[name].keys() - set(labels)):
            raise ArgumentError(
                f"`start` has `{name}[{unknown[0]}]`, but the groups are {listing(labels)}."
            )
    return found
