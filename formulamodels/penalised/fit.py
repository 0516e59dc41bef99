"""What penalised fits share, and the result of those that follow a path."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet, ratio
from formulamodels.data.sample import PerRow
from formulamodels.design.plan import plan_formula
from formulamodels.errors import ArgumentError
from formulamodels.inference import prediction, prediction_error
from formulamodels.inference.influence import augmented, influence_of
from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.fit import LinearFit, carried_options
from formulamodels.linear.model import design_of
from formulamodels.parallel import with_progress
from formulamodels.penalised.arguments import still_exempt
from formulamodels.penalised.cross_validation import Curve
from formulamodels.penalised.folds import Folding, read_folds
from formulamodels.penalised.observations import observe
from formulamodels.penalised.penalties import Penalty
from formulamodels.penalised.selection import PenalisedSolution, solve_by_cross_validation
from formulamodels.penalised.summary import summarise
from formulamodels.plots.options import PlotOptions
from formulamodels.results.fit import Fit
from formulamodels.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from formulamodels.plots.canvas import Target

_NO_INTERVALS = (
    "A penalised fit gives no intervals: shrinking biases it by an unknown amount, so they would "
    "not cover. `cv` estimates its error of prediction."
)


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(Fit):
    """A linear fit whose coefficients are shrunk by a penalty."""

    _penalised: PenalisedSolution

    if not TYPE_CHECKING:  # a type checker would take it to allow any name

        def __getattr__(self, name):
            is_missing = not (name.startswith("_") or hasattr(type(self), name))
            if is_missing and hasattr(LinearFit, name):
                raise AttributeError(
                    f"A penalised fit has no `{name}`: the intervals, tests and diagnostics of "
                    "least squares do not hold after shrinking. Judge it by `cv_error()`, or use "
                    "fm.lm with terms that were not chosen from these rows."
                )
            return super().__getattr__(name)

    @property
    @abstractmethod
    def _curve(self) -> Curve:
        """The curve behind the choice of lambda; if there was none, the default rule's."""

    @property
    @abstractmethod
    def _description(self) -> tuple[str, str]:
        """The method's name, and what it minimises."""

    @abstractmethod
    def _path(self) -> Floats:
        """The coefficients at each lambda of the curve."""

    @property
    def _title(self) -> str:
        return self._description[0]

    @property
    def _has_intercept(self) -> bool:
        return design_of(self._estimate).intercept

    @property
    def _explained(self) -> float:
        return self._penalised.total - self.rss

    @property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor(self._estimate, self._rows, self._noise)

    @property
    def _noise(self) -> float:
        """The SD of an error with weight 1."""
        return 1.0 if self._errors.known_sd else self.sigma

    @property
    def rss(self) -> float:
        """The residual sum of squares, weighted as the fit is."""
        return self._penalised.rss

    @property
    def lam(self) -> float:
        """The weight of the penalty, as given or chosen."""
        return self._penalised.lam

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, the intercept's included."""
        return float(self._penalised.edf)

    @property
    def selected(self) -> list[str]:
        """The names of the coefficients that are not zero, apart from the intercept."""
        design = design_of(self._estimate)
        return [design.names[j] for j in np.flatnonzero(self._estimates) if j >= design.intercept]

    @property
    def at_edge(self) -> str | None:
        """`"lower"` or `"upper"` if the error was least at that end of the range of lambda."""
        return self._penalised.at_edge

    @property
    def path(self) -> pd.DataFrame:
        """A row of coefficients for each lambda, which is the index, from the largest down."""
        index = pd.Index(self._curve.lams, name="lam", copy=True)
        return pd.DataFrame(self._path(), index, list(self._model.names), copy=False)

    @property
    def cv(self) -> pd.DataFrame:
        """The estimated mean squared error of prediction along the path: `lam error std_error`."""
        curve = self._curve
        std_error = np.nan if curve.std_error is None else curve.std_error
        return pd.DataFrame({"lam": curve.lams, "error": curve.error, "std_error": std_error})

    @property
    def df_resid(self) -> float:
        """The number of rows less `edf`."""
        return self.nobs - self.edf

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(`rss`/`df_resid`)."""
        return math.sqrt(ratio(self.rss, self.df_resid))

    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, each under the name of its member."""
        members = ["lam", "edf", "r2", "adj_r2", "sigma", "rss", "df_resid", "nobs"]
        return pd.DataFrame({name: [getattr(self, name)] for name in members})

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid .hat .cooksd`. Only ridge has the last two.

        `data` is the table that was fitted. A pickled fit needs it for the columns it did not use.
        """
        problem = self._rows.collect("`augment`")
        measures = influence_of(problem, self._leverage(), self._residuals, self._noise, self.edf)
        return augmented(problem, self._fitted, measures, data)

    def _cross_validated(self, folds: Any, seed: int) -> float:
        """Fit again with no weight in each fold. A level that only it has then gets a zero."""
        problem, total = self._rows.collect("`cv_error`"), 0.0
        codes = prediction_error.read_folds(problem, folds, seed)
        parts = prediction_error.folds_to_refit(problem, codes)
        for rows in with_progress(parts, len(parts), "cross-validation"):
            weights = problem.weights.copy()
            weights[rows] = 0
            refit = self._refit(self.formula, weights=problem.table.padded(weights), sd=None)
            total += float(np.sum(refit._residuals[rows] ** 2))
        return total / self.nobs

    def _leverage(self) -> Floats:
        """The diagonal of the hat matrix, which only a fit that is linear in the response has."""
        return np.full(len(self._residuals), np.nan)

    @quiet
    def predict(
        self,
        new: Any = None,
        interval: None = None,
        level: float = 0.95,
        weights: PerRow | None = None,
        sd: PerRow | None = None,
        back_transform: str | None = None,
        se: bool = False,
    ) -> pd.Series[float]:
        """Work out the model on new rows, or on those of the fit. There is no `interval` or `se`.

        `back_transform`, and the `weights` or `sd` that `"mean"` may need, are as for `lm`.

        Examples
        --------
        >>> fit = fm.ridge("mpg ~ wt + hp", fm.datasets.load("mtcars"))
        >>> fit.predict({"wt": [3.0], "hp": [150]}).round(1).tolist()
        [20.8]
        """
        if interval is not None or se or level != 0.95:
            raise ArgumentError(_NO_INTERVALS)
        request = prediction.Request(None, level, weights, sd, back_transform)
        values: pd.Series[float] = self._predictor.predict(new, request)
        return values

    def _plot(self, ax: Target, which: str | Sequence[str] | None, options: PlotOptions) -> Axes:
        """The coefficients' paths and the cross-validation curve, or else a predictor's curve."""
        from formulamodels.penalised.plot import plot_penalised

        named = {which} if isinstance(which, str) else set(which or ())
        if options == PlotOptions() and (
            named & {"path", "cv"} or named.isdisjoint(self._model.variables)
        ):
            return plot_penalised(self._rows, self._curve, self._path, self.lam, ax, which)
        if options.band == "prediction" or options.level != PlotOptions.level:
            raise ArgumentError(_NO_INTERVALS)
        return super()._plot(ax, which, replace(options, interval=None))

    def _summary(self, notes: list[str], stderr: Floats | None = None) -> Summary:
        title, objective = self._description
        head = [f"{title}: {self.formula}", f"Minimises {objective}"]
        foot = [
            f"Effective degrees of freedom: {self.edf:.4g}, on {self.nobs} rows",
            f"Residual sum of squares: {self.rss:.4g},  R-squared: {self.r2:.4g}",
            *self._row_notes(),
            *notes,
        ]
        return summarise(head, self._estimate, self._penalised, stderr, foot)

    def _options_for(self, formula: str) -> dict[str, Any]:
        source = self._rows.schema.source
        options = carried_options(self._spec, source, formula)
        if formula == self.formula or options.get("unpenalized") is None:
            return options
        plan = plan_formula(formula, source, options.get("functions"))
        exempt = still_exempt(options["unpenalized"], design_of(self._estimate), plan)
        return options | {"unpenalized": exempt}


@dataclass(frozen=True, eq=False, repr=False)
class PathFit(PenalisedFit):
    """A lasso, elastic net or bridge fit."""

    _penalty: Penalty
    _folding: Folding | None = None  # without it, the folds are read from the rows again

    @property
    def _description(self) -> tuple[str, str]:
        return self._penalty.description

    @cached_property
    @quiet
    def _validated(self) -> PenalisedSolution:
        """The fit's solution if it was cross-validated, and otherwise that of the default rule."""
        if self._penalised.curve is not None:
            return self._penalised
        rows, folding, options = self._rows, self._folding, self._spec.options
        if folding is None:
            rows, folding = read_folds(rows, options["folds"], options["seed"])
        with one_blas_thread():
            observed = observe(rows, self._penalised.layout, folding)
            return solve_by_cross_validation(observed, self._penalty, "cv")

    @property
    def _curve(self) -> Curve:
        assert self._validated.curve is not None
        return self._validated.curve

    def _path(self) -> Floats:
        assert self._validated.path is not None
        return self._validated.path.dense(len(self._estimates))

    def _without_row_values(self) -> PathFit:
        """A copy in which only `_rows` and the options may hold a value for each row."""
        return replace(self, _folding=None)

    def summary(self) -> Summary:
        """The objective, how lambda was chosen, and the estimates that are not zero."""
        caveat = "With gamma below 1, this is a local minimum: there may be a lower one."
        return self._summary([] if self._penalty.is_convex else [caveat])
