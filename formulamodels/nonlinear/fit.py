"""The result of a nonlinear fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.errors import FitError, listing, warn
from formulamodels.formula.system import outline, own_functions
from formulamodels.formula.tree import Number, names_in
from formulamodels.inference.distributions import critical_t
from formulamodels.inference.influence import SANDWICHES
from formulamodels.nonlinear.arguments import by_name, constants_of
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.multistart.best_fit import Outcome
from formulamodels.nonlinear.partitioned import Passes
from formulamodels.nonlinear.profile import Profiler
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.nonlinear.roles import base_name
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.summary import Summary
from formulamodels.rows import PartitionedRows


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
        """The steps that the last descent took."""
        return int(self._outcome.result.progress["iterations"])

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
        return Summary(
            [
                f"Formula: {self.formula}\n{self._roles_note()}\n\nParameters:",
                *self._coefficient_parts(),
                "\n".join(["", *self._error_notes(), "", *self._estimate_notes()]),
            ]
        )

    @property
    def _constants(self) -> dict[str, Number]:
        model = self._model
        levels = zip(model.layout.labels, model.bounds[0].tolist(), strict=True)
        return constants_of(self.fixed | {n: v for n, v in levels if n not in model.names})

    def _profile_interval(self, level: float, required: bool) -> Floats | None:
        if self._vcov_kind in SANDWICHES or self._outcome.error or self._errors.is_estimated:
            if required:
                raise FitError("A profile needs a plain least-squares optimum. Use method='wald'.")
            return None
        model, best = self._model, self._outcome.result
        if not self._vcov.scale > 1e-13 * best.progress["response_norm"]:
            return None  # an exact fit: its profile is rounding error
        objective, places = self._objective(), model.layout.places.tolist()
        reach = critical_t(level, self._vcov.df)
        ends, gaps, better = Profiler(objective, best, self._vcov.scale).intervals(places, reach)
        for j in np.flatnonzero(~np.isnan(gaps[:, 0])):
            warn(
                f"The data do not fix the sign of {model.names[j]}: very large values of either "
                f"sign fit. Only those from {gaps[j, 0]:.4g} to {gaps[j, 1]:.4g} are ruled out."
            )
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
        columns = listing(dict.fromkeys([*names_in(self._estimate.left), *roles.variables]), 20)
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
        if outcome.alternative is not None:
            pairs = zip(model.names, outcome.alternative[model.layout.places], strict=True)
            values = listing((f"{name} = {value:.4g}" for name, value in pairs), 12)
            notes.append(f"A tied solution fits equally well: {values}. `start` chooses.")
        if outcome.error is not None:
            return [*notes, f"NOT CONVERGED. {outcome.error}"]
        if outcome.searched:
            return [*notes, "Converged, from start values found by search"]
        return [*notes, f"Number of iterations to convergence: {self.iterations}"]

    def _options_for(self, formula: str) -> dict[str, Any]:
        """Forget what was said of parameters that the new formula does not have."""
        options = dict(self._spec.options)
        if formula != self.formula:
            names = outline(formula, own_functions(options["functions"])).names
            for argument in ("start", "bounds", "fixed"):
                entries = by_name(argument, options[argument]).items()
                options[argument] = {name: v for name, v in entries if base_name(name) in names}
            options["parameters"] = [name for name in options["parameters"] or () if name in names]
        return options
