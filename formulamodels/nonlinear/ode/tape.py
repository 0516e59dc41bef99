"""Compile a system's equations, with their sparse derivatives, to routines for the integrator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from formulamodels.autodiff.derivatives import gradient
from formulamodels.autodiff.graph import Graph
from formulamodels.autodiff.instructions import BLOCK_ONLY, Op
from formulamodels.autodiff.library import address_table
from formulamodels.autodiff.tape import MAX_INSTRUCTIONS
from formulamodels.formula.tree import Name, Node
from formulamodels.nonlinear.ode.equations import TIME, Equations, line_of
from formulamodels.nonlinear.ode.kernels.layout import (
    INSTRUCTION,
    PARTIAL,
    ROUTINE,
    SETUP,
    SystemTape,
)


class Compiled(NamedTuple):
    """Equations, their tape, the register of each name, and the first response's routine."""

    equations: Equations
    tape: SystemTape
    registers: dict[str, int]
    first_response: int


def dose_routine(number: int) -> int:
    """The routine of one of the equations' `doses`."""
    return SETUP + 1 + number


def compile_system(equations: Equations) -> Compiled:
    """Write the routines for the slopes, the set-up, each dose and each response."""
    sources = [state.name for state in equations.states]
    sources += [name.name for name in equations.coefficients.values()]
    sources += [f"{name.name} time" for name in equations.switches.values()]
    sources += equations.parameters
    inputs: list[Name] = [TIME, *equations.switches.values(), *equations.row_inputs.values()]
    inputs += [*equations.covariates.values(), *equations.staircases.values()]
    inputs += [name for signal in equations.signals.values() for name in line_of(signal)]
    inputs += [name for dose in equations.doses for name in dose.inputs.values()]

    writer = _Writer(sources, [name.name for name in inputs], _reaches(equations))
    writer.write(equations.slopes)
    writer.write([*equations.initials, *equations.coefficients, *equations.switches])
    for state, amount, _ in equations.doses:
        writer.write([amount], state)
    for right in equations.responses:
        writer.write([right])
    tape = SystemTape(
        np.array(writer.routines, ROUTINE),
        np.array(writer.code, INSTRUCTION),
        np.array(writer.outputs, np.int64),
        np.array(writer.partials, PARTIAL),
        np.array([writer.graph.number(node) or 0.0 for node in writer.registers]),
        address_table(),
        len(equations.states),
        len(equations.coefficients),
        len(equations.switches),
        len(sources),
        len(sources) + 1 + len(equations.switches),
    )
    registers = {name: writer.register(node) for name, node in writer.names.items()}
    return Compiled(equations, tape, registers, dose_routine(len(equations.doses)))


def _reaches(equations: Equations) -> list[tuple[int, int]]:
    """For each source, the stretch of its row outside which its derivatives are zero."""

    def reach(*nodes: Node) -> tuple[int, int]:
        places = [1 + equations.parameters.index(n) for n in equations.parameters_in(*nodes)]
        return (min(places), max(places) + 1) if places else (0, 0)

    own = [*equations.coefficients, *equations.switches, *map(Name, equations.parameters)]
    return [reach(*equations.dynamics)] * len(equations.states) + [reach(node) for node in own]


class _Writer:
    """Writes routines one after another. Each node of their common graph has its own register."""

    def __init__(
        self, sources: Sequence[str], inputs: Sequence[str], reaches: list[tuple[int, int]]
    ) -> None:
        self.graph, self.reaches = Graph(), reaches
        self.names = {name: self.graph.leaf(Op.PARAMETER, j) for j, name in enumerate(sources)}
        self.names |= {name: self.graph.leaf(Op.INPUT, j) for j, name in enumerate(inputs)}
        self.registers = {node: place for place, node in enumerate(self.names.values())}
        self.routines: list[tuple[int, ...]] = []
        self.code: list[tuple[int, ...]] = []
        self.outputs: list[int] = []
        self.partials: list[tuple[int, ...]] = []

    def register(self, node: int) -> int:
        return self.registers.setdefault(node, len(self.registers))

    def write(self, trees: Sequence[Node], target: int = 0) -> None:
        graph, done = self.graph, set[int]()
        roots = [graph.add_tree(tree, self.names) for tree in trees]
        code, outputs, partials = len(self.code), len(self.outputs), len(self.partials)
        self.append_code(roots, done, trees[0])
        values_end = len(self.code)
        for output, (root, tree) in enumerate(zip(roots, trees, strict=True)):
            self.outputs.append(self.register(root))
            slopes = gradient(graph, root, len(self.reaches))
            self.partials += [
                (output, source, self.register(slope), *self.reaches[source])
                for source, slope in enumerate(slopes)
                if slope != graph.zero
            ]
            self.append_code(slopes, done, tree)
        stretches = (outputs, len(self.outputs), partials, len(self.partials))
        self.routines.append((code, values_end, len(self.code), *stretches, target))

    def append_code(self, roots: Iterable[int], done: set[int], tree: Node) -> None:
        """Append the operations under the `roots` that are not yet `done`, operands first."""
        steps, waiting, needed = self.graph.steps, list(roots), []
        if len(steps) > MAX_INSTRUCTIONS:
            raise tree.place.error(
                f"The system and its derivatives take over {MAX_INSTRUCTIONS:,} operations."
            )
        while waiting:
            if (node := waiting.pop()) not in done and steps[node].operands:
                done.add(node)
                needed.append(node)
                waiting.extend(steps[node].operands)
        for node in sorted(needed):
            op, operands, detail = steps[node]
            if op in BLOCK_ONLY:
                raise tree.place.error(
                    "With differential equations, `integral`, `root`, `sum` and complex functions "
                    "can take columns alone. An integral over time can be written as a state."
                )
            padded = [*operands, *operands, *operands][:3]
            self.code.append((op, *map(self.register, [*padded, node]), int(detail)))
