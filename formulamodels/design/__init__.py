"""Syntax tree to terms, to a frozen spec, to design blocks."""
