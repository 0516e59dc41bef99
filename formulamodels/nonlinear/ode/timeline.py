"""Put each experiment's covariates, knots, jumps and doses in the order of time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import DataError
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.tree import Call, Name, Node
from formulamodels.nonlinear.ode.equations import TIME, Equations, line_of
from formulamodels.nonlinear.ode.experiments import Experiments, Record
from formulamodels.nonlinear.ode.kernels.layout import EVENT, Timeline
from formulamodels.nonlinear.ode.tape import Compiled, dose_routine
from formulamodels.parallel import with_progress

MAX_JUMPS = 100_000  # of a staircase in one experiment
_GRID = 4096  # times at which a staircase is first looked at: a shorter pulse may be missed
_CROWDED = 8  # with a jump in one interval of so many, it is looked at more closely
_SPLITS = np.linspace(0, 1, 33)  # of an interval with a jump
_ROUNDS = 8  # of splitting, which leave a jump's time exact to rounding


class _Events:
    """Collects events. Those up to an experiment's origin, but for doses, come before all time."""

    def __init__(self, compiled: Compiled, origins: Floats) -> None:
        self.registers, self.origins = compiled.registers, origins
        self.parts: list[Any] = [np.empty(0, EVENT)]
        self.experiments: list[Ints] = [np.empty(0, np.int64)]

    def add(self, record: Record, names: list[Name], routine: int = 0) -> None:
        """Set the named registers at each of the record's times, and then run any routine."""
        events = np.zeros((len(record.times), len(names)), EVENT)
        is_early = record.times <= self.origins[record.experiments]
        times = record.times if routine else np.where(is_early, -np.inf, record.times)
        events["time"], events["value"] = times[:, None], record.values.T
        events["register"] = [self.registers[name.name] for name in names]
        events["follows"] = bool(routine)
        events["routine"][:, -1] = routine
        self.parts.append(events.ravel())
        self.experiments.append(record.experiments.repeat(len(names)))

    def in_order(self) -> Timeline:
        events = np.concatenate(self.parts, dtype=EVENT, casting="no")
        experiments = np.concatenate(self.experiments)
        order = np.lexsort([events["time"], experiments])  # stable, so that doses stay last
        firsts = np.searchsorted(experiments[order], np.arange(len(self.origins) + 1))
        return Timeline(self.origins, firsts, events.take(order))


def build_timeline(
    compiled: Compiled,
    experiments: Experiments,
    covariates: Floats,
    origins: Floats,
    end: float,
) -> Timeline:
    """The events up to the time `end`. `covariates` has a row for each of the equations' own."""
    equations = compiled.equations
    events, numbers = _Events(compiled, origins), np.arange(experiments.count)
    if names := list(equations.covariates.values()):
        events.add(Record(numbers, origins, covariates), names)
    signals = {}
    for node, name in equations.signals.items():
        signals[name] = _lines(node, experiments, origins)
        events.add(signals[name], list(line_of(name)))
    each = numbers.tolist() if equations.staircases else []
    for number in with_progress(each, len(each), "finding jumps"):
        given = {name.name: row[number] for name, row in zip(names, covariates, strict=True)}
        own = {name: record.of(numbers[[number]]) for name, record in signals.items()}
        for name, times, values in _staircases(equations, given, own, origins[number], end):
            events.add(Record(np.full(len(times), number), times, values[None]), [name])
    for place, (state, _, inputs) in enumerate(equations.doses):
        record = experiments.records[tuple(inputs)]
        if (is_early := record.times < origins[record.experiments]).any():
            time, number = record.times[is_early][0], record.experiments[is_early][0]
            raise DataError(
                f"`{equations.states[state].name}` gets a dose at the time {time:g}"
                f"{experiments.describe(number)}, before the initial time {origins[number]:g}."
            )
        events.add(record, list(inputs.values()), dose_routine(place))
    return events.in_order()


def _lines(signal: Node, experiments: Experiments, origins: Floats) -> Record:
    """A signal's level, slope and time at each knot. `linear` is level beyond its ends."""
    assert isinstance(signal, Call)
    numbers, times, (levels,) = experiments.records[signal.arguments]
    name = signal.arguments[0].place
    is_repeat = (numbers[1:] == numbers[:-1]) & (times[1:] == times[:-1])
    if (conflicts := is_repeat & (levels[1:] != levels[:-1])).any():
        row = conflicts.argmax()
        raise DataError(
            f"`{name}` has different values at the time {times[row]:g}"
            f"{experiments.describe(numbers[row])}. An input needs one value for each time."
        )
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    begins = np.full(experiments.count, np.inf)
    begins[numbers[firsts]] = times[firsts] if signal.function == "previous" else -np.inf
    if (begins > origins).any():
        number = int((begins > origins).argmax())
        raise DataError(
            f"`{name}` has no value at the initial time {origins[number]:g}"
            f"{experiments.describe(number)}. Add a row that gives it."
        )
    slopes = np.zeros(len(times))
    if signal.function == "linear":
        is_inner = (numbers[1:] == numbers[:-1]) & ~is_repeat
        np.divide(np.diff(levels), np.diff(times), out=slopes[:-1], where=is_inner)
    # Each first knot is given twice: the first time before all others, and with no slope.
    rows = np.sort(np.concatenate([firsts, np.arange(len(times))]))
    lines, moments = np.array([levels, slopes, times])[:, rows], times[rows]
    copies = firsts + np.arange(len(firsts))
    lines[1, copies], moments[copies] = 0.0, -np.inf
    return Record(numbers[rows], moments, lines)


def _staircases(
    equations: Equations,
    covariates: dict[str, float],
    signals: dict[Name, Record],
    origin: float,
    end: float,
) -> Iterator[tuple[Name, Floats, Floats]]:
    """Each staircase of one experiment, with the times from which it has each of its values."""

    def values_at(node: Node, times: Floats) -> Floats:
        values: dict[str, Any] = {TIME.name: times, **covariates}
        for signal, record in signals.items():
            lines = record.values[:, np.searchsorted(record.times, times, "right") - 1]
            values |= {name.name: row for name, row in zip(line_of(signal), lines, strict=True)}
        return np.broadcast_to(value_of(node, values), times.shape)

    knots = [record.times for record in signals.values()]
    grid = np.concatenate([np.linspace(origin, max(end, origin), _GRID), *knots])
    for node, name in equations.staircases.items():
        grid = np.unique(grid[grid >= origin])
        lows, highs = _jumps(functools.partial(values_at, node), grid, node)
        while len(lows) * _CROWDED > len(grid):
            grid = np.union1d(grid, np.linspace(origin, grid[-1], 4 * _CROWDED * len(lows)))
            lows, highs = _jumps(functools.partial(values_at, node), grid, node)
        times = np.concatenate([grid[:1], highs])
        yield name, times, values_at(node, times)
        grid = np.concatenate([grid, lows, highs])  # a pulse often begins where a period does


def _jumps(function: Callable[[Floats], Floats], grid: Floats, node: Node) -> tuple[Floats, Floats]:
    """The times just before and just after each jump, by splitting the intervals that have one."""
    times = grid[None]
    for _ in range(_ROUNDS + 1):
        values = np.nan_to_num(function(times), nan=math.inf)
        changes = values[:, 1:] != values[:, :-1]
        lows, highs = times[:, :-1][changes], times[:, 1:][changes]
        if len(lows) > MAX_JUMPS:
            raise node.place.error(f"This jumps more than {MAX_JUMPS:,} times in one experiment.")
        times = np.minimum(lows[:, None] + (highs - lows)[:, None] * _SPLITS, highs[:, None])
        times[:, -1] = highs
    return lows, highs
