"""Parameters by group, and `nls_by`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import reference

R = reference("inference")
PUROMYCIN = fm.datasets.load("Puromycin")
THEOPH = fm.datasets.load("Theoph")
BY_STATE, COMMON_K = "rate ~ Vm[state]*conc/(K[state] + conc)", "rate ~ Vm[state]*conc/(K + conc)"
PEAK = "y ~ h*exp(-(x - m)^2/(2*s^2))"


def table(fit):
    return np.column_stack([fit.coef, fit.stderr])


@pytest.mark.parametrize(
    "start",
    [None, {"Vm": 200, "K": 0.05}, {"Vm": {"treated": 200}}, {"Vm": [200, 160], "K[treated]": 1}],
)
def test_parameters_by_group_agree_with_r(start):
    fit = fm.nls(BY_STATE, PUROMYCIN.sample(frac=1, random_state=0), start)
    assert list(fit.coef.index) == ["Vm[treated]", "Vm[untreated]", "K[treated]", "K[untreated]"]
    assert_allclose(table(fit), R["by_state"], rtol=1e-6)


def test_shared_parameters_and_the_test_of_a_difference():
    full, reduced = fm.nls(BY_STATE, PUROMYCIN), fm.nls(COMMON_K, PUROMYCIN)
    assert_allclose(table(reduced), R["common_k"], rtol=1e-6)
    assert_allclose(reduced.confint(), R["common_k_profile"], rtol=1e-4)
    assert fm.anova(reduced, full).F.iloc[1] == pytest.approx(R["same_k"], rel=1e-6)
    top, half = reduced.coef[["Vm[untreated]", "K"]]
    assert reduced.predict({"conc": half, "state": "untreated"}).item() == pytest.approx(top / 2)
    assert full.derive("K[treated] - K[untreated]").std_error.item() == pytest.approx(
        np.hypot(*full.stderr[2:])
    )


def test_one_level_bounded_or_fixed():
    bounded = fm.nls(BY_STATE, PUROMYCIN, bounds={"K": (0, 1), "K[untreated]": (0.05, 1)})
    held = fm.nls(BY_STATE, PUROMYCIN, fixed={"K[untreated]": 0.05})
    assert bounded.coef["K[untreated]"] == 0.05
    assert_allclose(held.coef, bounded.coef[:3], rtol=1e-9)
    with pytest.raises(fm.FormulaError, match=r"K\[treated\]"):
        fm.nls(BY_STATE, PUROMYCIN, {"K": {"treatd": 1}})


def peaks(groups, noise=0.03, seed=0):
    random = np.random.default_rng(seed)
    truth = random.uniform([1, 2, 0.5], [3, 8, 1.2], (groups, 3))
    x, (h, m, s) = np.tile(np.linspace(0, 10, 25), groups), truth.repeat(25, axis=0).T
    y = h * np.exp(-((x - m) ** 2) / (2 * s * s)) + random.normal(0, noise, len(x))
    return pd.DataFrame({"g": np.arange(groups).repeat(25), "x": x, "y": y}), truth


def test_groups_that_differ_much_need_no_start():
    data, truth = peaks(60)
    fit = fm.nls("y ~ c + h[g]*exp(-(x - m[g])^2/(2*s[g]^2))", data)
    assert_allclose(fit.coef[1:].to_numpy().reshape(3, -1).T, truth, atol=0.1)


def test_nls_by_agrees_with_r():
    fits = fm.nls_by("uptake ~ SSasympOff(conc, Asym, lrc, c0)", fm.datasets.load("CO2"), "Plant")
    assert list(fits) == list(R["plants"])
    assert_allclose(np.dstack([fits.coef, fits.stderr]), list(R["plants"].values()), rtol=2e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (PEAK, {}),
        (PEAK, {"start": {"h": 2, "m": 5, "s": 1}}),
        (PEAK, {"start": {"h": 2}, "bounds": {"s": (0.7, None)}, "weights": "1 + x"}),
        (PEAK, {"fixed": {"s": 1}, "sd": np.full(1000, 0.1), "subset": "x > 1"}),
        ("y/max(y) ~ h*exp(-(x - m)^2/(2*s^2))", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*search found a better fit")
def test_a_group_equals_nls_on_its_rows(formula, options):
    data = peaks(40)[0].sample(frac=1, random_state=0)
    fits = fm.nls_by(formula, data, "g", **options)
    own = {name: 0.1 if name == "sd" else value for name, value in options.items()}
    predicted, glance, tidy = fits.predict(), fits.glance(), fits.tidy().set_index("g")
    for key, rows in data.groupby("g"):
        alone = fm.nls(formula, rows, **own)
        assert_allclose(table(fits[key]), table(alone), rtol=1e-7)
        assert_allclose(tidy.loc[key].iloc[:, 1:], alone.tidy().iloc[:, 1:], rtol=1e-5)
        assert_allclose(glance.iloc[key, 1:-1].astype(float), alone.glance().iloc[0], rtol=1e-7)
        assert_allclose(predicted[rows.index], alone.fitted, atol=1e-8)
    assert_allclose(fits.derive("h/m").iloc[-1:, 2:], alone.derive("h/m"), rtol=1e-7)
    assert_allclose(
        fits.predict(data, "confidence").loc[rows.index],
        alone.predict(rows, "confidence"),
        atol=1e-8,
    )


def test_groups_take_the_same_tie():
    fits = fm.nls_by(
        "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)", fm.datasets.load("Theoph"), "Subject"
    )
    assert (fits.coef.lKa > fits.coef.lKe).all()


@pytest.mark.parametrize("infinite", [False, True])
def test_failures_cost_the_others_nothing(infinite):
    data, truth = peaks(12)
    data.loc[data.g == 1, "y"] = np.exp(data.x / 5)
    data.loc[(data.g == 2) & (data.x > 0.5), "y"] = np.nan
    data.loc[data.g == 3, "y"] = np.inf if infinite else np.nan
    with pytest.warns(fm.FitWarning, match="3 of 12 groups") as caught:
        fits = fm.nls_by(PEAK, data, "g")
    assert len(caught) == 1
    assert list(fits.failures) == [1, 2, 3]
    assert "2 rows" in fits.failures[2]
    assert fits.coef.loc[1:3].isna().all(axis=None)
    assert_allclose(fits.coef[4:], truth[4:], atol=0.1)
    assert (len(fits), 1 in fits, 4 in fits) == (9, False, True)


def test_several_keys_and_pickling():
    fits = fm.nls_by("uptake ~ V*conc/(K + conc)", fm.datasets.load("CO2"), ["Type", "Treatment"])
    fits = pickle.loads(pickle.dumps(fits))
    assert fits.coef.index.names == ["Type", "Treatment"]
    new = {"Type": "Quebec", "Treatment": ["chilled"], "conc": 300}
    assert fits.predict(new).item() == pytest.approx(fits["Quebec", "chilled"].predict(new).item())
    with pytest.raises(fm.DataError, match="did not see"):
        fits.predict(new | {"Type": "Ontario"})
    with pytest.raises(fm.FormulaError, match="Did you mean `bounds`"):
        fm.nls_by("uptake ~ V*conc", fm.datasets.load("CO2"), "Type", bound={})


@pytest.mark.parametrize("seed", [7, 8])
def test_groups_that_a_common_start_misses_are_searched_alone(seed):
    random = np.random.default_rng(seed)
    speeds, x = random.uniform(1, 8, 8), np.linspace(0, 10, 60)
    y = 2 * np.sin(speeds[:, None] * x + 1) + random.normal(0, 0.2, (8, 60))
    data = {"x": np.tile(x, 8), "g": np.arange(8).repeat(60), "y": y.ravel()}
    fit = fm.nls("y ~ a*sin(w[g]*x + p)", data)
    assert_allclose(fit.coef.filter(like="w["), speeds, atol=0.03)


def test_each_group_gets_the_better_of_two_close_optima():
    random, x = np.random.default_rng(0), np.tile(np.geomspace(1, 1e4, 12), 20)
    rates = random.uniform(0.01, 0.04, 20).repeat(12)
    y = 0.06 + 0.39 / (1 + (rates * x) ** 1.9) ** (1 - 1 / 1.9) + random.normal(0, 0.005, 240)
    data = pd.DataFrame({"x": x, "y": y, "g": np.arange(20).repeat(12)})
    formula = "y ~ low + (high - low)/(1 + (a*x)^n)^(1 - 1/n)"
    alone = [fm.nls(formula, rows) for _, rows in data.groupby("g")]
    assert len({fit.coef["n"] > 0 for fit in alone}) == 2
    assert_allclose(fm.nls_by(formula, data, "g").glance().rss, [fit.rss for fit in alone])


def test_fixed_values_can_stand_in_what_is_derived():
    fit = fm.nls(BY_STATE, PUROMYCIN, fixed={"K[treated]": 0.05})
    ratio = fit.derive("Vm[treated]/K[treated]").iloc[0]
    assert_allclose(ratio[:2], table(fit)[0] / 0.05)
    fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", PUROMYCIN, "state", fixed={"K": 0.05})
    assert_allclose(fits.derive("Vm/K").std_error, fits.stderr["Vm"] / 0.05)


def test_a_doubtful_name_draws_one_warning_for_all_groups():
    with pytest.warns(fm.FitWarning, match="read as a parameter") as caught:
        fm.nls_by("rate ~ Vm*conc/(K + conc)", PUROMYCIN.assign(k=1), "state", loss="huber")
    assert len(caught) == 1


def test_a_notebook_shows_the_groups_names_as_text():
    data = PUROMYCIN.assign(state=PUROMYCIN.state.astype(str) + "<b>")
    page = fm.nls_by("rate ~ Vm*conc/(K + conc)", data, "state")._repr_html_()
    assert "untreated&lt;b&gt;" in page
    assert "<b>" not in page


MICHAELIS = "rate ~ Vm*conc/(K + conc)"
KINDS = {
    "together": (MICHAELIS, {}),
    "weighted": (MICHAELIS, {"weights": "1/rate", "subset": "conc > 0.02"}),
    "known SDs": (MICHAELIS, {"sd": 10.0}),
    "on a bound": (MICHAELIS, {"bounds": {"K": (0.055, None)}}),
    "statements": ("u = conc/K; rate ~ Vm*u/(1 + u)", {}),
    "transformed": ("log(rate) ~ log(Vm*conc/(K + conc))", {}),
    "one at a time": (MICHAELIS, {"weights": fm.var_power()}),
}
MEMBERS = {
    "confint": lambda fit: fit.confint(0.9),
    "wald": lambda fit: fit.confint(0.9, "wald"),
    "tidy": lambda fit: fit.tidy(level=0.9),
    "derive": lambda fit: fit.derive("Vm/K", twice="2*Vm", level=0.9),
    "effective_dose": lambda fit: fit.effective_dose([10, 90]),
    "inverse_predict": lambda fit: fit.inverse_predict([80, 120], replicates=[1, 3], **own_sd(fit)),
}


def own_sd(fit):
    single = next(iter(fit.values())) if isinstance(fit, fm.GroupFits) else fit
    return {"sd": 10} if "Known SDs" in single.summary() else {}


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    formula, options = KINDS[request.param]
    data = PUROMYCIN.sample(frac=1, random_state=1)
    data.iloc[3, data.columns.get_loc("rate")] = np.nan
    alone = {
        key: fm.nls(formula, rows, **options) for key, rows in data.groupby("state", observed=True)
    }
    return fm.nls_by(formula, data, "state", **options), alone


@pytest.mark.parametrize("member", MEMBERS)
def test_a_table_has_each_fits_own_rows(fitted, member):
    fits, alone = fitted
    table = MEMBERS[member](fits)
    for key, fit in alone.items():
        expected = MEMBERS[member](fit).select_dtypes(float)
        assert_allclose(table.loc[table.state == key, expected.columns], expected, rtol=2e-5)


@pytest.mark.parametrize(
    "member",
    [
        lambda fit: fit.fitted,
        lambda fit: fit.residuals,
        lambda fit: fit.augment().drop(columns="state"),
        lambda fit: fit.predict(None, "confidence", 0.8, se=True),
    ],
)
def test_values_by_row_are_each_fits_own(fitted, member):
    fits, alone = fitted
    ours = member(fits)
    assert ours.index.equals(PUROMYCIN.sample(frac=1, random_state=1).index)
    assert_allclose(ours, pd.concat(map(member, alone.values())).loc[ours.index], 1e-5, 1e-6)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_each_group_has_a_status_and_a_failed_one_its_best_point(options):
    x = np.arange(1.0, 9)
    curves = {"bent": 5 * x / (2 + x), "early": 5 * x / (0.1 + x), "straight": x + x**2 / 1e3}
    data = pd.DataFrame(curves).add(0.01 * (-1) ** x, axis=0).assign(x=x).melt("x", var_name="g")
    with pytest.warns(fm.FitWarning, match="1 of 3 groups"):
        fits = fm.nls_by("value ~ V*x/(K + x)", data, "g", bounds={"K": (0.2, None)}, **options)
    assert fits.glance().status.tolist() == ["converged", "at a bound", "failed"]
    assert list(fits.best_points.index) == ["straight"]
    assert fits.best_points.eval("V/K").item() == pytest.approx(1.006, abs=0.005)
    assert fits.coef.loc["straight"].isna().all()
    assert fits.fitted[data.g == "straight"].isna().all()
    assert fits.confint().query("g == 'straight'").lower.isna().tolist() == [True, True]
    assert "1 at a bound, 1 converged, 1 failed" in fits.summary()
    titles = [ax.get_title() for ax in fits.plot().figure.axes]
    assert titles == ["bent", "early (at a bound)", "straight (failed)"]


def test_a_group_with_too_few_rows_is_drawn_too():
    with pytest.warns(fm.FitWarning, match="too few"):
        fits = fm.nls_by(MICHAELIS, PUROMYCIN[:13], "state")
    assert fits.plot().figure.axes[1].get_title() == "untreated (failed)"


PRISM = "y ~ lo_ + (up_ - lo_)/(1 + exp(b*(x - m)))"


@pytest.mark.parametrize(
    "start",
    [
        {"b": {"p": 1, "q": -1}},
        {"b": [1, -1]},
        {"b": 1, "b[q]": -1},
        {"b": pd.Series({"q": -1, "p": 1})},
        pd.DataFrame({"lo_": [0, 4], "up_": [4, 0], "b": [1, -1], "m": 0}, ["p", "q"]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_a_start_by_group_decides_each_groups_twin(start, options):
    x = np.tile(np.linspace(-4, 4, 12), 2)
    data = {"x": x, "y": 4 / (1 + np.exp(x)) + np.cos(x**3) / 50, "g": np.repeat(["p", "q"], 12)}
    assert_allclose(fm.nls_by(PRISM, data, "g", start, **options).coef.b, [1, -1], atol=0.05)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"K": {"treatd": 1}}, r"K\[treatd\]"),
        ({"K": [1, 2, 3]}, "3 values"),
        ({"K": ["a", 1]}, "'a'"),
    ],
)
def test_a_bad_start_by_group(start, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.nls_by(MICHAELIS, PUROMYCIN, "state", start)


@pytest.mark.parametrize("method", ["delta", "profile"])
def test_derive_takes_a_column_that_is_constant_in_each_group(method):
    data = PUROMYCIN.assign(enzyme=np.where(PUROMYCIN.state == "treated", 2.0, 4.0))
    fits = fm.nls_by(MICHAELIS, data, "state")
    turnover, plain = fits.derive(kcat="Vm/enzyme", method=method), fits.derive("Vm", method=method)
    assert_allclose(turnover.iloc[:, 2:], plain.iloc[:, 2:].div([2, 4], axis=0), rtol=1e-6)
    with pytest.raises(fm.DataError, match=r"`conc` must be the same.*'treated'"):
        fits.derive("Vm/conc")


def test_readings_go_to_their_own_groups_curve():
    fits = fm.nls_by(MICHAELIS, PUROMYCIN, "state")
    unknowns = pd.DataFrame({"state": ["untreated", None, "treated"], "rate": 100}, list("abc"))
    found = fits.inverse_predict(unknowns)
    expected = fits.coef.eval("100*K/(Vm - 100)")
    assert list(found.index) == ["a", "b", "c"]
    assert_allclose(found.estimate, [expected["untreated"], np.nan, expected["treated"]])
    with pytest.raises(fm.DataError, match="did not see the group 'other'"):
        fits.inverse_predict({"other": 100})


def test_a_groups_fit_lists_its_alternatives():
    fits = fm.nls_by("conc ~ SSfol(Dose, Time, lKe, lKa, lCl)", THEOPH, "Subject")
    assert fits["1"].alternatives.lKe.item() == pytest.approx(fits["1"].coef.lKa)
    assert "equally well" in fits["1"].summary()


def test_differential_equations_agree_with_their_closed_form():
    system = "gut' = -ka*gut; A' = ka*gut - ke*A; gut(0) = Dose; A(0) = 0; conc ~ A/V"
    data = THEOPH[THEOPH.Subject.isin(["1", "2", "3"])]
    fits = fm.nls_by(system, data, "Subject", time="Time")
    closed = fm.nls_by(
        "conc ~ Dose*ka/V*(exp(-ke*Time) - exp(-ka*Time))/(ka - ke)", data, "Subject"
    )
    assert_allclose(fits.coef, closed.coef[fits.coef.columns], rtol=1e-4)
    assert_allclose(fits.predict(data), closed.fitted, atol=1e-4)


def test_several_responses_have_a_column_each():
    t = np.tile(np.arange(8.0), 2)
    left = np.exp(-np.repeat([0.3, 0.6], 8) * t)
    data = {"t": t, "a": left + np.cos(t**2) / 99, "b": 1 - left + np.sin(t**3) / 99}
    data = pd.DataFrame(data).assign(g=np.repeat([1, 2], 8))
    fits = fm.nls_by("a ~ exp(-k*t); b ~ 1 - exp(-k*t)", data, "g")
    assert_allclose(fits.coef.k, [0.3, 0.6], atol=0.02)
    assert_allclose(fits.fitted + fits.residuals, data[["a", "b"]])
    assert list(fits.predict(data)) == ["a", "b"]


def test_submodels_are_fitted_within_each_group():
    formula, data = "uptake ~ V*conc/(K + conc)", fm.datasets.load("CO2")
    fits = fm.nls_by(formula, data, "Type", submodels={"V": "~ Treatment"})
    alone = fm.nls(formula, data[data.Type == "Quebec"], submodels={"V": "~ Treatment"})
    assert_allclose(fits.coef.loc["Quebec"], alone.coef)


def test_a_pickle_holds_no_other_column():
    fits = fm.nls_by(MICHAELIS, PUROMYCIN.assign(patient="a secret"), "state")
    stored = pickle.dumps(fits)
    assert b"a secret" not in stored
    assert_allclose(pickle.loads(stored).confint().lower, fits.confint().lower)


def test_the_summary_of_many_groups_has_quartiles():
    data, truth = peaks(40)
    summary = fm.nls_by(PEAK, data, "g").summary()
    assert "Groups: 40 converged" in summary
    median = str(summary).split("\nm ")[1].split()[2]
    assert float(median) == pytest.approx(np.median(truth[:, 1]), abs=0.03)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_other_intervals_of_an_effective_dose(method):
    fits = fm.nls_by(MICHAELIS, PUROMYCIN, "state")
    expected = fits.confint(method=method).query("term == 'K'")[["lower", "upper"]]
    assert_allclose(fits.effective_dose(method=method)[["lower", "upper"]], expected, rtol=1e-4)


@pytest.mark.parametrize("options", [{"family": "binomial", "weights": 20}, {"loss": "huber"}])
def test_many_groups_with_estimated_errors_equal_their_own_fits(options):
    random, x = np.random.default_rng(0), np.tile(np.geomspace(0.05, 50, 12), 12)
    chance = 1 / (1 + (x / random.lognormal(0, 0.7, 12).repeat(12)) ** 1.5)
    data = pd.DataFrame({"x": x, "y": random.binomial(20, chance) / 20, "g": np.arange(144) // 12})
    fits = fm.nls_by("y ~ LL.2(x, b, e)", data, "g", **options)
    for key, rows in data.groupby("g"):
        alone = fm.nls("y ~ LL.2(x, b, e)", rows, **options)
        assert_allclose(table(fits[key]), table(alone), rtol=1e-4)
    assert str(fits[key].summary()).endswith("found by search")


def test_a_subset_keeps_the_doses_of_a_differential_equation():
    t = np.tile(np.arange(8.0), 3)
    data = pd.DataFrame({"t": t, "g": np.arange(24) // 8, "dose": np.where(t == 0, 10, np.nan)})
    data["y"] = 10 * np.exp(-(0.2 + data.g / 10) * t) + np.cos(t**2) / 1000
    system = "A' = -k*A; A(0) = 0; A += dose; y ~ A"
    fits = fm.nls_by(system, data, "g", time="t", subset="t > 1 & g < 2")
    assert_allclose(fits.coef.k, [0.2, 0.3], atol=1e-3)
    assert fits.glance().nobs.tolist() == [6, 6]


@pytest.mark.parametrize(
    "formula", ["rate ~ Vm*conc/(K + conc)", "rate ~ Vm*conc/(K*max(conc) + conc)"]
)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_pickled_fits_augment_the_table_that_is_given(formula, order):
    data = PUROMYCIN.assign(note="kept")
    fits = fm.nls_by(formula, data, "state")
    found = pickle.loads(pickle.dumps(fits)).augment(data[order])
    pd.testing.assert_frame_equal(found, fits.augment()[order])
    with pytest.raises(fm.DataError, match="must be the table that was fitted"):
        fits.augment(data.assign(rate=data.rate + 1))


def wells(curves, x, noise, seed=0):
    """A table with a group for each row of `curves`."""
    y = curves + np.random.default_rng(seed).normal(0, noise, curves.shape)
    well = np.arange(len(curves)).repeat(curves.shape[1])
    return pd.DataFrame({"well": well, "x": np.broadcast_to(x, y.shape).ravel(), "y": y.ravel()})


def test_effective_doses_undo_a_transformed_response():
    x = np.geomspace(0.01, 100, 16)
    data = wells(2 + 8 / (1 + x / np.array([[0.5], [2.0]])), x, 0.1)
    formula = "log(y) ~ log(LL.4(x, b, c, d, e))"
    fits = fm.nls_by(formula, data, "well")
    alone = [fm.nls(formula, rows).effective_dose([50, 90]) for _, rows in data.groupby("well")]
    found = fits.effective_dose([50, 90])
    assert_allclose(found[alone[0].columns], pd.concat(alone), rtol=1e-5)
    assert_allclose(found.query("term == 'ED50'").estimate, fits.coef.e, rtol=1e-5)


def test_peaks_among_flat_wells_are_found_on_any_scale():
    x, centres = np.linspace(0, 10, 30), np.linspace(1, 9, 20)
    peaks = 2 * np.exp(-((x - centres[:, None]) ** 2) / 0.3)
    scales = np.r_[np.ones(60), np.full(20, 1000)]
    data = wells(1 + np.r_[np.zeros((60, 30)), peaks], scales[:, None] * x, 0.1)
    with pytest.warns(fm.FitWarning, match="could not be fitted"):
        fits = fm.nls_by("y ~ c + h*exp(-(x - m)^2/(2*s^2))", data, "well")
    assert_allclose(fits.coef.m[60:] / 1000, centres, atol=0.1)


def test_many_flat_wells_end_as_most_do_alone():
    x = np.linspace(0.2, 10, 12)
    data, formula = wells(np.ones((60, 12)), x, 0.1), "y ~ a/(1 + exp((m - x)/s))"
    with pytest.warns(fm.FitWarning, match="could not be fitted"):
        fits = fm.nls_by(formula, data, "well")
    refused = set()
    for well, rows in data.groupby("well"):
        try:
            fm.nls(formula, rows)
        except fm.FitError:
            refused.add(well)
    assert len(refused) > 20
    assert len(refused ^ set(fits.failures)) <= 3


def test_faint_narrow_peaks_are_found_in_every_group():
    x, centres = np.linspace(0, 10, 100), np.random.default_rng(1).uniform(0.5, 9.5, 60)
    data = wells(1 + 0.7 * np.exp(-((x - centres[:, None]) ** 2) / (2 * 0.1**2)), x, 0.1)
    fits = fm.nls_by("y ~ c + h*exp(-(x - m)^2/(2*s^2))", data, "well")
    assert_allclose(fits.coef.m, centres, atol=0.1)
