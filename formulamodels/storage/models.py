"""Store a nonlinear model by what it means, and not by how it was compiled."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from formulamodels.formula.tree import Call, Node, Number, rewrite
from formulamodels.nonlinear.arguments import layout_of
from formulamodels.nonlinear.function_model import FunctionModel
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.ode.model import OdeModel
from formulamodels.nonlinear.roles import Roles
from formulamodels.storage.records import record

_OPEN = (-math.inf, math.inf)


def _write(own_fields: tuple[str, ...], model: NonlinearModel) -> dict[str, Any]:
    ends = zip(model.layout.labels, map(tuple, model.bounds.T.tolist()), strict=True)
    return {
        "statements": model.roles,
        "frozen": model.frozen,
        "bounds": {label: pair for label, pair in ends if pair != _OPEN},
        "max_iter": model.settings.max_iter,
        "halving": model.settings.halving,
        **{name: getattr(model, name) for name in own_fields},
    }


def _read(
    kind: type[NonlinearModel],
    statements: Roles,
    frozen: Roles,
    bounds: dict[str, tuple[float, float]],
    max_iter: int,
    halving: bool,
    **own: Any,
) -> NonlinearModel:
    """Compile the statements again. The solver's order of the parameters follows from that."""
    held = {label: lower for label, (lower, upper) in bounds.items() if lower == upper}
    layout = layout_of(statements, own["levels"], held)
    limits = np.array([bounds.get(label, _OPEN) for label in layout.labels], float).T.copy()
    inputs: tuple[Node, ...] = ()
    if not statements.states:
        values = dict(_frozen_values(statements.right, frozen.right))
        inputs = tuple(rewrite(node, values.get) for node in statements.program.inputs)
    return kind(statements, frozen, inputs, layout, limits, Settings(max_iter, halving), **own)


def _frozen_values(node: Node, frozen: Node) -> Iterator[tuple[Node, Node]]:
    """The fixed parameters and column summaries in an expression, each with its value."""
    if isinstance(frozen, Number):
        yield node, frozen
    elif isinstance(node, Call) and isinstance(frozen, Call):
        for pair in zip(node.arguments, frozen.arguments, strict=True):
            yield from _frozen_values(*pair)


def _enter(name: str, kind: type[NonlinearModel], *own: str) -> None:
    write = functools.partial(_write, ("levels", "designs", "has_finer_rule", *own))
    record(name, kind, write, functools.partial(_read, kind), is_shared=True)


_enter("nonlinear model", NonlinearModel)
_enter("model with Python functions", FunctionModel, "functions", "apart", "is_known_pointwise")
_enter("differential equations", OdeModel, "timing")
