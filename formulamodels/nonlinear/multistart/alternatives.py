"""Other optima that fit about as well as the one that is returned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Floats, lengths
from formulamodels.errors import listing
from formulamodels.formula.tree import Call, Name, Node, walk
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart import tuning
from formulamodels.nonlinear.residuals import LMResult, Residuals
from formulamodels.nonlinear.sketch import terms_of
from formulamodels.nonlinear.structure import Structure

MOST = 12  # that are kept
_MOST_SHOWN = 3  # in a summary
_ALIKE = 1e-3  # estimates that differ by a smaller share of their size and error are the same
_EXACT_TWIN = 1e-7  # curves that differ by a smaller share are the same


class Alternatives(NamedTuple):
    """Coefficients in rows, their sums of squares, and whether each means something else.

    `excess` is by how many error variances each is worse than the fit; 0 for a twin.
    """

    coef: Floats = np.empty((0, 0))
    rss: Floats = np.empty(0)
    excess: Floats = np.empty(0)
    is_notable: Bools = np.empty(0, bool)
    were_sought: bool = True

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each, with the coefficients and `rss`."""
        cells = np.column_stack([self.coef.reshape(-1, len(names)), self.rss])
        return pd.DataFrame(cells, columns=[*names, "rss"])

    def notes(self, names: Sequence[str]) -> list[str]:
        """A summary's lines."""
        lines = []
        for place in np.flatnonzero(self.is_notable)[:_MOST_SHOWN]:
            pairs = zip(names, self.coef[place], strict=True)
            values = listing((f"{name} = {value:.4g}" for name, value in pairs), 12)
            if not (excess := self.excess[place]):
                lines.append(f"A tied solution fits equally well: {values}. `start` chooses.")
            else:
                way = f"{'worse' if excess > 0 else 'better'} by {abs(excess):.2g} error variances"
                lines.append(f"Another optimum fits about as well ({way}): {values}.")
        return lines


NOT_SOUGHT = Alternatives(were_sought=False)


def collect(
    model: NonlinearModel,
    objective: Residuals,
    nobs: int,
    best: LMResult,
    twins: Floats,
    others: list[LMResult],
) -> Alternatives:
    """List what differs from the `best` fit and from each other, the notable first.

    `twins` are points near its twins, in rows, and `others` are finished fits.
    """
    if not others and not len(twins):
        return Alternatives()
    margin = tuning.tie_margin(best.progress)
    variance = tuning.error_variance(best.progress, max(nobs - len(model.names), 1))
    found = [(point, best.rss) for point in _moved_onto(objective, best.point, twins)]
    for other in sorted(others, key=lambda other: other.rss):
        if other.converged and other.rss <= best.rss + tuning.CLOSE * variance:
            found.append((other.point, other.rss))
    errors = np.nan_to_num(lengths(best.cov_factor)) * np.sqrt(variance)
    kept, sums, notable = [best.point], [best.rss], [True]
    for point, rss in found:
        tolerance = _ALIKE * np.minimum(np.abs(point) + errors, 100 * errors) + 1e-7 * np.abs(point)
        if not (np.abs(np.array(kept) - point) <= tolerance).all(axis=1).any():
            ties = [p for p, r in zip(kept, sums, strict=True) if abs(r - rss) <= margin]
            images = (_is_relabelled(model.structure, *on_tape(objective, p, point)) for p in ties)
            notable.append(not any(images))
            kept.append(point)
            sums.append(rss)
    order = np.argsort(np.logical_not(notable), kind="stable")[1 : MOST + 1]
    coef = np.array(kept)[order][:, model.layout.places]
    gaps = np.array(sums)[order] - best.rss
    excess = np.where(np.abs(gaps) > margin, gaps / variance, 0)
    return Alternatives(coef, best.rss + gaps, excess, np.array(notable)[order])


def refitted(
    alternatives: Alternatives,
    model: NonlinearModel,
    objective: Residuals,
    nobs: int,
    best: LMResult,
) -> Alternatives:
    """The alternatives of a fit, once its rows or weights have changed and it has become `best`."""
    if not len(alternatives.rss):
        return alternatives
    points = np.array([model.point(coef) for coef in alternatives.coef])
    is_twin = alternatives.excess == 0
    others = [objective.minimise(point, model.settings) for point in points[~is_twin]]
    return collect(model, objective, nobs, best, points[is_twin], others)


def on_tape(objective: Residuals, *points: Floats) -> Floats:
    """Points in rows, with a value for each parameter as written: its first group's."""
    stacked = np.array(points)
    return stacked if objective.cells is None else stacked[:, objective.cells.columns[0]]


def _moved_onto(objective: Residuals, point: Floats, twins: Floats) -> Floats:
    """The exact twins of a point, from points near them.

    They are fitted to the point's own curve on a few rows, which needs no pass over a large table.
    """
    if not len(twins) or objective.cells is not None:
        return twins[:0]
    rows = objective.for_search().subsample(tuning.ROWS)
    data = rows.data.copy()
    data[rows.inputs] = rows.evaluate(point)[0]
    fits = rows.with_data(data).minimise_batch(twins[: 2 * MOST], tuning.LONG_FIT)
    reach = _EXACT_TWIN * fits.progress["response_norm"]
    return np.asarray(fits.points[np.sqrt(fits.progress["rss"]) < reach])


def _is_relabelled(structure: Structure, point: Floats, twin: Floats) -> bool:
    """Whether a twin differs only in signs, in turns of phases, or in the order of like terms."""
    if structure.searcher is not None:
        return False
    own = dict(zip(structure.parameters, np.abs([point, twin]).T, strict=True))
    changed = {name for name, pair in own.items() if not np.isclose(pair[0], pair[1], _ALIKE, 0)}
    if not (shapes := changed.intersection(structure.nonlinear).difference(structure.phases)):
        # A standard curve's convention says which of its two levels is which.
        kept = (structure.at(rule, twin[None], {}).item() for rule in structure.conventions)
        return not changed & structure.linear or not all(kept)
    # The share of one of two terms becomes that of the other.
    shapes = {name for name in shapes if not np.isclose(own[name].sum(), 1)}
    values = np.sort([own[name] for name in shapes] or [[0, 0]], axis=0)
    return np.allclose(values[:, 0], values[:, 1], _ALIKE, 0) and _are_apart(structure, shapes)


def _are_apart(structure: Structure, names: set[str]) -> bool:
    """Whether some sum holds every use of these parameters, with each in one term alone."""

    def uses(node: Node) -> int:
        return sum(isinstance(part, Name) and part.name in names for part in walk(node))

    sums = [n for n in walk(structure.sketch) if isinstance(n, Call) and n.function == "+"]
    for node in sums:
        counts = [len(structure.parameters_in(term) & names) for term in terms_of(node)]
        if max(counts) < sum(counts) == len(names) and uses(node) == uses(structure.sketch):
            return True
    return False
