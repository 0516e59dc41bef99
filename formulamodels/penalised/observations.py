"""Read the rows of a penalised fit into the forms that its solvers take.

Tall data are summed into cross-products, a block at a time, whether they are in memory or in a Dask
frame. Wide data have more cross-products than values, so they stay as columns, in memory.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.factor import Factor
from formulamodels.data.partitions import merged, refusal
from formulamodels.errors import DataError
from formulamodels.linalg.blas import blas_map
from formulamodels.linalg.moments import Moments
from formulamodels.linalg.qr import RFactor, qr_update
from formulamodels.linear.model import design_of
from formulamodels.linear.reduction import design_rows
from formulamodels.penalised import ridge
from formulamodels.penalised.cross_validation import SMALLEST_FOLD, Curve, Folds
from formulamodels.penalised.data_matrix import Centred, DataMatrix, Path, mean_squared_errors
from formulamodels.penalised.folds import Folding, check_several
from formulamodels.penalised.reduction import Layout, Reduced, reduce_columns, reduce_moments
from formulamodels.penalised.spectrum import Spectrum, spectrum_of_columns, spectrum_of_products
from formulamodels.problem import Problem, block_height, row_slices
from formulamodels.rows import Rows

MAX_CELLS = 2**30  # of the wide design or of the cross-products: 8 GB
MAX_FOLD_CELLS = 2**25  # each partition sends cross-products for each fold: 256 MB
ALWAYS_TALL = 100  # columns: so few cross-products are cheap however few the rows
_EXACT_SHARE = 1e-5  # moments keep ten digits of a sum of squares that is this share of its parts
_SAFE_SQUARE = 1e200  # sums and products of such mean squares stay within the range of a float


@dataclass(frozen=True, eq=False)
class Observations(ABC):
    """The rows of a fit, with their `folding` if they are to be cross-validated."""

    rows: Rows
    layout: Layout
    folding: Folding | None

    def __len__(self) -> int:
        return self.rows.nobs

    @abstractmethod
    def reduced(self) -> Reduced:
        """The problem in the penalised coefficients."""

    @abstractmethod
    def folds(self) -> Folds:
        """The same, and that of each fold."""

    @abstractmethod
    def spectrum(self) -> Spectrum:
        """Ridge's decomposition."""

    @property
    @abstractmethod
    def _moments(self) -> Moments:
        """Moments whose last column is the response, less any offset."""

    def total(self) -> float:
        """The response's sum of squares: about its mean, if the model has an intercept."""
        moments = self._moments
        centre = 0.0 if design_of(self.rows).intercept else moments.mean[-1]
        return float(moments.products[-1, -1] + moments.weight * centre**2)

    def rss(self, coef: Floats) -> float:
        """The residual sum of squares."""
        contrast = np.append(-coef, 1)
        return float(self._sum(lambda block: (contrast @ block.columns) ** 2 @ block.each_weight))

    def leave_one_out(self, spectrum: Spectrum, lams: Floats) -> Curve:
        """Ridge's errors of prediction."""
        if spectrum.spans_rows:
            problem = self.rows.collect("leave-one-out")
            sums = ridge.sums_from_spectrum(spectrum, lams, problem.weights[problem.counted])
        else:
            sums = self._sum(ridge.sums_from_rows(spectrum, lams))
        return ridge.curve_of_sums(lams, sums)

    @cached_property
    def _labels(self) -> Factor:
        """The fold of each row, if the rows are in memory."""
        assert self.folding is not None
        return self.folding.labels(self.rows.collect("`folds`"), 0, len(self))

    def _folds_of_rows(self, whole: Reduced, split: Callable[[int], Any]) -> Folds:
        count = len(self._labels.levels)
        return Folds(whole, count, len(self) >= SMALLEST_FOLD * count, split)

    def _sum(self, step: Callable[[DataMatrix], Any]) -> Any:
        """One pass: the sum of `step` over all blocks of rows."""
        return self.rows.reduce(functools.partial(_sum_over_blocks, step))

    def _check_range(self, mean: Floats, variance: Floats) -> None:
        """Refuse a column of `[X y]` whose squares would overflow or underflow."""
        squares, design = variance + mean**2, design_of(self.rows)
        is_safe = (squares > 1 / _SAFE_SQUARE) & (squares < _SAFE_SQUARE)
        for column in np.flatnonzero(~is_safe & ((mean != 0) | (variance != 0))):
            name = f"`{design.names[column]}`" if column < design.width else "the response"
            raise DataError(f"The values of {name} are too large or small to square. Rescale them.")


@dataclass(frozen=True, eq=False)
class TallObservations(Observations):
    """Rows that are read as moments. A Dask frame's first pass has given the `known_moments`."""

    known_moments: Moments | None

    @cached_property
    def _moments(self) -> Moments:
        if self.known_moments is not None:
            moments = self.known_moments
        elif self._fold_moments is not None:
            moments = functools.reduce(operator.add, self._fold_moments)
        else:
            moments = self.rows.reduce(moments_of)
        self._check_range(moments.mean, moments.products.diagonal() / moments.weight)
        return moments

    @cached_property
    def _fold_moments(self) -> list[Moments] | None:
        """Each fold's moments, unless they would take more room than rows that are in memory."""
        if self.folding is None:
            return None
        size, width = len(self), len(self.layout.penalised) + 1
        if self.rows.held is not None:
            if len(self._labels.levels) * max(width, SMALLEST_FOLD) > size:
                return None
            return list(_moments_by_fold(self.rows.held, self._labels).values())

        def step(part: Problem, labels: Factor) -> dict[str, Moments]:
            _check_fold_count(len(labels.levels), width, size)
            return _moments_by_fold(part, labels)

        parts = list(self.folding.reduce(self.rows, step).values())
        _check_fold_count(len(parts), width, size)
        check_several(len(parts))
        return parts

    def reduced(self) -> Reduced:
        """The problem as a Gram matrix."""
        return reduce_moments(self._moments, self.layout)

    def folds(self) -> Folds:
        """Each fold's training moments are the total, less its own."""
        whole, parts, total = self.reduced(), self._fold_moments, self._moments
        if parts is not None:
            return folds_of_moments(whole, total, parts, self.layout)
        matrix, labels = _whole_matrix(self.rows), self._labels

        def split(fold: int) -> tuple[Reduced, DataMatrix]:
            held_out = matrix.take(labels.codes == fold)
            return reduce_moments(total.without(held_out.moments()), self.layout), held_out

        return self._folds_of_rows(whole, split)

    def spectrum(self) -> Spectrum:
        """From the moments, or by a pass for the R factor if they have lost too many digits."""
        if (spectrum := spectrum_of_products(self.reduced(), len(self))) is not None:
            return spectrum
        mean = self._moments.mean

        def r_factor(block: DataMatrix) -> RFactor:
            centred = (block.columns - mean[:, None]) * np.sqrt(block.each_weight)
            return RFactor(qr_update([centred.T], len(mean)))

        centred = Centred(self._moments.weight, mean, self._sum(r_factor).values.T)
        return spectrum_of_columns(reduce_columns(centred, self.layout), len(self))

    def rss(self, coef: Floats) -> float:
        """The residual sum of squares, with a pass only if the fit is nearly exact."""
        moments, path = self._moments, Path(np.arange(len(coef)), coef[None])
        rss = float(moments.weight * mean_squared_errors(moments, path)[0])
        parts = np.append(coef, 1) ** 2 @ moments.products.diagonal()
        return rss if rss > _EXACT_SHARE * parts else super().rss(coef)


class WideObservations(Observations):
    """Rows in memory that are fewer than their columns."""

    def reduced(self) -> Reduced:
        """The problem as columns."""
        return self._reduce(_whole_matrix(self.rows))

    def folds(self) -> Folds:
        """Each fold's training rows are reduced afresh."""
        matrix, labels = _whole_matrix(self.rows), self._labels

        def split(fold: int) -> tuple[Reduced, DataMatrix]:
            training = matrix.take(labels.codes != fold).centred(overwrite=True)
            return reduce_columns(training, self.layout), matrix.take(labels.codes == fold)

        return self._folds_of_rows(self._reduce(matrix, overwrite=False), split)

    def spectrum(self) -> Spectrum:
        """From the products of the rows, or from the columns if those lose too many digits."""
        reduced = self.reduced()
        return spectrum_of_products(reduced, len(self)) or spectrum_of_columns(reduced, len(self))

    @property
    def _moments(self) -> Moments:
        """The moments of the response alone."""
        problem = self.rows.collect("a wide fit")
        response = problem.response - design_of(problem).offset(problem.table)
        return DataMatrix(response[None], problem.errors.weights).moments()

    def _reduce(self, matrix: DataMatrix, overwrite: bool = True) -> Reduced:
        centred = matrix.centred(overwrite)
        self._check_range(centred.mean, centred.variance)
        return reduce_columns(centred, self.layout)


def observe(
    rows: Rows, layout: Layout, folding: Folding | None = None, moments: Moments | None = None
) -> Observations:
    """Choose the cheaper form for these rows."""
    size, width = rows.nobs, len(layout.penalised)
    if size < 2:
        raise DataError("A penalised fit needs at least two rows, and there is only one.")
    _check_cells(min(size, width), size, width)
    if rows.held is not None and width >= max(size, ALWAYS_TALL):
        return WideObservations(rows, layout, folding)
    return TallObservations(rows, layout, folding, moments)


def moments_of(part: Problem) -> Moments:
    """The moments of `[X y]` in one partition."""
    moments: Moments = _sum_over_blocks(lambda block: block.moments(overwrite=True), part)
    return moments


def folds_of_moments(whole: Reduced, total: Moments, parts: list[Moments], layout: Layout) -> Folds:
    """Folds that are known by their moments alone."""

    def split(fold: int) -> tuple[Reduced, Moments]:
        return reduce_moments(total.without(parts[fold]), layout), parts[fold]

    return Folds(whole, len(parts), True, split)


def _block(problem: Problem, rows: slice | Ints) -> DataMatrix:
    """`[X y]` in those of some rows that have weight."""
    columns, weights = design_rows(design_of(problem), problem, rows).T, problem.errors.weights
    if weights is None:
        return DataMatrix(columns)
    block = DataMatrix(columns, weights[rows])
    return block if block.each_weight.all() else block.take(block.each_weight > 0)


def _whole_matrix(rows: Rows) -> DataMatrix:
    problem = rows.collect("a wide fit")
    _check_cells(rows.nobs, rows.nobs, design_of(rows).width)
    return _block(problem, slice(0, len(problem.table)))


def _sum_over_blocks(step: Callable[[DataMatrix], Any], part: Problem) -> Any:
    def on_block(rows: slice) -> Any:
        block = _block(part, rows)
        return step(block) if len(block) else None

    slices = row_slices(len(part.table), design_of(part).width + 1)
    return functools.reduce(merged, blas_map(on_block, slices))


def _moments_by_fold(part: Problem, labels: Factor) -> dict[str, Moments]:
    """Take the rows in stretches that hold about a block of each fold, to stay in the cache."""
    positions, count = np.arange(len(part.table))[part.counted], len(labels.levels)
    stretch = count * block_height(design_of(part).width + 1)

    def summarise(piece: tuple[slice, int]) -> dict[str, Moments]:
        rows, fold = piece
        chosen = positions[rows][labels.codes[rows] == fold]
        return {labels.labels[fold]: _block(part, chosen).moments(True)} if len(chosen) else {}

    stretches = [slice(first, first + stretch) for first in range(0, len(positions), stretch)]
    pieces = [(rows, fold) for rows in stretches for fold in range(count)]
    return functools.reduce(merged, blas_map(summarise, pieces))


def _check_cells(held: int, size: int, width: int) -> None:
    if held * width > MAX_CELLS:
        raise DataError(
            f"The design has {size:,} rows and {width:,} columns, and a penalised fit holds at "
            f"most {MAX_CELLS:,} cells. Use fewer terms or levels."
        )


def _check_fold_count(count: int, width: int, size: int) -> None:
    if SMALLEST_FOLD * count > size or count * width**2 > MAX_FOLD_CELLS:
        raise refusal(f"`folds` with {count:,} folds of {size:,} rows", "Use fewer folds.")
