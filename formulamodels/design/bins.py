"""`cut()`: a factor whose levels are the intervals that a number falls in, as in R."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from formulamodels.data.expressions import finite, freeze
from formulamodels.data.factor import Column, Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.variables import Categorical
from formulamodels.errors import DataError
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.tree import Call, Node, Number

_INFINITE = {-np.inf: "-Inf", np.inf: " Inf"}  # as R writes them
_MARGIN = 0.001  # of the range: R moves the outer breaks out by this, to take in the end values
_LEAST_DIGITS, _MOST_DIGITS = 3, 12  # of the breaks in the labels, as in R


@dataclass(frozen=True)
class Binned(Categorical):
    """A factor whose one input counts the `breaks` that lie below a number.

    `names` are the labels of the intervals. Unless given, they are made from the breaks.
    """

    breaks: tuple[Node, ...] = ()
    right: bool = True
    include_lowest: bool = False
    names: tuple[str, ...] = ()

    def learn(self, table: ModelFrame) -> Categorical:
        """Freeze the breaks, which may depend on the range of the data, and find the levels."""
        ends = [float(value_of(freeze(node, table), {})) for node in self.breaks]
        if len(set(ends)) < len(ends):
            raise DataError(f"The breaks of `{self.label}` must all be different.")
        frozen = replace(
            self, breaks=tuple(map(Number, ends)), names=self.names or self._named(ends)
        )
        return Categorical.learn(frozen, table)

    def column(self, node: Node, table: ModelFrame) -> Column:
        """Each row's interval."""
        codes = finite(node, table).astype(np.int64) - 1
        outside = (codes < 0) | (codes >= len(self.names))
        if outside.any():
            raise DataError(
                f"`{self.label}` has no interval for {table.rows_where(outside)}. Widen the "
                "breaks, set include.lowest = TRUE, or leave the rows out."
            )
        return Factor(codes, self.names).without_unused()

    def _named(self, ends: list[float]) -> tuple[str, ...]:
        for digits in range(_LEAST_DIGITS, _MOST_DIGITS + 1):
            texts = [_INFINITE.get(end, f"{end + 0.0:.{digits}g}") for end in ends]
            if len(set(texts)) == len(texts):
                break
        closed = _closed_above(len(ends), self.right, self.include_lowest)
        return tuple(
            f"{'(' if closed[j] else '['}{texts[j]},{texts[j + 1]}{']' if closed[j + 1] else ')'}"
            for j in range(len(ends) - 1)
        )


def binned(
    label: str, x: Node, breaks: tuple[Node, ...], right: bool, include_lowest: bool
) -> Binned:
    """Cut an expression at breaks that are in rising order."""
    closed = _closed_above(len(breaks), right, include_lowest)
    passed = [Call(">" if c else ">=", (x, end)) for c, end in zip(closed, breaks, strict=True)]
    count = Call("+", tuple(passed), x.place)
    return Binned(label, (count,), breaks=breaks, right=right, include_lowest=include_lowest)


def equal_breaks(x: Node, count: int) -> tuple[Node, ...]:
    """The breaks of `count` intervals of equal width that cover the range of `x`."""
    low = Call("min", (x,))
    width = Call("+", (Call("max", (x,)), Call("-", (low,))))
    shares = [-_MARGIN, *(j / count for j in range(1, count)), 1 + _MARGIN]
    return tuple(Call("+", (low, Call("*", (Number(share), width)))) for share in shares)


def _closed_above(count: int, right: bool, include_lowest: bool) -> list[bool]:
    """For each break, whether a number equal to it belongs to the interval below."""
    closed = [right] * count
    if include_lowest:
        closed[0 if right else -1] = not right
    return closed
