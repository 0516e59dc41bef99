"""Orthogonal distance regression, which allows for errors in the predictors.

It minimises the sum over rows of w·(y - f(x + δ, θ))² + Σ w_x·δ², over the parameters θ and a shift
δ of each uncertain predictor in each row (Boggs, Byrd and Schnabel, 1987, "A stable and efficient
algorithm for nonlinear orthogonal distance regression"). Their ODRPACK steps in θ and δ together.
We solve for each row's δ at each θ, and take the signed distance that is left as its residual. That
is an ordinary least-squares problem in θ, so bounds, groups and profiles work as they always do.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.autodiff.instructions import Tape
from formulamodels.autodiff.tape import compile_model
from formulamodels.errors import ArgumentError, FormulaError, quoted
from formulamodels.formula.tree import Call, Name, Node, substitute
from formulamodels.native.loader import load_kernels
from formulamodels.nonlinear.kernels.layout import (
    PARAMETER,
    PATTERN_BINS,
    PROGRESS,
    REGISTER_LENGTH,
    Settings,
)
from formulamodels.nonlinear.orthogonal.kernels.layout import ROW, SHIFT
from formulamodels.nonlinear.pilot import PilotedResiduals
from formulamodels.nonlinear.residuals import Cells, LMResult, Residuals, one_span
from formulamodels.nonlinear.roles import Roles

_LEAST_GAIN = 1e-11  # the slopes have about eight digits, as the shifts do
_TURNS = 6  # how often a row usually runs the tape


class ShiftedProgram(NamedTuple):
    """A right side that is also differentiated by some columns.

    `places` has those columns' inputs, the outputs that are the derivatives by them, and the
    outputs that are the derivatives by the parameters.
    """

    tape: Tape
    inputs: tuple[Node, ...]
    places: tuple[Ints, Ints, Ints]


@functools.lru_cache(maxsize=64)
def compile_shifted(
    frozen: Roles, parameters: tuple[str, ...], columns: tuple[str, ...]
) -> ShiftedProgram:
    """Add a parameter that stays zero to each of the `columns`, and compile."""
    shifts = [f"`shift {name}" for name in columns]  # no user's name can hold a backtick
    sums = {x: Call("+", (Name(x), Name(shift))) for x, shift in zip(columns, shifts, strict=True)}
    try:
        program = compile_model(substitute(frozen.right, sums), [*shifts, *parameters])
    except FormulaError:
        raise ArgumentError(
            f"To allow for errors in {quoted(columns)} the model needs a slope there, so the "
            "formula cannot round such a column or use it as a label."
        ) from None
    inputs = np.array([program.inputs.index(Name(name)) for name in columns])
    slopes, outputs = (
        np.array([1 + program.parameters.index(name) for name in names])
        for names in (shifts, parameters)
    )
    return ShiftedProgram(program.tape, program.inputs, (inputs, slopes, outputs))


@dataclass(eq=False, kw_only=True)
class OrthogonalResiduals(PilotedResiduals):
    """The signed distances from the rows to the curve.

    The rows of `data` are the inputs of the `ordinary` residuals, then those of the `program`, then
    a ratio of SDs for each uncertain predictor, and then the response and its weights.
    """

    ordinary: Residuals
    program: ShiftedProgram

    @property
    def inputs(self) -> int:
        """How many rows of `data` come before the response."""
        return self.ordinary.inputs + self.program.tape.inputs + len(self.program.places[0])

    @property
    def linear(self) -> int:
        """None: the distances are not linear in any parameter that changes the slope."""
        return 0

    @property
    def cost(self) -> int:
        """About how many operations the value and derivatives in one row take."""
        return _TURNS * len(self.program.tape.code)

    @property
    def least_gain(self) -> float:
        """The share of the sum of squares that the model's slopes are good enough to go after."""
        return _LEAST_GAIN

    @property
    def favours_steepness(self) -> bool:
        """A curve that swings fast enough is near to every row."""
        return True

    def for_search(self) -> Residuals:
        """The ordinary sum of squares, which is cheaper and does not favour steep curves."""
        rows = [*range(self.ordinary.inputs), *range(self.inputs, len(self.data))]
        return replace(self.ordinary, data=self.data[rows], bounds=self.bounds, cells=self.cells)

    def nearest(self, point: Floats) -> Floats:
        """Rows of the uncertain predictors at the curve's nearest points, and two more rows.

        Those are the factors by which the predictors' errors lower the square roots of the weights,
        and the signed distances before weighting.
        """
        spans, columns = self.cells or Cells(one_span(self.size), np.arange(len(point))[None])
        out = np.empty((len(self.program.places[0]) + 2, self.size))
        _kernels().evaluate(*self._jobs(spans), point[columns], out[-1:], out[:-1], self._room())
        out[-1] = self.data[self.inputs] - out[-1]
        return out

    def _evaluate(self, points: Floats, spans: Ints, out: Floats) -> None:
        _kernels().evaluate(*self._jobs(spans), points, out, out[:0], self._room())

    def _r_factors(self, points: Floats, spans: Ints, ceilings: Floats, out: Floats) -> None:
        _kernels().qr_update(*self._jobs(spans), points, out, self._room())

    def _minimise_directly(self, start: Floats, settings: Settings) -> LMResult:
        size, width = self.size, len(start)
        points, progress, cov_factor = (
            start[None].copy(),
            np.empty(1, PROGRESS),
            np.empty((width, width)),
        )
        solver = (
            np.empty(width, PARAMETER),
            np.empty((3 * width + 4, width + 1)),
            np.empty(PATTERN_BINS),
            np.empty(0 if settings.ftol else size),
        )
        job = (*self._jobs(one_span(size)), points, self.bounds, settings[:], _LEAST_GAIN)
        _kernels().minimise(*job, progress, cov_factor, self._room(), solver)
        return LMResult(points[0], cov_factor, progress[0])

    def _jobs(self, spans: Ints) -> tuple[Any, ...]:
        return self.program.tape[:], self.program.places, self.data[self.ordinary.inputs :], spans

    def _room(self) -> tuple[Any, ...]:
        """The arrays that the kernels work in."""
        tape, (columns, _, outputs) = self.program.tape, self.program.places
        return (
            np.zeros(len(columns) + len(outputs)),
            np.empty((tape.inputs, REGISTER_LENGTH)),
            np.empty((tape.registers, REGISTER_LENGTH)),
            np.empty((len(outputs) + 2, REGISTER_LENGTH)),
            np.empty(REGISTER_LENGTH, ROW),
            np.empty((REGISTER_LENGTH, len(columns)), SHIFT),
        )


def _kernels() -> Any:
    return load_kernels("formulamodels.nonlinear.orthogonal.kernels.entries")
