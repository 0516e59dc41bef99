"""A nonlinear fit on Dask: searched for on a sample, and finished on all the rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import freeze
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import concatenated, refusal
from formulamodels.data.reader import Reader, header_of, is_numeric, no_rows
from formulamodels.data.sample import Sample, Weights
from formulamodels.data.scan import scan, summarised
from formulamodels.errors import ConvergenceError, FitError, collected_warnings, quoted, warn
from formulamodels.formula.tree import Name, names_in, substitute
from formulamodels.linalg.qr import RFactor
from formulamodels.nonlinear.arguments import constants_of
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.alternatives import refitted
from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.multistart.diagnosis import diagnose
from formulamodels.nonlinear.multistart.scan import narrow_features
from formulamodels.nonlinear.residuals import LMResult, Residuals, Watcher
from formulamodels.nonlinear.roles import Roles
from formulamodels.nonlinear.structure import structure_of
from formulamodels.problem import Problem
from formulamodels.rows import PartitionedRows

SAMPLE_ROWS = 1 << 17  # their fit has about three digits of the whole one, and three passes add ten
FEWEST_ROWS = 16  # from one partition
DOUBTFUL_PASSES = 12  # how long all the rows are given to settle a fit that the sample could not


def draw_sample(
    frame: Any, reader: Reader, roles: Roles, fixed: Mapping[str, Any]
) -> tuple[Reader, Sample]:
    """One pass for rows from every partition, with each level and each column's extremes."""
    sides = [substitute(side, constants_of(fixed)) for side in (roles.left, roles.right) if side]
    reader, summaries = summarised(frame, reader, sides)
    most = max(SAMPLE_ROWS // frame.npartitions, FEWEST_ROWS)
    groups, header = [*map(Name, roles.groups.values())], header_of(frame)
    # Where a model is undefined, it is most likely so at an end of some column.
    ends = [Name(name) for name in roles.variables if is_numeric(header, name)]
    features = len(structure_of(roles.program).locations)
    pairs = [(x.name, y) for x in ends for y in names_in(roles.left) if features]
    choose = functools.partial(_spread_rows, most, pairs, features)
    seen = scan(frame, reader, summaries, groups, ends, choose)
    parts, counts = seen.found
    shares = np.concatenate(counts)
    if is_thinned := shares.max() > 1:
        parts, shares = [seen.rows, *parts], np.append(np.ones(len(seen.rows)), shares)
    else:
        parts = [seen.rows.iloc[:0], *parts]  # for the order of categories
    table = replace(reader.table(concatenated(parts))[0], summaries=summaries)
    if reader.weights is not None:
        freeze(reader.weights, table)  # refuses a level that no row has
    weights = reader.weights_of(table)
    if weights is not None and not weights.values.any():
        raise no_rows()
    if is_thinned:
        weights = Weights(shares if weights is None else shares * weights.values)
    return reader, Sample(table, weights)


def _spread_rows(
    most: int, pairs: list[tuple[str, str]], features: int, table: ModelFrame
) -> tuple[list[Any], list[Floats]]:
    """About `most` of a partition's rows, and how many rows each stands for.

    Thinning would lose a narrow line, so some such `features` of each pair of columns are kept.
    """
    rows = _thinned(np.arange(len(table)), most)
    for pair in pairs if len(table) > most else ():
        axis, response = (as_numbers(name, table.columns[name]) for name in pair)
        rows = np.union1d(rows, _thinned(narrow_features(axis, response, features), most))
    sample = table.source.frame.take(rows if table.is_whole() else table.positions[rows])
    return [sample], [np.full(len(rows), len(table) / len(rows))]


def _thinned(rows: Ints, most: int) -> Ints:
    """At most so many of some rows. The golden ratio keeps them out of step with any period."""
    if len(rows) <= most:
        return rows
    places = np.arange(most) * (math.sqrt(5) - 1) / 2 % 1 * len(rows)
    return np.unique(rows[places.astype(np.int64)])


class Passes:
    """Gives the R factor of all the rows at a point. The first call also counts and sums them."""

    def __init__(self, rows: PartitionedRows, model: NonlinearModel) -> None:
        self.rows, self.model = rows, model

    def r_factor(self, point: Floats) -> Floats:
        """One pass."""
        model = self.model

        def step(part: Problem) -> RFactor:
            return RFactor(model.objective(part).r_factor(point))

        if self.rows.nobs:
            return np.asarray(self.rows.reduce(step).values)
        self.rows, r_factor = self.rows.first_pass(step)
        return np.asarray(r_factor.values)

    def objective(self, near: LMResult) -> Residuals:
        """The sum of squares of all the rows. Its own one row has the response's size, no more."""
        model = self.model
        size = np.full((len(model.inputs) + 1, 1), near.progress["response_norm"])
        kind = model.objective(self.rows.pattern)
        return kind.with_data(size).reduced_by(self.r_factor)

    def best_fit(
        self, sample: Problem, start: Floats, search: bool | None, watch: Watcher | None
    ) -> Outcome:
        """Search on the sample, and go on from its best point, even if that is no optimum."""
        model, where = self.model, f"On a sample of {len(sample.table):,} rows: "
        with collected_warnings() as messages:
            pilot = best_fit(sample, model, start, search)
        for message in messages:
            warn(f"{where}{message}")
        if pilot.error is not None and not math.isfinite(pilot.result.rss):
            raise pilot.error
        best = self._minimise(sample, pilot.result, pilot.result.point, watch)
        if not best.converged:
            error = self._diagnosed(sample, best) if pilot.error is None else pilot.error
            if error is pilot.error and len(sample.table) < self.rows.nobs:
                error.args = (f"{where}{error} A few passes over all the rows did no better.",)
            return Outcome(best, pilot.searched, error=error)
        objective = model.objective(sample).reduced_by(self.r_factor)
        others = refitted(pilot.alternatives, model, objective, self.rows.nobs, best)
        return Outcome(best, pilot.searched, others)

    def _minimise(
        self, sample: Problem, pilot: LMResult, start: Floats, watch: Watcher | None
    ) -> LMResult:
        settings = self.model.settings
        if not pilot.converged:
            settings = settings._replace(max_iter=min(settings.max_iter, DOUBTFUL_PASSES))
        return (
            self.model.objective(sample).reduced_by(self.r_factor).minimise(start, settings, watch)
        )

    def _diagnosed(self, sample: Problem, best: LMResult) -> FitError:
        """Say why all the rows have no optimum where the sample has one."""
        model, nowhere = self.model, np.empty((0, len(best.point)))
        if best.progress["stop"] == Stop.UNDEFINED:

            def complain(part: Problem) -> None:
                if not np.isfinite((objective := model.objective(part)).r_factor(best.point)).all():
                    raise diagnose(part, model, objective, best, nowhere)

            self.rows.reduce(complain)
            return ConvergenceError("The sum of squares overflows. Rescale the response.")
        if model.breakpoints:
            names = quoted(model.layout.labels[place] for place in model.breakpoints)
            raise refusal(
                f"estimating {names}, where the model has a jump or ends on a kink,",
                "Estimate it on a sample, and hold it with `fixed=`.",
            )
        objective = model.objective(sample).reduced_by(self.r_factor)
        return diagnose(sample, model, objective, best, nowhere)
