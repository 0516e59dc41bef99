"""Formulas as the users of statsmodels write them."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm


def table(size, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 9, size),
            "z": rng.normal(size=size),
            "body mass": rng.uniform(2, 5, size),
            "hour": rng.integers(0, 24, size),
            "g": rng.choice(list("abcd"), size),
            "h": rng.choice(["u", "v", "w"], size),
            "k": rng.choice([1, 2, 4, 8], size),
            "flag": rng.random(size) < 0.5,
        }
    )
    return data.assign(y=5 + np.sin(data.x) + data.z * (data.g == "b") / 3 + rng.random(size))


DATA = table(300, 0)
NEW = table(40, 1).query("1.2 < x < 8.8 and -2 < z < 2")
TERMS = """
    x ; 1 ; x + z ; x - 1 ; 0 + x + z ; x*z ; x:z ; (x + z + g)**2 ; (x + z)*g ; x*z - x:z
    g ; g - 1 ; g*h ; g:h ; g/h ; g/x ; x:g ; x*g*h ; 0 + g:h ; g + g:h ; flag ; flag*x ; g:flag
    C(k) ; C(g) ; C(g):x ; C(g)*C(k) ; 0 + C(k) ; C(flag) ; C(x > 5)
    C(g, Treatment) ; C(g, Treatment()) ; C(g, Treatment("c")) ; C(g, Treatment(reference='b'))
    C(g, Treatment(2)) ; C(g, Treatment(-1)) ; C(k, Treatment(4)) ; C(k, Treatment(reference=0))
    C(flag, Treatment(True)) ; C(g, Sum) ; C(g, Sum()) ; C(g, Sum("b")) ; C(g, Sum(omit=0))
    C(g, Helmert) ; C(g, Diff) ; C(k, Poly) ; C(k, Poly(scores=[1, 2, 4, 8])) ; C(g, Poly())
    C(g, contrast=Sum) ; C(g, levels=["d", "c", "a", "b"]) ; C(k, levels=[8, 4, 2, 1])
    C(g, Treatment(1), levels=["d", "c", "a", "b"]) ; C(g, Diff, levels=['b', 'a', 'd', 'c'])
    C(h, [[1, 0], [0, 1], [-1, -1]]) ; C(h, [[-1], [0], [1]]) ; C(g, Sum)*C(h, Sum)
    C(g, Sum)*x ; 0 + C(g, Diff) ; C(g, Helmert):x
    Q("body mass") ; Q('body mass')*g ; np.log(Q("body mass")) ; C(Q("k")) ; I(Q("body mass")**2)
    center(x) ; center(x)*center(z) ; 0 + center(x) ; center(np.log(x)) ; I(center(x)**2)
    standardize(x) ; standardize(x, ddof=1) ; standardize(x, center=False) ; standardize(x):g
    standardize(x, rescale=False) ; standardize(center(x)*z)
    np.log(x) ; np.log10(x) + np.sqrt(x) ; np.exp(-x) ; np.power(x, 2) ; np.abs(z) ; np.log1p(x)
    x + I(x**2) + I(x**3) ; I(x*z) ; I(1/x) ; I(x + z) ; I(x > 5) ; I((x > 3) & (z < 0))
    I(g == "a") ; g.isin(["a", "c"]) ; np.where(x > 5, x - 5, 0) ; np.maximum(x - 5, 0)
    np.sin(2*np.pi*hour/24) + np.cos(2*np.pi*hour/24) ; np.clip(z, -1, 1) ; np.floor(x)
    bs(x, df=5) ; bs(x, 4) ; bs(x, df=4, degree=2) ; bs(x, knots=[3, 6], degree=1)
    bs(x, df=3, degree=0) ; bs(x, df=4):g ; bs(x, df=5, knots=None)
    0 + bs(x, df=6, include_intercept=True) ; bs(x, df=5, lower_bound=0, upper_bound=10)
    cr(x, df=4) ; 0 + cr(x, 5) ; cr(x, df=4, constraints="center") ; 0 + cr(x, knots=[3, 5, 7])
    0 + cr(hour, df=5) ; 0 + cr(x, df=3) ; 0 + cr(x, df=4, lower_bound=2, upper_bound=8)
    cr(x, df=3, constraints='center')*h ; 0 + cc(hour, df=5) ; cc(x, df=3, constraints="center")
    0 + cc(hour, df=4, lower_bound=0, upper_bound=24) ; 0 + cc(hour, knots=[3, 6], upper_bound=12)
    0 + te(cr(x, df=3), cr(z, df=4)) ; te(cr(x, df=3), cc(hour, df=3), constraints="center")
    0 + te(bs(x, df=4), z) ; te(cr(x, df=4), constraints="center")
"""
FORMULAS = [
    f"y ~ {terms.strip()}" for line in TERMS.strip().splitlines() for terms in line.split(";")
]
FORMULAS += ["np.log(y) ~ x", "Q('body mass') ~ x", "I(y - x) ~ z", "standardize(y) ~ 0 + x"]


@pytest.mark.parametrize("formula", FORMULAS)
def test_against_statsmodels(formula):
    smf = pytest.importorskip("statsmodels.formula.api")
    with warnings.catch_warnings(action="ignore"):  # about aliased columns
        theirs, ours = smf.ols(formula, DATA).fit(), fm.lm(formula, DATA)
    assert_allclose(ours.fitted, theirs.fittedvalues, atol=1e-9)
    assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-9)
    assert ours.df_resid == theirs.df_resid


@pytest.mark.parametrize(
    "terms",
    [
        'C(g, Treatment("c"))',
        "C(k, Treatment(1))",
        "C(k, Treatment(3))",
        'C(g, Sum("a"))',
        "C(g, Helmert)",
        'C(g, Diff, levels=["d", "c", "a", "b"])',
        "C(k, Poly([1, 2, 4, 8]))",
        "standardize(x)",
        'cr(x, df=5, constraints="center")',
        "cc(hour, df=6)",
        'te(cr(x, df=3), cc(hour, df=4), constraints="center")',
    ],
)
def test_the_columns_are_those_of_patsy(terms):
    assert_allclose(fm.model_matrix(f"~ {terms}", DATA), patsy.dmatrix(terms, DATA), atol=1e-10)


class Linear:
    def code_without_intercept(self, levels):
        return patsy.ContrastMatrix(np.arange(len(levels))[:, None], [".trend"])

    code_with_intercept = code_without_intercept


@pytest.mark.parametrize(
    "coding",
    [
        patsy.Diff,
        patsy.Helmert(),
        patsy.Treatment("c"),
        patsy.Poly([1, 2, 4, 8]),
        patsy.ContrastMatrix([[1], [2], [4], [8]], [".dose"]),
        np.array([[1, 0], [1, 1], [0, 1], [-2, -2]]),
        Linear(),
    ],
)
def test_codings_as_objects(coding):
    fit = fm.lm("y ~ g", DATA, contrasts={"g": coding})
    expected = np.linalg.lstsq(patsy.dmatrix("C(g, coding)", DATA), DATA.y, rcond=None)[0]
    assert_allclose(fit.coef, expected)
    assert_allclose(pickle.loads(pickle.dumps(fit)).update().coef, expected)
    assert fm.anova(fit, type=3)["df"]["g"] == len(expected) - 1


def test_a_labelled_matrix_is_matched_by_level():
    matrix = pd.DataFrame({"_w": [1, 0, 0]}, index=["w", "u", "v"])
    design = fm.model_matrix("~ h", DATA, contrasts={"h": matrix})
    assert_allclose(design["h_w"], DATA.h == "w")
    with pytest.raises(fm.DataError, match="a row for each of the levels 'a'"):
        fm.model_matrix("~ g", DATA, contrasts={"g": matrix})


# From R 4: table(cut(c(1, 2, 2.5, 4, 7, 10), ...)).
@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("c(0, 2, 5, 10)", {"(0,2]": 2, "(2,5]": 2, "(5,10]": 2}),
        ("3", {"(0.991,4]": 4, "(4,7]": 1, "(7,10]": 1}),
        ("c(1, 4, 10), include.lowest = TRUE", {"[1,4]": 4, "(4,10]": 2}),
        ("c(1, 4, 10), right = FALSE, include.lowest = TRUE", {"[1,4)": 3, "[4,10]": 3}),
        ("c(-Inf, 2.25, Inf)", {"(-Inf,2.25]": 2, "(2.25, Inf]": 4}),
        ("c(20, 3, 0), labels = c('low', 'high')", {"low": 3, "high": 3}),
    ],
)
def test_cut(arguments, counts):
    data = {"x": [1, 2, 2.5, 4, 7, 10], "y": [1, 2, 4, 8, 16, 32]}
    sums = fm.model_matrix(f"~ 0 + cut(x, {arguments})", data).sum()
    assert sums.tolist() == list(counts.values())
    assert all(map(str.endswith, sums.index, counts))
    fit = fm.lm(f"y ~ cut(x, {arguments})", data)
    assert fit.predict({"x": [2]}).item() == pytest.approx(fit.fitted[1])


@pytest.mark.parametrize("terms", ["cr(x, 4)", "cc(x, 4)", "te(cr(x, 3), z, constraints='center')"])
def test_the_equation_is_the_fit(terms):
    fit = fm.lm(f"y ~ 0 + {terms}", DATA)
    for x in -3, 4, 12:
        value = fit.equation().rhs.subs({"x": x, "z": 0.5})
        assert float(value) == pytest.approx(fit.predict({"x": [x], "z": [0.5]}).item())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("cr(x)", "Give `df` or `knots`"),
        ("cr(x, df=1)", "from 3"),
        ("cr(x, knots=[20])", "strictly between"),
        ("cr(x, df=3, constraints=[1, 0, 0, 0])", "only constraint"),
        ("te(cr(x, 100), cr(z, 100))", "5,000 columns"),
        ("te(cr(x, 3), g)", "is a factor"),
        ("C(g, Treatment('e'))", "no level 'e'"),
        ("C(g, Sum(7))", "no level '7'"),
        ("C(g, Poly([1, 2]))", "score for each"),
        ("C(g, Backward)", "The codings are"),
        ("C(g, [[1, 2], [3]])", "a row for each level"),
        ("cut(x, c(2, 5, 10))", "no interval for rows"),
        ("cut(x, c(0, 5, 5, 10))", "all be different"),
        ("cut(x)", "Give the breaks"),
        ("Q('absent')", "no column `absent`"),
        ("x**2", r"I\(x\*\*2\)"),
        ("I(__import__('os'))", "__import__"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(fm.Error, match=message):
        fm.lm(f"y ~ {terms}", DATA)


def test_prediction_needs_no_patsy():
    fit = fm.lm("y ~ C(g, Diff) + te(cr(x, 3), cc(z, 3), constraints='center')", DATA)
    program = (
        "import pickle, sys; sys.modules['patsy'] = None; "
        "print(pickle.load(sys.stdin.buffer).predict({'g': ['a'], 'x': 2, 'z': 0}).item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(fit))
    assert float(printed) == fit.predict({"g": ["a"], "x": 2, "z": 0}).item()


def test_patsy_is_imported_on_first_use_and_evaluates_nothing():
    program = """if True:
        import sys, formulamodels as fm
        cars = fm.datasets.load("mtcars")
        fm.lm("mpg ~ C(cyl, Sum) + bs(wt, 4) + center(Q('hp'))", cars)
        assert "patsy" not in sys.modules
        import patsy.eval
        patsy.eval.EvalEnvironment.eval = patsy.eval.EvalFactor.__init__ = None
        fm.lm("mpg ~ C(cyl, Diff) + te(cr(wt, 3), cc(hp, 3), constraints='center')", cars)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
