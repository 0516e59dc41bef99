"""Pictures that are not curves along one predictor: maps of a grid, and the complex plane."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from formulamodels.arrays import Floats, Ints
from formulamodels.plots import canvas, curves
from formulamodels.plots.view import View

_FEWEST_STEPS = 6  # along each side; a smaller grid is a designed experiment, and reads as curves
_LEAST_FILLED = 0.5  # the share of its cells that have a row: an image may be partly masked


def is_grid(view: View) -> bool:
    """Whether the model has two numeric predictors, whose values form a grid with no repeats."""
    if len(view.predictors) != 2 or any(axis.levels for axis in view.predictors.values()):
        return False
    (x, across), (y, up) = _steps(view)
    if min(len(x), len(y)) < _FEWEST_STEPS or len(across) < _LEAST_FILLED * len(x) * len(y):
        return False
    return bool(np.bincount(up * len(x) + across).max() == 1)


def maps(ax: canvas.Target, view: View) -> Axes:
    """The data and the fit in the same colours, and the residuals in colours about zero."""
    (x, across), (y, up) = _steps(view)
    response, residuals = view.problem.response, view.weighted_residuals
    alike = {"vmin": response.min(), "vmax": response.max()}
    about_zero = {"vmin": -np.abs(residuals).max(), "vmax": np.abs(residuals).max()}
    pictures = [
        ("Data", response, view.y_name, alike),
        ("Fit", view.fitted, view.y_name, alike),
        ("Residuals", residuals, view.residual_name, about_zero | {"cmap": "RdBu_r"}),
    ]
    axes, (x_name, y_name) = canvas.panels(len(pictures), ax), view.predictors
    for axis, (title, values, name, colours) in zip(axes, pictures, strict=False):
        image = np.full((len(y), len(x)), np.nan)
        image[up, across] = values
        mesh = axis.pcolormesh(x, y, image, shading="nearest", rasterized=True, **colours)
        bar = axis.figure.colorbar(mesh, ax=axis, location="bottom")
        bar.set_label(name, **canvas.LITERAL)
        canvas.name_axes(axis, x_name, y_name, title)
        if np.isclose(x[1] - x[0], y[1] - y[0]) and 0.5 <= len(x) / len(y) <= 2:
            axis.set_aspect("equal")  # an image with square pixels
    return axes[0]


def _steps(view: View) -> list[tuple[Floats, Ints]]:
    """Each predictor's distinct values, and each row's place among them."""
    return [np.unique(axis.values, return_inverse=True) for axis in view.predictors.values()]


def in_plane(real: curves.Panel, imaginary: curves.Panel) -> curves.Panel:
    """Join the panels of a complex response's parts, as an Argand or Nyquist diagram."""
    traces = []
    for re, im in zip(real.traces, imaginary.traces, strict=True):
        points = im.points._replace(x=re.points.y, x_sd=re.points.y_sd)
        traces.append(im._replace(points=points, grid=re.curve, band=(), overlays={}))
    return imaginary._replace(traces=traces, x_name=real.y_name, is_log=False, residual_name="")
