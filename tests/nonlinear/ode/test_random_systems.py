"""Any system is either refused with a message, or has sensitivities that match its own values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm

LEAVES = ["A", "B", "A", "B", "p", "q", "t", "t", "w", "2", "0", "linear(u)", "previous(u)"]
FORMS = [
    *(f"({{}} {operator} {{}})" for operator in [*"+-*+-*<&", ">=", "%%"]),
    *(f"{function}({{}})" for function in ["sin", "tanh", "abs", "sign", "floor", "erf", "mean"]),
    "{}/(1 + {}^2)", "pmax({}, {})", "pmin({}, {})", "ifelse({} > {}, {}, {})", "(t > p)*{}",
]  # fmt: skip
TABLE = {
    "t": np.tile([0, 0.37, 0.9, 1.61, 2.3], 2),
    "run": np.repeat([1, 2], 5),
    "w": np.repeat([0.55, 1.43], 5),
    "u": [1, np.nan, 0.2, 3, np.nan, 0.1, 1, 2, 0.4, 1],
    "dose": [1, np.nan, 0.5, *[np.nan] * 4, 2, 1, np.nan],
    "y": np.arange(10.0),
}
POINT = np.array([0.731, 1.187])


def expression(random, depth):
    if depth == 0 or random.random() < 0.15:
        return random.choice(LEAVES)
    return random.choice(FORMS).format(*(expression(random, depth - 1) for _ in range(4)))


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_random_systems():
    random, checked = np.random.default_rng(0), 0
    for _ in range(100):
        parts = [expression(random, depth) for depth in (2, 2, 1, 1)]
        formula = (
            "A' = {} - p*A; B' = {} + A - q*B; A(0) = q*w; B(0) = 0.3; A += dose*tanh({}); "
            "y ~ B + {}".format(*parts)
        )
        options = {"time": "t", "experiment": "run", "search": False, "max_iter": 1}
        try:
            fit = fm.nls(formula, TABLE, dict(zip("pq", POINT, strict=True)), **options)
        except fm.Error as error:
            if (fit := getattr(error, "fit", None)) is None:
                continue
        rows = fit._objective()
        differences = [
            (rows.evaluate(POINT + step) - rows.evaluate(POINT - step))[0] / 2e-3
            for step in 1e-3 * np.eye(2)
        ]
        assert_allclose(rows.evaluate(POINT, 3)[1:], differences, 2e-3, 2e-3, err_msg=formula)
        checked += 1
    assert checked > 25
