"""Learn from all partitions what a formula freezes: summaries, levels, ends and recurrences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import finite, freeze, is_summary, with_summaries
from formulamodels.data.factor import MAX_LEVELS, Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import concatenated, map_reduce, only, refusal
from formulamodels.data.reader import Reader, no_rows
from formulamodels.errors import DataError
from formulamodels.formula.functions import CONNECTIVES
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, Name, Node, Text, names_in, rewrite, walk
from formulamodels.linalg.moments import Moments


def summarised(
    frame: Any, reader: Reader, nodes: Iterable[Node | None]
) -> tuple[Reader, dict[Node, float]]:
    """Freeze the reader's rules, and work out the column summaries in some expressions."""
    if reader.subset is not None:
        subset = rewrite(reader.subset, functools.partial(_frozen_test, frame))
        reader = replace(reader, subset=subset)
    parts = (part for node in filter(None, [*nodes, reader.weights]) for part in walk(node))
    waiting, known = list(dict.fromkeys(filter(is_summary, parts))), dict[Node, float]()
    if any(call.function == "median" for call in waiting):
        raise refusal("`median`", "Write its value in the formula, or use `mean`.")
    while waiting:  # a pass for each depth to which summaries nest
        inner = {call: with_summaries(call.arguments[0], known) for call in waiting}
        ready = {call: x for call, x in inner.items() if not any(map(is_summary, walk(x)))}
        step = functools.partial(_describe, reader, set(ready.values()))
        described = map_reduce(only(frame, reader.needed), step)
        if described is None:
            raise no_rows()
        known |= {call: _summary(call, *described[x]) for call, x in ready.items()}
        waiting = [call for call in waiting if call not in known]
    return replace(reader, weights=reader.weights and with_summaries(reader.weights, known)), known


def _frozen_test(frame: Any, test: Node) -> Node | None:
    """One of the tests that a subset joins, frozen on the rows that have its own columns."""
    if isinstance(test, Call) and test.function in CONNECTIVES:
        return None
    reader, values = summarised(frame, Reader(tuple(names_in(test))), [test])
    if any(isinstance(part, Text) for part in walk(test)):
        freeze(test, scan(frame, reader, values).table)  # refuses a level that no row has
    return with_summaries(test, values)


def _describe(reader: Reader, nodes: set[Node], part: Any, _: int) -> dict[Node, Any] | None:
    table = reader.table(part)[0]
    if not len(table):
        return None
    described = {}
    for node in nodes:
        x = finite(node, table)
        mean = x[0] + np.mean(x - x[0])  # exact for a constant column
        squares = np.sum((x - mean) ** 2)
        moments = Moments(len(x), np.array([mean]), np.array([[squares]]))
        described[node] = moments, [x.min(), x.max()]
    return described


def _summary(call: Call, moments: Moments, ends: list[float]) -> float:
    sd = np.sqrt(moments.products[0, 0] / (moments.weight - 1))
    values = {"mean": moments.mean[0], "sd": sd, "min": min(ends), "max": max(ends)}
    return float(values[call.function])


@dataclass(frozen=True)
class RepresentativeRows:
    """A few `rows` that show every level of every factor, and the least and greatest of `ends`.

    Whatever depends only on levels and ends is learned from them as it would be from all rows.
    """

    reader: Reader
    factors: tuple[Node, ...]
    ends: tuple[Node, ...]
    rows: Any = None

    def among(self, part: Any, table: ModelFrame) -> RepresentativeRows:
        """Those of a partition, which has been read as `table`."""
        chosen = [np.arange(min(len(table), 1))]
        if len(table):
            labelled = map(Name, table.factors())
            chosen += [_one_of_each(node, table) for node in {*labelled, *self.factors}]
            chosen += [np.array([x.argmin(), x.argmax()]) for x in _values(self.ends, table)]
        return replace(self, rows=part.take(table.take(np.unique(np.hstack(chosen))).positions))

    def __add__(self, other: RepresentativeRows) -> RepresentativeRows:
        both = concatenated([self.rows, other.rows])
        return self.among(both, self.reader.table(both)[0])


def _values(nodes: Iterable[Node], table: ModelFrame) -> Iterable[Floats]:
    return (finite(node, table) for node in nodes)


def _one_of_each(node: Node, table: ModelFrame) -> Ints:
    column = table.columns[node.name] if isinstance(node, Name) else finite(node, table)
    codes = column.codes if isinstance(column, Factor) else pd.factorize(column)[0]
    rows = np.empty(codes.max() + 1, np.int64)
    if len(rows) > MAX_LEVELS:
        raise DataError(
            f"`{as_written(node)}` has over {MAX_LEVELS:,} levels, which is the limit. If it names "
            "the rows, leave it out of the formula; if it holds amounts, make it numeric."
        )
    rows[codes] = np.arange(len(codes))
    return rows


@dataclass(frozen=True)
class Scan:
    """The representative `rows`, the same read as a `table`, and the sum of a caller's own step."""

    rows: Any
    table: ModelFrame
    found: Any


def scan(
    frame: Any,
    reader: Reader,
    summaries: Mapping[Node, float],
    factors: Sequence[Node] = (),
    ends: Sequence[Node] = (),
    step: Callable[[ModelFrame], Any] | None = None,
) -> Scan:
    """One pass that finds representative rows, and adds up `step` over the partitions with rows."""
    frozen = (tuple(with_summaries(node, summaries) for node in each) for each in (factors, ends))
    wanted = RepresentativeRows(reader, *frozen)

    def look(part: Any, _: int) -> tuple[RepresentativeRows, Any]:
        table = reader.table(part)[0]
        return wanted.among(part, table), step(table) if step and len(table) else None

    representatives, found = map_reduce(only(frame, reader.needed), look)
    if not len(representatives.rows):
        raise no_rows()
    table = replace(reader.table(representatives.rows)[0], summaries=summaries)
    return Scan(representatives.rows, table, found)
