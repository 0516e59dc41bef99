"""The summary of a penalised fit. Here a penalty of None is ridge's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import listing
from formulamodels.linear.model import design_of
from formulamodels.penalised.penalties import Bridge, Penalty
from formulamodels.penalised.selection import PenalisedSolution
from formulamodels.problem import Estimate
from formulamodels.results.summary import Grid, Summary, aligned

MOST_SHOWN = 60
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


def describe(penalty: Penalty | None) -> tuple[str, str]:
    """The method's name, and what it minimises."""
    if penalty is None:
        return "Ridge regression", "RSS + lam * sum(b^2)"
    if isinstance(penalty, Bridge):
        return "Bridge regression", f"RSS/n + lam * sum(|b|^gamma), gamma = {penalty.gamma:g}"
    if penalty.alpha == 1:
        return "Lasso", "RSS/(2n) + lam * sum(|b|)"
    mixture = "alpha * sum(|b|) + (1 - alpha) * sum(b^2)/2"
    return "Elastic net", f"RSS/(2n) + lam * ({mixture}), alpha = {penalty.alpha:g}"


def summarise(
    formula: str,
    estimate: Estimate,
    solved: PenalisedSolution,
    penalty: Penalty | None,
    statistics: list[str],
    stderr: Floats | None,
) -> Summary:
    """Lay out the objective, lambda, the estimates and the statistics."""
    title, objective = describe(penalty)
    head = [f"{title}: {formula}", f"Minimises {objective}", *_scale_notes(estimate, solved)]
    foot = list(statistics)
    if stderr is not None:
        foot.append("Standard errors hold lam fixed, and leave out the bias from shrinking.")
    if penalty is not None and not penalty.convex:
        foot.append("With gamma below 1, this is a local minimum: there may be a lower one.")
    choice = "\n".join(_choice_notes(solved))
    table = _coefficients(estimate.model.names, solved.coef, stderr)
    return Summary(["\n".join(head), "", choice, "", "Coefficients:", *table, "", "\n".join(foot)])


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
        spread = "" if curve.std_error is None else f" (SE {curve.std_error[place]:.2g})"
        yield f"Estimated mean squared error of prediction: {curve.error[place]:.4g}{spread}"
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
