"""Compile a nonlinear formula's right side to a tape."""

from __future__ import annotations

import copyreg
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.autodiff.derivatives import gradient, linear_parameters
from formulamodels.autodiff.graph import Graph
from formulamodels.autodiff.instructions import LEAVES, LOOP_OPS, WIDTHS, Op, Tape
from formulamodels.autodiff.library import address_table
from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.functions import JUMPS, KINKS, ROUNDINGS, SUMMARIES, is_complex
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number, Text, names_in, walk

FINER_PANELS = 128  # the least in the rule that checks an integral: about 2,700 points
_FINER_NESTED_PANELS = 8  # where integrals nest, and their costs multiply
_MAY_HIDE_A_PEAK = {Op.ADD, Op.SUBTRACT, Op.SELECT, Op.SIN, Op.COS, Op.SPECIAL, Op.COMPLEX}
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
    check_steps(right, frozenset(parameters))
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
    breakpoints = _breakpoints(skeleton) & frozenset(parameters)
    return Program(tape, tuple(parameters[j] for j in order), tuple(inputs), skeleton, breakpoints)


def finer(tape: Tape) -> Tape | None:
    """The tape with a much finer rule for its integrals, or None if it has none.

    Adaptive quadrature can step over a narrow peak. This tape is for checking that it did not.
    A plain product of powers and exponentials has no background that could hide a peak. It needs
    narrow panels only where it is 0, which any rule of more than one panel gives it.
    """
    opcodes = tape.code[:, 0]
    if Op.INTEGRAL.value not in opcodes:
        return None
    ends = np.flatnonzero(opcodes[: tape.ends[0]] == Op.REPEAT.value)
    bodies = [opcodes[tape.code[end, 5] : end].tolist() for end in ends]
    panels = FINER_PANELS
    if any(Op.INTEGRAL in body[1:] for body in bodies):
        panels = _FINER_NESTED_PANELS
    if all(map(_MAY_HIDE_A_PEAK.isdisjoint, bodies)):
        panels = 2
    code = tape.code.copy()
    code[opcodes == Op.INTEGRAL.value, 5] = panels
    return tape._replace(code=code)


def check_steps(right: Node, parameters: frozenset[str]) -> None:
    """Refuse a parameter where the model would have no derivative by it."""
    for call in walk(right):
        if not isinstance(call, Call):
            continue
        if call.function in (*SUMMARIES, *ROUNDINGS) or Text in map(type, call.arguments):
            _check_known(call, call.arguments, parameters)
        elif call.function == "sum":
            _check_known(call, call.arguments[2:], parameters)
        elif call.function == "integral":
            body, variable = call.arguments[:2]
            for jump in walk(body):
                is_jump = isinstance(jump, Call) and jump.function in JUMPS
                if is_jump and variable in walk(jump) and names_in(jump).keys() & parameters:
                    raise (jump if jump.place.text == body.place.text else body).place.error(
                        "A parameter moves a jump in this integrand, so the integral has no exact "
                        "derivative. Make that point an end of the integral, or use `pmin`, "
                        "`pmax` or `abs`."
                    )


def _check_known(call: Call, arguments: Sequence[Node], parameters: frozenset[str]) -> None:
    for name, use in names_in(*arguments).items():
        if name in parameters:
            raise use.place.error(
                f"`{call.function}` needs a column here, but `{name}` is a parameter, "
                "as is any name that is not in the data's header."
            )


def _breakpoints(skeleton: Node) -> frozenset[str]:
    calls = [node for node in walk(skeleton) if isinstance(node, Call)]
    corners = [call for call in calls if call.function in JUMPS or call.function in KINKS]
    return frozenset(names_in(*(call for call in corners if not is_complex(call.arguments[0]))))


def _check_size(graph: Graph, right: Node) -> None:
    if len(graph.steps) > MAX_INSTRUCTIONS:
        raise right.place.error(
            f"The model and its derivatives take more than {MAX_INSTRUCTIONS:,} operations."
        )


def _skeleton(node: Node, parameters: frozenset[str], inputs: dict[Node, Name]) -> Node | None:
    """The node with its real parts that have no parameter made inputs, or None if it is one."""
    if not isinstance(node, Call):
        return node if isinstance(node, Name) and node.name in parameters else None
    if node.function in LOOPS:
        names = {part.name for part in walk(node) if isinstance(part, Name)}
        if names.isdisjoint(parameters) and not is_complex(node):
            return None
        parameters |= {part.name for part in node.arguments[1:2] if isinstance(part, Name)}
    parts = [_skeleton(argument, parameters, inputs) for argument in node.arguments]
    if not any(parts) and node.function not in ("1i", "wofz"):
        return None
    pairs = zip(parts, node.arguments, strict=True)
    return Call(node.function, tuple(p or _as_input(a, inputs) for p, a in pairs), node.place)


def _as_input(node: Node, inputs: dict[Node, Name]) -> Node:
    if (value := constant_value(node)) is not None:
        return Number(value, node.place)
    return inputs.setdefault(node, Name(input_name(len(inputs)), node.place))


class _Writer:
    """Puts a graph's nodes in order: first those that depend on no row, then output by output.

    An instruction is an opcode, three operands and a detail. Until they have registers, operands
    are the positions of earlier instructions.
    """

    def __init__(self, graph: Graph, order: Sequence[int]) -> None:
        self.graph, self.steps = graph, graph.steps
        self.places = {parameter: place for place, parameter in enumerate(order)}
        self.varies: list[bool] = []
        for op, operands, _ in self.steps:
            self.varies.append(op is Op.INPUT or any(self.varies[node] for node in operands))
        self.code: list[list[int]] = []
        self.constants: list[float] = []
        self.written: dict[int, int] = {}
        self.fills: dict[int, int] = {}
        self.scalars = 0  # the number of instructions that depend on no row, once all are written

    def tape(self, outputs: Sequence[int], inputs: int, linear: int) -> Tape:
        for node in self.needed(outputs, frozenset()):
            if not self.varies[node]:
                self.write(node, frozenset())
        self.scalars, results, ends = len(self.code), list[int](), []
        for output in outputs:
            for node in self.needed([output], frozenset()):
                self.write(node, frozenset())
            result = self.operand(output)
            # The QR update overwrites each output, so each needs a register of its own.
            is_shared = result in results or not self.varies[output]
            results.append(self.append(Op.COPY, [result]) if is_shared else result)
            ends.append(len(self.code))
        code, registers = _with_registers(self.code, results, self.scalars)
        arrays = np.array(code), np.array(self.constants, float), np.array(ends)
        return Tape(*arrays, registers, self.scalars, inputs, linear, address_table())

    def needed(self, outputs: Sequence[int], variables: frozenset[int]) -> list[int]:
        """The nodes under these that can be written now, inside the loops of these `variables`."""
        unwritten = self.graph.under(outputs, self.written.__contains__)
        return [node for node in unwritten if self.graph.free[node] <= variables]

    def write(self, node: int, variables: frozenset[int]) -> None:
        op, operands, value = self.steps[node]
        if op is Op.CONSTANT:
            self.written[node] = self.append(op, [len(self.constants)])
            self.constants.append(value)
        elif op in LEAVES:
            place = self.places[int(value)] if op is Op.PARAMETER else int(value)
            self.written[node] = self.append(op, [place])
        elif op in LOOP_OPS:
            self.write_loop(node, variables | {int(value)})
        else:
            self.written[node] = self.append(op, list(map(self.operand, operands)), int(value))

    def write_loop(self, node: int, variables: frozenset[int]) -> None:
        op, (body, first, last), variable = self.steps[node]
        inside = [part for part in self.needed([body], variables) if part != variable]
        for part in inside:  # fill the registers of constants before the loop, and only once
            for operand in self.written.keys() & self.steps[part].operands:
                self.operand(operand)
        start = self.append(op, [self.operand(first), self.operand(last)], detail=1)
        self.written[int(variable)] = start
        for part in inside:
            self.write(part, variables)
        self.written[node] = self.append(Op.REPEAT, [self.operand(body), start], start)
        for part in (int(variable), *inside):
            del self.written[part]

    def operand(self, node: int) -> int:
        """The instruction that gives a node's value, in every row if we are past the scalars."""
        if self.written[node] < self.scalars and node not in self.fills:
            self.fills[node] = self.append(Op.FILL, [self.written[node]])
        return self.fills.get(node, self.written[node])

    def append(self, op: Op, operands: list[int], detail: int = 0) -> int:
        padded = [*operands, operands[0], operands[0]][:3]
        self.code.append([op, *padded, detail])
        return len(self.code) - 1


def _with_registers(
    code: list[list[int]], results: list[int], scalars: int
) -> tuple[list[list[int]], int]:
    """Give each instruction a register, and count them. They are reused, to stay in the cache."""
    reads = [() if op in LEAVES else operands for op, *operands, _ in code]
    last_read = {operand: index for index, operands in enumerate(reads) for operand in operands}
    for end, (op, *_, start) in enumerate(code):
        if op == Op.REPEAT:  # what a loop reads from before its start must last to its end
            for operand in itertools.chain(*reads[start:end]):
                if operand < start:
                    last_read[operand] = max(last_read[operand], end)
    registers = {result: j for j, result in enumerate(results)}
    # The others are worked out once for all blocks, are wanted at the end, or are several.
    reusable = {i for i in range(scalars, len(code)) if code[i][0] not in (Op.FILL, *WIDTHS)}
    ending: dict[int, list[int]] = {}
    for index in sorted(reusable - registers.keys()):
        ending.setdefault(last_read.get(index, index), []).append(index)
    count, free, written = len(results) + 1, list[int](), []
    for index, (op, *fields, detail) in enumerate(code):
        if index not in registers and free and index in reusable:
            registers[index] = free.pop()
        elif index not in registers:
            registers[index] = count
            count += WIDTHS.get(Op(op), 1)
        operands = [registers[operand] for operand in reads[index]] or fields
        written.append([op, *operands, registers[index], detail])
        free += [registers[i] for i in ending.get(index, ())]
    return written, count


def _unpickled(*fields: Any) -> Tape:
    return Tape._make([*fields, address_table()])


# Addresses hold in one process only.
copyreg.pickle(Tape, lambda tape: (_unpickled, tape[:-1]))
