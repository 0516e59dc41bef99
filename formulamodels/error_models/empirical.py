"""Models of the error's SD that are read off the data, with no likelihood."""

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
from formulamodels.design.spec import learn_design
from formulamodels.error_models.irls import tolerance
from formulamodels.error_models.linearisation import directions, tangent
from formulamodels.error_models.variance import FITTED, VarianceModel, fitted_header
from formulamodels.errors import DataError, listing, warn
from formulamodels.formula.tree import Name
from formulamodels.linalg.qr import cross_product
from formulamodels.linear.model import LinearModel
from formulamodels.problem import ErrorModel, Problem, Progress

FEW_REPLICATES = 5
_STEPS = 4  # of the Gamma regression, before the residuals are renewed


@dataclass(frozen=True)
class Replicates(VarianceModel):
    """The sample SD, in `theta`, of the responses at each value of a column."""

    levels: Factor | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"SD of the replicates at each {self.text}"

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        groups = as_groups(self.text, table.columns[self.text])
        if 1 < (fewest := np.bincount(groups.codes).min()) < FEW_REPLICATES:
            warn(
                f"With as few as {fewest} replicates at a value of `{self.text}`, their SDs are "
                "so uncertain that intervals come out too narrow. fm.var_power() pools them."
            )
        return replace(self, levels=groups[[0]], names=groups.labels)

    def revised(self, problem: Problem, table: ModelFrame) -> tuple[Self, Progress]:
        """The SDs, which do not depend on the fit."""
        codes, labels = self._codes(table), np.array(self.names)
        counts = np.bincount(codes, minlength=len(labels))
        means = np.bincount(codes, problem.response, len(labels)) / counts
        squares = np.bincount(codes, (problem.response - means[codes]) ** 2, len(labels))
        sds = np.sqrt(squares / (counts - 1))
        if (faulty := ~(sds > 1e-14 * np.abs(means))).any():
            causes = {"one trial": counts < 2, "no spread": faulty & (counts > 1)}
            found = [f"{why} at {listing(labels[at], 12)}" for why, at in causes.items() if any(at)]
            raise DataError(
                f"The replicates give no SD in {table.rows_where(faulty[codes])}: `{self.text}` "
                f"has {', and '.join(found)}. fm.var_power() needs no replicates."
            )
        return replace(self, theta=sds), Progress.FINAL

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD."""
        return np.log(self.theta)[self._codes(table)]

    def _codes(self, table: ModelFrame) -> Ints:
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

    model: LinearModel | None = field(default=None, repr=False)
    held: Floats | None = field(default=None, repr=False)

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
        model = LinearModel(learn_design(self._plan(table.source), table, None))
        return replace(self, model=model, names=model.names, theta=np.zeros(len(model.names)))

    def revised(self, problem: Problem, table: ModelFrame) -> tuple[Self, Progress]:
        """A Gamma regression with the identity link.

        Plain least squares would give negative SDs, and often never settle.
        """
        model, sizes = self.model, self.held
        sizes = np.abs(problem.response - evaluate(Name(FITTED), table)) if sizes is None else sizes
        assert model is not None
        theta, sds = self.theta, model.mean(self.theta, table)
        if sds.min() > 0:
            regression = Problem(model, table, None, sizes, ErrorModel(1 / sds**2))
            solved = regression.solve()
        else:  # start from SDs that are as near alike as the formula allows
            regression = Problem(model, table, None, np.full(len(sizes), sizes.mean()))
            solved = regression.solve()
            theta, sds = solved.coef, self._sds(solved.coef, table)
        move, progress = _gamma_steps(tangent(regression, solved)[:-1], sizes, sds)
        # An aliased coefficient stays NaN.
        theta = np.nan_to_num(theta) + directions(solved) @ move + 0 * solved.coef
        return replace(self, theta=theta), progress

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        return np.log(self._sds(self.theta, table))

    def _sds(self, theta: Floats, table: ModelFrame) -> Floats:
        assert self.model is not None
        sds = self.model.mean(theta, table)
        if not (sds > 0).all():
            raise DataError(
                f"The SD from `{self.text}` is zero, negative or undefined in "
                f"{table.rows_where(~(sds > 0))}. fm.var_exp() gives one that is always positive."
            )
        return sds


def _gamma_steps(basis: Floats, sizes: Floats, sds: Floats) -> tuple[Floats, Progress]:
    """Move the SDs along `basis` by Fisher's scoring, halving each step until it gains."""
    move = np.zeros(len(basis))
    for count in range(_STEPS):
        slopes, ratios = basis / sds, sizes / sds
        information = cross_product([slopes.T], len(slopes))
        step = np.linalg.lstsq(information, slopes @ (ratios - 1), rcond=None)[0]
        change = step @ slopes
        while change @ change >= tolerance(len(sds)) ** 2:
            if change.min() > -0.9 and np.log1p(change).sum() < ratios @ (change / (1 + change)):
                break
            step, change = step / 2, change / 2
        else:
            return move + step, Progress.MOVING if count else Progress.SETTLED
        move, sds = move + step, sds * (1 + change)
    return move, Progress.MOVING
