"""What a function does with the `**options` that it passes on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any

from formulamodels.errors import FormulaError, quoted, suggestion


def check_options(given: Collection[str], *takers: Callable[..., Any]) -> None:
    """Refuse an option that neither the first function nor those that it calls can take."""
    if not given:
        return
    known = sorted({name for taker in takers for name in _arguments(taker)})
    for name in given:
        if name not in known:
            raise FormulaError(
                f"`{name}` is no argument of `{takers[0].__name__}`.{suggestion(name, known)} "
                f"It takes {quoted(known, most=len(known))}."
            )


def _arguments(taker: Callable[..., Any]) -> set[str]:
    # Annotations name them all, of a TypedDict too, far sooner than a signature does.
    return inspect.get_annotations(taker).keys() - {"options", "return"}
