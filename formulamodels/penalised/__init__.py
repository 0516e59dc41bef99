"""Ridge, lasso, elastic net and bridge regression.

The solvers hold data a column to a row, `(columns, observations)`, with the response last. An
intercept is the first column, all ones. Only `paths` imports Numba, and only when it is first used.
"""
