"""Compile the kernels to LLVM code when a wheel is built, so that its users need not."""

import sys
import tempfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    """Adds the LLVM code of each module that has entries to the wheel."""

    def initialize(self, version, build_data):
        """Compile, unless the install is editable: its source may change at any time."""
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        # The package's own __init__ would import pandas and the rest, which kernels do not need.
        folder = Path(self.root, "formulamodels")
        spec = spec_from_file_location("formulamodels", folder / "__init__.py")
        sys.modules["formulamodels"] = module_from_spec(spec)
        from formulamodels.native.compiler import compile_entries
        from formulamodels.native.loader import SHIPPED, bitcode_name

        for source in sorted(folder.glob("**/kernels/*.py")):
            if "\n@entry(" in source.read_text("utf-8"):
                module = ".".join(source.relative_to(self.root).with_suffix("").parts)
                file = Path(self.scratch.name, bitcode_name(module))
                file.write_bytes(compile_entries(module))
                build_data["force_include"][str(file)] = f"formulamodels/{SHIPPED}/{file.name}"

    def finalize(self, version, build_data, artifact_path):
        """Remove the scratch files."""
        self.scratch.cleanup()
