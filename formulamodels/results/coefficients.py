"""The uncertainty of a fit's coefficients: covariance, intervals and tests."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, lengths, quiet
from formulamodels.data.factor import Factor
from formulamodels.data.sample import PerRow
from formulamodels.errors import ArgumentError, FitError, check_choice
from formulamodels.formula.tree import Node
from formulamodels.inference import bootstrap as resampling
from formulamodels.inference import derived, hypotheses, prediction
from formulamodels.inference.derived import Linearised, Quantity, extremes
from formulamodels.inference.distributions import critical_t, t_p_value
from formulamodels.inference.expressions import Estimates
from formulamodels.inference.frames import labelled
from formulamodels.inference.hypotheses import HypothesisTest
from formulamodels.inference.sandwich import LEVERAGE_POWERS, effective_df, groups_of, sandwich
from formulamodels.problem import Solution
from formulamodels.results.likelihood_fit import LikelihoodFit
from formulamodels.results.profiles import Profiles, straight_profiles
from formulamodels.results.summary import SIGNIFICANCE_CODES, Grid, coefficient_grid
from formulamodels.rows import Rows
from formulamodels.vcov import Vcov

_NOISE = 100  # standard errors: in an exact fit, a smaller estimate is a rounded zero

Kind = TypeVar("Kind", bound="CoefficientInference")  # not `Self`, for the reason that `Fit` gives
USUAL_LEVEL = 0.95


class Remembered(NamedTuple):
    """What a fit worked out while it had all its rows. The intervals are at the usual level."""

    vcov: Vcov
    profile_intervals: Floats | None


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientInference(LikelihoodFit):
    """A fit whose estimates have a covariance."""

    _vcov_kind: str | None = field(default=None, kw_only=True)  # as given to `with_vcov`
    _cluster: Any = field(default=None, kw_only=True)
    _remembered: Remembered | None = field(default=None, kw_only=True)

    @property
    def _has_sandwich(self) -> bool:
        return self._vcov_kind in LEVERAGE_POWERS

    @property
    def _vcov(self) -> Vcov:
        if self._remembered is not None:
            return self._remembered.vcov
        if self._has_sandwich or (self._errors.is_estimated and self._vcov_kind != "plug-in"):
            return self._vcov_from_rows
        return self._plug_in  # quicker to work out than to cache

    @functools.cached_property
    def _vcov_from_rows(self) -> Vcov:
        if self._has_sandwich:
            return sandwich(self._estimate, self._rows, str(self._vcov_kind), self._cluster)
        return quiet(self._errors.vcov)(self._solution, self.nobs, lambda: self._problem)

    @property
    def _cov_factor(self) -> Floats:
        """The covariance is this times its transpose."""
        return self._vcov.factor(self._solution.cov_factor)

    @property
    def _stderr(self) -> Floats:
        factor, vcov = self._solution.cov_factor, self._vcov
        if not factor.size:
            return np.full(len(factor), np.nan)
        if vcov.middle is None:
            return lengths(factor, scale=vcov.scale)
        return lengths(self._cov_factor)

    @property
    def _coefficient_df(self) -> Floats | float:
        return self._vcov.df_of(self._cov_factor)

    @property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor(self._estimate, self._rows, self._noise, self._vcov)

    @property
    def stderr(self) -> pd.Series[float]:
        """The standard errors, by name."""
        return self._by_name(self._stderr)

    @property
    @quiet
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        factor, names = self._cov_factor, self._model.names
        matrix = factor @ factor.T if factor.size else np.full((len(names), len(names)), np.nan)
        return labelled(matrix, names, names)

    @quiet
    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals for the coefficients, in the columns `lower` and `upper`.

        Parameters
        ----------
        level
            The coverage.
        method
            `"wald"` reaches a multiple of the standard error each way. `"profile"` follows the
            sum of squares, and has an infinite end where that never rises enough; it is the
            default for a plain nonlinear fit, and the same as Wald's for a linear one.
            `"bootstrap"` takes percentiles of `bootstrap()`, widened as Student's t is.

        Examples
        --------
        >>> fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD")).confint().round(2)
           lower  upper
        a  14.05  38.46
        k   0.13   1.81
        """
        check_choice("method", method, [None, "wald", "profile", "bootstrap"])
        reach, ends = critical_t(level, self._coefficient_df), None
        if method == "bootstrap":
            draws = self.bootstrap().to_numpy()
            ends = self._percentiles(draws, np.eye(len(self._estimates)), level)
        elif method != "wald":
            if self._remembered is not None and level == USUAL_LEVEL:
                ends = self._remembered.profile_intervals
            if ends is None:
                ends = self._profile_interval(level, required=method == "profile")
        if ends is None:
            ends = self._estimates[:, None] + np.outer(reach * self._stderr, [-1, 1])
        return labelled(ends.copy(), self._model.names, ["lower", "upper"])

    def _percentiles(self, values: Floats, gradients: Floats, level: float) -> Floats:
        """Intervals from draws of functions of the coefficients, which have these `gradients`."""
        df = self._vcov.df_of(gradients @ np.nan_to_num(self._cov_factor))
        if self._has_sandwich:
            # In simulations where a few rows had most of the variance, this took the coverage from
            # 88% to 92%.
            problem, codes = self._problem, self._cluster_codes()
            codes = np.arange(len(problem.table)) if codes is None else codes
            df = np.fmin(df, effective_df(problem, self._solution, gradients, codes))
        return resampling.percentile_interval(values, critical_t(level, df))

    def _cluster_codes(self) -> Ints | None:
        if self._cluster is None:
            return None
        return groups_of(self._problem, "cluster", self._cluster).codes

    def _interval_ends(self, level: float) -> Floats:
        return self.confint(level).to_numpy()

    @quiet
    def bootstrap(self, n: int = 1999, kind: str | None = None, seed: int = 0) -> pd.DataFrame:
        """Refit to resampled data: a row of coefficients for each of `n` draws.

        Parameters
        ----------
        n
            How many draws. A refit that fails gives a row of NaN, and a warning counts them.
        kind
            `"residual"` adds resampled residuals to the fitted values. `"case"` resamples rows.
            `"wild"` multiplies each residual by a random number, and so allows for unequal
            variances. A family has `"parametric"`, which draws from the fitted distribution, and
            `"case"`. The default is `"residual"` or `"parametric"`, and after `with_vcov` with a
            sandwich `"wild"` or `"case"`. Those two draw the rows of a cluster together.
        seed
            The same seed gives the same draws, on any number of threads.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).bootstrap().std().round(1).tolist()
        [6.6, 0.4]
        """
        problem, shape = self._rows.collect("`bootstrap`"), None
        if self._has_sandwich:
            power = LEVERAGE_POWERS[str(self._vcov_kind)]
            shape = resampling.Sandwich(power, self._cluster_codes())
        draws = resampling.bootstrap(problem, self._solution, n, kind, seed, shape)
        return pd.DataFrame(draws, columns=list(self._model.names))

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        """The ends of the profile intervals, or None if they are Wald's."""
        return None

    @quiet
    def test(self, *equations: str) -> HypothesisTest:
        """The Wald test of equations in the coefficients, linear or not, all together.

        Coefficients go by their names, bare or in backticks. With no `=`, the other side is 0.
        A term of several columns, or `e[g]`, gives an equation for each of its coefficients.

        Examples
        --------
        >>> fit = fm.lm("log(Volume) ~ log(Girth) + log(Height)", fm.datasets.load("trees"))
        >>> fit.test("log(Girth) = 2", "log(Height) = 1")
        Wald test of log(Girth) = 2, log(Height) = 1
        F-statistic: 0.1678 on 2 and 28 DF,  p-value: 0.846
        """
        if self._is_exact:
            raise FitError("The fit is exact, so it has no errors to test against. Give `sd=`.")
        return hypotheses.wald_test(equations, self._named_estimates(), self._vcov)

    @quiet
    def derive(
        self, /, *expressions: str, level: float = 0.95, method: str = "delta", **named: str
    ) -> pd.DataFrame:
        """Estimate functions of the coefficients: `estimate std_error lower upper`.

        Parameters
        ----------
        *expressions, **named
            Each gives a row, labelled by its text or its keyword. One that has `e[g]` gives a row
            for each level. The fit's own `functions` and `fixed` values may be used.
        level
            The coverage.
        method
            How the interval is found: `"delta"`, or `"profile"` or `"bootstrap"` as in `confint`,
            which are better for a ratio or a power. `std_error` is always the delta method's.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> fit.derive("a*k", half_time="log(2)/k", method="profile").round(2)
                   estimate  std_error  lower  upper
        a*k           10.17       2.84   4.86  28.30
        half_time      1.31       0.50   0.38   5.28
        """
        estimates = self._named_estimates()
        return self._derived(derived.quantities(expressions, named, estimates), level, method)

    def _derived(self, quantities: list[Quantity], level: float, method: str) -> pd.DataFrame:
        """The table of `derive`."""
        check_choice("method", method, ["delta", "profile", "bootstrap"])

        def critical(loadings: Floats) -> Any:
            return critical_t(level, self._vcov.df_of(loadings))

        columns = derived.delta_method(quantities, self._named_estimates(), critical)
        table = np.column_stack(list(columns.values()))
        if method == "bootstrap":
            draws = self.bootstrap().to_numpy()
            values = np.column_stack([quantity.values(draws) for quantity in quantities])
            gradients = np.array([each.linearised(self._estimates)[1] for each in quantities])
            table[:, 2:] = self._percentiles(values, gradients, level)
            table[np.isnan(columns["estimate"]), 2:] = np.nan
        if method == "profile":
            for row, quantity in zip(table, quantities, strict=True):
                if (ends := self._derived_profile(quantity.linearised, level)) is not None:
                    row[2:] = ends
        return labelled(table, [quantity.label for quantity in quantities], columns)

    def _derived_profile(self, function: Linearised, level: float) -> Floats | None:
        """The profile interval of a function of the coefficients, or None if it is Wald's."""
        self._check_quadratic()
        estimates = self._named_estimates()
        loadings = estimates.loadings(function(self._estimates)[1])
        if not 0 < math.hypot(*loadings) < math.inf:
            return None
        reach = np.squeeze(critical_t(level, self._vcov.df_of(loadings[None])))
        return extremes(function, self._estimates, reach * np.nan_to_num(self._cov_factor))

    @quiet
    def profile(self, level: float = 0.99) -> Profiles:
        """Follow each coefficient away from its estimate, with the others refitted.

        Parameters
        ----------
        level
            How far to go: to the ends of the profile interval with this coverage.

        Returns
        -------
        DataFrame
            The `term` that is held, its `value`, the profile t statistic `tau`, and all the
            coefficients. Its `plot()` draws `tau` against `value`, which is a straight line where
            Wald's interval holds.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> fit.profile(0.9).query("term == 'k'").iloc[[0, 8, 16]].round(2)
           term  value   tau      a     k
        17    k   0.20 -2.13  28.81  0.20
        25    k   0.53  0.00  19.14  0.53
        33    k   1.26  2.13  16.09  1.26
        """
        tau = float(critical_t(level, self._vcov.df))
        table = Profiles(self._profile_table(level))
        table.attrs["tau"] = min(tau, float(critical_t(0.95, self._vcov.df)))
        return table

    def _profile_table(self, level: float) -> pd.DataFrame:
        """Points along each profile: `term value tau`, and the coefficients."""
        self._check_quadratic()
        tau = float(critical_t(level, self._vcov.df))
        return straight_profiles(self._model.names, self._estimates, self._cov_factor, tau)

    def _check_quadratic(self) -> None:
        if not (self._model.is_linear and self._errors.is_normal):
            raise FitError("This kind of fit has no profiles. Use the default method.")

    def _named_estimates(self) -> Estimates:
        model, functions = self._model, self._spec.options.get("functions")
        return Estimates(
            model.names,
            self._estimates,
            self._cov_factor,
            self._constants,
            functions,
            getattr(model, "design", None),
            frozenset(model.grouping_columns),
        )

    @property
    def _constants(self) -> Mapping[str, Node]:
        """The values that were held, and any other names that stand for expressions."""
        return {}

    @quiet
    def with_vcov(self: Kind, kind: str = "HC3", cluster: PerRow | None = None) -> Kind:
        """The same fit with another covariance of its estimates.

        Parameters
        ----------
        kind
            `"HC0"`, `"HC1"`, `"HC2"` or `"HC3"`, the sandwiches of R's package of that name,
            which hold under unequal variances. Or `"plug-in"`, which takes estimated weights and
            correlations as known, as nlme does.
        cluster
            A column's name, or an array. The sandwich then also holds if the errors of rows with
            the same value are correlated. Tests have one degree of freedom fewer than clusters.

        Examples
        --------
        >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"))
        >>> fit.with_vcov("HC3").stderr.round(3).tolist()
        [5.932, 0.428]
        """
        check_choice("kind", kind, [*LEVERAGE_POWERS, "plug-in"])
        if kind in LEVERAGE_POWERS:
            self._refuse_if_robust("A sandwich covariance", 'Use bootstrap(kind="case").')
        elif cluster is not None:
            raise ArgumentError('`cluster` goes with a sandwich, as in with_vcov("HC1", "g").')
        fit = replace(self, _vcov_kind=kind, _cluster=copy.deepcopy(cluster), _remembered=None)
        _ = fit._vcov  # worked out now, so that a refusal comes from this call
        return fit

    def _dressed(self: Kind, refit: Kind) -> Kind:
        return refit.with_vcov(self._vcov_kind, self._cluster) if self._vcov_kind else refit

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the column of clusters too, which `update` and `bootstrap` read."""
        state, problem = super().__getstate__(), self._rows.held
        if not isinstance(self._cluster, str) or problem is None:
            return state
        table = problem.table
        clusters = table.source.column(self._cluster)[table.positions]
        if isinstance(clusters, Factor):  # the labels of rows that were left out stay behind
            clusters = clusters.without_unused()
        table = replace(table, columns={self._cluster: clusters} | table.columns)
        return state | {"_rows": replace(self._rows, _problem=replace(problem, table=table))}

    def _with_solution(self: Kind, rows: Rows, solution: Solution) -> Kind:
        """The fit, solved again in another form. A saved covariance does not hold for that."""
        return replace(self, _estimate=rows.estimate(solution), _rows=rows, _remembered=None)

    @quiet
    def _coefficient_parts(self) -> list[str | Grid]:
        """The table of estimates, for the summary."""
        stderr = self._stderr
        if self._is_exact and self.df_resid:
            estimates = np.where(np.abs(self._estimates) < _NOISE * stderr, 0, self._estimates)
            cells = [f"{value:.12g}".replace("nan", "NA") for value in estimates]
            return [Grid(self._model.names, {"Estimate": cells})]
        p_values = t_p_value(self._estimates / stderr, self._coefficient_df)
        letter = "z" if self._vcov.df == np.inf else "t"
        grid = coefficient_grid(self._model.names, self._estimates, stderr, p_values, letter)
        return [grid, SIGNIFICANCE_CODES] if (p_values < 0.1).any() else [grid]

    def _error_notes(self) -> list[str]:
        """The size of the errors, for the summary."""
        note = self._vcov.note
        return super()._error_notes() + ([note] if note else [])
