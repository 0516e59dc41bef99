"""Give every docstring example the names that the manual uses, and close its figures."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import formulamodels as fm

os.environ["MPLBACKEND"] = "agg"  # no test opens a window


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(fm=fm, np=np, pd=pd)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
