"""Read the random part of a model: lme4's `(x | g)` in a formula, or nlme's `random=`."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import NamedTuple

from formulamodels.design.shorthand import unquoted
from formulamodels.errors import ArgumentError, quoted, suggestion
from formulamodels.formula.parser import parse_expression, parse_formula
from formulamodels.formula.printer import show, show_formula
from formulamodels.formula.tree import Call, Formula, Name, Node, Number, names_in, walk

_BARS = ("|", "||")
_ONE_FACTOR = (
    "There can be just one grouping factor: nested and crossed factors are not supported. For a "
    "group for each combination of two columns, write `a:b`."
)


class RandomTerm(NamedTuple):
    """`effects | by`. The groups are the combinations of the columns `by`."""

    effects: Node
    by: tuple[str, ...]
    correlated: bool

    @property
    def formula(self) -> str:
        """The effects as a linear formula."""
        return show_formula(Formula(None, self.effects))


def split_formula(formula: str) -> tuple[str, tuple[RandomTerm, ...]]:
    """The fixed part of a formula of `lme`, and its random terms, which share one grouping."""
    parse_formula(formula)  # refuses what is not text, which could not be a key of the cache
    return _split_formula(formula)


@functools.lru_cache(maxsize=256)
def _split_formula(formula: str) -> tuple[str, tuple[RandomTerm, ...]]:
    tree = parse_formula(formula)
    fixed, terms = list[Node](), list[RandomTerm]()
    for part in _operands(tree.right, "+"):
        match part:
            case Call("(", (Call("|" | "||") as bar,)):
                terms.append(_term(bar))
                if terms[-1].by != terms[0].by:
                    raise bar.arguments[-1].place.error(_ONE_FACTOR)
            case Call("-", (Call("(", (Call("|" | "||") as bar,)),)) if _term(bar) in terms:
                terms.remove(_term(bar))  # as `update` writes it
            case _:
                _refuse_misplaced(part)
                fixed.append(part)
    if not terms:
        raise tree.right.place.error(
            "The formula has no random term, such as `(1 | Subject)`. Add one, or use fm.lm."
        )
    if "." in names_in(*fixed):  # the groups are not among "all other columns"
        fixed += [Call("-", (Name(column),)) for column in terms[0].by]
    right = Call("+", tuple(fixed)) if len(fixed) > 1 else fixed[0] if fixed else Number(1)
    return show_formula(Formula(tree.left, right)), tuple(terms)


def read_random(random: object) -> RandomTerm:
    """The argument `random` of `nlme`."""
    is_term = isinstance(random, str) and "|" in random and "~" not in random
    node = parse_expression(str(random)) if is_term else None
    while isinstance(node, Call) and node.function == "(":
        node = node.arguments[0]
    if isinstance(node, Call) and node.function in _BARS:
        return _term(node)
    if node is not None and sum(map(_is_bar, walk(node))) > 1:
        raise node.place.error(f"`random` takes one term. {_ONE_FACTOR}")
    raise ArgumentError(
        f'`random` names parameters and a grouping column, as in "a + b | Subject", not {random!r}.'
    )


def parameters_of(term: RandomTerm, known: Collection[str]) -> tuple[str, ...]:
    """The parameters that a term of `nlme` gives effects to."""
    parts = _operands(term.effects, "+")
    for part in parts:
        if not isinstance(part, Name) or part.name not in known:
            raise part.place.error(
                f"`{show(part)}` is not an estimated parameter.{suggestion(show(part), known)} "
                f"`random` can name {quoted(known)}."
            )
    return tuple(names_in(*parts))


def _term(bar: Call) -> RandomTerm:
    effects, group = bar.arguments
    columns = _operands(unquoted(group), ":")
    if _is_bar(effects) or any(_is_call(column, "/", "+", "*", "%in%") for column in columns):
        raise group.place.error(_ONE_FACTOR)
    # Any column is taken as labels here, so lme4's habit of `factor(id)` changes nothing.
    columns = [
        c.arguments[0] if isinstance(c, Call) and c.function == "factor" else c for c in columns
    ]
    if not all(isinstance(column, Name) for column in columns):
        raise group.place.error("After the bar comes the name of the column to group by.")
    return RandomTerm(effects, tuple(names_in(*columns)), bar.function == "|")


def _refuse_misplaced(part: Node) -> None:
    """Refuse a bar among the terms. Inside a function, such as `I`, it is the logical `or`."""
    if _is_bar(part):
        raise part.place.error(
            "A random term stands in brackets and is added to the rest, as in y ~ x + (x | g)."
        )
    if isinstance(part, Call) and part.function in ("(", "+", "-", "*", ":", "/", "^"):
        for argument in part.arguments:
            _refuse_misplaced(argument)


def _operands(node: Node, operator: str) -> list[Node]:
    if isinstance(node, Call) and node.function == operator:
        return [part for argument in node.arguments for part in _operands(argument, operator)]
    return [node]


def _is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def _is_bar(node: Node) -> bool:
    return _is_call(node, *_BARS)
