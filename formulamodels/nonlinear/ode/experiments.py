"""Read what each experiment was given: its covariates, its doses and its measured inputs.

These come from all of an experiment's rows, including those with no observation.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.data.expressions import evaluate, finite
from formulamodels.data.factor import Column, Factor, as_factor, as_groups, as_numbers
from formulamodels.data.model_frame import ModelFrame, present
from formulamodels.data.source import Source
from formulamodels.errors import DataError, listing, quoted
from formulamodels.formula.tree import Node, names_in
from formulamodels.nonlinear.submodels import Designs, with_design_columns


def rows_in(spans: Ints) -> tuple[Ints, Ints]:
    """The rows of some spans, end to end, and the number of each row's span."""
    counts = spans[:, 1] - spans[:, 0]
    numbers = np.repeat(np.arange(len(spans)), counts)
    return np.arange(len(numbers)) + (spans[:, 1] - counts.cumsum())[numbers], numbers


class Record(NamedTuple):
    """Rows of a dose or a signal, by experiment and time. `values` has a row for each input."""

    experiments: Ints
    times: Floats
    values: Floats

    def of(self, experiments: Ints) -> Record:
        """The rows of these experiments, which are numbered anew from 0."""
        rows, numbers = rows_in(np.searchsorted(self.experiments, experiments[:, None] + [0, 1]))
        return Record(numbers, self.times[rows], self.values[:, rows])


@dataclass(frozen=True, eq=False)
class Experiments:
    """The conditions of `count` experiments.

    `columns` has a value for each, of the columns that tell them apart and of the covariates.
    `records` has the rows of each signal and each dose, by its inputs.
    """

    count: int
    keys: tuple[str, ...]
    columns: dict[str, Column]
    records: dict[tuple[Node, ...], Record]

    def values_of(self, node: Node, table: ModelFrame) -> Floats:
        """An expression of covariates in each of the experiments of a table."""
        own = ModelFrame(table.source, self.columns, range(self.count))
        return np.array(evaluate(node, own), float)

    def labels(self) -> list[tuple[str, ...]]:
        """The levels that make up each experiment."""
        factors = [as_factor(self.columns[key]) for key in self.keys]
        return [tuple(f.labels[f.codes[j]] for f in factors) for j in range(self.count)]

    def describe(self, experiment: int) -> str:
        """Words to append that say which experiment is meant, or none if there is only one."""
        pairs = zip(self.keys, self.labels()[experiment], strict=True)
        levels = listing(f"`{key}` is {level}" for key, level in pairs)
        return f" where {levels}" if self.keys else ""


class Needs(NamedTuple):
    """What a system reads: the columns of time, experiments and covariates, and records' inputs.

    The `designs` of its submodels make more covariates from those.
    """

    time: str
    keys: tuple[str, ...]
    covariates: tuple[str, ...]
    records: tuple[tuple[Node, ...], ...]
    designs: Designs

    @property
    def record_columns(self) -> list[str]:
        """The columns of the doses and signals."""
        names = names_in(*(node for inputs in self.records for node in inputs))
        return [name for name in names if name not in (self.time, *self.covariates)]

    def of_new_rows(self, source: Source) -> Needs:
        """New rows need not name their experiments. With no records, covariates tell them apart."""
        if self.keys and all(key in source.positions for key in self.keys):
            return self
        names = () if self.records else filter(source.positions.__contains__, self.covariates)
        return self._replace(keys=tuple(n for n in names if present(source.column(n)).all()))


def read_experiments(
    needs: Needs, table: ModelFrame, chosen: Bools | None = None, fitted: Experiments | None = None
) -> tuple[Experiments, Ints]:
    """The experiments that the table's rows belong to, and the number of each row's own.

    They are read from the table's source, of whose rows `subset=` may have `chosen` some. What a
    new table has no column for is taken from the same experiments among the `fitted` ones.
    """
    source, keys = table.source, needs.keys
    has = source.positions.__contains__
    reader = _Reader(table, needs.time, keys)
    if chosen is not None:
        reader.choose(chosen, [name for name in needs.record_columns if has(name)])
    columns = {name: reader.constant(name) for name in [*keys, *filter(has, needs.covariates)]}
    found = Experiments(reader.count, keys, columns, {})

    def counterparts(absent: Iterable[str]) -> Ints:
        if fitted is None or (keys != fitted.keys and fitted.count > 1):
            other = f" Or give {quoted(fitted.keys)}, to use the fit's." if fitted else ""
            raise DataError(source.absent(next(iter(absent))) + other)
        if keys != fitted.keys:
            return np.zeros(found.count, np.int64)
        known = {levels: number for number, levels in enumerate(fitted.labels())}
        numbers = np.array([known.get(levels, -1) for levels in found.labels()], np.int64)
        if (numbers < 0).any():
            raise DataError(
                f"The fit has no experiment{found.describe(int(numbers.argmin()))}, so the new "
                f"rows need {quoted(absent)}."
            )
        return numbers

    if absent := [name for name in needs.covariates if not has(name)]:
        numbers = counterparts(absent)
        assert fitted is not None
        columns |= {name: fitted.columns[name][numbers] for name in absent}
    for name in needs.covariates:
        if not (is_known := present(columns[name])).all():
            raise DataError(f"`{name}` has no value{found.describe(int(is_known.argmin()))}.")
    if needs.designs:
        firsts = table.positions[np.unique(reader.observed, return_index=True)[1]]
        columns = with_design_columns(needs.designs, ModelFrame(source, columns, firsts)).columns
    records = {}
    for inputs in needs.records:
        names = [name for name in names_in(*inputs) if name != needs.time]
        if absent := [name for name in names if not has(name) and name not in columns]:
            numbers = counterparts(absent)
            assert fitted is not None
            records[inputs] = fitted.records[inputs].of(numbers)
        else:
            records[inputs] = reader.record(inputs, names, columns)
    return Experiments(reader.count, keys, columns, records), reader.observed


class _Reader:
    """Reads the `rows` of a source that belong to the experiments of a table's observations."""

    def __init__(self, table: ModelFrame, time: str, keys: Sequence[str]) -> None:
        self.source, self.time, self.keys = table.source, time, keys
        size, positions = len(self.source.index), table.positions
        self.chosen, self.has_key = np.ones(size, bool), np.ones(size, bool)
        codes = np.zeros(size, np.int64)
        for key in keys:
            factor = as_groups(key, self.source.column(key))
            self.has_key &= factor.codes >= 0
            codes = codes * (len(factor.levels) + 1) + factor.codes
        self.require(self.has_key[positions], positions, f"{quoted(keys)} is missing")
        # Experiments are numbered as they come, so that a table in order needs no sorting.
        _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        is_used = np.bincount(codes[positions], minlength=len(firsts)) > 0
        places = np.argsort(np.argsort(np.where(is_used, firsts, size)))
        self.count, self.numbers = int(is_used.sum()), places[codes]
        self.observed, self.rows = self.numbers[positions], np.flatnonzero(is_used[codes])

    def choose(self, chosen: Bools, record_columns: Sequence[str]) -> None:
        """Apply `subset=`. An observation that is left out does not undo the dose in its row.

        But a subset that separates like rows at one time, as `Subject == 1` does, is choosing among
        series that `experiment=` does not tell apart. Then the other rows give nothing.
        """
        self.chosen, rows = chosen, self.rows
        filled = [present(self.source.column(name)) for name in record_columns]
        times = as_numbers(self.time, self.source.column(self.time))
        kinds = np.column_stack([self.numbers, times, *filled, chosen])[rows]
        if self.keys and filled:  # replicates may be told apart, but not the rows of doses
            kinds = kinds[np.any(filled, axis=0)[rows]]
        if len(np.unique(kinds, axis=0)) > len(np.unique(kinds[:, :-1], axis=0)):
            self.rows = rows[chosen[rows]]

    def require(self, holds: Bools, rows: Ints, fault: str, advice: str = "") -> None:
        if not holds.all():
            where = ModelFrame(self.source, {}, rows).rows_where(~holds)
            raise DataError(f"{fault} in {where}.{advice}")

    def constant(self, name: str) -> Column:
        """A column's one value in each experiment. It need not be repeated in every row."""
        column = self.source.column(name)
        values = column.codes if isinstance(column, Factor) else column
        own = np.full(self.count, -1 if isinstance(column, Factor) else np.nan)
        filled = self.rows[present(column)[self.rows]]
        rows = filled[self.chosen[filled]]
        last_to_first = np.concatenate([rows, filled])[::-1]  # the first of the chosen rows wins
        own[self.numbers[last_to_first]] = values[last_to_first]
        self.require(
            own[self.numbers[rows]] == values[rows],
            rows,
            f"`{name}` must be constant within an experiment, but it changes",
            " If the rows come from several experiments, name their column in `experiment=`. If "
            f"it is an input that changes with time, write previous({name}) or linear({name}).",
        )
        if isinstance(column, Factor):
            return Factor(own.astype(np.int64), column.levels, column.declared, column.unsorted)
        return own

    def record(
        self, inputs: Sequence[Node], names: Sequence[str], constants: Mapping[str, Column]
    ) -> Record:
        """The inputs, in the rows where the sparsest of their columns has a value."""
        source = self.source
        columns = {name: source.column(name) for name in names if name in source.positions}
        filled = {name: present(column) for name, column in columns.items()}
        own = [name for name in columns if name not in constants] or list(columns)
        sparsest = min(own, key=lambda name: np.count_nonzero(filled[name]))
        marked = np.flatnonzero(filled[sparsest] & self.chosen)
        self.require(self.has_key[marked], marked, f"`{sparsest}` has no {quoted(self.keys)}")
        rows = self.rows[filled[sparsest][self.rows]]
        times = columns[self.time] = as_numbers(self.time, source.column(self.time))
        rows = rows[np.lexsort([times[rows], self.numbers[rows]])]
        columns = {name: column[rows] for name, column in columns.items()}
        for name in filter(constants.__contains__, names):
            columns[name] = constants[name][self.numbers[rows]]
        for name, column in columns.items():
            self.require(present(column), rows, f"`{sparsest}` has a value, but `{name}` has none,")
        table = ModelFrame(source, columns, rows)
        values = np.array([finite(node, table) for node in inputs])
        is_finite = np.isfinite(values.sum(axis=0) + times[rows])
        self.require(is_finite, rows, f"`{sparsest}` or its time is infinite")
        return Record(self.numbers[rows], times[rows], values)
