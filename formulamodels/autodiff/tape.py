"""Compile a nonlinear formula's right side to a tape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.autodiff.derivatives import breakpoint_parameters, gradient, linear_parameters
from formulamodels.autodiff.graph import LEAVES, Graph
from formulamodels.autodiff.instructions import Op, Tape
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.functions import ROUNDINGS, SUMMARIES
from formulamodels.formula.tree import Call, Name, Node, Number, Text

MAX_INSTRUCTIONS = 50_000  # each may have a register of 2 kB


@dataclass(frozen=True, eq=False)
class Program:
    """A right side, compiled.

    `parameters` are in the tape's order, the linear ones first. `inputs` are the largest parts
    with no parameter, which are worked out once for a fit. `skeleton` is the right side with each
    of them replaced by its `input_name`. `breakpoints` are the parameters that move a kink or a
    jump.
    """

    tape: Tape
    parameters: tuple[str, ...]
    inputs: tuple[Node, ...]
    skeleton: Node
    breakpoints: frozenset[str]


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
    breakpoints = frozenset(parameters[j] for j in breakpoint_parameters(graph))
    return Program(tape, tuple(parameters[j] for j in order), tuple(inputs), skeleton, breakpoints)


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
    if node.function in (*SUMMARIES, *ROUNDINGS) or Text in map(type, node.arguments):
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
    """Puts a graph's nodes in order: first those that depend on no row, then output by output.

    Until they have registers, operands are the positions of earlier instructions.
    """

    def __init__(self, graph: Graph, order: Sequence[int]) -> None:
        self.steps = graph.steps
        self.places = {parameter: place for place, parameter in enumerate(order)}
        self.varies: list[bool] = []
        for op, operands, _ in self.steps:
            self.varies.append(op is Op.INPUT or any(self.varies[node] for node in operands))
        self.code: list[list[int]] = []
        self.constants: list[float] = []
        self.written: dict[int, int] = {}
        self.fills: dict[int, int] = {}

    def tape(self, outputs: Sequence[int], inputs: int, linear: int) -> Tape:
        for node in self.needed(outputs):
            if not self.varies[node]:
                self.write(node)
        scalars, results, ends = len(self.code), list[int](), []
        for output in outputs:
            for node in self.needed([output]):
                self.write(node)
            result = self.across_rows(output)
            # The fold overwrites each output, so that must be a register that nothing else needs.
            is_shared = result in results or not self.varies[output]
            results.append(self.append(Op.COPY, [result]) if is_shared else result)
            ends.append(len(self.code))
        code, registers = _with_registers(self.code, results, scalars)
        arrays = np.array(code), np.array(self.constants, float), np.array(ends)
        return Tape(*arrays, registers, scalars, inputs, linear)

    def needed(self, outputs: Sequence[int]) -> list[int]:
        """The nodes under these that are not yet written, each after its operands."""
        found, waiting = set(), list(outputs)
        while waiting:
            if (node := waiting.pop()) not in found and node not in self.written:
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
            position = self.across_rows if self.varies[node] else self.written.__getitem__
            fields = [position(operand) for operand in operands]
        self.written[node] = self.append(op, fields)

    def across_rows(self, node: int) -> int:
        """The instruction that gives a node's value in every row."""
        if not self.varies[node] and node not in self.fills:
            self.fills[node] = self.append(Op.FILL, [self.written[node]])
        return self.fills.get(node, self.written[node])

    def append(self, op: Op, fields: list[int]) -> int:
        self.code.append([op, *fields, *fields[:1] * 2][:4])
        return len(self.code) - 1


def _with_registers(
    code: list[list[int]], results: list[int], scalars: int
) -> tuple[list[list[int]], int]:
    """Give each instruction a register, and count them. They are reused, to stay in the cache."""
    reads = [() if op in LEAVES else operands for op, *operands in code]
    last_read = {operand: index for index, operands in enumerate(reads) for operand in operands}
    registers = {result: j for j, result in enumerate(results)}
    # The others are worked out once for all blocks, or wanted after the last instruction.
    passing = {i for i in range(scalars, len(code)) if code[i][0] != Op.FILL} - registers.keys()
    unused, free, written = itertools.count(len(results) + 1), list[int](), []
    for index, (op, *fields) in enumerate(code):
        if index not in registers:
            registers[index] = free.pop() if free and index in passing else next(unused)
        operands = [registers[operand] for operand in reads[index]] or fields
        written.append([op, *operands, registers[index]])
        free += [registers[i] for i in passing.intersection(reads[index]) if last_read[i] == index]
    return written, next(unused)
