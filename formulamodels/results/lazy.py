"""What any fit, made in memory or not, can do with a Dask frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from formulamodels.data.expressions import is_summary
from formulamodels.data.partitions import only, refusal, sealed
from formulamodels.errors import DataError
from formulamodels.formula.tree import names_in, walk
from formulamodels.problem import Problem
from formulamodels.rows import (
    PartitionedProblem,
    Reader,
    header_of,
    rule_of,
    with_series,
)

if TYPE_CHECKING:
    from formulamodels.results.fit import Fit

_ASPECTS = ("rows, perhaps because of missing values", "responses", "weights or correlations")


def mapped(frame: Any, names: Iterable[str], work: Callable[[Any], Any]) -> Any:
    """`work` on the named columns of each partition, when it is computed.

    It is tried at once on no rows, which refuses bad arguments and gives the result's form.
    """
    frame = only(frame, set(names))
    return frame.map_partitions(sealed(work), meta=work(frame._meta), enforce_metadata=False)


def spread_over(reader: Reader, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`work` on the rows of a partition that were fitted, with NaN in the others."""

    def spread(part: Any) -> Any:
        kept = reader.table(part)[0].positions
        return work(part.take(kept)).set_axis(kept).reindex(range(len(part))).set_axis(part.index)

    return spread


def with_row_options(frame: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any], list[str]]:
    """Check `predict`'s `weights` and `sd` against a frame, and give the columns that they read."""
    frame, options = with_series(frame, options)
    rules = {name: rule_of(name, options.get(name), header_of(frame)) for name in ("weights", "sd")}
    for name, rule in rules.items():
        if rule is not None and any(map(is_summary, walk(rule))):
            raise refusal(f"a column summary in `predict`'s `{name}`", "Write its value there.")
    return frame, options, list(names_in(*rules.values()))


def predict_lazily(fit: Fit, frame: Any, **options: Any) -> Any:
    """A Dask series or frame of predictions."""
    frame, options, names = with_row_options(frame, options)
    problem, portable = fit._problem, fit._portable()
    if options["interval"] == "prediction" or options["back_transform"]:
        names += problem.table.columns  # the left side and the errors' size may read any of them
    names += problem.model.variables
    return mapped(frame, names, lambda part: portable.predict(part, **options))  # type: ignore[attr-defined]


def checked_in_partitions(first: Problem, second: Problem, aspects: int) -> bool:
    """If either is on a Dask frame, refuse problems that differ in the first few `_ASPECTS`."""
    if not any(isinstance(problem, PartitionedProblem) for problem in (first, second)):
        return False
    one, other = (
        p.map_reduce(_marks) if isinstance(p, PartitionedProblem) else _marks(p)
        for p in (first, second)
    )
    for place in np.flatnonzero(one != other):
        if place < aspects:
            raise DataError(f"The fits have different {_ASPECTS[place]}. Fit both with the same.")
    return True


def _marks(problem: Problem) -> Any:
    """Sums of hashes of the rows' labels: alone, with their responses, and with their weights."""
    table, own = problem.table, problem.weights
    index = table.source.index[table.positions[own > 0]]
    own = (
        own
        * (-1 if problem.errors.known_sd else 1)
        * (1 if problem.errors.is_independent else np.nan)
    )
    # Single precision passes over the rounding in which column summaries may differ.
    columns: list[Any] = [
        pd.Series(x[own != 0], index, np.float32) for x in (problem.response, own)
    ]
    return np.array([pd.util.hash_pandas_object(x).to_numpy().sum() for x in (index, *columns)])
