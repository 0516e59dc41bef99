"""Have Numba compile a module's entries to LLVM code that stands alone."""

from __future__ import annotations

import importlib
from typing import Any

import numba
from llvmlite import binding as llvm

from formulamodels.jit import ENTRY_SIGNATURE, OPTIONS
from formulamodels.native.wrapper import wrapper_of


def compile_entries(module: str) -> bytes:
    """LLVM bitcode whose only public functions are the module's entries, as Python calls them."""
    members = vars(importlib.import_module(module)).items()
    entries = {
        name: function
        for name, function in members
        if hasattr(function, ENTRY_SIGNATURE) and function.__module__ == module
    }
    linked, *others = [part for entry in entries.items() for part in _parts(*entry)]
    for part in others:
        linked.link_in(part)
    for symbol in [*linked.functions, *linked.global_variables]:
        if not symbol.is_declaration and symbol.name not in entries:
            symbol.linkage = "internal"
    _drop_unused(linked)
    return bytes(linked.as_bitcode())


def _parts(name: str, function: Any) -> list[Any]:
    """An entry's wrapper, and its own code with that of all the kernels that it calls."""
    dispatcher = numba.njit(getattr(function, ENTRY_SIGNATURE), **OPTIONS)(function)
    (compiled,) = dispatcher.overloads.values()
    assert not compiled.library.has_dynamic_globals, f"`{name}` holds an address of this process"
    texts = [wrapper_of(name, compiled), compiled.library.get_llvm_str()]
    return [llvm.parse_assembly(text) for text in texts]


def _drop_unused(module: Any) -> None:
    machine = llvm.Target.from_default_triple().create_target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, builder)
