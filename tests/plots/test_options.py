import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import mathtext, pyplot
from matplotlib.collections import PolyCollection

import formulamodels as fm
from formulamodels.formula.parser import parse_expression
from formulamodels.results.typesetting import latex
from tests.plots.support import band, legend, points
from tests.support import decay

load = fm.datasets.load
ORAL = "gut' = -ka*gut; A' = ka*gut - CL/V*A; gut(0) = Dose; A(0) = 0; conc ~ A/V"


def has_band(ax):
    return any(isinstance(each, PolyCollection) for each in ax.collections)


@pytest.mark.parametrize("weights", [None, "1/speed", fm.var_power()])
def test_a_prediction_band_is_that_of_predict(weights):
    fit = fm.gls("dist ~ speed", load("cars"), weights=weights)
    ax = fit.plot(interval="prediction", level=0.8)
    expected = fit.predict({"speed": ax.lines[0].get_xdata()}, "prediction", 0.8)
    np.testing.assert_allclose(np.unique(band(ax)[:, 1]), np.unique(expected[["lower", "upper"]]))
    assert not has_band(fit.plot(interval=None))
    assert not has_band(fit.plot(interval="none"))


@pytest.mark.parametrize("kind", ["median", "mean"])
def test_back_transform_draws_the_response_itself(kind):
    cars = load("cars")
    fit = fm.lm("log(dist) ~ speed", cars)
    ax = fit.plot(back_transform=kind)
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(points(ax), cars)
    np.testing.assert_allclose(curve, fit.predict({"speed": x}, back_transform=kind))
    assert ax.get_ylabel() == "dist"


def test_a_dose_response_curve_has_a_log_axis_and_keeps_its_zero():
    dose = np.repeat([0, 1, 2, 4, 8, 16], 2)
    data = {"dose": dose, "y": 10 / (1 + (dose / 3) ** 1.7) + np.tile([-0.1, 0.1], 6)}
    fit = fm.nls("y ~ LL.4(dose, b, c, d, e)", data)
    ax = fit.plot()
    assert ax.get_xscale() == "symlog"
    assert ax.get_xlim()[0] < 0 == ax.get_xticks()[0]
    assert fit.plot(xscale="linear").get_xscale() == "linear"
    assert fm.nls("y ~ a*exp(-k*dose)", data).plot().get_xscale() == "linear"
    assert fm.lm("y ~ dose", data).plot(xscale="log").get_xscale() == "symlog"


def test_by_shows_a_second_predictor_as_colours():
    fit = fm.lm("mpg ~ wt*cyl", load("mtcars"))
    (ax,) = fit.plot(by="cyl").figure.axes
    assert (legend(ax), ax.get_ylabel()) == (["4", "6", "8"], "mpg")
    for curve, cyl in zip(ax.lines, [4, 6, 8], strict=True):
        x, y = curve.get_data()
        np.testing.assert_allclose(y, fit.predict(pd.DataFrame({"wt": x, "cyl": cyl})))
    assert len(fm.lm("mpg ~ wt*hp", load("mtcars")).plot(by="hp").lines) == 3


def test_by_colours_the_groups_that_share_one_axes():
    fit = fm.lme("distance ~ age*Sex + (1 | Subject)", load("Orthodont"))
    ax = fit.plot(pyplot.subplots()[1], by="Sex")
    assert legend(ax) == ["Male", "Female", "population"]
    assert len({line.get_color() for line in ax.lines}) == 2


def test_a_legend_beside_the_users_axes_stays_on_the_page():
    data = pd.DataFrame(np.random.default_rng(0).uniform(size=(600, 2)), columns=["x", "y"])
    figure, ax = pyplot.subplots()
    fm.lm("y ~ x + g", data.assign(g=["a long name", "another"] * 300)).plot(ax)
    assert ax.bbox.x1 < ax.get_legend().get_window_extent().x0
    assert ax.get_legend().get_window_extent().x1 < figure.bbox.x1


def test_a_log_scale_for_the_response_shows_all_its_positive_values():
    ax = fm.nls("conc ~ a*exp(-k*time)", load("Indometh")).plot(yscale="log", residuals=True)
    assert ax.get_yscale() == "log"
    assert 0.01 < ax.get_ylim()[0] < load("Indometh")["conc"].min()


def test_a_strip_shows_the_residuals_under_the_curve():
    fit = fm.nls("y ~ a*exp(-k*t)", decay())
    ax, strip = fit.plot(residuals=True).figure.axes
    np.testing.assert_allclose(points(strip)[:, 1], fit.residuals)
    assert strip.get_position().y1 < ax.get_position().y0
    assert (ax.get_xlabel(), strip.get_xlabel()) == ("", "t")


def test_components_add_up_to_the_curve():
    ax = fm.nls("Weight ~ b0 + b1*2^(-Days/th)", load("wtloss")).plot(components=True)
    whole, *terms = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(sum(terms), whole)
    assert legend(ax) == ["fit", "b0", "b1*2^(-Days/th)"]
    whole, *terms = fm.lm("dist ~ poly(speed, 2)", load("cars")).plot(components=True).lines
    np.testing.assert_allclose(sum(term.get_ydata() for term in terms), whole.get_ydata())


def test_known_sds_are_error_bars():
    data = decay(sy=np.linspace(0.1, 0.6, 6), st=0.05)
    ax = fm.nls("y ~ a*exp(-k*t)", data, sd="sy", sd_x={"t": "st"}).plot()
    across, up = (np.array(bars.get_segments()) for bars in ax.containers[0].lines[2])
    np.testing.assert_allclose(np.ptp(across[..., 0], axis=1), 2 * data["st"])
    np.testing.assert_allclose(np.ptp(up[..., 1], axis=1), 2 * data["sy"])


def test_the_strip_allows_for_errors_in_x():
    fit = fm.nls("y ~ a + b*t", decay(), sd=0.1, sd_x={"t": 0.5})
    strip = fit.plot(residuals=True).figure.axes[1]
    assert (points(strip)[:, 1] ** 2).sum() == pytest.approx(fit.rss)


def test_proportions_keep_to_their_range_and_have_no_error_bars():
    data = load("menarche")
    ax = fm.glm("cbind(Menarche, Total - Menarche) ~ Age", data, "binomial").plot()
    np.testing.assert_allclose(points(ax)[:, 1], data["Menarche"] / data["Total"])
    assert 0 <= band(ax)[:, 1].min() < band(ax)[:, 1].max() <= 1
    assert (ax.get_ylabel(), ax.containers) == ("Proportion Menarche", [])


def test_each_response_has_a_panel():
    cars = load("mtcars")
    axes = fm.nls("mpg ~ a*exp(-k*wt); hp ~ b*exp(k*wt)", cars).plot().figure.axes
    assert [ax.get_ylabel() for ax in axes] == ["mpg", "hp"]
    np.testing.assert_allclose(points(axes[1]), cars[["wt", "hp"]])


def test_a_complex_response_is_drawn_in_its_plane():
    w = np.geomspace(0.1, 10, 20)
    z = 2 / (1 + 1j * w) + np.random.default_rng(0).normal(0, 0.01, 20)
    fit = fm.nls("z ~ R/(1 + 1i*w*tau)", {"w": w, "z": z})
    (ax,) = fit.plot().figure.axes
    np.testing.assert_allclose(points(ax), np.column_stack([z.real, z.imag]))
    real, imaginary = ax.lines[0].get_data()
    radius = fit.coef["R"] / 2
    np.testing.assert_allclose(np.hypot(real - radius, imaginary), radius)
    assert [each.get_xlabel() for each in fit.plot(which="w").figure.axes] == ["w", "w"]


def test_a_grid_is_drawn_as_maps():
    x, y = np.meshgrid(np.arange(12.0), np.arange(9.0))
    z = np.exp(-((x - 5) ** 2 + (y - 4) ** 2) / 9) + np.random.default_rng(0).normal(
        0, 0.02, x.shape
    )
    fit = fm.nls("z ~ A*exp(-((x - a)^2 + (y - b)^2)/w)", {"x": x, "y": y, "z": z})
    axes = fit.plot().figure.axes[:3]
    assert [ax.get_title() for ax in axes] == ["Data", "Fit", "Residuals"]
    data, fitted, residuals = (ax.collections[0].get_array() for ax in axes)
    np.testing.assert_allclose(data, z)
    np.testing.assert_allclose(fitted + residuals, z)


def test_each_experiment_has_its_smooth_trajectory():
    theoph = load("Theoph").query("Subject in ['1', '5']")
    fit = fm.nls(ORAL, theoph, time="Time", experiment="Subject")
    (ax,) = fit.plot().figure.axes
    (ka, clearance, volume) = fit.coef[["ka", "CL", "V"]]
    for line, subject in zip(ax.lines, legend(ax), strict=True):
        (t, curve), ke = line.get_data(), clearance / volume
        dose = theoph.loc[theoph["Subject"] == subject, "Dose"].iloc[0]
        expected = dose * ka / volume / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))
        np.testing.assert_allclose(curve, expected, atol=1e-5)


def test_a_function_that_mixes_rows_is_drawn_at_its_rows():
    smear = {"smear": lambda values: np.convolve(values, [0.7, 0.3])[:-1]}
    fit = fm.nls("y ~ smear(a*exp(-k*t))", decay(), {"a": 10, "k": 0.5}, functions=smear)
    np.testing.assert_allclose(fit.plot().lines[0].get_ydata(), fit.fitted)


def test_a_group_with_no_usable_rows_keeps_an_empty_panel():
    data = load("Puromycin")
    data.loc[data["state"] == "treated", "rate"] = np.nan
    with pytest.warns(fm.FitWarning):
        fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", data, "state")
    empty, other = fits.plot().figure.axes
    assert (empty.get_title(), empty.has_data()) == ("treated (failed)", False)
    assert len(points(other)) == 11


def test_a_mixed_fit_has_both_curves_in_each_panel():
    fit = fm.lme("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))
    ax = fit.plot().figure.axes[3]
    own, population = ax.lines
    new = pd.DataFrame({"Days": own.get_xdata(), "Subject": ax.get_title()})
    np.testing.assert_allclose(own.get_ydata(), fit.predict(new))
    np.testing.assert_allclose(population.get_ydata(), fit.predict(new, population=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: fm.lm("weight ~ Time*Diet", load("ChickWeight")).plot(),
        lambda: fm.lm("breaks ~ wool*tension", load("warpbreaks")).plot(),
        lambda: fm.ridge("mpg ~ .", load("mtcars")).plot(),
        lambda: fm.lm("Sepal.Width ~ Petal.Width*Species", load("iris")).plot(residuals=True),
    ],
)
def test_a_legend_covers_no_data(make):
    (ax := make()).figure.draw_without_rendering()
    marks = np.concatenate(
        [*(line.get_xydata() for line in ax.lines[:-1]), ax.lines[0].get_xydata()]
    )
    marks = np.concatenate([marks, points(ax)]) if ax.get_xlabel() != "lam" else marks
    assert not ax.get_legend().get_window_extent().count_contains(ax.transData.transform(marks))


def test_the_minimum_of_ridge_fills_a_good_part_of_its_panel():
    fit = fm.ridge("Employed ~ .", load("longley"))
    low, high = fit.plot(which="cv").get_ylim()
    assert low < fit.cv["error"].min() < high < fit.cv["error"].max() / 5


def test_diagnostics_name_the_outliers_in_each_panel_apart():
    fit = fm.lm("mpg ~ wt", load("mtcars").set_axis([f"car number {i}" for i in range(32)]))
    (figure := fit.diagnostics()).draw_without_rendering()
    worst = set(fit.augment()[".std_resid"].abs().nlargest(3).index)
    for ax in figure.axes[:-1]:
        assert {text.get_text() for text in ax.texts} == worst
        boxes = [text.get_window_extent() for text in ax.texts]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    titles = [ax.get_title() for ax in fit.diagnostics(["qq", "wt"]).axes]
    assert titles == ["Normal quantiles", "Residuals against wt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": "both"}, "`interval` must be"),
        ({"level": 95}, "level"),
        ({"by": "speed"}, "both the axis and the colours"),
        ({"by": "colour"}, "colour"),
        ({"components": True, "back_transform": "mean"}, "add up only"),
        ({"interval": "prediction"}, "known only at its rows"),
    ],
)
def test_what_cannot_be_drawn_is_refused(options, message):
    fit = fm.lm("dist ~ speed", load("cars"), weights=np.arange(1.0, 51))
    with pytest.raises(fm.Error, match=message):
        fit.plot(**{"which": "speed"} | options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Vm[g]*x/(K + x)", r"\frac{{\mathrm{Vm}}_{g} \, x}{K + x}"),
        ("a - (b - c) - 2e-5*x^(2*k)", r"a -\left(b -c\right) -2 \times 10^{-5} \, {x}^{2 \, k}"),
        ("a/b*c/sqrt(x)", r"\frac{a}{b}\,\frac{c}{\sqrt{x}}"),
        ("x*2", r"x \cdot 2"),
    ],
)
def test_an_equation_is_typeset_as_it_was_written(text, expected):
    assert latex(parse_expression(text)) == expected
    mathtext.MathTextParser("path").parse(f"${expected}$")


def test_a_linear_equation_follows_the_table():
    page = fm.lm("mpg ~ wt + hp", load("mtcars"))._repr_html_()
    assert r"\mathrm{mpg} = 37.227 -3.8778\,\mathrm{wt} -0.031773\,\mathrm{hp}" in page
