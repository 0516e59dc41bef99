"""The frequencies that a signal shows."""

import numpy as np

from formulamodels.arrays import Floats

_OVERSAMPLING = 8  # a peak is then within a sixteenth of a cycle over the whole span
_MOST_CYCLES = 1 << 17
_PEAKS = 8


def likely_frequencies(time: Floats, signal: Floats) -> Floats:
    """Angular frequencies to draw from: mostly the periodogram's peaks, up to the sampling limit.

    Times need not be evenly spaced: each goes to the nearest point of a fine grid.
    """
    usable = np.isfinite(time) & np.isfinite(signal)
    time, signal = time[usable], signal[usable]
    gaps = np.diff(np.unique(time))
    if len(gaps) < 2:
        return np.array([1.0])
    span, position = gaps.sum(), (time - time.min()) / gaps.sum()
    # Uneven times have no sharp limit: their shorter gaps can show a higher frequency.
    cycles = min(span / np.quantile(gaps, 0.3) / 2, 4 * len(gaps), _MOST_CYCLES)
    points = 1 << int(np.ceil(np.log2(8 * cycles)))
    detrended = signal - np.polyval(np.polyfit(position, signal, 1), position)
    gridded = np.bincount(np.rint(position * points).astype(np.int64), detrended)
    power = np.abs(np.fft.rfft(gridded, _OVERSAMPLING * points))[: int(_OVERSAMPLING * cycles) + 2]
    peaks = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] > power[2:]))
    highest = peaks[np.argsort(-power[peaks], kind="stable")[:_PEAKS]] / _OVERSAMPLING
    favoured = highest.repeat(24 // np.arange(1, len(highest) + 1))
    slow = np.geomspace(0.1, min(cycles, 20), 32)
    # The square or the size of a wave shows twice its frequency, and so may a strong harmonic.
    halves = highest[:2].repeat(6) / 2
    return np.asarray(np.concatenate([favoured, halves, slow]) * (2 * np.pi / span))
