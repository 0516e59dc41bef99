"""Which new rows a linear fit can predict."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Bools
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.spec import Design
from formulamodels.linalg.elimination import ROUNDING, column_norms
from formulamodels.linear.model import LinearSolution
from formulamodels.problem import row_slices

_AGREEMENT = 1e-7  # how nearly a new row must keep the relation between aliased columns


def estimable(design: Design, solution: LinearSolution, table: ModelFrame, nobs: int) -> Bools:
    """Which rows' predictions do not depend on which of the aliased columns were dropped."""
    aliased, r_factor = np.isnan(solution.coef), solution.r_factor[:, :-1]
    norms = column_norms(r_factor)
    scaled = r_factor[:, ~aliased] / norms[~aliased]
    # Each column of `relations` is a combination of the centred columns that the fit saw as zero.
    relations = np.eye(design.width)[:, aliased]
    slopes = np.linalg.lstsq(scaled, r_factor[:, aliased], rcond=0)[0]
    relations[~aliased] = -slopes / norms[~aliased, None]
    slack = (_AGREEMENT * norms + ROUNDING * solution.sizes) / np.sqrt(nobs) @ np.abs(relations)
    keeps = np.empty(len(table), bool)
    for rows in row_slices(len(table), design.width):
        block = design.block(table.take(rows)) - solution.centres[:-1]
        allowed = slack + _AGREEMENT * np.abs(block) @ np.abs(relations)
        keeps[rows] = (np.abs(block @ relations) <= allowed).all(axis=1)
    return keeps
