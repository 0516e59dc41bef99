"""Elementary functions without branches or calls, so that loops over them vectorise.

Each reduces its argument to a small range and sums a Taylor series. All are within 2 ulp.
"""

import math

import numpy as np

from formulamodels.jit import inlined

# Adding this leaves the nearest whole number in the low bits of a float.
_ROUNDER = 1.5 * 2.0**52
# ln 2 and pi/2 in pieces whose products with a whole number are exact (Cody and Waite, 1980).
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
LARGEST_ANGLE = 1e6  # past this, those products are no longer exact
_ONE_IS_LOST = 40.0  # exp(40) is above 2^53, so taking 1 from it changes nothing

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 1, -2))
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1))
_COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))
_BITS_OF_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_BITS_OF_ROUNDER = int(np.float64(_ROUNDER).view(np.int64))


@inlined
def _horner(series: tuple[float, ...], x: float) -> float:
    """A polynomial with an even number of terms, taken in pairs so that fewer wait on others."""
    total, square = series[0] * x + series[1], x * x
    for k in range(2, len(series), 2):
        total = total * square + (series[k] * x + series[k + 1])
    return total


@inlined
def _bits(x: float) -> int:
    return int(np.float64(x).view(np.int64))


@inlined
def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@inlined
def _exp_parts(x: float) -> tuple[float, float, float]:
    """For x = k·ln 2 + r with r small: exp(r) - 1, and two factors of 2^k.

    There are two, since k may lie beyond the range of one exponent.
    """
    x = 710.0 if x > 710.0 else x
    x = -746.0 if x < -746.0 else x
    k = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    r = (x - k * _LN2[0]) - k * _LN2[1]
    half = k * 0.5 + _ROUNDER
    rest = (k - (half - _ROUNDER)) + _ROUNDER
    small = r + r * r * _horner(_EXP_SERIES, r)
    return small, _from_bits((_bits(half) + 1023) << 52), _from_bits((_bits(rest) + 1023) << 52)


@inlined
def exp(x: float) -> float:
    """The exponential."""
    small, first, second = _exp_parts(x)
    return (1.0 + small) * first * second


@inlined
def expm1(x: float) -> float:
    """The exponential less 1, with all its digits near 0."""
    small, first, second = _exp_parts(x)
    power = first * second
    return small * power + (power - 1.0) if x < _ONE_IS_LOST else (1.0 + small) * first * second


@inlined
def log(x: float) -> float:
    """The logarithm, as k·ln 2 + 2·atanh(f/(2 + f)) for x = 2^k · (1 + f)."""
    subnormal = x < 2.0**-1022
    bits = _bits(x * 2.0**54 if subnormal else x) - _BITS_OF_SQRT_HALF + (1023 << 52)
    k = _from_bits(((bits >> 52) & 2047) + _BITS_OF_ROUNDER) - _ROUNDER
    k -= 1077.0 if subnormal else 1023.0
    f = _from_bits((bits & ((1 << 52) - 1)) + _BITS_OF_SQRT_HALF) - 1.0
    s = f / (2.0 + f)
    result = k * _LN2[0] + (f - (s * (f - s * s * _horner(_ATANH_SERIES, s * s)) - k * _LN2[1]))
    result = result if x < math.inf else x
    result = -math.inf if x == 0 else result
    return math.nan if x < 0 else result


@inlined
def sine(x: float, quarter_turns: int) -> float:
    """The sine of x plus some quarter turns, for x up to `LARGEST_ANGLE`."""
    rounded = x * (2 / math.pi) + _ROUNDER
    k, quadrant = rounded - _ROUNDER, _bits(rounded) + quarter_turns
    r = ((x - k * _HALF_PI[0]) - k * _HALF_PI[1]) - k * _HALF_PI[2]
    square = r * r
    odd = r + r * square * _horner(_SIN_SERIES, square)
    even = 1.0 + square * _horner(_COS_SERIES, square)
    value = even if quadrant & 1 else odd
    return -value if quadrant & 2 else value
