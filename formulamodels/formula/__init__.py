"""Text to syntax tree, and the one table of functions."""
