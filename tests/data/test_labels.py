"""Text with very many levels."""

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.data.convert import convert
from formulamodels.data.factor import MAX_LEVELS, as_factor, as_groups

TEXTS = np.array([f"{'Nn'[i % 2]}{i * 7919 % 20011:05d}" for i in range(MAX_LEVELS + 5)], object)


@pytest.mark.parametrize("use", [as_factor, lambda column: as_groups("g", column)])
def test_many_levels_are_sorted_when_they_are_used(use):
    factor = use(convert("g", np.append(TEXTS, " "))[:-1].without_unused())
    assert list(factor.levels) == sorted(TEXTS, key=str.casefold)
    assert [factor.levels[code] for code in factor.codes] == list(TEXTS)


def test_the_few_levels_that_a_subset_leaves_are_in_order():
    chosen = np.arange(len(TEXTS)) < 4
    fit = fm.lm("y ~ 0 + g", {"y": np.arange(len(TEXTS)), "g": TEXTS}, subset=chosen)
    assert list(fit.coef.index) == ["gN00000", "gn03746", "gn07919", "gN15838"]
    assert fit.coef.round(9).tolist() == [0, 3, 1, 2]


@pytest.mark.parametrize("term", ["g", "factor(g)"])
def test_too_many_levels_are_refused(term):
    with pytest.raises(fm.DataError, match="10,005 levels"):
        fm.lm(f"y ~ {term}", {"y": np.arange(len(TEXTS)), "g": TEXTS})
