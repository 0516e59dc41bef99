"""The compiled integrator. It is imported, and compiled, when an ODE is first fitted."""
