"""Tables as users have them, through each fitting function."""

import datetime
import io
import warnings
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line


def nls(y, x, data, **options):
    return fm.nls(f"{y} ~ b0 + b1*{x}", data, **options)


def nls_by(y, x, data, **options):
    """One group's fit. A fault that lies in its rows is reported as its failure."""
    if isinstance(data, pd.DataFrame):
        data = data.assign(batch=1)
    elif isinstance(data, dict):
        data = data | {"batch": 1}
    elif isinstance(data, pl.DataFrame | pa.Table):
        data = pl.DataFrame(data).with_columns(batch=1)
    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        fits = fm.nls_by(f"{y} ~ b0 + b1*{x}", data, "batch", **options)
    if fits.failures:
        raise fm.DataError(fits.failures[1])
    return fits[1]


def linear(function, **own):
    return lambda y, x, data, **options: function(f"{y} ~ {x}", data, **own | options)


# Each fits a straight line, and has its slope last. The first kind give that of least squares.
LEAST_SQUARES = {
    "nls": nls,
    "nls_by": nls_by,
    "lm": linear(fm.lm),
    "wls": linear(fm.wls, weights=1),
    "gls": linear(fm.gls),
    "ridge": linear(fm.ridge, lam=0),
    "lasso": linear(fm.lasso, lam=0),
    "elastic_net": linear(fm.elastic_net, lam=0),
    "bridge": linear(fm.bridge, gamma=1.5, lam=0),
}
OTHERS = {
    "boxcox": lambda *given, **options: linear(fm.boxcox)(*given, **options).fit,
    "select_degree": lambda *given, **options: linear(fm.select_degree)(*given, **options).fit,
    "lm huber": linear(fm.lm, loss="huber"),
    "lm bisquare": linear(fm.lm, loss="bisquare"),
    "lm var_power": linear(fm.lm, weights=fm.var_power()),
    "lm var_model": linear(fm.lm, weights=fm.var_model("~ .fitted")),
    "gls cor_ar1": linear(fm.gls, correlation=fm.cor_ar1()),
    "nls huber": partial(nls, loss="huber"),
    "nls var_exp": partial(nls, weights=fm.var_exp()),
}
FITTERS = LEAST_SQUARES | OTHERS


@pytest.fixture(params=FITTERS)
def fit(request):
    return lambda data, x="x", y="y", **options: FITTERS[request.param](y, x, data, **options)


least_squares = pytest.mark.parametrize("fit", LEAST_SQUARES, indirect=True)
of_terms = pytest.mark.parametrize("fit", [n for n in FITTERS if "nls" not in n], indirect=True)


def assert_same(actual, expected):
    assert_allclose(actual.coef, expected.coef, rtol=1e-7, atol=1e-9)


def slope(fit):
    return fit.coef.iloc[-1]


@least_squares
def test_the_clean_table(fit):
    result = fit(line())
    assert_allclose(result.coef, [-0.02, 2.02], atol=1e-9)
    assert result.predict({"x": [2.5]}).item() == pytest.approx(5.03)


@pytest.mark.parametrize(
    "data",
    [
        *(line().astype({"x": kind}) for kind in ["float32", "int8", "uint64", "Int32", "Float64"]),
        *(line().astype({"x": kind}) for kind in [object, "int64[pyarrow]", "Sparse[float]"]),
        line(x=[Decimal(j) for j in range(1, 7)]),
        line(x=[f" {j}.0" for j in range(1, 7)]),
        line().astype({"y": str}),
        line().set_index(["g", line().index]),
        line().to_dict("list"),
        dict(line().items()),
        {"x": range(1, 7), "y": tuple(line().y)},
        {"x": pl.Series(range(1, 7)), "y": pa.array(line().y)},
        pl.DataFrame(line().to_dict("list")).cast({"x": pl.Decimal(10, 2)}),
        pa.table(line().to_dict("list")),
    ],
    ids=lambda data: type(data).__name__,
)
def test_any_container_and_dtype(fit, data):
    result, clean = fit(data), fit(line())
    assert_same(result, clean)
    assert_allclose(result.predict(data), clean.fitted)
    assert_allclose(result.augment()[".hat"], clean.augment()[".hat"])


@least_squares
def test_timestamps(fit):
    assert slope(fit(line(x=1.7e9 + 60 * line().x))) == pytest.approx(0.0336667, abs=1e-7)


def test_a_summary_of_a_column_is_frozen(fit):
    result = fit(line(), "I(x - mean(x))")
    assert result.predict({"x": [6]}).item() == pytest.approx(result.fitted[5])


def test_integers_do_not_overflow(fit):
    years = line(x=np.arange(2015, 2021, dtype=np.int32))
    assert slope(fit(years, "I(x^3)")) == pytest.approx(slope(fit(line(x=years.x**3.0))))


@pytest.mark.parametrize(
    "name", ["Dose.mg", "yield", "lambda", "Länge", "body mass", "S", "I", "C", "pi"]
)
def test_odd_names(fit, name):
    written = f"`{name}`" if " " in name else name
    result = fit(line().rename(columns={"x": name}), written)
    assert_same(result, fit(line()))
    assert written in result.coef.index[-1] or isinstance(result, fm.NonlinearFit)
    assert_allclose(fm.lm("y ~ . - g", line().rename(columns={"x": name})).coef[written], 2.02)


GAPPY = [1, 2, None, 4, 5, 6]


@pytest.mark.parametrize(
    "data",
    [
        line(x=GAPPY),
        line(x=pd.array(GAPPY, "Int64")),
        {"x": np.ma.masked_equal(range(1, 7), 3), "y": line().y},
        pl.DataFrame({"x": GAPPY, "y": list(line().y)}),
        pa.table({"x": GAPPY, "y": list(line().y)}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_missing_values(fit, data):
    result = fit(data)
    if getattr(result, "correlation", None) is None:  # for which the row leaves a gap
        assert_same(result, fit(line().drop(2)))
    assert result.residuals.isna().tolist() == [False, False, True, False, False, False]
    assert "1 observation deleted" in result.summary()


@least_squares
def test_the_slope_without_a_row(fit):
    assert slope(fit(line(x=GAPPY))) == pytest.approx(2.025581, abs=1e-6)


@least_squares
def test_a_series_is_matched_by_index(fit):
    weights = pd.Series(np.arange(1, 7)).iloc[::-1]
    assert slope(fit(line(), weights=weights)) == pytest.approx(2.041429, abs=1e-6)
    with pytest.raises(fm.DataError, match="index"):
        fit(line(), weights=weights.set_axis(list("abcdef")))


@least_squares
def test_zero_weights_are_as_rows_left_out(fit):
    weighted = fit(line(), weights=[1, 1, 1, 1, 0, 0])
    assert weighted.nobs == 4
    assert weighted.fitted.notna().all()
    for subset in ["x < 5", 'g != "c"', 'g %in% c("a", "b")', line().x < 5]:
        assert_allclose(fit(line(), subset=subset).coef, weighted.coef, atol=1e-9)
    if hasattr(weighted, "stderr"):
        assert (weighted.df_resid, weighted.stderr.iloc[-1]) == (2, pytest.approx(0.090554, 1e-5))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (line(x=["1", "2,5", "3", "4", "5", "6"]), {}, "`x`.*'2,5'.*decimal comma"),
        (line(x=["1", "1 200", "3", "4", "5", "6"]), {}, "`x`.*'1 200'.*thousands"),
        (line(x=["1", "n/a", "3", "4", "5", "6"]), {}, "`x`.*'n/a'.*missing value"),
        (line(y=[1, "<0.1", 3, 4, 5, 6]), {}, "`y`.*'<0.1'.*detection limit"),
        (line(x=pd.date_range("2020", periods=6)), {}, "elapsed time"),
        (line(x=pd.to_timedelta(range(6), "h")), {}, "elapsed time"),
        (line(x=[datetime.date(2020, 1, j + 1) for j in range(6)]), {}, "elapsed time"),
        (line(x=[f"2020-01-0{j + 1}" for j in range(6)]), {}, "elapsed time"),
        (line(x=[1, np.inf, 3, 4, 5, 6]), {}, "`x` is infinite in row 1"),
        (line(x=np.nan), {}, "no rows left.*`x`"),
        (line().head(0), {}, "empty"),
        (line().set_axis(["x", "y", "x"], axis=1), {}, "two columns named `x`"),
        ({"x": [1, 2], "y": [1, 2, 3]}, {}, "2 rows"),
        (line().to_numpy(), {}, "DataFrame"),
        ("data.csv", {}, "DataFrame"),
        (line(), {"x": "log(x - 1)"}, r"`log\(x - 1\)`.*row 0"),
        (line(), {"y": "log(y - 4)"}, r"`log\(y - 4\)`.*rows 0 and 1"),
        (line(), {"weights": [1, 1, -1, 1, 1, 1]}, "row 2"),
        (line(), {"x": "I(1/(x - 6))"}, "row 5"),
        (line(), {"y": "g"}, "`g` holds labels"),
        (line(), {"weights": [1, 1]}, "2 values"),
        (line(), {"subset": "x > 9"}, "no rows left"),
        (line(), {"subset": 'g == "A"'}, "Did you mean `a`"),
        (line(), {"subset": [0, 1, 2, 3, 4, 5]}, "true or false"),
        (line(g=["ctrl", "Ctrl", "ctrl "] * 2), {"subset": 'g == "ctrl"'}, "'Ctrl'"),
    ],
)
def test_faults_are_named(fit, data, options, message):
    with pytest.raises(fm.DataError, match=message):
        fit(data, **options)
    if options.keys() <= {"x", "subset"} and "`y`" not in message:
        with pytest.raises(fm.DataError, match=message):
            fm.model_matrix(f"~ {options.get('x', 'x')}", data, subset=options.get("subset"))


@pytest.mark.parametrize("formula", ["y ~ log(x)", "x ~ y", "y ~ poly(x, 2)", "y ~ ."])
@pytest.mark.parametrize("cell", ["2,5", "1 200", "n/a", "<0.1"])
def test_numbers_read_as_text_are_no_factor_unless_written_so(formula, cell):
    data = line(x=["1.5", "1.5", cell, "4.5", "4.5", "6.5"])
    with pytest.raises(fm.DataError, match=f"`x`.*'{cell}'"):
        fm.lm(formula, data)
    assert len(fm.lm("y ~ factor(x)", data).coef) == 4


@of_terms
@pytest.mark.parametrize(
    ("data", "terms", "message"),
    [
        (line(), "poly(log(x - 2), 2)", r"`log\(x - 2\)`.*rows 0 and 1"),
        (line(), "x + offset(1/(x - 6))", "row 5"),
        (line(x=1e200 * line().x, z=1e200), "x:z", "overflow|too large"),
        (line(g="a"), "x + g", "`g` has only one level"),
        (line(g=["ctrl", "Ctrl", "ctrl "] * 2), "x + g", "'Ctrl'"),
        (line(g=["control", "control.", "drug"] * 2), "x + g", "'control' and 'control.'"),
        (line(g=["\xb5g", "\u03bcg", "mg"] * 2), "x + g", r"'\\xb5g' and '\\u03bcg'"),
    ],
)
def test_faults_in_terms_are_named(fit, data, terms, message):
    with pytest.raises(fm.DataError, match=message):
        fit(data, terms)


def test_long_identifiers_are_not_merged():
    data = line(id=10**17 + 10 * np.array([0, 1, 2, 0, 1, 2]), dose=[1e16, 1e17, 1e18] * 2)
    for function, formula in [(fm.lm, "y ~ factor(id)"), (fm.nls, "y ~ m[id]")]:
        with pytest.raises(fm.DataError, match="16 digits"):
            function(formula, data)
        assert len(function(formula, data.astype({"id": "category"})).coef) == 3
    assert len(fm.lm("y ~ factor(dose)", data).coef) == 3


def test_declared_levels_are_kept_apart():
    data = line(g=["AA", "Aa", "aa"] * 2)
    assert len(fm.lm("y ~ factor(g)", data).coef) == 3
    assert len(fm.lm("y ~ g", data.astype({"g": "category"})).coef) == 3
    assert len(fm.nls("y ~ m[g]", data.astype({"g": "category"})).coef) == 3


@of_terms
def test_new_rows_need_the_columns_and_levels_of_the_fit(fit):
    data = pd.concat([line(), line(y=line().y[::-1].to_numpy() / 9 + line().y)], ignore_index=True)
    result = fit(data, "x + g")
    assert result.predict(data.tail(1)).item() == pytest.approx(result.fitted.iloc[-1])
    with pytest.raises(fm.DataError, match="'d', which the fit did not see"):
        result.predict({"x": [1], "g": ["d"]})
    with pytest.raises(fm.DataError, match="no column `g`"):
        result.predict({"x": [1]})


SAVED = line().to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAVED.replace(",", ";"), "separator"),
        (SAVED.replace(",", "\t"), "separator"),
        (SAVED.replace(",", ", "), None),
        ("My results,,\n" + SAVED, "title"),
        ("My results\n" + SAVED, "header is 'My results'"),
        (SAVED.replace("\n3", "\n,,\n\n3") + ",,\n", None),
        ("\ufeff" + SAVED.replace("\n", "\r\n"), None),
        (SAVED.replace(".0,", ".0 , "), None),
    ],
)
def test_files_as_people_save_them(fit, text, message):
    data = pd.read_csv(io.StringIO(text))
    if message is None:
        assert_allclose(fit(data).coef, fit(data.iloc[:, :2].set_axis(["x", "y"], axis=1)).coef)
        assert fit(data).nobs == 6
    else:
        with pytest.raises(fm.Error, match=message):
            fit(data)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(list("ababcc"), ["c", "unused", "a", "b"]),
        pl.Series(list("ababcc"), dtype=pl.Enum(["c", "unused", "a", "b"])),
        pa.DictionaryArray.from_arrays([2, 3, 2, 3, 0, 0], ["c", "unused", "a", "b"]),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_a_categorical_keeps_its_order(column):
    fit = fm.nls("y ~ m[g]", {"y": line().y, "g": column})
    assert fit.coef.round(9).to_dict() == {"m[c]": 11.15, "m[a]": 4.15, "m[b]": 5.85}
    assert list(fit.coef.index) == ["m[c]", "m[a]", "m[b]"]


def test_new_rows_are_read_as_the_old_were():
    fit = fm.nls('y ~ a + d*(g == "c") + e*big', line(big=line().x > 3))
    assert fit.predict({"g": ["c", None], "big": True}).tolist()[0] == pytest.approx(11.15)
    with pytest.raises(fm.DataError, match="'C', which the fit did not see"):
        fit.predict({"g": ["C"], "big": True})
    with pytest.raises(fm.DataError, match="no column `big`"):
        fit.predict({"g": ["c"]})


@pytest.mark.parametrize(
    ("subset", "rows", "undecided"),
    [
        ("x > 3 | z > 0", [0, 3, 4, 5], 1),
        ("!(x < 3 & z < 0)", [0, 2, 3, 4, 5], 0),
        ("x > 0 & z != 0", [0, 1, 3, 5], 2),
    ],
)
def test_a_subset_has_the_three_valued_logic_of_r(subset, rows, undecided):
    data = line().assign(z=[1, -1, np.nan, -1, np.nan, 1])
    fit = fm.lm("y ~ x", data, subset=subset)
    assert fit.fitted.dropna().index.tolist() == rows
    assert (f"({undecided} observation" in fit.summary()) == (undecided > 0)


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pa.table])
def test_a_shuffled_series_is_not_matched_to_rows_that_have_no_labels(kind):
    rows = line()[["x", "y"]][::-1]
    data = kind({name: rows[name].to_numpy() for name in rows})
    with pytest.raises(fm.DataError, match="the data has no index"):
        fm.lm("y ~ x", data, weights=rows.x)
    in_order = fm.lm("y ~ x", data, weights=rows.x.reset_index(drop=True))
    assert in_order.coef["x"] == pytest.approx(2.041429, rel=1e-6)


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pa.table])
def test_changing_the_arrays_under_a_table_changes_no_result(kind):
    x, y = line()[["x", "y"]].to_numpy(float).T.copy()
    fit = fm.lm("y ~ x", kind({"x": x, "y": y}))
    y[0] = 100
    assert fit.update().coef["x"] == pytest.approx(2.02)
    assert fit.augment().y[0] == 2.1


def test_long_columns_are_copied_and_may_have_gaps():
    x = np.linspace(1, 2, 40_000)
    columns = np.array([x, 3 * x**2 + np.sin(1e4 * x) / 100, np.where(x < 1.5, np.nan, x)])
    data = pd.DataFrame(columns.T, columns=["x", "y", "gappy"], copy=False)
    fits = [fm.nls(f"y ~ a*{name}^b", data, {"a": 1, "b": 1}) for name in ("x", "gappy")]
    columns[:] = 0
    assert [fit.nobs for fit in fits] == [40_000, 20_000]
    for fit in fits:
        assert_allclose(fit.fitted[20_000:], 3 * x[20_000:] ** 2, rtol=1e-5)


@pytest.mark.parametrize(("method", "right"), [(fm.lm, "x"), (fm.ridge, "x"), (fm.nls, "a*x")])
def test_a_complex_predictor_of_a_real_response_is_refused(method, right):
    with pytest.raises(fm.Error, match="complex"):
        method(f"y ~ {right}", line(x=np.arange(6) * 1j))
