"""The numbers that steer the search and the choice among optima.

Margins are in units of the error variance, so that they are rises in -2 log-likelihood. They were
set on the textbook equations of `benchmarks.equations`. Counts and sizes were set on NIST's
problems and the tuning families of `benchmarks.search`.
"""

from typing import Any

import numpy as np

from formulamodels.nonlinear.kernels.layout import Settings

SAME = 1e-6  # sums of squares that differ by a smaller share are tied
EXACT = 1e-11  # residuals below this share of the response are rounding error
_DIGITS_LOST = 1e3  # times its precision is the error of a model with fewer digits, such as an ODE

CLOSE = 4.0  # an optimum within this margin fits about as well; near chi-square's 95% point
START_MARGIN = 1.0  # by which the search must beat the fit from a full start
POLE_MARGIN = CLOSE  # by which a curve must win if a divisor changes sign among the rows
WILD_MARGIN = 10.0  # the same, if it swings far between rows or turns faster than they sample it
LIMIT_MARGIN = 10.0  # the same, for a limit that is not an optimum
SWING = 3.0  # times the response's range, from its middle: this far off, a curve is wild

ROWS = 600  # a larger table is searched on a sample of this size
WIDER = 8  # times as many rows are searched where those leave doubt,
MOST_ROWS = 1 << 18  # up to this number
CLEAR_SIGNAL = 100  # R² times the rows searched: with less, noise may have hidden the optimum
MOST_WORK = 1.5e10  # operations on one number: about ten seconds
MOST_NONLINEAR = 64  # parameters that are searched for

BATCH = 256  # candidates that are drawn at a time
SHORT_FITS = 24  # from each batch
FINALISTS = 4  # short fits that are finished in each round
ROUNDS = 12  # at most
MANY_PARTS = 4  # from this many peaks or waves, the model is first built one part at a time
RUNNERS_UP = 12  # other short fits near the best that are finished, since they may be its twins
CONTENDERS = 4  # different curves that are finished on all the rows

SCORE = Settings(max_iter=0, varpro=True, ftol=1.0)  # only solves for the linear parameters
SHORT_FIT = Settings(max_iter=15, varpro=True, ftol=1e-5)  # enough to tell starts apart
GROUP_FIT = Settings(max_iter=30, varpro=True, ftol=1e-7)  # enough to see that starts agree
MEDIUM_FIT = Settings(max_iter=50, varpro=True)  # enough to finish from near an optimum
LONG_FIT = Settings(max_iter=200, varpro=True)  # enough for a parameter to show that it runs off


def tie_margin(progress: Any) -> Any:
    """How far above a fit's sum of squares another may lie and be tied with it."""
    error = np.maximum(EXACT, _DIGITS_LOST * progress["precision"]) * progress["response_norm"]
    rss = np.fmin(progress["rss"], 1e300)
    return SAME * rss + error * (error + 2 * np.sqrt(rss))


def error_variance(progress: Any, freedom: Any) -> Any:
    """The variance that a fit's residuals show. The model's own error keeps it above zero."""
    return (progress["rss"] + tie_margin(progress)) / freedom + 1e-300
