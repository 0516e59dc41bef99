"""Formulas as scikit-learn estimators. This needs the extra `formulamodels[sklearn]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from formulamodels.arrays import Floats, quiet
from formulamodels.data.convert import library_of
from formulamodels.data.sample import read_sample
from formulamodels.data.source import snapshot
from formulamodels.design.plan import plan_formula
from formulamodels.design.shorthand import unquoted
from formulamodels.design.spec import learn_design
from formulamodels.errors import ArgumentError, FormulaError
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.parser import parse_formula, parse_statements
from formulamodels.formula.tree import Formula, Name, names_in
from formulamodels.linear.api import lm


class _OnColumns(BaseEstimator):  # type: ignore[misc]
    """An estimator that finds the columns of `X` by name. Those of an array are `x0`, `x1`, ..."""

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not reset:
            check_is_fitted(self)
        if _has_names(X):
            frame = snapshot(X).to_pandas()
            if reset:
                validate_data(self, frame, skip_check_array=True)
            return frame
        array = check_array(X, ensure_all_finite="allow-nan", estimator=self)
        validate_data(self, array, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(array.shape[1])])
        return pd.DataFrame(array, getattr(X, "index", None) if hasattr(X, "iloc") else None, names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class FormulaRegressor(RegressorMixin, _OnColumns):  # type: ignore[misc]
    """A scikit-learn regressor that fits a formula.

    Parameters
    ----------
    formula
        The right side names the columns of `X`. The left side gives `y` a name, and may transform
        it: `predict` then transforms back. It may be left out, as in `"~ x + g"`.
    fitter
        `fm.lm`, `fm.nls`, `fm.lasso` or another function of a formula and a table.
    options
        More arguments for `fitter`, such as `{"loss": "huber"}`.

    Attributes
    ----------
    result_
        The fit, with its `coef`, `summary()` and so on.

    Examples
    --------
    >>> from formulamodels.sklearn import FormulaRegressor
    >>> trees = fm.datasets.load("trees")
    >>> model = FormulaRegressor("~ a*Girth^b", fm.nls).fit(trees[["Girth"]], trees["Volume"])
    >>> model.result_.coef.round(3).to_dict()
    {'a': 0.087, 'b': 2.236}
    """

    def __init__(
        self,
        formula: str,
        fitter: Callable[..., Any] = lm,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula = formula
        self.fitter = fitter
        self.options = options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the formula. `y` and `sample_weight` are matched to the rows of `X` by position."""
        if y is None:
            raise ArgumentError(
                "FormulaRegressor requires y to be passed, but the target y is None."
            )
        if not callable(self.fitter):
            raise ArgumentError(f"`fitter` is a function such as fm.nls, not {self.fitter!r}.")
        if not isinstance(self.options, Mapping | None):
            raise ArgumentError('`options` is a dict of arguments, such as {"loss": "huber"}.')
        frame, options = self._frame(X, reset=True), dict(self.options or {})
        values = column_or_1d(y, warn=True)
        check_consistent_length(frame, values)
        formula, response, self._is_transformed = _with_response(self.formula, frame, y)
        if sample_weight is not None:
            if options.get("weights") is not None:
                raise ArgumentError(
                    "Give `sample_weight`, or `weights` in `options`, but not both."
                )
            options["weights"] = np.asarray(sample_weight)
        frame[response] = values
        self.result_ = self.fitter(formula, frame, **options)
        return self

    def predict(self, X: Any) -> Floats:
        """The model's value for each row, on the scale of `y`. NaN where a value is missing."""
        frame = self._frame(X, reset=False)
        options = {"back_transform": "median"} if self._is_transformed else {}
        return np.array(self.result_.predict(frame, **options))


class FormulaTransformer(TransformerMixin, _OnColumns):  # type: ignore[misc]
    """A scikit-learn transformer that gives a linear formula's design matrix.

    Levels, knots, polynomials and means are learned by `fit`, and then stay as they are.

    Parameters
    ----------
    formula
        The terms, such as `"~ 0 + bs(x, df = 5) + g"`. Without `0 +` the first column is the
        intercept. A left side only names a column that `.` leaves out.

    Examples
    --------
    >>> from formulamodels.sklearn import FormulaTransformer
    >>> transformer = FormulaTransformer("~ 0 + center(x)").fit({"x": [1, 2, 3]})
    >>> transformer.transform({"x": [10]})
       center(x)
    0        8.0
    """

    def __init__(self, formula: str) -> None:
        self.formula = formula

    @quiet
    def fit(self, X: Any, y: Any = None) -> Self:
        """Freeze the design on the complete rows of `X`. `y` is there for pipelines only."""
        frame, left = self._frame(X, reset=True), parse_formula(self.formula).left
        responses = names_in(left and unquoted(left)).keys() - snapshot(frame).positions.keys()
        source = snapshot(frame.assign(**dict.fromkeys(responses, 0.0)))
        plan = plan_formula(self.formula, source)
        if plan.terms.offsets:
            raise FormulaError("An offset is not a column of the design. Leave it out here.")
        table = read_sample(source, plan.predictors).table
        self.design_, self._like = learn_design(plan, table), table.without_rows()
        return self

    @quiet
    def transform(self, X: Any) -> Any:
        """The design matrix: a DataFrame if `X` has names. A row with a missing value is NaN."""
        frame, design = self._frame(X, reset=False), self.design_
        table = self._like.read_alike(frame, design.variables)
        design.check_defined(table)
        matrix = np.full((len(frame), design.width), np.nan)
        matrix[table.positions] = design.block(table)
        return pd.DataFrame(matrix, frame.index, list(design.names)) if _has_names(X) else matrix

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the design's columns, which come from the formula alone."""
        check_is_fitted(self)
        return np.array(self.design_.names, dtype=object)


def _has_names(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return any(isinstance(label, str | tuple) for label in X.columns)
    is_dict = isinstance(X, Mapping) and library_of(X) != "scipy"  # a sparse matrix may be one
    return is_dict or library_of(X) in ("polars", "pyarrow")


def _with_response(formula: str, frame: pd.DataFrame, y: Any) -> tuple[str, str, bool]:
    """The formula with a left side, the name that `y` has in it, and whether `y` is transformed."""
    responses = [each for each in parse_statements(formula) if isinstance(each, Formula)]
    if len(responses) != 1:
        raise FormulaError("FormulaRegressor takes a formula with one response.")
    if (left := responses[0].left) is None:
        tilde = formula.rindex("~", 0, responses[0].right.place.start)
        return f"{formula[:tilde]}.y {formula[tilde:]}", ".y", False
    left = unquoted(left)
    names = [name for name in names_in(left) if name not in NAMED_CONSTANTS]
    lacking = [name for name in names if name not in frame.columns]
    candidates = lacking or [name for name in names if name == getattr(y, "name", None)] or names
    if len(candidates) != 1:
        raise left.place.error("The left side must have exactly one name that is not in `X`.")
    return formula, candidates[0], not isinstance(left, Name)
