"""Read `time=` and `experiment=`, and make a formula with states into a model."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.data.expressions import freeze, is_summary
from formulamodels.data.model_frame import present, read_model_frame
from formulamodels.data.sample import PerRow, subset_verdicts
from formulamodels.data.source import Source
from formulamodels.design.plan import Plan
from formulamodels.errors import ArgumentError, DataError
from formulamodels.formula.tree import Call, Node, Number, Text, names_in, rewrite, walk
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.ode.equations import is_signal
from formulamodels.nonlinear.ode.experiments import read_experiments
from formulamodels.nonlinear.ode.model import EXPERIMENT_COLUMN, OdeModel, Timing
from formulamodels.nonlinear.roles import Roles
from formulamodels.problem import Problem

MAX_STATES = 100  # a stiff step takes time in the cube of this


def read_timing(
    roles: Roles, source: Source, time: Any, experiment: Any, submodels: Mapping[str, Plan]
) -> tuple[Roles, Timing]:
    """Check the arguments, and say which columns an observation needs."""
    if not roles.states:
        raise ArgumentError(
            f"`{'experiment' if time is None else 'time'}` is for differential equations, and the "
            "formula has no derivative, such as A' = -k*A."
        )
    if time is None:
        raise ArgumentError(
            f"`{roles.states[0].name}'` is a derivative, so `time=` must name the column of times."
        )
    keys = [] if experiment is None else [experiment]
    if isinstance(experiment, list | tuple):
        keys = list(experiment)
    for argument, column in [("time", time), *(("experiment", key) for key in keys)]:
        if not isinstance(column, str):
            raise ArgumentError(f"`{argument}` is the name of a column, not {column!r}.")
        if source.find(column) is None:
            raise DataError(source.absent(column))
    if time in keys:
        raise ArgumentError(f"`{time}` cannot be both the `time` and the `experiment`.")
    if source.is_restricted and _has_records(roles):
        raise DataError(
            "A fit that was pickled does not keep the rows of its doses and inputs. To fit again, "
            "pass the table as `data=`."
        )
    predictors = tuple((name, tuple(plan.predictors)) for name, plan in submodels.items())
    in_data = tuple(filter(source.positions.__contains__, _names(roles)))
    return _timed(roles, time, tuple(dict.fromkeys(keys)), predictors, in_data)


@functools.lru_cache(maxsize=256)
def _names(roles: Roles) -> tuple[str, ...]:
    trees = [roles.initial_time, *(response.right for response in roles.responses)]
    for state in roles.states:
        trees += [state.derivative, state.initial, *state.increments]
    return tuple(names_in(*trees))


@functools.lru_cache(maxsize=256)
def _timed(
    roles: Roles,
    time: str,
    keys: tuple[str, ...],
    predictors: tuple[tuple[str, tuple[str, ...]], ...],
    in_data: tuple[str, ...],
) -> tuple[Roles, Timing]:
    states = [state.name for state in roles.states]
    _check_names(roles, time)
    columns = set(in_data) - {time, *states, *roles.parameters}
    trees = [tree for state in roles.states for tree in (state.derivative, state.initial)]
    in_rates = names_in(*map(_row_by_row, [*trees, roles.initial_time]))
    dynamic = {*in_rates, *names_in(*(dose for s in roles.states for dose in s.increments))}
    # A parameter of the rates has one value in an experiment, so what it depends on has too.
    covariates = [name for name in in_rates if name in columns]
    covariates += [c for n, key in roles.groups.items() if n in dynamic for c in roles.factors[key]]
    covariates += [column for name, own in predictors if name in dynamic for column in own]
    if time in covariates:
        raise ArgumentError(
            f"A parameter of the rates cannot have levels or a submodel in `{time}`."
        )
    needed = {c for key in roles.groups.values() for c in roles.factors[key]}
    needed |= {column for _, own in predictors for column in own}
    responses = []
    for response in roles.responses:
        own = needed | (names_in(_row_by_row(response.right)).keys() - set(covariates))
        variables = tuple(dict.fromkeys([time, *(n for n in response.variables if n in own)]))
        left = (name for name in response.columns if name in names_in(response.left))
        read = tuple(dict.fromkeys([*variables, *keys, *left]))
        responses.append(replace(response, variables=variables, columns=read))
    modelled = tuple(name for name, _ in predictors if name in dynamic)
    timing = Timing(time, keys, tuple(dict.fromkeys(covariates)), modelled)
    return replace(roles, responses=tuple(responses)), timing


def _has_records(roles: Roles) -> bool:
    trees = [*(y.right for y in roles.responses), *(state.derivative for state in roles.states)]
    has_signal = any(is_signal(node) for tree in trees for node in walk(tree))
    return has_signal or any(state.increments for state in roles.states)


def _check_names(roles: Roles, time: str) -> None:
    states = [state.name for state in roles.states]
    if len(states) > MAX_STATES:
        raise roles.states[MAX_STATES].derivative.place.error(
            f"The formula has {len(states)} states, and the limit is {MAX_STATES}."
        )
    if time in (*states, *roles.parameters):
        raise ArgumentError(f"`{time}` is the time, so it cannot also be a state or a parameter.")
    for guess in roles.guessed:
        if guess.name in ("t", "time", "Time"):
            raise guess.place.error(
                f"The time is called `{time}` here. If `{guess.name}` is a parameter, name it in "
                "`parameters`."
            )
    for name, use in names_in(_row_by_row(roles.initial_time)).items():
        if name in (time, *states, *roles.parameters):
            raise use.place.error(
                "The initial time must be a number, or a column that is constant within an "
                "experiment. For an unknown delay, multiply the rates by `(time > lag)`."
            )


def _row_by_row(node: Node | None) -> Node | None:
    """An expression without its signals and summaries, which read whole columns."""
    return node and rewrite(node, lambda p: Number(0.0) if is_signal(p) or is_summary(p) else None)


def with_experiments(
    problem: Problem, model: NonlinearModel, timing: Timing, subset: PerRow | None, functions: Any
) -> tuple[Problem, OdeModel]:
    """Give a problem the doses, inputs and covariates of its experiments."""
    table, source = problem.table, problem.table.source
    chosen = None if subset is None else subset_verdicts(source, subset, functions) != 0

    def frozen(part: Node) -> Node | None:
        if is_summary(part) or (isinstance(part, Call) and Text in map(type, part.arguments)):
            return freeze(part, read_model_frame(source, names_in(part), chosen))
        return None

    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    if model.roles.needs_freezing or isinstance(model.roles.initial_time, Call):
        fields["frozen"] = model.frozen.rewritten(lambda right: rewrite(right, frozen))
    blank = OdeModel(**fields, timing=timing)
    needs = blank.needs(blank.compiled)
    experiments, numbers = read_experiments(needs, table, chosen)
    covariates = {name: experiments.columns[name][numbers] for name in timing.covariates}
    columns = covariates | table.columns | {EXPERIMENT_COLUMN: numbers.astype(float)}
    table = replace(table, columns=columns)
    whole = OdeModel(**fields, timing=timing, experiments=experiments)
    whole.check_defined(table)
    missing = problem.missing
    if missing and needs.record_columns:  # a row that only gives a dose or an input lacks nothing
        gives = np.any([present(source.column(name)) for name in needs.record_columns], axis=0)
        gives[table.positions] = False
        missing -= len(model.roles.responses) * int(gives[... if chosen is None else chosen].sum())
    return replace(problem, model=whole, table=table, missing=missing), whole
