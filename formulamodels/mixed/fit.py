"""The result of `lme` or `nlme`."""

from __future__ import annotations

import copy
import functools
from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.model_frame import ModelFrame
from formulamodels.errors import FitError, check_choice, listing
from formulamodels.inference.bootstrap import check_draws, warn_of_failures
from formulamodels.inference.influence import augmented
from formulamodels.inference.prediction_error import test_error
from formulamodels.linear.fit import LinearFit, carried_options
from formulamodels.linear.model import LinearModel
from formulamodels.mixed.anova import wald_tests
from formulamodels.mixed.prediction import MixedPredictor
from formulamodels.mixed.random_effects import RANDOM, RandomEffects
from formulamodels.mixed.terms import split_formula
from formulamodels.mixed.variation import RandomPart
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.results.drawable import DrawableGroups, GroupCurve
from formulamodels.results.fit import refused
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.summary import Grid, Summary, coefficient_row
from formulamodels.rows import HeldRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _refused(name: str, remedy: str) -> Any:
    return refused(name, f"for a mixed fit. {remedy}")


_BY_LIKELIHOOD = 'Compare fits by method="ML" with fm.anova or fm.compare.'
_BY_RESIDUALS = "See `augment()`, `diagnostics()` and `random.effects`."


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(DrawableGroups, LeastSquaresFit):
    """A mixed-effects model, as `fm.lme` and `fm.nlme` return it.

    `fitted`, `residuals`, `predict` and `augment` use each group's own effects. All that is about
    `coef`, the fixed effects, is about the population: a group whose effects are zero.
    """

    plot: ClassVar[Any] = DrawableGroups.plot  # it takes `groups` too, unlike other fits
    r2 = property(_refused("r2", _BY_LIKELIHOOD))
    adj_r2 = property(_refused("adj_r2", _BY_LIKELIHOOD))
    lack_of_fit = _refused("lack_of_fit", _BY_RESIDUALS)
    curvature = _refused("curvature", _BY_RESIDUALS)
    influence = _refused("influence", _BY_RESIDUALS)
    dfbetas = _refused("dfbetas", _BY_RESIDUALS)
    check = _refused("check", _BY_RESIDUALS)
    cv_error = _refused("cv_error", _BY_LIKELIHOOD)
    profile = _refused("profile", "Use `confint()`, `bootstrap()` or `random.confint()`.")
    _derived_profile = _refused('method="profile"', 'Use the default, or "bootstrap".')

    @property
    def _errors(self) -> RandomEffects:
        assert isinstance(self._estimate.errors, RandomEffects)
        return self._estimate.errors

    @property
    def random(self) -> RandomPart:
        """How the groups vary: `sd`, `corr`, `effects`, `confint()` and `is_singular`."""
        return RandomPart(self._errors, self._estimate, self._rows)

    @functools.cached_property
    def _predictor(self) -> MixedPredictor:
        return MixedPredictor(self._estimate, self._rows, self._noise, self._vcov, population=True)

    @property
    def _group_predictor(self) -> MixedPredictor:
        return replace(self._predictor, population=False)

    @functools.cached_property
    @quiet
    def _fitted(self) -> Floats:
        without_intervals = MixedPredictor(self._estimate, self._rows, self._noise)
        return without_intervals.mean(self._problem.table)

    @property
    def fitted(self) -> pd.Series[float]:
        """The curve of each row's group, on the input's index; NaN where left out."""
        return self._by_row("fitted", lambda _: self._fitted)

    @property
    def residuals(self) -> pd.Series[float]:
        """The response less `fitted`, not weighted."""
        return self._by_row("residuals", lambda _: self._residuals)

    @quiet
    def predict(
        self, new: Any = None, *arguments: Any, population: bool = False, **options: Any
    ) -> Any:
        """Work out the curve of each row's group, or the population's for a new group.

        The arguments are those of any fit, and `population=True` leaves the groups out of account.
        A prediction interval for the population has the variation between groups too.

        Examples
        --------
        >>> fit = fm.lme("Reaction ~ Days + (Days | Subject)", fm.datasets.load("sleepstudy"))
        >>> fit.predict({"Days": [5, 5], "Subject": ["308", "new"]}).round(1).tolist()
        [352.0, 303.7]
        """
        check_choice("population", population, [False, True])
        view = copy.copy(self)  # unlike `replace`, it keeps what has been worked out
        vars(view)["_predictor"] = self._predictor if population else self._group_predictor
        return super(MixedFit, view).predict(new, *arguments, **options)

    @quiet
    def test_error(self, new: Any) -> float:
        """The mean squared error of `predict` on new rows, which need the grouping column."""
        return test_error(self._group_predictor, new)

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid`, and the population's curve as `.fixed`."""
        problem = self._rows.collect("`augment`")
        standardised = problem.weighted(self._residuals) / self._noise
        fixed = self._model.mean(self._estimates, problem.table)
        return augmented(problem, self._fitted, {".std_resid": standardised, ".fixed": fixed}, data)

    def diagnostics(self, which: str | Sequence[str] | None = None) -> Figure:
        """Draw the plots by which to judge the residuals within groups."""
        from formulamodels.plots.diagnostics import diagnostics

        return diagnostics(self._group_predictor, which)

    @property
    def _grouping(self) -> tuple[Sequence[str], Collection[Hashable]]:
        return self._errors.by, self._errors.keys

    def _group_curve(self, key: Hashable, components: bool) -> GroupCurve:
        if components:
            _refused("components=True", "Use `components()` for the population's.")()
        problem = self._rows.collect("`plot`")
        is_own = self._errors.codes(problem.table) == self._errors.keys.get_loc(key)
        rows = HeldRows(problem.take(np.flatnonzero(is_own)))

        def overlays(table: ModelFrame) -> dict[str, Floats]:
            return {"population": self._predictor.mean(table)}

        return GroupCurve(replace(self._group_predictor, rows=rows), overlays)

    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, with the number of `groups`."""
        members = ["sigma", "loglik", "aic", "bic", "rss", "df_resid", "nobs"]
        return self._glance(members).assign(groups=len(self._errors.keys))

    @quiet
    def bootstrap(self, n: int = 1999, kind: str | None = None, seed: int = 0) -> pd.DataFrame:
        """Resample whole groups and refit: a row of fixed effects for each of `n` draws."""
        check_choice("kind", kind, [None, "case"])
        check_draws(n, seed)
        problem = self._rows.collect("`bootstrap`")
        draws = self._errors.bootstrap(problem, self._estimates, n, seed)
        warn_of_failures(draws)
        return pd.DataFrame(draws, columns=list(self._model.names))

    def with_vcov(self, kind: str = "plug-in", cluster: Any = None) -> Self:
        """The same fit, with standard errors that take the variances as known, as R's do."""
        if kind != "plug-in":
            _refused(f"with_vcov({kind!r})", 'Use "plug-in", or `bootstrap()`.')()
        return super().with_vcov(kind, cluster)

    def _profile_interval(self, level: float, required: bool) -> None:
        if required:
            self._derived_profile()

    @quiet
    def summary(self) -> Summary:
        """The estimates and statistics in nlme's layout: text when printed, HTML in a notebook."""
        within = {name: part for name, part in self._error_estimates().items() if name != RANDOM}
        parts: list[str | Grid] = [
            f"{self._title}\n  Formula: {self.formula}",
            _numbers(AIC=self.aic, BIC=self.bic, logLik=self.loglik),
            "",
            *self.random._parts(),
            *(f"{name.title()}: {part}" for name, part in within.items()),
            *self._errors.notes(None),
            "\nFixed effects:",
            *self._coefficient_parts(),
            *filter(None, [*self._fixed_notes(), self._vcov.note]),
        ]
        if (problem := self._rows.held) is not None:
            standardised = problem.weighted(self._residuals) / self._noise
            least, first, median, third, most = np.quantile(standardised, [0, 0.25, 0.5, 0.75, 1])
            parts.append("\nStandardized Within-Group Residuals:")
            parts.append(_numbers(Min=least, Q1=first, Med=median, Q3=third, Max=most))
        parts += [f"\nNumber of Observations: {self.nobs}", *self._row_notes()]
        return Summary([*parts, f"Number of Groups: {len(self._errors.keys)}"])

    def _coefficient_parts(self) -> list[str | Grid]:
        """The table of estimates, with the degrees of freedom of each."""
        grid, *codes = super()._coefficient_parts()
        assert isinstance(grid, Grid)
        columns = list(grid.columns.items())
        dfs = np.where(np.isnan(self._stderr), np.nan, self._coefficient_df)
        columns.insert(2, ("DF", ["NA" if np.isnan(df) else f"{df:.1f}" for df in dfs]))
        return [Grid(grid.labels, dict(columns)), *codes]

    @abstractmethod
    def _fixed_notes(self) -> list[str]:
        """What the summary says under the fixed effects."""

    @property
    def _title(self) -> str:
        kind = "Linear" if self._model.is_linear else "Nonlinear"
        method = "REML" if self._errors.restricted else "maximum likelihood"
        return f"{kind} mixed-effects model fit by {method}"

    def __repr__(self) -> str:
        coefficients = coefficient_row(self._model.names, self._estimates)
        size = f"{self.nobs} rows in {len(self._errors.keys)} groups"
        return (
            f"{self._title}: {self.formula}\n{coefficients}\n{self.random}\n"
            f"{size}, log-likelihood {self.loglik:.6g}"
        )


def _numbers(**values: float) -> Grid:
    return Grid([""], {name: [f"{value:.3f}"] for name, value in values.items()})


@dataclass(frozen=True, eq=False, repr=False)
class LinearMixedFit(MixedFit, LinearFit):
    """The result of `fm.lme`."""

    def _fixed_notes(self) -> list[str]:
        return self._design_notes()

    @quiet
    def _term_anova(self, kind: int) -> pd.DataFrame:
        fit = self
        if kind == 3:
            problem = self._rows.collect("`anova` of type 3")
            problem = replace(problem, model=LinearModel(self._design.recoded("sum")))
            problem, solution = problem.errors.refit(problem, self._solution)
            fit = self._with_solution(HeldRows(problem), solution)
        return wald_tests(fit._estimate, fit._vcov, {"": fit._design}, kind)

    def _options_for(self, formula: str) -> dict[str, Any]:
        return carried_options(self._spec, self._rows.schema.source, split_formula(formula)[0])


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearMixedFit(MixedFit, NonlinearFit):
    """The result of `fm.nlme`."""

    _outcome: Any = None  # only the members that are refused would read it

    alternatives = property(_refused("alternatives", "Try other `start` values."))

    @property
    def iterations(self) -> int:
        """The turns that the alternation took."""
        return self._errors.estimates.iterations

    def _fixed_notes(self) -> list[str]:
        held = listing(np.array(self._model.names)[~self._errors.estimates.free])
        return [self._roles_note(), held and f"On a bound, and so with no standard error: {held}"]

    def _term_anova(self, kind: int) -> pd.DataFrame:
        designs = {f"{name}.": design for name, design in self._model.designs.items()}
        if not designs or kind == 3:
            raise FitError(
                "Of one nonlinear fit, `anova` tests the terms of its submodels, by type 1 or 2. "
                "For other tests, use `test`, or compare two fits: anova(reduced, fit)."
            )
        return wald_tests(self._estimate, self._vcov, designs, kind)
