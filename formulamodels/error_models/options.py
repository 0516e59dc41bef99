"""From the arguments of a fitting function to its error model."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.covariance import Covariance
from formulamodels.error_models.family import DISTRIBUTIONS, Family
from formulamodels.error_models.robust import Huber, Robust
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import ArgumentError, check_choice
from formulamodels.problem import EQUAL_ERRORS, ErrorModel

LossOption: TypeAlias = Literal["huber", "bisquare"] | Huber | None
_LOSSES = ("huber", "bisquare")


def read_error_model(
    weights: Any, sd: Any, correlation: Any, loss: Any, restricted: bool = False
) -> ErrorModel:
    """The error model that is asked for. Fixed weights join it when the rows have been read."""
    variance = weights if isinstance(weights, VarianceModel) else None
    if variance is None and correlation is None and loss is None:
        return EQUAL_ERRORS
    if not isinstance(loss, Huber | None) and not (isinstance(loss, str) and loss in _LOSSES):
        raise ArgumentError(f"`loss` must be 'huber', 'bisquare' or fm.huber(k), not {loss!r}.")
    if not isinstance(correlation, Correlation | None):
        raise ArgumentError(
            "`correlation` takes fm.cor_ar1(). For a known matrix, use fm.gls with `cov=`."
        )
    if loss is not None:
        if variance is not None or correlation is not None or sd is not None:
            raise ArgumentError(
                "A robust `loss` takes independent errors with one scale, so it cannot go with "
                "`sd`, a variance model or a correlation. It does take fixed `weights`: for known "
                'SDs, write weights="1/sd^2" and loss=fm.huber(scale=1).'
            )
        if isinstance(loss, Huber):
            return Robust(k=loss.k, known_scale=loss.scale)
        return Robust(loss=loss)
    if variance is not None and sd is not None:
        raise ArgumentError("Give a variance model (estimated) or `sd` (known), but not both.")
    return Covariance(variance=variance, correlation=correlation, restricted=restricted)


def read_family(name: Any, weights: Any, **others: Any) -> Family:
    """The family that `family=` names. It goes with none of the `others` among the arguments."""
    name = name.lower() if isinstance(name, str) else name  # R has "Gamma"
    if str(name) in ("gaussian", "normal"):
        raise ArgumentError("For normal errors use `fm.lm`, or `fm.nls` with no `family`.")
    check_choice("family", name, list(DISTRIBUTIONS))
    given = [f"`{argument}`" for argument, value in others.items() if value is not None]
    for fault in given + ["a variance model"] * isinstance(weights, VarianceModel):
        raise ArgumentError(
            f"A `family` says how the responses vary, so it cannot go with {fault}."
        )
    return Family(known_sd=name in ("binomial", "poisson"), name=name)


def fixed_weights(weights: Any) -> Any:
    """The argument `weights`, unless it is a model of them."""
    return None if isinstance(weights, VarianceModel) else weights
