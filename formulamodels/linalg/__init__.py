"""Numerical building blocks on arrays: the QR update, rank, moments and roots."""
