"""A sample of rows that does not pass over a narrow feature, such as a line in a spectrum."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.solvers.nonlinear import Objective

_WORST = 100  # one row in this many is among those fitted worst
_USUAL_SHARE = 0.12  # of the sum of squares that they hold; with normal errors it is 0.085


def stratified(rows: Objective, point: Floats, size: int) -> Objective | None:
    """At most `size` rows, many from among those that `point` fits worst, if those stand out.

    Weights make up for the uneven chances, so that the sum of squares stays in proportion.
    """
    count, data = rows.tape.inputs, rows.data
    data = data if len(data) > count + 1 else np.vstack([data, np.ones(rows.size)])
    squares = ((data[count] - rows.evaluate(point)[0]) * data[-1]) ** 2
    is_worst = squares > np.quantile(squares, 1 - 1 / _WORST)
    if not squares[is_worst].sum() > _USUAL_SHARE * squares.sum():
        return None
    samples = []
    for stratum, most in [(is_worst, size // 3), (~is_worst, 2 * size // 3)]:
        sample = Objective(rows.tape, data.compress(stratum, axis=1), rows.bounds).thinned(most)
        sample.data[-1] *= np.sqrt(stratum.mean() * size / sample.size)
        samples.append(sample.data)
    return Objective(rows.tape, np.ascontiguousarray(np.hstack(samples)), rows.bounds)
