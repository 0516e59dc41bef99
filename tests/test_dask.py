"""Fits to a Dask frame equal those in memory, on worker processes and on the default scheduler."""

import os
import pickle
import warnings
from collections import Counter
from decimal import Decimal
from itertools import pairwise

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import formulamodels as fm
from formulamodels.nonlinear import partitioned as nonlinear
from formulamodels.penalised import folds

CUTS = (0, 0, 1, 700, 700, 730, 3000)  # empty, single, large and small partitions
DECAY = "y ~ a*exp(-k*x) + c"


def table(size=3000):
    """Sorted by `x`, with missing values, and a level that only the last rows have."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.uniform(0.1, 5, size)), random.normal(size=size)
    g = random.choice(["b", "C", "d"], size).astype(object)
    g[-40:] = "a"
    y = 8 * np.exp(-0.7 * x) + 2 + 0.2 * z + 0.3 * (g == "d") + random.normal(0, 0.1, size)
    w, k = random.uniform(0.5, 2, size), random.integers(1, 5, size)
    frame = pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "w": w, "k": k, "many": np.arange(size)})
    frame["many"] = "m" + (frame["many"] // 150).astype(str)
    frame.loc[5::50, "y"], frame.loc[7::90, "z"], frame.loc[9::70, "g"] = np.nan, np.nan, None
    frame.loc[700:729, "w"] = 0.0
    return frame


def split(frame, cuts=CUTS):
    parts = [frame.iloc[first:last] for first, last in pairwise(cuts)]
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=frame.iloc[:0])


TABLE = table()
FRAME = split(TABLE)


@pytest.fixture(scope="module")
def workers():
    # Even with no dashboard the scheduler serves its health checks, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def cluster(workers):
    with Client(workers) as client:
        yield client


@pytest.fixture
def passes():
    """Counts the graphs that are computed."""
    graphs = []

    def counting(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=counting):
        yield graphs


def same(ours, theirs, rtol=1e-8):
    if hasattr(ours, "compute"):
        ours = ours.compute()
    if isinstance(theirs, pd.Series | pd.DataFrame):
        assert list(ours.index) == list(theirs.index)
        ours, theirs = (pd.DataFrame(each).select_dtypes("number") for each in (ours, theirs))
        assert list(ours.columns) == list(theirs.columns)
    assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol, atol=1e-11)


def same_fit(ours, theirs):
    same(ours.coef, theirs.coef)
    same(ours.tidy()["std_error"], theirs.tidy()["std_error"])
    same(ours.glance(), theirs.glance())
    same(ours.fitted, theirs.fitted)
    assert ours._row_notes() == theirs._row_notes()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("log(y) ~ x*g + offset(z/10)", {"weights": "w", "contrasts": {"g": "sum"}}),
        ("y ~ 0 + factor(k) + I(x > 2) + many", {"sd": "0.1 + x/max(x)"}),
        ("y ~ poly(x, z, 3) + g", {"subset": 'x > mean(x)/2 & g != "b"'}),
        ("y ~ poly(k, 3) + scale(z) + I(abs(x - mean(x))/sd(x - min(x)))", {}),
        ("y ~ bs(x, knots=c(1, 2)) + ns(z, knots=0) + relevel(g, ref='d')", {}),
        ("y ~ x + I(2*x) + z", {}),
        ("y ~ I(1.7e9 + 3600*x) + z", {}),
        ("y ~ poly(1.7e9 + x, 2)", {}),
        ("y ~ poly(x + 10, 6, raw=TRUE)", {}),
        ("y ~ . - many", {}),
    ],
)
def test_lm_equals_the_fit_in_memory(cluster, formula, options):
    same_fit(fm.lm(formula, FRAME, **options), fm.lm(formula, TABLE, **options))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (fm.ridge, {}),
        (fm.ridge, {"lam": "gcv", "weights": "w", "unpenalized": "z"}),
        (fm.ridge, {"lam": 3.0, "penalize_intercept": True, "standardize": False}),
        (fm.lasso, {"seed": 3, "weights": "w"}),
        (fm.lasso, {"lam": 0.01}),
        (fm.elastic_net, {"lam": "1se", "folds": "k"}),
        (fm.bridge, {"gamma": 1.5, "folds": 4}),
    ],
)
def test_penalised_fits_equal_those_in_memory(cluster, function, options):
    ours, theirs = (function("y ~ poly(x, 3) + z*g", data, **options) for data in (FRAME, TABLE))
    same_fit(ours, theirs)
    same(ours.cv, theirs.cv)
    same(ours.path.to_numpy(), theirs.path.to_numpy())
    same(ours.predict(FRAME), theirs.predict(TABLE))
    assert str(ours.summary()) == str(theirs.summary())


def test_ridge_on_collinear_columns_and_a_nearly_exact_fit():
    for formula in ["y ~ x + I(2*x) + z", "I(x + z + 1e-6*y) ~ x + z"]:
        same_fit(*(fm.ridge(formula, data, 1e-4) for data in (FRAME, TABLE)))


def test_folds_are_the_same_across_shuffles(monkeypatch):
    monkeypatch.setattr(folds, "SHUFFLED_TOGETHER", 256)
    same(*(fm.lasso("y ~ x + z", data, folds=7).cv for data in (FRAME, TABLE)))
    assert np.ptp(np.bincount(folds.random_folds(3000, 7, 0, range(3000)))) == 1


@pytest.mark.parametrize("sample", [200, 10**6])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (DECAY, {}),
        (DECAY, {"start": {"a": 5, "k": 1, "c": 0}, "weights": "w", "bounds": {"k": (0.75, 2)}}),
        ("y ~ a[g]*exp(-k*(x - mean(x))) + c + b*z", {"fixed": {"c": 2}, "sd": 0.1}),
        ('log(y) ~ a + b*log(x + c) + d*(g == "a")', {"subset": "z < 1"}),
    ],
)
def test_nls_equals_the_fit_in_memory(cluster, monkeypatch, formula, options, sample):
    monkeypatch.setattr(nonlinear, "SAMPLE_ROWS", sample)
    same_fit(fm.nls(formula, FRAME, **options), fm.nls(formula, TABLE, **options))


def test_all_rows_settle_what_the_sample_cannot(monkeypatch):
    monkeypatch.setattr(nonlinear, "SAMPLE_ROWS", 100)
    rare = TABLE.assign(u=(TABLE.index == 1501) * 1.0, v=(TABLE.index == 1601) * 1.0)
    same_fit(*(fm.nls(f"{DECAY} + d*u*z*v + d*u", data) for data in (split(rare), rare)))


def test_nls_says_why_it_fails(monkeypatch):
    monkeypatch.setattr(nonlinear, "SAMPLE_ROWS", 300)
    with pytest.raises(fm.IdentifiabilityError, match="On a sample of") as caught:
        fm.nls("y ~ a*exp(c - k*x)", FRAME)
    assert set(caught.value.parameters) == {"a", "c"}
    holed = TABLE.assign(u=np.where(TABLE.index == 1501, TABLE.x, TABLE.x + 1))
    with pytest.raises(fm.Error, match="row 1501"):
        fm.nls("y ~ a*exp(-k*x) + c*log(u - x + 0*k) + d", split(holed), fixed={"d": 2})
    with pytest.raises(fm.DataError, match=r"estimating `c`.*jump"):
        fm.nls("y ~ ifelse(x < c, a, b)", FRAME)


@pytest.mark.parametrize(
    ("by", "options"),
    [
        ("g", {"subset": "x < 4.9 | z > mean(z)"}),
        (["k", "g"], {"weights": "w", "start": {"a": 8, "rate": 1}}),
        ("k", {"correlation": fm.cor_ar1(), "weights": fm.var_exp("z")}),
    ],
)
@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_nls_by_equals_the_fits_in_memory(cluster, by, options):
    formula = "y ~ a*exp(-rate*x) + 2"
    ours, theirs = (fm.nls_by(formula, data, by, **options) for data in (FRAME, TABLE))
    for member in (lambda f: f.coef, lambda f: f.stderr, lambda f: f.glance()):
        same(member(ours), member(theirs))
    assert list(ours) == list(theirs)
    key = list(theirs)[-1]
    same(ours[key].residuals, theirs[key].residuals, 1e-6)
    if "correlation" not in options:
        same(ours.predict(), theirs.predict())
        same(ours.residuals, theirs.residuals, 1e-6)
        same(ours.confint(), theirs.confint(), 1e-4)
        same(ours.effective_dose(), theirs.effective_dose(), 1e-6)
        same(ours.predict(FRAME), theirs.predict(TABLE))
    same(theirs.predict(FRAME, "confidence"), theirs.predict(TABLE, "confidence"))


def test_a_group_that_fails_costs_the_others_nothing():
    lonely = TABLE.assign(k=np.where(TABLE.index == 10, 9, TABLE.k))
    with pytest.warns(fm.FitWarning, match="1 of 5 groups"):
        fits = fm.nls_by("y ~ a*exp(-b*x) + c", split(lonely), "k")
    assert list(fits.failures) == [9]
    assert fits.coef.notna().all(axis=1).tolist() == [True] * 4 + [False]
    with pytest.raises(fm.DataError, match="`plot` of all groups"):
        fits.plot()


@pytest.mark.parametrize("fit", [lambda d: fm.lm("y ~ x + g", d), lambda d: fm.nls(DECAY, d)])
def test_a_worker_that_dies_changes_nothing(cluster, tmp_path, fit):
    count, fuse = tmp_path / "reads", tmp_path / "fuse"
    fuse.touch()

    def read(part):
        with count.open("a") as file:
            file.write(".")
        if count.stat().st_size > len(CUTS) + 2:  # in the second pass, with results held
            try:
                fuse.unlink()
            except FileNotFoundError:
                return part
            os._exit(1)
        return part

    survivor = fit(FRAME.map_partitions(read, meta=FRAME._meta))
    assert not fuse.exists()
    cluster.wait_for_workers(2, timeout=30)
    assert survivor.coef.equals(fit(FRAME).coef)
    same(survivor.coef, fit(TABLE).coef)


@pytest.mark.parametrize("scheduler", ["cluster", "passes"])
def test_parquet_files_with_their_own_categories(request, scheduler, tmp_path):
    request.getfixturevalue(scheduler)
    for number, rows in enumerate(np.array_split(np.arange(len(TABLE)), 5)):
        TABLE.iloc[rows].astype({"g": "category"}).to_parquet(tmp_path / f"{number}.parquet")
    frame = dd.read_parquet(tmp_path)
    whole = frame.compute()
    same_fit(fm.lm("y ~ x + g", frame), fm.lm("y ~ x + g", whole))
    same_fit(fm.lasso("y ~ x + g", frame), fm.lasso("y ~ x + g", whole))
    same_fit(*(fm.nls("y ~ a[g]*exp(-b*x) + 2", data) for data in (frame, whole)))
    same(*(fm.nls_by("y ~ a*exp(-b*x) + 2", data, "g").coef for data in (frame, whole)))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 200), max_size=12))
def test_the_partitions_do_not_matter(cuts):
    small = table(200)
    frame = split(small, [0, *sorted(cuts), 200])
    same_fit(*(fm.wls("y ~ poly(x, 4) + g*z", data, "1/x") for data in (frame, small)))


def test_a_level_whose_rows_are_all_missing_is_dropped():
    gappy = TABLE.assign(y=TABLE.y.where(TABLE.g != "a"))
    same_fit(fm.lm("y ~ g", split(gappy)), fm.lm("y ~ g", gappy))


def test_spaces_are_judged_on_the_whole_table():
    spaced = TABLE.assign(g=np.where(TABLE.index < 700, "u ", np.where(TABLE.z > 0, "u", "v")))
    same_fit(fm.lm("y ~ factor(g)", split(spaced)), fm.lm("y ~ factor(g)", spaced))


def test_dask_series_serve_as_options():
    ours = fm.lasso("y ~ .", FRAME, weights=FRAME.w, subset=FRAME.x > 1, folds=FRAME.k)
    same_fit(ours, fm.lasso("y ~ .", TABLE, weights=TABLE.w, subset=TABLE.x > 1, folds=TABLE.k))


@pytest.mark.parametrize(
    ("fit", "most"),
    [
        (lambda: fm.lm("y ~ x + log(w + 1)", FRAME, weights="w"), 1),
        (lambda: fm.lm("y ~ poly(x, 3) + g", FRAME), 2),
        (lambda: fm.ridge("y ~ x + z", FRAME), 2),
        (lambda: fm.lasso("y ~ x + z", FRAME, 0.1), 1),
        (lambda: fm.lasso("y ~ x + g", FRAME), 3),
        (lambda: fm.nls(DECAY, FRAME), 2),
    ],
)
def test_passes_are_few_and_results_are_lazy(passes, fit, most):
    result = fit()
    assert len(passes) == most
    lazy = [result.fitted, result.residuals, result.predict(), result.predict(FRAME)]
    assert all(isinstance(each, dd.Series) for each in lazy)
    assert "y ~" in repr(result) + str(result.summary()) + result._repr_html_()
    assert len(passes) == most


def test_only_the_columns_in_use_are_read():
    read = Counter()

    def part(number, columns=None):
        read.update(columns or TABLE.columns)
        return TABLE.iloc[1000 * number : 1000 * (number + 1)][list(columns or TABLE.columns)]

    frame = dd.from_map(part, range(3), meta=TABLE.iloc[:0])
    fit = fm.lm("y ~ x + g", frame, weights="w")
    assert read == {"g": 6, "y": 3, "x": 3, "w": 3}
    read.clear()
    fit.predict(frame).compute()
    assert read == {"g": 3, "x": 3}


MEMBERS = {
    "residuals": lambda fit: fit.residuals,
    "weights": lambda fit: fit.weights,
    "vcov": lambda fit: fit.vcov,
    "wald": lambda fit: fit.confint(method="wald"),
    "own rows": lambda fit: fit.predict(None, "prediction", 0.9),
    "new rows": lambda fit: fit.predict(TABLE[:9], "confidence", back_transform="median"),
    "Dask rows": lambda fit: fit.predict(FRAME, "prediction", sd="w + 1"),
    "derive": lambda fit: fit.derive(f"2*`{fit.coef.index[1]}`"),
    "test": lambda fit: fit.test(f"`{fit.coef.index[1]}` = 1").statistic,
    "HC1": lambda fit: fit.with_vcov("HC1").vcov,
    "HC3": lambda fit: fit.with_vcov("HC3").confint(),
    "update": lambda fit: fit.update(subset="z > 0").coef,
    "pickle": lambda fit: pickle.loads(pickle.dumps(fit)).predict(TABLE[:9]),
    "nested": lambda fit: fm.anova(fm.wls("log(y) ~ 1 + offset(0*z)", TABLE, "1/x"), fit),
}


@pytest.fixture(scope="module", params=["log(y) ~ x + z", "log(y) ~ a*exp(-b*x) + c*z"])
def pair(request):
    function = fm.nls if "exp" in request.param else fm.lm
    return [function(request.param, d, weights="1/x") for d in (dd.from_pandas(TABLE, 4), TABLE)]


@pytest.mark.parametrize("member", MEMBERS)
def test_members_equal_those_in_memory(pair, member):
    ours, theirs = map(MEMBERS[member], pair)
    same(ours, theirs.compute() if hasattr(theirs, "compute") else theirs)


NEED_ALL_ROWS = {
    "augment",
    "bootstrap",
    "check",
    "curvature",
    "cv_error",
    "diagnostics",
    "lack_of_fit",
}


@pytest.mark.parametrize("function", [fm.lm, fm.nls, fm.ridge, fm.lasso])
def test_every_member_is_right_or_refuses(function):
    formula = DECAY if function is fm.nls else "y ~ x + g"
    # Here ridge's error is flat to 1e-9 around its minimum, so rounding decides the best lambda's
    # eighth digit. The searched lambda is compared above, on a model that the penalty matters to.
    options = {"lam": [0.01, 0.1, 1, 10]} if function is fm.ridge else {}
    fits = [function(formula, data, weights="w", **options) for data in (FRAME, TABLE)]
    for name in {name for name in dir(fits[1]) if name[0] != "_"} - {"iterations", "summary"}:
        member = getattr(type(fits[1]), name, None)
        with_arguments = "derive test inverse_predict effective_dose means pairwise test_error add1"
        if name in (*with_arguments.split(), "equation", "plot", "save"):
            continue  # they take arguments or give no numbers, and have tests of their own
        try:
            ours, theirs = (
                getattr(f, name)() if callable(member) else getattr(f, name) for f in fits
            )
        except fm.DataError as error:
            refusal = str(error)
        else:
            refusal = None
            if isinstance(theirs, type(fits[1])):
                same(ours.coef, theirs.coef)
            elif isinstance(theirs, float | pd.Series | pd.DataFrame):
                index = theirs.index if name == "path" else None  # of lambdas, equal to rounding
                same(ours if index is None else ours.set_axis(index), theirs)
            else:
                assert ours == theirs
        assert refusal is None or f"On a Dask frame, `{name}`" in refusal
        assert refusal is None or name in NEED_ALL_ROWS


def test_columns_of_other_types():
    size = 25_000
    x = np.random.default_rng(1).normal(size=size).round(6)
    odd = pd.DataFrame({"y": np.sin(x), "k": np.arange(size) % 3, "flag": x > 1, 7: x**2})
    odd["x"] = pd.Series([Decimal(f"{v:f}") for v in x], dtype=pd.ArrowDtype(pa.decimal128(9, 6)))
    odd["n"] = pd.array(np.where(odd.k == 0, None, np.arange(size) % 11), dtype="Int32")
    odd["id"] = np.arange(size).astype(str)
    frame = dd.from_pandas(odd, 2)
    same_fit(*(fm.lm('y ~ x + n + flag + `7` + I(x*(k == "2"))', data) for data in (frame, odd)))
    with pytest.raises(fm.DataError, match="`id` has over 10,000 levels"):
        fm.lm("y ~ id", frame)


def test_penalised_plots_need_no_rows():
    assert fm.lasso("y ~ x + z", FRAME).plot(which="cv").get_ylabel() == "Mean squared error"


def test_analyses_of_variance():
    ours, theirs = (fm.lm("y ~ x*g + z", data) for data in (FRAME, TABLE))
    for kind in (1, 2, 3):
        same(fm.anova(ours, type=kind), fm.anova(theirs, type=kind))
    same(ours.vif(), theirs.vif())
    same(*(fm.anova(fit.update(". ~ . - x:g"), fit, test="LR") for fit in (ours, theirs)))
    for change, word in [({"formula": ". ~ . - z"}, "rows"), ({"weights": "k"}, "weights")]:
        with pytest.raises(fm.DataError, match=f"different {word}"):
            fm.anova(ours.update(**change), ours)


@pytest.mark.parametrize(
    "name", ["augment", "bootstrap", "curvature", "diagnostics", "lack_of_fit", "plot"]
)
def test_members_that_need_the_rows_refuse_by_name(pair, passes, name):
    with pytest.raises(fm.DataError, match=f"On a Dask frame, `{name}` is not available"):
        getattr(pair[0], name)()
    assert not passes


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("loss", lambda: fm.lm("y ~ x", FRAME, loss="huber")),
        ("correlation", lambda: fm.nls(DECAY, FRAME, correlation=fm.cor_ar1())),
        ("weights` as a variance model", lambda: fm.nls(DECAY, FRAME, weights=fm.var_power())),
        ("weights` as an array", lambda: fm.lm("y ~ x", FRAME, weights=TABLE.w)),
        ("folds` as an array", lambda: fm.lasso("y ~ x", FRAME, folds=TABLE.k)),
        ("median", lambda: fm.lm("y ~ I(x - median(x))", FRAME)),
        ("bs", lambda: fm.lm("y ~ bs(x, df=5)", FRAME)),
        ("gls", lambda: fm.gls("y ~ x", FRAME)),
        ("boxcox", lambda: fm.boxcox("y ~ x", FRAME)),
        ("select_degree", lambda: fm.select_degree("y ~ x", FRAME)),
        ("model_matrix", lambda: fm.model_matrix("y ~ x", FRAME)),
    ],
)
def test_options_that_need_the_rows_are_refused_by_name(passes, name, call):
    with pytest.raises(fm.DataError, match=f"On a Dask frame, `{name}"):
        call()
    assert not passes


def test_a_power_of_the_response_is_undone():
    same(*(fm.lm("1/y ~ x", data).predict(back_transform="median") for data in (FRAME, TABLE)))


def test_other_refusals():
    fit = fm.nls("log(y) ~ a + b*x^c", FRAME)
    for call, words in [
        (lambda: fit.predict(TABLE, back_transform="mean"), "back_transform"),
        (lambda: fit.predict(FRAME[["z"]]), "no column `x`"),
        (lambda: fm.lm("y ~ x", {"y": FRAME.y, "x": FRAME.x}), "`y` is a Dask collection"),
        (lambda: fm.ridge("y ~ x", FRAME, subset="many == 'm0' & x == min(x)"), "two rows"),
        (lambda: fm.lm("y ~ x", FRAME.x), "not a Dask Series"),
        (lambda: fm.lm("y ~ x", FRAME, subset="x < 0"), "no rows left"),
        (lambda: fm.nls(DECAY, FRAME, subset="x < 0"), "no rows left"),
        (lambda: fm.lm("y ~ x", FRAME, subset='g != "D"'), "never 'D'"),
        (lambda: fm.lm("y ~ log(x - 1)", FRAME), r"`log\(x - 1\)` is undefined"),
        (lambda: fm.lm("y ~ x", FRAME, weights="z"), "zero or positive"),
        (lambda: fm.lm("y ~ poly(k, 4)", FRAME), "which has 4"),
    ]:
        with pytest.raises(fm.DataError, match=words):
            call()


def test_a_beaten_start_is_reported_as_the_samples():
    t = np.linspace(0, 10, 400)
    wave = split(
        pd.DataFrame({"t": t, "y": 2 * np.sin(3.7 * t) + np.cos(91 * t) / 9}), (0, 99, 400)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fm.nls("y ~ a*sin(w*t)", wave, {"a": 1, "w": 1})
    assert fit.coef["w"] == pytest.approx(3.7, 1e-3)
    assert [str(each.message)[:23] for each in caught] == ["On a sample of 400 rows"]


def out_of_alignment(values):
    moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    moved[:] = values
    return moved


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype)


def strided(values):
    return values.repeat(2)[::2]


@pytest.mark.parametrize("layout", [out_of_alignment, read_only, strided])
@pytest.mark.parametrize(
    ("function", "formula"),
    [(fm.lm, "y ~ bs(x, knots=2) + z"), (fm.lasso, "y ~ x + z"), (fm.nls, DECAY)],
)
def test_columns_may_lie_in_memory_as_a_message_left_them(layout, function, formula):
    rows = TABLE[["x", "y", "z", "w"]].dropna()
    part = pd.DataFrame({name: layout(rows[name].to_numpy()) for name in rows}, copy=False)
    frame = dd.from_map(lambda _: part, [0], meta=part.iloc[:0])
    ours, theirs = (function(formula, data, weights="w") for data in (frame, part))
    same(ours.coef, theirs.coef)
    same(ours.fitted, theirs.fitted)


def test_profile_intervals_equal_those_in_memory(cluster):
    ours, theirs = (fm.nls(DECAY, data, bounds={"c": (2.05, None)}) for data in (FRAME, TABLE))
    same(ours.confint(), theirs.confint())


def test_a_subset_holds_where_one_true_side_decides():
    subset = "z > mean(z) | x > mean(x) & g != 'b'"
    same_fit(*(fm.lm("y ~ x", data, subset=subset) for data in (FRAME, TABLE)))


def test_results_may_arrive_read_only():
    def over_a_network(graph, keys, **options):
        loose = []
        message = cloudpickle.dumps(dask.get(graph, keys), 5, loose.append)
        return pickle.loads(message, buffers=[bytes(buffer.raw()) for buffer in loose])

    formula = "y ~ x + I(x + z/1e6) + z"
    with dask.config.set(scheduler=over_a_network):
        same(*(fm.ridge(formula, data, 1e-4).coef for data in (FRAME, TABLE)))


def test_a_series_that_cannot_be_matched_to_the_rows_is_refused():
    frame = FRAME.reset_index(drop=True)
    with pytest.raises(fm.DataError, match="does not come from this very frame"):
        fm.lm("y ~ x", frame.persist(scheduler="sync"), weights=frame.w)
    indexed = dd.from_pandas(TABLE, 4)
    fit = fm.lm("y ~ x", indexed.repartition(npartitions=2), weights=indexed.w)
    same(fit.coef, fm.lm("y ~ x", TABLE, weights="w").coef)
