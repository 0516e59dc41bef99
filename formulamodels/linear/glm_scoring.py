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
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats, lengths, ratio
from formulamodels.design.absorption import absorption
from formulamodels.design.spec import Design
from formulamodels.error_models.distributions import TINY, Distribution
from formulamodels.error_models.family import Family
from formulamodels.error_models.irls import ROUNDING, Round, UnsettledError, iterate
from formulamodels.error_models.links import LINKS, Link
from formulamodels.errors import Error
from formulamodels.linalg.blas import blas_map, one_blas_thread
from formulamodels.linalg.qr import RFactor, cholesky_r_factor, cross_product, qr_update
from formulamodels.linear.model import FEW_CELLS, LinearModel
from formulamodels.linear.reduction import Product, centred_product, design_rows, find_centres
from formulamodels.linear.solution import LinearSolution, solve_r_factor
from formulamodels.problem import ErrorModel, Problem, Solution, row_slices
from formulamodels.rows import HeldRows, Rows

MOST_ROUNDS = 100  # four times R's limit
# A step that does not matter, in standard errors. These shrink as the rows grow, so on a large
# table a longer step still leaves eight digits in the estimates and their errors.
_TOLERANCE, _TOLERANCE_PER_ROW = 1e-8, 1e-10
_KEPT_CELLS = 1 << 22  # a design of up to 32 MB is built only once
_FEWEST_FOR_PILOT, _PILOT_SHARE, _PILOT_ROUNDS = 100_000, 24, 12  # where a pilot began to pay
_PILOT_TOLERANCE = 0.1
_ROWS_BY_LEVEL = 1 << 16  # at a time, where sums by level stand in for a factor's columns

# From a part of the rows to their linear predictor, where there are no coefficients yet.
Guess = Callable[[Problem], Floats]


class Sums(NamedTuple):
    """The `deviance` of some rows, and their weighted design and Pearson residuals, `reduced`."""

    deviance: float
    reduced: Any


class Step(NamedTuple):
    """The `deviance` at `coef`, and where a scoring step from there leads, if it is finite."""

    coef: Floats
    deviance: float
    solved: LinearSolution | None

    @property
    def reduction(self) -> float:
        """By how much the step promises to lower the deviance."""
        assert self.solved is not None
        effects = self.solved.estimable_effects
        return float(effects.dot(effects))


class _Block:
    """Some rows, few enough for their design, less its `centres`, to stay in the cache."""

    def __init__(self, part: Problem, form: _Form, centres: Floats) -> None:
        self.part, self.form, self.centres = part, form, centres
        self.prior = part.errors.prior_weights(len(part.table))
        self.offset = form.design.offset(part.table)

    @functools.cached_property
    def columns(self) -> Floats:
        """The centred design, and a spare column."""
        block = self.form.design.block(self.part.table, spare=1)
        block[:, :-1] -= self.centres[:-1]
        block[:, -1] = 0
        return block

    def sums(self, at: Floats | Guess, by_qr: bool) -> Sums:
        """Reduce the rows to an R factor or a cross-product."""
        design, part, centres = self.form.design, self.part, self.centres
        is_built = by_qr or not absorption(design)
        if callable(at):
            eta = at(part)
        elif is_built:
            eta = self.columns[:, :-1].dot(at) + (centres[:-1].dot(at) + self.offset)
        else:
            eta = LinearModel(design).mean(at, part.table)
        deviance, sqrt_weights, residuals = self._linearised(eta)
        if callable(at):  # the step is then from coefficients of zero
            residuals += sqrt_weights * (eta - self.offset)
        if not is_built:
            working = np.divide(residuals, sqrt_weights, where=sqrt_weights != 0, out=residuals)
            part = replace(part, response=working, errors=ErrorModel(sqrt_weights**2))
            return Sums(deviance, centred_product(_without_offsets(design), part, centres))
        weighted = self.columns * sqrt_weights[:, None]
        weighted[:, -1] = residuals
        if by_qr:
            return Sums(deviance, RFactor(qr_update([weighted], len(centres))))
        return Sums(deviance, cross_product([weighted], len(centres)))

    def _linearised(self, eta: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, the signed roots of the working weights, and Pearson's residuals."""
        _, distribution, link = self.form
        response, (mean, complement, slope) = self.part.response, link.inverse(eta)
        deviance = float(self.prior.dot(distribution.deviances(response, mean, complement)))
        if link.can_stray and not 0 <= mean.min() <= mean.max() <= distribution.upper:
            deviance = math.inf
        precision = np.sqrt(self.prior / (distribution.variance(mean, complement) + TINY))
        residuals = distribution.residuals(response, mean, complement)
        return deviance, slope * precision, residuals * precision


class _Form(NamedTuple):
    """All of a model that a pass over the rows needs."""

    design: Design
    distribution: Distribution
    link: Link

    def split(self, part: Problem) -> list[Problem]:
        """The rows that count, in blocks."""
        if not isinstance(counted := part.counted, slice):
            part = part.take(counted)
        size = len(part.table)
        slices = row_slices(size, self.design.width + 1)
        if absorption(self.design):
            slices = [slice(row, row + _ROWS_BY_LEVEL) for row in range(0, size, _ROWS_BY_LEVEL)]
        return [part] if len(slices) == 1 else list(map(part.take, slices))

    def centres(self, part: Problem) -> Floats:
        """Numbers near the means of the design's columns, and 0 for the residuals."""
        centres = find_centres(self.design, part, functools.partial(design_rows, self.design, part))
        centres[-1] = 0
        return centres


@functools.lru_cache(maxsize=4)
def _without_offsets(design: Design) -> Design:
    return replace(design, offsets=())


def _total(each: Iterable[Sums], centres: Floats) -> Sums:
    """Add up blocks that have the same centres, to what can be added to other partitions'."""
    deviances, parts = zip(*each, strict=True)
    reduced = functools.reduce(operator.add, parts)
    return Sums(
        sum(deviances), reduced if isinstance(reduced, RFactor) else Product(reduced, centres)
    )


class Scoring:
    """Fisher scoring for one design on some rows. `steps` has those that were accepted."""

    def __init__(self, rows: Rows, design: Design, family: Family, link: str) -> None:
        self.rows, self.design, self.family, self.link = rows, design, family, link
        self.steps: list[Step] = []
        self.nobs, self._form = rows.nobs, _Form(design, family.distribution, LINKS[link])
        self.tolerance = max(_TOLERANCE, _TOLERANCE_PER_ROW * self.nobs)
        self._by_qr = rows.held is not None and self.nobs * design.width < FEW_CELLS
        self._parts: list[Problem] = []
        self._centres, self._kept = np.empty(0), list[_Block]()
        if rows.held is not None:
            self._parts, self._centres = self._form.split(rows.held), self._form.centres(rows.held)
            if self.nobs * design.width < _KEPT_CELLS:
                self._kept = [_Block(part, self._form, self._centres) for part in self._parts]

    def step(self, at: Floats | Guess) -> Step:
        """One pass over the rows, or two if the cross-product turns out to lose too many digits."""
        coef = np.zeros(self.design.width) if callable(at) else at
        if math.isnan(sum(coef.tolist())):
            coef = np.nan_to_num(coef)
        deviance, reduced = self._pass(at if callable(at) else coef)
        if not math.isfinite(deviance + reduced.values[:, -1].sum()):
            return Step(coef, math.inf, None)
        r_factor = reduced.values
        if not self._by_qr:
            r_factor, self._centres = _r_factor(reduced.values), reduced.centres
            if r_factor is None:
                self._by_qr = True
                return self.step(at)
        solved = solve_r_factor(self.design, r_factor, self._centres)
        solved.coef[:] += coef
        return Step(coef, deviance, solved)

    def _pass(self, at: Floats | Guess) -> Sums:
        form, by_qr, centres = self._form, self._by_qr, self._centres
        if len(self._kept) == 1 and by_qr:
            return self._kept[0].sums(at, by_qr)
        if self._parts:

            def on_block(place: int) -> Sums:
                block = (
                    self._kept[place] if self._kept else _Block(self._parts[place], form, centres)
                )
                return block.sums(at, by_qr)

            with one_blas_thread():
                return _total(blas_map(on_block, range(len(self._parts))), centres)

        def on_partition(partition: Problem) -> Sums:
            # Only cross-products can be moved to other centres, and added up then.
            parts, own = form.split(partition), centres if by_qr else form.centres(partition)
            return _total((_Block(part, form, own).sums(at, by_qr) for part in parts), own)

        return Sums(*self.rows.reduce(on_partition))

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
        iterate(
            reweighted,
            Solution(coef, solved.cov_factor, solved.rss, solved.rank),
            rounds,
            longest=2.0,
        )
        return last[0]

    def negligible(self, step: Step) -> Floats:
        """For each coefficient, the largest move that does not matter."""
        solved, nobs = step.solved, self.nobs
        assert solved is not None
        noise = 1.0 if self.family.known_sd else math.sqrt(ratio(solved.rss, nobs))
        rounding = ROUNDING * (solved.sizes.dot(np.abs(step.coef)) + math.sqrt(nobs) * noise)
        return lengths(solved.cov_factor, scale=self.tolerance * noise + rounding + ROUNDING**2)

    def _first_step(self, start: Floats | None) -> Step:
        """From the `start`, from a sample's fit, from the responses, or else from their mean."""
        start = self._pilot() if start is None else start
        if start is not None and (step := self.step(start)).solved is not None:
            return step
        assert self.family.responses is not None
        responses, unit, link = self.family.responses, self.family.unit, self._form.link.function
        inside: Any = self._form.distribution.inside

        def own(part: Problem) -> Floats:
            return link(inside(part.response, part.errors.prior_weights(len(part.table)), unit))

        def common(part: Problem) -> Floats:
            return np.full(len(part.table), link(inside(responses.mean, responses.weight, unit)))

        steps = []
        for guess in own, common:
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
        if problem is None or self.nobs < max(_FEWEST_FOR_PILOT, 2000 * self.design.width):
            return None
        size = len(problem.table)
        firsts = np.arange(0, size - _PILOT_SHARE, _PILOT_SHARE)
        rows = firsts + np.random.default_rng(0).integers(_PILOT_SHARE, size=len(firsts))
        family, sample = self.family, HeldRows(problem.take(rows))
        with contextlib.suppress(Error):
            family = replace(family, responses=family.scan(sample.collect("this")))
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
