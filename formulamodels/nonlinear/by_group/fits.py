"""The result of one nonlinear model fitted to many groups."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, Ints, lengths, quiet
from formulamodels.data.grouping import group_rows
from formulamodels.data.partitions import is_dask, map_partitions
from formulamodels.data.reader import with_row_options
from formulamodels.data.source import Source, snapshot
from formulamodels.errors import DataError, FormulaError, listing
from formulamodels.inference.distributions import critical_t
from formulamodels.inference.hypotheses import Estimates, derive
from formulamodels.nonlinear.arguments import by_name, constants_of
from formulamodels.nonlinear.by_group.tables import Groups, Stacked, rows_by_group
from formulamodels.nonlinear.fit import NonlinearFit
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.results.statistics import tidy_columns
from formulamodels.results.summary import LITERAL, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from formulamodels.plots.canvas import Target


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Mapping[Hashable, NonlinearFit]):
    """A mapping from each group that was fitted to its fit, as `fm.nls_by` returns it.

    Its tables have rows for all groups, with NaN for those in `failures`.

    Examples
    --------
    >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
    >>> fits["treated"].nobs
    12
    """

    _groups: Groups
    _stacked: Stacked

    def __getitem__(self, key: Hashable) -> NonlinearFit:
        group = self._groups.keys.get_loc(key)
        if not isinstance(group, int):
            raise KeyError(key)
        if group in self._stacked.failures:
            raise KeyError(f"The group {key!r} has no fit. {self._stacked.failures[group]}")
        return self._fit(group)

    def __iter__(self) -> Iterator[Hashable]:
        failures = self._stacked.failures
        return (key for group, key in enumerate(self._groups.keys) if group not in failures)

    def __len__(self) -> int:
        return len(self._groups.keys) - len(self._stacked.failures)

    def __repr__(self) -> str:
        return f"{self._title}\n{self.coef}"

    def _repr_html_(self) -> str:
        table = self.coef.to_html(max_rows=30, classes=LITERAL)
        return Summary([self._title])._repr_html_() + table

    @property
    def _title(self) -> str:
        failed = f", {len(self.failures)} failed" * bool(self._stacked.failures)
        by = listing(self._groups.by)
        return f"Nonlinear fits by {by} ({len(self)} fitted{failed}): {self.formula}"

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._groups.call.formula

    @property
    def failures(self) -> dict[Hashable, str]:
        """For each group that has no fit, the reason."""
        failed = sorted(self._stacked.failures)
        reasons = map(self._stacked.failures.__getitem__, failed)
        return dict(zip(self._groups.keys[failed], reasons, strict=True))

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, with a row for each group."""
        return self._table(self._stacked.coef)

    @property
    def stderr(self) -> pd.DataFrame:
        """The standard errors, with a row for each group."""
        return self._table(lengths(self._stacked.cov_factors))

    @quiet
    def tidy(self) -> pd.DataFrame:
        """A row for each group and coefficient: `term estimate std_error statistic p_value`."""
        stacked = self._stacked
        columns = tidy_columns(stacked.coef, lengths(stacked.cov_factors), stacked.df[:, None])
        return self._long(stacked.names, columns)

    def glance(self) -> pd.DataFrame:
        """A row of statistics for each group."""
        keys = self._groups.keys.to_frame(index=False)
        return pd.concat([keys, pd.DataFrame(self._stacked.statistics)], axis=1)

    @quiet
    def derive(self, *expressions: str, level: float = 0.95) -> pd.DataFrame:
        """Functions of each group's coefficients: `term estimate std_error lower upper`.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.derive("Vm/K").round()
               state  term  estimate  std_error   lower   upper
        0    treated  Vm/K    3317.0      352.0  2532.0  4102.0
        1  untreated  Vm/K    3360.0      451.0  2340.0  4379.0
        """
        stacked, fixed = self._stacked, by_name("fixed", self._groups.call.options["fixed"])
        estimates = Estimates(stacked.names, stacked.coef, stacked.cov_factors, constants_of(fixed))
        dfs, which = np.unique(stacked.df, return_inverse=True)
        reach = critical_t(level, dfs)[which, None]
        return self._long(expressions, derive(expressions, estimates, lambda _: reach))

    @quiet
    def predict(self, new: Any = None, interval: Any = None, **options: Any) -> Any:
        """Work out each row by the fit of its own group, with the options of a fit's `predict`.

        `new` needs the `by` columns. Rows of a group that failed are NaN.

        Examples
        --------
        >>> fits = fm.nls_by("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"), "state")
        >>> fits.predict({"conc": 0.5, "state": ["treated", "untreated"]}).round(1).tolist()
        [188.5, 146.3]
        """
        if is_dask(new):
            new, options, names = with_row_options(new, options)
            problem, fits = self._stacked.problem, self._stacked.fits.values()
            for each in filter(None, [problem, *(fit._problem for fit in fits)]):
                names += [
                    *each.model.variables,
                    *(each.table.columns if interval or options else ()),
                ]
            names += self._groups.by
            return map_partitions(new, names, lambda part: self.predict(part, interval, **options))
        source = self._groups.source if new is None else snapshot(new)
        codes = self._groups.codes if new is None else self._codes_of(source)
        problem = self._stacked.problem
        if problem is not None and interval is None and not options:
            assert isinstance(problem.model, NonlinearModel)
            table = problem.table
            table = table if new is None else table.read_alike(source, problem.model.variables)
            table = table.take(codes[table.positions] >= 0)
            coef = self._stacked.coef[codes[table.positions]]
            return table.spread(problem.model.mean_by_row(coef, table), "fit")
        if any(np.ndim(options.get(name, 0)) for name in ("weights", "sd")):
            raise FormulaError("By groups, `weights` and `sd` must be a column or an expression.")
        values, frame = np.full((len(codes), 3 if interval else 1), np.nan), source.to_pandas()
        for group, rows in enumerate(rows_by_group(codes, len(self._groups.keys))):
            if len(rows) and group not in self._stacked.failures:
                own = None if new is None else frame.take(rows)
                part = self._fit(group).predict(own, interval, **options)
                values[rows] = np.reshape(part, (len(rows), -1))
        found = pd.DataFrame(values, source.index, ["fit", "lower", "upper"][: values.shape[1]])
        return found if interval else found["fit"]

    def plot(
        self,
        ax: Target = None,
        *,
        groups: Sequence[Hashable] | None = None,
        which: str | None = None,
    ) -> Axes:
        """Draw a small panel for each of the first 48 fits, or for `groups`; return the first.

        Given one `ax`, all are drawn on it. `which` names the predictor, if there are several.
        """
        from formulamodels.plots.fits import plot_groups

        return plot_groups(
            self, lambda key: self[key]._predictor, self._groups.by, ax, groups, which
        )

    def _fit(self, group: int) -> NonlinearFit:
        """A group's whole result. Where all were fitted together, it is made when asked for."""
        if group in self._stacked.fits:
            return self._stacked.fits[group]
        estimates = dict(zip(self._stacked.names, self._stacked.coef[group].tolist(), strict=True))
        fit = self._groups.fit(group, start=estimates, search=False)
        asked = {name: self._groups.call.options[name] for name in ("start", "search")}
        return replace(fit, _spec=fit._spec._replace(options=fit._spec.options | asked))

    def _codes_of(self, source: Source) -> Ints:
        codes, keys = group_rows(source, self._groups.by)
        known = self._groups.keys.get_indexer(keys)
        if (known < 0).any():
            raise DataError(f"The fit did not see the group {listing(map(repr, keys[known < 0]))}.")
        return np.append(known, -1)[codes]

    def _table(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, self._groups.keys.view(), list(self._stacked.names), copy=True)

    def _long(self, terms: tuple[str, ...], columns: dict[str, Floats]) -> pd.DataFrame:
        keys = self._groups.keys.repeat(len(terms)).to_frame(index=False)
        cells = {name: values.ravel() for name, values in columns.items()}
        table = pd.DataFrame({"term": list(terms) * len(self._groups.keys)} | cells)
        return pd.concat([keys, table], axis=1)
