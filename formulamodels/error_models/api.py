"""Models of the errors, for the arguments `weights=`, `correlation=` and `loss=`."""

from __future__ import annotations

import math
import numbers
from typing import Any

from formulamodels.error_models import empirical, variance
from formulamodels.error_models.correlation import Correlation
from formulamodels.error_models.m_estimation import HUBER
from formulamodels.error_models.robust import Huber
from formulamodels.error_models.variance import FITTED, VarianceModel
from formulamodels.errors import ArgumentError
from formulamodels.formula.parser import parse_formula


def var_model(formula: str) -> VarianceModel:
    """An SD that follows a linear formula, fitted to the absolute residuals.

    Parameters
    ----------
    formula
        One-sided, such as `"~ x"`. It may use `.fitted`, the fitted values.

    Examples
    --------
    >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"), weights=fm.var_model("~ speed"))
    >>> fit.variance.coef.round(2).to_dict()
    {'(Intercept)': 1.61, 'speed': 0.64}
    """
    if parse_formula(formula).left is not None:
        raise ArgumentError('`var_model` takes a formula with no left side, such as "~ x".')
    return empirical.Regression(formula.strip())


def var_replicates(x: str) -> VarianceModel:
    """The SD of the replicates at each value of the column `x`.

    Such SDs are noisy, and intervals are widened to allow for that. With few replicates,
    `var_power` gives shorter ones.

    Examples
    --------
    >>> teeth = fm.datasets.load("ToothGrowth")
    >>> fm.lm("len ~ log(dose)", teeth, weights=fm.var_replicates("dose")).variance.coef.round(2)
    0.5    4.50
    1      4.42
    2      3.77
    dtype: float64
    """
    return empirical.Replicates(_text("x", x))


def var_ident(group: str) -> VarianceModel:
    """An SD for each level of the column `group`, as a ratio to that of the first row's level.

    Examples
    --------
    >>> plants = fm.datasets.load("PlantGrowth")
    >>> fm.lm("weight ~ group", plants, weights=fm.var_ident("group")).variance.coef.round(3)
    ctrl    1.000
    trt1    1.361
    trt2    0.759
    dtype: float64
    """
    return variance.ByGroup(_text("group", group))


def var_power(v: str | None = None, power: float | None = None) -> VarianceModel:
    """An SD in proportion to |v|^power.

    Parameters
    ----------
    v
        A column or an expression. By default the fitted values, `.fitted`.
    power
        Held if it is given, and otherwise estimated.

    Examples
    --------
    >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"), weights=fm.var_power("speed"))
    >>> fit.variance.coef.round(3).to_dict()
    {'power': 0.8}
    """
    return variance.Power(_covariate(v), _power(power))


def var_const_power(v: str | None = None, power: float | None = None) -> VarianceModel:
    """An SD in proportion to const + |v|^power, which stays positive where `v` is zero.

    The arguments are those of `var_power`.

    Examples
    --------
    >>> weights = fm.var_const_power("Time", power=1)
    >>> fit = fm.nls("weight ~ a*exp(k*Time)", fm.datasets.load("ChickWeight"), weights=weights)
    >>> fit.variance.coef.round(2).to_dict()
    {'const': 0.4, 'power': 1.0}
    """
    return variance.ConstPower(_covariate(v), _power(power))


def var_exp(v: str | None = None) -> VarianceModel:
    """An SD in proportion to exp(expon*v), where `v` is by default the fitted values.

    Examples
    --------
    >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"), weights=fm.var_exp("speed"))
    >>> fit.variance.coef.round(3).to_dict()
    {'expon': 0.059}
    """
    return variance.Exponential(_covariate(v))


def cor_ar1(time: str | None = None, by: str | None = None) -> Correlation:
    """Errors whose correlation is phi^|time apart|, for `gls` and `nls`.

    Parameters
    ----------
    time
        A column or an expression. By default the row's place in its group, so that rows that are
        left out leave gaps. Only if times are a few whole numbers apart can phi be negative.
    by
        A column whose levels are series that are independent of each other.

    Examples
    --------
    >>> fit = fm.gls("level ~ year", fm.datasets.load("LakeHuron"), correlation=fm.cor_ar1("year"))
    >>> fit.correlation.coef.round(3).to_dict()
    {'phi': 0.825}
    """
    time = None if time is None else _text("time", time)
    return Correlation(time, None if by is None else _text("by", by))


def huber(k: float = HUBER, scale: float | None = None) -> Huber:
    """Huber's loss, for `loss=`: a square up to `k` times the scale, and a straight line beyond.

    Parameters
    ----------
    k
        The tuning constant. The default, that of `loss="huber"`, is 95% efficient if the errors
        are normal. A smaller one resists outliers more.
    scale
        The SD of a good row's error with weight 1, if it is known. By default it is estimated from
        the median absolute residual. SciPy's `f_scale` is `k` times `scale`.

    Examples
    --------
    >>> fit = fm.lm("dist ~ speed", fm.datasets.load("cars"), loss=fm.huber(1, scale=10))
    >>> fit.coef.round(2).tolist()
    [-15.72, 3.66]
    """
    for argument, value in ("k", k), ("scale", 1 if scale is None else scale):
        if isinstance(value, bool) or not (
            isinstance(value, numbers.Real) and 0 < value < math.inf
        ):
            raise ArgumentError(f"`{argument}` must be a positive number, not {value!r}.")
    return Huber(float(k), None if scale is None else float(scale))


def _text(argument: str, given: Any) -> str:
    if not isinstance(given, str) or given.lstrip().startswith("~"):
        raise ArgumentError(
            f'`{argument}` names a column, as "x" does, and cannot be {given!r:.60}.'
        )
    return given


def _covariate(given: Any) -> str:
    return FITTED if given is None else _text("v", given)


def _power(given: Any) -> float | None:
    if given is not None and not (isinstance(given, numbers.Real) and math.isfinite(given)):
        raise ArgumentError(f"`power` must be a finite number, not {given!r}.")
    return None if given is None else float(given)
