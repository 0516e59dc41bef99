"""The errors and the warning that users see, and the wording they share."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected warnings", default=None)


class Error(Exception):
    """The base of every error that this package raises."""


class FormulaError(Error, ValueError):
    """The formula cannot be used. The message shows the part at fault."""


class ArgumentError(FormulaError):
    """An argument cannot be used. The message names it."""


class DataError(Error, ValueError):
    """The data cannot be used. The message names the column and the first rows at fault."""


class FitError(Error):
    """The formula and the data were understood, but there is no fit to return."""


class ConvergenceError(FitError):
    """No optimum was reached.

    Attributes
    ----------
    fit
        The best point seen, as a fit, or None if the model was nowhere defined.
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class IdentifiabilityError(FitError):
    """The data cannot tell some parameters apart.

    Attributes
    ----------
    parameters
        Their names.
    """

    def __init__(self, message: str, parameters: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parameters = tuple(parameters)


class FitWarning(UserWarning):
    """A result was returned, and there is something that its user should know."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the user's own call."""
    if (messages := _COLLECTED.get()) is not None:
        messages.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("formulamodels."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what `warn` is told, in place of warning. Other threads are not affected."""
    messages: list[str] = []
    token = _COLLECTED.set(messages)
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)


def listing(items: Iterable[object], most: int = 6) -> str:
    """Join items as prose: "a, b and c", or "a, b and 7 more"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(names: Iterable[object], most: int = 6) -> str:
    """Join names as prose, each in backticks."""
    return listing((f"`{name}`" for name in names), most)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Offer the nearest known name, as a sentence to append, or nothing if none is near."""
    by_key = {other.strip().casefold(): other for other in known}
    nearest = difflib.get_close_matches(name.strip().casefold(), by_key, n=1)
    return f" Did you mean `{by_key[nearest[0]]}`?" if nearest else ""


def check_choice(argument: str, value: object, choices: Sequence[object]) -> None:
    """Refuse an argument that is not one of its few choices."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        offered = ", ".join(map(repr, choices))
        raise ArgumentError(f"`{argument}` must be one of {offered}, not {value!r}.")


def check_options(given: Collection[str], *takers: Callable[..., Any]) -> None:
    """Refuse an option that neither the first function nor those that it calls can take."""
    if not given:
        return
    known = sorted({name for taker in takers for name in _arguments(taker)})
    for name in given:
        if name not in known:
            raise ArgumentError(
                f"`{name}` is no argument of `{takers[0].__name__}`.{suggestion(name, known)} "
                f"It takes {quoted(known, most=len(known))}."
            )


def _arguments(taker: Callable[..., Any]) -> set[str]:
    # Annotations name them all, of a TypedDict too, far sooner than a signature does.
    return inspect.get_annotations(taker).keys() - {"options", "return"}
