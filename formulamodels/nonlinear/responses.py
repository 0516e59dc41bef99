"""Several responses, and complex ones, as one long response.

Each observed cell becomes a row, and hidden columns say which response it belongs to and whether it
is an imaginary part. The formula chooses its sides by those columns. So the solver, the multistart,
profiles and groups all see an ordinary problem with one real response.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Bools, Ints
from formulamodels.data.factor import Column, Factor, as_factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.formula.tree import Call, Name, Node, Text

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
        Call("ifelse", (Name(IMAGINARY), Call("Im", (side,)), Call("Re", (side,))), side.place)
        if response.is_complex
        else side
        for response, side in zip(responses, sides, strict=True)
    ]
    return by_response(responses, real)


def by_response(responses: Sequence[Response], nodes: Sequence[Node]) -> Node:
    """An expression that chooses, in each row, the node of the row's response."""
    whole = nodes[-1]
    for response, node in reversed(list(zip(responses[:-1], nodes, strict=False))):
        is_own = Call("==", (Name(RESPONSE), Text(response.label)))
        whole = Call("ifelse", (is_own, node, whole), node.place)
    return whole


def stack(responses: Sequence[Response], tables: Sequence[ModelFrame]) -> tuple[ModelFrame, Ints]:
    """Join the rows of each response, with those of a complex one twice.

    Also gives where each row stands among those of the `tables`, laid end to end. The rows are in
    the order of the data.
    """
    sizes = [len(table) for table in tables]
    codes = np.repeat(np.arange(len(tables)), sizes)
    positions = np.concatenate([table.positions for table in tables])
    rows = np.argsort(positions, kind="stable")
    rows = rows.repeat(np.array([1 + response.is_complex for response in responses])[codes[rows]])
    columns: dict[str, Column] = {}
    if len(tables) == 1:
        columns = {name: column[rows] for name, column in tables[0].columns.items()}
    else:
        for name in dict.fromkeys(name for table in tables for name in table.columns):
            needed = np.array([name in table.columns for table in tables])[codes[rows]]
            columns[name] = _filled(tables[0].source.column(name)[positions[rows]], needed)
    columns[RESPONSE] = Factor(codes[rows], tuple(response.label for response in responses))
    columns[IMAGINARY] = (np.diff(rows, prepend=-1) == 0).astype(float)
    return ModelFrame(tables[0].source, columns, positions[rows]), rows


def _filled(column: Column, needed: Bools) -> Column:
    """A column in which the rows that do not need it borrow a value, so that none is missing."""
    if not needed.all() and needed.any():
        is_usable = needed if isinstance(column, Factor) else needed | np.isfinite(column)
        column = column[np.where(is_usable, np.arange(len(needed)), needed.argmax())]
    return column.without_unused() if isinstance(column, Factor) else column


def own_rows(table: ModelFrame, place: int, imaginary: bool = False) -> Ints:
    """The stacked rows of one response, or of its imaginary part."""
    is_own = as_factor(table.columns[RESPONSE]).codes == place
    return np.flatnonzero(is_own & (np.asarray(table.columns[IMAGINARY]) == imaginary))
