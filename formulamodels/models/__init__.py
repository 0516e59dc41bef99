"""The public fitting functions: parse, read, solve, wrap."""
