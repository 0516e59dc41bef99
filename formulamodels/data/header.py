"""The names of a table's columns, and the ways in which a formula may spell them."""

from __future__ import annotations

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.data.spelling import loosely, tidy

REPEATED = -1  # the position of a name that two columns have
COMPLEX_PARTS = {"Re(": np.real, "Im(": np.imag}  # `Re(z)` names a part of the column `z`


@dataclass(frozen=True, eq=False)
class Header:
    """The `names` of the columns in order, and the position that each exact spelling stands for.

    A name is tidied, so `" dose"` is `dose`, unless that would give two columns one name.
    """

    names: tuple[str, ...]
    positions: dict[str, int]

    def find(self, name: str) -> int | None:
        """The position of the column with this name, or of the only one that differs in case."""
        position = self.positions.get(name)
        if position is None and name[:3] in COMPLEX_PARTS and name.endswith(")"):
            return self.find(name[3:-1])
        return self._loose_positions.get(loosely(name)) if position is None else position

    @functools.cached_property
    def _loose_positions(self) -> dict[str, int]:
        keys = list(map(loosely, self.names))
        counts = Counter(keys)
        return {key: position for position, key in enumerate(keys) if counts[key] == 1}


def read_header(labels: Sequence[Any]) -> Header:
    """Read the labels of a table's columns, which need not be text."""
    if set(map(type, labels)) != {str}:
        labels = list(map(_as_text, labels))
    return _read_header(tuple(labels))


def _as_text(label: Any) -> str:
    """Join the levels of a label in a MultiIndex: `("y", "mean")` is `y_mean`."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


@functools.lru_cache(maxsize=32)
def _read_header(labels: tuple[str, ...]) -> Header:
    positions = dict(zip(labels, itertools.count()))
    are_tidy = "".join(labels).isascii() and tuple(map(str.strip, labels)) == labels
    if are_tidy and len(positions) == len(labels):  # the usual case, ten times quicker
        return Header(labels, positions)
    counts = Counter(map(tidy, set(labels)))
    names, positions = [], {}
    for position, label in enumerate(labels):
        name = tidy(label)
        if counts[name] == 1:
            spellings = [name, label, unicodedata.normalize("NFD", name)]
        else:
            spellings = [label]
        names.append(spellings[0])
        positions |= dict.fromkeys(spellings, REPEATED if label in positions else position)
    return Header(tuple(names), positions)
