"""Columns of labels, and telling them from numbers that were read as text."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints
from formulamodels.data.spelling import loosely, tidy
from formulamodels.errors import DataError, listing

MAX_LEVELS = 10_000  # of a term: as many as least squares takes coefficients
EXACT_INTEGERS = 2.0**53  # from here on, floats skip whole numbers
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{4}.*|\d\d?:\d\d(:\d\d)?")
_SPELLINGS = {
    "a decimal comma or a thousands separator: read the file with `decimal=` or `thousands=`": (
        re.compile(r"[-+]?\d[\d,.'\u2019\s]*([eE][-+]?\d+)?")
    ),
    "a detection limit: decide on a value for such cells, or make them missing": (
        re.compile(r"[<>≤≥]=?\s*[-+]?[\d.,]+")
    ),
    "a unit or a sign that is not part of a number: remove it": (
        re.compile(r"[-+\u2212(]?[$€£¥]?\s*\d[\d.,\s]*[%$€£¥)]?")
    ),
}
_NUMBER_LIKE = re.compile("|".join(each.pattern for each in (_NUMBER, *_SPELLINGS.values())))


@dataclass(frozen=True)
class Factor:
    """Each row's position among the `levels`, or -1 where it is missing.

    A factor is `declared` if the user made it one. Otherwise it is text, which may be numbers that
    were misread. Text with very many levels stays `unsorted` until it is used as labels.
    """

    codes: Ints
    levels: tuple[Hashable, ...]
    declared: bool = True
    unsorted: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Factor:
        return Factor(self.codes[rows], self.levels, self.declared, self.unsorted)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The levels as R writes them in the names of coefficients."""
        return tuple(map(label_of, self.levels)) if self.declared else self.levels  # type: ignore[return-value]

    def without_unused(self) -> Factor:
        """Drop the levels that no row has. No row may be missing."""
        counts = np.bincount(self.codes, minlength=len(self.levels))
        if np.count_nonzero(counts) == len(counts):
            return self
        used = counts > 0
        levels = tuple(level for level, keep in zip(self.levels, used, strict=True) if keep)
        return Factor((np.cumsum(used) - 1)[self.codes], levels, self.declared, self.unsorted)


Column: TypeAlias = Floats | Factor


def label_of(level: object) -> str:
    """Write a level as R does: `TRUE`, and `4` for 4.0."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    return f"{level + 0.0:.15g}" if isinstance(level, float) else str(level)


def is_long_identifier(number: float) -> bool:
    """Whether a float may have lost its last digits. A round amount such as 1e18 has not."""
    return abs(number) >= EXACT_INTEGERS and number != float(f"{number:.15g}")


def as_factor(column: Column, name: str | None = None) -> Factor:
    """Declare a column a factor, as `factor(x)` does. Numbers become levels in rising order.

    A user's column, which has a `name`, is refused if rounding may have merged its levels.
    """
    if isinstance(column, Factor):
        column = _in_order(column)
        return Factor(column.codes, column.levels)
    codes, values = pd.factorize(column, sort=True)
    if name and any(map(is_long_identifier, values[np.abs(values) >= EXACT_INTEGERS])):
        raise DataError(
            f"`{name}` has numbers of 16 digits or more, which as floats cannot all be told apart. "
            'To use them as labels, make the column a categorical, with .astype("category").'
        )
    return Factor(codes, tuple(int(v) if v.is_integer() else v for v in values.tolist()))


def text_factor(codes: Ints, texts: Sequence[str], most: float = MAX_LEVELS) -> Factor:
    """Tidy text and sort it, ignoring case. Blank cells are missing.

    More than `most` levels are left unsorted, since they are most likely about to be refused.
    """
    tidied = list(map(tidy, texts))
    levels = list(filter(None, dict.fromkeys(tidied)))
    if len(levels) <= most:
        levels.sort(key=str.swapcase)  # as in R, lower case comes first in a tie
        levels.sort(key=str.casefold)
    return Factor(_recoded(codes, tidied, levels), tuple(levels), False, len(levels) > most)


def categorical_factor(codes: Ints, categories: list[Any]) -> Factor:
    """Keep the order of a categorical's levels, and tidy those that are text."""
    tidied = [tidy(level) if isinstance(level, str) else level for level in categories]
    if tidied == categories:
        return Factor(codes, tuple(categories))
    levels = list(dict.fromkeys(tidied))
    return Factor(_recoded(codes, tidied, levels), tuple(levels))


def _recoded(codes: Ints, old: Sequence[Hashable], new: Sequence[Hashable]) -> Ints:
    """Turn positions among the `old` levels into positions among the `new`, or into -1."""
    positions = {level: position for position, level in enumerate(new)}
    return np.array([*(positions.get(level, -1) for level in old), -1])[codes]


def _in_order(factor: Factor) -> Factor:
    return text_factor(factor.codes, factor.labels, math.inf) if factor.unsorted else factor


def recode(name: str, column: Column, like: Factor) -> Factor:
    """Code new rows by the levels of a fit, and refuse a level that it did not see."""
    factor = as_factor(column).without_unused()
    known = {label: code for code, label in enumerate(like.labels)}
    if unseen := [label for label in factor.labels if label not in known]:
        raise DataError(
            f"`{name}` has the level {listing(map(repr, unseen))}, which the fit did not see. "
            f"Its levels were {listing(map(repr, like.labels))}."
        )
    if factor.labels == like.labels:
        return Factor(factor.codes, like.levels, like.declared)
    codes = np.array([known[label] for label in factor.labels], dtype=np.int64)
    return Factor(codes[factor.codes], like.levels, like.declared)


def as_numbers(name: str, column: Column) -> Floats:
    """Read a column where only numbers make sense. Booleans and clean numerals convert."""
    if not isinstance(column, Factor):
        return column
    if all(isinstance(level, bool) for level in column.levels) or all_numerals(column):
        return np.array([*column.levels, np.nan], dtype=float)[column.codes]
    _refuse_misread_numbers(name, column)
    raise DataError(
        f"`{name}` holds labels ({listing(map(repr, column.labels), 4)}) where numbers are "
        f'needed. Convert it to numbers, or compare it: ({name} == "{column.labels[0]}").'
    )


def as_term(name: str, column: Column) -> Column:
    """Read a column where numbers or labels could stand, and refuse text that is ambiguous."""
    if not isinstance(column, Factor) or column.declared:
        return column
    if all_numerals(column):
        if not all(label.lstrip("+-").isdigit() for label in column.labels):
            return as_numbers(name, column)
        raise DataError(
            f"`{name}` holds whole numbers as text, such as {column.labels[0]!r}. If they are "
            'amounts, convert it with pd.to_numeric(..., errors="coerce"). If they are labels, '
            f'write factor({name}), or convert it with .astype("category").'
        )
    _refuse_misread_numbers(name, column)
    return as_groups(name, column)


def as_groups(name: str, column: Column, most: float = math.inf) -> Factor:
    """Read a column where only labels make sense, and refuse ones that look like slips.

    More than `most` levels are neither sorted nor checked, since the caller is to refuse them.
    """
    if not isinstance(column, Factor):
        return as_factor(column, name)
    if len(column.levels) > most:
        return column
    column = _in_order(column)
    if not column.declared and (alike := _look_alikes(column.labels)):
        raise DataError(
            f"`{name}` has levels that differ only in case, spaces, punctuation or look-alike "
            f"letters: {listing(map(ascii, alike))}. Make them the same, or keep them apart with a "
            f"categorical column or factor({name})."
        )
    return column


def _look_alikes(labels: Sequence[str]) -> list[str]:
    keys = [loosely(label).rstrip(".,;:") for label in labels]
    if len(set(keys)) == len(keys):
        return []
    counts = Counter(keys)
    return [label for label, key in zip(labels, keys, strict=True) if counts[key] > 1]


def all_numerals(factor: Factor) -> bool:
    """Whether this is text in which every cell is a number."""
    return not factor.declared and all(map(_NUMBER.fullmatch, factor.labels))


def _refuse_misread_numbers(name: str, factor: Factor) -> None:
    """Raise if half of the cells, or of the different cells, of a text column look like numbers."""
    if factor.declared:
        return
    cells = factor.labels
    if all(map(_DATE.fullmatch, cells)):
        raise date_error(name)
    if not any(matches := list(map(_NUMBER_LIKE.fullmatch, cells))):
        return
    numeric = np.array(list(map(bool, matches)))
    if max(numeric.mean(), numeric[factor.codes].mean()) < 0.5:
        return
    cell = next(cell for cell in cells if not _NUMBER.fullmatch(cell))
    cause = next(
        (cause for cause, pattern in _SPELLINGS.items() if pattern.fullmatch(cell)),
        "a mark for a missing value, or a note: read the file with `na_values=`",
    )
    raise DataError(
        f"`{name}` looks like numbers that were read as text, because of cells such as {cell!r}. "
        f"The likely cause is {cause}. If they are labels, write factor({name})."
    )


def date_error(name: str) -> DataError:
    """The refusal of a date or a duration, whose unit and origin only the user knows."""
    return DataError(
        f"`{name}` holds dates or durations. Make it elapsed time in a unit of your choice: with "
        f't = data["{name}"] (pd.to_datetime, if it is text), use (t - t.min()) / '
        "pd.Timedelta(days=1)."
    )
