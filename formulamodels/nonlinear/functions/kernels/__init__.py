"""The compiled part of fitting Python functions."""
