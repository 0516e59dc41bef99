"""Minimise a tape's sum of squares: in the compiled loop, or turn by turn over any fold."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.nonlinear.kernels.layout import PROGRESS, Settings, Stop, Tape
from formulamodels.parallel import thread_count, thread_map
from formulamodels.records import record

# Past this, rounding error in the Jacobian is a fair part of what tells its columns apart.
MOST_INFLATION = 1e11
LARGE = 1 << 15  # rows from which one fit is worth several threads
_PILOT_ROWS = 4096
_WORTH_A_PILOT = 50_000  # rows times instructions
FEW_ITERATIONS = 50  # a limit below this is the caller's, and is to be kept to
_PIECE = 1 << 19  # rows times jobs times iterations that a thread does at a go: some milliseconds

Watcher = Callable[[float, Floats], None]


@functools.cache
def _kernels() -> ModuleType:
    from formulamodels.nonlinear.kernels import entries

    return entries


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
    """Many `LMResult`s, stacked. Rough ones have no `cov_factors`."""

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


@record
class Residuals:
    """A sum of squares, as the kernels take it.

    The rows of `data` are the tape's inputs, the response and any roots of weights. `bounds` is a
    row of lower and a row of upper ends; a parameter is held by making them equal. A `r_factor_at`
    stands in for the kernel's own fold where the rows need more than weights.
    """

    tape: Tape
    data: Floats
    bounds: Floats
    cells: Cells | None = None
    r_factor_at: Callable[[Floats], Floats] | None = None

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.data.shape[1])

    @property
    def is_plain(self) -> bool:
        """Whether the compiled loop can minimise it: there are no `cells` or `r_factor_at`."""
        return self.cells is None and self.r_factor_at is None

    @property
    def inputs(self) -> int:
        """How many rows of `data` come before the response."""
        return self.tape.inputs

    @property
    def linear(self) -> int:
        """How many of the first parameters enter the model linearly."""
        return self.tape.linear

    @property
    def cost(self) -> int:
        """About how many operations the value and derivatives in one row take."""
        return len(self.tape.code)

    def with_data(self, data: Floats, bounds: Floats | None = None) -> Residuals:
        """The same model on other rows, which are independent and share all parameters."""
        return Residuals(self.tape, data, self.bounds if bounds is None else bounds)

    def reduced_by(self, r_factor_at: Callable[[Floats], Floats]) -> Residuals:
        """The same, with the R factor at a point coming from elsewhere."""
        return replace(self, r_factor_at=r_factor_at)

    def residuals(self, point: Floats) -> Floats:
        """The weighted residual in each row."""
        response, *sqrt_weights = self.data[self.inputs :]
        residuals: Floats = response - self.evaluate(point)[0]
        for factor in sqrt_weights:
            residuals = np.where(factor == 0, 0.0, factor * residuals)
        return residuals

    def evaluate_at(self, point: Floats) -> LMResult:
        """The sum of squares, covariance and signs of misfit at a point, with no step taken."""
        return self.minimise(point, Settings(0))

    def evaluate_at_each(self, points: Floats, spans: Ints | None = None) -> LMResults:
        """`evaluate_at` for each row of `points`, as `minimise_batch` takes them."""
        return self.minimise_batch(points, Settings(0), spans)

    def holding(self, held: Any, point: Floats) -> Residuals:
        """The same, with the `held` parameters kept at their values in `point`."""
        bounds = self.bounds.copy()
        bounds[:, held] = point[held]
        return replace(self, bounds=bounds)

    def subsample(self, size: int) -> Residuals:
        """A plain objective on at most `size` rows, spread over all of them."""
        data = self.data if self.size <= size else self.data.take(_spread(size, self.size), axis=1)
        return Residuals(self.tape, data, self.bounds)

    def within(self, span: Ints) -> Residuals:
        """A plain objective on one run of rows."""
        return Residuals(self.tape, self.data[:, span[0] : span[1]].copy(), self.bounds)

    def cell(self, place: int) -> Residuals:
        """A plain objective on the rows of one of the `cells`, with its own parameters' bounds."""
        assert self.cells is not None
        spans, columns = self.cells
        return replace(self.within(spans[place]), bounds=self.bounds.take(columns[place], axis=1))

    def evaluate(self, point: Floats, outputs: int = 1) -> Floats:
        """A row of the model's values, and rows of derivatives up to `outputs` rows in all."""
        spans, columns = self.cells or _one_cell(self.size, len(point))
        out = np.empty((outputs, self.size))
        _kernels().evaluate(self.tape, self.data, spans, point[columns], out)
        return out

    def r_factor(self, point: Floats) -> Floats:
        """The triangle of [J r]. Threads share the rows out in a way that they do not affect."""
        if self.r_factor_at is not None:
            return self.r_factor_at(point)
        spans, columns = self.cells or _one_cell(self.size, len(point))
        width = columns.shape[1] + 1
        r_factors, points = np.empty((len(spans), width, width)), point[columns]

        def qr_update(jobs: slice) -> None:
            _kernels().qr_update(self.tape, self.data, spans[jobs], points[jobs], r_factors[jobs])

        rows = min(max(LARGE, self.size // (2 * thread_count())), _PIECE)
        _share_out(qr_update, len(spans), math.ceil(rows * len(spans) / self.size))
        whole = np.zeros((len(point) + 1, len(point) + 1))
        _kernels().merge(r_factors, columns, whole)
        return whole

    def minimise(self, start: Floats, settings: Settings, watch: Watcher | None = None) -> LMResult:
        """Iterate from `start`. `watch` is told the sum of squares and point of each iteration."""
        size, is_plain = self.size, self.is_plain
        compiled = is_plain and size < LARGE and watch is None
        is_long = size > 1000 and size * len(self.tape.code) > _WORTH_A_PILOT
        doubt = not is_plain
        if is_plain and (is_long or not compiled):
            # A few rows get most of the way, so that few passes over all of them remain.
            few = self.subsample(min(size // 12 if compiled else size, _PILOT_ROWS))
            pilot = few._in_compiled_loop(start, settings)
            doubt = pilot.progress["doubt"]
            if pilot.converged and watch is None and allows_shortcuts(settings):
                start = pilot.point
        if compiled:
            result = self._in_compiled_loop(start, settings)
        else:
            response = self.data[self.tape.inputs :, :: max(1, size // _PILOT_ROWS)].prod(axis=0)
            norm = math.sqrt(np.mean(response**2) * size)
            result = _drive(self.r_factor, start, self.bounds, settings, norm, watch)
            doubt = doubt or not result.converged
        if doubt:
            result.progress["doubt"] = True
        return result

    def _in_compiled_loop(self, start: Floats, settings: Settings) -> LMResult:
        points, progress = start[None].copy(), np.empty(1, PROGRESS)
        cov_factors, spans = np.empty((1, len(start), len(start))), _one_span(self.data.shape[1])
        _kernels().minimise(
            self.tape[:],
            self.data,
            spans,
            points,
            self.bounds[None],
            settings[:],
            progress,
            cov_factors,
        )
        return LMResult(points[0], cov_factors[0], progress[0])

    def minimise_batch(
        self,
        starts: Floats,
        settings: Settings,
        spans: Ints | None = None,
        bounds: Floats | None = None,
        label: str | None = None,
    ) -> LMResults:
        """Iterate from each row of `starts` in the compiled loop, on threads.

        Each job may have its own span of rows, and its own bounds.
        """
        points, (jobs, width) = np.array(starts, order="C"), starts.shape
        progress = np.zeros(jobs, PROGRESS)
        cov_factors = np.full((jobs, 0, 0) if settings.ftol else (jobs, width, width), np.nan)
        each_span = _one_span(self.size) if spans is None else spans
        each_bounds = self.bounds[None] if bounds is None else bounds

        def minimise(part: slice) -> None:
            own = [each if len(each) == 1 else each[part] for each in (each_span, each_bounds)]
            results = (settings[:], progress[part], cov_factors[part])
            _kernels().minimise(self.tape[:], self.data, own[0], points[part], own[1], *results)

        rows = 32 + self.size // max(len(each_span), 1)
        work = rows * min(1 + settings.max_iter, 10) * (1 + len(self.tape.code) // 16)
        _share_out(minimise, jobs, _PIECE // work, label)
        return LMResults(points, cov_factors, progress)


def _drive(
    r_factor_at: Callable[[Floats], Floats],
    start: Floats,
    bounds: Floats,
    settings: Settings,
    response_norm: float,
    watch: Watcher | None = None,
) -> LMResult:
    """Iterate turn by turn, on whatever gives the triangle of [J r] at a point."""
    from formulamodels.nonlinear.kernels.damped_step import new_state
    from formulamodels.nonlinear.kernels.levenberg_marquardt import begin

    state, progress = new_state(len(start)), np.zeros(1, PROGRESS)
    parameters, own, cov_factor = state.parameters, progress[0], np.full((len(start),) * 2, np.nan)
    begin(parameters, own, start, bounds)
    own["response_norm"] = response_norm
    while own["stop"] == Stop.RUNNING:
        before, r_factor = own["iterations"], r_factor_at(parameters["trial"].copy())
        _kernels().advance(state, progress, settings, np.array(r_factor, order="C"), cov_factor)
        if watch is not None and own["iterations"] > before:
            watch(own["rss"], parameters["value"])
    return LMResult(parameters["value"].copy(), cov_factor, own)


def split_cells(cells: Cells) -> Cells:
    """Cut long runs of rows into pieces for threads."""
    counts = np.maximum(1, -((cells.spans[:, 0] - cells.spans[:, 1]) // LARGE))
    spans, columns = cells.spans.repeat(counts, axis=0), cells.columns.repeat(counts, axis=0)
    spans[:, 0] += LARGE * (np.arange(len(spans)) - np.repeat(counts.cumsum() - counts, counts))
    spans[:, 1] = np.minimum(spans[:, 0] + LARGE, spans[:, 1])
    return Cells(spans, columns)


@functools.lru_cache(maxsize=64)
def _one_span(size: int) -> Ints:
    return np.array([[0, size]])


@functools.lru_cache(maxsize=64)
def _one_cell(size: int, width: int) -> Cells:
    """All the rows with all the parameters, in pieces for threads."""
    return split_cells(Cells(_one_span(size), np.arange(width)[None]))


@functools.lru_cache(maxsize=8)
def _spread(count: int, size: int) -> Ints:
    """One row from each of `count` stretches, by seeded chance: a pattern could meet the data's."""
    edges = np.linspace(0, size, count + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _share_out(
    work: Callable[[slice], None], jobs: int, each: int, label: str | None = None
) -> None:
    each = max(each, 1)
    for _ in thread_map(work, [slice(job, job + each) for job in range(0, jobs, each)], label):
        pass
