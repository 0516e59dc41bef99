"""Passes over a Dask frame, and the refusal of whatever would need its rows in one place."""

from __future__ import annotations

import copy
import functools
import pickle
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from formulamodels.arrays import quiet
from formulamodels.data.header import read_header
from formulamodels.errors import DataError

FAN_IN = 8  # results that one task merges, as in Dask's own reductions
IN_MEMORY = "Use a table that fits in memory, such as `data.sample(frac=0.01).compute()`."


def is_dask(data: object) -> bool:
    """Whether this is a Dask collection. Dask's own test also accepts xarray's and pint's."""
    return type(data).__module__.startswith("dask")


def refusal(subject: str, advice: str = IN_MEMORY) -> DataError:
    """The refusal of something that would need all the rows of a Dask frame in one place."""
    return DataError(
        f"On a Dask frame, {subject} is not available: it cannot be done exactly in a few passes, "
        f"and the rows are never collected. {advice}"
    )


def sealed(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function for the workers, so that the arrays it holds arrive as ordinary ones.

    Dask leaves them inside its message, where they may be read-only or out of alignment, and
    SciPy's splines and our kernels take neither.
    """
    return _Sealed(quiet(step))


class _Sealed:
    def __init__(self, step: Callable[..., Any] | bytes) -> None:
        self.step = pickle.loads(step) if isinstance(step, bytes) else step

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.step(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _Sealed, (cloudpickle.dumps(self.step, protocol=4),)


def only(frame: Any, names: Collection[str]) -> Any:
    """The named columns alone, so that Dask reads no others."""
    labels = list(frame.columns)
    header = read_header(labels)
    wanted = {header.find(name) for name in names}
    kept = [j for j, name in enumerate(header.names) if j in wanted or name in names]
    if is_dask(frame) and set(map(type, labels)) != {str}:  # Dask's optimiser needs text labels
        return frame.map_partitions(_take_columns, kept, meta=_take_columns(frame._meta, kept))
    return frame[[labels[j] for j in kept]]


def _take_columns(part: Any, positions: list[int]) -> Any:
    return part.iloc[:, positions]


def can_be_matched(frame: Any, values: Any) -> bool:
    """Whether Dask can pair rows. Failing that it shuffles by labels, which may not be unique."""
    from dask.dataframe import Series
    from dask.dataframe.dask_expr._expr import are_co_aligned

    if not isinstance(values, Series) or (frame.known_divisions and values.known_divisions):
        return True
    return bool(are_co_aligned(frame.expr, values.expr))


def map_partitions(frame: Any, names: Iterable[str], work: Callable[[Any], Any]) -> Any:
    """`work` on the named columns of each partition, when it is computed.

    It is tried at once on no rows, which refuses bad arguments and gives the result's form.
    """
    frame = only(frame, set(names))
    return frame.map_partitions(sealed(work), meta=work(frame._meta), enforce_metadata=False)


def map_reduce(frame: Any, step: Callable[[Any, int], Any]) -> Any:
    """One pass: the `merged` results of `step(partition, its number)`.

    The tree of merges is fixed, so the result does not depend on the workers or their fate.
    """
    from dask import delayed

    shared, run, merge = delayed(sealed(step), traverse=False), delayed(_run), delayed(_merge_all)
    level = [run(shared, part, number) for number, part in enumerate(frame.to_delayed())]
    while len(level) > 1:
        level = [merge(*level[first : first + FAN_IN]) for first in range(0, len(level), FAN_IN)]
    return copy.deepcopy(level[0].compute())  # out of the message, as `sealed` explains


def with_one_set_of_categories(frame: Any) -> Any:
    """Give all partitions the categories that `compute` would, so that a shuffle keeps them."""
    names = [name for name in frame._meta.select_dtypes("category") if not frame[name].cat.known]
    if not names:
        return frame
    header = concatenated(map_reduce(frame[names], lambda part, _: [part.iloc[:0].copy()]))
    return frame.assign(**{n: frame[n].cat.set_categories(header[n].cat.categories) for n in names})


def _run(step: Callable[[Any, int], Any], part: Any, number: int) -> Any:
    return step(part, number)


@quiet
def _merge_all(*results: Any) -> Any:
    return functools.reduce(merged, results)


def merged(first: Any, second: Any) -> Any:
    """`first + second`, item by item for tuples and dicts. None stands for no rows."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: merged(first.get(key), second.get(key)) for key in first | second}
    return tuple(map(merged, first, second)) if isinstance(first, tuple) else first + second


def concatenated(parts: Sequence[Any]) -> Any:
    """Join pandas frames as Dask's `compute` does, which unites their categories."""
    from dask.dataframe.dispatch import concat

    return concat(list(parts), uniform=True)
