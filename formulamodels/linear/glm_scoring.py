"""Minimise the deviance of a generalised linear model by Fisher scoring.

Each round of IRLS (Nelder and Wedderburn, 1972) is one pass over the rows, in memory or on Dask.
We depart from R's `glm.fit` in four ways:

- A round solves for the step, and not for the coefficients, so rounding errors correct themselves.
- A step that raises the deviance is halved (Marschner, 2011).
- We stop when the estimates stay put, where R stops when the deviance does.
- A large table starts from the fit of a sample.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, lengths, ratio
from formulamodels.design.absorption import absorption
from formulamodels.design.spec import Design
from formulamodels.error_models.distributions import TINY
from formulamodels.error_models.family import Family
from formulamodels.error_models.irls import ROUNDING, Round, UnsettledError, iterate
from formulamodels.error_models.links import LINKS
from formulamodels.errors import Error
from formulamodels.linalg.qr import RFactor, cholesky_r_factor, cross_product, qr_update
from formulamodels.linear.model import FEW_CELLS, LinearModel
from formulamodels.linear.reduction import Product, design_rows, find_centres, product_of
from formulamodels.linear.solution import LinearSolution, solve_r_factor
from formulamodels.parallel import thread_map
from formulamodels.problem import ErrorModel, Problem, Solution, row_slices
from formulamodels.rows import HeldRows, Rows

MOST_ROUNDS = 100  # four times R's limit
# A step that does not matter, in standard errors. These shrink as the rows grow, so on a large
# table a longer step still leaves eight digits in the estimates and their errors.
_TOLERANCE, _TOLERANCE_PER_ROW = 1e-8, 2e-11
_KEPT_CELLS = 1 << 22  # a design of up to 32 MB is built only once
_FEWEST_FOR_PILOT, _PILOT_SHARE, _PILOT_ROUNDS = 100_000, 24, 12  # where a pilot began to pay
_PILOT_TOLERANCE = 0.1
_ROWS_BY_LEVEL = 1 << 16  # at a time, where sums by level stand in for a factor's columns

# From a part of the rows to their linear predictor, where there are no coefficients yet.
Guess = Callable[[Problem], Floats]


@dataclass(frozen=True)
class Sums:
    """The `deviance` of some rows, and their weighted design and Pearson residuals, `reduced`."""

    deviance: float
    reduced: Any

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.deviance + other.deviance, self.reduced + other.reduced)


class Step(NamedTuple):
    """The `deviance` at `coef`, and where a scoring step from there leads, if it is finite."""

    coef: Floats
    deviance: float
    solved: LinearSolution | None

    @property
    def reduction(self) -> float:
        """By how much the step promises to lower the deviance."""
        assert self.solved is not None
        return float(np.nansum(self.solved.effects**2))


@dataclass(frozen=True, eq=False)
class _Block:
    """Some rows, few enough for their design to stay in the processor's cache."""

    part: Problem
    design: Design
    family: Family
    link: str

    @functools.cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """The design less its centres, with a spare column, and those centres."""
        block = design_rows(self.design, self.part, slice(0, len(self.part.table)))
        centres = find_centres(self.design, self.part, block.__getitem__)
        centres[-1] = 0
        block -= centres
        return block, centres

    def sums(self, at: Floats | Guess, qr_centres: Floats | None) -> Sums:
        """Reduce the rows to a cross-product, or to an R factor about the given centres."""
        design, part = self.design, self.part
        is_built = qr_centres is not None or not absorption(design)
        if callable(at):
            eta = at(part)
        elif is_built:
            block, centres = self.centred
            eta = block[:, :-1] @ at + (centres[:-1] @ at + design.offset(part.table))
        else:
            eta = LinearModel(design).mean(at, part.table)
        deviance, sqrt_weights, residuals = self._linearised(eta)
        if callable(at):  # the step is then from coefficients of zero
            residuals += sqrt_weights * (eta - design.offset(part.table))
        if not is_built:
            working = np.divide(residuals, sqrt_weights, where=sqrt_weights != 0, out=residuals)
            part = replace(part, response=working, errors=ErrorModel(sqrt_weights**2))
            return Sums(deviance, product_of(_without_offsets(design), part))
        block, centres = self.centred
        if qr_centres is not None and qr_centres is not centres:
            block = block + (centres - qr_centres)
        weighted = block * sqrt_weights[:, None]
        weighted[:, -1] = residuals
        if qr_centres is None:
            return Sums(deviance, Product(cross_product([weighted], len(centres)), centres))
        return Sums(deviance, RFactor(qr_update([weighted], len(centres))))

    def _linearised(self, eta: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, the signed roots of the working weights, and Pearson's residuals."""
        distribution, response = self.family.distribution, self.part.response
        mean, complement, slope = LINKS[self.link].inverse(eta)
        prior = self.part.errors.prior_weights(len(eta))
        variance = distribution.variance(mean, complement)
        deviance = float(prior @ distribution.deviances(response, mean, complement))
        if not (mean.min() >= 0 and variance.min() >= 0 and deviance < math.inf):
            deviance = math.inf
        precision = np.sqrt(prior / np.maximum(variance, TINY))
        residuals = distribution.residuals(response, mean, complement)
        return deviance, slope * precision, residuals * precision


@functools.lru_cache(maxsize=4)
def _without_offsets(design: Design) -> Design:
    return replace(design, offsets=())


def _split(part: Problem, design: Design) -> list[Problem]:
    """The rows that count, in blocks."""
    if not isinstance(counted := part.counted, slice):
        part = part.take(counted)
    size = len(part.table)
    slices = row_slices(size, design.width + 1)
    if absorption(design):
        slices = [slice(row, row + _ROWS_BY_LEVEL) for row in range(0, size, _ROWS_BY_LEVEL)]
    return [part] if len(slices) == 1 else list(map(part.take, slices))


class Scoring:
    """Fisher scoring for one design on some rows. `steps` has those that were accepted."""

    def __init__(self, rows: Rows, design: Design, family: Family, link: str) -> None:
        self.rows, self.design, self.family, self.link = rows, design, family, link
        self.steps: list[Step] = []
        self.tolerance = max(_TOLERANCE, _TOLERANCE_PER_ROW * rows.nobs)
        self._kept: list[_Block] = []
        self._qr_centres: Floats | None = None
        if (problem := rows.held) is not None and rows.nobs * design.width < _KEPT_CELLS:
            self._kept = [_Block(part, design, family, link) for part in _split(problem, design)]
            if rows.nobs * design.width < FEW_CELLS:
                self._qr_centres = self._kept[0].centred[1]

    def step(self, at: Floats | Guess) -> Step:
        """One pass over the rows, or two if the cross-product turns out to lose too many digits."""
        coef = np.zeros(self.design.width) if callable(at) else np.where(np.isnan(at), 0.0, at)
        sums = self._pass(at if callable(at) else coef)
        if not math.isfinite(sums.deviance + sums.reduced.values.sum()):
            return Step(coef, math.inf, None)
        if (centres := self._qr_centres) is not None:
            r_factor = sums.reduced.values
        else:
            r_factor, centres = _r_factor(sums.reduced.values), sums.reduced.centres
            if r_factor is None:
                self._qr_centres = np.append(centres[:-1], 0.0)
                return self.step(at)
        solved = solve_r_factor(self.design, r_factor, centres)
        return Step(coef, sums.deviance, replace(solved, coef=coef + solved.coef))

    def _pass(self, at: Floats | Guess) -> Sums:
        design, family, link = self.design, self.family.without_rows, self.link
        centres = self._qr_centres
        if len(self._kept) == 1:
            return self._kept[0].sums(at, centres)
        if self._kept:
            each = thread_map(lambda block: block.sums(at, centres), self._kept)
            return functools.reduce(operator.add, each)
        bare, over = family(), map if self.rows.held is None else thread_map

        def on_partition(part: Problem) -> Sums:
            parts = _split(part, design)
            each = over(lambda some: _Block(some, design, bare, link).sums(at, centres), parts)
            return functools.reduce(operator.add, each)

        return self.rows.reduce(on_partition)

    def fit(self, start: Floats | None = None, rounds: int = MOST_ROUNDS) -> Step:
        """The last step, which hardly moves. `UnsettledError` says that there is none."""
        pending = [self._first_step(start)]

        def reweighted(solution: Solution) -> Round:
            step = pending.pop() if pending else self.step(solution.coef)
            # Weights that have run to zero take a column with them.
            if step.solved is None or step.solved.rank < solution.rank:
                return Round(solution, solution.coef, misfit=math.inf)
            if not self.steps or step.deviance <= self.steps[-1].deviance * (1 + self.tolerance):
                self.steps.append(step)
            last[:] = [step]
            return Round(step.solved, self.negligible(step), misfit=step.deviance)

        last, (coef, _, solved) = list(pending), pending[0]
        assert solved is not None
        iterate(reweighted, replace(solved, coef=coef), rounds, longest=2.0)
        return last[0]

    def negligible(self, step: Step) -> Floats:
        """For each coefficient, the largest move that does not matter."""
        solved, nobs = step.solved, self.rows.nobs
        assert solved is not None
        noise = 1.0 if self.family.known_sd else math.sqrt(ratio(solved.rss, nobs))
        rounding = ROUNDING * (float(solved.sizes @ np.abs(step.coef)) + math.sqrt(nobs) * noise)
        return lengths(solved.cov_factor, scale=self.tolerance * noise + rounding + ROUNDING**2)

    def _first_step(self, start: Floats | None) -> Step:
        """From the `start`, from a sample's fit, from the responses, or else from their mean."""
        start = self._pilot() if start is None else start
        if start is not None and (step := self.step(start)).solved is not None:
            return step
        family, link = self.family.without_rows(), LINKS[self.link].function
        assert family.responses is not None
        inside, responses = family.distribution.inside, family.responses
        centre = link(inside(np.array([responses.mean]), np.array([responses.weight]), family.unit))

        def own(part: Problem) -> Floats:
            prior = part.errors.prior_weights(len(part.table))
            return link(inside(part.response, prior, family.unit))

        guesses: list[Guess] = [own, lambda part: np.full(len(part.table), centre[0])]
        steps = []
        for guess in guesses:
            if (solved := self.step(guess).solved) is not None:
                steps.append(self.step(solved.coef))
                if steps[-1].deviance <= responses.deviance:
                    break
        best = min(steps, key=lambda step: step.deviance, default=None)
        if best is None or best.solved is None:
            raise UnsettledError
        return best

    def _pilot(self) -> Floats | None:
        """The fit of a sample, which gets most of the way, so that few full passes remain."""
        problem = self.rows.held
        if problem is None or self.rows.nobs < max(_FEWEST_FOR_PILOT, 2000 * self.design.width):
            return None
        size = len(problem.table)
        firsts = np.arange(0, size - _PILOT_SHARE, _PILOT_SHARE)
        rows = firsts + np.random.default_rng(0).integers(_PILOT_SHARE, size=len(firsts))
        family, sample = self.family, HeldRows(problem.take(rows))
        with contextlib.suppress(Error):
            family = replace(family, responses=family.scan(sample.held))
            pilot = Scoring(sample, self.design, family, self.link)
            pilot.tolerance = _PILOT_TOLERANCE
            solved = pilot.fit(rounds=_PILOT_ROUNDS).solved
            return None if solved is None else solved.coef
        return None


def _r_factor(product: Floats) -> Floats | None:
    """The R factor of a cross-product, even if its last column, the residuals, adds nothing."""
    padded = product.copy()
    padded[-1, -1] = 2 * product[-1, -1] + 1
    if (r_factor := cholesky_r_factor(padded)) is not None:
        r_factor[-1, -1] = math.sqrt(max(product[-1, -1] - np.sum(r_factor[:-1, -1] ** 2), 0))
    return r_factor
