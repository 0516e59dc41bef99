"""Read the rows of a fit a partition at a time, and hold a problem whose rows stay there."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.expressions import columns_of, evaluate, finite
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import (
    ELSEWHERE,
    can_be_matched,
    is_dask,
    map_reduce,
    only,
    refusal,
)
from formulamodels.data.sample import Weights, check_one_weighting, checked_weights, row_expression
from formulamodels.data.source import Source, view
from formulamodels.data.subset import verdicts
from formulamodels.errors import DataError
from formulamodels.formula.tree import Node, Number, names_in
from formulamodels.problem import EQUAL_ERRORS, Model, Problem, Solution

PER_ROW = ("subset", "weights", "sd")


def header_of(frame: Any) -> Source:
    """A Dask frame's columns and their types, as a table with no rows."""
    if frame.ndim != 2 or not hasattr(frame, "columns"):
        raise DataError(f"`data` must be a Dask DataFrame, not a Dask {type(frame).__name__}.")
    return view(frame._meta)


def is_numeric(header: Source, name: str) -> bool:
    """Whether a column's type shows that it holds numbers. Others must be looked at."""
    return header.array(name).dtype.kind in "fiu"


def with_series(frame: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Make columns of the options that are Dask series, and put those columns' names for them."""
    names = {name: f"({name})" for name, value in options.items() if is_dask(value)}
    for name in names:
        if not can_be_matched(frame, options[name]):
            raise DataError(
                f"`{name}` is a Dask series that does not come from this very frame, and with no "
                "sorted index their rows cannot be matched. Work it out from the frame that you "
                "pass, after any `persist` or `repartition`, or give a column's name."
            )
    columns = {column: options[name] for name, column in names.items()}
    return frame.assign(**columns) if columns else frame, {**options, **names}


def rule_of(argument: str, given: Any, header: Source) -> Node | None:
    """The expression of columns that an argument with a value for each row stands for."""
    if isinstance(given, str):
        columns_of(rule := row_expression(given, header), header)
        return rule
    if isinstance(given, numbers.Real | None):
        return None if given is None else Number(float(given))
    raise refusal(
        f"`{argument}` as {'an array' if np.ndim(given) else 'a variance model'}",
        "Give a column's name, an expression of columns or a Dask series.",
    )


@dataclass(frozen=True)
class Reader:
    """The `columns` that a row must have, and the rules for its `subset` and `weights`."""

    columns: tuple[str, ...]
    subset: Node | None = None
    weights: Node | None = None
    known_sd: bool = False

    @property
    def needed(self) -> set[str]:
        """All the columns that it reads."""
        return {*self.columns, *names_in(self.subset)}

    def table(self, part: Any) -> tuple[ModelFrame, int]:
        """A partition's rows that are chosen and complete, and how many were not ruled out."""
        source = view(part, is_stable=True)  # it is gone after this step
        if self.subset is None:
            return read_model_frame(source, self.columns), len(part)
        chosen = verdicts(self.subset, source)
        return read_model_frame(source, self.columns, chosen == 1), int(np.count_nonzero(chosen))

    def weights_of(self, table: ModelFrame) -> Weights | None:
        """The weights of some rows."""
        if self.weights is None:
            return None
        values = checked_weights(evaluate(self.weights, table), self.known_sd, table)
        return Weights(values, self.known_sd, self.weights)


def reader_for(
    frame: Any, columns: Iterable[str], options: Mapping[str, Any]
) -> tuple[Any, Reader]:
    """Check the options that concern rows. The frame gains those that are Dask series."""
    for name in ("loss", "correlation"):
        if options.get(name) is not None:
            raise refusal(f"`{name}=`")
    frame, given = with_series(frame.copy(), {name: options.get(name) for name in PER_ROW})
    header = header_of(frame)
    subset, weights, sd = (rule_of(name, given[name], header) for name in PER_ROW)
    check_one_weighting(weights, sd)
    names = tuple(dict.fromkeys([*columns, *names_in(weights, sd)]))
    read_model_frame(header, names)  # refuses dates and repeated names before any pass
    return frame, Reader(names, subset, weights or sd, sd is not None)


@dataclass(frozen=True)
class Tally:
    """Totals over partitions. `counts` has each one's number of rows that have weight."""

    counts: tuple[int, ...] = (0,)
    missing: int = 0
    weight: float = 0.0
    log_weights: float = 0.0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(mine + vars(other)[name] for name, mine in vars(self).items()))


@dataclass(frozen=True, eq=False)
class PartitionedProblem(Problem):
    """A problem on a Dask `frame`. Its table has the levels, and refuses to give any row."""

    frame: Any = field(kw_only=True)
    reader: Reader = field(kw_only=True)
    tally: Tally = field(default=Tally(), kw_only=True)
    solver: Callable[[PartitionedProblem], Solution] | None = field(default=None, kw_only=True)

    @property
    def nobs(self) -> int:
        """The number of rows that count."""
        return sum(self.tally.counts)

    def solve(self, start: Floats | None = None) -> Solution:
        """Solve again in passes, if the model has a `solver` for that."""
        if self.solver is None:
            raise refusal()
        return self.solver(self)

    def portable(self) -> PartitionedProblem:
        """What a worker needs: all but the frame, whose graph may hold data."""
        return replace(self, frame=None)

    def needed(self, *others: str) -> Any:
        """The frame, cut down to the columns that are read."""
        return only(self.frame, {*self.reader.needed, *others})

    def local(self, part: Any) -> Problem:
        """The same problem on the rows of one partition."""
        for name, like in self.table.columns.items():
            # Spaces that tell levels apart may not do so in this partition, and must still stay.
            if isinstance(like, Factor) and any(text != text.strip() for text in like.labels):
                part = part.assign(**{name: part[name].where(part[name].isin(like.levels))})
                part = part.astype({name: "category"})
        table, chosen = self.reader.table(part)
        if not len(table):
            return Problem(self.model, table, self.left, np.empty(0), missing=chosen)
        table = self.table.conform(table)
        response: Floats = np.zeros(len(table)) if self.left is None else finite(self.left, table)
        errors = EQUAL_ERRORS.given(self.reader.weights_of(table))
        return Problem(self.model, table, self.left, response, errors, chosen - len(table))

    def map_reduce(self, step: Callable[[Problem], Any]) -> Any:
        """One pass: the sum of `step` over the partitions that have rows."""
        local = self.portable().local
        return map_reduce(
            self.needed(), lambda part, _: step(p) if (p := local(part)).nobs else None
        )

    def first_pass(self, step: Callable[[Problem], Any]) -> tuple[PartitionedProblem, Any]:
        """As `map_reduce`, and give the problem with its rows counted as well."""
        local = self.portable().local

        def counted(part: Any, _: int) -> tuple[Tally, Any]:
            problem = local(part)
            return _tally(problem), step(problem) if problem.nobs else None

        tally, result = map_reduce(self.needed(), counted)
        if result is None:
            raise no_rows()
        return replace(self, tally=tally, missing=tally.missing), result


def partitioned_problem(
    frame: Any, reader: Reader, model: Model, left: Node | None, like: ModelFrame
) -> PartitionedProblem:
    """The problem whose columns have the kinds and levels that they have in `like`."""
    columns = {
        name: replace(column, codes=ELSEWHERE) if isinstance(column, Factor) else ELSEWHERE
        for name, column in like.columns.items()
    }
    table = ModelFrame(replace(header_of(frame), index=ELSEWHERE), columns, ELSEWHERE)
    weights = Weights(ELSEWHERE, reader.known_sd, reader.weights) if reader.weights else None
    return PartitionedProblem(
        model, table, left, ELSEWHERE, EQUAL_ERRORS.given(weights), frame=frame, reader=reader
    )


def no_rows() -> DataError:
    """The refusal of a frame in which no partition has a row to fit."""
    return DataError(
        "There are no rows left to fit: the table is empty, or each row has a missing value, has "
        "zero weight or is not in `subset`."
    )


def _tally(problem: Problem) -> Tally:
    if problem.errors.weights is None:
        return Tally((problem.nobs,), problem.missing, problem.nobs)
    weights = problem.weights[problem.counted]
    return Tally((len(weights),), problem.missing, weights.sum(), np.log(weights).sum())
