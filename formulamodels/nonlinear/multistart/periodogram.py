"""The frequencies that a signal shows: the peaks of its periodogram, by a zero-padded FFT."""

import numpy as np

from formulamodels.arrays import Floats

_GRID = 4  # points in the shortest cycle, on the grid that the times are rounded to
_OVERSAMPLING = 6  # a peak is then within a twelfth of a cycle over the whole span
_MOST_CYCLES = 1 << 17
_CYCLES_PER_ROW = 20  # the most that is looked for where the times are irregular
_PEAKS, _FAST_PEAKS = 8, 3  # that are drawn from, below and above the usual sampling limit


def likely_frequencies(time: Floats, signal: Floats) -> Floats:
    """Angular frequencies to draw from. The higher a peak, the more often it is among them.

    Even times show nothing past half a cycle per row. Irregular ones resolve far shorter cycles,
    down to their smallest gap.
    """
    usable = np.isfinite(time) & np.isfinite(signal)
    time, signal = time[usable], signal[usable]
    gaps = np.diff(np.unique(time))
    if len(gaps) < 2:
        return np.array([1.0])
    span, position = gaps.sum(), (time - time.min()) / gaps.sum()
    cycles = min(span / gaps.min() / 2, _CYCLES_PER_ROW * len(gaps), _MOST_CYCLES)
    usual = min(cycles, span / np.quantile(gaps, 0.3) / 2, 4 * len(gaps))
    points = 1 << int(np.ceil(np.log2(_GRID * cycles)))
    detrended = signal - np.polyval(np.polyfit(position, signal, 1), position)
    gridded = np.bincount(np.rint(position * points).astype(np.int64), detrended)
    power = np.abs(np.fft.rfft(gridded, _OVERSAMPLING * points))[: int(_OVERSAMPLING * cycles) + 2]
    tops = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] > power[2:]))
    peaks = tops[np.argsort(-power[tops], kind="stable")] / _OVERSAMPLING
    is_usual = peaks <= usual
    highest = peaks[
        (is_usual & (is_usual.cumsum() <= _PEAKS)) | (np.arange(len(peaks)) < _FAST_PEAKS)
    ]
    favoured = highest.repeat(24 // np.arange(1, len(highest) + 1))
    slow = np.geomspace(0.1, min(cycles, 20), 32)
    # The square or the size of a wave shows twice its frequency, and so may a strong harmonic.
    halves = highest[:2].repeat(6) / 2
    return np.asarray(np.concatenate([favoured, halves, slow]) * (2 * np.pi / span))
