"""What a linear formula asks for, before any row is read."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from formulamodels.data.expressions import check_columns
from formulamodels.data.factor import Factor
from formulamodels.data.source import Source
from formulamodels.design.calls import read_variable
from formulamodels.design.shorthand import unquoted, written_out
from formulamodels.design.terms import Terms, arithmetic_error, expand_terms
from formulamodels.design.variables import Categorical, Variable
from formulamodels.errors import FormulaError, warn
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.system import Functions, own_functions
from formulamodels.formula.tree import Formula, Name, Node, names_in


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """The expanded `left` side, and the `variables` that the `terms` count.

    `predictors` are the columns that the right side reads, and `mentioned` all that are named,
    even in terms that are removed. Of the variables in terms, `plain` gives the position of each
    that is just a column, and `derived` those of the others.
    """

    left: Node | None
    terms: Terms
    variables: tuple[Variable, ...]
    predictors: tuple[str, ...]
    mentioned: dict[str, Name]
    plain: dict[str, int]
    derived: tuple[int, ...]
    repeats_response: bool

    @property
    def response(self) -> Node:
        """The left side, which a fit cannot do without."""
        if self.left is None:
            raise FormulaError("The formula needs a response on the left of `~`, as in y ~ x.")
        return self.left

    @property
    def used(self) -> list[Variable]:
        """The variables that stand in some term."""
        return [self.variables[i] for i in (*self.plain.values(), *self.derived)]

    @property
    def columns(self) -> list[str]:
        """All the columns that a fit reads."""
        return [*names_in(self.left), *self.predictors]


def plan_formula(formula: str, source: Source, functions: Mapping[str, Any] | None = None) -> Plan:
    """Read a linear formula with the user's own `functions`, and check it against a header."""
    parse_formula(formula)  # refuses anything but text, before it is used as a key of the caches
    if _has_dot(formula):
        header = _as_spelt_in(formula, source)
    else:
        header = tuple(filter(source.positions.__contains__, NAMED_CONSTANTS))
    plan = _plan(formula, header, own_functions(functions))
    check_columns(plan.mentioned, source)
    for operation, position in plan.terms.idle:
        if not _is_factor(plan.variables[position], source):
            raise arithmetic_error(operation)
    if plan.repeats_response:
        warn("The response is also a term on the right side, where it was dropped.")
    return plan


def _as_spelt_in(formula: str, source: Source) -> tuple[str, ...]:
    """The names that `.` stands for, spelt as in the formula, so that none counts twice."""
    tree, names = _parsed(formula), list(source.columns.names)
    written = names_in(tree.left, tree.right)
    written.pop(".", None)
    for name in written:
        position = source.find(name)
        if position is not None and position >= 0 and names[position] not in written:
            names[position] = name
    return tuple(names)


@functools.lru_cache(maxsize=256)
def _has_dot(formula: str) -> bool:
    return "." in names_in(parse_formula(formula).right)


@functools.lru_cache(maxsize=256)
def _parsed(formula: str) -> Formula:
    tree = parse_formula(formula)
    return Formula(tree.left and unquoted(tree.left), unquoted(tree.right))


@functools.lru_cache(maxsize=32)
def _plan(formula: str, header: tuple[str, ...], functions: Functions) -> Plan:
    tree, columns, own = _parsed(formula), set(header), dict(functions)
    left = tree.left and expand(with_constants(written_out(tree.left, own), columns))
    response = names_in(left)
    terms = expand_terms(tree.right, [name for name in header if name not in response])
    itself = (terms.variables.index(tree.left),) if tree.left in terms.variables else None
    repeats = itself in terms.terms
    # `y ~ . - y` is a common habit, and is not meant as arithmetic.
    idle = tuple(pair for pair in terms.idle if not (_has_dot(formula) and pair[1:] == itself))
    terms = replace(terms, terms=tuple(term for term in terms.terms if term != itself), idle=idle)
    variables = tuple([read_variable(node, columns, own) for node in terms.variables])
    used = sorted(set().union(*terms.terms))
    plain = {x.name: i for i in used if isinstance(x := terms.variables[i], Name)}
    plain = {name: i for name, i in plain.items() if name in columns or name not in NAMED_CONSTANTS}
    derived = tuple(sorted({*used} - {*plain.values()}))
    predictors = names_in(*[x for i in (*used, *terms.offsets) for x in variables[i].inputs])
    mentioned = response | names_in(*[node for v in variables for node in v.inputs])
    return Plan(left, terms, variables, tuple(predictors), mentioned, plain, derived, repeats)


def _is_factor(variable: Variable, source: Source) -> bool:
    """Whether arithmetic on this variable would make no sense, so that none can be meant."""
    node = variable.inputs[0]
    if isinstance(variable, Categorical):
        return True
    return isinstance(node, Name) and isinstance(source.column(node.name), Factor)
