"""The penalised solvers on plain arrays: optimality conditions, closed forms and refits."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from formulamodels.linalg.blas import one_blas_thread
from formulamodels.linear.model import linear_problem
from formulamodels.penalised import cross_validation as validation
from formulamodels.penalised import ridge
from formulamodels.penalised.data_matrix import Centred, DataMatrix
from formulamodels.penalised.observations import folds_of_moments, observe
from formulamodels.penalised.paths import solve_path
from formulamodels.penalised.penalties import FIT_TOLERANCE, Bridge, ElasticNet, grid
from formulamodels.penalised.reduction import Layout, reduce_columns, reduce_moments
from formulamodels.penalised.spectrum import spectrum_of_columns
from formulamodels.rows import HeldRows

SEEDED = settings(deadline=None, derandomize=True, database=None, max_examples=120)


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    with one_blas_thread():
        yield


def simulate(n, p, seed=0, kind="correlated", weighted=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(p, n)) + {"collinear": 100, "correlated": 1}.get(kind, 0) * rng.normal(
        size=n
    )
    if kind == "repeated":
        x = x[rng.integers(p // 2 + 1, size=p)]
        x[-1] = 0.1
    if kind == "binary":
        x = (x > 0.5) * 1.0
    x = x * rng.uniform(0.2, 5, (p, 1)) + rng.normal(size=(p, 1)).round()
    y = x[:3].sum(axis=0) + rng.normal(size=n)
    weights = rng.uniform(0.2, 2, n)
    return DataMatrix(np.vstack([np.ones(n), x, y]), weights / weights.mean() if weighted else None)


@st.composite
def problems(draw):
    n, p = draw(st.sampled_from([(40, 2), (30, 8), (60, 40), (12, 30), (15, 130)]))
    kind = draw(st.sampled_from(["plain", "correlated", "collinear", "repeated", "binary"]))
    rows = simulate(n, p, draw(st.integers(0, 10**6)), kind, draw(st.booleans()))
    centred = draw(st.booleans())
    penalised = np.ones(p + 1, bool)
    penalised[:2] = not centred, draw(st.booleans())
    return rows, Layout(penalised, centred, draw(st.booleans()))


def pieces(rows, layout):
    """X, y, the weights, and the scale on which each coefficient is penalised (0 if free)."""
    x, y = rows.columns[:-1].T, rows.columns[-1]
    w = np.ones(len(y)) if rows.weights is None else rows.weights
    sd = np.sqrt(np.average((x - np.average(x, 0, w)) ** 2, 0, w))
    scale = np.where(np.ptp(x, axis=0) > 0, sd, np.abs(x[0]) + (x[0] == 0))
    return x, y, w, layout.penalised * (scale if layout.standardize else 1.0)


def observed(rows, layout):
    *x, y = rows.columns[1:]
    table = {f"x{j}": column for j, column in enumerate(x)} | {"y": y}
    return observe(HeldRows(linear_problem("y ~ .", table, weights=rows.weights)), layout)


def full_path(rows, layout, penalty):
    problem = observed(rows, layout).reduced()
    lams = grid(penalty, problem, len(rows) < len(layout.penalised))
    path = solve_path(problem, penalty, lams, FIT_TOLERANCE)
    coef = problem.recovery.expand(path).dense(len(layout.penalised))
    x, y, w, scale = pieces(rows, layout)
    neg_gradient = (y - coef @ x.T) * w @ x / len(y)
    slack = 1e-8 * np.sqrt(np.mean(y**2) * np.mean(x**2, axis=0))
    return lams[:, None], coef * scale, neg_gradient, scale, slack


@SEEDED
@given(problems(), st.sampled_from([1.0, 1.0, 0.9, 0.3, 0.01, 0.0]))
def test_elastic_net_meets_its_optimality_conditions(problem, alpha):
    lam, b, neg_gradient, scale, slack = full_path(*problem, ElasticNet(alpha))
    slope = lam * scale * (alpha * np.sign(b) + (1 - alpha) * b)
    assert (np.abs(neg_gradient - slope) <= slack + (b == 0) * lam * alpha * scale).all()
    assert alpha == 0 or not b[0].any()


@settings(SEEDED, max_examples=50)
@given(problems(), st.sampled_from([1.1, 1.5, 2.0, 3.0, 5.0]))
def test_convex_bridge_is_stationary(problem, gamma):
    lam, b, neg_gradient, scale, slack = full_path(*problem, Bridge(gamma))
    slope = lam * scale * gamma / 2 * np.sign(b) * np.abs(b) ** (gamma - 1)
    assert (np.abs(neg_gradient - slope) <= 10 * slack).all()


@pytest.mark.parametrize("gamma", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("shape", [(50, 10), (25, 150)])
def test_no_single_coordinate_improves_a_concave_bridge(gamma, shape):
    layout = Layout(np.arange(shape[1] + 1) > 0, True, True)
    lam, b, neg_gradient, scale, _ = full_path(simulate(*shape), layout, Bridge(gamma))
    b, neg_gradient = b[:, 1:], neg_gradient[:, 1:] / scale[1:]
    assert not b[0].any()
    assert b[1].any()
    for share in np.linspace(0, 1, 201):  # every minimum lies between 0 and least squares
        other = share * (b + neg_gradient)
        change = (other - b) * (other - b - 2 * neg_gradient) + lam * (
            abs(other) ** gamma - abs(b) ** gamma
        )
        assert change.min() > -1e-12


def solve_ridge(x, y, w, scale, lam):
    stacked = np.vstack([x * np.sqrt(w)[:, None], np.diag(np.sqrt(lam) * scale)])
    return np.linalg.lstsq(stacked, np.append(y * np.sqrt(w), 0 * scale), rcond=None)[0]


@settings(SEEDED, max_examples=60)
@given(problems(), st.sampled_from([1e-3, 1.0]))
def test_ridge_equals_a_direct_solve_and_leave_one_out_equals_refits(problem, lam):
    rows, layout = problem
    x, y, w, scale = pieces(rows, layout)
    data = observed(rows, layout)
    spectrum, n = data.spectrum(), len(y)
    if np.ptp(x[:, 1]) == 0 or np.sum(x[:, 1] != np.median(x[:, 1])) == 1:
        return  # the free column has no estimate, or none without one of the rows
    assert_allclose(
        spectrum.coef(np.array([lam]))[0], solve_ridge(x, y, w, scale, n * lam), 0, 1e-7
    )
    errors = [
        y[i] - x[i] @ solve_ridge(x, y, w * (np.arange(n) != i), scale, n * lam) for i in range(n)
    ]
    curve = data.leave_one_out(spectrum, np.array([lam]))
    assert_allclose(curve.error, np.average(np.square(errors), weights=w), rtol=1e-7)


@pytest.mark.parametrize("shape", [(40, 6), (20, 150)])
def test_the_refined_lambda_is_the_true_minimum(shape):
    data = observed(simulate(*shape, seed=1), Layout(np.arange(shape[1] + 1) > 0, True, True))
    spectrum = data.spectrum()
    curve = ridge.refine(data.leave_one_out(spectrum, ridge.ridge_grid(spectrum)))
    around = data.leave_one_out(spectrum, curve.lams[curve.best] * np.exp([-1e-4, 0, 1e-4]))
    assert around.best == 1
    assert_allclose(around.error[1], curve.error.min(), rtol=1e-9)
    assert (np.diff(curve.lams) < 0).all()


def test_ridge_keeps_its_digits_when_units_differ_vastly():
    columns = simulate(30, 4).columns * np.array([1, 1e-9, 1e10, 1, 1e5, 1])[:, None]
    spectrum = observed(DataMatrix(columns), Layout(np.ones(5, bool), False, False)).spectrum()
    with mpmath.workdps(80):
        x, y = mpmath.matrix(columns[:-1].T.tolist()), mpmath.matrix(columns[-1].tolist())
        exact = (x.T * x + 30 * mpmath.mpf(1e-19) * mpmath.eye(5)) ** -1 * (x.T * y)
    assert_allclose(spectrum.coef(np.array([1e-19]))[0], [float(b) for b in exact], rtol=1e-10)


def test_summaries_of_partitions_give_the_same_fits_as_the_rows():
    rows, layout = simulate(90, 12, weighted=True), Layout(np.arange(13) > 1, True, True)
    labels = np.arange(90) % 5
    rows.columns[5] = np.arange(90) == 7  # constant once its fold is held out
    cuts = [slice(0, 5), slice(5, 50), slice(50, 90)]
    parts = []
    for fold in range(5):
        first, *others = (rows.take(cut).take(labels[cut] == fold).moments() for cut in cuts)
        parts.append(sum(others, first))
    total = sum(parts[1:], parts[0])
    merged = folds_of_moments(reduce_moments(total, layout), total, parts, layout)
    direct = validation.Folds(
        reduce_columns(rows.centred(), layout),
        5,
        True,
        lambda k: (
            reduce_columns(rows.take(labels != k).centred(), layout),
            rows.take(labels == k),
        ),
    )
    lams = grid(ElasticNet(1.0), merged.whole, False)

    def solve(problem, is_fold):
        return solve_path(problem, ElasticNet(1.0), lams, FIT_TOLERANCE)

    (path, curve), (expected_path, expected) = (
        validation.cross_validate(folds, lams, solve) for folds in (merged, direct)
    )
    assert_allclose(path.coef, expected_path.coef, atol=1e-11)
    assert_allclose([curve.error, curve.std_error], [expected.error, expected.std_error], 1e-10)
    assert_allclose(reduce_moments(rows.moments(), layout).matrix, merged.whole.matrix, atol=1e-13)

    root = rows.centred()
    r_factor = Centred(root.weight, root.mean, np.linalg.qr(root.columns.T, mode="r").T)
    spectrum = spectrum_of_columns(reduce_columns(r_factor, layout), 90)
    sums = ridge.sums_from_rows(spectrum, lams)
    data = observed(rows, layout)
    assert_allclose(
        ridge.curve_of_sums(lams, sum(sums(rows.take(cut)) for cut in cuts)).error,
        data.leave_one_out(data.spectrum(), lams).error,
        rtol=1e-10,
    )
