"""From the arguments of a fitting function to its way of reweighting."""

from __future__ import annotations

from typing import Any

from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.robust import Robust
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import FormulaError, check_choice


def read_reweighting(
    weights: Any, sd: Any, correlation: Any, loss: Any, restricted: bool = False
) -> Covariance | Robust | None:
    """What is to be estimated besides the coefficients, or None for plain least squares."""
    variance = weights if isinstance(weights, VarianceModel) else None
    if variance is None and correlation is None and loss is None:
        return None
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
        return Robust(loss)
    if variance is not None and sd is not None:
        raise FormulaError("Give a variance model (estimated) or `sd` (known), but not both.")
    return Covariance(variance, correlation, restricted)


def fixed_weights(weights: Any) -> Any:
    """The argument `weights`, unless it is a model of them."""
    return None if isinstance(weights, VarianceModel) else weights
