"""Nonlinear problems: reading them, finding their best fit, and saying why there is none."""
