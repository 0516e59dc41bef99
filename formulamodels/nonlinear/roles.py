"""A nonlinear formula whose names are sorted into columns, parameters and states."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from formulamodels.autodiff.tape import Program, compile_model, finer
from formulamodels.formula.functions import SUMMARIES, is_python
from formulamodels.formula.system import State
from formulamodels.formula.tree import (
    Call,
    Name,
    Node,
    Text,
    walk,
)
from formulamodels.nonlinear.functions.script import outline_program
from formulamodels.nonlinear.responses import Response, is_stacked, stacked_side

MAX_PARAMETERS = 200  # as written; those by group may make up to `MAX_COEFFICIENTS`


@dataclass(frozen=True, eq=False)
class Roles:
    """A formula whose names are sorted out.

    `parameters` are those to estimate, in the order of the results. `guessed` are those that the
    user did not declare. One that was written `name[g]` or `name[g:h]` stands without its brackets
    in all the trees; `groups` gives the text in them, and `factors` the columns of that text.
    `parts` are the terms of the right sides and the named parts, for `components`. `states`,
    `initial_time` and `conventions` are as in a `System`.
    """

    responses: tuple[Response, ...]
    parts: dict[str, Node]
    states: tuple[State, ...]
    initial_time: Node | None
    parameters: tuple[str, ...] = ()
    guessed: tuple[Name, ...] = ()
    groups: dict[str, str] = field(default_factory=dict)
    factors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    conventions: tuple[Node, ...] = ()

    @functools.cached_property
    def is_stacked(self) -> bool:
        """Whether there are several responses, or a complex one."""
        return is_stacked(self.responses)

    @functools.cached_property
    def left(self) -> Node | None:
        """The one real left side of all the responses."""
        sides = [response.left for response in self.responses if response.left is not None]
        return stacked_side(self.responses, sides) if sides else None

    @functools.cached_property
    def right(self) -> Node:
        """The one real right side of all the responses."""
        return stacked_side(self.responses, [response.right for response in self.responses])

    @functools.cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that the responses' right sides need."""
        return tuple(dict.fromkeys(name for each in self.responses for name in each.variables))

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The `variables`, and then the columns of the left sides."""
        return tuple(
            dict.fromkeys([*self.variables, *(n for r in self.responses for n in r.columns)])
        )

    @functools.cached_property
    def needs_freezing(self) -> bool:
        """Whether a side has a column summary or a string, which depend on the rows of the fit."""
        lefts = [each.left for each in self.responses if each.left]
        trees = [*lefts, *self.rights, *self.parts.values()]
        return any(_needs_freezing(node) for tree in trees for node in walk(tree))

    @functools.cached_property
    def calls_python(self) -> bool:
        """Whether a right side calls a Python function."""
        return any(is_python(node) for tree in self.rights for node in walk(tree))

    @functools.cached_property
    def has_integrals(self) -> bool:
        """Whether the model runs on a tape that has an integral."""
        return not (self.states or self.calls_python) and finer(self.program.tape) is not None

    @property
    def rights(self) -> list[Node]:
        """The right sides of the responses, and then those of the states."""
        trees = [each.right for each in self.responses]
        for state in self.states:
            trees += [state.derivative, state.initial, *state.increments]
        return trees

    @functools.cached_property
    def program(self) -> Program:
        """The right side, compiled. A formula with states has none."""
        compiled = outline_program if self.calls_python else compile_model
        return compiled(self.right, self.parameters)

    @property
    def order(self) -> tuple[str, ...]:
        """The parameters in the solver's order, which has any linear ones first."""
        return self.parameters if self.states else self.program.parameters

    def rewritten(self, change: Callable[[Node], Node]) -> Roles:
        """The same, with a change made to every right side."""
        states = tuple(
            State(s.name, change(s.derivative), change(s.initial), tuple(map(change, s.increments)))
            for s in self.states
        )
        return replace(
            self,
            responses=tuple(replace(each, right=change(each.right)) for each in self.responses),
            parts={name: change(part) for name, part in self.parts.items()},
            states=states,
            conventions=tuple(map(change, self.conventions)),
            initial_time=self.initial_time and change(self.initial_time),
        )

    @functools.lru_cache(maxsize=64)  # noqa: B019  (roles are cached anyway)
    def needing(self, columns: tuple[str, ...]) -> Roles:
        """The same, with more columns that each response needs."""
        responses = tuple(
            replace(
                each,
                variables=tuple(dict.fromkeys(each.variables + columns)),
                columns=tuple(dict.fromkeys(each.variables + columns + each.columns)),
            )
            for each in self.responses
        )
        return replace(self, responses=responses)


def base_name(name: str) -> str:
    """The parameter that a coefficient belongs to: `Vm` for `Vm[treated]`."""
    return name.partition("[")[0] if str(name)[-1:] == "]" else name


def _needs_freezing(node: Node) -> bool:
    return isinstance(node, Text) or (isinstance(node, Call) and node.function in SUMMARIES)
