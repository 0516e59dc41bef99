"""Four tests of what least squares assumes of the errors, made on the weighted residuals.

- Equal variance: Breusch and Pagan's, as Koenker (1981) studentised it.
- Independence: Durbin and Watson's, against positive correlation of neighbouring rows.
- Normality: Shapiro and Wilk's, by Royston's (1995) approximation.
- No outlier: the largest studentised residual, with a Bonferroni correction.

The numbers are those of R's `lmtest::bptest`, `lmtest::dwtest`, `shapiro.test` and
`car::outlierTest`. With weights `bptest` depends on their units, and ours does not.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from formulamodels.arrays import Floats, Ints
from formulamodels.inference.distributions import t_p_value
from formulamodels.inference.frames import labelled
from formulamodels.inference.influence import Influence, bases, free_count
from formulamodels.linalg.qr import qr_update
from formulamodels.problem import EQUAL_ERRORS, Estimate, Problem, Solution

EXACT_DURBIN_WATSON = 100  # from this many rows lmtest takes the statistic to be normal
MAX_SHAPIRO_WILK = 5000  # rows: Royston's p-value is fitted up to here
_ALIASED = 1e-7  # the share of a column that R takes for rounding error
_NO_TEST = math.nan, math.nan
_LOG_STEP = 0.08  # of Imhof's integral, which then matches F distributions to eight digits


def residual_tests(problem: Problem, estimate: Estimate) -> pd.DataFrame:
    """The table of `check`. For a family, only the test for an outlier holds."""
    solution, errors, counted = estimate.solution, problem.errors, problem.counted
    studentised = Influence(problem, estimate).measures()["student_resid"]
    raw = problem.residuals(solution.coef)
    plain, residuals = (problem.weighted(r)[counted] for r in (raw, errors.working_residuals(raw)))
    residuals = residuals / np.abs(residuals).max()  # so that their fourth powers cannot overflow
    if problem.nobs < len(problem.table):
        problem = problem.take(counted)
    df = math.inf if errors.known_sd or not errors.is_normal else estimate.df_resid - 1
    tests = [_NO_TEST] * 3
    if errors.is_normal:
        tests[0] = _breusch_pagan(problem, solution, residuals)
        tests[1] = _durbin_watson(problem, solution, residuals)
        tests[2] = _shapiro_wilk(plain)
    names = ["Breusch-Pagan", "Durbin-Watson", "Shapiro-Wilk", "Outlier"]
    values = np.array([*tests, _outlier(studentised, df)])
    return labelled(values, names, ["statistic", "p_value"])


def _breusch_pagan(problem: Problem, solution: Solution, residuals: Floats) -> tuple[float, float]:
    """N times the R² of the squared residuals on the model's gradient and a constant."""
    squares, size = residuals**2 - np.mean(residuals**2), len(residuals)
    factor = solution.cov_factor[:, np.nan_to_num(solution.cov_factor).any(axis=0)]

    def block(rows: slice | Ints) -> Floats:
        basis = problem.model.project(solution.coef, problem.table.take(rows), factor)
        return np.column_stack([basis, np.ones(len(basis)), squares[rows]])

    # With the constant last, it is the one column to be aliased if the model has an intercept.
    width = factor.shape[1] + 2
    r_factor = qr_update(replace(problem, errors=EQUAL_ERRORS).blocks(block, width), width)
    rank = width - 1 - (abs(r_factor[-2, -2]) < _ALIASED * math.sqrt(size))
    effects = r_factor[:rank, -1]
    statistic = float(size * (effects @ effects) / (squares @ squares))
    return (statistic, special.chdtrc(rank - 1, statistic)) if rank > 1 else _NO_TEST


def _durbin_watson(problem: Problem, solution: Solution, residuals: Floats) -> tuple[float, float]:
    """The statistic, and the chance of one as small."""
    statistic = float(np.sum(np.diff(residuals) ** 2) / (residuals @ residuals))
    size = len(residuals)
    df = size - free_count(solution)
    if size < EXACT_DURBIN_WATSON:
        basis = np.vstack([basis for _, basis in bases(problem, solution)])
        steps = np.diff(np.eye(size) - basis @ basis.T, axis=0)
        values = np.linalg.eigvalsh(steps.T @ steps)[-df:]
        return statistic, _chance_negative(values - statistic)
    # The moments need D·Q and Dᵀ·D·Q, where D takes differences and Q is the basis.
    width = solution.cov_factor.shape[1]
    product, bends = np.zeros((width, width)), 0.0
    last_row, last_step = None, np.zeros((1, width))
    for _, basis in bases(problem, solution):
        steps = np.diff(basis, axis=0, prepend=basis[:1] if last_row is None else last_row)
        product += steps.T @ steps
        changes = np.diff(steps, axis=0, prepend=last_step)
        bends += np.einsum("ij,ij->", changes, changes)
        last_row, last_step = basis[-1:], steps[-1:]
    trace = 2 * (size - 1) - np.trace(product)
    square_trace = 2 * (3 * size - 4) - 2 * (bends + np.sum(last_step**2)) + np.sum(product**2)
    variance = 2 * (square_trace - trace**2 / df) / (df * (df + 2))
    return statistic, special.ndtr((statistic - trace / df) / np.sqrt(variance))


def _chance_negative(values: Floats) -> float:
    """The chance that Σ values·z² < 0 for standard normal z.

    This is Imhof's (1961) inversion, along a line near the saddle point, so that a small chance
    keeps its digits.
    """
    if values.min() >= 0 or values.max() <= 0:
        return float(values.max() <= 0)
    if values.sum() < 0:
        return 1 - _chance_negative(-values)
    shifts = np.linspace(0.02, 0.98, 25) / (-2 * values.min())
    heights = -np.log1p(2 * np.outer(shifts, values)).sum(axis=1) / 2 - np.log(shifts)
    shift = shifts[heights.argmin()]
    tilted = 2 * values / (1 + 2 * shift * values)
    width = 1 / math.hypot(1 / shift, *tilted)
    u = np.arange(0, 4 + 60 / len(values), _LOG_STEP)
    t = width * np.sinh(u)
    slopes = np.outer(t, tilted)
    size = np.exp(-np.log1p(slopes**2).sum(axis=1) / 4) / np.hypot(1, t / shift)
    angle = np.arctan(slopes).sum(axis=1) / 2 + np.arctan(t / shift)
    terms = size * np.cos(angle) * width * np.cosh(u)
    return float(np.exp(heights.min()) * (terms.sum() - terms[0] / 2) * _LOG_STEP / math.pi)


def _shapiro_wilk(residuals: Floats) -> tuple[float, float]:
    from scipy import stats

    if not 3 <= len(residuals) <= MAX_SHAPIRO_WILK:
        return _NO_TEST
    statistic, p_value = stats.shapiro(residuals / np.abs(residuals).max())
    return statistic, p_value


def _outlier(studentised: Floats, df: float) -> tuple[float, float]:
    known = studentised[~np.isnan(studentised)]
    if not len(known):
        return _NO_TEST
    largest = known[np.abs(known).argmax()]
    return largest, min(len(known) * t_p_value(largest, df), 1.0)
