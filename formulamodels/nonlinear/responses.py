"""Several responses, and complex ones, as one long response.

Each observed cell becomes a row, and hidden columns say which response it belongs to and whether it
is an imaginary part. The formula chooses its sides by those columns. So the solver, the multistart,
profiles and groups all see an ordinary problem with one real response.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.data.factor import as_factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.formula.tree import Call, Name, Node, Number, Text

RESPONSE, IMAGINARY = ".response", ".imaginary"  # the hidden columns
MAX_RESPONSES = 32  # each adds a level to the syntax tree


@dataclass(frozen=True, eq=False)
class Response:
    """One statement `left ~ right`. `label` is the left side as written.

    `variables` are the columns that the right side needs, and `columns` those of both sides.
    `terms` are the labels of the terms of the right side's sum, among the formula's parts.
    """

    label: str
    left: Node | None
    right: Node
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    terms: tuple[str, ...] = ()
    is_complex: bool = False


def is_stacked(responses: Sequence[Response]) -> bool:
    """Whether a row of the data gives more than one residual."""
    return len(responses) > 1 or responses[0].is_complex


def stacked_side(responses: Sequence[Response], sides: Sequence[Node]) -> Node:
    """One real expression, which in each row is that of the row's own response."""
    real = [
        Call("ifelse", (Name(IMAGINARY), part_of(side, "Im"), part_of(side, "Re")), side.place)
        if response.is_complex
        else side
        for response, side in zip(responses, sides, strict=True)
    ]
    return by_response(responses, real)


def part_of(side: Node, part: str) -> Node:
    """The part "Re" or "Im" of a complex side."""
    match side:  # two columns need not be joined, only to be parted again
        case Call("+", (Name() as re, Call("*", (Call("1i", (Number(1),)), Name() as im)))):
            return re if part == "Re" else im
    return Call(part, (side,))


def by_response(responses: Sequence[Response], nodes: Sequence[Node]) -> Node:
    """An expression that chooses, in each row, the node of the row's response."""
    whole = nodes[-1]
    for response, node in reversed(list(zip(responses[:-1], nodes, strict=False))):
        is_own = Call("==", (Name(RESPONSE), Text(response.label)))
        whole = Call("ifelse", (is_own, node, whole), node.place)
    return whole


def own_rows(table: ModelFrame, place: int, imaginary: bool = False) -> Ints:
    """The stacked rows of one response, or of its imaginary part."""
    is_own = as_factor(table.columns[RESPONSE]).codes == place
    return np.flatnonzero(is_own & (np.asarray(table.columns[IMAGINARY]) == imaginary))
