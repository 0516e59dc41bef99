"""Transformations of the response: to normality, to constant variance, and to a straight line."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Never

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats, quiet
from formulamodels.data.sample import PerRow
from formulamodels.data.source import snapshot
from formulamodels.errors import (
    ArgumentError,
    DataError,
    FitError,
    FormulaError,
    check_choice,
    check_options,
    quoted,
    suggestion,
)
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.functions import OPERATORS
from formulamodels.formula.parser import parse_expression, parse_formula
from formulamodels.formula.printer import as_written, show, show_formula
from formulamodels.formula.tree import Call, Formula, Name, Number, names_in
from formulamodels.linear.api import lm
from formulamodels.linear.boxcox import BoxCox
from formulamodels.linear.boxcox_profile import Powers
from formulamodels.linear.fit import LinearFit
from formulamodels.results.fit import Fit

_LOST = math.log(1e-5)  # y^lambda - 1 has lost five digits when the power is this small
_LARGEST = 100.0  # the logarithm of a power whose square is still far from overflow
_EXACT = 1e-26  # 1 - R² where the residuals are only rounding error
_ANY_POWER = 0.123  # one that no data are made with, so an exact fit there is exact for all
_SPLITS = np.linspace(0, 1, 12)  # quantiles at which a column may change the sign of a base
_MOST_ROUNDS = 50  # of choosing signs and fitting, which seldom takes more than five


@quiet
def boxcox(
    formula: str | LinearFit,
    data: Any = None,
    criterion: Literal["likelihood", "r2"] = "likelihood",
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    contrasts: Mapping[str, str] | None = None,
    functions: Mapping[str, str] | None = None,
    **options: Never,
) -> BoxCox:
    """Find the lambda for which (y^lambda - 1)/lambda best follows a linear model.

    Parameters
    ----------
    formula, data, weights, subset, contrasts, functions
        As for `lm`. The response must be positive. `"z ~ 1"` makes one variable normal.
        A fit by `lm` may stand for all of these.
    criterion
        `"likelihood"` seeks normal errors of constant variance, and `"r2"` the largest R squared.

    Returns
    -------
    BoxCox
        With `lam`, `confint()`, `profile`, `fit` and `plot()`.

    Examples
    --------
    >>> fm.boxcox("Volume ~ log(Height) + log(Girth)", fm.datasets.load("trees"))
    Box-Cox transformation by likelihood: lambda = -0.06732 (95% interval -0.2424 to 0.1095)
    >>> round(fm.boxcox(fm.lm("dist ~ speed", fm.datasets.load("cars"))).lam, 3)
    0.431
    """
    check_options(options, boxcox)
    check_choice("criterion", criterion, ["likelihood", "r2"])
    given = {"weights": weights, "subset": subset, "contrasts": contrasts, "functions": functions}
    if isinstance(formula, Fit):
        plain = _plain_fit(formula, {"data": data, **given})
    else:
        plain = lm(formula, snapshot(data, "`boxcox`"), **given)  # type: ignore[arg-type]
    problem, left = plain._rows.collect("`boxcox`"), parse_formula(plain.formula).left
    assert left is not None
    if problem.errors.is_estimated or plain._design.offsets:
        raise FormulaError("`boxcox` takes neither an offset nor a variance model. Leave it out.")
    if (faulty := problem.response <= 0).any():
        raise DataError(
            f"`{as_written(left)}` must be positive for a Box-Cox transformation, but is not in "
            f"{problem.table.rows_where(faulty)}. Add a constant to it, or leave the rows out."
        )
    powers = Powers(problem, plain._solution)
    if not plain.df_resid or np.ptp(powers.logs) == 0 or powers.unexplained(_ANY_POWER) < _EXACT:
        raise DataError("The model fits every power of the response exactly, so none is best.")
    if criterion == "r2" and plain._solution.rank <= powers.has_constant:
        raise FormulaError('With no predictor R squared is 0. Use criterion="likelihood".')
    lam = float(f"{powers.best(powers.unexplained if criterion == 'r2' else powers.rss):.8g}")
    return BoxCox(lam, criterion, powers, functools.partial(_transformed_fit, plain, powers, lam))


def _plain_fit(fit: Fit, changes: Mapping[str, Any]) -> LinearFit:
    """Check that a fit is by plain or weighted least squares, and make any changes to it."""
    function, _, options = fit._spec
    if not isinstance(fit, LinearFit) or function is not lm:
        raise ArgumentError(f"`boxcox` takes a fit by `lm`, not by `{function.__name__}`.")
    for name in ("sd", "loss"):
        if options.get(name) is not None:
            raise ArgumentError(f"`boxcox` cannot use a fit with `{name}`. Fit it without.")
    changes = {name: value for name, value in changes.items() if value is not None}
    return fit.update(**changes) if changes else fit


def _transformed_fit(plain: LinearFit, powers: Powers, lam: float) -> LinearFit:
    tree = parse_formula(plain.formula)
    left = tree.left
    assert left is not None
    # With no constant the fit depends on the unit, so that must be the profile's own.
    if not (powers.has_constant and _LOST < lam * powers.centre < _LARGEST):
        digits = 1 if powers.has_constant else 8
        left = Call("/", (left, Number(float(f"{math.exp(powers.centre):.{digits}g}"))))
    formula = show_formula(Formula(Call("boxcox", (left, Number(lam))), tree.right))
    return plain.update(formula)


def stabilize(variance: str, response: str = "y") -> Any:
    """Find the transformation that makes a variance constant: the integral of 1/sqrt(variance).

    Parameters
    ----------
    variance
        The variance as an expression of the mean `mu`. Other names are positive constants.
    response
        The name to use in the result.

    Returns
    -------
    SymPy expression
        Its text can stand on the left of a formula: `f"{g} ~ x"`.

    Examples
    --------
    >>> fm.stabilize("mu"), fm.stabilize("mu^2"), fm.stabilize("mu*(1 - mu)", "share")
    (2*sqrt(y), log(y), 2*asin(sqrt(share)))
    """
    import sympy

    from formulamodels.symbolic.linearising import symbolic
    from formulamodels.symbolic.stabilising import stabilising

    node = with_constants(expand(parse_expression(variance)), ())
    names = names_in(node)
    is_free = isinstance(response, str) and (response == "mu" or response not in names)
    if not is_free or (names and "mu" not in names):
        raise FormulaError(
            'Write the variance in terms of the mean `mu`, as in "mu^2", and give as `response` '
            "a name that it does not use."
        )
    expression = symbolic(node, names)
    positive = {s: sympy.Symbol(s.name, positive=True) for s in expression.free_symbols}
    expression, mean = expression.xreplace(positive), sympy.Symbol("mu", positive=True)
    if expression.is_nonpositive or expression.has(sympy.zoo, sympy.nan, sympy.I):
        raise FormulaError(f"A variance must be positive, and `{variance}` is not.")
    if (integral := stabilising(expression, mean)) is None:
        raise FormulaError(
            f"No closed form was found for the integral of 1/sqrt({variance}). Weight the fit "
            "instead, with a variance model such as fm.var_power()."
        )
    plain = {symbol: sympy.Symbol(symbol.name) for symbol in integral.free_symbols}
    return integral.xreplace(plain | {mean: sympy.Symbol(show(Name(response)))})


@dataclass(frozen=True)
class Linearization:
    """A linear `formula` for a nonlinear model, and the way back to its `parameters`."""

    formula: str
    parameters: tuple[str, ...]
    _ways: list[Any] = field(repr=False)
    _mirrored: str | None = field(default=None, repr=False)  # where an even power's base is < 0

    def estimate(self, data: Any, **options: Any) -> pd.Series[float]:
        """Fit `formula` with `lm` and its options, and work out the parameters.

        Where a sign is open, as that of a width is, the parameter is taken to be positive. The
        base of an even power, as in `(a + b*x)^2`, gets the sign that fits best in each row.
        """
        from formulamodels.symbolic.linearising import coefficients

        fit = lm(self.formula, data, **options)
        coef = fit.coef.to_numpy()
        if len(coef) != len(self.parameters) or np.isnan(coef).any():
            raise FitError(
                f"`{self.formula}` does not give one estimate for each of "
                f"{quoted(self.parameters)}: its columns must be numeric, and not collinear."
            )
        if self._mirrored is not None:
            with contextlib.suppress(DataError):  # no negative base gives some row's response
                coef = _with_best_signs(fit, lm(self._mirrored, data, **options))
        values = dict(zip(coefficients(len(coef)), coef.tolist(), strict=True))
        found = np.array([[complex(p.subs(values).evalf()) for p in way] for way in self._ways])
        real = found[np.isfinite(found).all(axis=1) & ~found.imag.any(axis=1)].real
        if not len(real):
            raise FitError(
                f"No real values of {quoted(self.parameters)} give the coefficients of "
                f"`{self.formula}`. The model does not have the shape of these data."
            )
        return pd.Series(real[(real > 0).sum(axis=1).argmax()], list(self.parameters))


def _with_best_signs(fit: LinearFit, mirrored: LinearFit) -> Floats:
    """The coefficients when each row takes the response of whichever fit suits it.

    Choosing and fitting alternate, as in k-means, from splits of the rows along each column.
    """
    problem = fit._rows.collect("`estimate` for an even power")
    columns = (
        problem.model.gradient(fit._estimates, problem.table) * np.sqrt(problem.weights)[:, None]
    )
    first, second = (
        np.sqrt(problem.weights) * each._residuals + columns @ each._estimates
        for each in (fit, mirrored)
    )
    solver = np.linalg.pinv(columns)

    def settled(takes_first: Any) -> tuple[float, Floats]:
        for _ in range(_MOST_ROUNDS):
            fitted = columns @ (coef := solver @ np.where(takes_first, first, second))
            is_nearer = abs(first - fitted) <= abs(second - fitted)
            if np.array_equal(is_nearer, takes_first):
                break
            takes_first = is_nearer
        return float(np.linalg.norm(np.where(is_nearer, first, second) - fitted)), coef

    splits = [
        column >= edge for column in columns.T for edge in np.unique(np.quantile(column, _SPLITS))
    ]
    results = [settled(side) for split in splits for side in (split, ~split)]
    least = min(length for length, _ in results)
    # The mirror image of a solution often fits just as well. The first has mostly positive bases.
    rounding = math.sqrt(_EXACT) * np.linalg.norm(first)
    coef = next(coef for length, coef in results if length <= least + rounding)
    return (
        fit._estimates
        if (abs(first - columns @ coef) <= abs(second - columns @ coef)).all()
        else coef
    )


def linearize(
    formula: Any, variables: Iterable[Any], *, functions: Mapping[str, str] | None = None
) -> Linearization:
    """Find a transformation that makes a nonlinear model linear.

    It transforms the errors too, so the estimates differ from those of `nls`.

    Parameters
    ----------
    formula, functions
        As for `nls`.
    variables
        The columns on the right side. Its other names are parameters.

    Examples
    --------
    >>> line = fm.linearize("Volume ~ a*Girth^b", variables=["Girth"])
    >>> line.formula
    'log(Volume) ~ log(Girth)'
    >>> line.estimate(fm.datasets.load("trees")).round(3).to_dict()
    {'a': 0.095, 'b': 2.2}
    """
    import sympy

    from formulamodels.symbolic.from_sympy import one_response
    from formulamodels.symbolic.linearising import SIGN, linear_form, symbolic

    system = one_response(formula, functions, "linearize")
    tree, names = system.responses[0], system.names
    if tree.left is None or not isinstance(variables, Iterable):
        raise FormulaError('Give a response and variables: linearize("y ~ a*x^b", ["x"]).')
    variables = [variables] if isinstance(variables, str) else list(map(str, variables))
    for name in {*variables} - {*names}:
        raise FormulaError(f"The formula has no variable `{name}`.{suggestion(name, names)}")
    columns = {*variables, *names_in(tree.left)}
    sides = [with_constants(side, variables) for side in (tree.left, tree.right)]
    parameters = [name for name in names if name in names_in(sides[1]).keys() - columns]
    if not parameters:
        raise FormulaError("The formula has no parameter: all its names are among `variables`.")
    left, right = (symbolic(side, parameters) for side in sides)
    if (found := linear_form(left, right, parameters)) is None:
        raise FormulaError(
            f"No transformation was found that makes `{formula}` linear, with one coefficient for "
            f"each of {quoted(parameters)}. Fit it with fm.nls, which needs no start values."
        )
    (left, offset, terms), ways = found
    parts = [_term(column) for column in terms if column != 1]
    if 1 not in terms:
        parts.insert(0, "0")
    if offset != 0:
        parts.append(f"offset({_text(offset)})")

    def with_sign(sign: int) -> str:
        return f"{_text(left.subs(SIGN, sign))} ~ {' + '.join(parts) or 1}"

    can_be_negative = left.has(SIGN) and not left.subs(SIGN, -1).has(sympy.I)
    mirrored = with_sign(-1) if can_be_negative else None
    return Linearization(with_sign(1), tuple(parameters), ways, mirrored)


def _text(expression: Any) -> str:
    import sympy

    spellings = {sympy.E: sympy.Symbol("exp(1)")}
    spelt = expression.xreplace(spellings).replace(sympy.Abs, sympy.Function("abs"))
    return show(parse_expression(str(spelt)))


def _term(column: Any) -> str:
    node = parse_expression(text := _text(column))
    if isinstance(node, Call) and node.function == "(":
        return f"as.numeric{text}"  # a comparison, which would otherwise be a factor
    return f"I({text})" if isinstance(node, Call) and node.function in OPERATORS else text
