"""Differentiate a graph node by node, and tell how each parameter enters it.

The simplified derivative of a whole model is often undefined where the model is not, as that of
`a/(1 + (c/x)^b)` is at x = 0. So SymPy differentiates one function at a time, and the chain rule
joins the pieces with a product in which zero times anything is zero.
"""

from __future__ import annotations

from collections import defaultdict

from formulamodels.autodiff.graph import Graph, smooth_function
from formulamodels.autodiff.instructions import Op


def parameters_under(graph: Graph) -> list[frozenset[int]]:
    """For each node, the parameters that it depends on."""
    under: list[frozenset[int]] = []
    for op, operands, value in graph.steps:
        own = frozenset([int(value)] if op is Op.PARAMETER else [])
        under.append(own.union(*(under[operand] for operand in operands)))
    return under


def gradient(graph: Graph, root: int, count: int) -> list[int]:
    """The nodes of the derivatives of `root` by each of `count` parameters, in reverse mode."""
    under = parameters_under(graph)
    adjoints = defaultdict(lambda: graph.zero, {root: graph.one})
    for node in range(root, -1, -1):
        for position, operand in enumerate(graph.steps[node].operands):
            if under[operand] and adjoints[node] != graph.zero:
                share = _pass_down(graph, node, position, adjoints[node])
                adjoints[operand] = graph.emit(Op.ADD, adjoints[operand], share)
    return [adjoints[graph.leaf(Op.PARAMETER, j)] for j in range(count)]


def _pass_down(graph: Graph, node: int, position: int, adjoint: int) -> int:
    """A node's adjoint, times the node's derivative by one of its operands."""
    op, operands, _ = graph.steps[node]
    emit, first, last = graph.emit, operands[0], operands[-1]
    match op, position:
        case (Op.ADD, _) | (Op.SUBTRACT, 0):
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
        case Op.EXP, _:  # this and log are most models' only functions, and SymPy is slow to load
            partial = node
        case (Op.DIVIDE, 0) | (Op.LOG, _):
            partial = emit(Op.DIVIDE, graph.one, last)
        case Op.MULTIPLY, _:
            partial = operands[1 - position]
        case Op.POWER, 0:
            # u^(b - 1), as a quotient, which is quicker, wherever that is defined.
            at_zero = graph.power(graph.zero, emit(Op.SUBTRACT, operands[1], graph.one))
            lowered = emit(Op.SELECT, first, emit(Op.DIVIDE, node, first), at_zero)
            partial = emit(Op.CHAIN, operands[1], lowered)
        case Op.POWER, 1:
            partial = emit(Op.CHAIN, node, last)
        case Op.ABS, _:
            partial = graph.call("sign", operands)
        case _:
            derivative = smooth_function(op.name.lower(), len(operands), position)
            partial = graph.lower(derivative, operands)
    return emit(Op.CHAIN, adjoint, partial)


def linear_parameters(graph: Graph, root: int) -> list[int]:
    """A large set of parameters in which the model is linear, all at once."""
    under, depths = parameters_under(graph), {root: 0}
    rivals: dict[int, set[int]] = {parameter: set() for parameter in under[root]}
    for node in range(root, -1, -1):
        op, operands, _ = graph.steps[node]
        if node not in depths:
            continue
        for operand in operands:
            depths.setdefault(operand, depths[node] + (op not in (Op.ADD, Op.SUBTRACT)))
        if op is Op.MULTIPLY:
            for one, other in (operands, operands[::-1]):
                for parameter in under[one]:
                    rivals[parameter] |= under[other]
        elif op not in (Op.ADD, Op.SUBTRACT, Op.NEGATE):
            nonlinear = (
                operands[1:] if op is Op.DIVIDE else operands[:1] if op is Op.SELECT else operands
            )
            for parameter in frozenset().union(*(under[operand] for operand in nonlinear)):
                rivals[parameter].add(parameter)
    able = {parameter for parameter, others in rivals.items() if parameter not in others}
    chosen: set[int] = set()
    for parameter in sorted(
        able, key=lambda j: (len(rivals[j] & able), depths[graph.leaf(Op.PARAMETER, j)], j)
    ):
        if not rivals[parameter] & chosen:
            chosen.add(parameter)
    return sorted(chosen)


def breakpoint_parameters(graph: Graph) -> frozenset[int]:
    """The parameters that move a kink or a jump. The graph must hold its derivatives."""
    tests = (Op.LESS, Op.EQUAL)
    pairs = zip(graph.steps, parameters_under(graph), strict=True)
    return frozenset().union(*(under for step, under in pairs if step.op in tests))
