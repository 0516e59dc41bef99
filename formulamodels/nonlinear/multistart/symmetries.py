"""Find an optimum's twins, by changing signs, exchanging parameters and turning phases.

After each move the linear parameters are solved for, which shows an exact symmetry at once. Other
twins, such as the negative root of a binding equation, lie only near such an image, and a short fit
from there reaches them. Moves are made from the preferred twin until none gives a better one.
"""

from __future__ import annotations

import functools
from itertools import chain, combinations

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.multistart.ranking import Candidates, Ranking
from formulamodels.nonlinear.residuals import has_converged
from formulamodels.nonlinear.structure import Structure

SAME_OPTIMUM = 1e-4  # finished fits whose parameters differ by a smaller share are the same
_SAME_BASIN = 0.03  # likewise for short fits
_FEW = 8  # nonlinear parameters; with more, only exact symmetries within a term are looked for
_MOST_PAIRS = 64  # of parameters, that are exchanged
_MOST_MOVES = 4  # one after another, for each nonlinear parameter
_HALF_TURNS = (-1, 0, 1, 2)  # from the nearest to where a phase should be
_UNTRIED, _SCORED, _ITERATED = range(3)  # how far the moves from a candidate have been followed

_Move = tuple[tuple[str, ...], tuple[str, ...], int]  # the first names get the others times this


def with_twins(ranking: Ranking, fits: Candidates) -> tuple[Candidates, Ints]:
    """Add the twins of the best curves, and any other optimum that the moves lead to.

    Also gives the places of the `leaders`.
    """
    chosen = leaders(ranking, fits)
    count, tried = len(ranking.structure.nonlinear), np.full(len(fits.points), _UNTRIED)
    if ranking.structure.searcher or count > tuning.MOST_NONLINEAR:  # a searcher finds its own
        return fits, chosen
    for _ in range(_MOST_MOVES * (count + 1)):
        if len(untried := chosen[tried[chosen] == _UNTRIED]):
            tried[untried], found = _SCORED, _exact_twins(ranking, fits.take(untried))
        else:
            first = chosen[np.unique(fits.groups[chosen], return_index=True)[1]]
            first = first[tried[first] == _SCORED]
            if count > _FEW or not len(first):
                break
            images, parents = _images(ranking, fits.take(first), with_swaps=True)
            short = ranking.minimise(images, fits.groups[first][parents], tuning.SHORT_FIT)
            tried[first], found = _ITERATED, finished(ranking, short, fits)
        if len(new := unlike(found, fits, SAME_OPTIMUM)):
            fits, tried = fits.joined(found.take(new)), np.append(tried, [_UNTRIED] * len(new))
            chosen = leaders(ranking, fits)
    return fits, chosen


def leaders(ranking: Ranking, fits: Candidates) -> Ints:
    """The places of the preferred twin of each curve that is in contention, the best first."""
    if len(fits.points) == 1:
        return np.arange(1)
    scores, ties = ranking.scores(fits)
    chosen = ranking.best(fits, scores, ties)
    chosen = chosen[np.lexsort([scores[chosen], fits.groups[chosen]])]
    first = np.searchsorted(fits.groups[chosen], fits.groups[chosen])
    # A sample of rows may mislead, so there the margin is wider.
    is_close = ~(scores[chosen] > scores[chosen[first]] + 2 * tuning.LIMIT_MARGIN)
    return np.asarray(chosen[is_close & (np.arange(len(chosen)) - first < tuning.CONTENDERS)])


def finished(ranking: Ranking, short: Candidates, known: Candidates) -> Candidates:
    """Finish the best of those short fits that came near the best and are not `known`."""
    excess = ranking.excess(short.joined(known))[0][: len(short.points)]
    # The best may be a wild curve or a limit, so fits within its margin can still win.
    is_near = (excess < tuning.WILD_MARGIN + tuning.CLOSE) | bool(ranking.structure.conventions)
    near = short.take(is_near & np.isfinite(short.rss))
    near = near.take(unlike(near, known, _SAME_BASIN))
    if not len(near.points):
        return near
    if len(near.points) > tuning.RUNNERS_UP:
        is_moving = near.progress["stop"] != Stop.CONVERGED
        scores = ranking.scores(near, finished=False)[0] + tuning.CLOSE * is_moving
        near = near.take(np.lexsort([scores, near.groups]))
        place = np.arange(len(scores)) - np.searchsorted(near.groups, near.groups)
        near = near.take(place < tuning.RUNNERS_UP)
    return ranking.minimise(near.points, near.groups, tuning.LONG_FIT)


def preferred_in_each(ranking: Ranking, fits: Candidates) -> Floats:
    """The preferred twin of each group's fit.

    Fits whose estimates have the same signs and the same order are alike in this. So one of each
    pattern is tried, and the others only if that one has a better twin.
    """
    points, structure = fits.points.copy(), ranking.structure

    def improve(groups: Ints) -> None:
        own = ranking.of(groups)
        found = with_twins(own, fits.take(groups).renumbered())[0]
        scores, ties = own.scores(found)
        scores[ties != ties[found.groups]] = np.inf
        points[groups] = found.points[own.best(found, scores, found.groups)]

    groups = np.flatnonzero(has_converged(fits.progress))
    if not len(groups) or not structure.nonlinear:
        return points
    own = points[groups]
    turns = [own[:, structure.places[n]] // ranking.half_turn(n, own) for n in structure.phases]
    linear = len(structure.linear)
    pattern = np.column_stack(
        [own < 0, own[:, :linear].argsort(), own[:, linear:].argsort(), *turns]
    )
    _, examples, patterns = np.unique(_hashed(pattern), return_index=True, return_inverse=True)
    improve(groups[examples])
    is_moved = (points[groups[examples]] != own[examples]).any(axis=1)[patterns]
    is_moved[examples] = False
    if is_moved.any():
        improve(groups[is_moved])
    return points


def _exact_twins(ranking: Ranking, fits: Candidates) -> Candidates:
    """The images that fit just as well with no iteration. Each takes its parent's record."""
    images, parents = _images(ranking, fits, with_swaps=False)
    parent = fits.take(parents)
    scored = ranking.minimise(images, parent.groups, tuning.SCORE)
    is_tied = np.abs(scored.rss - parent.rss) <= tuning.tie_margin(parent.progress) / 10
    is_tied &= (scored.points == images)[:, ranking.rows.linear :].all(axis=1)  # within bounds
    return parent._replace(points=scored.points).take(is_tied)


def _images(ranking: Ranking, fits: Candidates, with_swaps: bool) -> tuple[Floats, Ints]:
    """Each fit after each move, in rows, and the place of the fit that each came from."""
    structure, points = ranking.structure, fits.points
    moves = _moves(structure, with_swaps)
    images = [(points[:, np.abs(moves) - 1] * np.sign(moves)).transpose(1, 0, 2)]
    for name in () if with_swaps else structure.phases:
        place, half_turn = structure.places[name], ranking.half_turn(name, points)
        aim = ranking.start[place]
        if np.isnan(aim):
            inputs = ranking.inputs(fits.groups)
            aim = ranking.range_of(name, inputs)[0] if name in structure.locations else 0
        turns = np.round((aim - points[:, place]) / half_turn) + np.array(_HALF_TURNS)[:, None]
        images.append(np.tile(points, (len(_HALF_TURNS), 1, 1)))
        images[-1][:, :, place] += turns * half_turn
    stacked = np.concatenate(images)
    return stacked.reshape(-1, points.shape[1]), np.tile(np.arange(len(points)), len(stacked))


@functools.lru_cache(maxsize=64)
def _moves(structure: Structure, with_swaps: bool) -> Ints:
    """Signed permutations, in rows: -3 in a place means that it gets minus the third parameter."""
    names, same = structure.nonlinear, np.arange(1, len(structure.parameters) + 1)
    pairs = [
        pair
        for pair in combinations(names, 2)
        if len(names) <= _FEW or structure.in_one_term(*pair)
    ][:_MOST_PAIRS]
    swaps: list[_Move] = [(pair, pair[::-1], 1) for pair in pairs]
    flips: list[_Move] = [(each, each, -1) for each in [*zip(names), *pairs]]
    flips += [(pair, pair[::-1], -1) for pair in pairs] if with_swaps else []
    for first, second in () if with_swaps else combinations(structure.components, 2):
        if len(first) == len(second) and not set(first) & set(second):
            swaps.append((first + second, second + first, 1))
    moves = []
    for *sides, sign in dict.fromkeys([*flips, *swaps]):
        targets, sources = ([structure.block(name) for name in side] for side in sides)
        if list(map(len, targets)) == list(map(len, sources)):
            moves.append(move := same.copy())
            for target, source in zip(chain(*targets), chain(*sources), strict=True):
                move[structure.places[target]] = sign * same[structure.places[source]]
    return np.array(moves, np.int64).reshape(-1, len(same))


def unlike(fits: Candidates, known: Candidates, tolerance: float) -> Ints:
    """The places of the fits that differ from the `known` ones and from each other.

    Values are compared after rounding their logarithms, so a few copies get through.
    """
    if not len(fits.points):
        return np.arange(0)
    both = known.joined(fits)
    rounded = np.round(np.log(np.abs(both.points)) / tolerance)
    rss = np.round(np.log(both.rss + tuning.tie_margin(both.progress)) * 1e3)
    keys = _hashed(np.column_stack([rounded, both.points < 0, rss, both.groups]))
    firsts = np.sort(np.unique(keys, return_index=True)[1]) - len(known.points)
    return np.asarray(firsts[firsts >= 0])


def _hashed(rows: Floats) -> Floats:
    """One number for each row of whole numbers, which differs where they do."""
    weights = np.sqrt(np.arange(rows.shape[1]) + np.pi)
    return np.asarray((rows.clip(-1e8, 1e8) * weights).sum(axis=1))
