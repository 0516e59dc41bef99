"""The code that is all SymPy: equations to read, integrals and linear forms."""
