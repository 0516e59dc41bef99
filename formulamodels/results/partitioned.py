"""Fits to a Dask frame. Members that need the rows in memory refuse, since the problem does."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from formulamodels.arrays import quiet, ratio
from formulamodels.data.convert import as_array
from formulamodels.data.partitions import ELSEWHERE, refusal
from formulamodels.errors import FitError, check_choice
from formulamodels.inference.influence import SANDWICHES, Sandwich, sandwich
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.model import design_of
from formulamodels.linear.partitioned import RFactor
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.partitioned import Passes
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.penalised.fit import PathFit, PenalisedFit
from formulamodels.penalised.partitioned import PartitionedRows
from formulamodels.penalised.ridge_fit import RidgeFit
from formulamodels.problem import Problem
from formulamodels.results.fit import Fit, FitSpec, fit_spec
from formulamodels.results.lazy import mapped, spread_over, with_row_options
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.summary import Grid
from formulamodels.rows import PartitionedProblem, header_of


def dask_spec(
    function: Callable[..., Any], formula: str, frame: Any, options: Mapping[str, Any]
) -> FitSpec:
    """Record a call on a Dask frame. Its source has the header and the frame, and no rows."""
    source = replace(header_of(frame), frame=frame.copy(), index=ELSEWHERE, fetch=_empty_column)
    return fit_spec(function, formula, source, **options)


def _empty_column(frame: Any, position: int) -> Any:
    return as_array("", frame._meta.iloc[:, position])


class _Partitioned(Fit):
    """What gives a value for each row is lazy."""

    _problem: PartitionedProblem

    @property
    def fitted(self) -> Any:
        """The model's value for each input row, as a lazy Dask series; NaN where left out."""
        return self._by_row("fitted")

    @property
    def residuals(self) -> Any:
        """The response less `fitted`, as a lazy Dask series."""
        return self._by_row("residuals")

    def _by_row(self, name: str) -> Any:
        local, coef = self._problem.portable().local, self._estimates

        @quiet
        def values(part: Any) -> pd.Series[float]:
            rows = local(part)
            if name == "weights":
                return rows.table.spread(rows.weights, name)
            mean = rows.model.mean(coef, rows.table) if len(rows.table) else rows.response
            return rows.table.spread(mean if name == "fitted" else rows.response - mean, name)

        return mapped(self._problem.frame, self._problem.reader.needed, values)

    def predict(self, new: Any = None, interval: Any = None, *more: Any, **options: Any) -> Any:
        """As for a fit in memory. On a Dask frame, or the fit's own, the result is lazy."""
        options |= zip(("level", "weights", "sd", "back_transform"), more, strict=False)
        if options.get("back_transform") == "mean":
            raise refusal('`back_transform="mean"`', 'Use `back_transform="median"`.')
        if new is not None:
            return super().predict(new, interval, **options)  # type: ignore[misc]
        frame, options, names = with_row_options(self._problem.frame, options)
        fit, reader = self._portable(), self._problem.reader
        values = spread_over(reader, lambda rows: fit.predict(rows, interval, **options))
        return mapped(frame, [*reader.needed, *names], values)

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Fit again, with another formula, other `data` or other options."""
        return super().update(formula, **{"data": self._spec.source.frame, **options})

    def _portable(self) -> Self:
        call = self._spec._replace(source=self._problem.table.source, options={})
        return replace(self, _spec=call, _problem=self._problem.portable())


class _LeastSquares(_Partitioned, LeastSquaresFit):
    @property
    def weights(self) -> Any:
        """Each row's weight, as a lazy Dask series."""
        return self._by_row("weights")

    @property
    def _log_weights(self) -> float:
        return self._problem.tally.log_weights

    @quiet
    def with_vcov(self, kind: str = "HC3") -> Self:
        """The same fit with a sandwich covariance, which takes one pass."""
        check_choice("kind", kind, SANDWICHES)
        if not self.df_resid:
            raise FitError("A sandwich covariance needs more rows than coefficients.")
        solution = replace(self._solution, rank=0)  # HC1's factor is not the partitions' to apply

        def step(part: Problem) -> RFactor:
            residuals = part.response - part.model.mean(solution.coef, part.table)
            return RFactor(sandwich(part, solution, residuals, kind).middle.T)

        factor = math.sqrt(self.nobs / self.df_resid) if kind == "HC1" else 1.0
        return replace(
            self, _sandwich=Sandwich(kind, factor * self._problem.map_reduce(step).values.T)
        )


class PartitionedLinearFit(_LeastSquares, LinearFit):
    """A linear model of a Dask frame."""

    def _residual_parts(self) -> list[str | Grid]:
        return []  # quartiles cannot be merged


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedNonlinearFit(_LeastSquares, NonlinearFit):
    """A nonlinear fit to a Dask frame."""

    _problem: PartitionedProblem
    _sum_of_squares: float

    def _total(self, centred: bool = True) -> float:
        return self._sum_of_squares

    def _objective(self) -> Residuals:
        return Passes(self._problem, self._model).objective(self._outcome.result)


class _Penalised(_Partitioned, PenalisedFit):
    _rows: PartitionedRows

    @functools.cached_property
    @quiet
    def rss(self) -> float:
        """The residual sum of squares, weighted as the fit is."""
        return self._rows.rss(self._estimates)

    @property
    def r2(self) -> float:
        """One less `rss` over the total sum of squares, as for `lm`."""
        moments, is_centred = self._rows.moments, design_of(self._problem).intercept
        total = moments.products[-1, -1] + (not is_centred) * moments.weight * moments.mean[-1] ** 2
        return 1 - ratio(self.rss, float(total))

    @property
    def _mean_weight(self) -> float:
        return self._rows.moments.weight / self.nobs

    def _portable(self) -> Self:
        fit = super()._portable()
        return replace(fit, _rows=replace(self._rows, problem=fit._problem))


class PartitionedPathFit(_Penalised, PathFit):
    """A lasso, elastic net or bridge fit to a Dask frame."""


class PartitionedRidgeFit(_Penalised, RidgeFit):
    """A ridge fit to a Dask frame."""
