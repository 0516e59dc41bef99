"""Exact derivatives of a formula: its graph, the reverse-mode chain rule and the tape."""
