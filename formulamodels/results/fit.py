"""What every kind of fit has."""

from __future__ import annotations

import copy
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.pandas_internals import named_series
from formulamodels.data.source import Source
from formulamodels.errors import check_options
from formulamodels.formula.update import updated
from formulamodels.problem import ErrorModel, Problem
from formulamodels.results.summary import Summary, coefficient_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from formulamodels.plots.canvas import Target

_MOST_TYPESET = 24  # coefficients
_IMMUTABLE = {type(None), str, bool, int, float}

# Editors that use Jedi read `Self` as `Fit`, and would complete only its members.
Kind = TypeVar("Kind", bound="Fit")


class FitSpec(NamedTuple):
    """The call that made a fit, kept so that `update` can make it again."""

    function: Callable[..., Any]
    formula: str
    source: Source
    options: dict[str, Any]


def fit_spec(function: Callable[..., Any], formula: str, source: Source, **options: Any) -> FitSpec:
    """Record a call, with copies of those arguments that the caller could change later."""
    for name, value in options.items():
        if value is not None and type(value) not in _IMMUTABLE:
            options[name] = _copied(value)
    return FitSpec(function, formula, source, options)


def _copied(value: Any) -> Any:
    if type(value) is dict:
        is_flat = _IMMUTABLE.issuperset(map(type, value.values()))
        return value.copy() if is_flat else {key: _copied(v) for key, v in value.items()}
    return dict(value) if isinstance(value, Mapping) else copy.deepcopy(value)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It is immutable: each member gives a new object, which is the caller's."""

    _spec: FitSpec
    _problem: Problem

    @property
    @abstractmethod
    def _estimates(self) -> Floats:
        """The coefficients, in the order of the model's names."""

    @property
    @abstractmethod
    def _title(self) -> str:
        """The kind of fit, in a few words."""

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
        return self._problem.table.spread(self._fitted, "fitted")

    @property
    def residuals(self) -> pd.Series[float]:
        """The response less `fitted`, not weighted."""
        return self._problem.table.spread(self._residuals, "residuals")

    @property
    def nobs(self) -> int:
        """The number of rows that were fitted. Those with zero weight do not count."""
        return self._problem.nobs

    @property
    @quiet
    def rss(self) -> float:
        """The residual sum of squares, weighted as the fit is."""
        weights, residuals = self._errors.weights, self._residuals
        return float(residuals @ (residuals if weights is None else weights * residuals))

    def equation(self) -> Any:
        """The fitted model as a SymPy equation.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> round(fit.equation().rhs.subs("Time", 2), 3)
        12.525
        """
        from formulamodels.symbolic.expressions import equation

        return equation(self._problem.left, self._problem.model.expression(self._estimates))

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

        return plot_curves(self, ax, which)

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

        return diagnostics(self)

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
        function, old, source, _ = self._spec
        if "options" not in inspect.get_annotations(function):  # else it checks them itself
            check_options(options, function)
        formula = old if formula is None else updated(old, formula)
        options = {"data": source, **self._options_for(formula), **options}
        return self._dressed(function(formula, **options))

    def _dressed(self: Kind, refit: Kind) -> Kind:
        """Give a refit what was asked of this fit after it was made."""
        return refit

    def _portable(self) -> Self:
        """What Dask's workers need of this fit, to predict."""
        return self

    def _options_for(self, formula: str) -> dict[str, Any]:
        """The options that carry over to a refit with this formula."""
        return self._spec.options

    @functools.cached_property
    @quiet
    def _fitted(self) -> Floats:
        return self._problem.model.mean(self._estimates, self._problem.table)

    @property
    def _residuals(self) -> Floats:
        return self._problem.response - self._fitted

    def _total(self, centred: bool = True) -> float:
        """The response's weighted sum of squares, about its mean if `centred`."""
        response, values = self._problem.response, self._errors.weights
        deviations = response - np.average(response, weights=values) if centred else response
        return float(deviations @ (deviations if values is None else values * deviations))

    @property
    def _errors(self) -> ErrorModel:
        return self._problem.errors

    def _by_name(self, values: Floats) -> pd.Series[float]:
        return named_series(values, self._problem.model.names)

    def _row_notes(self) -> list[str]:
        """Say which rows were left out, for the summary."""
        count = self._problem.missing
        note = f"  ({count} observation{'s' * (count > 1)} deleted due to missingness)"
        return [note] if count else []

    def __repr__(self) -> str:
        return (
            f"{self._title}: {self.formula}\n"
            f"{coefficient_row(self._problem.model.names, self._estimates)}\n"
            f"{self.nobs} rows, residual sum of squares {self.rss:.4g}"
        )

    def _repr_html_(self) -> str:
        from formulamodels.results.typesetting import typeset

        is_short = len(self._estimates) <= _MOST_TYPESET
        return (typeset(self.equation()) if is_short else "") + self.summary()._repr_html_()
