"""Values and derivatives in NumPy, from the same graph as the tape but without compiling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from formulamodels.arrays import quiet
from formulamodels.autodiff.derivatives import RELATIVE_STEP, gradient
from formulamodels.autodiff.graph import Graph
from formulamodels.autodiff.instructions import LOOP_OPS, Op
from formulamodels.autodiff.library import ENTRIES
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.functions import FUNCTIONS, is_python
from formulamodels.formula.loops import REDUCERS
from formulamodels.formula.tree import Node, names_in, walk


def _chain(x: Any, y: Any) -> Any:
    return np.where((x == 0) | (y == 0), 0.0, np.multiply(x, y))


_NUMPY: dict[Op, Callable[..., Any]] = {
    **{Op[function.opcode]: function.numpy for function in FUNCTIONS.values() if function.opcode},
    Op.SUBTRACT: np.subtract,
    Op.CHAIN: _chain,
    Op.POWER: lambda base, exponent, _: np.power(base, exponent),
    Op.OR_ZERO: lambda x: np.where(np.isnan(x), 0.0, x),
    Op.REAL_PART: np.real,
    Op.IMAGINARY_PART: np.imag,
}


@quiet
def value_and_gradient(node: Node, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Work out an expanded expression, and its derivative by each name in it.

    `values` are numbers, or arrays to do many points at once. The derivatives are exact, unless
    the expression calls a Python function.
    """
    names = list(names_in(node))
    if any(map(is_python, walk(node))):
        return value_of(node, values), {name: _difference(node, values, name) for name in names}
    graph, outputs, order = _differentiated(node)
    known = {graph.leaf(Op.PARAMETER, j): values[name] for j, name in enumerate(names)}
    _run(graph, order, known)
    value, *slopes = (known[output] for output in outputs)
    return value, dict(zip(names, slopes, strict=True))


def _difference(node: Node, values: Mapping[str, Any], name: str) -> Any:
    at = values[name]
    step = RELATIVE_STEP * np.where(at == 0, 1.0, np.abs(at))
    above, below = (value_of(node, {**values, name: at + move}) for move in (step, -step))
    return (above - below) / (2 * step)


@functools.lru_cache(maxsize=256)
def _differentiated(node: Node) -> tuple[Graph, list[int], list[int]]:
    """A graph, the nodes of the value and its derivatives, and all the nodes that those need."""
    graph = Graph()
    leaves = {name: graph.leaf(Op.PARAMETER, j) for j, name in enumerate(names_in(node))}
    root = graph.add_tree(node, leaves)
    outputs = [root, *gradient(graph, root, len(leaves))]
    return graph, outputs, graph.under(outputs)


def _run(graph: Graph, nodes: Sequence[int], known: dict[int, Any]) -> None:
    """Add to `known` the values of those nodes that need no loop variable which it lacks."""
    for node in nodes:
        if node in known or not graph.free[node] <= known.keys():
            continue
        op, operands, value = graph.steps[node]
        if op is Op.CONSTANT:
            known[node] = value
        elif op in LOOP_OPS:
            known[node] = _loop(graph, node, known)
        elif op in (Op.SPECIAL, Op.COMPLEX):
            arguments = [known[operand] for operand in operands]
            if op is Op.COMPLEX:
                arguments[-2:] = [arguments[-2] + 1j * arguments[-1]]
            known[node] = FUNCTIONS[ENTRIES[int(value)][0]].numpy(*arguments)
        else:
            known[node] = _NUMPY[op](*[known[operand] for operand in operands])


def _loop(graph: Graph, node: int, known: dict[int, Any]) -> Any:
    op, (body, first, last), variable = graph.steps[node]
    inside = graph.under([body], known.__contains__)

    def at(point: Any) -> Any:
        scope = known | {int(variable): point}
        _run(graph, inside, scope)
        return scope[body]

    return REDUCERS[op.name.lower()](at, known[first], known[last])
