"""The summary of a fit by groups."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import lengths
from formulamodels.inference.distributions import t_p_value
from formulamodels.nonlinear.by_group.estimates import GroupEstimates
from formulamodels.nonlinear.by_group.groups import Groups, label_of_key
from formulamodels.results.summary import Grid, aligned, coefficient_grid

_MOST_LISTED = 24  # groups; more would not fit on a screen, and are described by their quartiles
_MOST_FAILURES = 5
_QUARTILES = {"Min": 0, "1Q": 0.25, "Median": 0.5, "3Q": 0.75, "Max": 1}


def summary_parts(groups: Groups, estimates: GroupEstimates) -> list[str | Grid]:
    """Each coefficient by group, as nlme shows an `nlsList`, and then how the fits ended."""
    fitted = np.flatnonzero(estimates.status != "failed")
    coef, stderr = estimates.points[fitted], lengths(estimates.cov_factors[fitted])
    parts: list[str | Grid] = []
    if len(fitted) > _MOST_LISTED:
        rows = [aligned(np.nanquantile(values, list(_QUARTILES.values()))) for values in coef.T]
        columns = dict(zip(_QUARTILES, zip(*rows, strict=True), strict=True))
        parts += ["\nEstimates across the groups:", Grid(estimates.names, dict(columns))]
    elif len(fitted):
        labels = [label_of_key(key) for key in groups.keys[fitted]]
        p_values = t_p_value(coef / stderr, estimates.df[fitted])
        letter = "z" if (estimates.df[fitted] == np.inf).any() else "t"
        for name, *own in zip(estimates.names, coef.T, stderr.T, p_values.T, strict=True):
            parts += [f"\n{name}:", coefficient_grid(labels, own[0], own[1], own[2], letter)]
    counts = zip(*np.unique(estimates.status, return_counts=True), strict=True)
    parts.append("\nGroups: " + ", ".join(f"{count:,} {status}" for status, count in counts))
    for group, reason in sorted(estimates.failures.items())[:_MOST_FAILURES]:
        parts.append(f"  {label_of_key(groups.key(group))}: {reason}")
    if len(estimates.failures) > _MOST_FAILURES:
        parts.append("  `failures` has the other reasons.")
    return parts
