"""A model as a graph of the tape's operations, in which equal parts are one node.

A complex value is a pair of real nodes, so that derivatives and kernels know only real numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from formulamodels.autodiff.instructions import LOOP_OPS, Op
from formulamodels.autodiff.library import ROWS
from formulamodels.formula.expansion import Expander, with_constants
from formulamodels.formula.functions import BY_ORDER, FUNCTIONS, SERIES
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number

_LARGEST_PRODUCT = 32  # whole powers up to this are multiplied out


class Step(NamedTuple):
    """An operation on earlier nodes.

    The `value` of a leaf is its number or position, that of a ufunc its row in the table of
    addresses, and that of a loop the node of its variable.
    """

    op: Op
    operands: tuple[int, ...] = ()
    value: float = 0.0


class Pair(NamedTuple):
    """The nodes of the two parts of a complex value."""

    real: int
    imaginary: int


Value: TypeAlias = int | Pair


class Graph:
    """Nodes are positions in `steps`, and each comes after its operands.

    `free` has, for each node, the variables of the loops that it must be worked out inside.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.free: list[frozenset[int]] = []
        self._known: dict[Step, int] = {}
        self._has_loops = False
        self.zero, self.one = self.constant(0.0), self.constant(1.0)

    def leaf(self, op: Op, value: float) -> int:
        """The node of a parameter, an input or a constant."""
        return self.node(Step(op, (), value))

    def constant(self, value: float) -> int:
        """The node of a number."""
        return self.leaf(Op.CONSTANT, value)

    def number(self, node: Value) -> float | None:
        """A node's value, if it is a real constant."""
        if isinstance(node, Pair):
            return None
        step = self.steps[node]
        return step.value if step.op is Op.CONSTANT else None

    def node(self, step: Step) -> int:
        """The node of a step, just as it is."""
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.free.append(self._free_in(step) if self._has_loops else frozenset())
            self.steps.append(step)
        return self._known[step]

    def _free_in(self, step: Step) -> frozenset[int]:
        if step.op is Op.VARIABLE:
            return frozenset([len(self.steps)])
        under = frozenset().union(*(self.free[operand] for operand in step.operands))
        return under - {int(step.value)} if step.op in LOOP_OPS else under

    def under(
        self, roots: Iterable[int], is_left_out: Callable[[int], bool] = lambda _: False
    ) -> list[int]:
        """The `roots` and the nodes that they are made from, in order, as far as any left out."""
        found, waiting = set(), list(roots)
        while waiting:
            if (node := waiting.pop()) not in found and not is_left_out(node):
                found.add(node)
                waiting.extend(self.steps[node].operands)
        return sorted(found)

    def emit(self, op: Op, *operands: int) -> int:
        """The node of an operation, or a simpler one that has exactly the same value."""
        first, last = operands[0], operands[-1]
        if op in (Op.MULTIPLY, Op.CHAIN, Op.DIVIDE) and last == self.one:
            return first
        if op in (Op.MULTIPLY, Op.CHAIN) and first == self.one:
            return last
        if op in (Op.CHAIN, Op.NEGATE) and self.zero in operands:
            return self.zero
        if op is Op.ADD and self.zero in operands:
            return first if last == self.zero else last
        if op is Op.ADD and self.steps[last].op is Op.NEGATE:
            return self.emit(Op.SUBTRACT, first, *self.steps[last].operands)
        if op is Op.NEGATE and self.steps[first].op is Op.NEGATE:
            return self.steps[first].operands[0]
        if op is Op.SELECT and first in (self.zero, self.one):
            return operands[1] if first == self.one else last
        if op in (Op.ADD, Op.MULTIPLY, Op.CHAIN):
            operands = tuple(sorted(operands))
        return self.node(Step(op, operands))

    def add_tree(self, node: Node, names: Mapping[str, Value]) -> int:
        """The node of an expanded tree with real values, given the nodes of its names."""
        root = self.lower(node, names)
        if isinstance(root, Pair):
            raise node.place.error("This is complex. Take `Re`, `Im`, `Mod` or `Arg` of it.")
        return root

    def lower(self, node: Node, names: Mapping[str, Value]) -> Value:
        """The node, or pair of nodes, of an expanded tree."""
        if isinstance(node, Number):
            return self.constant(node.value)
        if isinstance(node, Name):
            return names[node.name]
        if isinstance(node, Call) and node.function in LOOPS:
            return self._lower_loop(node, names)
        if isinstance(node, Call) and node.function in FUNCTIONS:
            return self.call(node.function, [self.lower(part, names) for part in node.arguments])
        raise node.place.error("Only coefficients, numbers and functions of them can stand here.")

    def formula(self, text: str, names: Mapping[str, Value]) -> Value:
        """The node, or pair of nodes, of one of this package's own formulas."""
        return self.lower(_tree(text), names)

    def call(self, name: str, arguments: Sequence[Value]) -> Value:
        """The node, or pair of nodes, of one of a formula's functions or operators."""
        function = FUNCTIONS[name]
        reals = [argument for argument in arguments if not isinstance(argument, Pair)]
        if len(reals) < len(arguments) or name in ("1i", "wofz", "Re", "Im", "Conj"):
            return self._complex_call(name, arguments)
        if all(self.steps[node].op is Op.CONSTANT for node in reals):
            with np.errstate(all="ignore"):
                return self.constant(float(function.numpy(*map(self.number, reals))))
        if name == "+":
            return functools.reduce(functools.partial(self.emit, Op.ADD), reals)
        if name == "^":
            return self.power(*reals)
        if function.opcode:
            return self.emit(Op[function.opcode], *reals)
        if text := function.composition or BY_ORDER.get((name, self.number(reals[0]))):
            return self.formula(text, dict(zip(function.arguments, reals, strict=True)))
        return self.node(Step(Op.SPECIAL, tuple(reals), ROWS[name, False]))

    def power(self, base: Value, exponent: Value) -> Value:
        """The node, or pair of nodes, of base^exponent. Whole and half powers need no logarithm."""
        value = self.number(exponent)
        if value is None or abs(value) > _LARGEST_PRODUCT or (2 * value) % 1:
            if isinstance(base, Pair) or isinstance(exponent, Pair):
                logarithm = self._complex_log(self.pair(base))
                return self.call("exp", [self.call("*", [exponent, logarithm])])
            return self.emit(Op.POWER, base, exponent, self.emit(Op.LOG, self.emit(Op.ABS, base)))
        if value < 0:
            return self.call("/", [self.one, self.power(base, self.constant(-value))])
        if value == 0.5:
            return self.call("sqrt", [base])
        if value <= 1:
            return base if value else self.one
        part = max(1.0, value // 2)
        return self.call("*", [self.power(base, self.constant(p)) for p in (part, value - part)])

    # Loops

    def _lower_loop(self, call: Call, names: Mapping[str, Value]) -> Value:
        body, name, first, last = call.arguments
        assert isinstance(name, Name)
        ends = self.add_tree(first, names), self.add_tree(last, names)
        self._has_loops = True
        variable = self.leaf(Op.VARIABLE, len(self.steps))
        inside = self.lower(body, {**names, name.name: variable})
        op = Op[call.function.upper()]
        if isinstance(inside, Pair):
            return Pair(*(self.loop(op, part, variable, *ends) for part in inside))
        return self.loop(op, inside, variable, *ends)

    def loop(
        self, op: Op, body: int, variable: int, first: int, last: int, is_derivative: bool = False
    ) -> int:
        """The node of an integral, a root or a sum."""
        if op is Op.ROOT:
            return self.node(Step(op, (body, first, last), variable))
        if body == self.zero:
            return self.zero
        # With constant factors outside, a value and its derivatives can often share one loop.
        factor, rest = self._factored(body, variable)
        total = self.node(Step(op, (rest, first, last), variable))
        return self.emit(Op.CHAIN if is_derivative else Op.MULTIPLY, factor, total)

    def _factored(self, node: int, variable: int) -> tuple[int, int]:
        """A node as the product of a part without a loop's variable and a part with it."""
        op, operands, _ = self.steps[node]
        if variable not in self.free[node]:
            return node, self.one
        if op not in (Op.MULTIPLY, Op.CHAIN, Op.DIVIDE, Op.NEGATE):
            return self.one, node
        factors, rests = zip(*(self._factored(part, variable) for part in operands), strict=True)
        return self.emit(op, *factors), rests[0] if op is Op.NEGATE else self.emit(op, *rests)

    def inside(self, body: int, variable: int) -> list[int]:
        """The nodes under `body` that change with a loop's variable, in order."""
        return self.under([body], lambda node: variable not in self.free[node])

    def at(self, body: int, variable: int, value: int) -> int:
        """The node of `body` with the node `value` in the place of a loop's variable."""
        new = {variable: value}
        for node in self.inside(body, variable):
            step = self.steps[node]
            operands = tuple(new.get(operand, operand) for operand in step.operands)
            new.setdefault(node, self.node(step._replace(operands=operands)))
        return new.get(body, body)

    # Complex values

    def pair(self, value: Value) -> Pair:
        """A value as a complex one."""
        return value if isinstance(value, Pair) else Pair(value, self.zero)

    def _complex_call(self, name: str, arguments: Sequence[Value]) -> Value:
        emit, pairs = self.emit, [self.pair(argument) for argument in arguments]
        first, last = pairs[0], pairs[-1]
        match name:
            case "Re" | "Im":
                return first.real if name == "Re" else first.imaginary
            case "Conj" if not isinstance(arguments[0], Pair):
                return first.real
            case "Conj":
                return Pair(first.real, emit(Op.NEGATE, first.imaginary))
            case "1i":
                return Pair(self.zero, first.real)
            case "abs":
                return emit(Op.SQRT, self._squared_size(first))
            case "+" | "-":
                return Pair(*(self.real_call(name, parts) for parts in zip(*pairs, strict=True)))
            case "ifelse":
                branches = zip(pairs[1], last, strict=True)
                return Pair(*(emit(Op.SELECT, first.real, yes, no) for yes, no in branches))
            case "*":
                return self._product(first, last)
            case "/":
                return self._quotient(first, last)
            case "^":
                return self.power(*arguments)
        function = FUNCTIONS[name]
        if function.composition:
            names = dict(zip(function.arguments, arguments, strict=True))
            return self.formula(function.composition, names)
        assert function.has_loop(True), name  # the kernel would call a null address
        operands = (*(pair.real for pair in pairs), last.imaginary)
        both = self.node(Step(Op.COMPLEX, operands, ROWS[name, True]))
        return Pair(emit(Op.REAL_PART, both), emit(Op.IMAGINARY_PART, both))

    def real_call(self, name: str, arguments: Sequence[int]) -> int:
        """`call`, for a function that gives real values for real arguments."""
        return self.pair(self.call(name, arguments)).real

    def _times(self, x: int, y: int) -> int:
        return self.zero if self.zero in (x, y) else self.emit(Op.MULTIPLY, x, y)

    def _squared_size(self, z: Pair) -> int:
        return self.emit(Op.ADD, *(self._times(part, part) for part in z))

    def _product(self, left: Pair, right: Pair) -> Pair:
        (a, b), (c, d), times = left, right, self._times
        real = self.emit(Op.ADD, times(a, c), self.emit(Op.NEGATE, times(b, d)))
        return Pair(real, self.emit(Op.ADD, times(a, d), times(b, c)))

    def _quotient(self, above: Pair, below: Pair) -> Pair:
        divisor = below.real
        if below.imaginary != self.zero:
            conjugate = Pair(below.real, self.emit(Op.NEGATE, below.imaginary))
            above, divisor = self._product(above, conjugate), self._squared_size(below)
        return Pair(*(x if x == self.zero else self.emit(Op.DIVIDE, x, divisor) for x in above))

    def _complex_log(self, z: Pair) -> Value:
        """The logarithm, by real functions for a value on the imaginary axis, such as 1i*w*tau."""
        if z.real != self.zero:
            return self.call("log", [z])
        return self.formula("log(abs(y)) + 1i*(pi/2*sign(y))", {"y": z.imaginary})


@functools.cache
def _tree(text: str) -> Node:
    return with_constants(Expander(SERIES).expand(parse_expression(text)), ())
