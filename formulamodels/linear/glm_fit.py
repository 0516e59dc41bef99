"""The result of a generalised linear model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.design.spec import Design, Term
from formulamodels.errors import ConvergenceError, FitError, quoted, warn
from formulamodels.inference.derived import Linearised
from formulamodels.inference.distributions import critical_t
from formulamodels.linear.fit import LinearFit
from formulamodels.linear.glm_model import GeneralisedModel, estimated
from formulamodels.linear.glm_profile import profile_point
from formulamodels.linear.glm_scoring import Scoring
from formulamodels.parallel import with_progress
from formulamodels.results.family_fit import FamilyFit, deviance_tests
from formulamodels.results.profiles import PROFILE_POINTS
from formulamodels.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class GlmFit(FamilyFit, LinearFit):
    """A generalised linear model, as `fm.glm` returns it.

    Examples
    --------
    >>> fm.glm("breaks ~ wool", fm.datasets.load("warpbreaks"), "poisson")
    Generalised linear model: breaks ~ wool
     (Intercept)       woolB
           3.435      -0.206
    54 rows, residual deviance 281.3
    """

    iterations: int = 0
    _failure: str | None = None

    @property
    def _title(self) -> str:
        return "Generalised linear model"

    @property
    def _model(self) -> GeneralisedModel:
        assert isinstance(self._estimate.model, GeneralisedModel)
        return self._estimate.model

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self._model.link

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with no terms but its intercept and offset."""
        return self._family.null

    @quiet
    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, each under the name of its member."""
        return super().glance().assign(null_deviance=self.null_deviance)

    @quiet
    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook."""
        null_df = self.nobs - self._design.intercept
        last = f"Number of Fisher scoring iterations: {self.iterations}"
        return Summary(
            [
                f"{self._title}: {self.formula}\nLink: {self.link}\n",
                self._coefficient_heading,
                *self._coefficient_parts(),
                "",
                f"Null deviance: {self.null_deviance:.5g} on {null_df} degrees of freedom",
                *self._error_notes(),
                *self._design_notes(),
                last if self._failure is None else f"NOT CONVERGED. {self._failure}",
            ]
        )

    def _equations(self) -> list[str]:
        from formulamodels.results import typesetting

        side = r"\mu" if self.link == "identity" else rf"\operatorname{{{self.link}}}(\mu)"
        return [typesetting.linear_equation(side, self._model.names, self._estimates)]

    def _scoring(self, design: Design) -> Scoring:
        return Scoring(self._rows, design, self._family, self.link)

    # Tests of terms.

    @quiet
    def _term_anova(self, kind: int) -> pd.DataFrame:
        """Test each term by the deviance of refits: R's `anova`, or car's `Anova`."""
        if self._has_sandwich:
            raise FitError("Deviance tests take no account of a sandwich covariance. Use `test`.")
        design = self._design.recoded("sum") if kind == 3 else self._design
        parts = {term.label: {part.label for part in term.parts} for term in design.terms}

        @functools.cache
        def refit(labels: frozenset[str]) -> tuple[int, float]:
            if len(labels) == len(design.terms):
                return self.df_resid, self.deviance
            return self._refitted(design, [term for term in design.terms if term.label in labels])

        rows, labels = [], list(parts)
        for place, own in enumerate(with_progress(labels, len(labels), "anova")):
            others = {
                1: labels[:place],
                2: [other for other in labels if not parts[own] <= parts[other]],
                3: [other for other in labels if other != own],
            }[kind]
            rows.append([*refit(frozenset(others)), *refit(frozenset([*others, own]))])
        df_before, before, res_df, after = np.array(rows).reshape(-1, 4).T
        table = deviance_tests(df_before - res_df, before - after, self._plug_in, labels)
        if kind == 1:
            table.insert(2, "res_df", res_df.astype(int))
            table.insert(3, "res_deviance", after)
        return table.astype({"df": int})

    def _refitted(self, design: Design, terms: Sequence[Term]) -> tuple[int, float]:
        """The residual degrees of freedom and the deviance, with only these terms."""
        step, failure = estimated(self._scoring(design.with_terms(terms)), names_terms=False)
        if failure is not None or step.solved is None:
            raise ConvergenceError(f"With only {quoted(t.label for t in terms)}: {failure}")
        return self.nobs - step.solved.rank, step.deviance

    # Profiles.

    def _profiler(self, required: bool) -> Callable[[Linearised, float], Floats] | None:
        """From a function and a value of tau to the coefficients at that point of its profile."""
        if self._has_sandwich or self._failure or not self._vcov.scale > 0:
            if required:
                raise FitError(
                    "A profile needs an optimum with some error, and no sandwich covariance. Use "
                    "the default method, or the bootstrap."
                )
            return None
        scoring, scale = self._scoring(self._design), self._vcov.scale
        best = scoring.step(self._estimates)
        return lambda function, tau: profile_point(
            scoring, best, lambda coef: np.nan_to_num(function(coef)[1]), tau * scale
        )

    def _coefficient(self, place: int) -> Linearised:
        gradient = 1.0 * (np.arange(len(self._estimates)) == place)
        return lambda coef: (coef[place], gradient)

    def _profile_ends(
        self, functions: Sequence[Linearised], level: float, required: bool
    ) -> Floats | None:
        if (point_at := self._profiler(required)) is None:
            return None
        tau, ends = float(critical_t(level, self._vcov.df)), np.full((len(functions), 2), np.nan)
        for row, function in zip(ends, with_progress(functions, len(ends), "profile"), strict=True):
            if np.isnan(estimate := function(self._estimates)[0]):
                continue
            for side, way in enumerate([-1, 1]):
                coef = point_at(function, way * tau)
                end = np.nan if np.isnan(coef).all() else function(coef)[0]
                row[side] = end if way * (end - estimate) >= 0 else np.nan
            if np.isnan(row).any():
                warn(
                    "An end of a profile interval is NaN. Either it is infinite, or the mean "
                    'leaves its range before it. method="bootstrap" gives another interval.'
                )
        return ends

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        coefficients = list(map(self._coefficient, range(len(self._estimates))))
        return self._profile_ends(coefficients, level, required)

    def _derived_profile(self, function: Linearised, level: float) -> Floats | None:
        if not np.nan_to_num(function(self._estimates)[1]).any():
            return None
        ends = self._profile_ends([function], level, required=True)
        return None if ends is None else ends[0]

    def _profile_table(self, level: float) -> pd.DataFrame:
        point_at, names = self._profiler(required=True), self._model.names
        assert point_at is not None
        taus = np.linspace(-1, 1, PROFILE_POINTS) * critical_t(level, self._vcov.df)
        rows = [
            (names[place], coef[place], tau, *coef)
            for place in np.flatnonzero(~np.isnan(self._estimates)).tolist()
            for tau in taus
            for coef in [point_at(self._coefficient(place), tau) if tau else self._estimates]
            if not np.isnan(coef[place])
        ]
        return pd.DataFrame(rows, columns=["term", "value", "tau", *names])
