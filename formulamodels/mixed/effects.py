"""What varies by group: columns of a linear design for `lme`, or parameters for `nlme`."""

from __future__ import annotations

from abc import ABC, abstractmethod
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
class Effects(ABC):
    """The `names` of a group's random effects, and how they change the population's model."""

    names: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that they read, besides those of the model."""
        return ()

    @abstractmethod
    def evaluator(self, model: Model, table: ModelFrame, codes: Ints) -> Evaluator:
        """The model on rows that belong to the groups `codes`."""

    @abstractmethod
    def bounds(self, model: Model, coef: Floats) -> Floats:
        """The lower and upper ends of β, which is NaN in `coef` where it is aliased."""


@dataclass(frozen=True, eq=False)
class TermEffects(Effects):
    """Random coefficients of the columns of some linear `designs`."""

    designs: tuple[Design, ...]

    @classmethod
    def of(cls, terms: Sequence[RandomTerm], designs: Sequence[Design]) -> TermEffects:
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
        """Xβ + Zb, from designs that are built once."""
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

    def bounds(self, model: Model, coef: Floats) -> Floats:
        """None, but that an aliased coefficient is held at zero."""
        return np.where(np.isnan(coef), 0, [[-np.inf], [np.inf]])


@dataclass(frozen=True, eq=False)
class ParameterEffects(Effects):
    """Random amounts that are added to some parameters of a nonlinear model."""

    def evaluator(self, model: Model, table: ModelFrame, codes: Ints) -> Evaluator:
        """The model with each group's own parameters."""
        assert isinstance(model, NonlinearModel)
        shifted = Shifted(model, table, codes, self.names)
        return lambda coef, effects: shifted(coef, effects.T)

    def bounds(self, model: Model, coef: Floats) -> Floats:
        """The user's. They hold for the population, and not for each group."""
        assert isinstance(model, NonlinearModel)
        return model.bounds[:, model.layout.places]
