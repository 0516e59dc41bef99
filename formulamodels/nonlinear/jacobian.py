"""The derivatives of a nonlinear formula, to read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from formulamodels.errors import FormulaError, suggestion
from formulamodels.formula.expansion import with_constants


def jacobian(
    formula: Any, parameters: Iterable[Any], *, functions: Mapping[str, str] | None = None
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
    from formulamodels.symbolic.from_sympy import one_response

    is_right_side = isinstance(formula, str) and "~" not in formula
    system = one_response(f"~{formula}" if is_right_side else formula, functions, "jacobian")
    names = system.names
    wanted = [parameters] if isinstance(parameters, str) else list(map(str, parameters))
    for name in wanted:
        if name not in names:
            raise FormulaError(f"`{name}` is not in the formula.{suggestion(name, names)}")
    right = with_constants(system.responses[0].right, wanted)
    try:
        return {name: derivative(right, name) for name in wanted}
    except FormulaError:
        raise
    except (TypeError, ValueError):  # SymPy compares nothing that is NaN or complex on any branch
        raise right.place.error(
            "Part of this can be undefined, so SymPy cannot write it."
        ) from None
