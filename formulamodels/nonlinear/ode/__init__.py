"""Fit differential equations: their tape, their doses and inputs, and their start values."""
