"""Variance functions, correlation, robust losses, and the one IRLS loop."""
