"""Models of the error's SD that are read off the data, with no likelihood.

`Replicates` takes sample SDs. `Regression` fits the absolute residuals (Davidian and Carroll,
1987), by a Gamma regression in place of least squares, which would give negative SDs.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import Factor, as_groups, recode
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source
from formulamodels.design.plan import Plan, plan_formula
from formulamodels.design.spec import Design, learn_design
from formulamodels.error_models.irls import tolerance
from formulamodels.error_models.linearisation import check_cells
from formulamodels.error_models.variance import FITTED, VarianceModel, fitted_header, indicators
from formulamodels.errors import DataError, listing
from formulamodels.formula.tree import Name
from formulamodels.linalg.elimination import Elimination, eliminate
from formulamodels.linalg.qr import cross_product, qr_update
from formulamodels.problem import Problem, Progress

_STEPS = 4  # of the Gamma regression, before the residuals are renewed
_ROUNDING = 1e-14  # of their mean: replicates with a smaller SD are equal
_LARGEST_FALL = 0.9  # of an SD in one step, so that it stays positive


@dataclass(frozen=True)
class Replicates(VarianceModel):
    """The sample SD, in `theta`, of the responses at each value of a column."""

    levels: Factor | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"SD of the replicates at each {self.text}"

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        groups = as_groups(self.text, table.columns[self.text])
        return replace(self, levels=groups[[0]], names=groups.labels)

    def revised(self, problem: Problem, table: ModelFrame) -> tuple[Self, Progress]:
        """The SDs, which do not depend on the fit."""
        codes, labels = self.codes(table), np.array(self.names)
        counts = np.bincount(codes, minlength=len(labels))
        means = np.bincount(codes, problem.response, len(labels)) / counts
        squares = np.bincount(codes, (problem.response - means[codes]) ** 2, len(labels))
        sds = np.sqrt(squares / (counts - 1))
        if (faulty := ~(sds > _ROUNDING * np.abs(means))).any():
            causes = {"one trial": counts < 2, "no spread": faulty & (counts > 1)}
            found = [f"{why} at {listing(labels[at], 12)}" for why, at in causes.items() if any(at)]
            raise DataError(
                f"The replicates give no SD in {table.rows_where(faulty[codes])}: `{self.text}` "
                f"has {', and '.join(found)}. fm.var_power() needs no replicates."
            )
        return replace(self, theta=sds), Progress.FINAL

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD."""
        return np.log(self.theta)[self.codes(table)]

    def slopes(self, table: ModelFrame) -> Floats:
        """The derivatives of `log_sd` by the levels' own."""
        return indicators(self.codes(table), np.arange(len(self.theta)))

    def codes(self, table: ModelFrame) -> Ints:
        """Each row's level."""
        assert self.levels is not None
        try:
            return recode(self.text, table.columns[self.text], self.levels).codes
        except DataError as error:
            raise DataError(
                f"{error} Only those have replicates: give `sd=`, or fit with fm.var_power()."
            ) from None


@dataclass(frozen=True)
class Regression(VarianceModel):
    """A linear formula, with the coefficients `theta`, fitted to the absolute residuals.

    Those are the present fit's, unless some are `held`.
    """

    design: Design | None = field(default=None, repr=False)
    held: Floats | None = field(default=None, repr=False)
    is_log_linear = False

    def __str__(self) -> str:
        first = "" if self.held is None else "first "
        return f"SD proportional to the fit of |{first}residual| {self.text}"

    def _plan(self, source: Source) -> Plan:
        return plan_formula(self.text, fitted_header(source))

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        return self._plan(source).columns

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        design = learn_design(self._plan(table.source), table, None)
        check_cells(len(table), design.width)
        return replace(self, design=design, names=design.names, theta=np.zeros(design.width))

    def without_rows(self) -> Self:
        """What an `Estimate` keeps."""
        return self if self.held is None else replace(self, held=np.empty(0))

    def revised(self, problem: Problem, table: ModelFrame) -> tuple[Self, Progress]:
        """Some steps of a Gamma regression with the identity link."""
        sizes = self.held
        if sizes is None:
            sizes = np.abs(problem.response - evaluate(Name(FITTED), table))
        matrix, offset = self._columns(table)
        theta = np.nan_to_num(self.theta)
        sds = matrix @ theta + offset
        if not sds.min() > 0:  # start from SDs that are as near alike as the formula allows
            flat = _least_squares(matrix, np.full(len(sizes), sizes.mean()) - offset)
            theta = np.zeros(len(theta))
            theta[flat.kept] = flat.coef
            sds = self._checked(matrix @ theta + offset, table)
        solved = _least_squares(matrix / sds[:, None], np.zeros(len(sds)))
        move, progress = _gamma_steps(solved.inverse.T @ matrix.T[solved.kept], sizes, sds)
        revised = np.full(len(theta), np.nan)  # which an aliased coefficient stays
        revised[solved.kept] = theta[solved.kept] + solved.inverse @ move
        return replace(self, theta=revised), progress

    def slopes(self, table: ModelFrame) -> Floats:
        """The derivatives of `log_sd`."""
        return np.asarray(self._columns(table)[0].T / np.exp(self.log_sd(table)))

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        matrix, offset = self._columns(table)
        return np.log(self._checked(matrix @ np.nan_to_num(self.theta) + offset, table))

    def _columns(self, table: ModelFrame) -> tuple[Floats, Floats | float]:
        assert self.design is not None
        return self.design.block(table), self.design.offset(table) if self.design.offsets else 0.0

    def _checked(self, sds: Floats, table: ModelFrame) -> Floats:
        if not (sds > 0).all():
            raise DataError(
                f"The SD from `{self.text}` is zero, negative or undefined in "
                f"{table.rows_where(~(sds > 0))}. fm.var_exp() gives one that is always positive."
            )
        return sds


def _least_squares(matrix: Floats, target: Floats) -> Elimination:
    return eliminate(qr_update([np.column_stack([matrix, target])], matrix.shape[1] + 1))


def _gamma_steps(basis: Floats, sizes: Floats, sds: Floats) -> tuple[Floats, Progress]:
    """Move the SDs along `basis` by Fisher's scoring, halving each step until it gains."""
    move = np.zeros(len(basis))
    for count in range(_STEPS):
        slopes, ratios = basis / sds, sizes / sds
        information = cross_product([slopes.T], len(slopes))
        step = np.linalg.lstsq(information, slopes @ (ratios - 1), rcond=None)[0]
        change = step @ slopes
        while change @ change >= tolerance(len(sds)) ** 2:
            gains = np.log1p(change).sum() < ratios @ (change / (1 + change))  # in likelihood
            if gains and change.min() > -_LARGEST_FALL:
                break
            step, change = step / 2, change / 2
        else:  # the step is too short to matter
            return move + step, Progress.MOVING if count else Progress.SETTLED
        move, sds = move + step, sds * (1 + change)
    return move, Progress.MOVING
