"""The Numba code: the tape interpreter, the QR update and Levenberg-Marquardt."""
