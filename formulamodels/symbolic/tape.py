"""Compile a nonlinear formula's right side to a tape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.formula.expansion import constant_value
from formulamodels.formula.functions import SUMMARIES
from formulamodels.formula.tree import Call, Name, Node, Number, Text
from formulamodels.kernels.nonlinear.layout import Op, Tape
from formulamodels.symbolic.derivatives import break_parameters, gradient, linear_parameters
from formulamodels.symbolic.graph import LEAVES, Graph

MAX_INSTRUCTIONS = 50_000  # each has a register of 2 kB


@dataclass(frozen=True, eq=False)
class Program:
    """A right side, compiled.

    `parameters` are in the tape's order, the linear ones first. `inputs` are the largest parts
    with no parameter, which are worked out once for a fit. `skeleton` is the right side with each
    of them replaced by its `input_name`. `breaks` are the parameters that move a kink or a jump.
    """

    tape: Tape
    parameters: tuple[str, ...]
    inputs: tuple[Node, ...]
    skeleton: Node
    breaks: frozenset[str]


def input_name(position: int) -> str:
    """What an input is called in a skeleton. No user's name can hold a backtick."""
    return f"`{position}"


def compile_model(right: Node, parameters: Sequence[str]) -> Program:
    """Compile an expanded expression, with its derivatives by `parameters`."""
    inputs: dict[Node, Name] = {}
    skeleton = _skeleton(right, frozenset(parameters), inputs) or _as_input(right, inputs)
    graph = Graph()
    leaves = {name: graph.leaf(Op.PARAMETER, j) for j, name in enumerate(parameters)}
    leaves |= {input_name(j): graph.leaf(Op.INPUT, j) for j in range(len(inputs))}
    root = graph.add_tree(skeleton, leaves)
    _check_size(graph, right)
    linear = linear_parameters(graph, root)
    order = [*linear, *sorted(set(range(len(parameters))) - set(linear))]
    derivatives = gradient(graph, root, len(parameters))
    _check_size(graph, right)
    outputs = [root, *(derivatives[j] for j in order)]
    tape = _Writer(graph, order).tape(outputs, len(inputs), len(linear))
    breaks = frozenset(parameters[j] for j in break_parameters(graph))
    return Program(tape, tuple(parameters[j] for j in order), tuple(inputs), skeleton, breaks)


def _check_size(graph: Graph, right: Node) -> None:
    if len(graph.steps) > MAX_INSTRUCTIONS:
        raise right.place.error(
            f"The model and its derivatives take more than {MAX_INSTRUCTIONS:,} operations."
        )


def _skeleton(node: Node, parameters: frozenset[str], inputs: dict[Node, Name]) -> Node | None:
    """The node with its parts that have no parameter made inputs, or None if it has none."""
    if not isinstance(node, Call):
        return node if isinstance(node, Name) and node.name in parameters else None
    parts = [_skeleton(argument, parameters, inputs) for argument in node.arguments]
    if not any(parts):
        return None
    if node.function in SUMMARIES or Text in map(type, node.arguments):
        inside = next(part for part in parts if part)
        raise inside.place.error(
            f"`{node.function}` needs a column here, but `{inside.place}` is or has a parameter, "
            "as is any name that is not in the data's header."
        )
    pairs = zip(parts, node.arguments, strict=True)
    return Call(node.function, tuple(p or _as_input(a, inputs) for p, a in pairs), node.place)


def _as_input(node: Node, inputs: dict[Node, Name]) -> Node:
    if (value := constant_value(node)) is not None:
        return Number(value, node.place)
    return inputs.setdefault(node, Name(input_name(len(inputs)), node.place))


class _Writer:
    """Puts a graph's nodes in order: first those that depend on no row, then output by output."""

    def __init__(self, graph: Graph, order: Sequence[int]) -> None:
        self.steps = graph.steps
        self.places = {parameter: place for place, parameter in enumerate(order)}
        self.varies: list[bool] = []
        for op, operands, _ in self.steps:
            self.varies.append(op is Op.INPUT or any(self.varies[node] for node in operands))
        self.code: list[list[int]] = []
        self.constants: list[float] = []
        self.registers: dict[int, int] = {}
        self.fills: dict[int, int] = {}

    def tape(self, outputs: Sequence[int], inputs: int, linear: int) -> Tape:
        for node in self.needed(outputs):
            if not self.varies[node]:
                self.write(node)
        scalars, table = len(self.code), []
        for output in outputs:
            for node in self.needed([output]):
                self.write(node)
            table.append((self.across_rows(output), len(self.code)))
        arrays = np.array(self.code), np.array(self.constants, float), np.array(table)
        return Tape(*arrays, scalars, inputs, linear)

    def needed(self, outputs: Sequence[int]) -> list[int]:
        """The nodes under these that are not yet written, each after its operands."""
        found, waiting = set(), list(outputs)
        while waiting:
            if (node := waiting.pop()) not in found and node not in self.registers:
                found.add(node)
                waiting.extend(self.steps[node].operands)
        return sorted(found)

    def write(self, node: int) -> None:
        op, operands, value = self.steps[node]
        if op is Op.CONSTANT:
            fields = [len(self.constants)]
            self.constants.append(value)
        elif op in LEAVES:
            fields = [self.places[int(value)] if op is Op.PARAMETER else int(value)]
        else:
            register = self.across_rows if self.varies[node] else self.registers.__getitem__
            fields = [register(operand) for operand in operands]
        self.registers[node] = self.append(op, fields)

    def across_rows(self, node: int) -> int:
        """The register that has a node's value in every row."""
        if not self.varies[node] and node not in self.fills:
            self.fills[node] = self.append(Op.FILL, [self.registers[node]])
        return self.fills.get(node, self.registers[node])

    def append(self, op: Op, fields: list[int]) -> int:
        self.code.append([op, *fields, *fields[:1] * 2][:4])
        return len(self.code) - 1
