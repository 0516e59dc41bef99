import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulamodels as fm
from formulamodels.results import serialisation
from tests.storage.kinds import FUNCTIONS, KINDS, MENTEN, results

VERSION_1 = Path(__file__).parent / "version1"
load = fm.datasets.load
IN_A_NEW_PROCESS = """
import json, sys
import formulamodels as fm
from tests.storage.kinds import KINDS, results

fits = {n: fm.load(f"{sys.argv[1]}/{n}.json", functions=k.functions) for n, k in KINDS.items()}
print(json.dumps({name: results(fit, KINDS[name].data()) for name, fit in fits.items()}))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def test_every_kind_gives_the_same_digits_in_a_new_process(tmp_path):
    expected = {}
    for name, kind in KINDS.items():
        (fit := kind.fit()).save(tmp_path / f"{name}.json")
        expected[name] = results(fit, kind.data())
        assert sum(each is not None for each in expected[name].values()) >= 5
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=VERSION_1.parents[2])
    for name, found in json.loads(output.stdout).items():
        np.testing.assert_equal(found, expected[name], err_msg=name)


@pytest.mark.parametrize("name", KINDS)
def test_files_of_version_1_open_whole(name, path):
    kind, file = KINDS[name], VERSION_1 / f"{name}.json"
    fit = fm.load(file, functions=kind.functions)
    found = results(fit, kind.data())
    for member, then in json.loads(file.with_suffix(".results").read_text()).items():
        if then is not None:
            np.testing.assert_allclose(found[member], then, 1e-6, 1e-12, err_msg=member)
    assert str(fit.summary())
    assert "<table" in fit._repr_html_()
    fit.save(path)
    assert fm.load(path, functions=kind.functions).coef.equals(fit.coef)


@pytest.mark.parametrize("name", KINDS)
def test_members_that_need_rows_work_with_the_data(name, path):
    kind = KINDS[name]
    (fit := kind.fit()).save(path)
    with pytest.raises(fm.FitError, match="`data=`"):
        _ = fm.load(path, functions=kind.functions).residuals
    by_row = {name: value for name, value in kind.options.items() if name == "cov"}
    again = fm.load(path, kind.data(), kind.functions, **by_row)
    assert again.residuals.equals(fit.residuals)
    assert str(again.summary()) == str(fit.summary())


def test_every_record_is_in_a_file_that_later_releases_must_open():
    text = "".join(file.read_text() for file in VERSION_1.glob("*.json"))
    names = {record.name for record in serialisation.RECORDS.values()}
    assert {name for name in names if f'"type": "{name}"' not in text} == set()


@pytest.mark.parametrize("function", [fm.lm, fm.lasso, fm.ridge, fm.nls, fm.nls_by, fm.lme])
def test_the_file_is_strict_json_with_no_row(function, path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 2, (60, 4)), columns=["x", "y", "w", "secret"])
    data = data.assign(g=list("abc") * 20).set_axis([f"patient{i}" for i in range(60)])
    formula, *more = {
        fm.nls: ["y ~ a + b*x"],
        fm.nls_by: ["y ~ a + b*x", "g"],
        fm.lme: ["y ~ x + (1 | g)"],
    }.get(function, ["y ~ x"])
    function(formula, data, *more, weights=data["w"].to_numpy(), subset=data["x"] > 1.1).save(path)
    text, numbers = path.read_text(), set()
    json.loads(text, parse_constant=pytest.fail, parse_float=lambda x: numbers.add(float(x)))
    assert not numbers & {*data["y"], *data["w"], *data["secret"]}
    assert len(numbers & {*data["x"]}) <= 6  # each curve's range
    assert "patient" not in text
    assert "secret" not in text


def test_options_by_row_are_passed_again_with_the_data(path):
    cars = load("cars")
    (fit := fm.lm("dist ~ speed", cars, weights=1 / cars["speed"])).save(path)
    with pytest.raises(fm.ArgumentError, match="`weights` as an array"):
        fm.load(path, cars)
    with pytest.raises(fm.ArgumentError, match="only with `data`"):
        fm.load(path, weights=1 / cars["speed"])
    assert fm.load(path, cars, weights=1 / cars["speed"]).weights.equals(fit.weights)


@pytest.mark.parametrize("name", ["lm", "nls", "lasso", "groups"])
def test_another_table_is_refused(name, path):
    (kind := KINDS[name]).fit().save(path)
    with pytest.raises(fm.DataError, match="not the table"):
        fm.load(path, kind.data().iloc[1:])


def test_the_rows_may_come_in_another_order(path):
    (fit := KINDS["nls_robust"].fit()).save(path)
    again = fm.load(path, load("Puromycin").sample(frac=1, random_state=0))
    assert again.coef.equals(fit.coef)
    np.testing.assert_allclose(again.weights.sort_index(), fit.weights, 1e-6)


def test_a_python_function_must_be_passed_again(path):
    KINDS["nls_python"].fit().save(path)
    with pytest.raises(fm.ArgumentError, match="Python function `saturation`"):
        fm.load(path)
    with pytest.raises(fm.ArgumentError, match="no Python function `other`"):
        fm.load(path, functions=FUNCTIONS | {"other": abs})


def test_a_loaded_fit_can_be_pickled_and_given_another_covariance(path):
    (fit := KINDS["gls_power"].fit()).save(path)
    again = pickle.loads(pickle.dumps(fm.load(path)))
    assert again.with_vcov("plug-in").stderr.equals(fit.with_vcov("plug-in").stderr)
    assert again.update(data=load("cars").head(40)).nobs == 40


def test_a_fit_of_a_dask_frame_is_saved(path):
    dd = pytest.importorskip("dask.dataframe")
    fit = fm.nls(MENTEN, dd.from_pandas(load("Puromycin"), 3))
    fit.save(path)
    new = {"conc": [0.3]}
    assert fm.load(path).predict(new, "prediction").equals(fit.predict(new, "prediction"))


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    path.write_text("old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        KINDS["lm"].fit().save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: text.replace('"nobs": 23', '"nobs": 24'), "has been changed"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, which is newer"),
        (lambda text: text.replace('"version": 1', '"version": true'), "is damaged"),
        (lambda text: "[1, 2]", "not a saved fit"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: "", "is damaged"),
    ],
)
def test_a_bad_file_says_what_is_wrong(change, message, path):
    path.write_text(change((VERSION_1 / "nls.json").read_text()))
    with pytest.raises(fm.DataError, match=message):
        fm.load(path)


def test_the_limit_on_size_holds_both_ways(path, monkeypatch):
    monkeypatch.setattr(serialisation, "MAX_BYTES", 1000)
    with pytest.raises(fm.DataError, match="too large"):
        fm.load(VERSION_1 / "nls.json")
    with pytest.raises(fm.FitError, match="too large"):
        KINDS["nls"].fit().save(path)


def places_in(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def test_no_damage_gives_a_foreign_exception(path):
    """The checksum is made to match, or it would catch every change."""
    rng, files, refused = random.Random(0), sorted(VERSION_1.glob("*.json")), 0
    odd = [None, -1, 1e308, "", "__import__('os')", [], {}, [[]], {"type": "os.system"}, True]
    for _ in range(600):
        document = json.loads(rng.choice(files).read_text())
        content = {"fit": document["fit"], "shared": document["shared"]}
        holder, key = rng.choice(list(places_in(content)))
        holder[key] = rng.choice(odd)
        path.write_text(
            json.dumps(document | content | {"sha256": serialisation._checksum(content)})
        )
        try:
            fm.load(path)
        except fm.Error:
            refused += 1
    assert refused > 100
