"""What varies by group: columns of a linear design for `lme`, or parameters for `nlme`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from formulamodels.arrays import Floats, Ints
from formulamodels.data.model_frame import ModelFrame
from formulamodels.design.spec import Design
from formulamodels.linear.model import LinearModel
from formulamodels.mixed.terms import RandomTerm
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.shifted import Shifted
from formulamodels.problem import Model

# From β and the effects (q, groups) to a new array (q + p + 1, rows), which has the derivatives by
# the effects, those by β, and the mean.
Evaluator: TypeAlias = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Effects:
    """The `names` of a group's random effects.

    They are the coefficients of some linear `designs`, or else are added to parameters.
    """

    names: tuple[str, ...]
    designs: tuple[Design, ...] = ()

    @classmethod
    def of(cls, terms: Sequence[RandomTerm], designs: Sequence[Design]) -> Effects:
        """The effects of some random terms, which are independent of each other."""
        names = [name for design in designs for name in design.names]
        for term, design in zip(terms, designs, strict=True):
            if not design.width or design.offsets:
                raise term.effects.place.error("A random term needs an effect, and has no offset.")
            if len(terms) > 1 and term.correlated and design.width > 1:
                raise term.effects.place.error(
                    "Random effects must be all correlated, as in (a + b | g), or all independent, "
                    "as in (a + b || g) or (1 | g) + (0 + a | g)."
                )
            if repeated := [name for name in design.names if names.count(name) > 1]:
                raise term.effects.place.error(
                    f"`{repeated[0]}` is in two random terms. `0 +` leaves out an intercept."
                )
        return cls(tuple(names), tuple(designs))

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the designs read."""
        return tuple(name for design in self.designs for name in design.variables)

    def evaluator(self, model: Model, table: ModelFrame, codes: Ints) -> Evaluator:
        """The population's `model` with these effects, on rows of the groups `codes`."""
        if isinstance(model, NonlinearModel):
            shifted = Shifted(model, table, codes, self.names)
            return lambda coef, effects: shifted(coef, effects.T)
        assert isinstance(model, LinearModel)
        for design in self.designs:
            design.check_defined(table)
        blocks = [design.block(table).T for design in (*self.designs, model.design)]
        offset = model.design.offset(table) if model.design.offsets else 0.0
        q = len(self.names)

        def evaluate(coef: Floats, effects: Floats) -> Floats:
            columns = np.concatenate([*blocks, np.broadcast_to(offset, (1, len(table)))])
            columns[-1] += coef @ blocks[-1]
            columns[-1] += np.einsum("kn,kn->n", columns[:q], effects.take(codes, axis=1))
            return columns

        return evaluate
