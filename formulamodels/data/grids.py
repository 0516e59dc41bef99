"""Arrays of several dimensions, such as images and xarray Datasets, read as a row for each cell."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from formulamodels.data.convert import as_array, as_shaped, library_of
from formulamodels.errors import DataError, quoted

MAX_CELLS = 500_000_000  # a column of these takes 4 GB


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells of an array, of which the last axis varies fastest.

    A grid from xarray has the names of its `dimensions`, and the `dataset` itself.
    """

    shape: tuple[int, ...]
    dimensions: tuple[str, ...] = ()
    dataset: Any = None

    def __post_init__(self) -> None:
        if math.prod(self.shape) > MAX_CELLS:
            raise DataError(
                f"The data's grid has the shape {self.shape}, and the limit is {MAX_CELLS:,} "
                'cells. Select what the fit needs, as in data[["x", "y"]].'
            )

    def index(self) -> pd.Index[Any]:
        """Each cell's coordinates, by which `.unstack()` and `.to_xarray()` restore the shape."""
        if self.dataset is None:
            return pd.MultiIndex.from_product([range(size) for size in self.shape])
        index: pd.Index[Any] = self.dataset.coords.to_index(self.dimensions)
        return index

    def flatten(self, name: str, values: Any) -> Any:
        """A value for each cell, from an array on this grid or on some of its axes."""
        if self.dimensions and library_of(values) == "xarray":
            values = self._aligned(name, values)
        array = as_shaped(name, values)
        if array.ndim == 0:
            return array.repeat(math.prod(self.shape))
        if array.shape == self.shape:
            return array if array.ndim == 1 else array.reshape(-1)
        sizes = zip(array.shape, self.shape, strict=False)
        if array.ndim == len(self.shape) and all(own in (1, size) for own, size in sizes):
            for axis, size in enumerate(self.shape):  # unlike broadcasting, this keeps a mask
                array = array.repeat(size // array.shape[axis], axis)
            return array.reshape(-1)
        if array.size == math.prod(self.shape) == len(array):
            return as_array(name, array)
        raise DataError(
            f"`{name}` has the shape {array.shape}, but the data has {self.shape}. Give an axis "
            "as many dimensions as the data has, with np.meshgrid."
        )

    def column(self, position: int) -> Any:
        """The dataset's variable at this position."""
        name = list(self.dataset.variables)[position]
        return self.flatten(str(name), self.dataset[name])

    def check_spanned(self, positions: Iterable[int]) -> None:
        """Refuse variables that lack a dimension, since each of their values would count twice."""
        if self.dataset is None:
            return
        names = list(self.dataset.variables)
        used = [names[position] for position in positions]
        spanned = {dimension for name in used for dimension in self.dataset[name].dims}
        sizes = self.dataset.sizes
        lacking = [name for name in self.dimensions if name not in spanned and sizes[name] > 1]
        measured = [name for name in used if name in self.dataset.data_vars]
        if lacking and measured:
            raise DataError(
                f"Nothing in the formula varies along the Dataset's dimension {quoted(lacking)}, "
                f"so each value would be counted several times. Pass data[{measured}]."
            )

    def _aligned(self, name: str, values: Any) -> Any:
        """Match an xarray array to the grid by the names of its axes and by their coordinates."""
        if not set(values.dims) <= set(self.dimensions):
            raise DataError(f"`{name}` has a dimension that the data lacks: {values.dims}.")
        own = self.dataset.indexes
        for axis in values.dims:
            both_have_labels = axis in own and axis in values.indexes
            if both_have_labels and not own[axis].equals(values.indexes[axis]):
                raise DataError(f"`{name}` has other coordinates along `{axis}` than the data has.")
        return values.variable.set_dims(self.dimensions)


def dataset_grid(data: Any) -> Grid:
    """The grid of a copy of an xarray Dataset, with its axes as in the largest variable."""
    if not hasattr(data, "data_vars"):
        if getattr(data, "name", None) is None:
            raise DataError('A DataArray needs a name for the formula: use data.rename("y").')
        data = data.to_dataset()
    data = data.copy(deep=True)
    variables = sorted(data.variables.values(), key=lambda variable: -variable.ndim)
    dimensions = tuple(dict.fromkeys(name for variable in variables for name in variable.dims))
    if not dimensions:
        raise DataError("The Dataset has no dimension, and so no rows.")
    counted = {name: range(data.sizes[name]) for name in dimensions if name not in data.variables}
    shape = tuple(data.sizes[name] for name in dimensions)
    return Grid(shape, dimensions, data.assign_coords(counted))


def joined_dataset(arrays: Mapping[Any, Any]) -> Any:
    """Join xarray arrays, whose coordinates must be the same where they share a dimension."""
    import xarray

    try:
        aligned = xarray.align(*arrays.values(), join="exact")
        return xarray.Dataset(dict(zip(arrays, aligned, strict=True)))
    except ValueError as error:
        raise DataError(f"The arrays in `data` are not on one grid: {error}") from None
