"""Read the cells of several responses, or of a complex one, as the rows of one table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from formulamodels.arrays import Bools, Ints
from formulamodels.data.factor import Column, Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Sample, Weights, read_sample
from formulamodels.data.source import Source
from formulamodels.errors import ArgumentError, DataError, quoted, suggestion
from formulamodels.formula.tree import Number
from formulamodels.nonlinear.responses import IMAGINARY, RESPONSE, Response, by_response


def read_cells(
    responses: Sequence[Response],
    source: Source,
    columns: Sequence[str],
    subset: Any,
    weights: Any,
    sd: Any,
    functions: Mapping[str, Any] | None,
) -> Sample:
    """A row for each observed cell. A missing value leaves out only the cells that need it."""
    each_weights = for_each_response("weights", weights, responses)
    each_sd = for_each_response("sd", sd, responses)
    samples = []
    for response, own_weights, own_sd in zip(responses, each_weights, each_sd, strict=True):
        names = (*response.columns, *columns)
        try:
            samples.append(read_sample(source, names, subset, own_weights, own_sd, functions))
        except DataError as error:
            raise DataError(f"For the response `{response.label}`: {error}") from None
    table, rows = _stack(responses, [sample.table for sample in samples])
    missing = sum(sample.missing for sample in samples)
    if weights is None and sd is None:
        return Sample(table, None, missing)
    given = [s.weights or Weights(np.ones(len(s.table)), rule=Number(1.0)) for s in samples]
    rules = [each.rule for each in given if each.rule is not None]
    rule = by_response(responses, rules) if len(rules) == len(given) else None
    values = np.concatenate([each.values for each in given])[rows]
    return Sample(table, Weights(values, sd is not None, rule), missing)


def for_each_response(argument: str, given: Any, responses: Sequence[Response]) -> list[Any]:
    """The `weights` or `sd` of each response, from one for all or a dict by response."""
    if not isinstance(given, Mapping):
        return [given] * len(responses)
    given = {str(name): value for name, value in given.items()}
    labels = [response.label for response in responses]
    for name in given.keys() - set(labels):
        raise ArgumentError(
            f"`{argument}` has `{name}`, but the responses are {quoted(labels)}."
            f"{suggestion(name, labels)}"
        )
    if argument == "sd" and (absent := [label for label in labels if given.get(label) is None]):
        raise ArgumentError(f"`sd` must be given for every response, and lacks {quoted(absent)}.")
    return [given.get(label) for label in labels]


def _stack(responses: Sequence[Response], tables: Sequence[ModelFrame]) -> tuple[ModelFrame, Ints]:
    """Join the rows of each response, with those of a complex one twice.

    Also gives where each row stands among those of the `tables`, laid end to end. The rows are in
    the order of the data.
    """
    sizes = [len(table) for table in tables]
    codes = np.repeat(np.arange(len(tables)), sizes)
    positions = np.concatenate([table.positions for table in tables])
    rows = np.argsort(positions, kind="stable")
    rows = rows.repeat(np.array([1 + response.is_complex for response in responses])[codes[rows]])
    columns: dict[str, Column] = {}
    if len(tables) == 1:
        columns = {name: column[rows] for name, column in tables[0].columns.items()}
    else:
        for name in dict.fromkeys(name for table in tables for name in table.columns):
            needed = np.array([name in table.columns for table in tables])[codes[rows]]
            columns[name] = _filled(tables[0].source.column(name)[positions[rows]], needed)
    columns[RESPONSE] = Factor(codes[rows], tuple(response.label for response in responses))
    columns[IMAGINARY] = is_repeat = np.zeros(len(rows))
    is_repeat[1:] = rows[1:] == rows[:-1]
    return ModelFrame(tables[0].source, columns, positions[rows]), rows


def _filled(column: Column, needed: Bools) -> Column:
    """A column in which the rows that do not need it borrow a value, so that none is missing."""
    if not needed.all() and needed.any():
        is_usable = needed if isinstance(column, Factor) else needed | np.isfinite(column)
        column = column[np.where(is_usable, np.arange(len(needed)), needed.argmax())]
    return column.without_unused() if isinstance(column, Factor) else column
