"""Tables as users have them, through each fitting function."""

import datetime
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

# Each fits a straight line, and has its slope last.
FITTERS = {
    "nls": lambda y, x, data, **options: fm.nls(f"{y} ~ b0 + b1*{x}", data, **options),
    "lm": lambda y, x, data, **options: fm.lm(f"{y} ~ {x}", data, **options),
}


@pytest.fixture(params=FITTERS)
def fit(request):
    return lambda data, x="x", y="y", **options: FITTERS[request.param](y, x, data, **options)


def slope(fit):
    return fit.coef.iloc[-1]


@pytest.mark.parametrize(
    "data",
    [
        *(line().astype({"x": kind}) for kind in ["float32", "int8", "uint64", "Int32", "Float64"]),
        *(line().astype({"x": kind}) for kind in [object, "int64[pyarrow]", "Sparse[float]"]),
        line(x=[Decimal(j) for j in range(1, 7)]),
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
    assert_allclose(fit(data).coef, [-0.02, 2.02], atol=1e-9)


def test_integers_do_not_overflow(fit):
    years = line(x=np.arange(2015, 2021, dtype=np.int32))
    assert slope(fit(years, "I(x^3)")) == pytest.approx(np.polyfit(years.x**3.0, years.y, 1)[0])


@pytest.mark.parametrize(
    "name", ["Dose.mg", "yield", "lambda", "Länge", "body mass", "S", "I", "pi"]
)
def test_odd_names(fit, name):
    written = f"`{name}`" if " " in name else name
    assert slope(fit(line().rename(columns={"x": name}), written)) == pytest.approx(2.02)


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
    assert slope(result) == pytest.approx(2.025581, abs=1e-6)
    assert result.residuals.isna().tolist() == [False, False, True, False, False, False]
    assert "1 observation deleted" in result.summary()


def test_a_series_is_matched_by_index(fit):
    weights = pd.Series(np.arange(1, 7)).iloc[::-1]
    assert slope(fit(line(), weights=weights)) == pytest.approx(2.041429, abs=1e-6)
    with pytest.raises(fm.DataError, match="index"):
        fit(line(), weights=weights.set_axis(list("abcdef")))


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
        (line(x=np.arange(6) * 1j), {}, "complex"),
        (line(x=np.nan), {}, "no rows left.*`x`"),
        (line().head(0), {}, "empty"),
        (line().set_axis(["x", "y", "x"], axis=1), {}, "two columns named `x`"),
        ({"x": [1, 2], "y": [1, 2, 3]}, {}, "2 rows"),
        (line().to_numpy(), {}, "DataFrame"),
        ("data.csv", {}, "DataFrame"),
        (line(), {"x": "log(x - 1)"}, r"`log\(x - 1\)`.*row 0"),
        (line(), {"y": "log(y - 4)"}, r"`log\(y - 4\)`.*rows 0 and 1"),
        (line(), {"weights": [1, 1, -1, 1, 1, 1]}, "row 2"),
        (line(), {"weights": [1, 1]}, "2 values"),
        (line(), {"subset": "x > 9"}, "no rows left"),
        (line(), {"subset": 'g == "A"'}, "Did you mean `a`"),
        (line(), {"subset": [0, 1, 2, 3, 4, 5]}, "true or false"),
        (
            line(g=["ctrl", "Ctrl", "ctrl "] * 2),
            {"subset": 'g == "ctrl"'},
            "'Ctrl' and 'ctrl '|'ctrl '",
        ),
    ],
)
def test_faults_are_named(fit, data, options, message):
    with pytest.raises(fm.DataError, match=message):
        fit(data, **options)


@pytest.mark.parametrize("header", [" x", "X"])
def test_a_header_that_is_nearly_right_is_shown(fit, header):
    with pytest.raises(fm.Error, match=f"header is '{header}'"):
        fit(line().rename(columns={"x": header}))


SAVED = line().to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAVED.replace(",", ";"), "separator"),
        (SAVED.replace(",", "\t"), "separator"),
        (SAVED.replace(",", ", "), "' y'"),
        (SAVED.upper(), "'Y'"),
        ("My results,,\n" + SAVED, "title"),
        ("My results\n" + SAVED, "title"),
        (SAVED.replace("\n3", "\n,,\n\n3") + ",,\n", None),
        ("\ufeff" + SAVED.replace("\n", "\r\n"), None),
        (SAVED.replace(".0,", ".0 , "), None),
    ],
)
def test_files_as_people_save_them(fit, text, message):
    data = pd.read_csv(io.StringIO(text))
    if message is None:
        assert slope(fit(data)) == pytest.approx(2.02)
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
