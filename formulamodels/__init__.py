"""Nonlinear, linear and penalised least squares from a formula."""

from formulamodels import datasets
from formulamodels.errors import (
    ConvergenceError,
    DataError,
    Error,
    FitError,
    FitWarning,
    FormulaError,
    IdentifiabilityError,
)
from formulamodels.estimation.reweighting.correlation import Correlation
from formulamodels.estimation.reweighting.variance import VarianceModel
from formulamodels.models.anova import anova, compare
from formulamodels.models.degree import DegreeSelection, select_degree
from formulamodels.models.groups import nls_by
from formulamodels.models.jacobian import jacobian
from formulamodels.models.linear import gls, lm, model_matrix, wls
from formulamodels.models.nonlinear import nls
from formulamodels.models.penalised import bridge, elastic_net, lasso, ridge
from formulamodels.models.transformations import Linearization, boxcox, linearize, stabilize
from formulamodels.models.variance import (
    cor_ar1,
    var_const_power,
    var_exp,
    var_ident,
    var_model,
    var_power,
    var_replicates,
)
from formulamodels.results.boxcox import BoxCox
from formulamodels.results.errors import ErrorEstimate
from formulamodels.results.groups import GroupFits
from formulamodels.results.hypotheses import HypothesisTest
from formulamodels.results.linear import LinearFit
from formulamodels.results.nonlinear import NonlinearFit
from formulamodels.results.penalised import PathFit, PenalisedFit
from formulamodels.results.ridge import RidgeFit

__all__ = [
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
    "GroupFits",
    "HypothesisTest",
    "IdentifiabilityError",
    "LinearFit",
    "Linearization",
    "NonlinearFit",
    "PathFit",
    "PenalisedFit",
    "RidgeFit",
    "VarianceModel",
    "anova",
    "boxcox",
    "bridge",
    "compare",
    "cor_ar1",
    "datasets",
    "elastic_net",
    "gls",
    "jacobian",
    "lasso",
    "linearize",
    "lm",
    "model_matrix",
    "nls",
    "nls_by",
    "ridge",
    "select_degree",
    "stabilize",
    "var_const_power",
    "var_exp",
    "var_ident",
    "var_model",
    "var_power",
    "var_replicates",
    "wls",
]
