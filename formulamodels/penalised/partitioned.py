"""The rows of a penalised fit, where they lie in partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.partitions import is_dask, map_reduce, merged, refusal
from formulamodels.data.reader import header_of, with_series
from formulamodels.linalg.moments import Moments, Root, Rows
from formulamodels.linalg.qr import RFactor, qr_update
from formulamodels.linear.model import design_of
from formulamodels.linear.partitioned import read_linear
from formulamodels.linear.reduction import design_rows
from formulamodels.penalised import ridge
from formulamodels.penalised.arguments import (
    check_several,
    check_squares,
    dealt_folds,
    given_folds,
    is_count,
)
from formulamodels.penalised.cross_validation import (
    SMALLEST_GROUP,
    Curve,
    Folds,
    folds_of_moments,
)
from formulamodels.penalised.reduction import Layout, Reduced, reduce_moments, reduce_root
from formulamodels.penalised.spectrum import (
    Spectrum,
    spectrum_of_columns,
    spectrum_of_products,
)
from formulamodels.problem import Problem, row_slices
from formulamodels.rows import PartitionedRows

MAX_FOLD_CELLS = 2**25  # each partition sends a cross-product for each fold: 256 MB at the most
_EXACT_SHARE = 1e-5  # moments keep ten digits of a sum of squares that is this share of its parts


def _blocks(problem: Problem, scale: float = 1.0) -> Iterator[Rows]:
    """Yield `[X y]` in the rows that have weight, a block at a time."""
    design = design_of(problem)
    for rows in row_slices(len(problem.table), design.width + 1):
        block = Rows(design_rows(design, problem, rows).T)
        if problem.errors.weights is not None:
            weights = problem.errors.weights[rows] * scale
            block = Rows(block.columns, weights).take(weights > 0)
        yield block


def _moments_of(problem: Problem) -> Moments:
    moments: Moments = reduce(merged, (rows.moments(overwrite=True) for rows in _blocks(problem)))
    return moments


@dataclass(frozen=True)
class PartitionedObservations:
    """`Observations` that are read in passes. `moments` have the user's own weights.

    `folds` is a column's name, or a count and a seed.
    """

    rows: PartitionedRows
    moments: Moments
    folds: str | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        moments = self._rescaled(self.moments)
        squares = moments.products.diagonal() + moments.weight * moments.mean**2
        check_squares(self.rows, squares, lambda column: squares[column] or moments.mean[column])

    def __len__(self) -> int:
        return self.rows.nobs

    @property
    def _scale(self) -> float:
        return len(self) / self.moments.weight

    def _rescaled(self, moments: Moments) -> Moments:
        return Moments(moments.weight * self._scale, moments.mean, moments.products * self._scale)

    def _map_reduce(self, step: Callable[[Rows], Any]) -> Any:
        scale = self._scale
        return self.rows.reduce(lambda part: reduce(merged, map(step, _blocks(part, scale))))

    def reduced(self, layout: Layout) -> Reduced:
        """The problem as a Gram matrix."""
        return reduce_moments(self._rescaled(self.moments), layout)

    def spectrum(self, layout: Layout) -> Spectrum:
        """Ridge's decomposition, with a pass for the triangle if the moments lose digits."""
        sizes, mean = (len(layout.penalised), len(self)), self.moments.mean
        if (spectrum := spectrum_of_products(self.reduced(layout), *sizes)) is not None:
            return spectrum

        def r_factor(rows: Rows) -> RFactor:
            centred = (rows.columns - mean[:, None]) * np.sqrt(rows.each_weight)
            return RFactor(qr_update([centred.T], len(mean)))

        root = Root(len(self), mean, self._map_reduce(r_factor).values.T)
        return spectrum_of_columns(reduce_root(root, layout), *sizes)

    def leave_one_out(self, spectrum: Spectrum, lams: Floats) -> Curve:
        """One pass."""
        sums = self._map_reduce(lambda rows: ridge.leave_one_out_total(spectrum, rows, lams))
        return ridge.curve_of_sums(lams, sums)

    def split(self, layout: Layout) -> Folds:
        """One pass, for each fold's moments."""
        local, folds, size = self.rows.portable().local, self.folds, len(self)
        firsts, width = np.cumsum([0, *self.rows.tally.counts]), len(self.moments.mean)
        assert folds is not None

        def by_fold(part: Any, number: int) -> dict[Any, Moments] | None:
            if not (problem := local(part)).nobs:
                return None
            if isinstance(folds, str):
                labels, names = given_folds(problem, folds)
            else:
                labels = dealt_folds(size, *folds, range(*firsts[number : number + 2]))
                names = list(map(str, range(folds[0])))
            _check_folds(len(names), width, size)
            return _moments_by_fold(problem, labels, names)

        frame = self.rows.needed(folds) if isinstance(folds, str) else self.rows.needed()
        parts = map_reduce(frame, by_fold)
        _check_folds(len(parts), width, size)
        check_several(parts)
        return folds_of_moments([self._rescaled(part) for part in parts.values()], layout)

    def rss(self, coef: Floats) -> float:
        """The residual sum of squares, with a pass only if the fit is nearly exact."""
        contrast, (weight, mean, products) = np.append(-coef, 1), vars(self.moments).values()
        rss = contrast @ products @ contrast + weight * (contrast @ mean) ** 2
        if rss > _EXACT_SHARE * (contrast**2 @ products.diagonal()):
            return float(rss)
        total = self._map_reduce(lambda rows: (contrast @ rows.columns) ** 2 @ rows.each_weight)
        return float(total / self._scale)

    def total(self, centred: bool) -> float:
        """The sum of squares of the response less any offset, about its mean if `centred`."""
        moments = self.moments
        about_mean = float(moments.products[-1, -1])
        return about_mean if centred else about_mean + moments.weight * float(moments.mean[-1]) ** 2


def read_rows(formula: str, frame: Any, options: Mapping[str, Any]) -> PartitionedObservations:
    """Freeze the design and find its moments."""
    folds = options.get("folds", 0)
    if not isinstance(folds, str) and np.ndim(folds) and not is_dask(folds):
        raise refusal("`folds` as an array", "Give a count, a column's name or a Dask series.")
    rows, moments = read_linear(formula, frame, options, _moments_of)
    if "folds" not in options:
        return PartitionedObservations(rows, moments)
    frame, named = with_series(rows.frame, {"folds": folds})
    if is_count(folds := named["folds"], options["seed"], rows.nobs):
        return PartitionedObservations(rows, moments, (folds, options["seed"]))
    header_of(frame).array(folds)  # refuses a name that is no column
    return PartitionedObservations(replace(rows, frame=frame), moments, folds)


def _moments_by_fold(problem: Problem, labels: Ints, names: list[str]) -> dict[Any, Moments]:
    parts: dict[Any, Moments] = {}
    for rows in _blocks(problem):
        own, labels = labels[: len(rows)], labels[len(rows) :]
        present = np.flatnonzero(np.bincount(own))
        parts = merged(parts, {names[k]: rows.take(own == k).moments(True) for k in present})
    return parts


def _check_folds(count: int, width: int, size: int) -> None:
    if SMALLEST_GROUP * count > size or count * width**2 > MAX_FOLD_CELLS:
        raise refusal(f"`folds` with {count:,} folds of {size:,} rows", "Use fewer folds.")
