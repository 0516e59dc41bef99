"""The result of one nonlinear model fitted to many groups.

Each member is that of a single fit, for each group in turn. Where the groups share one model, the
common ones are worked out for all groups at once, which gives the same numbers.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulamodels.arrays import Floats, Ints, lengths, quiet
from formulamodels.data.factor import as_numbers
from formulamodels.data.partitions import is_dask, map_partitions
from formulamodels.data.reader import with_row_options
from formulamodels.data.sample import row_values
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import listing
from formulamodels.formula.tree import Name
from formulamodels.inference import derived
from formulamodels.inference.distributions import critical_t
from formulamodels.inference.effective_dose import checked_percents
from formulamodels.inference.expressions import Estimates
from formulamodels.inference.influence import augmented, influence_of
from formulamodels.nonlinear.arguments import by_name, constants_of
from formulamodels.nonlinear.by_group.groups import rows_by_group
from formulamodels.nonlinear.by_group.mapping import FitsByKey
from formulamodels.nonlinear.by_group.readings import read_readings
from formulamodels.nonlinear.by_group.summary import summary_parts
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.results import serialisation
from formulamodels.results.foreign_names import ForeignNames
from formulamodels.results.spec import with_arrays
from formulamodels.results.statistics import tidy_columns
from formulamodels.results.summary import LITERAL, Summary
from formulamodels.rows import Extent

_ADDED = [".fitted", ".resid", ".std_resid", ".hat", ".cooksd"]


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(FitsByKey, ForeignNames):
    """A mapping from each group that was fitted to its fit, as `fm.nls_by` returns it.

    Its tables have rows for all groups, with NaN for those in `failures`.

    Examples
    --------
    >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
    >>> fits["treated"].nobs
    12
    """

    def __repr__(self) -> str:
        return f"{self._title}\n{self.coef}"

    def _repr_html_(self) -> str:
        table = self.coef.to_html(max_rows=30, classes=LITERAL)
        return Summary([self._title])._repr_html_() + table

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the columns and rows that the fits used."""
        groups, problem = self._groups, self._estimates.problem
        names, rows = list(groups.by), np.flatnonzero(groups.codes >= 0)
        if problem is not None:
            names, rows = [*names, *problem.table.columns], problem.table.positions
        used = replace(groups, source=groups.source.restricted(names, rows))
        return type(self), (used, self._estimates)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._groups.call.formula

    @property
    def failures(self) -> dict[Hashable, str]:
        """For each group that has no fit, the reason."""
        failed = sorted(self._estimates.failures)
        reasons = map(self._estimates.failures.__getitem__, failed)
        return dict(zip(self._groups.keys[failed], reasons, strict=True))

    @property
    def best_points(self) -> pd.DataFrame:
        """For each group in `failures`, the point that fitted best, which is not an estimate."""
        return self._wide(self._estimates.points).iloc[sorted(self._estimates.failures)]

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, with a row for each group."""
        return self._wide(self._estimates.coef)

    @property
    def stderr(self) -> pd.DataFrame:
        """The standard errors, with a row for each group."""
        return self._wide(lengths(self._estimates.cov_factors))

    @property
    @quiet
    def fitted(self) -> Any:
        """The model's value for each input row, by its own group's fit; NaN where there is none."""
        if (problem := self._estimates.problem) is None:
            return self._by_row(lambda fit, _: fit.fitted)
        return problem.table.spread(self._evaluated()[:, 0], "fitted")

    @property
    @quiet
    def residuals(self) -> Any:
        """The response less `fitted`, not weighted."""
        if (problem := self._estimates.problem) is None:
            return self._by_row(lambda fit, _: fit.residuals)
        return problem.table.spread(problem.response - self._evaluated()[:, 0], "residuals")

    @quiet
    def summary(self) -> Summary:
        """Each coefficient by group, or its quartiles for many groups, and how the fits ended."""
        return Summary([self._title, *summary_parts(self._groups, self._estimates)])

    @quiet
    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """A row for each group and coefficient: `term estimate std_error statistic p_value`.

        A `level` adds the `lower` and `upper` of `confint`.
        """
        own = self._estimates
        table = self._long(own.names, tidy_columns(own.coef, lengths(own.cov_factors), own.df))
        return table if level is None else table.join(self.confint(level)[["lower", "upper"]])

    def glance(self) -> pd.DataFrame:
        """A row of statistics for each group, and its `status`: converged, at a bound or failed."""
        name = "fit_status" if "status" in self._groups.by else "status"
        columns = self._estimates.statistics | {name: self._estimates.status}
        return pd.concat([self._groups.keys.to_frame(index=False), pd.DataFrame(columns)], axis=1)

    @quiet
    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals, as a fit's `confint` gives them: `term lower upper`.

        For thousands of groups `method="wald"` is far quicker than the default profiles.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.confint().query("term == 'K'").round(3)
               state term  lower  upper
        1    treated    K  0.047  0.086
        3  untreated    K  0.031  0.070
        """
        own = self._estimates
        if method == "wald":
            reach = critical_t(level, own.df) * lengths(own.cov_factors)
            return self._long(own.names, {"lower": own.coef - reach, "upper": own.coef + reach})
        return self._by_term(lambda fit, _: fit.confint(level, method), own.names)

    @quiet
    def derive(
        self, /, *expressions: str, level: float = 0.95, method: str = "delta", **named: str
    ) -> pd.DataFrame:
        """Functions of each group's coefficients: `term estimate std_error lower upper`.

        The arguments are those of a fit's `derive`. A column that is constant in each group may
        be used too.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.derive("Vm/K").round()
               state  term  estimate  std_error   lower   upper
        0    treated  Vm/K    3317.0      352.0  2532.0  4102.0
        1  untreated  Vm/K    3360.0      451.0  2340.0  4379.0
        """
        groups, options = self._groups, self._groups.call.options
        columns = groups.constants(groups.columns_in([*expressions, *named.values()]))
        if self._estimates.problem is not None and method == "delta":
            own, constants = self._estimates, constants_of(by_name("fixed", options["fixed"]))
            known = (own.names, own.coef, own.cov_factors, constants, options["functions"])
            estimates = Estimates(*known, columns=columns)
            return self._delta_method(derived.quantities(expressions, named, estimates), level)

        def of_group(fit: NonlinearFit, group: int) -> pd.DataFrame:
            constants = {name: values[group] for name, values in columns.items()}
            estimates = replace(fit._named_estimates(), columns=constants)
            return fit._derived(derived.quantities(expressions, named, estimates), level, method)

        return self._by_term(of_group)

    @quiet
    def effective_dose(
        self,
        percent: ArrayLike = 50,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        method: str = "delta",
    ) -> pd.DataFrame:
        """Each group's effective doses, as a fit's `effective_dose` gives them.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.effective_dose(90).round(3)
               state  term  estimate  std_error  lower  upper
        0    treated  ED90     0.577      0.075  0.411  0.743
        1  untreated  ED90     0.429      0.070  0.271  0.588
        """
        problem = self._estimates.problem  # each fit must undo its own transformed response
        names = problem.model.variables if problem and isinstance(problem.left, Name) else ()
        if len(names) == 1 and variable in (None, *names) and at is None and method == "delta":
            along = names[0], self._extent(names[0])
            wanted = [self._together.effective_dose(p, *along) for p in checked_percents(percent)]
            if (table := self._delta_method(wanted, level))["estimate"].notna().any():
                return table
        options: dict[str, Any] = {"at": at, "level": level, "method": method}
        return self._by_term(lambda fit, _: fit.effective_dose(percent, variable, **options))

    @quiet
    def inverse_predict(
        self, y: Any, variable: str | None = None, replicates: Any = 1, **options: Any
    ) -> pd.DataFrame:
        """Find the predictor value behind each reading, by the curve of its own group.

        Parameters
        ----------
        y
            A table with the `by` columns and the response's column; a dict of readings by group;
            or readings that are looked up on every group's curve.
        variable, replicates, **options
            As for a fit's `inverse_predict`.

        Returns
        -------
        DataFrame
            A row for each reading: its group, and `reading estimate std_error lower upper range`.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.inverse_predict({"treated": 100, "untreated": [100, 150]}).round(2)
               state  reading  estimate  std_error  lower  upper   range
        0    treated    100.0      0.06       0.01   0.03   0.09  within
        1  untreated    100.0      0.08       0.02   0.04   0.16  within
        2  untreated    150.0      0.70       0.79   0.18    inf  within
        """
        options["replicates"] = replicates
        table, codes, options = read_readings(self._groups, self._example, y, options)
        readings = table["reading"].to_numpy()

        def of_group(fit: NonlinearFit, rows: Ints) -> pd.DataFrame:
            own = with_arrays(options, lambda _, values: values[rows])
            return fit.inverse_predict(readings[rows], variable, **own)

        return pd.concat([table, self._by_row(of_group, codes, table.index)], axis=1)

    @quiet
    def predict(
        self, new: Any = None, interval: Any = None, level: float = 0.95, **options: Any
    ) -> Any:
        """Work out each row by the fit of its own group, with the options of a fit's `predict`.

        `new` needs the `by` columns. Rows of a group that failed are NaN.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.predict({"conc": 0.5, "state": ["treated", "untreated"]}).round(1).tolist()
        [188.5, 146.3]
        """
        problem = self._estimates.problem
        if is_dask(new):
            new, options, names = with_row_options(new, options)
            for each in [problem] if problem else [f._problem for f in self._own_fits.values()]:
                names += [*each.model.variables, *(each.table.columns if interval else ())]
            return map_partitions(
                new,
                [*names, *self._groups.by],
                lambda part: self.predict(part, interval, level, **options),
            )
        source = self._groups.source if new is None else snapshot(new)
        codes = self._groups.codes if new is None else self._groups.codes_of(source)
        if problem is None or interval is not None or options:
            return self._predict_each(
                None if new is None else source, codes, interval, level, options
            )
        table = problem.table
        table = table if new is None else table.read_alike(source, problem.model.variables)
        table = table.take(codes[table.positions] >= 0)
        values = self._together.evaluate(self._estimates.coef, codes[table.positions], table)
        return table.spread(values[:, 0], "fit")

    def _predict_each(
        self, new: Source | None, codes: Ints, interval: Any, level: float, options: dict[str, Any]
    ) -> Any:
        source = self._groups.source if new is None else new
        frame = None if new is None else new.to_pandas()
        options = with_arrays(options, lambda name, given: row_values(name, given, source))

        def of_group(fit: NonlinearFit, rows: Ints) -> Any:
            own = with_arrays(options, lambda _, values: values[rows])
            return fit.predict(None if frame is None else frame.take(rows), interval, level, **own)

        return self._by_row(of_group, codes, source.index)

    @quiet
    def augment(self, data: Any = None) -> pd.DataFrame:
        """The data, with `.fitted .resid .std_resid .hat .cooksd` by each row's own group.

        `data` is the table that was fitted. Pickled fits need it for the columns they did not use.
        """
        if (problem := self._estimates.problem) is None:
            if data is not None:
                return self._augmented_each(data)
            added = self._by_row(lambda fit, _: fit.augment()[_ADDED])
            frame = self._groups.frame.drop(columns=_ADDED, errors="ignore")
            return pd.concat([frame, added], axis=1)
        own, codes = self._estimates, self._groups.codes[problem.table.positions]
        noise: Any = np.where(problem.errors.known_sd, 1.0, own.statistics["sigma"])
        free: Any = np.count_nonzero(~np.isnan(own.cov_factors).any(axis=2), axis=1)
        fitted, *slopes = self._evaluated(slopes=True).T
        factors = np.nan_to_num(own.cov_factors) / noise[:, None, None]
        loadings = sum(slope[:, None] * factors[codes, j] for j, slope in enumerate(slopes))
        hat = np.minimum(problem.weighted(lengths(np.asarray(loadings))) ** 2, 1)
        measures = influence_of(problem, hat, problem.response - fitted, noise[codes], free[codes])
        return augmented(problem, fitted, measures, data)

    def _augmented_each(self, data: Any) -> pd.DataFrame:
        """`augment` where each group has a fit of its own, which finds its rows in `data`."""
        source = snapshot(data, "`augment`")
        frame, codes = source.to_pandas(), self._groups.codes
        if not source.index.equals(self._groups.source.index):
            codes = self._groups.codes_of(source)
        rows = rows_by_group(codes, len(self._groups.keys))
        fits = {group: self._fit(group) for group in self._fitted_groups} or {0: self._example}
        parts = [fit.augment(frame.take(rows[g])).set_axis(rows[g]) for g, fit in fits.items()]
        added = pd.concat(parts)[_ADDED].reindex(range(len(frame))).set_axis(frame.index)
        return pd.concat([frame.drop(columns=_ADDED, errors="ignore"), added], axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits to a JSON file that holds no row of the data, for `fm.load`."""
        serialisation.save(self, path, self._groups.call.options["functions"])

    def _extent(self, name: str) -> Extent:
        """The range of a numeric column, over all the groups."""
        values = as_numbers(name, self._groups.source.column(name))[self._groups.codes >= 0]
        return Extent.of(values[np.isfinite(values)])

    @property
    def _title(self) -> str:
        failed = len(self._estimates.failures)
        counts = f"{len(self)} fitted, {failed} failed" if failed else f"{len(self)} fitted"
        return f"Nonlinear fits by {listing(self._groups.by)} ({counts}): {self.formula}"

    def _evaluated(self, slopes: bool = False) -> Floats:
        """The value in each row of the common problem, and with `slopes` the gradient."""
        table = self._together.schema
        codes = self._groups.codes[table.positions]
        return self._together.evaluate(self._estimates.coef, codes, table, slopes)

    def _delta_method(self, wanted: Sequence[derived.Quantity], level: float) -> pd.DataFrame:
        own = self._estimates
        estimates = Estimates(own.names, own.coef, own.cov_factors, {})
        dfs, which = np.unique(own.df[:, 0], return_inverse=True)
        reach = critical_t(level, dfs)[which, None]
        columns = derived.delta_method(wanted, estimates, lambda _: reach)
        for values in columns.values():
            values[list(own.failures)] = np.nan
        return self._long([quantity.label for quantity in wanted], columns)
