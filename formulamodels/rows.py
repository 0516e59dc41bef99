"""The rows of a fit, in memory or in the partitions of a Dask frame.

Code that goes through `Rows` serves both: it `reduce`s the partitions to one result, or `map`s
them to a value for each row. Memory is a single partition. What needs all rows at once must
`collect` them, which a Dask frame refuses.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from formulamodels.arrays import Floats, quiet
from formulamodels.data.expressions import finite
from formulamodels.data.factor import Factor, as_factor, as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import map_partitions, map_reduce, only, refusal
from formulamodels.data.reader import Reader, header_of, no_rows, with_row_options
from formulamodels.data.sample import Weights
from formulamodels.formula.tree import Node
from formulamodels.linalg.moments import Moments
from formulamodels.linalg.qr import qr_update
from formulamodels.problem import EQUAL_ERRORS, ErrorModel, Estimate, Model, Problem, Solution

Result = TypeVar("Result")


@dataclass(frozen=True)
class Tally:
    """The totals over rows that a fit's statistics need. Those of partitions merge by `+`.

    `counts` has each partition's number of rows that have weight. `response` has its weighted
    moments, and so the sum of the weights.
    """

    counts: tuple[int, ...]
    missing: int
    log_weights: float
    response: Moments

    def __add__(self, other: Tally) -> Tally:
        counts, missing = self.counts + other.counts, self.missing + other.missing
        log_weights = self.log_weights + other.log_weights
        return Tally(counts, missing, log_weights, self.response + other.response)

    @property
    def total(self) -> float:
        """The response's sum of squares about its mean."""
        return float(self.response.products[0, 0])


@dataclass(frozen=True)
class Extent:
    """The range of a numeric column. Those of partitions merge by `+`."""

    lowest: float
    least_positive: float
    highest: float

    @classmethod
    def of(cls, values: Floats) -> Extent:
        """The extent of some values. If none is positive, `least_positive` is infinite."""
        least_positive = values.min(initial=np.inf, where=values > 0)
        return cls(float(values.min()), float(least_positive), float(values.max()))

    def __add__(self, other: Extent) -> Extent:
        least_positive = min(self.least_positive, other.least_positive)
        highest = max(self.highest, other.highest)
        return Extent(min(self.lowest, other.lowest), least_positive, highest)


def _counted_values(name: str, problem: Problem) -> Floats:
    return as_numbers(name, problem.table.columns[name])[problem.counted]


@quiet
def tally_of(problem: Problem) -> Tally:
    """Count and sum one partition."""
    weights, response, nobs = problem.errors.weights, problem.response, problem.nobs
    mean, weight = np.average(response, weights=weights, returned=True) if nobs else (0.0, 0.0)
    centred = response - mean
    squares = centred @ (centred if weights is None else weights * centred)
    if not problem.errors.is_independent:
        columns = np.column_stack([np.ones(nobs), response])
        squares = qr_update(problem.blocks(lambda rows: columns[rows].copy(), 2), 2)[1, 1] ** 2
    log_weights = 0.0 if weights is None else float(np.log(weights[problem.counted]).sum())
    moments = Moments(float(weight), np.array([mean]), np.array([[squares]]))
    return Tally((nobs,), problem.missing, log_weights, moments)


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """Rows that can be read as problems. `_problem` is all of them, or a pattern with none."""

    _problem: Problem

    @property
    @abstractmethod
    def nobs(self) -> int:
        """The number of rows that count."""

    @property
    @abstractmethod
    def tally(self) -> Tally:
        """Their totals."""

    @property
    @abstractmethod
    def data(self) -> Any:
        """The user's whole table, to fit again."""

    @abstractmethod
    def reduce(self, step: Callable[[Problem], Result]) -> Result:
        """One pass: the sum of `step` over the partitions that have rows."""

    @abstractmethod
    def map(self, step: Callable[..., Any], **per_row: Any) -> Any:
        """Join the Series or frames that `step(partition, **per_row)` gives, maybe lazily."""

    @abstractmethod
    def collect(self, purpose: str) -> Problem:
        """All the rows at once, or else a refusal that names the `purpose`."""

    @property
    def held(self) -> Problem | None:
        """All the rows, if they are in memory."""
        return None

    @property
    def model(self) -> Model:
        """The model that they were read for."""
        return self._problem.model

    @property
    def errors(self) -> ErrorModel:
        """Their error model."""
        return self._problem.errors

    @property
    def schema(self) -> ModelFrame:
        """The kinds and levels of the columns, by which new rows are read."""
        return self._problem.table

    def extent(self, name: str) -> Extent:
        """The range of a numeric column, in the rows that count."""
        return self.reduce(lambda part: Extent.of(_counted_values(name, part)))

    def reference_values(self, name: str) -> list[float]:
        """A covariate's unweighted mean, or both of its values if it has only two."""

        def summarise(part: Problem) -> tuple[float, list[float]]:
            values = _counted_values(name, part)
            # Three different values show that there are more than two, and need no sorting.
            second = values[values != values[0]]
            third = second[second != second[:1]]
            return values.sum(), [values[0], *second[:1], *third[:1]]

        total, seen = self.reduce(summarise)
        return np.unique(seen).tolist() if len({*seen}) == 2 else [float(total / self.nobs)]

    def levels_of(self, name: str) -> Factor:
        """A column whose values are labels, even if they are numbers, for its levels."""
        column = self.schema.columns[name]
        if not isinstance(column, Factor):
            seen = self.reduce(lambda part: np.unique(_counted_values(name, part)).tolist())
            column = np.unique(seen)
        factor = as_factor(column)
        return factor.without_unused() if len(factor) else factor

    def estimate(self, solution: Solution) -> Estimate:
        """What a fit keeps of a solution on these rows."""
        problem = self._problem
        errors = problem.errors.without_rows()
        return Estimate(problem.model, problem.left, errors, solution, self.nobs)

    def with_model(self, model: Model) -> Self:
        """The same rows, for another model of the same columns."""
        return replace(self, _problem=replace(self._problem, model=model))

    def with_errors(self, errors: ErrorModel) -> Self:
        """The same rows and given weights, with another error model."""
        return replace(self, _problem=errors.on(self._problem))

    def reading(self, name: str) -> Self:
        """The same rows, whose source has one more column of the user's table."""
        return self

    def portable(self) -> Self:
        """What Dask's workers need of them, to predict."""
        return self


class HeldRows(Rows):
    """Rows in memory."""

    @property
    def nobs(self) -> int:
        """The number of rows that count."""
        return self._problem.nobs

    @functools.cached_property
    def tally(self) -> Tally:
        """Their totals."""
        return tally_of(self._problem)

    @property
    def data(self) -> Any:
        """The table as it was at the time of the fit."""
        return self._problem.table.source

    @property
    def held(self) -> Problem:
        """All the rows."""
        return self._problem

    def reduce(self, step: Callable[[Problem], Result]) -> Result:
        """The step's result on the one partition."""
        return step(self._problem)

    def map(self, step: Callable[..., Any], **per_row: Any) -> Any:
        """The step's result on the one partition."""
        return step(self._problem, **per_row)

    def collect(self, purpose: str) -> Problem:
        """All the rows."""
        return self._problem


@dataclass(frozen=True, eq=False)
class PartitionedRows(Rows):
    """The rows of a Dask `frame` that a `reader` chooses. The first pass counts them.

    The `frame` is the user's `original`, with a column for each option that was a Dask series.
    """

    original: Any
    frame: Any
    reader: Reader
    counted: Tally | None = None
    others: tuple[str, ...] = ()
    extents: dict[str, Extent] = field(default_factory=dict)

    @property
    def nobs(self) -> int:
        """The number of rows that count, or 0 before the first pass."""
        return sum(self.counted.counts) if self.counted else 0

    @property
    def tally(self) -> Tally:
        """The totals of the first pass."""
        assert self.counted is not None
        return self.counted

    @property
    def data(self) -> Any:
        """The user's Dask frame."""
        return self.original

    @property
    def pattern(self) -> Problem:
        """The problem, with no rows."""
        return self._problem

    def reduce(self, step: Callable[[Problem], Result]) -> Result:
        """One pass: the sum of `step` over the partitions that have rows."""
        local = self.portable().local

        def on_partition(part: Any, _: int) -> Result | None:
            problem = local(part)
            return step(problem) if problem.nobs else None

        total: Result = map_reduce(self.needed(), on_partition)
        return total

    def first_pass(self, step: Callable[[Problem], Result]) -> tuple[PartitionedRows, Result]:
        """As `reduce`, and give the rows with their tally as well."""
        local = self.portable().local

        def on_partition(part: Any, _: int) -> tuple[Tally, Result | None]:
            problem = local(part)
            return tally_of(problem), step(problem) if problem.nobs else None

        tally, total = map_reduce(self.needed(), on_partition)
        if total is None:
            raise no_rows()
        return replace(self, counted=tally, extents={}), total

    def map(self, step: Callable[..., Any], **per_row: Any) -> Any:
        """A lazy Dask series or frame."""
        frame, per_row, names = with_row_options(self.frame, per_row)
        local, names = self.portable().local, [*self.reader.needed, *names]
        return map_partitions(frame, names, lambda part: step(local(part), **per_row))

    def collect(self, purpose: str) -> Problem:
        """Refuse."""
        raise refusal(purpose)

    def extent(self, name: str) -> Extent:
        """The range of a numeric column. It is kept, and so reaches the workers."""
        if name not in self.extents:
            self.extents[name] = super().extent(name)
        return self.extents[name]

    def reading(self, name: str) -> Self:
        """The same rows, whose partitions have one more column."""
        return replace(self, others=(*self.others, name))

    def portable(self) -> Self:
        """All but the frames, whose graphs may hold data."""
        return replace(self, original=None, frame=None)

    def needed(self, *others: str) -> Any:
        """The frame, cut down to the columns that are read."""
        return only(self.frame, {*self.reader.needed, *self.others, *others})

    def with_errors(self, errors: ErrorModel) -> Self:
        """The same rows and given weights, with another error model."""
        return super().with_errors(errors.without_rows().given(_no_weights(self.reader)))

    def local(self, part: Any) -> Problem:
        """The problem on the rows of one partition."""
        table, chosen = self.reader.table(part)
        table, pattern = self.schema.conform(table), self._problem
        pattern = replace(pattern, table=table, missing=chosen - len(table))
        if not len(table):
            return pattern
        response = np.zeros(len(table)) if pattern.left is None else finite(pattern.left, table)
        errors = pattern.errors.given(self.reader.weights_of(table))
        return errors.on(replace(pattern, response=response))


def partitioned_rows(
    original: Any, frame: Any, reader: Reader, model: Model, left: Node | None, like: ModelFrame
) -> PartitionedRows:
    """The rows of a frame, whose columns have the kinds and levels that they have in `like`."""
    columns = {name: column[np.arange(0)] for name, column in like.columns.items()}
    schema = ModelFrame(header_of(frame), columns, range(0))
    pattern = Problem(model, schema, left, np.empty(0), EQUAL_ERRORS.given(_no_weights(reader)))
    return PartitionedRows(pattern, original.copy(), frame, reader)


def _no_weights(reader: Reader) -> Weights | None:
    """The reader's weights, of no rows."""
    return Weights(np.empty(0), reader.known_sd, reader.weights) if reader.weights else None
