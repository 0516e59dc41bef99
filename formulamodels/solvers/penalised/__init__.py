"""Penalised least squares on arrays.

Data are held a column to a row, `(columns, observations)`, with the response last. An intercept
is the first column, all ones. Only `paths` imports Numba, and only when it is first used.
"""
