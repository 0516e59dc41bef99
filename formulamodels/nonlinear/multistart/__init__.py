"""The search for start values, the choice among optima, and the diagnosis of a failure."""
