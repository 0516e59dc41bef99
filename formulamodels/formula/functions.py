"""The functions that NumPy or SciPy compute, with all that the package knows of each.

A new function is one entry here. Those that are written in terms of others are in `definitions`.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from formulamodels.arrays import EPSILON
from formulamodels.formula.tree import LOOPS, Call, Node

_ANGLE_ERROR = 4 * EPSILON  # relative, in a product of a few numbers such as 2*pi*k*t/12
_LARGEST_ANGLE = 1e11  # past this, that error is no longer small beside a whole turn


@dataclass(frozen=True)
class Function:
    """A function that works row by row. Its text fields are formulas in its own arguments.

    Attributes
    ----------
    signature
        Its name and arguments.
    numpy
        Its value, for numbers or arrays.
    sympy
        Its form in SymPy's names, unless SymPy has it under our name.
    opcode, composition
        How the tape computes it: by an instruction of its own, or from other functions. With
        neither, the tape calls the compiled loop of the ufunc `numpy`.
    slopes
        Derivatives by argument, in which `value` is the function's value. SymPy gives the others,
        and where it has no closed form they are central differences.
    inverse
        The argument that gives a value. A value outside the range maps to the edge of the domain.
    oscillates
        Whether it goes up and down as its last argument grows.
    """

    signature: str
    numpy: Callable[..., Any]
    sympy: str = ""
    opcode: str = ""
    composition: str = ""
    slopes: dict[str, str] = field(default_factory=dict)
    inverse: Callable[[Any], Any] | None = None
    oscillates: bool = False

    @functools.cached_property
    def name(self) -> str:
        """What a formula calls it."""
        return self.signature.partition("(")[0]

    @functools.cached_property
    def arguments(self) -> tuple[str, ...]:
        """The names of its arguments."""
        return tuple(self.signature.partition("(")[2].removesuffix(")").split(", "))

    @functools.cached_property
    def ufunc(self) -> np.ufunc | None:
        """The ufunc behind `numpy`, if there is one."""
        inner = inspect.unwrap(self.numpy)
        return inner if isinstance(inner, np.ufunc) else None

    def loop_types(self, is_complex: bool) -> str:
        """NumPy's code for the types of its loop. Only the last argument can be complex."""
        return "d" * (len(self.arguments) - 1) + ("D->D" if is_complex else "d->d")

    def has_loop(self, is_complex: bool) -> bool:
        """Whether its ufunc has a loop for real, or for complex, values."""
        return self.ufunc is not None and self.loop_types(is_complex) in self.ufunc.types


def _trigamma(z: str) -> str:
    """The slope of digamma from 0.5 up, for which SciPy has no public ufunc.

    Ten steps of its recurrence reach the range of its asymptotic series, which then has 14 digits.
    """
    steps, far = " + ".join(f"1/({z} + {k})^2" for k in range(10)), f"({z} + 10)"
    bernoulli = {1: "1", 2: "1/2", 3: "1/6", 5: "-1/30", 7: "1/42", 9: "-1/30", 11: "5/66"}
    return f"({steps} + {' + '.join(f'({b})/{far}^{power}' for power, b in bernoulli.items())})"


def _logical(test: Callable[..., Any]) -> Callable[..., Any]:
    """Give 1 or 0, and as in R no answer where an argument is undefined."""

    def apply(*values: Any) -> Any:
        undefined = functools.reduce(np.logical_or, map(np.isnan, values))
        return np.where(undefined, np.nan, test(*values))

    return apply


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _with_exact_zeros(wave: np.ufunc) -> Callable[[Any], Any]:
    """Give 0 for a value that is only the angle's rounding error, as sin(pi*t) is at whole t.

    A column of such errors would otherwise be fitted as if it were data.
    """

    @functools.wraps(wave)
    def apply(angle: Any) -> Any:
        value, size = wave(angle), np.abs(angle)
        is_zero = np.abs(value) < _ANGLE_ERROR * size
        return np.where(is_zero & (size < _LARGEST_ANGLE), 0.0, value) if is_zero.any() else value

    return apply


_sin, _cos = _with_exact_zeros(np.sin), _with_exact_zeros(np.cos)


@functools.wraps(np.tan)
def _tan(angle: Any) -> Any:
    return np.tan(angle) if np.iscomplexobj(angle) else _sin(angle) / _cos(angle)


def _sinc(x: Any) -> Any:
    angle = np.pi * np.where(x == 0, EPSILON, x)
    return _sin(angle) / angle


def _round(x: Any, digits: Any) -> Any:
    """Round the number as it is stored, as Python does: 0.15 lies just below a half."""
    x, digits = np.broadcast_arrays(x, np.rint(digits))
    scale = 10.0 ** np.abs(digits)
    scaled = np.where(digits < 0, x / scale, x * scale)
    result = np.where(digits < 0, np.rint(scaled) * scale, np.rint(scaled) / scale)
    result = np.where(np.isinf(scaled) | (np.abs(scaled) > 1 / EPSILON), x, result)
    ties = (np.abs(scaled - np.rint(scaled)) == 0.5) & (digits != 0)  # scaling may have made them
    pairs = zip(x[ties].tolist(), digits[ties].tolist(), strict=True)
    result[ties] = [round(number, int(places)) for number, places in pairs]
    return result


def _lambertw(x: Any) -> Any:
    return np.where(x >= -1 / np.e, np.where(x == -1 / np.e, -1, special.lambertw(x).real), np.nan)


def _within(low: float, high: float, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: function(np.clip(value, low, high))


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
_INF, _RIGHT_ANGLE = np.inf, np.pi / 2
_FLAT = {"x": "0", "y": "0"}

# fmt: off
_OPERATORS = [
    Function("+(x, y)", lambda *terms: functools.reduce(np.add, terms), opcode="ADD"),
    Function("-(x)", np.negative, opcode="NEGATE", inverse=np.negative),
    Function("*(x, y)", np.multiply, opcode="MULTIPLY"),
    Function("/(x, y)", np.divide, opcode="DIVIDE"),
    Function("^(x, y)", np.power, opcode="POWER"),
    Function("%%(x, y)", np.remainder, "Mod(x, y)", slopes={"x": "1", "y": "-(x %/% y)"}),
    Function("%/%(x, y)", np.floor_divide, "floor(x/y)", slopes=_FLAT),
    Function("<(x, y)", _logical(np.less), opcode="LESS"),
    Function("==(x, y)", _logical(np.equal), opcode="EQUAL"),
    Function(">(x, y)", _logical(np.greater), composition="y < x"),
    Function("<=(x, y)", _logical(np.less_equal), composition="1 - (y < x)"),
    Function(">=(x, y)", _logical(np.greater_equal), composition="1 - (x < y)"),
    Function("!=(x, y)", _logical(np.not_equal), composition="1 - (x == y)"),
    Function("!(x)", _logical(np.logical_not), composition="ifelse(x, 0, 1)"),
    Function("&(x, y)", _logical(np.logical_and), composition="ifelse(x, 1, 0)*ifelse(y, 1, 0)"),
    Function("|(x, y)", _logical(np.logical_or), composition="0 < abs(x) + abs(y)"),
    Function("1i(x)", lambda x: 1j * x, "I*x"),
]
_PIECEWISE = [
    Function("ifelse(test, yes, no)", _ifelse, opcode="SELECT"),
    Function("abs(x)", np.abs, "Abs(x)", "ABS", slopes={"x": "sign(x)"}),
    Function("sign(x)", np.sign, composition="(0 < x) - (x < 0)"),
    Function("pmin(a, b)", np.minimum, "Min(a, b)", composition="ifelse(b < a, b, a)"),
    Function("pmax(a, b)", np.maximum, "Max(a, b)", composition="ifelse(a < b, b, a)"),
    Function("floor(x)", np.floor, slopes=_FLAT),
    Function("ceiling(x)", np.ceil, slopes=_FLAT),
    Function("rint(x)", np.rint, "round(x, 0)", slopes=_FLAT),
    Function("round(x, digits)", _round, composition="rint(x*10^digits)/10^digits"),
]
_ELEMENTARY = [
    Function("exp(x)", np.exp, opcode="EXP", slopes={"x": "value"},
             inverse=_within(0, _INF, np.log)),
    Function("expm1(x)", np.expm1, "exp(x) - 1", "EXPM1", slopes={"x": "exp(x)"},
             inverse=_within(-1, _INF, np.log1p)),
    Function("log(x)", np.log, opcode="LOG", slopes={"x": "1/x"}, inverse=np.exp),
    Function("log2(x)", np.log2, "log(x, 2)", composition="log(x)/log(2)", inverse=np.exp2),
    Function("log10(x)", np.log10, "log(x, 10)", composition="log(x)/log(10)",
             inverse=lambda value: 10.0**value),
    Function("log1p(x)", np.log1p, "log(1 + x)", slopes={"x": "1/(1 + x)"}, inverse=np.expm1),
    Function("sqrt(x)", np.sqrt, opcode="SQRT", slopes={"x": "0.5/value"},
             inverse=_within(0, _INF, np.square)),
    Function("sin(x)", _sin, opcode="SIN", slopes={"x": "cos(x)"}, oscillates=True),
    Function("cos(x)", _cos, opcode="COS", slopes={"x": "-sin(x)"}, oscillates=True),
    Function("tan(x)", _tan, oscillates=True),
    Function("asin(x)", np.arcsin, inverse=_within(-_RIGHT_ANGLE, _RIGHT_ANGLE, np.sin)),
    Function("acos(x)", np.arccos, inverse=_within(0, np.pi, np.cos)),
    Function("atan(x)", np.arctan, inverse=_within(-_RIGHT_ANGLE, _RIGHT_ANGLE, np.tan)),
    Function("atan2(y, x)", np.arctan2),
    Function("sinh(x)", np.sinh, inverse=np.arcsinh),
    Function("cosh(x)", np.cosh),
    Function("tanh(x)", np.tanh, slopes={"x": "1 - value^2"}, inverse=_within(-1, 1, np.arctanh)),
    Function("asinh(x)", np.arcsinh, inverse=np.sinh),
    Function("acosh(x)", np.arccosh, inverse=_within(0, _INF, np.cosh)),
    Function("atanh(x)", np.arctanh, inverse=np.tanh),
    # Near 0 the derivatives of these two quotients cancel, so Taylor series stand in.
    Function("sinc(x)", _sinc, "sinc(pi*x)", oscillates=True,
             composition="ifelse(abs(x) < 0.02, sinc_series((pi*x)^2), sin(pi*x)/(pi*x))"),
    Function("boxcox(z, lambda)", special.boxcox, "(z^lambda - 1)/lambda",
             composition="ifelse(abs(lambda*log(z)) < 0.01, log(z)*exprel_series(lambda*log(z)), "
                         "expm1(lambda*log(z))/lambda)"),
    Function("xlogy(x, y)", special.xlogy, "x*log(y)",
             slopes={"x": "log(y)", "y": "ifelse(x == 0, 0, x/y)"}),
]
_COMPLEX = [
    Function("Re(z)", np.real, "re(z)"),
    Function("Im(z)", np.imag, "im(z)"),
    Function("Arg(z)", np.angle, "arg(z)", composition="atan2(Im(z), Re(z))"),
    Function("Conj(z)", np.conj, "conjugate(z)"),
]
# Far from 0 the usual derivatives of erfcx, dawsn and wofz cancel, so an asymptotic series is used.
_ERROR_FUNCTIONS = [
    Function("erf(x)", special.erf, inverse=_within(-1, 1, special.erfinv)),
    Function("erfc(x)", special.erfc, inverse=_within(0, 2, special.erfcinv)),
    Function("erfinv(x)", special.erfinv, inverse=special.erf),
    Function("erfcx(x)", special.erfcx, "exp(x^2)*erfc(x)", slopes={
        "x": "ifelse(Re(x) > 30, erf_tail(-1/x^2)/sqrt(pi), 2*x*value - 2/sqrt(pi))"}),
    Function("dawsn(x)", special.dawsn, "sqrt(pi)*exp(-x^2)*erfi(x)/2", slopes={
        "x": "ifelse(abs(Re(x)) > 30 + abs(Im(x)), -erf_tail(1/x^2)/2, 1 - 2*x*value)"}),
    Function("wofz(z)", special.wofz, "exp(-z^2)*erfc(-I*z)", slopes={
        "z": "ifelse(abs(Re(z)) + Im(z) > 40, -1i/sqrt(pi)*erf_tail(1/z^2), "
             "2i/sqrt(pi) - 2*z*value)"}),
    Function("voigt_profile(x, sigma, gamma)", special.voigt_profile,
             "re(exp((gamma - I*x)^2/(2*sigma^2))*erfc((gamma - I*x)/(sqrt(2)*sigma)))"
             "/(sigma*sqrt(2*pi))",
             composition="ifelse(sigma == 0, gamma/pi/(x^2 + gamma^2), "
                         "Re(wofz((x + 1i*gamma)/(sigma*sqrt(2))))/(sigma*sqrt(2*pi)))"),
]
_DISTRIBUTIONS = [
    Function("dnorm(x)", lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
             "exp(-x^2/2)/sqrt(2*pi)", composition="exp(-x^2/2)/sqrt(2*pi)"),
    Function("pnorm(q)", special.ndtr, "erfc(-q/sqrt(2))/2", slopes={"q": "dnorm(q)"},
             inverse=_within(0, 1, special.ndtri)),
    Function("qnorm(p)", special.ndtri, "sqrt(2)*erfinv(2*p - 1)", slopes={"p": "1/dnorm(value)"},
             inverse=special.ndtr),
    Function("plogis(q)", special.expit, "1/(1 + exp(-q))", composition="1/(1 + exp(-q))",
             inverse=_within(0, 1, special.logit)),
    Function("stdtr(df, t)", special.stdtr,
             "1/2 + t*hyper([1/2, (df + 1)/2], [3/2], -t^2/df)/(sqrt(df)*beta(1/2, df/2))",
             slopes={"t": "dt(t, df)"}),
]
_GAMMA_FUNCTIONS = [
    Function("gamma(x)", special.gamma),
    Function("lgamma(x)", special.gammaln, "loggamma(x)", slopes={"x": "digamma(x)"}),
    Function("digamma(x)", special.digamma, slopes={
        "x": f"ifelse(Re(x) < 0.5, (pi/sin(pi*x))^2 - {_trigamma('(1 - x)')}, {_trigamma('x')})"}),
    Function("beta(a, b)", special.beta),
    Function("lbeta(a, b)", special.betaln, "log(beta(a, b))"),
    Function("gammainc(a, x)", special.gammainc, "lowergamma(a, x)/gamma(a)",
             slopes={"x": "dgamma(x, a)"}),
    Function("gammaincc(a, x)", special.gammaincc, "uppergamma(a, x)/gamma(a)",
             slopes={"x": "-dgamma(x, a)"}),
    Function("betainc(a, b, x)", special.betainc, "betainc_regularized(a, b, 0, x)",
             slopes={"x": "dbeta(x, a, b)"}),
    Function("expi(x)", special.expi, "Ei(x)"),
    Function("exp1(x)", special.exp1, "expint(1, x)"),
]
# Their recurrences give each derivative from the value and one more call, where SymPy needs two.
_AT_ZERO = "ifelse(v == 0, 0, v/2*0^(v - 1))"
_BESSEL_FUNCTIONS = [
    Function("jv(v, z)", special.jv, "besselj(v, z)", oscillates=True,
             slopes={"z": f"ifelse(abs(z) == 0, {_AT_ZERO}, v/z*value - jv(v + 1, z))"}),
    Function("yv(v, z)", special.yv, "bessely(v, z)", oscillates=True,
             slopes={"z": "yv(v - 1, z) - v/z*value"}),
    Function("iv(v, z)", special.iv, "besseli(v, z)",
             slopes={"z": f"ifelse(abs(z) == 0, {_AT_ZERO}, v/z*value + iv(v + 1, z))"}),
    Function("kv(v, z)", special.kv, "besselk(v, z)", slopes={"z": "-kv(v - 1, z) - v/z*value"}),
    Function("ive(v, z)", special.ive, "exp(-Abs(z))*besseli(v, z)",
             slopes={"z": "(ive(v - 1, z) + ive(v + 1, z))/2 - sign(z)*value"}),
    Function("kve(v, z)", special.kve, "exp(z)*besselk(v, z)",
             slopes={"z": "value - (kve(v - 1, z) + kve(v + 1, z))/2"}),
    Function("j0(x)", special.j0, "besselj(0, x)", slopes={"x": "-j1(x)"}, oscillates=True),
    Function("j1(x)", special.j1, "besselj(1, x)", oscillates=True,
             slopes={"x": "ifelse(x == 0, 0.5, j0(x) - value/x)"}),
    Function("y0(x)", special.y0, "bessely(0, x)", slopes={"x": "-y1(x)"}, oscillates=True),
    Function("y1(x)", special.y1, "bessely(1, x)", slopes={"x": "y0(x) - value/x"},
             oscillates=True),
    Function("i0(x)", special.i0, "besseli(0, x)", slopes={"x": "i1(x)"}),
    Function("i1(x)", special.i1, "besseli(1, x)",
             slopes={"x": "ifelse(x == 0, 0.5, i0(x) - value/x)"}),
    Function("k0(x)", special.k0, "besselk(0, x)", slopes={"x": "-k1(x)"}),
    Function("k1(x)", special.k1, "besselk(1, x)", slopes={"x": "-k0(x) - value/x"}),
]
_OTHERS = [
    Function("ellipk(m)", special.ellipk, "elliptic_k(m)", slopes={
        "m": "ifelse(abs(m) < 1e-4, pi/8*(1 + m*(9/8 + m*75/64)), "
             "(ellipe(m)/(1 - m) - value)/(2*m))"}),
    Function("ellipe(m)", special.ellipe, "elliptic_e(m)", slopes={
        "m": "ifelse(abs(m) < 1e-4, -pi/8*(1 + m*(3/8 + m*15/64)), (value - ellipk(m))/(2*m))"}),
    Function("wrightomega(x)", special.wrightomega, "LambertW(exp(x))",
             slopes={"x": "value/(1 + value)"}, inverse=lambda w: w + np.log(np.maximum(w, 0))),
    # SciPy's lambertw is not a ufunc. At 0 a series stands in, since log(x) has no derivative.
    # Below 0, an imaginary part of exactly pi would give the other branch.
    Function("lambertw(x)", _lambertw, "LambertW(x)",
             inverse=_within(-1, _INF, lambda w: w * np.exp(w)),
             composition="ifelse(abs(x) < 1e-9, x - x^2, ifelse(x > 0, wrightomega(log(x)), "
                         "Re(wrightomega(log(-x) + 1i*(pi - 4e-16))) + 0*sqrt(x + exp(-1))))"),
]
# fmt: on

# What the entries above use besides the built-in functions.
SERIES = {
    "sinc_series(u)": "1 - u*(1/6 - u*(1/120 - u*(1/5040 - u/362880)))",
    "exprel_series(u)": "1 + u*(1/2 + u*(1/6 + u*(1/24 + u*(1/120 + u*(1/720 + u/5040)))))",
    "erf_tail(u)": "u*(1 + u*(3/2 + u*(15/4 + u*(105/8 + u*(945/16 + u*10395/32)))))",
}

# Bessel functions of a small whole order, which are ten times faster this way. The recurrences for
# J and I would lose digits.
BY_ORDER: dict[tuple[str, float | None], str] = {
    **{(f"{kind}v", order): f"{kind}{order}(z)" for kind in "jyik" for order in (0, 1)},
    **{("kv", order): "2*(v - 1)/z*kv(v - 1, z) + kv(v - 2, z)" for order in range(2, 9)},
    **{("yv", order): "2*(v - 1)/z*yv(v - 1, z) - yv(v - 2, z)" for order in range(2, 9)},
}

FUNCTIONS = {
    function.name: function
    for family in (
        _OPERATORS,
        _PIECEWISE,
        _ELEMENTARY,
        _COMPLEX,
        _ERROR_FUNCTIONS,
        _DISTRIBUTIONS,
        _GAMMA_FUNCTIONS,
        _BESSEL_FUNCTIONS,
        _OTHERS,
    )
    for function in family
}
ROWWISE = {name: function.numpy for name, function in FUNCTIONS.items()}
OPERATORS = frozenset(function.name for function in _OPERATORS)
JUMPS = frozenset([*COMPARISONS, "sign"])
KINKS = frozenset(["abs", "pmin", "pmax"])
# These have steps, so a parameter inside them could not be estimated.
ROUNDINGS = frozenset(["floor", "ceiling", "rint", "round", "%%", "%/%"])

# Numbers with a name. A column or a declared parameter of the same name hides them.
NAMED_CONSTANTS = {
    **dict.fromkeys(["pi", "π", "math.pi", "numpy.pi"], math.pi),
    **dict.fromkeys(["math.e", "numpy.e"], math.e),
    **dict.fromkeys(["Inf", "np.inf", "math.inf", "numpy.inf"], math.inf),
}

# Functions of a whole column: worked out at the fit, and frozen for prediction.
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "sd": lambda x: np.sqrt(np.sum((x - np.mean(x)) ** 2) / (len(x) - 1)),
    "median": np.median,
    "min": np.min,
    "max": np.max,
}


def is_python(node: Node) -> bool:
    """Whether this is a call of the user's Python function. That of `f` is the call `f()`."""
    return isinstance(node, Call) and node.function.endswith("()")


def is_complex(node: Node) -> bool:
    """Whether an expanded tree has complex values. Refuse one where it must be real."""
    if not isinstance(node, Call):
        return False
    name, parts = node.function, [is_complex(argument) for argument in node.arguments]
    if name in ("Re", "Im", "Arg", "abs"):
        return False
    for position in (j for j, part in enumerate(parts) if part):
        if not _takes_complex(name, position):
            raise node.arguments[position].place.error(
                f"This is complex, and `{name.removesuffix('()')}` needs a real value here. "
                "Take `Re`, `Im`, `Mod` or `Arg` of it."
            )
    return any(parts) or name in ("1i", "wofz")


def _takes_complex(name: str, position: int) -> bool:
    if name in ("+", "-", "*", "/", "^", "Conj"):
        return True
    if name == "ifelse":
        return position > 0
    if name in LOOPS:
        return position == 0 and name != "root"
    if name not in FUNCTIONS or name in ("sign", "rint", "ive"):  # these are not analytic
        return False
    function = FUNCTIONS[name]
    return position == len(function.arguments) - 1 and function.has_loop(is_complex=True)
