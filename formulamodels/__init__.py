"""Fit curves, differential equations and linear models from a formula.

Each method is imported when it is first used, so that a short script starts quickly.
"""

import concurrent.futures.thread  # noqa: F401  (this would fail after the main thread's end)
import importlib
from typing import TYPE_CHECKING, Any

from formulamodels import datasets
from formulamodels.errors import (
    ArgumentError,
    ConvergenceError,
    DataError,
    Error,
    FitError,
    FitWarning,
    FormulaError,
    IdentifiabilityError,
)

if TYPE_CHECKING:  # for editors and type checkers
    from formulamodels.error_models.api import (
        cor_ar1,
        huber,
        var_const_power,
        var_exp,
        var_ident,
        var_model,
        var_power,
        var_replicates,
    )
    from formulamodels.error_models.correlation import Correlation
    from formulamodels.error_models.variance import VarianceModel
    from formulamodels.inference.hypotheses import HypothesisTest
    from formulamodels.linear.api import gls, lm, model_matrix, wls
    from formulamodels.linear.boxcox import BoxCox
    from formulamodels.linear.degree import DegreeSelection, select_degree
    from formulamodels.linear.fit import LinearFit
    from formulamodels.linear.glm import glm
    from formulamodels.linear.glm_fit import GlmFit
    from formulamodels.linear.selection import step
    from formulamodels.linear.transformations import Linearization, boxcox, linearize, stabilize
    from formulamodels.mixed.api import lme, nlme
    from formulamodels.mixed.fit import MixedFit
    from formulamodels.mixed.variation import RandomPart
    from formulamodels.nonlinear.api import nls
    from formulamodels.nonlinear.by_group.api import nls_by
    from formulamodels.nonlinear.by_group.fits import GroupFits
    from formulamodels.nonlinear.fit import NonlinearFit
    from formulamodels.nonlinear.jacobian import jacobian
    from formulamodels.penalised.api import bridge, elastic_net, lasso, ridge
    from formulamodels.penalised.fit import PathFit, PenalisedFit
    from formulamodels.penalised.ridge_fit import RidgeFit
    from formulamodels.results.comparison import anova, compare, table
    from formulamodels.results.likelihood_fit import ErrorEstimate
    from formulamodels.storage.api import load

_MODULES = {
    "error_models.api": (
        "cor_ar1 huber var_const_power var_exp var_ident var_model var_power var_replicates"
    ),
    "error_models.correlation": "Correlation",
    "error_models.variance": "VarianceModel",
    "inference.hypotheses": "HypothesisTest",
    "linear.api": "gls lm model_matrix wls",
    "linear.boxcox": "BoxCox",
    "linear.degree": "DegreeSelection select_degree",
    "linear.fit": "LinearFit",
    "linear.glm": "glm",
    "linear.glm_fit": "GlmFit",
    "linear.selection": "step",
    "linear.transformations": "Linearization boxcox linearize stabilize",
    "mixed.api": "lme nlme",
    "mixed.fit": "MixedFit",
    "mixed.variation": "RandomPart",
    "nonlinear.api": "nls",
    "nonlinear.by_group.api": "nls_by",
    "nonlinear.by_group.fits": "GroupFits",
    "nonlinear.fit": "NonlinearFit",
    "nonlinear.jacobian": "jacobian",
    "penalised.api": "bridge elastic_net lasso ridge",
    "penalised.fit": "PathFit PenalisedFit",
    "penalised.ridge_fit": "RidgeFit",
    "results.comparison": "anova compare table",
    "results.likelihood_fit": "ErrorEstimate",
    "storage.api": "load",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [
    "ArgumentError",
    "BoxCox",
    "ConvergenceError",
    "Correlation",
    "DataError",
    "DegreeSelection",
    "Error",
    "ErrorEstimate",
    "FitError",
    "FitWarning",
    "FormulaError",
    "GlmFit",
    "GroupFits",
    "HypothesisTest",
    "IdentifiabilityError",
    "LinearFit",
    "Linearization",
    "MixedFit",
    "NonlinearFit",
    "PathFit",
    "PenalisedFit",
    "RandomPart",
    "RidgeFit",
    "VarianceModel",
    "anova",
    "boxcox",
    "bridge",
    "compare",
    "cor_ar1",
    "datasets",
    "elastic_net",
    "glm",
    "gls",
    "huber",
    "jacobian",
    "lasso",
    "linearize",
    "lm",
    "lme",
    "load",
    "model_matrix",
    "nlme",
    "nls",
    "nls_by",
    "ridge",
    "select_degree",
    "stabilize",
    "step",
    "table",
    "var_const_power",
    "var_exp",
    "var_ident",
    "var_model",
    "var_power",
    "var_replicates",
    "wls",
]


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
