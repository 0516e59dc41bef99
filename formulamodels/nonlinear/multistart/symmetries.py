"""Choose among fits with the same sum of squares: exchanged terms, signs and phases."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.multistart.search import Multistart

_MOST_PAIRED = 8  # curved parameters; of more, only those of one term are paired
_MOST_PAIRS = 64


class Symmetries:
    """The images of a fit that are just as good. `start` is NaN where the user gave no value."""

    def __init__(self, search: Multistart, start: Floats) -> None:
        self.search, self.structure, self.start = search, search.structure, start
        self.places = {name: place for place, name in enumerate(self.structure.parameters)}
        nonlinear = [] if search.is_too_large else self.structure.nonlinear
        self.nonlinear = [self.places[name] for name in nonlinear]
        self.pairs = [
            (self.places[first], self.places[second])
            for first, second in itertools.combinations(nonlinear, 2)
            if len(nonlinear) <= _MOST_PAIRED or self.structure.in_one_term(first, second)
        ][:_MOST_PAIRS]

    def preferred(self, point: Floats) -> Floats:
        """The tie nearest the start, or else the one that a person would write."""
        if not self.nonlinear:
            return point
        rank = functools.partial(self.rank, phases=self.phases(point))
        for _ in range(4 * len(self.nonlinear)):
            moves = [*self.reflections(point), *self.turns(point), *self.exchanges(point)]
            best = min([point, *self.tied(point, moves)], key=rank)
            if best is point:  # swaps are dear, and so wait for the other moves
                best = min([point, *self.tied(point, self.swaps(point), 12)], key=rank)
            if best is point:
                break
            point = best
        return point

    def others(self, point: Floats) -> Floats:
        """In rows, a few of the ties that one move gives."""
        moves = [*self.reflections(point), *self.exchanges(point)]
        images = [*self.tied(point, moves), *self.tied(point, self.swaps(point), 12)]
        return np.reshape(images[:4], (-1, len(point)))

    def alternative(self, point: Floats) -> Floats | None:
        """A tie that means something else: two parameters of one term have changed places."""
        names = self.structure.parameters
        for (i, j), swapped in zip(self.pairs, self.swaps(point), strict=True):
            if self.structure.in_one_term(names[i], names[j]):
                for image in self.tied(point, [swapped], 12):
                    if np.allclose(image[[j, i]], point[[i, j]], rtol=1e-3, atol=0):
                        return None if np.allclose(image, point, rtol=1e-3, atol=0) else image
        return None

    def astray(self, example: Floats, points: Floats) -> Bools:
        """Which points may have a tie nearer the start, if they have those of an `example`."""
        nonlinear, start = self.nonlinear, self.start
        found = np.zeros(len(points), bool)
        if not nonlinear:
            return found
        for place, half_turn in self.phases(example).items():
            found |= np.abs(points[:, place] - start[place]) > half_turn / 2
        # Moves made on the places themselves show what goes where, and with which sign.
        marks = np.arange(1.0, len(example) + 1)
        for move in [*self.reflections(marks), *self.exchanges(marks), *self.swaps(marks)]:
            order, signs = np.abs(move).astype(int) - 1, np.sign(move)
            apart = [
                np.abs(each - start)[:, nonlinear] / (np.abs(each) + np.abs(start))[:, nonlinear]
                for each in (points, points[:, order] * signs)
            ]
            nearer = np.nansum(apart[1] ** 2, axis=1) < np.nansum(apart[0] ** 2, axis=1)
            if (nearer & ~found).any() and self.tied(example, [example[order] * signs], 12):
                found |= nearer
        return found

    def tied(self, point: Floats, moves: list[Floats], iterations: int = 0) -> list[Floats]:
        """Those moves that fit as well as the point, once the linear parameters are solved for.

        With `iterations`, the curved parameters that a move leaves alone may make up for it too.
        """
        if not moves:
            return []
        objective, held = self.search.objective, None
        points = np.array([*moves, *[point] * (len(moves) if iterations else 1)])
        if iterations:
            moved = np.tile(points[: len(moves)] != point, (2, 1))
            held = np.where(moved[:, None], points[:, None], objective.bounds)
            held = np.clip(held, *objective.bounds)
        settings = Settings(iterations, varpro=True, ftol=1e-12)
        tried = objective.minimise_batch(points, settings, bounds=held)
        after, before = np.split(tried.progress["rss"], [len(moves)])
        same = np.abs(after - before) <= 1e-7 * before + self.search.floor
        return list(tried.points[: len(moves)][same])

    def reflections(self, point: Floats) -> Iterator[Floats]:
        """One sign changed, or two."""
        for places in [*([place] for place in self.nonlinear), *map(list, self.pairs)]:
            yield _with(point, places, -point[places])

    def swaps(self, point: Floats) -> list[Floats]:
        """Two parameters exchanged."""
        return [_with(point, [i, j], point[[j, i]]) for i, j in self.pairs]

    def exchanges(self, point: Floats) -> Iterator[Floats]:
        """Two components exchanged."""
        for first, second in itertools.combinations(self.structure.components, 2):
            if len(first) == len(second) and not set(first) & set(second):
                there = [self.places[name] for name in first + second]
                yield _with(point, there, point[np.roll(there, len(first))])

    def turns(self, point: Floats) -> Iterator[Floats]:
        """A phase moved by half turns, to near its start or zero."""
        for place, half_turn in self.phases(point).items():
            nearest = round((np.nan_to_num(self.start[place]) - point[place]) / half_turn)
            partners = [sum(pair) - place for pair in self.pairs if place in pair]
            for count in {nearest - 1, nearest, nearest + 1} - {0}:
                turned = _with(point, [place], point[place] + count * half_turn)
                yield turned
                yield from (_with(turned, [j], -turned[j]) for j in partners)

    def phases(self, point: Floats) -> dict[int, float]:
        """The parameters that shift an angle alike in all rows, and the change that adds pi."""
        found = {}
        for angle in self.structure.angles:
            for place in sorted(map(self.places.__getitem__, self.structure.parameters_in(angle))):
                nudge = abs(point[place]) or 1.0
                images = np.array([point, _with(point, [place], point[place] + nudge)])
                slopes = np.diff(self.search.at(angle, images), axis=0)[0] / nudge
                if np.ptp(slopes) < 1e-6 * abs(slopes[0]):
                    found[place] = float(np.pi / abs(slopes[0]))
        return found

    def rank(self, point: Floats, phases: dict[int, float]) -> tuple[float, ...]:
        """Least for the tie nearest the start; then for positive values and small phases.

        Last, components go from left to right, and from the largest rate to the smallest.
        """
        names, locations = self.structure.parameters, self.structure.locations
        shapes = [j for j in self.nonlinear if j not in phases]
        keys = [
            self.distance(point, phases),
            sum(point[j] < 0 for j in shapes if names[j] not in locations),
            sum(point[: len(self.structure.linear)] < 0),
            *(point[j] for j in shapes if names[j] in locations),
            *(-point[j] for j in shapes if names[j] not in locations),
            *(abs(point[j]) for j in sorted(phases)),
        ]
        return tuple(float(f"{key:.9g}") for key in keys)

    def distance(self, point: Floats, phases: dict[int, float]) -> float:
        """From the start: by ratios, except for phases and locations, which have no true zero."""
        apart = np.abs(point - self.start)
        distances = np.arcsinh(apart / (2 * np.sqrt(np.abs(point * self.start))))
        for j in self.structure.shifts:
            distances[j] = apart[j] / phases.get(j, abs(point[j]) + abs(self.start[j]))
        return float(np.sum(distances[np.isfinite(distances)] ** 2))


def _with(point: Floats, places: list[int], values: Floats | float) -> Floats:
    changed = point.copy()
    changed[places] = values
    return changed
