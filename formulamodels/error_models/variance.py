"""Variance functions, as in nlme (Pinheiro and Bates, 2000, section 5.2).

Each gives the logarithm of a row's SD, up to a constant. As the user makes it, it has no estimates.
`learn` returns a copy that is frozen on the rows of a fit, and IRLS then replaces its `theta`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.expressions import columns_of, evaluate, finite, freeze
from formulamodels.data.factor import Factor, as_groups, recode
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import row_expression
from formulamodels.data.source import Source
from formulamodels.error_models.linearisation import check_cells
from formulamodels.errors import DataError
from formulamodels.formula.tree import Name, Node
from formulamodels.problem import Problem, Progress

FITTED = ".fitted"
MOST_LEVELS = 10_000
_WILD = 4.0  # a first guess that makes a log SD this far from their mean is not used
_ALIKE = 1e-13  # values whose range is a smaller share of them differ only by rounding
_LEAST_SQUARE = 1e-6  # of the mean square: it keeps a residual of zero from ruling the logarithms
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
    names: Sequence[str] = field(default=(), repr=False, kw_only=True)
    is_log_linear: ClassVar[bool] = True  # in parameters that it has, or could be given

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it is immutable

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        source.array(self.text)
        return [self.text]

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        raise NotImplementedError

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        raise NotImplementedError

    def slopes(self, table: ModelFrame) -> Floats:
        """The derivatives of `log_sd`, in a row for each parameter that is estimated."""
        raise NotImplementedError

    def codes(self, table: ModelFrame) -> Ints | None:
        """Each row's level, if each level has an SD of its own."""
        return None

    def without_rows(self) -> Self:
        """What an `Estimate` keeps."""
        return self

    def revised(self, problem: Problem, table: ModelFrame) -> tuple[Self, Progress]:
        """A better estimate from the residuals, if it is not the likelihood's to find."""
        return self, Progress.FINAL

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        return dict(zip(self.names, self.theta, strict=True))

    @property
    def count(self) -> int:
        """How many parameters it adds to sigma."""
        return int(np.isfinite(self.theta).sum()) - 1


class Parametric(VarianceModel):
    """A variance model whose parameters `theta` are estimated by likelihood."""

    @property
    def count(self) -> int:
        """How many parameters it adds to sigma."""
        return len(self.theta)

    def curve(self, table: ModelFrame) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        raise NotImplementedError

    def starts(self, curve: Curve, residuals: Floats) -> list[Floats]:
        """Where to look for the first estimate."""
        return [self.theta]

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        return self.curve(table)(self.theta)[0]

    def slopes(self, table: ModelFrame) -> Floats:
        """The derivatives of `log_sd`."""
        return self.curve(table)(self.theta)[1][: self.count]


@dataclass(frozen=True)
class OfCovariate(Parametric):
    """An SD that follows one expression of columns. A given `power` is held."""

    power: float | None = None
    node: Node = field(default=Name(FITTED), repr=False)
    parameters: ClassVar[tuple[str, ...]] = ("power",)

    def columns(self, source: Source) -> list[str]:
        """The columns that it reads, among which `.fitted` may be."""
        if self.text == FITTED or self.text in source.positions:
            return [self.text]
        source = fitted_header(source)
        return columns_of(row_expression(self.text, source), source)

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        node = freeze(row_expression(self.text, fitted_header(table.source)), table)
        values = finite(node, table)
        count = len(self.parameters) if self.power is None else len(self.parameters) - 1
        if count and values.max() - values.min() <= _ALIKE * abs(values[0]):
            raise DataError(
                f"`{self.text}` is the same in every row, so the SD cannot be seen to follow it. "
                "Give the variance model a column that varies."
            )
        return replace(self, node=node, theta=np.zeros(count))

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        held = [] if self.power is None else [self.power]
        return dict(zip(self.parameters, [*self.theta, *held], strict=True))


class LogLinear(OfCovariate):
    """An SD whose logarithm is one parameter times a `covariate`."""

    def covariate(self, table: ModelFrame) -> Floats:
        """Its value in each row."""
        return finite(self.node, table)

    def starts(self, curve: Curve, residuals: Floats) -> list[Floats]:
        """The slope of the log residuals (Harvey, 1976), and a step on their likelihood alone."""
        _, (values,) = curve(self.theta)
        squares = residuals * residuals
        values = values - values.sum() / len(values)
        logs = np.log(squares + _LEAST_SQUARE * squares.sum() / len(squares))
        slope = values.dot(logs) / (2 * values.dot(values))
        scores = np.exp(-2 * slope * values) * squares * values
        slope += scores.sum() / (2 * scores.dot(values))
        return [np.array([slope]) if abs(slope) * np.abs(values).max() < _WILD else self.theta]

    def curve(self, table: ModelFrame) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        values, held = self.covariate(table), self.power
        return lambda theta: ((theta[0] if held is None else held) * values, values[None])


class Power(LogLinear):
    """An SD in proportion to |v|^power."""

    def __str__(self) -> str:
        return f"SD proportional to |{self.text}|^power"

    def covariate(self, table: ModelFrame) -> Floats:
        """The logarithm of |v|."""
        sizes = np.ones(len(table)) if self.power == 0 else np.abs(finite(self.node, table))
        if sizes.min(initial=1) == 0:
            raise DataError(
                f"`{self.text}` is zero in {table.rows_where(sizes == 0)}, and so a power of "
                "it gives no SD there. Use fm.var_const_power, or leave the rows out."
            )
        return np.log(sizes, out=sizes)


class Exponential(LogLinear):
    """An SD in proportion to exp(expon*v)."""

    parameters = ("expon",)

    def __str__(self) -> str:
        return f"SD proportional to exp(expon*({self.text}))"


@dataclass(frozen=True)
class ConstPower(OfCovariate):
    """An SD in proportion to const + |v|^power.

    `theta[0]` is near the logarithm of the constant, for v in units of its typical size, `unit`.
    """

    unit: float = field(default=1.0, repr=False)
    parameters = ("const", "power")
    is_log_linear = False

    def __str__(self) -> str:
        return f"SD proportional to const + |{self.text}|^power"

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        learnt = super().learn(table)
        return replace(learnt, unit=float(np.abs(evaluate(learnt.node, table)).mean()))

    def starts(self, curve: Curve, residuals: Floats) -> list[Floats]:
        """The likelihood can have a peak for a rising SD, and another for a falling one."""
        # Each start is the logarithm of the constant, and the power.
        return list(np.array([[0.0, 1.0], [-3.0, 0.5], [0.0, -1.0]])[:, : self.count])

    def curve(self, table: ModelFrame) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        sizes = np.abs(finite(self.node, table)) / self.unit
        logs = np.maximum(np.log(sizes), -1e100)  # finite, so that zero times it is zero

        def at(theta: Floats) -> tuple[Floats, Floats]:
            power = theta[1] if self.power is None else self.power
            bounded = math.tanh(theta[0] / _LOG_CONST)
            const, part = math.exp(_LOG_CONST * bounded), np.exp(power * logs)
            total = const + part
            slopes = np.empty((2, len(logs)))
            np.divide(const * (1 - bounded**2), total, out=slopes[0])
            np.divide(part * logs, total, out=slopes[1])
            return np.log(total) + power * math.log(self.unit), slopes[: len(theta)]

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

    def learn(self, table: ModelFrame) -> Self:
        """Freeze it on the rows of a fit."""
        groups = as_groups(self.text, table.columns[self.text], MOST_LEVELS)
        if (alone := np.bincount(groups.codes)[groups.codes] < 2).any():
            raise DataError(
                f"The SD is undefined in {table.rows_where(alone)}: no other row has that level "
                f"of `{self.text}`. Merge such levels, or leave them out."
            )
        theta = np.zeros(len(groups.levels) - 1)
        return replace(self, levels=groups[[0]], first=int(groups.codes[0]), theta=theta)

    def curve(self, table: ModelFrame) -> Curve:
        """The log SD in these rows, as a function of the parameters."""
        slopes = indicators(self.codes(table), np.delete(np.arange(self.count + 1), self.first))
        return lambda theta: (theta @ slopes, slopes)

    def log_sd(self, table: ModelFrame) -> Floats:
        """The logarithm of each row's SD, up to a constant."""
        return self.log_sds[self.codes(table)]

    def codes(self, table: ModelFrame) -> Ints:
        """Each row's level."""
        assert self.levels is not None
        return recode(self.text, table.columns[self.text], self.levels).codes

    @property
    def log_sds(self) -> Floats:
        """The log SD of each level."""
        return np.insert(self.theta, self.first, 0)

    def with_log_sds(self, log_sds: Floats) -> Self:
        """The estimate in which the levels have these log SDs, up to a constant."""
        return replace(self, theta=np.delete(log_sds - log_sds[self.first], self.first))

    @property
    def coef(self) -> dict[str, float]:
        """The estimates, by name."""
        assert self.levels is not None
        ratios = np.exp(self.log_sds)
        return dict(zip(self.levels.labels, ratios, strict=True))


def indicators(codes: Ints, levels: Ints) -> Floats:
    """For each of the `levels`, a row that is 1 where `codes` has it."""
    check_cells(len(codes), len(levels))
    return np.asarray(levels[:, None] == codes, np.float64)


def with_fitted(table: ModelFrame, fitted: Floats) -> ModelFrame:
    """The table that a variance model reads."""
    return ModelFrame(table.source, {**table.columns, FITTED: fitted}, table.kept)


def fitted_header(source: Source) -> Source:
    """A source whose header has `.fitted`, for checking names against."""
    return replace(source, positions={**source.positions, FITTED: 0})
