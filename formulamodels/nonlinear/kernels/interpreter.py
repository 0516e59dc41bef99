"""Run a tape over a block of rows, each instruction as one vectorised loop."""

import math

import numba
import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.autodiff.instructions import Op, Tape
from formulamodels.jit import inlined, kernel
from formulamodels.nonlinear.kernels.elementary import LARGEST_ANGLE, digamma, exp, log, sine

BLOCK = 256  # rows at a time: the registers of a usual model then stay in the first-level cache
STRIDE = BLOCK + 8  # between registers: with a power of two they would compete for its lines

_INT = numba.int64
TAPE_TYPE = numba.types.NamedTuple(
    [_INT[:, ::1], numba.float64[::1], _INT[::1], _INT, _INT, _INT, _INT], Tape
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
    for index in range(0 if fresh else tape.scalars, tape.ends[outputs - 1]):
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
        elif op != Op.FILL:
            _execute(tape.code[index], registers, register)
        elif fresh:
            value = registers[operand, 0]
            for i in range(size):
                register[i] = value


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
    else:
        _execute_rare(op, a, b, out)


@inlined
def _choose(true: bool, false: bool, yes: float, no: float) -> float:
    """A test of something undefined is neither true nor false, and so is undefined too."""
    otherwise = no if false else math.nan
    return yes if true else otherwise


@kernel
def _execute_rare(op: int, a: Floats, b: Floats, out: Floats) -> None:
    if (op == Op.SIN) | (op == Op.COS):
        quarter_turns, too_large = int(op == Op.COS), False
        for i in range(len(out)):
            out[i] = sine(a[i], quarter_turns)
            too_large |= abs(a[i]) > LARGEST_ANGLE
        if not too_large:
            return
    for i in range(len(out)):
        out[i] = _library(op, a[i], b[i])


@kernel
def _library(op: int, x: float, y: float) -> float:
    match op:
        case Op.EQUAL:
            return _choose(x == y, (x < y) | (x > y), 1.0, 0.0)
        case Op.SIN:
            return math.sin(x)
        case Op.COS:
            return math.cos(x)
        case Op.EXPM1:
            return math.expm1(x)
        case Op.LOG1P:
            return math.log1p(x)
        case Op.TAN:
            return math.tan(x)
        case Op.ASIN:
            return math.asin(x)
        case Op.ACOS:
            return math.acos(x)
        case Op.ATAN:
            return math.atan(x)
        case Op.ATAN2:
            return math.atan2(x, y)
        case Op.SINH:
            return math.sinh(x)
        case Op.COSH:
            return math.cosh(x)
        case Op.TANH:
            return math.tanh(x)
        case Op.ASINH:
            return math.asinh(x)
        case Op.ACOSH:
            return math.acosh(x)
        case Op.ATANH:
            return math.atanh(x)
        case Op.ERF:
            return math.erf(x)
        case Op.ERFC:
            return math.erfc(x)
        case Op.GAMMA:
            return math.gamma(x)
        case Op.LGAMMA:
            return math.lgamma(x)
    return digamma(x)
