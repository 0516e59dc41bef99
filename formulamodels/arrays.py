"""Names for the kinds of array that the layers pass to each other."""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)
FEW_NUMBERS = 100  # Python is through with these before a NumPy reduction has got started
_WORTH_A_LOOK = 1 << 15  # shorter vectors are copied sooner than their places are compared

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def lengths(vectors: Floats, axis: int = -1, scale: float = 1.0) -> Floats:
    """Euclidean lengths times `scale`, even where their squares would overflow."""
    if vectors.size <= FEW_NUMBERS and vectors.ndim == 2 and axis == -1:
        return np.array([scale * math.hypot(*vector) for vector in vectors.tolist()])
    result: Floats = scale * np.hypot.reduce(vectors, axis=axis, initial=0)
    return result


def ratio(numerator: float, denominator: float) -> float:
    """Divide, giving NaN where the statistic does not exist."""
    return numerator / denominator if denominator > 0 else math.nan


def as_matrix(rows: list[Floats]) -> Floats:
    """Vectors as the rows of a matrix, not to be changed. Long ones that are so already stay."""
    whole = rows[0].base if len(rows[0]) > _WORTH_A_LOOK else None
    if isinstance(whole, np.ndarray) and whole.ndim == 2 and whole.flags.carray:
        places = [[row.__array_interface__ for row in each] for each in (rows, whole)]
        if places[0] == places[1]:
            return whole
    return np.array(rows)


def quiet(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Silence NumPy's warnings: our code looks at its NaNs and says what they mean."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    return call
