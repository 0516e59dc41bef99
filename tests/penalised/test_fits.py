"""Ridge, lasso, elastic net and bridge through the public interface."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from threadpoolctl import threadpool_info, threadpool_limits

import formulamodels as fm
from formulamodels.penalised import api
from tests.support import line, reference, shared

R = reference("penalised")
CARS, LONGLEY = fm.datasets.load("mtcars"), fm.datasets.load("longley")
X, Y = CARS.drop(columns="mpg").to_numpy(float), CARS["mpg"].to_numpy()
FOLDS = np.arange(32) % 4
METHODS = {
    "ridge": fm.ridge,
    "lasso": fm.lasso,
    "elastic_net": fm.elastic_net,
    "concave": partial(fm.bridge, gamma=0.5),
    "convex": partial(fm.bridge, gamma=1.5),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def wide():
    i, j = np.ogrid[1:21, 1:121]
    x = np.sin(i * i * j + j * j) + np.cos(i)
    return pd.DataFrame(x).add_prefix("x").assign(y=2 * x[:, 0] - x[:, 1] + np.cos(7 * i[:, 0]))


def both(peer):
    return [peer.intercept_, *peer.coef_]


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("plain", "mpg ~ .", {}),
        ("weighted", "mpg ~ .", {"weights": "carb"}),
        ("unscaled", "mpg ~ .", {"standardize": False}),
        ("no_intercept", "mpg ~ . - 1", {}),
        ("small_folds", "mpg ~ .", {"folds": np.arange(32) % 16}),
        ("terms", "mpg ~ factor(cyl) * wt + poly(hp, 2)", {}),
        ("wide", "y ~ .", {"data": wide(), "folds": FOLDS[:20]}),
    ],
)
def test_lasso_agrees_with_glmnet(case, formula, options):
    fit, expected = fm.lasso(formula, **{"data": CARS, "folds": FOLDS, **options}), R[case]
    path = np.array(expected["path"])[:, int(case == "no_intercept") :]
    assert_allclose(fit.path.iloc[R["shown"]], path, rtol=1e-6, atol=1e-8)
    assert_array_equal(fit.path.iloc[R["shown"][1:]] == 0, path[1:] == 0)
    for column in ["lam", "error", "std_error"]:
        assert_allclose(fit.cv[column][R["shown"]], expected[column], rtol=1e-6)
    assert_allclose([fit.lam, fit.update(lam="1se").lam], [expected["min"], expected["one_se"]])
    assert_allclose(fit.path.loc[fit.lam], fit.coef, rtol=1e-12)
    assert_allclose(fit.update(lam=fit.lam).coef, fit.coef, rtol=1e-9)
    assert fit.edf == np.count_nonzero(fit.coef)


def test_elastic_net_and_exempt_terms_agree_with_glmnet():
    fit = fm.elastic_net("mpg ~ .", CARS.assign(mpg=Y / Y.std()), alpha=0.3)
    assert_allclose(fit.path.index[R["shown"]], R["net"]["lam"])
    assert_allclose(fit.path.iloc[R["shown"]], R["net"]["path"], rtol=1e-6, atol=1e-10)
    assert_allclose(fm.lasso("mpg ~ .", CARS, 0.5, unpenalized=["qsec"]).coef, R["free"], 1e-6)


def test_ridge_agrees_with_mass():
    for lam, coef in zip(R["ridge"]["lam"], R["ridge"]["coef"], strict=True):
        assert_allclose(fm.ridge("Employed ~ .", LONGLEY, lam).coef, coef, rtol=1e-8)
    # MASS puts k - 2 in the place of k.
    assert_allclose(fm.ridge("Employed ~ .", LONGLEY, "hkb").lam, R["ridge"]["hkb"] * 6 / 4)


@pytest.mark.parametrize("data", [CARS.rename(columns={"mpg": "y"}), wide()], ids=["tall", "wide"])
def test_agreement_with_scikit_learn(data):
    x, y, tight = data.drop(columns="y"), data["y"], {"tol": 1e-14, "max_iter": 10**6}
    for method, peer in [
        (fm.ridge, linear_model.Ridge(0.1)),
        (fm.lasso, linear_model.Lasso(0.1, **tight)),
        (fm.elastic_net, linear_model.ElasticNet(0.1, **tight)),
        (partial(fm.elastic_net, alpha=0.02), linear_model.ElasticNet(0.1, l1_ratio=0.02, **tight)),
    ]:
        fit = method("y ~ .", data, 0.1, standardize=False)
        assert_allclose(fit.coef, both(peer.fit(x, y)), rtol=1e-6, atol=1e-9)
    lams = [0.1, 1, 10, 100]
    fit, peer = fm.ridge("y ~ .", data, lams, standardize=False), linear_model.RidgeCV(lams)
    assert fit.lam == peer.fit(x, y).alpha_
    assert_allclose(fit.cv["error"].min(), -peer.best_score_, rtol=1e-7)


@pytest.mark.parametrize("data", [CARS.rename(columns={"mpg": "y"}), wide()], ids=["tall", "wide"])
def test_bridge_contains_lasso_and_ridge(data):
    ridge = fm.ridge("y ~ .", data, 0.2 * len(data))
    for fit, expected in [
        (fm.bridge("y ~ .", data, 1, 0.2), fm.lasso("y ~ .", data, 0.1)),
        (fm.bridge("y ~ .", data, 2, 0.2), ridge),
        (fm.elastic_net("y ~ .", data, 0.2, alpha=0), ridge),
    ]:
        assert_allclose([*fit.coef, fit.edf], [*expected.coef, expected.edf], rtol=1e-7, atol=1e-10)
    near = fm.bridge("y ~ .", data, 1 - 1e-7, 0.2)
    assert_allclose(near.coef, fm.lasso("y ~ .", data, 0.1).coef, atol=1e-4)


def test_concave_bridge_does_not_depend_on_the_order_of_columns():
    fit = fm.bridge("mpg ~ .", CARS, 0.5)
    assert_allclose(fit.update(data=CARS.iloc[:, ::-1]).path[fit.coef.index], fit.path, atol=1e-7)
    assert_allclose(fit.update(lam=fit.lam).coef, fit.coef, atol=1e-9)


@pytest.mark.parametrize("method", [fm.elastic_net, METHODS["convex"]])
def test_edf_is_the_sensitivity_of_the_fit_to_the_response(method):
    fit = method("mpg ~ .", CARS, lam=0.5)
    moved = [fit.update(data=CARS.assign(mpg=Y + 1e-4 * e)).fitted @ e for e in np.eye(32)]
    assert_allclose(fit.edf, (moved - fit.fitted).sum() / 1e-4, rtol=1e-4)


def test_textbook_ridge():
    fit = fm.ridge("mpg ~ .", CARS, 3, standardize=False, penalize_intercept=True)
    x = np.column_stack([np.ones(32), X])
    inverse = np.linalg.inv(x.T @ x + 3 * np.eye(11))
    beta, (rss,), *_ = np.linalg.lstsq(x, Y, rcond=None)
    vcov, bias = rss / 21 * inverse @ x.T @ x @ inverse, -3 * inverse @ beta
    assert_allclose(fit.coef, inverse @ x.T @ Y, rtol=1e-8)
    assert_allclose(fit.vcov, vcov, rtol=1e-7)
    assert_allclose(fit.tidy()["std_error"], np.sqrt(np.diag(vcov)), rtol=1e-8)
    assert_allclose(fit.bias(), bias, rtol=1e-8)
    assert_allclose(fit.mse(), np.trace(vcov) + bias @ bias, rtol=1e-8)
    assert_allclose(fit.edf, np.trace(x @ inverse @ x.T))


@pytest.mark.parametrize("data", [wide().iloc[:, -7:], wide()], ids=["tall", "wide"])
def test_simulation_confirms_the_bias_and_variance_of_ridge(data):
    rng, weights, draws = np.random.default_rng(0), np.linspace(1, 9, 20), 20_000
    data = data.assign(constant=2.0)
    fit = fm.ridge("y ~ .", data, 5, weights=weights, unpenalized="x119")
    # The estimate is linear in the response, so twenty fits give it for every draw.
    linear_map = np.array([fit.update(data=data.assign(y=e)).coef for e in np.eye(20)])
    beta = rng.normal(size=len(fit.coef))
    mean = beta[0] + data.drop(columns="y").to_numpy() @ beta[1:]
    errors = (mean + fit.sigma * rng.normal(size=(draws, 20)) / weights**0.5) @ linear_map - beta
    assert_allclose(fit.bias(beta), mean @ linear_map - beta, atol=1e-10)
    assert (abs(errors.mean(axis=0) - fit.bias(beta)) <= 4 * fit.stderr / draws**0.5 + 1e-9).all()
    assert_allclose(errors.std(axis=0), fit.stderr, rtol=4 / (2 * draws) ** 0.5, atol=1e-9)
    assert_allclose((errors**2).sum(axis=1).mean(), fit.mse(beta, fit.sigma), rtol=0.02)
    assert_allclose(fit.vcov, fit.sigma**2 * linear_map.T / weights @ linear_map, atol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - 1"])
@pytest.mark.parametrize("rows", [range(20), [*range(20), 3]], ids=["distinct", "repeated"])
def test_leave_one_out_equals_refits_on_wide_data(formula, rows):
    data = wide().iloc[rows].reset_index(drop=True)
    fit = fm.ridge(formula, data, [2.0], standardize=False)
    errors = [fit.update(data=data.drop(i), lam=2).predict(data)[i] for i in data.index] - data["y"]
    assert_allclose(fit.cv["error"], np.mean(errors**2), rtol=1e-9)


def test_gcv_counts_the_intercept_and_is_at_its_minimum():
    fit = fm.ridge("mpg ~ .", CARS, "gcv")
    around = [fit.update(lam=fit.lam * factor) for factor in (0.9999, 1, 1.0001)]
    scores = [32 * each.rss / (32 - each.edf) ** 2 for each in around]
    assert np.argmin(scores) == 1
    assert_allclose(fit.cv["error"].min(), scores[1], rtol=1e-9)


def test_the_range_of_lambda_comes_from_the_data():
    fit = fm.ridge("y ~ x", line(), standardize=False)
    assert_allclose(fit.update(data=line(x=line()["x"] / 1000)).fitted, fit.fitted, rtol=1e-9)
    assert_allclose(fit.update(data=line(x=line()["x"] + 1.7e9)).lam, fit.lam, rtol=1e-6)
    precise = line(y=2 * line()["x"] + 1e-2 * np.array([1, -1, -1, 1, 1, -1]))
    assert fit.update(data=precise, lam="gcv").at_edge is None


@each_method
def test_a_minimum_at_an_edge_is_reported(method):
    exact = method("y ~ x", line(y=2 * line()["x"]))
    useless = method("y ~ x", line(y=[1, -1, 0.1, 0, -1, 1]))
    assert (exact.at_edge, useless.at_edge) == ("lower", "upper")
    assert "lower edge" in exact.summary()
    assert "upper edge" in useless.summary()
    assert "edge" not in method("mpg ~ .", CARS).summary()


def test_leukaemia_samples_are_all_classified():
    train, test = shared("textbook/golub_train.csv"), shared("textbook/golub_test.csv")
    assert_array_equal(fm.ridge("aml ~ .", train, 0.05).predict(test) > 0.5, test["aml"] == 1)


def test_on_wheat_protein_ridge_predicts_worse_than_least_squares():
    train, test = shared("textbook/fearn_calibration.csv"), shared("textbook/fearn_test.csv")
    x, new = train.drop(columns="y"), test.drop(columns="y")
    x, new = x / x.std(ddof=0), new / x.std(ddof=0)
    errors = []
    for lam, peer in [
        (0, linear_model.LinearRegression()),
        ("loocv", linear_model.RidgeCV(np.geomspace(1e-3, 1e-1, 2000))),
    ]:
        predicted = fm.ridge("y ~ .", train, lam).predict(test)
        assert_allclose(predicted, peer.fit(x, train["y"]).predict(new), rtol=1e-4)
        errors.append(np.mean((predicted - test["y"]) ** 2))
    assert errors[0] < errors[1]


def test_sigma_and_hkb_where_least_squares_leaves_no_residuals():
    data, tiny = wide(), 1e-5
    x = data.drop(columns="y").pipe(lambda x: (x - x.mean()) / x.std(ddof=0)).to_numpy()
    fit = fm.ridge("y ~ .", data, tiny)
    left = tiny * np.linalg.solve(x @ x.T + tiny * np.eye(20), np.eye(20) - 1 / 20)  # I - H
    variance = fit.rss / np.trace(left @ left)
    length = np.sum((fit.coef[1:] * data.drop(columns="y").std(ddof=0)) ** 2)
    assert_allclose(fit.sigma**2, variance, rtol=1e-4)
    assert_allclose(fit.update(lam="hkb").lam, 120 * variance / length, rtol=1e-4)


@each_method
def test_constant_and_duplicate_columns(method):
    fit = method("mpg ~ wt + hp", CARS)
    constant = fit.update(". ~ . + k", data=CARS.assign(k=0.1))
    assert_allclose(constant.coef, [*fit.coef, 0], rtol=1e-8)
    twice = fit.update(". ~ . + copy", data=CARS.assign(copy=CARS["wt"]), lam=0.5)
    sparse = method in (fm.lasso, METHODS["concave"])
    assert_allclose(twice.coef["copy"], 0 if sparse else twice.coef["wt"], rtol=1e-8)
    assert_array_equal(method("y ~ x", line(y=3.0)).coef, [3, 0])
    assert_allclose(method("y ~ x", line(x=3.0)).coef, [line()["y"].mean(), 0])


@each_method
def test_units_weights_and_missing_rows(method):
    fit = method("mpg ~ wt + hp + qsec", CARS, lam=0.3, weights="carb")
    assert_allclose(fit.update(weights="1000 * carb").coef, fit.coef, rtol=1e-8)
    assert_allclose(
        fit.update(data=CARS.assign(hp=1e9 + CARS["hp"] * 1e3)).fitted, fit.fitted, 1e-8
    )
    first = np.arange(32) == 0
    expected = fit.update(data=CARS[1:])
    for other in [
        fit.update(weights=CARS["carb"] * ~first),
        fit.update(subset=~first),
        fit.update(data=CARS.assign(wt=CARS["wt"].mask(first))),
    ]:
        assert_allclose(other.coef, expected.coef, rtol=1e-8)
        assert_allclose(other.cv, expected.cv, rtol=1e-6)
    assert "1 observation deleted" in other.summary()


@each_method
def test_exempt_terms_get_least_squares_under_a_heavy_penalty(method):
    formula = "mpg ~ factor(cyl) + poly(hp, 2) + wt + offset(qsec)"
    fit = method(formula, CARS, lam=1e14, unpenalized=["cyl", "poly(hp,2)"])
    assert_allclose(fit.fitted, fm.lm(formula + " - wt", CARS).fitted, rtol=1e-9)
    ours, plain = fit.update(lam=0), fm.lm(formula, CARS)
    assert_allclose(ours.coef, plain.coef, rtol=1e-9)
    assert_allclose([ours.r2, ours.adj_r2, ours.sigma], [plain.r2, plain.adj_r2, plain.sigma])


@each_method
def test_results(method):
    fit = method("mpg ~ poly(wt, 2) + hp", CARS)
    path, cv = fit.path, fit.cv
    path.iloc[:] = cv.iloc[:] = 0
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.path.loc[fit.lam], fit.coef)
    assert_allclose(copy.predict(CARS[:3]), fit.fitted[:3])
    value = fit.equation().rhs.subs(CARS[["wt", "hp"]].iloc[0].to_dict())
    assert_allclose(float(value), fit.fitted.iloc[0])
    assert list(fit.tidy()) == ["term", "estimate", "std_error", "statistic", "p_value"]
    assert fit.glance()["lam"][0] == fit.lam
    assert "Minimises RSS" in fit.summary()
    assert "Pr(" not in fit.summary()


def test_predictions_transform_back():
    fit = fm.lasso("log(mpg) ~ wt + hp", CARS)
    median, smearing = np.exp(fit.fitted), np.exp(fit.residuals).mean()
    assert_allclose(fit.predict(CARS, back_transform="median"), median)
    assert_allclose(fit.predict(CARS, back_transform="mean"), median * smearing)


def test_a_wide_table_of_mixed_columns_reads_as_its_columns_do_one_by_one():
    data = wide().assign(g=pd.Categorical(list("ab") * 10), count=range(20))
    data = data.astype({"x3": "Float64", "x4": "float32"})
    data.loc[2, "x7"] = np.nan
    fit = fm.ridge("y ~ .", data, 1)
    assert fit.nobs == 19
    assert fit.coef.equals(fit.update(data=dict(data.items())).coef)
    assert_allclose(fit.predict(data.iloc[:, ::-1]), fit.fitted)
    with pytest.raises(fm.DataError, match="`x9` is infinite"):
        fit.update(data=data.assign(x9=np.inf))
    with pytest.raises(fm.DataError, match="no column `x9`"):
        fit.predict(data.drop(columns="x9"))


def test_folds():
    fit = fm.lasso("mpg ~ wt + hp", CARS, folds=FOLDS)
    letters = pd.Series(np.array(list("abcd"))[FOLDS], CARS.index)
    assert_allclose(fit.update(folds=letters[::-1]).cv, fit.cv)
    assert_allclose(fit.update(data=CARS.assign(part=letters), folds="part").cv, fit.cv)
    assert_allclose(fit.update(lam=fit.cv["lam"][40:50]).cv, fit.cv[40:50])
    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(lambda seed: fit.update(folds=5, seed=seed).cv, [1, 1, 2])
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (fm.ridge, {"lam": "cv"}, "'loocv', 'gcv', 'hkb'"),
        (fm.lasso, {"lam": -1}, "zero or more"),
        (fm.lasso, {"lam": np.nan}, "zero or more"),
        (fm.lasso, {"lam": []}, "list of such"),
        (fm.lasso, {"folds": 1}, "from 2"),
        (fm.lasso, {"folds": 33}, "from 2"),
        (fm.lasso, {"folds": [1, 2]}, "a value for each row"),
        (fm.lasso, {"folds": [1] * 32}, "same fold"),
        (fm.lasso, {"folds": [None, *FOLDS[1:]]}, "missing in row"),
        (fm.lasso, {"seed": 0.5}, "`seed`"),
        (fm.lasso, {"standardise": True}, "Did you mean `standardize`"),
        (fm.ridge, {"standardize": "no"}, "`standardize`"),
        (fm.ridge, {"unpenalized": ["wgt"]}, "Did you mean `wt`"),
        (fm.ridge, {"unpenalized": ["wt", "hp"]}, "no term to penalise"),
        (fm.ridge, {"data": CARS[:1]}, "two rows"),
        (fm.ridge, {"data": CARS.assign(hp=1e200)}, "`hp` are too large"),
        (fm.lasso, {"data": CARS.assign(hp=CARS["wt"]), "lam": 0}, "no single solution"),
        (fm.elastic_net, {"alpha": 2}, "from 0 to 1"),
        (fm.bridge, {"gamma": 0}, "positive"),
        (fm.bridge, {"gamma": 1e4}, "smaller"),
    ],
)
def test_bad_arguments_are_named(method, options, message):
    with pytest.raises(fm.Error, match=message):
        method("mpg ~ wt + hp", **{"data": CARS, **options})


def test_results_refuse_what_does_not_hold():
    fit = fm.ridge("y ~ x", line())
    with pytest.raises(fm.FormulaError, match="no intervals"):
        fit.predict(interval="confidence")
    with pytest.raises(fm.FormulaError, match="one number for each"):
        fit.bias({"x": 1})
    with pytest.raises(fm.DataError, match="undefined"):
        fit.update("y ~ log(x)").predict({"x": [-1]})


def test_ridge_needs_no_numba():
    code = (
        "import sys, formulamodels as fm; "
        "fm.ridge('mpg ~ .', fm.datasets.load('mtcars')).summary(); "
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_refit_forgets_an_exempt_term_that_is_gone():
    fit = fm.lasso("mpg ~ wt + hp + qsec", CARS, 0.5, unpenalized=["wt", "hp"])
    expected = fm.lasso("mpg ~ hp + qsec", CARS, 0.5, unpenalized="hp")
    assert_allclose(fit.update(". ~ . - wt").coef, expected.coef)


def test_a_column_of_folds_among_the_predictors_draws_a_warning():
    with pytest.warns(fm.FitWarning, match=r"y ~ \. - fold"):
        fm.lasso("mpg ~ .", CARS.assign(fold=FOLDS), folds="fold")


def test_the_elastic_net_goes_below_its_grid_for_a_response_in_large_units():
    fit = fm.elastic_net("mpg ~ .", CARS.assign(mpg=CARS.mpg * 1e5))
    wider = fit.update(lam=np.geomspace(1e6, 1e-4, 400))
    assert fit.at_edge is None
    assert fit.cv.error.min() == pytest.approx(wider.cv.error.min(), rel=1e-3)
    assert len(fm.elastic_net("mpg ~ .", CARS).path) == 100


@each_method
@pytest.mark.parametrize("data", [CARS.rename(columns={"mpg": "y"}), wide()], ids=["tall", "wide"])
def test_a_list_of_lambdas_may_hold_zero(method, data):
    fit = method("y ~ .", data, lam=np.linspace(0, 10, 101))
    assert_array_equal(fit.cv["lam"], np.linspace(0, 10, 101)[::-1])
    assert np.isfinite(fit.cv["error"]).all()
    least_squares = fm.lm("y ~ .", data.iloc[:, :21].assign(y=data["y"]))
    assert_allclose(fit.update(lam=[0]).fitted, least_squares.fitted, atol=1e-6)


def test_leave_one_out_at_zero_is_that_of_least_squares():
    rows = fm.lm("mpg ~ .", CARS).augment()
    expected = np.mean((rows[".resid"] / (1 - rows[".hat"])) ** 2)
    assert_allclose(fm.ridge("mpg ~ .", CARS, [0, 1]).cv["error"].iloc[-1], expected)


@pytest.mark.parametrize("method", [fm.ridge, fm.lasso])
@pytest.mark.parametrize("daemon", [False, True])
def test_a_limit_on_blas_in_another_thread_is_left_as_the_user_set_it(monkeypatch, method, daemon):
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    is_fitting, is_limited, has_fitted = (threading.Event() for _ in range(3))
    within, observe = [], api.observe

    def pause(*arguments, **options):
        is_fitting.set()
        assert is_limited.wait(60)
        return observe(*arguments, **options)

    def user():
        is_fitting.wait(60)
        with threadpool_limits(3):
            within.append(counts())
            is_limited.set()
            has_fitted.wait(60)
            within.append(counts())

    monkeypatch.setattr(api, "observe", pause)
    before = counts()
    (thread := threading.Thread(target=user, daemon=daemon)).start()
    method("mpg ~ .", CARS)
    has_fitted.set()
    thread.join()
    assert within[0] == within[1]
    assert counts() == before


@each_method
@pytest.mark.parametrize("data", [CARS.rename(columns={"mpg": "y"}), wide()], ids=["tall", "wide"])
def test_what_holds_values_by_row_can_be_dropped_and_found_again(method, data):
    fit = method("y ~ .", data, lam=0.3, weights=np.arange(len(data)) + 1)
    bare = fit._without_row_values()
    assert str(bare.summary()) == str(fit.summary())
    assert bare.path.equals(fit.path)
    assert_allclose(fit.rss, fit.residuals**2 @ (np.arange(len(data)) + 1), rtol=1e-9)


@each_method
def test_own_functions_and_the_error_on_new_rows(method):
    functions = {"per(a, b)": "a/b"}
    fit = method("mpg ~ per(hp, wt) + wt", CARS[:24], weights="per(1, wt)", functions=functions)
    plain = method("mpg ~ I(hp/wt) + wt", CARS[:24], weights="1/wt")
    assert_allclose(fit.coef, plain.coef)
    assert_allclose(fit.update(". ~ . - wt").coef, plain.update(". ~ . - wt").coef)
    fit = fit.update(weights=None, unpenalized="per(hp, wt)").update(". ~ . + qsec")
    assert_allclose(fit.test_error(CARS[24:]), np.mean((Y[24:] - fit.predict(CARS[24:])) ** 2))


def test_plots_of_the_path_and_of_a_predictor():
    fit = fm.lasso("mpg ~ wt + hp", CARS, np.linspace(0, 2, 21))
    assert fit.plot(which="cv").get_ylabel() == "Mean squared error"
    assert fit.plot(which="wt").get_xlabel() == "wt"
    with pytest.raises(fm.ArgumentError, match="no intervals"):
        fit.plot(interval="prediction")


def test_cv_error_with_a_level_that_one_fold_holds():
    """Such a fold is predicted as if the level's column were not there."""
    cars = fm.datasets.load("mtcars").assign(fold=np.arange(32) % 4)
    cars["kind"] = np.where(np.arange(32) == 5, "rare", "common")
    errors = []
    for fold in range(4):
        training, held_out = cars[cars.fold != fold], cars[cars.fold == fold]
        formula = "mpg ~ wt + kind" if training.kind.nunique() > 1 else "mpg ~ wt"
        errors.append(fm.lasso(formula, training, lam=0.1).test_error(held_out))
    fit = fm.lasso("mpg ~ wt + kind", cars, lam=0.1)
    assert fit.cv_error("fold") == pytest.approx(np.mean(errors), rel=1e-9)


def test_a_member_of_least_squares_says_why_it_is_absent():
    fit = fm.lasso("mpg ~ wt + hp", fm.datasets.load("mtcars"), lam=0.1)
    with pytest.raises(AttributeError, match="do not hold after shrinking"):
        fit.confint()
