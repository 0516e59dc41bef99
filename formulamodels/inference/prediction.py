"""Predictions, with confidence and prediction intervals."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.arrays import Bools, Floats
from formulamodels.data.factor import Factor, all_numerals
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import is_dask, map_partitions, refusal
from formulamodels.data.reader import with_row_options
from formulamodels.data.sample import PerRow, read_sample
from formulamodels.data.source import snapshot
from formulamodels.errors import ArgumentError, DataError, FitError, check_choice, quoted, warn
from formulamodels.formula.tree import Name
from formulamodels.inference.back_transform import inverse_of, smeared
from formulamodels.inference.distributions import check_level, critical_t
from formulamodels.inference.frames import columns_by_input_row
from formulamodels.problem import Estimate, Problem, row_slices
from formulamodels.rows import Rows
from formulamodels.vcov import Vcov

SLOPE_STEP = 1e-4  # standard errors: a central difference is then right to about eight digits


class Request(NamedTuple):
    """The options of `predict`."""

    interval: str | None = None
    level: float = 0.95
    weights: PerRow | None = None
    sd: PerRow | None = None
    back_transform: str | None = None
    se: bool = False

    @property
    def needs_noise(self) -> bool:
        """Whether the answer depends on the size of each new row's error."""
        return self.interval == "prediction" or self.back_transform == "mean"

    def check(self) -> None:
        """Refuse options that are unknown, or would do nothing."""
        check_choice("interval", self.interval, [None, "confidence", "prediction"])
        check_choice("back_transform", self.back_transform, [None, "median", "mean"])
        check_choice("se", self.se, [False, True])
        check_level(self.level)
        if not self.needs_noise and (self.weights is not None or self.sd is not None):
            raise ArgumentError(
                '`weights` and `sd` matter only with interval="prediction" or '
                'back_transform="mean".'
            )


def components_of(estimate: Estimate, table: ModelFrame) -> pd.DataFrame:
    """The parts of a model in some rows, on the input's index. They may be complex."""
    columns: dict[str, Any] = {}
    for label, values in estimate.model.components(estimate.solution.coef, table).items():
        columns[label] = table.spread(values.real)
        if np.iscomplexobj(values):
            columns[label] = columns[label] + 1j * table.spread(values.imag)
    return pd.DataFrame(columns)


def read_at(at: Mapping[str, Any] | None) -> dict[str, Any]:
    """The argument `at`, which gives values to some of a model's columns."""
    if not isinstance(at, Mapping | None):
        raise ArgumentError('`at` is a dict of columns\' values, as in at={"dose": 2}.')
    return dict(at or {})


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model as a function of new rows, with its uncertainty by the delta method.

    `noise` is the SD of an error with weight 1. A fit with no `vcov` gives no intervals.
    """

    estimate: Estimate
    rows: Rows
    noise: float
    vcov: Vcov | None = None

    def predict(self, new: Any, request: Request) -> Any:
        """Predict for a table, a Dask frame, or with None the rows of the fit."""
        request.check()
        per_row: dict[str, Any] = {"weights": request.weights, "sd": request.sd}
        if new is not None and not is_dask(new):
            return self._predicted(self.predictable(self.read(new)), request)
        if request.back_transform == "mean":
            self._rows_to_smear()  # to refuse now, and not when Dask computes the result
        if request.back_transform == "median" and self.rows.held is None:
            # A trial on no rows fetches what the inverse needs to know of the fitted ones.
            self._on_scale(self.rows.schema, request._replace(interval=None), 0.0, [np.empty(0)])
        portable = replace(self, rows=self.rows.portable())
        bare = request._replace(weights=None, sd=None)  # Dask series are not for its workers
        if new is None:
            return self.rows.map(
                lambda part, **given: portable._predicted(part.table, bare._replace(**given), part),
                **per_row,
            )
        if self.estimate.model.timing_columns:  # a partition could cut an experiment
            raise refusal("`predict` for differential equations")
        if not self.is_pointwise:
            raise refusal("`predict` with a Python function that mixes rows")
        frame, per_row, names = with_row_options(new, per_row)
        names += self.estimate.model.variables
        if request.needs_noise or request.back_transform:
            names += self.rows.schema.columns  # the left side and the SD may read any of them
        request = bare._replace(**per_row)
        return map_partitions(frame, names, lambda part: portable.predict(part, request))

    def read(self, new: Any) -> ModelFrame:
        """The new rows that have all that the model reads."""
        names = self.estimate.model.variables
        if isinstance(new, list | tuple | range | np.ndarray | pd.Series | float | int):
            example = ", ".join(f'"{name}": values' for name in names[:3])
            call = f"predict({{{example}, ...}})" if len(names) > 3 else f"predict({{{example}}})"
            raise DataError(f"New rows need the names of their columns, as in {call}.")
        return self.rows.schema.read_alike(new, names)

    @functools.cached_property
    def is_pointwise(self) -> bool:
        """Whether a row's value depends on that row alone. A Python function is tried on half."""
        if self.estimate.model.is_pointwise or (held := self.rows.held) is None:
            return self.estimate.model.is_pointwise
        rows = np.random.default_rng(0).permutation(len(held.table))[: len(held.table) // 2 + 1]
        try:
            alone = self.mean(held.table.take(rows))
        except Exception:  # a function made for these very rows may fail in any way on others
            return False
        return bool(np.allclose(alone, self.mean(held.table)[rows], 1e-6, 0, equal_nan=True))

    def check_pointwise(self, member: str) -> None:
        """Refuse to work out, at chosen values, a model that needs all its rows together."""
        if not self.is_pointwise:
            raise FitError(
                f"{member} is not available: the model calls a Python function whose value in one "
                "row depends on the other rows."
            )

    def is_factor(self, name: str) -> bool:
        """Whether the model takes a column's values as labels, even if they are numbers."""
        column = self.rows.schema.columns[name]
        is_labels = isinstance(column, Factor) and not all_numerals(column)
        return is_labels or name in self.estimate.model.grouping_columns

    def levels(self, name: str) -> dict[str, Any]:
        """The values that a column of labels had in the fit, by label."""
        factor = self.rows.levels_of(name)
        return dict(zip(factor.labels, factor.levels, strict=True))

    def mean(self, table: ModelFrame) -> Floats:
        """The model's value in each row."""
        return self.estimate.model.mean(self.estimate.solution.coef, table)

    def is_estimable(self, table: ModelFrame) -> Bools:
        """Which rows' values do not depend on aliased coefficients."""
        return self.estimate.model.estimable(self.estimate.solution, table, self.estimate.nobs)

    def stderr(self, table: ModelFrame, noise: Floats | float = 0.0) -> tuple[Floats, Any]:
        """The standard error of each row's value plus an error of SD `noise`, and its df."""
        assert self.vcov is not None
        model, solution = self.estimate.model, self.estimate.solution
        factor, noise = self.vcov.factor(solution.cov_factor), np.broadcast_to(noise, len(table))
        stderr, dfs = np.full(len(table), np.nan), []
        blocks = row_slices(len(table), len(factor)) if model.is_pointwise else [slice(None)]
        if np.isnan(factor).all():  # no coefficient has a standard error
            return stderr, self.vcov.df
        for rows in blocks:
            loadings = model.project(solution.coef, table.take(rows), factor)
            stderr[rows] = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))
            if noise.any():
                dfs.append(self.vcov.prediction_df(loadings, noise[rows], table.take(rows)))
            else:
                dfs.append(self.vcov.df_of(loadings))
        df = np.concatenate(dfs) if dfs and np.ndim(dfs[0]) else self.vcov.df
        return np.hypot(stderr, noise) if noise.any() else stderr, df

    def half_width(self, table: ModelFrame, level: float, noise: Floats | float = 0.0) -> Floats:
        """How far an interval reaches on each side of each row's value."""
        stderr, df = self.stderr(table, noise)
        return np.asarray(critical_t(level, df) * stderr)

    def new_sd(
        self, table: ModelFrame, weights: PerRow | None, sd: PerRow | None
    ) -> Floats | float:
        """The SD of a new observation in each row: as given, or else by the error model."""
        errors, schema = self.estimate.errors, self.rows.schema
        if weights is not None or sd is not None:
            if not len(table):
                return self.noise
            sample = read_sample(snapshot(table.source), [], weights=weights, sd=sd)
            assert sample.weights is not None
            values = sample.table.spread(sample.weights.values).to_numpy()[table.positions]
            return (1.0 if sd is not None else self.noise) / np.sqrt(values)
        if errors.weights is None:
            return self.noise
        needed = errors.sd_columns(schema.source)
        if needed is None or not {*needed} <= table.source.positions.keys():
            argument = "sd" if errors.known_sd or errors.is_estimated else "weights"
            columns = f", or the columns that give it, {quoted(needed)}" if needed else ""
            raise DataError(
                "The fit is weighted, so this prediction needs each new row's own variance. "
                f"Give `{argument}=`{columns}."
            )
        rows = schema.read_alike(table.source, [*table.columns, *needed])
        sds = errors.relative_sd(rows, self.mean(rows))
        return self.noise * np.asarray(rows.spread(sds), np.float64)[table.positions]

    def predictable(self, table: ModelFrame) -> ModelFrame:
        """Refuse rows where a term is undefined, and leave out those that the fit cannot tell."""
        model = self.estimate.model
        model.check_defined(table)
        if (known := self.is_estimable(table)).all():
            return table
        aliased = np.array(model.names)[np.isnan(self.estimate.solution.coef)]
        warn(
            f"The prediction is NaN in {table.rows_where(~known)}: it depends on "
            f"{quoted(aliased)}, which the data of the fit could not estimate."
        )
        return table.take(known)

    def values(
        self, table: ModelFrame, request: Request, noise: Floats | float = 0.0
    ) -> list[Floats]:
        """The prediction in each row, and the ends of any interval. `noise` is each error's SD."""
        ends = [self.mean(table)]
        if request.interval is not None:
            added = noise if request.interval == "prediction" else 0.0
            reach = self.half_width(table, request.level, added)
            ends += [ends[0] - reach, ends[0] + reach]
        return self._on_scale(table, request, noise, ends)

    def _predicted(self, table: ModelFrame, request: Request, own: Problem | None = None) -> Any:
        """The values in some rows. If those are the fit's `own`, their weights are known."""
        weights, sd = request.weights, request.sd
        noise: Floats | float = 0.0
        if request.needs_noise and own is not None and weights is None and sd is None:
            noise = self.noise / np.sqrt(own.weights)
        elif request.needs_noise:
            noise = self.new_sd(table, weights, sd)
        fit, *ends = self.values(table, request, noise)
        if not (ends or request.se):
            return table.spread(fit, "fit")
        columns = {"fit": fit}
        if request.se:
            columns["std_error"] = self._stderr_on_scale(table, request, noise)
        columns |= zip(["lower", "upper"], ends, strict=False)
        return columns_by_input_row(table, columns)

    def _stderr_on_scale(
        self, table: ModelFrame, request: Request, noise: Floats | float
    ) -> Floats:
        """The standard error of the curve, carried through any `back_transform` by its slope."""
        stderr = self.stderr(table)[0]
        if request.back_transform is None or isinstance(self.estimate.left, Name):
            return stderr
        mean, step = self.mean(table), SLOPE_STEP * stderr
        band = request._replace(interval="confidence")
        _, lower, upper = self._on_scale(table, band, noise, [mean, mean - step, mean + step])
        return (upper - lower) / (2 * SLOPE_STEP)

    def _on_scale(
        self, table: ModelFrame, request: Request, noise: Floats | float, ends: list[Floats]
    ) -> list[Floats]:
        """Values of the left side, on the scale that was asked for."""
        if request.back_transform is None or isinstance(self.estimate.left, Name):
            return ends
        inverse = inverse_of(self.estimate, self.rows, table)
        values = [inverse(end) for end in ends]
        if request.back_transform == "mean":
            problem = self._rows_to_smear()
            errors = problem.weighted(problem.residuals(self.estimate.solution.coef))
            errors = errors[problem.counted]
            sizes = np.nan_to_num(np.divide(noise, self.noise), posinf=np.inf)  # 0/0 if it is exact
            # The ends of a prediction interval are quantiles, which need no correction.
            count = 1 if request.interval == "prediction" else len(ends)
            values[:count] = [smeared(inverse, end, errors, sizes) for end in ends[:count]]
        if request.interval is None:
            return values
        return [values[0], np.minimum(*values[1:]), np.maximum(*values[1:])]

    def _rows_to_smear(self) -> Problem:
        """The rows of the fit, over whose residuals `back_transform="mean"` averages."""
        if self.estimate.errors.uncertain_predictors:
            raise FitError('`back_transform="mean"` needs exact predictors. Use "median".')
        return self.rows.collect('`back_transform="mean"`')
