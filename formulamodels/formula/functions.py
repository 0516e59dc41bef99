"""The one table of what a formula may call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special


def _logical(test: Callable[..., Any]) -> Callable[..., Any]:
    """Give 1 or 0, and as in R no answer where an argument is undefined."""

    def apply(*values: Any) -> Any:
        undefined = functools.reduce(np.logical_or, map(np.isnan, values))
        return np.where(undefined, np.nan, test(*values))

    return apply


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
CONNECTIVES = {"&": np.logical_and, "|": np.logical_or, "!": np.logical_not}
LOGICAL = {**COMPARISONS, **CONNECTIVES}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: functools.reduce(np.add, terms),
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    **{symbol: _logical(test) for symbol, test in LOGICAL.items()},
}

# Functions that work row by row, by signature.
_ROWWISE: dict[str, Callable[..., Any]] = {
    "exp(x)": np.exp,
    "expm1(x)": np.expm1,
    "log(x)": np.log,
    "log2(x)": np.log2,
    "log10(x)": np.log10,
    "log1p(x)": np.log1p,
    "sqrt(x)": np.sqrt,
    "abs(x)": np.abs,
    "sign(x)": np.sign,
    "floor(x)": np.floor,
    "ceiling(x)": np.ceil,
    "round(x)": np.round,
    "sin(x)": np.sin,
    "cos(x)": np.cos,
    "tan(x)": np.tan,
    "asin(x)": np.arcsin,
    "acos(x)": np.arccos,
    "atan(x)": np.arctan,
    "atan2(y, x)": np.arctan2,
    "sinh(x)": np.sinh,
    "cosh(x)": np.cosh,
    "tanh(x)": np.tanh,
    "asinh(x)": np.arcsinh,
    "acosh(x)": np.arccosh,
    "atanh(x)": np.arctanh,
    "erf(x)": special.erf,
    "erfc(x)": special.erfc,
    "gamma(x)": special.gamma,
    "lgamma(x)": special.gammaln,
    "pnorm(q)": special.ndtr,
    "dnorm(x)": lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
    "plogis(q)": special.expit,
    "ifelse(test, yes, no)": _ifelse,
    "pmin(a, b)": np.minimum,
    "pmax(a, b)": np.maximum,
    "boxcox(z, lambda)": special.boxcox,
}
ROWWISE = {**OPERATORS, **{key.partition("(")[0]: value for key, value in _ROWWISE.items()}}

ROUNDINGS = ("floor", "ceiling", "round")  # no parameter inside them could be estimated

# Functions of a whole column: worked out at the fit, and frozen for prediction.
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "sd": lambda x: np.sqrt(np.sum((x - np.mean(x)) ** 2) / (len(x) - 1)),
    "median": np.median,
    "min": np.min,
    "max": np.max,
}
SIGNATURES = [*_ROWWISE, *(f"{name}(x)" for name in SUMMARIES)]

# Functions that are written out in terms of the others, just as users' own are.
DEFINED = {
    "I(x)": "x",
    "as.numeric(x)": "x + 0",
    "log(x, base)": "log(x)/log(base)",
    "min(a, b)": "pmin(a, b)",
    "max(a, b)": "pmax(a, b)",
    "power(x, p)": "x^p",
    "square(x)": "x^2",
    "exp2(x)": "2^x",
    "round(x, digits)": "round(x*10^digits)/10^digits",
    "cbrt(x)": "sign(x)*abs(x)^(1/3)",
    "hypot(x, y)": "sqrt(x^2 + y^2)",
    "clip(x, low, high)": "pmin(pmax(x, low), high)",
    "scale(x)": "(x - mean(x))/sd(x)",
    "qlogis(p)": "log(p/(1 - p))",
    "pnorm(q, mean)": "pnorm(q - mean)",
    "pnorm(q, sd)": "pnorm(q/sd)",
    "pnorm(q, mean, sd)": "pnorm((q - mean)/sd)",
    "dnorm(x, mean)": "dnorm(x - mean)",
    "dnorm(x, sd)": "dnorm(x/sd)/sd",
    "dnorm(x, mean, sd)": "dnorm((x - mean)/sd)/sd",
    "plogis(q, location)": "plogis(q - location)",
    "plogis(q, scale)": "plogis(q/scale)",
    "plogis(q, location, scale)": "plogis((q - location)/scale)",
    # R's self-starting models. Of two rates that can be exchanged, the search makes the first in
    # the expression the faster, which gives R's `lrc1 > lrc2` and `lKa > lKe`.
    "SSasymp(input, Asym, R0, lrc)": "Asym + (R0 - Asym)*exp(-exp(lrc)*input)",
    "SSasympOff(input, Asym, lrc, c0)": "Asym*(1 - exp(-exp(lrc)*(input - c0)))",
    "SSasympOrig(input, Asym, lrc)": "Asym*(1 - exp(-exp(lrc)*input))",
    "SSbiexp(input, A1, lrc1, A2, lrc2)": "A1*exp(-exp(lrc1)*input) + A2*exp(-exp(lrc2)*input)",
    "SSfol(Dose, input, lKe, lKa, lCl)": (
        "Dose*exp(lKa + lKe - lCl)*(exp(-exp(lKe)*input) - exp(-exp(lKa)*input))"
        "/(exp(lKa) - exp(lKe))"
    ),
    "SSfpl(input, A, B, xmid, scal)": "A + (B - A)/(1 + exp((xmid - input)/scal))",
    "SSgompertz(x, Asym, b2, b3)": "Asym*exp(-b2*b3^x)",
    "SSlogis(input, Asym, xmid, scal)": "Asym/(1 + exp((xmid - input)/scal))",
    "SSmicmen(input, Vm, K)": "Vm*input/(K + input)",
    "SSweibull(x, Asym, Drop, lrc, pwr)": "Asym - Drop*exp(-exp(lrc)*x^pwr)",
}

# Numbers with a name. A column or a declared parameter of the same name hides them.
NAMED_CONSTANTS = {
    **dict.fromkeys(["pi", "π", "math.pi", "numpy.pi"], np.pi),
    **dict.fromkeys(["math.e", "numpy.e"], np.e),
    **dict.fromkeys(["Inf", "np.inf", "math.inf", "numpy.inf"], np.inf),
}

# NumPy's and SciPy's spellings.
SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "ceil": "ceiling",
    "absolute": "abs",
    "fabs": "abs",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
    "pow": "power",
    "expit": "plogis",
    "logit": "qlogis",
    "gammaln": "lgamma",
}
