"""Weights and correlations that are estimated along with the coefficients."""
