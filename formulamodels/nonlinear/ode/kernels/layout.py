"""What Python and the integrator pass to each other. This module alone here needs no Numba.

Every quantity is a row of `width` numbers: its value, and then its derivative by each parameter.
For the states these derivatives are the forward sensitivities. A width of 1 gives values alone.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints

# The routines that every system has. Those of its doses and of its responses follow.
SLOPES, SETUP = 0, 1
# The first rows of the data. The inputs of the responses follow.
EXPERIMENT, TIME, ROUTINE_NUMBER, FIRST_INPUT = range(4)
# The rows of `Workspace.vectors`. Each step method uses those from `SLOPE` on in its own way.
STATE, ERROR, WEIGHT, SLOPE = range(4)
_VECTORS = SLOPE + 10

# A straight-line program, as stretches of the tape's arrays.
ROUTINE = np.dtype(
    [
        ("code", np.uint64),
        ("values_end", np.uint64),  # the code from here on is for derivatives alone
        ("code_end", np.uint64),
        ("outputs", np.uint64),
        ("outputs_end", np.uint64),
        ("partials", np.uint64),
        ("partials_end", np.uint64),
        ("target", np.uint64),  # the state that a dose is added to
    ]
)
# `detail` is the row of a NumPy or SciPy function among the `addresses`.
INSTRUCTION = np.dtype([(field, np.uint32) for field in ("op", "a", "b", "c", "result", "detail")])
# A nonzero derivative of an output by a source, whose row is zero outside `first` to `end`.
PARTIAL = np.dtype(
    [(field, np.uint32) for field in ("output", "source", "register", "first", "end")]
)
# At `time`, set a register to `value`, and then add a dose if `routine` is not zero.
EVENT = np.dtype(
    [
        ("time", np.float64),
        ("value", np.float64),
        ("register", np.int64),
        ("routine", np.int64),
        ("follows", np.int64),  # whether it comes after the observations at the same time
    ]
)
# Where a batch of integrations stands. It begins as zeros, but for the two settings.
CLOCK = np.dtype(
    [
        ("tolerance", np.float64),
        ("most_steps", np.int64),  # in one experiment, beside some for each stop
        ("job", np.int64),
        ("rows_done", np.int64),  # of this job
        ("rss", np.float64),  # of those rows
        ("time", np.float64),
        ("step", np.float64),  # the size to try next, or 0 at the start
        ("last_step", np.float64),  # Radau's, or 0 if its stages cannot be extrapolated
        ("largest", np.float64),  # of all the states so far
        ("origin", np.float64),
        ("negligible", np.float64),  # the share of `largest` below which errors are absolute
        ("event", np.int64),  # the next one
        ("has_slope", np.int64),  # whether the row `SLOPE` is up to date
        ("stiffness", np.int64),  # how many recent steps were limited by stability
        ("steps_left", np.int64),
        ("steps", np.int64),  # taken in all, as a measure of work
        ("pause_at", np.int64),  # that many steps
        ("status", np.int64),
    ]
)


class Status(IntEnum):
    """How the integration of an experiment is going."""

    RUNNING = 0
    PAUSED = 1  # so that Python can show progress, and see Ctrl-C
    UNDEFINED = 2  # a slope is not finite, or no step is short enough
    EXHAUSTED = 3  # out of steps


class SystemTape(NamedTuple):
    """The routines of a system, which work on one number in each register.

    The first registers are the *sources*, which have derivatives: the states, the coefficients
    (the largest parts of the slopes that are constant in time), the times of the switches, and
    the parameters. `SETUP` gives all but the last of these. Then come the time, and for each
    switch whether it has happened. `first_input` is the register of a response's first input.
    """

    routines: Any
    code: Any
    outputs: Ints
    partials: Any
    constants: Floats  # the registers' first values
    addresses: Ints
    states: int
    coefficients: int
    switches: int
    sources: int
    first_input: int


class Timeline(NamedTuple):
    """Experiment i starts at `origins[i]`, and has `events[firsts[i] : firsts[i + 1]]`."""

    origins: Floats
    firsts: Ints
    events: Any


class Workspace(NamedTuple):
    """An integration's arrays. `sources` and each of `vectors` hold rows end to end."""

    registers: Floats
    sources: Floats
    vectors: Floats
    peaks: Floats  # each state's largest size so far
    reciprocals: Floats  # of the parameters' sizes, in the places that they have in a row
    width: int


class Factors(NamedTuple):
    """The LU factors of Radau's real and complex systems, and the complex right side."""

    real: Floats
    complex: Any
    pivots: Ints
    side: Any


def new_workspace(tape: SystemTape, width: int) -> tuple[Workspace, Factors]:
    """Make room for one integration at a time."""
    states, square = tape.states, (tape.states, tape.states)
    work = Workspace(
        tape.constants.copy(),
        np.zeros(tape.sources * width),
        np.empty((_VECTORS, states * width)),
        np.empty(states),
        np.empty(width),
        width,
    )
    pivots, side = np.empty((2, states), np.int64), np.empty(states * width, complex)
    return work, Factors(np.empty(square), np.empty(square, complex), pivots, side)
