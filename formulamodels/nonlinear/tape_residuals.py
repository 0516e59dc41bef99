"""The residuals of a formula that is compiled to a tape: whole fits run in the compiled loop."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.autodiff.instructions import Tape
from formulamodels.autodiff.tape import Program, finer
from formulamodels.nonlinear.driver import kernels
from formulamodels.nonlinear.kernels.layout import (
    PARAMETER,
    PATTERN_BINS,
    PROGRESS,
    REGISTER_LENGTH,
    Settings,
)
from formulamodels.nonlinear.pilot import PilotedResiduals
from formulamodels.nonlinear.residuals import PIECE, LMResult, LMResults, in_pieces, one_span

_CACHE_LINE = 64  # bytes

# For cutting a batch into pieces of like work.
_ROWS_OF_OVERHEAD = 32  # a job's own steps take about as long as so many rows
_TYPICAL_ITERATIONS = 10
_TYPICAL_INSTRUCTIONS = 16


@dataclass(eq=False, kw_only=True)
class TapeResiduals(PilotedResiduals):
    """The `Residuals` of a tape."""

    tape: Tape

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

    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        registers = _registers(threading.get_ident(), self.tape.registers)
        kernels().evaluate(self.tape[:], self.data, spans, points, out, registers)

    def _r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        registers = _registers(threading.get_ident(), self.tape.registers)
        kernels().qr_update(self.tape[:], self.data, spans, points, out, registers)

    def _minimise_directly(self, start: Floats, settings: Settings) -> LMResult:
        size, width = self.data.shape[1], len(start)
        points, progress = start[None].copy(), np.empty(1, PROGRESS)
        cov_factors = np.empty((1, width, width))
        jobs = (one_span(size), points, self.bounds[None], settings[:])
        room = _room(
            threading.get_ident(), self.tape.registers, self.tape.linear, width, size, settings
        )
        kernels().minimise(self.tape[:], self.data, *jobs, progress, cov_factors, room)
        return LMResult(points[0], cov_factors[0], progress[0])

    def minimise_batch(
        self,
        starts: Floats,
        settings: Settings,
        spans: Ints | None = None,
        bounds: Floats | None = None,
        label: str | None = None,
    ) -> LMResults:
        """Iterate from each row of `starts` in the compiled loop, on threads."""
        if not self.is_plain:
            return super().minimise_batch(starts, settings, spans, bounds, label)
        count, width = starts.shape
        points, progress = np.array(starts, order="C"), np.zeros(count, PROGRESS)
        cov_factors = np.full((count, 0, 0) if settings.ftol else (count, width, width), np.nan)
        all_spans = one_span(self.size) if spans is None else spans
        all_bounds = self.bounds[None] if bounds is None else bounds

        def minimise(part: slice) -> None:
            own_spans = all_spans if len(all_spans) == 1 else all_spans[part]
            own_bounds = all_bounds if len(all_bounds) == 1 else all_bounds[part]
            longest = 0 if settings.ftol else int((own_spans[:, 1] - own_spans[:, 0]).max())
            jobs = (own_spans, points[part], own_bounds, settings[:])
            results = (progress[part], cov_factors[part])
            room = _room(
                threading.get_ident(), self.tape.registers, self.linear, width, longest, settings
            )
            kernels().minimise(self.tape[:], self.data, *jobs, *results, room)

        rows = _ROWS_OF_OVERHEAD + self.size // max(len(all_spans), 1)
        iterations = min(1 + settings.max_iter, _TYPICAL_ITERATIONS)
        work = rows * iterations * (1 + self.cost // _TYPICAL_INSTRUCTIONS)
        in_pieces(minimise, count, PIECE // work, label)
        return LMResults(points, cov_factors, progress)


@functools.lru_cache(maxsize=16)
def _room(
    thread: int, registers: int, linear: int, width: int, rows: int, settings: Settings
) -> tuple[Any, ...]:
    """The arrays in which a thread runs the compiled loop. Only full fits keep their residuals.

    They are used again, since making them takes half as long as a small fit's iterations.
    """
    linear = linear if settings.varpro else 0
    return (
        np.empty((2, width), PARAMETER),
        _registers(thread, registers),
        np.empty((3 * width + 4, width + 1)),
        np.empty((2 * linear + 3, linear + 1)),
        np.empty(PATTERN_BINS),
        np.empty(0 if settings.ftol else rows),
    )


@functools.lru_cache(maxsize=16)
def _registers(thread: int, count: int) -> Floats:
    """A thread's registers. They begin on a cache line, which makes the tape a fifth quicker."""
    size = count * REGISTER_LENGTH
    memory = np.empty(size + _CACHE_LINE // 8)
    first = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[first : first + size].reshape(count, REGISTER_LENGTH)


@functools.lru_cache(maxsize=256)
def finer_tape(program: Program) -> Tape | None:
    """The tape with a much finer rule for its integrals, or None if it has none."""
    return finer(program.tape)
