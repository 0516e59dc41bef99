"""Fits, inference and summaries."""
