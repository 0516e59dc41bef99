"""What a linear formula asks for, before any row is read."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeGuard

from formulamodels.data.expressions import check_columns, with_complex_parts
from formulamodels.data.factor import Factor
from formulamodels.data.header import REPEATED, Header
from formulamodels.data.source import Source
from formulamodels.design.calls import read_variable
from formulamodels.design.shorthand import unquoted, written_out
from formulamodels.design.terms import Terms, arithmetic_error, expand_terms
from formulamodels.design.variables import Categorical, Run, Variable
from formulamodels.errors import FormulaError, warn
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.functions import NAMED_CONSTANTS
from formulamodels.formula.parser import parse_formula
from formulamodels.formula.system import Functions, own_functions
from formulamodels.formula.tree import Call, Formula, Name, Node, names_in


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """The expanded `left` side, and the `variables` that the `terms` count.

    `predictors` are the columns that the right side reads, and `mentioned` all that are named,
    even in terms that are removed. Of the variables in terms, `plain` gives the position of each
    that is just a column, and `derived` those of the others. Neither has the runs of numeric
    columns that `.` stands for, for which `terms` holds only the first column's name.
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
        """The variables that stand in some term, other than runs of numeric columns."""
        return [self.variables[i] for i in (*self.plain.values(), *self.derived)]

    @property
    def columns(self) -> list[str]:
        """All the columns that a fit reads."""
        return [*names_in(self.left), *self.predictors]


def plan_formula(formula: str, source: Source, functions: Mapping[str, Any] | None = None) -> Plan:
    """Read a linear formula with the user's own `functions`, and check it against a header."""
    parse_formula(formula)  # refuses anything but text, before it is used as a key of the caches
    constants = tuple(filter(source.positions.__contains__, NAMED_CONSTANTS))
    dot = _Dot(source.columns, source.not_numeric()) if _has_dot(formula) else None
    complex_columns = source.complex_columns(_written(formula))
    plan = _plan(formula, dot, constants, complex_columns, own_functions(functions))
    check_columns(plan.mentioned, source)
    for operation, position in plan.terms.idle:
        if not _is_factor(plan.variables[position], source):
            raise arithmetic_error(operation)
    if plan.repeats_response:
        warn("The response is also a term on the right side, where it was dropped.")
    return plan


class _Dot(NamedTuple):
    """What `.` stands for: a table's columns, with the positions of those that are not numeric."""

    header: Header
    not_numeric: tuple[int, ...]

    def groups(self, formula: str) -> list[list[str]]:
        """The columns in order, in groups that the term algebra can take as one variable.

        Where `.` is only added, that holds for numeric neighbours that the formula does not name.
        A column that it does name is spelt its way, so that none counts twice.
        """
        names = list(self.header.names)
        written = {name: self.header.find(name) for name in _written(formula)}
        can_group = _is_only_added(_parsed(formula).right) and REPEATED not in written.values()
        alone = list(self.not_numeric if can_group else range(len(names)))
        for name, position in written.items():
            if position is not None and position != REPEATED:
                alone.append(position)
                if names[position] not in written:
                    names[position] = name
        cuts = {0, len(names), *alone, *(position + 1 for position in alone)}
        return [names[start:stop] for start, stop in itertools.pairwise(sorted(cuts))]


def _is_only_added(node: Node) -> bool:
    """Whether `.` takes part in no product."""
    if not isinstance(node, Call):
        return True
    if node.function in ("+", "-", "("):
        return all(map(_is_only_added, node.arguments))
    return "." not in names_in(node)


@functools.lru_cache(maxsize=256)
def _has_dot(formula: str) -> bool:
    return "." in names_in(parse_formula(formula).right)


@functools.lru_cache(maxsize=256)
def _written(formula: str) -> tuple[str, ...]:
    tree = _parsed(formula)
    return tuple(name for name in names_in(tree.left, tree.right) if name != ".")


@functools.lru_cache(maxsize=256)
def _parsed(formula: str) -> Formula:
    tree = parse_formula(formula)
    return Formula(tree.left and unquoted(tree.left), unquoted(tree.right))


@functools.lru_cache(maxsize=32)
def _plan(
    formula: str,
    dot: _Dot | None,
    constants: tuple[str, ...],
    complex_columns: tuple[str, ...],
    functions: Functions,
) -> Plan:
    """`constants` are the names such as `pi` that are columns here."""

    def in_full(node: Node) -> Node:
        node = with_constants(written_out(node, dict(functions)), constants)
        return with_complex_parts(node, complex_columns)

    tree = _parsed(formula)
    left = tree.left
    if left is not None and not _is_column(left, constants):
        left = expand(in_full(left))
    response = names_in(left)
    on_left = {*response, *(z for z in complex_columns if f"Re({z})" in response)}
    groups = [
        tuple(itertools.filterfalse(on_left.__contains__, names))
        for names in (dot.groups(formula) if dot else ())
    ]
    terms = expand_terms(tree.right, [names[0] for names in groups if names])
    # The term that is just the response, if the right side has it.
    itself = (terms.variables.index(tree.left),) if tree.left in terms.variables else None
    repeats = itself in terms.terms
    # `y ~ . - y` is a common habit, and is not meant as arithmetic.
    idle = tuple(pair for pair in terms.idle if not (dot and pair[1:] == itself))
    terms = replace(terms, terms=tuple(term for term in terms.terms if term != itself), idle=idle)
    runs: dict[Node, Run] = {Name(names[0]): Run(names) for names in groups if len(names) > 1}
    variables = tuple(runs.get(node) or read_variable(node, in_full) for node in terms.variables)
    used = sorted(set().union(*terms.terms))
    single = {i: terms.variables[i] for i in used if not isinstance(variables[i], Run)}
    plain = {node.name: i for i, node in single.items() if _is_column(node, constants)}
    derived = tuple(i for i, node in single.items() if not _is_column(node, constants))
    predictors = _columns_read(variables[i] for i in (*used, *terms.offsets))
    inputs = [node for v in variables if not isinstance(v, Run) for node in v.inputs]
    mentioned = response | names_in(*inputs)
    return Plan(left, terms, variables, predictors, mentioned, plain, derived, repeats)


def _is_column(node: Node, constants: tuple[str, ...]) -> TypeGuard[Name]:
    return isinstance(node, Name) and (node.name in constants or node.name not in NAMED_CONSTANTS)


def _columns_read(variables: Iterable[Variable]) -> tuple[str, ...]:
    """Each column once, in order of appearance."""
    names = (v.names if isinstance(v, Run) else names_in(*v.inputs) for v in variables)
    return tuple(dict.fromkeys(itertools.chain.from_iterable(names)))


def _is_factor(variable: Variable, source: Source) -> bool:
    """Whether arithmetic on this variable would make no sense, so that none can be meant."""
    if isinstance(variable, Categorical):
        return True
    node = variable.inputs[0]
    return isinstance(node, Name) and isinstance(source.column(node.name), Factor)
