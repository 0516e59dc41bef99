"""How does fuel economy depend on weight and power? Let the residuals choose the degree."""

import formulamodels as fm

cars = fm.datasets.load("mtcars")
plane = fm.lm("mpg ~ wt + hp", cars)
print("Curvature left by a plane:", plane.curvature(), sep="\n", end="\n\n")

chosen = fm.select_degree("mpg ~ wt + hp", cars)
print(chosen.table, end="\n\n")
print(chosen.fit.equation().evalf(4), end="\n\n")
print(
    f"Conclusion: a plane leaves a pattern and degree {chosen.degree} does not. It lowers the "
    f"residual standard error from {plane.sigma:.2f} to {chosen.fit.sigma:.2f} mpg."
)
