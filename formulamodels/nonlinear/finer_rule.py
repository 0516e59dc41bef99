"""Check a fit's integrals against a much finer rule: adaptive quadrature can miss a narrow peak."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.problem import Problem

# The finer rule costs some thirty times as much, so only a few rows are checked: so many of the
# worst fitted, which a missed peak would be among, and as many more from all over the table.
_ROWS = 8
_AGREEMENT = 1e-7  # of the model's largest value; the usual rule aims at many more digits


def needs_finer_rule(problem: Problem, model: NonlinearModel, coef: Floats) -> bool:
    """Whether the model has integrals that a finer rule changes, at these coefficients."""
    if not model.roles.has_integrals:
        return False
    mean = model.mean(coef, problem.table)
    worst = np.argsort(np.abs(problem.weighted(problem.response - mean)))[-_ROWS:]
    spread = np.arange(_ROWS) * (len(mean) - 1) // (_ROWS - 1)
    rows = np.concatenate([worst, spread])
    checked = replace(model, has_finer_rule=True).mean(coef, problem.table.take(rows))
    return bool((np.abs(checked - mean[rows]) > _AGREEMENT * np.abs(checked).max()).any())
