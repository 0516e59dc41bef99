"""Nonlinear least squares by Levenberg-Marquardt: `nls` and `nls_by`."""
