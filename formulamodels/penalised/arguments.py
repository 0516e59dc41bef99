"""Check the arguments that say what is penalised, and by how much."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.design.plan import Plan
from formulamodels.design.spec import Design
from formulamodels.design.variables import Run
from formulamodels.errors import ArgumentError, check_choice, quoted, suggestion
from formulamodels.formula.tree import Name
from formulamodels.penalised.reduction import Layout

MAX_CANDIDATES = 10_000  # a path holds a row of coefficients for each


def layout_of(
    design: Design,
    standardize: bool,
    unpenalized: str | Iterable[str] | None,
    penalize_intercept: bool = False,
) -> Layout:
    """Say which columns are penalised, and on what scale."""
    check_choice("standardize", standardize, [True, False, np.True_, np.False_])
    check_choice("penalize_intercept", penalize_intercept, [True, False, np.True_, np.False_])
    if penalize_intercept and not design.intercept:
        raise ArgumentError("`penalize_intercept` is set, but the formula has no intercept.")
    penalised = np.ones(design.width, dtype=bool)
    penalised[: int(design.intercept)] = penalize_intercept
    if unpenalized is not None:
        places = _places(design)
        for name in _as_list(unpenalized):
            if _key(name) not in places:
                labels = [term.label for term in design.terms]
                raise ArgumentError(
                    f"`unpenalized` names `{name}`, which is not a term of the formula."
                    f"{suggestion(name, labels)} Its terms are {quoted(labels) or 'none'}."
                )
            penalised[places[_key(name)]] = False
    if not penalised.any():
        raise ArgumentError("The formula leaves no term to penalise. For least squares, use fm.lm.")
    return Layout(penalised, design.intercept and not penalised[0], bool(standardize))


def still_exempt(unpenalized: str | Iterable[str], design: Design, plan: Plan) -> list[str]:
    """Those names of a design's unpenalised terms whose terms are in a new plan too."""
    labels = {frozenset(plan.variables[i].label for i in term) for term in plan.terms.terms}
    runs = [variable for variable in plan.variables if isinstance(variable, Run)]
    labels |= {frozenset([label]) for run in runs for label in run.suffixes}
    is_kept, places = np.ones(design.width, bool), _places(design)
    for term in design.terms:
        is_kept[term.columns] = frozenset(part.label for part in term.parts) in labels
    return [name for name in _as_list(unpenalized) if is_kept[places[_key(name)]].all()]


def _as_list(names: str | Iterable[str]) -> list[str]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return list(map(str, names if is_many else [names]))


def _places(design: Design) -> dict[frozenset[str], slice | int]:
    """The columns that go by each name: a term's, a coefficient's, or `x` for `poly(x, 2)`."""
    places: dict[frozenset[str], slice | int] = {}
    for term in design.terms:
        match [node for part in term.parts for node in part.inputs]:
            case [Name(name)]:
                places.setdefault(_key(name), term.columns)
    places |= {_key(name): column for column, name in enumerate(design.names)}
    return places | {_key(term.label): term.columns for term in design.terms}


def _key(label: str) -> frozenset[str]:
    """A label, whatever its spaces, backticks and order of factors."""
    return frozenset(label.replace(" ", "").replace("`", "").split(":"))


def checked_lam(lam: Any, rules: Sequence[str]) -> str | float | Floats:
    """A rule, one number, or the different candidates from the largest down."""
    if isinstance(lam, str) and lam in rules:
        return lam
    values = np.asarray(lam, dtype=object)
    if values.size > MAX_CANDIDATES:
        raise ArgumentError(
            f"`lam` has {values.size:,} values, and the limit is {MAX_CANDIDATES:,}."
        )
    if values.ndim == 0 and is_number(values.item()) and values.item() >= 0:
        return float(values.item())
    if values.ndim == 1 and len(values) and all(is_number(v) and v >= 0 for v in values):
        return np.unique(values.astype(np.float64))[::-1].copy()
    raise ArgumentError(
        f"`lam` must be {', '.join(map(repr, rules))}, a number that is zero or more, or a list of "
        f"such numbers to choose from, not {lam!r}."
    )


def is_number(value: object) -> bool:
    """Whether this is a finite number."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
