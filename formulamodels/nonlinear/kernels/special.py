"""Call the compiled loops of NumPy's and SciPy's ufuncs, given their addresses."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from formulamodels.arrays import Floats, Ints
from formulamodels.jit import kernel

_REAL, _COMPLEX = 8, 16  # bytes


def _call_loop_typed(_: Any, loop: Any, data: Any, count: Any, pointers: Any, steps: Any) -> Any:
    """Call `void loop(char **pointers, npy_intp *count, npy_intp *steps, void *data)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loop, data, count, pointers, steps = arguments
        passed = [cgutils.alloca_once_value(builder, value) for value in (pointers, count, steps)]
        passed = [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in passed]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 4)
        function = builder.inttoptr(loop, kind.as_pointer())
        builder.call(function, [*passed, builder.inttoptr(data, cgutils.voidptr_t)])
        return context.get_dummy_value()

    four = numba.types.UniTuple(numba.intp, 4)
    return numba.void(numba.intp, numba.intp, numba.intp, four, four), generate


def _four_floats_typed(_: Any) -> Any:
    """The address of room for four floats on the caller's stack."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.DoubleType(), size=4)
        return builder.ptrtoint(room, cgutils.intp_t)

    return numba.intp(), generate


def _floats_at_typed(_: Any, address: Any) -> Any:
    """An address as a pointer to floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return numba.types.CPointer(numba.float64)(numba.intp), generate


_call_loop = intrinsic(_call_loop_typed)
_four_floats = intrinsic(_four_floats_typed)
_floats_at = intrinsic(_floats_at_typed)


@kernel
def _address(array: Floats) -> Any:
    return numba.intp(array.ctypes.data)


@kernel
def apply_real(ufunc: Ints, a: Floats, b: Floats, c: Floats, out: Floats) -> None:
    """Fill `out` with a ufunc, from the table of addresses, of as many operands as it takes."""
    _apply(ufunc, _address(a), _address(b), _address(c), _address(out), len(out))


@kernel
def apply_to_numbers(ufunc: Ints, a: float, b: float, c: float) -> float:
    """The same, for single numbers."""
    start = _four_floats()
    room = _floats_at(start)
    room[0], room[1], room[2] = a, b, c
    _apply(ufunc, start, start + _REAL, start + 2 * _REAL, start + 3 * _REAL, 1)
    return float(room[3])


@kernel
def _apply(ufunc: Ints, a: int, b: int, c: int, out: int, size: int) -> None:
    loop, data, arguments = ufunc[0], ufunc[1], ufunc[2]
    addresses = a, b if arguments > 1 else out, c if arguments > 2 else out, out
    _call_loop(loop, data, size, addresses, (_REAL, _REAL, _REAL, _REAL))


@kernel
def apply_complex(ufunc: Ints, a: Floats, b: Floats, c: Floats, out: Floats) -> None:
    """Work out f(a + ib), or f(a, b + ic). The values begin in `out` and fill the next register."""
    loop, data, has_order = ufunc[0], ufunc[1], ufunc[2] > 1
    real, imaginary = (b, c) if has_order else (a, b)
    start = _address(out)
    both = _floats_at(start)
    for i in range(len(out)):
        both[2 * i], both[2 * i + 1] = real[i], imaginary[i]
    first, step = (_address(a), _REAL) if has_order else (start, _COMPLEX)
    addresses = first, start, start, start
    _call_loop(loop, data, len(out), addresses, (step, _COMPLEX, _COMPLEX, _COMPLEX))


@kernel
def take_part(values: Floats, is_imaginary: bool, out: Floats) -> None:
    """Fill `out` with one part of the values that `apply_complex` left."""
    both = _floats_at(_address(values))
    for i in range(len(out)):
        out[i] = both[2 * i + int(is_imaginary)]
