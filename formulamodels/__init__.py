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
from formulamodels.models.anova import anova
from formulamodels.models.degree import DegreeSelection, select_degree
from formulamodels.models.linear import lm, model_matrix, wls
from formulamodels.results.hypotheses import HypothesisTest
from formulamodels.results.linear import LinearFit

__all__ = [
    "ConvergenceError",
    "DataError",
    "DegreeSelection",
    "Error",
    "FitError",
    "FitWarning",
    "FormulaError",
    "HypothesisTest",
    "IdentifiabilityError",
    "LinearFit",
    "anova",
    "datasets",
    "lm",
    "model_matrix",
    "select_degree",
    "wls",
]
