"""How a fit is drawn, and shown in a notebook."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from formulamodels.inference.prediction import Predictor
from formulamodels.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from formulamodels.plots.canvas import Target

_MOST_TYPESET = 24  # coefficients


class Drawable(ABC):
    """The pictures of a fit."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor:
        """The fitted model, as prediction and plots take it."""

    @abstractmethod
    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook."""

    @abstractmethod
    def equation(self) -> Any:
        """The fitted model as a SymPy equation."""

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

    def _repr_html_(self) -> str:
        from formulamodels.results.typesetting import typeset

        is_short = len(self._predictor.estimate.model.names) <= _MOST_TYPESET
        return (typeset(self.equation()) if is_short else "") + self.summary()._repr_html_()
