"""Reduce each group's rows to a small R factor, so that the likelihood never touches a row.

This is the decomposition of Pinheiro and Bates (2000), "Mixed-Effects Models in S and S-PLUS",
section 2.2. They take the groups one by one. Here a stack of small matrices has the groups on its
last axis, so that each step of a factorisation is one NumPy call for all of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.linalg.qr import qr_update


@dataclass(frozen=True, eq=False)
class Groups:
    """Consecutive runs of rows: where each one starts, and how many rows it has."""

    starts: Ints
    sizes: Ints

    @classmethod
    def of_sizes(cls, sizes: Ints) -> Groups:
        """The runs that have these numbers of rows."""
        return cls(sizes.cumsum() - sizes, sizes)

    @property
    def count(self) -> int:
        """How many groups there are."""
        return len(self.sizes)

    def sums(self, by_row: Floats) -> Floats:
        """Add up the last axis within each group."""
        return np.add.reduceat(by_row, self.starts, axis=-1)

    def by_row(self, by_group: Floats) -> Floats:
        """Repeat each group's entry on the last axis, once for each of its rows."""
        return by_group.repeat(self.sizes, axis=-1)

    def times(self, columns: Floats, by_group: Floats) -> Floats:
        """Each row of `columns` (k, rows) times its group's vector in `by_group` (k, groups)."""
        product: Floats = np.einsum("kn,kn->n", columns, self.by_row(by_group))
        return product


class GroupFactors(NamedTuple):
    """The R factors of [Z X y], for q random and p fixed effects.

    `between` (q, q + p + 1, groups) has the first q rows of each group's factor. No random effect
    reaches the other rows, so those of all groups are merged into the triangle `within`.
    """

    between: Floats
    within: Floats


def reduce_groups(columns: Floats, groups: Groups, q: int) -> GroupFactors:
    """Factor [Z X y], given as (q + p + 1, rows), by modified Gram-Schmidt within each group.

    A group may have fewer rows than effects. Each step splits the cross-product exactly, whatever
    the rank, so no tolerance is needed.
    """
    between = np.zeros((q, len(columns), groups.count))
    rest = columns.copy()
    for j, pivot in enumerate(rest[:q]):
        between[j, j] = np.sqrt(groups.sums(pivot * pivot))
        pivot /= groups.by_row(np.where(between[j, j] > 0, between[j, j], np.inf))
        # One column at a time, so that the temporary arrays stay in the processor's cache.
        for k, column in enumerate(rest[j + 1 :], j + 1):
            between[j, k] = groups.sums(column * pivot)
            column -= groups.by_row(between[j, k]) * pivot
    return GroupFactors(between, qr_update([rest[q:].T], len(rest) - q))


def solve_shifted(factors: Floats, *right: Floats) -> tuple[Floats, Floats]:
    """For each group's A in `factors`, L⁻¹ times the matrices `right`, where LL' = I + AA'.

    Also returns the diagonal of each L.
    """
    q = len(factors)
    rows = np.concatenate([np.einsum("ikg,jkg->ijg", factors, factors), *right], axis=1)
    diagonal = np.empty((q, factors.shape[-1]))
    for j in range(q):
        rows[j] /= np.sqrt(rows[j, j] + 1, out=diagonal[j])
        if j + 1 < q:
            rows[j + 1 :] -= rows[j, j + 1 : q, None] * rows[j]
    return rows[:, q:], diagonal
