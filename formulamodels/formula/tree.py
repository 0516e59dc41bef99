"""The syntax tree. As in R, every operator is a call, and every node knows its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from formulamodels.errors import FormulaError

MAX_DEPTH = 100  # walks of the tree recurse, and must stay well inside Python's own limit
MAX_NODES = 200_000
# Calls of (expression, name, first, last), in which the expression is a function of the name.
LOOPS = frozenset(["integral", "root", "sum"])
_SHOWN = 60  # characters on each side of the caret


class Place(NamedTuple):
    """A stretch of the text that the user wrote."""

    text: str = ""
    start: int = 0
    end: int = 0

    def __str__(self) -> str:
        return self.text[self.start : self.end]

    def through(self, other: Place) -> Place:
        """The stretch from the start of this one to the end of another."""
        return Place(self.text, self.start, other.end)

    def error(self, message: str) -> FormulaError:
        """An error that shows the formula, with carets under this stretch."""
        if not self.text:
            return FormulaError(message)
        begin = self.text.rfind("\n", 0, self.start) + 1
        before = self.text[begin : self.start].lstrip()
        after = self.text[self.start :].partition("\n")[0].rstrip()
        carets = "^" * max(min(self.end - self.start, len(after), _SHOWN), 1)
        if len(before) > _SHOWN:
            before = "..." + before[-_SHOWN:]
        if len(after) > _SHOWN:
            after = after[:_SHOWN] + "..."
        line = "".join(letter if letter.isprintable() else " " for letter in before + after)
        return FormulaError(f"{message}\n    {line}\n    {' ' * len(before)}{carets}")


NOWHERE = Place()


@dataclass(frozen=True, slots=True)
class Number:
    """A literal number. `spelling` is set where R prints more than the value: `TRUE`, `2L`."""

    value: float
    place: Place = field(default=NOWHERE, compare=False, repr=False)
    spelling: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Text:
    """A literal string."""

    value: str
    place: Place = field(default=NOWHERE, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Name:
    """A column or a parameter."""

    name: str
    place: Place = field(default=NOWHERE, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Call:
    """A function or an operator, applied to its arguments.

    `+` takes any number of arguments, so that long sums stay shallow, and `-` takes one:
    `a - b + c` is `+(a, -(b), c)`. Brackets are the call `(`, `a[g]` is the call `[`, and the
    argument `raw = TRUE` is the call `=`. The list `[1, 2]` is the call `c`, and `2i` is the call
    `1i` of the number 2.
    """

    function: str
    arguments: tuple[Node, ...]
    place: Place = field(default=NOWHERE, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        calls = [argument for argument in self.arguments if isinstance(argument, Call)]
        object.__setattr__(self, "depth", 1 + max((call.depth for call in calls), default=0))
        size = 1 + len(self.arguments) + sum(call.size - 1 for call in calls)
        object.__setattr__(self, "size", size)
        check_depth(self.depth, self.place)
        check_size(size, self.place)


Node: TypeAlias = Number | Text | Name | Call


@dataclass(frozen=True, slots=True)
class Formula:
    """`left ~ right`. A one-sided formula has no `left`."""

    left: Node | None
    right: Node


@dataclass(frozen=True, slots=True)
class Part:
    """`name = right`: a name for a part of the model."""

    name: Name
    right: Node


@dataclass(frozen=True, slots=True)
class Derivative:
    """`name' = right`: a state, and its derivative by time."""

    name: Name
    right: Node


@dataclass(frozen=True, slots=True)
class Initial:
    """`name(time) = right`: a state's initial value."""

    name: Name
    right: Node
    time: Node


@dataclass(frozen=True, slots=True)
class Increment:
    """`name += right`: an amount, such as a dose, that is added to a state."""

    name: Name
    right: Node


Statement: TypeAlias = Formula | Part | Derivative | Initial | Increment


def check_depth(depth: int, place: Place) -> None:
    """Refuse nesting past the limit."""
    if depth > MAX_DEPTH:
        raise place.error(f"The formula nests more than {MAX_DEPTH} deep. Simplify it.")


def check_size(size: int, place: Place) -> None:
    """Refuse more parts than the limit."""
    if size > MAX_NODES:
        raise place.error(f"The formula has more than {MAX_NODES:,} parts. Shorten it.")


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all below it, from left to right."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, Call):
            waiting.extend(reversed(node.arguments))


def is_bound(name: str) -> bool:
    """Whether this is the variable of one of the `LOOPS`, which expansion renames from u to u`1`.

    No user's name can hold a backtick, so such a name is never taken for a column or a parameter.
    """
    return name.endswith("`")


def names_in(*nodes: Node | None) -> dict[str, Name]:
    """Each free name in expanded expressions, with its first use, in order of appearance."""
    found: dict[str, Name] = {}
    for node in filter(None, nodes):
        for part in walk(node):
            if isinstance(part, Name) and not is_bound(part.name):
                found.setdefault(part.name, part)
    return found


def rewrite(node: Node, rule: Callable[[Node], Node | None]) -> Node:
    """Replace each outermost part for which `rule` gives a node."""
    replacement = rule(node)
    if replacement is not None:
        return replacement
    if isinstance(node, Call):
        parts = tuple([rewrite(argument, rule) for argument in node.arguments])
        return Call(node.function, parts, node.place)
    return node


def substitute(node: Node, values: Mapping[str, Node]) -> Node:
    """Replace names by expressions."""
    return rewrite(node, lambda part: values.get(part.name) if isinstance(part, Name) else None)
