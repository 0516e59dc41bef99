"""Write, in LLVM code, the function through which Python calls a kernel.

Numba's own wrapper needs Numba's runtime. This one needs only CPython's stable interface: it reads
arrays by the buffer protocol, checks their types, and releases the GIL around the call.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

_INT, _LONG, _SIZE, _DOUBLE = ir.IntType(32), ir.IntType(64), cgutils.intp_t, ir.DoubleType()
_POINTER, _VOID = cgutils.voidptr_t, ir.VoidType()
# CPython's Py_buffer, and the flags with which one is asked for.
_BUFFER = {
    "buf": _POINTER,
    "obj": _POINTER,
    "len": _SIZE,
    "itemsize": _SIZE,
    "readonly": _INT,
    "ndim": _INT,
    "format": _POINTER,
    "shape": _SIZE.as_pointer(),
    "strides": _SIZE.as_pointer(),
    "suboffsets": _POINTER,
    "internal": _POINTER,
}
_WRITABLE, _FORMAT = 0x1, 0x4
_LAYOUTS = {"A": 0x18, "C": 0x38, "F": 0x58}
# The first letters that the buffer protocol has for each kind of number.
_LETTERS = {types.Float: "df", types.Integer: "lqihbLQIHB", types.Boolean: "?", types.Complex: "Z"}


def wrapper_of(name: str, compiled: Any) -> str:
    """The LLVM code of `PyObject *name(PyObject *self, PyObject *arguments)` for a kernel.

    `self` is the class of the exception to raise: Numba gives the `PyExc_` symbols other values.
    """
    context = compiled.target_context
    module = context.create_module(name)
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER]), name)
    writer = _Writer(context, ir.IRBuilder(function.append_basic_block()), name)
    argument_types, result_type = compiled.signature.args, compiled.signature.return_type
    arguments = writer.items(function.args[1], argument_types)

    thread = writer.call("PyEval_SaveThread", _POINTER)
    kernel = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        writer.builder, kernel, result_type, argument_types, arguments
    )
    writer.call("PyEval_RestoreThread", _VOID, thread)
    writer.require(status.is_ok, "raised an exception")
    writer.builder.ret(writer.to_python(result, result_type))
    return str(module)


class _Writer:
    """Writes the instructions that take values from Python objects, and back."""

    def __init__(self, context: Any, builder: Any, name: str) -> None:
        self.context, self.builder, self.name = context, builder, name

    def call(self, function: str, result: Any, *arguments: Any) -> Any:
        """Call one of CPython's functions."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        declared = cgutils.get_or_insert_function(self.builder.module, signature, function)
        return self.builder.call(declared, arguments)

    def text(self, text: str) -> Any:
        return self.context.insert_const_string(self.builder.module, text)

    def require(self, condition: Any, fault: str) -> None:
        """Raise a Python exception unless the condition holds."""
        builder = self.builder
        with builder.if_then(builder.not_(condition), likely=False):
            message = self.text(f"the kernel `{self.name}` {fault}")
            self.call("PyErr_SetString", _VOID, builder.function.args[0], message)
            builder.ret(_POINTER(None))

    def require_equal(self, value: Any, expected: int, fault: str) -> None:
        is_equal = self.builder.icmp_signed("==", value, value.type(expected))
        self.require(is_equal, fault)

    def checked(self, value: Any) -> Any:
        """The result of a call, unless that call has raised an exception."""
        has_failed = cgutils.is_not_null(self.builder, self.call("PyErr_Occurred", _POINTER))
        with self.builder.if_then(has_failed, likely=False):
            self.builder.ret(_POINTER(None))
        return value

    def items(self, given: Any, kinds: Any) -> list[Any]:
        """The values in a tuple."""
        size = self.call("PyTuple_Size", _SIZE, given)
        self.require_equal(size, len(kinds), f"expects a tuple of {len(kinds)}: {kinds}")
        items = (self.call("PyTuple_GetItem", _POINTER, given, _SIZE(i)) for i in range(len(kinds)))
        return [self.from_python(item, kind) for item, kind in zip(items, kinds, strict=True)]

    def from_python(self, given: Any, kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(self.builder, kind, self.items(given, kind.types))
        if isinstance(kind, types.Array):
            return self.array(given, kind)
        if isinstance(kind, types.Boolean):
            truth = self.checked(self.call("PyObject_IsTrue", _INT, given))
            return cgutils.as_bool_bit(self.builder, truth)
        if kind == types.int64:
            return self.checked(self.call("PyLong_AsLongLong", _LONG, given))
        assert kind == types.float64, f"a kernel cannot take {kind}"
        return self.checked(self.call("PyFloat_AsDouble", _DOUBLE, given))

    def array(self, given: Any, kind: Any) -> Any:
        """An array on the object's own memory, which the caller's arguments keep alive."""
        builder, context, fault = self.builder, self.context, f"expects {kind}"
        letters = next((v for k, v in _LETTERS.items() if isinstance(kind.dtype, k)), "")
        flags = _LAYOUTS[kind.layout] | _WRITABLE * kind.mutable | _FORMAT * bool(letters)
        view = cgutils.alloca_once(builder, ir.LiteralStructType(_BUFFER.values()))
        self.checked(self.call("PyObject_GetBuffer", _INT, given, view, _INT(flags)))
        # NumPy keeps the shape, strides and format for as long as the array lives.
        buffer = dict(zip(_BUFFER, cgutils.unpack_tuple(builder, builder.load(view)), strict=True))
        self.call("PyBuffer_Release", _VOID, view)

        item = context.get_data_type(kind.dtype)
        self.require_equal(buffer["ndim"], kind.ndim, fault)
        self.require_equal(buffer["itemsize"], context.get_abi_sizeof(item), fault)
        if letters:
            first, is_known = builder.load(buffer["format"]), cgutils.false_bit
            for letter in letters.encode():
                is_letter = builder.icmp_unsigned("==", first, first.type(letter))
                is_known = builder.or_(is_known, is_letter)
            self.require(is_known, fault)

        shape, strides = (
            [builder.load(builder.gep(buffer[name], [_SIZE(i)])) for i in range(kind.ndim)]
            for name in ("shape", "strides")
        )
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(buffer["buf"], item.as_pointer())
        context.populate_array(
            array,
            data=data,
            shape=shape,
            strides=strides,
            itemsize=buffer["itemsize"],
            meminfo=None,
        )
        return array._getvalue()

    def to_python(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, types.Boolean):
            return self.call("PyBool_FromLong", _POINTER, self.builder.zext(value, _LONG))
        if isinstance(kind, types.Integer):
            whole = self.context.cast(self.builder, value, kind, types.int64)
            return self.call("PyLong_FromLongLong", _POINTER, whole)
        if kind == types.float64:
            return self.call("PyFloat_FromDouble", _POINTER, value)
        assert kind == types.none, f"a kernel cannot return {kind}"
        return self.call("Py_BuildValue", _POINTER, self.text(""))
