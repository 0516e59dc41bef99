"""Finite differences. For a small table, NumPy would take longer over them than the model does."""

import math

import numba

from formulamodels.arrays import Floats
from formulamodels.jit import entry

_FLOAT = numba.float64


@entry((_FLOAT[:, ::1], _FLOAT[::1], _FLOAT[::1]))
def to_slopes(values: Floats, steps: Floats, changes: Floats) -> None:
    """Turn `values[j + 1]`, the model after `steps[j]`, into its slope from `values[0]`.

    `changes[j]` gets the largest change as a share of the largest value. It is infinite if the step
    has left the model's domain.
    """
    here, size = values[0], 0.0
    for value in here:
        size = max(size, abs(value) if math.isfinite(value) else 0.0)
    for j, step in enumerate(steps):
        there, largest, is_lost = values[j + 1], 0.0, False
        for i in range(len(here)):
            change = there[i] - here[i]
            largest = max(largest, abs(change) if math.isfinite(change) else 0.0)
            is_lost |= math.isfinite(here[i]) & (not math.isfinite(change))
            there[i] = change / step
        changes[j] = math.inf if is_lost else largest / max(size, largest, 1e-300)
