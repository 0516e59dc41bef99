"""Start values for parameters by group."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.search import SCORING, Multistart
from formulamodels.nonlinear.multistart.symmetries import Symmetries
from formulamodels.nonlinear.residuals import LMResults, Residuals
from formulamodels.parallel import with_progress

_SEARCHED_CELLS = 4
_AT_ONCE = 512  # spans, each with the whole stock


def pooled(model: NonlinearModel, objective: Residuals, start: Floats) -> tuple[Residuals, Floats]:
    """The plain objective in which all groups share each parameter, and a start for it."""
    slots = model.layout.slots
    lower, upper = objective.bounds
    bounds = np.array([[lower[each].min(), upper[each].max()] for each in slots]).T.copy()
    given = [start[each][~np.isnan(start[each])] for each in slots]
    hint = np.array([np.median(values) if len(values) else np.nan for values in given])
    return objective.with_data(objective.data, bounds), hint


def spread(model: NonlinearModel, points: Floats) -> Floats:
    """Points of the pooled objective, in rows, as points in which all groups are alike."""
    whole = np.empty((len(points), len(model.layout.labels)))
    for column, slots in zip(points.T, model.layout.slots, strict=True):
        whole[:, slots] = column[:, None]
    return np.clip(whole, *model.bounds)


def grouped_starts(
    model: NonlinearModel, objective: Residuals, search: Multistart, common: Floats
) -> list[Floats]:
    """Starts for a fit by groups, given the pooled fit `common`.

    Groups may differ so much that the pooled fit is far from all of them. So a few are searched
    alone, and each of those fits in turn supplies the shared parameters.
    """
    assert objective.cells is not None
    program, plain, (spans, columns) = model.roles.program, search.whole, objective.cells
    seeds = [common]
    large = np.flatnonzero(spans[:, 1] - spans[:, 0] > len(common))
    for span in spans[large[:: len(large) // _SEARCHED_CELLS + 1]]:
        rows = plain.within(span)
        if len(rows.data) == plain.inputs + 1 or rows.data[-1].any():
            alone = Multistart(program, rows, search.max_iter)
            best = alone.run(np.full(len(common), np.nan)).one(0)
            seeds += [Symmetries(alone, common).preferred(best.point)] if best.converged else []
    shared, starts, stock = _is_shared(model), [], search.draw({})[:64]
    for seed in seeds if shared.any() else seeds[:1]:
        bounds = objective.bounds[:, columns].transpose(1, 0, 2).copy()
        bounds[:, :, shared] = seed[shared]
        points, rss, _ = best_in_each(plain, spans, bounds, np.array([seed, *seeds]), stock)
        start = spread(model, seed[None])[0]
        start[columns] = points
        starts.append((rss.sum(), start))
    starts.sort(key=lambda pair: pair[0])
    return [spread(model, common[None])[0], *(start for _, start in starts[:2])]


def with_misses_searched(
    model: NonlinearModel, objective: Residuals, search: Multistart, point: Floats
) -> Floats:
    """The point, with a search of their own for the groups that it fits badly, the worst first."""
    assert objective.cells is not None
    program, (spans, columns), point = model.roles.program, objective.cells, point.copy()
    shared, failures = _is_shared(model), 0
    now = search.whole.evaluate_at_each(point[columns], spans).progress
    worst_first = np.argsort(-now["rss"] / np.diff(spans).ravel())
    for cell in worst_first[now["misfit"][worst_first] > 0].tolist():
        own = point[columns[cell]]
        rows = objective.cell(cell).holding(shared, own)
        found = Multistart(program, rows, search.max_iter).run(np.where(shared, own, np.nan))
        best = rows.evaluate_at(found.points[0])
        if best.rss < now["rss"][cell] * (1 - 1e-3):
            point[columns[cell]] = best.point
        elif (failures := failures + 1) == _SEARCHED_CELLS:
            break
    return point


def _is_shared(model: NonlinearModel) -> Bools:
    return np.array([name not in model.roles.groups for name in model.roles.program.parameters])


def reference_of(plain: Residuals, start: Floats, common: Floats) -> Floats:
    """What the groups' ties should be near: the start, or else the shape of the pooled fit."""
    shape = np.where(np.arange(len(common)) < plain.linear, np.nan, common)
    return np.where(np.isnan(start), shape, start)


def untied(
    model: NonlinearModel, plain: Residuals, spans: Ints, points: Floats, reference: Floats
) -> Floats:
    """Each span's point, or else its tied image that is nearest the `reference`."""

    def ties_in(run: int) -> Symmetries:
        return Symmetries(Multistart(model.roles.program, plain.within(spans[run]), 1), reference)

    points = points.copy()
    if len(points):
        longest = int(np.diff(spans).argmax())
        for run in np.flatnonzero(ties_in(longest).astray(points[longest], points)).tolist():
            points[run] = ties_in(run).preferred(points[run])
    return points


def best_in_each(
    plain: Residuals, spans: Ints, bounds: Floats | None, seeds: Floats, stock: Floats
) -> tuple[Floats, Floats, Ints]:
    """Fit each span of rows from the `seeds`, and from the best of a `stock` of candidates.

    Gives each span's best point, where ties go to the first seed, its sum of squares, and how
    many of the starts reached that.
    """

    def from_each(starts: Floats, runs: slice, settings: Settings) -> LMResults:
        count = starts.shape[1]
        own = None if bounds is None else bounds[runs].repeat(count, axis=0)
        jobs = starts.reshape(-1, starts.shape[2])
        return plain.minimise_batch(jobs, settings, spans[runs].repeat(count, axis=0), own)

    def best_of(runs: slice) -> tuple[Floats, Floats, Ints]:
        count = len(spans[runs])
        scores = from_each(np.tile(stock, (count, 1, 1)), runs, SCORING).progress["rss"]
        order = np.argsort(scores.reshape(count, -1), axis=1)
        picks = stock[order.take([0, 1, 3, 7], axis=1, mode="clip")]
        starts = np.concatenate([np.tile(seeds, (count, 1, 1)), picks], axis=1)
        fits = from_each(starts, runs, Settings(30, varpro=True, ftol=1e-7))
        rss = fits.progress["rss"].reshape(count, -1)
        reached = rss <= rss.min(axis=1, keepdims=True) * (1 + 1e-5)
        points = fits.points.reshape(starts.shape)[np.arange(count), reached.argmax(axis=1)]
        return points, rss.min(axis=1), reached.sum(axis=1)

    pieces = [slice(first, first + _AT_ONCE) for first in range(0, len(spans), _AT_ONCE)]
    points, rss, agreeing = zip(
        *with_progress(map(best_of, pieces), len(pieces), "searching"), strict=True
    )
    return np.concatenate(points), np.concatenate(rss), np.concatenate(agreeing)
