"""From the arguments of `nls` to a problem and a starting point."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.expressions import evaluate, finite, freeze, is_summary, with_summaries
from formulamodels.data.factor import Factor, as_groups, label_of
from formulamodels.data.model_frame import ModelFrame
from formulamodels.data.sample import Sample
from formulamodels.errors import ArgumentError, DataError, listing, suggestion
from formulamodels.formula.tree import Call, Name, Node, Number, substitute, walk
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import Layout, NonlinearModel, combinations
from formulamodels.nonlinear.responses import own_rows
from formulamodels.nonlinear.roles import Roles, base_name
from formulamodels.problem import EQUAL_ERRORS, ErrorModel, Problem

MAX_COEFFICIENTS = 2_000  # the R factor and the covariance grow with their square
_PLAIN = {float, int, np.float64}

# A number for each parameter. One that is grouped may have a dict by level.
Values: TypeAlias = "Mapping[str, Any] | pd.Series[float]"
Bounds: TypeAlias = Mapping[str, tuple[float | None, float | None]]
_Items: TypeAlias = tuple[tuple[str, Any], ...]


def by_name(argument: str, given: Any) -> dict[str, Any]:
    """Read an argument that has an entry for some parameters. A key may be a SymPy symbol."""
    if given is None:
        return {}
    if not isinstance(given, (dict, Mapping, pd.Series)):  # a dict is recognised soonest
        raise ArgumentError(f"`{argument}` is a dict by parameter, not a {type(given).__name__}.")
    return {str(name): value for name, value in given.items()}


def declared_names(
    start: Mapping[str, Any], parameters: Iterable[str] | None, fixed: Mapping[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The parameters that the user has named, and those that are fixed in all their levels."""
    if parameters is None and not fixed:
        return tuple(start), ()
    listed = [parameters] if isinstance(parameters, str) else parameters
    if not isinstance(listed, Iterable | None):
        raise ArgumentError('`parameters` is a list of names, such as ["a", "k"].')
    whole = [n for n, value in fixed.items() if base_name(str(n)) == n and np.ndim(value) == 0]
    whole = [name for name in whole if not isinstance(fixed[name], Mapping)]
    named = [*start, *map(str, () if listed is None else listed)]
    return tuple(named), tuple(whole)


def read_problem(
    roles: Roles,
    sample: Sample,
    bounds: Mapping[str, Any],
    fixed: Mapping[str, Any],
    settings: Settings,
    errors: ErrorModel = EQUAL_ERRORS,
) -> tuple[Problem, NonlinearModel]:
    """Freeze the formula on the sample's rows."""
    table = sample.table
    if roles.groups or roles.needs_freezing:
        model = _model(roles, table, bounds, fixed, settings)
    else:
        model = _model_for_any_rows(roles, bounds, fixed, settings)
    left = model.frozen.left
    response = np.zeros(len(table)) if left is None else finite(left, table)
    errors = errors.given(sample.weights)
    return Problem(model, table, left, response, errors, sample.missing), model


def constants_of(fixed: Mapping[str, Any]) -> dict[str, Number]:
    """The fixed values that are one number each."""
    return {name: Number(float(v)) for name, v in fixed.items() if isinstance(v, numbers.Real)}


def too_few_rows(rows: int, names: Sequence[str]) -> DataError:
    """The refusal of fewer rows than coefficients."""
    return DataError(
        f"There {'is 1 row' if rows == 1 else f'are {rows} rows'} to fit, too few for "
        f"{len(names)} parameters. Add rows, or hold some parameters with `fixed=`."
    )


def read_start(model: NonlinearModel, start: Mapping[str, Any]) -> Floats:
    """The solver's first point, with NaN where the user gave no value."""
    labels = model.layout.labels
    values: list[Any] = [*map(start.get, labels)]
    if {*map(type, values)} <= _PLAIN and math.isfinite(sum(values)) and not model.levels:
        return np.array(values, np.float64)
    point = np.where(model.bounds[0] == model.bounds[1], model.bounds[0], np.nan)
    for label, value in _by_level("start", start, model.roles, model.levels):
        if label in labels and value is not None:
            point[labels.index(label)] = _number("start", label, value)
    return point


def _model_for_any_rows(
    roles: Roles, bounds: Mapping[str, Any], fixed: Mapping[str, Any], settings: Settings
) -> NonlinearModel:
    """A model that learns nothing from its rows is the same in each call, and so is cached."""
    key = (roles, tuple(bounds.items()), tuple(fixed.items()), settings)
    try:
        return _cached_model(*key)
    except TypeError:  # such as a list for a pair of bounds
        return _cached_model.__wrapped__(*key)


@functools.lru_cache(maxsize=256)
def _cached_model(
    roles: Roles, bounds: _Items, fixed: _Items, settings: Settings
) -> NonlinearModel:
    return _model(roles, None, dict(bounds), dict(fixed), settings)


def _model(
    roles: Roles,
    table: ModelFrame | None,
    bounds: Mapping[str, Any],
    fixed: Mapping[str, Any],
    settings: Settings,
) -> NonlinearModel:
    levels = {} if table is None else {k: _levels(roles, k, table) for k in roles.groups.values()}
    held = {n: _number("fixed", n, value) for n, value in _by_level("fixed", fixed, roles, levels)}
    layout = layout_of(roles, levels, held)
    constants = constants_of(held)

    summaries = _summaries_by_response(roles, table, constants) if table is not None else {}

    def with_fixed(node: Node) -> Node:
        return substitute(node, constants) if constants else node

    def frozen(node: Node) -> Node:
        node = with_fixed(node)
        if roles.needs_freezing and table is not None:
            return freeze(with_summaries(node, summaries), table)
        return node

    inputs = () if roles.states else tuple(map(frozen, roles.program.inputs))
    limits = _limits(roles, levels, layout, bounds, held)
    frozen_roles = roles
    if constants or roles.needs_freezing:
        responses = tuple(replace(y, left=y.left and frozen(y.left)) for y in roles.responses)
        # Differential equations also read rows with no observation, and are frozen on those later.
        change = with_fixed if roles.states else frozen
        frozen_roles = replace(roles, responses=responses).rewritten(change)
    return NonlinearModel(roles, frozen_roles, inputs, layout, limits, settings, levels)


def _summaries_by_response(
    roles: Roles, table: ModelFrame, constants: Mapping[str, Number]
) -> dict[Node, float]:
    """In stacked rows, a summary such as `mean(x)` is over those of the first response with it."""
    values: dict[Node, float] = {}
    for place, response in enumerate(roles.responses if roles.is_stacked else ()):
        own = table.take(own_rows(table, place))
        for side in filter(None, (response.left, None if roles.states else response.right)):
            for node in filter(is_summary, walk(substitute(side, constants))):
                values.setdefault(node, float(evaluate(freeze(node, own), own)[0]))
    return values


def _levels(roles: Roles, key: str, table: ModelFrame) -> Factor:
    if len(roles.factors[key]) > 1:
        return combinations(table, roles.factors[key])[:0]
    return as_groups(key, table.columns[key], MAX_COEFFICIENTS)[:0]


def _limits(
    roles: Roles,
    levels: Mapping[str, Factor],
    layout: Layout,
    bounds: Mapping[str, Any],
    held: Mapping[str, float],
) -> Floats:
    """The lower and the upper end of each place in the solver's point."""
    ends = dict.fromkeys([*layout.labels, *held], (-math.inf, math.inf))
    for rule in roles.conventions:
        match rule:  # where no twin keeps to a standard curve's convention, a bound must
            case Call(">=", (Name(name), Number(lowest))) if name in roles.parameters:
                ends |= dict.fromkeys(_labels(name, roles, levels), (lowest, math.inf))
    for label, pair in _by_level("bounds", bounds, roles, levels):
        if label not in ends:
            raise ArgumentError(
                f"`bounds` has `{label}`, but the formula has no parameter of that name."
                f"{suggestion(str(label), ends)}"
            )
        ends[label] = _range(label, pair)
    for label, value in held.items():
        if label not in layout.labels and label != base_name(label):
            raise ArgumentError(f"`{label}` in `fixed` is not a parameter.")
        if not ends[label][0] <= value <= ends[label][1]:
            raise ArgumentError(f"`{label}` is fixed at {value:g}, which is outside its bounds.")
        ends[label] = (value, value)
    return np.array([ends[label] for label in layout.labels]).T.copy()


def layout_of(roles: Roles, levels: Mapping[str, Factor], held: Mapping[str, float]) -> Layout:
    """Place the coefficients in the solver's point. The `held` ones are not estimated."""
    counts = {name: len(levels[column].levels) for name, column in roles.groups.items()}
    if (total := sum(counts.get(name, 1) for name in roles.parameters)) > MAX_COEFFICIENTS:
        raise DataError(
            f"The levels of {listing(map(repr, levels))} make {total:,} parameters, and the limit "
            f"is {MAX_COEFFICIENTS:,}. `fm.nls_by` fits any number of groups that share none."
        )
    each = {name: _labels(name, roles, levels) for name in roles.parameters}
    order = sorted(roles.order, key=lambda name: -counts.get(name, 0))
    places = {label: at for at, label in enumerate(label for n in order for label in each[n])}
    names = tuple(label for labels in each.values() for label in labels if label not in held)
    if not names:
        raise ArgumentError("Every parameter is fixed, so there is nothing to estimate.")
    slots = (np.array([places[label] for label in each[n]]) for n in roles.order)
    return Layout(names, np.array([places[name] for name in names]), tuple(places), tuple(slots))


def _labels(name: str, roles: Roles, levels: Mapping[str, Factor]) -> list[str]:
    column = roles.groups.get(name)
    return [name] if column is None else [f"{name}[{level}]" for level in levels[column].labels]


def _by_level(
    argument: str, given: Mapping[str, Any], roles: Roles, levels: Mapping[str, Factor]
) -> Iterator[tuple[str, Any]]:
    """Spread entries over the levels of their parameters. One for a single level comes last."""
    for name, value in sorted(given.items(), key=lambda item: item[0] != base_name(item[0])):
        base = base_name(name)
        if base not in roles.groups:
            if base != name and base in roles.parameters:
                raise ArgumentError(f"`{argument}` has `{name}`, but `{base}` is not grouped.")
            yield name, value
            continue
        labels = _labels(base, roles, levels)
        if isinstance(value, Mapping | pd.Series):
            entries = {f"{base}[{_label(level)}]": each for level, each in value.items()}
        elif argument != "bounds" and np.shape(value) == (len(labels),):
            entries = dict(zip(labels, value, strict=True))
        else:
            entries = dict.fromkeys(labels if name == base else [name], value)
        for label in entries.keys() - set(labels):
            raise ArgumentError(
                f"`{argument}` has `{label}`, but the levels give {listing(labels)}."
            )
        yield from entries.items()


def _label(level: object) -> str:
    return ":".join(map(label_of, level)) if isinstance(level, tuple) else label_of(level)


def _number(argument: str, name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ArgumentError(f"`{argument}` must give `{name}` a finite number, not {value!r}.")
    return float(value)


def _range(name: str, pair: Any) -> tuple[float, float]:
    if isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2:
        lower = -math.inf if pair[0] is None else pair[0]
        upper = math.inf if pair[1] is None else pair[1]
        if isinstance(lower, numbers.Real) and isinstance(upper, numbers.Real) and lower < upper:
            return float(lower), float(upper)
    raise ArgumentError(
        f"The bounds of `{name}` must be (lower, upper) with lower < upper, and None for an open "
        f"end, not {pair!r}. To hold a parameter, use `fixed=`."
    )
