"""Values and derivatives in NumPy, from the same graph as the tape but without compiling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from formulamodels.arrays import EPSILON, quiet
from formulamodels.autodiff.derivatives import RELATIVE_STEP, gradient
from formulamodels.autodiff.graph import Graph
from formulamodels.autodiff.instructions import LOOP_OPS, Op
from formulamodels.autodiff.library import ENTRIES
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.functions import FUNCTIONS, is_complex, is_python
from formulamodels.formula.loops import REDUCERS
from formulamodels.formula.tree import LOOPS, Call, Name, Node, names_in, rewrite, walk


def _chain(x: Any, y: Any) -> Any:
    product = np.multiply(x, y)
    is_undefined = np.isnan(product)
    if not is_undefined.any():
        return product
    return np.where(is_undefined & ((x == 0) | (y == 0)), 0.0, product)


_NUMPY: dict[Op, Callable[..., Any]] = {
    **{Op[function.opcode]: function.numpy for function in FUNCTIONS.values() if function.opcode},
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.CHAIN: _chain,
    Op.POWER: lambda base, exponent, _: np.power(base, exponent),
    Op.OR_ZERO: lambda x: np.where(np.isnan(x), 0.0, x),
    Op.REAL_PART: np.real,
    Op.IMAGINARY_PART: np.imag,
}


class Derivatives:
    """An expanded tree with its derivatives by `parameters`.

    They are exact except through Python functions. Each call of one is differenced by the
    parameters under it, which is right even if it mixes rows, as a convolution does.
    """

    def __init__(self, node: Node, parameters: Sequence[str]) -> None:
        self.parameters = tuple(parameters)
        self._inputs: dict[Node, Name] = {}
        self._opaque: dict[Node, Name] = {}
        skeleton = rewrite(node, self._cut)
        graph = self._graph = Graph()
        sources = [*parameters, *(name.name for name in self._opaque.values())]
        leaves = {name: graph.leaf(Op.PARAMETER, j) for j, name in enumerate(sources)}
        leaves |= {
            name.name: graph.leaf(Op.INPUT, j) for j, name in enumerate(self._inputs.values())
        }
        self._leaves = list(leaves.values())
        root = graph.add_tree(skeleton, leaves)
        self._outputs = [root, *gradient(graph, root, len(sources))]
        self._order = _in_order(graph, self._outputs)
        self._under = [names_in(call).keys() & self.parameters for call in self._opaque]

    def _cut(self, node: Node) -> Node | None:
        """Name the parts that the graph is given: those without a parameter, and Python's."""
        if isinstance(node, Name) and node.name not in self.parameters and names_in(node):
            return self._inputs.setdefault(node, Name(f"`{len(self._inputs)}"))
        if not isinstance(node, Call):
            return None
        parts = list(walk(node))
        if is_python(node) or (node.function in LOOPS and any(map(is_python, parts))):
            return self._opaque.setdefault(node, Name(f"`call {len(self._opaque)}"))
        names, free = {part.name for part in parts if isinstance(part, Name)}, names_in(node)
        if free and names == free.keys() - self.parameters and not is_complex(node):
            return self._inputs.setdefault(node, Name(f"`{len(self._inputs)}"))
        return None

    @quiet
    def __call__(self, values: Mapping[str, Any], central: bool = True) -> tuple[Any, list[Any]]:
        """The value, and the derivative by each parameter. `values` are as for `value_of`.

        Differences that are not `central` take half the calls, and have seven digits and not ten.
        """
        calls = [value_of(call, values) for call in self._opaque]
        given = [*(values[name] for name in self.parameters), *calls]
        given += [value_of(part, values) for part in self._inputs]
        known = dict(zip(self._leaves, given, strict=True))
        _run(self._graph, self._order, known)
        value, *slopes = (known[node] for node in self._outputs)
        count = len(self.parameters)
        for call, here, under, outer in zip(
            self._opaque, calls, self._under, slopes[count:], strict=True
        ):
            for j, name in enumerate(self.parameters):
                if name in under:
                    inner = _difference(call, values, name, here, central)
                    slopes[j] = slopes[j] + _chain(outer, inner)
        return value, slopes[:count]


def _difference(call: Node, values: Mapping[str, Any], name: str, here: Any, central: bool) -> Any:
    """The derivative of a call by a parameter. At the edge of its domain, it looks to one side."""
    at = values[name]
    step = (RELATIVE_STEP if central else np.sqrt(EPSILON)) * np.where(at == 0, 1.0, np.abs(at))
    step = (at + step) - at
    forward = (value_of(call, {**values, name: at + step}) - here) / step
    if not central and np.isfinite(forward).all():
        return forward
    backward = (here - value_of(call, {**values, name: at - step})) / step
    one_side = np.where(np.isfinite(forward), forward, backward)
    return np.where(np.isfinite(forward + backward), (forward + backward) / 2, one_side)


def _in_order(graph: Graph, outputs: Sequence[int]) -> list[int]:
    """The nodes under the outputs, each after its operands."""
    found, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting.extend(graph.steps[node].operands)
    return sorted(found)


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
    inside = [part for part in _in_order(graph, [body]) if part not in known]

    def at(point: Any) -> Any:
        scope = known | {int(variable): point}
        _run(graph, inside, scope)
        return scope[body]

    return REDUCERS[op.name.lower()](at, known[first], known[last])


@functools.lru_cache(maxsize=256)
def _by_names(node: Node, names: tuple[str, ...]) -> Derivatives:
    return Derivatives(node, names)


def value_and_gradient(node: Node, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Work out an expanded expression, and its derivative by each name in it.

    `values` are numbers, or arrays to do many points at once.
    """
    names = tuple(names_in(node))
    value, slopes = _by_names(node, names)(values)
    return value, dict(zip(names, slopes, strict=True))
