"""The polynomial workflow: curvature, lack of fit and the choice of degree."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line, shared


def surface(truth, seed=1, size=200, noise=0.2):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, (2, size))
    y = truth(a, b) + noise * rng.normal(size=size)
    return pd.DataFrame({"a": a, "b": b, "y": y, "g": np.resize(["p", "q"], size)})


@pytest.mark.parametrize("noise", [0.2, 0])
@pytest.mark.parametrize(
    ("truth", "degree"),
    [
        (lambda a, b: a - b, 1),
        (lambda a, b: a * b, 2),
        (lambda a, b: 5 * a**3 - 3 * a, 3),
        (lambda a, b: a + 4 * a**2 * b**2, 4),
    ],
)
def test_the_true_degree_is_found(truth, degree, noise):
    chosen = fm.select_degree("y ~ a + b", surface(truth, noise=noise))
    assert chosen.degree == degree
    assert chosen.fit.formula == f"y ~ poly(a, b, {degree})"
    assert list(chosen.table.index) == list(range(1, degree + 1))


def test_noise_seldom_raises_the_degree():
    tables = [surface(lambda a, b: a, seed, 40) for seed in range(100)]
    assert sum(fm.select_degree("y ~ a", data, 9).degree > 1 for data in tables) <= 10


def test_other_terms_and_options_stay():
    data = surface(lambda a, b: a**2 + b).assign(two=[0, 0, 1, 1] * 50)
    chosen = fm.select_degree("y ~ a + g + two + (b > 0) + offset(b)", data, weights="b + 2")
    expected = fm.wls("y ~ poly(a, 2) + g + two + (b > 0) + offset(b)", data, "b + 2")
    assert chosen.fit.coef.equals(expected.coef)


def test_a_variable_with_few_values_does_not_cap_the_others():
    data = surface(lambda a, b: 4 * a**3).assign(b=np.resize([1, 2, 3], 200))
    assert fm.select_degree("y ~ a + b", data).degree == 3


def test_a_pattern_that_is_left_is_reported():
    with pytest.warns(fm.FitWarning, match="still leaves a pattern"):
        assert fm.select_degree("y ~ a", surface(lambda a, b: np.sin(5 * a)), 2).degree == 2


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ g", {}), ("y ~ x", {"max_degree": 0}), ("y ~ x", {"alpha": 5})]
)
def test_refusals(formula, options):
    with pytest.raises(fm.FormulaError):
        fm.select_degree(formula, line(), **options)


def test_curvature_is_nan_where_nothing_can_be_added():
    assert fm.lm("y ~ x", line(x=[0, 1] * 3)).curvature().isna().all(axis=None)
    assert fm.lm("y ~ x", line(y=np.arange(6) / 10)).curvature()["p_value"].isna().all()


def test_curvature_does_not_depend_on_the_origin():
    shifted = fm.lm("y ~ x", line(x=1.7e9 + 60 * line().x))
    assert_allclose(shifted.curvature(), fm.lm("y ~ x", line()).curvature(), rtol=1e-6)


def test_lack_of_fit_needs_replicates_and_room():
    with pytest.raises(fm.DataError, match="no replicates"):
        fm.lm("y ~ x", line()).lack_of_fit()
    with pytest.raises(fm.DataError, match="cannot lack fit"):
        fm.lm("y ~ g", line()).lack_of_fit()


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"weights": fm.var_power("x")}])
def test_estimated_weights_are_those_of_the_higher_degree(options):
    cars = fm.datasets.load("cars").rename(columns={"speed": "x"})
    square, cube = (fm.lm(f"dist ~ poly(x, {degree})", cars, **options) for degree in (2, 3))
    walds = square.test(square.coef.index[2]), cube.test(*cube.coef.index[2:])
    p_value = fm.select_degree("dist ~ x", cars, **options).table["p_value"][1]
    assert p_value == pytest.approx(2 * min(wald.p_value for wald in walds))


@pytest.mark.parametrize("formula", ["dist ~ 0 + speed", "dist ~ a*speed"])
def test_curvature_through_the_origin(formula):
    cars = fm.datasets.load("cars")
    table = (fm.nls if "a*" in formula else fm.lm)(formula, cars).curvature()
    assert_allclose(
        table.statistic, fm.lm("dist ~ 0 + speed + I(speed^2)", cars).tidy().statistic[1]
    )


@pytest.mark.parametrize("seed", range(10))
def test_curvature_is_the_t_test_of_the_next_power(seed):
    random, data = np.random.default_rng(seed), surface(lambda a, b: np.exp(a), seed, 30)
    extras = random.choice(["0", "g", "b", "a:b", "I(a^2)", "offset(b)"], 2, replace=False)
    fit = fm.lm(f"y ~ a + {' + '.join(extras)}", data.eval("a = a + 2"), weights="b + 2")
    power, statistic, _ = fit.curvature().loc["a"]
    added = fit.update(f". ~ . + I(a^{power:g})").tidy().set_index("term")
    assert power == (3 if "I(a^2)" in extras else 2)
    assert_allclose(statistic, added.statistic[f"I(a^{power:g})"])


def test_a_polynomial_through_the_origin():
    cars = fm.datasets.load("cars")
    chosen = fm.select_degree("dist ~ 0 + speed", cars)
    assert_allclose(chosen.fit.rss, fm.lm("dist ~ 0 + speed + I(speed^2)", cars).rss)
    assert chosen.fit.predict({"speed": 0}).item() == 0


def test_too_many_products_to_fit_are_screened():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(200, 70))).add_prefix("x")
    noise = 0.1 * random.normal(size=200)
    assert fm.select_degree("y ~ .", data.assign(y=data.x0 + noise)).degree == 1
    with pytest.raises(fm.DataError, match="degree 2 has too many coefficients"):
        fm.select_degree("y ~ .", data.assign(y=data.x0 * data.x1 + noise))


def test_no_degree_that_the_data_cannot_estimate():
    with pytest.warns(fm.FitWarning, match="too few different settings"):
        chosen = fm.select_degree("y ~ x1 + x2", shared("textbook/process_yield.csv"))
    assert chosen.degree == 2
    data = surface(lambda a, b: 4 * a**3).assign(b=np.resize([1, 2, 3], 200))
    assert fm.select_degree("y ~ a + b", data).fit.coef.notna().all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("intercept", [1, 0])
def test_the_choice_does_not_depend_on_units_or_order(seed, intercept):
    data = surface(lambda a, b: a * b + seed % 2 * a**3, seed, 80)
    other = data.assign(a=1e5 * data.a + 1e7 * intercept, y=data.y / 1e6).sample(
        frac=1, random_state=0
    )
    tables = [fm.select_degree(f"y ~ {intercept} + a + b", d).table for d in (data, other)]
    assert_allclose(*(table.p_value for table in tables), rtol=1e-6)
