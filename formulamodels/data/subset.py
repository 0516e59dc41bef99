"""Work out the condition in `subset=`, with R's logic of three values: true, false and missing."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from formulamodels.data.expressions import columns_of, comparison, evaluate, freeze
from formulamodels.data.model_frame import read_model_frame
from formulamodels.data.source import Source
from formulamodels.errors import DataError
from formulamodels.formula.functions import CONNECTIVES, ROWWISE
from formulamodels.formula.tree import Call, Node

# Booleans if every row is decided. Otherwise 1 and 0, with NaN in the rows that are not.
Verdicts: TypeAlias = NDArray[Any]


def verdicts(rule: Node, source: Source, is_frozen: bool = True) -> Verdicts:
    """Whether each row meets a condition."""
    return checked_verdicts(_value(rule, source, is_frozen))


def checked_verdicts(values: Verdicts) -> Verdicts:
    """Refuse values that are neither true, false nor missing."""
    if values.dtype != bool and not (np.isnan(values) | (values == 0) | (values == 1)).all():
        raise DataError('`subset` must be true or false for each row, as "x > 0" is.')
    return values


def _value(rule: Node, source: Source, is_frozen: bool) -> Verdicts:
    if isinstance(rule, Call) and rule.function in CONNECTIVES:
        return _joined(rule.function, [_value(side, source, is_frozen) for side in rule.arguments])
    table = read_model_frame(source, columns_of(rule, source))
    if not len(table):
        return np.full(len(source.index), np.nan)
    rule = rule if is_frozen else freeze(rule, table)
    values: Verdicts | None = comparison(rule, table)
    values = evaluate(rule, table) if values is None else values
    return values if table.is_whole() else table.padded(values)


def _joined(connective: str, sides: list[Verdicts]) -> Verdicts:
    if all(side.dtype == bool for side in sides):
        return np.asarray(CONNECTIVES[connective](*sides))
    sides = [side.astype(np.float64) for side in sides]
    values: Verdicts = ROWWISE[connective](*sides)
    # One true side decides `|`, and one false side `&`, even if the other is missing.
    for side in sides:
        if connective == "|":
            values[np.abs(side) > 0] = 1
        elif connective == "&":
            values[side == 0] = 0
    return values
