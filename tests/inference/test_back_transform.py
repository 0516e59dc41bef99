import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line

SHARES = line(y=line().y / 13, n=np.arange(2.0, 8))


@pytest.mark.parametrize(
    "left",
    [
        "y",
        "log(y)",
        "log10(y + 1)",
        "log(y, 3)",
        "sqrt(y)",
        "1/y",
        "-1/sqrt(y)",
        "y^(1/3)",
        "2^y",
        "I(y^2)",
        "(y - 2)^2",
        "(y - 0.5)^3",
        "boxcox(y, -0.5)",
        "boxcox(y, 0)",
        "asin(sqrt(y))",
        "qlogis(y)",
        "log(y) - log(1 - y)",
        "log((y + 0.5)/(n - y + 0.5))",
        "scale(y)",
        "y/n",
        "x/y",
    ],
)
def test_an_exact_fit_gives_back_the_response(left):
    fit = fm.lm(f"{left} ~ poly(x, 5)", SHARES)
    for new in (None, SHARES.drop(columns="y")):
        for kind in ("median", "mean"):
            assert_allclose(fit.predict(new, back_transform=kind), SHARES.y)


def test_intervals_stay_in_order_and_in_range():
    data = line(y=[0.1, 3, 0.5, 9, 2, 14])
    inverse = fm.lm("1/y ~ x", data).predict({"x": [2]}, "prediction", back_transform="median")
    assert 0 < inverse.lower[0] < inverse.fit[0] < inverse.upper[0] == np.inf
    root = fm.lm("sqrt(y) ~ x", data).predict({"x": [1]}, "prediction", back_transform="median")
    assert root.lower[0] == 0


@pytest.mark.parametrize("size", [30, 3000])
def test_smearing(size):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(1, 3, size)})
    data["y"] = np.exp(data.x + rng.standard_t(8, size) / 2)
    fit, new = fm.lm("log(y) ~ x", data), {"x": [1.0, 2.5]}
    factor = np.exp(fit.residuals).mean()
    confidence = fit.predict(new, "confidence", back_transform="mean")
    assert_allclose(confidence, np.exp(fit.predict(new, "confidence")) * factor, rtol=1e-10)
    prediction = fit.predict(new, "prediction", back_transform="mean")
    assert_allclose(prediction, np.exp(fit.predict(new, "prediction")) * [factor, 1, 1], rtol=1e-10)

    weighted = fit.update(weights="1/x^2")
    factors = [np.exp(weighted.residuals / data.x * x).mean() for x in new["x"]]
    expected = np.exp(weighted.predict(new)) * factors
    assert_allclose(weighted.predict(new, back_transform="mean"), expected, rtol=1e-10)


@pytest.mark.parametrize("left", ["abs(y)", "(y - 5)^2", "y + log(y)", "y > 5"])
def test_a_left_side_with_no_inverse(left):
    with pytest.raises(fm.FormulaError, match="cannot be solved"):
        fm.lm(f"{left} ~ x", line()).predict(back_transform="median")
