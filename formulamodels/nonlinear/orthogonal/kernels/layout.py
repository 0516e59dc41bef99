"""What Python and the kernels pass to each other. This module needs no Numba."""

import numpy as np

MOST_TURNS = 50  # for one row; a smooth model needs about five

# What is known of one row while its nearest point on the curve is sought.
ROW = np.dtype(
    [
        ("distance", np.float64),  # squared, at the best point so far
        ("error", np.float64),  # the response less the model, there
        ("is_done", np.int64),
    ]
)

# The same for one predictor of that row. Shifts are in units in which its error is like y's.
SHIFT = np.dtype([("value", np.float64), ("step", np.float64), ("slope", np.float64)])
