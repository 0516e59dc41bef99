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
    """Set the value at `slot` to the `node`'s, from the values at the slots of its `operands`."""

    slot: int
    node: Call
    operands: tuple[int, ...]
    numpy: Callable[..., Any] | None  # None for a Python function or a loop


class Script:
    """The steps of a program's skeleton. A list of values has the parameters, then the inputs."""

    def __init__(self, program: Program) -> None:
        self.parameters = program.parameters
        names = [*program.parameters, *map(input_name, range(len(program.inputs)))]
        self.slots: dict[Node, int] = {Name(name): slot for slot, name in enumerate(names)}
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
            self.steps.append(Step(len(self.slots), node, operands, ROWWISE.get(node.function)))
        return self.slots.setdefault(node, len(self.slots))

    def run(self, steps: Sequence[Step], values: list[Any], functions: Functions) -> Any:
        """Run some steps on a list of `values`, and give the model's."""
        for slot, node, operands, numpy in steps:
            if numpy is not None:
                values[slot] = numpy(*[values[operand] for operand in operands])
            elif node.function in LOOPS:
                known = {
                    name: values[at] for name, at in zip(names_in(node), operands, strict=True)
                }
                values[slot] = value_of(node, {**known, **functions})
            else:
                result = self._call(node.function, operands, values, functions)
                # The function may write its next result into the same array.
                values[slot] = result if slot == self.result else result.copy()
        return values[self.result]

    def _call(
        self, name: str, operands: tuple[int, ...], values: list[Any], functions: Functions
    ) -> Any:
        """Call a Python function, with its own copies of the columns."""
        arguments, shape = [], ()
        for operand in operands:
            value = values[operand]
            if type(value) is np.ndarray:
                value, shape = (value.copy(), value.shape) if value.ndim else (value[()], shape)
            arguments.append(value)
        try:
            result = functions[name](*arguments)
        except Exception as error:
            note_call(error, name[:-2], dict(zip(self.parameters, values, strict=False)))
            raise
        if type(result) is np.ndarray and result.shape == shape and result.dtype.char == "d":
            return result
        return checked_result(name[:-2], result, shape)


@functools.lru_cache(maxsize=64)
def script_of(program: Program) -> Script:
    """The script of a program."""
    return Script(program)
