"""Compiled paths of penalised least squares, all from the Gram matrix of the columns."""
