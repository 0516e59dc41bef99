"""What every kind of fit has."""

from __future__ import annotations

import functools
import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.pandas_internals import named_series
from formulamodels.errors import DataError, FitError, check_options, quoted
from formulamodels.formula.update import updated
from formulamodels.inference import prediction_error
from formulamodels.inference.distributions import check_level
from formulamodels.inference.prediction import Predictor, components_of
from formulamodels.problem import ErrorModel, Estimate, Model, Problem, Solution
from formulamodels.results import serialisation, statistics
from formulamodels.results.drawable import Drawable
from formulamodels.results.foreign_names import ForeignNames
from formulamodels.results.spec import FitSpec
from formulamodels.results.summary import coefficient_row
from formulamodels.rows import Rows

# Editors that use Jedi read `Self` as `Fit`, and would complete only its members.
Kind = TypeVar("Kind", bound="Fit")
_MAY_CHANGE_ROWS = {"data", "subset", "weights", "sd", "weights_x", "sd_x", "correlation"}


def refused(name: str, reason: str) -> Any:
    """A member that a kind of fit does not have. It raises an error that gives the `reason`."""

    def member(*arguments: Any, **options: Any) -> NoReturn:
        raise FitError(f"`{name}` is not available {reason}")

    member.__doc__ = f"Not available {reason}"
    return member


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Drawable, ForeignNames):
    """A fitted model. It is immutable: each member gives a new object, which is the caller's.

    It is the call that made it, the estimate, and the rows. Only members that need rows read them.
    """

    _spec: FitSpec
    _estimate: Estimate
    _rows: Rows
    _rss_name = "residual sum of squares"  # in print

    @property
    @abstractmethod
    def _title(self) -> str:
        """The kind of fit, in a few words."""

    @property
    @abstractmethod
    def rss(self) -> float:
        """The residual sum of squares, weighted as the fit is."""

    @property
    @abstractmethod
    def df_resid(self) -> float:
        """The residual degrees of freedom."""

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

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """A row for each coefficient: `term estimate std_error statistic p_value`.

        With a `level`, the columns `lower` and `upper` are those of `confint`. Tests and intervals
        do not hold for a penalised fit, and are NaN there.

        Examples
        --------
        >>> fm.lm("dist ~ speed", fm.datasets.load("cars")).tidy(level=0.95).round(2)
                  term  estimate  std_error  statistic  p_value  lower  upper
        0  (Intercept)    -17.58       6.76      -2.60     0.01 -31.17  -3.99
        1        speed      3.93       0.42       9.46     0.00   3.10   4.77
        """
        df = None if self._is_exact else self._coefficient_df
        columns = statistics.tidy_columns(self._estimates, self._stderr, df)
        if level is not None:
            columns["lower"], columns["upper"] = self._interval_ends(level).T
        return pd.DataFrame({"term": self._model.names, **columns})

    def _interval_ends(self, level: float) -> Floats:
        """The default confidence interval of each coefficient."""
        check_level(level)
        return np.full((len(self._estimates), 2), np.nan)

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

    @quiet
    def components(self, new: Any = None) -> pd.DataFrame:
        """Take the fitted model apart: a column for each term of its sum, named part and state.

        Those of a linear formula, with its intercept and any offset, add up to the prediction:
        for `glm` on the scale of the link, and for a mixed fit that of the population.

        Parameters
        ----------
        new
            A table with the columns of the formula's right side. By default, the rows of the fit.

        Examples
        --------
        >>> fit = fm.nls("Weight ~ b0 + b1*2^(-Days/th)", fm.datasets.load("wtloss"))
        >>> fit.components({"Days": [0, 365]}).round(1)
             b0  b1*2^(-Days/th)
        0  81.4            102.7
        1  81.4             17.3
        """
        estimate = self._estimate
        if new is None:
            frame: pd.DataFrame = self._rows.map(lambda part: components_of(estimate, part.table))
            return frame
        plain = Predictor(estimate, self._rows, noise=np.nan)
        return components_of(estimate, plain.predictable(plain.read(new)))

    @quiet
    def cv_error(self, folds: Any = 10, seed: int = 0) -> float:
        """Estimate the mean squared error of prediction, by cross-validation.

        Errors are on the scale of the left side, and are not weighted. Whatever the fit estimated
        or chose, such as weights or lambda, is found again without each fold.

        Parameters
        ----------
        folds
            How many random folds, or `"loo"` to leave out one row at a time. Or each row's fold:
            a column's name or an array, so that the rows of a subject stay together.
        seed
            The same seed gives the same folds.

        Examples
        --------
        >>> round(fm.lm("dist ~ speed", fm.datasets.load("cars")).cv_error("loo"), 2)
        246.41
        """
        return self._cross_validated(folds, seed)

    @abstractmethod
    def _cross_validated(self, folds: Any, seed: int) -> float:
        """What `cv_error` gives."""

    @quiet
    def test_error(self, new: Any) -> float:
        """The mean squared error of prediction on new rows, which have the response too.

        Errors are on the scale of the left side, and are not weighted. Rows with a missing value
        are left out.

        Examples
        --------
        >>> cars = fm.datasets.load("cars")
        >>> round(fm.lm("dist ~ speed", cars[::2]).test_error(cars[1::2]), 1)
        163.6
        """
        return prediction_error.test_error(self._predictor, new)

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
        if formula != old or options.keys() & _MAY_CHANGE_ROWS:
            self._check_unpickled(options)
        return self._dressed(self._refit(formula, **options))

    def _check_unpickled(self, options: dict[str, Any]) -> None:
        """Before a change that could bring back rows, ask for what a pickle has left out."""
        table = self._rows.schema
        lacking = [f"{name}=" for name in ("data", *self._spec.arrays) if name not in options]
        if lacking and table.source.is_restricted and not table.is_whole():
            raise DataError(
                "This fit was pickled, so it holds only the rows that it used, and this change "
                f"could bring others back. Pass {quoted(lacking)} again."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle weights only for the rows that were fitted. The rows see to the table itself."""
        if not self._spec.arrays or (problem := self._rows.held) is None:
            return vars(self)
        return vars(self) | {"_spec": self._spec.restricted(problem.table)}

    def _refit(self: Kind, formula: str, **options: Any) -> Kind:
        """Make the call again, with some arguments changed."""
        if "data" not in options:
            options["data"] = self._rows.data
        refit: Kind = self._spec.function(formula, **{**self._options_for(formula), **options})
        return refit

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a JSON file that holds no row of the data, for `fm.load`.

        Every later release can read the file. See `fm.load` for an example.
        """
        serialisation.save(self, path, self._spec.options.get("functions"))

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
    def _precision(self) -> Floats | None:
        """Rough standard errors, if they cost nothing, to decide how many digits to print."""
        return None

    @property
    def _is_exact(self) -> bool:
        """Whether the residuals are only rounding error, so that no test can be made."""
        return False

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

    def _glance(self, members: list[str], lacking: Collection[str] = ()) -> pd.DataFrame:
        """One row of these members, with NaN for those that this fit is `lacking`."""
        return pd.DataFrame({m: [np.nan if m in lacking else getattr(self, m)] for m in members})

    def _by_name(self, values: Floats) -> pd.Series[float]:
        return named_series(values, self._model.names)

    def _row_notes(self) -> list[str]:
        """Say which rows were left out, for the summary."""
        count = self._rows.tally.missing
        noun = "observation" if count == 1 else "observations"
        return [f"  ({count} {noun} deleted due to missingness)"] if count else []

    def __repr__(self) -> str:
        return (
            f"{self._title}: {self.formula}\n"
            f"{coefficient_row(self._model.names, self._estimates, self._precision)}\n"
            f"{self.nobs} rows, {self._rss_name} {self.rss:.4g}"
        )
