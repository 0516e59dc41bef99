"""What a fit with a family has beyond least squares: deviances, and intervals within range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import Floats, quiet
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import PerRow
from formulamodels.error_models.family import Family, family_of
from formulamodels.error_models.links import LINKS
from formulamodels.errors import ArgumentError, DataError
from formulamodels.formula.tree import Name, names_in
from formulamodels.inference.hypotheses import HypothesisTest, nested_f
from formulamodels.inference.prediction import Predictor, Request
from formulamodels.problem import Problem
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.nested import check_same_response
from formulamodels.results.report import report
from formulamodels.vcov import Vcov

_LEAST_TRIALS = 5  # Cochran's rule of thumb for a chi-square test


class FamilyPredictor(Predictor):
    """Predictions whose intervals keep to the range of the response."""

    def values(
        self, table: ModelFrame, request: Request, noise: Floats | float = 0.0
    ) -> list[Floats]:
        """The mean in each row, and the ends of any interval."""
        if request.back_transform is not None:
            raise ArgumentError(
                "With a family, predictions are the mean of the left side as it is written. Leave "
                "out `back_transform`."
            )
        mean = self.mean(table)
        if request.interval is None:
            return [mean]
        distribution = family_of(self.estimate).distribution
        if request.interval == "confidence":
            ends = self._band(table, mean, request.level)
        else:
            inside = mean.clip(0, distribution.upper)
            precision = np.nan_to_num(distribution.variance(inside, 1 - inside) / noise**2, nan=1)
            arguments = inside, np.where(precision > 0, precision, 1), self.stderr(table)[0] ** 2
            shares = (1 - request.level) / 2, (1 + request.level) / 2
            ends = [distribution.quantile(share, *arguments) for share in shares]
        return [mean, *(end.clip(0, distribution.upper) for end in ends)]

    def _band(self, table: ModelFrame, mean: Floats, level: float) -> list[Floats]:
        """Wald's interval on the scale of the link. For a curve, that is the logit or the log."""
        model: Any = self.estimate.model
        if hasattr(model, "link"):
            estimate = self.estimate._replace(model=model.linear_part)
            linear = Predictor(estimate, self.rows, self.noise, self.vcov)
            eta, reach = linear.mean(table), linear.half_width(table, level)
            low, high = model.inverse_link(eta - reach), model.inverse_link(eta + reach)
            # The inverse link falls, and past its pole the mean has no bound.
            if model.link == "inverse":
                return [high, np.where(low < 0, np.inf, low)]
            return [low, high]
        link = LINKS[family_of(self.estimate).distribution.open_link]
        eta, reach = link.function(mean), self.half_width(table, level)
        on_link = reach / link.inverse(eta).slope
        is_inside = np.isfinite(eta + on_link)
        return [
            np.where(is_inside, link.inverse(eta + way * on_link).value, mean + way * reach)
            for way in (-1, 1)
        ]

    def new_sd(
        self, table: ModelFrame, weights: PerRow | None, sd: PerRow | None
    ) -> Floats | float:
        """The SD of a new response in each row, which follows from its mean and its weight."""
        family = family_of(self.estimate)
        if sd is not None:
            raise ArgumentError("With a family the SD follows the mean. Give `weights`, not `sd`.")
        try:
            sds = super().new_sd(table, weights, None)
        except DataError:
            if weights is not None:
                raise
            kind = "number of trials" if family.distribution.upper == 1 else "weight"
            raise DataError(
                f"This needs each new row's {kind}. Give `weights=`. Or, to find where the curve "
                "itself has a value, give `inverse_predict` `replicates=np.inf`."
            ) from None
        if weights is None:
            return sds
        mean = self.mean(table)
        return np.asarray(sds * np.sqrt(family.distribution.variance(mean, 1 - mean)))


@dataclass(frozen=True, eq=False, repr=False)
class FamilyFit(LeastSquaresFit):
    """A fit to counts, proportions or positive amounts. Its `rss` is its `deviance`."""

    _rss_name = "residual deviance"

    @property
    def _family(self) -> Family:
        return family_of(self._estimate)

    @property
    def _predictor(self) -> Predictor:
        return FamilyPredictor(self._estimate, self._rows, self._noise, self._vcov)

    @property
    def family(self) -> str:
        """The name of the family."""
        return self._family.name

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that the fit loses against one that passes through every row."""
        return self.rss

    @property
    def dispersion(self) -> float:
        """1 for a binomial or Poisson fit, and otherwise Pearson's statistic over `df_resid`."""
        return self._errors.dispersion(self._solution, self.nobs)

    @property
    def deviance_residuals(self) -> pd.Series[float]:
        """The signed root of each row's share of the deviance: R's default for `residuals`."""
        coef = self._estimates

        def values(part: Problem) -> Floats:
            return part.errors.deviance_residuals(part, part.model.mean(coef, part.table))

        return self._by_row("deviance_residuals", values)

    @property
    def pearson_residuals(self) -> pd.Series[float]:
        """Each residual over the SD that the family gives it, if the dispersion is 1."""
        coef = self._estimates
        return self._by_row("pearson_residuals", lambda part: part.weighted(part.residuals(coef)))

    def inverse_predict(
        self, y: ArrayLike, variable: str | None = None, replicates: ArrayLike = 1, **options: Any
    ) -> pd.DataFrame:
        """Find the predictor value behind each reading, with the arguments that other fits take.

        A reading of cbind(yes, no) or yes/n is a proportion, and `weights` is its number of trials.
        """
        estimate = self._estimate
        if len(names_in(estimate.left)) > 1:
            estimate = estimate._replace(left=Name(".reading"))
        fit = replace(self, _estimate=estimate)
        return LeastSquaresFit.inverse_predict(fit, y, variable, replicates, **options)

    def lack_of_fit(self) -> HypothesisTest:
        """Pearson's test of the model, on the mean response at each setting of the predictors."""
        test = super().lack_of_fit()
        if self._family.is_binary and np.max(test.df) > self.nobs / _LEAST_TRIALS:
            raise DataError(
                f"This test needs about {_LEAST_TRIALS} or more responses of 0 or 1 at each "
                "setting of the predictors. `curvature()` needs no replicates."
            )
        return test

    @property
    def _explained(self) -> float:
        """`r2` is the share of the null deviance that the model explains."""
        return self._family.null - self.rss

    @quiet
    def glance(self) -> pd.DataFrame:
        """One row of the fit's statistics, each under the name of its member."""
        members = ["r2", "deviance", "dispersion", "loglik", "aic", "bic", "df_resid", "nobs"]
        lacking = ["loglik", "aic", "bic"] if self._family.is_quasi else []
        return self._glance(members, lacking)

    def _error_notes(self) -> list[str]:
        family = self._family
        dispersion = "taken to be 1" if family.known_sd else f"estimated as {self.dispersion:.4g}"
        notes = [
            f"Residual deviance: {self.rss:.5g} on {self.df_resid} degrees of freedom",
            *self._row_notes(),
            f"Family: {family.name}, with the dispersion {dispersion}",
        ]
        if not family.is_quasi:
            notes.append(f"Log-likelihood: {self.loglik:.6g},  AIC: {self.aic:.6g}")
        if self._vcov.note:
            return [*notes, self._vcov.note]
        return notes + family.overdispersion(self._solution, self.nobs)


@quiet
def deviance_anova(
    fits: Sequence[LeastSquaresFit], labels: list[str], test: str | None
) -> pd.DataFrame:
    """Test each fit against the one before it, on the dispersion of the fullest."""
    families = [fit._errors for fit in fits if isinstance(fit._errors, Family)]
    if len(families) < len(fits) or len({family.name for family in families}) > 1:
        raise DataError("The fits have different families. `fm.compare` may rank them by AIC.")
    if len({fit.link for fit in fits if hasattr(fit, "link")}) > 1:
        raise DataError("The fits have different links. `fm.compare` may rank them by AIC.")
    for fit, family in zip(fits, families, strict=True):
        check_same_response(fits[0]._rows, fit._rows)
        if not families[0].has_same_weights(family):
            raise DataError("The fits have different weights or trials. Fit both with the same.")
    res_df, deviance = np.array([(fit.df_resid, fit.rss) for fit in fits]).T
    df, change = -np.diff(res_df, prepend=np.nan), -np.diff(deviance, prepend=np.nan)
    vcov = min(fits, key=lambda fit: fit.df_resid)._plug_in
    vcov = Vcov(vcov.scale, math.inf) if test == "LR" else vcov
    table = deviance_tests(df, change, vcov, labels)
    table.insert(0, "res_df", res_df.astype(int))
    table.insert(1, "res_deviance", deviance)
    name = "F" if vcov.df < math.inf else "Chi-square"
    return report(table, f"{name} test of each fit's deviance against the one before", True)


@quiet
def deviance_tests(df: Floats, change: Floats, vcov: Vcov, labels: list[str]) -> pd.DataFrame:
    """Test changes in the deviance: by chi-square, or by F if the dispersion is estimated."""
    statistic, p_value = nested_f(change, df, vcov)
    columns = {"df": df, "deviance": change} | ({"F": statistic} if vcov.df < math.inf else {})
    return pd.DataFrame(columns | {"p_value": p_value}, labels)
