"""The arguments of `lme` and `nlme`, and the tables that they take."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.mixed.cases import R, table

SLEEP, TREE = "Reaction ~ Days + (Days | Subject)", "circumference ~ A/(1 + exp((m - age)/s))"
ORAL = "gut' = -exp(lKa)*gut; A' = exp(lKa)*gut - exp(lKe)*A; A(0) = 0; conc ~ A*exp(lKe - lCl)"


def assert_same(fit, other):
    assert_allclose(fit.coef, other.coef, rtol=1e-5)
    assert_allclose(fit.stderr, other.stderr, rtol=1e-4)
    assert_allclose(fit.random.sd, other.random.sd, rtol=1e-4)
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.sample(frac=1, random_state=0),
        lambda data: data.assign(Subject=data["Subject"].astype(int) + 2**60),
        lambda data: data.assign(Subject=data["Subject"].astype(float) / 7),
        lambda data: data.assign(Subject=pd.Categorical(data["Subject"]).add_categories("unused")),
        lambda data: data.reindex(range(-2, 183)),
        lambda data: pd.concat([data, data.head(3).assign(Subject=None)]),
        lambda data: data.rename(columns={"Subject": " Subject "}),
        lambda data: pl.DataFrame(data.to_dict("list")),
    ],
)
def test_an_untidy_table_gives_the_clean_tables_fit(change):
    data = table("sleepstudy")
    assert_same(fm.lme(SLEEP, change(data)), fm.lme(SLEEP, data))
    line = "Reaction ~ a + b*Days"
    assert_same(fm.nlme(line, change(data), "a + b | Subject"), fm.lme(SLEEP, data, method="ML"))


@pytest.mark.parametrize("seed", range(6))
def test_units_and_origins_change_nothing(seed):
    data, random = table("sleepstudy"), np.random.default_rng(seed)
    (x_unit, y_unit), origin = 10 ** random.uniform(-12, 12, 2), 10 ** random.uniform(0, 6)
    moved = data.assign(Days=(data["Days"] + origin) * x_unit, Reaction=data["Reaction"] * y_unit)
    fit, plain = fm.lme(SLEEP, moved), fm.lme(SLEEP, data)
    assert_allclose(fit.fitted / y_unit, plain.fitted, rtol=1e-6)
    assert fit.tidy()["p_value"][1] == pytest.approx(plain.tidy()["p_value"][1], rel=1e-4)


def test_two_terms_are_independent_effects():
    data = table("sleepstudy")
    fit = fm.lme("Reaction ~ (1 | Subject) + Days + (0 + Days | Subject)", data)
    assert fit.loglik == pytest.approx(R["lmer"]["sleep_independent"]["REML"]["loglik"][0])


def test_groups_of_two_columns():
    data = table("Machines")
    joined = data.assign(cell=data["Worker"] + data["Machine"])
    fit = fm.lme("score ~ Machine + (1 | Worker:Machine)", data)
    assert_same(fit, fm.lme("score ~ Machine + (1 | cell)", joined))
    assert_allclose(fit.predict(data.tail(5)), fit.fitted.tail(5))


def test_an_aliased_column_is_left_out():
    data = table("sleepstudy")
    fit = fm.lme("Reaction ~ Days + I(2*Days) + (Days | Subject)", data)
    assert_allclose(fit.stderr, [*fm.lme(SLEEP, data).stderr, np.nan])


def test_a_series_is_ordered_by_its_time():
    data = table("sleepstudy")
    shuffled = fm.lme(SLEEP, data.sample(frac=1, random_state=0), correlation=fm.cor_ar1("Days"))
    assert_same(shuffled, fm.lme(SLEEP, data, correlation=fm.cor_ar1()))


def test_a_bound_holds_a_fixed_effect_as_fixed_does():
    data = table("Orange")
    bounded = fm.nlme(TREE, data, "A | Tree", bounds={"s": (None, 300)})
    held = fm.nlme(TREE, data, "A | Tree", fixed={"s": 300})
    assert_allclose(bounded.coef, [*held.coef, 300], rtol=1e-6)
    assert_allclose(bounded.stderr, [*held.stderr, np.nan], rtol=1e-4)
    assert "On a bound" in bounded.summary()


def test_a_known_sd_that_equals_the_estimate_changes_no_estimate():
    fit = fm.nlme(TREE, table("Orange"), "A | Tree")
    known = fit.update(sd=fit.sigma)
    assert_allclose([*known.coef, *known.random.sd], [*fit.coef, *fit.random.sd], rtol=1e-5)
    assert known.aic == pytest.approx(fit.aic - 2)


def test_differential_equations_give_the_fit_of_their_closed_form():
    fit = fm.nlme(ORAL + "; gut(0) = Dose", table("Theoph"), "lKa + lCl || Subject", time="Time")
    expected = R["nlme"]["theoph"]
    assert_allclose(fit.coef[expected["names"]], expected["coef"], rtol=1e-4)
    assert fit.loglik == pytest.approx(expected["loglik"][0], abs=1e-3)


def test_a_python_function_and_a_sympy_equation_give_the_fit_of_the_text():
    def logistic(age, A, m, s):
        assert len(age) <= 7, "a function sees one group at a time"
        return A / (1 + np.exp((m - age) / s))

    data, start = table("Orange"), {"A": 200, "m": 700, "s": 300}
    fit = fm.nlme(TREE, data, "A + m | Tree")
    called = "circumference ~ f(age, A, m, s)"
    own = fm.nlme(called, data, "A + m | Tree", start, functions={"f": logistic})
    assert_same(own, fit)
    assert_allclose(own.bootstrap(2), fit.bootstrap(2), rtol=1e-4)
    y, age, A, m, s = sympy.symbols("circumference age A m s")
    equation = sympy.Eq(y, A / (1 + sympy.exp((m - age) / s)))
    assert_allclose(
        fm.nlme(equation, data, "A + m | Tree").coef[fit.coef.index], fit.coef, rtol=1e-5
    )


def test_an_integral_gives_the_fit_of_its_closed_form():
    data, start = table("Orange"), {"A": 0.15, "k": 5e-4}
    closed = fm.nlme("circumference ~ A*(1 - exp(-k*age))/k", data, "A | Tree", start)
    assert_same(closed.update("circumference ~ A*integral(exp(-k*u), u, 0, age)"), closed)


def test_the_population_needs_no_column_that_only_a_random_term_reads():
    fit = fm.lme("distance ~ Sex + (age | Subject)", table("Orthodont"))
    new = {"Sex": ["Female"]}
    assert fit.predict(new, population=True)[0] == pytest.approx(fit.means("Sex").iloc[0, 0])
    with pytest.raises(fm.DataError, match="`age`"):
        fit.predict(new, "prediction", population=True)


def test_repeated_doses_in_rows_of_their_own():
    random, rows, doses = np.random.default_rng(0), [], np.array([0, 12, 24])
    for subject, (lk, lV) in enumerate(random.normal([-2, 1], 0.3, (10, 2))):
        rows += [(subject, time, 100, np.nan) for time in doses]
        for time in (1, 6, 11, 14, 23, 30, 40):
            left = 100 * np.exp(-np.exp(lk) * (time - doses[doses < time])).sum()
            rows.append((subject, time, np.nan, left / np.exp(lV + random.normal(0, 0.1))))
    data = pd.DataFrame(rows, columns=["id", "t", "dose", "y"])
    system = "A' = -exp(lk)*A; A(0) = 0; A += dose; log(y) ~ log(A) - lV"
    summed = " + ".join(f"(t > {time})*exp(-exp(lk)*(t - {time}))" for time in doses)
    fit = fm.nlme(system, data, "lk + lV || id", time="t")
    closed = fm.nlme(f"log(y) ~ log(100*({summed})) - lV", data, "lk + lV || id")
    assert_same(fit, closed)
    assert_allclose(fit.bootstrap(3), closed.bootstrap(3), rtol=1e-4)
    assert_allclose(fit.predict(data)[data["y"].notna()], closed.fitted.dropna(), atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("distance ~ age", "no random term"),
        ("distance ~ age | Subject", "in brackets"),
        ("distance ~ age*(1 | Subject)", "in brackets"),
        ("distance ~ age + (1 | Sex/Subject)", "nested and crossed"),
        ("distance ~ age + (1 | Sex) + (1 | Subject)", "nested and crossed"),
        ("distance ~ age + (1 | log(age))", "name of the column"),
        ("distance ~ age + (1 | Subjct)", "Did you mean `Subject`"),
        ("distance ~ age + (0 | Subject)", "needs an effect"),
        ("distance ~ age + (1 | Subject) + (age | Subject)", "two random terms"),
        ("distance ~ (1 | Subject) + (0 + age + I(age^2) | Subject)", "all correlated"),
        ("distance ~ age + (1 | Subject:age)", "each group has one row"),
        ("distance ~ Subject + (1 | Subject)", "also fixed effects"),
        ("age ~ Sex + (0 + Subject | Sex)", "limit is 12"),
        ("I(age + (Sex == 'Male')) ~ age + (1 | Subject)", "every group exactly"),
    ],
)
def test_lme_names_what_is_wrong_with_a_formula(formula, words):
    with pytest.raises(fm.Error, match=words):
        fm.lme(formula, table("Orthodont"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"random": "A"}, "a grouping column"),
        ({"random": "A ~ 1 | Tree"}, "a grouping column"),
        ({"random": "B | Tree"}, "not an estimated parameter"),
        ({"random": "(A | Tree) + (m | age)"}, "one term"),
        ({"fixed": {"A": 190}}, "not an estimated parameter"),
        ({"method": "gauss-newton"}, "REML"),
        ({"loss": "huber"}, "`loss`"),
        ({"sd_x": {"age": 1}}, "`sd_x`"),
        ({"trace": True}, "`trace`"),
        ({"tolerance": 1}, "`tolerance`"),
        ({"weights": fm.var_replicates("age")}, "var_replicates"),
        ({"weights": np.arange(35)}, "zero weight"),
        ({"correlation": fm.cor_ar1(by="age")}, "only within a group"),
        ({"subset": "Tree == '1'"}, "one group"),
        ({"max_iter": 2}, "by iteration 2"),
        ({"formula": TREE + "; age ~ c"}, "one real response"),
        ({"formula": TREE + "*B"}, "cannot tell `A` and `B` apart"),
    ],
)
def test_nlme_names_what_is_wrong_with_a_call(options, words):
    with pytest.raises(fm.Error, match=words):
        fm.nlme(**{"formula": TREE, "data": table("Orange"), "random": "A | Tree"} | options)


def test_update_takes_a_random_term_away():
    data = fm.datasets.load("sleepstudy")
    fit = fm.lme(SLEEP, data).update(". ~ . - (Days | Subject) + (1 | Subject)")
    assert_same(fit, fm.lme("Reaction ~ Days + (1 | Subject)", data))


def test_the_grouping_column_may_be_quoted_as_in_patsy():
    data = fm.datasets.load("sleepstudy")
    fit = fm.lme('Reaction ~ Days + (Days | Q("an id"))', data.rename(columns={"Subject": "an id"}))
    assert_same(fit, fm.lme(SLEEP, data))


def test_a_function_that_mixes_rows_must_not_skip_a_missing_response():
    data = fm.datasets.load("sleepstudy").assign(step=1.0)
    formula, options = "Reaction ~ a + b*elapsed(step)", {"functions": {"elapsed": np.cumsum}}
    inner = data.assign(Reaction=data["Reaction"].mask(data.index == 13))
    with pytest.raises(fm.DataError, match="missing in row 13"):
        fm.nlme(formula, inner, "a | Subject", **options)
    # A gap at the end of a group changes nothing, since each group has a call of its own.
    last = data.assign(Reaction=data["Reaction"].mask(data.index == 19))
    written = fm.nlme("Reaction ~ a + b*(Days + 1)", last, "a | Subject")
    assert_same(fm.nlme(formula, last, "a | Subject", **options), written)
