"""Parameters that are linear formulas of columns, as in nlme: `submodels={"Asym": "~ Type"}`.

The parameter is replaced by a sum of coefficients times the columns of its design. Those columns
are hidden inputs of the model, so the solver sees an ordinary formula with more parameters.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.source import Source
from formulamodels.design.plan import Plan, plan_formula
from formulamodels.design.spec import INTERCEPT, Design
from formulamodels.errors import ArgumentError, DataError, listing, suggestion
from formulamodels.formula.tree import Call, Name, Node, substitute
from formulamodels.nonlinear.roles import MAX_PARAMETERS, Roles

Designs: TypeAlias = Mapping[str, Design]


def plan_submodels(submodels: Any, source: Source, functions: Any) -> dict[str, Plan]:
    """Read the argument `submodels`."""
    example = '{"a": "~ group + x"}'
    if not isinstance(submodels, Mapping) or not all(
        isinstance(text, str) for text in submodels.values()
    ):
        raise ArgumentError(f"`submodels` is a dict of linear formulas, such as {example}.")
    plans = {}
    for name, text in submodels.items():
        formula = text if "~" in text else f"~ {text}"
        plan = plans[str(name)] = plan_formula(formula, source, functions)
        if plan.left is not None:
            raise ArgumentError(f"A submodel has no left side. Write it as in {example}.")
    return plans


def owner_of(name: str, modelled: Container[str]) -> str | None:
    """The parameter that a coefficient such as `Asym.(Intercept)` belongs to, if any."""
    heads = (name[:end] for end, letter in enumerate(name) if letter == ".")
    return next((head for head in heads if head in modelled), None)


def coefficients(parameter: str, design: Design) -> list[str]:
    """The names of a submodel's coefficients."""
    return [f"{parameter}.{name}" for name in design.names]


def hidden_column(coefficient: str) -> str:
    """The name of the column that a coefficient multiplies."""
    return f"[{coefficient}]"


def with_design_columns(designs: Designs, table: ModelFrame) -> ModelFrame:
    """The table with the hidden columns of the designs."""
    columns = dict(table.columns)
    for parameter, design in designs.items():
        design.check_defined(table)
        names = map(hidden_column, coefficients(parameter, design))
        columns.update(zip(names, design.block(table).T, strict=True))
    return replace(table, columns=columns)


def with_submodels(roles: Roles, designs: Designs, fixed: Mapping[str, Any]) -> Roles:
    """Write each parameter's submodel in its place."""
    for parameter, design in designs.items():
        if parameter in roles.groups or parameter in fixed:
            how = "fixed" if parameter in fixed else "grouped with square brackets"
            raise ArgumentError(f"`{parameter}` has a submodel, so it cannot also be {how}.")
        if not design.width:
            raise ArgumentError(f"The submodel of `{parameter}` has no term.")
    shapes = tuple((name, design.names, design.offsets) for name, design in designs.items())
    return _with_submodels(roles, shapes, frozenset(fixed))


@functools.lru_cache(maxsize=64)
def _with_submodels(
    roles: Roles,
    shapes: tuple[tuple[str, tuple[str, ...], tuple[Node, ...]], ...],
    fixed: frozenset[str],
) -> Roles:
    sums: dict[str, Node] = {}
    names = {parameter: [parameter] for parameter in roles.parameters}
    for parameter, columns, offsets in shapes:
        names[parameter] = [f"{parameter}.{column}" for column in columns]
        terms: list[Node] = [
            Name(name)
            if column == INTERCEPT
            else Call("*", (Name(name), Name(hidden_column(name))))
            for name, column in zip(names[parameter], columns, strict=True)
        ]
        terms += offsets
        sums[parameter] = terms[0] if len(terms) == 1 else Call("+", tuple(terms))
    parameters = tuple(name for own in names.values() for name in own if name not in fixed)
    if len(parameters) > MAX_PARAMETERS:
        raise DataError(
            f"With its submodels the formula has {len(parameters):,} parameters, and the limit is "
            f"{MAX_PARAMETERS}. For a parameter in each of many groups, write `a[group]`."
        )
    if not parameters:
        raise ArgumentError("Every parameter is fixed, so there is nothing to estimate.")
    return replace(roles.rewritten(lambda node: substitute(node, sums)), parameters=parameters)


def check_coefficients(argument: str, given: Mapping[str, Any], designs: Designs) -> None:
    """Refuse an entry for a coefficient that no submodel has, or bounds on a whole submodel."""
    for name in given:
        if name in designs and argument == "bounds":
            raise ArgumentError(
                f"`{name}` has a submodel, so `bounds` must name its coefficients: "
                f"{listing(coefficients(name, designs[name]))}. To keep `{name}` positive in every "
                f"row, write exp({name}) in the formula."
            )
        if parameter := owner_of(name, designs):
            known = coefficients(parameter, designs[parameter])
            if name not in known:
                raise ArgumentError(
                    f"`{argument}` has `{name}`, but the coefficients of `{parameter}` are "
                    f"{listing(known)}.{suggestion(name, known)}"
                )


def start_by_coefficient(
    start: Mapping[str, Any], designs: Designs, table: ModelFrame
) -> dict[str, Any]:
    """Spread the start of a parameter over its coefficients.

    One number is the parameter's value in every row, and a list has a value for each coefficient.
    """
    spread: dict[str, Any] = {}
    for parameter, design in designs.items():
        value: Any = start.get(parameter)
        if value is None:
            continue
        if isinstance(value, numbers.Real) and design.intercept:
            value = np.append(float(value), np.zeros(design.width - 1))
        elif isinstance(value, numbers.Real):
            value = np.linalg.lstsq(design.block(table), np.full(len(table), value), rcond=None)[0]
        names = coefficients(parameter, design)
        if np.shape(value) != (len(names),):
            raise ArgumentError(
                f"`start` must give `{parameter}` one number, or one for each of {listing(names)}."
            )
        spread.update(zip(names, value, strict=True))
    return spread | {name: value for name, value in start.items() if name not in designs}
