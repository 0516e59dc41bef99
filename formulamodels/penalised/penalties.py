"""The penalties that are solved along a path, and their grids of lambda.

Each is written beside RSS/(2n), as the solvers take it. The elastic net is that of Zou and Hastie
(2005), without their rescaling. The bridge is that of Frank and Friedman (1993). A column's
`neg_gradient` is its mean product with the residuals.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError
from formulamodels.native.loader import load_kernels
from formulamodels.penalised.data_matrix import Path
from formulamodels.penalised.reduction import Reduced

# glmnet's grid: its length, its smallest lambda as a share of its largest on tall and on wide data,
# and the floor that it puts under alpha.
GRID_POINTS = 100
TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2
SMALLEST_ALPHA = 1e-3
HEAVY_RIDGE = 0.05  # a ridge penalty of this share of the columns' squares shrinks them by 5%
FIRST_SHARE = 1e-2  # where no coefficient is ever zero, a path starts at this share of the fit
MOST_HALVINGS = 40  # below the grid: 12 more decades, where a fit is least squares to rounding
STEEP_GAMMA = 3.0  # above this, `inverse_slope` is too steep near zero for Newton's method
# How nearly the optimality conditions must hold, as a share of the response's SD. The fit then
# keeps nine digits or more.
FIT_TOLERANCE = 1e-11
_SAFE_LAMBDA = 1e290  # leaves room for products with it


class Penalty(Protocol):
    """A function of each coefficient, which is added to RSS/(2n)."""

    @property
    def description(self) -> tuple[str, str]:
        """The method's name, and what it minimises."""

    @property
    def is_sparse(self) -> bool:
        """Whether it sets coefficients to zero."""

    def kernel(self) -> tuple[Any, float, float]:
        """The compiled solver, the number that gives it its shape, and its lambda over ours."""

    def lambda_range(self, problem: Reduced, is_wide: bool) -> tuple[float, float]:
        """The largest lambda of the grid, and the smallest as a share of it."""

    def threshold(self, lams: Floats, squares: Floats) -> Floats:
        """The `neg_gradient` that a column needs to leave zero, with a row for each lambda."""

    def curvature(self, lam: float, coef: Floats) -> Floats | None:
        """The second derivative at non-zero coefficients, or None unless it is positive."""

    def inverse_slope(self, lam: float, slope: Floats) -> Floats:
        """The coefficients at which it has this slope, if it is strictly convex."""

    def inverse_curvature(self, lam: float, slope: Floats, coef: Floats) -> Floats:
        """The derivative of `inverse_slope`, whose value is `coef`."""

    # The rest have defaults.

    @property
    def is_convex(self) -> bool:
        """Whether every local minimum is the global one."""
        return True

    @property
    def fold_tolerance(self) -> float:
        """As `FIT_TOLERANCE`, for a fold, of which only the error of prediction is wanted."""
        return 1e-8

    def further_lambdas(self, problem: Reduced, last: float) -> Floats:
        """Lambdas to try if the error is least at the `last` of the grid."""
        return np.empty(0)


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """`lam * (alpha |b| + (1 - alpha) b²/2)`. With `alpha` 1 it is the lasso."""

    alpha: float

    @property
    def description(self) -> tuple[str, str]:
        """The method's name, and what it minimises."""
        if self.alpha == 1:
            return "Lasso", "RSS/(2n) + lam * sum(|b|)"
        mixture = "alpha * sum(|b|) + (1 - alpha) * sum(b^2)/2"
        return "Elastic net", f"RSS/(2n) + lam * ({mixture}), alpha = {self.alpha:g}"

    @property
    def is_sparse(self) -> bool:
        """Whether it has a lasso part."""
        return self.alpha > 0

    def kernel(self) -> tuple[Any, float, float]:
        """The active-set solver."""
        kernels = load_kernels("formulamodels.penalised.kernels.elastic_net")
        return kernels.elastic_net_path, self.alpha, 1.0

    def lambda_range(self, problem: Reduced, is_wide: bool) -> tuple[float, float]:
        """The range of glmnet."""
        largest = np.abs(problem.cross).max() / max(self.alpha, SMALLEST_ALPHA)
        return largest, WIDE_RATIO if is_wide else TALL_RATIO

    def threshold(self, lams: Floats, squares: Floats) -> Floats:
        """That of soft thresholding."""
        return self.alpha * lams[:, None]

    def curvature(self, lam: float, coef: Floats) -> Floats | None:
        """That of the ridge part."""
        return np.full(len(coef), lam * (1 - self.alpha)) if self.alpha < 1 else None

    def inverse_slope(self, lam: float, slope: Floats) -> Floats:
        """Soft thresholding, divided by the ridge part."""
        lasso, ridge = lam * self.alpha, lam * (1 - self.alpha)
        excess: Floats = slope - slope.clip(-lasso, lasso)
        return excess / ridge

    def inverse_curvature(self, lam: float, slope: Floats, coef: Floats) -> Floats:
        """Zero for a coefficient that is held at zero."""
        return np.where(coef == 0, 0, 1 / (lam * (1 - self.alpha)))

    def further_lambdas(self, problem: Reduced, last: float) -> Floats:
        """Go on until the ridge part is light.

        The grid grows with the response's units. That suits the lasso part, but not the ridge part.
        """
        squares = problem.squares[problem.squares > 0]
        ridge_share = last * (1 - self.alpha) / squares.mean() if len(squares) else 0.0
        if ridge_share < HEAVY_RIDGE:
            return np.empty(0)
        return np.geomspace(last, last * TALL_RATIO / ridge_share, GRID_POINTS + 1)[1:]


@dataclass(frozen=True)
class Bridge(Penalty):
    """`lam |b|^gamma` beside RSS/n, which is half of that beside RSS/(2n)."""

    gamma: float

    @property
    def description(self) -> tuple[str, str]:
        """The method's name, and what it minimises."""
        return "Bridge regression", f"RSS/n + lam * sum(|b|^gamma), gamma = {self.gamma:g}"

    @property
    def is_convex(self) -> bool:
        """Whether every local minimum is the global one."""
        return self.gamma >= 1

    @property
    def is_sparse(self) -> bool:
        """Whether it has a corner at zero."""
        return self.gamma <= 1

    @property
    def fold_tolerance(self) -> float:
        """Looser where the minimum is smooth, since each further digit costs another round."""
        return 1e-8 if self.is_sparse else 1e-6

    def kernel(self) -> tuple[Any, float, float]:
        """Coordinate descent, or the lasso's own solver."""
        if self.gamma == 1:
            return ElasticNet(1.0).kernel()[0], 1.0, 0.5
        return load_kernels("formulamodels.penalised.kernels.bridge").bridge_path, self.gamma, 0.5

    def lambda_range(self, problem: Reduced, is_wide: bool) -> tuple[float, float]:
        """The lasso's range of thresholds, or else from where 1% of the fit is left."""
        gamma, sizes = np.float64(self.gamma), np.abs(problem.cross)
        if self.is_sparse:
            varies = problem.squares > 0
            ratio = (sizes[varies] / self.threshold(np.ones(1), problem.squares[varies])).max()
            return ratio ** (2 - gamma), (WIDE_RATIO if is_wide else TALL_RATIO) ** (2 - gamma)
        # Under a heavy penalty the coefficients keep one direction, and only shrink along it.
        direction = np.sign(problem.cross) * (sizes / sizes.max()) ** (1 / (gamma - 1))
        curvature = problem.times(Path(np.arange(len(sizes)), direction[None]))[0] @ direction
        length = FIRST_SHARE * (problem.cross @ direction) / curvature
        largest = 2 * sizes.max() / (gamma * length ** (gamma - 1))
        return largest, TALL_RATIO * FIRST_SHARE ** (gamma - 1)

    def threshold(self, lams: Floats, squares: Floats) -> Floats:
        """That of Marjanovic and Solo (2012), which below gamma 1 depends on the column."""
        gamma = self.gamma
        if gamma == 1:
            return lams[:, None] / 2
        power = 1 / (2 - gamma)
        by_lambda = (lams * (1 - gamma)) ** power * (2 - gamma) / (2 - 2 * gamma)
        return np.outer(by_lambda, squares ** (1 - power))

    def curvature(self, lam: float, coef: Floats) -> Floats | None:
        """The second derivative, if gamma is above 1."""
        if self.is_sparse:
            return None
        return lam * self.gamma * (self.gamma - 1) / 2 * np.abs(coef) ** (self.gamma - 2)

    def inverse_slope(self, lam: float, slope: Floats) -> Floats:
        """A power of the slope."""
        size = np.abs(slope)
        size *= 2 / (lam * self.gamma)
        size **= 1 / (self.gamma - 1)
        return np.copysign(size, slope, out=size)

    def inverse_curvature(self, lam: float, slope: Floats, coef: Floats) -> Floats:
        """That power's derivative."""
        return coef / np.where(slope == 0, 1, (self.gamma - 1) * slope)


def grid(penalty: Penalty, problem: Reduced, is_wide: bool) -> Floats:
    """Lambdas from one that leaves nothing of the penalised fit, in equal ratios downwards."""
    # Where no column is correlated with the response, every lambda gives the same fit.
    is_flat = not problem.cross.any()
    largest, ratio = (1.0, TALL_RATIO) if is_flat else penalty.lambda_range(problem, is_wide)
    lams: Floats = largest * ratio ** np.linspace(0, 1, GRID_POINTS)
    if not ((lams > 1 / _SAFE_LAMBDA) & (lams < _SAFE_LAMBDA)).all():
        raise ArgumentError(
            "With so large a `gamma`, the penalty overflows on these data. Use a smaller one."
        )
    return lams


def steps_through(penalty: Penalty, lams: Floats, wanted: Floats) -> tuple[Floats, Any]:
    """The lambdas to solve at on the way to the `wanted` ones, and the places of those among them.

    The way follows the grid `lams`, so that each solution is a good start for the next. Without
    convexity it follows all of the grid, since the local minimum depends on the way.
    """
    way = np.append(lams, lams[-1] * 0.5 ** np.arange(1, MOST_HALVINGS))
    wanted = np.where(wanted > 0, wanted, min(way[-1], wanted[wanted > 0].min(initial=np.inf)) / 2)
    lowest = wanted[-1] if penalty.is_convex else min(wanted[-1], lams[-1])
    is_new = ~np.isclose(way[:, None], wanted, rtol=1e-9, atol=0).any(axis=1)
    steps = np.sort(np.append(way[is_new & (way >= lowest)], wanted))[::-1].copy()
    return steps, np.searchsorted(-steps, -wanted)


def degrees_of_freedom(penalty: Penalty, problem: Reduced, lam: float, coef: Floats) -> float:
    """The trace of the derivative of the fitted values by the response (Zou et al., 2007)."""
    active = np.flatnonzero(coef)
    curvature = penalty.curvature(lam, coef[active])
    if curvature is None:
        return problem.recovery.free_rank + len(active)
    # The floor keeps the eigenvalues in a range where each has some correct digits.
    scale = 1 / np.sqrt(np.maximum(curvature, 1e-10 * problem.squares[active]))
    if problem.response is None or len(active) <= len(problem.response):
        products = problem.gram(active) * np.outer(scale, scale)
    else:
        columns = problem.matrix[active] * scale[:, None]
        products = columns.T @ columns
    values = np.linalg.eigvalsh(products).clip(0)
    return problem.recovery.free_rank + float(np.sum(values / (1 + values)))
