"""See `numeric`."""

from formulamodels.autodiff.numeric import value_and_gradient

__all__ = ["value_and_gradient"]
