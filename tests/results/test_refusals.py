"""Members of special kinds of fit either hold, or are refused by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.linspace(1, 3, 24), "g": list("abcdef") * 4})
DATA = DATA.assign(y=DATA.x + RANDOM.random(24), z=np.exp(DATA.x + RANDOM.normal(size=24)))
TWO = "log(y) ~ a*x; log(z) ~ b*x"


@pytest.mark.parametrize("name", ["influence", "dfbetas", "check", "curvature", "cv_error"])
def test_several_responses_have_no_measures_by_row(name):
    with pytest.raises(fm.FitError, match=f"`{name}` is not available.*one real response"):
        getattr(fm.nls(TWO, DATA), name)()


def test_each_response_is_smeared_over_its_own_residuals():
    both, alone, new = fm.nls(TWO, DATA), fm.nls("log(y) ~ a*x", DATA), {"x": [1.5, 2]}
    expected = alone.predict(new, back_transform="mean")
    assert_allclose(both.predict(new, back_transform="mean")["y"], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
def test_clusters_of_responses_that_share_no_parameter(kind):
    both = fm.nls(TWO, DATA).with_vcov(kind, cluster=DATA.g.to_numpy())
    alone = fm.nls("log(z) ~ b*x", DATA).with_vcov(kind, cluster="g")
    assert both.stderr["b"] == pytest.approx(alone.stderr["b"])


def test_what_takes_predictors_to_be_exact():
    fit = fm.nls("log(y) ~ a*x", DATA, weights_x={"x": 1})
    for call in [fit.curvature, fit.cv_error, lambda: fit.predict(back_transform="mean")]:
        with pytest.raises(fm.FitError, match="predictors"):
            call()


def test_a_group_in_at_is_not_ignored():
    fit = fm.lme("Reaction ~ Days + (1 | Subject)", fm.datasets.load("sleepstudy"))
    with pytest.raises(fm.DataError, match="`at` has `Subject`"):
        fit.inverse_predict(300, "Days", at={"Subject": "308"})


def test_each_response_predicts_with_the_covariance_of_the_whole_fit():
    fit = fm.nls(TWO, DATA).with_vcov("HC3")
    stderr = fit.predict({"x": [1.0]}, se=True).xs("std_error", axis=1, level=1)
    assert_allclose(stderr.iloc[0], fit.stderr)
