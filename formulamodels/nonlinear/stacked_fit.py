"""The result of a fit with several responses, or a complex one, whose rows were stacked."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import Floats, Ints, quiet
from formulamodels.data.factor import Factor, as_factor
from formulamodels.data.model_frame import ModelFrame, read_model_frame
from formulamodels.data.partitions import is_dask, refusal
from formulamodels.data.source import snapshot
from formulamodels.errors import ArgumentError, listing, quoted
from formulamodels.formula.tree import Node, names_in
from formulamodels.inference.effective_dose import effective_doses
from formulamodels.inference.inverse_prediction import chosen_variable
from formulamodels.inference.prediction import Predictor, Request, components_of
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.profile import Profiler
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.nonlinear.responses import IMAGINARY, RESPONSE, Response, own_rows, part_of
from formulamodels.problem import Problem
from formulamodels.results import statistics
from formulamodels.results.coefficients import Remembered
from formulamodels.results.fit import refused
from formulamodels.rows import HeldRows, Tally, tally_of

_ONE_RESPONSE = (
    "here: it needs a formula with one real response. To check this fit, use `diagnostics`, "
    "`residuals` or `lack_of_fit`, and to use it, `predict`."
)


class Channel(NamedTuple):
    """A real response, or one part of a complex one."""

    response: Response
    place: int
    part: str = ""  # "Re" or "Im"

    @property
    def label(self) -> str:
        """Its name in results."""
        return f"{self.part}({self.response.label})" if self.part else self.response.label

    @property
    def left(self) -> Node | None:
        """Its left side."""
        left = self.response.left
        return part_of(left, self.part) if self.part and left else left

    def rows_in(self, table: ModelFrame) -> Ints:
        """Its own rows of a stacked table."""
        return own_rows(table, self.place, self.part == "Im")


class StackedRows(HeldRows):
    """Rows that are the cells of a table."""

    @functools.cached_property
    def tally(self) -> Tally:
        """Their totals, with each response and each complex part measured against its own mean."""
        problem, whole = self._problem, tally_of(self._problem)
        columns = problem.table.columns
        channels = 2 * as_factor(columns[RESPONSE]).codes + np.asarray(columns[IMAGINARY])
        parts = (problem.take(np.flatnonzero(channels == each)) for each in np.unique(channels))
        total = sum(tally_of(part).total for part in parts)
        return replace(whole, response=replace(whole.response, products=np.array([[total]])))


@dataclass(frozen=True, eq=False, repr=False)
class StackedFit(NonlinearFit):
    """A nonlinear fit of several responses, or of a complex one.

    `fitted`, `residuals`, `weights` and `predict` have a column for each response. `nobs` counts
    the residuals, of which a complex value has two.
    """

    influence = refused("influence", _ONE_RESPONSE)
    dfbetas = refused("dfbetas", _ONE_RESPONSE)
    check = refused("check", _ONE_RESPONSE)
    curvature = refused("curvature", _ONE_RESPONSE)
    cv_error = refused("cv_error", _ONE_RESPONSE)
    test_error = refused("test_error", _ONE_RESPONSE)
    means = refused("means", _ONE_RESPONSE)
    pairwise = refused("pairwise", _ONE_RESPONSE)

    @property
    def sigma(self) -> Any:
        """The residual standard error of each response, or one for all if they share it."""
        if not self._has_own_sds:
            return super().sigma
        sigma, ratios = super().sigma, self._errors.parts["variance"][1]
        labels = [response.label for response in self._model.roles.responses]
        return pd.Series([sigma * ratios.get(y, 1.0) for y in labels], labels)

    @property
    def weights(self) -> Any:
        """The weight of each cell. A robust loss gives the parts of a complex one a weight each."""
        weights = super().weights
        if not self._errors.has_likelihood:
            return weights
        return weights.apply(np.real) if weights.ndim == 2 else weights.map(np.real)

    @property
    def adj_r2(self) -> float:
        """`r2`, adjusted for the number of coefficients."""
        total_df = self.nobs - len(self._channels)
        return float(statistics.adjusted_r_squared(self.r2, total_df, self.df_resid))

    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics. Responses with their own SD have a `sigma` each."""
        row = super().glance()
        if not self._has_own_sds:
            return row
        return row.drop(columns="sigma").assign(**self.sigma.add_prefix("sigma_"))

    @quiet
    def predict(self, new: Any = None, *arguments: Any, **options: Any) -> Any:
        """Work out each response on new rows, or on those of the fit.

        The arguments are those of a fit with one response, and `weights` and `sd` may be dicts by
        response. With an interval the columns have two levels, the response and `fit lower upper`,
        and a complex response has an interval for each of its parts.
        """
        if is_dask(new):
            raise refusal("`predict` with several or complex responses")
        table = None if new is None else snapshot(new).to_pandas()
        request = Request(*arguments, **options)
        # To be transformed back, a response may need its own rows: for their signs, or residuals.
        with_rows = new is None or bool(request.back_transform and self._rows.held)
        results = []
        for channel in self._channels:
            own: dict[str, Any] = {
                name: value.get(channel.response.label) if isinstance(value, Mapping) else value
                for name, value in request._asdict().items()
            }
            marked = None if table is None else table.assign(**self._marks(channel))
            results.append(self._of_channel(channel, with_rows).predict(marked, **own))
        joined = self._joined(results)
        if request.back_transform is None or joined.ndim == 1:
            return joined
        # The values are now those of the columns themselves, such as y for log(y).
        lefts = {y.label: [*names_in(y.left)] for y in self._model.frozen.responses}
        columns = {label: names[0] for label, names in lefts.items() if len(names) == 1}
        return joined.rename(columns=columns, level=0)

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with the columns `.fitted` and `.resid` for each response."""
        table = snapshot(self._rows.data if data is None else data).to_pandas()
        for name, values in ((".fitted", self.fitted), (".resid", self.residuals)):
            wide = values.to_frame(name) if values.ndim == 1 else values.add_prefix(f"{name}.")
            for label, column in wide.items():
                table[str(label)] = np.asarray(column)
        return table

    def inverse_predict(
        self,
        y: ArrayLike,
        variable: str | None = None,
        replicates: ArrayLike = 1,
        *,
        response: str | None = None,
        at: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Find the predictor value behind each reading of one `response`, such as `"A"`.

        The other arguments are those of a fit with one response.
        """
        fit, variable, at = self._along("`inverse_predict`", response, variable, at)
        return fit.inverse_predict(y, variable, replicates, at=at, **options)

    @quiet
    def effective_dose(
        self,
        percent: ArrayLike = 50,
        variable: str | None = None,
        *,
        response: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        method: str = "delta",
    ) -> pd.DataFrame:
        """Find where one `response` has gone some percentage of the way to its limit.

        The other arguments are those of a fit with one response.
        """
        fit, variable, at = self._along("`effective_dose`", response, variable, at)
        return self._derived(effective_doses(fit._predictor, percent, variable, at), level, method)

    def _along(
        self, member: str, response: str | None, variable: str | None, at: Any
    ) -> tuple[NonlinearFit, str, Any]:
        """One response as a fit, the column to solve for, and the values of all other columns."""
        channels = {channel.label: channel for channel in self._channels}
        if not isinstance(response, str) or response not in channels:
            raise ArgumentError(f"{member} needs `response=`, which is one of {quoted(channels)}.")
        channel, columns = channels[response], self._rows.schema.columns
        amounts = [n for n in channel.response.variables if not isinstance(columns[n], Factor)]
        at = {**self._marks(channel), **(at or {})} if isinstance(at, Mapping | None) else at
        return self._of_channel(channel, with_rows=True), chosen_variable(amounts, variable), at

    @quiet
    def components(self, new: Any = None) -> pd.DataFrame:
        """Take the model apart: a column for each term of a response, named part and state."""
        schema, names = self._rows.schema, self._model.roles.variables
        if new is None:
            cells = self._problem.table
            table = schema.conform(read_model_frame(cells.source, names, cells.mask))
        else:
            table = schema.read_alike(new, names)
        return components_of(self._estimate, table)

    @property
    def _responses(self) -> list[list[Predictor]]:
        by_response = itertools.groupby(self._channels, key=lambda channel: channel.place)
        return [list(map(self._to_draw, channels)) for _, channels in by_response]

    @property
    def _has_own_sds(self) -> bool:
        is_pooled = self._spec.options["pooled"] or self._errors.known_sd
        return len(self._model.roles.responses) > 1 and not is_pooled

    @property
    def _channels(self) -> list[Channel]:
        return [
            Channel(response, place, part)
            for place, response in enumerate(self._model.frozen.responses)
            for part in (("Re", "Im") if response.is_complex else ("",))
        ]

    def _of_channel(self, channel: Channel, with_rows: bool) -> NonlinearFit:
        """The same estimates and covariance, as a fit of one response."""
        rows = self._rows
        if with_rows:
            own = self._problem.take(channel.rows_in(self._problem.table))
            rows = HeldRows(replace(own, left=channel.left))
        estimate = self._estimate._replace(left=channel.left)
        known = Remembered(self._vcov, None)  # it needs the rows of all responses
        return NonlinearFit(self._spec, estimate, rows, self._outcome, _remembered=known)

    def _to_draw(self, channel: Channel) -> Predictor:
        fit, hidden = self._of_channel(channel, with_rows=True), self._marks(channel)
        drawn = replace(self._model, hidden=frozenset(hidden))
        return replace(fit._predictor, rows=fit._rows.with_model(drawn))

    def _marks(self, channel: Channel) -> dict[str, Any]:
        """The hidden columns, and stand-ins for the columns that only other responses need."""
        marks: dict[str, Any] = {}
        for name in self._model.roles.variables:
            if name not in channel.response.variables:
                column = self._rows.schema.columns[name]
                marks[name] = column.levels[0] if isinstance(column, Factor) else 1.0
        return marks | {RESPONSE: channel.response.label, IMAGINARY: float(channel.part == "Im")}

    @quiet
    def _by_row(self, name: str, values: Callable[[Problem], Floats]) -> Any:
        table, cells = self._problem.table, values(self._problem)
        each = (channel.rows_in(table) for channel in self._channels)
        return self._joined([table.take(rows).spread(cells[rows], name) for rows in each])

    def _joined(self, results: list[Any]) -> Any:
        """Put the results of the channels side by side, with two parts as one complex column."""
        pairs = zip(self._channels, results, strict=True)
        if results[0].ndim == 2:
            return pd.concat({channel.label: result for channel, result in pairs}, axis=1)
        columns: dict[str, Any] = {}
        for channel, result in pairs:
            label = channel.response.label
            columns[label] = columns[label] + 1j * result if channel.part == "Im" else result
        return columns[label] if len(columns) == 1 else pd.concat(columns, axis=1)

    def _profiler(self, required: bool) -> Profiler | None:
        """With an SD for each response, a profile estimates the SDs again at each point."""
        if not (required and self._has_own_sds) or self._has_sandwich or self._outcome.error:
            return super()._profiler(required)
        objective = _concentrated(self._problem, self._model)
        best = objective.evaluate_at(self._model.point(self._estimates))
        return Profiler(objective, best, math.sqrt(best.rss / self.df_resid))

    def _error_notes(self) -> list[str]:
        if not self._has_own_sds:
            return super()._error_notes()
        _, *notes = self._of_channel(self._channels[0], with_rows=False)._error_notes()
        sds = listing((f"{label} {sd:.4g}" for label, sd in self.sigma.items()), len(self.sigma))
        size = f"Residual standard errors: {sds}, on {self.df_resid} degrees of freedom"
        return [size, *(note for note in notes if not note.startswith("Variance:"))]


def _concentrated(problem: Problem, model: NonlinearModel) -> Residuals:
    """The sum of squares whose minimum is the likelihood's maximum, if each response has its SD.

    That is the geometric mean of the responses' mean squares, times the number of cells. It is also
    their sum under weights that bring each mean square to that mean, and has that sum's gradient.
    """
    plain, rows = model.arrange(problem.table, [problem.response, np.sqrt(problem.weights)])
    codes = as_factor(problem.table.columns[RESPONSE]).codes[rows]
    counts = np.bincount(codes, plain.data[-1] > 0)

    def r_factor(point: Floats) -> Floats:
        mean_squares = np.bincount(codes, plain.residuals(point) ** 2) / counts
        common = np.exp(np.average(np.log(mean_squares), weights=counts))
        data = plain.data.copy()
        data[-1] *= np.sqrt(common / mean_squares)[codes]
        return replace(plain, data=data).r_factor(point)

    return plain.reduced_by(r_factor)
