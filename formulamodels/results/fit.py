"""What every kind of fit has."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.pandas_internals import named_series
from formulamodels.errors import check_options
from formulamodels.formula.update import updated
from formulamodels.inference.prediction import Predictor
from formulamodels.problem import ErrorModel, Estimate, Model, Problem, Solution
from formulamodels.results import statistics
from formulamodels.results.spec import FitSpec
from formulamodels.results.summary import Summary, coefficient_row
from formulamodels.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from formulamodels.plots.canvas import Target

_MOST_TYPESET = 24  # coefficients
# Editors that use Jedi read `Self` as `Fit`, and would complete only its members.
Kind = TypeVar("Kind", bound="Fit")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It is immutable: each member gives a new object, which is the caller's.

    It is the call that made it, the estimate, and the rows. Only members that need rows read them.
    """

    _spec: FitSpec
    _estimate: Estimate
    _rows: Rows

    @property
    @abstractmethod
    def _title(self) -> str:
        """The kind of fit, in a few words."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor:
        """The fitted model, as prediction and plots take it."""

    @property
    @abstractmethod
    def rss(self) -> float:
        """The residual sum of squares, weighted as the fit is."""

    @property
    @abstractmethod
    def df_resid(self) -> float:
        """The residual degrees of freedom."""

    @abstractmethod
    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook."""

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._spec.formula

    @property
    def coef(self) -> pd.Series[float]:
        """The estimates, by name."""
        return self._by_name(self._estimates.copy())

    @property
    def fitted(self) -> pd.Series[float]:
        """The model's value for each input row, on the input's index; NaN where left out."""
        coef = self._estimates
        return self._by_row("fitted", lambda part: part.model.mean(coef, part.table))

    @property
    def residuals(self) -> pd.Series[float]:
        """The response less `fitted`, not weighted."""
        coef = self._estimates
        return self._by_row("residuals", lambda part: part.residuals(coef))

    @property
    def nobs(self) -> int:
        """The number of rows that were fitted. Those with zero weight do not count."""
        return self._estimate.nobs

    @property
    def r2(self) -> float:
        """The share of the response's sum of squares that the model explains.

        As in R, that sum is about the mean, unless a linear model has no intercept. An offset is
        taken from the response first.
        """
        return float(statistics.r_squared(self._explained, self.rss))

    @property
    def adj_r2(self) -> float:
        """`r2`, adjusted for the number of coefficients."""
        total_df = self.nobs - self._has_intercept
        return float(statistics.adjusted_r_squared(self.r2, total_df, self.df_resid))

    def tidy(self) -> pd.DataFrame:
        """A row for each coefficient: `term estimate std_error statistic p_value`.

        The tests do not hold for a penalised fit, and are NaN there.
        """
        columns = statistics.tidy_columns(self._estimates, self._stderr, self._coefficient_df)
        return pd.DataFrame({"term": self._model.names, **columns})

    def equation(self) -> Any:
        """The fitted model as a SymPy equation.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> round(fit.equation().rhs.subs("Time", 2), 3)
        12.525
        """
        from formulamodels.symbolic.expressions import equation

        return equation(self._estimate.left, self._model.expression(self._estimates))

    def plot(self, ax: Target = None, *, which: str | Sequence[str] | None = None) -> Axes:
        """Draw the data with the fitted curve and its 95% confidence band, coloured by group.

        Each predictor has a panel, in which the others are held at their medians or commonest
        levels, and the points are the curve plus the residuals.

        Parameters
        ----------
        ax
            Matplotlib Axes to draw on, or several. As many panels are drawn as there are Axes.
        which
            The predictor to draw, or a list of them. By default, the first twelve.

        Returns
        -------
        Axes
            The first panel. Its `figure` has them all.

        Examples
        --------
        >>> fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD")).plot()
        <Axes: xlabel='Time', ylabel='demand'>
        """
        from formulamodels.plots.fits import plot_curves

        return plot_curves(self._predictor, ax, which)

    def diagnostics(self) -> Figure:
        """Draw the residuals against the fitted values and each predictor, with a smoother.

        Then come their normal quantiles, their size against the fitted values and, where the fit
        has it, leverage, with the three most influential rows named by the data's index.

        Examples
        --------
        >>> len(fm.lm("dist ~ speed", fm.datasets.load("cars")).diagnostics().axes)
        5
        """
        from formulamodels.plots.fits import diagnostics

        return diagnostics(self._predictor)

    def update(self: Kind, formula: str | None = None, **options: Any) -> Kind:
        """Fit again, with another formula, other `data` or other options.

        Parameters
        ----------
        formula
            A `.` on either side stands for what that side was: `". ~ . - x2"`.
        **options
            Any argument of the function that made this fit. The others stay as they were.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> fit.update(subset="Time < 7").nobs
        5
        """
        function, old, _ = self._spec
        if "options" not in inspect.get_annotations(function):  # else it checks them itself
            check_options(options, function)
        formula = old if formula is None else updated(old, formula)
        options = {"data": self._rows.data, **self._options_for(formula), **options}
        return self._dressed(function(formula, **options))

    def _dressed(self: Kind, refit: Kind) -> Kind:
        """Give a refit what was asked of this fit after it was made."""
        return refit

    def _options_for(self, formula: str) -> dict[str, Any]:
        """The options that carry over to a refit with this formula."""
        return self._spec.options

    @property
    def _model(self) -> Model:
        return self._estimate.model

    @property
    def _errors(self) -> ErrorModel:
        """The error model, without its values for each row."""
        return self._estimate.errors

    @property
    def _solution(self) -> Solution:
        return self._estimate.solution

    @property
    def _estimates(self) -> Floats:
        return self._estimate.solution.coef

    @property
    def _stderr(self) -> Floats:
        return np.full(len(self._estimates), np.nan)

    @property
    def _coefficient_df(self) -> Floats | float | None:
        """The degrees of freedom of each coefficient's test, if tests hold."""
        return None

    @property
    def _has_intercept(self) -> bool:
        """Whether the model is measured against the response's mean, and not against zero."""
        return True

    @property
    def _explained(self) -> float:
        """The part of the response's sum of squares that the model explains."""
        return self._rows.tally.total - self.rss

    @property
    def _problem(self) -> Problem:
        """The rows in memory. A public member first collects them itself, to refuse by name."""
        return self._rows.collect("this")

    @functools.cached_property
    @quiet
    def _fitted(self) -> Floats:
        return self._model.mean(self._estimates, self._problem.table)

    @property
    def _residuals(self) -> Floats:
        return self._problem.response - self._fitted

    @quiet
    def _by_row(self, name: str, values: Callable[[Problem], Floats]) -> pd.Series[float]:
        """A value for each input row: a Series, or a lazy one for a Dask frame."""
        series: pd.Series[float] = self._rows.map(
            lambda part: part.table.spread(values(part), name)
        )
        return series

    def _by_name(self, values: Floats) -> pd.Series[float]:
        return named_series(values, self._model.names)

    def _row_notes(self) -> list[str]:
        """Say which rows were left out, for the summary."""
        count = self._rows.tally.missing
        note = f"  ({count} observation{'s' * (count > 1)} deleted due to missingness)"
        return [note] if count else []

    def __repr__(self) -> str:
        return (
            f"{self._title}: {self.formula}\n"
            f"{coefficient_row(self._model.names, self._estimates)}\n"
            f"{self.nobs} rows, residual sum of squares {self.rss:.4g}"
        )

    def _repr_html_(self) -> str:
        from formulamodels.results.typesetting import typeset

        is_short = len(self._estimates) <= _MOST_TYPESET
        return (typeset(self.equation()) if is_short else "") + self.summary()._repr_html_()
