"""The fits of other sets of a linear formula's terms, all on the same rows.

R refits each one. For least squares we take its sum of squares from the R factor of the widest
model, so that the rows are read once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from formulamodels.arrays import Ints
from formulamodels.data.model_frame import read_model_frame
from formulamodels.design.codings import INDICATORS
from formulamodels.design.shorthand import unquoted
from formulamodels.design.spec import Design, Term, lay_out
from formulamodels.design.terms import Terms, expand_terms
from formulamodels.design.variables import Categorical, Variable
from formulamodels.errors import ArgumentError
from formulamodels.formula.functions import LOGICAL
from formulamodels.formula.parser import parse_expression, parse_formula
from formulamodels.formula.printer import show
from formulamodels.formula.tree import Call, Node, Number, names_in, rewrite, substitute
from formulamodels.linalg.elimination import eliminate
from formulamodels.linalg.qr import qr_update
from formulamodels.linear.model import LinearModel, design_of
from formulamodels.linear.reduction import Product
from formulamodels.linear.solution import LinearSolution
from formulamodels.results.least_squares import LeastSquaresFit
from formulamodels.results.likelihood_fit import ROUNDING
from formulamodels.results.likelihoods import by_ml
from formulamodels.results.statistics import aic

Variables: TypeAlias = tuple[str, ...]  # a term, as the labels of its variables
Kind = TypeVar("Kind", bound=LeastSquaresFit)


class Score(NamedTuple):
    """A model's rank, and its AIC less twice that: the `misfit`."""

    rank: int
    misfit: float


def variables_of(term: Term) -> Variables:
    """The labels of a term's variables."""
    return tuple(part.label for part in term.parts)


def is_plain(fit: LeastSquaresFit) -> bool:
    """Whether other terms would be fitted by least squares with the same weights."""
    errors = fit._errors
    return errors.is_normal and errors.has_likelihood and errors.has_f_test and not errors.count


def plain_misfit(fit: LeastSquaresFit, rss: Any) -> Any:
    """The misfit as R's `extractAIC` has it, with no constants. Exact fits are all equal."""
    if fit._errors.known_sd:
        return rss - fit.nobs
    return fit.nobs * np.log(np.maximum(rss, (ROUNDING * fit._magnitude) ** 2) / fit.nobs)


def score_of(fit: LeastSquaresFit) -> Score:
    """The score of a model that has been fitted."""
    rank = fit._solution.rank
    if is_plain(fit):
        return Score(rank, plain_misfit(fit, fit.rss))
    return Score(rank, aic(by_ml(fit)._loglik(False), fit._parameter_count - rank))


class Submodels(Generic[Kind]):
    """Models with the response, options and rows of a linear `fit`."""

    def __init__(self, fit: Kind) -> None:
        self.fit, self.design = fit, design_of(fit._estimate)
        self.terms = list(map(variables_of, self.design.terms))
        self._widest: Kind | None = None
        self._blocks: dict[frozenset[str], Term] = {}

    def read(self, scope: Any) -> list[Variables]:
        """The terms of a formula, where `.` stands for the fit's, or if it has none all columns."""
        if not isinstance(scope, str):
            raise ArgumentError(f'`scope` takes formulas, such as "~ . + z", not {scope!r}.')
        right = parse_formula(scope if "~" in scope else f"~ {scope}").right
        if self.terms:
            right = substitute(right, {".": parse_expression(_sum(self.terms))})
        found = self._expanded(unquoted(right))
        return [tuple(show(found.variables[i]) for i in term) for term in found.terms]

    def widen(self, terms: Sequence[Variables]) -> None:
        """Prepare for models of any of these terms, which include the fit's own."""
        fit = self.fit
        if is_plain(fit):
            widest = fit if len(terms) == len(self.terms) else self.refit(terms, or_fewer=True)
            self.fit = fit if widest.nobs == fit.nobs else widest
            design = design_of(widest._estimate)
            parts = [part for term in design.terms + self.design.terms for part in term.parts]
            # A factor with a column for every level stands in for a term, which may come or go.
            if not any(isinstance(p, Categorical) and p.coding == INDICATORS for p in parts):
                self._widest = widest
                self._blocks = {frozenset(variables_of(term)): term for term in design.terms}
        elif (problem := fit._rows.held) is not None:
            source = problem.table.source
            trees = [parse_expression(label) for term in terms for label in term]
            names = [name for name in names_in(*trees) if name in source.positions]
            complete = read_model_frame(source, names, self._chosen())
            if len(complete) < len(problem.table):
                self.fit = fit._refit(fit.formula, subset=complete.mask)

    def score(self, terms: Sequence[Variables]) -> Score:
        """The score of the model with these terms."""
        if self._widest is None:
            return score_of(self.refit(terms))
        solution = self._widest._solution
        assert isinstance(solution, LinearSolution)
        blocks = (self._blocks[frozenset(term)].columns for term in terms)
        columns = [0] if self.design.intercept else []
        columns += [j for block in blocks for j in range(block.start, block.stop)]
        r_factor = qr_update([solution.r_factor[:, [*columns, -1]]], len(columns) + 1)
        solved = eliminate(r_factor, solution.sizes[columns])
        return Score(len(solved.kept), plain_misfit(self._widest, solved.rss))

    def fitted(self, terms: Sequence[Variables]) -> Kind:
        """The fit of these terms. If it can be, it is solved without the rows."""
        widest = self._widest
        if widest is None or widest._rows.tally.missing:
            return self.refit(terms)
        terms, solution = _in_order(terms), widest._solution
        assert isinstance(solution, LinearSolution)
        blocks = [_reordered(self._blocks[frozenset(term)], term) for term in terms]
        intercept, offsets = self.design.intercept, self.design.offsets
        products = [parts for parts, _ in blocks]
        names = names_in(*(x for parts in products for p in parts for x in p.inputs), *offsets)
        model = LinearModel(Design(intercept, lay_out(products, intercept), offsets, tuple(names)))
        columns = [0] if intercept else []
        columns += [j for _, own in blocks for j in own.tolist()] + [-1]  # the response is last
        r_factor, rows = solution.r_factor[:, columns], widest._rows.with_model(model)
        solved = model.solve_rows(rows, Product(r_factor.T @ r_factor, solution.centres[columns]))
        formula = self.formula(terms)
        spec = self.fit._spec._replace(formula=formula, options=self.fit._options_for(formula))
        return type(widest)(spec, rows.estimate(solved), rows)

    def refit(self, terms: Sequence[Variables], or_fewer: bool = False) -> Kind:
        """Make the call again with these terms. Missing values must not change the rows."""
        fit, formula = self.fit, self.formula(terms)
        refit = fit._refit(formula)
        if refit.nobs == fit.nobs or (or_fewer and refit.nobs < fit.nobs):
            return refit
        return fit._refit(formula, subset=self._chosen())

    def formula(self, terms: Sequence[Variables]) -> str:
        """The fit's formula with these terms, in R's order."""
        left, extras = self._fixed_parts
        parts = [_sum(_in_order(terms)), *extras] if terms else extras
        return f"{left} ~ {' + '.join(parts) or 1}"

    @functools.cached_property
    def _fixed_parts(self) -> tuple[str, list[str]]:
        """The left side, and what stays on the right: a 0, a mixed model's `(x | g)`, offsets."""
        tree, extras = parse_formula(self.fit.formula), [] if self.design.intercept else ["0"]

        def set_aside(part: Node) -> Node | None:
            match part:
                case Call("(", (Call("|" | "||"),)):
                    extras.append(show(part))
                    return Number(1.0)
                case Call("+"):
                    return None
            return part

        own = self._expanded(rewrite(unquoted(tree.right), set_aside))
        assert tree.left is not None
        return show(tree.left), [*extras, *(show(own.variables[i]) for i in own.offsets)]

    def _chosen(self) -> Any:
        """The `subset` that gives the fit's rows."""
        table = self.fit._rows.collect("comparing terms that are missing in different rows").table
        return table.mask

    def _expanded(self, right: Node) -> Terms:
        response = names_in(self.fit._estimate.left)
        header = self.fit._rows.schema.source.columns.names
        return expand_terms(right, [name for name in header if name not in response])


def among_terms(label: str) -> str:
    """Bracket a variable such as `x > 2`, which would take in the terms beside it."""
    node = parse_expression(label)
    return f"({label})" if isinstance(node, Call) and node.function in LOGICAL else label


def _sum(terms: Iterable[Variables]) -> str:
    return " + ".join(":".join(map(among_terms, term)) for term in terms)


def _in_order(terms: Iterable[Variables]) -> list[Variables]:
    """Terms by their degree, and the variables of each as they first appear."""
    terms = sorted(terms, key=len)
    places = {label: j for j, label in enumerate(dict.fromkeys(itertools.chain(*terms)))}
    return [tuple(sorted(term, key=places.__getitem__)) for term in terms]


def _reordered(term: Term, labels: Variables) -> tuple[list[Variable], Ints]:
    """A term's variables in another order, and where its columns then come from."""
    order = list(map(variables_of(term).index, labels))
    columns = np.arange(term.columns.start, term.columns.stop)
    columns = columns.reshape([len(part.suffixes) for part in term.parts], order="F")
    return [term.parts[j] for j in order], columns.transpose(order).ravel(order="F")
