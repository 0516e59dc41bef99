"""The derivatives of a nonlinear formula, to read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from formulamodels.data.expressions import with_pi
from formulamodels.errors import FormulaError, suggestion
from formulamodels.formula.parser import parse_expression, parse_formula
from formulamodels.nonlinear.roles import outline, own_functions


def jacobian(
    formula: str, parameters: Iterable[str], *, functions: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Differentiate the right side of a nonlinear formula.

    Parameters
    ----------
    formula
        As for `nls`, or just its right side.
    parameters
        The names to differentiate by.
    functions
        Your own, as for `nls`.

    Returns
    -------
    dict
        A SymPy expression for each parameter.

    Examples
    --------
    >>> fm.jacobian("y ~ a*exp(-k*t)", ["a", "k"])
    {'a': exp(-k*t), 'k': -a*t*exp(-k*t)}
    """
    from formulamodels.symbolic.expressions import derivative

    (parse_formula if "~" in str(formula) else parse_expression)(formula)
    expanded, names = outline(
        formula if "~" in formula else f"~{formula}", own_functions(functions)
    )
    wanted = [parameters] if isinstance(parameters, str) else list(parameters)
    for name in wanted:
        if name not in names:
            raise FormulaError(f"`{name}` is not in the formula.{suggestion(str(name), names)}")
    right = with_pi(expanded.right, wanted)
    try:
        return {name: derivative(right, name) for name in wanted}
    except FormulaError:
        raise
    except (TypeError, ValueError):  # SymPy compares nothing that is NaN or complex on any branch
        raise right.place.error(
            "Part of this can be undefined, so SymPy cannot write it."
        ) from None
