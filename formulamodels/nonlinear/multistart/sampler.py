"""The state of a batch of random start values while it is drawn, and the questions asked of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats, Ints
from formulamodels.formula.tree import Call, Node, Number
from formulamodels.nonlinear.sketch import summed, terms_of
from formulamodels.nonlinear.structure import Structure


class ScaleTarget(NamedTuple):
    """What a node should come to, for each candidate.

    `size` is its value at `rows[0]`, less its value at `rows[1]` where it is a `change`. Unless
    `signed`, only the magnitude matters. An additive constant makes the value at `rows[0]` `level`.
    """

    rows: Ints
    size: Floats
    change: Bools
    signed: Bools
    level: Floats | None = None

    def of(self, size: Floats) -> ScaleTarget:
        """The same target, for a part that must come to `size`."""
        return ScaleTarget(self.rows, size, self.change, self.signed)

    def measure(self, values: Floats) -> Floats:
        """What the target looks at: the value in its first row, or the change from its second."""
        changed = self.change & (values[0] != values[1]) & np.isfinite(values[1])
        return np.asarray(np.where(changed, values[0] - values[1], values[0]))


class StartSampler:
    """Begins with the `known` values. `shape` counts the candidates and the rows of `inputs`."""

    def __init__(
        self,
        structure: Structure,
        inputs: Mapping[str, Floats],
        known: Mapping[str, float],
        random: np.random.Generator,
        shape: tuple[int, int],
    ) -> None:
        self.structure, self.inputs, self.random = structure, inputs, random
        self.count, self.pool = shape[0], np.arange(shape[1])
        self.values: dict[str, Any] = dict(known)

    def any_rows(self) -> Ints:
        """Two different rows of the `pool` for each candidate."""
        size = len(self.pool)
        rows = (self.random.random((2, self.count)) * [[size], [size - 1]]).astype(np.int64)
        rows[1] += rows[0] + 1
        return self.pool.take(rows, mode="wrap")

    def coin(self, chance: float) -> Bools:
        """True with this chance."""
        return self.random.random(self.count) < chance

    def log_uniform(self, lowest: float, highest: float) -> Floats:
        """Magnitudes between two powers of ten."""
        return np.asarray(np.exp(np.log(10) * self.random.uniform(lowest, highest, self.count)))

    def signs(self, negative: float = 0.5) -> Floats:
        """1 or -1."""
        return np.where(self.coin(negative), -1.0, 1.0)

    def about_one(
        self, lowest: float = -1.0, highest: float = 1.0, change: float = 0.0
    ) -> ScaleTarget:
        """A target for a pure number, or with the chance `change` for such a change across rows."""
        size = self.signs() * self.log_uniform(lowest, highest)
        return ScaleTarget(self.any_rows(), size, self.coin(change), np.zeros(self.count, bool))

    def is_open(self, node: Node) -> bool:
        """Whether a node has a parameter with no value yet."""
        return not self.structure.parameters_in(node) <= self.values.keys()

    def is_free(self, node: Node) -> bool:
        """Whether its parameters can make a node any size, so that it needs a target."""
        if not isinstance(node, Call) or not self.is_open(node):
            return self.is_open(node)
        first, *others = node.arguments
        if (exponent := self.exponent_of(node)) is not None:
            constants = [t for t in terms_of(exponent) if not self.structure.varies(t)]
            return any(map(self.is_free, constants))
        match node.function:
            case "+" | "pmin" | "pmax":
                steady = not self.structure.varies(node)
                return (any if steady else all)(map(self.is_free, node.arguments))
            case "-" | "*" | "/":
                return any(map(self.is_free, node.arguments))
            case "ifelse":
                return any(map(self.is_free, others))
            case "^":
                return self.is_free(first)
        return False

    def exponent_of(self, node: Call) -> Node | None:
        """What e is raised to, if the node is an exponential."""
        match node:
            case Call("exp", (exponent,)):
                return exponent
            case Call("^", (Number(base), exponent)) if base > 0:
                rate = Number(float(np.log(base)))
                return summed([Call("*", (rate, term)) for term in terms_of(exponent)])
        return None

    def at(self, node: Node, rows: Ints) -> Floats:
        """Its values in these rows, which have a column for each candidate."""
        inputs = {name: self.inputs[name][rows] for name in self.structure.inputs_in(node)}
        return np.asarray(self.structure.value(node, self.values | inputs) + np.zeros(rows.shape))
