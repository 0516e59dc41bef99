"""R's term algebra: the right side of a formula to an ordered list of terms.

The notation is that of Wilkinson and Rogers (1973). Unlike R, we record each operation that does
nothing, such as `x^2`, since on a numeric column it is nearly always meant as arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from formulamodels.errors import FormulaError
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, Name, Node, Number, Text, walk

MAX_TERMS = 100_000  # as many as a design may have columns
MAX_PRODUCTS = 500_000  # pairs of terms multiplied on the way, many of which are repeats

# A set of terms that keeps its order. A term is the set of its variables' positions.
_Sum: TypeAlias = dict[frozenset[int], None]


@dataclass(frozen=True, slots=True)
class Terms:
    """The terms of a formula in R's order, each as the positions of its `variables`.

    `idle` lists each operation that did nothing, with a variable in it: `x^2` is just `x`.
    """

    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    offsets: tuple[int, ...]
    idle: tuple[tuple[Node, int], ...]


def expand_terms(right: Node, others: Sequence[str] = ()) -> Terms:
    """Multiply out a right side, in which `.` stands for the columns `others`."""
    algebra = _Algebra(others)
    terms = sorted((tuple(sorted(term)) for term in algebra.terms(right)), key=len)
    variables = tuple(algebra.variables)
    offsets = tuple(position for position, is_kept in algebra.offsets.items() if is_kept)
    return Terms(variables, tuple(terms), algebra.intercept, offsets, tuple(algebra.idle))


def arithmetic_error(node: Node) -> FormulaError:
    """The refusal of arithmetic among terms."""
    text = as_written(node)
    return node.place.error(
        f"In a linear formula `{text}` is algebra on terms, not arithmetic, and would not do what "
        f"it seems to. For arithmetic, write I({text})."
    )


class _Algebra:
    """One expansion. It numbers the variables as it meets them. `adding` is false after a minus."""

    def __init__(self, others: Sequence[str]) -> None:
        self.others = others
        self.variables: dict[Node, int] = {}
        self.offsets: dict[int, bool] = {}
        self.idle: list[tuple[Node, int]] = []
        self.intercept = True
        self.adding = True
        self.products = 0

    def terms(self, node: Node) -> _Sum:
        match node:
            case Name("."):
                return self.limited((self.term(Name(name)) for name in self.others), node)
            case Number(0 | 1 as value):
                self.intercept = bool(value) == self.adding
                return {}
            case Number():
                raise node.place.error("Only 0 and 1 are terms. Arithmetic goes inside I().")
            case Text():
                raise node.place.error("A string is not a term. A column's name goes in backticks.")
            case Call("(", (inner,)):
                return self.terms(inner)
            case Call("+", parts):
                return self.sum(node, parts)
            case Call("-"):
                return self.sum(node, (node,))
            case Call("^", (base, exponent)):
                return self.power(node, base, exponent)
            case Call("|" | "||", (Number() | Name() | Call("+"), Name() | Call(":" | "/"))):
                raise node.place.error(
                    "This fit has no random effects. Use `fm.lme`, or make the group a fixed "
                    "term, as in y ~ x + g. "
                    f"For a logical or, write I({as_written(node)})."
                )
            case Call("%in%", (_, Call("c"))):
                pass
            case Call(":" | "*" | "/" | "%in%"):
                return self.cross(node)
            case Call("offset"):
                if not self.adding and node not in self.variables:
                    raise node.place.error("To subtract an offset, write offset(-x).")
                (position,) = self.term(node)
                self.offsets[position] = self.adding
                return {}
        return {self.term(node): None}

    def term(self, variable: Node) -> frozenset[int]:
        return frozenset([self.variables.setdefault(variable, len(self.variables))])

    def sum(self, node: Node, parts: Sequence[Node]) -> _Sum:
        total: _Sum = {}
        for part in parts:
            if not (isinstance(part, Call) and part.function == "-"):
                total.update(self.terms(part))
                _check_count(len(total), node)
                continue
            known = len(self.variables)
            self.adding = not self.adding
            for term in self.terms(part.arguments[0]):
                total.pop(term, None)
            self.adding = not self.adding
            self.idle.extend((node, new) for new in range(known, len(self.variables)))
        return total

    def cross(self, node: Call) -> _Sum:
        left, right = map(self.terms, node.arguments)
        if not left or not right:
            raise arithmetic_error(node)
        on_left, on_right = frozenset().union(*left), frozenset().union(*right)
        if on_left & on_right and not any(map(_is_sum, walk(node))):
            self.idle.extend((node, variable) for variable in on_left & on_right)
        if node.function == "/":
            return left | self.multiply({on_left: None}, right, node)
        if node.function == "%in%":
            return self.multiply(left, {on_right: None}, node)
        products = self.multiply(left, right, node)
        if node.function == ":":
            return products
        return self.limited([*left, *right, *products], node)

    def power(self, node: Node, base: Node, exponent: Node) -> _Sum:
        total = terms = self.terms(base)
        if not (terms and isinstance(exponent, Number) and exponent.value >= 1):
            raise arithmetic_error(node)
        if not exponent.value.is_integer():
            raise arithmetic_error(node)
        if len(terms) == 1 and exponent.value > 1 and base != Name("."):
            self.idle.extend((node, variable) for variable in next(iter(terms)))
        for _ in range(min(int(exponent.value), len(terms)) - 1):
            total = self.multiply(terms, total, node)
        return total

    def multiply(self, left: _Sum, right: _Sum, node: Node) -> _Sum:
        self.products += len(left) * len(right)
        if self.products > MAX_PRODUCTS:
            raise node.place.error(
                f"Multiplying this out takes more than {MAX_PRODUCTS:,} products of terms. "
                "Use fewer variables, or interactions of a lower order."
            )
        return self.limited((first | second for first in left for second in right), node)

    def limited(self, terms: Iterable[frozenset[int]], node: Node) -> _Sum:
        total = dict.fromkeys(terms)
        _check_count(len(total), node)
        return total


def _check_count(count: int, node: Node) -> None:
    if count > MAX_TERMS:
        raise node.place.error(f"This expands to more than {MAX_TERMS:,} terms. Use fewer.")


def _is_sum(node: Node) -> bool:
    return node == Name(".") or (isinstance(node, Call) and node.function == "+")
