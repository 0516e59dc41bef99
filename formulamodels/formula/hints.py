"""What a faulty formula was likely meant to be. When in doubt, we give no hint."""

from __future__ import annotations

import difflib
from collections.abc import Container, Iterable

import numpy as np
from scipy import special

from formulamodels.errors import FormulaError
from formulamodels.formula.tree import Call, Name, Node, names_in, walk

_TERMS = {"poly", "polym", "bs", "ns", "cr", "cc", "te", "C", "cut", "pd.cut", "offset"}
_TERMS |= {"factor", "as.factor", "relevel"}
_FUNCTIONS = {
    **dict.fromkeys(["lag", "diff", "shift", "cumsum"], "Make that column with pandas."),
    **dict.fromkeys(["previous", "linear"], "It takes one column, in a differential equation."),
    **dict.fromkeys(["integrate", "quad"], "Write integral(f, u, low, high)."),
    **dict.fromkeys(["uniroot", "brentq"], "Write root(f, u, low, high)."),
    "Q": "Write the name in backticks.",
    "center": "Write x - mean(x).",
    "standardize": "Write scale(x).",
    "ln": "Did you mean `log`?",
    "c": "A list of values can only follow `%in%`. To multiply, write `*` before the bracket.",
    "cbind": "There are no matrices: name each column or parameter.",
    "interaction": "Write the term as a:b.",
    "ordered": "Write C(x, poly) for polynomial contrasts.",
    "is.na": "Rows with a missing value in a column that the fit uses are always left out.",
}
_LIKELY_SLIP = 0.82  # difflib's ratio: one wrong letter in six, or one missing from four

# What comes with text that is pasted from a paper, or written as in Python.
_CHARACTERS = {
    **dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}", "*"),
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-"),
    "÷": "/",
    "≤": "<=",
    "≥": ">=",
    "√": "sqrt(...)",
    "∞": "Inf",
    "{": "(",
    "}": ")",
}
_WORDS = {"and": "&", "or": "|", "in": "%in%", "if": "ifelse(test, yes, no)"}
_SUPERSCRIPTS = {"²": 2, "³": 3, "⁴": 4}
_MODULES = ("np.", "numpy.", "math.", "scipy.", "sympy.", "constants.")


def stray_character(character: str) -> str:
    """The message for a character that no token holds."""
    if character in "`'\"":
        return f"This {character} is never closed."
    if character in _CHARACTERS:
        return f"{character!r} means nothing in a formula. Write `{_CHARACTERS[character]}`."
    return f"{character!r} means nothing in a formula. A name that has it goes in backticks."


def missing_operator(word: str) -> str:
    """The message for a word that follows a whole expression."""
    if word in _WORDS:
        return f"`{word}` means nothing in a formula. Write `{_WORDS[word]}`."
    return (
        "An operator such as `*` is missing. A name that has spaces, or begins with a digit, goes "
        "in backticks."
    )


def unknown_function(call: Call, name: str, known: Iterable[str]) -> FormulaError:
    """The error for a call of a function that is not `known`. `name` is without any prefix."""
    if name in _TERMS:
        return call.place.error(
            f"`{name}` cannot be used here. It makes a term of a linear formula, and cannot be "
            "part of an expression."
        )
    advice = _FUNCTIONS.get(name) or _advice(call, name, known)
    return call.place.error(f"Unknown function `{call.function}`. {advice}".rstrip())


def _advice(call: Call, name: str, known: Iterable[str]) -> str:
    if callable(vars(np).get(name) or vars(special).get(name)):
        return f'In `nls`, you can pass it as a Python function: functions={{"{name}": ...}}.'
    by_key = {other.casefold(): other for other in known}
    key = name.casefold()
    near = [each for each in (key, key.partition(".")[2]) if each in by_key]
    near += [other for other in by_key if sorted(other) == sorted(key)]
    near += difflib.get_close_matches(key, by_key, 1, _LIKELY_SLIP)
    if near and len(name) > 2:
        return f"Did you mean `{by_key[near[0]]}`?"
    match call.arguments:
        case (Name() | Call() as inner,) if "." not in call.function:
            is_sum = isinstance(inner, Call) and inner.function == "+"
            if is_sum or len(name) <= 2:
                return "To multiply, write `*` before the bracket."
    return ""


def check_false_parameters(node: Node, columns: Container[str], declared: Container[str]) -> None:
    """Refuse a name that would be fitted, but that surely means something else: `e^(-t)`, `x²`."""
    for part in walk(node):
        match part:
            case Call("^", (Name("e" | "E" | "exp" as name), exponent)):
                if not any(other in columns for other in names_in(exponent)):
                    continue
                advice = "For the exponential function, write exp(...)."
            case Name(name) if name[-1] in _SUPERSCRIPTS and name[:-1] in columns:
                advice = f"Write {name[:-1]}^{_SUPERSCRIPTS[name[-1]]} for a power."
            case Name(name) if name.startswith(_MODULES):
                advice = "Unknown constant: give its value in `fixed`."
            case Name("NULL" | "None" as name):
                advice = "It is not a number, and stands only for an argument that is not given."
            case _:
                continue
        if name not in columns and name not in declared:
            raise part.place.error(
                f"`{name}` would be fitted as a parameter here. {advice} If it is a parameter, "
                "name it in `start` or `parameters`."
            )
