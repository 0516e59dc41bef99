import html
import re

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import formulamodels as fm
from formulamodels.plots import canvas, diagnostics
from tests.plots.support import band, legend, points
from tests.support import decay, line

load = fm.datasets.load
AWKWARD = pd.DataFrame(
    {
        "$a_$\\x": np.arange(12.0),
        "<b>y$": np.arange(12.0) ** 1.2,
        "g$$": ["_a", "$\\frac$", "<script>"] * 4,
    }
)
AWKWARD_FORMULA = "`<b>y$` ~ `$a_$\\x` + `g$$`"


def test_a_curve_has_the_data_and_the_confidence_interval():
    fit = fm.nls("y ~ a*exp(-k*t)", decay())
    ax = fit.plot()
    t, curve = ax.lines[0].get_data()
    expected = fit.predict({"t": t}, interval="confidence")
    np.testing.assert_array_equal(points(ax), decay())
    np.testing.assert_allclose(curve, 10.080053 * np.exp(-0.505131 * t), rtol=1e-5)
    np.testing.assert_allclose(
        np.unique(band(ax)[:, 1]), np.unique(expected[["lower", "upper"]]), rtol=1e-12
    )
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_legend()) == ("t", "y", None)


def test_groups_have_their_own_colours_and_curves():
    fit = fm.nls("rate ~ Vm[state]*conc/(K[state] + conc)", load("Puromycin"))
    ax = fit.plot()
    assert legend(ax) == ["treated", "untreated"]
    assert len({curve.get_color() for curve in ax.lines}) == 2
    for curve, state in zip(ax.lines, legend(ax), strict=True):
        x, y = curve.get_data()
        np.testing.assert_allclose(y, fit.predict(pd.DataFrame({"conc": x, "state": state})))


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (np.geomspace(0.01, 100, 9), "log"),
        (np.array([0, 0.1, 0.3, 1, 3, 10, 30]), "symlog"),
        (np.linspace(0.001, 100, 50), "linear"),
        (np.arange(1.0, 10), "linear"),
        (np.array([-1, 0.1, 0.3, 1, 3, 10, 30]), "linear"),
    ],
)
def test_the_axis_is_logarithmic_where_doses_span_decades(x, scale):
    data = {"x": x, "y": np.arange(len(x))}
    assert fm.lm("y ~ x", data).plot().get_xscale() == "linear"
    ax = fm.lm("y ~ poly(x, 2)", data).plot()
    assert ax.get_xscale() == scale
    np.testing.assert_allclose(ax.lines[0].get_xdata()[[0, -1]], x[[0, -1]])


def test_each_predictor_has_a_panel_with_the_others_held():
    trees = load("trees")
    fit = fm.nls("Volume ~ g0*Girth**g1*Height**g2", trees)
    girth, height = fit.plot().figure.axes
    assert (girth.get_title(), height.get_xlabel()) == ("at Height = 76", "Height")
    expected = fit.predict(trees.assign(Height=76)) + fit.residuals
    np.testing.assert_allclose(points(girth)[:, 1], expected)
    assert [ax.get_xlabel() for ax in fit.plot(which="Height").figure.axes] == ["Height"]
    with pytest.raises(fm.FormulaError, match="Did you mean `Height`"):
        fit.plot(which="height")


def test_a_factor_alone_shows_each_level_with_its_mean():
    plants = load("PlantGrowth")
    ax = fm.lm("weight ~ group", plants).plot()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["ctrl", "trt1", "trt2"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [5.032, 4.661, 5.526])


def test_rows_that_do_not_count_are_not_drawn():
    fit = fm.lm("y ~ x", line(x=[1, 2, None, 4, 5, 6]), weights=[1, 1, 1, 1, 1, 0])
    assert points(fit.plot())[:, 0].tolist() == [1, 2, 4, 5]
    assert points(fit.diagnostics().axes[1])[:, 0].tolist() == [1, 2, 4, 5]


def test_numbers_held_as_text_are_drawn_as_numbers():
    fit = fm.nls("y ~ a*exp(-k*t)", decay(t=["0.0", "1.0", "2.0", "3.0", "4.0", "5.0"]))
    np.testing.assert_array_equal(points(fit.plot()), decay())


def test_plots_use_the_axes_and_the_style_that_they_are_given(monkeypatch):
    monkeypatch.setattr(pyplot, "show", pytest.fail)
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["red", "green"])}):
        figure, ax = pyplot.subplots()
        assert fm.lm("y ~ t", decay()).plot(ax) is ax
        assert fm.nls("y ~ a*exp(-k*t)", decay()).plot(ax=ax) is ax
    assert [curve.get_color() for curve in ax.lines] == ["red", "green"]
    assert pyplot.get_fignums() == [figure.number]
    with pytest.raises(fm.FormulaError, match="`ax` must be"):
        fm.lm("y ~ t", decay()).plot("t")


def test_diagnostics_show_the_residuals_quantiles_and_leverage():
    fit = fm.lm("dist ~ speed", load("cars"))
    rows = fit.augment()
    fitted, speed, normal, size, leverage = fit.diagnostics().axes
    np.testing.assert_allclose(points(fitted), rows[[".fitted", ".resid"]])
    np.testing.assert_allclose(points(speed), rows[["speed", ".resid"]])
    np.testing.assert_allclose(points(normal)[:, 0], stats.norm.ppf((np.arange(50) + 0.5) / 50))
    np.testing.assert_allclose(points(size)[:, 1] ** 2, rows[".std_resid"].abs())
    np.testing.assert_allclose(points(leverage), rows[[".hat", ".std_resid"]])
    assert {text.get_text() for text in leverage.texts} == {"22", "38", "48"}  # R's 23, 39, 49


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 3000), st.floats(-5, 5), st.sampled_from([1e-9, 1, 1e9]))
def test_the_smoother_reproduces_a_line(n, slope, unit):
    x = np.random.default_rng(n).lognormal(size=n)
    grid, curve = diagnostics.smooth(x * unit, 1 + slope * x)
    np.testing.assert_allclose(curve, 1 + slope * grid / unit, atol=1e-8)


def test_a_crowd_is_thinned_and_keeps_its_outlier():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=200_000), rng.normal(size=200_000)
    y[123] = 9
    drawn = points(fm.lm("y ~ x", {"x": x, "y": y}).plot())
    assert canvas.ALL_POINTS < len(drawn) < 40_000
    assert drawn[:, 1].max() == 9


@pytest.mark.parametrize("method", [fm.ridge, fm.lasso])
def test_a_penalised_fit_shows_its_paths_and_its_choice(method):
    cars = load("mtcars")
    fit = method("mpg ~ .", cars)
    paths, validation = fit.plot().figure.axes
    first = legend(paths)[0]
    np.testing.assert_allclose(
        paths.lines[0].get_ydata(), fit.path[first] * cars[first].std(ddof=0)
    )
    np.testing.assert_allclose(validation.lines[0].get_xydata(), fit.cv[["lam", "error"]])
    assert paths.lines[-1].get_xdata()[0] == validation.lines[-1].get_xdata()[0] == fit.lam


@pytest.mark.parametrize(
    "make",
    [
        lambda: fm.lm("y ~ 1", line()),
        lambda: fm.lm("y ~ x", line(y=2.0)),
        lambda: fm.lm("y ~ x", line().head(2)),
        lambda: fm.lm("y ~ x + I(2*x) + I(x > 3)", line()),
        lambda: fm.lm("y ~ factor(x)", line()),
        lambda: fm.nls("~ y - a*exp(-k*t)", decay(), {"a": 10, "k": 0.5}),
        lambda: fm.nls("y ~ a*exp(-k*t)", decay(), bounds={"k": (0.6, None)}),
        lambda: fm.ridge("y ~ x", line(), lam=0),
    ],
)
def test_odd_fits_draw_without_a_warning(make):
    fit = make()
    for figure in (fit.plot().figure, fit.diagnostics()):
        figure.draw_without_rendering()
        assert figure.axes[0].has_data()


def test_a_wide_model_says_that_it_shows_only_some_predictors():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 21))).add_prefix("x")
    figure = fm.lm("x0 ~ .", data).plot().figure
    assert (len(figure.axes), figure.get_suptitle()) == (12, "The first 12 of 20 predictors")


def test_names_stay_text_in_plots():
    fit = fm.lm(AWKWARD_FORMULA, AWKWARD)
    ax = fit.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a_$\\x", "<b>y$")
    assert set(legend(ax)) == set(AWKWARD["g$$"])
    for figure in (ax.figure, fit.diagnostics(), fm.ridge(AWKWARD_FORMULA, AWKWARD).plot().figure):
        figure.draw_without_rendering()  # raises if a name is read as mathematics


def test_a_notebook_gets_the_equation_and_the_table():
    page = fm.nls("y ~ a*exp(-k*t)", decay())._repr_html_()
    assert r"$$y = a \, \operatorname{exp}\left(-k \, t\right)$$" in page
    assert re.search(r">k</th><td[^>]*>0\.505131<", page)


@pytest.mark.parametrize("method", [fm.lm, fm.ridge])
def test_names_stay_text_in_a_notebook(method):
    page = method(AWKWARD_FORMULA, AWKWARD)._repr_html_()
    tags = {"div", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"</?(\w+)", page)) == tags
    latex = html.unescape(page[len("<div>$$") : page.index("$$</div>")])
    assert r"\mathrm{\$a\_\$\backslash{}x}" in latex
    assert not re.search(r"(?<!\\)[$_]", latex)


def test_a_long_equation_is_left_out():
    assert "$$" not in fm.lm("weight ~ Time*Chick", load("ChickWeight"))._repr_html_()


@pytest.fixture(scope="module")
def subjects():
    return fm.nls_by("conc ~ SSfol(Dose, Time, lKe, lKa, lCl)", load("Theoph"), "Subject")


def test_groups_have_a_small_panel_each_on_common_scales(subjects):
    axes = subjects.plot().figure.axes
    assert [ax.get_title() for ax in axes] == list(subjects)
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in axes}) == 1
    last = load("Theoph").query(f"Subject == '{axes[-1].get_title()}'")
    np.testing.assert_array_equal(points(axes[-1]), last[["Time", "conc"]])


def test_chosen_groups_share_one_axes(subjects):
    _, ax = pyplot.subplots()
    assert subjects.plot(ax, groups=["2", "1"]) is ax
    assert legend(ax) == ["2", "1"]
    with pytest.raises(fm.FormulaError, match="no fit for the group '13'"):
        subjects.plot(groups=["13"])


def test_no_curve_is_drawn_where_the_data_cannot_tell():
    data = line(g=list("aaaaab"), z=[1, 3, 2, 5, 4, 9])  # one row gives group b no slope
    known, unknown = fm.lm("y ~ x + z*g", data).plot().lines
    assert np.isfinite(known.get_ydata()).all()
    assert np.isnan(unknown.get_ydata()).all()


def test_a_robust_fit_is_standardised_by_its_own_scale():
    fit = fm.lm("stack.loss ~ .", load("stackloss"), loss="bisquare")
    leverage = fit.diagnostics().axes[-1]
    np.testing.assert_allclose(points(leverage), fit.augment()[[".hat", ".std_resid"]])


def test_correlated_errors_have_no_leverage_panel():
    fit = fm.gls("level ~ year", load("LakeHuron"), correlation=fm.cor_ar1("year"))
    assert fit.diagnostics().axes[-1].get_title() == "Scale-location"


def test_a_box_cox_profile_shows_its_interval():
    power = fm.boxcox("Volume ~ log(Height) + log(Girth)", load("trees"))
    ax = power.plot()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), power.profile)
    assert ax.get_title() == "lam = -0.0673, 95% interval -0.242 to 0.11"
