"""`fit.random`: how the groups vary, with intervals, and in words where that is on the boundary."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.errors import FitError, listing
from formulamodels.inference.distributions import critical_t
from formulamodels.mixed.likelihood import Deviance
from formulamodels.mixed.newton import restricted_optimum
from formulamodels.mixed.profile import profile_ends
from formulamodels.mixed.random_effects import RandomEffects
from formulamodels.problem import Estimate
from formulamodels.results.summary import Grid
from formulamodels.rows import Rows

MAX_PROFILED = 30  # the time grows with the cube of this, and is then about half a minute
_VANISHING = 1e-6  # of an interval's upper end: the profile cannot tell this variance from 0
_HUGE_SCALE = 1e4  # effects this many times the errors have run off towards a sigma of zero


@dataclass(frozen=True, eq=False, repr=False)
class RandomPart:
    """The random effects of a mixed fit, as `fit.random` gives them."""

    _errors: RandomEffects
    _estimate: Estimate
    _rows: Rows

    @property
    def sd(self) -> pd.Series[float]:
        """The SD of each effect between groups."""
        return pd.Series(self._sd, self._names, name="sd")

    @property
    def corr(self) -> pd.DataFrame:
        """Their correlations. An effect whose SD is zero has the correlation 0 with the others."""
        corr = _correlations(self._errors.estimates.cov_factor)
        return pd.DataFrame(corr, self._names, self._names)

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each group: its predicted departures from the fixed effects, as R's `ranef`."""
        return pd.DataFrame(self._errors.estimates.effects.T.copy(), self._errors.keys, self._names)

    @property
    def is_singular(self) -> bool:
        """Whether an SD is zero, or some effects are perfectly correlated."""
        return not self._errors.estimates.variances.scales.all()

    @quiet
    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals for the SDs, the correlations, sigma and any parameters of the errors.

        They follow the profile of the restricted likelihood, even for a fit by ML, whose variances
        are too small with few groups.

        Returns
        -------
        DataFrame
            `estimate lower upper`, with rows such as `sd(Days)`, `corr(a, b)` and `sigma`.

        Examples
        --------
        >>> fit = fm.lme("Reaction ~ Days + (1 | Subject)", fm.datasets.load("sleepstudy"))
        >>> fit.random.confint().round(1)
                         estimate  lower  upper
        sd((Intercept))      37.1   26.6   55.2
        sigma                31.0   27.9   34.7
        """
        reach = critical_t(level, np.inf)
        if self._errors.count > MAX_PROFILED:
            raise FitError(
                f"The fit has {self._errors.count} variance parameters, and `random.confint` takes "
                f"at most {MAX_PROFILED}."
            )
        problem = self._rows.collect("`random.confint`")
        best = self._errors.deviance_at(problem, self._estimate.solution.coef)
        estimates, q = self._quantities(best, best.sigma), len(self._names)
        is_logged = np.isin(list(estimates), ["sigma", "const"])  # they can span many decades

        def values(point: Deviance, sigma: float) -> Floats:
            own = np.array([*self._quantities(point, sigma).values()])
            return np.where(is_logged, np.log(own), own)

        ends = profile_ends(restricted_optimum(best), values, float(reach))
        ends[is_logged] = np.exp(ends[is_logged])
        table = np.column_stack([[*estimates.values()], ends])
        table[:q, 1] *= table[:q, 1] > _VANISHING * table[:q, 2]
        table[:q] = np.sqrt(table[:q])
        if self._errors.correlated:  # an effect that may be absent may have any correlation
            for row, pair in enumerate(itertools.combinations(table[:q, 1], 2), q):
                table[row, 1:] = table[row, 1:] if all(pair) else (-1, 1)
        # An estimate by ML can lie outside the interval of the restricted likelihood.
        table[:, 1] = np.minimum(table[:, 0], table[:, 1])
        table[:, 2] = np.maximum(table[:, 0], table[:, 2])
        return pd.DataFrame(table, list(estimates), ["estimate", "lower", "upper"])

    def _quantities(self, point: Deviance, sigma: float) -> dict[str, float]:
        """What has an interval. An SD stands as its square, which is smooth at zero."""
        (basis, scales, theta), errors, names = point.variances, self._errors, self._names
        factor = sigma * basis * scales
        values = {f"sd({name})": row @ row for name, row in zip(names, factor, strict=True)}
        if errors.correlated:
            corr, pairs = _correlations(factor), itertools.combinations(range(len(names)), 2)
            values |= {f"corr({names[i]}, {names[j]})": corr[i, j] for i, j in pairs}
        if errors.variance is not None:
            sigma *= np.exp(errors.shift - point.model.errors.log_sd(theta)[0].mean())
        if not errors.known_sd:
            values["sigma"] = sigma
        for _, estimates in errors.at(theta).parts.values():
            values |= estimates
        return values

    @property
    def _names(self) -> list[str]:
        return list(self._errors.effects.names)

    @functools.cached_property
    def _sd(self) -> Floats:
        return np.asarray(np.linalg.norm(self._errors.estimates.cov_factor, axis=1))

    def _notes(self) -> list[str]:
        """Say what is on the boundary."""
        scales, notes = self._errors.estimates.variances.scales, []
        varying = [name for name, sd in zip(self._names, self._sd, strict=True) if sd > 0]
        if constant := [name for name in self._names if name not in varying]:
            notes.append(
                f"The SD of {listing(constant)} is zero: the groups differ in it no more than the "
                "errors explain."
            )
        if (rank := np.count_nonzero(scales)) < len(varying):
            notes.append(
                f"The effects of {listing(varying)} are perfectly correlated: they vary in only "
                f"{rank} of {len(varying)} directions."
            )
        if scales.max() > _HUGE_SCALE:
            notes.append("The residual SD is as good as zero beside the random effects.")
        return notes

    def _parts(self) -> list[str | Grid]:
        """The table of nlme's `VarCorr`, with any notes."""
        errors, names = self._errors, self._names
        sigma = errors.noise(self._estimate.solution, self._estimate.nobs)
        corr = _correlations(errors.estimates.cov_factor)
        columns: dict[str, Any] = {"StdDev": [f"{sd:.4g}" for sd in (*self._sd, sigma)]}
        for j in range(len(names) - 1) if errors.correlated else ():
            cells = [f"{corr[i, j]:.3f}" if i > j else "" for i in range(len(names))]
            columns[f"Corr({names[j]})"] = [*cells, ""]
        heading = f"Random effects by {':'.join(errors.by)}:"
        return [heading, Grid([*names, "Residual"], columns), *self._notes()]

    def __repr__(self) -> str:
        return "\n".join(map(str, self._parts()))


@quiet
def _correlations(cov_factor: Floats) -> Floats:
    units = np.nan_to_num(cov_factor / np.linalg.norm(cov_factor, axis=1, keepdims=True))
    corr: Floats = np.clip(units @ units.T, -1, 1)
    np.fill_diagonal(corr, 1)
    return corr
