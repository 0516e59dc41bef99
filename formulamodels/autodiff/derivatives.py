"""Reverse-mode differentiation of a graph (Griewank and Walther, 2008), as more nodes of it.

The simplified derivative of a whole model is often undefined where the model is not, as that of
`a/(1 + (c/x)^b)` is at x = 0. So each function is differentiated by itself, and the chain rule
joins the pieces with a product in which zero times anything is zero. An integral is differentiated
by Leibniz's rule, and a root by the implicit function theorem.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

from formulamodels.arrays import EPSILON
from formulamodels.autodiff.graph import Graph, Pair, Value
from formulamodels.autodiff.instructions import LOOP_OPS, Op
from formulamodels.autodiff.library import ENTRIES
from formulamodels.formula.functions import FUNCTIONS
from formulamodels.formula.tree import Node

# The step of a central difference, which balances truncation against rounding: ten digits remain.
RELATIVE_STEP = EPSILON ** (1 / 3)
_STEP = f"{RELATIVE_STEP}*(abs(x) + 0.001)"
_BY_OPCODE = {Op[function.opcode]: name for name, function in FUNCTIONS.items() if function.opcode}


def parameters_under(graph: Graph) -> list[frozenset[int]]:
    """For each node, the parameters that it depends on."""
    under: list[frozenset[int]] = []
    for op, operands, value in graph.steps:
        own = frozenset([int(value)] if op is Op.PARAMETER else [])
        under.append(own.union(*(under[operand] for operand in operands)))
    return under


def gradient(graph: Graph, root: int, count: int) -> list[int]:
    """The nodes of the derivatives of `root` by each of `count` parameters, in reverse mode."""
    needed = _Dependence(graph, lambda node: graph.steps[node].op is Op.PARAMETER)
    adjoints = _adjoints(graph, root, range(root + 1), needed)
    return [adjoints.get(graph.leaf(Op.PARAMETER, j), graph.zero) for j in range(count)]


class _Dependence:
    """Tells whether a node depends on any of the nodes that we differentiate by."""

    def __init__(self, graph: Graph, is_source: Callable[[int], bool]) -> None:
        self.steps, self.is_source = graph.steps, is_source
        self.known: list[bool] = []

    def __call__(self, node: int) -> bool:
        for new in range(len(self.known), node + 1):
            under = any(self.known[operand] for operand in self.steps[new].operands)
            self.known.append(under or self.is_source(new))
        return self.known[node]


def _adjoints(graph: Graph, root: int, nodes: Iterable[int], needed: _Dependence) -> dict[int, int]:
    """The derivative of `root`, through the `nodes`, by each of them and of their operands."""
    adjoints = {root: graph.one}
    for node in sorted(nodes, reverse=True):
        if adjoints.get(node, graph.zero) != graph.zero:
            for operand, share in _shares(graph, node, adjoints[node], needed):
                adjoints[operand] = graph.emit(Op.ADD, adjoints.get(operand, graph.zero), share)
    return adjoints


def _shares(
    graph: Graph, node: int, adjoint: int, needed: _Dependence
) -> Iterator[tuple[int, int]]:
    """What a node with this adjoint adds to the adjoints of the nodes that it is made from."""
    op, operands, _ = graph.steps[node]
    if op in LOOP_OPS or op in (Op.REAL_PART, Op.IMAGINARY_PART):
        partials = _loop_partials if op in LOOP_OPS else _complex_partials
        for operand, partial in partials(graph, node, needed):
            yield operand, graph.emit(Op.CHAIN, adjoint, partial)
        return
    for position, operand in enumerate(operands):
        if needed(operand):
            yield operand, _pass_down(graph, node, position, adjoint)


def _pass_down(graph: Graph, node: int, position: int, adjoint: int) -> int:
    """A node's adjoint, times the node's derivative by one of its operands."""
    op, operands, row = graph.steps[node]
    emit, first, last = graph.emit, operands[0], operands[-1]
    match op, position:
        case (Op.ADD | Op.OR_ZERO, _) | (Op.SUBTRACT, 0):
            return adjoint
        case (Op.NEGATE, _) | (Op.SUBTRACT, 1):
            return emit(Op.NEGATE, adjoint)
        case (Op.LESS | Op.EQUAL, _) | (Op.SELECT, 0) | (Op.POWER, 2):
            return graph.zero
        case Op.SELECT, _:
            branches = (adjoint, graph.zero) if position == 1 else (graph.zero, adjoint)
            return emit(Op.SELECT, first, *branches)
        case Op.DIVIDE, 1:
            # From the quotient itself, which is finite where the divisor's square is not.
            return emit(Op.NEGATE, emit(Op.CHAIN, _pass_down(graph, node, 0, adjoint), node))
        case Op.DIVIDE, 0:
            partial = emit(Op.DIVIDE, graph.one, last)
        case Op.MULTIPLY | Op.CHAIN, _:
            partial = operands[1 - position]
        case Op.POWER, 0:
            # u^(b - 1), as a quotient, which is quicker, wherever that is defined.
            at_zero = graph.real_call("^", [graph.zero, emit(Op.SUBTRACT, operands[1], graph.one)])
            lowered = emit(Op.SELECT, first, emit(Op.DIVIDE, node, first), at_zero)
            partial = emit(Op.CHAIN, operands[1], lowered)
        case Op.POWER, 1:
            partial = emit(Op.CHAIN, node, last)
        case _:
            name = ENTRIES[int(row)][0] if op is Op.SPECIAL else _BY_OPCODE[op]
            partial = graph.pair(_slope(graph, name, list(operands), position, node)).real
    return emit(Op.CHAIN, adjoint, partial)


def _slope(graph: Graph, name: str, arguments: list[Value], position: int, value: Value) -> Value:
    """A function's derivative by one argument: from its record, SymPy, or a central difference."""
    function = FUNCTIONS[name]
    names = dict(zip(function.arguments, arguments, strict=True))
    if (text := function.slopes.get(function.arguments[position])) is not None:
        return graph.formula(text, names | {"value": value})
    if (tree := _sympy_slope(name, position)) is not None:
        return graph.lower(tree, names)
    at = arguments[position]
    step, sides = graph.formula(_STEP, {"x": at}), []
    for text in ("x + step", "x - step"):
        moved = graph.formula(text, {"x": at, "step": step})
        sides.append(graph.call(name, [*arguments[:position], moved, *arguments[position + 1 :]]))
    return graph.formula("(up - down)/(2*step)", {"up": sides[0], "down": sides[1], "step": step})


@functools.cache
def _sympy_slope(name: str, position: int) -> Node | None:
    from formulamodels.symbolic.from_sympy import slope_of

    return slope_of(FUNCTIONS[name], position)


def _complex_partials(graph: Graph, node: int, needed: _Dependence) -> Iterator[tuple[int, int]]:
    """The derivatives of one part of an analytic function, by the Cauchy-Riemann equations."""
    op, (both,), _ = graph.steps[node]
    _, (*orders, real, imaginary), row = graph.steps[both]
    name, part = ENTRIES[int(row)][0], 0 if op is Op.REAL_PART else 1
    arguments: list[Value] = [*orders, Pair(real, imaginary)]
    value = graph.call(name, arguments)
    for position, operand in enumerate([*orders, real, imaginary]):
        if needed(operand):
            slope = _slope(graph, name, arguments, min(position, len(orders)), value)
            if position > len(orders):
                slope = graph.formula("1i*slope", {"slope": slope})
            yield operand, graph.pair(slope)[part]


def _loop_partials(graph: Graph, node: int, needed: _Dependence) -> Iterator[tuple[int, int]]:
    """The derivatives of a loop by its ends, and by what its body takes from outside."""
    op, (body, first, last), value = graph.steps[node]
    emit, variable = graph.emit, int(value)
    inside = graph.inside(body, variable)
    if op is Op.ROOT:
        outer = needed.is_source
        partials = _adjoints(
            graph, body, inside, _Dependence(graph, lambda n: n == variable or outer(n))
        )
        slope = graph.at(partials.get(variable, graph.zero), variable, node)
        factor = emit(Op.DIVIDE, graph.constant(-1.0), slope)
    else:
        partials = _adjoints(graph, body, inside, needed)
    for operand, partial in partials.items():
        if variable in graph.free[operand] or not needed(operand):
            continue
        if op is Op.ROOT:
            yield operand, emit(Op.CHAIN, factor, graph.at(partial, variable, node))
        else:
            yield operand, graph.loop(op, partial, variable, first, last, is_derivative=True)
    for end, sign in ((first, -1.0), (last, 1.0)):
        if op is Op.INTEGRAL and needed(end):
            # Where the integral exists, an integrand that is undefined at the end has died away.
            height = emit(Op.OR_ZERO, graph.at(body, variable, end))
            yield end, emit(Op.MULTIPLY, graph.constant(sign), height)


def linear_parameters(graph: Graph, root: int) -> list[int]:
    """A large set of parameters in which the model is linear, all at once."""
    under, depths = parameters_under(graph), {root: 0}
    conflicts: dict[int, set[int]] = {parameter: set() for parameter in under[root]}
    for node in range(root, -1, -1):
        op, operands, _ = graph.steps[node]
        if node not in depths:
            continue
        for operand in operands:
            depths.setdefault(operand, depths[node] + (op not in (Op.ADD, Op.SUBTRACT)))
        if op is Op.MULTIPLY:
            for one, other in (operands, operands[::-1]):
                for parameter in under[one]:
                    conflicts[parameter] |= under[other]
        elif op not in (Op.ADD, Op.SUBTRACT, Op.NEGATE):
            nonlinear = operands[:1] if op is Op.SELECT else operands
            if op in (Op.DIVIDE, Op.INTEGRAL, Op.SUM):
                nonlinear = operands[1:]
            for parameter in frozenset().union(*(under[operand] for operand in nonlinear)):
                conflicts[parameter].add(parameter)
    able = {parameter for parameter, others in conflicts.items() if parameter not in others}
    chosen: set[int] = set()
    for parameter in sorted(
        able, key=lambda j: (len(conflicts[j] & able), depths[graph.leaf(Op.PARAMETER, j)], j)
    ):
        if not conflicts[parameter] & chosen:
            chosen.add(parameter)
    return sorted(chosen)
