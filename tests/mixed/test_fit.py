"""The members of a mixed fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import formulamodels as fm
from tests.mixed.cases import R, nonlinear, table

SLEEP = "Reaction ~ Days + (Days | Subject)"
REFUSED = "r2 adj_r2 lack_of_fit curvature influence dfbetas check cv_error profile"
WORKING = """aic augment bic bootstrap coef confint correlation derive df_resid diagnostics
effective_dose equation fitted formula glance inverse_predict loglik means nobs pairwise plot
predict random residuals rss save sigma stderr summary test test_error tidy update variance vcov
weights with_vcov drop1 add1 vif components fixed iterations"""


@pytest.fixture(scope="module")
def sleep():
    return fm.lme(SLEEP, table("sleepstudy"))


@pytest.fixture(scope="module")
def theoph():
    return nonlinear("theoph")


def test_every_inherited_member_is_known_to_hold_or_is_refused(sleep, theoph):
    """A new member of the base classes must be thought about for groups, and listed here."""
    for fit in sleep, theoph:
        members = {name for name in dir(fit) if name[0] != "_"} - {*WORKING.split()}
        assert members - {"alternatives"} == {*REFUSED.split()}
        for name in members:
            with pytest.raises(fm.FitError, match=f"`{name}` is not available for a mixed fit"):
                getattr(fit, name)()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.confint(method="profile"), "profile"),
        (lambda fit: fit.derive(fit.coef.index[1], method="profile"), "profile"),
        (lambda fit: fit.with_vcov("HC3"), "HC3"),
        (lambda fit: fit.bootstrap(kind="residual"), "kind"),
        (lambda fit: fit.bootstrap(0), "`n`"),
        (lambda fit: fit.predict(population="yes"), "population"),
        (lambda fit: fit.predict(back_transform="mean"), "mean"),
        (lambda fit: fit.plot(components=True), "components"),
        (lambda fit: fm.anova(fit, fit, test="F"), "F"),
    ],
)
def test_options_that_do_not_hold_are_refused_by_name(sleep, theoph, call, words):
    for fit in sleep, theoph:
        with pytest.raises(fm.Error, match=words):
            call(fit)


def test_predictions_use_the_effects_of_known_groups_alone(theoph):
    def curve(lKe, lKa, lCl):
        ke, ka = np.exp([lKe, lKa])
        return 4 * ke * ka / np.exp(lCl) * (np.exp(-2 * ke) - np.exp(-2 * ka)) / (ka - ke)

    own = theoph.coef.add(theoph.random.effects.loc["3"], fill_value=0)
    new = pd.DataFrame({"Time": 2.0, "Dose": 4.0, "Subject": [3, 99, None]})
    typical = curve(**theoph.coef)
    assert_allclose(theoph.predict(new), [curve(**own), typical, typical])
    assert_allclose(theoph.predict(new.drop(columns="Subject"), population=True), typical)
    assert_allclose(theoph.predict(), theoph.fitted)
    with pytest.raises(fm.DataError, match="population=True"):
        theoph.predict(new.drop(columns="Subject"))


def test_a_groups_standard_error_is_that_of_hendersons_equations(sleep):
    data = table("sleepstudy")
    x = np.column_stack([np.ones(len(data)), data["Days"]])
    both = np.hstack([x, linalg.block_diag(*np.split(x, 18))])
    between = sleep.random.corr * np.outer(sleep.random.sd, sleep.random.sd)
    prior = linalg.block_diag(np.zeros((2, 2)), *[np.linalg.inv(between)] * 18)
    covariance = np.linalg.inv(both.T @ both / sleep.sigma**2 + prior)
    expected = np.sqrt(np.einsum("ij,jk,ik->i", both, covariance, both))
    assert_allclose(sleep.with_vcov("plug-in").predict(se=True)["std_error"], expected)


def test_a_new_groups_prediction_interval_has_the_variation_between_groups(sleep):
    z, between = np.array([1, 5]), sleep.random.corr * np.outer(sleep.random.sd, sleep.random.sd)
    sd = np.sqrt(z @ (between + sleep.vcov) @ z + sleep.sigma**2)
    row = sleep.predict({"Days": [5]}, "prediction", population=True).iloc[0]
    assert stats.norm.ppf(0.975) < (row["upper"] - row["fit"]) / sd < stats.t.ppf(0.975, 17)


def test_augment_has_both_curves_on_the_rows_of_the_input():
    data = table("sleepstudy").sample(frac=1, random_state=0)
    data.iloc[3, 0] = np.nan
    fit = fm.lme(SLEEP, data)
    rows = fit.augment()
    assert rows.index.equals(data.index)
    assert_allclose(rows[".fitted"] + rows[".resid"], data["Reaction"])
    assert_allclose(rows[".std_resid"], fit.residuals / fit.sigma)
    assert_allclose(rows[".fixed"], fit.predict(population=True))
    assert fit.test_error(data) == pytest.approx(np.mean(rows[".resid"] ** 2))


def test_the_summary_has_nlmes_parts(theoph):
    text = str(theoph.summary())
    for part in ["fit by maximum likelihood", "366.04", "0.6437", "Residual", " DF ", "Groups: 12"]:
        assert part in text
    assert theoph.glance().loc[0, "groups"] == 12
    assert "0.6437" in repr(theoph)
    assert "0.6437" in theoph._repr_html_()


def test_the_boundary_is_reported_in_words():
    assert "The SD of lKe is zero" in nonlinear("theoph_zero").summary()
    assert "perfectly correlated" in fm.lme("conc ~ age + (age | Lot)", table("IGF")).summary()


def test_fits_are_compared_by_likelihood(sleep, theoph):
    pooled = fm.nls(theoph.formula, table("Theoph"))
    tests = fm.anova(pooled, theoph, nonlinear("theoph_correlated"))
    assert tests["df"].tolist() == [4, 6, 7]
    assert tests["LR"].iloc[1] == pytest.approx(
        2 * (R["nlme"]["theoph"]["loglik"][0] - pooled.loglik)
    )
    assert tests.index.is_unique
    by_ml = [R["lmer"][name]["ML"]["aic"][0] for name in ("sleep", "sleep_independent")]
    assert_allclose(fm.compare(sleep, sleep.update(". ~ Days + (Days || Subject)"))["aic"], by_ml)
    with pytest.raises(fm.FitError, match="REML"):
        fm.anova(sleep.update(". ~ . - Days"), sleep)


def test_a_balanced_split_plot_has_the_classical_tests():
    data = table("Orthodont")
    fit = fm.lme("distance ~ Sex*age + (1 | Subject)", data)
    means = data.groupby(["Subject", "Sex"], as_index=False)["distance"].mean()
    between = stats.f_oneway(*(own for _, own in means.groupby("Sex")["distance"]))
    within = fm.anova(fm.lm("distance ~ Subject + age + age:Sex", data))
    for kind in 1, 2:
        tests = fm.anova(fit, type=kind)
        assert_allclose(tests["den_df"], [25, 79, 79])
        assert_allclose(tests["F"], [between.statistic, *within["F"].iloc[1:3]])
    summed = fit.update(contrasts={"Sex": "sum"}).tidy()
    assert_allclose(fm.anova(fit, type=3)["F"], summed["statistic"][1:] ** 2)
    assert fit.pairwise("Sex")["p_value"].iloc[0] == pytest.approx(between.pvalue)


def test_terms_are_chosen_by_ml_and_the_random_term_stays():
    data = table("Orthodont").assign(noise=np.random.default_rng(0).normal(size=108))
    fit = fm.lme("distance ~ age*Sex + noise + (1 | Subject)", data)
    chosen = fm.step(fit)
    assert_allclose(chosen.coef, fit.update(". ~ . - noise").coef)
    assert fit.drop1().loc["noise", "aic"] == pytest.approx(chosen.update(method="ML").aic)


def test_anova_tests_the_terms_of_submodels(theoph):
    fit = nonlinear("co2_submodel")
    last = fm.anova(fit).loc["Asym.Type:Treatment"]
    assert last["p_value"] == pytest.approx(fit.tidy()["p_value"][3])
    with pytest.raises(fm.FitError, match="submodels"):
        fm.anova(theoph)


def test_the_bootstrap_resamples_whole_groups():
    """In a balanced table, the fixed effect is the mean of the groups' means."""
    data = table("Rail")
    fit, means = fm.lme("travel ~ (1 | Rail)", data), data.groupby("Rail")["travel"].mean()
    random = np.random.default_rng(3)
    expected = [means.iloc[random.integers(6, size=6)].mean() for _ in range(20)]
    assert_allclose(fit.bootstrap(20, seed=3)["(Intercept)"], expected)


@pytest.mark.parametrize("name", ["ovary_ar1", "soybean_power"])
def test_a_bootstrap_draw_is_the_fit_of_its_table(name):
    fit, case = nonlinear(name), R["nlme"][name]
    data, keys = table(case["table"]), fit.random.effects.index
    picks = keys[np.random.default_rng(0).integers(len(keys), size=len(keys))]
    drawn = [data[data[keys.name] == key].assign(**{keys.name: j}) for j, key in enumerate(picks)]
    expected = fit.update(data=pd.concat(drawn, ignore_index=True)).coef
    assert_allclose(fit.bootstrap(1).iloc[0], expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["Rail", "Dyestuff2"])
def test_intervals_of_sds_follow_the_restricted_likelihood(name):
    """In a balanced one-way table it is that of two independent mean squares."""
    data = table(name).set_axis(["g", "y"], axis=1)
    squares, size = fm.anova(fm.lm("y ~ factor(g)", data)), len(data) / data["g"].nunique()

    def deviance(sd, sigma):
        expected = np.array([sigma**2 + size * sd**2, sigma**2])
        return np.sum(squares["df"] * np.log(expected) + squares["sum_sq"] / expected)

    def profile(function):
        return optimize.minimize_scalar(function, bounds=(0, 200), options={"xatol": 1e-8}).fun

    ends = fm.lme("y ~ (1 | g)", data).random.confint(0.9)
    ceiling = deviance(*ends["estimate"]) + stats.chi2.ppf(0.9, 1)
    for sd, sigma in ends[["lower", "upper"]].to_numpy().T:
        assert profile(lambda other, s=sigma: deviance(other, s)) == pytest.approx(
            ceiling, abs=1e-3
        )
        least = profile(lambda other, sd=sd: deviance(sd, other))
        assert least == pytest.approx(ceiling, abs=1e-3) if sd else least < ceiling


def test_too_many_variances_to_profile_are_refused():
    data = table("sleepstudy").assign(block=np.arange(180) // 5)
    fit = fm.lme("Reaction ~ Days + (1 | Subject)", data, weights=fm.var_ident("block"))
    with pytest.raises(fm.FitError, match="at most 30"):
        fit.random.confint()


def test_a_pickle_gives_the_same_results(theoph):
    copy = pickle.loads(pickle.dumps(theoph))
    assert str(copy.summary()) == str(theoph.summary())


def test_the_plot_has_a_panel_with_both_curves_for_each_group(sleep):
    first = sleep.plot(groups=["308", "309"])
    assert [axis.get_title() for axis in first.figure.axes] == ["308", "309"]
    starts = sorted(line.get_ydata()[0] for line in first.lines if len(line.get_ydata()) > 10)
    assert_allclose(starts, [sleep.coef.iloc[0], sleep.fitted[0]])
    assert len(sleep.diagnostics().axes) >= 3
