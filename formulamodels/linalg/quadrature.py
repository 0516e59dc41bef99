"""An integral, a root or a sum for each element of an array, in NumPy.

Integrals use the 21-point Gauss-Kronrod rule of QUADPACK (Piessens and others, 1983) with adaptive
bisection. We depart from it so that all elements can go in step:

- Each element walks along its range, halving a panel until the Gauss and Kronrod sums agree, so it
  keeps no list of panels.
- A small panel at an end of the range is squeezed by u = s², which removes a square-root
  singularity there. There is no extrapolation.
- An infinite range is covered in log(u), so the integrand's scale does not matter. Its nodes
  are then far apart, so while all values are 0, the panels stay narrow enough to find a far peak.
- Once the integrand has died away, an undefined value counts as 0. It is then an overflow, as in
  exp(u)/expm1(u)^2.

`nonlinear.kernels.loops` is the same algorithm, compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from formulamodels.arrays import EPSILON, Floats, quiet

# A panel's two sums may differ by this share of the integral of |f|. For a smooth integrand the
# Kronrod sum is then right to rounding.
TOLERANCE = 1e-9
MAX_PANELS = 600  # enough for u^-0.85 at 0, or for about 200 cycles of a wave
SMALLEST_UNDEFINED = 2.0**-14  # a panel with an undefined value is halved down to this width
SEEKING_PANEL = 2.0**-7  # finds a Gaussian whose width is 1/2000 of its distance from the end
END_PANEL = 0.25  # the widest that is squeezed
LOG_STRETCH = 4.0  # an infinite range has log(u) = LOG_STRETCH*x/(1 - x²), for x from -1 to 1
LARGEST_LOG = 100.0  # so u runs from 1e-43 to 1e43
NEAR_ORIGIN = 1e-15  # closer than this, 1/(exp(u) - 1) divides by zero, which counts as 0 too
MAX_ROOT_STEPS = 200  # bisection alone would narrow a bracket to EPSILON² in 104
MAX_TERMS = 10_000

_KRONROD_NODES = [0.9956571630258081, 0.9301574913557082, 0.7808177265864169]
_KRONROD_NODES += [0.5627571346686047, 0.2943928627014602]


def _rule() -> tuple[Floats, Floats, Floats]:
    """The nodes from 0 to 1, with Kronrod's weights, and those less Gauss's."""
    gauss_nodes, gauss_weights = legendre.leggauss(10)
    nodes = np.sort([*gauss_nodes, 0.0, *_KRONROD_NODES, *np.negative(_KRONROD_NODES)])
    weights = np.linalg.solve(legendre.legvander(nodes, 20).T, np.eye(21)[0])
    differences = weights.copy()
    differences[1::2] -= gauss_weights / 2
    return (nodes + 1) / 2, weights, differences


NODES, WEIGHTS, ERROR_WEIGHTS = _rule()


@quiet
def integrate(f: Callable[[Any], Any], low: Any, high: Any, widest: float = 0.125) -> Any:
    """The integral of `f`, or NaN where it does not converge. One end at most may be infinite.

    No panel is wider than the share `widest` of the range.
    """
    low, high, _ = np.broadcast_arrays(low, high, f(low))
    left, width = np.where(low == high, 1.0, 0.0), np.ones(low.shape)
    total, scale, size_so_far = np.zeros((3, *low.shape))
    has_died = np.zeros(low.shape, bool)
    seeking = np.where(np.isinf(high - low), SEEKING_PANEL, widest)
    for _ in range(MAX_PANELS + int(2 / widest)):
        if not (active := left < 1).any():
            break
        value, error, size = _panel(f, low, high, left, width, has_died)
        is_defined = np.isfinite(size)
        scale = np.where(is_defined, np.maximum(scale, size_so_far + size), scale)
        limit = np.where(scale == 0, seeking, widest)
        accepted = active & is_defined & (error <= TOLERANCE * scale) & (width <= limit)
        total = total + np.where(accepted, value, 0)
        size_so_far = size_so_far + np.where(accepted, size, 0)
        has_died = np.where(accepted, size < EPSILON * size_so_far, has_died)
        left = np.where(accepted, left + width, left)
        left = np.where(active & ~is_defined & (width <= SMALLEST_UNDEFINED), np.nan, left)
        may_double = (left % (2 * width) == 0) & (width < limit)
        width = np.where(accepted, np.where(may_double, 2 * width, width), width / 2)
    return np.where(left == 1, total, np.nan)


def _panel(
    f: Callable[[Any], Any], low: Any, high: Any, left: Any, width: Any, has_died: Any
) -> tuple[Any, Any, Any]:
    """Kronrod's sum over one panel, its distance from Gauss's, and the sum of |f|."""
    is_infinite = np.isinf(low) | np.isinf(high)
    origin, far = np.where(np.isinf(low), high, low), np.where(np.isinf(low), low, high)
    is_small = (width <= END_PANEL) & ~is_infinite
    at_low, at_high = is_small & (left == 0), is_small & (left + width == 1)
    value = error = size = 0.0
    for node, weight, error_weight in zip(NODES, WEIGHTS, ERROR_WEIGHTS, strict=True):
        offset = width * np.where(at_low | at_high, node**2, node)
        slope = width * np.where(at_low | at_high, 2 * node, 1.0)
        u = np.where(at_high, high - (high - low) * offset, low + (high - low) * (left + offset))
        stretch, may_be_undefined = high - low, False
        if is_infinite.any():
            x = 2 * (left + offset) - 1
            distance = np.exp(np.clip(LOG_STRETCH * x / (1 - x * x), -LARGEST_LOG, LARGEST_LOG))
            rate = distance * 2 * LOG_STRETCH * (1 + x * x) / (1 - x * x) ** 2
            u = np.where(is_infinite, origin + np.sign(far) * distance, u)
            stretch = np.where(is_infinite, np.sign(high - low) * rate, stretch)
            may_be_undefined = is_infinite & (distance < NEAR_ORIGIN * np.maximum(abs(origin), 1))
        term = f(u) * stretch * slope
        term = np.where((has_died | may_be_undefined) & ~np.isfinite(term), 0.0, term)
        value, error = value + weight * term, error + error_weight * term
        size = size + weight * np.abs(term)
    return value, np.abs(error), size


@quiet
def find_root(f: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """Where `f` is zero between the ends, by bisection. NaN if it is not, or has a pole instead."""
    low, high, at_low, at_high = np.broadcast_arrays(low, high, f(low), f(high))
    is_bracketed = np.sign(at_low) * np.sign(at_high) <= 0
    largest, least_gap = np.maximum(abs(at_low), abs(at_high)), EPSILON**2 * abs(high - low)
    low, high = np.where(at_high == 0, high, low), np.where(at_low == 0, low, high)
    for _ in range(MAX_ROOT_STEPS):
        middle = low + (high - low) / 2
        at_middle = f(middle)
        if not (abs(high - low) > EPSILON * abs(middle) + least_gap).any():
            break
        is_beyond = np.sign(at_middle) == np.sign(at_low)
        is_bracketed = is_bracketed & ~np.isnan(at_middle)
        low, high = np.where(is_beyond, middle, low), np.where(is_beyond, high, middle)
    return np.where(is_bracketed & (abs(at_middle) <= largest), middle, np.nan)


@quiet
def add_terms(f: Callable[[Any], Any], first: Any, last: Any) -> Any:
    """The sum of `f` over whole numbers. NaN if the ends are not whole, or too far apart."""
    is_valid = (np.mod(first, 1) == 0) & (np.mod(last, 1) == 0) & (last - first < MAX_TERMS)
    total = np.where(is_valid, 0.0, np.nan)
    for step in range(int(np.max(np.where(is_valid, last - first, 0), initial=0)) + 1):
        total = total + np.where(first + step <= last, f(first + step), 0.0)
    return total
