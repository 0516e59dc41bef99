"""Stepwise selection, beyond what R's values check."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line


def table(seed, size=60):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(size, 5)), columns=list("abcde"))
    data["g"], data["h"] = random.choice(list("pqr"), size), random.choice(list("uv"), size)
    mean = data.a + 0.3 * data.b * (data.g == "q") + 0.3 * data.c
    return data.assign(y=mean + random.normal(size=size))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_no_single_change_is_better(seed, criterion):
    chosen = fm.step(
        fm.lm("y ~ d + h", table(seed)), "~ . + (a + b + c + g)^2", criterion=criterion
    )
    changes = [f"- {term}" for term in chosen.drop1().index]
    changes += [f"+ {term}" for term in chosen.add1("~ d + h + (a + b + c + g)^2").index]
    best = min(getattr(chosen.update(f". ~ . {change}"), criterion) for change in changes)
    assert getattr(chosen, criterion) <= best


@pytest.mark.parametrize(("formula", "scope"), [("y ~ .", None), ("y ~ 1", "~ .")])
def test_the_rows_are_read_once_at_most(formula, scope):
    data, reads = table(0).drop(columns=["g", "h"]), []

    def read(number):
        reads.append(number)
        return data[30 * number : 30 * (number + 1)]

    fit = fm.lm(formula, dd.from_map(read, range(2), meta=data[:0]))
    reads.clear()
    chosen = fm.step(fit, scope)
    assert len(reads) == (2 if scope else 0)
    assert_allclose(chosen.coef, fm.step(fm.lm(formula, data), scope).coef)
    assert_allclose(chosen.fitted.compute(), chosen.predict(data))


@pytest.mark.parametrize("options", [{}, {"weights": fm.var_ident("h")}])
@pytest.mark.parametrize("formula", ["y ~ a + d + e", "y ~ a"])
def test_all_models_have_the_rows_that_are_complete_in_the_scope(formula, options):
    data = table(1).assign(e=lambda frame: frame.e.where(frame.index >= 9))
    chosen = fm.step(fm.lm(formula, data, **options), "~ a + c + d + e", criterion="bic")
    clean = fm.step(fm.lm(formula, data[9:], **options), "~ a + c + d + e", criterion="bic")
    assert chosen.nobs == chosen.update().nobs == 51
    assert_allclose(chosen.coef, clean.coef)


def test_the_options_and_the_covariance_stay():
    fit = fm.lm("y ~ a + g*b + h + (d > 0)", table(2, 400), contrasts={"g": "sum", "h": "sum"})
    chosen = fm.step(fit.with_vcov("HC1"), criterion="bic")
    assert "h" not in chosen.formula
    assert_allclose(chosen.vcov, chosen.update().vcov)
    assert "HC1" in chosen.summary()


def test_estimated_errors_are_compared_by_maximum_likelihood():
    fit = fm.gls("y ~ a + d", table(3), correlation=fm.cor_ar1())
    row = fit.drop1().loc["d"]
    assert_allclose(row.aic, fit.update("y ~ a", method="ML").aic)
    assert_allclose(row.p_value, fit.test("d = 0").p_value)


def test_an_exact_fit_loses_the_terms_that_add_only_rounding():
    assert fm.step(fm.lm("y ~ a + b + c + d", table(4).eval("y = 2*a - c"))).formula == "y ~ a + c"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fm.step(fit, direction="forward"), "needs a `scope`"),
        (lambda fit: fm.step(fit, {"lower": "~ g"}), "lower scope has `g`"),
        (lambda fit: fm.step(fit, {"top": "~ g"}), "keys"),
        (lambda fit: fm.step(fit, ["g"]), "takes formulas"),
        (lambda fit: fm.step(fit, "~ . + gg"), "no column `gg`"),
        (lambda fit: fm.step(fit.update(loss="huber")), "needs a likelihood"),
        (lambda fit: fm.step(fm.nls("y ~ a*x", line())), "has no terms"),
        (lambda fit: fit.add1("~ x"), "no term that could be added"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fm.Error, match=message):
        call(fm.lm("y ~ x", line()))
