"""The result of a nonlinear fit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models.family import Family, with_trials
from formulamodels.errors import FitError, listing, warn
from formulamodels.formula.system import outline, own_functions
from formulamodels.formula.tree import Node, names_in
from formulamodels.inference.distributions import critical_t
from formulamodels.nonlinear.arguments import by_name, constants_of
from formulamodels.nonlinear.equations import statements_of
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.alternatives import Alternatives
from formulamodels.nonlinear.multistart.best_fit import Outcome, alternatives_to
from formulamodels.nonlinear.partitioned import Passes
from formulamodels.nonlinear.profile import Derived, Profiler
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.nonlinear.roles import base_name
from formulamodels.nonlinear.submodels import owner_of
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.summary import Summary
from formulamodels.rows import PartitionedRows

_EXACT = 1e-13  # a fit whose error SD is below this share of the response has only rounding error


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(LeastSquaresFit):
    """A nonlinear least-squares fit, as `fm.nls` returns it."""

    _outcome: Outcome

    @property
    def _title(self) -> str:
        return "Nonlinear fit"

    @property
    def _model(self) -> NonlinearModel:
        assert isinstance(self._estimate.model, NonlinearModel)
        return self._estimate.model

    @property
    def fixed(self) -> dict[str, Any]:
        """The values that were held with `fixed=`. They are not among the coefficients."""
        return dict(by_name("fixed", self._spec.options["fixed"]))

    @property
    def iterations(self) -> int:
        """The steps that the last iteration from a start took."""
        return int(self._outcome.result.progress["iterations"])

    @property
    def alternatives(self) -> pd.DataFrame:
        """Other optima that fit about as well: a row for each, with the coefficients and `rss`.

        It is empty if none was found. A fit that needed no search makes one now, unless it has
        `search=False`.

        Examples
        --------
        >>> data = {"x": [0.5, 1, 2, 3, 4, 8], "y": [0.6, 2, 5.1, 6.9, 8, 9.4]}
        >>> fm.nls("y ~ V*x^2/(K^2 + x^2)", data).alternatives.round(2)
              V     K   rss
        0  9.96 -1.98  0.01
        """
        return self._alternatives.table(self._model.names)

    @functools.cached_property
    @quiet
    def _alternatives(self) -> Alternatives:
        found, problem = self._outcome.alternatives, self._rows.held
        if (
            not found.were_sought
            and problem is not None
            and self._spec.options["search"] is not False
        ):
            return alternatives_to(problem, self._model, self._estimates)
        return found

    def summary(self) -> Summary:
        """The estimates and statistics in R's layout: text when printed, HTML in a notebook.

        Examples
        --------
        >>> fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD")).summary()
        Formula: demand ~ a*(1 - exp(-k*Time))
        ...
          Estimate Std. Error t value Pr(>|t|)
        a  19.1426     2.4959   7.670  0.00155 **
        k   0.5311     0.2031   2.615  0.05910 .
        ...
        """
        formula = f" {self.formula.strip()}"
        if "\n" in formula:
            lines = (f"\n    {line.strip()}" for line in formula.splitlines() if line.strip())
            formula = "".join(lines) + "\n"
        return Summary(
            [
                f"Formula:{formula}\n{self._roles_note()}\n\nParameters:",
                *self._coefficient_parts(),
                "\n".join(["", *self._error_notes(), "", *self._estimate_notes()]),
            ]
        )

    def equation(self) -> Any:
        """The fitted model as a SymPy equation, or a list of them if it has several statements.

        Examples
        --------
        >>> fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        >>> round(fit.equation().rhs.subs("Time", 2), 3)
        12.525
        """
        equations = self._model.equations(self._estimates)
        return equations[0] if len(equations) == 1 else equations

    def _summands(self, table: ModelFrame) -> dict[str, Floats]:
        return self._model.summands(self._estimates, table)

    @property
    def _constants(self) -> dict[str, Node]:
        model = self._model
        levels = zip(model.layout.labels, model.bounds[0].tolist(), strict=True)
        held = constants_of(self.fixed | {n: v for n, v in levels if n not in model.names})
        # A named part of parameters alone, such as a half-life, can be derived by its name.
        parts = {
            name: part
            for name, part in model.frozen.parts.items()
            if name.isidentifier() and names_in(part).keys() <= {*model.names} - {name}
        }
        return {**parts, **held}

    def _profiler(self, required: bool) -> Profiler | None:
        """What follows the sum of squares, if that is what the fit's intervals rest on."""
        has_estimated_weights = self._errors.is_estimated and self._errors.is_normal
        if self._has_sandwich or self._outcome.error or has_estimated_weights:
            if required:
                raise FitError(
                    "A profile needs a plain least-squares optimum, with no estimated weights or "
                    "sandwich covariance. Use the default method, or the bootstrap."
                )
            return None
        best = self._outcome.result
        if not self._vcov.scale > _EXACT * best.progress["response_norm"]:
            return None
        return Profiler(self._objective(), best, self._vcov.scale)

    def _profile_table(self, level: float) -> pd.DataFrame:
        """Points along each profile, as far as `level`: `term value tau`, and the coefficients."""
        if (profiler := self._profiler(required=True)) is None:
            raise FitError("The fit is exact, so its profiles would show only rounding error.")
        names, places = self._model.names, self._model.layout.places
        tau = float(critical_t(level, self._vcov.df))
        rows = [
            (name, point.value, point.tau, *point.point[places])
            for name, place in zip(names, places.tolist(), strict=True)
            for point in profiler.table(place, tau)
        ]
        return pd.DataFrame(rows, columns=["term", "value", "tau", *names])

    def _derived_profile(self, function: Derived, level: float) -> Floats | None:
        """The profile interval of a function of the coefficients, or None if it is Wald's."""
        model, places = self._model, self._model.layout.places

        def at_point(point: Floats) -> tuple[float, Floats]:
            value, by_coefficient = function(point[places])
            gradient = np.zeros(len(point))
            gradient[places] = by_coefficient
            return value, gradient

        profiler = self._profiler(required=True)
        if profiler is None or (derived := profiler.of_derived(at_point)) is None:
            return None
        tau = float(critical_t(level, self._vcov.df))
        ends, gaps, _ = derived.intervals([len(model.layout.labels)], tau)
        _warn_of_gaps(["the derived value"], gaps)
        return np.asarray(ends[0])

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        if (profiler := self._profiler(required)) is None:
            return None
        model, places = self._model, self._model.layout.places.tolist()
        ends, gaps, better = profiler.intervals(places, float(critical_t(level, self._vcov.df)))
        _warn_of_gaps(model.names, gaps)
        if better is not None:
            start = dict(zip(model.names, better.point[places].tolist(), strict=True))
            warn(
                f"Profiling found a better fit, with a residual sum of squares of {better.rss:.6g} "
                f"against {self.rss:.6g}, so these intervals do not hold. Refit with start={start}."
            )
        return ends

    def _objective(self) -> Residuals:
        if isinstance(self._rows, PartitionedRows):
            return Passes(self._rows, self._model).objective(self._outcome.result)
        return self._model.objective(self._problem)

    def _roles_note(self) -> str:
        roles = self._model.roles
        fixed = listing(f"{name} = {value}" for name, value in self.fixed.items())
        lefts = names_in(*(response.left for response in self._model.frozen.responses))
        columns = listing(dict.fromkeys([*lefts, *self._model.columns_read]), 20)
        parameters = listing(roles.parameters, 20)
        return f"Read as columns: {columns}; as parameters: {parameters}" + (
            f"; fixed: {fixed}" if fixed else ""
        )

    def _estimate_notes(self) -> list[str]:
        model, outcome, notes = self._model, self._outcome, []
        lower, upper = model.bounds[:, model.layout.places]
        lost = np.isnan(self._solution.cov_factor).any(axis=1)
        for j in np.flatnonzero(lost):
            side = {lower[j]: "lower", upper[j]: "upper"}.get(self._estimates[j])
            reason = f"is at its {side} bound" if side else "has no derivative there"
            notes.append(f"{model.names[j]} {reason}, so it has no standard error.")
        if outcome.searched or outcome.alternatives.were_sought:
            notes += self._alternatives.notes(model.names)
        if outcome.error is not None:
            return [*notes, f"NOT CONVERGED. {outcome.error}"]
        if outcome.searched:
            return [*notes, "Converged, from start values found by search"]
        return [*notes, f"Number of iterations to convergence: {self.iterations}"]

    def _options_for(self, formula: str) -> dict[str, Any]:
        """Forget what was said of parameters that the new formula does not have."""
        options = dict(self._spec.options)
        if formula != self.formula:
            functions = options["functions"]
            if isinstance(self._errors, Family):  # which defines `cbind`
                functions = with_trials(formula, self._errors, options)["functions"]
            names = outline(statements_of(formula), own_functions(functions)).names
            submodels = options["submodels"] or {}
            for argument in ("start", "bounds", "fixed", "submodels"):
                options[argument] = {
                    name: value
                    for name, value in by_name(argument, options[argument]).items()
                    if (owner_of(name, submodels) or base_name(name)) in names
                }
            options["parameters"] = [name for name in options["parameters"] or () if name in names]
        return options


def _warn_of_gaps(names: Sequence[str], gaps: Floats) -> None:
    """Say which values are left out of the intervals that go on through infinity."""
    for j in np.flatnonzero(~np.isnan(gaps[:, 0])).tolist():
        warn(
            f"The data do not fix the sign of {names[j]}: very large values of either sign fit. "
            f"Only those from {gaps[j, 0]:.4g} to {gaps[j, 1]:.4g} are ruled out."
        )
