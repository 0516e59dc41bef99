"""A repeated call reuses its plan, and gives what a first call would."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from formulamodels.nonlinear import api

X = np.arange(1.0, 9.0)
Y = 2 * X + np.cos(X)


def test_each_option_is_passed_on_in_the_order_of_the_signature(monkeypatch):
    names = list(inspect.signature(fm.nls).parameters)[3:]

    def stop(function, formula, source, start, *options):
        raise KeyError(*options)

    monkeypatch.setattr(api, "read_call", stop)
    with pytest.raises(KeyError) as stopped:
        fm.nls("y ~ a*x", {"x": X, "y": Y}, **{name: name for name in names})
    assert list(stopped.value.args) == names


def test_a_repeated_call_has_its_own_rows_and_start():
    for frequency in (1.0, 2.0, 3.0):
        start, x = {"w": frequency + 0.01}, X / 4
        fit = fm.nls("y ~ sin(w*x)", {"x": x, "y": np.sin(frequency * x)}, start, search=False)
        start["w"] = np.nan
        assert_allclose([fit.coef["w"], fit.update().coef["w"]], frequency)
        assert fit._spec.options["start"] == {"w": frequency + 0.01}


def test_a_plan_follows_the_type_of_a_column():
    for y, rows in [(Y, 8), (Y + 1j, 16), (Y, 8)]:
        assert fm.nls("y ~ a*x", {"x": X, "y": y}, {"a": 1}).nobs == rows


def test_a_repeated_call_still_warns_and_refuses():
    data = {"x": X, "y": Y, "B": X}
    for _ in range(2):
        with pytest.warns(UserWarning, match="`b` is read as a parameter"):
            fm.nls("y ~ a*x + b", data, {"a": 1})
        fm.nls("y ~ a*x", data, {"a": 1}, max_iter=50)
        with pytest.raises(fm.ArgumentError, match="whole number"):
            fm.nls("y ~ a*x", data, {"a": 1}, max_iter=50.0)
        with pytest.raises(fm.ArgumentError, match="finite number"):
            fm.nls("y ~ a*x", data, {"a": np.inf}, max_iter=50)
