"""Choose among optima: the one policy for single fits, groups and partitioned tables.

Many equations have twins: other parameters with the very same curve, such as a negative width.
Each candidate gets a score, which is its sum of squares in error variances, with twins counted
equal, plus a margin for each fault of its curve. The least score wins. Twins are then told apart
by the start values, and last by how people write such equations. Signs never overrule the sum of
squares, since some estimates are truly negative.

All works on a batch: candidates belong to groups, each with its own rows, and a single fit is one
group.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.autodiff.tape import input_name
from formulamodels.formula.tree import Name
from formulamodels.nonlinear.kernels.layout import PROGRESS, Settings
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.residuals import LMResults, Residuals, has_converged, one_span
from formulamodels.nonlinear.structure import Structure

_NEVER = 1e9  # a margin that no sum of squares makes up for
_FAIR_SHARE = 0.8  # of the R² of the best fit: with less, a fit is no longer the same kind of curve
_TIED = 1e-4  # keys that differ by a smaller share are equal: twins agree only so far
_BETWEEN = (0.19, 0.5, 0.73)  # where a curve is looked at in each gap; uneven, so no wave hides
_MANY_ROWS = 50  # curves that agree in so many rows also agree between them, unless they are waves
_NEAR_START = 0.1  # a frequency this close to its start value is meant, even if it is an alias

# Words that put parameters in order, from the least value to the greatest. For times, which are
# the other way round for rates, `fast` is the least.
_SIZE_WORDS = ("bottom|bot|lower|low|lo|min", "opt|mid", "top|upper|high|hi|max")
_TIME_WORDS = ("fast|short|rise", "slow|long|decay|fall")


class Candidates(NamedTuple):
    """Where fits ended: `points` in rows, their `PROGRESS` records, and each one's group."""

    points: Floats
    progress: Any
    groups: Ints

    @classmethod
    def of(cls, fits: LMResults, groups: Ints | int = 0) -> Candidates:
        """The ends of a batch of fits."""
        return cls(fits.points, fits.progress, np.zeros(len(fits.points), np.int64) + groups)

    @classmethod
    def none(cls, width: int) -> Candidates:
        """No fits, of so many parameters."""
        return cls(np.empty((0, width)), np.empty(0, PROGRESS), np.empty(0, np.int64))

    @property
    def rss(self) -> Floats:
        """The sums of squares."""
        return np.asarray(self.progress["rss"])

    def take(self, which: Ints | Bools) -> Candidates:
        """Some of them."""
        places = which.nonzero()[0] if which.dtype == bool else which
        return Candidates(self.points[places], self.progress.take(places), self.groups[places])

    def joined(self, *others: Candidates) -> Candidates:
        """These, and then the others."""
        columns = zip(self, *others, strict=True)  # told the type, NumPy joins records far quicker
        return Candidates(*(np.concatenate(each, dtype=each[0].dtype) for each in columns))

    def renumbered(self) -> Candidates:
        """The same, each in a group of its own."""
        return self._replace(groups=np.arange(len(self.groups)))


class Ranking:
    """Ranks fits to the `spans` of some plain `rows`. `start` is NaN where it was not given.

    Each group may have its own `bounds`. `freedom` is the residual degrees of freedom, if the sums
    of squares are of other rows than these.
    """

    def __init__(
        self,
        structure: Structure,
        rows: Residuals,
        start: Floats,
        spans: Ints | None = None,
        bounds: Floats | None = None,
        freedom: int | None = None,
    ) -> None:
        self.structure, self.rows, self.start, self.bounds = structure, rows, start, bounds
        self.spans = one_span(rows.size) if spans is None else spans
        self.sizes = self.spans[:, 1] - self.spans[:, 0]
        self.freedom = np.maximum(self.sizes - len(start) if freedom is None else [freedom], 1)

    def of(self, groups: Ints) -> Ranking:
        """The ranking for some of the groups, numbered from 0."""
        bounds = None if self.bounds is None else self.bounds[groups]
        return Ranking(self.structure, self.rows, self.start, self.spans[groups], bounds)

    def minimise(self, points: Floats, groups: Ints, settings: Settings) -> Candidates:
        """Iterate from each point on the rows of its group."""
        spans = self.spans if len(self.spans) == 1 else self.spans[groups]
        bounds = None if self.bounds is None else self.bounds[groups]
        return Candidates.of(self.rows.minimise_batch(points, settings, spans, bounds), groups)

    def excess(self, fits: Candidates) -> tuple[Floats, Ints]:
        """Each sum of squares above its group's least, in error variances, and a label for ties."""
        order = np.lexsort([fits.rss, fits.groups])
        rss, groups = fits.rss[order], fits.groups[order]
        progress, is_new = fits.progress.take(order), np.ones(len(rss), bool)
        is_new[1:] = (groups[1:] > groups[:-1]) | (
            rss[1:] > (rss + tuning.tie_margin(progress))[:-1]
        )
        ties, lowest = is_new.cumsum() - 1, progress.take(groups.searchsorted(groups))
        variance = tuning.error_variance(lowest, self.freedom[groups])
        excess = (rss[is_new][ties] - lowest["rss"]) / variance
        back = np.argsort(order)
        return np.fmin(excess, np.inf)[back], ties[back]

    def faults(self, fits: Candidates, ties: Ints | None = None) -> Floats:
        """The margin by which each fit must win, for the shape of its curve."""
        if ties is None or self.structure.angles or self.sizes.min() < _MANY_ROWS:
            swings = self.swings(fits)
        else:  # many peaks have hundreds of twins, all with one curve
            swings = self.swings(fits.take(np.unique(ties, return_index=True)[1]))[ties]
        is_wild = swings | self.is_alias(fits)
        return np.where(is_wild, tuning.WILD_MARGIN, tuning.POLE_MARGIN * self.has_pole(fits))

    def scores(self, fits: Candidates, finished: bool = True) -> tuple[Floats, Ints]:
        """What is to be least in each group, and the labels of `excess`."""
        excess, ties = self.excess(fits)
        scores = excess + self.faults(fits, ties)
        if self.structure.conventions:
            # A convention holds at any price, short of a curve that plainly misses the data.
            explained = np.nan_to_num(1 - fits.progress["unexplained"], neginf=0)
            is_poor = explained < -_FAIR_SHARE * _least(-explained, fits.groups)
            scores += _NEVER * (self.breaks_convention(fits.points) | is_poor)
        if finished:
            scores += tuning.LIMIT_MARGIN * ~has_converged(fits.progress)
        return scores, ties

    def best(self, fits: Candidates, scores: Floats, sets: Ints) -> Ints:
        """The place of the preferred fit in each of the `sets`, in the order of their labels."""
        left = np.flatnonzero(scores == _least(scores, sets))
        if len(left) > (count := len(np.unique(sets))):
            kept = np.arange(len(left))
            for key in self._keys(fits.take(left)):
                key = np.fmin(key[kept], 1e300)
                if (key == key[0]).all():
                    continue
                least = _least(key, sets[left[kept]])
                kept = kept[key <= least + _TIED * np.abs(least)]
                if len(kept) == count:
                    break
            left = left[kept]
        return np.asarray(left[np.unique(sets[left], return_index=True)[1]])

    def _keys(self, fits: Candidates) -> Iterator[Any]:
        """What tells twins apart, in order of weight. Each is to be least."""
        structure, points = self.structure, fits.points
        phases, locations = structure.phases, structure.locations
        value = dict(zip(structure.parameters, points.T, strict=True))
        none = np.zeros(len(points))
        yield self.turning(fits)  # the slowest of waves that are alike in all rows
        if not np.isnan(self.start).all():
            yield self._distance_from_start(points)
        yield sum((value[low] > value[high] for low, high in _ordered_by_name(structure)), none)
        # The fewest negative values: of widths and rates, then of amplitudes, then of offsets.
        shapes, offsets = set(structure.nonlinear).difference(structure.signless), structure.offsets
        for names in (shapes - offsets, structure.linear, shapes & offsets):
            yield sum((value[name] < 0 for name in names), none)
        outside, inputs = none, self.inputs(fits.groups)
        for name in locations:
            low, high = self.range_of(name, inputs)
            outside = outside + np.abs(value[name] - value[name].clip(low, high)) / (high - low)
        yield outside
        # The smallest phases, then components from left to right, and then the faster first.
        yield sum((np.abs(value[name] / self.half_turn(name, points)) for name in phases), none)
        yield from (value[name] for name in structure.nonlinear if name in locations)
        for factors in structure.times.values():
            powers = (structure.at(node, points, {})[:, 0] ** power for node, power in factors)
            yield np.abs(math.prod(powers)) * has_converged(fits.progress)

    def _distance_from_start(self, points: Floats) -> Floats:
        """By ratios, except for phases and shifts, which have no true zero."""
        start, apart = self.start, np.abs(points - self.start)
        distances = np.arcsinh(apart / (2 * np.sqrt(np.abs(points * start))))
        relative = [*self.structure.shifts, *np.flatnonzero(start == 0)]
        distances[:, relative] = (apart / (np.abs(points).max(axis=0) + np.abs(start)))[:, relative]
        for name in self.structure.phases:
            place = self.structure.places[name]
            distances[:, place] = apart[:, place] / self.half_turn(name, points)
        return np.asarray(1 + np.where(np.isfinite(distances), distances**2, 0).sum(axis=1))

    def breaks_convention(self, points: Floats) -> Bools:
        """Which points go against a standard curve's convention that the start keeps to."""
        broken = np.zeros(len(points), bool)
        for rule in self.structure.conventions:
            if self.structure.at(rule, self.start[None], {}) != 0:
                broken |= self.structure.at(rule, points, {})[:, 0] == 0
        return broken

    def has_pole(self, fits: Candidates) -> Bools:
        """Whether a divisor changes sign among the rows."""
        found = np.zeros(len(fits.points), bool)
        for divisor in self.structure.divisors:
            values = self.structure.at(divisor, fits.points, self.inputs(fits.groups)).real
            found |= (values < 0).any(axis=1) & (values > 0).any(axis=1)
        return found

    def swings(self, fits: Candidates) -> Bools:
        """Whether the curve goes far beyond the response between neighbouring rows."""
        middle, extent = (each[fits.groups] for each in self._response_range)
        if not (self.structure.is_closed_form and extent.any()):
            return np.zeros(len(fits.points), bool)
        inputs = self._named(self._between, fits.groups)
        curves = self.structure.at(self.structure.skeleton, fits.points, inputs)
        return np.asarray((np.abs(curves - middle) > tuning.SWING * extent).any(axis=1))

    def is_alias(self, fits: Candidates) -> Bools:
        """Whether a wave turns by more than half a cycle from one row to the next, on average."""
        return np.asarray(self.turning(fits) > np.pi)

    def turning(self, fits: Candidates) -> Floats:
        """The mean turn from row to row of the fastest angle; 0 if it is the start's frequency."""
        structure, fastest = self.structure, np.zeros(len(fits.points))
        for angle in structure.angles:
            values = np.sort(structure.at(angle, fits.points, self.inputs(fits.groups)).real)
            turn = np.ptp(values, axis=1) / np.count_nonzero(np.diff(values), axis=1)
            names = structure.parameters_in(angle).difference(structure.phases)
            places = [structure.places[name] for name in names]
            given = [place for place in places if not np.isnan(self.start[place])]
            is_meant = np.abs(fits.points[:, given] / self.start[given] - 1) < _NEAR_START
            fastest = np.fmax(fastest, np.where(is_meant.all(axis=1) & bool(given), 0, turn))
        return fastest

    def half_turn(self, phase: str, points: Floats) -> Floats:
        """The change in a phase that adds pi to its angle."""
        structure, angle = self.structure, self.structure.phases[phase]
        inputs = dict.fromkeys(structure.inputs_in(angle), 0.5)
        turned = structure.at(angle, points, inputs | {phase: np.array([0.0, 1.0])})
        return np.asarray(np.pi / np.abs(turned[:, 1] - turned[:, 0]))

    def range_of(self, location: str, inputs: dict[str, Floats]) -> tuple[Floats, Floats]:
        """The ends of a location's column. For a phase, one that begins near 0 begins at 0."""
        axis, sign = self.structure.locations[location]
        low, high = finite_range(sign * inputs[axis])
        is_cyclic = location in self.structure.phases
        return np.where(is_cyclic & (np.abs(low) < high - low), 0, low), high

    def inputs(self, groups: Ints) -> dict[str, Floats]:
        """The inputs by name, with a row for each of the `groups`, or one that serves all."""
        return self._named(self._table, groups)

    def _named(self, table: Floats, groups: Ints) -> dict[str, Floats]:
        chosen = slice(None) if len(self.spans) == 1 else groups
        return {input_name(j): table[j, chosen] for j in range(self.rows.inputs)}

    @functools.cached_property
    def _table(self) -> Floats:
        """The inputs and the response, by groups, by sorted rows. Small groups repeat rows."""
        count = min(self.sizes.max(), 4 * self.sizes.mean(), tuning.ROWS)
        offsets = np.outer(self.sizes - 1, np.linspace(0, 1, int(count))).round().astype(np.int64)
        table = self.rows.data[: self.rows.inputs + 1, self.spans[:, :1] + offsets]
        return np.take_along_axis(table, np.lexsort(table[::-1])[None], axis=2)

    @functools.cached_property
    def _between(self) -> Floats:
        before, after = self._table[:, :, :-1], self._table[:, :, 1:]
        return np.concatenate([before + share * (after - before) for share in _BETWEEN], axis=2)

    @functools.cached_property
    def _response_range(self) -> tuple[Floats, Floats]:
        """Its middle and its extent in each group."""
        low, high = (end(self._table[-1], axis=1, keepdims=True) for end in (np.min, np.max))
        return (low + high) / 2, high - low


def finite_range(values: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest finite value in each row."""
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.fmin.reduce(finite, axis=-1), np.fmax.reduce(finite, axis=-1)


def _least(values: Floats, sets: Ints) -> Floats:
    """For each value, the least in its set."""
    least = np.full(sets.max(initial=0) + 1, np.inf)
    np.minimum.at(least, sets, values)
    return np.asarray(least[sets])


@functools.lru_cache(maxsize=64)
def _ordered_by_name(structure: Structure) -> list[tuple[str, str]]:
    """Pairs of parameters whose names differ only in a word that says the first is less."""
    pairs = []
    for words, names in [(_SIZE_WORDS, structure.parameters), (_TIME_WORDS, structure.nonlinear)]:
        found = [
            (rank, (name[: match.start()] + name[match.end() :]).strip("_.").casefold(), name)
            for rank, pattern in enumerate(words)
            for name in names
            for match in re.finditer(pattern, name, re.IGNORECASE)
        ]
        for (low, stem, first), (high, other_stem, second) in itertools.combinations(found, 2):
            if low < high and stem == other_stem:
                is_rate = (Name(first), -1) in structure.times.get(first, ())
                is_reversed = words is _TIME_WORDS and is_rate
                pairs.append((second, first) if is_reversed else (first, second))
    return pairs
