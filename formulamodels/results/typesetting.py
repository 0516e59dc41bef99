"""A fitted equation as LaTeX for a notebook. Importing this imports SymPy."""

from __future__ import annotations

import html
from typing import Any

from sympy.printing.latex import LatexPrinter

from formulamodels.results.summary import DIGITS

_LONGEST = 1200  # characters of LaTeX: a longer equation runs off the page
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "$&%#_{} "}
    | {"\\": r"\backslash{}", "^": r"\hat{}", "~": r"{\sim}", "-": r"\text{-}", "'": r"\text{'}"}
)


class _Printer(LatexPrinter):  # type: ignore[misc]
    """Writes a name as it is, where SymPy would read `x_1`, `lambda` or `xhat` as notation."""

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        name: str = symbol.name
        return (
            name if len(name) == 1 and name.isalpha() else rf"\mathrm{{{name.translate(_ESCAPES)}}}"
        )

    def _print_Float(self, number: Any) -> str:
        return str(super()._print_Float(number.evalf(DIGITS + 1) or number))

    def _print_Piecewise(self, cases: Any, exp: str | None = None) -> str:
        text = str(super()._print_Piecewise(cases))
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


def typeset(equation: Any) -> str:
    """The equation as HTML that a notebook typesets, or nothing if it is too long to read."""
    latex = _Printer({"order": "rev-grlex", "mul_symbol": r"\,"}).doprint(equation)
    return f"<div>$${html.escape(latex, quote=False)}$$</div>" if len(latex) <= _LONGEST else ""
