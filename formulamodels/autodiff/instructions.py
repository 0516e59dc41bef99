"""The tape and its opcodes: what the compiler writes and the kernels run."""

from formulamodels.nonlinear.kernels.layout import Op, Tape

__all__ = ["Op", "Tape"]
