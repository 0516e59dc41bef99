"""From the arguments of a fitting function to its error model."""

from __future__ import annotations

from typing import Any

from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.robust import Robust
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import FormulaError, check_choice
from formulamodels.problem import EQUAL_ERRORS, ErrorModel


def read_error_model(
    weights: Any, sd: Any, correlation: Any, loss: Any, restricted: bool = False
) -> ErrorModel:
    """The error model that is asked for. Fixed weights join it when the rows have been read."""
    variance = weights if isinstance(weights, VarianceModel) else None
    if variance is None and correlation is None and loss is None:
        return EQUAL_ERRORS
    check_choice("loss", loss, [None, "huber", "bisquare"])
    if not isinstance(correlation, Correlation | None):
        raise FormulaError(
            "`correlation` takes fm.cor_ar1(). For a known matrix, use fm.gls with `cov=`."
        )
    if loss is not None:
        if variance is not None or correlation is not None or sd is not None:
            raise FormulaError(
                "A robust `loss` estimates its own scale from independent errors, so it cannot go "
                "with `sd`, a variance model or a correlation. It does take fixed `weights`."
            )
        return Robust(loss=loss)
    if variance is not None and sd is not None:
        raise FormulaError("Give a variance model (estimated) or `sd` (known), but not both.")
    return Covariance(variance=variance, correlation=correlation, restricted=restricted)


def fixed_weights(weights: Any) -> Any:
    """The argument `weights`, unless it is a model of them."""
    return None if isinstance(weights, VarianceModel) else weights
