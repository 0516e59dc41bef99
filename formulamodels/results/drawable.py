"""How a fit is drawn, and shown in a notebook."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from formulamodels.arrays import Floats, quiet
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import ArgumentError, DataError
from formulamodels.formula.parser import parse_formula, parse_statements
from formulamodels.formula.tree import Number
from formulamodels.inference.prediction import Predictor
from formulamodels.plots.options import PlotOptions
from formulamodels.results import typesetting
from formulamodels.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from formulamodels.plots.canvas import Target
    from formulamodels.plots.view import Overlays


class Drawable(ABC):
    """The pictures of a fit."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor:
        """The fitted model, as prediction and plots take it."""

    @abstractmethod
    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook."""

    @property
    @abstractmethod
    def formula(self) -> str:
        """The formula, as it was given."""

    @quiet
    def plot(
        self,
        ax: Target = None,
        *,
        which: str | Sequence[str] | None = None,
        interval: Literal["none", "confidence", "prediction"] | None = "confidence",
        level: float = 0.95,
        back_transform: Literal["median", "mean"] | None = None,
        xscale: Literal["linear", "log"] | None = None,
        yscale: Literal["linear", "log"] | None = None,
        by: str | None = None,
        residuals: bool = False,
        components: bool = False,
    ) -> Axes:
        """Draw the data with the fitted curve and its band, coloured by group.

        Each predictor has a panel, in which the others are held at their medians or commonest
        levels, and the points are the curve plus the residuals. With several responses, each of
        those has a panel. A complex response is drawn in its plane, and two predictors on a grid
        as maps.

        Parameters
        ----------
        ax
            Matplotlib Axes to draw on, or several. As many panels are drawn as there are Axes.
        which
            The predictor to draw, or a list of them. By default, the first twelve.
        interval, level, back_transform
            The band and the scale of the response, as for `predict`. None draws no band.
        xscale, yscale
            By default the x axis is logarithmic for a dose-response curve, or for another curve
            whose predictor spans decades.
        by
            A column to show by colour. One with many values is drawn as its thirds.
        residuals
            Whether to add a strip of residuals below each panel.
        components
            Whether to add each term of the model's sum, or each state.

        Returns
        -------
        Axes
            The first panel. Its `figure` has them all.

        Examples
        --------
        >>> fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD")).plot()
        <Axes: xlabel='Time', ylabel='demand'>
        """
        scales = xscale, yscale
        options = PlotOptions(interval, level, back_transform, *scales, by, residuals, components)
        return self._plot(ax, which, options)

    def diagnostics(self, which: str | Sequence[str] | None = None) -> Figure:
        """Draw the plots by which to judge the residuals, and name the three worst rows in each.

        Parameters
        ----------
        which
            A panel or a list of them: `"fitted"`, a predictor's name, `"qq"`, `"scale-location"`
            or `"leverage"`. By default, all that the fit has.

        Examples
        --------
        >>> len(fm.lm("dist ~ speed", fm.datasets.load("cars")).diagnostics().axes)
        5
        """
        from formulamodels.plots.diagnostics import diagnostics

        return diagnostics(self._predictor, which)

    def _plot(self, ax: Target, which: str | Sequence[str] | None, options: PlotOptions) -> Axes:
        from formulamodels.plots.fits import plot_fit, plot_responses
        from formulamodels.plots.view import View

        overlays = self._summands if options.components else None
        views = [[View(part, options, overlays) for part in parts] for parts in self._responses]
        if len(views) == len(views[0]) == 1:
            return plot_fit(views[0][0], ax, which)
        return plot_responses(views, ax, which)

    @property
    def _responses(self) -> list[list[Predictor]]:
        """Each response as a fit of its own rows, and a complex one as two."""
        return [[self._predictor]]

    def _summands(self, table: ModelFrame) -> dict[str, Floats]:
        """The curves that `components=True` adds."""
        model, _, _, solution, _ = self._predictor.estimate
        if not model.is_linear:
            raise ArgumentError("With a link, the terms do not add up to the curve.")
        return model.components(solution.coef, table)

    def _equations(self) -> list[str]:
        """The model in LaTeX."""
        estimate = self._predictor.estimate
        if not estimate.model.is_linear:
            return [typesetting.statement_equation(s) for s in parse_statements(self.formula)]
        left = typesetting.latex(parse_formula(self.formula).left or Number(0.0))
        return [typesetting.linear_equation(left, estimate.model.names, estimate.solution.coef)]

    def _repr_html_(self) -> str:
        return typesetting.typeset(self._equations()) + self.summary()._repr_html_()


class GroupCurve(NamedTuple):
    """One group's fit, of its own rows; any more curves to draw; and a remark for its title."""

    fit: Predictor
    overlays: Overlays | None = None
    remark: str = ""


class DrawableGroups(ABC):
    """The picture of a fit with a curve for each group."""

    @property
    @abstractmethod
    def _grouping(self) -> tuple[Sequence[str], Collection[Hashable]]:
        """The columns that tell the groups apart, and the key of each group."""

    @abstractmethod
    def _group_curve(self, key: Hashable, components: bool) -> GroupCurve:
        """What to draw of one group."""

    @quiet
    def plot(
        self,
        ax: Target = None,
        *,
        groups: Sequence[Hashable] | None = None,
        which: str | None = None,
        interval: Literal["none", "confidence", "prediction"] | None = "confidence",
        level: float = 0.95,
        back_transform: Literal["median", "mean"] | None = None,
        xscale: Literal["linear", "log"] | None = None,
        yscale: Literal["linear", "log"] | None = None,
        by: str | None = None,
        residuals: bool = False,
        components: bool = False,
    ) -> Axes:
        """Draw a small panel for each of the first 48 groups, or for `groups`; return the first.

        Given one `ax`, all are drawn on it. `which` names the predictor, if there are several.
        The other arguments are those of a single fit's `plot`.
        """
        from formulamodels.plots.fits import chosen_groups, plot_groups
        from formulamodels.plots.view import View

        scales = xscale, yscale
        options = PlotOptions(interval, level, back_transform, *scales, by, residuals, components)
        columns, keys = self._grouping
        found = {key: self._group_curve(key, components) for key in chosen_groups(keys, groups)}
        no_band = replace(options, interval=None)  # a best point is not an estimate
        views = {
            key: View(each.fit, no_band if each.remark == "failed" else options, each.overlays)
            for key, each in found.items()
            if each.fit.rows.nobs
        }
        if not views:
            raise DataError("These groups have no rows to draw.")
        remarks = {key: each.remark for key, each in found.items()}
        left_out = len(keys) - len(found) if groups is None else 0
        return plot_groups(views, remarks, columns, ax, which, left_out)
