"""Read the expressions of coefficients that `test` and `derive` take.

A coefficient's name may look like arithmetic, as `log(x)` and `x:gb` do. So names are found in the
text and put in backticks before it is parsed, and a name wins over the arithmetic that it spells.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.autodiff.numeric import value_and_gradient
from formulamodels.design.shorthand import unquoted
from formulamodels.design.spec import Design
from formulamodels.errors import ArgumentError, FormulaError, quoted, suggestion
from formulamodels.formula.expansion import expand, with_constants
from formulamodels.formula.parser import NAME, parse_expression
from formulamodels.formula.printer import show
from formulamodels.formula.system import own_functions, python_functions
from formulamodels.formula.tree import Call, Name, Node, Place, names_in, rewrite, substitute

_BRACKETS = re.compile(rf"""`[^`]*`|"[^"]*"|'[^']*'|(?:{NAME}\s*)?\(|\)""")
_MOST_REORDERED = 4  # variables in an interaction whose other orders are recognised


class Levels(NamedTuple):
    """The coefficient for each level of `e[g]` or of a term. Those with one `key` vary together."""

    key: str
    names: dict[str, str]


@dataclass(frozen=True, eq=False)
class Estimates:
    """Coefficients, a factor of their covariance, and all else that an expression may name.

    For fits by group, `coef`, `cov_factor` and the `columns` have a first axis of groups.

    Attributes
    ----------
    constants
        Names that stand for numbers, or for expressions of the coefficients.
    functions
        The user's own.
    design
        That of a linear fit, whose terms can be named.
    factors
        The columns that parameters are grouped by.
    """

    names: Sequence[str]
    coef: Floats
    cov_factor: Floats
    constants: Mapping[str, Node]
    functions: Mapping[str, Any] | None = None
    design: Design | None = None
    factors: frozenset[str] = frozenset()
    columns: Mapping[str, Floats] = field(default_factory=dict)

    def read(self, text: str, minus: str | None = None) -> dict[tuple[str, ...], Node]:
        """The expanded `text`, less any `minus`, for each combination of the levels in them."""
        ranges: dict[str, Levels] = {}

        def find_levels(part: Node) -> Node | None:
            if (levels := self._levels(part)) is not None:
                ranges[show(part)] = levels
                return Name(show(part))
            if isinstance(part, Call) and part.function in ("[", ":"):
                raise self._unknown(part)
            return None

        def expanded(side: str) -> Node:
            tree = rewrite(with_constants(parse_expression(side), self._known), find_levels)
            tree = expand(tree, dict(own_functions(self.functions)))
            for name, use in names_in(tree).items():
                if name not in self._known and name not in ranges:
                    raise self._unknown(use)
            return tree

        tree = expanded(text)
        if minus is not None:
            tree = Call("+", (tree, Call("-", (expanded(minus),))))
        constants = {bare(name): value for name, value in self.constants.items()}
        by_key = {levels.key: list(levels.names) for levels in ranges.values()}
        found = {}
        for combination in itertools.product(*by_key.values()):
            level = dict(zip(by_key, combination, strict=True))
            chosen = {x: Name(bare(each.names[level[each.key]])) for x, each in ranges.items()}
            at_level = substitute(tree, chosen) if chosen else tree
            with_values = substitute(at_level, constants) if constants else at_level
            found[tuple(filter(None, combination))] = with_values
        return found

    def with_backticks(self, text: str) -> str:
        """Quote the names that need it, however they are spaced and spelt."""
        return _quote_names(self._respelt(text), (*self.names, *self.constants, *self._terms))

    def linearised(self, node: Node, coef: Floats) -> tuple[Any, Floats]:
        """An expression's value and gradient, at one row of coefficients or at many."""
        places = {name: self._places[name] for name in names_in(node) if name in self._places}
        values = {**self.columns, **{name: coef[..., j] for name, j in places.items()}}
        value, slopes = value_and_gradient(node, values | python_functions(self.functions))
        gradient = np.zeros(coef.shape)
        for name in places.keys() & slopes.keys():
            gradient[..., places[name]] = slopes[name]
        return np.full(coef.shape[:-1], value)[()], gradient

    def loadings(self, gradient: Floats) -> Floats:
        """The gradient times the covariance factor. What it does not depend on may be NaN."""
        (used,) = np.nonzero(gradient.reshape(-1, gradient.shape[-1]).any(axis=0))
        slopes = gradient[..., used, None]
        products = np.where(slopes == 0, 0, slopes * self.cov_factor[..., used, :])
        return np.asarray(products.sum(axis=-2))

    @functools.cached_property
    def _places(self) -> Mapping[str, int]:
        return _places_of(tuple(self.names))

    @functools.cached_property
    def _known(self) -> set[str]:
        return {*self._places, *map(bare, self.constants), *self.columns}

    @property
    def _terms(self) -> Mapping[str, Levels]:
        return _term_levels(self.design, tuple(self.names)) if self.design else {}

    def _levels(self, part: Node) -> Levels | None:
        """What `e[g]` or a term's label ranges over, or None if this is neither."""
        match part:
            case Name(name) if name not in self._known:
                return next((each for key, each in self._terms.items() if bare(key) == name), None)
            case Call("[", (Name(parameter), *groups)) if {*names_in(*groups)} <= self.factors:
                start = f"{parameter}["
                own = [n for n in (*self.names, *self.constants) if bare(n).startswith(start)]
                names = {bare(name)[len(start) : -1]: name for name in own}
                # The key tells apart two columns with the same levels, and a wrong column.
                key = f"{':'.join(names_in(*groups))} {sorted(names)}"
                return Levels(key, names) if names and names_in(*groups) else None
        return None

    def _respelt(self, text: str) -> str:
        """Write each variable of the formula as its label has it: `I(x**2)` as `I(x^2)`."""
        if not (spans := _bracketed(text)):
            return text
        terms = self.design.terms if self.design else ()
        labels, pieces, done = {part.label for term in terms for part in term.parts}, [], 0
        for start, end in spans:
            span = text[start:end]
            # Backticks round a plain name ask for that coefficient, and not for a term.
            if start < done or re.search(f"`{NAME}`", span):
                continue
            with contextlib.suppress(FormulaError):  # it holds a name that is not yet quoted
                node = unquoted(parse_expression(span))
                is_bracket = isinstance(node, Call) and node.function == "("
                label = show(node)[1:-1] if is_bracket else show(node)
                if label in labels:
                    pieces += [text[done:start], show(node)]
                    done = end
            if done < end and re.match(r"I\s*\(", span):
                raise self._unknown(Name(span, Place(text, start, end)))
        return "".join([*pieces, text[done:]])

    def _unknown(self, part: Node) -> FormulaError:
        name, names = str(part.place).replace("`", ""), list(self._places)
        return part.place.error(
            f"`{name}` is not a coefficient.{suggestion(name, names)} "
            f"The coefficients are {quoted(names)}."
        )


def check_texts(texts: Sequence[object], example: str) -> None:
    """Refuse anything but one or more strings."""
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ArgumentError(f"Give one or more strings, as in fit.{example}.")


def bare(name: str) -> str:
    """A coefficient's name as it stands in a tree: without the backticks of its columns."""
    return name.replace("`", "")


@functools.lru_cache(maxsize=4)
def _places_of(names: tuple[str, ...]) -> Mapping[str, int]:
    return {bare(name): place for place, name in enumerate(names)}


@functools.lru_cache(maxsize=4)
def _term_levels(design: Design, names: tuple[str, ...]) -> Mapping[str, Levels]:
    """The coefficients of each term, under its label with its variables in any order."""
    terms: dict[str, Levels] = {}
    for term in design.terms:
        own, labels = names[term.columns], [part.label for part in term.parts]
        suffixes = [name.removeprefix(term.label) for name in own] if len(own) > 1 else [""]
        orders = itertools.permutations(labels) if len(labels) <= _MOST_REORDERED else [labels]
        levels = Levels(term.label, dict(zip(suffixes, own, strict=True)))
        terms |= dict.fromkeys(map(":".join, orders), levels)
    return terms


def _bracketed(text: str) -> list[tuple[int, int]]:
    """The start and end of each call and each pair of brackets, outer ones first."""
    opened, spans = [], []
    for match in _BRACKETS.finditer(text):
        if match[0].endswith("("):
            opened.append(match.start())
        elif match[0] == ")" and opened:
            spans.append((opened.pop(), match.end()))
    return sorted(spans)


@functools.lru_cache(maxsize=4)
def _odd_names(names: tuple[str, ...]) -> Sequence[tuple[str, str]]:
    """Each name that needs backticks, the longest first, and the same without its spaces."""
    odd = [(name, "".join(name.split())) for name in names if not re.fullmatch(NAME, name)]
    return sorted(odd, key=lambda pair: -len(pair[1]))


def _quote_names(text: str, names: tuple[str, ...]) -> str:
    """Put backticks round each name that needs them, the longest first, however it is spaced."""
    squeezed = "".join(text.split())
    odd = [name for name, unspaced in _odd_names(names) if unspaced in squeezed]
    if not odd:
        return text
    patterns = [r"\s*".join(map(re.escape, "".join(name.split()))) for name in odd]
    choices = [rf"(?<![\w.])({pattern})(?![\w.])" for pattern in patterns]

    def quote(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        return f"`{bare(match[0] if match[0] in odd else odd[match.lastindex - 1])}`"

    return re.sub("|".join([*choices, "`[^`]*`"]), quote, text)
