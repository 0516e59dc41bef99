"""Multistart: look for the least sum of squares from many start values.

Each round draws candidates, scores them by variable projection (Golub and Pereyra, 1973), screens
the best with a few iterations, and finishes the best of those. Later rounds also keep most of the
best fit and draw one component anew, as iterated local search does. The search ends when rounds
stop bringing a gain: the sooner, the more convincing the fit and the more starts have reached it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError, quoted
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking
from formulamodels.nonlinear.multistart.stagewise import stagewise
from formulamodels.nonlinear.multistart.symmetries import (
    SAME_OPTIMUM,
    finished,
    unlike,
    with_twins,
)
from formulamodels.nonlinear.multistart.trials import Trials
from formulamodels.nonlinear.residuals import LMResults, has_converged
from formulamodels.parallel import with_progress

_REACHED = 1.001  # times the best sum of squares: a short fit below this has found the same optimum
_REDRAWN_PARAMETERS, _REDRAWN_COMPONENTS = 2, 4  # in each round
_CHEAP = 1 / 16  # of the most work: after a stagewise fit that took less, rounds follow too
_SOME_HITS, _MANY_HITS, _MOST_HITS = 8, 16, 40  # short fits that reached the best one


def optima(trials: Trials, start: Floats, seeds: Floats | None = None) -> list[Candidates]:
    """The curves that are in contention, the best first. Each has its twins, the preferred first.

    `start` is NaN where it was not given. Fits from the `seeds`, in rows, are among the candidates.
    """
    ranking, search = Ranking(trials.structure, trials.rows, start), _Multistart(trials, seeds)
    search.run(start)
    fits = search.found
    if search.short:
        short = Candidates.joined(*map(Candidates.of, search.short))
        fits = fits.joined(finished(ranking, short, fits))
    fits, chosen = with_twins(
        ranking, fits.take(unlike(fits, fits.take(np.arange(0)), SAME_OPTIMUM))
    )
    if search.short and not trials.structure.searcher:
        more = search.positive(fits.points[chosen[0]])
        if len(new := unlike(more, fits, SAME_OPTIMUM)):
            fits, chosen = with_twins(ranking, fits.joined(more.take(new)))
    if len(fits.points) == 1:
        return [fits]
    ties, curves = ranking.excess(fits)[1], []
    for leader in chosen:
        first, twins = fits.take(np.array([leader])), fits.take(ties == ties[leader])
        curves.append(first.joined(twins.take(unlike(twins, first, 10 * SAME_OPTIMUM))))
    return curves


class _Multistart:
    """One search. `found` has its finished fits, the best first, and `short` all the others."""

    def __init__(self, trials: Trials, seeds: Floats | None) -> None:
        self.trials, self.structure = trials, trials.structure
        self.short: list[LMResults] = []
        self.found = Candidates.none(len(self.structure.parameters))
        if seeds is not None:
            self.finish(seeds)

    @property
    def rss(self) -> float:
        """The least sum of squares so far."""
        return float(self.found.rss.min(initial=np.inf))

    def run(self, start: Floats) -> None:
        trials, structure = self.trials, self.structure
        given = {n: v for n, v in zip(structure.parameters, start, strict=True) if not np.isnan(v)}
        if structure.searcher:
            self.short.append(structure.searcher.run(trials.rows, start, self.found.points))
            self.finish(self.finalists(self.short[0]))
        elif not 0 < len(structure.nonlinear) <= tuning.MOST_NONLINEAR:
            if missing := [name for name in structure.nonlinear if name not in given]:
                raise ArgumentError(
                    f"The search takes up to {tuning.MOST_NONLINEAR} nonlinear parameters, and "
                    f"this has {len(structure.nonlinear)}. Give {quoted(missing)} a `start`, or "
                    "fit it in pieces."
                )
            self.finish(np.nan_to_num(start)[None])
        elif len(structure.parts) < tuning.MANY_PARTS:
            self.rounds(given)
        else:
            for point in stagewise(trials, given):
                self.finish(point[None])
                if self.is_convincing or trials.is_spent:
                    break
            if trials.work < tuning.MOST_WORK * _CHEAP:
                self.rounds({})

    def rounds(self, given: Mapping[str, float]) -> None:
        """Draw afresh and around the best so far, until that brings no more."""
        trials, hits, quiet_rounds = self.trials, 0, 0
        batches = [trials.draw(given)] if given else []
        rounds, count = tuning.ROUNDS, tuning.SHORT_FITS
        if trials.rows.size >= tuning.WIDER * tuning.ROWS:  # each try is slow, and tells more
            rounds, count = 1, count // 4
        for _ in with_progress(range(rounds), rounds, "searching"):
            before = self.rss
            if np.isfinite(before):
                batches += self.redrawn(self.found.points[0])
            short = trials.short_fits([*batches, trials.draw({}), trials.draw({})], count)
            self.short.append(short)
            self.finish(self.finalists(short))
            margin = tuning.tie_margin(self.found.progress[0])
            if self.rss < before - margin:
                quiet_rounds, hits = 0, 0
            else:
                quiet_rounds += 1
            hits += int(np.sum(short.progress["rss"] <= self.rss * _REACHED + margin))
            if quiet_rounds >= self.patience(hits) or trials.is_spent:
                break
            batches = []

    def positive(self, point: Floats) -> Candidates:
        """Fits from starts at which the negative parameters of a point are positive."""
        trials, structure = self.trials, self.structure
        signless = [structure.places[name] for name in structure.signless]
        bounds = trials.rows.bounds.copy()
        is_negative = (point < 0) & (bounds[1] > 0)
        is_negative[signless] = False
        if not is_negative.any():
            return Candidates.none(len(point))
        bounds[0, is_negative] = 0
        batches = [trials.draw({}), trials.draw({})]
        batches = [np.where(is_negative, np.abs(batch), batch) for batch in batches]
        short = trials.short_fits(batches, tuning.SHORT_FITS, bounds[None])
        return Candidates.of(trials.finish(self.finalists(short)))

    def finish(self, points: Floats) -> None:
        """Iterate to the end from these points, and keep the fits."""
        fits = self.found.joined(Candidates.of(self.trials.finish(points)))
        # Of fits that are tied, one that has converged comes first.
        handicap = tuning.tie_margin(fits.progress) * ~has_converged(fits.progress)
        self.found = fits.take(np.argsort(fits.rss + handicap, kind="stable"))

    def finalists(self, short: LMResults) -> Floats:
        """The best short fits, one for each sum of squares."""
        order = np.argsort(short.progress["rss"], kind="stable")
        best = short.progress[order]
        is_new = np.append(True, np.diff(best["rss"]) > tuning.tie_margin(best[:-1]))
        return np.asarray(short.points[order[is_new][: tuning.FINALISTS]])

    @property
    def is_convincing(self) -> bool:
        """Whether the best fit is an optimum whose residuals look like noise."""
        best = self.found.progress[0]
        return bool(has_converged(best) and not best["misfit"])

    def patience(self, hits: int) -> int:
        """How many rounds without a gain end the search, if `hits` starts reached the best fit."""
        is_simple = len(self.structure.nonlinear) <= 2 and not self.structure.angles
        if self.is_convincing and hits >= _SOME_HITS:
            return 0 if is_simple and hits >= _MANY_HITS else 1
        return 2 if self.is_convincing or hits >= _MOST_HITS else 4

    def redrawn(self, point: Floats) -> Iterator[Floats]:
        """Batches that keep most of a point, and draw one component or one parameter anew."""
        trials, nonlinear = self.trials, self.structure.nonlinear
        values = dict(zip(self.structure.parameters, point, strict=True))

        def all_but(names: tuple[str, ...]) -> dict[str, float]:
            kept = (name for name in nonlinear if name not in names)
            return {each: values[each] for name in kept for each in self.structure.block(name)}

        singles = [(name,) for name in trials.random.permutation(nonlinear)[:_REDRAWN_PARAMETERS]]
        parts = [part for part in self.structure.components if len(part) < len(nonlinear)]
        chosen = [parts[j] for j in trials.random.permutation(len(parts))[:_REDRAWN_COMPONENTS]]
        for names in dict.fromkeys(chosen + singles):
            yield trials.draw(all_but(names), point)
