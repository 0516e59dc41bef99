"""Contrast codings: how the levels of a factor become design columns.

R's four codings are named by a string, and computed here. patsy's codings and users' own matrices
are frozen as a `ContrastMatrix` once the levels are known, so prediction never needs patsy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.convert import library_of
from formulamodels.data.factor import label_of
from formulamodels.data.spelling import tidy
from formulamodels.errors import ArgumentError, DataError, check_choice, listing, suggestion

CONTRASTS = ("treatment", "sum", "helmert", "poly")
INDICATORS = "indicators"  # the coding with a column for every level
# patsy's codings, and the one argument that each takes.
PATSY_CODINGS = {
    "Treatment": "reference",
    "Sum": "omit",
    "Poly": "scores",
    "Helmert": None,
    "Diff": None,
}


class PatsyCoding(NamedTuple):
    """One of patsy's codings, by name and argument. Unlike patsy's objects, it can be pickled."""

    name: str
    argument: str | float | tuple[float, ...] | None = None


class ContrastMatrix(NamedTuple):
    """A row of `values` for each level, in the levels' order unless `levels` labels the rows."""

    values: tuple[tuple[float, ...], ...]
    suffixes: tuple[str, ...]
    levels: tuple[str, ...] | None = None

    def spans_all_levels(self) -> bool:
        """Whether, with an intercept, it gives each level its own mean with no column to spare."""
        square = np.column_stack([np.ones(len(self.values)), self.values])
        return bool(square.shape[1] == len(square) == np.linalg.matrix_rank(square))


def read_contrasts(contrasts: Any) -> dict[str, Any] | None:
    """Check the argument `contrasts=`, and give it in a form that can be copied and pickled."""
    if contrasts is None:
        return None
    if not isinstance(contrasts, Mapping):
        raise ArgumentError('`contrasts` is a dict from factor to coding, such as {"g": "sum"}.')
    return {name: read_coding(f"contrasts[{name!r}]", given) for name, given in contrasts.items()}


def read_coding(argument: str, given: Any) -> Any:
    """Read a coding's name, a patsy coding or its class, or a matrix."""
    if isinstance(given, PatsyCoding | ContrastMatrix):
        return given
    if isinstance(given, str):
        name = given.removeprefix("contr.")
        name = name.lower() if name in PATSY_CODINGS else name
        check_choice(argument, name, [*CONTRASTS, "diff"])
        return PatsyCoding("Diff") if name == "diff" else name
    if not hasattr(given, "code_without_intercept"):
        return _read_matrix(argument, given)
    coding = given() if isinstance(given, type) else given
    name = type(coding).__name__
    if library_of(coding) != "patsy":
        return coding  # the user's own class, written to patsy's protocol
    value: Any = getattr(coding, PATSY_CODINGS[name] or "", None)
    if np.ndim(value) == 1:
        return PatsyCoding(name, tuple(np.asarray(value, float).tolist()))
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return PatsyCoding(name, float(value))
    return PatsyCoding(name, None if value is None else label_of(value))


def _read_matrix(argument: str, given: Any) -> ContrastMatrix:
    suffixes, levels = None, None
    if hasattr(given, "column_suffixes"):  # patsy's ContrastMatrix
        given, suffixes = given.matrix, [suffix.strip("[]") for suffix in given.column_suffixes]
    elif isinstance(given, pd.DataFrame | pd.Series):
        given = pd.DataFrame(given)
        if not isinstance(given.columns, pd.RangeIndex):
            suffixes = list(map(str, given.columns))
        if not isinstance(given.index, pd.RangeIndex):
            levels = tuple(tidy(label_of(level)) for level in given.index)
    try:
        matrix = np.array(given, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or not matrix.size or not np.isfinite(matrix).all():
        raise ArgumentError(
            f"`{argument}` must be {', '.join(map(repr, CONTRASTS))}, a patsy coding, or a matrix "
            "of finite numbers with a row for each level."
        )
    matrix = matrix.reshape(len(matrix), -1)
    suffixes = suffixes or [str(j + 1) for j in range(matrix.shape[1])]
    return ContrastMatrix(tuple(map(tuple, matrix.tolist())), tuple(suffixes), levels)


def frozen_coding(factor: str, coding: Any, labels: Sequence[str]) -> str | ContrastMatrix:
    """Work out a coding for these levels. The result has its rows in their order."""
    if isinstance(coding, str):
        return coding
    if isinstance(coding, PatsyCoding):
        coding = _patsy_object(factor, coding, labels)
    if not isinstance(coding, ContrastMatrix):
        coding = _read_matrix(factor, coding.code_without_intercept(list(labels)))
    rows = coding.levels or labels
    if len(coding.values) != len(labels) or set(rows) != set(labels):
        has = listing(map(repr, coding.levels)) if coding.levels else len(coding.values)
        raise DataError(
            f"The contrast matrix of `{factor}` needs a row for each of the levels "
            f"{listing(map(repr, labels))}, but it has {has}."
        )
    by_label = dict(zip(rows, coding.values, strict=True))
    return ContrastMatrix(tuple(by_label[label] for label in labels), coding.suffixes)


def _patsy_object(factor: str, coding: PatsyCoding, labels: Sequence[str]) -> Any:
    import patsy

    kind, argument = getattr(patsy, coding.name), coding.argument
    if argument is None:
        return kind()
    if coding.name != "Poly":
        return kind(level_named(factor, argument, labels))
    scores = argument if isinstance(argument, tuple) else ()
    if not len(set(scores)) == len(scores) == len(labels) or not np.isfinite(scores).all():
        raise DataError(f"`{factor}` needs a different score for each of its {len(labels)} levels.")
    return kind(scores)


def level_named(factor: str, given: object, labels: Sequence[str]) -> str:
    """Find a level as patsy does: by its value, or else by its position, counting from 0."""
    label = tidy(label_of(given))
    if label in labels:
        return label
    if isinstance(given, float) and given in range(-len(labels), len(labels)):
        return labels[int(given)]
    raise DataError(
        f"`{factor}` has no level {label!r}.{suggestion(label, labels)} "
        f"Its levels are {listing(map(repr, labels))}."
    )


def column_suffixes(coding: str | ContrastMatrix, labels: Sequence[str]) -> Sequence[str]:
    """What follows the factor's name in the name of each column, as in R."""
    numbers = range(1, len(labels))
    match coding:
        case ContrastMatrix():
            return coding.suffixes
        case "poly":
            return [(".L", ".Q", ".C")[i - 1] if i <= 3 else f"^{i}" for i in numbers]
        case "sum" | "helmert":
            return list(map(str, numbers))
    return labels[1:] if coding == "treatment" else labels


def contrast_rows(coding: str | ContrastMatrix, count: int) -> Floats:
    """The contrast matrix of `count` levels, transposed: a row for each design column."""
    level, contrast = np.arange(count), np.arange(1, count)[:, None]
    match coding:
        case ContrastMatrix():
            return np.array(coding.values).T.copy()
        case "sum":
            return np.asarray(1.0 * (level == contrast - 1) - (level == count - 1))
        case "helmert":
            return np.asarray(1.0 * contrast * (level == contrast) - (level < contrast))
        case "poly":
            # The eigenvectors of a recurrence's matrix hold its polynomials' values (Golub and
            # Welsch 1969). These are the discrete Chebyshev polynomials.
            steps = level[1:] * np.sqrt((count**2 - level[1:] ** 2) / (4 * level[1:] ** 2 - 1))
            vectors = np.linalg.eigh(np.diag(steps, -1))[1]
            return np.asarray(vectors[1:] * np.sign(vectors[0]))
    return np.eye(count)[1:] if coding == "treatment" else np.eye(count)
