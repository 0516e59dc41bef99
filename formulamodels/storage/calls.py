"""Store the call that made a fit, without the options that have a value for each row."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulamodels.formula import tree
from formulamodels.formula.system import own_functions
from formulamodels.linear.api import gls, lm
from formulamodels.linear.glm import glm
from formulamodels.mixed.api import lme, nlme
from formulamodels.nonlinear.api import nls
from formulamodels.nonlinear.equations import Equations
from formulamodels.penalised.api import bridge, elastic_net, lasso, ridge
from formulamodels.results.serialisation import RECORDS
from formulamodels.results.spec import FitSpec
from formulamodels.storage.records import plain, record

_FITTERS = (lm, gls, glm, nls, lme, nlme, ridge, lasso, elastic_net, bridge)
_FUNCTIONS = {function.__name__: function for function in _FITTERS}
# The options that may be lists. In any other, an array is taken to have a value for each row.
_BY_NAME = {"start", "bounds", "fixed", "parameters", "contrasts", "experiment", "functions"}
_BY_NAME |= {"lam", "unpenalized"}


class NotStored(NamedTuple):
    """Stands for an option's values by row."""


def not_stored(options: Mapping[str, Any]) -> list[str]:
    """The options of a loaded call that have lost their values by row."""
    return [
        name
        for name, value in options.items()
        if NotStored in map(type, value.values() if isinstance(value, dict) else [value])
    ]


def without_rows(value: Any) -> Any:
    """An option as it is if it is a rule, such as a column's name, and `NotStored` otherwise."""
    if isinstance(value, Mapping):
        return {key: without_rows(each) for key, each in value.items()}
    is_rule = isinstance(value, str | int | float | np.generic | None) or type(value) in RECORDS
    return value if is_rule else NotStored()


def _plain(value: Any) -> Any:
    """An option in JSON's own kinds of container."""
    if isinstance(value, str) or type(value) in RECORDS:
        return value
    if isinstance(value, Mapping | pd.Series):
        return {key: _plain(each) for key, each in value.items()}
    with contextlib.suppress(TypeError):  # it may be a single value
        return [_plain(each) for each in value]
    return value


def _write(call: FitSpec) -> dict[str, Any]:
    stored = {n: _plain(v) if n in _BY_NAME else without_rows(v) for n, v in call.options.items()}
    return {"function": call.function.__name__, "formula": call.formula, "options": stored}


def _read(function: str, formula: str, options: dict[str, Any]) -> FitSpec:
    own_functions(options.get("functions"))  # refuses what is not a dict of functions
    return FitSpec(_FUNCTIONS[function], formula, options)


def _equations(text: str, statements: tuple[tree.Statement, ...]) -> Equations:
    equations = Equations(text)
    equations.statements = statements
    return equations


record("call", FitSpec, _write, _read)
plain("not stored", NotStored, "")
plain("equation", tree.Formula, "left right")
plain("derivative", tree.Derivative, "name right")
plain("initial value", tree.Initial, "name right time")
record(
    "SymPy equations",
    Equations,
    lambda equations: {"text": str.__str__(equations), "statements": equations.statements},
    _equations,
)
