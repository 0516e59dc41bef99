"""A repeated call reuses its plan, and gives what a first call would."""

import copy
import gc
import inspect
import warnings
import weakref

import numpy as np
import pandas as pd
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


def test_a_repeated_call_has_its_own_python_function_and_does_not_keep_it():
    for power in (1, 2):

        def f(x, a, power=power):
            return a * x**power

        functions = {"f": f}
        fit = fm.nls("y ~ f(x, a)", {"x": X, "y": 3 * X**power}, {"a": 1}, functions=functions)
        functions.clear()
        assert_allclose([fit.coef["a"], fit.update().coef["a"]], 3)
        reference = weakref.ref(f)
        del f, fit
        gc.collect()
        assert reference() is None


@pytest.mark.parametrize(
    "options",
    [
        {"fixed": {"c": 1}},
        {"fixed": {"c": 2.0}},
        {"bounds": {"c": (1, None)}},
        {"bounds": {"c": (None, -1)}},
        {"bounds": {"c": [1, None]}},
        {"sd": 1, "sd_x": {"x": 0.5}},
        {"sd": 1, "sd_x": {"x": "s"}},
        {"weights_x": {"x": 0.5}},
        {"functions": {"g(u)": "u/2"}, "weights": "g(x)"},
        {"functions": {"g(u)": "1/u"}, "weights": "g(x)"},
    ],
)
def test_a_repeated_call_with_a_dict_is_like_a_first_one(options):
    call = ("y ~ a*x + c", {"x": X, "y": Y, "s": X / 10})
    with warnings.catch_warnings(action="ignore"):  # of an estimate on its bound
        start = {"a": 1} if "fixed" in options else {"a": 1, "c": 1}
        unplanned = fm.nls(*call, pd.Series(start), **options)
        for _ in range(2):
            given = copy.deepcopy(options)
            fit = fm.nls(*call, start, **given)
            for value in given.values():
                if isinstance(value, dict):
                    value.clear()
            assert_allclose([fit.coef, fit.update().coef], [unplanned.coef] * 2)
