"""Python functions in formulas, against SciPy and against the same model written out."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import formulamodels as fm

GRID = np.linspace(-5, 15, 400)
TEMPLATE = np.exp(-((GRID - 4) ** 2)) + 0.5 * np.exp(-((GRID - 6) ** 2) / 3)


def decay(x, a, k):
    return a * np.exp(-k * x)


def template(x, shift):
    return np.interp(x - shift, GRID, TEMPLATE)


def blurred(x, tau):
    """A decay, convolved with a pulse: each value depends on all the earlier rows."""
    pulse = np.exp(-(((x - 1.5) / 0.4) ** 2))
    return np.convolve(pulse / pulse.sum(), np.exp(-x / tau))[: len(x)]


def logistic(x, rate, top):
    return integrate.odeint(lambda n, _: rate * n * (1 - n / top), 0.2, x, rtol=1e-10)[:, 0]


def hill(x, top, half, power):
    return top * x**power / (half**power + x**power)


FUNCTIONS = {f.__name__: f for f in (decay, template, blurred, logistic, hill)}
MODELS = {
    "decay(x, a, k)": (decay, {"a": 10, "k": 0.5}),
    "c + A*template(x, s)": (lambda x, c, A, s: c + A * template(x, s), {"c": 1, "A": 4, "s": 0.7}),
    "A*blurred(x, tau) + c": (
        lambda x, A, tau, c: A * blurred(x, tau) + c,
        {"A": 9, "tau": 2, "c": 1},
    ),
    "logistic(x, r, K)": (logistic, {"r": 0.9, "K": 6}),
    "sqrt(hill(2*x, top, h, n))": (
        lambda x, top, h, n: np.sqrt(hill(2 * x, top, h, n)),
        {"top": 30, "h": 7, "n": 2},
    ),
}
CALLED, WRITTEN = "y ~ decay(x, a, k)", "y ~ a*exp(-k*x)"


def table(right="decay(x, a, k)", rows=60, seed=0):
    function, truth = MODELS[right]
    x = np.linspace(0.1, 10, rows)
    noise = 0.05 * np.random.default_rng(seed).standard_normal(rows)
    return pd.DataFrame({"x": x, "y": function(x, *truth.values()) + noise})


def grouped(right):
    return pd.concat([table(right, seed=g).assign(g=g) for g in range(3)], ignore_index=True)


@pytest.mark.parametrize("has_start", [True, False])
@pytest.mark.parametrize("right", MODELS)
def test_agrees_with_scipy(right, has_start):
    data, (function, truth) = table(right), MODELS[right]
    start = {name: 1.1 * value for name, value in truth.items()} if has_start else None
    fit = fm.nls(f"y ~ {right}", data, start, functions=FUNCTIONS)
    x, y = data.to_numpy().T
    coef, covariance = optimize.curve_fit(function, x, y, [*truth.values()], ftol=1e-14)
    assert_allclose(fit.coef, coef, rtol=1e-5)
    assert_allclose(fit.stderr, np.sqrt(np.diag(covariance)), rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "1/(1 + x)", "subset": "x < 9"},
        {"weights": fm.var_exp()},
        {"loss": "huber"},
        {"correlation": fm.cor_ar1()},
        {"fixed": {"a": 10}},
        {"bounds": {"k": (0, 0.45)}},
        {"submodels": {"a": "~ 1"}},
    ],
)
def test_gives_what_the_written_model_gives(options):
    called = fm.nls(CALLED, table(), functions=FUNCTIONS, **options)
    written = fm.nls(WRITTEN, table(), **options)
    assert_allclose(called.coef, written.coef, rtol=1e-5)
    assert_allclose(called.confint(), written.confint(), rtol=1e-5)
    new = {"x": [1.0, 20.0]}
    assert_allclose(called.predict(new, "confidence"), written.predict(new, "confidence"), 1e-4)


def test_members():
    called, written = fm.nls(CALLED, table(), functions=FUNCTIONS), fm.nls(WRITTEN, table())
    assert_allclose(called.bootstrap(20), written.bootstrap(20), rtol=1e-5)
    assert_allclose(called.augment(), written.augment(), rtol=1e-3, atol=1e-5)
    assert_allclose(called.components(), written.components(), rtol=1e-5)
    assert_allclose(called.inverse_predict(5).estimate, written.inverse_predict(5).estimate, 1e-5)
    assert_allclose(pickle.loads(pickle.dumps(called)).fitted, called.fitted)


def test_a_function_gets_whole_columns_in_order_and_floats():
    data, seen = table(rows=3000).sample(frac=1, random_state=0), set()

    def spy(x, a, k, c):
        seen.add((np.array_equal(x, data.x), all(isinstance(v, float) for v in (a, k, c))))
        x *= -k  # its own copy
        return c + a * np.exp(x)

    fm.nls("y ~ spy(x, a, k, c)", data, functions={"spy": spy}, fixed={"c": 0}).confint()
    assert seen == {(True, True)}


def test_groups_are_called_apart():
    data = grouped("A*blurred(x, tau) + c").sort_values("x", kind="stable")
    formula = "y ~ A*blurred(x, tau) + c"
    each = [fm.nls(formula, rows, functions=FUNCTIONS).coef for _, rows in data.groupby("g")]
    together = fm.nls("y ~ A[g]*blurred(x, tau[g]) + c[g]", data, functions=FUNCTIONS)
    assert_allclose(together.coef, np.ravel(each, "F"), rtol=1e-5)
    assert_allclose(together.components().sum(axis=1), together.fitted)
    assert_allclose(fm.nls_by(formula, data, "g", functions=FUNCTIONS).coef, each, rtol=1e-5)


def test_a_complex_function():
    x = np.geomspace(0.01, 100, 30)
    data = {"x": x, "z": 5 / (1 + 2j * x) + 0.02 * np.exp(1j * np.arange(30) ** 2)}
    called = fm.nls("z ~ a*f(x, k)", data, functions={"f": lambda x, k: 1 / (1 + 1j * k * x)})
    written = fm.nls("z ~ a/(1 + 1i*k*x)", data)
    assert_allclose(called.confint(), written.confint(), rtol=1e-6)
    assert_allclose(called.components(), written.components(), rtol=1e-6)


def test_several_responses():
    data = table("A*blurred(x, tau) + c").assign(z=table().y)
    both = fm.nls("y ~ A*blurred(x, tau) + c; z ~ a*exp(-x/tau)", data, functions=FUNCTIONS)
    A, tau, c, _ = both.coef
    assert_allclose(both.fitted.y, A * blurred(data.x.to_numpy(), tau) + c)
    assert_allclose(tau, 2, rtol=0.02)


@pytest.mark.parametrize("start", [{"a": 2, "k": 0.25}, None])
def test_an_exception_reaches_the_user_with_the_parameters(start):
    def broken(x, a, k):
        raise KeyError("no such table")

    with pytest.raises(KeyError, match="no such table") as raised:
        fm.nls("y ~ f(x, a, k)", table(), start, functions={"f": broken})
    assert ("a = 2, k = 0.25" if start else "k = ") in raised.value.__notes__[0]


def test_the_search_gets_past_the_math_modules_errors():
    def strict(x, a, D):
        return a * np.exp(-math.sqrt(D - 3) * x)

    assert_allclose(fm.nls("y ~ f(x, a, D)", table(), functions={"f": strict}).coef.D, 3.25, 1e-2)


def test_differences_keep_within_the_bounds():
    def guarded(x, a, k):
        assert k <= 0.4
        return decay(x, a, k)

    options = {"functions": {"f": guarded}, "bounds": {"k": (0, 0.4)}}
    assert fm.nls("y ~ f(x, a, k)", table(), {"a": 9, "k": 0.4}, **options).coef.k == 0.4


def test_steps_suit_a_location_near_zero_or_far_from_it():
    def peak(x, m):
        return np.exp(-((x - m) ** 2))

    x = np.linspace(-3, 3, 41)
    for centre in [1e-11, 1e7]:
        data = {"x": x + centre, "y": peak(x, 0) + 0.01 * np.cos(7 * x)}
        called = fm.nls("y ~ a*f(x, m)", data, {"a": 2, "m": centre}, functions={"f": peak})
        written = fm.nls("y ~ a*exp(-(x - m)^2)", data, {"a": 2, "m": centre})
        assert_allclose(called.stderr, written.stderr, rtol=1e-4)


def test_a_function_with_few_digits():
    single = {"decay": lambda x, a, k: decay(x, a, k).astype(np.float32)}
    called, written = (
        fm.nls(CALLED, table(), {"a": 8, "k": 0.4}, functions=single),
        fm.nls(WRITTEN, table()),
    )
    assert_allclose(called.coef, written.coef, rtol=1e-5)
    assert_allclose(called.stderr, written.stderr, rtol=1e-3)


def test_a_redundancy_inside_a_function_is_found():
    with pytest.raises(fm.IdentifiabilityError, match="`a` and `b`"):
        fm.nls("y ~ decay(x, a*b, k)", table(), {"a": 3, "b": 3, "k": 1}, functions=FUNCTIONS)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, k: x[1:], "one value for each row"),
        (lambda x, k: None, "numbers, not a"),
        (lambda x, k: 1j * k * x, "response is real"),
    ],
)
def test_a_wrong_result_is_named(function, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.nls("y ~ a*f(x, k)", table(), functions={"f": function})


def test_a_function_that_mixes_rows_is_not_fitted_across_a_missing_response():
    t = np.linspace(0, 10, 25)

    def blur(t, tau):
        return np.convolve(np.exp(-((t - 2) ** 2)), np.exp(-t / tau))[: len(t)]

    y, functions = 3 * blur(t, 1.5) + 1e-3 * np.cos(7 * t), {"blur": blur}
    is_seen, start = np.arange(25) != 6, {"A": 2, "tau": 1}
    gappy = {"t": t, "y": np.where(is_seen, y, np.nan), "z": y}
    for formula in ["y ~ A*blur(t, tau)", "z ~ A*blur(t, tau); y ~ A*blur(t, tau)"]:
        with pytest.raises(fm.DataError, match="missing in row 6, and a Python function"):
            fm.nls(formula, gappy, start, functions=functions)
    filled = {"t": t, "y": np.where(is_seen, y, 0)}
    fit = fm.nls("y ~ A*blur(t, tau)", filled, start, functions=functions, weights=1.0 * is_seen)
    assert_allclose(fit.coef, [3, 1.5], rtol=1e-3)
    by_row = {"blur": lambda t, tau: np.exp(-t / tau)}
    assert fm.nls("y ~ A*blur(t, tau)", gappy, start, functions=by_row).nobs == 24
