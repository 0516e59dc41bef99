"""Read back what a plot shows."""

import numpy as np
from matplotlib.collections import PathCollection, PolyCollection


def points(ax):
    found = [c.get_offsets().data for c in ax.collections if isinstance(c, PathCollection)]
    return np.concatenate(found)


def band(ax):
    return next(c for c in ax.collections if isinstance(c, PolyCollection)).get_paths()[0].vertices


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
