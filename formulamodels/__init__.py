"""Nonlinear, linear and penalised least squares from a formula."""
