"""Fits with errors in the predictors: orthogonal distance regression."""
