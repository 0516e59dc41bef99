"""The models that R fitted in tests/reference/mixed.R, as calls of ours."""

import functools

import pandas as pd

import formulamodels as fm
from tests.support import reference

R = reference("mixed")
OPTIONS = {
    "theoph_reml": {"method": "REML"},
    "theoph_const_power": {"weights": fm.var_const_power(power=1)},
    "indometh_power": {"weights": fm.var_power()},
    "co2_submodel": {"submodels": {"Asym": "~ Type*Treatment"}},
    "co2_cells": {"submodels": {"Asym": "~ 0 + Type"}},
    "theoph_free_power": {"weights": fm.var_const_power()},
    "soybean_power": {"weights": fm.var_power()},
    "ovary_ar1": {"correlation": fm.cor_ar1()},
    "cefamandole": {"weights": fm.var_power(power=1)},
}
NONLINEAR = [name for name in R["nlme"] if name != "theoph_rough_power"]


@functools.cache
def table(name):
    """As R read it, with the levels of its factors in alphabetical order."""
    data = pd.DataFrame(R["tables"][name]) if name in R["tables"] else fm.datasets.load(name)
    return data.astype(dict.fromkeys(data.select_dtypes("category"), str))


def nonlinear(name, start=None):
    case = R["nlme"][name]
    subset = None if case["rows"] == "TRUE" else case["rows"]
    call = case["formula"], table(case["table"]), case["random"], start
    return fm.nlme(*call, subset=subset, **OPTIONS.get(name, {}))
