"""Search for the best fit: score many candidates, run short fits from the best, and redraw."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.autodiff.tape import Program, input_name
from formulamodels.errors import FormulaError, quoted
from formulamodels.formula.tree import Node
from formulamodels.nonlinear.kernels.layout import Settings, Stop
from formulamodels.nonlinear.multistart.periodogram import likely_frequencies
from formulamodels.nonlinear.multistart.scale_rules import RuleSampler
from formulamodels.nonlinear.multistart.stagewise import stagewise
from formulamodels.nonlinear.multistart.stratified import rare_rows, stratified, worst_rows
from formulamodels.nonlinear.residuals import LMResults, Residuals, has_converged
from formulamodels.nonlinear.structure import structure_of, value_of
from formulamodels.parallel import with_progress

SAME = 1e-6  # sums of squares as near as this belong to one optimum
_ROWS = 600  # a larger table is thinned to this
_WIDER = 8  # times as many, where those are not enough
_MOST_ROWS = 1 << 18
_BATCH = 256
_SHORT_FITS, _SHORT_ITERATIONS = 24, 15  # of each batch
_FINALISTS = 4  # of each round
_ROUNDS = 12
_MANY_PARTS = 4  # from which the model is first put together one part at a time
_MOST_WORK = 1.5e10  # in operations on one number: about ten seconds
_MOST_CURVED = 64  # parameters

_ALL = slice(None)
SCORING = Settings(0, varpro=True, ftol=1.0)


class Multistart:
    """One search. Its chance is seeded, so the same problem always gives the same fit."""

    def __init__(self, program: Program, objective: Residuals, max_iter: int) -> None:
        self.structure, self.whole, self.max_iter = structure_of(program), objective, max_iter
        self.random, self.work = np.random.default_rng(0), 0
        self.use(objective.subsample(max(_ROWS, 10 * len(program.parameters))))

    def use(self, sample: Residuals) -> None:
        """Search on these rows from now on."""
        self.objective, data, count = sample, sample.data, sample.inputs
        # Rows are drawn from a sorted copy, so that their order in the table does not matter.
        counted = data[:, data[-1] > 0] if len(data) > count + 1 else data
        counted = counted[:, np.lexsort(counted[::-1])]
        self.inputs = {input_name(j): counted[j] for j in range(count)}
        self.response: Floats = counted[count]
        self.floor = 1e-24 * float(np.sum(data[count:].prod(axis=0) ** 2))

    @property
    def is_too_large(self) -> bool:
        """Whether the model has more parameters than are searched for."""
        return len(self.structure.nonlinear) > _MOST_CURVED

    def run(self, start: Floats) -> LMResults:
        """The different optima that were found, the best first. `start` is NaN where not given."""
        names, nonlinear = self.structure.parameters, self.structure.nonlinear
        given = {name: value for name, value in zip(names, start, strict=True) if value == value}
        if not nonlinear or self.is_too_large:
            if missing := [name for name in nonlinear if name not in given]:
                raise FormulaError(
                    f"The search takes up to {_MOST_CURVED} nonlinear parameters, and this has "
                    f"{len(nonlinear)}. Give {quoted(missing)} a `start`, or fit it in pieces."
                )
            return self.finish(np.nan_to_num(start)[None])
        whole, size = self.whole, self.objective.size
        if size == whole.size:
            return self.explore(given, None)
        if (rare := rare_rows(whole, self.objective)).any():
            self.use(stratified(whole, [rare], size))
        found = self.explore(given, None)
        if self.is_spent or not (worst := worst_rows(whole, found.points[0])):
            return found
        self.use(stratified(whole, [rare, *worst], size))
        return self.explore(given, self.different(self.finish(found.points[:_FINALISTS])))

    def widen(self) -> bool:
        """Take more rows for the next `run`, if there are any and the work allows it."""
        size = self.objective.size
        if size >= min(self.whole.size, _MOST_ROWS) or self.work * _WIDER > _MOST_WORK:
            return False
        self.use(self.whole.subsample(size * _WIDER))
        return True

    def explore(self, given: Mapping[str, float], found: LMResults | None) -> LMResults:
        """Add to what is `found`: by rounds, after putting a model of many parts together."""
        if len(self.structure.parts) < _MANY_PARTS:
            return self.rounds([self.draw(given)] if given else [], found)
        for point in stagewise(self, given):
            found = self.merged(found, self.finish(point[None]))
            if _convinces(found) or self.is_spent:
                break
        assert found is not None
        return found if self.work > _MOST_WORK / 16 else self.rounds([], found)

    def rounds(self, batches: list[Floats], found: LMResults | None) -> LMResults:
        """Draw afresh and around the best so far, until that brings no more."""
        hits, quiet_rounds = 0, 0
        # Many rows are dear, and show the way with fewer tries.
        most, each = (_ROUNDS, _SHORT_FITS) if self.objective.size < _WIDER * _ROWS else (1, 6)
        for _ in with_progress(range(most), most, "searching"):
            if found is not None and np.isfinite(found.progress["rss"][0]):
                batches += self.redrawn(found.points[0])
            short = self.short_fits([*batches, self.draw({}), self.draw({})], each)
            finished = self.finish(self.finalists(self.different(short)))
            before = np.inf if found is None else found.progress["rss"][0]
            found = self.merged(found, finished)
            best, batches = found.one(0), []
            improved = best.rss < before * (1 - SAME) - self.floor
            quiet_rounds, hits = (0, 0) if improved else (quiet_rounds + 1, hits)
            hits += int(np.count_nonzero(short.progress["rss"] <= best.rss * 1.001 + self.floor))
            if quiet_rounds >= self.patience(found, hits) or self.is_spent:
                break
        assert found is not None
        return found

    @property
    def is_spent(self) -> bool:
        """Whether the search has done as much work as it may."""
        return self.work > _MOST_WORK

    def minimise(
        self, points: Floats, settings: Settings, bounds: Floats | None = None
    ) -> LMResults:
        """Iterate from each point, and count the work: a clock would make results differ."""
        results = self.objective.minimise_batch(points, settings, bounds=bounds)
        steps = int(results.progress["iterations"].clip(0).sum()) + len(points) // 8
        each_row = self.objective.cost + points.shape[1] ** 2
        self.work += steps * self.objective.size * each_row
        return results

    def finalists(self, short: LMResults) -> Floats:
        """The best short fits, and the best that came to rest, since the others may run off."""
        at_rest = np.flatnonzero(short.progress["stop"] == Stop.CONVERGED)[: _FINALISTS // 2]
        return short.points[np.union1d(np.arange(min(_FINALISTS, len(short.points))), at_rest)]

    def patience(self, found: LMResults, hits: int) -> int:
        """How many rounds without a gain end the search: more, the less the best convinces."""
        convincing = _convinces(found)
        simple = len(self.structure.nonlinear) <= 2 and not self.structure.angles
        if convincing and hits >= 8:
            return 0 if simple and hits >= 16 else 1
        return 2 if convincing or hits >= 40 else 4

    def draw(
        self, known: Mapping[str, float], residual_of: Floats | None = None, rows: slice = _ALL
    ) -> Floats:
        """A batch of candidates within the bounds, on the scale of these `rows`."""
        frequencies = functools.cache(lambda axis: self.frequencies(axis, residual_of))
        inputs, response = {name: x[rows] for name, x in self.inputs.items()}, self.response[rows]
        sampler = RuleSampler(self.structure, inputs, known, self.random, (_BATCH, len(response)))
        points, (lower, upper) = sampler.draw(response, frequencies), self.objective.bounds
        points[~np.isfinite(points)] = 1.0
        outside = (points < lower) | (points > upper)
        if outside.any():
            share, nearest = self.random.random(points.shape), np.clip(points, lower, upper)
            inside = np.where(np.isfinite(upper - lower), lower + share * (upper - lower), nearest)
            mirrored = np.clip(2 * nearest - points, lower, upper)
            points = np.where(outside, np.where(inside == nearest, mirrored, inside), points)
        return points

    def frequencies(self, axis: str, residual_of: Floats | None) -> Floats:
        """Frequencies along an input, in the response or in what a fit leaves of it."""
        rows = self.whole.subsample(_MOST_ROWS)
        signal = rows.data[rows.inputs]
        if residual_of is not None and self.random.random() < 0.7:
            signal = signal - rows.evaluate(residual_of)[0]
        return likely_frequencies(rows.data[list(self.inputs).index(axis)], signal)

    def redrawn(self, point: Floats) -> Iterator[Floats]:
        """Batches that keep most of a point, and draw one component or a few parameters anew."""
        nonlinear = self.structure.nonlinear
        singles = [(name,) for name in self.random.permutation(nonlinear)[:2]]
        parts = [part for part in self.structure.components if len(part) < len(nonlinear)]
        chosen = [parts[j] for j in self.random.permutation(len(parts))[:4]]
        values = dict(zip(self.structure.parameters, point, strict=True))
        for names in dict.fromkeys(chosen + singles):
            yield self.draw({name: values[name] for name in nonlinear if name not in names}, point)
        if self.objective.size < self.whole.size:
            # Among so many rows, a feature may be far narrower than any two rows by chance suggest.
            fitted = self.at(self.structure.skeleton, point[None])
            worst = int(np.abs(self.response - fitted).argmax())
            shapes = [part.shape for part in self.structure.parts[:_MANY_PARTS]]
            for names in shapes or [tuple(nonlinear)]:
                known = {name: values[name] for name in nonlinear if name not in names}
                yield self.draw(known, point, slice(max(worst - 3, 0), worst + 4))

    def score(self, points: Floats, bounds: Floats | None = None) -> LMResults:
        """Solve for the linear parameters of each point, and give its sum of squares."""
        return self.minimise(points, SCORING, bounds)

    def short_fits(
        self, batches: list[Floats], count: int, bounds: Floats | None = None
    ) -> LMResults:
        """Iterate a little from the best candidates of each batch, and from some lesser ones."""
        scored = self.score(np.concatenate(batches), bounds)
        ranks = np.argsort(scored.progress["rss"].reshape(len(batches), -1), axis=1, kind="stable")
        picks = np.unique(np.geomspace(1, min(count**2, _BATCH // 2), count).astype(int) - 1)
        chosen = (ranks[:, picks] + _BATCH * np.arange(len(batches))[:, None]).ravel()
        settings = Settings(min(_SHORT_ITERATIONS, self.max_iter), varpro=True, ftol=1e-5)
        return self.minimise(scored.points[chosen], settings, bounds)

    def finish(self, points: Floats) -> LMResults:
        """Iterate to the end."""
        return self.minimise(points, Settings(self.max_iter, varpro=True))

    def merged(self, found: LMResults | None, more: LMResults) -> LMResults:
        """The different optima among both."""
        pairs = () if found is None else zip(found, more, strict=True)
        return self.different(LMResults(*map(np.concatenate, pairs)) if pairs else more)

    def different(self, results: LMResults) -> LMResults:
        """Sort by the sum of squares, and keep one of each: a sound one, with the least angles."""
        rss, unsound = results.progress["rss"], ~has_converged(results.progress)
        order = np.argsort(rss, kind="stable")
        fresh = np.r_[True, rss[order][1:] > rss[order][:-1] * (1 + SAME) + self.floor]
        speeds = self.speeds(results.points[order])
        within = np.lexsort([speeds, unsound[order], np.cumsum(fresh)])
        return LMResults(*(array[order[within][fresh]] for array in results))

    def speeds(self, points: Floats) -> Floats:
        """How far each point's angles turn across the data: an alias turns further."""
        total = np.zeros(len(points))
        for angle in self.structure.angles:
            total += np.ptp(self.at(angle, points), axis=1)
        return total

    def at(self, node: Node, points: Floats) -> Floats:
        """The values of part of the model, for points by rows."""
        values = dict(zip(self.structure.parameters, points.T[:, :, None], strict=True))
        shape = (len(points), len(self.response))
        return np.broadcast_to(value_of(node, values | self.inputs), shape)


def _convinces(found: LMResults) -> bool:
    return bool(has_converged(found.progress[0]) and not found.progress[0]["misfit"])
