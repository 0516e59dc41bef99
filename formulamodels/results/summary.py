"""Summaries in R's layout, as text and as HTML."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulamodels.arrays import Floats, quiet
from formulamodels.inference.distributions import show_p

DIGITS = 4  # R's default for printed tables
SIGNIFICANCE_CODES = "---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
# These classes keep a notebook's MathJax from reading `$` in a user's names as mathematics.
LITERAL = "tex2jax_ignore mathjax_ignore"
_STARS = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
_MOST_DIGITS = 16  # a float has no more
_MOST_SHOWN = 24  # coefficients, in a fit's repr
_LINE = 80  # characters
_LEAST_FIXED = 1e-4  # smaller p-values are written with an exponent


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells, given as columns under their headings."""

    labels: Sequence[str]
    columns: dict[str, Sequence[str]]

    def __str__(self) -> str:
        indent = max(map(len, self.labels), default=0)
        lines = [label.ljust(indent) for label in ["", *self.labels]]
        for heading, cells in self.columns.items():
            column = [heading, *cells]
            width = max(map(len, column))
            lines = [f"{line} {cell:>{width}}" for line, cell in zip(lines, column, strict=True)]
        return "\n".join(line.rstrip() for line in lines)

    def html(self) -> str:
        """The table as HTML, in which names stay text."""
        head = "".join(_tag("th", heading) for heading in ["", *self.columns])
        body = "".join(
            f"<tr>{_tag('th', label)}{''.join(_tag('td', cell) for cell in cells)}</tr>"
            for label, *cells in zip(self.labels, *self.columns.values(), strict=True)
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit's summary. Print it, or leave it as the last line of a notebook's cell."""

    parts: Sequence[str | Grid]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.parts))

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        parts = [p.html() if isinstance(p, Grid) else _tag("pre", p) for p in self.parts if p]
        return f"<div>{''.join(parts)}</div>"


def _tag(name: str, text: str) -> str:
    return f'<{name} class="{LITERAL}">{html.escape(text)}</{name}>'


def coefficient_grid(
    names: Sequence[str], coef: Floats, stderr: Floats, p_values: Floats, letter: str
) -> Grid:
    """R's table of estimates, whose statistic is called `letter`: t or z."""
    numbers = aligned(np.concatenate([coef, stderr]), np.append(stderr, 0 * stderr))
    return Grid(
        names,
        {
            "Estimate": numbers[: len(names)],
            "Std. Error": numbers[len(names) :],
            f"{letter} value": _statistics(np.where(np.isnan(p_values), np.nan, coef / stderr)),
            f"Pr(>|{letter}|)": _p_column(p_values),
            "": [_stars(p).ljust(3) for p in p_values],
        },
    )


def coefficient_row(names: Sequence[str], values: Floats, stderr: Floats | None = None) -> str:
    """Names over values, wrapped as R prints a named vector; a long one is cut short."""
    rows = zip(names, values, _digits(values, stderr), strict=True)
    cells = [(name, f"{value:.{digits}g}") for name, value, digits in rows]
    shown = cells[:_MOST_SHOWN]
    width = 1 + max((len(text) for pair in shown for text in pair), default=0)
    across = max(1, _LINE // width)
    lines = [
        "".join(pair[line].rjust(width) for pair in shown[first : first + across])
        for first in range(0, len(shown), across)
        for line in (0, 1)
    ]
    if len(cells) > len(shown):
        lines.append(f" ... and {len(cells) - len(shown)} more")
    return "\n".join(lines)


def aligned(values: Floats, stderr: Floats | None = None) -> list[str]:
    """Format numbers alike, the smallest to four digits: fixed if that is short enough.

    In exponent form, a number has more digits where its standard error calls for them.
    """
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    styles = [f".{DIGITS - 1}f"] * len(values)
    if len(sizes):
        decimals = max(1, DIGITS - 1 - math.floor(math.log10(sizes.min())))
        digits = _digits(values, stderr)
        if len(f"{sizes.max():.{decimals}f}") <= len("1.234e+00") + max(digits) - DIGITS:
            styles = [f".{decimals}f"] * len(values)
        else:
            styles = [f".{count - 1}e" for count in digits]
    pairs = zip(values, styles, strict=True)
    return ["NA" if math.isnan(value) else format(value, style) for value, style in pairs]


@quiet
def _digits(values: Floats, stderr: Floats | None) -> list[int]:
    """Enough significant digits for each value to reach the second digit of its standard error."""
    if stderr is None:
        return [DIGITS] * len(values)
    needed = np.floor(np.log10(np.abs(values))) - np.floor(np.log10(stderr)) + 2
    return [int(n) for n in np.where(np.isfinite(needed), needed, 0).clip(DIGITS, _MOST_DIGITS)]


def _p_column(p_values: Floats) -> list[str]:
    """As in R, those in fixed notation share the decimals that the finest of them needs."""
    plain = [f"{p:.3g}".partition(".")[2] for p in p_values if p >= _LEAST_FIXED]
    decimals = max(map(len, plain), default=0)
    return [f"{p:.{decimals}f}" if p >= _LEAST_FIXED else show_p(p) for p in p_values]


def _statistics(values: Floats) -> list[str]:
    """As in R, the smallest to four digits, but to no more than three decimals."""
    least = np.abs(values[np.isfinite(values)]).min(initial=1e3)
    fixed = f".{DIGITS - len(str(int(least)))}f"
    return ["NA" if math.isnan(t) else format(t, fixed if abs(t) < 1e6 else ".3e") for t in values]


def _stars(p: float) -> str:
    return next((stars for level, stars in _STARS.items() if p < level), "")
