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
        assert_allclose(glance.iloc[key, 1:], alone.glance().iloc[0], rtol=1e-7)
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
