"""The variables that terms are products of: numbers and factors.

A variable is read from the formula, and `learn` gives a copy frozen on the rows of a fit. From
then on it gives the same design columns on any rows.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import evaluate, finite, freeze
from formulamodels.data.factor import (
    MAX_LEVELS,
    Column,
    Factor,
    as_factor,
    as_term,
    label_of,
    recode,
)
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.codings import (
    INDICATORS,
    PatsyCoding,
    column_suffixes,
    contrast_rows,
    frozen_coding,
    level_named,
)
from formulamodels.errors import DataError, listing
from formulamodels.formula.functions import LOGICAL
from formulamodels.formula.printer import show_name
from formulamodels.formula.tree import Call, Name, Node

_NUMERAL = re.compile(r"\s*[-+]?[.,]?\d")


class Variable(Hashable, Protocol):
    """Something in a formula that gives one or more design columns."""

    @property
    def label(self) -> str:
        """Its text, as R prints it."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The expanded expressions of columns that it is a function of."""

    @property
    def suffixes(self) -> Sequence[str]:
        """What follows the label in the name of each of its design columns."""

    def learn(self, table: ModelFrame) -> Variable:
        """Freeze whatever depends on the data."""

    def values(self, table: ModelFrame, dtype: DTypeLike) -> NDArray[Any]:
        """Its design columns, one in each row. `dtype` is the precision that is wanted."""

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """Its design columns in SymPy, to which `convert` takes an expression."""


@dataclass(frozen=True, slots=True)
class Numeric:
    """A column or an expression. It turns into a factor if the data show it to be one."""

    label: str
    inputs: tuple[Node]
    suffixes = ("",)

    def learn(self, table: ModelFrame) -> Variable:
        """Freeze the column summaries in it."""
        (node,) = self.inputs
        if isinstance(node, Name):
            column = table.columns[node.name]
            if isinstance(column, Factor):
                # Text with a level for each row is refused before each level is looked at.
                if not _NUMERAL.match(str(column.levels[0])):
                    _check_level_count(self.label, column)
                if isinstance(as_term(node.name, column), Factor):
                    return Categorical(self.label, self.inputs).learn(table)
            return self
        if is_logical(node):
            return Categorical(self.label, self.inputs).learn(table)
        return Numeric(self.label, (learn_input(node, table)[0],))

    def values(self, table: ModelFrame, dtype: DTypeLike) -> Floats:
        """Its one design column."""
        return evaluate(self.inputs[0], table)[None]

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """The expression itself."""
        return [convert(self.inputs[0])]


@dataclass(frozen=True)
class Run:
    """Neighbouring terms that are each just a column of numbers, held as one variable.

    `y ~ .` may have 50,000 of them. Nothing is made for each one until it is asked for.
    """

    names: tuple[str, ...]
    label = ""

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The columns."""
        return tuple(map(Name, self.names))

    @property
    def suffixes(self) -> Sequence[str]:
        """The columns' names, as a formula spells them."""
        return list(map(show_name, self.names))

    def learn(self, table: ModelFrame) -> Run:
        """Numbers have nothing to freeze."""
        return self

    def values(self, table: ModelFrame, dtype: DTypeLike) -> NDArray[Any]:
        """The columns."""
        return table.stacked(self.names, np.empty((len(self.names), len(table)), dtype))

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """A symbol for each column."""
        return list(map(convert, self.inputs))

    def split(self) -> list[Numeric]:
        """A variable for each column."""
        return [Numeric(show_name(name), (Name(name),)) for name in self.names]


@dataclass(frozen=True)
class Categorical:
    """A factor and its coding.

    `order` and `reference` are what the formula asks of the levels, and `levels` the outcome. A
    `reference` that is a number counts from 1, as in R. Once the levels are learned, `coding` is a
    name or a `ContrastMatrix`.
    """

    label: str
    inputs: tuple[Node]
    coding: Any = "treatment"
    order: tuple[str, ...] | None = None
    reference: str | float | None = None
    levels: tuple[Any, ...] = ()

    @cached_property
    def like(self) -> Factor:
        """A factor with these levels and no rows."""
        return Factor(np.empty(0, np.int64), self.levels)

    @property
    def suffixes(self) -> Sequence[str]:
        """The levels, or R's names for the contrasts."""
        return column_suffixes(self.coding, self.like.labels)

    def learn(self, table: ModelFrame) -> Categorical:
        """Find the levels and put them in order."""
        node = self.inputs[0]
        node = node if isinstance(node, Name) else learn_input(node, table)[0]
        column = self.column(node, table)
        column = column if isinstance(column, Factor) else as_factor(column, self.label)
        _check_level_count(self.label, column)  # before any text is sorted
        factor = as_factor(column)
        if len(factor.levels) < 2:
            raise DataError(
                f"`{self.label}` has only one level, {factor.labels[0]!r}, in the rows that are "
                "fitted, so it has no effect to estimate. Remove it from the formula."
            )
        is_plain = self.order is None and self.reference is None
        levels = factor.levels if is_plain else self._arranged(factor)
        return replace(self, inputs=(node,), levels=levels).with_coding(self.coding)

    def with_coding(self, coding: Any) -> Categorical:
        """The same factor, whose levels are known, with any coding that `read_coding` gives."""
        if isinstance(coding, str):
            return self if coding == self.coding else replace(self, coding=coding)
        labels = self.like.labels
        if isinstance(coding, PatsyCoding) and coding.name == "Treatment":
            reference = labels[0] if coding.argument is None else coding.argument
            first = labels.index(level_named(self.label, reference, labels))
            levels = (self.levels[first], *self.levels[:first], *self.levels[first + 1 :])
            return replace(self, coding="treatment", levels=levels)
        return replace(self, coding=frozen_coding(self.label, coding, labels))

    def column(self, node: Node, table: ModelFrame) -> Column:
        """The values of its frozen input, which stand for the levels."""
        if isinstance(node, Name):
            return table.columns[node.name]
        if is_logical(node):
            return Factor(finite(node, table).astype(np.int64), (False, True)).without_unused()
        return finite(node, table)

    def codes(self, table: ModelFrame) -> Ints:
        """Each row's position among the levels."""
        column = self.column(self.inputs[0], table)
        if isinstance(column, Factor) and column.levels == self.levels:
            return column.codes
        return recode(self.label, column, self.like).codes

    def values(self, table: ModelFrame, dtype: DTypeLike) -> NDArray[Any]:
        """The indicators or contrasts of each row's level."""
        codes = self.codes(table)
        if self.coding not in ("treatment", INDICATORS):
            return self.contrasts.take(codes, axis=1)
        return np.equal(_indicated(self.coding, len(self.levels)), codes.astype(np.int16))

    def symbolic(self, convert: Callable[[Node], Any]) -> list[Any]:
        """A symbol for each design column, named as the column is."""
        return [convert(Name(self.label + suffix)) for suffix in self.suffixes]

    @cached_property
    def contrasts(self) -> Floats:
        """The contrast matrix, transposed: a row for each design column."""
        return contrast_rows(self.coding, len(self.levels))

    def _arranged(self, factor: Factor) -> tuple[Any, ...]:
        by_label = dict(zip(factor.labels, factor.levels, strict=True))
        labels = [label for label in dict.fromkeys(self.order or by_label) if label in by_label]
        if unlisted := [repr(label) for label in by_label if label not in labels]:
            raise DataError(
                f"`{self.label}` does not list the level {listing(unlisted)}. Add it to `levels`, "
                "or leave its rows out with `subset=`."
            )
        if isinstance(self.reference, float) and self.reference in range(1, len(labels) + 1):
            first = labels[int(self.reference) - 1]
        else:
            reference = labels[0] if self.reference is None else label_of(self.reference)
            first = level_named(self.label, reference, labels)
        return tuple(by_label[label] for label in dict.fromkeys([first, *labels]))


@lru_cache(maxsize=64)
def _indicated(coding: str, count: int) -> NDArray[np.int16]:
    """A column with the code of each level that has an indicator."""
    # Short integers, which `MAX_LEVELS` allows, are compared more quickly.
    return np.arange(1 if coding == "treatment" else 0, count, dtype=np.int16)[:, None]


def learn_input(node: Node, table: ModelFrame) -> tuple[Node, Floats]:
    """Freeze an expression, and give its values, which must be finite."""
    frozen = freeze(node, table)
    return frozen, finite(frozen, table)


def is_logical(node: Node) -> bool:
    """Whether an expression is true or false, and so a factor."""
    return isinstance(node, Call) and node.function in LOGICAL


def row_products(parts: Sequence[Variable], table: ModelFrame, dtype: DTypeLike) -> NDArray[Any]:
    """All products of a design column from each variable. The first varies fastest."""
    values = parts[0].values(table, dtype)
    for part in parts[1:]:
        product = part.values(table, dtype)[:, None] * values
        values = product.reshape(len(product) * len(values), len(table))
    return values


def _check_level_count(label: str, factor: Factor) -> None:
    if len(factor.levels) > MAX_LEVELS:
        raise DataError(
            f"`{label}` has {len(factor.levels):,} levels, and the limit is {MAX_LEVELS:,}. If it "
            "names the rows, leave it out of the formula; if it holds amounts, make it numeric."
        )
