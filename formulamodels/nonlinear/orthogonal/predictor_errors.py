"""Errors in the predictors, and the arguments `sd_x` and `weights_x` that give their sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.convert import convert
from formulamodels.data.expressions import columns_of, evaluate, freeze
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Sample, row_expression, row_values, subset_verdicts
from formulamodels.data.source import Source
from formulamodels.design.plan import Plan
from formulamodels.error_models.variance import VarianceModel
from formulamodels.errors import ArgumentError, DataError, listing, quoted, suggestion
from formulamodels.formula.tree import Node, Number, names_in
from formulamodels.nonlinear.roles import Roles
from formulamodels.problem import ErrorModel


@dataclass(frozen=True, eq=False)
class PredictorErrors(ErrorModel):
    """Independent normal errors in the response and in some `predictors`.

    `ratios` has a row for each predictor: the SD of its error over that of the response's. So a
    row's weight applies to all its errors alike.
    """

    predictors: tuple[str, ...] = ()
    ratios: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def uncertain_predictors(self) -> tuple[str, ...]:
        """The predictors that have errors."""
        return self.predictors

    def take(self, rows: slice | Ints) -> Self:
        """The errors of some rows."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, weights=weights, ratios=self.ratios[:, rows].copy())

    def predictor_sd(self, name: str) -> Floats | None:
        """The SD of a predictor's error in each row, if that is known."""
        if not self.known_sd or name not in self.predictors or self.weights is None:
            return None
        return np.asarray(self.ratios[self.predictors.index(name)] / np.sqrt(self.weights))

    def notes(self, table: ModelFrame | None) -> list[str]:
        """A line for the summary."""
        return [f"Errors in {listing(self.predictors)} as well: orthogonal distance regression"]


class Uncertain(NamedTuple):
    """The `sizes` of the predictors' errors as `argument` gave them: expressions, or arrays."""

    argument: str
    sizes: dict[str, Node | Floats]
    columns: list[str]

    def subset(self, source: Source, subset: Any, functions: Any) -> Any:
        """The `subset`, with the rows in which an array has a gap marked as missing."""
        gaps = [np.isnan(size) for size in self.sizes.values() if isinstance(size, np.ndarray)]
        if not gaps or not np.any(gaps):
            return subset
        chosen = True if subset is None else subset_verdicts(source, subset, functions)
        return np.where(np.any(gaps, axis=0) & (chosen != 0), np.nan, chosen)

    def errors(self, sample: Sample) -> PredictorErrors:
        """The error model on the rows of the fit."""
        table, is_sd = sample.table, self.argument == "sd_x"
        ratios = np.empty((len(self.sizes), len(table)))
        for row, (name, size) in zip(ratios, self.sizes.items(), strict=True):
            if isinstance(size, np.ndarray):
                values = size[table.positions]
            else:
                values = evaluate(freeze(size, table), table)
            row[:] = values if is_sd else 1 / np.sqrt(values)
            if not 0 <= row[row.argmin()] <= row[row.argmax()] < np.inf:
                faulty = ~np.isfinite(row) | (row < 0)
                rule = "zero or positive, and finite" if is_sd else "positive"
                raise DataError(
                    f"`{self.argument}` must be {rule}, but for `{name}` it is not so in "
                    f"{table.rows_where(faulty)} (the first is {values[faulty][0]:g})."
                )
        if sample.weights is not None:
            ratios *= np.sqrt(sample.weights.values)
        return PredictorErrors(predictors=tuple(self.sizes), ratios=ratios)


def read_uncertain(
    roles: Roles, source: Source, submodels: Mapping[str, Plan], options: Mapping[str, Any]
) -> Uncertain:
    """Check `sd_x` or `weights_x` against the formula and the other `options` of `nls`."""
    argument = "sd_x" if options["sd_x"] is not None else "weights_x"
    given = options[argument]
    if not isinstance(given, Mapping) or not given:
        example = roles.variables[0] if roles.variables else "x"
        raise ArgumentError(f'`{argument}` is a dict by predictor, such as {{"{example}": 0.1}}.')
    _check_options(argument, roles, options)
    sizes: dict[str, Node | Floats] = {}
    columns = []
    for name, size in zip(map(str, given), given.values(), strict=True):
        _check_predictor(argument, name, roles, submodels)
        if isinstance(size, str):
            sizes[name] = rule = row_expression(size, source, options["functions"])
            columns += columns_of(rule, source)
        elif isinstance(size, int | float):
            sizes[name] = Number(float(size))
        else:
            values = convert(argument, row_values(argument, size, source))
            sizes[name] = as_numbers(argument, values)
    return Uncertain(argument, sizes, columns)


def _check_options(argument: str, roles: Roles, options: Mapping[str, Any]) -> None:
    if options["sd_x"] is not None and options["weights_x"] is not None:
        raise ArgumentError("Give `sd_x` (known) or `weights_x` (relative), but not both.")
    if (argument == "sd_x") != (options["sd"] is not None):
        raise ArgumentError(
            "`sd_x` goes with `sd`, where the sizes of all the errors are known. `weights_x` goes "
            "with `weights`, or alone, where they are known up to one common factor."
        )
    for name in ("correlation", "loss", "family"):
        if options.get(name) is not None:
            raise ArgumentError(f"`{argument}` cannot go with `{name}`.")
    if isinstance(options["weights"], VarianceModel):
        raise ArgumentError("`weights_x` cannot go with a variance model. Give fixed `weights`.")
    if roles.calls_python:
        raise ArgumentError(f"`{argument}` cannot go with a Python function. Write it as text.")
    if roles.is_stacked or roles.states or roles.left is None:
        raise ArgumentError(
            f"`{argument}` needs a formula with one real response on its left side, and no states."
        )


def _check_predictor(argument: str, name: Any, roles: Roles, submodels: Mapping[str, Plan]) -> None:
    if name not in roles.variables:
        raise ArgumentError(
            f"`{argument}` has `{name}`, but the predictors are {quoted(roles.variables)}."
            f"{suggestion(str(name), roles.variables)}"
        )
    other_uses = {
        "stand on the left side": names_in(roles.left),
        "group a parameter": [column for columns in roles.factors.values() for column in columns],
        "be in a submodel": [column for plan in submodels.values() for column in plan.predictors],
    }
    for use, columns in other_uses.items():
        if name in columns:
            raise ArgumentError(f"`{name}` has errors in `{argument}`, so it cannot also {use}.")
