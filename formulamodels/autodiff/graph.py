"""A model as a graph of the tape's operations, in which equal parts are one node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from formulamodels.autodiff.instructions import Op
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import Call, Name, Node, Number

LEAVES = (Op.PARAMETER, Op.CONSTANT, Op.INPUT)
_LARGEST_PRODUCT = 32  # whole powers up to this are multiplied out
_ARITHMETIC = {"*": Op.MULTIPLY, "/": Op.DIVIDE, "-": Op.NEGATE, "<": Op.LESS, "==": Op.EQUAL}
_SYMPY_NAMES = {"loggamma": "lgamma", "polygamma": "digamma"}

# Functions with no opcode that are not smooth, in terms of their arguments a and b.
_COMPOSED = {
    ">": "b < a",
    "<=": "1 - (b < a)",
    ">=": "1 - (a < b)",
    "!=": "1 - (a == b)",
    "!": "ifelse(a, 0, 1)",
    "&": "ifelse(a, 1, 0)*ifelse(b, 1, 0)",
    "|": "0 < abs(a) + abs(b)",
    "sign": "(0 < a) - (a < 0)",
    "pmin": "ifelse(b < a, b, a)",
    "pmax": "ifelse(a < b, b, a)",
    # Near b = 0 the quotient's derivative cancels, so a series stands in.
    "boxcox": "ifelse(abs(b*log(a)) < 0.01, log(a)*series(b*log(a)), expm1(b*log(a))/b)",
}
_SERIES = {"series(u)": "1 + u*(1/2 + u*(1/6 + u*(1/24 + u*(1/120 + u*(1/720 + u/5040)))))"}


class Step(NamedTuple):
    """An operation on earlier nodes. A leaf has a `value`: its number, or its position."""

    op: Op
    operands: tuple[int, ...] = ()
    value: float = 0.0


class Graph:
    """Nodes are positions in `steps`, and each comes after its operands."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._known: dict[Step, int] = {}
        self.zero, self.one = self.constant(0.0), self.constant(1.0)

    def leaf(self, op: Op, value: float) -> int:
        """The node of a parameter, an input or a constant."""
        return self._node(Step(op, (), value))

    def constant(self, value: float) -> int:
        """The node of a number."""
        return self.leaf(Op.CONSTANT, value)

    def emit(self, op: Op, *operands: int) -> int:
        """The node of an operation, or a simpler one that has exactly the same value."""
        first, last = operands[0], operands[-1]
        if op in (Op.MULTIPLY, Op.CHAIN, Op.DIVIDE) and last == self.one:
            return first
        if op in (Op.MULTIPLY, Op.CHAIN) and first == self.one:
            return last
        if op is Op.CHAIN and self.zero in operands:
            return self.zero
        if op is Op.ADD and self.zero in operands:
            return first if last == self.zero else last
        if op is Op.ADD and self.steps[last].op is Op.NEGATE:
            return self.emit(Op.SUBTRACT, first, *self.steps[last].operands)
        if op is Op.NEGATE and self.steps[first].op is Op.NEGATE:
            return self.steps[first].operands[0]
        if op in (Op.ADD, Op.MULTIPLY, Op.CHAIN):
            operands = tuple(sorted(operands))
        return self._node(Step(op, operands))

    def _node(self, step: Step) -> int:
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def power(self, base: int, exponent: int) -> int:
        """The node of base^exponent. Whole and half powers need no logarithm."""
        value = self.number(exponent)
        if value is None or abs(value) > _LARGEST_PRODUCT or (2 * value) % 1:
            return self.emit(Op.POWER, base, exponent, self.emit(Op.LOG, self.emit(Op.ABS, base)))
        if value < 0:
            return self.emit(Op.DIVIDE, self.one, self.power(base, self.constant(-value)))
        if value <= 1:
            return self.emit(Op.SQRT, base) if value == 0.5 else base if value else self.one
        part = max(1.0, value // 2)
        factors = (self.power(base, self.constant(share)) for share in (part, value - part))
        return self.emit(Op.MULTIPLY, *factors)

    def number(self, node: int) -> float | None:
        """A node's value, if it is a constant."""
        step = self.steps[node]
        return step.value if step.op is Op.CONSTANT else None

    def call(self, function: str, arguments: Sequence[int]) -> int:
        """The node of one of a formula's functions or operators."""
        if function == "+":
            return functools.reduce(functools.partial(self.emit, Op.ADD), arguments)
        if function == "^":
            return self.power(*arguments)
        if function in _COMPOSED:
            return self.add_tree(_composition(function), dict(zip("ab", arguments, strict=False)))
        op = _ARITHMETIC.get(function) or Op.__members__.get(function.upper())
        if op is not None or function == "ifelse":
            return self.emit(op or Op.SELECT, *arguments)
        return self.lower(smooth_function(function, len(arguments)), arguments)

    def add_tree(self, node: Node, names: dict[str, int]) -> int:
        """The node of an expanded tree, given the nodes of its names."""
        if isinstance(node, Call):
            return self.call(node.function, [self.add_tree(a, names) for a in node.arguments])
        assert isinstance(node, Name | Number)
        return names[node.name] if isinstance(node, Name) else self.constant(node.value)

    def lower(self, expression: Any, arguments: Sequence[int]) -> int:
        """The node of a SymPy expression in the symbols of `smooth_function`."""
        if expression.is_Symbol:
            return arguments[int(expression.name[1:])]
        if expression.is_number:
            return self.constant(float(expression))
        parts = [self.lower(part, arguments) for part in expression.args]
        if expression.is_Mul:
            return functools.reduce(functools.partial(self.emit, Op.MULTIPLY), parts)
        if expression.is_Add or expression.is_Pow:
            return self.call("+" if expression.is_Add else "^", parts)
        name = type(expression).__name__
        return self.call(_SYMPY_NAMES.get(name, name), parts[name == "polygamma" :])


@functools.cache
def _composition(function: str) -> Node:
    return expand(parse_expression(_COMPOSED[function]), _SERIES)


@functools.cache
def smooth_function(function: str, count: int, by: int | None = None) -> Any:
    """A function of the symbols u0, u1, ... in SymPy, or its derivative `by` one of them."""
    import sympy

    from formulamodels.symbolic.expressions import apply

    symbols = sympy.symbols(f"u:{count}")
    expression = apply(function, *symbols)
    return expression if by is None else expression.diff(symbols[by])
