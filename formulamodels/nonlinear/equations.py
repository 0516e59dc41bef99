"""SymPy equations in the place of a formula's text."""

from __future__ import annotations

import functools
from typing import Any

from formulamodels.errors import FormulaError
from formulamodels.formula.printer import show_statements
from formulamodels.formula.tree import Statement


class Equations(str):
    """The text by which equations are shown. It is their `statements` that are fitted."""

    statements: tuple[Statement, ...]


def read_formula(formula: Any) -> str:
    """A nonlinear formula as it is kept: text as it is, and SymPy's equations as `Equations`."""
    if isinstance(formula, str):
        return formula
    equations = tuple(formula) if isinstance(formula, list | tuple) else (formula,)
    for equation in equations or [formula]:
        if not hasattr(equation, "free_symbols"):
            raise FormulaError(
                'A formula is a string such as "y ~ a*x", a SymPy equation or a list of '
                f"equations, not a {type(equation).__name__}."
            )
    return _converted(equations)


def statements_of(formula: Any) -> str | tuple[Statement, ...]:
    """A formula that is text or equations, as `outline` takes it."""
    text = read_formula(formula)
    return text.statements if isinstance(text, Equations) else text


@functools.lru_cache(maxsize=64)
def _converted(equations: tuple[Any, ...]) -> Equations:
    from formulamodels.symbolic import from_sympy

    statements = from_sympy.statements_of(equations)
    text = Equations(show_statements(statements))
    text.statements = statements
    return text
