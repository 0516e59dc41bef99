"""The tape and its opcodes: what the compiler writes and the kernels run."""

from enum import IntEnum, auto
from typing import NamedTuple

from formulamodels.arrays import Floats, Ints


class Op(IntEnum):
    """The operations of a graph, and the opcodes of a tape."""

    PARAMETER = auto()
    CONSTANT = auto()
    INPUT = auto()
    FILL = auto()  # a number that is the same in all rows, copied across a block
    COPY = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    CHAIN = auto()  # a product in the chain rule, where zero times anything is zero
    DIVIDE = auto()
    NEGATE = auto()
    LESS = auto()
    EQUAL = auto()
    SELECT = auto()
    POWER = auto()  # of a base and an exponent, given also the logarithm of the base's size
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    OR_ZERO = auto()  # the operand, or 0 where that is undefined
    SPECIAL = auto()  # a ufunc of NumPy or SciPy
    COMPLEX = auto()  # the same, of a complex value given by its last two operands
    REAL_PART = auto()  # of a COMPLEX
    IMAGINARY_PART = auto()
    # In a graph, a loop's operands are its body and its ends, and the body uses a VARIABLE. On a
    # tape, the loop's opcode sets that variable, the body follows, and REPEAT jumps back.
    VARIABLE = auto()
    INTEGRAL = auto()
    ROOT = auto()
    SUM = auto()
    REPEAT = auto()


LEAVES = (Op.PARAMETER, Op.CONSTANT, Op.INPUT)
LOOP_OPS = (Op.INTEGRAL, Op.ROOT, Op.SUM)
BLOCK_ONLY = (Op.COMPLEX, *LOOP_OPS)  # these cannot be run on single numbers by `operate`

# The opcodes that write several registers in a row: both parts of a value, or a loop's state.
WIDTHS = {Op.COMPLEX: 2, Op.INTEGRAL: 18, Op.ROOT: 10, Op.SUM: 5}


class Tape(NamedTuple):
    """A program for a model's value and derivatives.

    A row of `code` is an opcode, three operands, the register that it writes, and a detail: for a
    ufunc its row in `addresses`, for REPEAT the place of its loop's opcode, and for INTEGRAL the
    least number of panels. The instructions before `scalars` depend on no row. Register 0 gets the
    value and register j + 1 its derivative by parameter j; `ends` says how far the tape must run to
    have each and all before it. The next register is spare. The first `linear` parameters enter the
    model linearly.
    """

    code: Ints
    constants: Floats
    ends: Ints
    registers: int
    scalars: int
    inputs: int
    linear: int
    addresses: Ints
