"""Wald's F tests of the fixed terms of a mixed fit, each with its own degrees of freedom."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from formulamodels.arrays import quiet
from formulamodels.design.spec import Design, Term
from formulamodels.errors import FitError
from formulamodels.inference.hypotheses import wald_f
from formulamodels.problem import Estimate
from formulamodels.vcov import Vcov


@quiet
def wald_tests(
    estimate: Estimate, vcov: Vcov, designs: Mapping[str, Design], kind: int
) -> pd.DataFrame:
    """Test each term without those after it (1), those that contain it (2), or with all (3).

    The key of each design is what the names of its coefficients begin with.
    """
    coef, unscaled = estimate.solution.coef, estimate.solution.cov_factor
    if kind != 1 and np.isnan(coef).any():
        raise FitError(f"Type {kind} tests are undefined, since a coefficient is aliased.")
    factor, rows = vcov.factor(unscaled), {}
    places = {name: j for j, name in enumerate(estimate.model.names) if not np.isnan(factor[j, 0])}

    def estimated(prefix: str, *terms: Term) -> list[int]:
        names = [prefix + name for term in terms for name in designs[prefix].names[term.columns]]
        return [places[name] for name in names if name in places]

    for prefix, design in designs.items():
        for j, term in enumerate(design.terms):
            containing = [other for other in design.terms if _variables(term) < _variables(other)]
            left_out = {1: design.terms[j + 1 :], 2: containing, 3: []}[kind]
            own, others = estimated(prefix, term), estimated(prefix, *left_out)
            if own:
                # Without the other terms, the estimates would lose their regression on them.
                slopes = np.linalg.lstsq(unscaled[others].T, unscaled[own].T, rcond=None)[0].T
                loadings = factor[own] - slopes @ factor[others]
                values = coef[own] - slopes @ coef[others]
                rows[prefix + term.label] = len(own), *wald_f(values, loadings, vcov)
    return pd.DataFrame(rows.values(), list(rows), ["df", "den_df", "F", "p_value"])


def _variables(term: Term) -> set[str]:
    return {part.label for part in term.parts}
