"""Tables as people have them give the clean result, or a message that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line

X = np.arange(1, 7)


@pytest.mark.parametrize(
    "x",
    [
        X.astype(np.float32),
        X.astype(np.uint8),
        X.astype(object),
        pd.array(X, "Int64"),
        pd.array(X, "Float32"),
        pd.array(X, "int64[pyarrow]"),
        [Decimal(int(x)) for x in X],
        [f" {x}.0" for x in X],
    ],
)
def test_numbers_of_any_type(x):
    fit = fm.lm("y ~ x", line(x=x))
    assert_allclose(fit.coef, [-0.02, 2.02])
    assert_allclose(fit.aic, -0.057645, atol=1e-6)
    assert_allclose(fit.predict({"x": [2.5]}), 5.03)
    assert list(fit.curvature().index) == ["x"]


def test_small_integers_do_not_overflow():
    years = (2000 + X).astype(np.int32)
    expected = fm.lm("y ~ I(x^3)", line(x=years.astype(float))).coef
    assert fm.lm("y ~ I(x^3)", line(x=years)).coef.equals(expected)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda d: d.to_dict("list")])
def test_other_libraries(convert):
    fit, expected = fm.lm("y ~ x + g", convert(line())), fm.lm("y ~ x + g", line())
    assert fit.coef.equals(expected.coef)
    assert fit.predict(convert(line())).equals(expected.predict(line()))
    assert fit.augment()[".hat"].equals(expected.augment()[".hat"])


@pytest.mark.parametrize("name", ["Dose.mg", "yield", "lambda", "Länge", "S", "I", "pi", "C"])
def test_odd_names(name):
    data = line().rename(columns={"x": name})
    assert_allclose(fm.lm(f"y ~ {name}", data).coef[name], 2.02)
    assert_allclose(fm.lm("y ~ . - g", data).coef[name], 2.02)


def test_a_name_with_a_space_keeps_its_backticks_as_in_r():
    fit = fm.lm("y ~ `body mass`", line().rename(columns={"x": "body mass"}))
    assert_allclose(fit.coef["`body mass`"], 2.02)


@pytest.mark.parametrize("x", [np.where(X == 3, np.nan, X), np.ma.masked_equal(X, 3)])
def test_missing_value(x):
    fit = fm.lm("y ~ x", {"x": x, "y": line()["y"]})
    assert_allclose(fit.coef["x"], 2.025581, atol=1e-6)
    assert fit.residuals.isna().tolist() == [False, False, True, False, False, False]
    assert fit.augment()[".hat"].isna().sum() == 1
    assert "1 observation deleted" in fit.summary()


def test_weights():
    reversed_rows = pd.Series(X)[::-1]
    assert_allclose(fm.wls("y ~ x", line(), reversed_rows).coef["x"], 2.041429, atol=1e-6)
    fit = fm.wls("y ~ x", line(), [1, 1, 1, 1, 0, 0])
    assert fit.df_resid == 2
    assert_allclose(fit.stderr["x"], 0.090554, atol=1e-6)
    with pytest.raises(fm.DataError, match="row 5"):
        fm.wls("y ~ x", line(), [1, 1, 1, 1, 1, -1])


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ log(x)", "x ~ y", "y ~ poly(x, 2)", "y ~ ."])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [("2,5", "decimal comma"), ("1 200", "thousands"), ("n/a", "missing"), ("<0.1", "detection")],
)
def test_numbers_read_as_text(formula, cell, cause):
    data = line(x=["1.5", "1.5", cell, "4.5", "4.5", "6.5"])
    with pytest.raises(fm.DataError, match=f"`x`.*'{cell}'.*{cause}"):
        fm.lm(formula, data)
    assert len(fm.lm("y ~ factor(x)", data).coef) == 4


@pytest.mark.parametrize("header", [[" x", "y", "g"], ["X", "y", "g"], ["x", "y", "x"]])
def test_header_at_fault(header):
    with pytest.raises(fm.Error, match="header"):
        fm.lm("y ~ x", line().set_axis(header, axis=1))


def test_wrong_separator():
    with pytest.raises(fm.FormulaError, match="sep="):
        fm.lm("y ~ x", pd.read_csv(io.StringIO(line().to_csv(sep=";", index=False))))


def test_levels_that_look_like_slips():
    data = line(g=["ctrl", "Ctrl", "ctrl "] * 2)
    with pytest.raises(fm.DataError, match="'Ctrl'"):
        fm.lm("y ~ g", data)
    assert len(fm.lm("y ~ factor(g)", data).coef) == 3
    assert len(fm.lm("y ~ g", data.astype({"g": "category"})).coef) == 3


@pytest.mark.parametrize("x", [pd.date_range("2020", periods=6), pd.to_timedelta(X, "h")])
def test_dates(x):
    with pytest.raises(fm.DataError, match="elapsed time"):
        fm.lm("y ~ x", line(x=x))


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x", line(x=[1, 2, np.inf, 4, 5, 6]), "`x` is infinite in row 2"),
        ("y ~ log(x - 1)", line(), r"`log\(x - 1\)`.*row 0"),
        ("log(y - 4) ~ x", line(), r"`log\(y - 4\)`.*rows 0 and 1"),
        ("y ~ poly(log(x - 2), 2)", line(), r"`log\(x - 2\)`.*rows 0 and 1"),
        ("y ~ offset(1/(x - 6))", line(), "row 5"),
        ("y ~ x:z", line(x=1e200 * X, z=1e200), "`x:z` overflow"),
        ("y ~ x", line(x=np.nan), "no rows left"),
        ("y ~ x", line().head(0), "no rows left"),
        ("y ~ g", line(g="a"), "`g` has only one level"),
        ("g ~ x", line(), "`g` holds labels"),
    ],
)
def test_data_that_cannot_be_fitted(formula, data, message):
    with pytest.raises(fm.DataError, match=message):
        fm.lm(formula, data)
