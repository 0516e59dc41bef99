"""Edge cases of `inverse_predict` and `means`."""

import numpy as np
import pytest

import formulamodels as fm


def test_an_interval_that_reaches_zero_dose_ends_there():
    data = {"x": np.repeat([0, 1, 3, 10, 30, 100], 2)}
    data["y"] = 8 / (1 + (data["x"] / 10) ** 1.5) + np.tile([-0.3, 0.3], 6)
    fit = fm.nls("y ~ d/(1 + (x/e)^b)", data)
    assert fit.inverse_predict([7.6, 7.7, 7.8]).lower.tolist() == [0, 0, 0]


def test_a_reading_with_no_error_has_the_ratio_of_coefficients():
    data = {"x": [1, 2, 3, 4, 5], "yes": [1, 4, 9, 13, 18], "no": [19, 16, 11, 7, 2]}
    fit = fm.glm("cbind(yes, no) ~ x", data, "binomial")
    with pytest.raises(fm.DataError, match=r"replicates=np\.inf"):
        fit.inverse_predict(0.5)
    found, ratio = fit.inverse_predict(0.5, replicates=np.inf), fit.derive("-`(Intercept)`/x")
    assert found.iloc[0, :2].tolist() == pytest.approx(ratio.iloc[0, :2].tolist())


def test_means_take_the_median_as_predict_does():
    fit = fm.lm("log(weight) ~ group", fm.datasets.load("PlantGrowth"))
    medians = fit.predict({"group": ["ctrl", "trt1", "trt2"]}, back_transform="median")
    assert fit.means("group", back_transform="median").estimate.tolist() == pytest.approx(medians)
