"""The model's algebra: SymPy expressions, derivatives and the tape."""
