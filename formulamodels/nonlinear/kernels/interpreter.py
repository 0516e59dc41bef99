"""Run a tape over a block of rows, each instruction as one vectorised loop.

This is a vector interpreter, as numexpr is: choosing the operation is paid for once in a block, so
a new formula runs at nearly compiled speed with nothing to compile. `operate` runs one instruction
on single numbers, for differential equations.
"""

import math

import numba
import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.autodiff.instructions import Op, Tape
from formulamodels.jit import inlined, kernel
from formulamodels.nonlinear.kernels import loops
from formulamodels.nonlinear.kernels.elementary import LARGEST_ANGLE, exp, expm1, log, sine
from formulamodels.nonlinear.kernels.special import (
    apply_complex,
    apply_real,
    apply_to_numbers,
    take_part,
)

BLOCK = 256  # rows at a time: the registers of a usual model then stay in the first-level cache

_INT, _TABLE = numba.int64, numba.int64[:, ::1]
TAPE_TYPE = numba.types.NamedTuple(
    [_TABLE, numba.float64[::1], _INT[::1], _INT, _INT, _INT, _INT, _TABLE], Tape
)


@kernel
def run(
    tape: Tape,
    point: Floats,
    data: Floats,
    span: tuple[int, int],
    row: int,
    outputs: int,
    registers: Floats,
) -> None:
    """Work out the tape's first `outputs` on the block of a span that begins at `row`.

    What depends on no row is worked out only for the span's first block.
    """
    size, fresh = min(BLOCK, span[1] - row), row == span[0]
    index = 0 if fresh else tape.scalars
    while index < tape.ends[outputs - 1]:
        op, operand = tape.code[index, 0], tape.code[index, 1]
        register = registers[tape.code[index, 4], : 1 if index < tape.scalars else size]
        if op == Op.PARAMETER:
            register[0] = point[operand]
        elif op == Op.CONSTANT:
            register[0] = tape.constants[operand]
        elif op == Op.INPUT:
            copy(data[operand, row:], register)
        elif op == Op.COPY:
            copy(registers[operand], register)
        elif op >= Op.SPECIAL:
            index = _call_or_jump(tape, index, registers, register)
        elif op != Op.FILL:
            _execute(tape.code[index], registers, register)
        elif fresh:
            value = registers[operand, 0]
            for i in range(size):
                register[i] = value
        index += 1


@kernel
def _call_or_jump(tape: Tape, index: int, registers: Floats, out: Floats) -> int:
    """Run an instruction that calls a ufunc or belongs to a loop. Give the index to go on after."""
    op, first, second, third, target, detail = tape.code[index]
    a, b, c = registers[first], registers[second], registers[third]
    if op == Op.SPECIAL:
        apply_real(tape.addresses[detail], a, b, c, out)
    elif op == Op.COMPLEX:
        apply_complex(tape.addresses[detail], a, b, c, out)
    elif op == Op.REAL_PART or op == Op.IMAGINARY_PART:
        take_part(a, op == Op.IMAGINARY_PART, out)
    elif op != Op.REPEAT:
        loops.begin(op, a, b, detail, registers[target:], len(out))
    elif loops.repeat(tape.code[detail, 0], a, registers[second:], out):
        return int(detail)
    return index


@kernel
def copy(source: Floats, target: Floats) -> None:
    """Fill `target` from the start of `source`, without the checks of Numba's own assignment."""
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def chain(a: float, b: float) -> float:
    """Multiply, with zero times anything zero: a flat part hides an undefined one."""
    return 0.0 if (a == 0) | (b == 0) else a * b


@inlined
def _power(base: float, exponent: float, log_size: float) -> float:
    size = exp(chain(exponent, log_size))
    half = exponent / 2
    signed = size if np.floor(half) == half else -size
    signed = signed if np.floor(exponent) == exponent else math.nan
    return signed if base < 0 else size


@kernel
def _execute(instruction: Ints, registers: Floats, out: Floats) -> None:
    op, rows = instruction[0], range(len(out))
    a, b, c = registers[instruction[1]], registers[instruction[2]], registers[instruction[3]]
    if op == Op.CHAIN:
        for i in rows:
            out[i] = chain(a[i], b[i])
    elif op == Op.MULTIPLY:
        for i in rows:
            out[i] = a[i] * b[i]
    elif op == Op.ADD:
        for i in rows:
            out[i] = a[i] + b[i]
    elif op == Op.SUBTRACT:
        for i in rows:
            out[i] = a[i] - b[i]
    elif op == Op.DIVIDE:
        for i in rows:
            out[i] = a[i] / b[i]
    elif op == Op.NEGATE:
        for i in rows:
            out[i] = -a[i]
    elif op == Op.EXP:
        for i in rows:
            out[i] = exp(a[i])
    elif op == Op.EXPM1:
        for i in rows:
            out[i] = expm1(a[i])
    elif op == Op.LOG:
        for i in rows:
            out[i] = log(a[i])
    elif op == Op.POWER:
        for i in rows:
            out[i] = _power(a[i], b[i], c[i])
    elif op == Op.ABS:
        for i in rows:
            out[i] = abs(a[i])
    elif op == Op.SQRT:
        for i in rows:
            out[i] = math.sqrt(a[i])
    elif op == Op.LESS:
        for i in rows:
            out[i] = _choose(a[i] < b[i], a[i] >= b[i], 1.0, 0.0)
    elif op == Op.SELECT:
        for i in rows:
            out[i] = _choose(abs(a[i]) > 0, a[i] == 0, b[i], c[i])
    elif op == Op.EQUAL:
        for i in rows:
            out[i] = _choose(a[i] == b[i], (a[i] < b[i]) | (a[i] > b[i]), 1.0, 0.0)
    elif op == Op.OR_ZERO:
        for i in rows:
            out[i] = 0.0 if math.isnan(a[i]) else a[i]
    else:
        _wave(op, a, out)


@inlined
def _choose(true: bool, false: bool, yes: float, no: float) -> float:
    """A test of something undefined is neither true nor false, and so is undefined too."""
    otherwise = no if false else math.nan
    return yes if true else otherwise


@kernel
def _wave(op: int, angles: Floats, out: Floats) -> None:
    quarter_turns, too_large = int(op == Op.COS), False
    for i in range(len(out)):
        out[i] = sine(angles[i], quarter_turns)
        too_large |= abs(angles[i]) > LARGEST_ANGLE
    if too_large:
        for i in range(len(out)):
            out[i] = math.cos(angles[i]) if quarter_turns else math.sin(angles[i])


@inlined
def operate(op: int, a: float, b: float, c: float, addresses: Ints, row: int) -> float:
    """One operation on single numbers. A ufunc is the one in that `row` of `addresses`."""
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.CHAIN:
        return chain(a, b)
    if op == Op.DIVIDE:
        return a / b
    if op == Op.NEGATE:
        return -a
    if op == Op.SPECIAL:
        return apply_to_numbers(addresses[row], a, b, c)
    return _operate_slowly(op, a, b, c)


@kernel
def _operate_slowly(op: int, a: float, b: float, c: float) -> float:
    match op:
        case Op.EXP:
            return exp(a)
        case Op.EXPM1:
            return expm1(a)
        case Op.LOG:
            return log(a)
        case Op.POWER:
            return _power(a, b, c)
        case Op.ABS:
            return abs(a)
        case Op.SQRT:
            return math.sqrt(a)
        case Op.LESS:
            return _choose(a < b, a >= b, 1.0, 0.0)
        case Op.EQUAL:
            return _choose(a == b, (a < b) | (a > b), 1.0, 0.0)
        case Op.SELECT:
            return _choose(abs(a) > 0, a == 0, b, c)
        case Op.SIN:
            return math.sin(a)
    return math.cos(a)
