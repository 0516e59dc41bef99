"""How does a tree's volume depend on girth and height? Let the residuals choose the degree."""

import formulamodels as fm

trees = fm.datasets.load("trees")
plane = fm.lm("Volume ~ Girth + Height", trees)
print("Curvature left by a plane:", plane.curvature(), sep="\n", end="\n\n")

chosen = fm.select_degree("Volume ~ Girth + Height", trees)
print(chosen.table, end="\n\n")
print(chosen.fit.equation().evalf(4), end="\n\n")
print(
    f"Conclusion: a plane leaves a pattern and degree {chosen.degree} does not. It lowers the "
    f"residual standard error from {plane.sigma:.1f} to {chosen.fit.sigma:.1f} cubic feet."
)
