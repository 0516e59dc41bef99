"""The Numba code. Importing a module from here imports Numba, so callers do it on first use."""
