"""Load a module's kernels: from saved machine code, else from shipped LLVM code, else by Numba."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib
import json
import os
import pkgutil
import re
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

SHIPPED = "native/shipped"  # the wheel's folder of LLVM code, within the package
_IMPORT = re.compile(rb"^ *from (formulamodels[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_ONE_AT_A_TIME = threading.Lock()  # LLVM's bindings are not made for threads
_METH_VARARGS = 1
_DIGEST_SIZE = 32


class _MachineCode(NamedTuple):
    """An object file, with the `entries` that it defines and the `symbols` that it needs."""

    entries: list[str]
    symbols: list[str]
    code: bytes


class _MethodDef(ctypes.Structure):
    """CPython's PyMethodDef, which describes a built-in function."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def load_kernels(module: str) -> Any:
    """The functions that `module` marks with `@entry`, compiled, as attributes."""
    with _ONE_AT_A_TIME:
        return _load(module)


@functools.cache  # of two threads that ask at once, the second finds the first one's result
def _load(module: str) -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(
        processor, features, opt=3, jit=True
    )
    shipped = bitcode_name(module)
    saved = f"{module}-{_digest(f'{shipped} {processor} {features}'.encode()).hex()[:24]}.o"
    if (machine_code := _read(saved)) is None:
        machine_code = _assemble(llvm.parse_bitcode(_bitcode(module, shipped)), machine)
        _write(saved, machine_code)
    return _link(machine_code, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))


def bitcode_name(module: str) -> str:
    """The file of a module's LLVM code. Its name says what it was made from, and for."""
    import llvmlite
    from llvmlite import binding as llvm

    sources = _sources([module, "formulamodels.native.compiler"])
    key = [*sources, llvmlite.__version__.encode(), llvm.get_process_triple().encode()]
    return f"{module}-{_digest(b''.join(key)).hex()[:24]}.bc"


def _sources(modules: list[str]) -> list[bytes]:
    """The source of some modules, and of all in this package that they import in turn."""
    found: dict[str, bytes] = {}
    while modules:
        if (module := modules.pop()) in found:
            continue
        top, *path = module.split(".")
        found[module] = _package_data(top, "/".join(path) + ".py") or b""
        for package, names in _IMPORT.findall(found[module]):
            modules.append(package.decode())
            if package.endswith(b"kernels"):  # a folder, from which whole modules are imported
                modules += [f"{package.decode()}.{n}" for n in re.findall(r"\w+", names.decode())]
    return [found[module] for module in sorted(found)]


def _package_data(package: str, path: str) -> bytes | None:
    """A file of an installed package, even one in a zip archive."""
    try:
        return pkgutil.get_data(package, path)
    except OSError:
        return None


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=_DIGEST_SIZE).digest()


def _bitcode(module: str, shipped: str) -> bytes:
    if (bitcode := _package_data("formulamodels", f"{SHIPPED}/{shipped}")) is not None:
        return bitcode
    from formulamodels.native.compiler import compile_entries

    _announce()
    return compile_entries(module)


@functools.cache
def _announce() -> None:
    if sys.stderr is not None:
        print("formulamodels: compiling its solver, once only (some seconds)...", file=sys.stderr)


def _assemble(module: Any, machine: Any) -> _MachineCode:
    from llvmlite.binding import Linkage

    symbols = [*module.functions, *module.global_variables]
    entries = [s.name for s in symbols if not s.is_declaration and s.linkage == Linkage.external]
    needed = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]
    return _MachineCode(entries, needed, machine.emit_object(module))


def _folders() -> list[Path]:
    """Where machine code may be saved. All are read, and the first that can be is written."""
    own = os.environ.get("NUMBA_CACHE_DIR")
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    beside = Path(__file__).parent / "__pycache__"
    return [*([Path(own)] if own else []), beside, users / "formulamodels"]


def _read(name: str) -> _MachineCode | None:
    """Saved machine code. A file that is damaged or cut short counts as absent."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            digest, content = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if digest == _digest(content):
                header, _, code = content.partition(b"\n")
                entries, symbols = json.loads(header)
                return _MachineCode(entries, symbols, code)
    return None


def _write(name: str, machine_code: _MachineCode) -> None:
    content = json.dumps(machine_code[:2]).encode() + b"\n" + machine_code.code
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                Path(scratch, name).write_bytes(_digest(content) + content)
                os.replace(Path(scratch, name), folder / name)
            return


def _link(machine_code: _MachineCode, engine: Any) -> SimpleNamespace:
    """Load the code into this process, and make a built-in function of each entry."""
    from llvmlite import binding as llvm

    if not all(map(llvm.address_of_symbol, machine_code.symbols)):
        # Where the C library lacks a function, as on Windows, Numba's runtime supplies it.
        importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code.code))
    engine.finalize_object()
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    definitions = {
        name: _MethodDef(name.encode(), engine.get_function_address(name), _METH_VARARGS)
        for name in machine_code.entries
    }
    functions = {
        name: new_function(ctypes.byref(d), TypeError, None) for name, d in definitions.items()
    }
    return SimpleNamespace(**functions, _kept_alive=(engine, definitions))
