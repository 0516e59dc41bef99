"""Start values for parameters by group."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.estimation.nonlinear.model import NonlinearModel
from formulamodels.estimation.nonlinear.search import Search
from formulamodels.estimation.nonlinear.ties import Ties
from formulamodels.kernels.nonlinear.layout import Settings
from formulamodels.solvers.nonlinear import Objective

_SEARCHED_CELLS = 8


def pooled(model: NonlinearModel, objective: Objective, start: Floats) -> tuple[Objective, Floats]:
    """The plain objective in which all groups share each parameter, and a start for it."""
    slots = model.layout.slots
    lower, upper = objective.bounds
    bounds = np.array([[lower[each].min(), upper[each].max()] for each in slots]).T.copy()
    given = [start[each][~np.isnan(start[each])] for each in slots]
    hint = np.array([np.median(values) if len(values) else np.nan for values in given])
    return Objective(objective.tape, objective.data, bounds), hint


def spread(model: NonlinearModel, points: Floats) -> Floats:
    """Points of the pooled objective, in rows, as points in which all groups are alike."""
    whole = np.empty((len(points), len(model.layout.labels)))
    for column, slots in zip(points.T, model.layout.slots, strict=True):
        whole[:, slots] = column[:, None]
    return np.clip(whole, *model.bounds)


def grouped_starts(
    model: NonlinearModel, objective: Objective, search: Search, common: Floats
) -> list[Floats]:
    """Starts for a fit by groups, given the pooled fit `common`.

    Groups may differ so much that the pooled fit is far from all of them. So a few are searched
    alone, and each of those fits in turn supplies the shared parameters.
    """
    assert objective.cells is not None
    program, plain, (spans, columns) = model.roles.program, search.whole, objective.cells
    seeds = [common]
    large = np.flatnonzero(spans[:, 1] - spans[:, 0] > len(common))
    for first, last in spans[large[:: len(large) // _SEARCHED_CELLS + 1]]:
        rows = Objective(plain.tape, plain.data[:, first:last].copy(), plain.bounds)
        if len(rows.data) == plain.tape.inputs + 1 or rows.data[-1].any():
            alone = Search(program, rows, search.max_iter)
            best = alone.run(np.full(len(common), np.nan)).one(0)
            seeds += [Ties(alone, common).preferred(best.point)] if best.sound else []
    shared = np.array([name not in model.roles.groups for name in program.parameters])
    starts = []
    for seed in seeds if shared.any() else seeds[:1]:
        bounds = objective.bounds[:, columns].transpose(1, 0, 2).copy()
        bounds[:, :, shared] = seed[shared]
        points, rss = _best_in_each(search, spans, bounds, np.array([seed, *seeds]))
        start = spread(model, seed[None])[0]
        start[columns] = points
        starts.append((rss, start))
    starts.sort(key=lambda pair: pair[0])
    return [spread(model, common[None])[0], *(start for _, start in starts[:2])]


def _best_in_each(
    search: Search, spans: Ints, bounds: Floats, seeds: Floats
) -> tuple[Floats, float]:
    """Fit each run of rows from the seeds and from drawn candidates. Ties go to the first seed."""
    plain, runs = search.whole, np.arange(len(spans))
    drawn = search.draw({})
    scores = [
        plain.descend_each(
            np.tile(point, (len(spans), 1)), Settings(0, projecting=True, rough=1.0), spans, bounds
        ).progress["rss"]
        for point in drawn
    ]
    starts = [
        *(np.tile(seed, (len(spans), 1)) for seed in seeds),
        *drawn[np.argsort(scores, axis=0)[:4]],
    ]
    settings = Settings(30, projecting=True, rough=1e-8)
    fits = [plain.descend_each(start, settings, spans, bounds) for start in starts]
    rss = np.array([fit.progress["rss"] for fit in fits])
    first_best = np.argmax(rss <= rss.min(axis=0) * (1 + 1e-4), axis=0)
    return np.array([fit.points for fit in fits])[first_best, runs], float(rss.min(axis=0).sum())
