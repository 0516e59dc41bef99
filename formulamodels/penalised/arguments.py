"""A linear problem and the user's arguments, checked and turned into the solvers' arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, TypeGuard

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.convert import convert
from formulamodels.data.factor import as_factor
from formulamodels.data.sample import PerRow, row_values
from formulamodels.design.plan import Plan
from formulamodels.design.spec import Design
from formulamodels.errors import ArgumentError, DataError, check_choice, quoted, suggestion
from formulamodels.formula.tree import Name
from formulamodels.linalg.moments import Rows
from formulamodels.linear.model import design_of
from formulamodels.linear.reduction import design_rows
from formulamodels.penalised.reduction import Layout
from formulamodels.problem import Problem
from formulamodels.rows import PartitionedRows

MAX_CELLS = 2**30  # the design is held whole, and this much takes 8 GB
DEFAULT_FOLDS = 10
DECK = 1 << 16  # rows that are shuffled together, and then dealt to the folds


def rows_of(problem: Problem) -> Rows:
    """`[X y]` in the rows that have weight, with the weights rescaled to mean 1."""
    design, size = design_of(problem), len(problem.table)
    if size * design.width > MAX_CELLS:
        raise DataError(
            f"The design has {size:,} rows and {design.width:,} columns, and a penalised fit takes "
            f"at most {MAX_CELLS:,} cells. Use fewer terms or levels."
        )
    rows = Rows(design_rows(design, problem, slice(0, size)).T)
    if problem.errors.weights is not None:
        weights = problem.weights / problem.weights.max()
        rows = Rows(rows.columns, weights * (problem.nobs / weights.sum()))
        rows = rows if problem.nobs == size else rows.take(problem.weights > 0)
    squares = np.einsum("ij,ij->i", rows.columns, rows.columns)
    check_squares(problem, squares, lambda column: rows.columns[column].any())
    return rows


def check_squares(
    problem: Problem | PartitionedRows, squares: Floats, is_used: Callable[[int], Any]
) -> None:
    """Refuse a single row, and a column of `[X y]` whose sum of squares is out of range."""
    design = design_of(problem)
    if problem.nobs < 2:
        raise DataError("A penalised fit needs at least two rows, and there is only one.")
    for column in np.flatnonzero(~((squares > 1e-200) & (squares < 1e200))).tolist():
        if is_used(column):
            name = f"`{design.names[column]}`" if column < design.width else "the response"
            raise DataError(f"The values of {name} are too large or small to square. Rescale them.")


def layout_of(
    design: Design,
    standardize: bool,
    unpenalized: str | Iterable[str] | None,
    penalize_intercept: bool = False,
) -> Layout:
    """Say which columns are penalised, and on what scale."""
    check_choice("standardize", standardize, [True, False, np.True_, np.False_])
    check_choice("penalize_intercept", penalize_intercept, [True, False, np.True_, np.False_])
    if penalize_intercept and not design.intercept:
        raise ArgumentError("`penalize_intercept` is set, but the formula has no intercept.")
    penalised = np.ones(design.width, dtype=bool)
    penalised[: int(design.intercept)] = penalize_intercept
    if unpenalized is not None:
        places = _places(design)
        for name in _as_list(unpenalized):
            if _key(name) not in places:
                labels = [term.label for term in design.terms]
                raise ArgumentError(
                    f"`unpenalized` names `{name}`, which is no term of the formula."
                    f"{suggestion(name, labels)} Its terms are {quoted(labels) or 'none'}."
                )
            penalised[places[_key(name)]] = False
    if not penalised.any():
        raise ArgumentError("The formula leaves no term to penalise. For least squares, use fm.lm.")
    return Layout(penalised, design.intercept and not penalised[0], bool(standardize))


def still_exempt(unpenalized: str | Iterable[str], design: Design, plan: Plan) -> list[str]:
    """Those names of a design's unpenalised terms whose terms are in a new plan too."""
    labels = {frozenset(plan.variables[i].label for i in term) for term in plan.terms.terms}
    is_kept, places = np.ones(design.width, bool), _places(design)
    for term in design.terms:
        is_kept[term.columns] = frozenset(part.label for part in term.parts) in labels
    return [name for name in _as_list(unpenalized) if is_kept[places[_key(name)]].all()]


def _as_list(names: str | Iterable[str]) -> list[str]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return list(map(str, names if is_many else [names]))


def _places(design: Design) -> dict[frozenset[str], slice | int]:
    """The columns that go by each name: a term's, a coefficient's, or `x` for `poly(x, 2)`."""
    places: dict[frozenset[str], slice | int] = {}
    for term in design.terms:
        match [node for part in term.parts for node in part.inputs]:
            case [Name(name)]:
                places.setdefault(_key(name), term.columns)
    places |= {_key(name): column for column, name in enumerate(design.names)}
    return places | {_key(term.label): term.columns for term in design.terms}


def _key(label: str) -> frozenset[str]:
    """A label, whatever its spaces, backticks and order of factors."""
    return frozenset(label.replace(" ", "").replace("`", "").split(":"))


def checked_lam(lam: Any, rules: Sequence[str]) -> str | float | Floats:
    """A rule, one number, or the different candidates from the largest down."""
    if isinstance(lam, str) and lam in rules:
        return lam
    values = np.asarray(lam, dtype=object)
    if values.ndim == 0 and is_number(values.item()) and values.item() >= 0:
        return float(values.item())
    if values.ndim == 1 and len(values) and all(is_number(v) and v > 0 for v in values):
        return np.unique(values.astype(np.float64))[::-1].copy()
    raise ArgumentError(
        f"`lam` must be {', '.join(map(repr, rules))}, a number that is zero or more, or a list of "
        f"positive numbers to choose from, not {lam!r}."
    )


def is_number(value: object) -> bool:
    """Whether this is a finite number."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def fold_labels(problem: Problem, folds: int | PerRow, seed: int) -> Ints:
    """The fold, counted from zero, of each row that has weight."""
    if is_count(folds, seed, problem.nobs):
        return dealt_folds(problem.nobs, int(folds), seed, range(problem.nobs))
    labels, names = given_folds(problem, folds)
    check_several(names)
    return labels


def is_count(folds: Any, seed: int, size: int) -> TypeGuard[int]:
    """Check `folds` and `seed`, and tell a count of folds from labels."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"`seed` must be a whole number, zero or more, not {seed!r}.")
    if isinstance(folds, str) or np.ndim(folds):
        return False
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= max(size, DEFAULT_FOLDS):
        raise ArgumentError(
            f"`folds` must be a whole number from 2 to the number of rows ({size}), or one label "
            f"for each row, not {folds!r}."
        )
    return True


def dealt_folds(size: int, count: int, seed: int, rows: range) -> Ints:
    """The folds of some of `size` rows. Decks are shuffled apart, so partitions can deal."""
    firsts = range(rows.start - rows.start % DECK, rows.stop, DECK)
    decks = [
        first + np.random.default_rng([seed, first]).permutation(min(DECK, size - first))
        for first in firsts
    ]
    return np.concatenate(decks)[rows.start % DECK :][: len(rows)] % count


def given_folds(problem: Problem, folds: Any) -> tuple[Ints, list[str]]:
    """The place of each row's label among the labels that occur, for rows that have weight."""
    table = problem.table
    if isinstance(folds, str):
        column = table.source.column(folds)
    else:
        column = convert("folds", row_values("folds", folds, table.source))
    factor = as_factor(column)[table.positions]
    counted = problem.weights > 0
    if (unlabelled := counted & (factor.codes < 0)).any():
        raise DataError(f"`folds` is missing in {table.rows_where(unlabelled)}. Label every row.")
    factor = factor[counted].without_unused()
    return factor.codes, list(factor.labels)


def check_several(folds: Sized) -> None:
    """Refuse a single fold."""
    if len(folds) < 2:
        raise DataError("`folds` puts every row in the same fold. It needs two labels or more.")
