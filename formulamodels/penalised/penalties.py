"""The penalties that are solved along a path, and their ranges of lambda."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.linalg.moments import Path
from formulamodels.penalised.reduction import Reduced

# glmnet's grid: its length, how far it falls on tall and on wide data, and its floor under alpha.
GRID_POINTS = 100
TALL_FALL, WIDE_FALL = 1e-4, 1e-2
SMALLEST_ALPHA = 1e-3
HEAVY = 0.05  # a ridge penalty of this share of the columns' squares shrinks them plainly
MOST_HALVINGS = 40
FIRST_SHARE = 1e-2  # where nothing is ever zero, a path starts at this share of the fit


@dataclass(frozen=True)
class ElasticNet:
    """`lam * (alpha |b| + (1 - alpha) b²/2)`, beside RSS/(2n)."""

    alpha: float
    convex = True

    @property
    def sparse(self) -> bool:
        """Whether it sets coefficients to zero."""
        return self.alpha > 0

    def span(self, problem: Reduced, wide: bool) -> tuple[float, float]:
        """The largest lambda of the path, and the smallest as a share of it."""
        top = np.abs(problem.cross).max() / max(self.alpha, SMALLEST_ALPHA)
        return top, WIDE_FALL if wide else TALL_FALL

    def threshold(self, lams: Floats, squares: Floats) -> Floats:
        """The pull that a column needs to leave zero, by lambda and, if it matters, column."""
        return self.alpha * lams[:, None]

    def curvature(self, lam: float, coef: Floats) -> Floats | None:
        """The second derivative at non-zero coefficients, or None unless it is positive."""
        return np.full(len(coef), lam * (1 - self.alpha)) if self.alpha < 1 else None

    def respond(self, lam: float, pull: Floats) -> tuple[Floats, Floats]:
        """The coefficients at which the slope equals `pull`, and their derivative by it."""
        lasso, ridge = lam * self.alpha, lam * (1 - self.alpha)
        excess = pull - pull.clip(-lasso, lasso)
        return excess / ridge, (excess != 0) / ridge


@dataclass(frozen=True)
class Bridge:
    """`lam |b|^gamma` beside RSS/n, which is half that beside RSS/(2n)."""

    gamma: float

    @property
    def convex(self) -> bool:
        """Whether every local minimum is the global one."""
        return self.gamma >= 1

    @property
    def sparse(self) -> bool:
        """Whether it sets coefficients to zero."""
        return self.gamma <= 1

    def span(self, problem: Reduced, wide: bool) -> tuple[float, float]:
        """The largest lambda of the path, and the smallest as a share of it."""
        gamma, pull = np.float64(self.gamma), np.abs(problem.cross)
        if self.sparse:  # the threshold covers the same range as the lasso's
            real = problem.squares > 0
            ratio = (pull[real] / self.threshold(np.ones(1), problem.squares[real])).max()
            return ratio ** (2 - gamma), (WIDE_FALL if wide else TALL_FALL) ** (2 - gamma)
        # Under a heavy penalty the coefficients keep one direction, and only shrink along it.
        direction = np.sign(problem.cross) * (pull / pull.max()) ** (1 / (gamma - 1))
        bend = problem.times(Path(np.arange(len(pull)), direction[None]))[0] @ direction
        length = FIRST_SHARE * (problem.cross @ direction) / bend
        top = 2 * pull.max() / (gamma * length ** (gamma - 1))
        return top, TALL_FALL * FIRST_SHARE ** (gamma - 1)

    def threshold(self, lams: Floats, squares: Floats) -> Floats:
        """The pull that a column needs to leave zero, by lambda and, if it matters, column."""
        gamma = self.gamma
        if gamma == 1:
            return lams[:, None] / 2
        power = 1 / (2 - gamma)
        by_lambda = (lams * (1 - gamma)) ** power * (2 - gamma) / (2 - 2 * gamma)
        return np.outer(by_lambda, squares ** (1 - power))

    def curvature(self, lam: float, coef: Floats) -> Floats | None:
        """The second derivative at non-zero coefficients, or None unless it is positive."""
        gamma = self.gamma
        return None if self.sparse else lam * gamma * (gamma - 1) / 2 * np.abs(coef) ** (gamma - 2)

    def respond(self, lam: float, pull: Floats) -> tuple[Floats, Floats]:
        """The coefficients at which the slope equals `pull`, and their derivative by it."""
        power, size = 1 / (self.gamma - 1), np.abs(pull)
        coef = (size * (2 / (lam * self.gamma))) ** power
        return np.copysign(coef, pull), power * coef / np.maximum(size, 1e-300)


Penalty = ElasticNet | Bridge


def grid(penalty: Penalty, problem: Reduced, wide: bool) -> Floats:
    """Lambdas from one that leaves nothing of the penalised fit, in equal ratios downwards."""
    # Where no column has any pull, every lambda gives the same fit.
    top, fall = penalty.span(problem, wide) if problem.cross.any() else (1.0, TALL_FALL)
    lams: Floats = top * fall ** np.linspace(0, 1, GRID_POINTS)
    return lams


def lower_still(penalty: Penalty, problem: Reduced, lams: Floats) -> Floats:
    """Lambdas below the grid, if its last one leaves a heavy ridge penalty.

    The grid grows with the response's units, as the lasso's part must, and the ridge part must not.
    """
    if not isinstance(penalty, ElasticNet) or not problem.squares.any():
        return lams[:0]
    heaviness = lams[-1] * (1 - penalty.alpha) / problem.squares[problem.squares > 0].mean()
    if heaviness < HEAVY:
        return lams[:0]
    return np.geomspace(lams[-1], lams[-1] * TALL_FALL / heaviness, GRID_POINTS + 1)[1:]


def lead_in(lams: Floats, first: float) -> Floats:
    """The lambdas to pass through before `first`: the grid's, and halvings if it ends too soon."""
    halvings = lams[-1] * 0.5 ** np.arange(1, MOST_HALVINGS)
    steps = np.concatenate([lams, halvings])
    return steps[steps > first * (1 + 1e-9)]


def degrees_of_freedom(penalty: Penalty, problem: Reduced, lam: float, coef: Floats) -> float:
    """The trace of the derivative of the fitted values by the response (Zou et al., 2007)."""
    active = np.flatnonzero(coef)
    curvature = penalty.curvature(lam, coef[active])
    if curvature is None:
        return problem.recovery.free_rank + len(active)
    give = 1 / np.sqrt(np.maximum(curvature, 1e-10 * problem.squares[active]))
    if problem.response is None or len(active) <= len(problem.response):
        products = problem.gram(active) * np.outer(give, give)
    else:
        columns = problem.matrix[active] * give[:, None]
        products = columns.T @ columns
    values = np.linalg.eigvalsh(products).clip(0)
    return problem.recovery.free_rank + float(np.sum(values / (1 + values)))
