"""Models of the error's SD. Each is a request at first, and after `learn` also an estimate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import columns_of, evaluate, finite, freeze
from formulamodels.data.factor import Factor, as_groups, recode
from formulamodels.data.sample import Weights, row_expression
from formulamodels.data.source import Source
from formulamodels.data.table import Table
from formulamodels.design.plan import Plan, plan_formula
from formulamodels.design.spec import learn_design
from formulamodels.errors import DataError, listing, warn
from formulamodels.estimation.linear import LinearModel
from formulamodels.estimation.problem import Problem
from formulamodels.estimation.reweighting.loop import Progress, check_cells, tolerance
from formulamodels.formula.tree import Name, Node

FITTED = ".fitted"
FEW_REPLICATES = 5
_LOG_CONST = 25.0  # a constant this far from the power's size is as good as zero or infinite

# From parameters to each row's log SD, and a row of its slopes for each parameter.
Curve = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class VarianceModel:
    """How the error's SD differs between rows, as `fm.var_power` and its kin return it.

    The methods take tables that have the fitted values as the column `.fitted`.
    """

    text: str
    theta: Floats = field(default_factory=lambda: np.empty(0), repr=False, kw_only=True)

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        source.array(self.text)
        return [self.text]

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        raise NotImplementedError

    def log_sd(self, table: Table) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        raise NotImplementedError

    def revised(self, problem: Problem, table: Table) -> tuple[Self, Progress]:
        """A better estimate from the residuals, if it is not the likelihood's to find."""
        return self, Progress.FINAL

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        raise NotImplementedError

    @property
    def count(self) -> int:
        """How many parameters it adds to sigma."""
        return len(self.theta)


@dataclass(frozen=True)
class Parametric(VarianceModel):
    """A variance model whose parameters `theta` are estimated by likelihood."""

    def curve(self, table: Table) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        raise NotImplementedError

    def starts(self) -> list[Floats]:
        """Where to look for the first estimate."""
        return [self.theta]

    def log_sd(self, table: Table) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        return self.curve(table)(self.theta)[0]


@dataclass(frozen=True)
class OfCovariate(Parametric):
    """An SD that follows one expression of columns. A given `power` is held."""

    power: float | None = None
    node: Node = field(default=Name(FITTED), repr=False)
    own: ClassVar[tuple[str, ...]] = ("power",)

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        source = _with_fitted(source)
        return columns_of(row_expression(self.text, source), source)

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        node = freeze(row_expression(self.text, _with_fitted(table.source)), table)
        values, count = finite(node, table), len(self.own) - (self.power is not None)
        if count and np.ptp(values) <= 1e-13 * abs(values[0]):
            raise DataError(
                f"`{self.text}` is the same in every row, so the SD cannot be seen to follow it. "
                "Give the variance model a column that varies."
            )
        return replace(self, node=node, theta=np.zeros(count))

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        held = [] if self.power is None else [self.power]
        return dict(zip(self.own, [*self.theta, *held], strict=True))


class Power(OfCovariate):
    """An SD in proportion to |v|^power."""

    def __str__(self) -> str:
        return f"SD proportional to |{self.text}|^power"

    def curve(self, table: Table) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        logs = np.log(np.abs(finite(self.node, table)))
        if self.power == 0:
            logs[:] = 0
        if logs.min(initial=0) == -np.inf:
            raise DataError(
                f"`{self.text}` is zero in {table.rows_where(np.isinf(logs))}, and so a power of "
                "it gives no SD there. Use fm.var_const_power, or leave the rows out."
            )
        if (power := self.power) is not None:
            return lambda _: (power * logs, logs[None][:0])
        return lambda theta: (theta[0] * logs, logs[None])


class Exponential(OfCovariate):
    """An SD in proportion to exp(expon*v)."""

    own = ("expon",)

    def __str__(self) -> str:
        return f"SD proportional to exp(expon*({self.text}))"

    def curve(self, table: Table) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        values = finite(self.node, table)
        return lambda theta: (theta[0] * values, values[None])


@dataclass(frozen=True)
class ConstPower(OfCovariate):
    """An SD in proportion to const + |v|^power.

    `theta[0]` is near the logarithm of the constant, for v in units of its typical size, `unit`.
    """

    unit: float = field(default=1.0, repr=False)
    own = ("const", "power")

    def __str__(self) -> str:
        return f"SD proportional to const + |{self.text}|^power"

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        learnt = super().learn(table)
        return replace(learnt, unit=float(np.abs(evaluate(learnt.node, table)).mean()))

    def starts(self) -> list[Floats]:
        """The likelihood can have a peak for a rising SD, and another for a falling one."""
        return list(np.array([[0.0, 1.0], [-3.0, 0.5], [0.0, -1.0]])[:, : self.count])

    def curve(self, table: Table) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        sizes = np.abs(finite(self.node, table)) / self.unit
        logs = np.log(np.where(sizes > 0, sizes, 1))

        def at(theta: Floats) -> tuple[Floats, Floats]:
            power = theta[1] if self.power is None else self.power
            bounded = math.tanh(theta[0] / _LOG_CONST)
            total = (const := math.exp(_LOG_CONST * bounded)) + sizes**power
            share = const / total
            slopes = np.array([share * (1 - bounded**2), (1 - share) * logs][: len(theta)])
            return np.log(total) + power * math.log(self.unit), slopes

        return at

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        first, power = super().coef.values()
        log_const = _LOG_CONST * math.tanh(first / _LOG_CONST)
        return {"const": np.exp(log_const + power * math.log(self.unit)), "power": power}


@dataclass(frozen=True)
class ByGroup(Parametric):
    """An SD for each level. As in nlme, they are relative to the level of the first row."""

    levels: Factor | None = field(default=None, repr=False)
    first: int = field(default=0, repr=False)

    def __str__(self) -> str:
        return f"SD ratio for each level of {self.text}"

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        groups = as_groups(self.text, table.columns[self.text])
        check_cells(len(table), len(groups.levels))
        if (alone := np.bincount(groups.codes)[groups.codes] < 2).any():
            raise DataError(
                f"The SD is undefined in {table.rows_where(alone)}: no other row has that level "
                f"of `{self.text}`. Merge such levels, or leave them out."
            )
        theta = np.zeros(len(groups.levels) - 1)
        return replace(self, levels=groups[[0]], first=int(groups.codes[0]), theta=theta)

    def curve(self, table: Table) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        assert self.levels is not None
        codes = recode(self.text, table.columns[self.text], self.levels).codes
        others = np.delete(np.arange(self.count + 1), self.first)
        slopes = (others[:, None] == codes).astype(np.float64)
        return lambda theta: (theta @ slopes, slopes)

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        assert self.levels is not None
        ratios = np.exp(np.insert(self.theta, self.first, 0))
        return dict(zip(self.levels.labels, ratios, strict=True))


@dataclass(frozen=True)
class Replicates(VarianceModel):
    """The sample SD, in `theta`, of the responses at each value of a column."""

    levels: Factor | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"SD of the replicates at each {self.text}"

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        groups = as_groups(self.text, table.columns[self.text])
        if 1 < (fewest := np.bincount(groups.codes).min()) < FEW_REPLICATES:
            warn(
                f"With as few as {fewest} replicates at a value of `{self.text}`, their SDs are "
                "so uncertain that intervals come out too narrow. fm.var_power() pools them."
            )
        return replace(self, levels=groups[[0]])

    def revised(self, problem: Problem, table: Table) -> tuple[Self, Progress]:
        """The SDs, which do not depend on the fit."""
        assert self.levels is not None
        codes, labels = self._codes(table), np.array(self.levels.labels)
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

    def log_sd(self, table: Table) -> Floats:
        """The logarithm of each row's SD."""
        return np.log(self.theta)[self._codes(table)]

    def _codes(self, table: Table) -> Ints:
        assert self.levels is not None
        try:
            return recode(self.text, table.columns[self.text], self.levels).codes
        except DataError as error:
            raise DataError(
                f"{error} Only those have replicates: give `sd=`, or fit with fm.var_power()."
            ) from None

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        assert self.levels is not None
        return dict(zip(self.levels.labels, self.theta, strict=True))

    @property
    def count(self) -> int:
        """How many parameters it adds to sigma."""
        return len(self.theta) - 1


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
        return plan_formula(self.text, _with_fitted(source))

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        return self._plan(source).columns

    def learn(self, table: Table) -> Self:
        """Freeze it on the rows of a fit."""
        model = LinearModel(learn_design(self._plan(table.source), table, None))
        return replace(self, model=model, theta=np.zeros(len(model.names)))

    def revised(self, problem: Problem, table: Table) -> tuple[Self, Progress]:
        """One step of a Gamma regression with the identity link, halved until it gains.

        Plain least squares would give negative SDs, and often never settle.
        """
        model, sizes = self.model, self.held
        sizes = np.abs(problem.response - evaluate(Name(FITTED), table)) if sizes is None else sizes
        assert model is not None
        theta, sds = self.theta, model.mean(self.theta, table)
        if not sds.min() > 0:
            theta = Problem(model, table, None, np.full(len(sizes), sizes.mean())).solve().coef
            sds = np.exp(replace(self, theta=theta).log_sd(table))
        target = Problem(model, table, None, sizes, Weights(sds**-2)).solve().coef
        change, share = model.mean(target, table) / sds - 1, 1.0
        settled = np.linalg.norm(change) < tolerance(len(sds))
        while not settled and share > 1e-9:
            step = share * change
            if step.min() > -0.9 and np.sum(np.log1p(step) - sizes / sds * step / (1 + step)) < 0:
                break
            share /= 2
        revised = replace(self, theta=target - (1 - share) * (target - np.nan_to_num(theta)))
        return revised, Progress.SETTLED if settled or share <= 1e-9 else Progress.MOVING

    def log_sd(self, table: Table) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        assert self.model is not None
        sds = self.model.mean(self.theta, table)
        if not (sds > 0).all():
            raise DataError(
                f"The SD from `{self.text}` is zero, negative or undefined in "
                f"{table.rows_where(~(sds > 0))}. fm.var_exp() gives one that is always positive."
            )
        return np.log(sds)

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        assert self.model is not None
        return dict(zip(self.model.names, self.theta, strict=True))

    @property
    def count(self) -> int:
        """How many parameters it adds to sigma."""
        return int(np.isfinite(self.theta).sum()) - 1


def with_fitted(table: Table, fitted: Floats) -> Table:
    """The table that a variance model reads."""
    return replace(table, columns={**table.columns, FITTED: fitted})


def _with_fitted(source: Source) -> Source:
    """A source whose header has `.fitted`, for checking names against."""
    return replace(source, positions={**source.positions, FITTED: 0})
