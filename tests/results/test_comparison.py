"""`compare` and `table`."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line

CARS = fm.datasets.load("cars")


@pytest.mark.parametrize("criterion", ["aicc", "bic"])
def test_other_criteria_and_names(criterion):
    fits = [fm.lm(f"dist ~ poly(speed, {degree})", CARS) for degree in (1, 3)]
    table = fm.compare(fits[0], cubic=fits[1], criterion=criterion)
    aiccs = [fit.aic + 2 * k * (k + 1) / (49 - k) for fit, k in zip(fits, (3, 5), strict=True)]
    values = np.array(aiccs if criterion == "aicc" else [fit.bic for fit in fits])
    assert list(table.index) == ["dist ~ poly(speed, 1)", "cubic"]
    assert_allclose(table[f"delta_{criterion}"], values - values.min())
    assert_allclose(table.weight, np.exp(-values / 2) / np.exp(-values / 2).sum())


def test_fits_of_one_formula_are_labelled_apart():
    full = fm.nls("dist ~ a*speed^b", CARS)
    labels = fm.anova(full.update(fixed={"b": 2}), full).index.tolist()
    assert labels == ["dist ~ a*speed^b; fixed={'b': 2}", "dist ~ a*speed^b"]
    assert fm.compare(full, full).index.is_unique


@pytest.mark.parametrize("function", [fm.anova, fm.compare])
@pytest.mark.parametrize("form", ["~ {}", "0 ~ {}", "y ~ y - {}"])
def test_models_with_no_response_are_refused(function, form):
    fits = [fm.nls(form.format(right), line()) for right in ("(y - a*x)", "(y - a*x - b)/1000")]
    with pytest.raises(fm.FitError, match="no response"):
        function(*fits)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fm.nls_by("y ~ a*x", line(), "g"), "a fit for each group"),
        (lambda: fm.ridge("y ~ x", line(), 1), "Penalised"),
        (lambda: [fm.lm("y ~ x", line())], r"\*fits"),
        (lambda: "y ~ x", "It takes fits"),
    ],
)
def test_the_hint_names_the_true_cause(make, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.compare(make())


def test_a_table_lines_coefficients_up_by_name():
    first, second = fm.lm("y ~ g", line()), fm.lm("y ~ x + g", line()).with_vcov("HC1")
    table = fm.table(first, robust=second, lasso=fm.lasso("y ~ x", line(), 0.1))
    assert list(table.index) == ["(Intercept)", "gb", "gc", "x"]
    assert_allclose(table["robust", "std_error"], second.stderr[table.index])
    assert_allclose(table["(1)", "estimate"], [*first.coef, np.nan])


def test_fits_on_dask_are_ranked_as_in_memory():
    frame = dd.from_pandas(CARS, 3)
    fits = [fm.lm("log(dist) ~ speed", frame), fm.lm("dist ~ speed", CARS)]
    assert_allclose(fm.compare(*fits), fm.compare(fits[0].update(data=CARS), fits[1]))
    with pytest.raises(fm.DataError, match="different response"):
        fm.compare(fits[0], fm.lm("speed ~ dist", frame))


def test_formulas_of_several_lines_are_labelled_on_one():
    curve = fm.nls("u = speed/10  # scaled\ndist ~ a*u^b", CARS)
    linear = fm.lm("dist ~ speed +\n  I(speed^2)", CARS)
    labels = ["u = speed/10; dist ~ a * u^b", "dist ~ speed + I(speed^2)"]
    assert fm.compare(curve, linear).index.tolist() == labels


def test_type_3_tests_of_a_loaded_sandwich_are_those_of_the_fit(tmp_path):
    """The saved covariance is of the treatment coding, and was once used for the sum coding."""
    breaks = fm.datasets.load("warpbreaks")
    fit = fm.lm("breaks ~ wool*tension", breaks).with_vcov("HC3")
    fit.save(tmp_path / "fit.json")
    assert_allclose(fm.anova(fm.load(tmp_path / "fit.json", breaks), type=3), fm.anova(fit, type=3))


def test_fits_with_different_links_are_not_nested():
    cars = fm.datasets.load("mtcars")
    small = fm.glm("carb ~ wt", cars, "poisson", link="identity")
    with pytest.raises(fm.DataError, match="different links"):
        fm.anova(small, fm.glm("carb ~ wt + qsec", cars, "poisson"))


def test_responses_with_their_own_sds_are_compared_by_likelihood():
    full = fm.nls("Volume ~ a*Girth^b; Height ~ c + d*Girth", fm.datasets.load("trees"))
    small = full.update(fixed={"b": 2})
    assert fm.anova(small, full).LR.iloc[1] == pytest.approx(2 * (full.loglik - small.loglik))
