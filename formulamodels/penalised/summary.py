"""The summary of a penalised fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import listing
from formulamodels.linear.model import design_of
from formulamodels.penalised.selection import PenalisedSolution
from formulamodels.problem import Estimate
from formulamodels.results.summary import Grid, Summary, aligned

MOST_SHOWN = 60  # coefficients: about a page
_RULES = {
    None: "as given",
    "loocv": "chosen by leave-one-out cross-validation",
    "gcv": "chosen by generalised cross-validation",
    "hkb": "chosen by the Hoerl-Kennard-Baldwin rule",
    "cv": "chosen by {}-fold cross-validation",
    "1se": "the largest within one standard error of the best in {}-fold cross-validation",
}
_EDGES = {
    "lower": "less shrinking may predict better still",
    "upper": "the penalised terms do not seem to help prediction",
}


def summarise(
    head: list[str],
    estimate: Estimate,
    solved: PenalisedSolution,
    stderr: Floats | None,
    foot: list[str],
) -> Summary:
    """Lay out lambda and the estimates, between the lines of the `head` and the `foot`."""
    top = "\n".join([*head, *_scale_notes(estimate, solved)])
    choice = "\n".join(_choice_notes(solved))
    table = _coefficients(estimate.model.names, solved.coef, stderr)
    return Summary([top, "", choice, "", "Coefficients:", *table, "", "\n".join(foot)])


def _scale_notes(estimate: Estimate, solved: PenalisedSolution) -> Iterator[str]:
    layout, design = solved.layout, design_of(estimate)
    if layout.standardize:
        yield "  with b on standardised columns; the estimates below are in the data's units"
    if estimate.errors.weights is not None:
        yield "  with the weights rescaled to mean 1"
    free = [design.names[j] for j in np.flatnonzero(~layout.penalised)]
    yield f"Not penalised: {listing(free)}" if free else "Every coefficient is penalised"


def _choice_notes(solved: PenalisedSolution) -> Iterator[str]:
    yield f"lam = {solved.lam:.4g}, {_RULES[solved.rule].format(solved.folds)}"
    if (curve := solved.curve) is not None:
        place = int(np.argmax(curve.lams == solved.lam))
        std_error = "" if curve.std_error is None else f" (SE {curve.std_error[place]:.2g})"
        yield f"Estimated mean squared error of prediction: {curve.error[place]:.4g}{std_error}"
        if edge := solved.at_edge:
            yield (
                f"The error is least at the {edge} edge of the range of lam "
                f"({curve.lams[-1]:.3g} to {curve.lams[0]:.3g}):\n  {_EDGES[edge]}."
            )


def _coefficients(names: Sequence[str], coef: Floats, stderr: Floats | None) -> list[str | Grid]:
    zero, other = np.flatnonzero(coef == 0).tolist(), np.flatnonzero(coef)
    shown = other[:MOST_SHOWN]
    columns: dict[str, Sequence[str]] = {"Estimate": aligned(coef[shown])}
    if stderr is not None:
        columns["Std. Error"] = aligned(stderr[shown])
    parts: list[str | Grid] = [Grid([names[j] for j in shown], columns)]
    if len(other) > len(shown):
        parts.append(f"... and {len(other) - len(shown)} more: see tidy()")
    if len(zero):
        parts.append(f"Zero ({len(zero)} of {len(coef)}): {listing(names[j] for j in zero)}")
    return parts
