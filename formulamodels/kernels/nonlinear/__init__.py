"""The tape interpreter, its fold, and Levenberg-Marquardt."""
