"""Nonlinear, linear and penalised least squares from a formula."""

from formulamodels import datasets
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
