"""Expected values and outside data, for all tests."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"


def shared(path):
    """Read an outside CSV or JSON file, or skip the test where those are absent."""
    if not SHARED.is_dir():
        pytest.skip("the outside test sets are not in ../shared/data", allow_module_level=True)
    file = SHARED / path
    if file.suffix == ".json":
        return json.loads(file.read_text())
    return pd.read_csv(file)


def reference(name):
    """R's values, as written by the script of the same name in tests/reference."""
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def digits(actual, expected):
    """The significant digits to which each value agrees, at most 15."""
    error = np.abs(np.asarray(actual, float) / np.asarray(expected, float) - 1)
    return -np.log10(np.maximum(error, 1e-15))


def decay(**changes):
    columns = {"t": np.arange(6.0), "y": [10.1, 6.0, 3.8, 2.1, 1.4, 0.8]}
    return pd.DataFrame(columns).assign(**changes)


def line(**changes):
    columns = {"x": np.arange(1.0, 7), "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12.2], "g": list("ababcc")}
    return pd.DataFrame(columns).assign(**changes)
