"""Choose the rows of a fit, and their weights, from `subset=`, `weights=` and `sd=`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import FEW_NUMBERS, Bools, Floats
from formulamodels.data.convert import as_array, convert
from formulamodels.data.expressions import columns_of, evaluate, freeze, with_complex_parts
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame, present, read_model_frame
from formulamodels.data.source import Source
from formulamodels.data.subset import Verdicts, checked_verdicts, verdicts
from formulamodels.errors import DataError, quoted
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.system import Functions, own_functions
from formulamodels.formula.tree import Name, Node, Number, names_in

# A column's name, an expression of columns, an array, or a Series that is matched by index.
PerRow: TypeAlias = str | ArrayLike
_SAFE_SIZE = 1e100  # the square of such a number, or of its inverse, is well within a float's range


@dataclass(frozen=True, slots=True)
class Weights:
    """Inverse variances, one for each row of a table.

    With `known_sd` they are exact, and otherwise only up to a common factor. `rule` is the frozen
    expression that the user gave (for the SD, with `known_sd`), from which new rows get theirs.
    """

    values: Floats
    known_sd: bool = False
    rule: Node | None = None


@dataclass(slots=True, eq=False)
class Sample:
    """The rows of a fit. `missing` counts those left out for a missing value."""

    table: ModelFrame
    weights: Weights | None = None
    missing: int = 0


def read_sample(
    source: Source,
    names: Iterable[str],
    subset: PerRow | None = None,
    weights: PerRow | None = None,
    sd: PerRow | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Sample:
    """Read the named columns in the rows that are chosen and complete, with their weights."""
    if source.grid is not None:
        names = list(names)
        source.grid.check_spanned(map(source.position, names))
    wanted, asked = None, len(source.index)
    if subset is not None:
        chosen = subset_verdicts(source, subset, functions)
        wanted = chosen if chosen.dtype == bool else chosen == 1
        asked = int(np.count_nonzero(chosen))  # NaN counts, so an undecided row is missing
    if weights is None and sd is None:
        table, inverse_variances = read_model_frame(source, names, wanted), None
    else:
        table, inverse_variances = _read_weighted(source, names, wanted, weights, sd, functions)
    if not len(table):
        raise DataError(f"There are no rows left to fit: {_why_empty(table, wanted)}.")
    return Sample(table, inverse_variances, asked - len(table))


def row_expression(text: str, source: Source, functions: Mapping[str, Any] | None = None) -> Node:
    """Read a column's name, however odd, or else an expression of columns."""
    if source.find(text) is not None:
        return Name(text)
    constants = tuple(filter(source.positions.__contains__, NAMED_CONSTANTS))
    node, names = _expression(text, constants, own_functions(functions))
    return with_complex_parts(node, source.complex_columns(names))


@functools.lru_cache(maxsize=256)
def _expression(
    text: str, constants: tuple[str, ...], functions: Functions
) -> tuple[Node, tuple[str, ...]]:
    node = with_constants(expand(parse_expression(text), dict(functions)), constants)
    return node, tuple(names_in(node))


def row_values(argument: str, given: Any, source: Source) -> Any:
    """Line up an array, a Series or one number with the rows of the source."""
    index = source.index
    if isinstance(given, pd.Series) and not given.index.equals(index):
        if not (source.has_index and given.index.is_unique and index.isin(given.index).all()):
            fault = "its index lacks or repeats some rows' labels"
            raise DataError(
                f"`{argument}` is a Series, which is matched to the data by index, but "
                f"{fault if source.has_index else 'the data has no index'}. To match by position, "
                "pass `.to_numpy()`."
            )
        given = given.reindex(index)
    if not np.isscalar(given) and not hasattr(given, "__len__"):
        raise DataError(
            f"`{argument}` takes a column's name, an expression or an array here, not a "
            f"{type(given).__name__}."
        )
    if source.grid is not None:
        return source.grid.flatten(argument, given)
    values = as_array(argument, given)
    if np.isscalar(given):
        return values.repeat(len(index))
    if len(values) != len(index):
        raise DataError(f"`{argument}` has {len(values)} values, but there are {len(index)} rows.")
    return values


def checked_weights(values: Floats, known_sd: bool, table: ModelFrame) -> Floats:
    """Turn the values of `weights=` or `sd=` into inverse variances, if they can be."""
    inverse_variances = 1 / values**2 if known_sd else values
    if _are_plain(values):
        return inverse_variances
    faulty = ~np.isfinite(inverse_variances) | ~np.isfinite(values) | (values < 0)
    if known_sd:
        faulty |= inverse_variances == 0
    if faulty.any():
        rule = "`sd` must be positive" if known_sd else "`weights` must be zero or positive"
        raise DataError(
            f"{rule}, and finite, but not so in {table.rows_where(faulty)} "
            f"(the first is {values[faulty][0]:g})."
        )
    return inverse_variances


def _are_plain(values: Floats) -> bool:
    """Whether all are positive, and their squares far from overflow and underflow."""
    if len(values) <= FEW_NUMBERS:
        numbers = values.tolist()
        return bool(min(numbers, default=1) > 1 / _SAFE_SIZE and sum(numbers) < _SAFE_SIZE)
    return bool(values.min() > 1 / _SAFE_SIZE and values.max() < _SAFE_SIZE)


def _read_weighted(
    source: Source,
    names: Iterable[str],
    wanted: Bools | None,
    weights: Any,
    sd: Any,
    functions: Mapping[str, Any] | None,
) -> tuple[ModelFrame, Weights]:
    check_one_weighting(weights, sd)
    known_sd = sd is not None
    argument, given = ("sd", sd) if known_sd else ("weights", weights)
    rule: Node | None
    if isinstance(given, str):
        rule = row_expression(given, source, functions)
        table = read_model_frame(source, [*names, *columns_of(rule, source)], wanted)
        rule = freeze(rule, table) if len(table) else rule
        values = evaluate(rule, table) if len(table) else np.empty(0)
    else:
        values = as_numbers(argument, convert(argument, row_values(argument, given, source)))
        wanted = present(values) if wanted is None else wanted & present(values)
        table = read_model_frame(source, names, wanted)
        values = values if table.is_whole() else values[table.positions]
        rule = Number(float(values[0])) if np.isscalar(given) and len(values) else None
    if len(table) and not known_sd and values[0] == 0 and not values.any():
        raise DataError("There are no rows left to fit: all the weights are zero.")
    return table, Weights(checked_weights(values, known_sd, table), known_sd, rule)


def subset_verdicts(
    source: Source, subset: PerRow, functions: Mapping[str, Any] | None = None
) -> Verdicts:
    """Whether `subset=` chooses each row."""
    if isinstance(subset, str):
        return verdicts(row_expression(subset, source, functions), source, is_frozen=False)
    values = row_values("subset", subset, source)
    if type(values) is np.ndarray and values.dtype == bool:
        return values
    return checked_verdicts(as_numbers("subset", convert("subset", values)))


def check_one_weighting(weights: object, sd: object) -> None:
    """Refuse both `weights` and `sd`."""
    if weights is not None and sd is not None:
        raise DataError("Give `weights` (relative) or `sd` (known), but not both.")


def _why_empty(table: ModelFrame, wanted: Bools | None) -> str:
    if not len((source := table.source).index):
        return "the table is empty"
    if wanted is not None and not wanted.any():
        return "`subset` chooses none"
    gappy = [name for name in table.columns if not present(source.column(name)).all()]
    return f"each has a missing value in {quoted(gappy) or 'its weight'}"
