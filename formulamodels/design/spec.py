"""The frozen spec of a design, which builds the same columns for fitting and for prediction."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from formulamodels.arrays import Floats
from formulamodels.data.expressions import evaluate, finite
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.calls import MAX_COLUMNS
from formulamodels.design.codings import INDICATORS, ContrastMatrix, read_contrasts
from formulamodels.design.plan import Plan
from formulamodels.design.polynomials import Polynomial
from formulamodels.design.variables import (
    Categorical,
    Numeric,
    Run,
    Variable,
    learn_input,
    row_products,
)
from formulamodels.errors import ArgumentError, DataError, quoted, suggestion
from formulamodels.formula.tree import Call, Name, Node, names_in, walk

INTERCEPT = "(Intercept)"


class Term(NamedTuple):
    """A product of variables, and where its columns stand in the design."""

    label: str
    parts: tuple[Variable, ...]
    columns: slice

    @property
    def names(self) -> list[str]:
        """The names of its columns. The first variable varies fastest, as in R."""
        first, *others = self.parts
        names = [first.label + suffix for suffix in first.suffixes]
        for part in others:
            names = [f"{name}:{part.label}{suffix}" for suffix in part.suffixes for name in names]
        return names

    def values(self, table: ModelFrame, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """Its columns, one in each row."""
        return row_products(self.parts, table, dtype)

    def split(self) -> list[Term]:
        """A term for each column of a `Run`. Any other term stays whole."""
        if not isinstance(run := self.parts[0], Run):
            return [self]
        places = enumerate(run.split(), self.columns.start)
        return [Term(x.label, (x,), slice(place, place + 1)) for place, x in places]


@dataclass(frozen=True, eq=False)
class Design:
    """The terms of a linear model. The intercept, if there is one, is column 0, and is not a term.

    The `pieces` are the terms, except that one piece holds a whole `Run` of plain columns.
    `variables` are the columns of the data that it reads.
    """

    intercept: bool
    pieces: tuple[Term, ...]
    offsets: tuple[Node, ...]
    variables: tuple[str, ...]

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.pieces[-1].columns.stop if self.pieces else self.intercept)

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms, with one for each plain column."""
        return tuple(term for piece in self.pieces for term in piece.split())

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """R's names for the columns. One that would stand twice gets a suffix: `x1`, `x1.1`."""
        names = [INTERCEPT] if self.intercept else []
        names += [name for piece in self.pieces for name in piece.names]
        if len(set(names)) == len(names):
            return tuple(names)
        unique: dict[str, None] = {}
        for name in names:
            candidates = (f"{name}.{i}" if i else name for i in range(len(names)))
            unique[next(new for new in candidates if new not in unique)] = None
        return tuple(unique)

    def block(
        self,
        table: ModelFrame,
        spare: int = 0,
        dtype: DTypeLike = np.float64,
        room: Floats | None = None,
    ) -> Floats:
        """The design matrix of these rows, in Fortran order, and `spare` more columns to fill.

        It is made in the flat array `room`, if that is given.
        """
        shape = self.width + spare, len(table)
        columns = (
            np.empty(shape, dtype) if room is None else room[: math.prod(shape)].reshape(shape)
        )
        columns[: int(self.intercept)] = 1
        for piece in self.pieces:
            if isinstance(run := piece.parts[0], Run):
                table.stacked(run.names, out=columns[piece.columns])
            else:
                columns[piece.columns] = piece.values(table, dtype)
        return columns.T

    @property
    def _parts(self) -> list[Variable]:
        """The variables in its terms, other than runs of plain columns."""
        return [part for piece in self.pieces for part in piece.parts if not isinstance(part, Run)]

    def check_defined(self, table: ModelFrame) -> None:
        """Refuse rows in which a term is undefined or infinite."""
        inputs = [node for part in self._parts for node in part.inputs]
        for node in dict.fromkeys(n for n in (*inputs, *self.offsets) if not isinstance(n, Name)):
            finite(node, table)

    def offset(self, table: ModelFrame) -> Floats | float:
        """The part of the mean that has no coefficient."""
        return sum((evaluate(node, table) for node in self.offsets), 0.0)

    def expression(self, coef: Floats) -> Any:
        """The mean as a SymPy expression, with polynomials multiplied out."""
        import sympy

        from formulamodels.symbolic.expressions import to_sympy

        coefficients = np.nan_to_num(coef).tolist()
        summands = [*coefficients[: self.intercept], *map(to_sympy, self.offsets)]
        for term in self.terms:
            products = itertools.product(*[part.symbolic(to_sympy) for part in term.parts[::-1]])
            for value, factors in zip(coefficients[term.columns], products, strict=True):
                summand = sympy.Mul(value, *factors)
                is_polynomial = any(isinstance(part, Polynomial) for part in term.parts)
                summands.append(sympy.expand_mul(summand) if is_polynomial else summand)
        return sympy.Add(*summands)

    def with_terms(self, terms: Iterable[Term]) -> Design:
        """The design that has these terms in place of its own, each coded as it is."""
        return replace(self, pieces=lay_out([term.parts for term in terms], self.intercept))

    def recoded(self, coding: str) -> Design:
        """The same model, with `coding` for each factor that has contrasts."""

        def recode(part: Variable) -> Variable:
            if not isinstance(part, Categorical) or part.coding == INDICATORS:
                return part
            if isinstance(part.coding, ContrastMatrix) and not part.coding.spans_all_levels():
                return part  # another coding would be another model
            return replace(part, coding=coding)

        pieces = [piece._replace(parts=tuple(map(recode, piece.parts))) for piece in self.pieces]
        return replace(self, pieces=tuple(pieces))


def learn_design(
    plan: Plan,
    table: ModelFrame,
    contrasts: Mapping[str, Any] | None = None,
    known: Mapping[int, Variable] | None = None,
) -> Design:
    """Freeze a plan on the rows of a fit: its levels, codings, recurrences, knots and means.

    The `known` variables have been learned already, from rows that are not at hand.
    """
    # A plain column of numbers has nothing to learn.
    labelled = sorted(plan.plain[name] for name in table.factors() if name in plan.plain)
    known = known or {}
    learned = {
        i: known.get(i) or plan.variables[i].learn(table) for i in (*labelled, *plan.derived)
    }
    if contrasts is not None:
        learned |= _with_contrasts(learned, contrasts)
    offsets = tuple(learn_input(plan.variables[i].inputs[0], table)[0] for i in plan.terms.offsets)
    return _assemble(plan, tuple((i, v, _kind_of_levels(v)) for i, v in learned.items()), offsets)


def with_numbers(design: Design, table: ModelFrame) -> ModelFrame:
    """Convert once the text that the design reads as numbers, so that no block need do it again."""
    texts = [name for name, factor in table.factors().items() if not factor.declared]
    if not texts:
        return table
    labelled = [
        node
        for part in design._parts
        for node in part.inputs
        if isinstance(part, Categorical) or any(map(_is_equality, walk(node)))
    ]
    amounts = {*texts} & {*design.variables} - {*names_in(*labelled, *design.offsets)}
    numbers = {name: as_numbers(name, table.columns[name]) for name in amounts}
    return replace(table, columns=table.columns | numbers)


def _is_equality(node: Node) -> bool:
    return isinstance(node, Call) and node.function in ("==", "!=")


def _kind_of_levels(variable: Variable) -> type | None:
    """Tells the levels 0 and 1 from FALSE and TRUE, which Python's caches take to be equal."""
    return type(variable.levels[0]) if isinstance(variable, Categorical) else None


@functools.lru_cache(maxsize=16)
def _assemble(
    plan: Plan, learned: Sequence[tuple[int, Variable, object]], offsets: tuple[Node, ...]
) -> Design:
    variables = dict(enumerate(plan.variables)) | {i: variable for i, variable, _ in learned}
    intercept = plan.terms.intercept
    products = _coded(plan.terms.terms, variables, intercept)
    return Design(intercept, lay_out(products, intercept), offsets, plan.predictors)


def _coded(
    terms: Sequence[tuple[int, ...]], variables: dict[int, Variable], intercept: bool
) -> list[list[Variable]]:
    """Give a factor contrasts if the rest of its term is already spanned, and else indicators.

    This is R's rule, except that R takes `x:z` to span `x` even when `z` is numeric, and so fits
    too few columns for `x:z + x:g`.
    """
    factors = {i: v for i, v in variables.items() if isinstance(v, Categorical)}
    products = [[variables[i] for i in term] for term in terms]
    if not factors:
        return products
    # For each set of numeric variables, the sets of factors that earlier terms have beside it.
    earlier: dict[tuple[int, ...], set[frozenset[int]]] = {(): {frozenset()}}
    for term, product in zip(terms, products, strict=True):
        among = frozenset(i for i in term if i in factors)
        spanned = earlier.setdefault(tuple(i for i in term if i not in among), set())
        for i in sorted(among):
            rest = among - {i}
            if not (intercept and (rest in spanned or any(map(rest.issubset, spanned)))):
                product[term.index(i)] = replace(factors[i], coding=INDICATORS)
            intercept = True  # the first factor's indicators take the place of a missing one
        spanned.add(among)
    return products


def lay_out(products: Sequence[Sequence[Variable]], intercept: bool) -> tuple[Term, ...]:
    """Make the pieces of a design from products of variables, with their columns side by side."""
    pieces, stop = [], int(intercept)
    for parts in _with_runs(products):
        label = ":".join([part.label for part in parts])
        widths = [len(part.names if isinstance(part, Run) else part.suffixes) for part in parts]
        start, stop = stop, stop + math.prod(widths)
        if stop > MAX_COLUMNS:
            raise DataError(
                f"With `{label or '.'}` the design has more than {MAX_COLUMNS:,} columns. Use "
                "fewer columns, levels or interactions."
            )
        pieces.append(Term(label, tuple(parts), slice(start, stop)))
    return tuple(pieces)


def _with_runs(products: Sequence[Sequence[Variable]]) -> Iterator[Sequence[Variable]]:
    """Join neighbours that are plain columns, so that one call copies them all."""
    for are_plain, neighbours in itertools.groupby(products, _is_plain):
        if are_plain:
            yield [Run(tuple(parts[0].label for parts in neighbours))]
        else:
            yield from neighbours


def _is_plain(parts: Sequence[Variable]) -> bool:
    match parts:
        case (Numeric(label, (Name(name),)),):
            return label == name
    return False


def is_named(variable: Variable, name: str) -> bool:
    """Whether a key of `contrasts` means this variable: by its text, or by its column."""
    return variable.label == name or variable.inputs == (Name(name),)


def _with_contrasts(
    variables: dict[int, Variable], contrasts: Mapping[str, Any]
) -> dict[int, Variable]:
    factors = {i: v for i, v in variables.items() if isinstance(v, Categorical)}
    coded: dict[int, Variable] = {}
    for name, coding in (read_contrasts(contrasts) or {}).items():
        named = [i for i, f in factors.items() if is_named(f, name)]
        if not named:
            labels = [factor.label for factor in factors.values()]
            raise ArgumentError(
                f"`contrasts` names `{name}`, which is not a factor of the formula."
                f"{suggestion(str(name), labels)} Its factors are {quoted(labels) or 'none'}."
            )
        coded |= {i: factors[i].with_coding(coding) for i in named}
    return coded
