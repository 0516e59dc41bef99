"""The numerics on arrays, against the textbook's formulas with one dense covariance matrix."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

from formulamodels.mixed import newton
from formulamodels.mixed.likelihood import Deviance, LinearMixedModel, Variances
from formulamodels.mixed.reduction import Groups, reduce_groups
from formulamodels.mixed.small_sample import noise_in_variances
from formulamodels.mixed.within import WithinErrors

NONE = np.empty(0)


def example(seed, q=3, p=2, **options):
    """Groups of one to six rows, so some have fewer rows than effects."""
    random = np.random.default_rng(seed)
    groups = Groups.of_sizes(random.integers(1, 7, 14))
    columns = random.normal(size=(q + p + 1, groups.sizes.sum()))
    columns[-1] += groups.times(columns[:q], random.normal(size=(q, 14)))
    model = LinearMixedModel(columns, groups, q, correlated=True, restricted=True)
    variances = Variances(random.normal(size=(q, q)), random.uniform(0.3, 2, q), NONE)
    return replace(model, **options), variances


def marginal(model, relative):
    """ZDZ' for all rows."""
    blocks = np.split(model.columns[: model.q].T, model.groups.starts[1:])
    return linalg.block_diag(*[z @ relative @ z.T for z in blocks])


def dense_deviance(model, variances):
    factor = variances.basis * variances.scales
    x, y = model.columns[model.q : -1].T, model.columns[-1]
    inverse = np.linalg.inv(np.eye(len(y)) + marginal(model, factor @ factor.T))
    residuals = y - x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse @ y)
    rss, count = residuals @ inverse @ residuals, len(y) - model.restricted * x.shape[1]
    variance = rss / count if model.sigma is None else model.sigma**2
    value = count * np.log(2 * np.pi * variance) + rss / variance - np.linalg.slogdet(inverse)[1]
    return value + model.restricted * np.linalg.slogdet(x.T @ inverse @ x)[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_factors_keep_each_cross_product(seed):
    model, _ = example(seed)
    between, within = reduce_groups(model.columns, model.groups, model.q)
    total = np.einsum("iag,ibg->ab", between, between)
    total[model.q :, model.q :] += within.T @ within
    np.testing.assert_allclose(total, model.columns @ model.columns.T, atol=1e-10)


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("sigma", [None, 0.7])
def test_the_deviance_is_the_dense_one(restricted, sigma):
    model, variances = example(1, restricted=restricted, sigma=sigma)
    assert Deviance(model, variances).value == pytest.approx(dense_deviance(model, variances))


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("kind", ["plain", "known", "curve"])
def test_the_derivatives_are_exact(restricted, kind):
    model, variances = example(2, restricted=restricted, sigma=0.7 if kind == "known" else None)
    if kind == "curve":
        slopes = np.random.default_rng(0).random((2, model.columns.shape[1]))
        errors = WithinErrors(curve=lambda theta: (theta @ slopes, slopes), units=np.ones(2))
        model, variances = replace(model, errors=errors), variances._replace(theta=np.ones(2))
    local = newton.LocalModel(Deviance(model, variances))
    step = 1e-3 * np.random.default_rng(1).normal(size=len(local.gradient))
    below, middle, above = (local.moved(share * step).value for share in (-1, 0, 1))
    assert (above - below) / 2 == pytest.approx(local.gradient @ step, rel=1e-4)
    assert above + below - 2 * middle == pytest.approx(step @ local.hessian @ step, rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_no_nearby_covariance_is_better(seed):
    model, _ = example(seed, restricted=bool(seed % 2))
    best, _ = newton.minimise(newton.first_guess(model, NONE))
    basis, scales, _ = best.variances
    for nudge in 0.01 * np.random.default_rng(0).normal(size=(30, 3, 3)):
        other = Variances(basis @ (np.diag(scales) + nudge), np.ones(3), NONE)
        assert Deviance(model, other).value > best.value


def test_the_adjustment_is_kenward_and_rogers():
    model, variances = example(3)
    point = Deviance(model, variances)
    excess, changes = noise_in_variances(point)
    basis, x = point.sigma * point.r_inverse[:-1, :-1], model.columns[model.q : -1].T
    factor = variances.basis * variances.scales
    inverse = np.linalg.inv(np.eye(len(x)) + marginal(model, factor @ factor.T)) / point.sigma**2
    slopes = [
        np.eye(len(x)),
        *(marginal(model, unit.reshape(3, 3)) for unit in model.entries.units),
    ]
    weighted = inverse @ x @ basis
    projection = inverse - weighted @ weighted.T
    information = [[np.trace(projection @ a @ projection @ b) / 2 for a in slopes] for b in slopes]
    w, moved = np.linalg.inv(information), np.array(slopes) @ weighted
    expected = np.einsum("ij,ina,jnb->ab", w, moved, projection @ moved)
    np.testing.assert_allclose(excess, expected, rtol=1e-8)
    first = (weighted.T @ moved)[:, 0, 0]
    assert changes[:, 0, 0] @ changes[:, 0, 0] == pytest.approx(first @ w @ first)
