"""Put each row in a fold: by the user's labels, or at random."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.data.factor import Factor
from formulamodels.data.partitions import is_dask, map_reduce, refusal
from formulamodels.data.reader import header_of, with_series
from formulamodels.errors import ArgumentError, DataError, warn
from formulamodels.inference.sandwich import groups_of
from formulamodels.problem import Problem
from formulamodels.rows import PartitionedRows, Rows

DEFAULT_FOLDS = 10
SHUFFLED_TOGETHER = 1 << 16  # rows; a partition can then find its own folds without all the others


@dataclass(frozen=True, eq=False)
class Folding:
    """The `folds` of a fit: a count, a Dask frame's column, or a label for each row that counts."""

    folds: int | str | Factor
    seed: int

    def labels(self, part: Problem, first: int, size: int) -> Factor:
        """The fold of each row that counts, in a partition that starts at row `first` of `size`."""
        if isinstance(self.folds, Factor):
            return self.folds
        if isinstance(self.folds, str):
            return _given_folds(part, self.folds)
        count = min(self.folds, size)
        codes = random_folds(size, count, self.seed, range(first, first + part.nobs))
        return Factor(codes, tuple(range(count)))

    def reduce(self, rows: Rows, step: Callable[[Problem, Factor], Any]) -> Any:
        """One pass: the sum of `step(partition, its labels)`."""
        size = rows.nobs
        if not isinstance(rows, PartitionedRows):
            return rows.reduce(lambda part: step(part, self.labels(part, 0, size)))
        local, firsts = rows.portable().local, np.cumsum([0, *rows.tally.counts]).tolist()

        def on_partition(partition: Any, number: int) -> Any:
            part = local(partition)
            return step(part, self.labels(part, firsts[number], size)) if part.nobs else None

        frame = rows.needed(self.folds) if isinstance(self.folds, str) else rows.needed()
        return map_reduce(frame, on_partition)


def check_folds(folds: Any, seed: Any, data: Any) -> None:
    """Refuse what can be refused before any row is read."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"`seed` must be a whole number, zero or more, not {seed!r}.")
    if is_dask(data) and np.ndim(folds) and not is_dask(folds):
        raise refusal("`folds` as an array", "Give a count, a column's name or a Dask series.")


def read_folds(rows: Rows, folds: Any, seed: int) -> tuple[Rows, Folding]:
    """Read the argument `folds`. If it is a Dask series, the rows gain it as a column."""
    if not isinstance(folds, str) and np.ndim(folds) == 0:
        if not (
            isinstance(folds, int | np.integer) and 2 <= folds <= max(rows.nobs, DEFAULT_FOLDS)
        ):
            raise ArgumentError(
                f"`folds` must be a whole number from 2 to the number of rows ({rows.nobs}), or "
                f"one label for each row, not {folds!r}."
            )
        return rows, Folding(int(folds), seed)
    if isinstance(folds, str) and folds in rows.model.variables:
        warn(f"The column of folds is a predictor too. To leave it out, write y ~ . - {folds}.")
    if isinstance(rows, PartitionedRows):
        frame, named = with_series(rows.frame, {"folds": folds})
        header_of(frame).position(named["folds"])  # refuses a name that is not a column
        return replace(rows, frame=frame), Folding(named["folds"], seed)
    labels = _given_folds(rows.collect("`folds`"), folds)
    check_several(len(labels.levels))
    return rows, Folding(labels, seed)


def check_several(count: int) -> None:
    """Refuse a single fold."""
    if count < 2:
        raise DataError("`folds` puts every row in the same fold. It needs two labels or more.")


def random_folds(size: int, count: int, seed: int, rows: range) -> Ints:
    """The folds of some of `size` rows. The sizes of the folds differ by one at most."""
    skipped = rows.start % SHUFFLED_TOGETHER
    shuffled = [
        first
        + np.random.default_rng([seed, first]).permutation(min(SHUFFLED_TOGETHER, size - first))
        for first in range(rows.start - skipped, rows.stop, SHUFFLED_TOGETHER)
    ]
    return np.concatenate(shuffled)[skipped : skipped + len(rows)] % count


def _given_folds(problem: Problem, folds: Any) -> Factor:
    return groups_of(problem.take(problem.counted), "folds", folds).without_unused()
