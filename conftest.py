"""Give every docstring example the names that the manual uses."""

import numpy as np
import pandas as pd
import pytest

import formulamodels as fm


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(fm=fm, np=np, pd=pd)
