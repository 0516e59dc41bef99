"""A nonlinear sum of squares, as the solver, the multistart and the profiles see it.

A kind of model, such as a tape or a differential equation, says how to evaluate itself. Weights,
groups, subsamples and minimisation are written here, once for all kinds.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from formulamodels.arrays import EPSILON, Floats, Ints
from formulamodels.nonlinear.driver import Batch, kernels
from formulamodels.nonlinear.driver import Watcher as Watcher
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.parallel import thread_count, thread_map, with_progress

# Past this, rounding error in the Jacobian is a fair part of what tells its columns apart.
MOST_INFLATION = 1e11
LARGE = 1 << 15  # rows from which one fit is worth several threads
FEW_ITERATIONS = 50  # a limit below this is the caller's choice, and no shortcut may get round it
PIECE = 1 << 19  # rows times jobs times iterations that a thread does at a go: some milliseconds
_BATCH_NUMBERS = 1 << 20  # the size of the R factors or residuals of a batch: 8 MB

_NO_STEPS = Settings(max_iter=0)


class LMResult(NamedTuple):
    """Where an iteration ended: the parameters, R⁻¹ there, and the `PROGRESS` record."""

    point: Floats
    cov_factor: Floats
    progress: Any

    @property
    def rss(self) -> float:
        """The sum of squares; infinite if the model was not defined at the start."""
        return float(self.progress["rss"])

    @property
    def converged(self) -> bool:
        """Whether this is an optimum at which the parameters can be told apart."""
        return bool(has_converged(self.progress))


class LMResults(NamedTuple):
    """Many `LMResult`s, stacked. Fits with an `ftol` have no `cov_factors`."""

    points: Floats
    cov_factors: Floats
    progress: Any

    def one(self, job: int) -> LMResult:
        """One of them."""
        return LMResult(self.points[job], self.cov_factors[job], self.progress[job])

    def put(self, jobs: int | Ints, results: LMResult | LMResults) -> None:
        """Replace one of them, or several."""
        for array, values in zip(self, results, strict=True):
            array[jobs] = values


def has_converged(progress: Any) -> Any:
    """`LMResult.converged`, for one record or an array of them."""
    return (progress["stop"] == Stop.CONVERGED.value) & (progress["inflation"] < MOST_INFLATION)


def allows_shortcuts(settings: Settings) -> bool:
    """Whether the caller wants just the optimum, and not the textbook's steps or only so many."""
    return not settings.halving and settings.max_iter >= FEW_ITERATIONS


class Cells(NamedTuple):
    """Runs of rows that share their parameters: `columns[i]` picks those of the run `spans[i]`."""

    spans: Ints
    columns: Ints


@dataclass(eq=False)
class Residuals(abc.ABC):
    """A model on its rows. A kind of model gives the abstract members.

    `data` has a column for each observation. Its rows are the model's inputs, the response, and
    the square roots of any weights. `bounds` is a row of lower and a row of upper ends, and a
    parameter is held by making them equal. With `cells`, runs of rows have different parameters.
    `r_factor_at` replaces the reduction of `data`, for rows that are correlated or not in memory.

    Vary it only with `replace`. It is not frozen because that would slow each small fit.
    """

    data: Floats
    bounds: Floats
    cells: Cells | None = None
    r_factor_at: Callable[[Floats], Floats] | None = None

    @property
    @abc.abstractmethod
    def inputs(self) -> int:
        """How many rows of `data` come before the response."""

    @property
    @abc.abstractmethod
    def linear(self) -> int:
        """How many of the first parameters enter the model linearly."""

    @property
    @abc.abstractmethod
    def cost(self) -> int:
        """About how many operations the value and derivatives in one row take."""

    @property
    def precision(self) -> float:
        """The relative error in the model's values. Smaller changes are taken for noise."""
        return EPSILON

    @property
    def least_gain(self) -> float:
        """The share of the sum of squares that the model's slopes are good enough to go after."""
        return self.precision

    @property
    def most_inflation(self) -> float:
        """The collinearity past which the errors of the derivatives could hide a redundancy."""
        return MOST_INFLATION

    @property
    def is_thread_safe(self) -> bool:
        """Whether `_r_factors` may run on several threads at once, and gains by it."""
        return False

    @property
    def favours_steepness(self) -> bool:
        """Whether a curve that swings wildly between the rows fits them whatever they are."""
        return False

    @abc.abstractmethod
    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        """Set the columns `spans[i]` of `out` to the model at `points[i]`, or NaN if undefined.

        Row 0 gets the values, and any further rows get the derivatives by the first parameters.
        """

    @abc.abstractmethod
    def _r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        """Set `out[i]` to the R factor of the weighted [J r] at `points[i]`, on the `spans[i]`.

        J has as many columns as there is room for. A kind of model may give up on a job whose sum
        of squares has passed `ceilings[i]`, and set `out[i, -1, -1]` to infinity.
        """

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.data.shape[1])

    @property
    def is_plain(self) -> bool:
        """Whether the rows are all in `data`, are independent, and share all the parameters."""
        return self.cells is None and self.r_factor_at is None

    @property
    def are_crossed(self) -> bool:
        """Whether some parameter belongs to several of the `cells`, but not to all."""
        if self.cells is None:
            return False
        columns = np.unique(self.cells.columns, axis=0)  # a long cell may have been cut in pieces
        own = columns[:, (columns != columns[0]).any(axis=0)]
        return len(np.unique(own)) < own.size

    def with_data(self, data: Floats, bounds: Floats | None = None) -> Self:
        """The same model on other rows, which are plain. Cells give their widest bounds."""
        if bounds is None and self.cells is not None:
            lower, upper = self.bounds[:, self.cells.columns]
            bounds = np.array([lower.min(axis=0), upper.max(axis=0)])
        bounds = self.bounds if bounds is None else bounds
        return replace(self, data=data, bounds=bounds, cells=None, r_factor_at=None)

    def for_search(self) -> Residuals:
        """The sum of squares on which to look for start values, if not this one."""
        return self

    def reduced_by(self, r_factor_at: Callable[[Floats], Floats]) -> Self:
        """The same, with the R factor at a point coming from elsewhere."""
        return replace(self, r_factor_at=r_factor_at)

    def holding(self, held: Any, point: Floats) -> Self:
        """The same, with the `held` parameters kept at their values in `point`."""
        bounds = self.bounds.copy()
        bounds[:, held] = point[held]
        return replace(self, bounds=bounds)

    def subsample(self, size: int) -> Self:
        """At most `size` plain rows, spread over all of them."""
        if self.size <= size:
            return self if self.is_plain else self.with_data(self.data)
        return self.with_data(self.data.take(_spread_rows(size, self.size), axis=1))

    def within(self, span: Ints) -> Self:
        """One run of rows, as plain rows."""
        return self.with_data(self.data[:, span[0] : span[1]].copy())

    def cell(self, place: int) -> Self:
        """The rows of one of the `cells`, as plain rows with their own parameters' bounds."""
        assert self.cells is not None
        spans, columns = self.cells
        data = self.data[:, slice(*spans[place])].copy()
        return self.with_data(data, self.bounds.take(columns[place], axis=1))

    def evaluate(self, point: Floats, outputs: int = 1) -> Floats:
        """A row of the model's values, and rows of derivatives up to `outputs` rows in all."""
        spans, columns = self.cells or _one_cell(self.size, len(point))
        out = np.empty((outputs, self.size))
        self._evaluate(point[columns], spans, out)
        return out

    def residuals(self, point: Floats) -> Floats:
        """The weighted residual in each row. The model need not be defined where weights are 0."""
        residuals: Floats = self.data[self.inputs] - self.evaluate(point)[0]
        if len(self.data) == self.inputs + 1:
            return residuals
        return np.where(self.data[-1] == 0, 0.0, self.data[-1] * residuals)

    def r_factor(self, point: Floats) -> Floats:
        """The R factor of [J r]. It does not depend on the number of threads."""
        if self.r_factor_at is not None:
            return self.r_factor_at(point)
        spans, columns = self.cells or _one_cell(self.size, len(point))
        if self.is_thread_safe and self.cells is None and self.size > LARGE:
            spans, columns = split_cells(Cells(spans, columns))
        count, width = len(spans), columns.shape[1] + 1
        points, r_factors = point[columns], np.empty((count, width, width))

        def reduce(jobs: slice) -> None:
            ceilings = np.full(len(spans[jobs]), np.inf)
            self._r_factors(points[jobs], spans[jobs], ceilings, r_factors[jobs])

        rows = min(max(LARGE, self.size // (2 * thread_count())), PIECE)
        each = math.ceil(rows * count / self.size) if self.is_thread_safe else count
        in_pieces(reduce, count, each)
        whole = np.zeros((len(point) + 1, len(point) + 1))
        kernels().merge(r_factors, columns, whole, np.zeros(len(whole)))
        return whole

    def evaluate_at(self, point: Floats) -> LMResult:
        """The sum of squares, covariance and signs of misfit at a point, with no iteration."""
        return self.minimise(point, _NO_STEPS)

    def evaluate_at_each(self, points: Floats, spans: Ints | None = None) -> LMResults:
        """`evaluate_at` for each row of `points`, as `minimise_batch` takes them."""
        return self.minimise_batch(points, _NO_STEPS, spans)

    def minimise(self, start: Floats, settings: Settings, watch: Watcher | None = None) -> LMResult:
        """Iterate from `start`. `watch` is told the sum of squares and point of each iteration."""
        jobs = (start[None], one_span(self.size), self.bounds[None])
        return self._iterate(*jobs, settings, watch).one(0)

    def minimise_batch(
        self,
        starts: Floats,
        settings: Settings,
        spans: Ints | None = None,
        bounds: Floats | None = None,
        label: str | None = None,
    ) -> LMResults:
        """Iterate from each row of `starts`. With a `label`, long work shows its progress.

        Each job may have its own `bounds`, and if the rows are plain its own span of them.
        """
        count, width = starts.shape
        spans = np.broadcast_to(one_span(self.size) if spans is None else spans, (count, 2)).copy()
        bounds = np.broadcast_to(self.bounds if bounds is None else bounds, (count, 2, width))
        longest = int(np.diff(spans).max(initial=0))
        each = max(_BATCH_NUMBERS // (4 * width**2 + longest), 1)
        parts = [slice(first, first + each) for first in range(0, max(count, 1), each)]
        results = [
            self._iterate(starts[part], spans[part], bounds[part].copy(), settings)
            for part in (parts if label is None else with_progress(parts, len(parts), label))
        ]
        return LMResults(*map(np.concatenate, zip(*results, strict=True)))

    def _iterate(
        self,
        starts: Floats,
        spans: Ints,
        bounds: Floats,
        settings: Settings,
        watch: Watcher | None = None,
    ) -> LMResults:
        batch = Batch(self.data, self.inputs, spans, starts, bounds, self.precision)
        batch.progress["least_gain"] = self.least_gain
        if self.is_plain:
            linear = self.linear if settings.varpro else 0
            cov_factors = batch.run(self._r_factors, settings, linear, watch)
            self._check(batch, settings)
        else:
            cov_factors = batch.run(self._whole_r_factors, settings, 0, watch)
            batch.progress["doubt"] = True  # nothing has looked at the residuals
        if self.most_inflation < MOST_INFLATION:
            inflation = batch.progress["inflation"]
            inflation[inflation > self.most_inflation] = np.inf
        return LMResults(batch.points, cov_factors, batch.progress)

    def _minimise_by_passes(
        self, start: Floats, settings: Settings, watch: Watcher | None
    ) -> LMResult:
        """Iterate with one call of `r_factor` for each turn, and no check of the residuals."""
        # The response's size is needed only roughly, so a long one is measured on a sample.
        sample = self.subsample(LARGE // 8) if self.size > LARGE else self
        jobs = (one_span(sample.size), start[None], self.bounds[None])
        batch = Batch(sample.data, self.inputs, *jobs, self.precision)
        batch.progress["least_gain"] = self.least_gain
        batch.progress["response_norm"] *= math.sqrt(self.size / sample.size)
        cov_factors = batch.run(self._whole_r_factors, settings, 0, watch)
        return LMResult(batch.points[0], cov_factors[0], batch.progress[0])

    def _whole_r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        for job, point in enumerate(points):
            out[job] = self.r_factor(point.copy())

    def _check(self, batch: Batch, settings: Settings) -> None:
        """Look for signs of a poor fit. Only full fits have their residuals looked at."""
        spans = batch.spans
        longest = 0 if settings.ftol else int((spans[:, 1] - spans[:, 0]).max(initial=0))
        residuals = np.zeros((len(spans), longest))
        for job, point in enumerate(batch.points if longest else ()):
            rows = self if longest == self.size and len(spans) == 1 else self.within(spans[job])
            residuals[job, : rows.size] = rows.residuals(point)
        batch.check(self.linear, residuals)


def split_cells(cells: Cells) -> Cells:
    """Cut long runs of rows into pieces for threads."""
    counts = np.maximum(1, -((cells.spans[:, 0] - cells.spans[:, 1]) // LARGE))
    spans, columns = cells.spans.repeat(counts, axis=0), cells.columns.repeat(counts, axis=0)
    spans[:, 0] += LARGE * (np.arange(len(spans)) - np.repeat(counts.cumsum() - counts, counts))
    spans[:, 1] = np.minimum(spans[:, 0] + LARGE, spans[:, 1])
    return Cells(spans, columns)


@functools.lru_cache(maxsize=64)
def one_span(size: int) -> Ints:
    """The spans of one job that has all the rows."""
    return np.array([[0, size]])


@functools.lru_cache(maxsize=64)
def _one_cell(size: int, width: int) -> Cells:
    return Cells(one_span(size), np.arange(width)[None])


@functools.lru_cache(maxsize=8)
def _spread_rows(count: int, size: int) -> Ints:
    """A random row from each of `count` stretches: a regular grid could alias a cycle."""
    edges = np.linspace(0, size, count + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def in_pieces(
    work: Callable[[slice], None], jobs: int, each: int, label: str | None = None
) -> None:
    """Share out `jobs` among threads, `each` at a time."""
    each = max(each, 1)
    for _ in thread_map(work, [slice(job, job + each) for job in range(0, jobs, each)], label):
        pass
