"""Headers, cells and containers, as they are read before any fit."""

import datetime
import pickle
import unicodedata
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulamodels as fm
from formulamodels.data import pandas_internals
from formulamodels.data.sample import read_sample
from formulamodels.data.source import snapshot
from tests.support import line

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "Länge") for form in ("NFC", "NFD"))
CONTAINERS = [pd.DataFrame, dict, pl.DataFrame, pa.table]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("header", "name"),
    [
        (" x ", "x"),
        ("x\xa0", "x"),
        ("\ufeffx", "x"),
        ("x\n", "x"),
        (" x", "` x`"),
        (COMPOSED, DECOMPOSED),
        (DECOMPOSED, COMPOSED),
        ("body\xa0mass", "`body mass`"),
    ],
)
def test_headers_that_look_alike(container, header, name):
    data = container(line().rename(columns={"x": header}).to_dict("list"))
    for fit in fm.lm(f"y ~ {name}", data), fm.nls(f"y ~ a + b*{name}", data):
        assert_allclose(fit.coef, [-0.02, 2.02])
        assert_allclose(fit.predict(data), fit.fitted)
        assert fit.update(subset=f"{name} < 5").nobs == 4


@pytest.mark.parametrize("formula", ["y ~ x + g", "log(y) ~ poly(x, 2)", "y ~ . - g", "y ~ x + ."])
def test_a_linear_formula_ignores_case_where_one_header_matches(formula):
    upper, clean = line().rename(columns=str.upper), fm.lm(formula, line(), weights="1/x")
    fit = fm.lm(formula, upper, weights="1/x")
    assert_allclose(fit.coef, clean.coef)
    assert_allclose(fit.predict(line()), clean.predict(upper))
    assert list(fit.augment())[:3] == ["X", "Y", "G"]


@pytest.mark.parametrize("labels", [[0, 1, 2], [0, "y", 2.5], [" X", "Y ", "G"]])
def test_any_labels_on_dask(labels):
    frame = pytest.importorskip("dask.dataframe").from_pandas(line().set_axis(labels, axis=1), 2)
    x, y, g = (f"`{str(label).strip()}`" for label in labels)
    expected = fm.lm("y ~ x + g", line(), weights="x")
    fit = fm.lm(f"{y} ~ {x} + {g}".lower(), frame, weights=frame[labels[0]])
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fit.predict(frame).compute(), expected.fitted)
    assert_allclose(fit.residuals.compute(), expected.residuals)
    assert_allclose(fm.nls(f"{y} ~ a + b*{x}", frame).coef, [-0.02, 2.02])
    assert len(fm.nls_by(f"{y} ~ b*{x}", frame, g.strip("`")).coef) == 3


def test_case_is_never_guessed_between_two_columns():
    with pytest.raises(fm.FormulaError, match="no column `Ab`"):
        fm.lm("y ~ Ab", line(ab=1, AB=2))
    with pytest.raises(fm.FormulaError, match="no column `X`"):
        fm.lm("y ~ X + x", line())
    with pytest.raises(fm.DataError, match="no column `x`"):
        fm.lm("y ~ x", line(X=0)).predict({"X": [1]})
    assert fm.lm("y ~ x", line(**{" x": 0})).coef["x"] == pytest.approx(2.02)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_levels_that_look_alike_are_one(dtype):
    untidy = line(g=pd.Series([COMPOSED, "b", DECOMPOSED, "b ", "c\u200b", "c\xa0"], dtype=dtype))
    clean = line(g=[COMPOSED, "b", COMPOSED, "b", "c", "c"])
    for formula in ["y ~ 0 + g", "y ~ 0 + factor(g)"]:
        fit, expected = fm.lm(formula, untidy), fm.lm(formula, clean)
        assert_series_equal(fit.coef.sort_index(), expected.coef.sort_index())
        assert_allclose(expected.predict(untidy), expected.fitted)
    assert fm.lm("y ~ x", untidy, subset=f'g != "{DECOMPOSED}"').nobs == 4


class Point:
    pass


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ([b"1.5", b"2.5"] * 3, "bytes"),
        (np.array([b"a", b"b"] * 3), "bytes"),
        (pl.Series([b"a", b"b"] * 3), "bytes"),
        ([Point() for _ in range(6)], "Point"),
        ([(j, 1) for j in range(6)], "tuple"),
        ([{"a": j} for j in range(6)], "dict"),
        (pl.Series([{"a": j} for j in range(6)]), "dict"),
        (["a", "b", b"a"] * 2, "bytes"),
    ],
)
def test_cells_of_other_types_are_named(cells, named):
    with pytest.raises(fm.DataError, match=f"`x` must hold.*{named}"):
        fm.lm("y ~ x", {"y": line().y, "x": cells})


def test_units_and_uncertainties_are_not_dropped():
    metre = pytest.importorskip("pint").UnitRegistry().m
    ufloat = pytest.importorskip("uncertainties").ufloat
    for cells, named in [
        (np.arange(6.0) * metre, "pint"),
        ([j * metre for j in range(6)], "pint"),
        ([ufloat(j, 1) for j in range(6)], "ufloat"),
        ([2 * ufloat(j, 1) for j in range(6)], "ufloat"),
    ]:
        with pytest.raises(fm.DataError, match=named):
            fm.lm("y ~ x", {"y": line().y, "x": cells})


@pytest.mark.parametrize("container", [pl.DataFrame, pa.table])
def test_columnar_tables_keep_their_values(container):
    ids = [2**60 + j for j in (0, 0, 0, 1, 1, 1)]
    times = [datetime.datetime(2024, 1, 1, j, tzinfo=ZoneInfo("Asia/Tokyo")) for j in range(6)]
    more = {"id": ids, "gappy": [None, *ids[1:]], "time": times, "nested": [{"a": 1}] * 6}
    data = container(line().to_dict("list") | more)
    added = fm.lm("y ~ x", data).augment()
    assert added.id.tolist() == ids
    assert added.gappy.tolist()[1:] == ids[1:]
    assert added.time.tolist() == times
    assert str(added.time.dt.tz) == str(data["time"][0:1].to_pandas().dt.tz)
    assert added.nested[0] == {"a": 1}
    assert fm.nls_by("y ~ b*x", data, "gappy").coef.index.tolist() == [2**60, 2**60 + 1]
    with pytest.raises(fm.DataError, match="16 digits"):
        fm.lm("y ~ factor(id)", data)


def test_dictionaries_with_nulls_and_repeats():
    chunks = [([0, 1, 2], ["b", None, "a"]), ([0, 2, None], ["a", "b", "b"])]
    column = pa.chunked_array([pa.DictionaryArray.from_arrays(*chunk) for chunk in chunks])
    table = pa.table({"y": line().y, "g": column})
    for data in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        assert fm.lm("y ~ 0 + g", data).coef.round(9).to_dict() == {"gb": 6.1, "ga": 7.0}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (line().groupby("g").agg({"x": ["mean"], "y": ["mean"]}), "'x_mean'.*MultiIndex"),
        (line().set_index("x"), "reset_index"),
        (pl.LazyFrame(line().to_dict("list")), "collect"),
        ([0.1], r'not a list. Name each column, as in \{"x"'),
    ],
)
def test_the_true_cause_is_given(data, message):
    with pytest.raises(fm.Error, match=message):
        fm.lm("x ~ 1", data)


def image():
    y, x = np.mgrid[:5, :7]
    return {"x": x, "y": y, "z": 1 + 2 * x - 3 * y + np.sin(x * y)}


def test_arrays_of_one_shape():
    data = image()
    flat = {name: values.ravel() for name, values in data.items()}
    expected = fm.lm("z ~ x + y", flat, weights=flat["x"] + 1, subset="y > 0")
    for given in data, data | {"x": data["x"][:1], "y": data["y"][:, :1].tolist()}:
        fit = fm.lm("z ~ x + y", given, weights=data["x"] + 1, subset=data["y"] > 0)
        assert_allclose(fit.coef, expected.coef)
        assert_allclose(fit.fitted.unstack(), expected.fitted.to_numpy().reshape(5, 7))
        assert fit.predict(given).unstack().shape == (5, 7)
    assert fm.lm("z ~ x", data | {"z": np.ma.masked_where(data["x"] == 0, data["z"])}).nobs == 30
    with pytest.raises(fm.DataError, match=r"`x` has the shape \(7, 5\)"):
        fm.lm("z ~ x", {"z": data["z"], "x": data["x"].T})


def test_a_dataset():
    xr = pytest.importorskip("xarray")
    z = xr.DataArray(image()["z"], {"y": range(5), "x": range(7)}, name="z")
    data = xr.Dataset({"w": z.x + 1.0, "z": z, "turned": z.T, "gain": 2.0})
    expected = fm.lm("z ~ x + y", image(), weights="x + 1")
    for given in data, z, {"z": z}:
        fit = fm.lm("z ~ x + y", given, weights=z.x + 1)
        assert_allclose(fit.stderr, expected.stderr)
        assert_allclose(fit.fitted.to_xarray(), expected.fitted.unstack())
    assert_allclose(fm.lm("turned ~ x + y", data, weights="w").coef, expected.coef)
    assert fit.augment().shape[0] == 35
    with pytest.raises(fm.DataError, match=r"dimension `y`.*data\[\['w'\]\]"):
        fm.lm("w ~ x", data)
    assert fm.lm("y ~ x", {"x": z.x, "y": np.arange(7) ** 2}).nobs == 7


def test_the_parts_of_a_complex_column():
    source = snapshot({"z": [1 + 2j, None, complex(3, np.nan)], "x": [1, 2, 3]})
    assert source.complex_columns(["x", "z", "a"]) == ("z",)
    assert_allclose(source.column("Re(z)"), [1, np.nan, np.nan])
    assert_allclose(source.column("Im(z)"), [2, np.nan, np.nan])
    assert_allclose(source.column("Im(x)"), 0)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("repeats", [1, 3000])
def test_a_restricted_table_holds_nothing_else(container, repeats):
    columns = {"x": [1.0, 2, 123.456], "id": [2**60 + 1] * 3, "g": ["a", "b", "secret"]}
    columns = {name: cells * repeats for name, cells in (columns | {"h": ["secret"] * 3}).items()}
    data = container(columns)
    data = data.astype({"g": "category"}) if container is pd.DataFrame else data
    table = read_sample(snapshot(data), ["x", "g"], "x < 3").table
    for kept in table, table.restricted(["id"]), table.without_rows():
        assert b"secret" not in pickle.dumps(kept)
        assert np.float64(123.456).tobytes() not in pickle.dumps(kept)
        assert kept.columns["g"].levels == ("a", "b")
    assert table.restricted(["id"]).source.to_pandas().id[0] == 2**60 + 1


def test_the_shortcuts_into_pandas_give_what_its_public_calls_do(monkeypatch):
    frame = line(t=pd.date_range("2020", periods=6, tz="UTC"), c=pd.Categorical(list("aabbcc")))
    for calls in pandas_internals._Public, pandas_internals._choose():
        copy = calls.copy_columns(frame)
        columns = {name: calls.copied_array(copy, j) for j, name in enumerate(calls.labels(frame))}
        assert_frame_equal(pd.DataFrame(columns), frame)
        assert_series_equal(calls.named_series(np.ones(1), ("a",)), pd.Series({"a": 1.0}))
    monkeypatch.setattr(pandas_internals._Shortcuts, "labels", lambda frame: frame._gone)
    assert pandas_internals._choose() is pandas_internals._Public


def test_long_identifiers_are_never_taken_for_their_neighbours():
    first = 2**53
    data = pd.DataFrame({"id": first + np.arange(12) % 4, "x": range(12), "y": np.sin(range(12))})
    with pytest.raises(fm.FormulaError, match="Put it in quotes"):
        fm.lm("y ~ x", data, subset=f"id == {first}")
    with pytest.raises(fm.FormulaError, match="Put it in quotes"):
        fm.lm(f"y ~ x + I(id %in% c({first}, {first + 2}))", data)
    with pytest.raises(fm.DataError, match="16 digits"):
        fm.lasso("y ~ x", data, folds="id")
    assert fm.lm("y ~ x", data.astype({"id": "category"}), subset=f"id == '{first}'").nobs == 3


def test_a_structured_array():
    records = np.array([(1, 2.0), (2, 5.0), (3, 8.0)], [("x", int), ("y", float)])
    assert fm.lm("y ~ x", records).coef.tolist() == pytest.approx([-1, 3])
