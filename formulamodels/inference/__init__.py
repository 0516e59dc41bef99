"""Tests, intervals, prediction, influence and comparison, for every kind of fit."""
