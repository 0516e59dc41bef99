"""Read the rows of a fit from a Dask frame, one partition at a time."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.data.expressions import columns_of, evaluate, is_summary
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import can_be_matched, is_dask, refusal
from formulamodels.data.sample import Weights, check_one_weighting, checked_weights, row_expression
from formulamodels.data.source import Source, view
from formulamodels.data.subset import verdicts
from formulamodels.errors import DataError
from formulamodels.formula.tree import Node, Number, names_in, walk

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
                f"`{name}` is a Dask series that does not come from this very frame. Without a "
                "sorted index, their rows cannot be matched. Work it out from the frame that you "
                "pass, after any `persist` or `repartition`, or give a column's name."
            )
    columns = {column: options[name] for name, column in names.items()}
    return frame.assign(**columns) if columns else frame, {**options, **names}


def with_row_options(frame: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any], list[str]]:
    """Check `predict`'s `weights` and `sd` against a frame, and give the columns that they read."""
    frame, options = with_series(frame, options)
    rules = {name: rule_of(name, options.get(name), header_of(frame)) for name in ("weights", "sd")}
    for name, rule in rules.items():
        if rule is not None and any(map(is_summary, walk(rule))):
            raise refusal(f"a column summary in `predict`'s `{name}`", "Write its value there.")
    return frame, options, list(names_in(*rules.values()))


def rule_of(argument: str, given: Any, header: Source, functions: Any = None) -> Node | None:
    """The expression of columns that an argument with a value for each row stands for."""
    if isinstance(given, str):
        columns_of(rule := row_expression(given, header, functions), header)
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
    functions = options.get("functions")
    subset, weights, sd = (rule_of(name, given[name], header, functions) for name in PER_ROW)
    check_one_weighting(weights, sd)
    names = tuple(dict.fromkeys([*columns, *names_in(weights, sd)]))
    read_model_frame(header, names)  # refuses dates and repeated names before any pass
    return frame, Reader(names, subset, weights or sd, sd is not None)


def no_rows() -> DataError:
    """The refusal of a frame in which no partition has a row to fit."""
    return DataError(
        "There are no rows left to fit: the table is empty, or each row has a missing value, has "
        "zero weight or is not in `subset`."
    )
