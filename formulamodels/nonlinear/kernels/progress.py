"""Fill in a fit's `PROGRESS` record from its rows, before the iteration and after it."""

import math
from typing import Any

from formulamodels.arrays import Floats
from formulamodels.jit import kernel
from formulamodels.nonlinear.kernels.layout import Stop
from formulamodels.nonlinear.kernels.residual_checks import (
    has_strayed,
    is_misfit,
    pattern_along,
    response_squares,
)


@kernel
def measure_response(data: Floats, inputs: int, span: tuple[int, int], progress: Any) -> None:
    """Set the fields of `progress` that give the size of the response."""
    squares, progress.total_squares = response_squares(data, inputs, span[0], span[1])
    progress.response_norm = math.sqrt(squares)


@kernel
def check_fit(
    data: Floats,
    inputs: int,
    linear: int,
    span: tuple[int, int],
    residuals: Floats,
    parameters: Any,
    progress: Any,
    bins: Floats,
) -> None:
    """Set the fields of `progress` that say whether a better optimum may lie elsewhere."""
    progress.unexplained = progress.rss / progress.total_squares
    pattern = 0.0
    if len(residuals) and progress.stop != Stop.UNDEFINED:
        for j in range(inputs):
            pattern = max(pattern, pattern_along(data[j, span[0] : span[1]], residuals, bins))
    progress.misfit = is_misfit(progress, pattern, span[1] - span[0])
    progress.doubt = progress.misfit | has_strayed(parameters, progress, linear)
