"""Names for the kinds of array that the layers pass to each other."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def lengths(vectors: Floats, axis: int = -1) -> Floats:
    """Euclidean lengths, even where their squares would overflow."""
    result: Floats = np.hypot.reduce(vectors, axis=axis, initial=0)
    return result


def quiet(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Silence NumPy's warnings: our code looks at its NaNs and says what they mean."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    return call
