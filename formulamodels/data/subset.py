"""Work out the condition in `subset=`: 1 or 0 for each row, or NaN where values are missing."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.expressions import columns_of, evaluate, freeze
from formulamodels.data.model_frame import read_model_frame
from formulamodels.data.source import Source
from formulamodels.errors import DataError
from formulamodels.formula.functions import CONNECTIVES, ROWWISE
from formulamodels.formula.tree import Call, Node


def verdicts(rule: Node, source: Source, is_frozen: bool = True) -> Floats:
    """Whether each row meets a condition."""
    return checked_verdicts(_value(rule, source, is_frozen))


def checked_verdicts(values: Floats) -> Floats:
    """Refuse values that are neither true, false nor missing."""
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise DataError('`subset` must be true or false for each row, as "x > 0" is.')
    return values


def _value(rule: Node, source: Source, is_frozen: bool) -> Floats:
    if isinstance(rule, Call) and rule.function in CONNECTIVES:
        sides = [_value(side, source, is_frozen) for side in rule.arguments]
        values: Floats = ROWWISE[rule.function](*sides)
        # As in R, one true side decides `|` and one false side `&`, though the other is missing.
        for side in sides:
            if rule.function == "|":
                values[np.abs(side) > 0] = 1
            elif rule.function == "&":
                values[side == 0] = 0
        return values
    table = read_model_frame(source, columns_of(rule, source))
    if not len(table):
        return np.full(len(source.index), np.nan)
    return np.asarray(table.spread(evaluate(rule if is_frozen else freeze(rule, table), table)))
