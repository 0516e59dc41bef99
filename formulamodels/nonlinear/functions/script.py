"""A right side with Python functions, as a list of NumPy steps.

For a finite difference only those steps are run again that depend on the parameter. So the
amplitude in `A*f(x, k)` costs no call of `f`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulamodels.autodiff.tape import Program, compile_model, input_name
from formulamodels.formula.evaluation import checked_result, note_call, value_of
from formulamodels.formula.functions import ROWWISE, is_python
from formulamodels.formula.tree import LOOPS, Call, Name, Node, Number, names_in, rewrite, walk

Functions = Mapping[str, Callable[..., Any]]
_FLOAT = np.dtype(np.float64)


def outline_program(right: Node, parameters: Sequence[str]) -> Program:
    """What the tape's compiler can tell of a model with Python calls. The tape must not be run.

    Each call is compiled as a nonlinear function of its arguments and of a marker. The marker is a
    parameter, so that the call stays in the skeleton.
    """
    markers = {
        f"`{call.function}" for call in walk(right) if isinstance(call, Call) and is_python(call)
    }

    def hide(node: Node) -> Node | None:
        if not isinstance(node, Call) or not is_python(node):
            return None
        arguments = (rewrite(argument, hide) for argument in node.arguments)
        return Call("sin", (Call("+", (Name(f"`{node.function}"), *arguments)),), node.place)

    def show(node: Node) -> Node | None:
        match node:
            case Call("sin", (Call("+", (Name(marker), *arguments)),)) if marker in markers:
                return Call(marker[1:], tuple(rewrite(a, show) for a in arguments), node.place)
        return None

    program = compile_model(rewrite(right, hide), [*parameters, *markers])
    return replace(
        program,
        parameters=program.parameters[: len(parameters)],
        skeleton=rewrite(program.skeleton, show),
        breakpoints=program.breakpoints - markers,
    )


class Step(NamedTuple):
    """Set the value at `slot` to the `node`'s, from the values at the slots of its `operands`.

    `columns` are the positions of those operands that have a value for each row.
    """

    slot: int
    node: Call
    operands: tuple[int, ...]
    columns: tuple[int, ...]
    numpy: Callable[..., Any] | None  # None for a Python function or a loop


class Script:
    """The steps of a program's skeleton. A list of values has the parameters, then the inputs.

    `is_column` tells which inputs have a value for each row, and are not one number.
    """

    def __init__(self, program: Program, is_column: tuple[bool, ...]) -> None:
        self.parameters = program.parameters
        names = [*program.parameters, *map(input_name, range(len(is_column)))]
        self.slots: dict[Node, int] = {Name(name): slot for slot, name in enumerate(names)}
        self.varying = {len(self.parameters) + j for j, flag in enumerate(is_column) if flag}
        self.steps: list[Step] = []
        self.result = self._add(program.skeleton)
        self.rest = [
            np.float64(node.value) if isinstance(node, Number) else None
            for node in list(self.slots)[len(names) :]
        ]
        self.steps_by_parameter = [
            [step for step in self.steps if name in names_in(step.node)] for name in self.parameters
        ]

    def _add(self, node: Node) -> int:
        if node not in self.slots and isinstance(node, Call):
            parts = names_in(node).values() if node.function in LOOPS else node.arguments
            operands = tuple(map(self._add, parts))
            columns = tuple(j for j, operand in enumerate(operands) if operand in self.varying)
            slot = len(self.slots)
            self.steps.append(Step(slot, node, operands, columns, ROWWISE.get(node.function)))
            if columns:
                self.varying.add(slot)
        return self.slots.setdefault(node, len(self.slots))

    def run(self, steps: Sequence[Step], values: list[Any], functions: Functions) -> Any:
        """Run some steps on a list of `values`, and give the model's."""
        for slot, node, operands, columns, numpy in steps:
            arguments = [*map(values.__getitem__, operands)]
            if numpy is not None:
                result = numpy(*arguments)
            elif node.function in LOOPS:
                result = value_of(
                    node, dict(zip(names_in(node), arguments, strict=True), **functions)
                )
            else:
                for column in columns:  # the function may change its arguments
                    arguments[column] = arguments[column].copy()
                try:
                    result = functions[node.function](*arguments)
                except Exception as error:
                    point = dict(zip(self.parameters, values, strict=False))
                    note_call(error, node.function[:-2], point)
                    raise
                shape = arguments[columns[0]].shape if columns else ()
                is_usual = type(result) is np.ndarray and result.dtype is _FLOAT
                # A copy is needed as well: the function may put its next result in the same array.
                if not is_usual or result.shape != shape or slot != self.result:
                    result = checked_result(node.function[:-2], result, shape)
            values[slot] = result if columns else np.asarray(result)[()]
        return values[self.result]


@functools.lru_cache(maxsize=64)
def script_of(program: Program, is_column: tuple[bool, ...]) -> Script:
    """The script of a program."""
    return Script(program, is_column)
