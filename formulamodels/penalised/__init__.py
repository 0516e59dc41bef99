"""Ridge, lasso, elastic net and bridge regression.

A fit reads its rows (`observations`), regresses out the unpenalised columns (`reduction`), and
chooses lambda (`selection`). Ridge needs one decomposition (`spectrum`). The other `penalties` are
solved along a path (`paths`), and compared on held-out rows (`cross_validation`).

Arrays of data have the shape (columns, observations), with the response last. An intercept is the
first column.
"""
