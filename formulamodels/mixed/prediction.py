"""Predictions for a group that the fit has seen, or for the population and so for a new group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.partitions import is_dask, refusal
from formulamodels.data.source import snapshot
from formulamodels.errors import DataError, FitError, quoted
from formulamodels.inference.prediction import Predictor, Request
from formulamodels.mixed.random_effects import RandomEffects


@dataclass(frozen=True, eq=False)
class MixedPredictor(Predictor):
    """Uses the effects of each row's group, unless it is to predict for the `population`."""

    population: bool = False

    @property
    def errors(self) -> RandomEffects:
        """The fit's error model."""
        assert isinstance(self.estimate.errors, RandomEffects)
        return self.estimate.errors

    def predict(self, new: Any, request: Request) -> Any:
        """Predict for a table, or with None for the rows of the fit."""
        if is_dask(new):
            raise refusal("`predict` of a mixed fit")
        if request.back_transform == "mean":
            raise FitError(
                '`back_transform="mean"` is not available for a mixed fit. Use "median".'
            )
        return super().predict(new, request)

    def read(self, new: Any) -> ModelFrame:
        """The new rows that have all that the model reads. Their groups may be new too."""
        source, names, by = snapshot(new), self.errors.effects.variables, self.errors.by
        if self.population:  # whose curve has no random terms
            names = tuple(name for name in names if name in source.positions)
        elif not all(name in source.positions for name in by):
            raise DataError(
                f"To predict for a group, the new rows need {quoted(by)}. For the population's "
                "curve, pass population=True."
            )
        return self.rows.schema.read_alike(source, [*self.estimate.model.variables, *names])

    def codes(self, table: ModelFrame) -> Ints:
        """Each row's group, or -1 for the population."""
        return np.full(len(table), -1) if self.population else self.errors.codes(table)

    def columns(self, table: ModelFrame, codes: Ints) -> Floats:
        """The derivatives by the effects and by β, and the mean, with the effects of `codes`."""
        found = self.errors.estimates
        if absent := {*self.errors.effects.variables} - table.columns.keys():
            raise DataError(
                f"The variation between groups depends on {quoted(absent)}, which is needed here."
            )
        evaluate = self.errors.effects.evaluator(self.estimate.model, table, codes + 1)
        effects = np.hstack([np.zeros((len(found.effects), 1)), found.effects])
        return evaluate(np.nan_to_num(self.estimate.solution.coef), effects)

    def mean(self, table: ModelFrame) -> Floats:
        """The curve of each row's group."""
        if self.population or not len(table):
            return super().mean(table)
        return np.asarray(self.columns(table, self.codes(table))[-1].copy())

    def stderr(self, table: ModelFrame, noise: Floats | float = 0.0) -> tuple[Floats, Any]:
        """The standard error of each row's curve plus an error of SD `noise`, and its df.

        A known group's curve is uncertain by β and by its effects. A new observation of a new
        group also has that group's unknown effects.
        """
        assert self.vcov is not None
        if not len(table) or (self.population and not np.any(noise)):
            return super().stderr(table)
        found, codes = self.errors.estimates, self.codes(table)
        columns, (q, groups) = self.columns(table, codes), found.effects.shape
        z, x, is_known = columns[:q], columns[q:-1][found.free], codes >= 0
        for slopes, row in zip(found.slopes, z * is_known, strict=True):
            x -= row * slopes[:, codes]
        loadings = x.T @ self.vcov.factor(self.estimate.solution.cov_factor[found.free])
        fixed = np.einsum("ij,ij->i", loadings, loadings)
        own = sum((factor[:, codes] * z).sum(axis=0) ** 2 for factor in found.error_factors)
        within = own * is_known + np.square(noise)
        between = np.square(found.cov_factor.T @ z).sum(axis=0) * (~is_known & (noise > 0))
        # Satterthwaite's formula. The first two variances rest on the same groups.
        between_df = np.where(between > 0, groups - 1, np.inf)
        between_df = np.minimum(self.vcov.df_of(loadings), between_df)
        within_df = max(self.vcov.df - groups * q, groups - 1)
        total = fixed + between + within
        df = total**2 / ((fixed + between) ** 2 / between_df + within**2 / within_df)
        return np.sqrt(total), np.fmin(df, self.vcov.df)
