"""Undo the transformation on a formula's left side, from the outside in.

The inverse of a prediction estimates the response's median. For its mean, the inverse is averaged
over the residuals: Duan's (1983) smearing estimate.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulamodels.arrays import Floats
from formulamodels.autodiff.numeric import value_and_gradient
from formulamodels.data.expressions import evaluate
from formulamodels.data.factor import as_numbers
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.polynomials import condensed, count_distinct
from formulamodels.errors import FormulaError
from formulamodels.formula.functions import FUNCTIONS
from formulamodels.formula.printer import as_written
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, substitute
from formulamodels.problem import Estimate, Model
from formulamodels.rows import Rows

# Smearing averages over this many residuals one by one, and over more by Gauss quadrature.
EXACT_SMEARING = 256
QUADRATURE_NODES = 24


@dataclass(frozen=True)
class Inverse:
    """Solves the `left` side for the column `response`, in the rows of `table`.

    Where there are two solutions, it takes the one on the side of the rows that were `fitted`.
    """

    left: Node
    response: str
    fitted: Rows
    table: ModelFrame

    def __call__(self, values: Floats) -> Floats:
        """The response at which the left side has these values."""
        node = self.left
        while isinstance(node, Call):
            node, values = self._peel(node, values)
        return values

    def slope(self, responses: Floats) -> Floats:
        """Its derivative where it gives these responses, if the left side reads no other column."""
        slopes = value_and_gradient(self.left, {self.response: responses})[1]
        return np.asarray(1 / slopes[self.response])

    def _peel(self, call: Call, v: Any) -> tuple[Node, Any]:
        """The argument that holds the response, and its value when the call's is `v`."""
        holds = [self.response in names_in(argument) for argument in call.arguments]
        if sum(holds) > 1:
            return self._gathered(call), v
        place = holds.index(True)
        inner = call.arguments[place]
        others = [evaluate(x, self.table) for i, x in enumerate(call.arguments) if i != place]
        match call.function, place:
            case "+", _:
                return inner, v - sum(others)
            case "*", _:
                return inner, v / others[0]
            case "/", 0:
                return inner, v * others[0]
            case "/", 1:
                return inner, self._undo_power(inner, v / others[0], np.array(-1.0))
            case "^", 0:
                return inner, self._undo_power(inner, v, others[0])
            case "^", 1:
                return inner, np.log(np.maximum(v, 0)) / np.log(others[0])
            case "boxcox", 0:
                power = others[0]
                edge = np.where(power > 0, 0, np.inf)
                return inner, np.where(power * v <= -1, edge, special.inv_boxcox(v, power))
            case name, _ if name in FUNCTIONS and (inverse := FUNCTIONS[name].inverse):
                return inner, inverse(v)
        raise self._refusal()

    def _undo_power(self, base: Node, v: Floats, power: Floats) -> Any:
        """The value of `base` whose power is `v`, with the sign that it had in the fit."""
        if isinstance(base, Name):
            extent = self.fitted.extent(base.name)
            seen = np.array([extent.lowest, extent.highest])
        else:
            seen = evaluate(base, self.fitted.collect("`back_transform` of this left side").table)
        is_odd = bool((power % 2 == 1).all())
        if is_odd and ((power > 0).all() or seen.min() < 0 < seen.max()):
            return np.sign(v) * np.abs(v) ** (1 / power)
        if seen.min() >= 0:
            return np.maximum(v, 0) ** (1 / power)
        if seen.max() <= 0:
            return -(np.maximum(-v if is_odd else v, 0) ** (1 / power))
        raise self._refusal()

    def _gathered(self, call: Call) -> Node:
        """Write a call that has the response twice, as the odds y/(1 - y) do, with it once."""
        match call:
            case Call("/", (above, below)) if self._is_affine(above) and self._is_affine(below):
                (b, a), (d, c) = self._line(above), self._line(below)
                limit = Call("/", (a, c))
                rest = Call("/", (_minus(b, Call("*", (limit, d))), below))
                return Call("+", (limit, rest))
            case Call("+", (Call("log", (above,)), Call("-", (Call("log", (below,)),)))):
                return Call("log", (Call("/", (above, below)),))
        raise self._refusal()

    def _line(self, node: Node) -> tuple[Node, Node]:
        """The intercept and slope of an expression that is affine in the response."""
        at_zero, at_one = (substitute(node, {self.response: Number(y)}) for y in (0.0, 1.0))
        return at_zero, _minus(at_one, at_zero)

    def _is_affine(self, node: Node) -> bool:
        if not isinstance(node, Call) or self.response not in names_in(node):
            return True
        holds = [self.response in names_in(argument) for argument in node.arguments]
        stays_affine = {"+": True, "-": True, "*": not all(holds), "/": not holds[-1]}
        return stays_affine.get(node.function, False) and all(map(self._is_affine, node.arguments))

    def _refusal(self) -> FormulaError:
        return FormulaError(
            f"`{as_written(self.left)}` cannot be solved for one value of `{self.response}`, so "
            "the model cannot be transformed back, as `back_transform` and `effective_dose` need."
        )


def response_of(left: Node, model: Model) -> str:
    """The left side's first column that is not a predictor, or else its first."""
    names = list(names_in(left))
    return next((name for name in names if name not in model.variables), names[0])


def inverse_of(estimate: Estimate, rows: Rows, table: ModelFrame) -> Inverse:
    """Solve the left side for the response. Its other columns come from `table`."""
    if estimate.left is None or not names_in(estimate.left):
        raise FormulaError("`back_transform` needs a response on the formula's left side.")
    response = response_of(estimate.left, estimate.model)
    others = [name for name in names_in(estimate.left) if name != response]
    columns = {x: as_numbers(x, table.source.column(x))[table.positions] for x in others}
    table = ModelFrame(table.source, dict(columns), table.kept)
    return Inverse(estimate.left, response, rows, table)


def smeared(inverse: Inverse, mean: Floats, errors: Floats, sizes: Floats | float) -> Floats:
    """Duan's (1983) estimate of the response's mean: the inverse, averaged over the errors."""
    is_few = count_distinct(errors, EXACT_SMEARING + 1) <= EXACT_SMEARING
    origin, offsets, counts = condensed(errors, EXACT_SMEARING if is_few else QUADRATURE_NODES)
    total = np.zeros(len(mean))
    for error, count in zip(origin + offsets, counts, strict=True):
        if count:
            total += count / len(errors) * inverse(mean + error * sizes)
    return total


def _minus(left: Node, right: Node) -> Node:
    return Call("+", (left, Call("-", (right,))))
