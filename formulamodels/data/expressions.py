"""Expanded expressions of columns alone, worked out with NumPy."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TypeGuard

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.data.factor import Factor, as_groups, as_numbers, is_long_identifier, label_of
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source
from formulamodels.data.spelling import tidy
from formulamodels.errors import DataError, listing, suggestion
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.functions import COMPARISONS, SUMMARIES, is_python
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import (
    Call,
    Name,
    Node,
    Number,
    Text,
    names_in,
    rewrite,
    substitute,
    walk,
)

_I = Call("1i", (Number(1.0),))


def columns_of(node: Node | None, source: Source) -> list[str]:
    """The columns that an expression reads. A name that is not a column is an error."""
    names = _outline(node)[0]
    if source.first_absent(names) is not None:
        check_columns(names_in(node), source)
    return list(names)


@functools.lru_cache(maxsize=256)
def _outline(node: Node | None) -> tuple[tuple[str, ...], bool]:
    """An expression's names, and whether `freeze` has anything to do in it."""
    parts = list(walk(node)) if node else []
    for part in parts:
        _check_equality(part)
    return tuple(names_in(node)), any(isinstance(part, Text) or is_summary(part) for part in parts)


def _check_equality(node: Node) -> None:
    """Refuse a test against an identifier so long that, as floats, its neighbours equal it."""
    if isinstance(node, Call) and node.function in ("==", "!="):
        for side in node.arguments:
            if isinstance(side, Number) and is_long_identifier(side.value):
                raise side.place.error(
                    "A number of 16 digits or more cannot be compared exactly. Put it in quotes, "
                    'and make the column a categorical, with .astype("category").'
                )


def with_complex_parts(node: Node, columns: Iterable[str]) -> Node:
    """Write each complex column as Re(z) + 1i*Im(z), whose parts a table gives as real columns."""
    parts = {z: Call("+", (Name(f"Re({z})"), Call("*", (_I, Name(f"Im({z})"))))) for z in columns}
    return substitute(node, parts) if parts else node


def check_columns(names: Mapping[str, Name], source: Source) -> None:
    """Refuse a name that is not a column, and point to where it was written."""
    if (name := source.first_absent(names)) is not None:
        raise names[name].place.error(source.absent(name))


def freeze(node: Node, table: ModelFrame) -> Node:
    """Replace each column summary by its value in these rows, and check strings against levels.

    The result can be worked out on any rows, a block at a time.
    """

    def rule(part: Node) -> Node | None:
        match part:
            case Call(function, (argument,)) if function in SUMMARIES:
                if table.summaries is not None:
                    return Number(table.summaries[part], part.place)
                value = SUMMARIES[function](finite(freeze(argument, table), table))
                return Number(float(value), part.place)
            case Call(_, (Name(name), Text() as text) | (Text() as text, Name(name))):
                if table.summaries is not None and not isinstance(table.columns[name], Factor):
                    return None  # a few rows do not show all the values of a numeric column
                labels = as_groups(name, table.columns[name]).labels
                if tidy(text.value) not in labels:
                    raise DataError(
                        f"`{name}` is never {text.value!r}.{suggestion(text.value, labels)} "
                        f"Its levels are {listing(map(repr, labels))}."
                    )
                return part
        return None

    return rewrite(node, rule) if _outline(node)[1] else node


def is_summary(node: Node) -> TypeGuard[Call]:
    """Whether this is a call such as `mean(x)`."""
    return isinstance(node, Call) and node.function in SUMMARIES and len(node.arguments) == 1


def with_summaries(node: Node, values: Mapping[Node, float]) -> Node:
    """Write in the values of those column summaries that are known."""
    return rewrite(
        node, lambda p: Number(values[p], p.place) if is_summary(p) and p in values else None
    )


def evaluate(node: Node, table: ModelFrame) -> Floats:
    """One number for each row, of a frozen expression. It may be a column itself: do not write."""
    if isinstance(node, Name):
        return as_numbers(node.name, table.columns[node.name])
    values = value_of(node, {}, functools.partial(_from_table, table))
    return values if isinstance(values, np.ndarray) and values.ndim else np.full(len(table), values)


def finite(node: Node, table: ModelFrame) -> Floats:
    """As `evaluate`, but refuse values that are undefined or infinite."""
    values = evaluate(node, table)
    if not isinstance(node, Name) and not np.isfinite(values).all():
        raise DataError(
            f"`{as_written(node)}` is undefined or infinite in "
            f"{table.rows_where(~np.isfinite(values))}. Correct the values, change the "
            "expression, or leave the rows out with `subset=`."
        )
    return values


def _from_table(table: ModelFrame, node: Node) -> Floats | None:
    """The value of a column, or of a comparison of labels."""
    match node:
        case Name(name):
            return as_numbers(name, table.columns[name])
        case Call("==" | "!=") if _has_labels(node, table):
            return np.asarray(comparison(node, table), np.float64)
        case Call(function) if is_python(node):
            raise node.place.error(
                f"`{function[:-2]}` is a Python function, which only the right side of a nonlinear "
                "formula can call. Make its values a column, or define it as text in `functions`."
            )
    return None


def comparison(node: Node, table: ModelFrame) -> Bools | None:
    """Decide a comparison of labels, or of a column with a number. None for anything else."""
    if not isinstance(node, Call) or node.function not in COMPARISONS:
        return None
    test, (left, right) = COMPARISONS[node.function], node.arguments
    if node.function in ("==", "!=") and _has_labels(node, table):
        known: dict[str, int] = {}
        outcome = test(_codes(left, table, known), _codes(right, table, known))
        return outcome if np.ndim(outcome) else np.full(len(table), outcome)
    if isinstance(left, Name) and isinstance(right, Number):
        return np.asarray(test(evaluate(left, table), right.value))
    return None


def _has_labels(test: Call, table: ModelFrame) -> bool:
    """Whether the sides are to be compared as labels. Booleans and numerals go as numbers."""
    if any(isinstance(side, Text) for side in test.arguments):
        return True
    columns = [table.columns[side.name] for side in test.arguments if isinstance(side, Name)]
    factors = [c for c in columns if isinstance(c, Factor) and not {*c.levels} <= {False, True}]
    return len(factors) == 2 or any(factor.declared for factor in factors)


def _codes(side: Node, table: ModelFrame, known: dict[str, int]) -> Ints | int:
    """Each row's label as its number among the `known` labels, to which new ones are added."""
    if isinstance(side, Text | Number):
        return known.setdefault(tidy(label_of(side.value)), len(known))
    column = table.columns[side.name] if isinstance(side, Name) else evaluate(side, table)
    factor = as_groups(as_written(side), column)
    numbers = np.array([known.setdefault(label, len(known)) for label in factor.labels], int)
    return numbers[factor.codes]
