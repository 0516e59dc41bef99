"""Each way in which the package works out a formula, and mpmath to judge them."""

import functools

import mpmath as mp
import numpy as np

from formulamodels.autodiff.numeric import value_and_gradient
from formulamodels.autodiff.tape import compile_model
from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import Call, Name
from formulamodels.nonlinear.tape_residuals import TapeResiduals


def _student(df, t):
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return 1 - tail if t > 0 else tail


def _faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def _voigt(x, sigma, gamma):
    if sigma <= 0 or gamma < 0:
        raise ValueError("not a width")
    return _faddeeva((x + 1j * gamma) / (sigma * mp.sqrt(2))).real / (sigma * mp.sqrt(2 * mp.pi))


# Where mpmath has no function of the same name and meaning.
PRECISE = {
    "+": lambda *terms: sum(terms),
    "-": lambda x: -x,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "^": mp.power,
    "<": lambda x, y: mp.mpf(x < y),
    "<=": lambda x, y: mp.mpf(x <= y),
    ">": lambda x, y: mp.mpf(x > y),
    ">=": lambda x, y: mp.mpf(x >= y),
    "==": lambda x, y: mp.mpf(x == y),
    "!=": lambda x, y: mp.mpf(x != y),
    "&": lambda x, y: mp.mpf(bool(x and y)),
    "|": lambda x, y: mp.mpf(bool(x or y)),
    "!": lambda x: mp.mpf(not x),
    "1i": lambda x: 1j * x,
    "Re": mp.re,
    "Im": mp.im,
    "Arg": mp.arg,
    "Conj": mp.conj,
    "abs": abs,
    "ifelse": lambda test, yes, no: yes if test else no,
    "ceiling": mp.ceil,
    "pmin": min,
    "pmax": max,
    "log2": lambda x: mp.log(x, 2),
    "sinc": mp.sincpi,
    "boxcox": lambda z, power: mp.expm1(power * mp.log(z)) / power if power else mp.log(z),
    "xlogy": lambda x, y: x * mp.log(y),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "dawsn": lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
    "wofz": _faddeeva,
    "voigt_profile": _voigt,
    "dnorm": mp.npdf,
    "pnorm": mp.ncdf,
    "qnorm": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "plogis": mp.sigmoid,
    "stdtr": _student,
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))),
    "lbeta": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mp.gammainc(a, x, regularized=True),
    "betainc": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
    "expi": mp.ei,
    "exp1": mp.e1,
    **{f"{kind}v": getattr(mp, f"bessel{kind}") for kind in "jyik"},
    **{
        f"{kind}{order}": functools.partial(getattr(mp, f"bessel{kind}"), order)
        for kind in "jyik"
        for order in (0, 1)
    },
    "ive": lambda v, z: mp.besseli(v, z) * mp.exp(-abs(z)),
    "kve": lambda v, z: mp.besselk(v, z) * mp.exp(z),
    "wrightomega": lambda x: mp.lambertw(mp.exp(x)),
}


def tree_of(text):
    return with_constants(expand(parse_expression(text)), ())


def precise(node, values, check=None):
    """The value in mpmath. `check` sees each call with its arguments and result."""
    if not isinstance(node, Call):
        return mp.mpf(values[node.name] if isinstance(node, Name) else node.value)
    arguments = [precise(argument, values, check) for argument in node.arguments]
    result = (PRECISE.get(node.function) or getattr(mp, node.function))(*arguments)
    if check:
        check(node.function, arguments, result)
    return result


@functools.cache
@mp.workdps(50)
def expected(text, check=None, **values):
    """The value, and the derivatives by a and b, in 50-digit arithmetic."""
    tree = tree_of(text)
    slopes = [
        mp.diff(lambda v, name=name: precise(tree, values | {name: v}), values[name], h=1e-18)
        for name in "ab"
    ]
    return np.array([precise(tree, values, check), *slopes], float)


def on_tape(text, x, **parameters):
    """The value and the derivatives, in the order of `parameters`, with a column for each x."""
    program = compile_model(tree_of(text), list(parameters))
    x = np.array(x, float, ndmin=1)
    with np.errstate(all="ignore"):
        data = np.array([value_of(node, {"x": x}) + 0 * np.ones(len(x)) for node in program.inputs])
    point = np.array([parameters[name] for name in program.parameters], float)
    model = TapeResiduals(data.reshape(-1, len(x)), np.empty((2, 0)), tape=program.tape)
    outputs = model.evaluate(point, len(parameters) + 1)
    return outputs[[0, *(1 + program.parameters.index(name) for name in parameters)]]


def in_numpy(text, x, **parameters):
    """The same, without the kernels."""
    x = np.array(x, float, ndmin=1)
    value, slopes = value_and_gradient(tree_of(text), {"x": x, **parameters})
    return np.array(np.broadcast_arrays(value, *[slopes[name] for name in parameters], x)[:-1])
